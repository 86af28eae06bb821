//! Benchmarks of the core alone, on one thread. Arguments pick cases by a part of their name.
//!
//! Each case runs five times (or `--runs=N`) on a fresh cluster under each policy, and the median
//! is printed with the range. Pods have the public trace's shapes if `STOWAGE_REFERENCE_DATA` is set.

mod fleet;
mod long_queue;

use std::error::Error;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet::{CARDS_PER_NODE, Fleet, Setup};
use rand::RngExt;
use stowage_api::config::Config;
use stowage_api::file::{FileError, Source};
use stowage_api::{Translator, profile};
use stowage_core::Event;
use stowage_core::cpu::{Cpu, Layout, ONE_CPU};
use stowage_core::device::{CardKey, Catalog, Kind, KindId, Memory};
use stowage_core::model::*;
use stowage_core::quota::{ElasticQuota, Measure, OpenTo, QuotaAmount, QuotaResource};
use stowage_sim::replay::{SIZE_LIMIT, Trace};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NODES: usize = 5000;
const RUNS: usize = 5;
const PER_SECOND: &str = "placements/s";

const POLICIES: [(&str, (NodePolicy, CardKey)); 2] = [
    ("binpack", (NodePolicy::Binpack, CardKey::Fullest)),
    ("fragmentation", (NodePolicy::Fragmentation, CardKey::Tightest)),
];

/// A name, a unit and a run.
type Case = (&'static str, &'static str, fn(Setup<'_>) -> f64);

const CASES: [Case; 18] = [
    ("fill 5,000 nodes", PER_SECOND, |setup| fill(Fleet::new(setup, NODES), NODES, |_, _| {})),
    ("fill, one profile without rules", PER_SECOND, |setup| {
        let catalog = &Catalog([Kind::new("nvidia.com/gpu")].into());
        fill(Fleet::new(Setup { catalog, ..setup }, NODES), NODES, |_, _| {})
    }),
    ("fill, 1,000 quotas", PER_SECOND, fill_with_quotas),
    ("fill 50,000 nodes", PER_SECOND, |setup| {
        fill(Fleet::new(setup, 10 * NODES), 10 * NODES, |_, _| {})
    }),
    ("fill, nodes with a topology", PER_SECOND, |setup| {
        fill(with_layouts(Fleet::new(setup, NODES)), NODES, |_, _| {})
    }),
    ("exclusive CPUs beside the cards", PER_SECOND, |setup| {
        fill(with_layouts(Fleet::new(setup, NODES)), NODES / 2, pin)
    }),
    ("every pod a different shape", PER_SECOND, |setup| on_half_full(setup, own_shape)),
    ("anti-affinity and spread", PER_SECOND, |setup| on_half_full(setup, keep_apart)),
    ("churn with 10,000 waiting", PER_SECOND, churn),
    ("gang of 1,024", "ms", gang),
    ("three levels, 1,024 pods of one card", "ms", |setup| ranked_gang(setup, 1, None)),
    ("three levels, 1,024 pods of 8 cards", "ms", |setup| ranked_gang(setup, 8, None)),
    ("three levels, the same in segments of 8", "ms", |setup| ranked_gang(setup, 8, Some(8))),
    ("three levels, preemption for a gang of 64", "ms", gathered_preemption),
    ("preemption for a pod", "ms", |setup| preemption(setup, 1).0),
    ("preemption for a pod, longest step", "ms", |setup| preemption(setup, 1).1),
    ("preemption for a gang of 64", "ms", |setup| preemption(setup, 64).0),
    ("preemption for a gang of 64, longest step", "ms", |setup| preemption(setup, 64).1),
];

fn main() -> Result<(), Box<dyn Error>> {
    let config = Config::default();
    let catalog = &Translator::new(profile::load(&[], &config)?, &config)?.catalog();
    let trace = reference_trace()?;
    let jobs = trace.as_ref().map_or(&[][..], Trace::jobs);
    println!("pods: {}", if jobs.is_empty() { "made up" } else { "the trace's default list" });

    let (mut runs, mut wanted) = (RUNS, Vec::new());
    for word in std::env::args().skip(1) {
        match word.strip_prefix("--runs=") {
            Some(number) => runs = number.parse::<NonZeroUsize>()?.get(),
            None => wanted.extend(Some(word).filter(|word| !word.starts_with('-'))),
        }
    }
    let mut results = Vec::new();
    for (case, unit, run) in CASES {
        for (name, policy) in POLICIES.map(|(name, policy)| (format!("{name}: {case}"), policy)) {
            if wanted.is_empty() || wanted.iter().any(|part| name.contains(part)) {
                let setup = Setup { catalog, policy, jobs };
                results.push(((name, unit, move || run(setup)), Vec::new()));
            }
        }
    }
    // Cases take turns, so that a busy moment on the machine does not fall on one of them.
    for _ in 0..runs {
        results.iter_mut().for_each(|((.., run), figures)| figures.push(run()));
    }
    for ((name, unit, _), mut figures) in results {
        figures.sort_by(f64::total_cmp);
        let (least, median, most) = (figures[0], figures[runs / 2], figures[runs - 1]);
        println!("{name:<58}{median:>10.1} {unit} ({least:.1} to {most:.1})");
    }
    if wanted.is_empty() || wanted.iter().any(|part| part == "long queue") {
        long_queue::measure(Setup { catalog, policy: POLICIES[1].1, jobs });
    }
    Ok(())
}

fn reference_trace() -> Result<Option<Trace>, FileError> {
    let Some(data) = std::env::var_os("STOWAGE_REFERENCE_DATA") else { return Ok(None) };
    let open = |name| Source::open(&Path::new(&data).join("openb").join(name), SIZE_LIMIT);
    let (nodes, pods) = ("openb_node_list_gpu_node.csv", "openb_pod_list_default.csv");
    Trace::read(&open(nodes)?, &open(pods)?).map(Some)
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// The rate at which `pods` are placed. The time spent on the few that do not fit counts too.
fn rate(fleet: &mut Fleet<'_>, mut pods: Vec<Pod>, adjust: fn(usize, &mut Pod)) -> f64 {
    pods.iter_mut().enumerate().for_each(|(number, pod)| adjust(number, pod));
    let (before, count) = (fleet.placed.len(), pods.len());
    let time = fleet.arrive(pods);
    let placed = fleet.placed.len() - before;
    assert!(placed * 100 >= count * 99, "only {placed} of {count} pods fit");
    placed as f64 / time.as_secs_f64()
}

fn fill(mut fleet: Fleet<'_>, nodes: usize, adjust: fn(usize, &mut Pod)) -> f64 {
    let pods = fleet.mix(nodes * CARDS_PER_NODE * 9 / 10);
    rate(&mut fleet, pods, adjust)
}

/// 950 teams under 50 departments, each guaranteed and capped in CPU and card memory.
fn fill_with_quotas(setup: Setup<'_>) -> f64 {
    let mut fleet = Fleet::new(setup, NODES);
    let figures = |cards: Amount| {
        let memory =
            QuotaResource::Device { kind: KindId(0), measure: Measure::Memory, model: None };
        let both =
            [("cpu", QuotaResource::Plain("cpu".into()), 16_000), ("gpumem", memory, 80_000)];
        both.map(|(name, resource, each)| QuotaAmount {
            name: name.into(),
            resource,
            amount: cards * each,
            resembles: None,
        })
    };
    for number in 0..1000 {
        let (is_parent, name) = (number >= 950, Name::from(format!("quota-{number}")));
        let cards = if is_parent { 19 * 40 } else { 40 };
        let quota = ElasticQuota {
            name: name.clone(),
            parent: (!is_parent).then(|| format!("quota-{}", 950 + number % 50).into()),
            is_parent,
            open_to: OpenTo::All,
            min: figures(cards).into(),
            max: figures(4 * cards).into(),
            ..ElasticQuota::default()
        };
        fleet.scheduler.handle(Event::Quota(name, Some(Box::new(quota))));
    }
    fill(fleet, NODES, |number, pod| {
        pod.attributes.quota = Some(format!("quota-{}", number % 950).into())
    })
}

fn half_full(setup: Setup<'_>) -> Fleet<'_> {
    let mut fleet = Fleet::new(setup, NODES);
    let pods = fleet.mix(NODES * CARDS_PER_NODE / 2);
    fleet.arrive(pods);
    fleet
}

fn on_half_full(setup: Setup<'_>, adjust: fn(usize, &mut Pod)) -> f64 {
    let mut fleet = half_full(setup);
    let pods = fleet.mix(3000);
    rate(&mut fleet, pods, adjust)
}

/// Gives each node two NUMA nodes, each of four L3 groups of eight cores of two threads.
fn with_layouts(mut fleet: Fleet<'_>) -> Fleet<'_> {
    let cpu = |id| Cpu { id, core: id / 2, socket: id / 64, zone: id / 64, cache: Some(id / 16) };
    let layout = Layout::new((0..128).map(cpu).collect()).map(Arc::new);
    for number in 0..NODES {
        fleet.scheduler.handle(Event::Layout(format!("node-{number}").into(), layout.clone()));
    }
    fleet
}

fn pin(_: usize, pod: &mut Pod) {
    let cpu = &mut pod.shape.requests.cpu;
    (*cpu, pod.shape.cpus.exclusive) = ((*cpu / ONE_CPU).max(1) * ONE_CPU, true);
}

/// As an autoscaler would leave them: no two pods agree in CPU, memory or the size of their slice.
fn own_shape(number: usize, pod: &mut Pod) {
    pod.shape.requests.cpu += (number % 997) as Amount;
    pod.shape.requests.memory += (number as Amount + 1) << 20;
    for ask in pod.shape.devices.iter_mut().flat_map(|demand| &mut demand.asks) {
        if let Memory::Mib(mib) = &mut ask.memory {
            *mib -= number as u32 % 2999;
        }
    }
}

/// Deployments of 100 replicas, one to a node and even over the zones.
fn keep_apart(number: usize, pod: &mut Pod) {
    pod.inter_pod.labels = Labels::from_iter([("app", (number / 100).to_string())]);
    let (selector, namespaces) = (Selector::all_of(&pod.inter_pod.labels), vec![Name::default()]);
    pod.inter_pod.spread.push(Spread {
        selector: selector.clone(),
        topology_key: "zone".into(),
        max_skew: 1,
        min_domains: 1,
        required: true,
        honours_affinity: true,
        honours_taints: false,
    });
    let topology_key = "host".into();
    pod.inter_pod.anti_affinity.push(AffinityTerm {
        selector,
        namespaces,
        namespace_selector: None,
        topology_key,
    });
}

/// A cluster that has been offered more than it holds, with what did not fit withdrawn.
fn full(setup: Setup<'_>) -> Fleet<'_> {
    let mut fleet = Fleet::new(setup, NODES);
    let pods = fleet.mix(NODES * CARDS_PER_NODE * 11 / 10);
    let offered: Vec<Name> = pods.iter().map(|pod| pod.uid.clone()).collect();
    fleet.burst(pods);
    let placed: std::collections::HashSet<&Name> = fleet.placed.iter().collect();
    for uid in offered.iter().filter(|uid| !placed.contains(uid)) {
        fleet.scheduler.handle(Event::PodGone(uid.clone()));
    }
    fleet
}

/// Pods end one at a time and others arrive, with real time passing so that reasons are refreshed.
fn churn(setup: Setup<'_>) -> f64 {
    let mut fleet = full(setup);
    let mut newcomers = fleet.mix(NODES * CARDS_PER_NODE).into_iter();
    while fleet.scheduler.backlog().unschedulable < 10_000 {
        fleet.burst(newcomers.by_ref().take(500).collect());
    }
    let (before, started) = (fleet.placed.len(), Instant::now());
    for (ending, pod) in newcomers.take(20_000).enumerate() {
        fleet.now = started.elapsed();
        fleet.scheduler.handle(Event::PodGone(fleet.placed[ending].clone()));
        fleet.burst(vec![pod]);
    }
    (fleet.placed.len() - before) as f64 / started.elapsed().as_secs_f64()
}

fn members(fleet: &mut Fleet<'_>, size: u32, priority: i32) -> Vec<Pod> {
    let member = |_| {
        let mut pod = fleet.pod(1, 100, 8);
        pod.attributes.priority = priority;
        pod.attributes.gang = (size > 1).then(|| ObjectKey::new("default", "gang"));
        pod.gang_spec = Some(Box::new(GangSpec { minimum: size, ..GangSpec::default() }));
        pod
    };
    (0..size).map(member).collect()
}

fn gang(setup: Setup<'_>) -> f64 {
    let mut fleet = half_full(setup);
    let (before, pods) = (fleet.placed.len(), members(&mut fleet, 1024, 0));
    let time = fleet.burst(pods);
    assert_eq!(fleet.placed.len() - before, 1024);
    millis(time)
}

/// A cluster in which nodes that are chosen at random are full.
fn scattered(setup: Setup<'_>, percent_in_use: u32) -> Fleet<'_> {
    let mut fleet = Fleet::new(setup, NODES);
    let mut pods = Vec::new();
    for node in 0..NODES {
        if fleet.chance.random_ratio(percent_in_use, 100) {
            let mut pod = fleet.pod(CARDS_PER_NODE as u32, 100, 8);
            pod.shape.node_selector =
                Selector::all_of(&Labels::from_iter([("host", node.to_string())]));
            pods.push(pod);
        }
    }
    fleet.burst(pods);
    fleet
}

fn ranked_members(fleet: &mut Fleet<'_>, size: u32, cards: u32, segment: Option<u32>) -> Vec<Pod> {
    let levels = |names: &[&str]| names.iter().map(|name| Name::from(*name)).collect();
    let topology =
        TopologyConstraint { preferred: levels(&["rack", "block", "hall"]), ..Default::default() };
    let segments = segment.and_then(NonZeroU32::new).map(|size| Segments {
        size,
        topology: TopologyConstraint { required: levels(&["rack"]), ..Default::default() },
    });
    let spec = GangSpec { minimum: size, topology, segments, ..GangSpec::default() };
    let member = |rank| {
        let mut pod = fleet.pod(cards, 100, 8);
        (pod.attributes.gang, pod.attributes.priority) =
            (Some(ObjectKey::new("default", "gang")), 10);
        pod.gang_spec = Some(Box::new(spec.clone()));
        pod.membership =
            Some(Box::new(Membership { rank: Some((0, rank)), ..Membership::default() }));
        pod
    };
    (0..size).rev().map(member).collect()
}

fn ranked_gang(setup: Setup<'_>, cards: u32, segment: Option<u32>) -> f64 {
    let mut fleet = scattered(setup, 50);
    let (before, pods) = (fleet.placed.len(), ranked_members(&mut fleet, 1024, cards, segment));
    let time = fleet.burst(pods);
    assert_eq!(fleet.placed.len() - before, 1024);
    millis(time)
}

fn gathered_preemption(setup: Setup<'_>) -> f64 {
    let mut fleet = scattered(setup, 100);
    let pods = ranked_members(&mut fleet, 64, 8, None);
    fleet.now += Duration::from_secs(60);
    let time = fleet.burst(pods);
    assert_eq!(fleet.evicted.len(), 64);
    millis(time)
}

/// The time until the evictions are decided, and the longest that other pods would have waited.
fn preemption(setup: Setup<'_>, size: u32) -> (f64, f64) {
    // The made-up pods leave no whole card idle.
    let mut fleet = full(Setup { jobs: &[], ..setup });
    let (before, pods) = (fleet.placed.len(), members(&mut fleet, size, 10));
    // No pod is evicted in the instant of its bind.
    (fleet.now, fleet.longest_step) = (fleet.now + Duration::from_secs(60), Duration::ZERO);
    let figures = (millis(fleet.burst(pods)), millis(fleet.longest_step));
    assert!(fleet.placed.len() == before && !fleet.evicted.is_empty());
    for uid in std::mem::take(&mut fleet.evicted) {
        fleet.scheduler.handle(Event::PodGone(uid));
    }
    fleet.settle();
    assert_eq!(fleet.placed.len() - before, size as usize);
    figures
}
