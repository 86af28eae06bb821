//! From creating a pod to seeing it bound, on a cluster that is otherwise idle.

use std::time::Instant;

use stowage_lab::*;

use crate::contender::Contender;
use crate::stock::{self, Plugin};

const NODES: usize = 1000;
/// The first of them wait for the scheduler to start and to connect, and are not counted.
const PODS: usize = 310;
const WARM_UP: usize = 10;

pub fn compare(rounds: usize) {
    println!("  {NODES} nodes, {} pods one after another", PODS - WARM_UP);
    let mut figures = Figures::default();
    for contender in (0..rounds).flat_map(|_| Contender::BOTH) {
        let plane = stock::plane_with(NODES, Plugin::Counting);
        let binds = BindLog::start(plane.api());
        let _scheduler = contender.start(&plane, 0);
        let wait_of = |index| {
            let created = Instant::now();
            plane.api().create(contender.claim(stock::worker(index, Plugin::Counting)));
            1000.0 * (binds.await_count(index + 1)[index] - created).as_secs_f64()
        };
        let mut waits = (0..PODS).map(wait_of).collect::<Vec<_>>().split_off(WARM_UP);
        waits.sort_by(f64::total_cmp);
        for (measure, percent) in [("ms at p50", 50), ("ms at p99", 99)] {
            figures.add(measure, contender.name(), waits[waits.len() * percent / 100 - 1]);
        }
    }
    figures.print();
}
