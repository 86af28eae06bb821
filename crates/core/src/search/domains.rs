//! Groups nodes by the value of a label.

use std::sync::Arc;

use foldhash::HashMap;

use crate::holder::NodeId;
use crate::ledger::{Ledger, Revision};
use crate::model::Name;

const MOST_LABELS: usize = 64;

/// The values of one label, numbered in the order of their first nodes.
#[derive(Debug)]
pub(crate) struct Domains {
    pub label: Name,
    pub members: Vec<Vec<NodeId>>,
    of_node: Vec<Option<u32>>,
}

impl Domains {
    pub fn of(&self, node: NodeId) -> Option<usize> {
        Some((*self.of_node.get(node.index())?)? as usize)
    }

    fn build(ledger: &Ledger, label: &Name) -> Self {
        let mut numbers: HashMap<&Name, u32> = HashMap::default();
        let (mut members, mut of_node) =
            (Vec::<Vec<NodeId>>::new(), vec![None; ledger.node_id_limit()]);
        for (node, state) in ledger.nodes() {
            let Some(value) = state.object.labels.get(label) else { continue };
            let number = *numbers.entry(value).or_insert_with(|| {
                members.push(Vec::new());
                members.len() as u32 - 1
            });
            members[number as usize].push(node);
            of_node[node.index()] = Some(number);
        }
        Self { label: label.clone(), members, of_node }
    }
}

/// [`Domains`] for the labels in use, until any node's labels change.
#[derive(Default)]
pub(super) struct DomainCache {
    by_label: HashMap<Name, Arc<Domains>>,
    as_of: Revision,
}

impl DomainCache {
    pub fn get(&mut self, ledger: &Ledger, label: &Name) -> Arc<Domains> {
        if self.as_of != ledger.labels_changed || self.by_label.len() > MOST_LABELS {
            self.by_label.clear();
            self.as_of = ledger.labels_changed;
        }
        let build = || Arc::new(Domains::build(ledger, label));
        self.by_label.entry(label.clone()).or_insert_with(build).clone()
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
