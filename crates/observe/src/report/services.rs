//! The rows of `stowage top services`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use stowage_core::model::Name;
use stowage_core::snapshot::{AssignedPod, AssignmentState, NodeView, Snapshot};

const ZONE: &str = "topology.kubernetes.io/zone";

/// One Deployment, StatefulSet, ReplicaSet or LeaderWorkerSet that has devices.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceRow {
    /// The namespace of its pods.
    pub namespace: String,
    /// Such as `Deployment`.
    pub kind: String,
    /// The workload's name.
    pub name: String,
    /// How many replicas have all their pods on nodes, and on cards that are in service.
    pub replicas: usize,
    /// How many pods have no node.
    pub waiting: usize,
    /// How many pods are on a card that is out of service.
    pub on_failed_cards: usize,
    /// The cards of those replicas, as `NODE/CARD`. Cards that nodes only count are missing.
    pub cards: BTreeSet<String>,
    /// Their nodes.
    pub nodes: BTreeSet<String>,
    /// Their zones.
    pub zones: BTreeSet<String>,
    /// The narrowest thing that every replica depends on.
    pub ended_by: Option<SingleFailure>,
}

/// A card, node or zone whose loss would end a service.
#[derive(Clone, Debug, Serialize)]
pub struct SingleFailure {
    /// `card`, `node` or `zone`.
    pub level: &'static str,
    /// Which one.
    pub name: String,
}

impl ServiceRow {
    /// Its replicas, waiting pods, pods on failed cards, cards, nodes and zones.
    pub fn counts(&self) -> [usize; 6] {
        [
            self.replicas,
            self.waiting,
            self.on_failed_cards,
            self.cards.len(),
            self.nodes.len(),
            self.zones.len(),
        ]
    }

    /// What would end it, in words. Empty if no single loss would.
    pub fn risk(&self) -> String {
        match &self.ended_by {
            Some(SingleFailure { level, name }) => format!("{level} {name}"),
            None if self.replicas == 0 => "it has no replica".to_owned(),
            None => String::new(),
        }
    }
}

const LEVELS: [&str; 3] = ["card", "node", "zone"];

/// What one replica depends on, at each of [`LEVELS`].
#[derive(Default)]
struct Replica {
    domains: [BTreeSet<String>; 3],
    is_down: bool,
}

#[derive(Default)]
struct Service<'a> {
    /// By the name of the group, or of the only pod.
    replicas: BTreeMap<&'a Name, Replica>,
    waiting: usize,
    on_failed_cards: usize,
    has_devices: bool,
}

impl Replica {
    fn add(&mut self, node: &NodeView, pod: &AssignedPod) {
        let claimed = pod
            .claims
            .iter()
            .flat_map(|claim| &claim.allocation.results)
            .map(|result| &result.device);
        let cards = pod.held().map(|grant| &grant.card).chain(claimed);
        self.domains[0].extend(cards.map(|card| format!("{}/{card}", node.name())));
        self.domains[1].insert(node.name().to_string());
        self.domains[2].extend(node.report.node.labels.get(ZONE).map(ToString::to_string));
        self.is_down |= pod.card_fault.is_some();
    }
}

/// Every service that has devices, those that are most at risk first.
pub fn services(snapshot: &Snapshot) -> Vec<ServiceRow> {
    let mut services = BTreeMap::<&Name, Service<'_>>::new();
    for node in &snapshot.nodes {
        for assigned in node.pods.iter().filter(|own| own.state == AssignmentState::Active) {
            let Some(replica) = assigned.pod.replica() else { continue };
            let service = services.entry(&replica.service).or_default();
            service.has_devices |= assigned.pod.shape().has_devices();
            service.on_failed_cards += usize::from(assigned.card_fault.is_some());
            service
                .replicas
                .entry(replica.group.as_ref().unwrap_or(&assigned.pod.key.name))
                .or_default()
                .add(node, assigned);
        }
    }
    for pod in snapshot.waiting.iter().map(|waiting| &waiting.pod) {
        let Some(replica) = pod.replica() else { continue };
        let service = services.entry(&replica.service).or_default();
        service.has_devices |= pod.shape().has_devices();
        service.waiting += 1;
        if let Some(group) = &replica.group {
            service.replicas.entry(group).or_default().is_down = true;
        }
    }
    let mut rows = Vec::from_iter(services.into_iter().filter(|(_, own)| own.has_devices).map(row));
    rows.sort_by_key(|row| {
        let level = row
            .ended_by
            .as_ref()
            .and_then(|own| LEVELS.iter().position(|level| *level == own.level));
        (row.replicas > 0, level.unwrap_or(LEVELS.len()))
    });
    rows
}

fn row((id, service): (&Name, Service<'_>)) -> ServiceRow {
    let up = Vec::from_iter(service.replicas.values().filter(|replica| !replica.is_down));
    let shared = |level: usize| {
        let mut first = up.first()?.domains[level].iter();
        let name =
            first.find(|name| up.iter().all(|replica| replica.domains[level].contains(*name)))?;
        Some(SingleFailure { level: LEVELS[level], name: name.clone() })
    };
    let [cards, nodes, zones] =
        [0, 1, 2].map(|level| up.iter().flat_map(|own| &own.domains[level]).cloned().collect());
    let mut parts = id.splitn(3, '/').map(str::to_owned);
    let [namespace, kind, name] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let Service { waiting, on_failed_cards, .. } = service;
    let ended_by = (0..LEVELS.len()).find_map(shared);
    ServiceRow {
        namespace,
        kind,
        name,
        replicas: up.len(),
        waiting,
        on_failed_cards,
        cards,
        nodes,
        zones,
        ended_by,
    }
}
