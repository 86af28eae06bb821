//! A virtual cluster around the core: manifests go in, and what became of every pod comes out.
//!
//! It stands in for the API server's defaults, the workload controllers, the kubelets and the
//! device plugins. Time is simulated and starts at a fixed epoch, so equal input gives equal output.

#![forbid(unsafe_code)]

mod audit;
mod budget;
mod claims;
mod cluster;
mod csv_file;
mod daemon_sets;
mod defaults;
mod fit;
pub mod history;
mod input_index;
pub mod jobs;
pub mod manifest;
mod outcome;
mod pod_set;
pub mod replay;
mod resource_claims;
mod run;
mod store;
mod timeline;

pub use audit::Overcommit;
pub use fit::{Fit, Loss, NodeCount, fit};
pub use outcome::{ClaimOutcome, Outcome, PodOutcome, ReservationOutcome, State};
pub use run::{Failure, Options, simulate, simulate_with};
