//! How many published devices are in each state, and how many ResourceClaims hold some.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use stowage_core::snapshot::{AssignmentState, DeviceState};

use super::writer::GaugeWriter;
use crate::Snapshot;
use crate::report::device_status;

pub(super) fn write(writer: &mut GaugeWriter, snapshot: &Snapshot) {
    let mut counts = BTreeMap::new();
    for own in snapshot
        .nodes
        .iter()
        .flat_map(|node| &node.report.published)
        .chain(&snapshot.shared_devices)
    {
        // A driver with no free device shows a zero, which an alert can test for.
        counts.entry((&own.device.pool.driver, DeviceState::Free)).or_insert(0);
        *counts.entry((&own.device.pool.driver, own.state)).or_insert(0) += 1;
    }
    writer.begin("stowage_dra_devices", "Devices that DRA drivers publish, by state");
    for ((driver, state), count) in counts {
        writer.add([("driver", driver as &dyn Display), ("state", &device_status(state))], count);
    }

    let mut claims = BTreeMap::<_, BTreeSet<_>>::new();
    let pods = snapshot.nodes.iter().flat_map(|node| &node.pods);
    for claim in
        pods.filter(|own| own.state != AssignmentState::Reserved).flat_map(|own| &own.claims)
    {
        claims.entry(&claim.key.namespace).or_default().insert(&claim.key.name);
    }
    writer.begin("stowage_resource_claims", "Allocated ResourceClaims of pods that are on nodes");
    for (namespace, names) in claims {
        writer.add([("namespace", namespace as &dyn Display)], names.len());
    }
}
