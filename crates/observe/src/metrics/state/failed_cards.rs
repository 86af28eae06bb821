//! The pods that run on cards which are out of service.

use std::collections::BTreeMap;

use stowage_core::snapshot::AssignmentState;

use super::writer::{GaugeWriter, Label};
use crate::Snapshot;

pub(super) fn write(writer: &mut GaugeWriter, snapshot: &Snapshot) {
    writer.begin(
        "stowage_pods_on_failed_cards",
        "Running pods on a card that is unhealthy or being drained",
    );
    for node in &snapshot.nodes {
        let running = node.pods.iter().filter(|own| own.state == AssignmentState::Active);
        let mut pods = BTreeMap::<_, usize>::new();
        for (fault, pod) in running.filter_map(|own| Some((own.card_fault.as_ref()?, &own.pod))) {
            *pods.entry((&fault.card, &pod.key.namespace)).or_default() += 1;
        }
        for ((card, namespace), count) in pods {
            let labels: [Label<'_>; 3] =
                [("node", node.name()), ("device_uuid", card), ("namespace", namespace)];
            writer.add(labels, count);
        }
    }
}
