//! Finds a few pods whose end would let a pod in. Whether they may be evicted plays no part.

use super::what_if::{Places, WhatIf};
use crate::holder::{Holder, HolderId, HolderState, NodeId};
use crate::ledger::Requested;
use crate::search::{NodeResult, fit};
use crate::snapshot::explanation::{Change, Remedy};

/// How many nodes are compared for a single pod.
const NODES_COMPARED: usize = 16;

pub(super) fn wait_for_pods(what_if: &mut WhatIf<'_>, results: &[NodeResult]) -> Option<Remedy> {
    let (ledger, shape) = (what_if.ledger(), what_if.own_shape());
    let would_do = results.iter().map(|(node, _)| *node).filter(|node| {
        let node = ledger.node(*node);
        shape.may_run_on(&node.object)
            && fit::fits(&ledger.catalog, shape, node, &Requested::empty(&node.object))
    });
    let (pods, places) = if what_if.gang().is_none() {
        let nodes: Vec<NodeId> = would_do.take(NODES_COMPARED).collect();
        let sets = nodes.chunks(1).filter_map(|node| in_the_way(what_if, node));
        sets.min_by_key(|(pods, _)| pods.len())?
    } else {
        let nodes: Vec<NodeId> = would_do.collect();
        let doubling = |count: &usize| (*count < nodes.len()).then(|| nodes.len().min(2 * count));
        let mut counts = std::iter::successors(Some(nodes.len().min(1)), doubling);
        counts.find_map(|count| in_the_way(what_if, &nodes[..count]))?
    };
    let mut keys: Vec<_> =
        pods.iter().filter_map(|id| Some(what_if.ledger().holder(*id)?.key.clone())).collect();
    keys.sort();
    Some(what_if.remedy(Change::WaitForPods(keys), places))
}

/// Empties the nodes, then puts back every pod that the pod or gang can live with, smallest first.
fn in_the_way(what_if: &mut WhatIf<'_>, nodes: &[NodeId]) -> Option<(Vec<HolderId>, Places)> {
    if what_if.is_spent() {
        return None;
    }
    let own_gang = what_if.gang();
    let may_end = |(_, held): &(HolderId, &Holder)| {
        held.state() != HolderState::Reserved
            && (own_gang.is_none() || held.class.attributes.gang.as_ref() != own_gang)
    };
    let size = |held: &Holder| {
        let memory: u64 = held.charged.charges.iter().map(|charge| charge.amount.memory).sum();
        (held.state() == HolderState::Terminating, memory, held.class.shape.requests.cpu)
    };
    let holders = nodes.iter().flat_map(|node| what_if.ledger().holders_on(*node)).filter(may_end);
    let mut gone: Vec<_> = holders.map(|(pod, held)| (size(held), pod, held.node)).collect();
    gone.sort_unstable();
    gone.iter().rev().for_each(|(_, pod, _)| what_if.remove(*pod));

    let mut found = what_if.place();
    let used = found.clone().unwrap_or_default();
    for (_, pod, _) in gone.extract_if(.., |(.., node)| !used.contains(node)) {
        what_if.put_back(pod);
    }
    found = found.and_then(|_| what_if.place());
    let mut needed = Vec::new();
    for (_, pod, _) in gone {
        what_if.put_back(pod);
        if found.is_some() {
            match what_if.place() {
                Some(places) => found = Some(places),
                None => {
                    what_if.remove(pod);
                    needed.push(pod);
                }
            }
        }
    }
    needed.iter().for_each(|pod| what_if.put_back(*pod));
    found.filter(|_| !needed.is_empty()).map(|places| (needed, places))
}
