//! What must be known of the whole input before any workload is given its pods.

use std::collections::{BTreeMap, HashMap, HashSet};

use stowage_api::objects::{Meta, Node, Object, Pod, Text};
use stowage_core::model::ObjectKey;

use crate::daemon_sets;
use crate::manifest::Item;
use crate::pod_set::PodSet;

/// A namespace, a kind and a name.
type WorkloadId = (Text, Text, Text);

/// A pod of the input that has a controller.
pub(crate) struct OwnedPod {
    pub meta: Meta,
    pub has_succeeded: bool,
    /// It has not ended, is not being deleted, and is not on a node that is missing.
    pub is_active: bool,
    pub has_lost_its_node: bool,
    pub node: Option<String>,
}

#[derive(Default)]
pub(crate) struct InputIndex {
    node_names: HashSet<Text>,
    /// Filled in only if there is a DaemonSet.
    pub nodes: BTreeMap<Text, Node>,
    pub pod_groups: HashSet<ObjectKey>,
    pub pod_names: HashSet<ObjectKey>,
    /// By namespace.
    owned: HashMap<Text, Vec<OwnedPod>>,
    /// Workloads that stand for their pods, so that the ReplicaSets or Jobs which they own do not.
    top_owners: HashSet<WorkloadId>,
    /// The position of the last item for each of Kubernetes' own workloads.
    latest: HashMap<WorkloadId, usize>,
}

fn id_of(set: &PodSet) -> WorkloadId {
    (set.workload.metadata.namespace.clone(), set.owner.kind.clone(), set.owner.name.clone())
}

impl InputIndex {
    pub fn new(items: &[Item]) -> Self {
        let mut index = Self::default();
        let has_daemon_sets =
            items.iter().any(|item| matches!(item, Item::PodSet(set) if set.is_daemon_set()));
        for (position, item) in items.iter().enumerate() {
            match item {
                Item::Object(Object::Node(node)) => {
                    index.node_names.insert(node.metadata.name.clone());
                    index.nodes.extend(
                        has_daemon_sets.then(|| (node.metadata.name.clone(), (**node).clone())),
                    );
                }
                Item::Object(Object::PodGroup(_, own)) => {
                    _ = index.pod_groups.insert(own.metadata.key())
                }
                Item::PodSet(set) => {
                    index.top_owners.extend(
                        (set.name_label.is_some() || &*set.owner.kind == "Deployment")
                            .then(|| id_of(set)),
                    );
                    index.latest.extend(set.name_label.is_none().then(|| (id_of(set), position)));
                }
                _ => {}
            }
        }
        let has_workloads = !(index.latest.is_empty() && index.top_owners.is_empty());
        for item in items.iter().filter(|_| has_workloads) {
            let Item::Object(Object::Pod(pod)) = item else { continue };
            index.pod_names.insert(pod.metadata.key());
            if pod.metadata.controller().is_some() {
                let own = OwnedPod {
                    meta: pod.metadata.clone(),
                    has_succeeded: &*pod.status.phase == "Succeeded",
                    is_active: !(pod.is_terminal()
                        || pod.metadata.deletion_timestamp.is_some()
                        || index.has_lost_its_node(pod)),
                    has_lost_its_node: index.has_lost_its_node(pod),
                    node: daemon_sets::node_of(pod).map(str::to_owned),
                };
                index.owned.entry(pod.metadata.namespace.clone()).or_default().push(own);
            }
        }
        index
    }

    /// Whether the pod is on a node that is not in the input.
    pub fn has_lost_its_node(&self, pod: &Pod) -> bool {
        !(pod.spec.node_name.is_empty()
            || pod.is_terminal()
            || self.node_names.contains(&pod.spec.node_name))
    }

    /// False for the item at this position if a later one replaces it, or another workload stands for its pods.
    pub fn counts(&self, position: usize, set: &PodSet) -> bool {
        let meta = &set.workload.metadata;
        let owner = meta
            .controller()
            .map(|own| (meta.namespace.clone(), own.kind.clone(), own.name.clone()));
        let is_replaced = set.name_label.is_none()
            && !meta.name.ends_with('-')
            && self.latest.get(&id_of(set)) != Some(&position);
        !is_replaced && owner.is_none_or(|owner| !self.top_owners.contains(&owner))
    }

    /// The pods of the set's workload. An operator's workload may have other sets too.
    pub fn pods_of(&self, set: &PodSet) -> Vec<&OwnedPod> {
        let pods = self.owned.get(&set.workload.metadata.namespace).into_iter().flatten();
        pods.filter(|pod| set.shares_workload_with(&pod.meta)).collect()
    }
}
