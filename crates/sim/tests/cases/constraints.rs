//! Hard rules that must hold when several features meet in one pod or gang.

use serde_json::json;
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
    // It waits 5.5, 15.5 and 25.5 minutes in vain, and then long enough.
    assert_eq!((run.names(Running), run.count("slow", Evicted)), ("urgent".to_owned(), 4));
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
fn a_gang_fits_its_memory_cap_by_using_cards_that_are_only_counted() {
    let cap = object("v1", "ResourceQuota", "cap")
        .with("spec/hard", json!({"limits.nvidia.com/gpumem": 24_000}));
    let counted = bare_node("c").with("status/allocatable", json!({"nvidia.com/gpu": 2}));
    let counted = counted.label("nvidia.com/gpu.memory", "4000");
    let gang = whole("g", 1).gang("g", 4).times(4);
    let run = run([node("a", &[16_000]), node("b", &[8000; 2]), counted, cap, gang]);
    assert_eq!(run.count("g", Running), 4);
}

#[test]
fn pods_that_succeeded_in_an_earlier_run_do_not_count_in_whichever_order_they_are_listed() {
    let member = |name, job| {
        let owner = json!([{"kind": "Job", "name": job, "uid": job, "controller": true}]);
        whole(name, 1).gang("g", 2).with("metadata/ownerReferences", owner)
    };
    let done = |name, job| member(name, job).running("n", "").with("status/phase", "Succeeded");
    let waiting = [member("x", "new"), member("y", "new")];
    let run_with_done = |job| {
        run([node("n", &[16_000]), done("a", job)]
            .into_iter()
            .chain(waiting.clone())
            .chain([done("b", job)]))
    };
    assert_eq!(run_with_done("old").names(Running), "");
    assert_eq!(run_with_done("new").names(Running), "x");
}

#[test]
fn a_linked_gang_starts_again_after_its_partner_has_succeeded() {
    let linked = |name| {
        whole(name, 1)
            .gang(name, 1)
            .annotate("gang.scheduling.koordinator.sh/groups", r#"["head","work"]"#)
    };
    let urgent = whole("urgent", 2).priority(9).after("20s").lasts("10s");
    let run = run([
        node("n", &[16_000; 2]),
        linked("head").lasts("10s"),
        linked("work").times(1),
        urgent,
    ]);
    assert_eq!(run.bound_at("work-1"), Some(30));
}

#[test]
fn many_linked_gangs_each_preempt_in_a_rack_of_their_own() {
    let names: Vec<String> = (0..16).map(|gang| format!("g{gang}")).collect();
    let (mut input, groups) = (Vec::new(), json!(names).to_string());
    for name in &names {
        input.extend(
            (0..18).map(|number| node(&format!("{name}-{number}"), &[16_000]).label("rack", name)),
        );
        let member =
            whole(name, 1).gang(name, 18).priority(9).after("1m").annotate(REQUIRED, "rack");
        input.push(member.annotate("gang.scheduling.koordinator.sh/groups", &groups).times(18));
    }
    let run = run(input.into_iter().chain([whole("low", 1).times(16 * 18)]));
    assert_eq!(run.count("g", Running), 16 * 18);
}

#[test]
fn a_pod_that_its_budget_protects_does_not_hide_a_gang_that_may_be_evicted() {
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "x"}}});
    let budget = object("policy/v1", "PodDisruptionBudget", "x").with("spec", spec);
    let (gang, safe) = (whole("gang", 2).gang("g", 1), whole("safe", 2).label("app", "x"));
    for pods in [[gang.clone(), safe.clone()], [safe, gang]] {
        let urgent = whole("urgent", 2).priority(9).after("1m");
        let run = run([node("n", &[16_000; 4]), budget.clone(), urgent].into_iter().chain(pods));
        assert_eq!(run.names(Evicted), "gang");
    }
}

#[test]
fn a_spare_member_that_fits_nowhere_does_not_stop_its_gang_from_preempting() {
    let member = |name, cards| whole(name, cards).gang("g", 2).priority(9).after("1m");
    let run = run([
        node("n", &[16_000; 4]),
        whole("low", 4),
        member("huge", 8),
        member("a", 2),
        member("b", 2),
    ]);
    assert_eq!(run.names(Running), "a b");
}

#[test]
fn a_nomination_with_no_victim_left_gives_way_before_anyone_is_bound() {
    let low = whole("low", 1).with("status/nominatedNodeName", "n");
    let run = run([node("n", &[16_000]), low, whole("high", 1).priority(9)]);
    assert_eq!((run.bound_at("high"), run.names(Waiting)), (Some(0), "low".to_owned()));
}
