//! Which job runs next.
//!
//! A job looks at the driver's state and makes at most one request. It is built only when there is
//! room to send it, so it is never stale, and a job woken many times meanwhile runs once.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use stowage_api::objects::GroupApi;
use stowage_core::model::{Moment, Name, ObjectKey};

/// Requests in flight that a pod's start waits for.
const URGENT_WIDTH: usize = 32;
/// Requests in flight in each other lane. One, while urgent jobs wait for room.
const BACKGROUND_WIDTH: usize = 8;
/// How long events and labels give way altogether, as each costs about as much as a Binding.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(10);
/// From so many on, events and labels get as much room as binds, so that they keep up.
pub(super) const OVERDUE: usize = 10_000;
/// So many urgent jobs in waiting keep the requests in flight busy.
const AMPLE: usize = 4 * URGENT_WIDTH;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);

/// Pods are given by uid, nodes by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Job {
    Survey,
    Fence(Name),
    Bind(Name),
    Lock(Name),
    MarkFailed(Name),
    Evict(Name),
    Status(Name),
    Handshake(Name),
    Group(GroupApi, ObjectKey),
    TallyQuotas,
    Quota(Name),
    Label(Name),
    Event(u64),
}

const URGENT: usize = 0;
const STATUS: usize = 1;
const AFTERTHOUGHTS: usize = 2;
const LANES: usize = 3;

impl Job {
    fn lane(&self) -> usize {
        match self {
            Self::Survey | Self::Fence(_) | Self::Bind(_) | Self::Lock(_) => URGENT,
            Self::MarkFailed(_) | Self::Evict(_) => URGENT,
            Self::Status(_) | Self::Handshake(_) | Self::Group(..) => STATUS,
            Self::TallyQuotas | Self::Quota(_) => STATUS,
            Self::Label(_) | Self::Event(_) => AFTERTHOUGHTS,
        }
    }

    fn longest_backoff(&self) -> Duration {
        Duration::from_secs(if self.lane() == URGENT { 3 } else { 30 })
    }
}

/// When a job that has had its turn runs again.
#[derive(Clone, Copy, Debug)]
pub(super) enum Next {
    /// When it is woken, and at the latest at this time.
    Woken(Option<Moment>),
    /// At once, as it got somewhere.
    Progress,
    /// At once, still counting its earlier failures.
    Again,
    /// When the watch brings news, or after a backoff.
    Outdated,
    /// After a backoff, whatever happens.
    Backoff,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Asleep,
    Queued,
    Running {
        woken: bool,
    },
    BackingOff,
}

#[derive(Debug, Default)]
struct Slot {
    state: State,
    alarm: Option<Moment>,
    failures: u32,
}

/// Holds nothing for a job that is neither due, running nor set to a time.
#[derive(Debug, Default)]
pub(super) struct Agenda {
    slots: BTreeMap<Job, Slot>,
    alarms: BTreeSet<(Moment, Job)>,
    /// Each job with the time at which it was first passed over, if it has been.
    queues: [VecDeque<(Job, Option<Moment>)>; LANES],
    running: [usize; LANES],
}

impl Agenda {
    pub fn wake(&mut self, job: Job) {
        let slot = self.slots.entry(job.clone()).or_default();
        match &mut slot.state {
            State::Asleep => {
                slot.state = State::Queued;
                if let Some(alarm) = slot.alarm.take() {
                    self.alarms.remove(&(alarm, job.clone()));
                }
                self.queues[job.lane()].push_back((job, None));
            }
            State::Running { woken } => *woken = true,
            State::Queued | State::BackingOff => {}
        }
    }

    /// A job that is due and has room, and how long it has waited for that. It counts as running
    /// until [`Self::finish`].
    pub fn start(&mut self, now: Moment) -> Option<(Job, Duration)> {
        while self.next_alarm().is_some_and(|alarm| alarm <= now) {
            let (_, job) = self.alarms.pop_first()?;
            let slot = self.slots.get_mut(&job)?;
            (slot.state, slot.alarm) = (State::Queued, None);
            self.queues[job.lane()].push_back((job, None));
        }
        let is_open = |&lane: &usize| self.running[lane] < self.width(lane, now);
        let lane = (0..LANES).filter(is_open).find(|&lane| !self.queues[lane].is_empty());
        let Some(lane) = lane else {
            for queue in &mut self.queues {
                let newcomers = queue.iter_mut().rev().take_while(|(_, since)| since.is_none());
                newcomers.for_each(|(_, since)| *since = Some(now));
            }
            return None;
        };
        let (job, since) = self.queues[lane].pop_front()?;
        self.slots.get_mut(&job)?.state = State::Running { woken: false };
        self.running[lane] += 1;
        Some((job, now.saturating_sub(since.unwrap_or(now))))
    }

    fn width(&self, lane: usize, now: Moment) -> usize {
        let queue = &self.queues[lane];
        let since = queue.front().and_then(|(_, since)| *since);
        let has_waited_long = since.is_some_and(|since| now >= since + LONGEST_DEFERRAL);
        if lane == URGENT || (lane == AFTERTHOUGHTS && queue.len() >= OVERDUE) {
            URGENT_WIDTH
        } else if self.queues[URGENT].is_empty() {
            BACKGROUND_WIDTH
        } else {
            usize::from(lane == STATUS || has_waited_long)
        }
    }

    pub fn finish(&mut self, job: Job, next: Next, now: Moment) {
        let Entry::Occupied(mut entry) = self.slots.entry(job.clone()) else { return };
        let slot = entry.get_mut();
        let State::Running { woken } = std::mem::take(&mut slot.state) else { return };
        self.running[job.lane()] -= 1;

        let backoff = (FIRST_BACKOFF * (1 << slot.failures.min(10))).min(job.longest_backoff());
        slot.failures = match next {
            Next::Woken(_) | Next::Progress => 0,
            Next::Again => slot.failures,
            Next::Outdated | Next::Backoff => slot.failures.saturating_add(1),
        };
        let alarm = match next {
            Next::Backoff => {
                slot.state = State::BackingOff;
                now + backoff
            }
            Next::Outdated if !woken => now + backoff,
            Next::Woken(Some(alarm)) if !woken => alarm,
            Next::Woken(None) if !woken => {
                entry.remove();
                return;
            }
            _ => return self.wake(job),
        };
        slot.alarm = Some(alarm);
        self.alarms.insert((alarm, job));
    }

    /// How many requests of this job have failed since it last got somewhere.
    pub fn failures(&self, job: &Job) -> u32 {
        self.slots.get(job).map_or(0, |slot| slot.failures)
    }

    pub fn next_alarm(&self) -> Option<Moment> {
        self.alarms.first().map(|(alarm, _)| *alarm)
    }

    /// Whether a further bind would only stand in line.
    pub fn is_saturated(&self) -> bool {
        self.queues[URGENT].len() >= AMPLE
    }

    pub fn in_flight(&self) -> usize {
        self.running.iter().sum()
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(agenda: &mut Agenda, now: Moment) -> Vec<Job> {
        std::iter::from_fn(|| agenda.start(now)).map(|(job, _)| job).collect()
    }

    #[test]
    fn binds_go_ahead_of_events_and_stop_them_only_for_a_while() {
        let mut agenda = Agenda::default();
        (0..100).for_each(|id| agenda.wake(Job::Event(id)));
        (0..100).for_each(|uid| agenda.wake(Job::Bind(uid.to_string().into())));
        agenda.wake(Job::Status("waiting".into()));
        let started = drain(&mut agenda, Moment::ZERO);
        assert!(started[..URGENT_WIDTH].iter().all(|job| matches!(job, Job::Bind(_))));
        assert_eq!(started[URGENT_WIDTH..], [Job::Status("waiting".into())]);
        assert_eq!(drain(&mut agenda, LONGEST_DEFERRAL), [Job::Event(0)]);
    }

    #[test]
    fn events_that_pile_up_get_as_much_room_as_binds() {
        let mut agenda = Agenda::default();
        (0..2 * OVERDUE as u64).for_each(|id| agenda.wake(Job::Event(id)));
        (0..100).for_each(|uid| agenda.wake(Job::Bind(uid.to_string().into())));
        assert_eq!(drain(&mut agenda, Moment::ZERO).len(), 2 * URGENT_WIDTH);
    }

    #[test]
    fn job_that_found_no_room_is_told_how_long_it_waited() {
        let mut agenda = Agenda::default();
        (0..=BACKGROUND_WIDTH as u64).for_each(|id| agenda.wake(Job::Event(id)));
        let [first, second, third] = [1, 2, 3].map(Moment::from_secs);
        assert_eq!(agenda.start(first), Some((Job::Event(0), Duration::ZERO)));
        drain(&mut agenda, first);
        drain(&mut agenda, second);
        agenda.finish(Job::Event(0), Next::Woken(None), third);
        assert_eq!(agenda.start(third).map(|(_, waited)| waited), Some(third - first));
    }

    #[test]
    fn news_ends_the_wait_after_a_conflict_but_not_after_an_error() {
        for (next, runs_early) in [(Next::Outdated, 1), (Next::Backoff, 0)] {
            let mut agenda = Agenda::default();
            agenda.wake(Job::Survey);
            drain(&mut agenda, Moment::ZERO);
            agenda.finish(Job::Survey, next, Moment::ZERO);
            agenda.wake(Job::Survey);
            assert_eq!(drain(&mut agenda, Moment::ZERO).len(), runs_early);
            assert_eq!(drain(&mut agenda, FIRST_BACKOFF).len(), 1 - runs_early);
        }
    }
}
