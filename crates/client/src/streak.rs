//! For how long something has failed without a success in between.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

/// The first and the latest of a run of failures. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct FailureStreak {
    run: watch::Sender<Option<(Instant, Instant)>>,
    longest_gap: Option<Duration>,
}

impl FailureStreak {
    /// For what is tried only now and then: failures that are further apart make no streak.
    pub fn with_longest_gap(gap: Duration) -> Self {
        Self { longest_gap: Some(gap), ..Self::default() }
    }

    /// Records the result of one try.
    pub fn note(&self, has_succeeded: bool) {
        let now = Instant::now();
        let first = self.current().map_or(now, |(first, _)| first);
        self.run.send_replace((!has_succeeded).then_some((first, now)));
    }

    /// The time from the first failure, or from `start` if that is later, to the latest.
    pub fn length(&self, start: Instant) -> Duration {
        let span = |(first, latest): (Instant, Instant)| latest.duration_since(first.max(start));
        self.current().map_or(Duration::ZERO, span)
    }

    /// The time of the first failure, unless the latest try succeeded.
    pub fn start(&self) -> Option<Instant> {
        self.current().map(|(first, _)| first)
    }

    fn current(&self) -> Option<(Instant, Instant)> {
        let is_recent = |latest: Instant| self.longest_gap.is_none_or(|gap| latest.elapsed() < gap);
        self.run.borrow().filter(|(_, latest)| is_recent(*latest))
    }
}
