//! How much memory this process holds on a card, according to NVML.
//!
//! Newer drivers list processes by their ids in the caller's namespace, and older ones by the
//! host's ids, which a container cannot know. So this process is identified as the one that appears
//! in the list when it creates its context.

use alloc::string::String;
use alloc::vec::Vec;

use crate::driver::nvml;
use crate::driver::types::{NvmlDevice, Process};
use crate::sys::{self, Once};

pub struct NvmlUsage {
    uuid: String,
    device: Once<Option<NvmlDevice>>,
    listed_as: Once<u32>,
}

impl NvmlUsage {
    pub fn new(uuid: &str) -> Self {
        Self { uuid: uuid.into(), device: Once::new(), listed_as: Once::new() }
    }

    pub fn processes(&self) -> Option<Vec<Process>> {
        nvml::processes((*self.device.get_or_init(|| nvml::open(&self.uuid)))?)
    }

    /// The bytes that this process has gained by making a context since the list was taken.
    pub fn growth_since(&self, before: &[Process]) -> Option<u64> {
        let after = self.processes()?;
        let id = self.listed_as.get().copied().or_else(|| {
            let id = identify(before, &after, sys::process_id())?;
            Some(*self.listed_as.get_or_init(|| id))
        })?;
        Some(bytes_of(&after, id).saturating_sub(bytes_of(before, id)))
    }

    pub fn own_bytes(&self) -> Option<u64> {
        let id = *self.listed_as.get()?;
        Some(bytes_of(&self.processes()?, id))
    }
}

fn bytes_of(list: &[Process], id: u32) -> u64 {
    list.iter().find(|process| process.id == id).map_or(0, |process| process.bytes)
}

fn identify(before: &[Process], after: &[Process], own_id: u32) -> Option<u32> {
    let is_new = |id: &u32| before.iter().all(|process| process.id != *id);
    let newcomers: Vec<u32> = after.iter().map(|process| process.id).filter(is_new).collect();
    match *newcomers {
        [only] => Some(only),
        _ => newcomers.contains(&own_id).then_some(own_id),
    }
}
