//! An object of any of the kinds that the scheduler reads.

use serde::{Deserialize, Deserializer};

use super::{
    Claim, CsiDriver, CsiNode, DeviceClass, DeviceTaintRule, DisruptionBudget, ElasticQuota,
    GroupApi, HyperNode, Meta, MetaOnly, Network, NetworkApi, Node, ObjectKind, Owner, OwnerKind,
    Pod, PodGroup, PriorityClass, Queue, QueueApi, QuotaApi, Reservation, ResourceClaim,
    ResourceQuota, ResourceSlice, StorageCapacity, StorageClass, TaintRuleApi, Topology, Volume,
    VolumeAttachment,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Namespace(Box<MetaOnly>),
    Node(Box<Node>),
    Pod(Box<Pod>),
    Claim(Box<Claim>),
    Volume(Box<Volume>),
    StorageClass(Box<StorageClass>),
    CsiNode(Box<CsiNode>),
    CsiDriver(Box<CsiDriver>),
    StorageCapacity(Box<StorageCapacity>),
    VolumeAttachment(Box<VolumeAttachment>),
    DisruptionBudget(Box<DisruptionBudget>),
    ResourceQuota(Box<ResourceQuota>),
    PodGroup(GroupApi, Box<PodGroup>),
    ElasticQuota(QuotaApi, Box<ElasticQuota>),
    Topology(Box<Topology>),
    PriorityClass(Box<PriorityClass>),
    Queue(QueueApi, Box<Queue>),
    Network(NetworkApi, Box<Network>),
    HyperNode(Box<HyperNode>),
    Reservation(Box<Reservation>),
    Owner(OwnerKind, Box<Owner>),
    DeviceClass(Box<DeviceClass>),
    ResourceSlice(Box<ResourceSlice>),
    ResourceClaim(Box<ResourceClaim>),
    DeviceTaintRule(TaintRuleApi, Box<DeviceTaintRule>),
}

/// Why an object does not have the form of its kind.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

impl Object {
    /// Reads one object from JSON text.
    pub fn from_json(kind: ObjectKind, json: &str) -> Result<Self, Unreadable> {
        Self::read(kind, &mut serde_json::Deserializer::from_str(json))
    }

    /// Reads one object. An error names the field.
    pub fn read<'de, D: Deserializer<'de>>(kind: ObjectKind, from: D) -> Result<Self, Unreadable> {
        Ok(match kind {
            ObjectKind::Namespace => Self::Namespace(Unreadable::deserialize(from)?),
            ObjectKind::Node => Self::Node(Unreadable::deserialize(from)?),
            ObjectKind::Pod => Self::Pod(Unreadable::deserialize(from)?),
            ObjectKind::Claim => Self::Claim(Unreadable::deserialize(from)?),
            ObjectKind::Volume => Self::Volume(Unreadable::deserialize(from)?),
            ObjectKind::StorageClass => Self::StorageClass(Unreadable::deserialize(from)?),
            ObjectKind::CsiNode => Self::CsiNode(Unreadable::deserialize(from)?),
            ObjectKind::CsiDriver => Self::CsiDriver(Unreadable::deserialize(from)?),
            ObjectKind::StorageCapacity => Self::StorageCapacity(Unreadable::deserialize(from)?),
            ObjectKind::VolumeAttachment => Self::VolumeAttachment(Unreadable::deserialize(from)?),
            ObjectKind::DisruptionBudget => Self::DisruptionBudget(Unreadable::deserialize(from)?),
            ObjectKind::ResourceQuota => Self::ResourceQuota(Unreadable::deserialize(from)?),
            ObjectKind::PodGroup(api) => Self::PodGroup(api, Unreadable::deserialize(from)?),
            ObjectKind::ElasticQuota(api) => {
                Self::ElasticQuota(api, Unreadable::deserialize(from)?)
            }
            ObjectKind::Topology => Self::Topology(Unreadable::deserialize(from)?),
            ObjectKind::PriorityClass => Self::PriorityClass(Unreadable::deserialize(from)?),
            ObjectKind::Queue(api) => Self::Queue(api, Unreadable::deserialize(from)?),
            ObjectKind::Network(api) => Self::Network(api, Unreadable::deserialize(from)?),
            ObjectKind::Reservation => Self::Reservation(Unreadable::deserialize(from)?),
            ObjectKind::HyperNode => Self::HyperNode(Unreadable::deserialize(from)?),
            ObjectKind::Owner(kind) => Self::Owner(kind, Unreadable::deserialize(from)?),
            ObjectKind::DeviceClass => Self::DeviceClass(Unreadable::deserialize(from)?),
            ObjectKind::ResourceSlice => Self::ResourceSlice(Unreadable::deserialize(from)?),
            ObjectKind::ResourceClaim => Self::ResourceClaim(Unreadable::deserialize(from)?),
            ObjectKind::DeviceTaintRule(api) => {
                Self::DeviceTaintRule(api, Unreadable::deserialize(from)?)
            }
        })
    }

    pub fn kind(&self) -> ObjectKind {
        match self {
            Self::Namespace(_) => ObjectKind::Namespace,
            Self::Node(_) => ObjectKind::Node,
            Self::Pod(_) => ObjectKind::Pod,
            Self::Claim(_) => ObjectKind::Claim,
            Self::Volume(_) => ObjectKind::Volume,
            Self::StorageClass(_) => ObjectKind::StorageClass,
            Self::CsiNode(_) => ObjectKind::CsiNode,
            Self::CsiDriver(_) => ObjectKind::CsiDriver,
            Self::StorageCapacity(_) => ObjectKind::StorageCapacity,
            Self::VolumeAttachment(_) => ObjectKind::VolumeAttachment,
            Self::DisruptionBudget(_) => ObjectKind::DisruptionBudget,
            Self::ResourceQuota(_) => ObjectKind::ResourceQuota,
            Self::PodGroup(api, _) => ObjectKind::PodGroup(*api),
            Self::ElasticQuota(api, _) => ObjectKind::ElasticQuota(*api),
            Self::Topology(_) => ObjectKind::Topology,
            Self::PriorityClass(_) => ObjectKind::PriorityClass,
            Self::Queue(api, _) => ObjectKind::Queue(*api),
            Self::Network(api, _) => ObjectKind::Network(*api),
            Self::Reservation(_) => ObjectKind::Reservation,
            Self::HyperNode(_) => ObjectKind::HyperNode,
            Self::Owner(kind, _) => ObjectKind::Owner(*kind),
            Self::DeviceClass(_) => ObjectKind::DeviceClass,
            Self::ResourceSlice(_) => ObjectKind::ResourceSlice,
            Self::ResourceClaim(_) => ObjectKind::ResourceClaim,
            Self::DeviceTaintRule(api, _) => ObjectKind::DeviceTaintRule(*api),
        }
    }

    pub fn meta(&self) -> &Meta {
        match self {
            Self::Namespace(object) => &object.metadata,
            Self::Node(object) => &object.metadata,
            Self::Pod(object) => &object.metadata,
            Self::Claim(object) => &object.metadata,
            Self::Volume(object) => &object.metadata,
            Self::StorageClass(object) => &object.metadata,
            Self::CsiNode(object) => &object.metadata,
            Self::CsiDriver(object) => &object.metadata,
            Self::StorageCapacity(object) => &object.metadata,
            Self::VolumeAttachment(object) => &object.metadata,
            Self::DisruptionBudget(object) => &object.metadata,
            Self::ResourceQuota(object) => &object.metadata,
            Self::PodGroup(_, object) => &object.metadata,
            Self::ElasticQuota(_, object) => &object.metadata,
            Self::Topology(object) => &object.metadata,
            Self::PriorityClass(object) => &object.metadata,
            Self::Queue(_, object) => &object.metadata,
            Self::Network(_, object) => &object.metadata,
            Self::Reservation(object) => &object.metadata,
            Self::HyperNode(object) => &object.metadata,
            Self::Owner(_, object) => &object.metadata,
            Self::DeviceClass(object) => &object.metadata,
            Self::ResourceSlice(object) => &object.metadata,
            Self::ResourceClaim(object) => &object.metadata,
            Self::DeviceTaintRule(_, object) => &object.metadata,
        }
    }
}

impl Unreadable {
    /// Reads any value, naming the field in an error.
    pub fn deserialize<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<T, Self> {
        serde_path_to_error::deserialize(from).map_err(|error| Self(error.to_string()))
    }
}
