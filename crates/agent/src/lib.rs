//! Stowage's node agent: topology, devices, the device plugin and cpusets.
//!
//! Each part is given a [`Context`], registers its metrics and spawns its own tasks. All share one
//! thread.

#![forbid(unsafe_code)]

mod context;
mod cpus;
pub mod devices;
mod files;
mod health;
mod informer;
mod lease;
mod run;

pub use context::{Context, Paths, Pods};
pub use cpus::{CpuOptions, KubeletConfig, KubeletPolicies};
pub use run::{Error, Options, run};
