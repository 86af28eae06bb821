//! All that can be said of one pod: where it stands, what each node says, and what would help.

use crate::device::{Ask, KindId};
use crate::model::{Amount, Name, NodePolicy, ObjectKey, Taint};
pub use crate::quota::Shortage;
use crate::reason::{Reason, Rejection};
use crate::snapshot::{PodView, Tenant};

/// What a container that has the first ask is taken to want once it is edited to state the second.
/// `None` if that cannot be stated. Vendors round requests, and advice must allow for it.
pub type Restate<'a> = &'a dyn Fn(KindId, Ask, Ask) -> Option<Ask>;

/// All that can be said of one pod, as the cluster is now.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// The pod.
    pub pod: PodView,
    /// Where it stands.
    pub finding: Finding,
    /// What the nodes say to it: those with room first, then the nearest misses. A placed pod is
    /// judged as if its own room were free. Empty if the pod cannot be tried on any node.
    pub groups: Vec<NodeGroup>,
}

/// Where a pod stands.
#[derive(Clone, Debug)]
pub enum Finding {
    /// It is on a node.
    Placed {
        /// The node.
        node: Name,
        /// What it holds there.
        tenant: Tenant,
        /// `None` if its selectors, tolerations and policies are not known.
        review: Option<Review>,
    },
    /// It has no node, though there is room for it.
    Fits {
        /// The node that it would get.
        node: Name,
    },
    /// Something stands in its way.
    Waiting {
        /// What does.
        reason: Reason,
        /// How many waiting pods are tried before it.
        ahead: usize,
        /// The nodes that came closest, closest first.
        nearest: Vec<(Name, Rejection)>,
        /// Changes of which any one would let it in.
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
    /// How the nodes with room are ranked.
    pub policy: NodePolicy,
    /// It has soft preferences, which outrank the policy.
    pub has_preferences: bool,
}

/// Nodes with the same cards and the same answer.
#[derive(Clone, Debug)]
pub struct NodeGroup {
    /// The model of their first card. `None` if they list no cards.
    pub model: Option<Name>,
    /// Their objection, with the best figures among them. `None` if they have room.
    pub objection: Option<Rejection>,
    /// The nodes, closest first.
    pub nodes: Vec<Name>,
}

/// A change that was tried, and let the pod or its gang in.
#[derive(Clone, Debug, PartialEq)]
pub struct Remedy {
    /// The change. One to a gang's member is a change to all its waiting members.
    pub change: Change,
    /// Where there was room then.
    pub nodes: Vec<Name>,
}

/// A change to a pod or to the cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// No container asks for more than this of a card.
    Slice {
        /// The kind of card.
        kind: KindId,
        /// MiB.
        memory: Option<u32>,
        /// Cores.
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
    AnyCompany,
    /// Each of these caps has more room.
    Caps(Vec<Shortage>),
    /// These pods have ended.
    Vacate(Vec<ObjectKey>),
    /// The gang needs only this many members.
    Minimum(ObjectKey, u32),
}
