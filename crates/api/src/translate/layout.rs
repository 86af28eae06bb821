//! A node's CPUs and NUMA nodes, from its NodeResourceTopology, and the rules in its labels.

use std::collections::HashMap;
use std::sync::Arc;

use stowage_core::cpu::{Alignment, Bind, Cpu, CpuRules, Layout, Zone};

use super::cpus::{ALIGNMENTS, choice};
use crate::objects::{TextMap, Topology};
use crate::protocol::boolean;
use crate::protocol::cpus::{
    self, CpuDetail, CpuSet, CpuTopology, KubeletPin, KubeletPolicy, Reservation, SystemCpus,
};
use crate::quantity;

const BINDS: [(&str, Option<Bind>); 3] = [
    ("None", None),
    ("FullPCPUsOnly", Some(Bind::WholeCores)),
    ("SpreadByPCPUs", Some(Bind::OnePerCore)),
];
const STRATEGIES: [(&str, bool); 2] = [("LeastAllocated", false), ("MostAllocated", true)];
/// The kubelet's topology policies that apply to a pod as a whole.
const KUBELET_ALIGNMENTS: [(&str, Alignment); 3] = [
    ("BestEffort", Alignment::BestEffort),
    ("Restricted", Alignment::Restricted),
    ("SingleNUMANodePodLevel", Alignment::Single),
];

/// A label that cannot be read is warned of, and demands nothing.
pub(super) fn rules(labels: &TextMap, warnings: &mut Vec<String>) -> CpuRules {
    fn label<T: Copy + Default>(
        (labels, warnings): (&TextMap, &mut Vec<String>),
        key: &str,
        choices: &[(&str, T)],
    ) -> T {
        let read = choice(key, labels.get(key), choices).map_err(|cause| warnings.push(cause));
        read.ok().flatten().unwrap_or_default()
    }
    const BIND: &str = "node.koordinator.sh/cpu-bind-policy";
    const ALIGNMENT: &str = "node.koordinator.sh/numa-topology-policy";
    const STRATEGY: &str = "node.koordinator.sh/numa-allocate-strategy";
    CpuRules {
        bind: label((labels, warnings), BIND, &BINDS),
        alignment: label((labels, warnings), ALIGNMENT, &ALIGNMENTS),
        fullest_first: label((labels, warnings), STRATEGY, &STRATEGIES),
    }
}

/// `None` if the object lists no CPUs, as those of other exporters do not. One bad annotation
/// spoils the whole: a guess could give out a CPU that the kubelet has.
pub fn layout(topology: &Topology) -> Result<Option<Arc<Layout>>, String> {
    let annotations = &topology.metadata.annotations;
    let CpuTopology { detail } = cpus::read(annotations, cpus::CPU_TOPOLOGY)?;
    if detail.is_empty() {
        return Ok(None);
    }
    let groups: Vec<CpuSet> = cpus::read(annotations, cpus::L3_GROUPS)?;
    let caches: HashMap<u32, u32> = (groups.iter().zip(0..))
        .flat_map(|(group, cache)| group.0.iter().map(move |cpu| (*cpu, cache)))
        .collect();
    let cpu = |CpuDetail { id, core, socket, node }| Cpu {
        id,
        core,
        socket,
        zone: node,
        cache: caches.get(&id).copied(),
    };
    let mut layout = Layout::new(detail.into_iter().map(cpu).collect()).ok_or_else(|| {
        let (key, most) = (cpus::CPU_TOPOLOGY, Layout::MOST_ZONES);
        format!("{key} lists a CPU twice, or more than {most} NUMA nodes")
    })?;
    layout.zones.iter_mut().try_for_each(|zone| limit(zone, topology))?;

    let kubelet: KubeletPolicy = cpus::read(annotations, cpus::KUBELET_POLICY)?;
    let pins: Vec<KubeletPin> = cpus::read(annotations, cpus::KUBELET_PINS)?;
    let reservation: Reservation = cpus::read(annotations, cpus::RESERVATION)?;
    let system: SystemCpus = cpus::read(annotations, cpus::SYSTEM_CPUS)?;
    let sets = pins.iter().map(|pin| &pin.cpuset);
    let sets = sets.chain([&kubelet.reserved_cpus, &reservation.reserved_cpus]);
    let withheld: CpuSet = sets.flat_map(|set| &set.0).copied().chain(system.exclusive()).collect();
    layout.withheld = withheld.0.into_iter().collect();

    let option = kubelet.options.get("full-pcpus-only").and_then(|value| boolean(value));
    layout.whole_cores_only = kubelet.is_static() && option == Some(true);
    layout.alignment = topology.topology_policies.iter().find_map(|policy| {
        KUBELET_ALIGNMENTS.iter().find(|(name, _)| **policy == **name).map(|(_, meaning)| *meaning)
    });
    Ok(Some(Arc::new(layout)))
}

/// Applies the allocatable amounts that the object lists for the zone.
fn limit(zone: &mut Zone, topology: &Topology) -> Result<(), String> {
    let name = format!("node-{}", zone.id);
    let listed = topology.zones.iter().filter(|listed| *listed.name == *name);
    for resource in listed.flat_map(|listed| &listed.resources) {
        let text = if resource.allocatable.is_empty() {
            &resource.capacity
        } else {
            &resource.allocatable
        };
        let amount = quantity::amount(&resource.name, text)
            .map_err(|cause| format!("{} of zone {name}: {cause}", resource.name));
        match &*resource.name {
            "cpu" => zone.cpu = zone.cpu.min(amount?),
            "memory" => zone.memory = Some(amount?),
            _ => {}
        }
    }
    Ok(())
}
