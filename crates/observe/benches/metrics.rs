//! What the metrics cost, on the cluster and the pods of the core's benchmark.

// The other cases of that benchmark use the rest.
#[allow(dead_code)]
#[path = "../../sim/benches/core/fleet.rs"]
mod fleet;

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet::{CARDS_PER_NODE, Fleet, Setup};
use stowage_api::config::Config;
use stowage_api::{Translator, profile};
use stowage_core::device::{CardKey, Catalog};
use stowage_core::model::NodePolicy;
use stowage_observe::metrics::{Metrics, gauges};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NODES: usize = 5000;
const PAIRS: usize = 21;

fn main() -> Result<(), Box<dyn Error>> {
    let config = Config::default();
    let catalog = Translator::new(profile::load(&[], &config)?, &config)?.catalog();
    let mut costs = Vec::new();
    for pair in 0..PAIRS {
        // The order alternates, so that a drift in the machine's speed favours neither.
        let mut times = [Duration::ZERO; 2];
        for observed in [pair % 2 == 0, pair % 2 == 1] {
            times[usize::from(observed)] = fill(&catalog, observed)?.1;
        }
        costs.push(100.0 * (times[1].div_duration_f64(times[0]) - 1.0));
    }
    costs.sort_by(f64::total_cmp);
    let [low, median, high] = [PAIRS / 4, PAIRS / 2, 3 * PAIRS / 4].map(|rank| costs[rank]);
    println!("filling with metrics: {median:+.1}% (middle half {low:+.1}% to {high:+.1}%)");
    scrape(fill(&catalog, true)?.0, &catalog);
    Ok(())
}

/// Fills an empty cluster to 90%.
fn fill(catalog: &Catalog, observed: bool) -> Result<(Fleet<'_>, Duration), Box<dyn Error>> {
    // This is the fastest policy, so the metrics are the largest share of its time.
    let policy = (NodePolicy::Binpack, CardKey::Fullest);
    let mut fleet = Fleet::new(Setup { catalog, policy, jobs: &[] }, NODES);
    if observed {
        fleet.scheduler.set_observer(Box::new(Metrics::new(&["stowage".into()])?.attempt_timer()?));
    }
    let pods = fleet.mix(NODES * CARDS_PER_NODE * 9 / 10);
    let time = fleet.arrive(pods);
    Ok((fleet, time))
}

fn scrape(mut fleet: Fleet<'_>, catalog: &Catalog) {
    let started = Instant::now();
    let _first = fleet.scheduler.snapshot();
    println!("core's thread, first snapshot: {:.1?}", started.elapsed());

    let pods = fleet.mix(1000);
    fleet.arrive(pods);
    let started = Instant::now();
    let snapshot = Arc::new(fleet.scheduler.snapshot());
    println!("core's thread, after 1,000 more cards are taken: {:.1?}", started.elapsed());

    let started = Instant::now();
    let bytes: usize =
        gauges(snapshot.clone(), catalog.clone(), true).map(|piece| piece.len()).sum();
    let time = started.elapsed();
    let lines: usize =
        gauges(snapshot, catalog.clone(), true).map(|piece| piece.lines().count()).sum();
    println!("another thread, {lines} lines of {} MB: {time:.1?}", bytes / 1_000_000);
}
