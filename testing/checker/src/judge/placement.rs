//! The hard constraints on one pod in one place.

use serde_json::{Value, json};

use super::cluster::{Cluster, Phase, Place, Pod};
use super::{Rule, Violation, quotas};
use crate::scenario::{
    Card, GroupApi, Level, Node, SLOTS_PER_CARD, Term, VOLUME_SIZE, Volume, Workload,
};

/// The place that a pod's Binding describes. Fails if the Binding is for other amounts than it asked.
pub(super) fn read(cluster: &Cluster<'_>, pod: usize) -> Result<Place, Violation> {
    let (bound, workload) = (&cluster.trace.pods[pod], cluster.pods[pod].workload);
    let node = bound.node.as_ref().and_then(|name| cluster.find_node(name));
    let node = node.filter(|_| cluster.pods[pod].phase == Phase::Waiting).ok_or_else(|| {
        Rule::NodeAllowed.broken(format_args!("{} was not waiting, or has no node", bound.name))
    })?;
    let card = |entry: &str| {
        let [id, _, memory, cores] = entry.split(',').collect::<Vec<_>>()[..] else { return None };
        let position: usize = id.strip_prefix("card")?.parse().ok()?;
        let asked = share(workload, cluster.scenario.nodes[node].cards.get(position)?);
        (asked == (memory.parse().ok()?, cores.parse().ok()?)).then_some(position)
    };
    let record = bound.annotations.get("hami.io/vgpu-devices-allocated").map_or("", String::as_str);
    let results =
        bound.allocation.iter().flat_map(|own| own["devices"]["results"].as_array()).flatten();
    let claimed = results.map(|result| {
        let position: usize = result["device"].as_str()?.strip_prefix("card")?.parse().ok()?;
        let (memory, cores) = share(workload, cluster.scenario.nodes[node].cards.get(position)?);
        let asked =
            json!({"memory": format!("{memory}Mi"), "cores": cores.to_string(), "slots": "1"});
        (result["consumedCapacity"] == asked && result["pool"].as_str() == bound.node.as_deref())
            .then_some(position)
    });
    let cards = record
        .split([':', ';'])
        .filter(|entry| !entry.is_empty())
        .map(card)
        .chain(claimed)
        .collect();
    let status = bound.annotations.get("scheduling.koordinator.sh/resource-status");
    match (cards, status.map_or(Some(Vec::new()), |status| cpuset(status))) {
        (Some(cards), Some(cpus)) => Ok(Place { node, cards, cpus }),
        _ => Err(Rule::Capacity.broken(format_args!("{} got {:?}", bound.name, bound.annotations))),
    }
}

fn cpuset(status: &str) -> Option<Vec<u32>> {
    let status: Value = serde_json::from_str(status).ok()?;
    let mut cpus = Vec::new();
    for range in status["cpuset"].as_str()?.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

/// The MiB and the percent of the cores that a pod takes of one card.
pub(super) fn share(workload: &Workload, card: &Card) -> (u64, u64) {
    workload.slice.as_ref().map_or((card.memory(), 100), |slice| (slice.memory, slice.cores))
}

/// The first rule that the pod would break by taking this place.
pub(super) fn broken_rule(cluster: &Cluster<'_>, pod: usize, place: &Place) -> Option<Rule> {
    let is_excused = |rule: &Rule| *rule == Rule::Gathering && may_be_anywhere(cluster, pod);
    broken_by_node(cluster, pod, place.node)
        .filter(|rule| !is_excused(rule))
        .or_else(|| broken_by_amounts(cluster, pod, place))
}

/// The rules for which it does not matter which cards and CPUs the pod gets.
pub(super) fn broken_by_node(cluster: &Cluster<'_>, pod: usize, node: usize) -> Option<Rule> {
    let workload = cluster.pods[pod].workload;
    if !is_allowed(cluster, workload, &cluster.scenario.nodes[node]) {
        Some(Rule::NodeAllowed)
    } else if !meets_pod_rules(cluster, workload, node) {
        Some(Rule::PodRules)
    } else if !has_volume(cluster, workload, node) {
        Some(Rule::Volumes)
    } else {
        (!is_gathered(cluster, pod, node)).then_some(Rule::Gathering)
    }
}

pub(super) fn broken_by_amounts(cluster: &Cluster<'_>, pod: usize, place: &Place) -> Option<Rule> {
    let workload = cluster.pods[pod].workload;
    let mut sharers = cluster.holders().filter(|(_, other)| {
        other.node == place.node && other.cards.iter().any(|card| place.cards.contains(card))
    });
    if sharers.any(|(other, _)| are_on_different_cards(workload, other.workload)) {
        Some(Rule::PodRules)
    } else if has_cpus(cluster, workload, place) && has_cards(cluster, workload, place) {
        (!quotas::is_within_caps(cluster, workload, place)).then_some(Rule::QuotaCap)
    } else {
        Some(Rule::Capacity)
    }
}

/// Whether a rule of either keeps the two from sharing a card.
fn are_on_different_cards(one: &Workload, other: &Workload) -> bool {
    (one.keeps_cards_apart || other.keeps_cards_apart)
        && (&one.namespace, one.app) == (&other.namespace, other.app)
}

fn is_allowed(cluster: &Cluster<'_>, workload: &Workload, node: &Node) -> bool {
    cluster.exists(node)
        && (workload.tolerates || !node.tainted)
        && workload.zone.is_none_or(|zone| node.zone == Some(zone))
}

pub(super) fn has_cpus(cluster: &Cluster<'_>, workload: &Workload, place: &Place) -> bool {
    let node = cluster.node(place);
    let mut neighbours = cluster.holders().filter(|(_, other)| other.node == place.node);
    let requested: u32 = neighbours.clone().map(|(pod, _)| pod.workload.cpu).sum();
    if requested + workload.cpu > node.cpu || !workload.is_pinned {
        return requested + workload.cpu <= node.cpu && place.cpus.is_empty();
    }
    let on_second = |cpu: &u32| *cpu >= node.cpu / 2;
    let side = place.cpus.first().is_some_and(on_second);
    node.has_numa
        && place.cpus.len() == workload.cpu as usize
        && place.cpus.iter().all(|cpu| *cpu < node.cpu && on_second(cpu) == side)
        && place.cards.iter().all(|card| node.cards[*card].on_second_numa_node == side)
        && neighbours.all(|(_, other)| other.cpus.iter().all(|cpu| !place.cpus.contains(cpu)))
}

pub(super) fn has_cards(cluster: &Cluster<'_>, workload: &Workload, place: &Place) -> bool {
    let node = cluster.node(place);
    let neighbours = cluster.holders().filter(|(_, other)| other.node == place.node);
    if node.only_counts {
        let taken: usize = neighbours.map(|(pod, _)| pod.workload.cards).sum();
        return workload.slice.is_none()
            && !workload.needs_large_cards
            && place.cards.is_empty()
            && taken + workload.cards <= node.cards.len();
    }
    let can_serve = |position: &usize| {
        let card = &node.cards[*position];
        let sharers = neighbours.clone().filter(|(_, other)| other.cards.contains(position));
        let shares: Vec<(u64, u64)> = sharers.map(|(pod, _)| share(pod.workload, card)).collect();
        let (memory, cores) = shares.iter().fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
        let wanted = share(workload, card);
        cluster.is_healthy(node, *position)
            && (card.is_large || !workload.needs_large_cards)
            && place.cards.iter().filter(|other| *other == position).count() == 1
            && shares.len() < SLOTS_PER_CARD
            && memory + wanted.0 <= card.memory()
            && cores + wanted.1.max(1) <= 100
    };
    place.cards.len() == workload.cards && place.cards.iter().all(can_serve)
}

fn is_gathered(cluster: &Cluster<'_>, pod: usize, node: usize) -> bool {
    let Some(gang) = cluster.gang_of(pod) else { return true };
    let is_present =
        |own: &&Pod<'_>| own.is_in(gang) && (own.is_running() || own.phase == Phase::Waiting);
    let has_cards = cluster.pods.iter().filter(is_present).any(|own| own.workload.cards > 0);
    let counts = |own: usize| !has_cards || cluster.pods[own].workload.cards > 0;
    let running =
        (0..cluster.pods.len()).filter(|own| cluster.pods[*own].is_in(gang) && counts(*own));
    let running = running.filter(|own| cluster.pods[*own].is_running());
    let shares = |level: Level, by_path: bool, others: &mut dyn Iterator<Item = usize>| {
        let domain = |node: usize| {
            let zone = cluster.domain(node, Level::Zone).filter(|_| by_path);
            Some((zone, cluster.domain(node, level)?))
        };
        let mut nodes = others.filter_map(|other| Some(cluster.pods[other].place.as_ref()?.node));
        domain(node).is_some() && nodes.all(|other| domain(other) == domain(node))
    };
    let rank = |own: usize| cluster.name(own).rsplit('-').next()?.parse::<usize>().ok();
    let in_segment = |size: usize| {
        let segment = |own| rank(own).map(|rank| rank / size);
        shares(Level::Rack, true, &mut running.clone().filter(|own| segment(*own) == segment(pod)))
    };
    let by_path = gang.api != GroupApi::SchedulerPlugins;
    !counts(pod)
        || (gang.required.is_none_or(|level| shares(level, by_path, &mut running.clone()))
            && gang.segment_size.is_none_or(in_segment))
}

/// Whether the pod has no cards and its gang has had, or will have, members with some. Whether it is
/// gathered then depends on which of those the scheduler still counts.
fn may_be_anywhere(cluster: &Cluster<'_>, pod: usize) -> bool {
    let has_cards = |gang| cluster.scenario.workloads_of(gang).any(|own| own.cards > 0);
    cluster.pods[pod].workload.cards == 0 && cluster.gang_of(pod).is_some_and(has_cards)
}

/// Kubernetes counts pods that are shutting down for affinity, but not for spread.
fn meets_pod_rules(cluster: &Cluster<'_>, workload: &Workload, node: usize) -> bool {
    let others = cluster.holders().map(|(pod, place)| (pod.workload, place.node));
    let running = cluster.running().map(|(pod, place)| (pod.workload, place.node));
    meets_affinity(cluster, (workload, node), others.clone())
        && meets_anti_affinity(cluster, (workload, node), others)
        && meets_spread(cluster, (workload, node), running)
}

/// A pod, given by its workload, and the position of its node.
type PodOnNode<'a> = (&'a Workload, usize);

pub(super) fn selects(owner: &Workload, term: &Term, other: &Workload) -> bool {
    owner.namespace == other.namespace && term.app == other.app
}

fn meets_affinity<'a>(
    cluster: &Cluster<'_>,
    (workload, node): PodOnNode<'_>,
    others: impl Iterator<Item = PodOnNode<'a>>,
) -> bool {
    let Some(term) = &workload.affinity else { return true };
    let selected = others.filter(|(other, _)| selects(workload, term, other));
    let domains: Vec<u32> =
        selected.filter_map(|(_, node)| cluster.domain(node, term.level)).collect();
    let may_be_first = domains.is_empty() && selects(workload, term, workload);
    cluster.domain(node, term.level).is_some_and(|own| may_be_first || domains.contains(&own))
}

pub(super) fn meets_anti_affinity<'a>(
    cluster: &Cluster<'_>,
    pod: PodOnNode<'_>,
    mut others: impl Iterator<Item = PodOnNode<'a>>,
) -> bool {
    let avoids = |(one, one_node): PodOnNode<'_>, (other, other_node): PodOnNode<'_>| {
        one.anti_affinity.as_ref().is_some_and(|term| {
            let domain = cluster.domain(one_node, term.level);
            selects(one, term, other)
                && domain.is_some()
                && domain == cluster.domain(other_node, term.level)
        })
    };
    others.all(|other| !avoids(pod, other) && !avoids(other, pod))
}

/// Only nodes that the pod's selector allows count, whatever their taints.
fn meets_spread<'a>(
    cluster: &Cluster<'_>,
    (workload, node): PodOnNode<'_>,
    running: impl Iterator<Item = PodOnNode<'a>> + Clone,
) -> bool {
    let Some(level) = workload.spread else { return true };
    let nodes = &cluster.scenario.nodes;
    let domain_of = |node: usize| {
        let is_selected = workload.zone.is_none_or(|zone| nodes[node].zone == Some(zone));
        cluster.domain(node, level).filter(|_| is_selected && cluster.exists(&nodes[node]))
    };
    let alike = running
        .filter(|(other, _)| other.namespace == workload.namespace && other.app == workload.app);
    let count =
        |domain: u32| alike.clone().filter(|(_, node)| domain_of(*node) == Some(domain)).count();
    let fewest = (0..nodes.len()).filter_map(domain_of).map(count).min();
    domain_of(node).is_some_and(|own| Some(count(own)) == fewest)
}

fn has_volume(cluster: &Cluster<'_>, workload: &Workload, node: usize) -> bool {
    let has_space =
        || (cluster.volumes_on(node) + 1) * VOLUME_SIZE <= cluster.scenario.nodes[node].storage;
    match workload.volume {
        None | Some(Volume::ManyNodes) => true,
        Some(Volume::Own) => has_space(),
        Some(Volume::OneNode) => {
            cluster.node_of_shared_claim(workload).map_or_else(has_space, |own| own == node)
        }
    }
}
