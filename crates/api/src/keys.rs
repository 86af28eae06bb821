//! Annotation keys and names that belong to no one vendor.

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
/// On a pod: the weights of slots, cores and memory in a card's score.
pub const DEVICE_WEIGHTS: &str = "hami.io/device-scoring-weights";
/// On a gang: a topology key. All members must be on nodes with the same value of that label.
pub const GATHER_REQUIRED: &str = "stowage.dev/gather-required";
/// On a gang: topology keys, narrowest first, within one domain of which the members should
/// preferably be.
pub const GATHER_PREFERRED: &str = "stowage.dev/gather-preferred";
/// On a pod, as a label: the elastic quota that it wants to be charged to.
pub const QUOTA: &str = "quota.scheduling.koordinator.sh/name";
/// On a quota: the namespaces whose pods may name it or its descendants, as a JSON list or `*`.
pub const OPEN_TO: &str = "stowage.dev/open-to";
/// The name under which pods ask for Volcano.
pub const VOLCANO_SCHEDULER: &str = "volcano";
/// The name under which pods ask for KAI.
pub const KAI_SCHEDULER: &str = "kai-scheduler";
/// In a quota, this joins the name of a DeviceClass to `devices` or to the name of a capacity.
pub const DEVICE_CLASS_QUOTA: &str = ".deviceclass.resource.k8s.io/";
/// On a quota or a queue: how long its pods run before they may be evicted or moved.
pub const MINIMUM_RUNTIME: &str = "stowage.dev/minimum-runtime";

/// The Reservations of which a pod must use one.
pub const RESERVATION_AFFINITY: &str = "scheduling.koordinator.sh/reservation-affinity";
