//! Claims, volumes, and the objects of storage drivers.

use super::{Expression, LabelSelector, Meta, NodeSelector, Requirements, Text, TextMap};

slim! {
    struct Claim {
        metadata: Meta,
        spec: ClaimSpec,
        status: Phase,
    }

    struct ClaimSpec {
        access_modes: Vec<Text>,
        resources: Requirements,
        selector: Option<LabelSelector>,
        storage_class_name: Option<Text>,
        volume_attributes_class_name: Text,
        volume_mode: Text,
        volume_name: Text,
    }

    struct Phase {
        phase: Text,
    }

    struct Volume {
        metadata: Meta,
        spec: VolumeSpec,
        status: Phase,
    }

    struct VolumeAffinity {
        required: Option<NodeSelector>,
    }

    struct ClaimRef {
        namespace: Text,
        name: Text,
        uid: Text,
    }

    struct CsiSource {
        driver: Text,
        volume_handle: Text,
    }

    /// The disk types that are built into Kubernetes.
    struct DiskSources {
        aws_elastic_block_store: Option<Box<Disk>>,
        azure_disk: Option<Box<Disk>>,
        cinder: Option<Box<Disk>>,
        gce_persistent_disk: Option<Box<Disk>>,
        portworx_volume: Option<Box<Disk>>,
        iscsi: Option<Box<Disk>>,
        rbd: Option<Box<Disk>>,
    }

    struct Disk {
        #[serde(alias = "volumeID", alias = "pdName", alias = "diskURI")]
        #[serde(alias = "iqn", alias = "image")]
        id: Text,
        pool: Text,
        monitors: Vec<Text>,
        read_only: bool,
    }

    struct StorageClass {
        metadata: Meta,
        provisioner: Text,
        volume_binding_mode: Text,
        allowed_topologies: Vec<TopologyTerm>,
    }

    struct TopologyTerm {
        match_label_expressions: Vec<Expression>,
    }

    struct CsiNode {
        metadata: Meta,
        spec: CsiNodeSpec,
    }

    struct CsiNodeSpec {
        drivers: Vec<CsiNodeDriver>,
    }

    struct CsiNodeDriver {
        name: Text,
        allocatable: AttachLimit,
    }

    struct AttachLimit {
        count: Option<u32>,
    }

    struct CsiDriver {
        metadata: Meta,
        spec: CsiDriverSpec,
    }

    struct CsiDriverSpec {
        storage_capacity: bool,
    }

    struct StorageCapacity {
        metadata: Meta,
        storage_class_name: Text,
        node_topology: Option<LabelSelector>,
        capacity: Option<Text>,
        maximum_volume_size: Option<Text>,
    }

    struct VolumeAttachment {
        metadata: Meta,
        spec: AttachmentSpec,
    }

    struct AttachmentSpec {
        node_name: Text,
        source: AttachmentSource,
    }

    struct AttachmentSource {
        persistent_volume_name: Text,
    }
}

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    pub access_modes: Vec<Text>,
    pub capacity: TextMap,
    pub claim_ref: Option<ClaimRef>,
    pub csi: Option<CsiSource>,
    pub node_affinity: Option<VolumeAffinity>,
    pub storage_class_name: Text,
    pub volume_attributes_class_name: Text,
    pub volume_mode: Text,
    #[serde(flatten)]
    pub disk: DiskSources,
}
