//! Ranks nodes by a pod's soft preferences, which outrank packing.

use std::collections::BinaryHeap;

use super::domains::DomainCounts;
use super::inter_pod::InterPodCounts;
use super::score::Key;
use crate::holder::NodeId;
use crate::ledger::Ledger;
use crate::model::Shape;

/// kube-scheduler's weights for soft taints, node affinity, pod affinity and spread.
const WEIGHTS: [f64; 4] = [3.0, 2.0, 2.0, 2.0];

pub(super) fn has_any(shape: &Shape, inter_pod: &InterPodCounts) -> bool {
    !(shape.preferred_nodes.is_empty()
        && inter_pod.preferred.is_empty()
        && inter_pod.soft_spread.is_empty())
}

/// A test for the nodes that no other beats on any preference. If one of them can take the pod, the
/// others need not be ranked. `None` for a pod with preferred nodes, of which none may be best on all.
pub(super) fn unbeatable<'a>(
    shape: &Shape,
    inter_pod: &'a InterPodCounts,
) -> Option<impl Fn(NodeId, Key) -> bool + use<'a>> {
    shape.preferred_nodes.is_empty().then(|| {
        let highest = |by_domain: &DomainCounts| {
            // A node without the label counts as zero.
            let least = if by_domain.domains.has_all_nodes { i32::MIN } else { 0 };
            by_domain.counts.iter().copied().fold(least, i32::max)
        };
        let lowest =
            |by_domain: &DomainCounts| by_domain.counts.iter().copied().fold(i32::MAX, i32::min);
        let preferred = Vec::from_iter(inter_pod.preferred.iter().map(|own| (own, highest(own))));
        let spread = Vec::from_iter(inter_pod.soft_spread.iter().map(|own| (own, lowest(own))));
        move |node, key: Key| {
            preferred.iter().all(|(by_domain, best)| by_domain.at(node).unwrap_or(0) == *best)
                && spread.iter().all(|(by_domain, best)| by_domain.at(node) == Some(*best))
                && key.soft_taints() == 0
        }
    })
}

/// The `feasible` nodes, best first. Each kind of preference is scaled to run from the worst of
/// them to the best before they are added up.
pub(super) fn rank(
    ledger: &Ledger,
    shape: &Shape,
    inter_pod: &InterPodCounts,
    feasible: &mut dyn Iterator<Item = (NodeId, Key)>,
) -> impl Iterator<Item = NodeId> + use<> {
    let measure = |(node, key): (NodeId, Key)| {
        let met =
            shape.preferred_nodes.iter().filter(|(_, t)| t.matches(&ledger.node(node).object));
        let preferred = inter_pod.preferred.iter().filter_map(|by_domain| by_domain.at(node));
        // A domain among many counts for more than one among few.
        let crowding = inter_pod.soft_spread.iter().map(|by_domain| {
            Some(f64::from(by_domain.at(node)?) * (by_domain.counts.len() as f64 + 2.0).ln())
        });
        let measures = [
            Some(-(key.soft_taints() as f64)),
            Some(met.map(|(weight, _)| f64::from(*weight)).sum()),
            Some(preferred.map(f64::from).sum()),
            crowding.sum::<Option<f64>>().map(|crowding| -crowding),
        ];
        (measures, key, node)
    };
    let measured: Vec<([Option<f64>; 4], Key, NodeId)> = feasible.map(measure).collect();
    let ranges: [(f64, f64); 4] = std::array::from_fn(|kind| {
        let values = measured.iter().filter_map(|(measures, ..)| measures[kind]);
        values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
    });
    let total = |(measures, key, node): ([Option<f64>; 4], Key, NodeId)| {
        let scaled = (0..4).map(|kind| match (measures[kind], ranges[kind]) {
            (None, _) => -WEIGHTS[kind],
            (Some(value), (low, high)) if high > low => {
                WEIGHTS[kind] * (value - low) / (high - low)
            }
            (Some(_), _) => 0.0,
        });
        ((scaled.sum::<f64>() * 1e9) as i64, key, node)
    };
    let mut ranked: BinaryHeap<_> = measured.into_iter().map(total).collect();
    std::iter::from_fn(move || ranked.pop().map(|(.., node)| node))
}
