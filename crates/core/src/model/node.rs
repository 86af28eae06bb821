//! Nodes, taints, tolerations and node selectors.

use super::{Labels, Name, Resources, Selector, Test};
use crate::cpu::CpuRules;
use crate::device::{Card, Inventory, KindId};

/// What scheduling needs to know of a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// The node's `metadata.name`.
    pub name: Name,
    /// The node's `metadata.labels`.
    pub labels: Labels,
    /// The node's `spec.taints`.
    pub taints: Vec<Taint>,
    /// Whether it is cordoned.
    pub unschedulable: bool,
    /// What pods may take, counts of devices included.
    pub allocatable: Resources,
    /// Its cards, for each kind that lists them. Other kinds are only a count in `allocatable`.
    pub inventories: Vec<Inventory>,
    /// What its labels say of the cards that it only counts.
    pub counted_cards: Vec<CountedCards>,
    /// The CPU binding and NUMA alignment that it imposes on every pod.
    pub cpu_rules: CpuRules,
    /// Its `status.declaredFeatures`.
    pub features: Vec<Name>,
    /// The large images that it has pulled, each with its MiB, in order of id.
    pub images: Vec<(ImageId, u32)>,
}

/// A hash of an image's full name.
pub type ImageId = u64;

/// The taints of a node whose kubelet does not report, or reports that it cannot run pods.
const TAINTS_OF_A_LOST_NODE: [&str; 2] =
    ["node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"];

/// What is known of the cards of one kind on a node that does not list them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CountedCards {
    /// Their kind.
    pub kind: KindId,
    /// Their model.
    pub model: Option<Name>,
    /// How many more the node has than it allows pods to take. Their plugin has found those unhealthy.
    pub unhealthy: u32,
    /// The MiB of each.
    pub memory: Option<u32>,
}

impl Node {
    pub(crate) fn is_lost(&self) -> bool {
        self.taints.iter().any(|taint| TAINTS_OF_A_LOST_NODE.contains(&&*taint.key))
    }

    pub(crate) fn cards(&self) -> impl Iterator<Item = &Card> {
        self.inventories.iter().flat_map(|inventory| &inventory.cards)
    }

    pub(crate) fn has_card(&self, kind: KindId, id: &str) -> bool {
        self.inventory(kind).is_some_and(|(_, own)| own.cards.iter().any(|card| *card.id == *id))
    }

    pub(crate) fn has_a_card_that_is_not_on(&self, other: &Self) -> bool {
        self.inventories
            .iter()
            .any(|own| own.cards.iter().any(|card| !other.has_card(own.kind, &card.id)))
    }

    /// The cards of one kind, with their place in [`Self::inventories`].
    pub fn inventory(&self, kind: KindId) -> Option<(usize, &Inventory)> {
        self.inventories.iter().enumerate().find(|(_, inventory)| inventory.kind == kind)
    }
}

/// What a taint does to pods that do not tolerate it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaintEffect {
    /// Keeps new pods off.
    NoSchedule,
    /// Makes the node a last resort.
    PreferNoSchedule,
    /// Keeps new pods off, and evicts running ones.
    NoExecute,
}

/// A mark that keeps pods off a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taint {
    /// Such as `node.kubernetes.io/not-ready`.
    pub key: Name,
    /// Empty if the taint has no value.
    pub value: Name,
    /// What happens to pods that do not tolerate it.
    pub effect: TaintEffect,
}

/// Lets a pod ignore the taints that match. A field that is `None` matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    /// `None` if the toleration has an empty key.
    pub key: Option<Name>,
    /// `None` for any operator but `Equal`.
    pub value: Option<Name>,
    /// For `Gt` and `Lt`: how the taint's value must compare with this number.
    pub comparison: Option<(std::cmp::Ordering, i64)>,
    /// `None` if the toleration names no effect.
    pub effect: Option<TaintEffect>,
}

impl Toleration {
    pub(crate) fn covers(&self, key: &str, value: &str, effect: TaintEffect) -> bool {
        self.key.as_deref().is_none_or(|own| own == key)
            && self.value.as_deref().is_none_or(|own| own == value)
            && self
                .comparison
                .is_none_or(|(order, own)| value.parse().is_ok_and(|it: i64| it.cmp(&own) == order))
            && self.effect.is_none_or(|own| own == effect)
    }
}

/// A node selector term. A node must pass all of its tests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    /// The term's `matchExpressions`.
    pub labels: Selector,
    /// The term's `matchFields`, which can test only the node's name.
    pub name: Vec<Test>,
}

impl NodeTerm {
    /// Whether `node` passes every test.
    pub fn matches(&self, node: &Node) -> bool {
        self.name.iter().all(|test| test.passes(Some(&node.name)))
            && self.labels.matches(&node.labels)
    }
}

/// Terms of which one must hold.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeSelector(pub Vec<NodeTerm>);

impl NodeSelector {
    /// Whether `node` meets any term.
    pub fn matches(&self, node: &Node) -> bool {
        self.0.iter().any(|term| term.matches(node))
    }
}
