//! Reads the node's CPU topology, publishes it, and restricts each container to its CPUs.
//!
//! ```text
//! sysfs ─ collector ─┐             ┌─ topology_object ─ publisher ─ NodeResourceTopology
//! kubelet's files ───┼─ assignment ┤
//! node and its pods ─┘             └─ cgroups, and nri for containers that are yet to start
//! ```

mod assignment;
mod cgroups;
mod collector;
mod kubelet;
mod nri;
mod publisher;
mod reconciler;
#[cfg(test)]
mod tests;
mod topology_object;
mod warnings;

use std::path::PathBuf;
use std::time::Duration;

use prometheus::{IntCounter, IntCounterVec, Opts};
use tokio::sync::watch;

pub use self::kubelet::{KubeletConfig, KubeletPolicies};
use crate::Context;

/// How to treat the node's CPUs.
#[derive(Debug)]
pub struct CpuOptions {
    /// How often the topology and the kubelet's files are looked at.
    pub interval: Duration,
    /// Where the kubelet's configuration is.
    pub kubelet_config: KubeletConfig,
    /// Where the host's cgroups are mounted. `None` leaves them alone.
    pub cgroups: Option<PathBuf>,
}

pub(crate) fn start(context: &Context, options: CpuOptions) -> prometheus::Result<()> {
    let steps = |name: &str, help: &str| {
        let counter = IntCounterVec::new(Opts::new(name, help), &["node", "status"])?;
        context.registry.register(Box::new(counter.clone())).map(|()| counter)
    };
    let counters = collector::Counters {
        cpus: steps("koordlet_collect_node_cpu_info_status", "Attempts to read the node's CPUs.")?,
        numa: steps("koordlet_collect_node_numa_info_status", "Attempts to read its NUMA nodes.")?,
    };
    let errors =
        IntCounter::new("stowage_agent_cpuset_errors_total", "Cpusets that could not be applied.")?;
    context.registry.register(Box::new(errors.clone()))?;

    let (topology_object, wanted) = watch::channel(None);
    let (manager, managed_by) = watch::channel(None);
    let topology = collector::TopologyCollector::new(context, counters);
    let applies_cpusets = options.cgroups.is_some();
    let reconciler = reconciler::Reconciler::new(
        context,
        options,
        topology,
        errors,
        topology_object,
        managed_by,
    );
    if applies_cpusets {
        tokio::spawn(nri::run(context.paths.sysroot.clone(), reconciler.in_force()));
    }
    tokio::spawn(reconciler.run());
    tokio::spawn(publisher::run(context.clone(), wanted, manager));
    Ok(())
}
