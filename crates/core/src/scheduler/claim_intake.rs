//! Records changes to DRA's objects, and brings the pods that they concern up to date.

use std::sync::Arc;
use std::time::Duration;

use super::claims::{self, Resolved};
use super::pods::SchedulingState;
use super::state::State;
use super::timers::{Timer, Timers};
use crate::holder::{EquivalenceClass, PodId};
use crate::ledger::put;
use crate::model::{Blocker, DraChange, Moment, ObjectKey, PodClaims, ResourceClaim};
use crate::packing::Packing;
use crate::queue::ClusterEvent;

/// How long a pod that has ended stays in the ledger while a claim is still reserved for it.
const LONGEST_WAIT_FOR_RELEASE: Duration = Duration::from_secs(60);

pub(super) struct ClaimIntake<'a> {
    pub state: &'a mut State,
    pub packing: &'a mut Packing,
}

impl ClaimIntake<'_> {
    /// Returns the pods that have ended, and whose claims have now let go of them.
    pub fn handle(&mut self, change: DraChange) -> Vec<PodId> {
        let ledger = &mut self.state.ledger;
        let has_changed = match change {
            DraChange::Claim(key, claim) => return self.claim_changed(key, claim),
            DraChange::Slice(name, slice) => ledger.set_slice(name, slice),
            DraChange::TaintRule(id, rule) => ledger.set_taint_rule(id, rule),
            DraChange::Class(name, class) => {
                let has_changed = put(&mut ledger.claims.classes, name, class.map(Arc::new));
                let pods = self
                    .state
                    .pods
                    .iter()
                    .filter(|(_, pod)| has_changed && pod.named_claims != PodClaims::default());
                Vec::from_iter(pods.map(|(id, _)| id)).into_iter().for_each(|id| self.refresh(id));
                has_changed
            }
        };
        if has_changed {
            self.state.ledger.accounts.note_published_devices();
            self.state.queue.notify(ClusterEvent::ConfigurationChanged);
            self.packing.note_change();
        }
        Vec::new()
    }

    fn claim_changed(&mut self, key: ObjectKey, claim: Option<ResourceClaim>) -> Vec<PodId> {
        let objects = &mut self.state.ledger.claims.objects;
        let before = objects.remove(&key);
        objects.extend(claim.clone().map(|claim| (key.clone(), claim)));
        let without_pods =
            |own: &ResourceClaim| ResourceClaim { reserved_for: Vec::new(), ..own.clone() };
        if before.as_ref().map(without_pods) != claim.as_ref().map(without_pods) {
            Vec::from_iter(self.state.claim_users.of(&key))
                .into_iter()
                .for_each(|id| self.refresh(id));
            if self.state.claim_users.of(&key).len() > 1 {
                self.state.queue.notify(ClusterEvent::CapacityFreed);
            }
        }
        claims::update_pin(self.state, &key);
        let Some(before) = before else { return Vec::new() };
        if claim.as_ref().is_none_or(|claim| claim.id != before.id) {
            self.state.pin_claim(&before.id, None);
        }
        let stays = |uid: &_| claim.as_ref().is_some_and(|claim| claim.reserved_for.contains(uid));
        let released = Vec::from_iter(before.reserved_for.iter().filter(|uid| !stays(uid)));
        if !released.is_empty() && claim.is_some() {
            self.state.queue.notify(ClusterEvent::CapacityFreed);
        }
        let pods = released.into_iter().filter_map(|uid| self.state.pods.find(uid));
        pods.filter(|id| {
            self.state.pods[*id].has_ended() && !claims::is_reserved_for(self.state, *id)
        })
        .collect()
    }

    /// Notes which claims a pod names. The caller resolves them for that pod.
    pub fn set_named(&mut self, id: PodId, named: PodClaims) {
        if self.state.pods[id].named_claims == named {
            return;
        }
        let before = claims::named_by(&self.state.pods[id]);
        self.state.pods[id].named_claims = named;
        let after = claims::named_by(&self.state.pods[id]);
        before.iter().for_each(|key| self.state.claim_users.remove(key, id));
        after.iter().for_each(|key| self.state.claim_users.add(key.clone(), id));
        // A claim's only other pod has just begun, or ceased, to share it.
        for key in before.iter().chain(&after) {
            let mut others = self.state.claim_users.of(key).filter(|other| *other != id);
            if let (Some(other), None) = (others.next(), others.next()) {
                drop(others);
                self.refresh(other);
            }
        }
    }

    /// Reads a pod's claims again. One that is being bound keeps those that it was placed with.
    pub fn refresh(&mut self, id: PodId) {
        let (state, pod) = (&mut *self.state, id);
        let class = state.pods[pod].class.clone();
        match state.pods[pod].state {
            SchedulingState::Bound => {
                let Resolved { class, claims } = claims::resolve_bound(state, pod, class);
                self.observe(pod, &class);
                let state = &mut *self.state;
                state.pods[pod].class = class.clone();
                if state
                    .holder_of(pod)
                    .is_some_and(|held| (&held.class, &held.claims) != (&class, &claims))
                {
                    state.ledger.edit(state.pods[pod].holder, |held| {
                        (held.class, held.claims) = (class, claims)
                    });
                    state.queue.notify(ClusterEvent::CapacityFreed);
                }
            }
            SchedulingState::BackingOff(_) if state.holder_of(pod).is_some() => {}
            SchedulingState::Queued(_)
            | SchedulingState::BackingOff(_)
            | SchedulingState::Blocked(Blocker::Claim(..)) => {
                let resolved = claims::resolve_pending(state, pod, class);
                self.set_waiting(pod, resolved);
            }
            _ => {}
        }
    }

    fn set_waiting(&mut self, id: PodId, resolved: Result<Resolved, Blocker>) {
        let Resolved { class, claims } = match resolved {
            Ok(resolved) => resolved,
            Err(blocker) => {
                self.state.dequeue(id);
                self.state.pods[id].state = SchedulingState::Blocked(blocker);
                return self.state.pods.note_reason_changed(id);
            }
        };
        self.observe(id, &class);
        let (state, pod) = (&self.state.pods[id].state, &self.state.pods[id]);
        if matches!(state, SchedulingState::Queued(_))
            && (&pod.class, &pod.claims) == (&class, &claims)
        {
            return;
        }
        let is_backing_off = matches!(state, SchedulingState::BackingOff(_));
        self.state.dequeue(id);
        let pod = &mut self.state.pods[id];
        (pod.class, pod.claims) = (class, claims);
        if !is_backing_off {
            self.state.enqueue(id);
        }
    }

    /// Has packing learn from a pod whose claims have only now become known.
    pub fn observe(&mut self, id: PodId, class: &EquivalenceClass) {
        if !self.state.pods[id].class.shape.has_devices() {
            self.packing.observe(&class.shape);
        }
    }

    /// Keeps a pod that has ended in the ledger, as terminating, if one of its claims is still
    /// reserved for it. Kubernetes frees those a moment later. Until then the devices would seem to
    /// be nobody's, and a pod that waits for them would look for other victims.
    pub fn keep_until_released(&mut self, id: PodId, timers: &mut Timers, now: Moment) -> bool {
        let pod = &self.state.pods[id];
        let is_kept = (pod.state == SchedulingState::Bound || pod.has_ended())
            && claims::is_reserved_for(self.state, id);
        if is_kept && !pod.has_ended() {
            let stuck_at = Some(now + LONGEST_WAIT_FOR_RELEASE);
            self.state.ledger.edit(pod.holder, |holder| holder.stuck_at = stuck_at);
            self.state.queue.notify(ClusterEvent::CapacityFreed);
            timers.add(LONGEST_WAIT_FOR_RELEASE, Timer::ClaimRelease(id));
        }
        is_kept
    }
}
