//! Measures pods and nodes in the resources that quotas name.

use crate::device::{
    Ask, Card, CardUse, Catalog, Demand, Grant, KindId, Memory, Slice, Take, Takes, peak,
};
use crate::holder::{Charge, Holder};
use crate::model::{Amount, CountedCards, Name, Node, Shape};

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
        /// Count only the cards of this model.
        model: Option<ModelFilter>,
    },
}

/// The model in a resource name such as `nvidia.com/gpu.H100`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelFilter {
    /// The words that a card's model must have.
    pub words: Name,
    /// The whole name. Device plugins also offer resources with such names, `nvidia.com/gpu.shared`
    /// for one, and requests for those count too.
    pub resource: Name,
}

/// Why a quota cannot tell what a pod would cost, and so cannot enforce its cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unmeasurable {
    /// The pod asks for a slice without stating its cores, which would leave it without a limit.
    CoresNotStated,
    /// The node only counts its cards, and its labels do not give their memory or their model.
    CardsNotDescribed,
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
            let cards = described(node, *kind);
            let on_these = Self::Device { kind: *kind, measure: *measure, model: None };
            let given = on_these.estimate(shape, cards.memory.unwrap_or(0));
            let applies = is_model(cards.model.as_deref().unwrap_or_default(), model.as_ref());
            return requested_by_name(shape, model.as_ref()) + if applies { given } else { 0 };
        };
        // The kubelet's count holds even for a pod whose cards are not known.
        if *measure == Measure::Count && model.is_none() {
            return self.estimate(shape, 0);
        }
        let card = |charge: &Charge| &inventory.cards[charge.card];
        let counted = charges.iter().filter(|charge| {
            charge.inventory == position && is_model(&card(charge).model, model.as_ref())
        });
        let given = counted.map(|charge| measure.of(charge.amount, card(charge).memory));
        requested_by_name(shape, model.as_ref()) + given.sum::<Amount>()
    }

    /// Why [`Self::cost`] would understate what the pod takes, if it would.
    pub(crate) fn unmeasurable(
        &self,
        shape: &Shape,
        node: &Node,
        charges: &[Charge],
    ) -> Option<Unmeasurable> {
        let Self::Device { kind, measure, model } = self else { return None };
        shape.devices.iter().find(|demand| demand.kind == *kind)?;
        let Some((position, inventory)) = node.inventory(*kind) else {
            let cards = described(node, *kind);
            let is_unknown = match &cards.model {
                None if model.is_some() => true,
                Some(own) if !is_model(own, model.as_ref()) => false,
                _ => *measure == Measure::Memory && cards.memory.is_none(),
            };
            return is_unknown.then_some(Unmeasurable::CardsNotDescribed);
        };
        let is_unlimited = |charge: &Charge| {
            charge.inventory == position
                && charge.amount.cores == 0
                && is_model(&inventory.cards[charge.card].model, model.as_ref())
        };
        (*measure == Measure::Cores && charges.iter().any(is_unlimited))
            .then_some(Unmeasurable::CoresNotStated)
    }

    /// The kind of device that it measures, if any.
    pub(crate) fn kind(&self) -> Option<KindId> {
        if let Self::Device { kind, .. } = self { Some(*kind) } else { None }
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
            Self::Device { model: model @ Some(_), .. } => requested_by_name(shape, model.as_ref()),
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
            Self::Device { kind, model, .. } => {
                shape.devices.iter().any(|demand| demand.kind == *kind)
                    || requested_by_name(shape, model.as_ref()) > 0
            }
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
        let by_name = model.map_or(0, |model| node.allocatable.get(&model.resource));
        if let Some((_, inventory)) = node.inventory(id) {
            let cards =
                inventory.cards.iter().filter(|card| card.healthy && is_model(&card.model, model));
            let all =
                |card: &Card| Slice { slots: 1, memory: card.memory, cores: card.cores, marks: 0 };
            let amounts = cards.map(|card| measure.of(all(card).into(), card.memory));
            return by_name + amounts.sum::<Amount>();
        }
        let cards = described(node, id);
        if !is_model(cards.model.as_deref().unwrap_or_default(), model) {
            return by_name;
        }
        let memory = cards.memory.unwrap_or(u32::from(measure == Measure::MemoryPercent));
        let each = Slice { slots: 1, memory, cores: catalog[id].whole_cores, marks: 0 };
        let count = node.allocatable.get(&catalog[id].count_resource);
        by_name + count * measure.of(each.into(), memory)
    }
}

fn described(node: &Node, kind: KindId) -> CountedCards {
    node.counted_cards.iter().find(|cards| cards.kind == kind).cloned().unwrap_or_default()
}

fn requested_by_name(shape: &Shape, model: Option<&ModelFilter>) -> Amount {
    model.map_or(0, |model| shape.requests.get(&model.resource))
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
fn is_model(model: &str, wanted: Option<&ModelFilter>) -> bool {
    fn words(text: &str) -> impl Iterator<Item = &str> {
        text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
    }
    let has = |word: &str| words(model).any(|own| own.eq_ignore_ascii_case(word));
    wanted.is_none_or(|wanted| words(&wanted.words).all(has))
}
