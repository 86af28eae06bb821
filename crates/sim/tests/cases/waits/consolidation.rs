//! Running pods are moved so that a waiting pod or gang fits.

use serde_json::json;
use stowage_sim::State::{Evicted, Running, Waiting};

use super::nodes;
use crate::cluster::{Manifest, Run, object, quota, run, run_with, slice, whole};

const ON: &str = "scheduling: {consolidation: true, nodePolicy: spread, devicePolicy: spread, reserveAfter: 100h}";

fn small() -> Manifest {
    whole("small", 1).label("app", "small")
}

/// Three nodes of four cards have two, two and one of the small pods.
fn scattered(small: Manifest, others: Vec<Manifest>) -> Run {
    run_with(ON, [nodes(3, 4), vec![small.times(5)], others].concat())
}

fn big() -> Manifest {
    whole("big", 4).after("1m")
}

#[test]
fn the_fewest_pods_are_moved_and_each_runs_again() {
    let run = scattered(small(), vec![big()]);
    assert_eq!(
        (run.bound_at("big"), run.count("small", Evicted), run.count("small", Running)),
        (Some(60), 1, 5)
    );
    let why = run.0.pods.iter().find_map(|pod| pod.eviction.as_deref());
    assert_eq!(
        why,
        Some("moved so that pod default/big fits; another place is reserved for its replacement")
    );

    let run =
        run_with(ON, [nodes(3, 4), vec![small().times(3), big().gang("g", 2).times(2)]].concat());
    assert_eq!(
        (run.count("big", Running), run.count("small", Evicted), run.count("small", Running)),
        (2, 2, 3)
    );
}

#[test]
fn slices_are_moved_to_other_cards_of_their_node() {
    let run = run_with(
        ON,
        [nodes(1, 2), vec![slice("small", 4000).times(2), whole("big", 1).after("1m")]].concat(),
    );
    assert_eq!(
        (run.bound_at("big"), run.count("small", Evicted), run.count("small", Running)),
        (Some(60), 1, 2)
    );
}

#[test]
fn both_places_stay_reserved_while_the_pod_shuts_down() {
    let slow = small().namespace("a").annotate("stowage.dev/stops-in", "20s");
    // At its cap, the replacement must wait for the old pod. Meanwhile others want every free card.
    let others = vec![quota("a", 5, 5), big(), whole("rival", 1).after("65s").times(9)];
    let run = scattered(slow, others);
    assert_eq!(
        (run.bound_at("big"), run.bound_at("small-5"), run.count("rival", Running)),
        (Some(80), Some(80), 3)
    );
}

#[test]
fn nothing_is_moved_that_is_protected_or_has_nowhere_to_go() {
    let budget = object("policy/v1", "PodDisruptionBudget", "all")
        .with("spec", json!({"maxUnavailable": 0, "selector": {"matchLabels": {"app": "small"}}}));
    let apart = json!([{"labelSelector": {"matchLabels": {"app": "small"}}, "topologyKey": "kubernetes.io/hostname"}]);
    let apart = small().with(
        "spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution",
        apart,
    );
    let runs = [
        run([nodes(2, 4), vec![whole("small", 3).times(2), whole("big", 2).after("1m")]].concat()),
        run_with(
            ON,
            [nodes(2, 4), vec![whole("small", 3).times(2), whole("big", 2).after("1m")]].concat(),
        ),
        run_with(ON, [nodes(2, 4), vec![whole("bare-0", 1), whole("bare-1", 1), big()]].concat()),
        run_with(ON, [nodes(3, 4), vec![apart.times(3), big()]].concat()),
        scattered(small(), vec![budget, big()]),
        scattered(small().priority(1), vec![big()]),
        scattered(small().gang("g", 5), vec![big()]),
        scattered(small().annotate("karpenter.sh/do-not-disrupt", "true"), vec![big()]),
        scattered(small(), vec![big().with("spec/preemptionPolicy", "Never")]),
    ];
    for (number, run) in runs.iter().enumerate() {
        assert_eq!(
            (run.names(Evicted), run.names(Waiting)),
            (String::new(), "big".to_owned()),
            "case {number}"
        );
    }
}

#[test]
fn no_pod_is_moved_within_its_minimum_runtime() {
    let config = ON.replace('}', ", minimumRuntime: 30m}");
    assert_eq!(
        run_with(&config, [nodes(3, 4), vec![small().times(5), big()]].concat()).bound_at("big"),
        Some(1800)
    );
}
