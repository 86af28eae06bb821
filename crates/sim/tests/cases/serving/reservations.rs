//! Koordinator's Reservations.

use serde_json::{Value, json};
use stowage_sim::State::{Evicted, Running, Waiting};

use super::nodes;
use crate::cluster::{Manifest, Run, node, object, pod, quota, run, slice, whole};

const AFFINITY: &str = "scheduling.koordinator.sh/reservation-affinity";
const ALLOCATED: &str = "scheduling.koordinator.sh/reservation-allocated";

/// One that never expires, for the pods that are labelled `app: chat`.
fn reservation(template: Manifest) -> Manifest {
    let name = template.0["metadata"]["name"].as_str().unwrap().to_owned();
    let owners = json!([{"labelSelector": {"matchLabels": {"app": "chat"}}}]);
    let template = json!({"metadata": template.0["metadata"], "spec": template.0["spec"]});
    object("scheduling.koordinator.sh/v1alpha1", "Reservation", &name)
        .with("spec", json!({"template": template, "owners": owners, "ttl": "0s"}))
}

fn reusable(template: Manifest) -> Manifest {
    reservation(template).with("spec/allocateOnce", false)
}

fn owner(pod: Manifest) -> Manifest {
    pod.label("app", "chat")
}

fn on(cluster: Vec<Manifest>, more: impl IntoIterator<Item = Manifest>) -> Run {
    run(cluster.into_iter().chain(more))
}

fn phases(run: &Run) -> Vec<&str> {
    run.0.reservations.iter().map(|own| own.phase).collect()
}

fn used_by(run: &Run, pod: &str) -> Option<String> {
    let record: Value = serde_json::from_str(run.pod(pod).annotations.get(ALLOCATED)?).unwrap();
    record["name"].as_str().map(str::to_owned)
}

#[test]
fn only_an_owner_gets_the_cards_and_the_rest_is_freed_after_the_first() {
    let held = on(nodes(1, 2), [reservation(whole("r", 2)), whole("other", 1).priority(1000)]);
    assert_eq!(phases(&held), ["Available"]);
    held.assert_says("other", "reserved for Reservation r");

    let used = on(
        nodes(1, 2),
        [reservation(whole("r", 2)), whole("other", 1), owner(whole("chat", 1)).after("1m")],
    );
    assert_eq!((phases(&used), used_by(&used, "chat")), (vec!["Succeeded"], Some("r".into())));
    assert_eq!(
        (used.bound_at("chat"), used.bound_at("other"), used_by(&used, "other")),
        (Some(60), Some(60), None)
    );
}

#[test]
fn a_reusable_one_is_shared_charged_once_and_gets_back_what_an_owner_frees() {
    for (template, each, other) in [
        (whole("r", 2), whole("chat", 1), whole("other", 1)),
        (slice("r", 16_000), slice("chat", 8000), slice("other", 8000)),
        (pod("r").limit("cpu", 48), pod("chat").limit("cpu", 24), pod("other").limit("cpu", 16)),
    ] {
        let cards =
            if template.0["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == 2 {
                3
            } else {
                1
            };
        let late = owner(each.clone()).with("metadata/name", "late").after("1h");
        let pods = [owner(each).lasts("10m").batch_of(2), other.after("1m").batch_of(2), late];
        let run = on(nodes(1, cards), pods.into_iter().chain([reusable(template)]));
        assert_eq!(
            (run.bound_at("chat-0"), run.bound_at("chat-1"), run.bound_at("other-0")),
            (Some(0), Some(0), Some(60))
        );
        assert_eq!(
            (run.names(Waiting), run.bound_at("late"), phases(&run)),
            ("other-1".into(), Some(3600), vec!["Available"])
        );
    }
}

#[test]
fn cards_that_a_node_only_counts_are_reserved_too() {
    let counted = crate::cluster::bare_node("n")
        .with("status/allocatable", json!({"cpu": 8, "nvidia.com/gpu": 4}));
    let run = run([
        counted,
        reusable(whole("r", 3)),
        owner(whole("chat", 1)),
        whole("other", 1).batch_of(2),
    ]);
    assert_eq!(run.names(Running), "chat other-0");
}

#[test]
fn an_owner_takes_the_rest_from_the_node_unless_it_is_restricted() {
    let with = |policy: &str| {
        let pod = owner(whole("chat", 2)).annotate(AFFINITY, r#"{"name": "r"}"#);
        on(nodes(1, 2), [reservation(whole("r", 1)).with("spec/allocatePolicy", policy), pod])
    };
    assert_eq!(with("Aligned").names(Running), "chat");
    with("Restricted").assert_says("chat", "requires a Reservation");
}

#[test]
fn owners_are_named_by_object_or_controller_among_identical_pods() {
    for (rule, runs) in [
        (json!({"object": {"namespace": "default", "name": "a-1"}}), "a-1"),
        (json!({"controller": {"kind": "Deployment", "name": "b", "namespace": "default"}}), "b-0"),
        (json!({"controller": {"name": "b", "namespace": "elsewhere"}}), ""),
    ] {
        let reserved = reusable(whole("r", 1)).with("spec/owners", json!([rule]));
        assert_eq!(
            on(nodes(1, 1), [whole("a", 1).batch_of(2), whole("b", 1).batch_of(2), reserved])
                .names(Running),
            runs
        );
    }
}

#[test]
fn affinity_order_taints_and_closing_choose_among_several() {
    let second = || reservation(whole("second", 1)).label("tier", "gold");
    let choice = |first: Manifest, second: Manifest, affinity: Option<Value>| {
        let pod = affinity
            .into_iter()
            .fold(owner(whole("chat", 1)), |pod, own| pod.annotate(AFFINITY, &own.to_string()));
        used_by(&on(nodes(2, 1), [first, second, pod]), "chat").unwrap_or_default()
    };
    let first = || reservation(whole("first", 1));
    let tainted = || first().with("spec/taints", json!([{"key": "k", "effect": "NoSchedule"}]));
    let terms = json!({"reservationSelectorTerms": [{"matchExpressions": [{"key": "tier", "operator": "Exists"}]}]});
    assert_eq!(choice(first(), second(), None), "first");
    assert_eq!(
        choice(first(), second().label("scheduling.koordinator.sh/reservation-order", "1"), None),
        "second"
    );
    assert_eq!(choice(first().with("spec/unschedulable", true), second(), None), "second");
    assert_eq!(choice(tainted(), second(), None), "second");
    assert_eq!(
        choice(tainted(), second(), Some(json!({"tolerations": [{"operator": "Exists"}]}))),
        "first"
    );
    assert_eq!(
        choice(first(), second(), Some(json!({"reservationSelector": {"tier": "gold"}}))),
        "second"
    );
    assert_eq!(
        choice(
            first(),
            second(),
            Some(json!({"requiredDuringSchedulingIgnoredDuringExecution": terms}))
        ),
        "second"
    );
    assert_eq!(choice(first(), second(), Some(json!({"name": "third"}))), "");
    on(nodes(1, 1), [whole("typo", 1).annotate(AFFINITY, r#"{"nmae": "r"}"#)])
        .assert_says("typo", "unknown field `nmae`");
}

#[test]
fn a_gang_uses_one_on_each_node() {
    let run = on(
        nodes(2, 2),
        [
            reservation(whole("r0", 2)),
            reservation(whole("r1", 2)),
            owner(whole("train", 2)).gang("g", 2).batch_of(2),
        ],
    );
    assert_eq!((run.count("train", Running), phases(&run)), (2, vec!["Succeeded"; 2]));
}

#[test]
fn it_is_charged_to_its_quota_and_what_it_borrows_is_reclaimed() {
    let capped = on(
        nodes(1, 4),
        [
            quota("a", 1, 2),
            reusable(whole("r0", 2).namespace("a")),
            reusable(whole("r1", 1).namespace("a")),
            whole("own", 1).namespace("a"),
            owner(whole("chat", 2)).namespace("a"),
        ],
    );
    assert_eq!(
        (phases(&capped), capped.names(Running)),
        (vec!["Available", "Pending"], "chat".into())
    );
    assert!(capped.0.reservations[1].message.as_ref().unwrap().contains("quota a"));

    let lender = whole("lender", 2).namespace("b").after("1m");
    let reclaimed = on(
        nodes(1, 2),
        [quota("a", 0, 2), quota("b", 2, 2), reusable(whole("r", 2).namespace("a")), lender],
    );
    assert_eq!((phases(&reclaimed), reclaimed.bound_at("lender")), (vec!["Pending"], Some(60)));
}

#[test]
fn an_owner_is_evicted_only_by_a_pod_that_outranks_its_reservation() {
    let with = |priority: i32| {
        let pods = [owner(whole("chat", 1)), whole("urgent", 1).priority(100).after("1m")];
        on(nodes(1, 1), pods.into_iter().chain([reusable(whole("r", 1).priority(priority))]))
    };
    assert_eq!(with(100).names(Running), "chat");
    assert_eq!(
        (with(99).names(Evicted), with(99).names(Running)),
        ("chat".into(), "urgent".into())
    );
}

#[test]
fn it_expires_with_its_time_or_its_node_and_leaves_a_failed_card() {
    for (spec, expiry) in [
        (json!({"ttl": "30m"}), 1800),
        (json!({"ttl": null}), 86_400),
        (json!({"ttl": "1h", "expires": "2026-01-01T00:01:00Z"}), 60),
    ] {
        let mut reserved = reservation(whole("r", 1));
        reserved.0["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        let run = on(nodes(1, 1), [reserved, whole("other", 1)]);
        assert_eq!((run.bound_at("other"), phases(&run)), (Some(expiry), vec!["Failed"]));
    }
    let pinned = reservation(whole("r", 1).with("spec/nodeName", "leaves"));
    assert_eq!(
        phases(&on(nodes(1, 1), [node("leaves", &[24_000]).lasts("1m"), pinned])),
        ["Failed"]
    );

    let failed = node("n0", &[])
        .annotate("hami.io/node-nvidia-register", "g0,30,24000,100,NVIDIA A10,0,false:")
        .after("1m");
    let moved = on(nodes(2, 1), [failed, reservation(whole("r", 1))]);
    assert_eq!(moved.0.reservations[0].node.as_deref(), Some("n1"));
}

#[test]
fn one_from_a_dump_is_held_where_its_status_says_around_its_owners() {
    let reserved = reusable(whole("r", 2))
        .with("metadata/uid", "u")
        .with("status", json!({"phase": "Available", "nodeName": "n1"}));
    let inside = owner(whole("chat", 1))
        .running("n1", "g0,NVIDIA,24000,100:;")
        .annotate(ALLOCATED, r#"{"name": "r", "uid": "u"}"#);
    let run = on(nodes(2, 4), [reserved, inside, whole("other", 1).batch_of(8)]);
    assert_eq!(
        (run.count("other", Running), run.0.reservations[0].node.as_deref()),
        (6, Some("n1"))
    );
}

#[test]
fn it_leaves_a_node_that_is_cordoned() {
    let cordoned = node("n0", &[24_000]).with("spec/unschedulable", true).after("1m");
    let moved = on(nodes(2, 1), [cordoned, reservation(whole("r", 1))]);
    assert_eq!(moved.0.reservations[0].node.as_deref(), Some("n1"));
}
