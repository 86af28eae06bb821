//! Finds out whether pods fit by trying every node, every choice of cards and every order.

use std::collections::BTreeSet;

use super::cluster::{Cluster, Phase, Place};
use super::{placement, quotas};
use crate::scenario::{Gang, Kind, MatchPolicy, Volume, Workload};

/// After this many arrangements the search gives up, and the pods count as not fitting.
const MOST_ARRANGEMENTS: usize = 2_000;

/// Waiting pods, of which `needed` must be placed.
#[derive(Clone)]
pub(super) struct Need {
    pub pods: Vec<usize>,
    pub needed: usize,
}

/// What must be placed together for the gang to go on, with the gang linked to it. The manual lets
/// fewer do in some cases, as when members have succeeded, but never asks for more. `None` if too
/// few members wait.
pub(super) fn needs_of(cluster: &Cluster<'_>, gang: &Gang) -> Option<Vec<Need>> {
    let need = |gang: &Gang| {
        let (minimum, running) = (cluster.minimum(gang), cluster.running_members(gang));
        let counts_running = gang.policy != MatchPolicy::OnlyWaiting || running < minimum;
        let needed = if counts_running { minimum.saturating_sub(running) } else { minimum };
        Need { pods: cluster.waiting_members(gang), needed }
    };
    let mut needs = vec![need(gang)];
    needs[0].needed = needs[0].needed.max(1);
    // A gang whose one controller has replaced its pods is still in the run of its first start.
    let is_restart = || {
        let mut members = cluster.pods.iter().filter(|pod| pod.is_in(gang));
        let first =
            members.next().filter(|pod| pod.workload.kind != Kind::Pod && pod.place.is_some());
        first.is_some_and(|first| members.all(|pod| pod.workload.name == first.workload.name))
    };
    let must_start_too = |other: &&Gang| {
        let is_done = cluster.succeeded(|pod| pod.is_in(other)) > 0
            && cluster.waiting_members(other).is_empty();
        cluster.running_members(gang) + cluster.running_members(other) == 0
            && !(is_done && is_restart())
    };
    let linked = cluster.scenario.linked_to(gang).filter(must_start_too);
    needs.extend(linked.map(need));
    for (at, gang) in [gang].into_iter().chain(linked).enumerate() {
        let role = split_off_role(cluster, gang, &mut needs[at]);
        needs.extend(role);
    }
    needs.iter().all(|need| need.pods.len() >= need.needed).then_some(needs)
}

/// Takes the members that the gang's role lacks out of `all`.
fn split_off_role(cluster: &Cluster<'_>, gang: &Gang, all: &mut Need) -> Option<Need> {
    let (role, count) = gang.role.as_ref()?;
    let running = cluster.running().filter(|(pod, _)| pod.workload.name == *role).count();
    let needed = count.saturating_sub(running);
    let of_role = all.pods.iter().copied().filter(|pod| cluster.pods[*pod].workload.name == *role);
    let pods: Vec<usize> = of_role.take(needed).collect();
    all.pods.retain(|pod| !pods.contains(pod));
    all.needed = all.needed.saturating_sub(needed);
    Some(Need { pods, needed })
}

/// A way to meet all `needs` that no reservation for another pod can be in the way of, as the names
/// of pods and nodes.
pub(super) fn find(cluster: &Cluster<'_>, needs: &[Need]) -> Option<String> {
    let mut cluster = cluster.clone();
    for pod in needs.iter().flat_map(|need| &need.pods) {
        cluster.pods[*pod].reserved_on.clear();
    }
    let mut search =
        Search { cluster, needs: needs.to_vec(), placed: Vec::new(), seen: BTreeSet::new() };
    search.place_the_rest().then(|| {
        let Search { cluster, placed, .. } = &search;
        let describe = |(pod, place): &(usize, Place)| {
            format!(
                "{} on {} with cards {:?}",
                cluster.name(*pod),
                cluster.node(place).name,
                place.cards
            )
        };
        placed.iter().map(describe).collect::<Vec<_>>().join(", ")
    })
}

struct Search<'a> {
    cluster: Cluster<'a>,
    needs: Vec<Need>,
    placed: Vec<(usize, Place)>,
    seen: BTreeSet<Vec<(&'a str, Place)>>,
}

impl<'a> Search<'a> {
    /// Pods for which this is equal are interchangeable. Those of a gang with segments are not.
    fn kind_of(&self, pod: usize) -> &'a str {
        match self.cluster.gang_of(pod).is_some_and(|gang| gang.segment_size.is_some()) {
            true => self.cluster.name(pod),
            false => &self.cluster.pods[pod].workload.name,
        }
    }

    /// It calls itself once for each member of a gang, and the generator makes no large ones.
    fn place_the_rest(&mut self) -> bool {
        let mut tried = Vec::new();
        for need in 0..self.needs.len() {
            for pod in self.needs[need].pods.clone() {
                let phase = self.cluster.pods[pod].phase;
                if self.needs[need].needed > 0
                    && phase == Phase::Waiting
                    && !tried.contains(&(need, self.kind_of(pod)))
                {
                    tried.push((need, self.kind_of(pod)));
                    if places(&self.cluster, pod)
                        .into_iter()
                        .any(|place| self.try_place(need, pod, place))
                    {
                        return true;
                    }
                }
            }
        }
        self.needs.iter().all(|need| need.needed == 0)
    }

    fn try_place(&mut self, need: usize, pod: usize, place: Place) -> bool {
        self.placed.push((pod, place.clone()));
        let by_workload = |(pod, place): &(usize, Place)| (self.kind_of(*pod), place.clone());
        let mut arrangement: Vec<_> = self.placed.iter().map(by_workload).collect();
        arrangement.sort();
        if self.seen.len() < MOST_ARRANGEMENTS && self.seen.insert(arrangement) {
            self.cluster.place(pod, place);
            self.needs[need].needed -= 1;
            if self.place_the_rest() {
                return true;
            }
            self.needs[need].needed += 1;
            (self.cluster.pods[pod].phase, self.cluster.pods[pod].place) = (Phase::Waiting, None);
        }
        self.placed.pop();
        false
    }
}

/// Every place that the pod surely could take.
fn places(cluster: &Cluster<'_>, pod: usize) -> Vec<Place> {
    let workload = cluster.pods[pod].workload;
    let mut places = Vec::new();
    let is_open = |node: &usize| {
        !may_be_reserved(cluster, workload, *node)
            && placement::broken_by_node(cluster, pod, *node).is_none()
    };
    for node in (0..cluster.scenario.nodes.len()).filter(is_open) {
        for cpus in cpu_choices(cluster, workload, node) {
            let on_node = card_choices(cluster, workload, node).map(|cards| Place {
                node,
                cards,
                cpus: cpus.clone(),
            });
            places.extend(on_node.filter(|place| {
                placement::broken_by_amounts(cluster, pod, place).is_none()
                    && quotas::surely_allow(cluster, workload, place)
            }));
        }
    }
    places
}

/// Whether capacity that is set aside for another pod could keep this one off the node.
fn may_be_reserved(cluster: &Cluster<'_>, workload: &Workload, node: usize) -> bool {
    let is_in_the_way = |(other, other_node): (&Workload, usize)| {
        let is_alike = other.namespace == workload.namespace && other.app == workload.app;
        let needs = |one: &Workload, other: &Workload| {
            (is_alike && one.spread.is_some())
                || one.affinity.as_ref().is_some_and(|term| placement::selects(one, term, other))
        };
        other_node == node
            || needs(workload, other)
            || needs(other, workload)
            || (other.name == workload.name && workload.volume == Some(Volume::OneNode))
    };
    cluster.reserved().any(is_in_the_way)
        || !placement::meets_anti_affinity(cluster, (workload, node), cluster.reserved())
}

/// The first free CPUs of each NUMA node. Which of its CPUs a pod gets changes nothing for others.
pub(super) fn cpu_choices(
    cluster: &Cluster<'_>,
    workload: &Workload,
    node: usize,
) -> Vec<Vec<u32>> {
    if !workload.is_pinned {
        return vec![Vec::new()];
    }
    let half = cluster.scenario.nodes[node].cpu / 2;
    let is_free = |cpu: &u32| {
        cluster.holders().all(|(_, place)| place.node != node || !place.cpus.contains(cpu))
    };
    [0..half, half..2 * half]
        .map(|cpus| cpus.filter(is_free).take(workload.cpu as usize).collect())
        .into()
}

pub(super) fn card_choices(
    cluster: &Cluster<'_>,
    workload: &Workload,
    node: usize,
) -> impl Iterator<Item = Vec<usize>> {
    let node = &cluster.scenario.nodes[node];
    let (cards, wanted) =
        if node.only_counts { (0, 0) } else { (node.cards.len(), workload.cards) };
    let sets = (0..1u32 << cards).filter(move |set| set.count_ones() as usize == wanted);
    sets.map(move |set| (0..cards).filter(|card| set >> card & 1 == 1).collect())
}
