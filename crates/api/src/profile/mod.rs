//! A profile: all that Stowage knows about one kind of device, read from one YAML file.

mod set;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use stowage_core::device::{Checks, Kind};

pub use set::{built_in, load};

/// One kind of device.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Profile {
    /// Its name, which is also its section in the config.
    pub name: String,
    /// The keyword by which its device plugin knows it.
    pub word: String,
    /// The resources by which pods ask for it.
    pub resources: ResourceNames,
    /// What their numbers mean.
    #[serde(default)]
    pub units: Units,
    /// What applies where a pod says nothing.
    #[serde(default)]
    pub defaults: Defaults,
    /// How a node lists its cards.
    pub inventory: InventorySource,
    /// The node annotation through which its plugin shows that it is alive.
    pub handshake: Option<String>,
    /// The node lock that its plugin needs.
    pub lock: Option<Lock>,
    /// The pod annotations that choose among cards.
    #[serde(default)]
    pub filters: FilterKeys,
    /// Checks that do not apply to it.
    #[serde(default)]
    pub skip_checks: Vec<Check>,
    /// The pod annotations in which a placement is recorded.
    pub record: RecordKeys,
    /// What admission adds to a pod.
    #[serde(default)]
    pub admission: Admission,
}

/// The resources by which pods ask for a device.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ResourceNames {
    /// How many cards.
    pub count: String,
    /// Memory on each.
    pub memory: Option<String>,
    /// Memory on each, in percent of the card.
    pub memory_percent: Option<String>,
    /// Compute on each.
    pub cores: Option<String>,
    /// Precedence among the tenants of a card. It plays no part in placement.
    pub priority: Option<String>,
}

impl ResourceNames {
    /// All of them, the count first.
    pub fn all(&self) -> impl Iterator<Item = &str> {
        let optional = [&self.memory, &self.memory_percent, &self.cores, &self.priority];
        std::iter::once(&*self.count).chain(optional.into_iter().filter_map(Option::as_deref))
    }
}

/// What the numbers in a request mean.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Units {
    /// MiB in one unit of the memory resource.
    pub memory: u32,
    /// Units of the cores resource in one entire card.
    pub whole_cores: u32,
    /// Cores are asked for in percent, and cards register theirs in a unit of their own.
    pub cores_in_percent: bool,
}

impl Default for Units {
    fn default() -> Self {
        Self { memory: 1, whole_cores: 100, cores_in_percent: false }
    }
}

/// What applies where a pod says nothing.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Defaults {
    /// Cards for a container that names only memory or cores. With 0 such a pod is refused.
    pub count: u32,
    /// MiB. With 0, the entire card.
    pub memory: u32,
    /// Cores.
    pub cores: u32,
    /// A container that asks for all of a card's memory and names no cores gets all the cores.
    pub whole_card_is_exclusive: bool,
}

/// How a node lists its cards.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct InventorySource {
    /// The node annotation with the list.
    pub annotation: String,
    /// The node annotation with the ids of cards that are closed to new pods.
    pub cordon: Option<String>,
    /// The sharing modes that this profile can serve. Empty for all.
    #[serde(default)]
    pub modes: Vec<String>,
    /// The plugin is taken to be down while the kubelet reports a count of zero.
    #[serde(default)]
    pub closed_when_none_allocatable: bool,
}

/// A node annotation that lets only one pod at a time reach the device plugin.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Lock {
    /// The annotation.
    pub key: String,
    /// Its value names the pod after the time, rather than being the time alone.
    #[serde(default = "Lock::names_pod_by_default")]
    pub names_pod: bool,
    /// When a lock whose holder cannot be told is given up on.
    #[serde(default = "Lock::default_expiry", deserialize_with = "crate::duration::deserialize")]
    pub expires: Duration,
}

impl Lock {
    fn names_pod_by_default() -> bool {
        true
    }

    fn default_expiry() -> Duration {
        Duration::from_secs(300)
    }
}

/// The pod annotations that choose among cards. Each holds a comma-separated list.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct FilterKeys {
    /// Parts of model names to accept.
    pub models: Option<String>,
    /// Parts of model names to avoid.
    pub not_models: Option<String>,
    /// Ids to accept.
    pub ids: Option<String>,
    /// Ids to avoid.
    pub not_ids: Option<String>,
    /// Sharing modes to accept.
    pub modes: Option<String>,
    /// Not a list: `true` keeps each container's cards on one NUMA node.
    pub same_numa: Option<String>,
}

/// A check that a device can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    /// That the memory is free.
    Memory,
    /// That the cores are free.
    Cores,
    /// That all the cores go only to a sole tenant, and a card with none left takes nobody.
    Exclusive,
}

/// The pod annotations in which a placement is recorded.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RecordKeys {
    /// The lasting record.
    pub allocated: String,
    /// The copy that the plugin works through.
    pub to_allocate: Option<String>,
}

/// What admission adds to a pod.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Admission {
    /// The environment variable that receives the priority resource's value.
    pub priority_env: Option<String>,
    /// Environment for every container of a pod that uses the device.
    pub env: BTreeMap<String, String>,
    /// Environment for containers that do not use the device.
    pub env_without_device: BTreeMap<String, String>,
    /// The runtime class for pods that use the device and name none.
    pub runtime_class: Option<String>,
}

impl Profile {
    /// The profile as the core sees it.
    pub fn kind(&self) -> Kind {
        let applies = |check| !self.skip_checks.contains(&check);
        Kind {
            whole_cores: self.units.whole_cores,
            cores_in_percent: self.units.cores_in_percent,
            checks: Checks {
                memory: applies(Check::Memory),
                cores: applies(Check::Cores),
                exclusive: applies(Check::Exclusive),
            },
            ..Kind::new(&*self.resources.count)
        }
    }
}
