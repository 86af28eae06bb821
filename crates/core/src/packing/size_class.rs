//! What a node's free cards are worth, for one size of card.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::host_demand::{Host, HostDemands};
use super::remainders::{Remainders, STEPS};
use crate::device::{Ask, Card, CardUse, Demand, Kind, Role, free_share};
use crate::dra::PoolView;
use crate::model::Shape;

/// What a card gains by being one of enough idle ones for a pod, if all pods wanted that many.
const BLOCK_PREMIUM: f32 = 0.08;
/// What it gains on a node that is all idle, which is kept for large pods before any was seen.
const IDLE_NODE_PREMIUM: f32 = 0.005;

/// What one pod takes for long: shares of a card, each with a number of cards.
pub(super) type Slices = SmallVec<[(f32, f32); 2]>;

/// Some pods of one shape.
#[derive(Clone, Copy)]
pub(super) struct ShapeDemand<'a> {
    pub shape: &'a Shape,
    /// Their demand for the model's kind. `None` in the model of a DRA driver.
    pub demand: Option<&'a Demand>,
    pub pods: f32,
}

/// One entry for each container that lasts. `None` if the demand cannot use such a card. Without a
/// card, devices are only counted.
pub(super) fn slices(demand: &Demand, kind: &Kind, card: Option<&Card>) -> Option<Slices> {
    let share = |ask: &Ask| {
        let Some(card) = card else { return demand.whole.then_some(1.0) };
        let taken = CardUse::from(kind.slice(ask, card));
        let is_alone = demand.whole || card.slots <= 1;
        let share = if is_alone { 1.0 } else { 1.0 - free_share(card, taken) };
        let fits = !kind.checks.memory || taken.memory <= card.memory.into();
        fits.then_some(share.max(1.0 / STEPS as f32))
    };
    lasting(demand).map(|ask| Some((share(ask)?, ask.count as f32))).collect()
}

/// What tells one size of card from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Size {
    /// Nothing is known of the cards.
    Counted,
    /// Memory and cores.
    Card(u32, u32),
    /// The model of a pool's first device, and the traits of the whole pool.
    Pool(u64, u64),
}

impl Size {
    pub fn distance(self, other: Self) -> (u32, u32) {
        match (self, other) {
            (Self::Card(memory, cores), Self::Card(a, b)) => {
                (memory.abs_diff(a), cores.abs_diff(b))
            }
            (Self::Pool(model, traits), Self::Pool(a, b)) => {
                ((model != a).into(), (traits != b).into())
            }
            (Self::Counted, Self::Counted) => (0, 0),
            _ => (u32::MAX, u32::MAX),
        }
    }
}

fn lasting(demand: &Demand) -> impl Iterator<Item = &Ask> {
    demand.asks.iter().filter(|ask| ask.role == Role::Lasting)
}

/// A node's free cards of one kind.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FreeCards {
    /// The sum of the values of their free parts, where an idle card is 1.
    pub usable: f32,
    pub idle: u32,
    pub all: u32,
}

/// The workload as cards of one size see it.
#[derive(Debug)]
pub(super) struct SizeClass {
    pub size: Size,
    /// For each of the shapes, how many such cards one pod takes. Zero if it cannot use them.
    pub cards_taken: Vec<f32>,
    remainders: Remainders,
    host_demands: HostDemands,
    /// Numbers of cards above one that pods ask for, each with its share of the demand.
    blocks: Vec<(u32, f32)>,
}

impl SizeClass {
    pub fn new(
        size: Size,
        wants: &[ShapeDemand<'_>],
        slices_of: impl Fn(&ShapeDemand<'_>) -> Option<Slices>,
    ) -> Self {
        let slices = Vec::from_iter(wants.iter().map(|want| slices_of(want).unwrap_or_default()));
        let cards =
            |slices: &Slices| slices.iter().map(|(share, count)| share * count).sum::<f32>();
        let cards_taken = Vec::from_iter(slices.iter().map(cards));
        let served =
            Vec::from_iter(wants.iter().zip(cards_taken.clone()).filter(|(_, cards)| *cards > 0.0));
        let slices = wants.iter().zip(&slices).flat_map(|(want, slices)| {
            slices.iter().map(|(share, count)| (*share, count * want.pods))
        });
        let hosts =
            served.iter().map(|(want, cards)| (Host::of(&want.shape.requests), *cards, want.pods));
        let demand: f32 = served.iter().map(|(want, cards)| cards * want.pods).sum();
        let mut blocks: BTreeMap<u32, f32> = BTreeMap::new();
        for (want, cards) in served.iter().filter(|(_, cards)| *cards > 1.0) {
            *blocks.entry(cards.ceil() as u32).or_default() += cards * want.pods / demand;
        }
        Self {
            size,
            cards_taken,
            remainders: Remainders::fitted(slices),
            host_demands: HostDemands::new(hosts),
            blocks: blocks.into_iter().collect(),
        }
    }

    pub fn value(&self, free_cards: FreeCards, free: Host) -> f32 {
        let fitting = self.blocks.iter().take_while(|(size, _)| *size <= free_cards.idle);
        let in_blocks = fitting.map(|(size, share)| share * (free_cards.idle / size * size) as f32);
        let untouched = if free_cards.idle == free_cards.all { free_cards.all as f32 } else { 0.0 };
        self.host_demands.usable_cards(free_cards.usable, free)
            + BLOCK_PREMIUM * in_blocks.sum::<f32>()
            + IDLE_NODE_PREMIUM * untouched
    }

    pub fn free_cards(&self, cards: &[Card], used: &[CardUse]) -> FreeCards {
        let mut free_cards = FreeCards::default();
        for (card, used) in cards.iter().zip(used).filter(|(card, _)| is_open(card)) {
            free_cards.usable += self.rest_of(card, *used);
            free_cards.idle += u32::from(used.slots == 0);
            free_cards.all += 1;
        }
        free_cards
    }

    /// The same for the hardware of a pool.
    pub fn free_units(&self, pool: &PoolView) -> FreeCards {
        let mut free_cards = FreeCards::default();
        for share in pool.free_shares() {
            free_cards.usable += self.remainders.of(share);
            free_cards.idle += u32::from(share >= 1.0);
            free_cards.all += 1;
        }
        free_cards
    }

    /// The free cards that remain if each container takes the fullest cards that it fits on. This
    /// is an estimate: the allocator also applies filters and vendor rules, and may choose others.
    pub fn free_cards_after(
        &self,
        mut free_cards: FreeCards,
        (kind, demand): (&Kind, &Demand),
        cards: &[Card],
        used: &[CardUse],
    ) -> FreeCards {
        let mut used: SmallVec<[CardUse; 8]> = SmallVec::from_slice(used);
        for ask in lasting(demand) {
            let mut offers: SmallVec<[(f32, usize, CardUse); 8]> = SmallVec::new();
            for (at, card) in cards.iter().enumerate().filter(|(_, card)| is_open(card)) {
                let after = used[at].plus(kind.slice(ask, card).into());
                let holds = after.slots <= card.slots.into()
                    && (!kind.checks.memory || after.memory <= card.memory.into())
                    && (!kind.checks.cores || after.cores <= card.cores.into());
                if holds {
                    offers.push((free_share(card, after), at, after));
                }
            }
            offers.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            // A slice that fits only because of a vendor rule is assumed to cost a whole card.
            free_cards.usable -= (ask.count as usize).saturating_sub(offers.len()) as f32;
            for &(_, at, after) in offers.iter().take(ask.count as usize) {
                free_cards.usable -=
                    self.rest_of(&cards[at], used[at]) - self.rest_of(&cards[at], after);
                free_cards.idle -= u32::from(used[at].slots == 0);
                used[at] = after;
            }
        }
        FreeCards { usable: free_cards.usable.max(0.0), ..free_cards }
    }

    fn rest_of(&self, card: &Card, used: CardUse) -> f32 {
        match used.slots {
            0 => 1.0,
            taken if taken >= card.slots.into() => 0.0,
            _ => self.remainders.of(free_share(card, used)),
        }
    }
}

fn is_open(card: &Card) -> bool {
    card.healthy && !card.cordoned
}
