//! The metrics of cards, labelled as the scheduler labels them so that the two can be joined.

use prometheus::{GaugeVec, IntCounter, IntCounterVec, Opts};
use stowage_api::Profile;
use stowage_core::model::Name;

use super::OfferedCards;
use super::card::DetectedCard;
use crate::Context;

const CARD_LABELS: [&str; 4] = ["node", "device_uuid", "device_index", "device_type"];

/// A card's value. Where it has none, it has no series.
type GaugeValue = fn(&DetectedCard) -> Option<f64>;

const CARD_GAUGES: [(&str, &str, GaugeValue); 4] = [
    ("hami_host_gpu_memory_used_bytes", "Memory in use on the card", |card| {
        card.utilization.memory_bytes.map(|bytes| bytes as f64)
    }),
    ("hami_host_gpu_utilization_ratio", "Time for which a kernel ran, from 0 to 100", |card| {
        card.utilization.compute_percent.map(f64::from)
    }),
    (
        "hami_host_gpu_memory_controller_utilization_ratio",
        "Time for which memory was read or written, from 0 to 100",
        |card| card.utilization.memory_controller_percent.map(f64::from),
    ),
    ("stowage_agent_card_healthy", "1 while the card is in service", |card| {
        Some(card.fault.is_none().into())
    }),
];

pub(super) struct CardMetrics {
    node: Name,
    cards: Vec<(GaugeVec, GaugeValue)>,
    allocations: IntCounterVec,
}

/// How the kubelet's calls for one resource have ended.
pub(super) struct AllocationCounters {
    pub granted: IntCounter,
    pub refused: IntCounter,
    pub unidentified: IntCounter,
}

impl CardMetrics {
    pub fn new(context: &Context) -> prometheus::Result<Self> {
        let mut cards = Vec::new();
        for (name, help, value_of) in CARD_GAUGES {
            let mut options = Opts::new(name, help);
            if name.starts_with("hami_") {
                options = options.const_label("zone", "vGPU");
            }
            let gauge = GaugeVec::new(options, &CARD_LABELS)?;
            context.registry.register(Box::new(gauge.clone()))?;
            cards.push((gauge, value_of));
        }
        let help = "The kubelet's requests for a container's devices, by their result";
        let options = Opts::new("stowage_agent_allocations_total", help);
        let allocations = IntCounterVec::new(options, &["node", "resource", "result"])?;
        context.registry.register(Box::new(allocations.clone()))?;
        Ok(Self { node: context.node_name.clone(), cards, allocations })
    }

    pub fn update(&self, offered: &OfferedCards) {
        for (gauge, value_of) in &self.cards {
            gauge.reset();
            for card in offered.values().flatten().map(|card| &card.detected) {
                let labels = [&*self.node, &card.id, &card.index.to_string(), &card.model];
                value_of(card).inspect(|value| gauge.with_label_values(&labels).set(*value));
            }
        }
    }

    pub fn allocations(&self, profile: &Profile) -> AllocationCounters {
        let counter = |result| {
            self.allocations.with_label_values(&[&*self.node, &profile.resources.count, result])
        };
        AllocationCounters {
            granted: counter("granted"),
            refused: counter("refused"),
            unidentified: counter("unidentified"),
        }
    }
}
