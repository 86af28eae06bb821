//! What an administrator can tune.

use std::time::Duration;

/// The switches of the scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Evict pods of lower priority.
    pub preempt: bool,
    /// Evict pods that run on another quota's guarantee or share.
    pub reclaim: bool,
    /// Move running pods, so that a waiting pod or gang fits.
    pub consolidate: bool,
    /// How long a pod or gang waits before capacity is reserved for it as pods end.
    pub reserve_after: Duration,
    /// How long a pod or gang runs before it may be evicted, unless its quota says otherwise.
    pub minimum_runtime: Duration,
    /// Who goes first among pods of equal priority.
    pub order: Order,
    /// After this long, a GPU-hour counts half as much towards a team's recent usage.
    pub usage_half_life: Duration,
    /// How long a pod that has a controller stays on a card that needs a reset. `None` for ever.
    pub failed_card_timeout: Option<Duration>,
    /// How long a gang below its minimum keeps cards that another pod needs. `None` for ever.
    pub broken_gang_timeout: Option<Duration>,
}

/// Who goes first among pods of equal priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// The oldest.
    #[default]
    Age,
    /// Those of the team that has used least, lately.
    Fair,
    /// Those that are expected to take the least GPU time, unless others have waited long.
    Shortest,
}

impl Order {
    /// Every order, the default first.
    pub const ALL: [Self; 3] = [Self::Age, Self::Fair, Self::Shortest];

    /// Its name in the config and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Age => "age",
            Self::Fair => "fair",
            Self::Shortest => "shortest",
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            preempt: true,
            reclaim: true,
            consolidate: false,
            reserve_after: Duration::from_secs(300),
            minimum_runtime: Duration::ZERO,
            order: Order::Age,
            usage_half_life: Duration::from_secs(24 * 3600),
            failed_card_timeout: Some(Duration::from_secs(120)),
            broken_gang_timeout: Some(Duration::from_secs(300)),
        }
    }
}
