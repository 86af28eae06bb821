//! The answer to "what if these nodes were emptied?".

use crate::model::{Name, ObjectKey};
use crate::reason::Reason;

/// Where running pods would go.
#[derive(Clone, Debug, Default)]
pub struct MovePlan {
    /// In the order in which they were planned.
    pub moves: Vec<Move>,
    /// The pods that fit nowhere else.
    pub stuck: Vec<(ObjectKey, Reason)>,
    /// The nodes on which only the pods that belong to the node are left, in order of name.
    pub freed_nodes: Vec<Name>,
    /// The gangs that lose members, in order of name.
    pub gangs: Vec<AffectedGang>,
    /// The disruption budgets over the pods that leave, in order of name.
    pub budgets: Vec<AffectedBudget>,
}

/// One pod's new place.
#[derive(Clone, Debug)]
pub struct Move {
    /// The running pod.
    pub pod: ObjectKey,
    /// Its present node.
    pub from: Name,
    /// Its new node.
    pub to: Name,
    /// Its new cards, and the devices of its claims.
    pub cards: Vec<Name>,
    /// Its new exclusive CPUs.
    pub cpus: Vec<u32>,
    /// If not, somebody must create it again.
    pub has_controller: bool,
}

/// A gang of which some members leave.
#[derive(Clone, Debug)]
pub struct AffectedGang {
    /// Its namespace and name.
    pub key: ObjectKey,
    /// How many members run now.
    pub running: usize,
    /// How many of them leave.
    pub leaving: usize,
    /// How many it needs.
    pub minimum: usize,
}

/// A disruption budget over pods that leave.
#[derive(Clone, Debug)]
pub struct AffectedBudget {
    /// Its namespace and name.
    pub key: ObjectKey,
    /// How many of its pods leave.
    pub leaving: usize,
    /// How many evictions it allows now.
    pub allowed: u32,
}
