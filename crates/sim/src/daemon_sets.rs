//! The pods that a DaemonSet's controller would create: one for each node that allows it and has none.

use std::collections::{BTreeMap, HashSet};

use stowage_api::objects::{
    self, Expression, NodeSelector, NodeSelectorTerm, Pod, Text, Toleration,
};
use stowage_api::{Context, Translator};

use crate::pod_set::PodSet;

/// The controller lets its pods onto nodes with these taints.
const TOLERATED: [&str; 4] = ["unschedulable", "disk-pressure", "memory-pressure", "pid-pressure"];

/// `served` are the names of the nodes that have one of its pods.
pub(crate) fn pods(
    (translator, context): (&Translator, Context),
    set: &PodSet,
    nodes: &BTreeMap<Text, objects::Node>,
    served: &HashSet<&str>,
) -> Vec<Pod> {
    let mut template = set.pod(0, 0);
    template.spec.tolerations.extend(TOLERATED.map(|taint| Toleration {
        key: format!("node.kubernetes.io/{taint}").into(),
        operator: "Exists".into(),
        ..Toleration::default()
    }));
    let shape = translator.shape_as_new(&template, context).unwrap_or_default();
    let lacking = nodes.iter().filter(|(name, node)| {
        !served.contains(&***name) && shape.may_run_on(&translator.node(node).0)
    });
    let pod_for = |(node, _): (&Text, _)| {
        let mut pod = Pod::clone(&template);
        pod.metadata.name = format!("{}-{node}", set.workload.metadata.name).into();
        let name = Expression {
            key: "metadata.name".into(),
            operator: "In".into(),
            values: vec![node.clone()],
        };
        let term = NodeSelectorTerm { match_fields: vec![name], ..NodeSelectorTerm::default() };
        pod.spec.affinity.get_or_insert_default().node_affinity.required =
            Some(NodeSelector { node_selector_terms: vec![term] });
        pod
    };
    lacking.map(pod_for).collect()
}

/// The node that a DaemonSet's pod is on, or is meant for.
pub(crate) fn node_of(pod: &Pod) -> Option<&str> {
    let required = || pod.spec.affinity.as_ref()?.node_affinity.required.as_ref();
    let named = || required()?.node_selector_terms.first()?.match_fields.first()?.values.first();
    Some(&pod.spec.node_name).filter(|node| !node.is_empty()).or_else(named).map(|node| &**node)
}
