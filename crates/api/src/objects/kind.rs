//! The kinds of object that the scheduler reads, and where the API serves them.

use serde::{Deserialize, Deserializer};

use super::{
    Claim, CsiDriver, CsiNode, DisruptionBudget, ElasticQuota, Meta, MetaOnly, Node, Pod, PodGroup,
    ResourceQuota, StorageCapacity, StorageClass, Topology, Volume, VolumeAttachment,
};

/// The API groups that define a PodGroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GroupApi {
    /// `scheduling.sigs.k8s.io`
    Sigs,
    /// `scheduling.x-k8s.io`
    XK8s,
    /// `scheduling.volcano.sh`
    Volcano,
}

/// The API groups that define an ElasticQuota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QuotaApi {
    /// `scheduling.sigs.k8s.io`
    Sigs,
    /// `scheduling.x-k8s.io`
    XK8s,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ObjectKind {
    Namespace,
    Node,
    Pod,
    Claim,
    Volume,
    StorageClass,
    CsiNode,
    CsiDriver,
    StorageCapacity,
    VolumeAttachment,
    DisruptionBudget,
    ResourceQuota,
    PodGroup(GroupApi),
    ElasticQuota(QuotaApi),
    Topology,
}

impl ObjectKind {
    pub const ALL: [Self; 18] = [
        Self::Namespace,
        Self::Node,
        Self::Pod,
        Self::Claim,
        Self::Volume,
        Self::StorageClass,
        Self::CsiNode,
        Self::CsiDriver,
        Self::StorageCapacity,
        Self::VolumeAttachment,
        Self::DisruptionBudget,
        Self::ResourceQuota,
        Self::PodGroup(GroupApi::Sigs),
        Self::PodGroup(GroupApi::XK8s),
        Self::PodGroup(GroupApi::Volcano),
        Self::ElasticQuota(QuotaApi::Sigs),
        Self::ElasticQuota(QuotaApi::XK8s),
        Self::Topology,
    ];

    /// Its `apiVersion`, its `kind`, and its name in URLs.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        const STORAGE: &str = "storage.k8s.io/v1";
        const SIGS: &str = "scheduling.sigs.k8s.io/v1alpha1";
        const X_K8S: &str = "scheduling.x-k8s.io/v1alpha1";
        const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";
        const TOPOLOGY: &str = "topology.node.k8s.io/v1alpha2";
        match self {
            Self::Namespace => ("v1", "Namespace", "namespaces"),
            Self::Node => ("v1", "Node", "nodes"),
            Self::Pod => ("v1", "Pod", "pods"),
            Self::Claim => ("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
            Self::Volume => ("v1", "PersistentVolume", "persistentvolumes"),
            Self::StorageClass => (STORAGE, "StorageClass", "storageclasses"),
            Self::CsiNode => (STORAGE, "CSINode", "csinodes"),
            Self::CsiDriver => (STORAGE, "CSIDriver", "csidrivers"),
            Self::StorageCapacity => (STORAGE, "CSIStorageCapacity", "csistoragecapacities"),
            Self::VolumeAttachment => (STORAGE, "VolumeAttachment", "volumeattachments"),
            Self::DisruptionBudget => ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
            Self::ResourceQuota => ("v1", "ResourceQuota", "resourcequotas"),
            Self::PodGroup(GroupApi::Sigs) => (SIGS, "PodGroup", "podgroups"),
            Self::PodGroup(GroupApi::XK8s) => (X_K8S, "PodGroup", "podgroups"),
            Self::PodGroup(GroupApi::Volcano) => (VOLCANO, "PodGroup", "podgroups"),
            Self::ElasticQuota(QuotaApi::Sigs) => (SIGS, "ElasticQuota", "elasticquotas"),
            Self::ElasticQuota(QuotaApi::XK8s) => (X_K8S, "ElasticQuota", "elasticquotas"),
            Self::Topology => (TOPOLOGY, "NodeResourceTopology", "noderesourcetopologies"),
        }
    }

    /// Whether a CRD defines it, which a cluster may lack.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::PodGroup(_) | Self::ElasticQuota(_) | Self::Topology)
    }

    pub fn is_namespaced(self) -> bool {
        matches!(self, Self::PodGroup(_) | Self::ElasticQuota(_))
            || matches!(self, Self::Pod | Self::Claim | Self::StorageCapacity)
            || matches!(self, Self::DisruptionBudget | Self::ResourceQuota)
    }
}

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
        }
    }
}

impl Unreadable {
    /// Reads any value, naming the field in an error.
    pub fn deserialize<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<T, Self> {
        serde_path_to_error::deserialize(from).map_err(|error| Self(error.to_string()))
    }
}
