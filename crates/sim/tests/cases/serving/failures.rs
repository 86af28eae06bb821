//! Cards that fail or are drained, and gangs that lose a member.

use serde_json::json;
use stowage_sim::State::{Evicted, Running};

use super::nodes;
use crate::cluster::{Manifest, Run, bare_node, node, object, quota, run, run_with, slice, whole};

const OFF_THE_BUS: &str = "Xid 79: it has fallen off the bus";

/// `n0` from the first minute on, with a fault on its only card.
fn failed(reason: &str) -> Manifest {
    bare_node("n0")
        .annotate("hami.io/node-nvidia-register", "g0,30,24000,100,NVIDIA A10,0,false:")
        .annotate("stowage.dev/card-faults", &json!({"g0": reason}).to_string())
        .after("1m")
}

fn on_n0(config: &str, change: Manifest, more: Vec<Manifest>) -> Run {
    let pods = vec![slice("bare", 1000), slice("chat", 1000).label("app", "chat").times(2)];
    run_with(
        config,
        [nodes(1, 1), pods, vec![node("n1", &[24_000]).after("30s"), change], more].concat(),
    )
}

#[test]
fn a_pod_with_a_controller_leaves_a_card_that_needs_a_reset_after_the_timeout() {
    let run = on_n0("", failed(OFF_THE_BUS), vec![]);
    assert_eq!(
        (run.names(Evicted), run.bound_at("chat-2"), run.node("chat-3")),
        ("chat-0 chat-1".into(), Some(180), "n1")
    );
    assert_eq!(
        run.pod("chat-0").eviction.as_deref(),
        Some("evicted because one of its cards is out of service")
    );
    let later = on_n0("scheduling: {failedCardTimeout: 10m}", failed(OFF_THE_BUS), vec![]);
    assert_eq!(later.bound_at("chat-2"), Some(660));
}

#[test]
fn it_stays_if_the_card_may_recover_or_has_or_the_config_says_never() {
    let recovered = vec![node("n0", &[24_000]).after("2m")];
    for run in [
        on_n0("", failed("it does not answer"), vec![]),
        on_n0("", failed(OFF_THE_BUS), recovered),
        on_n0("scheduling: {failedCardTimeout: never}", failed(OFF_THE_BUS), vec![]),
    ] {
        assert_eq!(run.names(Evicted), "");
    }
}

#[test]
fn one_card_is_drained_at_once_within_the_budget() {
    let drained = || node("n0", &[24_000]).annotate("stowage.dev/drain-cards", "g0").after("1m");
    let budget = |least: u32| {
        let spec = json!({"minAvailable": least, "selector": {"matchLabels": {"app": "chat"}}});
        vec![object("policy/v1", "PodDisruptionBudget", "chat").with("spec", spec)]
    };
    let run = on_n0("", drained(), budget(1));
    assert_eq!((run.names(Evicted), run.bound_at("chat-3")), ("chat-0 chat-1".into(), Some(60)));
    assert_eq!(on_n0("", drained(), budget(2)).names(Evicted), "");
}

fn broken_gang(config: &str, member: Manifest, other: Option<Manifest>) -> Run {
    let cluster =
        [node("n0", &[24_000; 2]), node("n1", &[24_000; 2]).lasts("1m"), quota("a", 4, 4)];
    run_with(
        config,
        cluster
            .into_iter()
            .chain([member.namespace("a").priority(9).gang("g", 2).times(2)])
            .chain(other),
    )
}

#[test]
fn a_gang_that_stays_below_its_minimum_is_released_for_any_pod_that_needs_its_cards() {
    let other = || Some(whole("other", 1).after("2m"));
    let run = broken_gang("", whole("member", 2), other());
    assert_eq!((run.bound_at("other"), run.count("member", Running)), (Some(360), 0));
    assert_eq!(broken_gang("", whole("member", 2), None).count("member", Running), 1);
    assert_eq!(
        broken_gang("scheduling: {brokenGangTimeout: never}", whole("member", 2), other())
            .bound_at("other"),
        None
    );
}

#[test]
fn a_gang_whose_other_members_have_finished_is_not_broken() {
    let members =
        [whole("quick", 1).lasts("1m"), whole("slow", 1).lasts("1h")].map(|pod| pod.gang("g", 2));
    let run = run([nodes(1, 2), members.to_vec(), vec![whole("other", 2).after("2m")]].concat());
    assert_eq!(run.bound_at("other"), Some(3600));
}

#[test]
fn a_quota_whose_cap_was_lowered_says_so() {
    let run = run([
        nodes(1, 4),
        vec![quota("a", 0, 4), whole("job", 4).namespace("a"), quota("a", 0, 2).after("1m")],
    ]
    .concat());
    let problem = stowage_api::wording::quota_problem(run.quota("a").problem.as_ref().unwrap());
    assert!(
        problem.starts_with("its pods hold more nvidia.com/gpu than its max")
            && run.quota("a").is_valid()
    );
}
