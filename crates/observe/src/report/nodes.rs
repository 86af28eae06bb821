//! Nodes and their cards.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use stowage_api::Profile;
use stowage_core::device::Grant;
use stowage_core::model::{Amount, Name};
use stowage_core::snapshot::{
    AssignmentState, CardView, DeviceState, NodeView, PodView, PublishedDevice, Snapshot,
};

use super::Usage;

/// One node, with the sums of its cards.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRow {
    /// The node's `metadata.name`.
    pub name: Name,
    /// What keeps pods off the node or off some of its cards, other than taints.
    pub problems: Vec<String>,
    /// The models of its cards. Where the node reports only a count, the resource's name stands in.
    pub models: Vec<Name>,
    /// The number of cards. A card counts as used if any slice of it is allocated.
    pub cards: Usage,
    /// Cards that nobody uses and that are open to pods.
    pub idle_cards: Amount,
    /// The memory of its registered cards, in MiB.
    #[serde(rename = "cardMemoryMiB")]
    pub card_memory: Usage,
    /// The compute of its registered cards, in the vendor's cores.
    pub card_cores: Usage,
    /// Requested and allocatable CPU, in millicores.
    pub cpu_millis: Usage,
    /// Requested and allocatable host memory, in bytes.
    pub memory_bytes: Usage,
    /// The number of pods, out of the most that the node allows.
    pub pods: Usage,
}

/// One card, with the slices that are allocated from it.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceRow {
    /// The name of the node that has the card.
    pub node: Name,
    /// The id under which the device plugin registered it, such as a GPU's UUID.
    pub id: Name,
    /// The card's index on its node, as the vendor's tools show it.
    pub index: u32,
    /// The model's name, as the device plugin registered it.
    pub model: Name,
    /// The id of the NUMA node that the card is attached to.
    pub numa: i32,
    /// `ready`, `unhealthy`, `cordoned` or `closed`.
    pub status: &'static str,
    /// What its node says is wrong with it.
    pub fault: Option<Name>,
    /// The card's memory, in MiB.
    #[serde(rename = "memoryMiB")]
    pub memory: Usage,
    /// The card's compute, in the vendor's cores.
    pub cores: Usage,
    /// How many containers share the card, out of the most that may.
    pub slots: Usage,
    /// The slices that are allocated from the card.
    pub slices: Vec<SliceRow>,
}

/// One container's part of one card.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SliceRow {
    /// The pod's namespace.
    pub namespace: Name,
    /// The pod's name.
    pub pod: Name,
    /// The pod's quota, or its namespace if it has none.
    pub team: Name,
    /// The container's position, init containers first.
    pub container: usize,
    /// The card's id.
    pub card: Name,
    /// The slice's memory, in MiB.
    #[serde(rename = "memoryMiB")]
    pub memory: u32,
    /// The slice's compute, in the vendor's cores.
    pub cores: u32,
}

impl SliceRow {
    pub(super) fn new(pod: &PodView, grant: &Grant) -> Self {
        Self {
            namespace: pod.key.namespace.clone(),
            pod: pod.key.name.clone(),
            team: pod.team().clone(),
            container: grant.container,
            card: grant.card.clone(),
            memory: grant.slice.memory,
            cores: grant.slice.cores,
        }
    }
}

impl NodeRow {
    pub(crate) fn new(view: &NodeView, profiles: &[Profile]) -> Self {
        let (node, requested) = (&view.report.node, &view.report.requested);
        let mut row = Self {
            name: node.name.clone(),
            problems: problems(view),
            cpu_millis: Usage::of(requested.cpu, node.allocatable.cpu),
            memory_bytes: Usage::of(requested.memory, node.allocatable.memory),
            pods: Usage::of(requested.pods, node.allocatable.pods),
            ..Self::default()
        };
        let is_open = !node.unschedulable && !view.pods.iter().any(|own| own.unaccounted);
        for own @ CardView { card, used, .. } in view.cards() {
            if !row.models.contains(&card.model) {
                row.models.push(card.model.clone());
            }
            row.cards += Usage::of(used.slots > 0, 1);
            row.idle_cards += Amount::from(is_open && used.slots == 0 && card_status(own) == READY);
            row.card_memory += Usage::of(used.memory, card.memory);
            row.card_cores += Usage::of(used.cores, card.cores);
        }
        for &(kind, used, total) in &view.report.counted {
            row.models.push(profiles[kind.0].resources.count.as_str().into());
            row.cards += Usage { used, total };
            row.idle_cards += if is_open { (total - used).max(0) } else { 0 };
        }
        // The partitions of one card are one card, which is in use if any of them is.
        let mut cards = BTreeMap::new();
        for PublishedDevice { device, state, .. } in
            view.report.published.iter().filter(|_| row.cards.total == 0)
        {
            let Some(model) = device.model().or(device.kind.map(|_| &device.pool.driver)) else {
                continue;
            };
            row.models.extend((!row.models.contains(model)).then(|| model.clone()));
            let (is_used, is_free) =
                cards.entry(device.card.as_ref().unwrap_or(&device.name)).or_insert((false, true));
            *is_used |= matches!(state, DeviceState::Shared | DeviceState::Allocated);
            *is_free &= *state == DeviceState::Free;
        }
        for (is_used, is_free) in cards.into_values() {
            row.cards += Usage::of(is_used, 1);
            row.idle_cards += Amount::from(is_open && is_free);
        }
        row
    }
}

const READY: &str = "ready";

/// Whether a card is `ready` for pods, or why not.
pub fn card_status(CardView { inventory, card, .. }: CardView<'_>) -> &'static str {
    match card {
        _ if !card.healthy => "unhealthy",
        _ if card.cordoned => "cordoned",
        _ if inventory.closed.is_some() => "closed",
        _ => READY,
    }
}

fn problems(view: &NodeView) -> Vec<String> {
    let node = &view.report.node;
    let mut problems = Vec::from_iter(node.unschedulable.then(|| "cordoned".to_owned()));
    for status in ["unhealthy", "cordoned"] {
        let cards = view.cards().filter(|card| card_status(*card) == status).count() as Amount;
        let noun = || format!("{status} card");
        problems.extend((cards > 0).then(|| stowage_api::wording::counted(cards, &noun())));
    }
    for own in view.pods.iter().filter(|own| own.state == AssignmentState::Active) {
        let fault = own.card_fault.as_ref().map(stowage_api::wording::card_fault);
        problems.extend(fault.filter(|fault| !problems.contains(fault)));
    }
    let closed = node.inventories.iter().filter_map(|inventory| inventory.closed.as_ref());
    problems.extend(closed.map(|why| format!("cards closed: {why}")));
    let unrecorded =
        view.pods.iter().find(|own| own.unaccounted && own.state != AssignmentState::Reserved);
    problems.extend(unrecorded.map(|own| format!("cards closed: {} has no record", own.pod.key)));
    problems
}

/// The nodes by name, with `gpu-9` before `gpu-10`.
pub fn sorted_nodes(snapshot: &Snapshot) -> Vec<Arc<NodeView>> {
    let mut nodes = snapshot.nodes.clone();
    nodes.sort_by(|a, b| by_name(a.name(), b.name()));
    nodes
}

fn by_name(a: &str, b: &str) -> Ordering {
    fn parts(name: &str) -> (&str, usize, &str) {
        let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        (stem, name.len(), name)
    }
    parts(a).cmp(&parts(b))
}

/// Every node, by name.
pub fn nodes(snapshot: &Snapshot, profiles: &[Profile]) -> Vec<NodeRow> {
    sorted_nodes(snapshot).iter().map(|node| NodeRow::new(node, profiles)).collect()
}

/// Every registered card, in order of node.
pub fn devices(snapshot: &Snapshot) -> Vec<DeviceRow> {
    let mut rows = Vec::new();
    for node in sorted_nodes(snapshot) {
        rows.extend(node.cards().map(|own @ CardView { card, used, .. }| DeviceRow {
            node: node.name().clone(),
            id: card.id.clone(),
            index: card.index,
            model: card.model.clone(),
            numa: card.numa,
            status: card_status(own),
            fault: card.outage.as_ref().and_then(|outage| outage.cause.clone()),
            memory: Usage::of(used.memory, card.memory),
            cores: Usage::of(used.cores, card.cores),
            slots: Usage::of(used.slots, card.slots),
            slices:
                own.slices().map(|(assigned, grant)| SliceRow::new(&assigned.pod, grant)).collect(),
        }));
    }
    rows
}
