//! What an administrator can tune.

use std::time::Duration;

/// The switches of the scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Evict pods of lower priority.
    pub preempt: bool,
    /// Evict pods that run on another quota's guarantee.
    pub reclaim: bool,
    /// How long a gang waits before capacity is reserved for it as pods end.
    pub reserve_after: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { preempt: true, reclaim: true, reserve_after: Duration::from_secs(300) }
    }
}
