//! A real Kubernetes control plane on loopback, for tests and benchmarks.
//!
//! ```text
//!   Scheduler ──► Proxy ──► ControlPlane ◄── Kubelet (with a vendor's device plugin)
//!   (under test)  (faults)  (etcd, API server) ◄── Auditor, and the test itself through Api
//! ```
//!
//! The lab shares no code with the product and sees only what the API server shows, so that
//! a misreading on one side cannot cancel out on the other. Calls block, objects are plain
//! JSON, and a failure of the lab itself panics, as befits a test.

mod agent;
mod api;
mod auditor;
mod bench;
mod bind_log;
mod browser;
mod component;
mod control_plane;
pub mod dra;
mod dry_run;
mod figures;
mod hami;
mod kubelet;
mod nodes;
mod object;
mod peer;
mod plugin;
mod pods;
mod port;
mod process;
pub mod programs;
mod prometheus;
mod proxy;
mod real_hami;
mod real_node;
mod relay;
mod release;
mod rule;
mod scheduler;
mod server;
mod service;
mod stand_in;
mod wait;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use agent::Agent;
pub use api::{Api, Refusal, collection_path, node_path, pod_path};
pub use auditor::Auditor;
pub use bench::{bench_rounds, run_bench_parts, stowage_binary};
pub use bind_log::BindLog;
pub use browser::Browser;
pub use component::Component;
pub use control_plane::{Account, ControlPlane, MeteredScheduler};
pub use dry_run::DryRunScheduler;
pub use figures::Figures;
pub use hami::{BIND_PHASE, Card, NODE_LOCK, RegisterForm, Share, Vendor};
pub use kubelet::{Kubelet, KubeletOptions};
pub use nodes::{NodeBuilder, agent_lease, node};
pub use object::{Object, merge};
pub use peer::{Peer, Replica};
pub use plugin::{Grant, PluginStyle};
pub use pods::{Ask, PodBuilder, pod};
pub use process::Process;
pub use prometheus::{Prometheus, PrometheusTools, Sample};
pub use proxy::Proxy;
pub use real_hami::Hami;
pub use real_node::{RealNode, running, with_host_paths};
pub use relay::Relay;
pub use release::Release;
pub use rule::{Call, Fault, Gate, Rule, RuleHandle};
pub use scheduler::Scheduler;
pub use service::Service;
pub use stand_in::StandInServer;
pub use wait::{PATIENCE, eventually, eventually_within, throughout};
pub use watch::{Change, Watch};

/// Locks a mutex even if a failed test has poisoned it, so that clean-up still runs.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
