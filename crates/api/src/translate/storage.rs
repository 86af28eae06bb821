//! Claims, volumes and what a pod mounts.

use stowage_core::model::{
    AccessModes, Amount, Attachment, Claim, ClaimState, CsiVolume, Exclusive, Mount, Name,
    NodeSelector, NodeTerm, ObjectKey, Requirement, Selector, StorageCapacity, StorageClass, Test,
    Volume, Zones,
};

use super::selector;
use crate::objects::{self, DiskSources, Meta, Pod, Text};
use crate::quantity::Quantity;

const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

/// Each label that can hold a volume's zones, with the node label that has replaced it.
const ZONE_LABELS: [(&str, Option<&str>); 4] = [
    ("topology.kubernetes.io/zone", None),
    ("topology.kubernetes.io/region", None),
    ("failure-domain.beta.kubernetes.io/zone", Some("topology.kubernetes.io/zone")),
    ("failure-domain.beta.kubernetes.io/region", Some("topology.kubernetes.io/region")),
];

fn bytes(text: Option<&str>) -> Amount {
    text.and_then(|text| Quantity::parse(text).ok()).map_or(0, Quantity::units)
}

fn access(modes: &[Text]) -> AccessModes {
    let bit = |mode: &Text| match &**mode {
        "ReadWriteOnce" => AccessModes::ONE_NODE.0,
        "ReadOnlyMany" => AccessModes::MANY_READERS.0,
        "ReadWriteMany" => AccessModes::MANY_WRITERS.0,
        "ReadWriteOncePod" => AccessModes::ONE_POD.0,
        _ => 0,
    };
    AccessModes(modes.iter().map(bit).fold(0, |all, bit| all | bit))
}

fn class_name(meta: &Meta, stated: Option<&Text>) -> Name {
    meta.annotations.text(BETA_CLASS).or(stated).map(|name| name.0.clone()).unwrap_or_default()
}

pub(super) fn claim(objects::Claim { metadata, spec, status }: &objects::Claim) -> Claim {
    // A claim written by hand has the phase but not the controller's annotation.
    let complete = metadata.annotations.get(BIND_COMPLETED).is_some()
        || (&*status.phase == "Bound" && metadata.resource_version.is_empty());
    let state = match spec.volume_name.filled() {
        _ if &*status.phase == "Lost" => ClaimState::Lost,
        _ if metadata.deletion_timestamp.is_some() => ClaimState::Terminating,
        Some(volume) if complete => ClaimState::Bound(volume),
        Some(_) => ClaimState::Binding,
        None => ClaimState::Unbound,
    };
    Claim {
        uid: metadata.uid.0.clone(),
        state,
        class: class_name(metadata, spec.storage_class_name.as_ref()),
        attributes_class: spec.volume_attributes_class_name.0.clone(),
        bytes: bytes(spec.resources.requests.get("storage")),
        access: access(&spec.access_modes),
        block: &*spec.volume_mode == "Block",
        selector: spec.selector.as_ref().map(|own| selector::labels(Some(own))).unwrap_or_default(),
        selected_node: metadata.annotations.get(SELECTED_NODE).map(Name::from),
        owner: metadata.controller().map(|owner| owner.uid.0.clone()),
    }
}

pub(super) fn volume(objects::Volume { metadata, spec, status }: &objects::Volume) -> Volume {
    let zones = ZONE_LABELS.iter().filter_map(|(label, successor)| {
        let values = metadata.labels.get(label)?.split("__").map(|zone| Name::from(zone.trim()));
        let labels = std::iter::once(*label).chain(*successor).map(Name::from).collect();
        Some(Zones { labels, values: values.collect() })
    });
    let mut affinity =
        spec.node_affinity.as_ref().and_then(|own| own.required.as_ref()).map(selector::nodes);
    // Kubernetes matches a volume against a node's labels alone.
    affinity.iter_mut().flat_map(|own| &mut own.0).for_each(|term| term.name.clear());
    let csi = spec
        .csi
        .as_ref()
        .map(|csi| CsiVolume { driver: csi.driver.0.clone(), handle: csi.volume_handle.0.clone() });
    Volume {
        class: class_name(metadata, Some(&spec.storage_class_name)),
        attributes_class: spec.volume_attributes_class_name.0.clone(),
        bytes: bytes(spec.capacity.get("storage")),
        access: access(&spec.access_modes),
        block: &*spec.volume_mode == "Block",
        labels: metadata.labels.to_labels(),
        affinity,
        zones: zones.collect(),
        claim: spec.claim_ref.as_ref().map(|claim| {
            (ObjectKey::new(claim.namespace.0.clone(), claim.name.0.clone()), claim.uid.filled())
        }),
        available: &*status.phase == "Available",
        terminating: metadata.deletion_timestamp.is_some(),
        csi: csi.or_else(|| migrated(&spec.disk)),
    }
}

pub(super) fn class(class: &objects::StorageClass) -> StorageClass {
    let term = |term: &objects::TopologyTerm| {
        let one_of = |own: &objects::Expression| Requirement {
            key: own.key.0.clone(),
            test: Test::In(own.values.iter().map(|value| value.0.clone()).collect()),
        };
        let labels = Selector(term.match_label_expressions.iter().map(one_of).collect());
        (!labels.0.is_empty()).then_some(NodeTerm { labels, name: Vec::new() })
    };
    let topologies = &class.allowed_topologies;
    StorageClass {
        provisioner: class.provisioner.filled().filter(|name| &**name != NO_PROVISIONER),
        waits_for_consumer: &*class.volume_binding_mode == "WaitForFirstConsumer",
        topologies: (!topologies.is_empty())
            .then(|| NodeSelector(topologies.iter().filter_map(term).collect())),
    }
}

pub(super) fn attach_limits(node: &objects::CsiNode) -> Vec<(Name, u32)> {
    let drivers = node.spec.drivers.iter();
    drivers.filter_map(|driver| Some((driver.name.0.clone(), driver.allocatable.count?))).collect()
}

pub(super) fn capacity(report: &objects::StorageCapacity) -> Option<StorageCapacity> {
    Some(StorageCapacity {
        class: report.storage_class_name.0.clone(),
        nodes: selector::labels(report.node_topology.as_ref()),
        largest_volume: bytes(Some(
            report.maximum_volume_size.as_ref().or(report.capacity.as_ref())?,
        )),
        total: report.capacity.as_ref().map(|total| bytes(Some(total))),
    })
}

pub(super) fn attachment(attachment: &objects::VolumeAttachment) -> Option<Attachment> {
    let spec = &attachment.spec;
    Some(Attachment {
        node: spec.node_name.filled()?,
        volume: spec.source.persistent_volume_name.filled()?,
    })
}

pub(super) fn mounts(pod: &Pod) -> Vec<Mount> {
    let Meta { namespace, name, uid, .. } = &pod.metadata;
    let claim =
        |name: Name, owner| Mount::Claim { key: ObjectKey::new(namespace.0.clone(), name), owner };
    let mount =
        |volume: &objects::PodVolume| match (&volume.persistent_volume_claim, &volume.ephemeral) {
            (Some(source), _) => Some(claim(source.claim_name.0.clone(), None)),
            (_, Some(_)) => {
                Some(claim(format!("{name}-{}", volume.name).into(), Some(uid.0.clone())))
            }
            _ => migrated(&volume.disk).map(Mount::Inline),
        };
    pod.spec.volumes.iter().filter_map(mount).collect()
}

/// A built-in disk type, as the CSI driver that has taken it over knows it.
fn migrated(sources: &DiskSources) -> Option<CsiVolume> {
    let drivers = [
        ("ebs.csi.aws.com", &sources.aws_elastic_block_store),
        ("disk.csi.azure.com", &sources.azure_disk),
        ("cinder.csi.openstack.org", &sources.cinder),
        ("pd.csi.storage.gke.io", &sources.gce_persistent_disk),
        ("pxd.portworx.com", &sources.portworx_volume),
    ];
    drivers.into_iter().find_map(|(driver, disk)| {
        Some(CsiVolume { driver: driver.into(), handle: disk.as_ref()?.id.0.clone() })
    })
}

/// The disks in a pod's spec that two pods on a node cannot both write to.
pub(super) fn exclusive_disks(pod: &Pod) -> Vec<Exclusive> {
    let mut disks = Vec::new();
    for sources in pod.spec.volumes.iter().map(|volume| &volume.disk) {
        let mut add =
            |id: String, shareable| disks.push(Exclusive::Disk { id: id.into(), shareable });
        if let Some(disk) = &sources.aws_elastic_block_store {
            add(format!("EBS volume {}", disk.id), false);
        }
        for (kind, disk) in
            [("GCE disk", &sources.gce_persistent_disk), ("iSCSI target", &sources.iscsi)]
        {
            disk.iter().for_each(|disk| add(format!("{kind} {}", disk.id), disk.read_only));
        }
        if let Some(disk) = &sources.rbd {
            let pool = if disk.pool.is_empty() { "rbd" } else { &disk.pool };
            for monitor in &disk.monitors {
                add(format!("RBD image {pool}/{} at {monitor}", disk.id), disk.read_only);
            }
        }
    }
    disks
}
