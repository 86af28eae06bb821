//! How fast kube-scheduler decides, by its own clock and without its Bindings. The core's
//! benchmarks are set against this.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use stowage_lab::*;

use crate::contender::Contender;
use crate::stock::{self, Plugin};

const NODES: usize = 5000;
const PODS: usize = 2000;
const HISTOGRAM: &str = "scheduler_scheduling_algorithm_duration_seconds";

pub fn measure(rounds: usize) {
    println!("  {NODES} nodes, {PODS} pods of one shape");
    let (contender, mut figures) = (Contender::KubeScheduler, Figures::default());
    for _ in 0..rounds {
        let plane = stock::plane_with(NODES, Plugin::Counting);
        let pods = (0..PODS).map(|index| contender.claim(stock::worker(index, Plugin::Counting)));
        plane.api().create_all(pods);
        // Its Bindings wait for this limit, and so leave the cores to its decisions.
        let limit = json!({"clientConnection": {"qps": 1, "burst": 50}});
        let scheduler = plane.metered_kube_scheduler(limit);
        let (mut count, mut seconds) = (0.0, 0.0);
        eventually_within(Duration::from_secs(300), "all pods are decided", || {
            sleep(Duration::from_secs(1));
            let metrics = scheduler.metrics().unwrap_or_default();
            [count, seconds] = ["count", "sum"].map(|part| {
                let series = format!("{HISTOGRAM}_{part} ");
                let value = metrics.lines().find_map(|line| line.strip_prefix(&series));
                value.map_or(0.0, |value| value.parse().unwrap())
            });
            count >= PODS as f64
        });
        figures.add("decisions/s", contender.name(), count / seconds);
    }
    figures.print();
}
