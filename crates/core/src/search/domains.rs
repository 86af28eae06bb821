//! Groups nodes by the value of a label, or by their domain at a level of the network.

use std::sync::Arc;

use foldhash::HashMap;

use crate::holder::NodeId;
use crate::ledger::{Ledger, Revision};
use crate::model::Name;
use crate::networks::Level;

const MOST_LABELS: usize = 64;

/// The values of one label, numbered in the order of their first nodes.
#[derive(Debug)]
pub(crate) struct Domains {
    pub label: Name,
    pub members: Vec<Vec<NodeId>>,
    /// Every node is in one of them.
    pub has_all_nodes: bool,
    of_node: Vec<Option<u32>>,
}

impl Domains {
    pub fn of(&self, node: NodeId) -> Option<usize> {
        Some((*self.of_node.get(node.index())?)? as usize)
    }

    fn build(ledger: &Ledger, level: &Level) -> Self {
        let mut numbers: HashMap<Name, u32> = HashMap::default();
        let (mut members, mut of_node) =
            (Vec::<Vec<NodeId>>::new(), vec![None; ledger.node_id_limit()]);
        for (node, _) in ledger.nodes() {
            let Some(value) = ledger.domain_of(node, level) else { continue };
            let number = *numbers.entry(value).or_insert_with(|| {
                members.push(Vec::new());
                members.len() as u32 - 1
            });
            members[number as usize].push(node);
            of_node[node.index()] = Some(number);
        }
        let has_all_nodes = ledger.nodes().all(|(node, _)| of_node[node.index()].is_some());
        Self { label: level.name.clone(), members, has_all_nodes, of_node }
    }
}

/// [`Domains`] for the levels in use, until any node's labels or any switch changes.
#[derive(Default)]
pub(super) struct DomainCache {
    by_level: HashMap<Level, Arc<Domains>>,
    as_of: (Revision, u64),
}

impl DomainCache {
    pub fn get(&mut self, ledger: &Ledger, label: &Name) -> Arc<Domains> {
        self.of_level(ledger, Level::of_label(label))
    }

    pub fn of_level(&mut self, ledger: &Ledger, level: Level) -> Arc<Domains> {
        let now = (ledger.labels_changed, ledger.networks.generation);
        if self.as_of != now || self.by_level.len() > MOST_LABELS {
            self.by_level.clear();
            self.as_of = now;
        }
        let build = |level: &Level| Arc::new(Domains::build(ledger, level));
        self.by_level.entry(level).or_insert_with_key(build).clone()
    }
}

/// A number for each domain of a label.
#[derive(Debug)]
pub(super) struct DomainCounts {
    pub domains: Arc<Domains>,
    pub counts: Vec<i32>,
}

impl DomainCounts {
    pub fn new(domains: Arc<Domains>) -> Self {
        Self { counts: vec![0; domains.members.len()], domains }
    }

    pub fn add(&mut self, node: NodeId, amount: i32) {
        if let Some(domain) = self.domains.of(node) {
            self.counts[domain] = self.counts[domain].saturating_add(amount);
        }
    }

    /// The number for the node's domain; `None` if the node lacks the label.
    pub fn at(&self, node: NodeId) -> Option<i32> {
        Some(self.counts[self.domains.of(node)?])
    }

    pub fn label(&self) -> Name {
        self.domains.label.clone()
    }
}
