//! Objects that come, change and go while the simulation runs.

use stowage_sim::State::*;

use crate::cluster::*;

fn ended_at(run: &Run, name: &str) -> Option<u64> {
    run.pod(name).ended_at.map(|time| time.as_secs())
}

#[test]
fn a_node_that_leaves_takes_its_pods_along_and_their_replacements_go_elsewhere() {
    let nodes = [node("old", &[16_000]).lasts("1m"), node("new", &[16_000]).after("2m")];
    let run = run(nodes.into_iter().chain([whole("web", 1).times(1)]));
    assert_eq!((run.pod("web-0").state, ended_at(&run, "web-0")), (Evicted, Some(60)));
    assert_eq!(run.pod("web-0").eviction.as_deref(), Some("node old was removed"));
    assert_eq!((run.node("web-1"), run.bound_at("web-1")), ("new", Some(120)));
}

#[test]
fn a_later_object_replaces_the_one_with_its_name() {
    let grown = node("n", &[16_000; 2]).after("1m");
    let run = run([node("n", &[16_000]), grown, whole("p", 1).times(2)]);
    assert_eq!(["p-0", "p-1"].map(|name| run.bound_at(name)), [Some(0), Some(60)]);
}

#[test]
fn an_evicted_pod_holds_its_cards_until_it_has_stopped() {
    let low = whole("low", 1).annotate("stowage.dev/stops-in", "20s");
    let run =
        run([node("n", &[16_000]), low, whole("high", 1).priority(1).after("1m").lasts("5s")]);
    assert_eq!(["low", "high"].map(|name| ended_at(&run, name)), [Some(80), Some(85)]);
}

#[test]
fn a_time_that_cannot_be_used_is_named_in_a_warning() {
    let run =
        run([bare_node("n").after("soon"), object("v1", "Namespace", "a").after("1m"), pod("p")]);
    assert_eq!(run.bound_at("p"), Some(0));
    let [node, namespace] = &run.0.warnings[..] else { panic!("{:?}", run.0.warnings) };
    assert!(node.starts_with("Node n: stowage.dev/arrives-after: "), "{node}");
    assert_eq!(namespace, "Namespace a: stowage.dev/arrives-after is not read on this kind");
}

#[test]
fn a_pod_that_is_terminating_in_the_input_ends_when_it_says() {
    let old = whole("old", 1)
        .running("n", "g0,NVIDIA,16000,100:;")
        .annotate("stowage.dev/stops-in", "20s");
    let old = old.with("metadata/deletionTimestamp", "2030-01-01T00:00:00Z");
    assert_eq!(run([node("n", &[16_000]), old, whole("new", 1)]).bound_at("new"), Some(20));
}
