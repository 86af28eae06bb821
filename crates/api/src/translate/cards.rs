//! A node's cards of one kind, from wherever its profile says that they are listed.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use stowage_core::device::{Card, Inventory, KindId, Outage, OutageKind};
use stowage_core::model::{Amount, Name};

use crate::objects::Node;
use crate::profile::{CapacitySource, ListFormat, Measure, Profile};
use crate::protocol::agent::{self, Mark};
use crate::protocol::register::{self, Dialect, MOST_CARDS};
use crate::protocol::{boolean, list, partitions};
use crate::quantity::{self, Quantity};
use crate::request::mebibytes;

/// In bytes, so that it fits into an event.
const LONGEST_FAULT: usize = 200;
/// The mode of cards on a node that does not offer its profile's soft mode.
const FIXED_SIZES: &str = "fixed-sizes";

/// `None` if the node does not list cards of this kind, so that its count is of entire devices.
pub(super) fn inventory(
    kind: KindId,
    profile: &Profile,
    node: &Node,
    warnings: &mut Vec<String>,
) -> Option<Inventory> {
    let (source, annotations) = (&profile.inventory, &node.metadata.annotations);
    let cards = match (&source.annotation, &source.capacity) {
        (Some(key), _) => listed(profile, annotations.get(key)?)
            .map_err(|cause| format!("{key} cannot be read: {cause}")),
        (None, capacity) => derived(profile, capacity.as_ref()?, node)?,
    };
    let mut inventory = Inventory { kind, ..Inventory::default() };
    match cards.and_then(|cards| named(profile, node, cards)) {
        Ok(cards) => inventory.cards = cards,
        Err(problem) => {
            inventory.closed = Some(problem.as_str().into());
            warnings.push(problem);
        }
    }
    let cordoned = source.cordon.as_ref().and_then(|key| annotations.get(key)).unwrap_or_default();
    let mode = profile.sizes.as_ref().and_then(|sizes| sizes.soft_mode.as_ref()).map(|soft| {
        let offered = annotations.get(&soft.node_annotation).and_then(boolean);
        Name::from(if offered.unwrap_or(soft.by_default) { &soft.name } else { FIXED_SIZES })
    });
    let faults = annotations.get(agent::FAULTS).and_then(|text| serde_json::from_str(text).ok());
    let (faults, drained) =
        (faults.unwrap_or_default(), annotations.get(agent::DRAIN).unwrap_or_default());
    for card in &mut inventory.cards {
        let is_drained = list(drained).any(|id| *id == *card.id);
        card.cordoned = is_drained || list(cordoned).any(|id| *id == *card.id);
        card.outage = outage(card, is_drained, &faults).map(Arc::new);
        if let Some(mode) = &mode {
            card.mode = mode.clone();
        }
        if source.fixed_cores {
            card.cores = profile.units.whole_cores;
        }
    }
    restrict_partitions(profile, &mut inventory, warnings);
    inventory.facts = profile.rules.facts(&node.metadata, warnings);
    let scores = profile.rules.pair_score.as_ref().map(|rule| &rule.annotation);
    if let Some((key, text)) = scores.and_then(|key| Some((key, annotations.get(key)?))) {
        match links(text, &inventory.cards) {
            Ok(links) => inventory.links = links,
            Err(cause) => warnings.push(format!("{key} cannot be read: {cause}")),
        }
    }

    let count = &profile.resources.count;
    let allocatable =
        node.status.allocatable.get(count).and_then(|n| quantity::amount(count, n).ok());
    if source.capacity.as_ref().is_some_and(|capacity| capacity.by == Measure::Count) {
        let cards = inventory.cards.len() as Amount;
        inventory.counted = Some(allocatable.unwrap_or(cards).min(cards) as u32);
    }
    let has_agent = mark_agent(profile, node, &mut inventory, warnings);
    // A kubelet that has not heard of the resource would start the pod without asking the agent.
    let allocatable = allocatable.or(has_agent.then_some(0));
    let allocatable = allocatable.filter(|_| source.closed_when_none_allocatable || has_agent);
    inventory.admitted_by_kubelet = allocatable.and_then(|count| count.try_into().ok());
    if allocatable == Some(0) {
        inventory.closed.get_or_insert_with(|| format!("the kubelet reports no {count}").into());
    }
    Some(inventory)
}

fn outage(card: &Card, is_drained: bool, faults: &HashMap<Name, String>) -> Option<Outage> {
    let cause = faults.get(&card.id).map(|text| &text[..text.floor_char_boundary(LONGEST_FAULT)]);
    let kind = match card.healthy {
        _ if is_drained => OutageKind::Drained,
        true => return None,
        false if cause.is_some_and(agent::needs_reset) => OutageKind::NeedsReset,
        false => OutageKind::Unhealthy,
    };
    Some(Outage { kind, cause: cause.map(Name::from) })
}

/// Notes whether our own agent serves the cards, and closes them if that cannot be told.
fn mark_agent(
    profile: &Profile,
    node: &Node,
    inventory: &mut Inventory,
    warnings: &mut Vec<String>,
) -> bool {
    match Mark::of(&node.metadata) {
        Ok(Some(mark)) if mark.resources.contains(&profile.resources.count) => {
            let others = inventory.facts.iter().map(|(key, value)| (key.clone(), value.clone()));
            inventory.facts = others.chain([(agent::MARK.into(), "".into())]).collect();
            return true;
        }
        Ok(_) => {}
        Err(problem) => {
            inventory.closed = Some(problem.as_str().into());
            warnings.push(problem);
        }
    }
    false
}

fn listed(profile: &Profile, text: &str) -> Result<Vec<Card>, String> {
    let source = &profile.inventory;
    if source.format == ListFormat::PartitionTable {
        return partitions::decode_table(text);
    }
    let dialect = Dialect { fields: &source.fields, details: &source.details };
    let mut cards: Vec<Card> = register::decode_in(dialect, text)?.iter().map(Card::from).collect();
    // Some register formats have no index.
    if cards.iter().all(|card| card.index == 0) {
        cards.iter_mut().zip(0..).for_each(|(card, position)| card.index = position);
    }
    Ok(cards)
}

fn derived(
    profile: &Profile,
    source: &CapacitySource,
    node: &Node,
) -> Option<Result<Vec<Card>, String>> {
    let (names, status) = (&profile.resources, &node.status);
    let total = |name: Option<&String>| {
        let text = status.capacity.get(name?).or_else(|| status.allocatable.get(name?))?;
        Quantity::parse(text).ok().filter(|total| total.millis > 0)
    };
    let whole = Amount::from(profile.units.whole_cores);
    let (count, cores, all_cores) = if source.by == Measure::Cores {
        let all = total(names.cores.as_ref())?.units();
        (quantity::ceil_div(all, whole), whole, all)
    } else {
        let count = total(Some(&names.count))?.units();
        let cores = if names.cores.is_some() {
            total(names.cores.as_ref())?.units() / count
        } else {
            whole
        };
        (count, cores, count.saturating_mul(cores))
    };
    let shared_out = |all| mebibytes(profile, all).saturating_mul(cores) / all_cores.max(1);
    let memory = total(names.memory.as_ref()).map_or(source.memory.into(), shared_out);
    let (Ok(memory), Ok(cores), true) =
        (i32::try_from(memory), i32::try_from(cores), count <= MOST_CARDS as Amount)
    else {
        return Some(Err(format!(
            "the capacity comes to {count} {} cards of {memory} MiB and {cores} cores, which no node has",
            profile.word
        )));
    };
    let (count, memory, cores) = (count as u32, memory as u32, cores as u32);
    let per_numa_node = count.div_ceil(source.numa_nodes.unwrap_or(1).max(1));
    let card = |index: u32| Card {
        index,
        slots: source.slots.unwrap_or(cores),
        memory,
        cores,
        numa: (index / per_numa_node) as i32,
        healthy: true,
        ..Card::default()
    };
    Some(Ok((0..count).map(card).collect()))
}

/// Gives ids and a model to cards that come without.
fn named(profile: &Profile, node: &Node, mut cards: Vec<Card>) -> Result<Vec<Card>, String> {
    let stem = profile.inventory.id_stem.as_deref().unwrap_or_default();
    if cards.first().is_some_and(|card| card.id.is_empty()) {
        let model = Name::from(profile.word.as_str());
        for card in &mut cards {
            card.id = format!("{}-{stem}-{}", node.metadata.name, card.index).into();
            card.model = model.clone();
        }
        let ids: Vec<&str> = cards.iter().map(|card| &*card.id).collect();
        register::check_ids(&ids)
            .map_err(|cause| format!("the list of {model} cards is unusable: {cause}"))?;
    }
    Ok(cards)
}

/// Keeps partition sizes only on the cards that are in a partitioned mode, and takes such a card
/// out of use if it lists none.
fn restrict_partitions(profile: &Profile, inventory: &mut Inventory, warnings: &mut Vec<String>) {
    let mut unlisted = Vec::new();
    for card in &mut inventory.cards {
        let rule = profile.rules.partitions.as_ref();
        let is_cut =
            rule.is_some_and(|rule| rule.mode.as_ref().is_none_or(|mode| **mode == *card.mode));
        if !is_cut {
            card.partitions = Default::default();
        } else if card.partitions.is_empty() {
            card.healthy = false;
            unlisted.push(card.mode.clone());
        }
    }
    let Some(mode) = unlisted.first() else { return };
    let problem = format!(
        "cards in {mode} mode list no partitions with their placements, which needs the device plugin of HAMi v2.10 or later"
    );
    if unlisted.len() == inventory.cards.len() {
        inventory.closed = Some(problem.as_str().into());
    }
    warnings.push(problem);
}

/// Reads `[{"uuid": id, "score": {id: number}}]`.
fn links(text: &str, cards: &[Card]) -> serde_json::Result<Vec<Vec<u32>>> {
    #[derive(Deserialize)]
    struct Row {
        uuid: Name,
        score: Option<HashMap<Name, i32>>,
    }
    let rows: Vec<Row> = serde_json::from_str(text)?;
    let row = |card: &Card| {
        let scores = rows.iter().find(|row| row.uuid == card.id).and_then(|row| row.score.as_ref());
        let score = |other: &Card| u32::try_from(*scores?.get(&other.id)?).ok();
        cards.iter().map(|other| score(other).unwrap_or(0)).collect()
    };
    Ok(cards.iter().map(row).collect())
}
