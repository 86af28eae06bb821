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
    /// Those of them whose key is [`CARD_TOPOLOGY`]. They are not in `spread`.
    pub card_spread: Vec<Spread>,
    /// The service that it is part of.
    pub replica: Option<Box<Replica>>,
}

/// The topology key under which each card is a domain.
pub const CARD_TOPOLOGY: &str = "stowage.dev/card";

/// A pod's place in a *service*: a workload whose replicas run until they are deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Replica {
    /// `NAMESPACE/KIND/NAME`.
    pub service: Name,
    /// Tells the old pods of a Deployment's rollout from the new ones.
    pub revision: Option<Name>,
    /// Pods with the same value are one replica, and serve only together.
    pub group: Option<Name>,
    /// Its controller heeds the pods' deletion costs when it scales down.
    pub heeds_deletion_cost: bool,
}

impl Replica {
    /// Whether a pod with `other` is of the same service, and could serve without this one.
    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        self.service == other.service && (self.group.is_none() || self.group != other.group)
    }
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
    /// Its affinity terms of all sorts.
    pub(crate) fn terms(&self) -> impl Iterator<Item = &AffinityTerm> {
        let preferred = self.preferred.iter().map(|(_, term)| term);
        self.affinity.iter().chain(&self.anti_affinity).chain(preferred)
    }

    /// Every selector by which it picks other pods.
    pub(crate) fn selectors(&self) -> impl Iterator<Item = &Selector> {
        let spread = self.spread.iter().chain(&self.card_spread).map(|spread| &spread.selector);
        self.terms().map(|term| &term.selector).chain(spread)
    }

    /// Whether it says itself which pods it is to be kept apart from.
    pub(crate) fn has_own_spreading(&self) -> bool {
        !(self.spread.is_empty() && self.card_spread.is_empty() && self.anti_affinity.is_empty())
            || self.preferred.iter().any(|(weight, _)| *weight < 0)
    }

    /// Whether a hard rule of the pod could fail for the lack of another pod somewhere.
    pub(crate) fn needs_other_pods(&self) -> bool {
        !self.affinity.is_empty()
            || self.spread.iter().chain(&self.card_spread).any(|spread| spread.required)
    }
}
