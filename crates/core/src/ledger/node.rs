//! One node in the ledger.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::quality::FixedState;

use super::{Requested, Revision};
use crate::cpu::Layout;
use crate::device::{Catalog, KindId, node_score};
use crate::holder::HolderId;
use crate::model::{Amount, Node};

#[derive(Debug, Default)]
pub(crate) struct NodeState {
    pub object: Arc<Node>,
    pub layout: Option<Arc<Layout>>,
    /// False while pods name the node but its object is not, or no longer, there.
    pub exists: bool,
    pub requested: Requested,
    /// In order of id.
    pub holders: Vec<HolderId>,
    /// When `object` or `layout` last changed.
    pub updated: Revision,
    /// Kinds of device for which the node states a count but lists no cards, with that count.
    pub only_counted: Vec<(KindId, Amount)>,
    capacity_hash: u64,
}

impl NodeState {
    /// Replaces the object and empties `requested`. The caller adds the holders again.
    pub(super) fn reset(&mut self, node: Node, exists: bool, catalog: &Catalog) {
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
        self.requested = Requested::empty(&node);
        self.object = Arc::new(node);
        self.exists = exists;
    }

    /// A hash of what the node has and what is requested of it. Nodes with equal hashes fit the
    /// same pods and get the same scores.
    pub fn state_hash(&self) -> u64 {
        FixedState::default().hash_one((self.capacity_hash, &self.requested))
    }

    /// How full its devices are, from 0 to 30. `None` if it has none.
    pub fn device_fullness(&self) -> Option<f64> {
        let cards = self.object.inventories.iter().flat_map(|inventory| &inventory.cards);
        if !self.object.inventories.is_empty() {
            Some(node_score(cards.zip(self.requested.cards.iter().flatten())))
        } else if !self.only_counted.is_empty() {
            let used: Amount = self.only_counted.iter().map(|c| self.requested.counted(c.0)).sum();
            let total: Amount = self.only_counted.iter().map(|(_, count)| count).sum();
            Some(30.0 * used as f64 / total as f64)
        } else {
            let own = self.requested.pools.iter().filter(|view| view.pool.node.is_some());
            let shares = own.flat_map(|view| view.free_shares());
            let (free, units) =
                shares.fold((0.0, 0.0), |(free, units), share| (free + share, units + 1.0));
            (units > 0.0).then(|| 30.0 * f64::from(1.0 - free / units))
        }
    }

    /// How full its CPU and memory are, from 0 to 30.
    pub fn host_fullness(&self) -> f64 {
        let (used, total) = (&self.requested.resources, &self.object.allocatable);
        let part = |used: Amount, total: Amount| (used as f64 / total.max(1) as f64).min(1.0);
        15.0 * (part(used.cpu, total.cpu) + part(used.memory, total.memory))
    }
}
