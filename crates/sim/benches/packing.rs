//! The packing table: every pod list of the public trace under several policies, ten seeds each.
//!
//! Arguments that name a list or a policy leave out the others. `departures` lets pods end, and a
//! number is the number of seeds.

use std::error::Error;
use std::path::PathBuf;

use stowage_api::file::Source;
use stowage_sim::replay::{Policy, Protocol, SIZE_LIMIT, Summary, Trace, replay};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FIRST_SEED: u64 = 42;
const LISTS: [&str; 12] = [
    "default",
    "cpu050",
    "cpu200",
    "gpushare40",
    "gpushare100",
    "gpuspec10",
    "gpuspec33",
    "multigpu20",
    "multigpu40",
    "cpu072",
    "cpu300",
    "gpushare20",
];

fn main() -> Result<(), Box<dyn Error>> {
    let Some(data) = std::env::var_os("STOWAGE_REFERENCE_DATA").map(PathBuf::from) else {
        eprintln!("SKIPPED: STOWAGE_REFERENCE_DATA is not set; see docs/performance.md");
        return Ok(());
    };
    let open = |name: &str| Source::open(&data.join(format!("openb/openb_{name}.csv")), SIZE_LIMIT);
    let words: Vec<String> = std::env::args().skip(1).collect();
    let is_named = |name: &str| words.iter().any(|word| word == name);
    let protocol = if is_named("departures") { Protocol::Departures } else { Protocol::Fill };
    let seeds = words.iter().find_map(|word| word.parse().ok()).unwrap_or(10);

    let nodes = open("node_list_gpu_node")?;
    println!("{:<14}{:<16}{:>8}{:>7}{:>8}", "LIST", "POLICY", "AT 100%", "S.D.", "AT END");
    for list in named_or_all(&LISTS, |list| is_named(list)) {
        let trace = Trace::read(&nodes, &open(&format!("pod_list_{list}"))?)?;
        for policy in named_or_all(&Policy::ALL, |policy| is_named(policy.name())) {
            let run = |seed| replay(&trace, protocol, policy, FIRST_SEED + seed, |_| {});
            let Summary { at_100, at_end, .. } =
                Summary::new(policy, (0..seeds).map(run).collect::<Result<_, _>>()?);
            let (name, deviation) = (policy.name(), at_100.deviation.unwrap_or(0.0));
            println!(
                "{list:<14}{name:<16}{:>8.2}{deviation:>7.2}{:>8.2}",
                at_100.mean, at_end.mean
            );
        }
    }
    Ok(())
}

fn named_or_all<T: Copy>(all: &[T], is_named: impl Fn(&T) -> bool) -> Vec<T> {
    let any_is_named = all.iter().any(&is_named);
    all.iter().copied().filter(|one| !any_is_named || is_named(one)).collect()
}
