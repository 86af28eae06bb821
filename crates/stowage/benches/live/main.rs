//! Measures the live scheduler on a real API server, and prints the figures.
//!
//! `cargo bench --bench live -- [burst] [takeover] [idle] [memory]` runs the named parts, or all.
//! `STOWAGE_BENCH_PODS` sets how many pods come and go in `memory`.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../../tests/live/cluster.rs"]
mod cluster;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;
use stowage_lab::*;

use crate::cluster::*;

const ALL_PODS: &str = "/api/v1/namespaces/default/pods";
const RUNS: usize = 5;

fn main() {
    stowage_lab::run_bench_parts(&[
        ("burst", &burst),
        ("takeover", &takeover),
        ("idle", &idle),
        ("memory", &memory),
    ]);
}

/// Notes when each pod reaches a state, as a watch shows it.
struct Stopwatch {
    reached: Arc<Mutex<HashMap<String, Instant>>>,
    _watch: Watch,
}

impl Stopwatch {
    fn start(api: &Api, has_reached: fn(&Value) -> bool) -> Self {
        let reached = Arc::new(Mutex::new(HashMap::new()));
        let noted = Arc::clone(&reached);
        let watch = Watch::start(api, ALL_PODS, move |changes| {
            for change in changes {
                if let Change::Put(pod) = change
                    && has_reached(pod)
                {
                    noted.lock().unwrap().entry(pod.uid().to_owned()).or_insert_with(Instant::now);
                }
            }
        });
        Self { reached, _watch: watch }
    }

    fn count(&self) -> usize {
        self.reached.lock().unwrap().len()
    }

    /// Waits for `count` pods in all, and tells when the last of them got there.
    fn await_count(&self, count: usize) -> Instant {
        eventually(&format!("{count} pods are there"), || self.count() >= count);
        *self.reached.lock().unwrap().values().max().unwrap()
    }
}

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let [least, median, most] =
        [0, times.len() / 2, times.len() - 1].map(|at| times[at].as_secs_f64());
    println!(
        "  {what}: median {median:.2} s, from {least:.2} to {most:.2} s in {} runs",
        times.len()
    );
}

fn cluster_with_instant_kubelet(nodes: impl IntoIterator<Item = NodeBuilder>) -> Cluster {
    let options = KubeletOptions { longest_pause: Duration::ZERO, ..KubeletOptions::default() };
    Cluster::start(options, nodes)
}

/// From the first create call until the plugin has served the last of 40 pods on one node.
fn burst() {
    let cluster = cluster_with_instant_kubelet([node("n1").cards(4, 16_000)]);
    let mut scheduler = cluster.scheduler();
    for (what, is_killed) in [("40 slices", false), ("40 slices, killed halfway", true)] {
        let mut run = |_| {
            let served =
                Stopwatch::start(&cluster.api, |pod| pod.annotation(BIND_PHASE) == Some("success"));
            let start = Instant::now();
            cluster.api.create_all(forty_slices());
            if is_killed {
                while served.count() < 20 {
                    assert!(start.elapsed() < PATIENCE, "the burst has stalled");
                    sleep(Duration::from_millis(1));
                }
                scheduler.kill();
                assert!(served.count() < 40, "the kill came too late");
                scheduler = lone_scheduler(&cluster.account.kubeconfig);
            }
            let end = served.await_count(40);
            cluster.await_counts(40, 0);
            cluster.api.delete(ALL_PODS);
            end - start
        };
        report(what, (0..RUNS).map(&mut run).collect());
    }
    cluster.assert_sound();
}

/// From the signal to the leader until the standby has bound a pod that was created just after.
fn takeover() {
    let cluster = cluster_with_instant_kubelet([node("n1").cards(4, 16_000)]);
    let mut leader = cluster.replica();
    for (what, signal) in
        [("SIGKILL", Process::kill as fn(&mut _)), ("SIGTERM", Process::terminate)]
    {
        let mut run = |run: usize| {
            cluster.run(pod("warm-up", Ask::slice(1000)));
            cluster.api.delete(ALL_PODS);
            let standby = cluster.replica();
            let bound = Stopwatch::start(&cluster.api, |pod| pod.node().is_some());
            // The signal falls on different moments between two renewals.
            sleep(Duration::from_millis(1000 + 450 * run as u64));
            let start = Instant::now();
            signal(&mut leader);
            while leader.is_running() {
                sleep(Duration::from_millis(1));
            }
            cluster.api.create(pod("next", Ask::slice(1000)));
            let end = bound.await_count(1);
            leader = standby;
            end - start
        };
        report(&format!("first bind after {what}"), (0..RUNS).map(&mut run).collect());
    }
    cluster.assert_sound();
}

/// CPU and writes over one minute, with 1,000 pods of different sizes that cannot be placed.
fn idle() {
    let nodes = (0..50).map(|index| node(&format!("n{index}")).cards(8, 16_000));
    let cluster = cluster_with_instant_kubelet(nodes);
    let proxy = cluster.proxy();
    let scheduler = replica(proxy.kubeconfig()).ready();
    let waiting = Stopwatch::start(&cluster.api, |pod| pod.why_waiting().is_some());
    let too_large = |index: u64| pod(&format!("p{index}"), Ask::slice(20_000 + index));
    cluster.api.create_all((0..1000).map(too_large));
    waiting.await_count(1000);
    sleep(Duration::from_secs(15));

    let span = Duration::from_secs(60);
    let (cpu_before, earlier_writes) = (scheduler.cpu_time(), proxy.calls(Call::is_write).len());
    sleep(span);
    let cpu = scheduler.cpu_time() - cpu_before;
    let writes = proxy.calls(Call::is_write).split_off(earlier_writes);
    let leases = writes.iter().filter(|call| call.is_lease()).count();
    let is_handshake = |call: &&Call| call.body.annotation(Vendor::NVIDIA.handshake).is_some();
    let handshakes = writes.iter().filter(is_handshake).count();
    println!(
        "  1,000 waiting pods for {span:?}: {:.2}% of a core; writes: {leases} to the lease, \
         {handshakes} handshakes, {} others",
        100.0 * cpu.div_duration_f64(span),
        writes.len() - leases - handshakes,
    );
}

/// Resident memory while pods come and go in waves. No two waves share labels or sizes.
///
/// The API server is a stand-in. There is no kubelet, so each node gets one slice in a wave, and
/// its lock ends with that pod.
fn memory() {
    const WAVE: u64 = 500;
    const NODES: u64 = 25;
    let total = setting("STOWAGE_BENCH_PODS", 100_000);
    let server = StandInServer::start();
    (0..NODES).for_each(|index| server.create(node(&format!("n{index}")).cards(8, 16_000)));
    let scheduler = lone_scheduler(server.kubeconfig()).ready();
    let start = Instant::now();

    for done in (WAVE..=total).step_by(WAVE as usize) {
        let wave = done / WAVE;
        for index in done - WAVE..done {
            let (name, place) = (format!("p{index}"), index % WAVE);
            let sized = |ask: Ask| {
                let memory = format!("{}Mi", 1 + index % 25);
                pod(&name, ask.and("cpu", format!("{}m", 100 + wave)).and("memory", memory))
            };
            let pod = match place < NODES {
                true => only_on(&format!("n{place}"), sized(Ask::slice(1000 + index % 7001))),
                false => sized(Ask::nothing()),
            };
            server.create(pod.label("wave", &wave.to_string()));
        }
        eventually("the wave is bound and each pod has its event", || server.events() >= done);
        server.delete_pods();
        if done % (total / 10) == 0 {
            sleep(Duration::from_secs(2));
            println!(
                "  after {done} pods: {:.1} MiB resident ({:.0?} so far, {:.1?} of them its CPU)",
                scheduler.resident_kib() as f64 / 1024.0,
                start.elapsed(),
                scheduler.cpu_time(),
            );
        }
    }
}
