//! Nodes and their cards.

use std::cmp::Ordering;
use std::sync::Arc;

use serde::Serialize;
use stowage_api::Profile;
use stowage_core::device::Grant;
use stowage_core::model::{Amount, Name};
use stowage_core::snapshot::{CardView, NodeView, PodView, Snapshot};

use super::Usage;
use super::problems::{Problem, problems};
use super::supply::{Availability, Supply, supplies};

/// One node, with the sums of its cards.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRow {
    /// The node's `metadata.name`.
    pub name: Name,
    /// What is wrong with the node or with some of its cards.
    pub problems: Vec<String>,
    /// The models of its cards. Where neither the node's plugin nor its labels name one, the resource's name stands in.
    pub models: Vec<Name>,
    /// The number of cards. A card counts as used if any slice of it is allocated.
    pub cards: Usage,
    /// Cards that nobody uses or has reserved, and that are open to pods.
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
    pub(crate) fn new(view: &NodeView, supplies: &[Supply], problems: &[Problem]) -> Self {
        let (node, requested) = (&view.report.node, &view.report.requested);
        let mut row = Self {
            name: node.name.clone(),
            problems: problems.iter().map(|own| own.text.clone()).collect(),
            cpu_millis: Usage::of(requested.cpu, node.allocatable.cpu),
            memory_bytes: Usage::of(requested.memory, node.allocatable.memory),
            pods: Usage::of(requested.pods, node.allocatable.pods),
            ..Self::default()
        };
        for own in supplies {
            if !row.models.contains(&own.model) {
                row.models.push(own.model.clone());
            }
            row.cards += own.cards;
            row.idle_cards +=
                if own.availability == Availability::Idle { own.cards.total } else { 0 };
            row.card_memory += own.memory;
            row.card_cores += own.cores;
        }
        row
    }
}

/// Whether a card is `ready` for pods, or why not.
pub fn card_status(CardView { inventory, card, .. }: CardView<'_>) -> &'static str {
    match card {
        _ if !card.healthy => "unhealthy",
        _ if card.cordoned => "cordoned",
        _ if inventory.closed.is_some() => "closed",
        _ => "ready",
    }
}

/// The nodes by name, with `gpu-9` before `gpu-10`.
pub fn sorted_nodes(snapshot: &Snapshot) -> Vec<Arc<NodeView>> {
    let mut nodes = snapshot.nodes.clone();
    nodes.sort_by(|a, b| by_name(a.name(), b.name()));
    nodes
}

pub(crate) fn by_name(a: &str, b: &str) -> Ordering {
    fn parts(name: &str) -> (&str, usize, &str) {
        let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        (stem, name.len(), name)
    }
    parts(a).cmp(&parts(b))
}

/// Every node, by name.
pub fn nodes(snapshot: &Snapshot, profiles: &[Profile]) -> Vec<NodeRow> {
    sorted_nodes(snapshot)
        .iter()
        .map(|node| NodeRow::new(node, &supplies(node, profiles), &problems(node)))
        .collect()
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
