//! How the time for a full cluster with a long queue grows with its size.
//!
//! Arguments that name a case leave out the others. A number is a number of nodes.

use std::error::Error;
use std::time::Instant;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use stowage_api::config::Config;
use stowage_api::file::Source;
use stowage_api::{Translator, profile};
use stowage_sim::manifest::{Manifests, SIZE_LIMIT};
use stowage_sim::simulate;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SIZES: [usize; 2] = [300, 3000];
const CARD_MEMORY: usize = 80_000;
const ARRIVES_AFTER: &str = "stowage.dev/arrives-after";
const RUNS_FOR: &str = "stowage.dev/runs-for";

/// Makes the pods and quotas for a number of nodes.
type Case = fn(usize, &mut ChaCha8Rng) -> Vec<Value>;

const CASES: [(&str, Case); 5] = [
    ("gangs", gangs),
    ("shapes", shapes),
    ("stateful", stateful),
    ("large-gang", large_gang),
    ("mixed", mixed),
];

fn main() -> Result<(), Box<dyn Error>> {
    let words = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let sizes = Vec::from_iter(words.iter().filter_map(|word| word.parse::<usize>().ok()));
    let config = Config::default();
    let translator = Translator::new(profile::load(&[], &config)?, &config)?;
    println!("{:<12}{:>7}{:>8}{:>10}", "CASE", "NODES", "PODS", "TIME");
    for (name, case) in CASES
        .into_iter()
        .filter(|(name, _)| words.len() == sizes.len() || words.iter().any(|word| word == name))
    {
        for &nodes in if sizes.is_empty() { &SIZES[..] } else { &sizes } {
            let text = Value::from_iter(
                (0..nodes).map(node).chain(case(nodes, &mut ChaCha8Rng::seed_from_u64(1))),
            )
            .to_string();
            let mut manifests = Manifests::default();
            manifests.add(&Source::read(name.to_owned(), text.as_bytes(), SIZE_LIMIT)?)?;
            let start = Instant::now();
            let pods = simulate(&translator, manifests)?.pods.len();
            println!("{name:<12}{nodes:>7}{pods:>8}{:>8.2} s", start.elapsed().as_secs_f64());
        }
    }
    Ok(())
}

fn node(at: usize) -> Value {
    let cards: String = (0..8)
        .map(|card| format!("G{at}-{card},10,{CARD_MEMORY},100,NVIDIA H100,{},true:", card / 4))
        .collect();
    json!({
        "kind": "Node",
        "metadata": {"name": format!("n{at}"), "annotations": {"hami.io/node-nvidia-register": cards}},
        "status": {"allocatable": {"cpu": 128, "memory": "1Ti"}},
    })
}

fn pod(name: String, limits: Value, annotations: Value) -> Value {
    json!({"kind": "Pod", "metadata": {"name": name, "annotations": annotations}, "spec": {"containers": [{"resources": {"limits": limits}}]}})
}

fn seconds(random: &mut ChaCha8Rng, range: std::ops::Range<u32>) -> String {
    format!("{}s", random.random_range(range))
}

fn gang(name: &str, size: usize, limits: &Value, mut annotations: Value) -> Vec<Value> {
    annotations["gang.scheduling.koordinator.sh/name"] = name.into();
    annotations["gang.scheduling.koordinator.sh/min-available"] = size.to_string().into();
    (0..size).map(|at| pod(format!("{name}-{at}"), limits.clone(), annotations.clone())).collect()
}

fn apart_from_its_own_app() -> Value {
    json!({"labelSelector": {"matchLabels": {"app": "own"}}, "topologyKey": "kubernetes.io/hostname"})
}

/// A full cluster, and for each node a waiting gang that needs four.
fn gangs(nodes: usize, random: &mut ChaCha8Rng) -> Vec<Value> {
    let whole_node = json!({"nvidia.com/gpu": 8});
    let mut pods = Vec::from_iter((0..nodes).map(|at| {
        pod(format!("first-{at}"), whole_node.clone(), json!({RUNS_FOR: seconds(random, 60..3600)}))
    }));
    pods.extend((0..nodes).flat_map(|at| {
        gang(
            &format!("gang-{at}"),
            4,
            &whole_node,
            json!({ARRIVES_AFTER: "1s", RUNS_FOR: seconds(random, 600..3600)}),
        )
    }));
    pods
}

/// Twice the pods that fit, each with a CPU request of its own.
fn shapes(nodes: usize, random: &mut ChaCha8Rng) -> Vec<Value> {
    let one = |at| {
        let limits =
            json!({"nvidia.com/gpu": 4, "cpu": format!("{}m", random.random_range(100..40_000))});
        pod(format!("pod-{at}"), limits, json!({RUNS_FOR: seconds(random, 600..36_000)}))
    };
    (0..4 * nodes).map(one).collect()
}

/// Two pods for each node that would rather be apart, each with a label of its own.
fn stateful(nodes: usize, _: &mut ChaCha8Rng) -> Vec<Value> {
    let one = |at: usize| {
        let mut pod = pod(format!("pod-{at}"), json!({"nvidia.com/gpu": 1}), json!({}));
        pod["metadata"]["labels"] =
            json!({"app": "own", "statefulset.kubernetes.io/pod-name": format!("pod-{at}")});
        pod["spec"]["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
            json!([{"weight": 100, "podAffinityTerm": apart_from_its_own_app()}]);
        pod
    };
    (0..2 * nodes).map(one).collect()
}

/// One gang with an anti-affinity preempts half of a cluster that is full of small pods.
fn large_gang(nodes: usize, _: &mut ChaCha8Rng) -> Vec<Value> {
    let mut members =
        gang("large", nodes / 2, &json!({"nvidia.com/gpu": 8}), json!({ARRIVES_AFTER: "10s"}));
    for pod in &mut members {
        (pod["metadata"]["labels"]["app"], pod["spec"]["priority"]) = ("own".into(), 100.into());
        pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!([apart_from_its_own_app()]);
    }
    (0..8 * nodes)
        .map(|at| pod(format!("small-{at}"), json!({"nvidia.com/gpu": 1}), json!({})))
        .chain(members)
        .collect()
}

/// Twenty teams with quotas bring, within an hour, twice what the cluster holds: gangs, cards and slices of three priorities.
fn mixed(nodes: usize, random: &mut ChaCha8Rng) -> Vec<Value> {
    const TEAMS: usize = 20;
    let share = nodes * 8 * CARD_MEMORY / TEAMS;
    let quota = |team| {
        json!({
            "apiVersion": "scheduling.sigs.k8s.io/v1alpha1", "kind": "ElasticQuota",
            "metadata": {"name": format!("team-{team}"), "namespace": format!("team-{team}")},
            "spec": {"min": {"nvidia.com/gpumem": share * 9 / 10}, "max": {"nvidia.com/gpumem": share * 3}},
        })
    };
    let mut objects = Vec::from_iter((0..TEAMS).map(quota));
    for job in (0..6 * nodes).map(|at| format!("job-{at}")) {
        let times =
            json!({ARRIVES_AFTER: seconds(random, 0..3600), RUNS_FOR: seconds(random, 600..3600)});
        let (team, sort) = (
            random.random_range(0..TEAMS).min(random.random_range(0..TEAMS)),
            random.random_range(0..10),
        );
        let mut pick = |values: &[usize]| values.choose(random).copied().unwrap_or_default();
        let pods = match sort {
            0..2 => gang(
                &job,
                pick(&[2, 2, 4, 8]),
                &json!({"nvidia.com/gpu": pick(&[2, 4, 8]), "cpu": 16}),
                times,
            ),
            2..5 => vec![pod(job, json!({"nvidia.com/gpu": pick(&[1, 1, 2, 4]), "cpu": 8}), times)],
            _ => vec![pod(
                job,
                json!({"nvidia.com/gpumem": pick(&[5000, 10_000, 20_000, 40_000]), "nvidia.com/gpucores": pick(&[10, 25]), "cpu": 2}),
                times,
            )],
        };
        let priority = pick(&[0, 0, 100, 1000]);
        objects.extend(pods.into_iter().map(|mut pod| {
            (pod["metadata"]["namespace"], pod["spec"]["priority"]) =
                (format!("team-{team}").into(), priority.into());
            pod
        }));
    }
    objects
}
