//! Inter-pod affinity, anti-affinity and topology spread.

use super::{Labels, Name, Selector};

/// What other pods' rules can select a pod by, and its own rules about other pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct InterPod {
    /// The pod's `metadata.namespace`.
    pub namespace: Name,
    /// The pod's `metadata.labels`.
    pub labels: Labels,
    /// Required pod affinity. Every term must hold.
    pub affinity: Vec<AffinityTerm>,
    /// Required pod anti-affinity. It also keeps the selected pods away from this one later.
    pub anti_affinity: Vec<AffinityTerm>,
    /// Preferred affinity (a positive weight) and anti-affinity (a negative one).
    pub preferred: Vec<(i32, AffinityTerm)>,
    /// The pod's `topologySpreadConstraints`.
    pub spread: Vec<Spread>,
}

/// A pod affinity term: which pods, and what counts as being near them.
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

/// A topology spread constraint: how unevenly pods of one namespace may be spread over domains.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    /// Picks the pods that are counted.
    pub selector: Selector,
    /// Nodes with the same value of this label form one domain.
    pub topology_key: Name,
    /// How many more pods a domain may have than the emptiest.
    pub max_skew: u32,
    /// With fewer domains than this, the emptiest counts as zero.
    pub min_domains: u32,
    /// `DoNotSchedule`, rather than `ScheduleAnyway`.
    pub required: bool,
    /// Count only nodes that the pod's node selector and affinity allow.
    pub honours_affinity: bool,
    /// Count only nodes whose taints the pod tolerates.
    pub honours_taints: bool,
}

impl InterPod {
    /// Whether a hard rule of the pod could fail for the lack of another pod somewhere.
    pub(crate) fn needs_other_pods(&self) -> bool {
        !self.affinity.is_empty() || self.spread.iter().any(|spread| spread.required)
    }
}
