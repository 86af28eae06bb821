//! Jobs arrive first at a slow pace, for the time to a bind, and then all at once, for the rate.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use stowage_lab::*;

use crate::cluster::Cluster;
use crate::contenders::Contender;
use crate::workload::{Job, Machine, Needs, Queue, TEAM};

pub const RATE: &str = "pods/s";

const SLOW_PODS: usize = 200;
/// No multiple of any contender's period, so that pods arrive at every point of it.
const PAUSE_PER_POD: Duration = Duration::from_millis(43);
/// A contender that takes longer is judged by the pods that it has bound until then.
const LONGEST_RUN: Duration = Duration::from_secs(45);
const BORROWER: &str = "borrower";

#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    WholeCards,
    Slices,
    Gangs,
    /// Another queue has borrowed all the cards, so each pod needs an eviction.
    Reclaim,
}

impl Case {
    pub fn title(self) -> &'static str {
        match self {
            Self::WholeCards => "Whole cards",
            Self::Slices => "Slices",
            Self::Gangs => "Gangs of 8",
            Self::Reclaim => "Reclaim",
        }
    }

    pub fn run(self, contender: &dyn Contender, figures: &mut Figures) {
        let needs = Needs {
            slices: self == Self::Slices,
            gangs: self == Self::Gangs,
            reclaim: self == Self::Reclaim,
            ..Needs::default()
        };
        let (nodes, backlog) = if needs.reclaim { (60, 200) } else { (200, 1000) };
        let (machines, most_cards) = (Machine::alike(nodes), 8 * nodes as u64);
        let mut queues =
            vec![Queue { name: TEAM, guaranteed_cards: most_cards * 7 / 8, most_cards }];
        queues.extend(needs.reclaim.then_some(Queue {
            name: BORROWER,
            guaranteed_cards: most_cards / 8,
            most_cards,
        }));
        let Some(mut cluster) = Cluster::start(contender, needs, &machines, &queues) else {
            return;
        };
        if needs.reclaim {
            lend_all_cards(&mut cluster, &machines);
        }
        let mut replica = cluster.working_replica(&self.jobs("probe", 8)[0]);
        time_binds(&mut cluster, &self.jobs("slow", SLOW_PODS), figures);
        time_backlog(&mut cluster, &mut replica, &self.jobs("backlog", backlog), figures);
        cluster.audit(figures);
        if needs.reclaim {
            let pods = cluster.plane.api().list("/api/v1/namespaces/default/pods");
            let left = pods.iter().filter(|pod| pod.name().starts_with(BORROWER)).count();
            figures.add(
                "pods evicted, of which 399 must be",
                contender.name(),
                (most_cards as usize - 1 - left) as f64,
            );
        }
    }

    fn jobs(self, prefix: &str, pods: usize) -> Vec<Job> {
        let members = if self == Self::Gangs { 8 } else { 1 };
        let job = |index: usize| {
            let percent = if self == Self::Slices { [10, 25, 50][index % 3] } else { 100 };
            Job { members, percent, ..Job::new(format!("{prefix}-{index}")) }
        };
        (0..pods / members).map(job).collect()
    }
}

/// Leaves one card free, for the probe.
fn lend_all_cards(cluster: &mut Cluster<'_>, machines: &[Machine]) {
    let nodes = machines.iter().flat_map(|own| (0..own.cards).map(|_| &own.name)).skip(1);
    let job = |index| Job { queue: BORROWER, ..Job::new(format!("{BORROWER}-{index}")) };
    let pods = cluster.prepare(&Vec::from_iter((0..nodes.clone().count()).map(job)));
    for (mut pod, node) in pods.into_iter().zip(nodes) {
        let status = json!({"phase": "Running", "startTime": "2020-01-01T00:00:00Z"});
        merge(&mut pod, json!({"spec": {"nodeName": node}, "status": status}));
        cluster.plane.api().create_with_status(pod);
    }
}

fn time_binds(cluster: &mut Cluster<'_>, jobs: &[Job], figures: &mut Figures) {
    let (mut created, mut due) = (HashMap::new(), Instant::now());
    for job in jobs {
        sleep(due.saturating_duration_since(Instant::now()));
        due += PAUSE_PER_POD * job.members as u32;
        let pods = cluster.prepare(std::slice::from_ref(job));
        created.extend(job.pod_names().map(|name| (name, Instant::now())));
        cluster.plane.api().create_all(pods);
    }
    let bound = HashMap::<_, _>::from_iter(cluster.await_binds("slow", created.len(), LONGEST_RUN));
    let wait = |(name, created): (&String, &Instant)| {
        bound.get(name).map_or(f64::INFINITY, |at| 1000.0 * (*at - *created).as_secs_f64())
    };
    let mut waits = Vec::from_iter(created.iter().map(wait));
    waits.sort_by(f64::total_cmp);
    for (measure, percent) in [("ms to a bind, p50", 50), ("ms to a bind, p99", 99)] {
        figures.add(
            measure,
            cluster.contender.name(),
            waits[(waits.len() * percent).div_ceil(100) - 1],
        );
    }
}

/// The contender is suspended while the backlog is created, so that its start counts neither in the
/// rate nor in the CPU time, and the speed of the creating client is no limit.
fn time_backlog(
    cluster: &mut Cluster<'_>,
    replica: &mut Replica,
    jobs: &[Job],
    figures: &mut Figures,
) {
    let cpu_time =
        |replica: &Replica| replica.processes.iter().map(Process::cpu_time).sum::<Duration>();
    replica.processes.iter_mut().for_each(Process::freeze);
    cluster.submit(jobs);
    let (cpu_before, server_before, started) =
        (cpu_time(replica), cluster.plane.cpu_time(), Instant::now());
    replica.processes.iter_mut().for_each(Process::thaw);

    let pods: usize = jobs.iter().map(|job| job.members).sum();
    let binds = cluster.await_binds("backlog", pods, LONGEST_RUN);
    let is_complete = binds.len() == pods;
    let ended = binds.last().filter(|_| is_complete).map_or_else(Instant::now, |(_, at)| *at);
    // Events that follow the last bind are part of the work. The idle time after them is not.
    let reading =
        || (cluster.plane.api().count_events(), cpu_time(replica), cluster.plane.cpu_time());
    let (mut last, mut quiet_polls) = (reading(), 0);
    while is_complete && quiet_polls < 5 && started.elapsed() < LONGEST_RUN {
        sleep(Duration::from_millis(200));
        let now = reading();
        (last, quiet_polls) = if now.0 > last.0 { (now, 0) } else { (last, quiet_polls + 1) };
    }

    let name = cluster.contender.name();
    let per_pod = |time: Duration| 1000.0 * time.as_secs_f64() / binds.len() as f64;
    let peak_kib: u64 = replica.processes.iter().map(Process::peak_resident_kib).sum();
    figures.add(RATE, name, binds.len() as f64 / (ended - started).as_secs_f64());
    figures.add("% of the backlog bound", name, 100.0 * binds.len() as f64 / pods as f64);
    figures.add("CPU ms a pod", name, per_pod(last.1 - cpu_before));
    figures.add("the same for the API server and etcd", name, per_pod(last.2 - server_before));
    figures.add("MiB at the peak", name, peak_kib as f64 / 1024.0);
}
