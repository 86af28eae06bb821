//! A node, its taints, and the tolerations that answer them.

use super::{Labels, Name, Resources, Selector, Test};
use crate::cpu::CpuRules;
use crate::device::{Inventory, KindId};

/// What scheduling needs to know of a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Its name.
    pub name: Name,
    /// Its labels.
    pub labels: Labels,
    /// Its taints.
    pub taints: Vec<Taint>,
    /// Whether it is cordoned.
    pub unschedulable: bool,
    /// What pods may take, counts of devices included.
    pub allocatable: Resources,
    /// Its cards, for each kind that lists them. Other kinds are only a count in `allocatable`.
    pub inventories: Vec<Inventory>,
    /// What it demands of pods' CPUs.
    pub cpu_rules: CpuRules,
}

impl Node {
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
    /// Its key.
    pub key: Name,
    /// Its value, often empty.
    pub value: Name,
    /// What it does.
    pub effect: TaintEffect,
}

/// Leave to ignore some taints. A field that is `None` matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    /// The taint's key.
    pub key: Option<Name>,
    /// The taint's value.
    pub value: Option<Name>,
    /// The taint's effect.
    pub effect: Option<TaintEffect>,
}

impl Toleration {
    pub(crate) fn covers(&self, key: &str, value: &str, effect: TaintEffect) -> bool {
        self.key.as_deref().is_none_or(|own| own == key)
            && self.value.as_deref().is_none_or(|own| own == value)
            && self.effect.is_none_or(|own| own == effect)
    }
}

/// One way for a node to qualify.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    /// Tests on its labels.
    pub labels: Selector,
    /// Tests on its name.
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
