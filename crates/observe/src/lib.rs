//! The scheduler's metrics, explanations and web console.

#![forbid(unsafe_code)]

mod channel;
pub mod console;
pub mod metrics;
pub mod report;
mod shadow;

pub use channel::{Closed, Contact, Role, SchedulerRequest, SnapshotChannel, SnapshotServer};
pub use shadow::Comparison;
pub use stowage_core::snapshot::Snapshot;
