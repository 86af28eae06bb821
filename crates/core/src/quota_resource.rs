//! Measures pods and nodes in the resources that quotas name.

use crate::device::{
    Ask, Card, CardSize, CardUse, Catalog, Demand, Grant, KindId, Memory, Role, Slice, Take, Takes,
    WHOLE_CARD, peak,
};
use crate::dra::UsedDevice;
use crate::holder::{Charge, Holder};
use crate::model::{
    Alternative, Amount, ClaimDemand, CountedCards, DeviceClass, DeviceRequest, Name, Node,
    Resources, Shape,
};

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
    /// By the devices that the pod's ResourceClaims were given through one DeviceClass.
    Claimed {
        /// The name of the class.
        class: Name,
        /// The capacity that is summed. With `None`, each device or share of one counts as one.
        capacity: Option<Name>,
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
    /// Thousandths of a card. A slice counts for its fraction.
    Cards,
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
    /// What `used` comes to on a card of this size.
    fn of(self, used: CardUse, card: CardSize) -> Amount {
        match self {
            Self::Cards => card.fraction(used),
            Self::Count => used.slots.into(),
            Self::Memory => used.memory.into(),
            Self::MemoryPercent => (100 * used.memory).div_ceil(card.memory.max(1).into()).into(),
            Self::Cores => used.cores.into(),
        }
    }
}

impl QuotaResource {
    /// Whether its amounts are thousandths of a card.
    pub fn is_in_thousandths(&self) -> bool {
        matches!(self, Self::Device { measure: Measure::Cards, .. })
    }

    /// What devices cost that claims have been given.
    pub(crate) fn cost_of_claims(&self, devices: &[UsedDevice<'_>]) -> Amount {
        devices.iter().filter_map(|used| self.cost_of_device(used)).sum()
    }

    fn cost_of_device(&self, used: &UsedDevice<'_>) -> Option<Amount> {
        let (kind, measure, model) = match self {
            Self::Claimed { class, capacity } if *class == used.class.name => {
                return Some(
                    capacity.as_ref().map_or(1, |name| whole_units(used.capacity(name).0)),
                );
            }
            Self::Device { kind, measure, model } => (kind, measure, model),
            _ => return None,
        };
        let own_model = used.device.and_then(|device| device.model()).map_or("", |own| own);
        let own_kind = used.device.map_or(used.class.kind, |device| device.kind);
        if own_kind.or(used.class.stands_in_for) != Some(*kind)
            || !is_model(own_model, model.as_ref())
        {
            return None;
        }
        let percent =
            |(taken, all): (Amount, Amount)| (all > 0).then(|| (100 * taken + all - 1) / all);
        Some(match measure {
            Measure::Cards => fraction_of_device(used),
            Measure::Count => 1,
            Measure::Memory => whole_units(used.capacity("memory").0) >> 20,
            Measure::MemoryPercent => percent(used.capacity("memory")).unwrap_or(100),
            Measure::Cores => {
                percent(used.capacity("cores")).or(percent(used.capacity("memory"))).unwrap_or(100)
            }
        })
    }

    /// The least that a pod's claims can cost. One that it shares may have been paid for already.
    fn least_of_claims(&self, shape: &Shape) -> Amount {
        let of_alternative = |claim: &ClaimDemand, own: &Alternative| {
            let asked = |name: &str| {
                own.capacities.iter().find(|it| *it.0 == *name).map_or(0, |it| whole_units(it.1))
            };
            let each = match self {
                _ if own.admin_access
                    || !claim.class_of(own).is_some_and(|class| self.covers(class)) =>
                {
                    0
                }
                Self::Claimed { capacity, .. } => capacity.as_deref().map_or(1, asked),
                Self::Device { measure: Measure::Cards, model: None, .. }
                    if own.capacities.is_empty() =>
                {
                    WHOLE_CARD
                }
                Self::Device { measure: Measure::Cards | Measure::Count, model: None, .. } => 1,
                Self::Device { measure: Measure::Memory, model: None, .. } => asked("memory") >> 20,
                _ => 0,
            };
            each * Amount::from(own.count.unwrap_or(1))
        };
        let of_claim = |claim: &ClaimDemand| -> Amount {
            let least = |own: &DeviceRequest| {
                own.alternatives.iter().map(|it| of_alternative(claim, it)).min()
            };
            claim
                .spec
                .requests
                .iter()
                .filter(|own| own.instead_of.is_none())
                .filter_map(least)
                .sum()
        };
        shape.claims.iter().filter(|claim| claim.shared.is_none()).map(of_claim).sum()
    }

    /// Whether the pod's claims could cost more than [`Self::estimate`] says.
    pub(crate) fn is_known_only_once_allocated(&self, shape: &Shape) -> bool {
        let is_count = matches!(
            self,
            Self::Claimed { capacity: None, .. }
                | Self::Device { measure: Measure::Count, model: None, .. }
        );
        let is_exact = |claim: &ClaimDemand| {
            let is_one_count = |own: &DeviceRequest| {
                own.instead_of.is_none()
                    && matches!(&own.alternatives[..], [only] if only.count.is_some())
            };
            let is_whole =
                matches!(self, Self::Device { measure: Measure::Cards, model: None, .. })
                    && claim.spec.alternatives().all(|own| own.capacities.is_empty());
            (is_count || is_whole)
                && claim.shared.is_none()
                && claim.spec.requests.iter().all(is_one_count)
        };
        let is_measured =
            |claim: &&ClaimDemand| claim.classes.iter().any(|class| self.covers(class));
        !shape.claims.iter().filter(is_measured).all(is_exact)
    }

    /// Whether it is known to measure the devices of this class.
    pub(crate) fn covers(&self, class: &DeviceClass) -> bool {
        match self {
            Self::Plain(_) => false,
            Self::Device { kind, .. } => class.kind.or(class.stands_in_for) == Some(*kind),
            Self::Claimed { class: name, .. } => *name == class.name,
        }
    }

    /// What a pod costs, without its claims, when it has `charges` on `node`.
    pub(crate) fn cost(&self, shape: &Shape, node: &Node, charges: &[Charge]) -> Amount {
        let Self::Device { kind, measure, model } = self else { return self.asked(shape, 0) };
        if is_claimed_instead(shape, node, *kind) {
            return self.requested_by_name(shape);
        }
        let Some((position, inventory)) = node.inventory(*kind) else {
            let cards = described(node, *kind);
            let on_these = Self::Device { kind: *kind, measure: *measure, model: None };
            let given = on_these.asked(shape, cards.memory.unwrap_or(0));
            let applies = is_model(cards.model.as_deref().unwrap_or_default(), model.as_ref());
            return self.requested_by_name(shape) + if applies { given } else { 0 };
        };
        // The kubelet's count holds even for a pod whose cards are not known.
        let is_whole = || shape.devices.iter().any(|own| own.kind == *kind && own.whole);
        if model.is_none()
            && (*measure == Measure::Count || (*measure == Measure::Cards && is_whole()))
        {
            return self.asked(shape, 0);
        }
        let card = |charge: &Charge| &inventory.cards[charge.card];
        let counted = charges.iter().filter(|charge| {
            charge.inventory == position && is_model(&card(charge).model, model.as_ref())
        });
        let given = counted.map(|charge| measure.of(charge.amount, card(charge).size()));
        self.requested_by_name(shape) + given.sum::<Amount>()
    }

    /// Why [`Self::cost`] would understate what the pod takes, if it would.
    pub(crate) fn unmeasurable(
        &self,
        shape: &Shape,
        node: &Node,
        charges: &[Charge],
    ) -> Option<Unmeasurable> {
        let Self::Device { kind, measure, model } = self else { return None };
        shape
            .devices
            .iter()
            .find(|demand| demand.kind == *kind && !is_claimed_instead(shape, node, *kind))?;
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
        let lost = holder
            .grants
            .iter()
            .filter(is_lost)
            .map(|grant| measure.of(grant.slice.into(), CardSize::default()));
        if cards.is_some() { cost + lost.sum::<Amount>() } else { cost.max(lost.sum()) }
    }

    /// What a pod would cost on cards of `card_memory` MiB. With zero, the least that it can cost.
    pub(crate) fn estimate(&self, shape: &Shape, card_memory: u32) -> Amount {
        self.asked(shape, card_memory) + self.least_of_claims(shape)
    }

    /// For a count of cards: the least and the most that a pod can cost, on cards between these sizes.
    pub(crate) fn range_of_cards(
        &self,
        shape: &Shape,
        [smallest, largest]: [CardSize; 2],
    ) -> Option<[Amount; 2]> {
        let Self::Device { kind, measure: Measure::Cards, model: None } = self else { return None };
        let demand = shape.devices.iter().find(|demand| demand.kind == *kind);
        let claims = self.least_of_claims(shape);
        // A claim for a share is taken to want whole devices, as nothing is known of their size here.
        let devices = Self::Device { kind: *kind, measure: Measure::Count, model: None }
            .least_of_claims(shape);
        Some([
            claims + demand.map_or(0, |own| least_fraction(own, largest)),
            WHOLE_CARD * devices + demand.map_or(0, |own| greatest_fraction(own, smallest)),
        ])
    }

    /// What the pod asks for of the extended resource that has this very name.
    fn requested_by_name(&self, shape: &Shape) -> Amount {
        self.named_amount(&shape.requests)
    }

    fn named_amount(&self, resources: &Resources) -> Amount {
        let Self::Device { model: Some(model), .. } = self else { return 0 };
        resources.get(&model.resource) * if self.is_in_thousandths() { WHOLE_CARD } else { 1 }
    }

    fn asked(&self, shape: &Shape, card_memory: u32) -> Amount {
        match self {
            Self::Plain(name) => shape.requests.get(name),
            Self::Claimed { .. } => 0,
            Self::Device { model: Some(_), .. } => self.requested_by_name(shape),
            Self::Device { kind, measure, model: None } => {
                let demand = shape.devices.iter().find(|demand| demand.kind == *kind);
                demand.map_or(0, |demand| match measure {
                    Measure::Cards => least_fraction(demand, CardSize::default()),
                    Measure::Count => demand.count.into(),
                    Measure::MemoryPercent => percent_asked(demand, card_memory),
                    _ => measure.of(total_asked(demand, card_memory), CardSize::default()),
                })
            }
        }
    }

    /// Whether the pod could cost anything at all.
    pub(crate) fn applies_to(&self, shape: &Shape) -> bool {
        let mut classes = shape.claims.iter().flat_map(|claim| &claim.classes);
        classes.any(|class| self.covers(class))
            || match self {
                Self::Plain(name) => shape.requests.get(name) > 0,
                Self::Claimed { .. } => false,
                Self::Device { kind, .. } => {
                    shape.devices.iter().any(|demand| demand.kind == *kind)
                        || self.requested_by_name(shape) > 0
                }
            }
    }

    /// Whether it counts each slice as one, and the pod asks for slices.
    pub(crate) fn counts_slices_of(&self, shape: &Shape) -> bool {
        let mut alternatives = shape.claims.iter().flat_map(|claim| claim.spec.alternatives());
        let claims_shares = alternatives.any(|own| !own.capacities.is_empty());
        match self {
            Self::Device { kind, measure: Measure::Count, .. } => {
                claims_shares
                    || shape.devices.iter().any(|demand| demand.kind == *kind && !demand.whole)
            }
            resource => claims_shares && matches!(resource, Self::Claimed { capacity: None, .. }),
        }
    }

    /// How much `node` has, without what DRA drivers publish.
    pub(crate) fn capacity(&self, node: &Node, catalog: &Catalog) -> Amount {
        let (id, measure, model) = match self {
            Self::Plain(name) => return node.allocatable.get(name),
            Self::Claimed { .. } => return 0,
            Self::Device { kind, measure, model } => (*kind, *measure, model.as_ref()),
        };
        let by_name = self.named_amount(&node.allocatable);
        if let Some((_, inventory)) = node.inventory(id) {
            let cards =
                inventory.cards.iter().filter(|card| card.healthy && is_model(&card.model, model));
            let all =
                |card: &Card| Slice { slots: 1, memory: card.memory, cores: card.cores, marks: 0 };
            let amounts = cards.map(|card| measure.of(all(card).into(), card.size()));
            return by_name + amounts.sum::<Amount>();
        }
        let cards = described(node, id);
        if !is_model(cards.model.as_deref().unwrap_or_default(), model) {
            return by_name;
        }
        let memory = cards.memory.unwrap_or(u32::from(measure == Measure::MemoryPercent));
        let each = Slice { slots: 1, memory, cores: catalog[id].whole_cores, marks: 0 };
        let count = node.allocatable.get(&catalog[id].count_resource);
        by_name + count * measure.of(each.into(), CardSize { slots: 1, memory, cores: each.cores })
    }
}

/// Whether the pod gets its cards of this kind through a claim, which is then what it is charged for.
fn is_claimed_instead(shape: &Shape, node: &Node, kind: KindId) -> bool {
    let claims = shape.claims.iter().filter(|own| own.spec.is_for_extended_resources);
    let classes = claims.flat_map(|own| &own.classes).filter(|own| own.stands_in_for == Some(kind));
    classes
        .filter_map(|own| own.extended_resource.as_ref())
        .any(|name| node.allocatable.get(name) == 0)
}

fn whole_units(thousandths: Amount) -> Amount {
    (thousandths + 999) / 1000
}

fn described(node: &Node, kind: KindId) -> CountedCards {
    node.counted_cards.iter().find(|cards| cards.kind == kind).cloned().unwrap_or_default()
}

/// The thousandths of a published device that a claim has.
pub(crate) fn fraction_of_device(used: &UsedDevice<'_>) -> Amount {
    let part = |name| {
        let (taken, all) = used.capacity(name);
        (WHOLE_CARD * taken).checked_div(all)
    };
    part("memory").max(part("cores")).unwrap_or(WHOLE_CARD).clamp(1, WHOLE_CARD)
}

/// The least that the demand can come to in thousandths, if no card is larger than `largest`.
///
/// Slices of several containers can share a card, and then only the sums of each part count.
fn least_fraction(demand: &Demand, largest: CardSize) -> Amount {
    if demand.whole {
        return WHOLE_CARD * Amount::from(demand.count);
    }
    let is_lasting = |ask: &&Ask| ask.role == Role::Lasting;
    let one = |ask: &Ask| Amount::from(ask.count) * fraction_asked(ask, largest);
    demand.asks.iter().filter(is_lasting).map(one).max().unwrap_or(0).max(1)
}

/// The most that it can come to, if no card is smaller than `smallest`.
fn greatest_fraction(demand: &Demand, smallest: CardSize) -> Amount {
    if demand.whole {
        return WHOLE_CARD * Amount::from(demand.count);
    }
    let each =
        demand.asks.iter().map(|ask| Amount::from(ask.count) * fraction_asked(ask, smallest));
    // Slices that share a card are rounded together, which can add one for each but the first.
    each.sum::<Amount>() + demand.asks.len().saturating_sub(1) as Amount
}

/// One slice on a card of this size. What is not known of the card counts for nothing.
fn fraction_asked(ask: &Ask, card: CardSize) -> Amount {
    match (ask.memory, card.memory) {
        (Memory::Percent(percent), 0) => WHOLE_CARD * Amount::from(percent.min(100)) / 100,
        (Memory::Mib(_), 0) => 1,
        (memory, size) => {
            let slice = Slice { slots: 1, memory: memory.on(size), cores: ask.cores, marks: 0 };
            card.fraction(slice.into())
        }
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
fn is_model(model: &str, wanted: Option<&ModelFilter>) -> bool {
    fn words(text: &str) -> impl Iterator<Item = &str> {
        text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
    }
    let has = |word: &str| words(model).any(|own| own.eq_ignore_ascii_case(word));
    wanted.is_none_or(|wanted| words(&wanted.words).all(has))
}
