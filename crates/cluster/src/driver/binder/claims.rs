//! Gets a placed pod's ResourceClaims allocated and reserved, and holds a gang until all its members' are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};
use stowage_api::objects::{ClaimConsumer, ObjectKind, Text};
use stowage_api::translate::dra::ExtendedResourceClaim;
use stowage_core::model::{Moment, Name, ObjectKey, Placement};

use crate::driver::claims::{ClaimCache, ClaimProgress};
use crate::driver::handle::Handle;
use crate::driver::pods::{PendingPod, PodCache};
use crate::driver::work_queue::Job;
use crate::protocol::{Call, Outcome, Response};

/// As in kube-scheduler.
pub(super) const TIMEOUT: Duration = Duration::from_secs(600);

/// How far one bind has come.
#[derive(Default)]
pub(super) struct ClaimSteps {
    /// The binding condition that it waits for.
    pub condition: Option<Text>,
    /// Its own claims are ready, and those of others in its gang are not.
    pub awaits_gang: bool,
    /// The claim for its extended resources has been created or deleted, which the watch has yet to show.
    awaits_watch: bool,
    has_written_pod: bool,
}

/// Pods that start together.
#[derive(Default)]
struct Gang {
    members: BTreeSet<Name>,
    /// Once this is empty, the members are bound whatever becomes of the others.
    not_ready: BTreeSet<Name>,
    has_failed: bool,
}

#[derive(Default)]
pub(super) struct ClaimBinder {
    /// The uids of the pods that are being bound with each claim.
    subscribers: BTreeMap<ObjectKey, BTreeSet<Name>>,
    gangs: BTreeMap<u64, Gang>,
}

/// What one step of a bind reads and writes.
pub(super) struct ClaimContext<'a> {
    pub claims: &'a ClaimCache,
    pub pods: &'a PodCache,
    pub handle: &'a mut Handle,
}

impl ClaimSteps {
    pub fn claim_changed(&mut self) {
        self.awaits_watch = false;
    }

    pub fn reply(&mut self, uid: &Name, call: &Call, outcome: &Outcome, pods: &mut PodCache) {
        match (call, outcome) {
            (
                Call::Patch { kind: ObjectKind::Pod, .. },
                Outcome::Done(Response::Written(version)),
            ) => {
                self.has_written_pod = true;
                pods.confirm_unbound(uid, *version);
            }
            (_, Outcome::Done(_)) => {}
            _ => self.awaits_watch = false,
        }
    }
}

impl ClaimBinder {
    pub fn subscribe(&mut self, uid: &Name, placement: &Placement) {
        for claim in &placement.claims {
            self.subscribers.entry(claim.held.key.clone()).or_default().insert(uid.clone());
        }
        if let Some(number) = placement.starts_with {
            let gang = self.gangs.entry(number).or_default();
            gang.members.insert(uid.clone());
            gang.not_ready.insert(uid.clone());
        }
    }

    /// A member that leaves before its gang is ready takes the others with it.
    pub fn unsubscribe(&mut self, uid: &Name, placement: &Placement, handle: &mut Handle) {
        for key in placement.claims.iter().map(|claim| &claim.held.key) {
            if self.subscribers.get_mut(key).is_some_and(|own| own.remove(uid) && own.is_empty()) {
                self.subscribers.remove(key);
                handle.enqueue(Job::RollBackClaim(key.clone()));
            }
        }
        let Some((number, gang)) =
            placement.starts_with.and_then(|own| Some((own, self.gangs.get_mut(&own)?)))
        else {
            return;
        };
        gang.members.remove(uid);
        if gang.members.is_empty() {
            self.gangs.remove(&number);
        } else if !gang.not_ready.is_empty() && !std::mem::replace(&mut gang.has_failed, true) {
            gang.members.iter().for_each(|member| handle.enqueue(Job::Bind(member.clone())));
        }
    }

    pub fn subscribers(&self, claim: &ObjectKey) -> impl Iterator<Item = &Name> {
        self.subscribers.get(claim).into_iter().flatten()
    }

    pub fn has_gang_failed(&self, placement: &Placement) -> bool {
        placement
            .starts_with
            .and_then(|number| self.gangs.get(&number))
            .is_some_and(|gang| gang.has_failed)
    }

    /// The next step for a pod that was placed at `since`.
    pub fn advance(
        &mut self,
        steps: &mut ClaimSteps,
        (pod, placement, since): (&PendingPod, &Placement, Moment),
        mut context: ClaimContext<'_>,
    ) -> ClaimProgress {
        let uid = &pod.object().metadata.uid.0;
        let mut pod_status = Value::Null;
        let progress = self.advance_claims(steps, (pod, placement), &mut pod_status, &mut context);
        let is_ready = matches!(progress, ClaimProgress::Ready);
        let gang = placement.starts_with.and_then(|number| self.gangs.get_mut(&number));
        steps.awaits_gang = false;
        if let Some(gang) = gang.filter(|gang| is_ready && !gang.not_ready.is_empty()) {
            gang.not_ready.remove(uid);
            steps.awaits_gang = !gang.not_ready.is_empty();
            for member in gang.members.iter().filter(|_| !steps.awaits_gang) {
                context.handle.enqueue(Job::Bind(member.clone()));
            }
        }
        let is_stale = pod.object().status.extended_resource_claim_status.is_some();
        match progress {
            ClaimProgress::Waiting(_) if context.handle.now().moment >= since + TIMEOUT => {
                ClaimProgress::Failed("its devices were not ready in 10 minutes".to_owned())
            }
            ClaimProgress::Ready if steps.awaits_gang => ClaimProgress::Waiting(None),
            ClaimProgress::Ready
                if !steps.has_written_pod && (is_stale || !pod_status.is_null()) =>
            {
                let patch = json!({"status": {"extendedResourceClaimStatus": pod_status}});
                ClaimProgress::Write(Call::Patch {
                    kind: ObjectKind::Pod,
                    object: pod.versioned_ref(),
                    through_status: true,
                    patch,
                })
            }
            progress => progress,
        }
    }

    /// Fills in `pod_status` if one of the claims is for the pod's extended resources.
    fn advance_claims(
        &self,
        steps: &mut ClaimSteps,
        (pod, placement): (&PendingPod, &Placement),
        pod_status: &mut Value,
        ClaimContext { claims, pods, handle }: &mut ClaimContext<'_>,
    ) -> ClaimProgress {
        let (meta, mut overall) = (&pod.object().metadata, ClaimProgress::Ready);
        steps.condition = None;
        for placed in &placement.claims {
            let extended = placed
                .demand
                .spec
                .is_for_extended_resources
                .then(|| ExtendedResourceClaim::new(pod.object(), placed));
            if let Some(extended) = &extended {
                match claims.create(&extended.claim, &extended.object, meta) {
                    ClaimProgress::Ready => pod_status.clone_from(&extended.pod_status),
                    ClaimProgress::Write(_) if std::mem::replace(&mut steps.awaits_watch, true) => {
                        return ClaimProgress::Waiting(None);
                    }
                    progress => return progress,
                }
            }
            let others = self.subscribers(&placed.held.key).filter(|other| **other != meta.uid.0);
            let others = others.filter_map(|other| {
                Some(ClaimConsumer::pod(&pods.pending(other)?.object().metadata))
            });
            let placed = extended.as_ref().map_or(placed, |own| &own.claim);
            match claims.advance(placed, (meta, &placement.node.name), others, handle) {
                ClaimProgress::Ready => {}
                ClaimProgress::Waiting(condition) => {
                    steps.condition = steps.condition.take().or(condition);
                    overall = ClaimProgress::Waiting(None);
                }
                progress => return progress,
            }
        }
        overall
    }

    pub fn footprint(&self) -> usize {
        self.subscribers.len() + self.gangs.len()
    }
}
