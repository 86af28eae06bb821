//! How a pod looks to other pods, and where it wants to be relative to them.

use super::{Labels, Name, Selector};

/// A pod's identity and its wishes about other pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct InterPod {
    /// Its namespace.
    pub namespace: Name,
    /// Its labels.
    pub labels: Labels,
    /// Pods that it must be near.
    pub affinity: Vec<AffinityTerm>,
    /// Pods that it must not be near, nor they near it.
    pub anti_affinity: Vec<AffinityTerm>,
    /// Pods that it would rather be near (a positive weight) or away from (a negative one).
    pub preferred: Vec<(i32, AffinityTerm)>,
    /// How evenly its like must be spread.
    pub spread: Vec<Spread>,
}

/// Some pods, and what counts as being near them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    /// Picks the pods by label.
    pub selector: Selector,
    /// Namespaces to look in.
    pub namespaces: Vec<Name>,
    /// More namespaces to look in, by their labels.
    pub namespace_selector: Option<Selector>,
    /// Nodes with the same value of this label are near each other.
    pub topology_key: Name,
}

/// A bound on how unevenly pods of one namespace lie over the values of a node label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    /// Picks the pods that are counted.
    pub selector: Selector,
    /// The node label.
    pub topology_key: Name,
    /// How far a domain may be ahead of the emptiest.
    pub max_skew: u32,
    /// With fewer domains than this, the emptiest counts as zero.
    pub min_domains: u32,
    /// A rule rather than a preference.
    pub required: bool,
    /// Count only nodes that the pod's node selector and affinity allow.
    pub honours_affinity: bool,
    /// Count only nodes whose taints the pod tolerates.
    pub honours_taints: bool,
}
