//! For how long something has failed without a success in between.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

/// Failures that are further apart than this do not make a streak: nothing was tried in between.
const LONGEST_GAP: Duration = Duration::from_secs(60);

/// The first and the latest of a run of failures. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct FailureStreak(watch::Sender<Option<(Instant, Instant)>>);

impl FailureStreak {
    /// Records the result of one try.
    pub fn note(&self, has_succeeded: bool) {
        let now = Instant::now();
        let first = self.current().map_or(now, |(first, _)| first);
        self.0.send_replace((!has_succeeded).then_some((first, now)));
    }

    /// The time from the first failure, or from `start` if that is later, to the latest.
    pub fn length(&self, start: Instant) -> Duration {
        let span = |(first, latest): (Instant, Instant)| latest.duration_since(first.max(start));
        self.current().map_or(Duration::ZERO, span)
    }

    fn current(&self) -> Option<(Instant, Instant)> {
        self.0.borrow().filter(|(_, latest)| latest.elapsed() < LONGEST_GAP)
    }
}
