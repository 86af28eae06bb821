//! The annotations that a device plugin reads beside the record.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use stowage_core::device::{Card, Partition, Slice};

use crate::objects::{Container, Pod};
use crate::profile::{Piece, Placeholder, Profile, Template};
use crate::protocol::is_default;
use crate::protocol::partitions::{PlacedPartition, SliceRange};

/// What one pod is given of one kind.
pub(super) struct DeviceAllocation<'a> {
    pub profile: &'a Profile,
    pub pod: &'a Pod,
    pub node: &'a str,
    pub now: Timestamp,
    /// The cards and slices of each container.
    pub slots: Vec<Vec<(&'a Card, Slice)>>,
}

impl DeviceAllocation<'_> {
    pub fn fill_in(&self, template: &Template) -> String {
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) => Some(text.clone()),
            Piece::Detail(name) => Some(self.all().next()?.0.details.get(name)?.to_string()),
            Piece::Fact(fact) => self.fact(*fact),
        };
        template.0.iter().filter_map(piece).collect()
    }

    /// Where its partitions lie. Empty if it has none that lie anywhere.
    pub fn placements(&self) -> String {
        let mut placed = Vec::new();
        for (container_index, slot) in self.slots.iter().enumerate() {
            placed.extend(slot.iter().enumerate().filter_map(|(device_index, (card, slice))| {
                let profile =
                    partition(card, *slice).filter(|_| slice.marks != 0)?.name.to_string();
                let (card, placement) = (card.id.to_string(), SliceRange::of(slice.marks));
                Some(PlacedPartition { container_index, device_index, card, profile, placement })
            }));
        }
        Some(placed).filter(|placed| !placed.is_empty()).and_then(json).unwrap_or_default()
    }

    fn all(&self) -> impl Iterator<Item = &(&Card, Slice)> {
        self.slots.iter().flatten()
    }

    /// The containers that are given something, with what.
    fn served(&self) -> impl Iterator<Item = (&Container, &Vec<(&Card, Slice)>)> {
        self.pod.all_containers().zip(&self.slots).filter(|(_, slot)| !slot.is_empty())
    }

    fn asks_cores_alone(&self, container: &Container) -> bool {
        self.profile.units.core_lots.is_some()
            && container.stated(&self.profile.resources.count).is_none()
    }

    fn fact(&self, fact: Placeholder) -> Option<String> {
        let (card, slice) = self.all().next()?;
        Some(match fact {
            Placeholder::Node => self.node.to_owned(),
            Placeholder::Seconds => self.now.as_second().to_string(),
            Placeholder::Nanoseconds => self.now.as_nanosecond().to_string(),
            Placeholder::Index => card.index.to_string(),
            Placeholder::Slots => slice.slots.to_string(),
            Placeholder::Cores => slice.cores.to_string(),
            Placeholder::MemoryUnits => {
                slice.memory.checked_div(self.profile.units.memory)?.to_string()
            }
            Placeholder::LastIndexes => {
                with_commas(self.served().last()?.1.iter().map(|(card, _)| card.index.into()))
            }
            Placeholder::UnitIndexes => self.unit_indexes(),
            Placeholder::CoresResource => {
                self.served().find(|(container, _)| self.asks_cores_alone(container))?;
                self.profile.resources.cores.clone()?
            }
            Placeholder::TemplatesJson => self.templates()?,
            Placeholder::SharesJson => self.shares()?,
            Placeholder::PartitionsJson => self.partitions()?,
        })
    }

    fn unit_indexes(&self) -> String {
        let mut units = Vec::new();
        for (container, slot) in self.served() {
            for (card, slice) in slot {
                if self.asks_cores_alone(container) {
                    let first = u64::from(card.index) * u64::from(card.cores);
                    let cores =
                        (0..u64::from(u64::BITS)).filter(|core| slice.marks >> core & 1 == 1);
                    units.extend(cores.map(|core| first + core));
                } else {
                    units.push(card.index.into());
                }
            }
        }
        with_commas(units.into_iter())
    }

    fn templates(&self) -> Option<String> {
        #[derive(Serialize)]
        struct Entry<'a> {
            #[serde(rename = "UUID")]
            id: &'a str,
            #[serde(skip_serializing_if = "is_default")]
            temp: &'a str,
            #[serde(skip_serializing_if = "is_default")]
            memory: u32,
            #[serde(skip_serializing_if = "is_default")]
            core: u32,
        }
        let sizes = self.profile.sizes.as_ref();
        let sizes = sizes.filter(|sizes| sizes.soft_mode_of(&self.pod.metadata).is_none());
        let entries = self.all().map(|(card, Slice { memory, cores, .. })| {
            let size =
                sizes.and_then(|own| own.templates.iter().find(|size| size.memory == *memory));
            Entry {
                id: &card.id,
                temp: size.map_or("", |size| &size.name),
                memory: *memory,
                core: *cores,
            }
        });
        json(entries.collect::<Vec<_>>())
    }

    fn shares(&self) -> Option<String> {
        #[derive(Serialize)]
        struct Entry<'a> {
            uuid: &'a str,
            #[serde(skip_serializing_if = "is_default")]
            compute: u32,
            #[serde(rename = "vRam", skip_serializing_if = "is_default")]
            memory: u32,
        }
        let slots = self.slots.iter().map(|slot| {
            let entries = slot.iter().map(|(card, slice)| Entry {
                uuid: &card.id,
                compute: slice.cores,
                memory: slice.memory,
            });
            entries.collect::<Vec<_>>()
        });
        json(slots.collect::<Vec<_>>())
    }

    fn partitions(&self) -> Option<String> {
        #[derive(Serialize)]
        struct Entry<'a> {
            allocated: bool,
            request: u32,
            #[serde(rename = "profileID")]
            handle: &'a str,
            #[serde(rename = "profileName")]
            name: &'a str,
        }
        let entries = self.served().filter_map(|(container, slot)| {
            let (card, slice) = slot.first()?;
            let Partition { name, handle, slots, .. } = partition(card, *slice)?;
            Some((&*container.name, Entry { allocated: false, request: *slots, handle, name }))
        });
        json(entries.collect::<BTreeMap<_, _>>())
    }
}

/// The partition that a slice was cut as.
fn partition(card: &Card, slice: Slice) -> Option<&Partition> {
    card.partitions.iter().find(|own| {
        (own.slots, own.memory, own.cores) == (slice.slots, slice.memory, slice.cores)
            && (own.places.is_empty() || own.places.contains(&slice.marks))
    })
}

fn with_commas(numbers: impl Iterator<Item = u64>) -> String {
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}

fn json(value: impl Serialize) -> Option<String> {
    serde_json::to_string(&value).ok()
}
