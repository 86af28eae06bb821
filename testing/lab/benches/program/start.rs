//! From starting a scheduler to its first bind, on a large cluster that is full of pods.

use std::time::Instant;

use serde_json::json;
use stowage_lab::*;

use crate::contender::{Contender, peak_mib};
use crate::stock::{self, Plugin};

const NODES: usize = 5000;
const PODS_PER_NODE: usize = 30;
const WITH_A_CARD: usize = 6;
const REPLICAS: usize = 50;

pub fn compare(rounds: usize) {
    println!("  {NODES} nodes, {} bound pods", NODES * PODS_PER_NODE);
    let plane = stock::plane_with(NODES, Plugin::Counting);
    for layer in 0..PODS_PER_NODE {
        plane.api().create_all((0..NODES).map(|node| resident(layer, node)));
    }
    let mut figures = Figures::default();
    for (turn, contender) in (0..rounds).flat_map(|_| Contender::BOTH).enumerate() {
        plane.api().create(contender.claim(stock::worker(turn, Plugin::Counting)));
        let (binds, started) = (BindLog::start(plane.api()), Instant::now());
        let scheduler = contender.start(&plane, turn);
        let wait = binds.await_count(1)[0] - started;
        figures.add("s to the first bind", contender.name(), wait.as_secs_f64());
        figures.add("MiB at the peak", contender.name(), peak_mib(&scheduler));
        figures.add("CPU s", contender.name(), scheduler.cpu_time().as_secs_f64());
    }
    figures.print();
}

/// A replica of one of 3,000 applications, each with its own labels and size.
fn resident(layer: usize, node: usize) -> PodBuilder {
    let index = layer * NODES + node;
    let app = index / REPLICAS;
    let ask = if layer < WITH_A_CARD { Ask::cards(1) } else { Ask::nothing() };
    let ask = ask
        .and("cpu", format!("{}m", 500 + app % 40 * 50))
        .and("memory", format!("{}Mi", 512 + app));
    pod(&format!("app-{app}-{index}"), ask)
        .label("app", &format!("app-{app}"))
        .spec(json!({"nodeName": stock::node_name(node)}))
}
