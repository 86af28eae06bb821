//! The parts of a profile that say what a request means, and what admission does with it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::objects::Meta;

/// One of the numbers in a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Measure {
    /// The number of cards.
    Count,
    /// The amount of device memory.
    Memory,
    /// The amount of compute.
    Cores,
}

/// What the numbers in a request mean.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Units {
    /// MiB in one unit of the memory resource.
    pub memory: u32,
    /// Multiplies that unit. This is the one that the config sets.
    pub memory_factor: u32,
    /// Units of the cores resource in one entire card.
    pub whole_cores: u32,
    /// Cores are asked for in percent, and cards register theirs in a unit of their own.
    pub cores_in_percent: bool,
    /// The numbers that are for all of a container's cards together, rather than for each.
    pub totals: Vec<Measure>,
    /// The count is of the slots of one card, and memory or cores may stand in for it.
    pub count_in_slots: bool,
    /// The kubelet counts cores too, so a container may ask for them alone. It gets them in groups
    /// of this many, or as one smaller group.
    pub core_lots: Option<u32>,
}

impl Default for Units {
    fn default() -> Self {
        Self {
            memory: 1,
            memory_factor: 1,
            whole_cores: 100,
            cores_in_percent: false,
            totals: Vec::new(),
            count_in_slots: false,
            core_lots: None,
        }
    }
}

impl Units {
    /// MiB in one unit of the memory resource, with the factor.
    pub fn mebibytes(&self) -> u32 {
        self.memory.saturating_mul(self.memory_factor).max(self.memory)
    }

    /// How many of `count` cards this number is divided among.
    pub fn spread(&self, measure: Measure, count: Option<u32>) -> u32 {
        count.filter(|_| self.totals.contains(&measure)).unwrap_or(1).max(1)
    }
}

/// What applies where a pod says nothing.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Defaults {
    /// The number of cards for a container that names only memory or cores. With 0 such a pod is
    /// refused.
    pub count: u32,
    /// The memory on each card, in MiB. With 0, the entire card.
    pub memory: u32,
    /// A container that names no memory takes none.
    pub no_memory: bool,
    /// The cores on each card.
    pub cores: u32,
    /// A container that asks for all of a card's memory and names no cores gets all the cores.
    pub whole_card_is_exclusive: bool,
}

/// The only amounts of memory in which a device comes. A request is rounded up to one of them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Sizes {
    /// The fixed sizes into which a card can be divided.
    pub templates: Vec<Size>,
    /// The MiB of an entire card, which is what any larger request gets.
    pub whole: u32,
    /// The most MiB that may be asked for.
    pub most: Option<u32>,
    /// Any other amount is refused, rather than rounded.
    pub exact: bool,
    /// A part has the same share of the cores as of the memory.
    pub cores_follow_memory: bool,
    /// A mode in which any size will do. Only that mode takes a figure for cores.
    pub soft_mode: Option<SoftMode>,
}

/// One fixed size. Other keys are for the device plugin.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Size {
    /// The device plugin's name for this size.
    #[serde(default)]
    pub name: String,
    /// The size's memory, in MiB.
    pub memory: u32,
}

/// A mode in which the device plugin sets limits in software.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct SoftMode {
    /// The value by which a pod's annotation selects the mode.
    pub name: String,
    /// The pod annotation that asks for it by that name.
    pub pod_annotation: String,
    /// The node annotation that says whether a node offers it.
    pub node_annotation: String,
    /// Whether a node without that annotation offers it.
    #[serde(default)]
    pub by_default: bool,
}

impl Sizes {
    /// Rounds a request in MiB up to the next size.
    pub fn round(&self, memory: u32) -> u32 {
        let parts = self.templates.iter().map(|size| size.memory);
        parts.filter(|part| *part >= memory).min().unwrap_or(self.whole)
    }

    /// The soft mode, if the pod asks for it.
    pub fn soft_mode_of(&self, pod: &Meta) -> Option<&SoftMode> {
        let is_asked =
            |mode: &&SoftMode| pod.annotations.get(&mode.pod_annotation) == Some(&mode.name);
        self.soft_mode.as_ref().filter(is_asked)
    }
}

/// What admission adds to a pod, and what it refuses.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Admission {
    /// The numbers that must not be zero. Such cores must not exceed an entire card either.
    pub positive: Vec<Measure>,
    /// What becomes of a request for several cards.
    pub several_cards: Several,
    /// Cards come in pairs: a count of one becomes two, and any other odd count is refused.
    pub pairs: bool,
    /// The plugin serves one card of one container, so a pod with more slices is refused.
    pub one_card_per_pod: bool,
    /// The pod annotation that receives a count above one.
    pub count_annotation: Option<String>,
    /// The environment variable that receives the priority resource's value.
    pub priority_env: Option<String>,
    /// The environment variable that receives the container's name.
    pub container_name_env: Option<String>,
    /// The environment variable that receives a core policy other than `default`.
    pub core_policy_env: Option<String>,
    /// When a container is held to its cores.
    pub core_policy: CorePolicy,
    /// Environment for every container of a pod that uses the device.
    pub env: BTreeMap<String, String>,
    /// Environment for containers that do not use the device.
    pub env_without_device: BTreeMap<String, String>,
    /// Whether that environment is set.
    pub overwrite_env: bool,
    /// Images set that environment too, so the webhook's `/admit` sets it in every pod.
    pub images_set_env: bool,
    /// Variables that would lift a slice's limits, which a container may therefore not set. Each
    /// stands for all names that start with it.
    pub limit_env: Vec<String>,
    /// The runtime class for pods that use the device and name none.
    pub runtime_class: Option<String>,
}

impl Default for Admission {
    fn default() -> Self {
        Self {
            positive: Vec::new(),
            several_cards: Several::AsAsked,
            pairs: false,
            one_card_per_pod: false,
            count_annotation: None,
            priority_env: None,
            container_name_env: None,
            core_policy_env: None,
            core_policy: CorePolicy::Default,
            env: BTreeMap::new(),
            env_without_device: BTreeMap::new(),
            overwrite_env: true,
            images_set_env: false,
            limit_env: Vec::new(),
            runtime_class: None,
        }
    }
}

/// What becomes of a request for several cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Several {
    /// The request stays as it is.
    AsAsked,
    /// The container gets all the cores of each card.
    AllCores,
    /// The container gets each card entirely, as does one that asks for one card and no memory.
    /// Needs `sizes`.
    Entire,
    /// The pod is refused unless it asks for each card entirely. Needs `sizes`.
    RefuseParts,
}

/// When a container is held to its cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum CorePolicy {
    /// Only while another container uses the card.
    Default,
    /// Even on an otherwise idle card.
    Force,
    /// The limit is not enforced.
    Disable,
}
