//! What replaces a pod once it is gone, whether that makes it safe to move, and the service that it is part of.

use stowage_core::model::{Mobility, Name, ObjectKey, Replica};

use super::gang::{LWS_NAME, LWS_REPLICA};
use super::reservation_object;
use crate::objects::{Meta, Pod};

const REVISION: &str = "pod-template-hash";
/// Controllers whose pods belong to their node.
const TIED_TO_A_NODE: [&str; 2] = ["DaemonSet", "Node"];
/// Annotations and values with which a pod asks autoscalers and deschedulers to leave it alone.
const DO_NOT_MOVE: [(&str, &str); 3] = [
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ("karpenter.sh/do-not-disrupt", "true"),
    ("scheduling.koordinator.sh/eviction-cost", "2147483647"),
];

/// The kind and name of the pod's controller. For a Deployment's ReplicaSet it is the Deployment, which
/// stays the same through a rollout.
fn owner(meta: &Meta) -> Option<(&str, &str)> {
    let owner = meta.controller().filter(|own| !TIED_TO_A_NODE.contains(&&*own.kind))?;
    let hash = meta.labels.get(REVISION).filter(|_| &*owner.kind == "ReplicaSet");
    let deployment = hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
    Some(deployment.map_or((&owner.kind, &owner.name), |name| ("Deployment", name)))
}

/// `NAMESPACE/KIND/NAME`, if something would replace the pod.
pub(super) fn id(meta: &Meta) -> Option<Name> {
    owner(meta).map(|(kind, name)| format!("{}/{kind}/{name}", meta.namespace).into())
}

/// The pod's place in its service. The members of one gang are one replica.
pub(super) fn replica(pod: &Pod, gang: Option<&ObjectKey>) -> Option<Replica> {
    let (meta, labels) = (&pod.metadata, &pod.metadata.labels);
    let owner = owner(meta)?;
    let (kind, name) = labels.get(LWS_NAME).map_or(owner, |name| ("LeaderWorkerSet", name));
    let scales_by_cost = matches!(kind, "Deployment" | "ReplicaSet");
    let is_service = scales_by_cost || matches!(kind, "StatefulSet" | "LeaderWorkerSet");
    (is_service && matches!(&*pod.spec.restart_policy, "" | "Always")).then(|| Replica {
        service: format!("{}/{kind}/{name}", meta.namespace).into(),
        revision: labels.get(REVISION).filter(|_| kind == "Deployment").map(Name::from),
        group: labels.get(LWS_REPLICA).map(Name::from).or(gang.map(|gang| gang.name.clone())),
        heeds_deletion_cost: scales_by_cost && gang.is_none(),
    })
}

pub(super) fn mobility(meta: &Meta) -> Mobility {
    match meta.controller() {
        Some(owner) if TIED_TO_A_NODE.contains(&&*owner.kind) => Mobility::TiedToNode,
        Some(_) => Mobility::Replaced,
        None => Mobility::NotReplaced,
    }
}

pub(super) fn asks_to_stay(meta: &Meta) -> bool {
    DO_NOT_MOVE.iter().any(|(key, value)| meta.annotations.get(key) == Some(value))
}

/// A pod that must be near others, or spread among them, stays: its replacement would be judged by
/// pods that come and go while it is moved.
pub(super) fn is_movable(pod: &Pod) -> bool {
    let (meta, spec) = (&pod.metadata, &pod.spec);
    owner(meta).is_some()
        && reservation_object::affinity(meta).is_ok_and(|required| required.is_none())
        && !asks_to_stay(meta)
        && spec.affinity.as_ref().is_none_or(|own| own.pod_affinity.required.is_empty())
        && spec
            .topology_spread_constraints
            .iter()
            .all(|own| &*own.when_unsatisfiable == "ScheduleAnyway")
}
