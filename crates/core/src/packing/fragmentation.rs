//! Supply and demand for one kind of device or for one DRA driver, as they stood when the epoch began.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::constraint_class::ConstraintClass;
use super::host_demand::Host;
use super::published;
use super::sample::Mix;
use super::size_class::{self, FreeCards, ShapeDemand, Size, SizeClass};
use crate::device::{Card, CardUse, Catalog, KindId};
use crate::dra::{Pick, PoolView};
use crate::ledger::NodeState;
use crate::model::{Amount, Name, Shape};

/// Of the shapes with claims only the commonest are learnt from, as each costs a search for devices.
const MOST_SHAPES_WITH_CLAIMS: usize = 256;
/// Only the commonest card sizes get a class. Rarer ones are treated as the nearest of these.
const MOST_SIZE_CLASSES: usize = 16;
/// Bounds on a node's price, so that waste still counts where cards are scarce or unwanted.
const MIN_PRICE: f32 = 0.1;
const MAX_PRICE: f32 = 5.0;

/// Who offers the devices that a model is about.
#[derive(Clone, Debug)]
pub(super) enum Source {
    Plugin(KindId),
    Driver(Name),
}

#[derive(Debug)]
pub(super) struct FragmentationModel {
    source: Source,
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
    Counted {
        free: u32,
        all: u32,
    },
    /// A pool, after its position among the node's.
    Published(usize, &'a PoolView),
}

impl<'a> NodeDevices<'a> {
    fn of(node: &'a NodeState, source: &Source) -> Option<Self> {
        let kind = match source {
            Source::Plugin(kind) => *kind,
            Source::Driver(driver) => {
                return published::pool_of(node, driver)
                    .map(|(at, pool)| Self::Published(at, pool));
            }
        };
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
            Self::Counted { .. } | Self::Published(..) => None,
        }
    }

    fn size(self) -> Size {
        match (self, self.card()) {
            (Self::Published(_, PoolView { pool, .. }), _) => {
                Size::Pool(pool.devices[0].model, pool.traits)
            }
            (_, card) => card.map_or(Size::Counted, |card| Size::Card(card.memory, card.cores)),
        }
    }

    fn free_cards(self, class: &SizeClass) -> FreeCards {
        match self {
            Self::Listed(cards, used) => class.free_cards(cards, used),
            Self::Counted { free, all } => FreeCards { usable: free as f32, idle: free, all },
            Self::Published(_, pool) => class.free_units(pool),
        }
    }
}

fn wants<'a>(source: &Source, mix: &'a Mix) -> Vec<ShapeDemand<'a>> {
    let mut wants = Vec::from_iter(mix.iter().map(|(shape, pods)| ShapeDemand {
        shape,
        demand: None,
        pods: *pods,
    }));
    match source {
        Source::Plugin(kind) => wants.retain_mut(|want| {
            want.demand = want.shape.devices.iter().find(|demand| demand.kind == *kind);
            want.demand.is_some()
        }),
        Source::Driver(_) => {
            wants.retain(|want| !want.shape.claims.is_empty());
            wants.sort_by(|a, b| b.pods.total_cmp(&a.pods));
            wants.truncate(MOST_SHAPES_WITH_CLAIMS);
        }
    }
    wants
}

impl FragmentationModel {
    /// `None` if nobody wants such devices or no node has them.
    pub fn build(
        source: Source,
        catalog: &Catalog,
        mix: &Mix,
        nodes: &[NodeState],
    ) -> Option<Self> {
        let wants = Some(wants(&source, mix)).filter(|wants| !wants.is_empty())?;
        let with_devices =
            || nodes.iter().filter_map(|node| Some((node, NodeDevices::of(node, &source)?)));

        let mut sizes = BTreeMap::new();
        for (node, devices) in with_devices() {
            sizes.entry(devices.size()).or_insert((node, devices, 0usize)).2 += 1;
        }
        let mut sizes: Vec<_> = sizes.into_values().collect();
        sizes.sort_by_key(|(.., nodes)| Reverse(*nodes));
        let class = |&(node, devices, _): &(_, NodeDevices<'_>, _)| {
            SizeClass::new(devices.size(), &wants, |want| match &source {
                Source::Plugin(kind) => {
                    size_class::slices(want.demand?, &catalog[*kind], devices.card())
                }
                Source::Driver(driver) => published::slices(want.shape, node, driver),
            })
        };
        let size_classes: Vec<_> = sizes.iter().take(MOST_SIZE_CLASSES).map(class).collect();

        let known_models =
            if let Source::Plugin(kind) = source { &catalog[kind].known_models[..] } else { &[] };
        let constraint_classes = ConstraintClass::largest(known_models, &size_classes, &wants);
        let mut model =
            Self { source: source.clone(), size_classes, constraint_classes, supply: 0.0 };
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
        let devices = NodeDevices::of(node, &self.source)?;
        let class = self.size_class_of(devices)?;
        let demand = self
            .constraint_classes
            .iter()
            .map(|pods| pods.pressure() * pods.pods_per_card(&node.object, devices.card(), class));
        Some((self.supply * demand.sum::<f32>()).clamp(MIN_PRICE, MAX_PRICE))
    }

    /// `None` if the node has none of the kind. `free` is its free CPU and memory.
    pub fn free_devices(&self, node: &NodeState, free: Host) -> Option<FreeDevices> {
        let devices = NodeDevices::of(node, &self.source)?;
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
        (shape, picks): (&Shape, &[Pick<'_>]),
        node: &NodeState,
        before: FreeDevices,
        left: Host,
    ) -> f32 {
        let class = &self.size_classes[before.size_class];
        let mut demands = shape.devices.iter();
        let demand =
            demands.find(|own| matches!(self.source, Source::Plugin(kind) if kind == own.kind));
        let is_asked = demand.is_some() || !picks.is_empty();
        let after = match (is_asked.then(|| NodeDevices::of(node, &self.source)).flatten(), demand)
        {
            (Some(NodeDevices::Listed(cards, used)), Some(demand)) => class.free_cards_after(
                before.free_cards,
                (&catalog[demand.kind], demand),
                cards,
                used,
            ),
            (Some(NodeDevices::Counted { free, all }), Some(demand)) => {
                NodeDevices::Counted { free: free.saturating_sub(demand.count), all }
                    .free_cards(class)
            }
            (Some(NodeDevices::Published(position, pool)), _) => {
                class.free_units(&published::after(pool, position, picks))
            }
            _ => before.free_cards,
        };
        before.value - class.value(after, left)
    }

    fn size_class_of(&self, devices: NodeDevices<'_>) -> Option<usize> {
        (0..self.size_classes.len())
            .min_by_key(|at| self.size_classes[*at].size.distance(devices.size()))
    }
}
