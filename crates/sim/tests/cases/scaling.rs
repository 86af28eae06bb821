//! The work for a full cluster grows with the pods that end, and not with the queue as well.

use serde_json::{Value, json};
use stowage_api::file::Source;
use stowage_sim::manifest::Manifests;
use stowage_sim::{Options, State, simulate_with};

use crate::cluster::*;

const NODES: u64 = 120;
/// If every end woke every waiting entry, each would be tried more than a hundred times.
const MOST_ATTEMPTS_FOR_AN_ENTRY: u64 = 20;

/// Each step makes one attempt, so the limit on steps is one on attempts.
fn assert_few_attempts(entries: u64, waiting: impl Iterator<Item = Manifest>) {
    let nodes =
        (0..NODES).map(|at| node(&format!("n{at}"), &[16_000]).with("status/allocatable/cpu", 64));
    let running =
        (0..NODES).map(|at| whole(&format!("first-{at}"), 1).lasts(&format!("{}s", 600 + 7 * at)));
    let text = Value::from_iter(nodes.chain(running).chain(waiting).map(|own| own.0)).to_string();
    let mut manifests = Manifests::default();
    manifests.add(&Source::read("input".to_owned(), text.as_bytes(), 1 << 24).unwrap()).unwrap();
    let options = Options {
        attempts_per_step: 1,
        most_steps: MOST_ATTEMPTS_FOR_AN_ENTRY * entries,
        keep_history: false,
    };
    let outcome = simulate_with(&default_translator(), manifests, options).unwrap();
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
