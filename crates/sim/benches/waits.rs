//! The table of waits: two public traces of jobs under each order of the queue.
//!
//! Arguments that name a part of a trace or an order leave out the others. A number is a number of nodes.

use std::error::Error;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use stowage_api::file::Source;
use stowage_core::model::NodePolicy;
use stowage_core::{Order, Settings};
use stowage_sim::jobs::{Cluster, JobTrace, SIZE_LIMIT, replay};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const DAY: Duration = Duration::from_secs(24 * 3600);
const PHILLY: &str = "philly_2017-09_10";
/// Each with its file, its days and its numbers of nodes. Philly's first two weeks are nearly empty, so the
/// rest is halved. Only the first half was used to choose the constants of the orders.
const PARTS: [(&str, &str, [u32; 2], &[u32]); 4] = [
    ("philly-first", PHILLY, [0, 36], &[83, 86]),
    ("philly-second", PHILLY, [36, 99], &[48, 52]),
    ("philly", PHILLY, [0, 99], &[80, 84]),
    ("itp", "itp_cluster04", [0, 99], &[68, 72]),
];

fn main() -> Result<(), Box<dyn Error>> {
    let Some(data) = std::env::var_os("STOWAGE_REFERENCE_DATA").map(PathBuf::from) else {
        eprintln!("SKIPPED: STOWAGE_REFERENCE_DATA is not set; see docs/performance.md");
        return Ok(());
    };
    let words: Vec<String> = std::env::args().skip(1).collect();
    let is_chosen = |name: &str, all: &[&str]| {
        words.iter().any(|own| own == name) || !words.iter().any(|own| all.contains(&&**own))
    };
    let sizes = Vec::from_iter(words.iter().filter_map(|word| word.parse::<u32>().ok()));
    let consolidate = words.iter().any(|word| word == "consolidation");
    println!(
        "{:<14}{:>6} {:<9}{:>7}{:>8}{:>9}{:>8}{:>7}  MEAN BY SIZE",
        "TRACE", "NODES", "ORDER", "MEAN", "P99", "IDLE", "LOST", "TIME"
    );
    for (part, file, [from, to], usual_sizes) in
        PARTS.into_iter().filter(|own| is_chosen(own.0, &PARTS.map(|own| own.0)))
    {
        let mut trace =
            JobTrace::read(&Source::open(&data.join(format!("jobs/{file}.csv")), SIZE_LIMIT)?)?;
        trace.keep(DAY * from..DAY * to);
        for &nodes in if sizes.is_empty() { usual_sizes } else { &sizes } {
            let cluster = Cluster {
                nodes,
                gpus_per_node: 8,
                node_policy: NodePolicy::Fragmentation,
                guarantees: Vec::new(),
                checkpoint_every: Duration::from_secs(3600),
            };
            for order in Order::ALL
                .into_iter()
                .filter(|own| is_chosen(own.name(), &Order::ALL.map(Order::name)))
            {
                let start = Instant::now();
                let report = replay(
                    &trace.jobs,
                    &cluster,
                    Settings { order, consolidate, ..Settings::default() },
                    |_| {},
                );
                let by_size = report
                    .by_size
                    .iter()
                    .map(|own| format!("{}: {:.1}", own.name, own.waits.mean_wait_hours));
                println!(
                    "{part:<14}{nodes:>6} {:<9}{:>7.2}{:>8.1}{:>9.0}{:>8.0}{:>6.1}s  {}",
                    report.order,
                    report.waits.mean_wait_hours,
                    report.waits.p99_wait_hours,
                    report.idle_gpu_hours,
                    report.lost_gpu_hours,
                    start.elapsed().as_secs_f64(),
                    Vec::from_iter(by_size).join(", "),
                );
            }
        }
    }
    Ok(())
}
