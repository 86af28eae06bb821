//! The gauges that describe the cluster, made from a snapshot.

mod cards;
mod claims;
mod failed_cards;
mod fleet;
mod gangs;
mod quotas;
mod usage;
mod writer;

use std::sync::Arc;

use stowage_core::device::Catalog;

use self::writer::GaugeWriter;
use crate::Snapshot;

/// How many nodes' lines go into one piece of text.
const NODES_PER_PIECE: usize = 64;

/// The gauges in Prometheus' text format, in pieces that are made only as they are asked for.
/// Unless `names_pods`, those of single pods and gangs are left out.
pub fn gauges(
    snapshot: Arc<Snapshot>,
    catalog: Catalog,
    names_pods: bool,
) -> impl Iterator<Item = String> + Send {
    let mut summary = GaugeWriter::default();
    fleet::write(&mut summary, &snapshot, &catalog);
    failed_cards::write(&mut summary, &snapshot);
    claims::write(&mut summary, &snapshot);
    gangs::write_totals(&mut summary, &snapshot);
    if names_pods {
        gangs::write_each(&mut summary, &snapshot);
    }
    quotas::write(&mut summary, &snapshot);
    usage::write(&mut summary, &snapshot);

    // The format wants all the lines of one metric together.
    let starts = (0..snapshot.nodes.len()).step_by(NODES_PER_PIECE);
    let families = cards::FAMILIES.iter().filter(move |family| names_pods || !family.names_pods());
    let pieces = families.flat_map(move |it| starts.clone().map(move |at| (it, at)));
    let per_card = pieces.map(move |(family, start)| {
        let mut writer = GaugeWriter::default();
        match start {
            0 => writer.begin(family.name, family.help),
            _ => writer.resume(family.name),
        }
        for node in snapshot.nodes[start..].iter().take(NODES_PER_PIECE) {
            family.write(&mut writer, node, &catalog);
        }
        writer.into_text()
    });
    std::iter::once(summary.into_text()).chain(per_card)
}
