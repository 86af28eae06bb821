//! Writes why a pod waits (its `PodScheduled` condition), its nominated node, and the node on which
//! capacity is reserved for it.
//!
//! Each write has the version at which the pod was seen unbound as its precondition, so none lands
//! on a bound pod.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stowage_api::objects::{Meta, ObjectKind};
use stowage_api::protocol::{queue, reservation};
use stowage_api::wording;
use stowage_core::model::{Moment, Name};
use stowage_core::reason::{
    Blocker, Cause, ClaimBlocker, GangWait, QuotaBound, QuotaRejection, Reason, Rejection,
};

use crate::driver::binder::Binder;
use crate::driver::events::Occurrence;
use crate::driver::handle::Handle;
use crate::driver::pods::PodCache;
use crate::driver::progress::PodProgress;
use crate::driver::work_queue::{Job, Step};
use crate::protocol::{Call, Condition, ObjectRef, Outcome, ResourceVersion, Response};

const POD_SCHEDULED: &str = "PodScheduled";
/// A message in which only the numbers have changed is written after a pause, which doubles with
/// each such write.
const INITIAL_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// A claim is made from its template a moment after its pod. That is worth no condition and no event.
const TIME_TO_GENERATE_CLAIM: Duration = Duration::from_secs(5);
/// The API server keeps an event for an hour.
const EVENT_EVERY: Duration = Duration::from_secs(30 * 60);

/// What should be on one pending pod, and what has been written to it.
#[derive(Default)]
struct PendingStatus {
    reason: Option<Arc<Reason>>,
    /// The core has said that it waits, and has not placed it since.
    waits: bool,
    /// An empty name clears the nomination. `None` leaves it alone, as the core has not decided.
    nominated: Option<Name>,
    /// The same for the node on which capacity is reserved.
    reserved: Option<Name>,
    /// Its place in the queue, until that has been sent.
    place: Option<String>,
    /// The cause of the condition that is on the pod.
    current_cause: Option<String>,
    /// The cause of the last condition that was sent.
    sent_cause: Option<String>,
    pause: Duration,
    /// When a condition with the same cause may next be written.
    next_refresh: Moment,
    events_sent: u32,
    /// Nothing is written before this.
    quiet_until: Moment,
    /// When the pod next gets an event although its cause is the same.
    next_event: Option<Moment>,
}

impl PendingStatus {
    fn send_event(&mut self, pod: &Meta, wanted: &WantedCondition, handle: &mut Handle) {
        // The count tells a cause that has returned from its first time. The period does so across
        // restarts, which begin the count again.
        let period =
            handle.now().wall.as_duration().as_secs() / EVENT_EVERY.as_secs().cast_signed();
        handle.warning_event(Occurrence {
            kind: ObjectKind::Pod,
            object: ObjectRef::of(pod),
            reason: "FailedScheduling",
            dedup_key: &format!("{} {} {period}", wanted.cause, self.events_sent),
            message: wanted.message.clone(),
        });
        self.events_sent = self.events_sent.wrapping_add(1);
        self.next_event = Some(handle.now().moment + EVENT_EVERY);
    }
}

/// The condition that a pod should have.
struct WantedCondition {
    reason: &'static str,
    message: String,
    /// The message without its numbers, which tells a new cause from an update of the same one.
    cause: String,
}

#[derive(Default)]
pub(crate) struct PodStatusWriter {
    by_uid: BTreeMap<Name, PendingStatus>,
}

impl PodStatusWriter {
    /// Has the pod's condition say why it waits.
    pub fn set_reason(
        &mut self,
        uid: Name,
        reason: Arc<Reason>,
        pods: &PodCache,
        handle: &mut Handle,
    ) {
        let Some(pod) = pods.pending(&uid) else { return };
        // The API server itself writes the condition of a gated pod.
        let is_ungated = pod.object().spec.scheduling_gates.is_empty();
        let status = self.by_uid.entry(uid.clone()).or_default();
        (status.reason, status.waits) = (is_ungated.then(|| reason.clone()), true);
        if let Cause::Blocked(Blocker::Claim(_, ClaimBlocker::NotGenerated)) = reason.cause {
            status.quiet_until = handle.now().moment + TIME_TO_GENERATE_CLAIM;
        } else {
            status.quiet_until = Moment::ZERO;
            handle.record_progress(&uid, PodProgress::Unschedulable(reason));
        }
        handle.enqueue(Job::PodStatus(uid));
        handle.enqueue(Job::QueuePlaces);
    }

    /// Forgets why the pod waited, as it has been placed.
    pub fn clear_reason(&mut self, uid: &Name) {
        if let Some(status) = self.by_uid.get_mut(uid) {
            (status.reason, status.waits) = (None, false);
        }
    }

    pub fn has_waiting_pods(&self) -> bool {
        self.by_uid.values().any(|status| status.waits)
    }

    /// Has the pod told its place in the queue. Returns false if it has not been left waiting.
    pub fn set_place(&mut self, uid: &Name, place: String, handle: &mut Handle) -> bool {
        let Some(status) = self.by_uid.get_mut(uid).filter(|status| status.waits) else {
            return false;
        };
        status.place = Some(place);
        handle.enqueue(Job::PodStatus(uid.clone()));
        true
    }

    /// Whether the core has tried the pod, and has left it waiting.
    pub fn is_waiting(&self, uid: &Name) -> bool {
        self.by_uid.get(uid).is_some_and(|status| status.waits)
    }

    /// Has `status.nominatedNodeName` set to `node`, or cleared.
    pub fn set_nominated_node(
        &mut self,
        uid: Name,
        node: Option<Name>,
        pods: &PodCache,
        handle: &mut Handle,
    ) {
        if pods.pending(&uid).is_some() {
            self.by_uid.entry(uid.clone()).or_default().nominated = Some(node.unwrap_or_default());
            handle.enqueue(Job::PodStatus(uid));
        }
    }

    /// Has the pod's condition say that capacity is reserved for it on `node`, or no longer is.
    pub fn set_reserved_node(
        &mut self,
        uid: Name,
        node: Option<Name>,
        pods: &PodCache,
        handle: &mut Handle,
    ) {
        if pods.pending(&uid).is_some() {
            self.by_uid.entry(uid.clone()).or_default().reserved = Some(node.unwrap_or_default());
            handle.enqueue(Job::PodStatus(uid));
        }
    }

    /// Compares the pod's status with the wanted one again, as anyone may have overwritten it.
    pub fn pod_updated(&self, uid: &Name, handle: &mut Handle) {
        let has_wanted_status = |status: &PendingStatus| {
            status.reason.is_some()
                || status.nominated.is_some()
                || status.reserved.is_some()
                || status.sent_cause.is_some()
        };
        if self.by_uid.get(uid).is_some_and(has_wanted_status) {
            handle.enqueue(Job::PodStatus(uid.clone()));
        }
    }

    pub fn remove(&mut self, uid: &Name, handle: &mut Handle) {
        if self.by_uid.remove(uid).is_some_and(|status| status.next_event.is_some()) {
            // The job finds nothing to do, and so gives up its timer.
            handle.enqueue(Job::PodStatus(uid.clone()));
        }
    }

    pub fn advance(
        &mut self,
        uid: &Name,
        pods: &PodCache,
        binder: &Binder,
        handle: &mut Handle,
    ) -> Option<Step> {
        let (pending, now) = (pods.pending(uid)?, handle.now());
        let (pod, is_being_bound) = (pending.object(), binder.contains(uid));
        // The watch has yet to show our last write, and enqueues this job when it does.
        if ResourceVersion::of(&pod.metadata) < pending.version() {
            return None;
        }
        let status = self.by_uid.entry(uid.clone()).or_default();
        if status.waits && now.moment < status.quiet_until {
            return Some(Step::Sleep(Some(status.quiet_until)));
        }
        if let Some(node) = status.reserved.as_ref().filter(|_| !is_being_bound)
            && *node != reservation::node_of(pod).unwrap_or_default()
        {
            let (pod, condition) = (pending.versioned_ref(), Some(reserved_on(node, now.wall)));
            return Some(Step::Send(Call::SetPodStatus { pod, condition, nominated: None }));
        }
        if let Some(message) = status.place.take().filter(|_| status.waits && !is_being_bound) {
            let condition = Condition {
                kind: queue::CONDITION,
                status: true,
                reason: "Queued",
                message,
                since: Some(now.wall),
            };
            return Some(Step::Send(Call::SetPodStatus {
                pod: pending.versioned_ref(),
                condition: Some(condition),
                nominated: None,
            }));
        }
        let mut wanted = if is_being_bound {
            // Unless the bind is delayed, a write now would only make the Binding conflict.
            let (reason, message) = binder.delay(uid, now.moment)?;
            Some(WantedCondition { reason, cause: message.clone(), message })
        } else {
            status
                .reason
                .as_deref()
                .map(|reason| unschedulable(reason, &pod.metadata.namespace, handle))
        };
        let waits = wanted.as_ref().filter(|_| !is_being_bound);
        if let Some(wanted) = waits
            && *status.next_event.get_or_insert(now.moment + EVENT_EVERY) <= now.moment
        {
            status.send_event(&pod.metadata, wanted, handle);
        }
        let next_event = waits.and(status.next_event);
        let current = pod.condition(POD_SCHEDULED).filter(|it| *it.status == *"False");
        let is_current = |wanted: &mut WantedCondition| {
            current.is_some_and(|it| *it.reason == *wanted.reason && *it.message == *wanted.message)
        };
        if let Some(already_written) = wanted.take_if(is_current) {
            status.current_cause = Some(already_written.cause);
        }
        let nominated =
            status.nominated.clone().filter(|node| *node != pod.status.nominated_node_name.0);

        let is_refresh =
            wanted.as_ref().is_some_and(|it| status.current_cause.as_ref() == Some(&it.cause));
        if nominated.is_none() {
            if wanted.is_none() {
                return Some(Step::Sleep(next_event));
            }
            if is_refresh && now.moment < status.next_refresh {
                return Some(Step::Sleep(Some(status.next_refresh)));
            }
        }
        let condition = wanted.map(|wanted| {
            if !is_being_bound && !is_refresh && status.sent_cause.as_ref() != Some(&wanted.cause) {
                status.send_event(&pod.metadata, &wanted, handle);
            }
            let WantedCondition { reason, message, cause } = wanted;
            status.sent_cause = Some(cause);
            let since = current.is_none().then_some(now.wall);
            Condition { kind: POD_SCHEDULED, status: false, reason, message, since }
        });
        Some(Step::Send(Call::SetPodStatus { pod: pending.versioned_ref(), condition, nominated }))
    }

    pub fn reply(
        &mut self,
        uid: &Name,
        call: &Call,
        outcome: &Outcome,
        pods: &mut PodCache,
        now: Moment,
    ) {
        let Outcome::Done(Response::Written(version)) = outcome else { return };
        pods.confirm_unbound(uid, *version);
        if let Some(status) = self.by_uid.get_mut(uid)
            && let Call::SetPodStatus {
                condition: Some(Condition { kind: POD_SCHEDULED, .. }), ..
            } = call
        {
            let was_refresh = status.current_cause == status.sent_cause;
            let doubled = (2 * status.pause).clamp(INITIAL_PAUSE, MAX_PAUSE);
            status.pause = if was_refresh { doubled } else { INITIAL_PAUSE };
            status.next_refresh = now + status.pause;
            status.current_cause.clone_from(&status.sent_cause);
        }
    }

    pub fn footprint(&self) -> usize {
        self.by_uid.len()
    }
}

fn unschedulable(reason: &Reason, namespace: &str, handle: &Handle) -> WantedCondition {
    WantedCondition {
        reason: condition_reason(&reason.cause),
        message: handle.translator().describe(reason, namespace),
        cause: wording::gist(reason),
    }
}

/// Autoscalers add a node for every pod that is `Unschedulable`, so only a pod that one could help is.
fn condition_reason(cause: &Cause) -> &'static str {
    let of_quota = |rejection: &QuotaRejection| match rejection.bound {
        // These grow with the cluster.
        QuotaBound::Share | QuotaBound::Unlent => "Unschedulable",
        QuotaBound::Max | QuotaBound::Namespace | QuotaBound::Guarantee => "WaitingForQuota",
    };
    match cause {
        Cause::Quota(rejection) => of_quota(rejection),
        Cause::NoNode(rejections) => match rejections.first() {
            Some((Rejection::Quota(rejection), _)) => of_quota(rejection),
            _ => "Unschedulable",
        },
        Cause::Reserved { .. } => "Unschedulable",
        Cause::InvalidQuota(..) | Cause::UnknownQuota(_) | Cause::ClosedQuota(_) => {
            "WaitingForQuota"
        }
        Cause::Gang(_, GangWait::DoesNotFit { cause, .. }) => condition_reason(cause),
        Cause::Gang(..) => "WaitingForGang",
        Cause::Claim(..) => "WaitingForVolume",
        Cause::QuotaReserved(_) => "WaitingForQuota",
        Cause::NoReservation => "WaitingForReservation",
        Cause::NominationFirst(_) => "WaitingForPreemption",
        Cause::Blocked(Blocker::Claim(..)) => "WaitingForResourceClaim",
        Cause::Blocked(_) => "InvalidRequest",
        Cause::BindRefused { .. } => "SchedulerError",
    }
}

/// An empty `node` says that nothing is reserved any more.
fn reserved_on(node: &str, now: Timestamp) -> Condition {
    Condition {
        kind: reservation::CONDITION,
        status: !node.is_empty(),
        reason: if node.is_empty() { "Released" } else { "Reserved" },
        message: node.to_owned(),
        since: Some(now),
    }
}
