//! Hard rules that must hold when several features meet in one pod or gang.

use serde_json::{Value, json};
use stowage_sim::State::*;

use crate::cluster::*;

const REQUIRED: &str = "stowage.dev/gather-required";
const PREFERRED: &str = "stowage.dev/gather-preferred";
const STOPS_IN: &str = "stowage.dev/stops-in";

fn in_zone(name: &str, zone: &str, cards: usize) -> Manifest {
    node(name, &vec![16_000; cards]).label("zone", zone).label("rack", "r1")
}

/// Required affinity to pods of its own app.
fn beside_its_own(pod: Manifest, level: &str) -> Manifest {
    let term = json!({"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": level});
    let path = "spec/affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution";
    pod.label("app", "x").with(path, json!([term]))
}

fn quota(team: &str, min: Value) -> Manifest {
    let quota = object("scheduling.sigs.k8s.io/v1alpha1", "ElasticQuota", team);
    quota.namespace(team).with("spec/min", min)
}

fn nodes_of(run: &Run, prefix: &str) -> Vec<String> {
    let pods = run.0.pods.iter().filter(|pod| pod.name.starts_with(prefix));
    let mut nodes: Vec<String> = pods.map(|pod| run.node(&pod.name).to_owned()).collect();
    nodes.dedup();
    nodes
}

#[test]
fn a_gang_with_pod_affinity_finds_the_one_zone_that_holds_it() {
    let gang = beside_its_own(whole("g", 1).gang("g", 3), "zone").times(3);
    let run = run([in_zone("a", "a", 2), in_zone("b", "b", 2), in_zone("c", "c", 4), gang]);
    assert_eq!((nodes_of(&run, "g"), run.bound_at("g-0")), (vec!["c".to_owned()], Some(0)));
}

#[test]
fn racks_of_one_name_in_two_zones_are_two_domains() {
    let gang = whole("g", 1).gang("g", 4).annotate(REQUIRED, "zone").annotate(PREFERRED, "rack");
    let run = run([in_zone("a", "a", 2), in_zone("b", "b", 2), gang.times(4)]);
    assert_eq!(run.count("g", Waiting), 4);
}

#[test]
fn each_linked_gang_keeps_its_own_required_level() {
    let linked =
        |pod: Manifest| pod.annotate("gang.scheduling.koordinator.sh/groups", r#"["head","work"]"#);
    let run_on = |second_zone_cards| {
        let head = linked(whole("head", 1).gang("head", 1).annotate(PREFERRED, "rack"));
        let workers = linked(whole("work", 1).gang("work", 3).annotate(REQUIRED, "zone")).times(3);
        run([in_zone("a", "a", 2), in_zone("b", "b", second_zone_cards), head, workers])
    };
    assert_eq!(run_on(2).names(Running), "");
    let run = run_on(3);
    assert_eq!((run.node("head"), nodes_of(&run, "work")), ("a", vec!["b".to_owned()]));
}

#[test]
fn a_gang_that_runs_again_needs_its_whole_minimum() {
    let member = |name| whole(name, 1).gang("g", 2);
    let first = member("first").lasts("1m").times(2);
    let second = member("second").after("3m").times(2);
    let run = run([node("n", &[16_000; 2]), first, whole("other", 1).after("2m"), second]);
    assert_eq!((run.count("first", Finished), run.count("second", Waiting)), (2, 2));
}

#[test]
fn a_raised_minimum_holds_for_the_members_that_come_with_it() {
    let group = |minimum: u32| {
        object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g").with("spec/minMember", minimum)
    };
    let member = |name| whole(name, 1).label("scheduling.x-k8s.io/pod-group", "g");
    let more = [member("b").after("2m"), member("c").after("3m")];
    let run = run([node("n", &[16_000; 3]), group(1), member("a"), group(3).after("1m")]
        .into_iter()
        .chain(more));
    assert_eq!(["a", "b", "c"].map(|name| run.bound_at(name)), [Some(0), Some(180), Some(180)]);
}

#[test]
fn a_choice_made_for_an_earlier_member_is_not_final() {
    for (policy, nodes, sizes) in [
        ("spread", 2, &[4, 4, 3, 3, 2][..]),
        ("binpack", 3, &[5, 4, 3, 3, 3, 2, 2, 2]),
        ("fragmentation", 3, &[5, 4, 3, 3, 3, 2, 2, 2]),
    ] {
        let nodes = (0..nodes).map(|number| node(&format!("n{number}"), &[16_000; 8]));
        let member = |(number, cards): (usize, &u32)| {
            whole(&format!("m{number}"), *cards).gang("g", sizes.len() as u32)
        };
        let members = sizes.iter().enumerate().map(member);
        let run = run_with(&format!("scheduling: {{nodePolicy: {policy}}}"), nodes.chain(members));
        assert_eq!(run.count("m", Running), sizes.len(), "{policy}");
    }
}

#[test]
fn a_member_without_cores_joins_a_card_before_the_others_take_them_all() {
    let half = slice("half", 6000).limit("nvidia.com/gpucores", 50).gang("g", 3).times(2);
    let run = run([node("n", &[16_000]), half, slice("idle", 3000).gang("g", 3)]);
    assert_eq!(run.names(Running), "half-0 half-1 idle");
}

#[test]
fn a_pod_gets_the_small_cards_if_its_cap_cannot_pay_for_a_large_one_among_them() {
    let cap = object("v1", "ResourceQuota", "cap")
        .with("spec/hard", json!({"limits.nvidia.com/gpumem": 16_000}));
    for cards in [[16_000, 8000, 8000], [8000, 16_000, 8000], [8000, 8000, 16_000]] {
        let run = run([node("n", &cards), cap.clone(), whole("p", 2)]);
        assert_eq!(run.names(Running), "p", "{cards:?}");
    }
}

#[test]
fn a_victim_far_past_its_grace_period_is_given_up_on() {
    let one_card = |name| node(name, &[16_000]);
    let (steady, held) =
        (whole("steady", 1).priority(1), whole("held", 1).annotate(STOPS_IN, "24h"));
    let run = run([
        one_card("a"),
        one_card("b"),
        steady,
        held,
        whole("urgent", 1).priority(9).after("1m"),
    ]);
    // It waits for the grace period of 30 s and five minutes more.
    assert_eq!((run.names(Evicted), run.bound_at("urgent")), ("steady held".to_owned(), Some(390)));
}

#[test]
fn victims_that_are_all_slow_to_stop_are_outlasted() {
    let slow = whole("slow", 1).annotate(STOPS_IN, "30m").times(1);
    let run = run([node("n", &[16_000; 2]), slow, whole("urgent", 2).priority(9).after("1m")]);
    assert_eq!((run.names(Running), run.count("slow", Evicted)), ("urgent".to_owned(), 3));
}

#[test]
fn two_preemptors_that_must_share_a_node_do_not_each_evict_on_their_own() {
    let low = whole("low", 1).annotate(STOPS_IN, "30s").times(2);
    let pair = beside_its_own(whole("pair", 1), "kubernetes.io/hostname").priority(9).after("1m");
    let run = run([node("a", &[16_000]), node("b", &[16_000]), low, pair.times(2)]);
    assert_eq!((run.count("low", Evicted), run.count("pair", Running)), (1, 1));
}

#[test]
fn a_pod_that_would_spoil_the_affinity_of_a_nominated_pod_waits_for_it() {
    let low = whole("low", 1).annotate(STOPS_IN, "30s");
    let urgent = beside_its_own(whole("urgent", 1), "zone").priority(9).after("1m");
    let other = pod("other").label("app", "x").with("spec/nodeSelector/zone", "b").after("70s");
    let run = run([in_zone("a", "a", 1), in_zone("b", "b", 0), low, urgent, other]);
    assert_eq!(["urgent", "other"].map(|name| run.bound_at(name)), [Some(90), Some(90)]);
}

#[test]
fn nobody_is_evicted_for_capacity_that_a_waiting_pod_would_then_reclaim() {
    let owner = whole("owner", 1).namespace("a").after("1m").times(2);
    let others = whole("other", 1).limit("cpu", 20).namespace("b").times(3);
    let urgent = whole("urgent", 1).limit("cpu", 30).namespace("c").priority(9).after("2m");
    let quotas = [quota("a", json!({"nvidia.com/gpu": 3})), quota("c", json!({}))];
    let run = run([node("n", &[16_000; 3]), others, owner, urgent].into_iter().chain(quotas));
    assert_eq!(run.names(Evicted), "");
    run.assert_says("urgent", "a/owner-");
}

#[test]
fn a_gang_fits_its_memory_cap_by_using_cards_that_are_only_counted() {
    let cap = object("v1", "ResourceQuota", "cap")
        .with("spec/hard", json!({"limits.nvidia.com/gpumem": 16_000}));
    let counted = bare_node("c").with("status/allocatable", json!({"nvidia.com/gpu": 2}));
    let gang = whole("g", 1).gang("g", 4).times(4);
    let run = run([node("a", &[16_000]), node("b", &[8000; 2]), counted, cap, gang]);
    assert_eq!(run.count("g", Running), 4);
}
