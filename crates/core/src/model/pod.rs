//! A pod's requests, constraints and state.

use std::sync::Arc;
use std::time::Duration;

use super::{
    ClaimBlocker, ClaimDemand, Controller, Exclusive, GangSpec, ImageId, InterPod, Membership,
    Moment, Mount, Name, Node, NodePolicy, NodeSelector, NodeTerm, ObjectKey, PlacedClaim,
    PodClaims, ReservationAffinity, ReservationRef, Resources, Selector, Taint, TaintEffect,
    Toleration, VolumeBinding, WallTime,
};
use crate::cpu::{CpuDemand, CpuGrant};
use crate::device::{Demand, Grant, Role};

/// The taint that a pod must tolerate to be placed on a cordoned node.
pub(crate) const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// What scheduling needs to know of a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    /// The pod's `metadata.uid`, which, unlike its name, is never reused.
    pub uid: Name,
    /// Its namespace and name.
    pub key: ObjectKey,
    /// What it needs of a node.
    pub shape: Shape,
    /// How it relates to other pods.
    pub inter_pod: InterPod,
    /// The volumes that limit where it can run.
    pub mounts: Vec<Mount>,
    /// The ResourceClaims that it names.
    pub claims: PodClaims,
    /// Its priority, quota and gang.
    pub attributes: SchedulingAttributes,
    /// Its gang's settings, where the pod carries them itself.
    pub gang_spec: Option<Box<GangSpec>>,
    /// Its part in its gang. `None` if it has no gang, or says nothing more.
    pub membership: Option<Box<Membership>>,
    /// What would replace it if it were evicted. Its replacement has the same value.
    pub workload: Option<Name>,
    /// Its controller, by which a Reservation can name it as an owner.
    pub controller: Option<Controller>,
    /// Its `creationTimestamp`.
    pub created_at: Option<WallTime>,
    /// Whether it is pending, blocked, bound or finished.
    pub state: PodState,
}

/// The requests and constraints of a pod that can be checked by looking at one node alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Its peak use of the node's resources, devices aside.
    pub requests: Resources,
    /// Host ports and disks.
    pub exclusives: Vec<Exclusive>,
    /// Devices, one entry for each kind.
    pub devices: Vec<Demand>,
    /// Its ResourceClaims. The scheduler fills these in.
    pub claims: Vec<ClaimDemand>,
    /// What it asks of CPUs and NUMA nodes, beyond amounts.
    pub cpus: CpuDemand,
    /// Labels that the node must have.
    pub node_selector: Selector,
    /// Terms of which the node must meet one.
    pub node_affinity: Option<NodeSelector>,
    /// Features that the node must declare.
    pub node_features: Vec<Name>,
    /// Preferred node affinity: terms with their weights.
    pub preferred_nodes: Vec<(i32, NodeTerm)>,
    /// Taints that it ignores.
    pub tolerations: Vec<Toleration>,
    /// How to choose among the nodes that fit.
    pub node_policy: NodePolicy,
}

impl Shape {
    /// Whether it asks for devices, of a device plugin or of a DRA driver.
    pub fn has_devices(&self) -> bool {
        let is_named = |claim: &ClaimDemand| !claim.spec.is_for_extended_resources;
        !self.devices.is_empty() || self.claims.iter().any(is_named)
    }

    /// Whether a claim takes the place of this extended resource on `node`.
    pub(crate) fn claims_instead(&self, resource: &str, node: &Node) -> bool {
        let mut requests = self.claims.iter().flat_map(|claim| &claim.spec.requests);
        requests.any(|request| request.instead_of.as_deref() == Some(resource))
            && node.allocatable.get(resource) == 0
    }

    /// Whether other pods could be on the same cards.
    pub(crate) fn may_share_cards(&self) -> bool {
        self.devices.iter().any(|demand| !demand.whole)
            || self.claims.iter().any(|claim| !claim.spec.is_for_extended_resources)
    }

    pub(crate) fn has_init_devices(&self) -> bool {
        self.devices.iter().flat_map(|demand| &demand.asks).any(|ask| ask.role == Role::Init)
    }

    pub(crate) fn selects(&self, node: &Node) -> bool {
        self.node_selector.matches(&node.labels)
            && self.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
    }

    /// Whether the node's labels, taints and cordon allow the pod, whatever runs there.
    pub fn may_run_on(&self, node: &Node) -> bool {
        !self.is_stopped_by_cordon(node)
            && self.selects(node)
            && self.untolerated_hard_taint(node).is_none()
            && self.missing_feature(node).is_none()
    }

    pub(crate) fn missing_feature(&self, node: &Node) -> Option<&Name> {
        self.node_features.iter().find(|feature| !node.features.contains(feature))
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

    pub(crate) fn untolerated_hard_taint<'a>(&'a self, node: &'a Node) -> Option<&'a Taint> {
        self.untolerated(node).find(|taint| taint.effect != TaintEffect::PreferNoSchedule)
    }
}

/// What decides a pod's place in the queue, whom it may preempt, and who may preempt it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SchedulingAttributes {
    /// Higher goes first, and may evict lower.
    pub priority: i32,
    /// Its `preemptionPolicy` is `Never`.
    pub never_preempts: bool,
    /// It has a system priority and is in a system namespace, so it outranks every guarantee.
    pub is_system: bool,
    /// Whether it may be evicted.
    pub protection: Protection,
    /// For this long after its start it is safe from all but a guarantee.
    pub cooldown: Duration,
    /// The elastic quota that it names.
    pub quota: Option<Name>,
    /// The quota that takes it if it names none and its namespace has none, provided that it exists.
    pub default_quota: Option<Name>,
    /// The gang that it belongs to.
    pub gang: Option<ObjectKey>,
    /// The uid of a gang member's controller, which tells one run of the gang from the next. It is
    /// left out for other pods, so that the replicas of different owners can share a queue entry.
    pub controller: Option<Name>,
    /// Its `activeDeadlineSeconds`: the longest that it can run.
    pub deadline: Option<Duration>,
    /// Its containers are restarted when they exit, so it is not expected to end by itself.
    pub restarts_always: bool,
    /// Its `terminationGracePeriodSeconds`.
    pub grace_period: Duration,
    /// What the scopes of a resource quota select it by.
    pub scopes: PodScopes,
    /// The images of its containers.
    pub images: Vec<ImageId>,
    /// It may run only in one of these Reservations.
    pub reservation_affinity: Option<Box<ReservationAffinity>>,
    /// It is not a pod, but the template of a Reservation.
    pub is_reservation_template: bool,
}

/// What the scopes of a resource quota can ask about a pod, beside whether it has a deadline.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodScopes {
    /// Its `priorityClassName`.
    pub priority_class: Option<Name>,
    /// No container states CPU or memory.
    pub is_best_effort: bool,
    /// One of its pod affinity terms names or selects namespaces.
    pub crosses_namespaces: bool,
}

/// What keeps a pod from being evicted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protection {
    /// Nothing does.
    #[default]
    None,
    /// A label. It holds against any priority, and against reclaim while all the labelled pods of
    /// its quota fit in the guarantee.
    Label,
    /// A label as above. In return, such a pod is placed only within its quota's guarantee.
    LabelWithinGuarantee,
    /// It is a static pod, which the kubelet runs whatever happens to its object.
    Static,
}

impl Protection {
    pub(crate) fn is_label(self) -> bool {
        matches!(self, Self::Label | Self::LabelWithinGuarantee)
    }
}

/// A pod's state, as the cluster reports it.
#[derive(Clone, Debug, PartialEq)]
pub enum PodState {
    /// It waits for this scheduler to place it.
    Pending {
        /// The node on which pods were preempted for it.
        nominated: Option<Name>,
        /// The node on which capacity is reserved for it because its gang has waited long.
        reserved: Option<Name>,
    },
    /// It is this scheduler's, but cannot be placed as it is written.
    Blocked(Blocker),
    /// It is on a node, whichever scheduler placed it.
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
    /// The names of its `schedulingGates`.
    Gates(Vec<Name>),
    /// It needs the feature described here, which we lack.
    Unsupported(Name),
    /// A request cannot be read, for the reason given here.
    Invalid(Name),
    /// It cannot use the ResourceClaim of this name.
    Claim(Name, ClaimBlocker),
}

/// The facts about a pod that is on a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bound {
    /// The pod's `spec.nodeName`.
    pub node: Name,
    /// What its record says that it was given. Read when the pod is first seen bound, never again.
    pub grants: Vec<Grant>,
    /// The CPUs and NUMA nodes in its record, read likewise.
    pub cpus: Option<Arc<CpuGrant>>,
    /// Its ordinary init containers have all finished.
    pub initialised: bool,
    /// Set once the pod has been deleted: the time after which it is far past its grace period, so
    /// that no other pod should wait for it to end.
    pub stuck_at: Option<Moment>,
    /// When its deadline runs out.
    pub ends_by: Option<Moment>,
    /// When its kubelet accepted it.
    pub started_at: Option<WallTime>,
    /// What its replacement would ask for. `None` unless we would place that, and may move this pod.
    pub replacement: Option<Box<Shape>>,
    /// What it would ask for if it were new. Only a reader that plans moves fills this in.
    pub as_new: Option<Box<Shape>>,
    /// The Reservation that its record names, read like its grants.
    pub reservation: Option<ReservationRef>,
    /// What matters only if its card or its node fails, or it is deleted.
    pub status: BoundStatus,
}

/// The part of a bound pod's status that no placement depends on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BoundStatus {
    /// Set once it has been deleted: the end of its grace period.
    pub grace_ends_at: Option<Moment>,
    /// Whether it does any work that a disruption budget could protect.
    pub readiness: Readiness,
    /// What would become of it if it were evicted.
    pub mobility: Mobility,
    /// It has the `DisruptionTarget` condition: somebody wants it away from its place.
    pub is_disrupted: bool,
    /// It asks autoscalers and deschedulers to leave it alone.
    pub asks_to_stay: bool,
    /// A condition on it says that one of its cards is out of service.
    pub has_card_fault: bool,
}

/// What would become of a bound pod if it were evicted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mobility {
    /// Its controller would replace it.
    #[default]
    Replaced,
    /// It has no controller, so somebody would have to create it again.
    NotReplaced,
    /// It is a DaemonSet's or a static pod, and belongs to its node.
    TiedToNode,
}

/// How a bound pod stands with its disruption budgets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    /// Nothing says that it is not ready.
    #[default]
    Ready,
    /// It runs, and its `Ready` condition is false.
    Unready,
    /// Its kubelet has taken it on, and its containers have not started.
    Pending,
}

/// The decision for one pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    /// The node, as it was when the decision was made.
    pub node: Arc<Node>,
    /// The slices, by kind and then by container.
    pub grants: Vec<Grant>,
    /// Its exclusive CPUs and its share of each NUMA node. `None` if it may use the whole node.
    pub cpus: Option<Arc<CpuGrant>>,
    /// Claims that must be supplied before the pod is bound.
    pub volumes: Vec<VolumeBinding>,
    /// ResourceClaims that must be allocated, and reserved for the pod, before it is bound.
    pub claims: Vec<PlacedClaim>,
    /// The Reservation that it uses.
    pub reservation: Option<ReservationRef>,
    /// Pods with the same number start together: none is bound until the claims of all are ready.
    pub starts_with: Option<u64>,
}
