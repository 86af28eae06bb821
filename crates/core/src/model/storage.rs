//! Persistent volumes, their claims, storage classes and CSI limits.

use super::{Amount, Labels, Name, NodeSelector, ObjectKey, Selector};

/// A pod's volume that limits where the pod can run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Mount {
    /// A claim in the pod's namespace.
    Claim {
        /// The claim's namespace and name.
        key: ObjectKey,
        /// For an ephemeral volume, the uid that must own the claim.
        owner: Option<Name>,
    },
    /// A disk named in the pod's spec that takes one of the node's attachments.
    Inline(CsiVolume),
}

/// A volume as its storage driver knows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CsiVolume {
    /// The CSI driver's name.
    pub driver: Name,
    /// The driver's name for the volume.
    pub handle: Name,
}

/// A set of access modes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AccessModes(pub u8);

impl AccessModes {
    /// Read and write from one node.
    pub const ONE_NODE: Self = Self(1);
    /// Read from many nodes.
    pub const MANY_READERS: Self = Self(2);
    /// Read and write from many nodes.
    pub const MANY_WRITERS: Self = Self(4);
    /// Read and write from one pod.
    pub const ONE_POD: Self = Self(8);

    /// Whether pods on several nodes may use the volume at once.
    pub(crate) fn allow_many_nodes(self) -> bool {
        self.include(Self::MANY_READERS) || self.include(Self::MANY_WRITERS)
    }

    pub(crate) fn include(self, wanted: Self) -> bool {
        self.0 & wanted.0 == wanted.0
    }
}

/// The binding state of a claim.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ClaimState {
    /// It has no volume yet.
    #[default]
    Unbound,
    /// It names a volume, and the binding is not complete.
    Binding,
    /// It is bound to this volume.
    Bound(Name),
    /// Its volume is gone.
    Lost,
    /// It is being deleted.
    Terminating,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    /// The claim's `metadata.uid`.
    pub uid: Name,
    /// Whether it has a volume yet.
    pub state: ClaimState,
    /// Its storage class; empty for none.
    pub class: Name,
    /// Its attributes class; empty for none.
    pub attributes_class: Name,
    /// Its storage request.
    pub bytes: Amount,
    /// The access that it wants.
    pub access: AccessModes,
    /// It wants a raw block device.
    pub block: bool,
    /// Labels that its volume must have.
    pub selector: Selector,
    /// The node for which a volume is being provisioned.
    pub selected_node: Option<Name>,
    /// The uid of its controller.
    pub owner: Option<Name>,
}

/// The zones or regions from which a volume can be reached.
#[derive(Clone, Debug, PartialEq)]
pub struct Zones {
    /// Node labels that hold the zone. The first that a node has counts.
    pub labels: Vec<Name>,
    /// The label must have one of these values.
    pub values: Vec<Name>,
}

/// A PersistentVolume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    /// Its storage class; empty for none.
    pub class: Name,
    /// Its attributes class; empty for none.
    pub attributes_class: Name,
    /// Its storage capacity.
    pub bytes: Amount,
    /// The access that it offers.
    pub access: AccessModes,
    /// It is a raw block device.
    pub block: bool,
    /// What a claim's selector is matched against.
    pub labels: Labels,
    /// The nodes that can reach it.
    pub affinity: Option<NodeSelector>,
    /// The same, in the older form of labels.
    pub zones: Vec<Zones>,
    /// The claim that it is set aside for, with that claim's uid if it is named.
    pub claim: Option<(ObjectKey, Option<Name>)>,
    /// It may be given to a claim.
    pub available: bool,
    /// It is being deleted.
    pub terminating: bool,
    /// How its driver knows it.
    pub csi: Option<CsiVolume>,
}

/// What scheduling needs to know of a StorageClass.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StorageClass {
    /// The driver that makes volumes on demand, if any does.
    pub provisioner: Option<Name>,
    /// Claims are bound only once their pod has a node.
    pub waits_for_consumer: bool,
    /// Where it can make volumes.
    pub topologies: Option<NodeSelector>,
}

/// A CSIStorageCapacity: the free storage that a driver reports for some nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct StorageCapacity {
    /// The name of the storage class that the report is for.
    pub class: Name,
    /// Selects the nodes that can reach this storage.
    pub nodes: Selector,
    /// The largest volume that can be made, in bytes.
    pub largest_volume: Amount,
    /// The bytes that all new volumes together may take, if the driver says.
    pub total: Option<Amount>,
}

/// A volume attached to a node, whether or not a pod still uses it.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    /// The VolumeAttachment's `spec.nodeName`.
    pub node: Name,
    /// The name of the PersistentVolume.
    pub volume: Name,
}

/// The new value of a storage object; `None` when it is gone.
#[derive(Clone, Debug, PartialEq)]
pub enum StorageChange {
    /// A PersistentVolumeClaim.
    Claim(ObjectKey, Option<Claim>),
    /// A PersistentVolume.
    Volume(Name, Option<Volume>),
    /// A StorageClass.
    Class(Name, Option<StorageClass>),
    /// A CSINode: how many volumes each driver can attach to the node.
    AttachLimits(Name, Option<Vec<(Name, u32)>>),
    /// A CSIDriver: whether it reports its capacity.
    Driver(Name, Option<bool>),
    /// A CSIStorageCapacity.
    Capacity(ObjectKey, Option<StorageCapacity>),
    /// A VolumeAttachment.
    Attachment(Name, Option<Attachment>),
}

/// Where an unbound claim is to get its storage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Supply {
    /// From this volume.
    Existing(Name),
    /// From a new volume made for this node.
    Provision(Name),
}

/// The decision for one unbound claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeBinding {
    /// The claim's namespace and name.
    pub claim: ObjectKey,
    /// Where its storage comes from.
    pub supply: Supply,
}
