//! What goes into the scheduler and what comes out.

use std::sync::Arc;
use std::time::Duration;

use crate::cpu::Layout;
use crate::device::CardFault;
use crate::model::{
    DisruptionBudget, DraChange, GangSpec, Labels, Name, Network, Node, ObjectKey, Placement, Pod,
    PriorityClass, ReservationObject, ReservationRef, StorageChange, Switch,
};
use crate::quota::{ElasticQuota, NamespaceCap};
use crate::reason::{Other, Reason};
use crate::usage::{CardActivity, UsageRecord};

/// A change in the cluster. Objects may come in any order, and repeating an event is harmless.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// A node appeared or changed.
    Node(Node),
    /// The node of this name is gone.
    NodeGone(Name),
    /// The CPUs and NUMA nodes of the node of this name; `None` when they are no longer known.
    Layout(Name, Option<Arc<Layout>>),
    /// A pod appeared or changed. Pods of equal priority are served in the order first seen.
    ///
    /// A pod that is being bound keeps its place even if it is reported as pending.
    Pod(Box<Pod>),
    /// The pod with this uid is gone, has ended, or can no longer be bound.
    PodGone(Name),
    /// A namespace's labels; `None` when it is gone.
    Namespace(Name, Option<Labels>),
    /// A storage object changed.
    Storage(StorageChange),
    /// One of the objects of dynamic resource allocation changed.
    Dra(Box<DraChange>),
    /// A gang's PodGroup or workload; `None` when it is gone.
    Gang(ObjectKey, Option<Box<GangSpec>>),
    /// The priority class of this name, which gangs may name; `None` when it is gone.
    PriorityClass(Name, Option<PriorityClass>),
    /// A network, under an id that is unique among them; `None` when it is gone.
    Network(Name, Option<Network>),
    /// The switch of this name; `None` when it is gone.
    Switch(Name, Option<Switch>),
    /// An elastic quota, under an id that is unique among them; `None` when it is gone.
    Quota(Name, Option<Box<ElasticQuota>>),
    /// A cap on a namespace; `None` when it is gone.
    NamespaceCap(ObjectKey, Option<NamespaceCap>),
    /// A disruption budget; `None` when it is gone.
    Budget(ObjectKey, Option<DisruptionBudget>),
    /// The Reservation of this name; `None` when it has ended or is gone.
    Reservation(Name, Option<Box<ReservationObject>>),
    /// How busy the pods on the node of this name keep their cards.
    Activity(Name, Vec<CardActivity>),
    /// What an earlier scheduler had counted. It takes the place of what this one has.
    Usage(Box<UsageRecord>),
    /// A bind failed, and it is *certain* that no request for it can still succeed. While the
    /// outcome is unknown the caller sends nothing, and the pod stays assumed on its node.
    BindRefused {
        /// The uid of the pod that was to be bound.
        uid: Name,
        /// What the API server said.
        message: Name,
    },
    /// The pod with this uid could not be evicted.
    EvictionRefused(Name),
}

/// Something that the caller must carry out, in a real cluster or a simulated one.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Bind a pod. The answer is the pod seen bound or gone, or [`Event::BindRefused`].
    Bind {
        /// The uid of the pod to bind.
        uid: Name,
        /// Its node, cards, CPUs, volumes and claims.
        placement: Placement,
    },
    /// Say why a pod waits. Repeated only when the reason or its figures change.
    Wait {
        /// The uid of the waiting pod.
        uid: Name,
        /// Why. Pods that wait for the same reason share the allocation.
        reason: Arc<Reason>,
    },
    /// Evict a pod. The answer is the pod seen gone, or [`Event::EvictionRefused`].
    Evict(Eviction),
    /// Tell a running pod that one of its cards is out of service.
    ReportCard {
        /// The uid of the pod.
        uid: Name,
        /// `None` when all its cards are in service again.
        fault: Option<CardFault>,
    },
    /// Write a Reservation's status. Repeated only when its phase changes.
    ReportReservation(ReservationRef, ReservationPhase),
    /// Record on a waiting pod the node on which pods were preempted for it.
    Nominate {
        /// The uid of the preemptor.
        uid: Name,
        /// The node; `None` withdraws the nomination.
        node: Option<Name>,
    },
    /// Record on a waiting pod the node on which capacity is reserved for it while other pods run
    /// to their end. This is no nomination, because autoscalers add no node for a nominated pod.
    Reserve {
        /// The uid of the waiting pod.
        uid: Name,
        /// The node; `None` when the capacity is no longer reserved.
        node: Option<Name>,
    },
}

/// How far a Reservation object has come.
#[derive(Clone, Debug, PartialEq)]
pub enum ReservationPhase {
    /// It has no place, for this reason.
    Pending(Arc<Reason>),
    /// Its capacity is set aside on this node.
    Available(Name),
    /// An owner has used it up on this node.
    Succeeded(Name),
    /// Its time is over, or its node is gone.
    Expired,
}

impl ReservationPhase {
    /// Its name in a Reservation's status.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pending(_) => "Pending",
            Self::Available(_) => "Available",
            Self::Succeeded(_) => "Succeeded",
            Self::Expired => "Failed",
        }
    }

    /// The node that it is on, or was used on.
    pub fn node(&self) -> Option<&Name> {
        match self {
            Self::Available(node) | Self::Succeeded(node) => Some(node),
            Self::Pending(_) | Self::Expired => None,
        }
    }
}

/// A pod that is preempted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Eviction {
    /// The uid of the victim.
    pub uid: Name,
    /// The pod or gang that preempts it.
    pub beneficiary: Other,
    /// What allows it.
    pub cause: EvictionCause,
    /// The most time that the victim gets to shut down, if its capacity was borrowed. This also
    /// holds for a victim that is shutting down already.
    pub grace_period: Option<Duration>,
}

/// Why a pod is evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvictionCause {
    /// The preemptor has a higher priority.
    Priority,
    /// A quota takes back what it lent of its guarantee.
    Reclaim,
    /// Its quota is beyond its share of the cluster, and the preemptor's is below its own.
    Share,
    /// It is moved: another place is reserved for its replacement.
    Consolidation,
    /// Its gang has long been below its minimum.
    BrokenGang,
    /// One of its cards needs a reset or is being drained. The pod is its own beneficiary.
    Card,
}

impl EvictionCause {
    /// Every cause.
    pub const ALL: [Self; 6] = [
        Self::Priority,
        Self::Reclaim,
        Self::Share,
        Self::Consolidation,
        Self::BrokenGang,
        Self::Card,
    ];

    /// Its name in metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Priority => "priority",
            Self::Reclaim => "reclaim",
            Self::Share => "share",
            Self::Consolidation => "consolidation",
            Self::BrokenGang => "broken_gang",
            Self::Card => "card",
        }
    }
}

/// How many unbound pods are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// About to be tried.
    pub active: usize,
    /// Pausing after a refused bind.
    pub backoff: usize,
    /// Tried, and waiting for a change that could help.
    pub unschedulable: usize,
    /// Held by scheduling gates, or invalid or unsupported as they are written.
    pub gated: usize,
}
