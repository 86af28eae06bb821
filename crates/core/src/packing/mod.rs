//! The `fragmentation` policy: a pod goes where it takes least from the pods that will follow.
//!
//! A node's free capacity has a *value*: the number of cards that pods like the recent ones could
//! still use there. The best node is the one whose value falls least, weighted by its *price*,
//! which is high if many pods can run nowhere else. Each kind of device and each DRA driver has a
//! [`FragmentationModel`], built from a sample of the pods:
//!
//! ```text
//! sample ── size_class ── remainders     the free part of a card, by the slices that could fill it
//!    │           └─────── host_demand    less the cards stranded for lack of CPU or memory
//!    └───── constraint_class             the node's price, by which pods can use it
//! ```
//!
//! Models are frozen for an *epoch*, so that within one a node's score changes only with the node.

mod constraint_class;
mod fragmentation;
mod host_demand;
mod published;
mod remainders;
mod sample;
mod size_class;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use smallvec::SmallVec;

use self::fragmentation::{FragmentationModel, FreeDevices, Source};
use self::host_demand::Host;
use self::sample::Sample;
use crate::device::{Catalog, KindId};
use crate::dra::Pick;
use crate::intern::Interned;
use crate::ledger::NodeState;
use crate::model::Shape;

/// A new epoch scores every node again for every shape, so its length follows the cluster's size.
const NODES_PER_CHANGE: usize = 2;
const NODES_PER_EARLY_CHANGE: usize = 256;
const SHORTEST_FULL_EPOCH: usize = 32;
/// How many DRA drivers get a model.
const MOST_DRIVERS: usize = 8;

/// What has been learnt of the workload.
#[derive(Debug, Default)]
pub(crate) struct Packing {
    sample: Sample,
    models: Vec<FragmentationModel>,
    epoch: u32,
    /// Pods placed and nodes described in this epoch.
    changes: usize,
}

/// The value of a node's free capacity in the current epoch.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeValue {
    price: f32,
    free: Host,
    /// Each with the position of its model in [`Packing::models`].
    devices: SmallVec<[(usize, FreeDevices); 1]>,
}

impl Packing {
    /// Learns from a pod that is seen for the first time, running or not.
    pub fn observe(&mut self, shape: &Interned<Shape>) {
        if shape.has_devices() {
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
    pub fn advance_epoch(&mut self, catalog: &Catalog, nodes: &[NodeState]) {
        let longest = SHORTEST_FULL_EPOCH.max(nodes.len() / NODES_PER_CHANGE);
        let shortest = nodes.len().div_ceil(NODES_PER_EARLY_CHANGE).max(1);
        let length = (self.sample.seen() / 3).clamp(shortest, longest);
        if self.sample.seen() == 0 || self.changes.max(self.sample.fresh()) < length {
            return;
        }
        let mix = self.sample.take_mix();
        let pools = nodes.iter().flat_map(|node| &node.requested.pools);
        let drivers = BTreeSet::from_iter(pools.map(|view| &view.pool.id.driver));
        let drivers = drivers.into_iter().take(MOST_DRIVERS).cloned().map(Source::Driver);
        let sources = (0..catalog.0.len()).map(|kind| Source::Plugin(KindId(kind))).chain(drivers);
        self.models = sources
            .filter_map(|own| FragmentationModel::build(own, catalog, &mix, nodes))
            .collect();
        (self.epoch, self.changes) = (self.epoch % u32::MAX + 1, 0);
    }

    /// How scarce the node's cards are, where the average card is 1.
    pub fn price(&self, node: &NodeState) -> f32 {
        self.models.iter().filter_map(|model| model.price(node)).reduce(f32::max).unwrap_or(1.0)
    }

    /// The result is valid until the node changes or the epoch ends.
    pub fn value_of(&self, node: &NodeState, price: f32) -> NodeValue {
        let free = Host::of(&node.object.allocatable).less(Host::of(&node.requested.resources));
        let models = self.models.iter().enumerate();
        let devices = models.filter_map(|(at, model)| Some((at, model.free_devices(node, free)?)));
        NodeValue { price, free, devices: devices.collect() }
    }

    /// How much value the node loses if it takes a pod that fits it, weighted by its price. `picks`
    /// are the devices that its claims would get.
    pub fn loss(
        &self,
        catalog: &Catalog,
        (shape, picks): (&Shape, &[Pick<'_>]),
        node: &NodeState,
        before: &NodeValue,
    ) -> f32 {
        let left = before.free.less(Host::of(&shape.requests));
        let loss = |&(at, free_devices): &(usize, FreeDevices)| {
            self.models[at].loss(catalog, (shape, picks), node, free_devices, left)
        };
        before.price * before.devices.iter().map(loss).sum::<f32>()
    }
}
