//! A pod: what it needs, on what terms, and where it stands.

use std::sync::Arc;
use std::time::Duration;

use super::{
    Exclusive, GangSpec, InterPod, Moment, Mount, Name, Node, NodePolicy, NodeSelector, NodeTerm,
    ObjectKey, Resources, Selector, Taint, TaintEffect, Toleration, VolumeBinding,
};
use crate::cpu::{CpuDemand, CpuGrant};
use crate::device::{Demand, Grant, Role};

/// The taint that a pod must tolerate to be placed on a cordoned node.
pub(crate) const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// What scheduling needs to know of a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    /// Its identity. Names are reused; this is not.
    pub uid: Name,
    /// Its namespace and name.
    pub key: ObjectKey,
    /// What it needs of a node.
    pub shape: Shape,
    /// How it relates to other pods.
    pub inter_pod: InterPod,
    /// Its volumes.
    pub mounts: Vec<Mount>,
    /// Its rights and memberships.
    pub attributes: SchedulingAttributes,
    /// Its gang's settings, where the pod carries them itself.
    pub gang_spec: Option<GangSpec>,
    /// Where it stands.
    pub state: PodState,
}

/// Everything about a pod that can be judged by looking at one node alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Its peak use of the node's resources, devices aside.
    pub requests: Resources,
    /// Host ports and disks.
    pub exclusives: Vec<Exclusive>,
    /// Devices, one entry for each kind.
    pub devices: Vec<Demand>,
    /// What it asks of CPUs and NUMA nodes, beyond amounts.
    pub cpus: CpuDemand,
    /// Labels that the node must have.
    pub node_selector: Selector,
    /// Terms of which the node must meet one.
    pub node_affinity: Option<NodeSelector>,
    /// Weighted terms that the node had better meet.
    pub preferred_nodes: Vec<(i32, NodeTerm)>,
    /// Taints that it ignores.
    pub tolerations: Vec<Toleration>,
    /// How to choose among the nodes that fit.
    pub node_policy: NodePolicy,
}

impl Shape {
    pub(crate) fn has_init_devices(&self) -> bool {
        self.devices.iter().flat_map(|demand| &demand.asks).any(|ask| ask.role == Role::Init)
    }

    pub(crate) fn selects(&self, node: &Node) -> bool {
        self.node_selector.matches(&node.labels)
            && self.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
    }

    /// Whether the node's labels, taints and cordon allow the pod, whatever runs there.
    pub(crate) fn may_run_on(&self, node: &Node) -> bool {
        !self.is_stopped_by_cordon(node) && self.selects(node) && self.barring_taint(node).is_none()
    }

    pub(crate) fn is_stopped_by_cordon(&self, node: &Node) -> bool {
        node.unschedulable && !self.tolerates(CORDON_TAINT, "", TaintEffect::NoSchedule)
    }

    fn tolerates(&self, key: &str, value: &str, effect: TaintEffect) -> bool {
        self.tolerations.iter().any(|toleration| toleration.covers(key, value, effect))
    }

    /// The taints of `node` that it does not tolerate, soft ones included.
    pub(crate) fn untolerated<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Taint> {
        node.taints.iter().filter(|taint| !self.tolerates(&taint.key, &taint.value, taint.effect))
    }

    pub(crate) fn barring_taint<'a>(&'a self, node: &'a Node) -> Option<&'a Taint> {
        self.untolerated(node).find(|taint| taint.effect != TaintEffect::PreferNoSchedule)
    }
}

/// A pod's rights and memberships.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SchedulingAttributes {
    /// Higher goes first, and may evict lower.
    pub priority: i32,
    /// It would rather wait than evict anyone.
    pub never_preempts: bool,
    /// Whether it may be evicted.
    pub protection: Protection,
    /// The elastic quota that it names.
    pub quota: Option<Name>,
    /// The gang that it belongs to.
    pub gang: Option<ObjectKey>,
    /// The uid of a gang member's controller, which tells one run of the gang from the next. It is
    /// left out for other pods, so that the replicas of different owners can share a queue entry.
    pub controller: Option<Name>,
    /// The longest that it can run.
    pub deadline: Option<Duration>,
}

impl SchedulingAttributes {
    /// Whether it has one of the priorities that Kubernetes keeps for its own components.
    pub(crate) fn is_critical(&self) -> bool {
        self.priority >= 2_000_000_000
    }
}

/// Whether a pod may be evicted to make room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protection {
    /// It may.
    #[default]
    None,
    /// It may not.
    Always,
    /// It may not, and in return such pods must together fit within their quota's guarantee.
    WithinGuarantee,
}

/// Where a pod stands.
#[derive(Clone, Debug, PartialEq)]
pub enum PodState {
    /// Ours to place.
    Pending {
        /// The node on which pods were preempted for it.
        nominated: Option<Name>,
        /// The node on which capacity is reserved for it because its gang has waited long.
        reserved: Option<Name>,
    },
    /// Ours, but it cannot be placed as it is written.
    Blocked(Blocker),
    /// On a node, whoever put it there.
    Bound(Bound),
    /// Done. It holds nothing, but shows that its gang has started.
    Succeeded,
}

impl Default for PodState {
    fn default() -> Self {
        Self::Pending { nominated: None, reserved: None }
    }
}

/// Something in a pod that keeps it from being tried at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// Scheduling gates.
    Gates(Vec<Name>),
    /// It needs the feature described here, which we lack.
    Unsupported(Name),
    /// A request cannot be read, for the reason given here.
    Invalid(Name),
}

/// The facts about a pod that is on a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bound {
    /// The node.
    pub node: Name,
    /// What its record says that it was given. Read when the pod is first seen bound, never again.
    pub grants: Vec<Grant>,
    /// The same for its CPUs and NUMA nodes.
    pub cpus: Option<Arc<CpuGrant>>,
    /// Its ordinary init containers have all finished.
    pub initialised: bool,
    /// Set once the pod has been deleted: the time after which it is far past its grace period, so
    /// that no other pod should wait for it to end.
    pub stuck_at: Option<Moment>,
    /// When its deadline runs out.
    pub ends_by: Option<Moment>,
}

/// The decision for one pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    /// The node, as it was when the decision was made.
    pub node: Arc<Node>,
    /// The slices, by kind and then by container.
    pub grants: Vec<Grant>,
    /// Its own CPUs and its part of NUMA nodes, unless it floats over the whole node.
    pub cpus: Option<Arc<CpuGrant>>,
    /// Claims that must be supplied before the pod is bound.
    pub volumes: Vec<VolumeBinding>,
}
