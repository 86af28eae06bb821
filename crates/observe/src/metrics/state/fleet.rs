//! Totals for each model of card: how full the fleet is, and how much of the rest can be used.

use std::collections::BTreeMap;

use stowage_core::device::{Catalog, Demand, Kind};
use stowage_core::model::{Amount, Name};
use stowage_core::snapshot::{CardView, NodeView};

use super::cards::bytes;
use super::writer::{GaugeWriter, Label};
use crate::Snapshot;

/// A node with less than this of CPU or of memory free is taken to start no further pod.
const LEAST_MILLICORES: Amount = 1000;
const LEAST_BYTES: Amount = 1 << 30;

#[derive(Default)]
struct Totals {
    cards: Cards,
    /// `None` for devices that nodes only count.
    memory: Option<Memory>,
}

#[derive(Default)]
struct Cards {
    idle: Amount,
    shared: Amount,
    full: Amount,
    unavailable: Amount,
}

/// The cards' memory in MiB, split so that the parts add up to the total.
#[derive(Default)]
struct Memory {
    allocated: u64,
    idle: u64,
    fragmented: u64,
    stranded: u64,
    unavailable: u64,
}

/// Why a card takes no new pods, whatever is free on it.
pub(super) fn unavailable_reason(node: &NodeView, view: CardView<'_>) -> Option<&'static str> {
    let is_of_its_kind = |demand: &Demand| demand.kind == view.inventory.kind;
    let mut unaccounted = node.pods.iter().filter(|assigned| assigned.unaccounted);
    if !view.card.healthy {
        Some("unhealthy")
    } else if view.card.cordoned || node.report.node.unschedulable {
        Some("cordoned")
    } else if view.inventory.closed.is_some() {
        Some("closed")
    } else if unaccounted.any(|assigned| assigned.pod.shape().devices.iter().any(is_of_its_kind)) {
        Some("unaccounted")
    } else {
        None
    }
}

fn can_take_a_pod(node: &NodeView) -> bool {
    let (all, taken) = (&node.report.node.allocatable, &node.report.requested);
    all.cpu - taken.cpu >= LEAST_MILLICORES
        && all.memory - taken.memory >= LEAST_BYTES
        && all.pods > taken.pods
}

fn is_full(kind: &Kind, CardView { card, used, .. }: CardView<'_>) -> bool {
    let is_out_of = |used: u64, all: u32| all > 0 && used >= all.into();
    is_out_of(used.slots, card.slots)
        || (kind.checks.memory && is_out_of(used.memory, card.memory))
        || (kind.checks.exclusive && is_out_of(used.cores, card.cores))
}

impl Totals {
    fn add(&mut self, node: &NodeView, view: CardView<'_>, kind: &Kind) {
        let (cards, memory) = (&mut self.cards, self.memory.get_or_insert_default());
        let (is_idle, is_reachable) = (view.used.slots == 0, can_take_a_pod(node));
        let (count, free) = match (is_idle, is_reachable) {
            _ if unavailable_reason(node, view).is_some() => {
                (&mut cards.unavailable, &mut memory.unavailable)
            }
            _ if is_full(kind, view) => (&mut cards.full, &mut memory.stranded),
            (true, true) => (&mut cards.idle, &mut memory.idle),
            (true, false) => (&mut cards.idle, &mut memory.stranded),
            (false, true) => (&mut cards.shared, &mut memory.fragmented),
            (false, false) => (&mut cards.shared, &mut memory.stranded),
        };
        *count += 1;
        *free += u64::from(view.card.memory).saturating_sub(view.used.memory);
        memory.allocated += view.used.memory;
    }
}

fn totals<'a>(snapshot: &'a Snapshot, catalog: &'a Catalog) -> BTreeMap<&'a Name, Totals> {
    let mut totals: BTreeMap<&Name, Totals> = BTreeMap::new();
    for node in &snapshot.nodes {
        for view in node.cards() {
            let kind = &catalog[view.inventory.kind];
            totals.entry(&view.card.model).or_default().add(node, view, kind);
        }
        for &(kind, held, all) in &node.report.counted {
            let cards = &mut totals.entry(&catalog[kind].count_resource).or_default().cards;
            if node.report.node.unschedulable {
                cards.unavailable += all;
            } else {
                cards.full += held.min(all);
                cards.idle += (all - held).max(0);
            }
        }
    }
    totals
}

fn labels<'a>(model: &'a Name, state: &'a &str) -> [Label<'a>; 2] {
    [("device_type", model), ("state", state)]
}

pub(super) fn write(writer: &mut GaugeWriter, snapshot: &Snapshot, catalog: &Catalog) {
    let totals = totals(snapshot, catalog);
    writer.begin("stowage_devices", "Cards, by how much of them is held");
    for (model, Totals { cards, .. }) in &totals {
        let Cards { idle, shared, full, unavailable } = cards;
        let states =
            [("idle", idle), ("shared", shared), ("full", full), ("unavailable", unavailable)];
        states.iter().for_each(|(state, count)| writer.add(labels(model, state), count));
    }

    let memories = totals.iter().filter_map(|(model, all)| Some((*model, all.memory.as_ref()?)));
    writer.begin("stowage_device_memory_bytes", "Card memory, by what it can be used for");
    for (model, memory) in memories.clone() {
        for (state, mebibytes) in [
            ("allocated", memory.allocated),
            ("idle", memory.idle),
            ("fragmented", memory.fragmented),
            ("stranded", memory.stranded),
            ("unavailable", memory.unavailable),
        ] {
            writer.add(labels(model, &state), bytes(mebibytes));
        }
    }

    let help = "The part of the free card memory that a pod for a whole card cannot have";
    writer.begin("stowage_fragmentation_ratio", help);
    for (model, memory) in memories {
        let scraps = memory.fragmented + memory.stranded;
        let label: Label<'_> = ("device_type", model);
        writer.add([label], scraps as f64 / (scraps + memory.idle).max(1) as f64);
    }
}
