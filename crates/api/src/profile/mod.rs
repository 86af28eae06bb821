//! A profile: all that Stowage knows about one kind of device, read from one YAML file.

mod agent;
mod amounts;
mod check;
pub(crate) mod document;
mod inventory;
mod rules;
mod set;
mod template;

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use stowage_core::device::{Checks, Kind};

pub use agent::{Agent, Mount, SliceFact};
pub use amounts::{
    Admission, CorePolicy, Defaults, Measure, Several, Size, Sizes, SoftMode, Units,
};
pub use inventory::{CapacitySource, InventorySource, ListFormat};
pub use rules::Rules;
pub use set::{Loaded, built_in, load, load_with_sources};
pub use template::{Piece, Placeholder, Template};

use crate::protocol::koordinator;

/// One kind of device.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Profile {
    /// The profile's name. A later profile of the same name replaces it.
    pub name: String,
    /// The keyword by which its device plugin knows it. `{word}` stands for it in the other values.
    #[serde(default)]
    pub word: String,
    /// The resources by which pods ask for it.
    pub resources: ResourceNames,
    /// The DRA drivers that publish the same hardware.
    #[serde(default)]
    pub dra_drivers: Vec<String>,
    /// What their numbers mean.
    #[serde(default)]
    pub units: Units,
    /// What applies where a pod says nothing.
    #[serde(default)]
    pub defaults: Defaults,
    /// The only amounts of memory in which it comes.
    pub sizes: Option<Sizes>,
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
    /// What else decides which cards a pod gets.
    #[serde(default)]
    pub rules: Rules,
    /// The pod annotations in which a placement is recorded.
    pub record: RecordKeys,
    /// What admission adds to a pod, and what it refuses.
    #[serde(default)]
    pub admission: Admission,
    /// How Stowage's agent serves it.
    pub agent: Option<Agent>,
    /// Resources of a generation that is not served, each with what to tell a pod that names it.
    #[serde(default)]
    pub retired: BTreeMap<String, String>,
    /// How the config file changes it.
    #[serde(default)]
    pub config: ConfigKeys,
    /// Makes the file a family: each entry is laid over the rest, and is named by its `word`.
    #[serde(default)]
    pub variants: Vec<Map<String, Value>>,
}

/// The resources by which pods ask for a device.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ResourceNames {
    /// The resource for the number of cards.
    pub count: String,
    /// The resource for the memory on each card.
    pub memory: Option<String>,
    /// The resource for the memory on each card, in percent of the card.
    pub memory_percent: Option<String>,
    /// The resource for the compute on each card.
    pub cores: Option<String>,
    /// The resource for precedence among the containers on a card. It plays no part in placement.
    pub priority: Option<String>,
    /// Koordinator's GPU resources mean this device too. Only one profile can say so.
    #[serde(default)]
    pub koordinator: bool,
    /// Volcano's `vgpu-*` resources and KAI's GPUs mean this device. Only one profile can say so.
    #[serde(default)]
    pub volcano_and_kai: bool,
}

impl ResourceNames {
    /// All of the resource names, starting with the count.
    pub fn all(&self) -> impl Iterator<Item = &str> {
        let optional = [&self.memory, &self.memory_percent, &self.cores, &self.priority];
        let borrowed = if self.koordinator { &koordinator::RESOURCES[..] } else { &[] };
        let own = optional.into_iter().filter_map(Option::as_deref);
        std::iter::once(&*self.count).chain(own).chain(borrowed.iter().copied())
    }
}

/// A node annotation that lets only one pod at a time reach the device plugin.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Lock {
    /// The key of the node annotation.
    pub key: String,
    /// Whether the value has the pod's namespace and name after the time.
    #[serde(default = "yes")]
    pub names_pod: bool,
    /// How long a lock lasts if its holder cannot be identified.
    #[serde(default = "Lock::default_expiry", deserialize_with = "crate::duration::deserialize")]
    #[schemars(with = "String", extend("default" = "5m"))]
    pub expires: Duration,
}

impl Lock {
    fn default_expiry() -> Duration {
        Duration::from_secs(300)
    }
}

fn yes() -> bool {
    true
}

/// One key, or a list of them.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a key or a list of keys")]
pub enum Keys {
    /// A single key.
    One(String),
    /// A list of keys, which may be empty.
    Many(Vec<String>),
}

impl Default for Keys {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl std::ops::Deref for Keys {
    type Target = [String];

    fn deref(&self) -> &[String] {
        match self {
            Self::One(key) => std::slice::from_ref(key),
            Self::Many(keys) => keys,
        }
    }
}

/// The pod annotations that choose among cards. Each holds a comma-separated list.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct FilterKeys {
    /// Parts of model names to accept.
    pub models: Keys,
    /// Parts of model names to avoid.
    pub not_models: Keys,
    /// Ids to accept.
    pub ids: Keys,
    /// Ids to avoid.
    pub not_ids: Keys,
    /// Sharing modes to accept.
    pub modes: Keys,
    /// Not a list: `true` keeps each container's cards on one NUMA node.
    pub same_numa: Option<String>,
}

/// A check of the allocator that a profile can turn off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    /// That the memory is free.
    Memory,
    /// That the cores are free.
    Cores,
    /// That a request for all the cores gets an unshared card, and that a card with no cores left
    /// takes no more containers.
    Exclusive,
}

/// The pod annotations in which a placement is recorded.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RecordKeys {
    /// The annotation that records the allocation for the life of the pod.
    pub allocated: String,
    /// A copy of it, from which the device plugin removes each container that it has served.
    pub to_allocate: Option<String>,
    /// Written as `false`. The plugin changes one of them when it has served the pod.
    #[serde(default)]
    pub served_flags: Keys,
    /// The annotation that says where on its card each partition lies.
    pub placements: Option<String>,
    /// Entries carry the card's model in place of the word.
    #[serde(default)]
    pub names_model: bool,
    /// Whatever else the plugin reads. One whose value comes out empty is left out.
    #[serde(default)]
    pub extra: BTreeMap<String, Template>,
}

/// How the config file changes a profile.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ConfigKeys {
    /// The name of the profile's section in the config, if that is not the profile's name.
    pub section: Option<String>,
    /// For a family: the section's key that lists the variants, unless the section is that list.
    pub list: Option<String>,
    /// For each dotted path in the profile, the section's key that sets it. Of several, the first
    /// that is there counts. Empty for the usual keys.
    pub keys: BTreeMap<String, Keys>,
}

impl Profile {
    /// The profile as the core sees it.
    pub fn kind(&self) -> Kind {
        let applies = |check| !self.skip_checks.contains(&check);
        Kind {
            known_models: Vec::new(),
            whole_cores: self.units.whole_cores,
            cores_in_percent: self.units.cores_in_percent,
            checks: Checks {
                memory: applies(Check::Memory),
                cores: applies(Check::Cores),
                exclusive: applies(Check::Exclusive),
            },
            rules: self.rules.build(),
            ..Kind::new(&*self.resources.count)
        }
    }
}

/// The JSON Schema of a profile's file.
pub fn schema() -> String {
    format!("{:#}\n", schemars::schema_for!(Profile).as_value())
}
