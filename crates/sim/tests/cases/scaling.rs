//! The work for a full cluster grows with the pods that end, and not with the queue as well.

use serde_json::{Value, json};
use stowage_api::file::Source;
use stowage_sim::manifest::Manifests;
use stowage_sim::{Options, Outcome, State, simulate_with};

use crate::cluster::*;

const NODES: u64 = 120;
/// If every end woke every waiting entry, each would be tried more than a hundred times.
const MOST_ATTEMPTS_FOR_AN_ENTRY: u64 = 20;

/// Fails if the run takes more steps. Each makes one attempt, and estimates at most 512 nodes for victims.
fn run_within(most_steps: u64, manifests: impl Iterator<Item = Manifest>) -> Outcome {
    let text = Value::from_iter(manifests.map(|own| own.0)).to_string();
    let mut manifests = Manifests::default();
    manifests.add(&Source::read("input".to_owned(), text.as_bytes(), 1 << 24).unwrap()).unwrap();
    let options = Options { attempts_per_step: 1, most_steps, keep_history: false };
    simulate_with(&default_translator(), manifests, options).unwrap()
}

fn assert_few_attempts(entries: u64, waiting: impl Iterator<Item = Manifest>) {
    let nodes =
        (0..NODES).map(|at| node(&format!("n{at}"), &[16_000]).with("status/allocatable/cpu", 64));
    let running =
        (0..NODES).map(|at| whole(&format!("first-{at}"), 1).lasts(&format!("{}s", 600 + 7 * at)));
    let outcome =
        run_within(MOST_ATTEMPTS_FOR_AN_ENTRY * entries, nodes.chain(running).chain(waiting));
    assert!(outcome.pods.iter().all(|pod| pod.state == State::Finished));
}

#[test]
fn a_pod_that_ends_wakes_few_of_many_gangs() {
    let member = |at: u64| {
        whole(&format!("member-{at}"), 1)
            .gang(&format!("gang-{}", at / 2), 2)
            .after("1s")
            .lasts(&format!("{}s", 900 + at))
    };
    assert_few_attempts(2 * NODES, (0..4 * NODES).map(member));
}

#[test]
fn a_pod_that_ends_wakes_few_of_many_pods_that_differ_in_their_cpus() {
    let pod = |at: u64| {
        whole(&format!("pod-{at}"), 1)
            .limit("cpu", format!("{}m", 100 + at))
            .after("1s")
            .lasts(&format!("{}s", 900 + at))
    };
    assert_few_attempts(3 * NODES, (0..3 * NODES).map(pod));
}

#[test]
fn a_pod_that_ends_wakes_few_of_many_pods_that_differ_in_their_slices() {
    let pod = |at: u64| {
        slice(&format!("pod-{at}"), 9000 + at).after("1s").lasts(&format!("{}s", 900 + at))
    };
    assert_few_attempts(3 * NODES, (0..3 * NODES).map(pod));
}

#[test]
fn a_slice_that_just_fits_is_not_hidden_by_a_slightly_larger_one_ahead_of_it() {
    let run = run([
        node("n", &[16_000]),
        slice("stays", 7000),
        slice("ends", 9000).lasts("100s"),
        slice("too-large", 9001).after("1s"),
        slice("just-fits", 9000).after("2s"),
    ]);
    assert_eq!((run.bound_at("just-fits"), run.bound_at("too-large")), (Some(100), None));
}

#[test]
fn a_pod_that_comes_within_its_guarantee_is_not_hidden_by_a_larger_one_ahead_of_it() {
    let own = |name: &str, cpu: u32| whole(name, 1).limit("cpu", cpu).namespace("team");
    let run = run([
        node("n", &[16_000]).with("status/allocatable/cpu", 64),
        quota_of("team", json!({"cpu": 4, "nvidia.com/gpu": 1}), json!({})),
        whole("borrower", 1).namespace("other"),
        pod("job").limit("cpu", 4).namespace("team").lasts("100s"),
        own("large", 8).after("1s"),
        own("small", 2).after("2s"),
    ]);
    assert_eq!(
        (run.bound_at("small"), run.names(State::Evicted)),
        (Some(100), "borrower".to_owned())
    );
}

const LARGE: usize = 3000;

/// Nodes of one CPU, each with a running pod of this priority.
fn full_nodes(priority_on: impl Fn(usize) -> i32) -> impl Iterator<Item = Manifest> {
    (0..LARGE).flat_map(move |at| {
        let name = format!("n{at}");
        let node = bare_node(&name)
            .with("status/allocatable/cpu", 1)
            .label("zone", if at % 1000 == 999 { "small" } else { "large" });
        [
            node,
            pod(&format!("on-{name}"))
                .limit("cpu", 1)
                .priority(priority_on(at))
                .with("spec/nodeName", name),
        ]
    })
}

fn evicted(outcome: &Outcome) -> Vec<&str> {
    outcome.pods.iter().filter(|pod| pod.state == State::Evicted).map(|pod| &*pod.name).collect()
}

#[test]
fn a_search_for_victims_estimates_few_of_many_nodes_and_still_finds_the_lowest_priority() {
    let preemptor = |at| {
        pod(&format!("urgent-{at}"))
            .limit("cpu", 1)
            .priority(100)
            .after(&format!("{}s", 10 + 10 * at))
    };
    // To estimate every node, each preemptor would need twelve steps.
    let outcome = run_within(
        10 * 6,
        full_nodes(|at| if at % 300 == 7 { 1 } else { 2 }).chain((0..10).map(preemptor)),
    );
    assert_eq!(
        evicted(&outcome),
        Vec::from_iter((0..10).map(|at| format!("on-n{}", 300 * at + 7)))
    );
}

#[test]
fn a_pod_whose_affinity_rules_out_the_nodes_compared_still_gets_the_least_important_victim() {
    let anchor = pod("anchor").label("app", "anchor").priority(1000).with("spec/nodeName", "n999");
    let near =
        json!([{"labelSelector": {"matchLabels": {"app": "anchor"}}, "topologyKey": "zone"}]);
    let urgent = pod("urgent").limit("cpu", 1).priority(100).after("10s");
    let urgent = urgent
        .with("spec/affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution", near);
    let in_zone = [999, 1999, 2999];
    for least in in_zone {
        let priority_on = |at| if in_zone.contains(&at) && at != least { 2 } else { 1 };
        let outcome =
            run_within(100, full_nodes(priority_on).chain([anchor.clone(), urgent.clone()]));
        assert_eq!(evicted(&outcome), [format!("on-n{least}")]);
    }
}

#[test]
fn a_selector_on_a_label_of_one_pod_tells_it_from_the_others_that_run_already() {
    let member = |name: &str| {
        pod(name).label("app", "set").label("own", name).with("spec/nodeName", format!("of-{name}"))
    };
    let near = |key: &str, value: &str| {
        let term = json!([{"labelSelector": {"matchLabels": {key: value}}, "topologyKey": "kubernetes.io/hostname"}]);
        pod(&format!("near-{value}"))
            .with("spec/affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution", term)
    };
    let nodes = ["of-a", "of-b", "of-c"].map(bare_node);
    let waiting = [near("app", "set"), near("own", "c").after("1s"), near("own", "b").after("2s")];
    let run = run(nodes.into_iter().chain(["a", "b", "c"].map(member)).chain(waiting));
    assert_eq!((run.node("near-c"), run.node("near-b")), ("of-c", "of-b"));
}

#[test]
fn a_gang_that_a_budget_has_held_back_starts_once_one_node_among_many_offers_a_victim() {
    let last = format!("n{}", LARGE - 1);
    let budget = object("policy/v1", "PodDisruptionBudget", "all").with(
        "spec",
        json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "covered"}}}),
    );
    let cluster = full_nodes(|_| 0)
        .filter(|own| own.0["metadata"]["name"] != format!("on-{last}"))
        .map(|own| own.label("app", "covered"));
    let half = |name| pod(name).limit("cpu", "500m").with("spec/nodeName", &*last);
    let member = |name| pod(name).limit("cpu", 1).priority(100).gang("gang", 2).after("10s");
    let others = [
        budget,
        half("stays"),
        half("ends").priority(1000).lasts("100s"),
        member("a"),
        member("b"),
    ];
    let outcome = run_within(1000, cluster.chain(others));
    let bound_at = outcome.pods.iter().find(|pod| &*pod.name == "a").and_then(|pod| pod.bound_at);
    assert_eq!(bound_at.map(|at| at.as_secs()), Some(100));
}
