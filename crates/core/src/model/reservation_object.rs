//! Reservation objects: capacity that an administrator sets aside on one node for pods that are yet to come.

use std::time::Duration;

use super::{Labels, Name, Pod, Selector, Taint, Toleration, WallTime};

/// A Reservation that has not ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReservationObject {
    /// The object's `metadata.uid`.
    pub uid: Name,
    /// What pods can select it by.
    pub labels: Labels,
    /// What it sets aside, as a pod that is pending or blocked.
    pub template: Pod,
    /// A pod that meets any of these is an *owner*, and may use it.
    pub owners: Vec<OwnerRule>,
    /// The first owner uses it up.
    pub is_used_once: bool,
    /// An owner may not take more of a reserved resource from the rest of the node.
    pub is_restricted: bool,
    /// It takes no new owner.
    pub unschedulable: bool,
    /// It takes only the owners that tolerate these.
    pub taints: Vec<Taint>,
    /// The lowest is used first.
    pub order: i64,
    /// How long after its creation it expires.
    pub lifetime: Option<Duration>,
    /// When it expires at the latest.
    pub expires_at: Option<WallTime>,
    /// If not, it is held only where its status says, and nothing is reported of it.
    pub is_ours: bool,
    /// The node that its status names.
    pub node: Option<Name>,
}

/// Which pods own a Reservation. A field that is empty matches anything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnerRule {
    /// The pod's namespace must be each of these.
    pub namespaces: Vec<Name>,
    /// The pod's name.
    pub name: Name,
    /// The pod's uid.
    pub uid: Name,
    /// The pod's controller.
    pub controller: Option<Controller>,
    /// The pod's labels.
    pub labels: Selector,
}

/// The object that controls a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Controller {
    /// Such as `ReplicaSet`.
    pub kind: Name,
    /// Its `metadata.name`.
    pub name: Name,
    /// Its `metadata.uid`.
    pub uid: Name,
}

/// The Reservations of which a pod must use one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ReservationAffinity {
    /// Empty for any name.
    pub name: Name,
    /// The Reservation's labels must match one of these.
    pub selectors: Vec<Selector>,
    /// The Reservation's taints that the pod ignores.
    pub tolerations: Vec<Toleration>,
}

/// Names the Reservation in which a pod was placed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReservationRef {
    /// Its `metadata.name`.
    pub name: Name,
    /// Its `metadata.uid`.
    pub uid: Name,
}
