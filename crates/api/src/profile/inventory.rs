//! The part of a profile that says how a node lists its cards.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Measure;

/// How a node lists its cards: in an annotation, or by its capacity alone.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct InventorySource {
    /// The node annotation with the list.
    pub annotation: Option<String>,
    /// The form of that list.
    pub format: ListFormat,
    /// For each usual key of a card in JSON, what this plugin calls it.
    pub fields: BTreeMap<String, String>,
    /// Keys of a card in JSON that rules read, beside those under `custominfo`.
    pub details: Vec<String>,
    /// How cards follow from the node's capacity, where there is no list.
    pub capacity: Option<CapacitySource>,
    /// For cards that come without ids: the middle of `<node>-<idStem>-<index>`.
    pub id_stem: Option<String>,
    /// Every card has `units.wholeCores`, whatever the list says.
    pub fixed_cores: bool,
    /// The node annotation with the ids of cards that are closed to new pods.
    pub cordon: Option<String>,
    /// The sharing modes that this profile can serve. Empty for all.
    pub modes: Vec<String>,
    /// The plugin is taken to be down while the kubelet reports a count of zero.
    pub closed_when_none_allocatable: bool,
}

/// The form of a list of cards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ListFormat {
    /// Records of seven or nine fields, or a JSON list.
    #[default]
    Register,
    /// A JSON object with `devices`, and the `profiles` into which each can be cut.
    PartitionTable,
}

/// How cards follow from a node's capacity.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct CapacitySource {
    /// The resource that tells how many there are: `count`, or `cores` at `units.wholeCores` each.
    pub by: Measure,
    /// How many containers may share one. If left out, one for each core.
    pub slots: Option<u32>,
    /// The MiB of each, where no memory resource gives the node's total.
    #[serde(default)]
    pub memory: u32,
    /// The number of NUMA nodes over which the cards are spread, evenly and in order.
    pub numa_nodes: Option<u32>,
}
