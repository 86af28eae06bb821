//! Rules that cover several pods at once: gangs and disruption budgets.

use super::{Name, ObjectKey, Selector};

/// The settings of a gang: pods that start together or not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GangSpec {
    /// How many members must run.
    pub minimum: u32,
    /// Other gangs that must start with this one.
    pub linked: Vec<ObjectKey>,
    /// Which members count towards the minimum.
    pub policy: MatchPolicy,
    /// Node labels within one value of which the members are to sit, narrowest first.
    pub gather: Vec<Gather>,
    /// Why the gang cannot be placed as it is written.
    pub problem: Option<Name>,
}

/// Which members count towards a gang's minimum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MatchPolicy {
    /// Once the gang has started, further members go one by one.
    #[default]
    OnceSatisfied,
    /// Waiting and running members together must reach it.
    WaitingAndRunning,
    /// Waiting members alone must reach it.
    OnlyWaiting,
}

/// A wish to keep a gang inside one rack, block or zone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gather {
    /// The node label that names the domain.
    pub label: Name,
    /// Wait rather than span two domains.
    pub required: bool,
}

/// A limit on how many of some pods may be evicted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DisruptionBudget {
    /// Picks the pods, in the budget's own namespace.
    pub selector: Selector,
    /// How many may go now.
    pub allowed: u32,
}
