//! Evicts a pod as kube-scheduler does: sets the `DisruptionTarget` condition, then deletes it.
//!
//! The core has weighed disruption budgets already, so the Eviction API is not used. A victim that
//! is placed but not yet bound is not deleted: its bind is cancelled instead.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use stowage_api::objects::{ObjectKind, OwnerKind};
use stowage_api::wording::{self, Reader};
use stowage_core::model::Name;
use stowage_core::reason::Other;
use stowage_core::{Event, Eviction, EvictionCause};
use tracing::info;

use super::events::Occurrence;
use super::handle::Handle;
use super::pods::PodCache;
use super::progress::PodProgress;
use super::work_queue::{Job, Step};
use crate::protocol::{Call, Condition, Failure, ObjectRef, Outcome};

/// After this many failures the core decides again, as its reason may no longer hold.
const MAX_FAILURES: u32 = 5;

/// Jobs are not watched, so this cannot say whether the Job has such a rule.
const ADVICE_TO_JOB: &str = "a pod of this Job was evicted, which counts against its backoffLimit unless its \
    podFailurePolicy has the rule {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}";

struct Victim {
    pod: ObjectRef,
    job: Option<ObjectRef>,
    message: String,
    has_condition: bool,
    /// `None` leaves the pod its own.
    grace_period: Option<Duration>,
    /// What to report once the pod has left.
    progress: PodProgress,
}

#[derive(Default)]
pub(super) struct Evictor {
    victims: BTreeMap<Name, Victim>,
}

impl Evictor {
    pub fn start(
        &mut self,
        eviction: &Eviction,
        is_being_bound: bool,
        pods: &PodCache,
        handle: &mut Handle,
    ) {
        let Some(pod) = pods.object_ref(&eviction.uid) else { return };
        if pods.pending(&pod.uid).is_some() && !is_being_bound {
            // The pod is between two binds, and the core frees its placement before the next.
            return;
        }
        info!(pod = %pod.key, "evicting: {}", wording::eviction(Reader::Administrator, eviction));
        let message = wording::eviction(Reader::Namespace(&pod.key.namespace), eviction);
        let Eviction { beneficiary, cause, grace_period, .. } = eviction.clone();
        let for_gang = matches!(beneficiary, Other::Gang(_));
        let progress = PodProgress::Evicted { cause, for_gang };
        let victim = Victim {
            job: pods.job_of(&pod.uid),
            pod,
            message,
            has_condition: false,
            grace_period,
            progress,
        };
        self.victims.insert(eviction.uid.clone(), victim);
        handle.enqueue(Job::Evict(eviction.uid.clone()));
    }

    /// Why the pod is being evicted, if it is.
    pub fn reason(&self, uid: &Name) -> Option<Name> {
        self.victims.get(uid).map(|victim| victim.message.as_str().into())
    }

    /// A victim whose Binding landed must be deleted after all. Any other needs nothing more.
    pub fn bind_ended(&mut self, uid: &Name, is_bound: bool, handle: &mut Handle) {
        if !is_bound {
            self.victims.remove(uid);
        } else if self.victims.contains_key(uid) {
            handle.enqueue(Job::Evict(uid.clone()));
        }
    }

    pub fn advance(&self, uid: &Name, is_being_bound: bool, handle: &mut Handle) -> Option<Step> {
        let Victim { pod, message, has_condition, grace_period, .. } = self.victims.get(uid)?;
        if is_being_bound {
            // The binder cancels the bind, and `bind_ended` continues from there.
            handle.enqueue(Job::Bind(uid.clone()));
            return None;
        }
        if *has_condition {
            return Some(Step::Send(Call::DeletePod(pod.clone(), *grace_period)));
        }
        let condition = Some(Condition {
            kind: "DisruptionTarget",
            status: true,
            reason: "PreemptionByScheduler",
            message: message.clone(),
            since: Some(handle.now().wall),
        });
        Some(Step::Send(Call::SetPodStatus { pod: pod.clone(), condition, nominated: None }))
    }

    pub fn reply(&mut self, uid: &Name, call: &Call, outcome: &Outcome, handle: &mut Handle) {
        let may_retry = handle.queue().failures(&Job::Evict(uid.clone())) < MAX_FAILURES;
        let Some(victim) = self.victims.get_mut(uid) else { return };
        match (call, outcome) {
            (Call::SetPodStatus { .. }, Outcome::Done(_)) => victim.has_condition = true,
            (_, Outcome::Done(_) | Outcome::Failed(Failure::NotFound, _)) => {
                self.victim_left(uid, handle);
            }
            _ if outcome.is_retriable() && may_retry => {}
            _ => {
                self.victims.remove(uid);
                handle.notify_core(Event::EvictionRefused(uid.clone()));
            }
        }
    }

    /// The pod is being deleted, and has until `deadline` to shut down. Its owner may have deleted it
    /// with a longer grace period than the eviction allows, and then our deletion is still needed.
    pub fn victim_is_terminating(&mut self, uid: &Name, deadline: Timestamp, handle: &mut Handle) {
        let grace_period = self.victims.get(uid).and_then(|victim| victim.grace_period);
        let latest = grace_period.and_then(|period| handle.now().wall.checked_add(period).ok());
        if latest.is_none_or(|latest| deadline <= latest) {
            self.victim_left(uid, handle);
        }
    }

    /// Ends the pod's eviction, if it has one. The watch can show the deletion before the reply.
    pub fn victim_left(&mut self, uid: &Name, handle: &mut Handle) {
        let Some(victim) = self.victims.remove(uid).filter(|it| it.has_condition) else { return };
        let is_for_card =
            matches!(victim.progress, PodProgress::Evicted { cause: EvictionCause::Card, .. });
        handle.record_progress(uid, victim.progress);
        if let Some(object) = victim.job {
            let (kind, message) = (ObjectKind::Owner(OwnerKind::Job), ADVICE_TO_JOB.to_owned());
            handle.warning_event(Occurrence {
                kind,
                object,
                reason: "PodEvicted",
                dedup_key: "",
                message,
            });
        }
        handle.normal_event(Occurrence {
            kind: ObjectKind::Pod,
            object: victim.pod,
            reason: if is_for_card { "Evicted" } else { "Preempted" },
            dedup_key: "",
            message: victim.message,
        });
    }

    pub fn count(&self) -> usize {
        self.victims.len()
    }
}
