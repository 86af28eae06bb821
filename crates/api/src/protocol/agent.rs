//! What our own node agent writes on its node, beside the cards that it registers.

use serde::{Deserialize, Serialize};
use stowage_core::device::Inventory;

use crate::objects::Meta;

/// The node annotation that holds a [`Mark`], and the label of every agent's Lease.
pub const MARK: &str = "stowage.dev/agent";
/// The node annotation that maps the id of each card that is out of service to the reason.
pub const FAULTS: &str = "stowage.dev/card-faults";

/// The node annotation in which an operator lists the ids of the cards whose pods are to be evicted.
pub const DRAIN: &str = "stowage.dev/drain-cards";
/// The condition of a pod that is on a card which is out of service.
pub const POD_CONDITION: &str = "stowage.dev/CardOutOfService";
/// One of these is in the reason of every fault that only a reset or a reboot cures.
const SIGNS_OF_A_RESET: [&str; 5] = ["reset", "reboot", "off the bus", "double-bit", "uncorrected"];
const VERSION: u32 = 1;

/// Says which devices the agent serves. They need neither lock nor handshake, and are open only
/// while its Lease is renewed.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Mark {
    version: u32,
    /// The count resource of each device that the agent serves.
    pub resources: Vec<String>,
}

impl Mark {
    /// The mark of an agent that serves these resources.
    pub fn new(resources: Vec<String>) -> Self {
        Self { version: VERSION, resources }
    }

    /// A node's mark, if it has one.
    pub fn of(node: &Meta) -> Result<Option<Self>, String> {
        let mark = node.annotations.get(MARK).map(serde_json::from_str::<Self>).transpose();
        match mark.map_err(|cause| format!("{MARK} cannot be read: {cause}"))? {
            Some(Self { version, .. }) if version != VERSION => {
                Err(format!("{MARK} has version {version}, which needs a newer scheduler"))
            }
            mark => Ok(mark),
        }
    }
}

/// Whether the agent is the device plugin of these cards.
pub fn serves(inventory: &Inventory) -> bool {
    inventory.facts.get(MARK).is_some()
}

/// Whether a reason in [`FAULTS`] says that the card cannot recover while pods are on it.
pub fn needs_reset(reason: &str) -> bool {
    SIGNS_OF_A_RESET.iter().any(|sign| reason.contains(sign))
}
