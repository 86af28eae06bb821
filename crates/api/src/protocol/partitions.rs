//! The formats for cards that are partitioned in hardware, such as by MIG: what a node offers, and
//! where a pod's partitions lie.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stowage_core::device::{Card, Partition};

use super::number;
use crate::objects::Text;

/// The most sizes of one card.
const MOST_SIZES: usize = 256;

/// A size in a card's register entry.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OfferedPartition {
    /// The partition profile's name, such as `1g.10gb`.
    pub name: String,
    /// The partition's memory, in MiB.
    #[serde(rename = "memoryMB")]
    pub memory: u32,
    /// Percent of the cores.
    pub core: u32,
    /// How many of the card's compute slices it takes.
    pub slice_count: u32,
    /// The positions on the card that it can take.
    pub placements: Vec<SliceRange>,
}

/// A range of a card's hardware slices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct SliceRange {
    /// The index of the first slice.
    pub start: u32,
    /// The number of slices.
    pub size: u32,
}

impl SliceRange {
    /// A mask with a bit for each slice. `None` if the range is empty or lies beyond any card.
    pub fn mask(self) -> Option<u64> {
        (self.size > 0 && self.start.checked_add(self.size)? < u64::BITS)
            .then(|| ((1 << self.size) - 1) << self.start)
    }

    /// The range that a mask stands for.
    pub fn of(mask: u64) -> Self {
        Self { start: mask.trailing_zeros(), size: mask.count_ones() }
    }
}

/// The partition sizes that have a valid position, smallest first.
pub fn offered(sizes: &[OfferedPartition]) -> Arc<[Partition]> {
    let mut sizes: Vec<&OfferedPartition> = sizes.iter().take(MOST_SIZES).collect();
    sizes.sort_by_key(|size| (size.memory, size.slice_count));
    let partition = |size: &OfferedPartition| {
        let mut places: Vec<u64> = size.placements.iter().filter_map(|own| own.mask()).collect();
        places.sort_unstable();
        places.dedup();
        // Odd sizes fill a card from the top, which keeps the bottom for those that fit only there.
        if size.name.starts_with("1g.") || size.name.starts_with("3g.") {
            places.reverse();
        }
        let (name, memory, cores) = (size.name.as_str().into(), size.memory, size.core);
        Partition { name, slots: 1, memory, cores, places, ..Partition::default() }
    };
    sizes.into_iter().map(partition).filter(|partition| !partition.places.is_empty()).collect()
}

/// One entry of the pod annotation that says where its partitions lie.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PlacedPartition {
    /// The container's slot in the record.
    pub container_index: usize,
    /// The entry's position in that slot.
    pub device_index: usize,
    /// The id of the card.
    #[serde(rename = "gpuUUID")]
    pub card: String,
    /// The size's name.
    pub profile: String,
    /// The slices of the card that the partition takes.
    pub placement: SliceRange,
}

/// The entries in the order of the record. Empty if they cannot be read.
pub fn decode_placed(text: &str) -> Vec<PlacedPartition> {
    let mut placed: Vec<PlacedPartition> = serde_json::from_str(text).unwrap_or_default();
    placed.sort_by_key(|entry| (entry.container_index, entry.device_index));
    placed
}

/// Reads `{"devices": [{index, minor, capacity}], "profiles": {"3g.20gb": id}}`. The cards have no ids.
pub fn decode_table(text: &str) -> Result<Vec<Card>, String> {
    #[derive(Deserialize)]
    struct Table {
        devices: Vec<Device>,
        profiles: BTreeMap<String, Text>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Device {
        index: Text,
        minor: Text,
        capacity: Text,
    }
    let table: Table = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let partition = |(name, handle): (&String, &Text)| {
        let (slots, gib) = name.strip_suffix("gb")?.split_once("g.")?;
        let (slots, gib) = (slots.parse::<u16>().ok()?.into(), u32::from(gib.parse::<u16>().ok()?));
        let (name, handle) = (name.as_str().into(), handle.0.clone());
        (slots > 0).then(|| Partition {
            name,
            handle,
            slots,
            memory: gib * 1024,
            ..Partition::default()
        })
    };
    let mut sizes: Vec<Partition> =
        table.profiles.iter().filter_map(partition).take(MOST_SIZES).collect();
    sizes.sort_by_key(|size| (size.memory, size.slots));
    let most_slots = sizes.iter().map(|size| size.slots).max();
    let most_slots = most_slots.ok_or("it has no profile with a name such as 3g.20gb")?;
    sizes.iter_mut().for_each(|size| size.cores = (100 * size.slots).div_ceil(most_slots));
    let partitions: Arc<[Partition]> = sizes.into();
    let card = |(position, device): (usize, &Device)| {
        let index = device.index.parse().unwrap_or(position as u32);
        let minor = device.minor.filled().unwrap_or_else(|| index.to_string().into());
        Ok(Card {
            index,
            slots: number("the capacity", &device.capacity)?,
            memory: partitions.last().map_or(0, |largest| largest.memory),
            cores: 100,
            healthy: true,
            details: [("minor", minor)].into_iter().collect(),
            partitions: partitions.clone(),
            ..Card::default()
        })
    };
    table.devices.iter().enumerate().map(card).collect()
}
