//! What a new pod could get of a node's cards, however the node reports them.

use std::collections::BTreeMap;

use stowage_api::Profile;
use stowage_core::device::KindId;
use stowage_core::model::{Amount, Name};
use stowage_core::snapshot::{AssignmentState, CardView, DeviceState, NodeView, PublishedDevice};

use super::problems::is_open;
use super::{Usage, card_status};

/// One card, or several of a node that only counts them.
pub(crate) struct Supply {
    pub model: Name,
    pub cards: Usage,
    pub availability: Availability,
    /// The largest slice that one of them could give.
    pub room: Option<Room>,
    /// In MiB. Zero unless a device plugin lists the card.
    pub memory: Usage,
    pub cores: Usage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Availability {
    Idle,
    PartlyFree,
    /// Allocated, or reserved for a pod.
    Full,
    /// The card or its node has a problem that keeps new pods away.
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Room {
    /// In MiB.
    pub memory: Amount,
    /// `None` if the card has no such limit.
    pub cores: Option<Amount>,
}

pub(crate) fn supplies(view: &NodeView, profiles: &[Profile]) -> Vec<Supply> {
    let mut all = Vec::from_iter(view.cards().map(listed));
    all.extend(view.report.counted.iter().flat_map(|own| counted(view, profiles, *own)));
    // A node with both a device plugin and a DRA driver reports the same cards twice.
    if all.is_empty() {
        all = published(view);
    }
    let (is_open, most_pods) = (is_open(view), view.report.node.allocatable.pods);
    let has_all_its_pods = most_pods > 0 && view.report.requested.pods >= most_pods;
    for own in all
        .iter_mut()
        .filter(|own| own.availability != Availability::Closed && (!is_open || has_all_its_pods))
    {
        (own.availability, own.room) =
            (if is_open { Availability::Full } else { Availability::Closed }, None);
    }
    all
}

pub(crate) fn listed(own @ CardView { card, used, .. }: CardView<'_>) -> Supply {
    let taken = used.plus(own.reserved());
    let left = |total: u32, taken: u64| Amount::from(total) - Amount::from(taken);
    let room = Room {
        memory: left(card.memory, taken.memory),
        cores: (card.cores > 0).then(|| left(card.cores, taken.cores)),
    };
    let has_room = taken.slots < card.slots.into()
        && room.memory > 0
        && room.cores.is_none_or(|cores| cores > 0);
    let availability = match taken.slots {
        _ if card_status(own) != "ready" => Availability::Closed,
        0 => Availability::Idle,
        _ if has_room => Availability::PartlyFree,
        _ => Availability::Full,
    };
    Supply {
        model: card.model.clone(),
        cards: Usage::of(used.slots > 0, 1),
        availability,
        room: (has_room && availability != Availability::Closed).then_some(room),
        memory: Usage::of(used.memory, card.memory),
        cores: Usage::of(used.cores, card.cores),
    }
}

fn unlisted(model: &Name, cards: Usage, availability: Availability, room: Option<Room>) -> Supply {
    Supply {
        model: model.clone(),
        cards,
        availability,
        room,
        memory: Usage::default(),
        cores: Usage::default(),
    }
}

fn counted(
    view: &NodeView,
    profiles: &[Profile],
    (kind, used, total): (KindId, Amount, Amount),
) -> impl Iterator<Item = Supply> + use<> {
    let facts = view.report.node.counted_cards.iter().find(|own| own.kind == kind);
    let model = facts
        .and_then(|own| own.model.clone())
        .unwrap_or_else(|| profiles[kind.0].resources.count.as_str().into());
    let reserved = view.pods.iter().filter(|own| own.state == AssignmentState::Reserved);
    let demands = reserved.flat_map(|own| &own.pod.shape().devices).filter(|own| own.kind == kind);
    let idle = (total - used - demands.map(|own| Amount::from(own.count)).sum::<Amount>()).max(0);
    let parts = [
        (Usage { used, total: total - idle }, Availability::Full),
        (Usage::of(0, idle), Availability::Idle),
        (Usage::of(0, facts.map_or(0, |own| own.unhealthy)), Availability::Closed),
    ];
    parts
        .into_iter()
        .filter(|(cards, _)| *cards != Usage::default())
        .map(move |(cards, availability)| unlisted(&model, cards, availability, None))
}

/// The partitions of one card are one card, which is in use if any of them is.
fn published(view: &NodeView) -> Vec<Supply> {
    let mut cards = BTreeMap::<_, (&Name, Vec<&PublishedDevice>)>::new();
    for own @ PublishedDevice { device, .. } in &view.report.published {
        if let Some(model) = device.model().or(device.kind.map(|_| &device.pool.driver)) {
            cards
                .entry(device.card.as_ref().unwrap_or(&device.name))
                .or_insert((model, Vec::new()))
                .1
                .push(own);
        }
    }
    let supply = |(model, parts): (&Name, Vec<&PublishedDevice>)| {
        let has = |state| parts.iter().any(|own| own.state == state);
        let is_used = has(DeviceState::Shared) || has(DeviceState::Allocated);
        let room = parts.iter().filter_map(|own| room_on_device(own)).max();
        let availability = if parts.iter().all(|own| own.state == DeviceState::Free) {
            Availability::Idle
        } else if room.is_some() || has(DeviceState::Free) {
            Availability::PartlyFree
        } else if is_used {
            Availability::Full
        } else {
            Availability::Closed
        };
        unlisted(model, Usage::of(is_used, 1), availability, room)
    };
    cards.into_values().map(supply).collect()
}

fn room_on_device(PublishedDevice { device, state, used }: &PublishedDevice) -> Option<Room> {
    matches!(state, DeviceState::Free | DeviceState::Shared).then_some(())?;
    let left = |name: &str| {
        let (capacity, used) =
            device.capacities.iter().zip(used).find(|(own, _)| *own.name == *name)?;
        Some((capacity.total - used) / 1000)
    };
    let room = Room { memory: left("memory")? >> 20, cores: left("cores") };
    (room.memory > 0 && room.cores != Some(0)).then_some(room)
}
