//! Takes a placed pod through its volumes, its ResourceClaims, the node's lock and the Binding.
//!
//! ```text
//! BindingVolumes ─▶ AllocatingClaims ─▶ AwaitingLock ─▶ Sending ─▶ Done      the watch ends a bind at any stage
//!       │                  │                 │           │   ▲      ▲ ▲
//!       │                  │                 │           │ Rereading┘ │      after a conflict
//!       ▼                  ▼                 ▼           ▼   ▼        │
//!       └──────────────────┴─────────────────┴──────▶ GivingUp ───────┘      fences first if a Binding may still land
//! ```
//!
//! The core keeps the pod's placement until it hears `BindRefused`, so that is sent only when no
//! Binding can succeed any more.

mod claims;
mod revalidate;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stowage_api::objects::{Meta, ObjectKind};
use stowage_core::Event;
use stowage_core::model::{Moment, Name, ObjectKey, Placement};
use tracing::{debug, info};

use self::claims::{ClaimBinder, ClaimContext, ClaimSteps};
use self::volumes::{VolumeBinder, VolumeProgress, VolumeWrites};
use super::claims::{ClaimCache, ClaimProgress};
use super::events::Occurrence;
use super::evictor::Evictor;
use super::fence::{Fence, Fenced};
use super::handle::Handle;
use super::locks::{LockAttempt, NodeLocks};
use super::pods::{PendingPod, PodCache};
use super::progress::PodProgress;
use super::work_queue::{Job, Step};
use crate::protocol::{Call, Failure, Outcome, ResourceVersion, Response};

/// After so many conflicts and unknown outcomes, the placement is given up.
const MAX_RETRIES: u32 = 6;
/// How long a placed pod waits before its condition says what for.
const REPORT_DELAY_AFTER: Duration = Duration::from_secs(5);

struct Bind {
    placement: Placement,
    stage: Stage,
    placed_at: Moment,
    /// The precondition of a Binding that is in flight.
    in_flight: Option<ResourceVersion>,
    /// The precondition of the last Binding whose outcome is unknown.
    unknown_outcome: Option<ResourceVersion>,
    retries: u32,
    /// Set when a pod that we did not place has taken the capacity that this one needs.
    displaced: Option<Name>,
}

enum Stage {
    BindingVolumes(VolumeWrites),
    AllocatingClaims(ClaimSteps),
    AwaitingLock,
    Sending,
    Rereading {
        tried: ResourceVersion,
        message: Name,
    },
    GivingUp {
        message: Name,
        fence: Option<Fence>,
    },
    /// The pod is bound or deleted, and the watch has yet to show it.
    Done,
}

impl Bind {
    fn node(&self) -> &Name {
        &self.placement.node.name
    }

    fn give_up(&mut self, message: Name) {
        self.stage = Stage::GivingUp { message, fence: None };
    }

    fn may_be_cancelled(&self) -> bool {
        !matches!(self.stage, Stage::Rereading { .. } | Stage::GivingUp { .. } | Stage::Done)
    }

    /// The precondition of a Binding that may still succeed.
    fn unresolved_binding(&self, pod: &PendingPod) -> Option<ResourceVersion> {
        let version = self.in_flight.max(self.unknown_outcome);
        version.filter(|version| !matches!(self.stage, Stage::Done) && *version >= pod.version())
    }
}

#[derive(Default)]
pub(super) struct Binder {
    binds: BTreeMap<Name, Bind>,
    /// The uids of the pods that are being bound to each node.
    by_node: BTreeMap<Name, BTreeSet<Name>>,
    volumes: VolumeBinder,
    claims: ClaimBinder,
}

impl Binder {
    pub fn start(&mut self, uid: Name, placement: Placement, pods: &PodCache, handle: &mut Handle) {
        if pods.pending(&uid).is_none() {
            return;
        }
        self.by_node.entry(placement.node.name.clone()).or_default().insert(uid.clone());
        self.volumes.subscribe(&uid, &placement);
        self.claims.subscribe(&uid, &placement);
        let bind = Bind {
            placement,
            stage: Stage::BindingVolumes(VolumeWrites::default()),
            placed_at: handle.now().moment,
            in_flight: None,
            unknown_outcome: None,
            retries: 0,
            displaced: None,
        };
        self.binds.insert(uid.clone(), bind);
        handle.record_progress(&uid, PodProgress::Placed);
        handle.enqueue(Job::Bind(uid));
    }

    /// Forgets the pod's bind, if it has one. `bound_to` is where the watch shows the pod.
    pub fn finish(
        &mut self,
        uid: &Name,
        bound_to: Option<&Name>,
        pods: &PodCache,
        locks: &mut NodeLocks,
        evictor: &mut Evictor,
        handle: &mut Handle,
    ) {
        let Some(Bind { placement, stage, .. }) = self.binds.remove(uid) else { return };
        if matches!(stage, Stage::BindingVolumes(_) | Stage::AllocatingClaims(_)) {
            // Its job would otherwise sleep until the timeout.
            handle.enqueue(Job::Bind(uid.clone()));
        }
        let node = &placement.node.name;
        let succeeded = bound_to == Some(node);
        if succeeded && let Some(pod) = pods.object_ref(uid) {
            debug!(pod = %pod.key, %node, "bound");
            handle.record_progress(uid, PodProgress::Bound);
            handle.normal_event(Occurrence {
                kind: ObjectKind::Pod,
                reason: "Scheduled",
                dedup_key: "",
                message: format!("Successfully assigned {} to {node}", pod.key),
                object: pod,
            });
        }
        evictor.bind_ended(uid, bound_to.is_some(), handle);
        locks.leave(node, uid, succeeded, handle);
        self.volumes.unsubscribe(uid, &placement);
        self.claims.unsubscribe(uid, &placement, handle);
        if let Some(uids) = self.by_node.get_mut(node) {
            uids.remove(uid);
            if uids.is_empty() {
                self.by_node.remove(node);
            }
        }
    }

    pub fn contains(&self, uid: &Name) -> bool {
        self.binds.contains_key(uid)
    }

    /// The node that the pod is being bound to.
    pub fn node_of(&self, uid: &Name) -> Option<&Name> {
        self.binds.get(uid).map(Bind::node)
    }

    /// Whether any Binding of ours may still land.
    pub fn has_unresolved_binding(&self, pods: &PodCache) -> bool {
        let mut binds = self.binds.iter();
        binds.any(|(uid, bind)| {
            pods.pending(uid).and_then(|it| bind.unresolved_binding(it)).is_some()
        })
    }

    /// The reason and the message for the condition of a pod whose bind is taking long.
    pub fn delay(&self, uid: &Name, now: Moment) -> Option<(&'static str, String)> {
        let bind = self.binds.get(uid).filter(|bind| now >= bind.placed_at + REPORT_DELAY_AFTER)?;
        let (reason, what) = match &bind.stage {
            Stage::BindingVolumes(_) => ("WaitingForVolumes", "its volumes to be bound".to_owned()),
            Stage::AllocatingClaims(ClaimSteps { condition: Some(condition), .. }) => {
                ("WaitingForDevices", format!("its devices' driver to report {condition}"))
            }
            Stage::AllocatingClaims(ClaimSteps { awaits_gang: true, .. }) => {
                ("WaitingForDevices", "the devices of its gang's other members".to_owned())
            }
            Stage::AwaitingLock => (
                "WaitingForNodeLock",
                "the node's lock: its device plugin serves one pod at a time".to_owned(),
            ),
            _ => return None,
        };
        Some((reason, format!("has a place on {} and waits for {what}", bind.node())))
    }

    /// Has each bind to the node check that its placement is still valid.
    pub fn recheck_node(&self, node: &Name, handle: &mut Handle) {
        for uid in self.by_node.get(node).into_iter().flatten() {
            handle.enqueue(Job::Bind(uid.clone()));
        }
    }

    /// Cancels the binds to a node if a pod that we did not place has left too little for them.
    pub fn unexpected_pod_bound(&mut self, node: &Name, pod: &ObjectKey, handle: &mut Handle) {
        let Some(uids) = self.by_node.get(node).filter(|_| handle.core().is_overcommitted(node))
        else {
            return;
        };
        let reason: Name =
            format!("a pod of namespace {} has been bound there meanwhile", pod.namespace).into();
        for uid in uids {
            if let Some(bind) = self.binds.get_mut(uid) {
                bind.displaced = Some(reason.clone());
            }
        }
        self.recheck_node(node, handle);
    }

    /// Takes in a claim or a volume, given as the event that the core gets for it.
    pub fn storage_changed(&mut self, meta: &Meta, event: &Event, handle: &mut Handle) {
        let Event::Storage(change) = event else { return };
        for uid in self.volumes.update(meta, change) {
            handle.enqueue(Job::Bind(uid.clone()));
        }
    }

    pub fn resource_claim_changed(&mut self, key: &ObjectKey, handle: &mut Handle) {
        for uid in self.claims.subscribers(key) {
            if let Some(Bind { stage: Stage::AllocatingClaims(steps), .. }) =
                self.binds.get_mut(uid)
            {
                steps.claim_changed();
                handle.enqueue(Job::Bind(uid.clone()));
            }
        }
    }

    /// Whether any pod is being bound with this claim.
    pub fn is_binding_with(&self, claim: &ObjectKey) -> bool {
        self.claims.subscribers(claim).next().is_some()
    }

    /// Cancels the pod's bind if it is still waiting for the node's lock.
    pub fn cancel_if_awaiting_lock(
        &mut self,
        uid: &Name,
        why: &str,
        locks: &mut NodeLocks,
        handle: &mut Handle,
    ) {
        if let Some(bind) = self.awaiting_lock(uid) {
            bind.give_up(why.into());
            handle.enqueue(Job::Bind(uid.clone()));
            locks.leave(bind.node(), uid, false, handle);
        }
    }

    pub fn lock_attempt_ended(&mut self, attempt: LockAttempt, handle: &mut Handle) {
        let Some(bind) = self.awaiting_lock(&attempt.uid) else { return };
        match attempt.result {
            Ok(()) => bind.stage = Stage::Sending,
            Err(message) => bind.give_up(format!("the node cannot be locked: {message}").into()),
        }
        handle.enqueue(Job::Bind(attempt.uid));
    }

    fn awaiting_lock(&mut self, uid: &Name) -> Option<&mut Bind> {
        self.binds.get_mut(uid).filter(|bind| matches!(bind.stage, Stage::AwaitingLock))
    }

    pub fn advance(
        &mut self,
        uid: &Name,
        (pods, claims): (&PodCache, &ClaimCache),
        locks: &mut NodeLocks,
        evictor: &mut Evictor,
        handle: &mut Handle,
    ) -> Option<Step> {
        let (bind, pod) = (self.binds.get_mut(uid)?, pods.pending(uid)?);
        if let Some(reason) = reason_to_cancel(uid, bind, locks, evictor, handle) {
            bind.give_up(reason);
        } else if self.claims.has_gang_failed(&bind.placement) && bind.may_be_cancelled() {
            bind.give_up(
                "another member of its gang could not get its place or its devices".into(),
            );
        }
        let (node, now) = (bind.node().clone(), handle.now());
        let unresolved = bind.unresolved_binding(pod);
        let timeout = match &mut bind.stage {
            Stage::BindingVolumes(writes) => {
                match self.volumes.advance(writes, &bind.placement, bind.placed_at, now.moment) {
                    VolumeProgress::Write(call) => return Some(Step::Send(call)),
                    VolumeProgress::Waiting(until) => Some(until),
                    VolumeProgress::Failed(message) => {
                        bind.give_up(message.into());
                        handle.record_progress(uid, PodProgress::VolumeFailed);
                        return Some(Step::Again);
                    }
                    VolumeProgress::Ready => {
                        bind.stage = Stage::AllocatingClaims(ClaimSteps::default());
                        return Some(Step::Again);
                    }
                }
            }
            Stage::AllocatingClaims(steps) => {
                let context = ClaimContext { claims, pods, handle };
                match self.claims.advance(steps, (pod, &bind.placement, bind.placed_at), context) {
                    ClaimProgress::Write(call) => return Some(Step::Send(call)),
                    ClaimProgress::Waiting(_) => {
                        Some(bind.placed_at + claims::TIMEOUT).filter(|_| !steps.awaits_gang)
                    }
                    ClaimProgress::Failed(message) => {
                        bind.give_up(message.into());
                        return Some(Step::Again);
                    }
                    ClaimProgress::Ready => {
                        if !locks.join(&bind.placement, pod.versioned_ref(), handle) {
                            bind.stage = Stage::Sending;
                            return Some(Step::Again);
                        }
                        bind.stage = Stage::AwaitingLock;
                        None
                    }
                }
            }
            Stage::AwaitingLock => None,
            Stage::Sending => {
                bind.in_flight = Some(pod.version());
                let annotations =
                    handle.translator().record(pod.object(), &bind.placement, now.wall);
                handle.record_progress(uid, PodProgress::BindingSent);
                return Some(Step::Send(Call::Bind {
                    pod: pod.versioned_ref(),
                    node,
                    annotations,
                }));
            }
            Stage::Rereading { .. } => {
                return Some(Step::Send(Call::ReadPod(pod.object().metadata.key())));
            }
            Stage::GivingUp { message, fence } => {
                let pod = pods.object_ref(uid)?;
                if let Some(version) = unresolved {
                    let fence = fence.get_or_insert_with(|| Fence::new(pod, version));
                    return Some(Step::Send(fence.next_call(handle.fence_tokens())));
                }
                let message = message.clone();
                info!(pod = %pod.key, "giving up its place: {message}");
                handle.record_progress(uid, PodProgress::BindFailed(message.clone()));
                self.finish(uid, None, pods, locks, evictor, handle);
                handle.notify_core(Event::BindRefused { uid: uid.clone(), message });
                return None;
            }
            Stage::Done => return None,
        };
        let report_at = bind.placed_at + REPORT_DELAY_AFTER;
        if now.moment < report_at {
            return Some(Step::Sleep(Some(report_at)));
        }
        handle.enqueue(Job::PodStatus(uid.clone()));
        Some(Step::Sleep(timeout))
    }

    pub fn reply(
        &mut self,
        uid: &Name,
        call: &Call,
        outcome: &Outcome,
        pods: &mut PodCache,
        handle: &mut Handle,
    ) {
        let Some(bind) = self.binds.get_mut(uid) else { return };
        let sent = bind.in_flight.take();
        match (&mut bind.stage, outcome) {
            (Stage::BindingVolumes(_), Outcome::Failed(Failure::Refused, message)) => {
                bind.give_up(message.clone());
                handle.record_progress(uid, PodProgress::VolumeFailed);
            }
            (Stage::BindingVolumes(writes), Outcome::Done(Response::Written(version))) => {
                writes.record(call, *version);
            }

            (Stage::AllocatingClaims(_), Outcome::Failed(Failure::Refused, message)) => {
                bind.give_up(message.clone())
            }
            (Stage::AllocatingClaims(steps), _) => steps.reply(uid, call, outcome, pods),

            (Stage::Sending, Outcome::Done(_)) => bind.stage = Stage::Done,
            (
                Stage::Sending | Stage::Rereading { .. },
                Outcome::Failed(Failure::Refused, message),
            ) => {
                bind.give_up(message.clone());
            }
            (Stage::Sending, Outcome::Failed(Failure::Conflict | Failure::NotFound, message)) => {
                let tried = sent.unwrap_or_default();
                bind.stage = Stage::Rereading { tried, message: message.clone() };
                handle.enqueue(Job::Bind(uid.clone()));
            }
            (Stage::Sending, Outcome::Unknown(message)) => {
                bind.unknown_outcome = sent;
                bind.retries += 1;
                if bind.retries >= MAX_RETRIES {
                    bind.give_up(message.clone());
                }
            }

            (Stage::Rereading { tried, message }, Outcome::Done(Response::Pod(seen))) => {
                if seen.pod.uid != *uid || !seen.bindable {
                    bind.stage = Stage::Done;
                    return;
                }
                pods.confirm_unbound(uid, seen.version);
                bind.retries += 1;
                if seen.version > *tried && bind.retries < MAX_RETRIES {
                    bind.stage = Stage::Sending;
                } else {
                    let message = message.clone();
                    bind.give_up(message);
                }
            }
            (Stage::Rereading { .. }, Outcome::Failed(Failure::NotFound, _)) => {
                bind.stage = Stage::Done;
            }

            (Stage::GivingUp { fence: Some(fence), .. }, _) => {
                match fence.reply(outcome, handle.now().moment) {
                    Some(Fenced::Unbound(version)) => {
                        bind.unknown_outcome = None;
                        pods.confirm_unbound(uid, version);
                        handle.enqueue(Job::Bind(uid.clone()));
                    }
                    Some(Fenced::Bound(_) | Fenced::Gone) => bind.stage = Stage::Done,
                    None => {}
                }
            }
            _ => {}
        }
    }

    pub fn count(&self) -> usize {
        self.binds.len()
    }

    pub fn footprint(&self) -> usize {
        self.binds.len() + self.by_node.len() + self.volumes.footprint() + self.claims.footprint()
    }
}

/// Why no further Binding should be sent for this placement.
fn reason_to_cancel(
    uid: &Name,
    bind: &Bind,
    locks: &NodeLocks,
    evictor: &Evictor,
    handle: &Handle,
) -> Option<Name> {
    if !bind.may_be_cancelled() {
        return None;
    }
    (evictor.reason(uid))
        .or_else(|| bind.displaced.clone())
        .or_else(|| revalidate::why_invalid(&bind.placement, handle.core()))
        .or_else(|| {
            locks.is_lost(bind.node(), uid).then(|| "the node's lock was taken away".into())
        })
}
