//! What quotas count, and what they allow.

use super::cluster::{Cluster, Place};
use super::placement::share;
use crate::scenario::{
    Protection, Quota, Resource, SLOTS_PER_CARD, Scenario, Slice, WHOLE_CARD, Workload,
};

/// The namespace's quota and that quota's ancestors, upwards.
pub(super) fn path<'a>(scenario: &'a Scenario, namespace: &str) -> Vec<&'a Quota> {
    let parent = |quota: &&Quota| scenario.quota(quota.parent.as_ref()?);
    std::iter::successors(scenario.quota(namespace), parent).collect()
}

pub(super) fn is_under(scenario: &Scenario, workload: &Workload, quota: &Quota) -> bool {
    path(scenario, &workload.namespace).iter().any(|own| own.name == quota.name)
}

/// No label gives the memory of cards that a node only counts, so it is not charged.
pub(super) fn cost(
    cluster: &Cluster<'_>,
    workload: &Workload,
    place: &Place,
    resource: Resource,
) -> u64 {
    let cards = place.cards.iter().map(|card| &cluster.node(place).cards[*card]);
    match resource {
        Resource::CardMemory => cards.map(|card| share(workload, card).0).sum(),
        Resource::Cards if workload.slice.is_some() => {
            cards.map(|card| fraction(cluster.scenario, workload, card.memory())).sum()
        }
        _ => highest_cost(workload, resource),
    }
}

/// The thousandths of a card of this memory that one of the pod's slices takes. A claim's share uses no slot.
fn fraction(scenario: &Scenario, workload: &Workload, memory: u64) -> u64 {
    let slot = if scenario.uses_claims { 0 } else { WHOLE_CARD / SLOTS_PER_CARD as u64 };
    let parts = |own: &Slice| {
        (WHOLE_CARD * own.memory / memory).max(WHOLE_CARD * own.cores / 100).max(slot)
    };
    workload.slice.as_ref().map_or(WHOLE_CARD, parts).min(WHOLE_CARD)
}

/// What a pod costs on the cards where that is most.
pub(super) fn highest_cost(workload: &Workload, resource: Resource) -> u64 {
    let memory = workload.slice.as_ref().map_or(16_000, |slice| slice.memory);
    match resource {
        Resource::Cards => workload.cards as u64 * fraction(&Scenario::default(), workload, 8_000),
        Resource::CardMemory => workload.cards as u64 * memory,
        Resource::Cpu => workload.cpu.into(),
    }
}

/// What it costs where that is least. Whole cards cost no memory on a node that only counts them.
pub(super) fn lowest_cost(scenario: &Scenario, workload: &Workload, resource: Resource) -> u64 {
    match resource {
        Resource::Cards => workload.cards as u64 * fraction(scenario, workload, 16_000),
        Resource::CardMemory if workload.slice.is_none() => 0,
        _ => highest_cost(workload, resource),
    }
}

/// A limit on what some pods may hold together.
struct Cap<'a> {
    resource: Resource,
    amount: u64,
    /// It is a quota's or a namespace's `max`, and not the guarantee that labelled pods must fit in.
    is_max: bool,
    covers: Box<dyn Fn(&Workload) -> bool + 'a>,
}

fn caps_on<'a>(scenario: &'a Scenario, workload: &'a Workload) -> Vec<Cap<'a>> {
    let mut caps = Vec::new();
    for quota in path(scenario, &workload.namespace) {
        for (&resource, &amount) in &quota.max {
            let covers = Box::new(|other: &Workload| is_under(scenario, other, quota));
            caps.push(Cap { resource, amount, is_max: true, covers });
        }
    }
    let is_beside = |other: &Workload| other.namespace == workload.namespace;
    for cap in scenario.namespace_caps.iter().filter(|cap| cap.namespace == workload.namespace) {
        caps.push(Cap {
            resource: Resource::CardMemory,
            amount: cap.memory,
            is_max: true,
            covers: Box::new(is_beside),
        });
    }
    let must_be_guaranteed = |pod: &Workload| pod.protection == Some(Protection::WithinGuarantee);
    if let Some(quota) =
        scenario.quota(&workload.namespace).filter(|_| must_be_guaranteed(workload))
    {
        for (&resource, &amount) in &quota.min {
            let covers =
                Box::new(move |other: &Workload| is_beside(other) && must_be_guaranteed(other));
            caps.push(Cap { resource, amount, is_max: false, covers });
        }
    }
    caps
}

pub(super) fn held(
    cluster: &Cluster<'_>,
    resource: Resource,
    covers: impl Fn(&Workload) -> bool,
) -> u64 {
    let covered = cluster.holders().filter(|(pod, _)| covers(pod.workload));
    covered.map(|(pod, place)| cost(cluster, pod.workload, place, resource)).sum()
}

/// The most that may be set aside for waiting pods.
pub(super) fn reserved(
    cluster: &Cluster<'_>,
    resource: Resource,
    covers: impl Fn(&Workload) -> bool,
) -> u64 {
    let covered = cluster.reserved().filter(|(workload, _)| covers(workload));
    covered.map(|(workload, _)| highest_cost(workload, resource)).sum()
}

pub(super) fn is_within_caps(cluster: &Cluster<'_>, workload: &Workload, place: &Place) -> bool {
    let is_size_unknown = workload.cards > 0 && cluster.node(place).only_counts;
    let allows = |Cap { resource, amount, is_max, covers }: &Cap<'_>| {
        let own = cost(cluster, workload, place, *resource);
        let is_unenforceable = *is_max && *resource == Resource::CardMemory && is_size_unknown;
        !is_unenforceable && (own == 0 || held(cluster, *resource, covers) + own <= *amount)
    };
    workload.names_quota.is_none() && caps_on(cluster.scenario, workload).iter().all(allows)
}

/// Whether no quota could be in the pod's way: not with the capacity that may be reserved for
/// other pods, and not with the guarantees that are never lent.
pub(super) fn surely_allow(cluster: &Cluster<'_>, workload: &Workload, place: &Place) -> bool {
    let scenario = cluster.scenario;
    let mut caps = caps_on(scenario, workload);
    let not_lent = |resource: &Resource| -> u64 {
        let quotas = scenario.quotas.iter().filter(|quota| quota.does_not_lend);
        quotas.filter_map(|quota| quota.min.get(resource)).sum()
    };
    for resource in [Resource::Cards, Resource::CardMemory, Resource::Cpu] {
        if not_lent(&resource) > 0 {
            caps.push(Cap {
                resource,
                amount: capacity(cluster, resource),
                is_max: false,
                covers: Box::new(|_| true),
            });
        }
    }
    caps.iter().all(|Cap { resource, amount, covers, .. }| {
        let own = cost(cluster, workload, place, *resource);
        let others = held(cluster, *resource, covers) + reserved(cluster, *resource, covers);
        own == 0 || others + own + not_lent(resource) <= *amount
    })
}

fn capacity(cluster: &Cluster<'_>, resource: Resource) -> u64 {
    let nodes = cluster.scenario.nodes.iter().filter(|node| cluster.exists(node));
    let per_node = nodes.map(|node| {
        let healthy = (0..node.cards.len()).filter(|card| cluster.is_healthy(node, *card));
        match resource {
            Resource::Cards => WHOLE_CARD * healthy.count() as u64,
            Resource::CardMemory if node.only_counts => 0,
            Resource::CardMemory => healthy.map(|card| node.cards[card].memory()).sum(),
            Resource::Cpu => node.cpu.into(),
        }
    });
    per_node.sum()
}
