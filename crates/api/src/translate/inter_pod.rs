//! Pod affinity, anti-affinity and spread constraints.

use stowage_core::model::{
    AffinityTerm, CARD_TOPOLOGY, InterPod, Name, Requirement, Selector, Spread, Test,
};

use super::selector;
use crate::objects::{LabelSelector, Meta, Pod, PodAffinityTerm, SpreadConstraint, Text};

/// Spread binds only the pod itself, so it is left out once the pod is bound.
/// A bound pod's spread constraints bind nobody, and are read only if it `may_move`.
pub(super) fn inter_pod(pod: &Pod, may_move: bool) -> InterPod {
    let meta = &pod.metadata;
    let mut inter_pod = InterPod {
        namespace: meta.namespace.0.clone(),
        labels: meta.labels.to_labels(),
        ..InterPod::default()
    };
    if let Some(affinity) = &pod.spec.affinity {
        let (near, away) = (&affinity.pod_affinity, &affinity.pod_anti_affinity);
        inter_pod.affinity = near.required.iter().map(|own| term(own, meta)).collect();
        inter_pod.anti_affinity = away.required.iter().map(|own| term(own, meta)).collect();
        for (sign, wishes) in [(1, &near.preferred), (-1, &away.preferred)] {
            let weighted = wishes
                .iter()
                .map(|wish| (sign * i32::from(wish.weight), term(&wish.pod_affinity_term, meta)));
            inter_pod.preferred.extend(weighted);
        }
    }
    if may_move || pod.spec.node_name.is_empty() {
        let all = pod.spec.topology_spread_constraints.iter().map(|own| spread(own, meta));
        (inter_pod.card_spread, inter_pod.spread) =
            all.partition(|own| &*own.topology_key == CARD_TOPOLOGY);
    }
    inter_pod
}

fn term(term: &PodAffinityTerm, meta: &Meta) -> AffinityTerm {
    let mut namespaces: Vec<Name> = term.namespaces.iter().map(|name| name.0.clone()).collect();
    if namespaces.is_empty() && term.namespace_selector.is_none() {
        namespaces.push(meta.namespace.0.clone());
    }
    let (same, different) = (&term.match_label_keys, &term.mismatch_label_keys);
    AffinityTerm {
        selector: with_own_labels(term.label_selector.as_ref(), same, different, meta),
        namespaces,
        namespace_selector: term.namespace_selector.as_ref().map(|own| selector::labels(Some(own))),
        topology_key: term.topology_key.0.clone(),
    }
}

fn spread(constraint: &SpreadConstraint, meta: &Meta) -> Spread {
    Spread {
        selector: with_own_labels(
            constraint.label_selector.as_ref(),
            &constraint.match_label_keys,
            &[],
            meta,
        ),
        topology_key: constraint.topology_key.0.clone(),
        max_skew: constraint.max_skew,
        min_domains: constraint.min_domains.unwrap_or(1),
        required: &*constraint.when_unsatisfiable != "ScheduleAnyway",
        honours_affinity: &*constraint.node_affinity_policy != "Ignore",
        honours_taints: &*constraint.node_taints_policy == "Honor",
    }
}

/// Adds the label keys, unless the API server has done so when the pod was created.
fn with_own_labels(
    base: Option<&LabelSelector>,
    same: &[Text],
    different: &[Text],
    meta: &Meta,
) -> Selector {
    let mut selector = selector::labels(base);
    let merged =
        |key: &Text| base.is_none_or(|own| own.match_expressions.iter().any(|e| e.key == *key));
    for (keys, test) in [(same, Test::In as fn(Vec<Name>) -> Test), (different, Test::NotIn)] {
        for key in keys.iter().filter(|key| !merged(key)) {
            if let Some(value) = meta.labels.text(key) {
                selector
                    .0
                    .push(Requirement { key: key.0.clone(), test: test(vec![value.0.clone()]) });
            }
        }
    }
    selector
}
