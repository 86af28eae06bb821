//! Annotation keys that belong to no one vendor.

/// On a pod, as annotation and label: the node that its record is for.
pub const NODE: &str = "hami.io/vgpu-node";
/// On a pod: when it was placed, in Unix seconds.
pub const PLACED_TIME: &str = "hami.io/vgpu-time";
/// On a pod: `allocating`, until the device plugin makes it `success` or `failed`.
pub const BIND_PHASE: &str = "hami.io/bind-phase";
/// On a pod: when it was bound, in Unix seconds.
pub const BIND_TIME: &str = "hami.io/bind-time";
/// On a pod: its own choice of node policy.
pub const NODE_POLICY: &str = "hami.io/node-scheduler-policy";
/// On a pod: its own choice of device policy.
pub const DEVICE_POLICY: &str = "hami.io/gpu-scheduler-policy";
/// On a pod: what counts in a card's fullness.
pub const DEVICE_WEIGHTS: &str = "hami.io/device-scoring-weights";
/// On a gang: a node label within one value of which it must sit.
pub const GATHER_REQUIRED: &str = "stowage.dev/gather-required";
/// On a gang: node labels, narrowest first, within one value of which it had better sit.
pub const GATHER_PREFERRED: &str = "stowage.dev/gather-preferred";
