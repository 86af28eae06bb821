//! The pod condition that says on which node capacity is reserved for a waiting gang member.
//!
//! It is a condition because a pod's owner cannot write its status, and so cannot forge one.

use stowage_core::model::Name;

use crate::objects::Pod;

/// The condition's type.
pub const CONDITION: &str = "stowage.dev/CapacityReserved";

/// The node that the condition names in its message, while it is true.
pub fn node_of(pod: &Pod) -> Option<Name> {
    let condition = pod.condition(CONDITION)?;
    condition.message.filled().filter(|_| &*condition.status == "True")
}
