//! Measures pods and nodes in the resources that quotas name.

use crate::device::{
    Ask, Card, CardUse, Catalog, Demand, Grant, KindId, Memory, Slice, Take, Takes, peak,
};
use crate::holder::{Charge, Holder};
use crate::model::{Amount, Name, Node, Shape};

/// A resource that a quota limits, described by how it is measured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QuotaResource {
    /// By the pod's requests for this resource.
    Plain(Name),
    /// By the devices that the pod was really given.
    Device {
        /// The kind of device.
        kind: KindId,
        /// What of them is counted.
        measure: Measure,
        /// Count only cards whose model has these words.
        model: Option<Name>,
    },
}

/// What is counted of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// One for each card or slice.
    Count,
    /// Device memory in MiB.
    Memory,
    /// Percent of a card's memory.
    MemoryPercent,
    /// Compute, in the card's own unit.
    Cores,
}

impl Measure {
    /// What `used` comes to on a card of `card_memory` MiB.
    fn of(self, used: CardUse, card_memory: u32) -> Amount {
        match self {
            Self::Count => used.slots.into(),
            Self::Memory => used.memory.into(),
            Self::MemoryPercent => (100 * used.memory).div_ceil(card_memory.max(1).into()).into(),
            Self::Cores => used.cores.into(),
        }
    }
}

impl QuotaResource {
    /// What a pod costs when it has `charges` on `node`.
    pub(crate) fn cost(&self, shape: &Shape, node: &Node, charges: &[Charge]) -> Amount {
        let Self::Device { kind, measure, model } = self else { return self.estimate(shape, 0) };
        let Some((position, inventory)) = node.inventory(*kind) else {
            return self.estimate(shape, 0);
        };
        let counted = |charge: &&Charge| {
            charge.inventory == position && is_model(&inventory.cards[charge.card], model.as_ref())
        };
        let of = |charge: &Charge| measure.of(charge.amount, inventory.cards[charge.card].memory);
        let given = charges.iter().filter(counted).map(of).sum();
        // The kubelet's count holds even for a pod whose cards are not known.
        if *measure == Measure::Count && model.is_none() { self.estimate(shape, 0) } else { given }
    }

    /// What a holder costs on `node`. Slices still count when their card or node has vanished.
    pub(crate) fn held_by(&self, holder: &Holder, node: &Node) -> Amount {
        let cost = self.cost(&holder.class.shape, node, &holder.charged.charges);
        let Self::Device {
            kind,
            measure: measure @ (Measure::Memory | Measure::Cores),
            model: None,
        } = self
        else {
            return cost;
        };
        let cards = node.inventory(*kind).map(|(_, inventory)| &inventory.cards);
        let is_lost = |grant: &&Grant| {
            grant.kind == *kind && !cards.into_iter().flatten().any(|card| card.id == grant.card)
        };
        let lost =
            holder.grants.iter().filter(is_lost).map(|grant| measure.of(grant.slice.into(), 0));
        if cards.is_some() { cost + lost.sum::<Amount>() } else { cost.max(lost.sum()) }
    }

    /// What a pod would cost on cards of `card_memory` MiB. With zero, the least that it can cost.
    pub(crate) fn estimate(&self, shape: &Shape, card_memory: u32) -> Amount {
        match self {
            Self::Plain(name) => shape.requests.get(name),
            Self::Device { model: Some(_), .. } => 0,
            Self::Device { kind, measure, model: None } => {
                let demand = shape.devices.iter().find(|demand| demand.kind == *kind);
                demand.map_or(0, |demand| match measure {
                    Measure::Count => demand.count.into(),
                    Measure::MemoryPercent => percent_asked(demand, card_memory),
                    _ => measure.of(total_asked(demand, card_memory), card_memory),
                })
            }
        }
    }

    /// Whether the pod could cost anything at all.
    pub(crate) fn applies_to(&self, shape: &Shape) -> bool {
        match self {
            Self::Plain(name) => shape.requests.get(name) > 0,
            Self::Device { kind, .. } => shape.devices.iter().any(|demand| demand.kind == *kind),
        }
    }

    /// Whether it counts cards, and the pod asks for parts of them.
    pub(crate) fn counts_slices_of(&self, shape: &Shape) -> bool {
        matches!(self, Self::Device { kind, measure: Measure::Count, .. }
            if shape.devices.iter().any(|demand| demand.kind == *kind && !demand.whole))
    }

    /// How much `node` has.
    pub(crate) fn capacity(&self, node: &Node, catalog: &Catalog) -> Amount {
        let (id, measure, model) = match self {
            Self::Plain(name) => return node.allocatable.get(name),
            Self::Device { kind, measure, model } => (*kind, *measure, model.as_ref()),
        };
        if let Some((_, inventory)) = node.inventory(id) {
            let cards = inventory.cards.iter().filter(|card| card.healthy && is_model(card, model));
            let all =
                |card: &Card| Slice { slots: 1, memory: card.memory, cores: card.cores, marks: 0 };
            return cards.map(|card| measure.of(all(card).into(), card.memory)).sum();
        }
        let memory = u32::from(measure == Measure::MemoryPercent);
        let each = Slice { slots: 1, memory, cores: catalog[id].whole_cores, marks: 0 };
        let count = node.allocatable.get(&catalog[id].count_resource);
        if model.is_some() { 0 } else { count * measure.of(each.into(), memory) }
    }
}

/// The pod's peak, as if each container had all its cards in one.
fn total_asked(demand: &Demand, card_memory: u32) -> CardUse {
    let take = |ask: &Ask| {
        let memory = ask.memory.on(card_memory).saturating_mul(ask.count);
        let cores = ask.cores.saturating_mul(ask.count);
        let slice = Slice { slots: ask.count, memory, cores, marks: 0 };
        Take { container: ask.container, role: ask.role, card: 0, slice }
    };
    let takes: Takes = demand.asks.iter().map(take).collect();
    peak(&takes, false).first().map(|(_, total)| *total).unwrap_or_default()
}

/// The same peak in percent of a card. On cards of unknown size, MiB come to nothing.
fn percent_asked(demand: &Demand, card_memory: u32) -> Amount {
    let in_percent = |ask: &Ask| {
        let percent = match ask.memory {
            Memory::Percent(percent) => percent,
            Memory::Mib(mib) => mib.saturating_mul(100).checked_div(card_memory).unwrap_or(0),
        };
        Ask { memory: Memory::Mib(percent), ..*ask }
    };
    let asks = demand.asks.iter().map(in_percent).collect();
    total_asked(&Demand { asks, ..Demand::default() }, 0).memory.into()
}

/// Matches whole words, so that a cap on the A10 leaves the A100 alone.
fn is_model(card: &Card, wanted: Option<&Name>) -> bool {
    fn words(text: &str) -> impl Iterator<Item = &str> {
        text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
    }
    let has = |word: &str| words(&card.model).any(|own| own.eq_ignore_ascii_case(word));
    wanted.is_none_or(|wanted| words(wanted).all(has))
}
