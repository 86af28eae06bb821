//! Rules that cover several pods at once: gangs and disruption budgets.

use super::{Name, ObjectKey, Selector};

/// The most gangs that can start together, however they are linked.
pub const MOST_LINKED_GANGS: usize = 64;

/// The settings of a gang: pods that start together or not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GangSpec {
    /// How many members must run.
    pub minimum: u32,
    /// Other gangs that must start with this one.
    pub linked: Vec<ObjectKey>,
    /// Which members count towards the minimum.
    pub policy: MatchPolicy,
    /// A node label. All members must be on nodes that share one value of it.
    pub required_level: Option<Name>,
    /// Node labels of which the members should preferably share a value too, narrowest first.
    pub preferred_levels: Vec<Name>,
    /// Why the gang cannot be placed as it is written.
    pub problem: Option<Name>,
}

/// Which members count towards a gang's minimum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MatchPolicy {
    /// Once the gang has started, a member need not wait for missing members to be created.
    #[default]
    OnceSatisfied,
    /// Waiting and running members together must reach it.
    WaitingAndRunning,
    /// Waiting members alone must reach it.
    OnlyWaiting,
}

/// A limit on how many of some pods may be evicted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DisruptionBudget {
    /// Picks the pods, in the budget's own namespace.
    pub selector: Selector,
    /// The budget's `status.disruptionsAllowed`.
    pub allowed: u32,
}
