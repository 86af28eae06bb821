//! Decides which job runs next, and limits how many requests are in flight.
//!
//! A job looks at its component's state and makes at most one request. The request is built only
//! when it can be sent, so it is never stale, and a job that is added many times runs once.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use stowage_api::objects::GroupApi;
use stowage_core::model::{Moment, Name, ObjectKey};

use crate::protocol::{Call, Failure, Outcome, Response};

/// How many requests may be in flight in the urgent lane, which a pod's start waits for.
const URGENT_CONCURRENCY: usize = 32;
/// The same for each other lane. It drops to one or none while urgent jobs are queued.
const BACKGROUND_CONCURRENCY: usize = 8;
/// How long events and labels yield to urgent jobs, as each costs about as much as a Binding.
const MAX_DEFERRAL: Duration = Duration::from_secs(10);
/// Once so many events and labels are queued, they get the urgent lane's concurrency to catch up.
pub(super) const LOW_PRIORITY_OVERFLOW: usize = 10_000;
/// So many queued urgent jobs are enough to keep the lane busy.
const SATURATION: usize = 4 * URGENT_CONCURRENCY;
const INITIAL_BACKOFF: Duration = Duration::from_millis(100);

/// A unit of work. Pods are identified by uid, and nodes by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Job {
    Takeover,
    Fence(Name),
    Bind(Name),
    Lock(Name),
    MarkFailed(Name),
    Evict(Name),
    RollBackClaim(ObjectKey),
    PodStatus(Name),
    CardCondition(Name),
    Handshake(Name),
    GroupStatus(GroupApi, ObjectKey),
    RecountQuotas,
    QueuePlaces,
    QuotaStatus(Name),
    ReservationStatus(Name),
    Label(Name),
    DeletionCosts,
    Event(u64),
}

/// The lanes, in the order in which they are served.
const URGENT: usize = 0;
const STATUS: usize = 1;
const LOW_PRIORITY: usize = 2;
const LANES: usize = 3;

impl Job {
    /// Whether the job reports on a pod, a pod group or a quota.
    pub fn writes_status(&self) -> bool {
        self.lane() == STATUS && !matches!(self, Self::Handshake(_))
    }

    fn lane(&self) -> usize {
        match self {
            Self::Takeover | Self::Fence(_) | Self::Bind(_) | Self::Lock(_) => URGENT,
            Self::MarkFailed(_) | Self::Evict(_) | Self::RollBackClaim(_) => URGENT,
            Self::PodStatus(_) | Self::Handshake(_) | Self::GroupStatus(..) => STATUS,
            Self::RecountQuotas | Self::QuotaStatus(_) | Self::CardCondition(_) => STATUS,
            Self::ReservationStatus(_) | Self::QueuePlaces => STATUS,
            Self::Label(_) | Self::DeletionCosts | Self::Event(_) => LOW_PRIORITY,
        }
    }

    fn max_backoff(&self) -> Duration {
        Duration::from_secs(if self.lane() == URGENT { 3 } else { 30 })
    }
}

/// What a job does when it runs.
pub(super) enum Step {
    Send(Call),
    /// Its state has changed without a request, so it should run again.
    Again,
    /// It has nothing to do until it is added again, or until this time.
    Sleep(Option<Moment>),
}

/// When a job that has run is to run again.
#[derive(Clone, Copy, Debug)]
pub(super) enum Requeue {
    /// When it is added again, and at the latest at this time.
    OnDemand(Option<Moment>),
    /// At once, with its failures forgotten.
    Succeeded,
    /// At once, still counting its earlier failures.
    Again,
    /// When a watch event adds it again, or else after a backoff.
    Outdated,
    /// After a backoff, even if it is added meanwhile.
    Backoff,
}

impl Requeue {
    /// How soon a job may follow `call` with its next request.
    pub fn after(call: &Call, outcome: &Outcome) -> Self {
        let precondition = call.target().and_then(|target| target.version);
        match (call, outcome) {
            // A write that changed nothing, as when a webhook undoes it, would repeat in a loop.
            (_, Outcome::Done(Response::Written(version))) if Some(*version) == precondition => {
                Self::Backoff
            }
            (Call::ReadPod(_), Outcome::Done(_) | Outcome::Failed(Failure::NotFound, _)) => {
                Self::Again
            }
            (Call::AnnotatePod { .. }, Outcome::Done(_)) => Self::Outdated,
            (_, Outcome::Done(_)) => Self::Succeeded,
            (_, Outcome::Failed(Failure::Conflict, _)) => Self::Outdated,
            _ => Self::Backoff,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Sleeping,
    Queued,
    /// A job is `dirty` if it was added again while it ran.
    Running {
        dirty: bool,
    },
    BackingOff,
}

#[derive(Debug, Default)]
struct JobState {
    phase: Phase,
    timer: Option<Moment>,
    failures: u32,
}

/// Holds nothing for a job that is not queued, running or waiting for a timer.
#[derive(Debug, Default)]
pub(super) struct WorkQueue {
    is_open: bool,
    jobs: BTreeMap<Job, JobState>,
    timers: BTreeSet<(Moment, Job)>,
    /// Each queued job, with the time at which it first found its lane full.
    lanes: [VecDeque<(Job, Option<Moment>)>; LANES],
    running: [usize; LANES],
}

impl WorkQueue {
    /// Until this is called, only the takeover's own jobs are accepted. A standby must not write,
    /// and neither must a leader whose predecessor's Bindings may still land.
    pub fn open(&mut self) {
        self.is_open = true;
    }

    pub fn add(&mut self, job: Job) {
        if !self.is_open && !matches!(job, Job::Takeover | Job::Fence(_)) {
            return;
        }
        let state = self.jobs.entry(job.clone()).or_default();
        match &mut state.phase {
            Phase::Sleeping => {
                state.phase = Phase::Queued;
                if let Some(timer) = state.timer.take() {
                    self.timers.remove(&(timer, job.clone()));
                }
                self.lanes[job.lane()].push_back((job, None));
            }
            Phase::Running { dirty } => *dirty = true,
            Phase::Queued | Phase::BackingOff => {}
        }
    }

    /// The next job that may run, and how long its lane was full. It counts as running until
    /// [`Self::finish`].
    pub fn start(&mut self, now: Moment) -> Option<(Job, Duration)> {
        while self.next_timer().is_some_and(|timer| timer <= now) {
            let (_, job) = self.timers.pop_first()?;
            let state = self.jobs.get_mut(&job)?;
            (state.phase, state.timer) = (Phase::Queued, None);
            self.lanes[job.lane()].push_back((job, None));
        }
        let has_capacity = |&lane: &usize| self.running[lane] < self.concurrency(lane, now);
        let lane = (0..LANES).filter(has_capacity).find(|&lane| !self.lanes[lane].is_empty());
        let Some(lane) = lane else {
            for lane in &mut self.lanes {
                let new_jobs = lane.iter_mut().rev().take_while(|(_, since)| since.is_none());
                new_jobs.for_each(|(_, since)| *since = Some(now));
            }
            return None;
        };
        let (job, since) = self.lanes[lane].pop_front()?;
        self.jobs.get_mut(&job)?.phase = Phase::Running { dirty: false };
        self.running[lane] += 1;
        Some((job, now.saturating_sub(since.unwrap_or(now))))
    }

    fn concurrency(&self, lane: usize, now: Moment) -> usize {
        let queued = &self.lanes[lane];
        let since = queued.front().and_then(|(_, since)| *since);
        let has_waited_long = since.is_some_and(|since| now >= since + MAX_DEFERRAL);
        if lane == URGENT || (lane == LOW_PRIORITY && queued.len() >= LOW_PRIORITY_OVERFLOW) {
            URGENT_CONCURRENCY
        } else if self.lanes[URGENT].is_empty() {
            BACKGROUND_CONCURRENCY
        } else {
            usize::from(lane == STATUS || has_waited_long)
        }
    }

    pub fn finish(&mut self, job: Job, requeue: Requeue, now: Moment) {
        let Entry::Occupied(mut entry) = self.jobs.entry(job.clone()) else { return };
        let state = entry.get_mut();
        let Phase::Running { dirty } = std::mem::take(&mut state.phase) else { return };
        self.running[job.lane()] -= 1;

        let backoff = (INITIAL_BACKOFF * (1 << state.failures.min(10))).min(job.max_backoff());
        state.failures = match requeue {
            Requeue::OnDemand(_) | Requeue::Succeeded => 0,
            Requeue::Again => state.failures,
            Requeue::Outdated | Requeue::Backoff => state.failures.saturating_add(1),
        };
        let timer = match requeue {
            Requeue::Backoff => {
                state.phase = Phase::BackingOff;
                now + backoff
            }
            Requeue::Outdated if !dirty => now + backoff,
            Requeue::OnDemand(Some(timer)) if !dirty => timer,
            Requeue::OnDemand(None) if !dirty => {
                entry.remove();
                return;
            }
            _ => return self.add(job),
        };
        state.timer = Some(timer);
        self.timers.insert((timer, job));
    }

    /// How many requests of this job have failed since its last success.
    pub fn failures(&self, job: &Job) -> u32 {
        self.jobs.get(job).map_or(0, |state| state.failures)
    }

    pub fn next_timer(&self) -> Option<Moment> {
        self.timers.first().map(|(timer, _)| *timer)
    }

    /// Whether a further bind would only lengthen the urgent lane.
    pub fn is_saturated(&self) -> bool {
        self.lanes[URGENT].len() >= SATURATION
    }

    pub fn in_flight(&self) -> usize {
        self.running.iter().sum()
    }

    pub fn len(&self) -> usize {
        self.jobs.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open_queue() -> WorkQueue {
        WorkQueue { is_open: true, ..WorkQueue::default() }
    }

    fn drain(queue: &mut WorkQueue, now: Moment) -> Vec<Job> {
        std::iter::from_fn(|| queue.start(now)).map(|(job, _)| job).collect()
    }

    #[test]
    fn binds_go_ahead_of_events_and_stop_them_only_for_a_while() {
        let mut queue = open_queue();
        (0..100).for_each(|id| queue.add(Job::Event(id)));
        (0..100).for_each(|uid| queue.add(Job::Bind(uid.to_string().into())));
        queue.add(Job::PodStatus("waiting".into()));
        let started = drain(&mut queue, Moment::ZERO);
        assert!(started[..URGENT_CONCURRENCY].iter().all(|job| matches!(job, Job::Bind(_))));
        assert_eq!(started[URGENT_CONCURRENCY..], [Job::PodStatus("waiting".into())]);
        assert_eq!(drain(&mut queue, MAX_DEFERRAL), [Job::Event(0)]);
    }

    #[test]
    fn events_that_pile_up_get_the_concurrency_of_binds() {
        let mut queue = open_queue();
        (0..2 * LOW_PRIORITY_OVERFLOW as u64).for_each(|id| queue.add(Job::Event(id)));
        (0..100).for_each(|uid| queue.add(Job::Bind(uid.to_string().into())));
        assert_eq!(drain(&mut queue, Moment::ZERO).len(), 2 * URGENT_CONCURRENCY);
    }

    #[test]
    fn job_that_found_its_lane_full_is_told_how_long_it_waited() {
        let mut queue = open_queue();
        (0..=BACKGROUND_CONCURRENCY as u64).for_each(|id| queue.add(Job::Event(id)));
        let [first, second, third] = [1, 2, 3].map(Moment::from_secs);
        assert_eq!(queue.start(first), Some((Job::Event(0), Duration::ZERO)));
        drain(&mut queue, first);
        drain(&mut queue, second);
        queue.finish(Job::Event(0), Requeue::OnDemand(None), third);
        assert_eq!(queue.start(third).map(|(_, waited)| waited), Some(third - first));
    }

    #[test]
    fn watch_event_ends_the_wait_after_a_conflict_but_not_after_an_error() {
        for (requeue, runs_early) in [(Requeue::Outdated, 1), (Requeue::Backoff, 0)] {
            let mut queue = open_queue();
            queue.add(Job::Takeover);
            drain(&mut queue, Moment::ZERO);
            queue.finish(Job::Takeover, requeue, Moment::ZERO);
            queue.add(Job::Takeover);
            assert_eq!(drain(&mut queue, Moment::ZERO).len(), runs_early);
            assert_eq!(drain(&mut queue, INITIAL_BACKOFF).len(), 1 - runs_early);
        }
    }
}
