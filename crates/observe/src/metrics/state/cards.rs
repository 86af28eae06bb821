//! The gauges of each card and of each pod's part of it, under HAMi's names.

use std::fmt::Display;

use stowage_core::device::{Card, CardUse, Catalog, Kind};
use stowage_core::snapshot::{CardView, NodeView};

use super::fleet::unavailable_reason;
use super::writer::{GaugeWriter, Label};

/// HAMi puts this on all its metrics.
pub(super) const ZONE: Label<'static> = ("zone", &"vGPU");

/// One gauge with series for every node.
pub(super) struct Family {
    pub name: &'static str,
    pub help: &'static str,
    series: Series,
}

/// Computes a gauge's value from a card's kind, the card, and what is allocated of it.
type GaugeValue = fn(&Kind, &Card, CardUse) -> f64;

enum Series {
    /// One series for each card. The number says how many of the labels that describe its size are
    /// added.
    Cards(GaugeValue, usize),
    /// One series for each pod and card.
    Pods(GaugeValue),
    /// One series for each card that is closed to new pods.
    Unavailable,
}

const MEMORY: GaugeValue = |_, _, used| bytes(used.memory);
const CORES: GaugeValue = |kind, card, used| cores(kind, card, used.cores);

pub(super) static FAMILIES: [Family; 10] = [
    Family {
        name: "hami_gpu_memory_limit_bytes",
        help: "A card's memory",
        series: Series::Cards(|_, card, _| bytes(card.memory.into()), 0),
    },
    Family {
        name: "hami_gpu_core_limit_ratio",
        help: "A card's compute, usually 100",
        series: Series::Cards(|kind, card, _| cores(kind, card, card.cores.into()), 0),
    },
    Family {
        name: "hami_gpu_memory_allocated_bytes",
        help: "The memory that pods hold of a card",
        series: Series::Cards(MEMORY, 1),
    },
    Family {
        name: "hami_gpu_core_allocated_ratio",
        help: "The compute that pods hold of a card, usually out of 100",
        series: Series::Cards(CORES, 0),
    },
    Family {
        name: "hami_gpu_shared_count",
        help: "Containers that share a card",
        series: Series::Cards(|_, _, used| used.slots as f64, 0),
    },
    Family {
        name: "hami_node_gpu_overview",
        help: "The bytes that pods hold of a card, with its size in labels",
        series: Series::Cards(MEMORY, 2),
    },
    Family {
        name: "hami_node_gpu_memory_allocated_ratio",
        help: "The part of a card's memory that pods hold, from 0 to 1",
        series: Series::Cards(
            |_, card, used| used.memory as f64 / f64::from(card.memory.max(1)),
            0,
        ),
    },
    Family {
        name: "hami_vgpu_memory_allocated_bytes",
        help: "The memory that one pod holds of a card",
        series: Series::Pods(MEMORY),
    },
    Family {
        name: "hami_vgpu_core_allocated_ratio",
        help: "The compute that one pod holds of a card, usually out of 100",
        series: Series::Pods(CORES),
    },
    Family {
        name: "stowage_device_unavailable",
        help: "1 for each card that takes no new pods, with the reason",
        series: Series::Unavailable,
    },
];

pub(super) fn bytes(mebibytes: u64) -> f64 {
    mebibytes as f64 * f64::from(1 << 20)
}

/// Converts a card's cores to the unit in which pods request them.
fn cores(kind: &Kind, card: &Card, amount: u64) -> f64 {
    match kind.cores_in_percent && card.cores > 0 {
        true => amount.saturating_mul(100).div_ceil(card.cores.into()) as f64,
        false => amount as f64,
    }
}

fn identity<'a>(node: &'a NodeView, card: &'a Card) -> [Label<'a>; 4] {
    [
        ("node", node.name()),
        ("device_uuid", &card.id),
        ("device_index", &card.index),
        ("device_type", &card.model),
    ]
}

impl Family {
    pub fn names_pods(&self) -> bool {
        matches!(self.series, Series::Pods(_))
    }

    pub fn write(&self, writer: &mut GaugeWriter, node: &NodeView, catalog: &Catalog) {
        match self.series {
            Series::Cards(figure, sizes) => {
                for CardView { inventory, card, used, .. } in node.cards() {
                    let size: [Label<'_>; 2] =
                        [("device_cores", &card.cores), ("device_memory_limit", &card.memory)];
                    let labels =
                        identity(node, card).into_iter().chain(size.into_iter().take(sizes));
                    writer.add(labels.chain([ZONE]), figure(&catalog[inventory.kind], card, used));
                }
            }
            Series::Pods(figure) => {
                let charges = node.charges().map(|(assigned, inventory, card, amount)| {
                    ((&assigned.pod.key, &card.id), figure(&catalog[inventory.kind], card, amount))
                });
                let mut charges: Vec<_> = charges.collect();
                charges.sort_unstable_by_key(|(whose, _)| *whose);
                // During a relist, a deleted pod and its successor of the same name can both be
                // present.
                for same in charges.chunk_by(|a, b| a.0 == b.0) {
                    let (pod, card) = same[0].0;
                    let labels: [Label<'_>; 5] = [
                        ("node", node.name()),
                        ("device_uuid", card),
                        ("namespace", &pod.namespace),
                        ("pod", &pod.name),
                        ZONE,
                    ];
                    writer.add(labels, same.iter().map(|(_, amount)| amount).sum::<f64>());
                }
            }
            Series::Unavailable => {
                for view in node.cards() {
                    if let Some(reason) = unavailable_reason(node, view) {
                        let reason = ("reason", &reason as &dyn Display);
                        writer.add(identity(node, view.card).into_iter().chain([reason]), 1);
                    }
                }
            }
        }
    }
}
