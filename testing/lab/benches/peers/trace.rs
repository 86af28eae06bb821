//! The share of the cards that is allocated once pods worth all of them have arrived, from Alibaba's trace.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stowage_lab::Figures;

use crate::cluster::Cluster;
use crate::contenders::Contender;
use crate::workload::{Job, Machine, Needs, Queue, TEAM};

/// One node in so many is used. With all of them, the slowest contender would take an hour.
const NODES_PER_NODE_USED: usize = 16;
/// The next pod arrives when the last is bound, or after this time.
const LONGEST_PAUSE: Duration = Duration::from_millis(40);
/// The run ends when nothing has been bound for this long.
const QUIET: Duration = Duration::from_secs(6);

#[derive(Deserialize)]
struct NodeRow {
    sn: String,
    cpu_milli: u64,
    memory_mib: u64,
    gpu: u64,
}

#[derive(Deserialize)]
struct PodRow {
    name: String,
    cpu_milli: u64,
    memory_mib: u64,
    num_gpu: u64,
    gpu_milli: u64,
}

fn rows<T: DeserializeOwned>(file: &str) -> Option<Vec<T>> {
    let path = stowage_skip::reference_data(&format!("openb/{file}"))?;
    Some(csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect())
}

/// The nodes, and the jobs in order of arrival. Each round has a sample of its own.
fn sample(round: u64) -> Option<(Vec<Machine>, Vec<Job>)> {
    let mut random = ChaCha8Rng::seed_from_u64(round);
    let mut nodes: Vec<NodeRow> = rows("openb_node_list_gpu_node.csv")?;
    let mut pods: Vec<PodRow> = rows("openb_pod_list_default.csv")?;
    nodes.shuffle(&mut random);
    pods.shuffle(&mut random);
    let machine = |row: NodeRow| Machine {
        name: row.sn,
        millicpus: row.cpu_milli,
        mib: row.memory_mib,
        cards: row.gpu,
    };
    let machines = Vec::from_iter(nodes.into_iter().step_by(NODES_PER_NODE_USED).map(machine));
    let mut left: u64 = machines.iter().map(|own| 100 * own.cards).sum();
    let jobs = pods.into_iter().map_while(|row| {
        let (millicpus, mib, cards, percent) =
            (row.cpu_milli, row.memory_mib, row.num_gpu, row.gpu_milli / 10);
        (left > 0).then_some(())?;
        left = left.saturating_sub(cards * percent);
        Some(Job { millicpus, mib, cards, percent, ..Job::new(row.name) })
    });
    let jobs = jobs.collect();
    Some((machines, jobs))
}

pub fn run(contender: &dyn Contender, round: u64, figures: &mut Figures) {
    let Some((machines, jobs)) = sample(round) else { return };
    let needs = Needs { slices: true, packing: true, ..Needs::default() };
    let cards = machines.iter().map(|own| own.cards).sum();
    let queues = [Queue { name: TEAM, guaranteed_cards: cards, most_cards: cards }];
    let Some(mut cluster) = Cluster::start(contender, needs, &machines, &queues) else { return };
    let _replica = cluster.working_replica(&Job::new(String::new()));
    for job in &jobs {
        cluster.submit(std::slice::from_ref(job));
        cluster.await_binds(&job.name, 1, LONGEST_PAUSE);
    }
    let last_arrival = Instant::now();
    while cluster
        .binds
        .of_pods("")
        .last()
        .map_or(last_arrival, |(_, at)| last_arrival.max(*at))
        .elapsed()
        < QUIET
    {
        sleep(QUIET / 10);
    }
    let allocated = cluster.audit(figures);
    figures.add("% of the cards allocated", contender.name(), allocated);
}
