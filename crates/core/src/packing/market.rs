//! Supply and demand for one kind of device, as they stood when the epoch began.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::appetite::Host;
use super::audience::Audience;
use super::grade::{Grade, Stock, Want};
use super::sample::Mix;
use crate::device::{Card, CardUse, Catalog, KindId};
use crate::ledger::NodeState;
use crate::model::{Amount, Shape};

/// Rarer sizes of card are judged as the nearest of these.
const MOST_GRADES: usize = 16;
/// Bounds on a node's price, so that waste still counts where cards are scarce or unwanted.
const CHEAPEST: f32 = 0.1;
const DEAREST: f32 = 5.0;

#[derive(Debug)]
pub(super) struct Market {
    kind: KindId,
    grades: Vec<Grade>,
    audiences: Vec<Audience>,
    /// All the cards that are free.
    supply: f32,
}

/// A node's free devices of one kind, as the market values them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lot {
    grade: usize,
    stock: Stock,
    worth: f32,
}

/// A node's devices of one kind.
#[derive(Clone, Copy)]
enum Shelf<'a> {
    Listed(&'a [Card], &'a [CardUse]),
    Counted { free: u32, all: u32 },
}

impl<'a> Shelf<'a> {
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

    fn stock(self, grade: &Grade) -> Stock {
        match self {
            Self::Listed(cards, used) => grade.stock(cards, used),
            Self::Counted { free, all } => Stock { usable: free as f32, idle: free, all },
        }
    }
}

fn size(card: Option<&Card>) -> Option<(u32, u32)> {
    card.map(|card| (card.memory, card.cores))
}

impl Market {
    /// `None` if nobody wants the kind or no node has it.
    pub fn survey(kind: KindId, catalog: &Catalog, mix: &Mix, nodes: &[NodeState]) -> Option<Self> {
        let wants = mix.iter().filter_map(|(shape, pods)| {
            let demand = shape.devices.iter().find(|demand| demand.kind == kind)?;
            Some(Want { shape, demand, pods: *pods })
        });
        let wants = Some(wants.collect::<Vec<_>>()).filter(|wants| !wants.is_empty())?;
        let shelves = || nodes.iter().filter_map(|node| Some((node, Shelf::of(node, kind)?)));

        let mut sizes = BTreeMap::new();
        for (_, shelf) in shelves() {
            sizes.entry(size(shelf.card())).or_insert((shelf.card(), 0usize)).1 += 1;
        }
        let mut sizes: Vec<_> = sizes.into_values().collect();
        sizes.sort_by_key(|(_, nodes)| Reverse(*nodes));
        let grade = |(card, _): &(_, _)| Grade::new(&catalog[kind], *card, &wants);
        let grades: Vec<_> = sizes.iter().take(MOST_GRADES).map(grade).collect();

        let audiences = Audience::largest(&catalog[kind], &grades, &wants);
        let mut market = Self { kind, grades, audiences, supply: 0.0 };
        for (node, shelf) in shelves() {
            let grade = market.grade_of(shelf)?;
            let usable = shelf.stock(&market.grades[grade]).usable;
            market.supply += usable;
            for audience in &mut market.audiences {
                audience.room += usable * audience.pods_per_card(&node.object, shelf.card(), grade);
            }
        }
        (!market.audiences.is_empty()).then_some(market)
    }

    /// `None` if the node has none of the kind.
    pub fn price(&self, node: &NodeState) -> Option<f32> {
        let shelf = Shelf::of(node, self.kind)?;
        let grade = self.grade_of(shelf)?;
        let demand = self.audiences.iter().map(|audience| {
            audience.pressure() * audience.pods_per_card(&node.object, shelf.card(), grade)
        });
        Some((self.supply * demand.sum::<f32>()).clamp(CHEAPEST, DEAREST))
    }

    /// `None` if the node has none of the kind. `free` is what it has of CPU and memory.
    pub fn lot(&self, node: &NodeState, free: Host) -> Option<Lot> {
        let shelf = Shelf::of(node, self.kind)?;
        let grade = self.grade_of(shelf)?;
        let stock = shelf.stock(&self.grades[grade]);
        Some(Lot { grade, stock, worth: self.grades[grade].worth(stock, free) })
    }

    /// What the node's lot loses in worth, before its price. It loses by any pod that leaves less
    /// of the host.
    pub fn loss(
        &self,
        catalog: &Catalog,
        shape: &Shape,
        node: &NodeState,
        lot: Lot,
        left: Host,
    ) -> f32 {
        let grade = &self.grades[lot.grade];
        let demand = shape.devices.iter().find(|demand| demand.kind == self.kind);
        let after = match demand.and_then(|demand| Some((demand, Shelf::of(node, self.kind)?))) {
            None => lot.stock,
            Some((demand, Shelf::Listed(cards, used))) => {
                grade.stock_after(lot.stock, (&catalog[self.kind], demand), cards, used)
            }
            Some((demand, Shelf::Counted { free, all })) => {
                Shelf::Counted { free: free.saturating_sub(demand.count), all }.stock(grade)
            }
        };
        lot.worth - grade.worth(after, left)
    }

    fn grade_of(&self, shelf: Shelf<'_>) -> Option<usize> {
        let distance = |at: &usize| match (size(self.grades[*at].card.as_ref()), size(shelf.card()))
        {
            (Some(known), Some(own)) => (known.0.abs_diff(own.0), known.1.abs_diff(own.1)),
            (None, None) => (0, 0),
            _ => (u32::MAX, u32::MAX),
        };
        (0..self.grades.len()).min_by_key(distance)
    }
}
