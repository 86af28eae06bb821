//! A card as it is detected, and as it is offered to the scheduler.

use std::collections::BTreeMap;

/// A card as its driver or the inventory file describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct DetectedCard {
    pub id: String,
    pub index: u32,
    pub model: String,
    /// In MiB, or zero if the card does not report it.
    pub memory: u32,
    /// The MiB beyond `memory` that the driver keeps for itself.
    pub reserved_memory: u32,
    /// The MiB of the host, for a card that uses those and has none of its own.
    pub host_memory: u32,
    /// The number in the name of its device node.
    pub minor: Option<u32>,
    pub numa: Option<u32>,
    /// Why it is out of service.
    pub fault: Option<String>,
    pub details: BTreeMap<String, String>,
    /// How well it is connected to each other card, by id. Higher is better.
    pub links: BTreeMap<String, u32>,
    pub utilization: Utilization,
}

impl DetectedCard {
    /// The device node of an NVIDIA card. An inventory file gives its number as a detail.
    pub fn nvidia_node(&self) -> Option<String> {
        let minor = self.minor.or_else(|| self.details.get("minor")?.parse().ok())?;
        Some(format!("/dev/nvidia{minor}"))
    }
}

/// A card's last measurements. A card need not support any of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Utilization {
    pub memory_bytes: Option<u64>,
    pub compute_percent: Option<u32>,
    pub memory_controller_percent: Option<u32>,
}

/// A card, and how much of it may be allocated.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Card {
    pub detected: DetectedCard,
    pub slots: u32,
    /// In MiB, after scaling.
    pub memory: u32,
    pub cores: u32,
}
