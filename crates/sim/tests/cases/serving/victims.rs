//! Which pods are spared among those that could be evicted.

use stowage_sim::State::{Evicted, Running};

use super::nodes;
use crate::cluster::{Manifest, node, quota, run, whole};

fn urgent(cards: u32) -> Manifest {
    whole("urgent", cards).priority(9).after("72h")
}

#[test]
fn a_services_last_replica_is_spared_however_young_it_is() {
    let pods = vec![whole("many", 1).times(3), whole("only", 1).after("71h").times(1), urgent(1)];
    let run = run([nodes(1, 4), pods].concat());
    assert_eq!((run.count("many", Evicted), run.count("only", Evicted)), (1, 0));
}

#[test]
fn a_pod_that_stops_soon_goes_before_one_that_does_not() {
    let stops = |name, seconds| whole(name, 1).with("spec/terminationGracePeriodSeconds", seconds);
    let run =
        run([nodes(1, 2), vec![stops("quick", 5), stops("slow", 3600).after("71h"), urgent(1)]]
            .concat());
    assert_eq!(run.names(Evicted), "quick");
}

/// Team `search` has a guarantee of two cards, and runs `chat` and `index` on two each.
fn reclaim_on(model: &str, index: Manifest) -> (usize, usize) {
    let on = |model: &str, pod: Manifest| pod.with("spec/nodeSelector/gpu", model).times(2);
    let run = run([
        node("h", &[80_000; 2]).label("gpu", "H100"),
        node("l", &[24_000; 2]).label("gpu", "L4"),
        quota("search", 2, 4),
        quota("research", 2, 4),
        on("H100", whole("chat", 1).namespace("search").priority(1000)),
        on("L4", index.namespace("search").priority(10).after("1m")),
        on(model, whole("sweep", 1).namespace("research").priority(10).after("2m")),
    ]);
    (run.count("chat", Running), run.count("index", Running))
}

#[test]
fn a_guarantee_covers_its_teams_most_important_pods() {
    assert_eq!(reclaim_on("H100", whole("index", 1)), (2, 2));
    assert_eq!(reclaim_on("L4", whole("index", 1)), (2, 0));
}

#[test]
fn but_not_once_for_priorities_and_again_for_labels() {
    let labelled = whole("index", 1).label("scheduling.koordinator.sh/disable-preemptible", "true");
    assert_eq!(reclaim_on("H100", labelled), (0, 2));
}

#[test]
fn neither_a_long_grace_period_nor_a_label_outweighs_a_last_replica() {
    for selfish in [
        whole("batch", 1).with("spec/terminationGracePeriodSeconds", 30_000_000),
        whole("batch", 1).label("leaderworkerset.sigs.k8s.io/name", "x"),
    ] {
        let run = run([nodes(1, 2), vec![selfish, whole("only", 1).times(1), urgent(1)]].concat());
        assert_eq!(run.names(Evicted), "batch");
    }
}

#[test]
fn a_pod_that_drains_slowly_is_waited_for_only_if_no_quick_one_can_go() {
    let draining = || {
        whole("slow", 1)
            .with("spec/terminationGracePeriodSeconds", 1800)
            .annotate("stowage.dev/stops-in", "30m")
    };
    let second = || whole("second", 1).priority(100).after("2m");
    // The first preemptor starts the slow pod's shutdown.
    let first = || whole("first", 1).priority(10).after("1m");
    let quick = whole("quick", 1).after("90s");
    let late_node = node("late", &[24_000]).after("90s").label("for", "others");
    let on_own_node = first().with("spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution", serde_json::json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "for", "operator": "DoesNotExist"}]}]}));
    let with_choice =
        run([nodes(1, 1), vec![draining(), on_own_node, late_node, quick, second()]].concat());
    assert_eq!(
        (with_choice.bound_at("second"), with_choice.bound_at("first")),
        (Some(120), Some(1860))
    );
    assert_eq!(
        run([nodes(1, 1), vec![draining(), first(), second()]].concat()).bound_at("second"),
        Some(1860)
    );
}
