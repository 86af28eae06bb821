//! Exclusive CPUs and NUMA nodes: what a node has, what a pod asks for, and who holds what.
//!
//! A NUMA node is a *zone* here, since a node is a machine. Joining zones with cards is the
//! search's job.

mod availability;
mod demand;
mod grant;
mod layout;
mod pick;
mod rejection;
mod zones;

pub(crate) use availability::NumaAvailability;
pub(crate) use demand::CpuRequest;
pub use demand::{Alignment, Apart, Bind, CpuDemand, CpuRules};
pub(crate) use grant::CpuLoad;
pub use grant::{CpuGrant, Share};
pub use layout::{Core, Cpu, Layout, Zone};
pub use rejection::{CpuRejection, Need, Shortfall};
pub(crate) use zones::Zones;

/// Millicores in one CPU.
pub const ONE_CPU: crate::primitives::Amount = 1000;
