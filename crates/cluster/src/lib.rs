//! The live scheduler: watches a cluster, and carries out what the core decides.
//!
//! ```text
//! API server ──── Reflector ────▶ WatchEvent ─┐              ┌─▶ core
//!     ▲                                       ├─▶ Driver ────┤
//!     └──────── shell::sender ──▶ Outcome ────┘      │       └── Action
//!                    ▲                               │
//!                    └──────── Request ◀─────────────┘
//! ```
//!
//! Every failure is handled in [`Driver`], which does no I/O and reads no clock, so the fault
//! simulation in `tests/` runs the same code as a cluster does. The shell around it, which
//! [`run_scheduler`] and [`run_extender`] start, owns the sockets, the timers and the metrics.

#![forbid(unsafe_code)]

mod driver;
pub mod protocol;
mod reader;
mod shell;

pub use driver::{
    Driver, DriverConfig, Extender, ExtenderRequest, FilterResult, FrontEnd, Handover, InProgress,
    Liveness, PodProgress, ProgressEntry, Request, Scheduling,
};
pub use reader::{ClusterReader, ReadError};
pub use shell::{
    ConsoleOptions, Election, Error, ExtenderOptions, Options, run_extender, run_scheduler,
};
pub use stowage_client::own_namespace;
