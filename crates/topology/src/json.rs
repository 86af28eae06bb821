//! A machine in the JSON of Koordinator's node agent, whose keys and omissions are kept.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::{Basics, Machine, NumaNode, Processor};

/// The sizes of huge page that are listed, in KiB.
const HUGE_PAGE_SIZES: [u32; 2] = [2048, 1_048_576];

/// Lines of `meminfo` whose key is their name in snake case.
const REGULAR: &str = "MemTotal MemFree MemAvailable Buffers Cached SwapCached Active Inactive \
    Unevictable Mlocked SwapTotal SwapFree Dirty AnonPages Mapped Shmem Slab KernelStack PageTables \
    Bounce WritebackTmp CommitLimit VmallocTotal VmallocUsed VmallocChunk HardwareCorrupted \
    AnonHugePages Hugepagesize SReclaimable";
const IRREGULAR: [(&str, &str); 15] = [
    ("Active(anon)", "active_anon"),
    ("Inactive(anon)", "inactive_anon"),
    ("Active(file)", "active_file"),
    ("Inactive(file)", "inactive_file"),
    ("Writeback", "write_back"),
    ("SUnreclaim", "s_unclaim"),
    ("NFS_Unstable", "nfs_unstable"),
    ("Committed_AS", "committed_as"),
    ("HugePages_Total", "huge_pages_total"),
    ("HugePages_Free", "huge_pages_free"),
    ("HugePages_Rsvd", "huge_pages_rsvd"),
    ("HugePages_Surp", "huge_pages_surp"),
    ("DirectMap4k", "direct_map_4k"),
    ("DirectMap2M", "direct_map_2M"),
    ("DirectMap1G", "direct_map_1G"),
];

impl Machine {
    /// `{"node_cpu_info": …, "node_numa_info": …}`. That form has no word for unknown, so a CPU in
    /// no NUMA node, or without an L3 cache, has 0 there.
    pub fn to_json(&self) -> Value {
        json!({"node_cpu_info": self.cpu_info(), "node_numa_info": self.numa_info()})
    }

    /// The `basicInfo` of `node_cpu_info`.
    pub fn basic_info(&self) -> Value {
        let Basics { model, vendor, hyper_threading, turbo, l3_mask } = &self.basics;
        without_empty(json!({
            "cpuModel": model.as_deref().unwrap_or("unknown"),
            "vendorID": vendor.as_deref().unwrap_or("unknown"),
            "hyperThreadEnabled": hyper_threading,
            "turboEnabled": turbo,
            "catL3CbmMask": l3_mask,
        }))
    }

    fn cpu_info(&self) -> Value {
        let mut processors: Vec<&Processor> = self.processors.iter().collect();
        processors.sort_by_key(|own| (own.node.unwrap_or(0), own.socket, own.core, own.cpu));
        let entries: Vec<Value> = processors.into_iter().map(processor).collect();
        let grouped_by = |key: &str| {
            let mut groups: BTreeMap<String, Vec<&Value>> = BTreeMap::new();
            entries
                .iter()
                .for_each(|entry| groups.entry(entry[key].to_string()).or_default().push(entry));
            groups
        };
        json!({
            "basicInfo": self.basic_info(),
            "processorInfos": entries,
            "totalInfo": {
                "numberCPUs": entries.len(),
                "coreToCPU": grouped_by("core"),
                "nodeToCPU": grouped_by("node"),
                "socketToCPU": grouped_by("socket"),
                "l3ToCPU": grouped_by("l3"),
            },
        })
    }

    fn numa_info(&self) -> Value {
        let (mut infos, mut memories, mut pages) = (Vec::new(), Map::new(), Map::new());
        // A node can be a generic initiator and have CPUs as well. Only one that is nothing else is
        // left out.
        for node in
            self.nodes.iter().filter(|node| !node.generic_initiator || !node.cpus.0.is_empty())
        {
            let Some(memory) = node.memory.as_ref().map(memory) else { continue };
            let huge_pages = huge_pages(node);
            infos.push(without_empty(
                json!({"numaNodeID": node.id, "memInfo": memory, "hugePages": huge_pages}),
            ));
            memories.insert(node.id.to_string(), memory);
            pages.insert(node.id.to_string(), huge_pages);
        }
        let pages = (!pages.is_empty()).then_some(pages);
        without_empty(json!({"numaInfos": infos, "memInfoMap": memories, "hugePagesMap": pages}))
    }
}

fn processor(own: &Processor) -> Value {
    json!({
        "cpu": own.cpu,
        "core": own.core,
        "socket": own.socket,
        "node": own.node.unwrap_or(0),
        "l1dl1il2": own.caches.values().next().unwrap_or(&0).to_string(),
        "l3": own.caches.get("L3").unwrap_or(&0),
        "online": "yes",
    })
}

fn memory(lines: &BTreeMap<String, u64>) -> Value {
    let regular = REGULAR.split_whitespace().map(|name| (name, snake_case(name)));
    let keys = regular.chain(IRREGULAR.map(|(name, key)| (name, key.to_owned())));
    keys.map(|(name, key)| (key, lines.get(name).copied().unwrap_or(0))).collect()
}

fn snake_case(name: &str) -> String {
    let word_starts = |(at, letter): (usize, char)| {
        (at > 0 && letter.is_ascii_uppercase()).then_some('_').into_iter().chain([letter])
    };
    name.char_indices().flat_map(word_starts).collect::<String>().to_ascii_lowercase()
}

fn huge_pages(node: &NumaNode) -> Value {
    let entry = |size: u32| {
        without_empty(json!({"numPages": node.huge_pages.get(&size), "pageSize": size}))
    };
    HUGE_PAGE_SIZES.into_iter().map(|size| (size.to_string(), entry(size))).collect()
}

fn without_empty(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !(value.is_null() || *value == false || *value == 0));
    }
    object
}
