//! Supply and demand for one kind of device, as they stood when the epoch began.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::constraint_class::ConstraintClass;
use super::host_demand::Host;
use super::sample::Mix;
use super::size_class::{FreeCards, ShapeDemand, SizeClass};
use crate::device::{Card, CardUse, Catalog, KindId};
use crate::ledger::NodeState;
use crate::model::{Amount, Shape};

/// Only the commonest card sizes get a class. Rarer ones are treated as the nearest of these.
const MOST_SIZE_CLASSES: usize = 16;
/// Bounds on a node's price, so that waste still counts where cards are scarce or unwanted.
const MIN_PRICE: f32 = 0.1;
const MAX_PRICE: f32 = 5.0;

#[derive(Debug)]
pub(super) struct FragmentationModel {
    kind: KindId,
    size_classes: Vec<SizeClass>,
    constraint_classes: Vec<ConstraintClass>,
    /// All the cards that are free.
    supply: f32,
}

/// A node's free devices of one kind, and their value.
#[derive(Clone, Copy, Debug)]
pub(super) struct FreeDevices {
    size_class: usize,
    free_cards: FreeCards,
    value: f32,
}

/// A node's devices of one kind.
#[derive(Clone, Copy)]
enum NodeDevices<'a> {
    Listed(&'a [Card], &'a [CardUse]),
    Counted { free: u32, all: u32 },
}

impl<'a> NodeDevices<'a> {
    fn of(node: &'a NodeState, kind: KindId) -> Option<Self> {
        if let Some((position, inventory)) = node.object.inventory(kind) {
            let listed = Self::Listed(&inventory.cards, &node.requested.cards[position]);
            return (!inventory.cards.is_empty()).then_some(listed);
        }
        let (_, all) = node.only_counted.iter().find(|(known, _)| *known == kind)?;
        let count = |amount: Amount| amount.clamp(0, u32::MAX.into()) as u32;
        Some(Self::Counted { free: count(all - node.requested.counted(kind)), all: count(*all) })
    }

    /// The card that stands for all of them.
    fn card(self) -> Option<&'a Card> {
        match self {
            Self::Listed(cards, _) => cards.first(),
            Self::Counted { .. } => None,
        }
    }

    fn free_cards(self, class: &SizeClass) -> FreeCards {
        match self {
            Self::Listed(cards, used) => class.free_cards(cards, used),
            Self::Counted { free, all } => FreeCards { usable: free as f32, idle: free, all },
        }
    }
}

fn size(card: Option<&Card>) -> Option<(u32, u32)> {
    card.map(|card| (card.memory, card.cores))
}

impl FragmentationModel {
    /// `None` if nobody wants the kind or no node has it.
    pub fn build(kind: KindId, catalog: &Catalog, mix: &Mix, nodes: &[NodeState]) -> Option<Self> {
        let wants = mix.iter().filter_map(|(shape, pods)| {
            let demand = shape.devices.iter().find(|demand| demand.kind == kind)?;
            Some(ShapeDemand { shape, demand, pods: *pods })
        });
        let wants = Some(wants.collect::<Vec<_>>()).filter(|wants| !wants.is_empty())?;
        let with_devices =
            || nodes.iter().filter_map(|node| Some((node, NodeDevices::of(node, kind)?)));

        let mut sizes = BTreeMap::new();
        for (_, devices) in with_devices() {
            sizes.entry(size(devices.card())).or_insert((devices.card(), 0usize)).1 += 1;
        }
        let mut sizes: Vec<_> = sizes.into_values().collect();
        sizes.sort_by_key(|(_, nodes)| Reverse(*nodes));
        let class = |(card, _): &(_, _)| SizeClass::new(&catalog[kind], *card, &wants);
        let size_classes: Vec<_> = sizes.iter().take(MOST_SIZE_CLASSES).map(class).collect();

        let constraint_classes = ConstraintClass::largest(&catalog[kind], &size_classes, &wants);
        let mut model = Self { kind, size_classes, constraint_classes, supply: 0.0 };
        for (node, devices) in with_devices() {
            let class = model.size_class_of(devices)?;
            let usable = devices.free_cards(&model.size_classes[class]).usable;
            model.supply += usable;
            for pods in &mut model.constraint_classes {
                pods.free_slots += usable * pods.pods_per_card(&node.object, devices.card(), class);
            }
        }
        (!model.constraint_classes.is_empty()).then_some(model)
    }

    /// `None` if the node has none of the kind.
    pub fn price(&self, node: &NodeState) -> Option<f32> {
        let devices = NodeDevices::of(node, self.kind)?;
        let class = self.size_class_of(devices)?;
        let demand = self
            .constraint_classes
            .iter()
            .map(|pods| pods.pressure() * pods.pods_per_card(&node.object, devices.card(), class));
        Some((self.supply * demand.sum::<f32>()).clamp(MIN_PRICE, MAX_PRICE))
    }

    /// `None` if the node has none of the kind. `free` is its free CPU and memory.
    pub fn free_devices(&self, node: &NodeState, free: Host) -> Option<FreeDevices> {
        let devices = NodeDevices::of(node, self.kind)?;
        let class = self.size_class_of(devices)?;
        let free_cards = devices.free_cards(&self.size_classes[class]);
        Some(FreeDevices {
            size_class: class,
            free_cards,
            value: self.size_classes[class].value(free_cards, free),
        })
    }

    /// How much value the node's free devices lose if it takes the pod, and has `left` of CPU and
    /// memory. A pod without devices can lower it too, by using up what the cards need.
    pub fn loss(
        &self,
        catalog: &Catalog,
        shape: &Shape,
        node: &NodeState,
        before: FreeDevices,
        left: Host,
    ) -> f32 {
        let class = &self.size_classes[before.size_class];
        let demand = shape.devices.iter().find(|demand| demand.kind == self.kind);
        let after =
            match demand.and_then(|demand| Some((demand, NodeDevices::of(node, self.kind)?))) {
                None => before.free_cards,
                Some((demand, NodeDevices::Listed(cards, used))) => class.free_cards_after(
                    before.free_cards,
                    (&catalog[self.kind], demand),
                    cards,
                    used,
                ),
                Some((demand, NodeDevices::Counted { free, all })) => {
                    NodeDevices::Counted { free: free.saturating_sub(demand.count), all }
                        .free_cards(class)
                }
            };
        before.value - class.value(after, left)
    }

    fn size_class_of(&self, devices: NodeDevices<'_>) -> Option<usize> {
        let distance =
            |at: &usize| match (size(self.size_classes[*at].card.as_ref()), size(devices.card())) {
                (Some(known), Some(own)) => (known.0.abs_diff(own.0), known.1.abs_diff(own.1)),
                (None, None) => (0, 0),
                _ => (u32::MAX, u32::MAX),
            };
        (0..self.size_classes.len()).min_by_key(distance)
    }
}
