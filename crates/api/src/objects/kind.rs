//! The kinds of object that the scheduler reads, and where the API serves them.

use stowage_core::model::Name;

use crate::keys::{KAI_SCHEDULER, VOLCANO_SCHEDULER};

/// The API groups that define a PodGroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GroupApi {
    /// `scheduling.sigs.k8s.io`
    Sigs,
    /// `scheduling.x-k8s.io`
    XK8s,
    /// `scheduling.volcano.sh`
    Volcano,
    /// `scheduling.run.ai`
    Kai,
    /// `scheduling.k8s.io`, as Kubernetes 1.36 serves it.
    KubernetesAlpha,
    /// `scheduling.k8s.io`, as later releases do.
    Kubernetes,
}

/// The schedulers that define a Queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QueueApi {
    Volcano,
    Kai,
}

/// The projects that define an object for the levels of the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NetworkApi {
    Kueue,
    Kai,
    Koordinator,
}

/// The kinds of workload whose settings can make gangs of their pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OwnerKind {
    Deployment,
    StatefulSet,
    Job,
    JobSet,
    LeaderWorkerSet,
    RayCluster,
    PyTorchJob,
    TfJob,
    XgBoostJob,
    PaddleJob,
    JaxJob,
    /// That of Kubeflow's training operator.
    MpiJobV1,
    /// That of the MPI operator.
    MpiJob,
    /// Kueue's record of a job that it has admitted.
    KueueWorkload,
}

impl OwnerKind {
    fn names(self) -> (&'static str, &'static str, &'static str) {
        const KUBEFLOW: &str = "kubeflow.org/v1";
        match self {
            Self::Deployment => ("apps/v1", "Deployment", "deployments"),
            Self::StatefulSet => ("apps/v1", "StatefulSet", "statefulsets"),
            Self::Job => ("batch/v1", "Job", "jobs"),
            Self::JobSet => ("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets"),
            Self::LeaderWorkerSet => {
                ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets")
            }
            Self::RayCluster => ("ray.io/v1", "RayCluster", "rayclusters"),
            Self::PyTorchJob => (KUBEFLOW, "PyTorchJob", "pytorchjobs"),
            Self::TfJob => (KUBEFLOW, "TFJob", "tfjobs"),
            Self::XgBoostJob => (KUBEFLOW, "XGBoostJob", "xgboostjobs"),
            Self::PaddleJob => (KUBEFLOW, "PaddleJob", "paddlejobs"),
            Self::JaxJob => (KUBEFLOW, "JAXJob", "jaxjobs"),
            Self::MpiJobV1 => (KUBEFLOW, "MPIJob", "mpijobs"),
            Self::MpiJob => ("kubeflow.org/v2beta1", "MPIJob", "mpijobs"),
            Self::KueueWorkload => ("kueue.x-k8s.io/v1beta2", "Workload", "workloads"),
        }
    }

    /// Whether Kubernetes itself defines it.
    pub fn is_built_in(self) -> bool {
        matches!(self, Self::Deployment | Self::StatefulSet | Self::Job)
    }
}

/// The versions in which Kubernetes has served a DeviceTaintRule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TaintRuleApi {
    Alpha,
    Beta,
    V1,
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
    /// A node's CPUs and NUMA nodes.
    Topology,
    PriorityClass,
    Queue(QueueApi),
    Network(NetworkApi),
    HyperNode,
    Owner(OwnerKind),
    DeviceClass,
    ResourceSlice,
    DeviceTaintRule(TaintRuleApi),
    ResourceClaim,
    Reservation,
}

impl ObjectKind {
    pub const ALL: [Self; 49] = [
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
        Self::PriorityClass,
        Self::PodGroup(GroupApi::Kai),
        Self::PodGroup(GroupApi::Kubernetes),
        Self::PodGroup(GroupApi::KubernetesAlpha),
        Self::Queue(QueueApi::Volcano),
        Self::Queue(QueueApi::Kai),
        Self::Network(NetworkApi::Kueue),
        Self::Network(NetworkApi::Kai),
        Self::Network(NetworkApi::Koordinator),
        Self::HyperNode,
        Self::Owner(OwnerKind::Deployment),
        Self::Owner(OwnerKind::StatefulSet),
        Self::Owner(OwnerKind::Job),
        Self::Owner(OwnerKind::JobSet),
        Self::Owner(OwnerKind::LeaderWorkerSet),
        Self::Owner(OwnerKind::RayCluster),
        Self::Owner(OwnerKind::PyTorchJob),
        Self::Owner(OwnerKind::TfJob),
        Self::Owner(OwnerKind::XgBoostJob),
        Self::Owner(OwnerKind::PaddleJob),
        Self::Owner(OwnerKind::JaxJob),
        Self::Owner(OwnerKind::MpiJobV1),
        Self::Owner(OwnerKind::MpiJob),
        Self::Owner(OwnerKind::KueueWorkload),
        Self::DeviceClass,
        Self::ResourceSlice,
        Self::DeviceTaintRule(TaintRuleApi::V1),
        Self::DeviceTaintRule(TaintRuleApi::Beta),
        Self::DeviceTaintRule(TaintRuleApi::Alpha),
        Self::ResourceClaim,
        Self::Reservation,
    ];

    /// Its `apiVersion`, its `kind`, and its name in URLs.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        const STORAGE: &str = "storage.k8s.io/v1";
        const SIGS: &str = "scheduling.sigs.k8s.io/v1alpha1";
        const X_K8S: &str = "scheduling.x-k8s.io/v1alpha1";
        const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";
        const TOPOLOGY: &str = "topology.node.k8s.io/v1alpha2";
        const DRA: &str = "resource.k8s.io/v1";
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
            Self::PriorityClass => ("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"),
            Self::PodGroup(GroupApi::Kai) => {
                ("scheduling.run.ai/v2alpha2", "PodGroup", "podgroups")
            }
            Self::PodGroup(GroupApi::KubernetesAlpha) => {
                ("scheduling.k8s.io/v1alpha2", "PodGroup", "podgroups")
            }
            Self::PodGroup(GroupApi::Kubernetes) => {
                ("scheduling.k8s.io/v1beta1", "PodGroup", "podgroups")
            }
            Self::Queue(QueueApi::Volcano) => (VOLCANO, "Queue", "queues"),
            Self::Queue(QueueApi::Kai) => ("scheduling.run.ai/v2", "Queue", "queues"),
            Self::Network(NetworkApi::Kueue) => {
                ("kueue.x-k8s.io/v1beta2", "Topology", "topologies")
            }
            Self::Network(NetworkApi::Kai) => ("kai.scheduler/v1alpha1", "Topology", "topologies"),
            Self::Network(NetworkApi::Koordinator) => (
                "scheduling.koordinator.sh/v1alpha1",
                "ClusterNetworkTopology",
                "clusternetworktopologies",
            ),
            Self::Reservation => {
                ("scheduling.koordinator.sh/v1alpha1", "Reservation", "reservations")
            }
            Self::HyperNode => ("topology.volcano.sh/v1alpha1", "HyperNode", "hypernodes"),
            Self::Owner(kind) => kind.names(),
            Self::DeviceClass => (DRA, "DeviceClass", "deviceclasses"),
            Self::ResourceSlice => (DRA, "ResourceSlice", "resourceslices"),
            Self::ResourceClaim => (DRA, "ResourceClaim", "resourceclaims"),
            Self::DeviceTaintRule(api) => {
                let version = match api {
                    TaintRuleApi::Alpha => "resource.k8s.io/v1alpha3",
                    TaintRuleApi::Beta => "resource.k8s.io/v1beta2",
                    TaintRuleApi::V1 => DRA,
                };
                (version, "DeviceTaintRule", "devicetaintrules")
            }
        }
    }

    /// Its API group, which is empty for Kubernetes' core kinds.
    pub fn group(self) -> &'static str {
        self.names().0.split_once('/').map_or("", |(group, _)| group)
    }

    /// The kinds that a scheduler with these names needs. Most workloads are read only in place of
    /// a peer that would read them.
    pub fn read_by(scheduler_names: &[Name]) -> Vec<Self> {
        let is_named = |name: &str| scheduler_names.iter().any(|own| **own == *name);
        let is_needed = |kind: &Self| match kind {
            Self::Owner(OwnerKind::LeaderWorkerSet | OwnerKind::KueueWorkload) => true,
            Self::Owner(kind) => {
                is_named(KAI_SCHEDULER) || (kind.is_built_in() && is_named(VOLCANO_SCHEDULER))
            }
            _ => true,
        };
        Self::ALL.into_iter().filter(is_needed).collect()
    }

    /// Whether a cluster may lack it, because a CRD or a feature gate defines it.
    pub fn is_optional(self) -> bool {
        match self {
            Self::Owner(kind) => !kind.is_built_in(),
            Self::PodGroup(_) | Self::ElasticQuota(_) | Self::Queue(_) => true,
            kind if kind.group() == Self::ResourceClaim.group() => true,
            kind => matches!(
                kind,
                Self::Topology | Self::Network(_) | Self::HyperNode | Self::Reservation
            ),
        }
    }

    pub fn is_namespaced(self) -> bool {
        matches!(self, Self::PodGroup(_) | Self::ElasticQuota(_) | Self::Owner(_))
            || matches!(self, Self::Pod | Self::Claim | Self::StorageCapacity)
            || matches!(self, Self::DisruptionBudget | Self::ResourceQuota | Self::ResourceClaim)
    }
}
