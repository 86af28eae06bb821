//! The `fragmentation` policy: a pod goes where it takes least from the pods that will follow.
//!
//! What a node has left has a *worth*, in cards that pods like the recent ones could still use.
//! Each kind of device has a [`Market`] that sets it:
//!
//! ```text
//! sample ── grade ── remainders    what is left of a card, by the slices that could fill it
//!    │        └───── appetite      those cards, by the CPU and memory beside them
//!    └───── audience               the node's price, by who can use it and what else they have
//! ```
//!
//! Markets are frozen for an *epoch*, so that within one a node's score changes only with the node.

mod appetite;
mod audience;
mod grade;
mod market;
mod remainders;
mod sample;
#[cfg(test)]
mod tests;

use smallvec::SmallVec;

use self::appetite::Host;
use self::market::{Lot, Market};
use self::sample::Sample;
use crate::device::{Catalog, KindId};
use crate::intern::Interned;
use crate::ledger::NodeState;
use crate::model::Shape;

/// An epoch costs a look at every node for every shape, so its length follows the cluster's size.
const NODES_PER_CHANGE: usize = 2;
const NODES_PER_EARLY_CHANGE: usize = 256;
const SHORTEST_FULL_EPOCH: usize = 32;

/// What has been learnt of the workload.
#[derive(Debug, Default)]
pub(crate) struct Packing {
    sample: Sample,
    markets: Vec<Market>,
    epoch: u32,
    /// Pods placed and nodes described in this epoch.
    changes: usize,
}

/// What a node has left, as this epoch values it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Appraisal {
    price: f32,
    free: Host,
    /// Each with the position of its market.
    lots: SmallVec<[(usize, Lot); 1]>,
}

impl Packing {
    /// Learns from a pod that is seen for the first time, running or not.
    pub fn observe(&mut self, shape: &Interned<Shape>) {
        if !shape.devices.is_empty() {
            self.sample.offer(shape);
        }
    }

    /// Notes that the supply of cards may have changed.
    pub fn note_change(&mut self) {
        self.changes += 1;
    }

    /// Zero until anything has been learnt.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// Begins a new epoch if this one is over. While little has been seen, they are short.
    pub fn review(&mut self, catalog: &Catalog, nodes: &[NodeState]) {
        let longest = SHORTEST_FULL_EPOCH.max(nodes.len() / NODES_PER_CHANGE);
        let shortest = nodes.len().div_ceil(NODES_PER_EARLY_CHANGE).max(1);
        let length = (self.sample.seen() / 3).clamp(shortest, longest);
        if self.sample.seen() == 0 || self.changes.max(self.sample.fresh()) < length {
            return;
        }
        let mix = self.sample.take_stock();
        let market = |kind| Market::survey(KindId(kind), catalog, &mix, nodes);
        self.markets = (0..catalog.0.len()).filter_map(market).collect();
        (self.epoch, self.changes) = (self.epoch % u32::MAX + 1, 0);
    }

    /// How dear the node's cards are, where the average card is 1.
    pub fn price(&self, node: &NodeState) -> f32 {
        self.markets.iter().filter_map(|market| market.price(node)).reduce(f32::max).unwrap_or(1.0)
    }

    /// It holds until the node changes or the epoch ends.
    pub fn appraise(&self, node: &NodeState, price: f32) -> Appraisal {
        let free = Host::of(&node.object.allocatable).less(Host::of(&node.requested.resources));
        let markets = self.markets.iter().enumerate();
        let lots = markets.filter_map(|(at, market)| Some((at, market.lot(node, free)?)));
        Appraisal { price, free, lots: lots.collect() }
    }

    /// What the node's worth falls by if it takes a pod that fits it.
    pub fn loss(
        &self,
        catalog: &Catalog,
        shape: &Shape,
        node: &NodeState,
        before: &Appraisal,
    ) -> f32 {
        let left = before.free.less(Host::of(&shape.requests));
        let loss =
            |&(at, lot): &(usize, Lot)| self.markets[at].loss(catalog, shape, node, lot, left);
        before.price * before.lots.iter().map(loss).sum::<f32>()
    }
}
