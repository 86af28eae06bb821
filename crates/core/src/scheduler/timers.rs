//! The pauses that follow a refused bind or a refused eviction, and the wait for a pod's claims.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::holder::PodId;
use crate::model::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    BindBackoff(PodId),
    EvictionBackoff(PodId),
    ClaimRelease(PodId),
}

#[derive(Default)]
pub(super) struct Timers {
    running: BTreeSet<(Moment, Timer)>,
    /// Events do not know the time, so their timers start with the next step.
    new: Vec<(Duration, Timer)>,
}

impl Timers {
    pub fn add(&mut self, delay: Duration, timer: Timer) {
        self.new.push((delay, timer));
    }

    pub fn has_new(&self) -> bool {
        !self.new.is_empty()
    }

    pub fn next_due(&self) -> Option<Moment> {
        self.running.first().map(|(at, _)| *at)
    }

    pub fn take_due(&mut self, now: Moment) -> Vec<Timer> {
        self.running.extend(self.new.drain(..).map(|(delay, timer)| (now + delay, timer)));
        let mut due = Vec::new();
        while self.next_due().is_some_and(|at| at <= now) {
            due.extend(self.running.pop_first().map(|(_, timer)| timer));
        }
        due
    }
}
