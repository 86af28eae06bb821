//! Follows each of our pods from its arrival to its bind, in kube-scheduler's terms.
//!
//! ```text
//! gated ─▶ active ─▶ placed ─▶ bound
//!           ▲ │ ▲      │
//!           │ ▼ └─── backoff
//!      unschedulable
//! ```
//!
//! The core tries waiting pods again far more often than kube-scheduler, and all identical pods
//! at a time. A retry counts only if it places the pod or changes its reason, both as an attempt
//! and as an entry into the active queue, so that the difference of the two is the queue's growth.

mod series;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use prometheus::Result;
use stowage_core::Backlog;
use stowage_core::EvictionCause;
use stowage_core::model::{Moment, Name};
use stowage_core::reason::{Blocker, Cause, Reason};

use self::series::{AttemptResult, QueueEvent, Series};
use super::reasons::{REASON_LABELS, plugins, reason_label};
use super::registry::MetricRegistry;
use super::stages::{SUCCESS, Stages, UNSCHEDULABLE};

/// A pod that was assigned a node this long ago and is still not bound is counted as slow.
const SLOW: Duration = Duration::from_secs(30);

/// Something that has happened to a pod.
#[derive(Clone, Debug, PartialEq)]
pub enum Milestone {
    /// The pod is ours to schedule and is unbound. This may be reported many times.
    Seen {
        /// The pod's `spec.schedulerName`.
        scheduler: Name,
        /// Whether the pod has scheduling gates.
        gated: bool,
        /// Whether this replica is the one that schedules.
        placing: bool,
    },
    /// The pod waits for a new reason, or the numbers in its reason have changed.
    Unschedulable(Arc<Reason>),
    /// A node has been chosen for the pod.
    Placed,
    /// One of the pod's volumes could not be bound.
    VolumeFailed,
    /// The pod's Binding has been sent to the API server.
    Sent,
    /// The pod could not be bound to the chosen node, and goes back to the queue.
    Refused,
    /// The pod is bound to the chosen node.
    Bound,
    /// The pod no longer needs to be scheduled.
    Gone,
    /// The pod was running, and has been evicted.
    Evicted {
        /// What allowed that.
        cause: EvictionCause,
        /// Whether the preemptor is a gang.
        for_gang: bool,
    },
}

/// How much work the scheduler has not finished yet.
#[derive(Clone, Copy, Debug, Default)]
pub struct PendingWork {
    /// Pods for which no node has been chosen.
    pub backlog: Backlog,
    /// Pods for which a node has been chosen, and that are not bound yet.
    pub binds: usize,
    /// Evictions under way.
    pub evictions: usize,
    /// Requests in flight.
    pub requests: usize,
}

/// Tracks our unbound pods, and records the latency and the outcome of their scheduling attempts.
pub struct PodLatencyTracker {
    by_uid: HashMap<Name, TrackedPod>,
    series: Series,
}

struct TrackedPod {
    scheduler: Name,
    since: Moment,
    attempts: u32,
    /// The event under which its return to the active queue is counted; `None` while it is in that
    /// queue.
    returns_by: Option<QueueEvent>,
    wait: Option<Wait>,
    /// Since when it has waited for its gang.
    gang_since: Option<Moment>,
    place: Option<Assignment>,
}

struct Wait {
    reason_label: &'static str,
    since: Moment,
    plugins: Vec<&'static str>,
}

struct Assignment {
    since: Moment,
    sent: Option<Moment>,
    is_slow: bool,
}

impl PodLatencyTracker {
    pub(super) fn new(
        registry: &MetricRegistry,
        stages: &Stages,
        profiles: &[Name],
    ) -> Result<Self> {
        Ok(Self { by_uid: HashMap::new(), series: Series::new(registry, stages, profiles)? })
    }

    /// Records a milestone from the iteration of the event loop that ran from `at` to `now`.
    pub fn record(&mut self, uid: &Name, milestone: Milestone, at: Moment, now: Moment) {
        let series = &self.series;
        match (milestone, self.by_uid.get_mut(uid)) {
            (Milestone::Evicted { cause, for_gang }, _) => series.evicted(cause, for_gang),
            (Milestone::Seen { scheduler, gated, placing }, _) => {
                let tracked = self.by_uid.entry(uid.clone());
                let tracked = tracked.or_insert_with(|| TrackedPod::new(scheduler, at));
                if placing {
                    tracked.seen(gated, series);
                }
            }
            (_, None) => {}
            (Milestone::Unschedulable(reason), Some(tracked)) => {
                tracked.told(&reason, at, now, series)
            }
            (Milestone::Placed, Some(tracked)) => {
                tracked.activate(series);
                tracked.stop_waiting(at, SUCCESS, series);
                tracked.place = Some(Assignment { since: at, sent: None, is_slow: false });
            }
            (Milestone::VolumeFailed, _) => series.volume_errors.with_label_values(&["bind"]).inc(),
            (Milestone::Sent, Some(tracked)) => {
                if let Some(place) = tracked.place.as_mut().filter(|place| place.sent.is_none()) {
                    place.sent = Some(at);
                    series.before_bind.observe(at.saturating_sub(place.since));
                }
            }
            (Milestone::Refused, Some(tracked)) => {
                tracked.end_bind(AttemptResult::Error, at, series);
                series.entered(QueueEvent::Backoff);
                tracked.returns_by = Some(QueueEvent::AfterBackoff);
            }
            (Milestone::Bound, Some(tracked)) => {
                tracked.end_bind(AttemptResult::Scheduled, at, series);
                series.bound(tracked.attempts, at.saturating_sub(tracked.since));
            }
            (Milestone::Gone, Some(tracked)) => {
                tracked.stop_waiting(at, UNSCHEDULABLE, series);
                self.by_uid.remove(uid);
            }
        }
    }

    /// Brings the gauges up to date. This looks at every unbound pod.
    pub fn update_gauges(&mut self, pending_work: PendingWork, now: Moment) {
        let mut reason_labels =
            BTreeMap::from(REASON_LABELS.map(|reason_label| (reason_label, (0, now))));
        let mut unschedulable_pods = BTreeMap::new();
        for TrackedPod { scheduler, wait, place, .. } in self.by_uid.values_mut() {
            if let Some(place) = place.as_mut().filter(|it| !it.is_slow && now >= it.since + SLOW) {
                place.is_slow = true;
                self.series.slow.with_label_values(&[scheduler.as_ref()]).inc();
            }
            let Some(wait) = wait else { continue };
            let (pods, oldest) = reason_labels.entry(wait.reason_label).or_insert((0, now));
            (*pods, *oldest) = (*pods + 1, wait.since.min(*oldest));
            for plugin in &wait.plugins {
                *unschedulable_pods.entry((*plugin, &*scheduler)).or_default() += 1;
            }
        }
        for (reason_label, (pods, oldest)) in reason_labels {
            self.series.set_waiting(reason_label, pods, now.saturating_sub(oldest));
        }
        self.series.set_unschedulable_pods(&unschedulable_pods);
        self.series.set_pending_work(pending_work);
    }
}

impl TrackedPod {
    fn new(scheduler: Name, since: Moment) -> Self {
        let (wait, gang_since, place) = Default::default();
        Self {
            scheduler,
            since,
            attempts: 0,
            returns_by: Some(QueueEvent::New),
            wait,
            gang_since,
            place,
        }
    }

    fn seen(&mut self, gated: bool, series: &Series) {
        match (self.returns_by, gated) {
            (Some(QueueEvent::New), true) => {
                series.entered(QueueEvent::Gated);
                self.returns_by = Some(QueueEvent::Ungated);
            }
            (Some(QueueEvent::New | QueueEvent::Ungated), false) => self.activate(series),
            _ => {}
        }
    }

    fn activate(&mut self, series: &Series) {
        if let Some(entry) = self.returns_by.take() {
            series.entered(entry);
        }
    }

    fn told(&mut self, reason: &Reason, at: Moment, now: Moment, series: &Series) {
        let reason_label = reason_label(reason);
        let since = match self.wait.take() {
            Some(wait) if wait.reason_label == reason_label => wait.since,
            Some(wait) => {
                series.waited(wait.reason_label, at.saturating_sub(wait.since));
                at
            }
            None => at,
        };
        self.wait = Some(Wait { reason_label, since, plugins: plugins(&reason.cause) });
        match reason.cause {
            // Neither of these is the result of a scheduling attempt.
            Cause::Blocked(Blocker::Gates(_)) | Cause::BindRefused { .. } => return,
            Cause::Gang(..) => self.gang_since = self.gang_since.or(Some(at)),
            Cause::Claim(..) => series.volume_errors.with_label_values(&["predicate"]).inc(),
            _ => {}
        }
        self.activate(series);
        self.attempts = self.attempts.saturating_add(1);
        series.attempted(&self.scheduler, AttemptResult::Unschedulable, now.saturating_sub(at));
        series.entered(QueueEvent::Unschedulable);
        self.returns_by = Some(QueueEvent::AfterChange);
    }

    fn stop_waiting(&mut self, at: Moment, status: &str, series: &Series) {
        if let Some(wait) = self.wait.take() {
            series.waited(wait.reason_label, at.saturating_sub(wait.since));
        }
        if let Some(since) = self.gang_since.take() {
            let waited = at.saturating_sub(since).as_secs_f64();
            series.gang_waits.with_label_values(&[status]).observe(waited);
        }
    }

    fn end_bind(&mut self, verdict: AttemptResult, at: Moment, series: &Series) {
        let Some(Assignment { since, sent, .. }) = self.place.take() else { return };
        self.attempts = self.attempts.saturating_add(1);
        series.attempted(&self.scheduler, verdict, at.saturating_sub(since));
        if let Some(sent) = sent {
            let stage =
                if verdict == AttemptResult::Error { &series.failed_bind } else { &series.bind };
            stage.observe(at.saturating_sub(sent));
        }
    }
}
