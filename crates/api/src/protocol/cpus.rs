//! Koordinator's labels and annotations about CPUs, which the scheduler and the agent share.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use stowage_topology::CpuSet;

use super::is_default;
use crate::objects::{Text, TextMap, Unreadable};
use crate::spelling;

/// On a pod, as a label: its class of service.
pub const QOS_CLASS: &str = "koordinator.sh/qosClass";
/// On a pod: its policies for the choice of exclusive CPUs.
pub const RESOURCE_SPEC: &str = "scheduling.koordinator.sh/resource-spec";
/// On a pod: how it wants to be aligned on NUMA nodes.
pub const NUMA_SPEC: &str = "scheduling.koordinator.sh/numa-topology-spec";
/// On a pod: a [`Status`].
pub const STATUS: &str = "scheduling.koordinator.sh/resource-status";

/// On a topology: a [`CpuTopology`].
pub const CPU_TOPOLOGY: &str = "node.koordinator.sh/cpu-topology";
/// On a topology: a list with the [`CpuSet`] of each L3 cache.
pub const L3_GROUPS: &str = "stowage.dev/l3-groups";
/// On a topology: a [`KubeletPolicy`].
pub const KUBELET_POLICY: &str = "kubelet.koordinator.sh/cpu-manager-policy";
/// On a topology: a list of [`KubeletPin`], or null.
pub const KUBELET_PINS: &str = "node.koordinator.sh/pod-cpu-allocs";
/// On a node and its topology: a [`Reservation`].
pub const RESERVATION: &str = "node.koordinator.sh/reservation";
/// On a node and its topology: [`SystemCpus`].
pub const SYSTEM_CPUS: &str = "node.koordinator.sh/system-qos-resource";

/// Reads the JSON of an annotation. One that is missing, blank or null is the default.
pub fn read<T: DeserializeOwned + Default>(annotations: &TextMap, key: &str) -> Result<T, String> {
    let Some(text) = annotations.get(key).filter(|text| !text.trim().is_empty()) else {
        return Ok(T::default());
    };
    let mut json = serde_json::Deserializer::from_str(text);
    let value: Result<Option<T>, String> = Unreadable::deserialize(&mut json).map_err(|error| {
        let tree = serde_json::from_str(text).ok();
        tree.and_then(|tree| spelling::suggestion::<T>(&tree)).unwrap_or(spelling::plain(error))
    });
    let whole = value.and_then(|value| json.end().map(|()| value).map_err(|e| e.to_string()));
    let explain = |cause: String| format!("{key} cannot be read: {cause}");
    whole.map(Option::unwrap_or_default).map_err(explain)
}

/// The record of a pod's CPUs and NUMA nodes.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The pod's exclusive CPUs.
    #[serde(skip_serializing_if = "is_default")]
    pub cpuset: CpuSet,
    /// What it takes of each NUMA node.
    #[serde(skip_serializing_if = "is_default")]
    pub numa_node_resources: Vec<NumaResources>,
}

/// What a pod takes of one NUMA node.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct NumaResources {
    /// The kernel's id of the NUMA node.
    pub node: u32,
    /// Quantities by resource.
    pub resources: BTreeMap<String, Text>,
}

/// Where each CPU lies.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct CpuTopology {
    /// The CPUs that are online.
    pub detail: Vec<CpuDetail>,
}

/// Where one CPU lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct CpuDetail {
    /// The kernel's number for this CPU, as used in cpusets.
    pub id: u32,
    /// The core's number, which the threads of one core share.
    pub core: u32,
    /// The number of the socket that holds the core.
    pub socket: u32,
    /// The kernel's id of the CPU's NUMA node.
    pub node: u32,
}

/// How the kubelet's CPU manager is set up.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct KubeletPolicy {
    /// `none` or `static`.
    #[serde(skip_serializing_if = "is_default")]
    pub policy: String,
    /// The policy's options.
    #[serde(skip_serializing_if = "is_default")]
    pub options: BTreeMap<String, Text>,
    /// The CPUs that it keeps for the system.
    #[serde(rename = "reservedCPUs", skip_serializing_if = "is_default")]
    pub reserved_cpus: CpuSet,
}

impl KubeletPolicy {
    /// Whether the kubelet writes containers' cpusets itself.
    pub fn is_static(&self) -> bool {
        self.policy == "static"
    }
}

/// The CPUs to which the kubelet has pinned one pod.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KubeletPin {
    /// The pod's `metadata.namespace`.
    pub namespace: Text,
    /// The pod's `metadata.name`.
    pub name: Text,
    /// The pod's `metadata.uid`.
    pub uid: Text,
    /// The CPUs of all its containers.
    pub cpuset: CpuSet,
    /// Always true. Koordinator's format has the field.
    pub managed_by_kubelet: bool,
}

/// What an operator keeps of a node for processes outside Kubernetes.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reservation {
    /// Quantities by resource.
    #[serde(skip_serializing_if = "is_default")]
    pub resources: BTreeMap<String, Text>,
    /// The CPUs that pods must not use.
    #[serde(rename = "reservedCPUs", skip_serializing_if = "is_default")]
    pub reserved_cpus: CpuSet,
    /// Passed on for Koordinator's scheduler.
    #[serde(skip_serializing_if = "is_default")]
    pub apply_policy: String,
}

/// The CPUs of pods in the class `SYSTEM`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SystemCpus {
    /// The CPUs on which those pods run.
    #[serde(skip_serializing_if = "is_default")]
    pub cpuset: CpuSet,
    /// Other pods stay off them, unless this is false.
    #[serde(skip_serializing_if = "is_default")]
    pub cpuset_exclusive: Option<bool>,
}

impl SystemCpus {
    /// The CPUs that other pods must not use.
    pub fn exclusive(&self) -> impl Iterator<Item = u32> {
        self.cpuset.0.iter().copied().filter(|_| self.cpuset_exclusive != Some(false))
    }
}
