//! Koordinator's GPU resources, and its record of the cards that it gave a pod.

use serde::Deserialize;

use crate::objects::TextMap;
use crate::quantity::{self, Quantity};

/// The resource for a percentage of both cores and memory.
pub const GPU: &str = "koordinator.sh/gpu";
/// The resource for a percentage of the cores.
pub const CORES: &str = "koordinator.sh/gpu-core";
/// The resource for memory in bytes.
pub const MEMORY: &str = "koordinator.sh/gpu-memory";
/// The resource for a percentage of the memory.
pub const RATIO: &str = "koordinator.sh/gpu-memory-ratio";
/// The resource for the number of cards among which the other amounts are divided.
pub const SHARED: &str = "koordinator.sh/gpu.shared";
/// All of Koordinator's GPU resources.
pub const RESOURCES: [&str; 5] = [GPU, CORES, MEMORY, RATIO, SHARED];
/// The pod annotation with the record.
pub const RECORD: &str = "scheduling.koordinator.sh/device-allocated";

/// A request, with its amounts for each card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// The number of cards.
    pub count: u32,
    /// The memory on each card, in MiB.
    pub memory: Option<u32>,
    /// Percent of the memory.
    pub percent: Option<u32>,
    /// Percent of the cores.
    pub cores: Option<u32>,
}

/// Interprets the amounts of [`RESOURCES`], with the memory in MiB. `None` if the container has
/// none.
pub fn share(amounts: [Option<u32>; 5]) -> Result<Option<Share>, String> {
    let (cores, memory, percent, shared) = match amounts {
        [None, None, None, None, None] => return Ok(None),
        [both @ Some(_), None, None, None, None] => (both, None, both, None),
        [None, cores, memory, percent, shared] if memory.is_some() != percent.is_some() => {
            (cores, memory, percent, shared)
        }
        _ => {
            return Err(format!(
                "give {GPU} alone, or one of {MEMORY} and {RATIO}, with or without {CORES} and {SHARED}"
            ));
        }
    };
    let count = match (shared, percent) {
        (Some(count), _) => count,
        (None, Some(percent)) if percent > 100 && !percent.is_multiple_of(100) => {
            return Err(format!(
                "{percent} percent is more than one card, so it must be a multiple of 100 or come with {SHARED}"
            ));
        }
        (None, percent) => (percent.unwrap_or(0) / 100).max(1),
    };
    let each = |total: u32| match total.checked_div(count) {
        Some(each @ ..=100) if each * count == total => Ok(each),
        _ => {
            Err(format!("{total} percent does not divide into {count} equal parts of at most 100"))
        }
    };
    Ok(Some(Share {
        count,
        memory: memory.map(|total| total.div_ceil(count.max(1))),
        percent: percent.map(each).transpose()?,
        cores: cores.map(each).transpose()?,
    }))
}

/// One card in the record.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Allocation {
    /// The card's minor number on its node.
    pub minor: u32,
    /// The card's id, which older releases leave out.
    pub id: String,
    resources: TextMap,
}

impl Allocation {
    /// The allocated memory, in MiB.
    pub fn memory(&self) -> u32 {
        self.amount(MEMORY, 1 << 20)
    }

    /// Percent of the cores.
    pub fn cores(&self) -> u32 {
        self.amount(CORES, 1)
    }

    fn amount(&self, resource: &str, unit: i128) -> u32 {
        let amount = self.resources.get(resource).and_then(|text| Quantity::parse(text).ok());
        let amount = amount.map_or(0, |amount| quantity::ceil_div(amount.units(), unit));
        amount.try_into().unwrap_or(u32::MAX)
    }
}

/// The GPUs in a record. Empty if it cannot be read.
pub fn decode(text: &str) -> Vec<Allocation> {
    #[derive(Deserialize)]
    struct Record {
        gpu: Vec<Allocation>,
    }
    serde_json::from_str(text).map_or_else(|_| Vec::new(), |record: Record| record.gpu)
}
