//! Checks a plan to drain or repack against the cluster at the end of a run.

use std::collections::BTreeSet;

use super::cluster::{Cluster, Phase, Place};
use super::{Rule, Violation, fit, placement, play};
use crate::scenario::{Scenario, Volume};
use crate::trace::{Move, Plan, Trace};

/// Fails if the moves cannot be made in any order, or if the plan leaves something out.
pub fn judge_plan(scenario: &Scenario, trace: &Trace, plan: &Plan) -> Result<(), Violation> {
    let mut cluster = play(scenario, trace)?.cluster;
    let emptied = Vec::from_iter(
        plan.drained.iter().chain(&plan.freed).filter_map(|name| cluster.find_node(name)),
    );
    let mut planned =
        Vec::from_iter(plan.moves.iter().map(|own| own.pod).chain(plan.stuck.iter().copied()));
    planned.sort_unstable();
    let leaving = evict_all(&mut cluster, &emptied);
    Rule::PlanIsComplete.require(
        planned == leaving,
        format_args!("{planned:?} are planned, and {leaving:?} must leave"),
    )?;

    let mut moves = Vec::new();
    for own in &plan.moves {
        let place = place_of(&cluster, own).filter(|place| !emptied.contains(&place.node));
        let place = place.ok_or_else(|| Rule::NodeAllowed.broken(format_args!("{own:?}")))?;
        Rule::Volumes.require(!has_local_volume(&cluster, own.pod), format_args!("{own:?}"))?;
        moves.push((own.pod, place));
    }
    let after = in_some_order(&cluster, &moves, 0, &mut BTreeSet::new()).ok_or_else(|| {
        let rule =
            moves.iter().find_map(|(pod, place)| placement::broken_rule(&cluster, *pod, place));
        rule.unwrap_or(Rule::Capacity).broken(format_args!("no order allows {:?}", plan.moves))
    })?;
    // What is reserved is known only by its node, and may count against a quota or a pod's rules anywhere.
    // A gang's member may also have had a place, and lost it with the rest of its gang.
    let is_certain = after.reserved().next().is_none()
        && plan.stuck.iter().all(|pod| after.gang_of(*pod).is_none());
    let others = Vec::from_iter((0..scenario.nodes.len()).filter(|node| !emptied.contains(node)));
    for &pod in plan.stuck.iter().filter(|pod| is_certain && !has_local_volume(&after, **pod)) {
        Rule::PlanIsComplete.require(
            places(&after, pod, &others).is_empty(),
            format_args!("{} is not stuck", after.name(pod)),
        )?;
    }
    Ok(())
}

/// The best that any repack could do, by trying every set of nodes and every place.
pub fn most_nodes_that_moves_free(scenario: &Scenario, trace: &Trace) -> Result<usize, Violation> {
    let cluster = play(scenario, trace)?.cluster;
    let used =
        Vec::from_iter(cluster.running().map(|(_, place)| place.node).collect::<BTreeSet<_>>());
    let mut most = 0;
    for set in 1..1usize << used.len() {
        let (emptied, kept): (Vec<_>, Vec<_>) =
            used.iter().partition(|node| set >> used.partition_point(|own| own < node) & 1 == 1);
        let mut cluster = cluster.clone();
        let leaving = evict_all(&mut cluster, &emptied);
        if emptied.len() > most && all_fit(&cluster, &leaving, &kept) {
            most = emptied.len();
        }
    }
    Ok(most)
}

/// Returns the pods that ran on these nodes, in order.
fn evict_all(cluster: &mut Cluster<'_>, nodes: &[usize]) -> Vec<usize> {
    let is_there = |pod: &usize| {
        cluster.pods[*pod].is_running()
            && cluster.pods[*pod].place.as_ref().is_some_and(|own| nodes.contains(&own.node))
    };
    let pods = Vec::from_iter((0..cluster.pods.len()).filter(is_there));
    pods.iter().for_each(|pod| cluster.pods[*pod].phase = Phase::Waiting);
    pods
}

fn has_local_volume(cluster: &Cluster<'_>, pod: usize) -> bool {
    matches!(cluster.pods[pod].workload.volume, Some(Volume::Own | Volume::OneNode))
}

fn place_of(cluster: &Cluster<'_>, own: &Move) -> Option<Place> {
    let cards = own
        .cards
        .iter()
        .map(|name| name.strip_prefix("card")?.parse().ok())
        .collect::<Option<_>>()?;
    Some(Place { node: cluster.find_node(&own.node)?, cards, cpus: own.cpus.clone() })
}

/// The cluster after all moves. `done` has a bit for each that has been made, and `tried` the sets that led nowhere.
fn in_some_order<'a>(
    cluster: &Cluster<'a>,
    moves: &[(usize, Place)],
    done: u64,
    tried: &mut BTreeSet<u64>,
) -> Option<Cluster<'a>> {
    if done.count_ones() as usize == moves.len() {
        return Some(cluster.clone());
    }
    tried.insert(done).then_some(())?;
    moves.iter().enumerate().filter(|(at, _)| done >> at & 1 == 0).find_map(|(at, (pod, place))| {
        placement::broken_rule(cluster, *pod, place).is_none().then_some(())?;
        let mut next = cluster.clone();
        next.place(*pod, place.clone());
        in_some_order(&next, moves, done | 1 << at, tried)
    })
}

fn places(cluster: &Cluster<'_>, pod: usize, nodes: &[usize]) -> Vec<Place> {
    let (workload, mut all) = (cluster.pods[pod].workload, Vec::new());
    for &node in nodes {
        for cpus in fit::cpu_choices(cluster, workload, node) {
            all.extend(fit::card_choices(cluster, workload, node).map(|cards| Place {
                node,
                cards,
                cpus: cpus.clone(),
            }));
        }
    }
    all.retain(|place| placement::broken_rule(cluster, pod, place).is_none());
    all
}

fn all_fit(cluster: &Cluster<'_>, pods: &[usize], nodes: &[usize]) -> bool {
    let Some((&first, rest)) = pods.split_first() else { return true };
    rest.iter().all(|pod| !places(cluster, *pod, nodes).is_empty())
        && places(cluster, first, nodes).into_iter().any(|place| {
            let mut next = cluster.clone();
            next.place(first, place);
            all_fit(&next, rest, nodes)
        })
}
