//! NUMA nodes and their memory.

use std::collections::BTreeMap;
use std::path::Path;

use crate::CpuSet;
use crate::sysfs::{self, Error};

pub(crate) const NODES: &str = "sys/devices/system/node";

/// One NUMA node. It may have no CPUs, or no memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NumaNode {
    /// The kernel's id for the node: the N of its folder `nodeN`.
    pub id: u32,
    /// The CPUs that belong to the node.
    pub cpus: CpuSet,
    /// The lines of its `meminfo` under the kernel's names, mostly in KiB. `None` if that is unknown.
    pub memory: Option<BTreeMap<String, u64>>,
    /// How many huge pages it has, by their size in KiB.
    pub huge_pages: BTreeMap<u32, u64>,
    /// Whether it is a generic initiator: a node for a device that accesses memory, such as a GPU.
    pub generic_initiator: bool,
}

impl NumaNode {
    /// All its memory in KiB, if that is known.
    pub fn total_memory(&self) -> Option<u64> {
        self.memory.as_ref()?.get("MemTotal").copied()
    }
}

pub(crate) fn read(root: &Path) -> Result<Vec<NumaNode>, Error> {
    let folder = root.join(NODES);
    let initiators = sysfs::cpus(&folder, &["has_generic_initiator"]).unwrap_or_default();
    let nodes = sysfs::numbered(&folder, "node", "").into_iter().map(|(id, own)| {
        let sizes = sysfs::numbered(&own.join("hugepages"), "hugepages-", "kB").into_iter();
        Ok(NumaNode {
            id,
            cpus: sysfs::cpus(&own, &["cpumap", "cpulist"])?,
            memory: sysfs::text(&own.join("meminfo")).and_then(|text| meminfo(&text)),
            huge_pages: sizes
                .filter_map(|(size, pages)| {
                    Some((size, sysfs::number(&pages.join("nr_hugepages"))?))
                })
                .collect(),
            generic_initiator: initiators.0.contains(&id),
        })
    });
    nodes.collect()
}

/// Reads lines such as `Node 0 MemTotal:  47925628 kB`.
fn meminfo(text: &str) -> Option<BTreeMap<String, u64>> {
    let line = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((
            name.split_whitespace().last()?.to_owned(),
            value.split_whitespace().next()?.parse().ok()?,
        ))
    };
    let lines: BTreeMap<String, u64> = text.lines().filter_map(line).collect();
    lines.contains_key("MemTotal").then_some(lines)
}
