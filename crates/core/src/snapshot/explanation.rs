//! The explanation of one pod: its state, each node's verdict, and the changes that would help.

use crate::device::{Ask, KindId};
use crate::model::{Amount, Name, NodePolicy, ObjectKey, Taint};
pub use crate::quota::Shortage;
use crate::reason::{Reason, Rejection};
use crate::snapshot::{AssignedPod, PodView};

/// Given a container's current request and a wanted one, returns what an edit of its manifest would
/// really request, or `None` if no edit can express it. Vendors round requests, and advice must
/// allow for that.
pub type Restate<'a> = &'a dyn Fn(KindId, Ask, Ask) -> Option<Ask>;

/// Why a pod waits or is where it is, in the cluster as it is now.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// Its identity and requests.
    pub pod: PodView,
    /// The domains in which its gang runs.
    pub gang_levels: Vec<super::LevelView>,
    /// Its state, with the details that go with it.
    pub finding: Finding,
    /// The nodes' verdicts: first those on which it fits, then those that come closest. A placed
    /// pod is evaluated as if it were not on its node. Empty if the pod cannot be tried on any
    /// node.
    pub groups: Vec<NodeGroup>,
}

/// The state of an explained pod.
#[derive(Clone, Debug)]
pub enum Finding {
    /// It is on a node.
    Placed {
        /// The name of its node.
        node: Name,
        /// What it holds there.
        assigned: AssignedPod,
        /// `None` if its selectors, tolerations and policies are not known.
        review: Option<Review>,
    },
    /// It is unbound, although it fits on a node.
    Fits {
        /// The node that it would get.
        node: Name,
    },
    /// It cannot be scheduled now.
    Waiting {
        /// Why not.
        reason: Reason,
        /// How many waiting pods are tried before it.
        ahead: usize,
        /// The nodes that came closest, closest first, each with all that it lacks.
        nearest: Vec<(Name, Vec<Rejection>)>,
        /// Changes of which any one would let it be scheduled.
        remedies: Vec<Remedy>,
    },
    /// It ran to its end.
    Succeeded,
}

/// The choice for a placed pod, made again.
#[derive(Clone, Debug)]
pub struct Review {
    /// The node that it would get now, if any.
    pub choice: Option<Name>,
    /// How the feasible nodes are ranked.
    pub policy: NodePolicy,
    /// It has soft preferences, which outrank the policy.
    pub has_preferences: bool,
}

/// Nodes with the same model of card and the same verdict.
#[derive(Clone, Debug)]
pub struct NodeGroup {
    /// The model of their first card. `None` if they list no cards.
    pub model: Option<Name>,
    /// Why they reject the pod, with the best figures among them. `None` if it fits.
    pub rejection: Option<Rejection>,
    /// The nodes, closest first.
    pub nodes: Vec<Name>,
}

/// A change with which the pod or its gang was placed in a dry run.
#[derive(Clone, Debug, PartialEq)]
pub struct Remedy {
    /// What to change. For a gang's member, it applies to all the waiting members.
    pub change: Change,
    /// The nodes that the dry run chose.
    pub nodes: Vec<Name>,
}

/// A change to a pod or to the cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// No container asks for more than this of a card.
    Slice {
        /// The kind of card.
        kind: KindId,
        /// The most memory, in MiB. `None` leaves it unchanged.
        memory: Option<u32>,
        /// The most compute, in the card's own unit. `None` leaves it unchanged.
        cores: Option<u32>,
    },
    /// It asks for this many cards of the kind.
    Cards(KindId, u32),
    /// It asks for no more than this of the resource.
    Request(Name, Amount),
    /// It tolerates these taints.
    Tolerate(Vec<Taint>),
    /// The remedy's nodes are not cordoned.
    Uncordon,
    /// It has no node selector and no required node affinity.
    AnyNode,
    /// It accepts cards of any model and id.
    AnyCard,
    /// It has no required pod affinity, anti-affinity or topology spread.
    NoInterPodRules,
    /// Each of these caps is raised, or its usage falls, by the amount that is lacking.
    Caps(Vec<Shortage>),
    /// These pods have ended.
    WaitForPods(Vec<ObjectKey>),
    /// The gang needs only this many members.
    Minimum(ObjectKey, u32),
}
