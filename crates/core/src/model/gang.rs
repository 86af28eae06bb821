//! Rules that cover several pods at once: gangs and disruption budgets.

use std::time::Duration;

use super::{Name, ObjectKey, Protection, Segments, Selector, TopologyConstraint};

/// The most gangs that can start together, however they are linked.
pub const MOST_LINKED_GANGS: usize = 64;
/// The most subgroups and segments into which one gang can be divided.
pub const MOST_SUBGROUPS: usize = 512;

/// The settings of a gang: pods that start together or not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GangSpec {
    /// How many members must run. With zero, its pods only share the other settings.
    pub minimum: u32,
    /// How many members of each role must be among them.
    pub roles: Vec<(Name, u32)>,
    /// Parts that start whole. Each follows its parent.
    pub subgroups: Vec<Subgroup>,
    /// How many of the subgroups without a parent must run; `None` for all.
    pub minimum_subgroups: Option<u32>,
    /// Other gangs that must start with this one.
    pub linked: Vec<ObjectKey>,
    /// Which members count towards the minimum.
    pub policy: MatchPolicy,
    /// The first member starts alone, because the others are created only after that.
    pub leader_starts_first: bool,
    /// No member is evicted without all the others, even if the gang is above its minimum. That
    /// also holds for any gang with subgroups.
    pub is_evicted_whole: bool,
    /// How close together its members are to be.
    pub topology: TopologyConstraint,
    /// How neighbouring ranks are to be kept closer still.
    pub segments: Option<Segments>,
    /// What it sets for all its members.
    pub for_members: MemberSettings,
    /// The setting of its workload that keeps some members from being created until others run.
    pub delays_members: Option<Name>,
    /// It was read from a workload, so it is no gang until a pod joins it.
    pub is_from_workload: bool,
    /// Why the gang cannot be placed as it is written.
    pub problem: Option<Name>,
}

/// A part of a gang that starts whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subgroup {
    /// What messages call it.
    pub name: Name,
    /// The position of the subgroup that it belongs to.
    pub parent: Option<usize>,
    /// Picks its pods. `None` if it only has subgroups.
    pub selector: Option<Selector>,
    /// It stands for one subgroup for each combination of values that its pods have for these labels.
    pub split_by: Option<Vec<Name>>,
    /// How many pods must run, in each if it is split.
    pub minimum: u32,
    /// How many of its own subgroups, or of those that it is split into, must run; `None` for all.
    pub minimum_subgroups: Option<u32>,
    /// How close together its pods are to be, in each if it is split.
    pub topology: TopologyConstraint,
}

/// Settings that a gang makes for all its members, in place of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberSettings {
    /// The quota that they are charged to.
    pub quota: Option<Name>,
    /// The quota for those that neither name one nor have one in their namespace.
    pub default_quota: Option<Name>,
    /// The name of their priority class.
    pub priority_class: Option<Name>,
    /// They never preempt.
    pub never_preempts: bool,
    /// Whether they may be evicted, if it says.
    pub protection: Option<Protection>,
}

/// What a pod says about its own part in its gang.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    /// Such as `worker`.
    pub role: Option<Name>,
    /// The number of its job within the gang, and its own within that job.
    pub rank: Option<(u32, u32)>,
    /// A workload with one gang for each replica. Its settings hold, but for the minimum.
    pub replica_of: Option<ObjectKey>,
    /// It holds for all the members that state it, and for the whole gang if that has none of its own.
    pub topology: TopologyConstraint,
    /// The members of each role meet `topology` apart from the others.
    pub topology_is_for_role: bool,
    /// It holds for the members that state it, unless the gang has its own.
    pub segments: Option<Segments>,
    /// Its priority class, if that exists and its gang names none.
    pub default_priority_class: Option<Name>,
    /// The protection that it gets from this priority on, unless its gang says otherwise.
    pub protection_by_priority: Option<(i32, Protection)>,
    /// A setting that keeps, or may keep, other members from being created until this one runs.
    pub delays_members: Option<Name>,
}

/// The priority that a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PriorityClass {
    /// Higher goes first.
    pub value: i32,
    /// Its `preemptionPolicy` is `Never`.
    pub never_preempts: bool,
    /// How long its pods are safe from pods of a somewhat higher priority.
    pub toleration: Option<PreemptionToleration>,
}

/// A minimum runtime that a priority class gives its pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PreemptionToleration {
    /// Pods of this priority or more need not wait for it.
    pub overruled_from: i32,
    /// How long after its start a pod is safe.
    pub runtime: Duration,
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
    /// A pod that is not ready may be evicted even if `allowed` is zero.
    pub lets_unready_pods_go: bool,
}
