//! Tests every scheduling feature at once.
//!
//! ```text
//! generate ─▶ Scenario ─▶ manifests ─▶ the simulator ─▶ Trace ─▶ judge ─▶ Violation ─▶ shrink
//! ```
//!
//! The judge sees a run's input and output alone. It has its own model of a cluster, written from
//! the manual, and uses no code of Stowage's: only `run` does, to run it. A new scheduling feature
//! needs a field in [`scenario`], a line in `generate` and in `manifests`, and a rule in `judge`.

#![forbid(unsafe_code)]

mod generate;
mod judge;
mod manifests;
mod run;
pub mod scenario;
mod shrink;
pub mod trace;

pub use generate::generate;
pub use judge::{Coverage, Rule, Violation, judge, judge_plan, most_nodes_that_moves_free};
pub use manifests::to_yaml;
pub use run::{Runner, config};
pub use shrink::shrink;
