//! Dynamic resource allocation: pools of published devices, and which of them a pod's claims get.
//!
//! This module looks at one node, and knows nothing of who holds what. The ledger keeps each pool's
//! [`PoolView`], and the search calls [`allocate`] as it calls the allocator of cards.

mod allocate;
mod candidates;
mod plugin;
mod pool;
mod rejection;
mod usage;

pub(crate) use allocate::{Choice, OpenDevices, Pick, Problem, allocate};
pub(crate) use plugin::{PluginUse, cards_beside_claims};
pub(crate) use pool::Pool;
pub use rejection::{ClaimRejection, Shortfall};
pub(crate) use usage::{PoolView, UsedDevice};
