//! Quotas: elastic ones in a tree, and plain caps on a namespace.
//!
//! A cap is never exceeded. A guarantee that has been lent is taken back by eviction. Between the
//! two lies the *share*, which only decides who goes first: idle capacity is never refused to a pod
//! because of it.

mod accounts;
mod allowance;
mod caps;
mod reclaim;
mod report;
mod share;
mod tree;

pub(crate) use accounts::Accounts;
pub(crate) use allowance::{Allowance, QuotaCheck};
pub(crate) use caps::CapId;

use crate::model::{Amount, Name};
pub use crate::quota_resource::{Measure, Meter};
pub use crate::reason::QuotaProblem;

/// An amount of one resource in a quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Figure {
    /// The resource, as the quota names it.
    pub resource: Name,
    /// How it is measured.
    pub meter: Meter,
    /// The amount.
    pub amount: Amount,
}

/// A team's guarantee and cap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ElasticQuota {
    /// What pods and child quotas call it.
    pub name: Name,
    /// Its parent, unless it is at the top.
    pub parent: Option<Name>,
    /// Namespaces whose pods belong here unless they name another quota.
    pub namespaces: Vec<Name>,
    /// A namespace of which it is the own quota. That comes before any list of namespaces.
    pub home: Option<Name>,
    /// It has children and takes no pods.
    pub is_parent: bool,
    /// Others may not use what it leaves idle of its guarantee.
    pub withholds: bool,
    /// The guarantee.
    pub min: Vec<Figure>,
    /// The cap. What it does not name is not limited.
    pub max: Vec<Figure>,
    /// Its weight in sharing what is above the guarantees. The default is the cap.
    pub weight: Vec<Figure>,
    /// Why its object cannot be read.
    pub unreadable: Option<Name>,
}

/// A cap on all the pods of a namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamespaceCap(pub Vec<Figure>);

/// The state of one elastic quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaReport {
    /// The id under which it was given to the scheduler.
    pub id: Name,
    /// Its name.
    pub name: Name,
    /// The name of the quota above it, unless it is at the top or has a problem.
    pub parent: Option<Name>,
    /// Why it cannot be used.
    pub problem: Option<QuotaProblem>,
    /// One line for each resource that it names.
    pub lines: Vec<QuotaLine>,
}

/// The state of one cap on a namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CapReport {
    /// The namespace.
    pub namespace: Name,
    /// The cap's object, as `NAMESPACE/NAME`.
    pub name: Name,
    /// One line for each resource that it names. A cap has no guarantee and no share.
    pub lines: Vec<QuotaLine>,
}

/// The state of one resource of one quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaLine {
    /// The resource.
    pub resource: Name,
    /// The guarantee.
    pub min: Amount,
    /// The cap.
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

/// How much room a quota's cap lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortage {
    /// The quota.
    pub quota: Name,
    /// It is a cap on a namespace, rather than an elastic quota.
    pub of_namespace: bool,
    /// The resource.
    pub resource: Name,
    /// What is taken.
    pub used: Amount,
    /// The cap.
    pub cap: Amount,
    /// What must be freed, or added to the cap.
    pub lacking: Amount,
}
