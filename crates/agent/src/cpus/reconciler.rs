//! The loop that assigns the CPUs again whenever an input changes, and updates the cgroups.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use prometheus::IntCounter;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::assignment::CpuAssignment;
use super::collector::TopologyCollector;
use super::kubelet::KubeletFiles;
use super::publisher::Manager;
use super::topology_object::topology_object;
use super::warnings::WarningLog;
use super::{CpuOptions, cgroups};
use crate::Context;

/// How often cgroups are checked when nothing is known to have changed.
const RESYNC_INTERVAL: Duration = Duration::from_secs(10);
/// Exists while some container may have a cpuset of ours, so that a later agent undoes it.
const MARKER_FILE: &str = "cpusets-applied.json";

pub(super) struct Reconciler {
    context: Context,
    interval: Duration,
    cgroups: Option<PathBuf>,
    topology: TopologyCollector,
    kubelet: KubeletFiles,
    errors: IntCounter,
    topology_object: watch::Sender<Option<Value>>,
    manager: watch::Receiver<Option<Manager>>,
    /// `None` until the topology, the kubelet's files, the node and its pods have all been read.
    assignment: Option<Arc<CpuAssignment>>,
    /// The assignment, unless something else manages the node's CPUs.
    in_force: watch::Sender<Option<Arc<CpuAssignment>>>,
    /// A pod's containers are yet to start. No event announces their cgroups, so each tick looks.
    is_starting: bool,
    next_resync: Instant,
    kubelet_warnings: WarningLog,
    assignment_warnings: WarningLog,
    cgroup_warnings: WarningLog,
}

impl Reconciler {
    pub fn new(
        context: &Context,
        options: CpuOptions,
        topology: TopologyCollector,
        errors: IntCounter,
        topology_object: watch::Sender<Option<Value>>,
        manager: watch::Receiver<Option<Manager>>,
    ) -> Self {
        Self {
            kubelet: KubeletFiles::new(&context.paths.kubelet, options.kubelet_config),
            context: context.clone(),
            interval: options.interval,
            cgroups: options.cgroups,
            topology,
            errors,
            topology_object,
            manager,
            assignment: None,
            in_force: watch::Sender::default(),
            is_starting: false,
            next_resync: Instant::now(),
            kubelet_warnings: WarningLog::default(),
            assignment_warnings: WarningLog::default(),
            cgroup_warnings: WarningLog::default(),
        }
    }

    pub fn in_force(&self) -> watch::Receiver<Option<Arc<CpuAssignment>>> {
        self.in_force.subscribe()
    }

    pub async fn run(mut self) {
        let mut ticks = interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let has_changed = tokio::select! {
                _ = ticks.tick() => self.tick(),
                Ok(()) = self.context.pods.changed() => true,
                Ok(()) = self.context.node.changed() => true,
                Ok(()) = self.manager.changed() => true,
            };
            if has_changed {
                self.reassign();
            }
            if has_changed || self.is_starting || self.next_resync <= Instant::now() {
                self.next_resync = Instant::now() + RESYNC_INTERVAL;
                let warnings = self.enforce().await;
                self.cgroup_warnings.replace(warnings);
            }
        }
    }

    fn tick(&mut self) -> bool {
        let refreshed = self.kubelet.refresh();
        let failure = refreshed.as_ref().err();
        self.kubelet_warnings.replace(
            failure.map(|error| format!("cannot tell which CPUs the kubelet has: {error}")),
        );
        self.topology.tick() | refreshed.unwrap_or(false)
    }

    fn reassign(&mut self) {
        let (node, pods) = (self.context.node.borrow(), self.context.pods.borrow());
        let (Some(machine), Some(kubelet), Some(node), Some(pods)) =
            (self.topology.machine(), self.kubelet.last_good(), &*node, &*pods)
        else {
            return;
        };
        let mut assignment = CpuAssignment::new(machine, kubelet, node, pods);
        let wanted = Some(topology_object(machine, &assignment, node, &kubelet.topology_policy));
        if *self.topology_object.borrow() != wanted {
            self.topology_object.send_replace(wanted);
        }
        self.is_starting = pods.values().any(|pod| &*pod.status.phase == "Pending");
        self.assignment_warnings.replace(std::mem::take(&mut assignment.warnings));
        self.assignment = Some(Arc::new(assignment));
    }

    /// Applies the assignment to the cgroups, and returns warnings about whatever prevents that.
    async fn enforce(&self) -> Vec<String> {
        let manager = *self.manager.borrow();
        let (Some(assignment), Some(manager)) = (self.assignment.clone(), manager) else {
            return Vec::new();
        };
        let mut warnings = Vec::new();
        if manager != Manager::Us {
            let warning = "another program publishes this node's NodeResourceTopology, so it is \
                left alone; delete the object once that program is gone";
            warnings.push(warning.to_owned());
        }
        let conflict = if assignment.kubelet.is_static() {
            Some("the kubelet's CPU manager policy is static")
        } else {
            (manager == Manager::Koordlet).then_some("koordlet manages this node")
        };
        self.in_force.send_replace(conflict.is_none().then(|| assignment.clone()));
        match (conflict, self.cgroups.clone()) {
            (Some(conflict), _) => warnings.push(format!("no cpusets are applied, as {conflict}")),
            (None, Some(mount)) => {
                // A write to cpuset.mems lasts until the container's pages have moved.
                let marker = self.context.paths.state.join(MARKER_FILE);
                let applying = spawn_blocking(move || apply_cpusets(&mount, &marker, &assignment));
                let errors = applying.await.unwrap_or_default();
                self.errors.inc_by(errors.len() as u64);
                warnings
                    .extend(errors.iter().map(|error| format!("cannot apply cpusets: {error}")));
            }
            (None, None) => {}
        }
        warnings
    }
}

/// On a node where no pod has ever been restricted, the cgroups are neither read nor written.
pub(super) fn apply_cpusets(
    mount: &Path,
    marker: &Path,
    assignment: &CpuAssignment,
) -> Vec<cgroups::Error> {
    let is_marked = marker.exists();
    if !assignment.restricts_any_pod && !is_marked {
        return Vec::new();
    }
    let marking = if is_marked {
        Ok(())
    } else {
        let folder = marker.parent().map_or(Ok(()), fs::create_dir_all);
        folder.and_then(|()| fs::write(marker, "{\"version\": 1}\n"))
    };
    let mut errors = cgroups::apply(mount, assignment);
    let is_undone = !assignment.restricts_any_pod && errors.is_empty();
    let outcome = if is_undone { fs::remove_file(marker) } else { marking };
    errors.extend(outcome.err().map(|error| cgroups::Error::File(marker.to_owned(), error)));
    errors
}
