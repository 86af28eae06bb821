//! Waiting for a state, and checking that a state lasts.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long a test waits before it gives up. This only bounds a failure: it is no speed target.
pub const PATIENCE: Duration = Duration::from_secs(60);

const POLL: Duration = Duration::from_millis(50);

/// Waits until `holds` does, and panics after [`PATIENCE`].
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    eventually_within(PATIENCE, what, holds);
}

/// Waits until `holds` does, and panics after `limit`.
#[track_caller]
pub fn eventually_within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < limit, "gave up after {limit:?} waiting until {what}");
        sleep(POLL.max(start.elapsed() / 50));
    }
}

/// Checks over and over, for `span`, that `holds` does.
#[track_caller]
pub fn throughout(span: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        assert!(holds(), "after {:?} it was no longer true that {what}", start.elapsed());
        if start.elapsed() >= span {
            return;
        }
        sleep(2 * POLL);
    }
}
