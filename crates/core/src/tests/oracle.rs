//! The search done the plain way: every node, every time, with nothing remembered or indexed.

use crate::holder::NodeId;
use crate::ledger::{Ledger, NodeState};
use crate::model::{AffinityTerm, InterPod, Name, Shape, Spread};
use crate::packing::Packing;
use crate::search::numa::fit;
use crate::search::score::{Key, ScoreInputs, Scorer};

pub fn best_node(
    ledger: &Ledger,
    packing: &Packing,
    shape: &Shape,
    inter_pod: &InterPod,
) -> Option<NodeId> {
    let rank = |(id, node): (NodeId, &NodeState)| {
        shape.may_run_on(&node.object).then_some(())?;
        let fits = fit(&ledger.catalog, shape, node, &node.requested, None, None).is_ok();
        let inputs = ScoreInputs::of(packing, node, packing.price(node));
        let score =
            Scorer { catalog: &ledger.catalog, packing, shape }.filter_and_score(node, &inputs);
        assert_eq!(fits, score.is_some(), "counting cards and choosing them disagree");
        let keeps_rules = keeps_apart(ledger, inter_pod, node)
            && inter_pod
                .spread
                .iter()
                .all(|spread| stays_even(ledger, shape, inter_pod, spread, node));
        keeps_rules.then_some((Key::new(shape.untolerated(&node.object).count(), score?, id), id))
    };
    ledger.nodes().filter_map(rank).max().map(|(_, id)| id)
}

fn keeps_apart(ledger: &Ledger, own: &InterPod, here: &NodeState) -> bool {
    ledger.nodes().all(|(node, there)| {
        let repels = |term: &AffinityTerm, other: &InterPod| {
            let domain = here.object.labels.get(&term.topology_key);
            domain.is_some()
                && domain == there.object.labels.get(&term.topology_key)
                && term.selector.matches(&other.labels)
        };
        ledger.holders_on(node).map(|(_, holder)| &holder.class.inter_pod).all(|other| {
            !own.anti_affinity.iter().any(|term| repels(term, other))
                && !other.anti_affinity.iter().any(|term| repels(term, own))
        })
    })
}

fn stays_even(
    ledger: &Ledger,
    shape: &Shape,
    own: &InterPod,
    spread: &Spread,
    here: &NodeState,
) -> bool {
    let domain = |node: &NodeState| node.object.labels.get(&spread.topology_key).cloned();
    let counted = || ledger.nodes().filter(|(_, node)| shape.selects(&node.object));
    let pods_in = |value: Name| {
        let nodes = counted().filter(|(_, node)| domain(node).as_ref() == Some(&value));
        let pods = nodes.flat_map(|(node, _)| ledger.holders_on(node));
        pods.filter(|(_, pod)| spread.selector.matches(&pod.class.inter_pod.labels)).count()
    };
    let fewest = counted().filter_map(|(_, node)| domain(node)).map(pods_in).min().unwrap_or(0);
    let itself = usize::from(spread.selector.matches(&own.labels));
    domain(here).is_some_and(|value| pods_in(value) + itself <= fewest + spread.max_skew as usize)
}
