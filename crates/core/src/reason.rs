//! Why a pod waits, as typed values with their figures. They become text only at the edge.

use crate::cpu::CpuMiss;
use crate::device::{CardCheck, CardFilter, CardMisses, KindId};
pub use crate::model::Blocker;
use crate::model::{Amount, Exclusive, Name, ObjectKey, Taint};
use crate::quota_resource::Meter;

/// Why a pod waits.
#[derive(Clone, Debug, PartialEq)]
pub struct Reason {
    /// What stands in its way.
    pub cause: Cause,
    /// What is being done about it, or why nothing can be.
    pub outlook: Option<Outlook>,
}

impl From<Cause> for Reason {
    fn from(cause: Cause) -> Self {
        Self { cause, outlook: None }
    }
}

/// What stands in a pod's way.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// Something in the pod itself.
    Blocked(Blocker),
    /// One of its claims, whatever the node.
    Claim(ObjectKey, ClaimProblem),
    /// Its quota, whatever the node.
    Quota(QuotaMiss),
    /// Its quota, named here, is not valid.
    InvalidQuota(Name, QuotaProblem),
    /// Every node has an objection. Each is given with its number of nodes, nearest miss first.
    NoNode(Vec<(Rejection, u32)>),
    /// The API server refused to bind it.
    BindRefused {
        /// Where it was to go.
        node: Name,
        /// What the API server said.
        message: Name,
    },
    /// Its gang, or one linked to it, cannot start.
    Gang(ObjectKey, GangWait),
}

/// Why a gang cannot start.
#[derive(Clone, Debug, PartialEq)]
pub enum GangWait {
    /// Nothing says how many members it needs.
    Undefined,
    /// Its settings cannot be used, for the reason given here.
    Invalid(Name),
    /// Too few members exist.
    Incomplete {
        /// Members that count towards the minimum.
        present: u32,
        /// The minimum.
        minimum: u32,
    },
    /// Too few members fit.
    DoesNotFit {
        /// Members that would fit.
        fit: u32,
        /// Members that must.
        needed: u32,
        /// The node label within one value of which they must sit.
        within: Option<Name>,
        /// What stood in the way of the first that did not fit.
        cause: Box<Cause>,
    },
}

/// What is being done for a waiting pod, or why nothing can be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// Room is kept for it while evicted pods shut down.
    AwaitingEvictions,
    /// Its gang has waited long, so room is kept for it as it frees up.
    Reserving {
        /// Eviction was tried, and would not make room.
        preemption_futile: bool,
    },
    /// Its gang would not fit even if the cluster were empty.
    ExceedsCluster {
        /// What there is too little of.
        meter: Meter,
        /// What the gang needs.
        needs: Amount,
        /// What all nodes have.
        has: Amount,
    },
    /// Evicting every pod that it may evict would not make room.
    PreemptionFutile,
    /// Eviction would make room, but this waiting pod or gang would then have the better claim.
    Contested(ObjectKey),
}

/// Why a claim cannot be used on any node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimProblem {
    /// It does not exist.
    Missing,
    /// It is being deleted.
    Terminating,
    /// Its volume does not exist.
    Lost,
    /// It has an ephemeral volume's name but belongs to something else.
    NotOwned,
    /// It is not bound, and does not wait for a node to be chosen.
    Unbound,
    /// It allows one pod, and another has it.
    InUse,
}

/// Why an elastic quota cannot be used. Its pods wait; other quotas are not disturbed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QuotaProblem {
    /// Its object cannot be read, for the reason given here.
    Unreadable(Name),
    /// Its guarantee of this resource is above its cap.
    MinAboveMax(Name),
    /// Another quota has its name.
    DuplicateName,
    /// This parent does not exist.
    MissingParent(Name),
    /// It is its own ancestor.
    Cycle,
    /// This ancestor has a problem.
    InvalidAncestor(Name),
    /// It has child quotas, so it takes no pods itself.
    TakesNoPods,
}

/// Which bound of a quota is in the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaBound {
    /// The cap of an elastic quota.
    Max,
    /// Its share of a contended cluster. The pod is tried again after everyone else.
    Share,
    /// Its guarantee, within which pods that cannot be evicted must stay.
    Guarantee,
    /// What is left once the quotas that do not lend have their guarantees.
    Unlent,
    /// A namespace's resource quota.
    Namespace,
}

/// A quota that a pod would exceed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaMiss {
    /// The quota.
    pub quota: Name,
    /// Which of its bounds.
    pub bound: QuotaBound,
    /// The resource, as the quota names it.
    pub resource: Name,
    /// What is taken already.
    pub used: Amount,
    /// What the pod would add.
    pub asked: Amount,
    /// The bound.
    pub cap: Amount,
}

/// Why one node cannot take a pod. The variants stand in the order in which they are checked.
#[derive(Clone, Debug, PartialEq)]
pub enum Rejection {
    /// It is cordoned.
    Cordoned,
    /// It has a taint that the pod does not tolerate.
    Taint(Taint),
    /// The pod's node selector or affinity excludes it.
    NodeAffinity,
    /// Its devices of one kind cannot serve the pod.
    Device(KindId, DeviceMiss),
    /// It has too little of a resource.
    Resource {
        /// The resource.
        name: Name,
        /// What the pod needs.
        wanted: Amount,
        /// What is free.
        free: Amount,
    },
    /// A port or a disk is taken.
    Taken(Exclusive),
    /// Its CPUs and NUMA nodes cannot serve the pod.
    Cpus(CpuMiss),
    /// It lacks this label, over which the pod must be spread.
    SpreadLabel(Name),
    /// Its domain of this label would be further ahead than this skew.
    Skew(Name, u32),
    /// It is not near the pods that the pod must be near, by this label.
    PodAffinity(Name),
    /// It is near pods that the pod must avoid, by this label.
    PodAntiAffinity(Name),
    /// It is near pods that must avoid the pod, by this label.
    OthersAntiAffinity(Name),
    /// A claim cannot be met there.
    Volume(ObjectKey, VolumeMiss),
    /// This storage driver already has its limit of volumes attached.
    AttachLimit(Name, u32),
    /// What the pod would get there exceeds its quota.
    Quota(QuotaMiss),
}

/// Why a node's devices of one kind cannot serve a pod.
#[derive(Clone, Debug, PartialEq)]
pub enum DeviceMiss {
    /// It has none.
    Absent,
    /// They are closed, for the reason given here.
    Closed(Name),
    /// This pod uses some of them, and nothing says which.
    Unaccounted(ObjectKey),
    /// They are only counted, so they cannot be sliced or chosen.
    OnlyCounted,
    /// They are only counted, and too few are free.
    Count {
        /// What the pod needs.
        wanted: u32,
        /// What is free.
        free: u32,
    },
    /// The pod's own filter rules them all out, at this check.
    Filtered(CardCheck, Box<CardFilter>),
    /// Too few cards pass.
    Cards(CardMisses),
}

/// Why a claim cannot be met on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeMiss {
    /// Its volume cannot be reached from there.
    Unreachable,
    /// No free volume suits it there, and none can be made.
    NoVolume,
    /// The driver has too little room there to make one.
    NoCapacity,
}

impl Rejection {
    /// Whether `other` is the same objection. If so, this takes on the better figures of the two.
    pub(crate) fn absorb(&mut self, other: &Self) -> bool {
        match (self, other) {
            (Self::Resource { name, free, .. }, Self::Resource { name: same, free: more, .. })
                if name == same =>
            {
                *free = (*free).max(*more);
                true
            }
            (Self::Device(kind, miss), Self::Device(same, other)) => {
                kind == same && miss.absorb(other)
            }
            (Self::Quota(miss), Self::Quota(other))
                if (&miss.quota, &miss.resource) == (&other.quota, &other.resource) =>
            {
                miss.asked = miss.asked.min(other.asked);
                true
            }
            (Self::Cpus(miss), Self::Cpus(other)) => miss.absorb(other),
            (Self::Taint(taint), Self::Taint(other)) => taint.key == other.key,
            (own, other) => own == other,
        }
    }

    /// How close the node came to taking the pod.
    pub(crate) fn nearness(&self) -> (u8, u8) {
        match self {
            Self::Cordoned | Self::Taint(_) | Self::NodeAffinity => (0, 0),
            Self::Device(_, DeviceMiss::Absent | DeviceMiss::OnlyCounted) => (1, 0),
            Self::Device(_, DeviceMiss::Filtered(..)) => (1, 1),
            Self::Device(_, DeviceMiss::Closed(_) | DeviceMiss::Unaccounted(_)) => (2, 0),
            Self::Device(_, DeviceMiss::Cards(misses)) => {
                (3, misses.nearest().map_or(0, |check| check as u8))
            }
            Self::Device(_, DeviceMiss::Count { .. }) => (3, u8::MAX),
            Self::Resource { .. } | Self::Taken(_) => (4, 0),
            Self::Cpus(miss) => miss.nearness(),
            _ => (5, 0),
        }
    }
}

impl DeviceMiss {
    fn absorb(&mut self, other: &Self) -> bool {
        match (self, other) {
            (Self::Count { free, .. }, Self::Count { free: more, .. }) => {
                *free = (*free).max(*more);
                true
            }
            (Self::Cards(own), Self::Cards(other))
                if (own.ask, own.nearest()) == (other.ask, other.nearest()) =>
            {
                own.found = own.found.max(other.found);
                own.free_memory = own.free_memory.max(other.free_memory);
                own.free_cores = own.free_cores.max(other.free_cores);
                true
            }
            (Self::Unaccounted(_), Self::Unaccounted(_)) => true,
            (own, other) => own == other,
        }
    }
}
