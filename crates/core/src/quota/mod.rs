//! Quotas: elastic ones in a tree, and plain caps on a namespace.
//!
//! A cap is never exceeded. A guarantee that has been lent is taken back by eviction. Between the
//! two lies the *share*. It decides who goes first, and is taken back from pods that nothing
//! protects. Idle capacity is never refused to a pod because of it.

mod accounts;
mod allowance;
mod caps;
pub(crate) mod fair_order;
mod membership;
pub(crate) mod minimum_runtime;
mod mistakes;
mod reclaim;
mod report;
mod share;
mod share_claim;
mod tree;

pub(crate) use accounts::Accounts;
pub(crate) use allowance::{Allowance, QuotaCheck};
pub(crate) use caps::CapId;
pub use minimum_runtime::MinimumRuntime;
pub use tree::UNLIMITED;

use crate::model::{Amount, Name, ObjectKey, SchedulingAttributes, Test};
pub use crate::quota_resource::{Measure, ModelFilter, QuotaResource, Unmeasurable};
pub use crate::reason::QuotaProblem;

/// An amount of one resource in a quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaAmount {
    /// The resource's name in the quota, such as `nvidia.com/gpumem`.
    pub name: Name,
    /// How it is measured.
    pub resource: QuotaResource,
    /// In the resource's unit: millicores, bytes, thousandths of a card, or MiB of device memory.
    pub amount: Amount,
    /// The resource that was probably meant, if it turns out that no node has this one.
    pub resembles: Option<(Name, QuotaResource)>,
}

/// The namespaces whose pods may name a quota or its descendants.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum OpenTo {
    /// None but those to which the quota belongs.
    #[default]
    Nobody,
    /// These.
    Namespaces(Vec<Name>),
    /// Every namespace.
    All,
    /// The setting cannot be read, for the reason given here, and so opens the quota to nobody.
    Unreadable(Name),
}

/// A team's guarantee and cap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ElasticQuota {
    /// The name by which pods and child quotas refer to it.
    pub name: Name,
    /// The namespace and name of its object.
    pub key: ObjectKey,
    /// Its parent, unless it is at the top.
    pub parent: Option<Name>,
    /// Who else may name it.
    pub open_to: OpenTo,
    /// A namespace that may name it too, although its pods are not here unless they do.
    pub namesake: Option<Name>,
    /// A quota that is not its parent, and whose `open_to` holds for it all the same.
    pub opened_by: Option<Name>,
    /// It takes the pods that have no other quota.
    pub is_default: bool,
    /// Namespaces whose pods belong here unless they name another quota.
    pub namespaces: Vec<Name>,
    /// The namespace whose default quota this is. It takes precedence over any quota's
    /// `namespaces`.
    pub home: Option<Name>,
    /// It has children and takes no pods.
    pub is_parent: bool,
    /// It counts as a parent as soon as it has a child.
    pub is_only_for_leaves: bool,
    /// Every namespace may name it. Unlike `open_to`, its children do not inherit this.
    pub is_open_to_all: bool,
    /// The part of its guarantee that other quotas may not borrow while it is idle.
    pub unlent: Vec<QuotaAmount>,
    /// What it has borrowed cannot be taken back.
    pub is_unreclaimable: bool,
    /// How long its pods run before they may be evicted.
    pub minimum_runtime: MinimumRuntime,
    /// The guarantee: what its pods can always get, by reclaiming it if need be.
    pub min: Vec<QuotaAmount>,
    /// The cap. What it does not name is not limited.
    pub max: Vec<QuotaAmount>,
    /// Its weight in sharing what is above the guarantees. The default is the cap.
    pub weight: Vec<QuotaAmount>,
    /// It has a share of each resource in `weight`, even if it has no guarantee or cap of it.
    pub shares_by_weight: bool,
    /// What is wrong with its object.
    pub problem: Option<QuotaProblem>,
}

/// A cap on the pods of a namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamespaceCap {
    /// The most that they may hold together.
    pub max: Vec<QuotaAmount>,
    /// It covers only the pods that are in all of these.
    pub scopes: Vec<Scope>,
}

/// A scope of a resource quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Pods with a deadline or, if false, those without.
    Terminating(bool),
    /// Pods that state neither CPU nor memory or, if false, the others.
    BestEffort(bool),
    /// Pods whose priority class passes this test.
    PriorityClass(Test),
    /// Pods whose affinity reaches into other namespaces.
    CrossNamespacePodAffinity,
}

impl Scope {
    fn includes(&self, pod: &SchedulingAttributes) -> bool {
        match self {
            Self::Terminating(wanted) => pod.deadline.is_some() == *wanted,
            Self::BestEffort(wanted) => pod.scopes.is_best_effort == *wanted,
            Self::PriorityClass(test) => test.passes(pod.scopes.priority_class.as_ref()),
            Self::CrossNamespacePodAffinity => pod.scopes.crosses_namespaces,
        }
    }
}

/// The state of one elastic quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaReport {
    /// The id under which it was given to the scheduler.
    pub id: Name,
    /// The name by which pods and child quotas refer to it.
    pub name: Name,
    /// The name of the quota above it, unless it is at the top or has a problem.
    pub parent: Option<Name>,
    /// What is wrong with it.
    pub problem: Option<QuotaProblem>,
    /// One entry for each resource that it names.
    pub resources: Vec<QuotaResourceReport>,
}

impl QuotaReport {
    /// Whether it has no problem for which pods wait.
    pub fn is_valid(&self) -> bool {
        !self.problem.as_ref().is_some_and(QuotaProblem::keeps_pods_waiting)
    }
}

/// The state of one cap on a namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CapReport {
    /// The namespace whose pods it limits.
    pub namespace: Name,
    /// The cap's object, as `NAMESPACE/NAME`.
    pub name: Name,
    /// One entry for each resource that it names. A cap has no guarantee and no share.
    pub resources: Vec<QuotaResourceReport>,
}

/// The state of one resource of one quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaResourceReport {
    /// The resource's name in the quota.
    pub resource: Name,
    /// The amounts are thousandths of a card.
    pub is_in_thousandths: bool,
    /// The guarantee; zero if there is none.
    pub min: Amount,
    /// The cap, if there is one.
    pub max: Option<Amount>,
    /// What its placed pods hold, those shutting down included.
    pub used: Amount,
    /// The part of that held by pods that cannot be evicted.
    pub protected: Amount,
    /// What its placed and waiting pods want.
    pub request: Amount,
    /// Its share of the cluster at this demand.
    pub runtime: Amount,
}

/// By how much a pod or gang would exceed a cap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortage {
    /// The quota's name, or `NAMESPACE/NAME` for a cap on a namespace.
    pub quota: Name,
    /// It is a cap on a namespace, rather than an elastic quota.
    pub of_namespace: bool,
    /// The resource's name in the quota.
    pub resource: Name,
    /// What is taken.
    pub used: Amount,
    /// The cap as it is now.
    pub cap: Amount,
    /// What must be freed, or added to the cap.
    pub lacking: Amount,
}
