//! The node's NodeResourceTopology, in the form that Koordinator's node agent gives it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stowage_api::objects::{Node, ObjectKind};
use stowage_api::protocol::cpus::{self, CpuDetail, CpuTopology};
use stowage_api::quantity;
use stowage_core::cpu::ONE_CPU;
use stowage_core::model::Amount;
use stowage_topology::{CpuSet, Machine, Processor};

use super::assignment::{CpuAssignment, reserved_by_kubelet};

pub(super) const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub(super) const STOWAGE: &str = "stowage";
/// On a node: what the kubelet keeps of it is taken from its NUMA nodes in equal parts.
const SPREAD_RESERVATION: &str = "node.koordinator.sh/enable-numa-reservation";
const HUGE_PAGES: [(&str, u32); 2] = [("hugepages-1Gi", 1 << 20), ("hugepages-2Mi", 2 << 10)];

pub(super) fn topology_object(
    machine: &Machine,
    assignment: &CpuAssignment,
    node: &Node,
    topology_policy: &str,
) -> Value {
    let detail = |own: &Processor| CpuDetail {
        id: own.cpu,
        core: own.core,
        socket: own.socket,
        node: own.node.unwrap_or(0),
    };
    let caches = grouped(machine, |own| own.caches.get("L3").map(|l3| (own.socket, *l3)));
    let pins = Some(&assignment.kubelet_pins).filter(|pins| !pins.is_empty());
    let annotations = [
        (
            cpus::CPU_TOPOLOGY,
            json!(CpuTopology { detail: machine.processors.iter().map(detail).collect() }),
        ),
        (cpus::L3_GROUPS, json!(caches.into_values().collect::<Vec<_>>())),
        (cpus::KUBELET_POLICY, json!(assignment.kubelet)),
        (cpus::KUBELET_PINS, json!(pins)),
        (cpus::RESERVATION, json!(assignment.reservation)),
        (cpus::SYSTEM_CPUS, json!(assignment.system)),
        ("node.koordinator.sh/cpu-basic-info", machine.basic_info()),
        ("node.koordinator.sh/cpu-shared-pools", pools(machine, &assignment.shared)),
        ("node.koordinator.sh/be-cpu-shared-pools", pools(machine, &assignment.best_effort)),
    ];
    let annotations = BTreeMap::from(annotations.map(|(key, value)| (key, value.to_string())));
    let (meta, (api_version, kind, _)) = (&node.metadata, ObjectKind::Topology.names());
    json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {
            "name": meta.name,
            "labels": {MANAGED_BY: STOWAGE},
            "annotations": annotations,
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Node", "name": meta.name, "uid": meta.uid, "controller": true},
            ],
        },
        "topologyPolicies": [topology_policy],
        "zones": zones(machine, node),
    })
}

fn grouped<K: Ord>(
    machine: &Machine,
    key: impl Fn(&Processor) -> Option<K>,
) -> BTreeMap<K, CpuSet> {
    let mut groups: BTreeMap<K, CpuSet> = BTreeMap::new();
    for (key, cpu) in machine.processors.iter().filter_map(|own| Some((key(own)?, own.cpu))) {
        groups.entry(key).or_default().0.insert(cpu);
    }
    groups
}

fn pools(machine: &Machine, pool: &CpuSet) -> Value {
    let place =
        |own: &Processor| pool.0.contains(&own.cpu).then_some((own.socket, own.node.unwrap_or(0)));
    let entry = |((socket, node), cpus)| json!({"socket": socket, "node": node, "cpuset": cpus});
    grouped(machine, place).into_iter().map(entry).collect()
}

/// The NUMA nodes that have CPUs. Memory that is unknown is left out.
fn zones(machine: &Machine, node: &Node) -> Value {
    let members = grouped(machine, |own| Some(own.node.unwrap_or(0)));
    let spreads = node.metadata.labels.get(SPREAD_RESERVATION) == Some("true");
    let resource = |(name, capacity): (&str, Amount)| {
        let kept = if spreads { reserved_by_kubelet(node, name) } else { 0 };
        let zones = members.len() as Amount;
        let allocatable = (capacity - (kept + zones - 1) / zones).max(0);
        let [capacity, allocatable] =
            [capacity, allocatable].map(|own| quantity::format(name, own));
        json!({"name": name, "capacity": capacity, "allocatable": allocatable, "available": allocatable})
    };
    let zone = |(id, cpus): (&u32, &CpuSet)| {
        let numa = machine.nodes.iter().find(|numa| numa.id == *id);
        let bytes_in_pages = |kibibytes: u32| {
            let pages = numa.and_then(|numa| numa.huge_pages.get(&kibibytes)).unwrap_or(&0);
            Amount::from(*pages) * Amount::from(kibibytes) * 1024
        };
        let mut amounts = vec![("cpu", cpus.0.len() as Amount * ONE_CPU)];
        amounts.extend(HUGE_PAGES.map(|(name, size)| (name, bytes_in_pages(size))));
        amounts.extend(numa.and_then(|numa| {
            let huge: Amount = numa.huge_pages.keys().copied().map(bytes_in_pages).sum();
            Some(("memory", (Amount::from(numa.total_memory()?) * 1024 - huge).max(0)))
        }));
        let resources: Value = amounts.into_iter().map(resource).collect();
        json!({"name": format!("node-{id}"), "type": "Node", "resources": resources})
    };
    members.iter().map(zone).collect()
}
