//! The plain values that describe a cluster to the core.

mod gang;
mod inter_pod;
mod network;
mod node;
mod pod;
mod reservation_object;
mod resource_claim;
mod resource_slice;
mod storage;

pub use gang::{
    DisruptionBudget, GangSpec, MOST_LINKED_GANGS, MOST_SUBGROUPS, MatchPolicy, MemberSettings,
    Membership, PreemptionToleration, PriorityClass, Subgroup,
};
pub use inter_pod::{AffinityTerm, CARD_TOPOLOGY, InterPod, Replica, Spread};
pub use network::{
    Network, NetworkLevel, NetworkRef, NodeMatch, Segments, Switch, TopologyConstraint,
};
pub use node::{
    CountedCards, ImageId, Node, NodeSelector, NodeTerm, Taint, TaintEffect, Toleration,
};
pub(crate) use pod::CORDON_TAINT;
pub use pod::{
    Blocker, Bound, BoundStatus, Mobility, Placement, Pod, PodScopes, PodState, Protection,
    Readiness, SchedulingAttributes, Shape,
};
pub use reservation_object::{
    Controller, OwnerRule, ReservationAffinity, ReservationObject, ReservationRef,
};
pub use resource_claim::{
    Alternative, ClaimAllocation, ClaimBlocker, ClaimDemand, ClaimSpec, DeviceClass,
    DeviceConstraint, DeviceRequest, DeviceResult, DeviceSelector, DraChange, FailedSearches,
    HeldClaim, PlacedClaim, PodClaim, PodClaims, ResourceClaim, extended_resource_claim,
};
pub use resource_slice::{
    Attribute, Capacity, Counter, Device, DeviceTaintRule, PoolId, Reach, ResourceSlice, Sizes,
};
pub use storage::{
    AccessModes, Attachment, Claim, ClaimState, CsiVolume, Mount, StorageCapacity, StorageChange,
    StorageClass, Supply, Volume, VolumeBinding, Zones,
};

pub use crate::primitives::{
    Amount, Exclusive, Labels, Moment, Name, NodePolicy, ObjectKey, Requirement, Resources,
    Selector, Test, WallTime,
};
