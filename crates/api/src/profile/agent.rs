//! The part of a profile that our own node agent reads.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Template;

/// How Stowage's agent serves the device, in place of a vendor's plugin.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Agent {
    /// NVML finds the cards, unless the inventory file lists them, and CUDA limits apply to them.
    pub nvml: bool,
    /// A container's variables. The values for several cards are joined by commas, unless the name
    /// has `{position}`.
    pub env: BTreeMap<String, Template<SliceFact>>,
    /// The device nodes that a container may read and write.
    pub devices: Vec<Template<SliceFact>>,
    /// What is mounted into a container.
    pub mounts: Vec<Mount>,
}

/// A file or folder of the host, in a container.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Mount {
    /// The path on the host.
    pub host_path: Template<SliceFact>,
    /// The path in the container. If left out, it is the same as on the host.
    pub container_path: Option<Template<SliceFact>>,
    /// Whether the container may write to it.
    #[serde(default)]
    pub writable: bool,
}

/// A placeholder for a property of one of a container's slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SliceFact {
    /// The card's id.
    Id,
    /// The card's number on the node.
    Index,
    /// The card's number in the container.
    Position,
    /// The slice's memory, in MiB.
    Memory,
    /// The slice's compute, in the vendor's cores.
    Cores,
}
