//! One node in the ledger, with the summaries that searches read again and again.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::quality::FixedState;

use super::{Headroom, Load, PodId, Stamp};
use crate::cpu::Layout;
use crate::device::{Catalog, KindId, node_score};
use crate::model::{Amount, Node};

#[derive(Debug, Default)]
pub(crate) struct Site {
    pub node: Arc<Node>,
    pub layout: Option<Arc<Layout>>,
    /// False while only pods speak of the node.
    pub present: bool,
    pub load: Load,
    /// In order of id.
    pub holders: Vec<PodId>,
    /// When `node` last changed.
    pub described: Stamp,
    /// Kinds that it has only as a count, with that count.
    pub only_counted: Vec<(KindId, Amount)>,
    /// A hash of capacity and load. Nodes that agree on it fit and score alike.
    pub state: u64,
    pub headroom: Headroom,
    /// How dear its cards are in this epoch of the `fragmentation` policy.
    pub price: f32,
    capacity_hash: u64,
}

impl Site {
    /// Replaces the node and empties the load; the caller books the holders again.
    pub(super) fn describe(&mut self, node: Node, present: bool, catalog: &Catalog) {
        let kinds = catalog.0.iter().enumerate();
        self.only_counted = kinds
            .map(|(id, kind)| (KindId(id), node.allocatable.get(&kind.count_resource)))
            .filter(|(id, count)| *count > 0 && node.inventory(*id).is_none())
            .collect();
        let mut hasher = FixedState::default().build_hasher();
        node.allocatable.hash(&mut hasher);
        self.layout.as_ref().map(|layout| (layout, node.cpu_rules)).hash(&mut hasher);
        for inventory in &node.inventories {
            inventory.traits().hash(&mut hasher);
            inventory.cards.iter().for_each(|card| card.traits().hash(&mut hasher));
        }
        self.capacity_hash = hasher.finish();
        self.load = Load::empty(&node);
        self.node = Arc::new(node);
        self.present = present;
    }

    pub(super) fn summarise(&mut self) {
        self.state = FixedState::default().hash_one((self.capacity_hash, &self.load));
        self.headroom = if self.only_counted.is_empty() {
            Headroom::of(&self.node, &self.load)
        } else {
            Headroom::UNKNOWN
        };
    }

    /// How full its devices are, from 0 to 30. `None` if it has none.
    pub fn device_fullness(&self) -> Option<f64> {
        let cards = self.node.inventories.iter().flat_map(|inventory| &inventory.cards);
        if !self.node.inventories.is_empty() {
            Some(node_score(cards.zip(self.load.cards.iter().flatten())))
        } else if !self.only_counted.is_empty() {
            let used: Amount = self.only_counted.iter().map(|c| self.load.counted(c.0)).sum();
            let total: Amount = self.only_counted.iter().map(|(_, count)| count).sum();
            Some(30.0 * used as f64 / total as f64)
        } else {
            None
        }
    }

    /// How full its CPU and memory are, from 0 to 30.
    pub fn host_fullness(&self) -> f64 {
        let (used, total) = (&self.load.requested, &self.node.allocatable);
        let part = |used: Amount, total: Amount| (used as f64 / total.max(1) as f64).min(1.0);
        15.0 * (part(used.cpu, total.cpu) + part(used.memory, total.memory))
    }
}
