//! Pods that start together or not at all.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::json;
use stowage_sim::State::*;

use crate::cluster::*;

const FOUR: &[u32] = &[16_000; 4];

#[test]
fn two_jobs_of_linked_gangs_do_not_each_take_half() {
    for seed in 0..20 {
        let mut pods = Vec::new();
        for (job, part) in [("x", 1), ("y", 1), ("x", 2), ("y", 2)] {
            let groups = format!(r#"["default/{job}1","default/{job}2"]"#);
            let member = |n| {
                whole(&format!("{job}{part}-{n}"), 1).gang(&format!("{job}{part}"), 4).lasts("1h")
            };
            pods.extend(
                (0..4)
                    .map(|n| member(n).annotate("gang.scheduling.koordinator.sh/groups", &groups)),
            );
        }
        if seed > 0 {
            pods.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        }
        let arriving =
            pods.into_iter().zip(0..).map(|(pod, second)| pod.after(&format!("{second}s")));
        let run = run(arriving.chain([node("a", FOUR), node("b", FOUR)]));
        let mut starts: Vec<_> = run
            .0
            .pods
            .iter()
            .map(|pod| (pod.bound_at.unwrap().as_secs(), &pod.name[..1]))
            .collect();
        starts.sort_unstable();
        starts.dedup();
        assert!(
            matches!(starts[..], [(first, _), (second, _)] if first < 16 && second == first + 3600),
            "{starts:?}"
        );
    }
}

#[test]
fn a_gang_that_can_never_fit_holds_nothing_and_says_so() {
    let singles = [whole("early", 1).times(4), whole("late", 1).after("1h").times(4)];
    let run = run([node("a", FOUR), node("b", FOUR), whole("g", 1).gang("big", 9).times(9)]
        .into_iter()
        .chain(singles));
    assert_eq!(
        (run.count("g", Waiting), run.bound_at("early-3"), run.bound_at("late-3")),
        (9, Some(0), Some(3600))
    );
    run.assert_says("g-8", "it needs more than the cluster has: 9 NVIDIA cards against 8");
}

#[test]
fn every_member_of_an_incomplete_gang_says_how_many_there_are() {
    let run = run([node("n", FOUR), whole("g", 1).gang("train", 4).times(3)]);
    for member in ["g-0", "g-1", "g-2"] {
        assert_eq!(run.message(member), "gang default/train has 3 of 4 members");
    }
}

#[test]
fn every_kind_of_pod_group_declares_a_gang() {
    type Join = fn(Manifest) -> Manifest;
    let joins: [(&str, Join); 3] = [
        ("scheduling.sigs.k8s.io/v1alpha1", |pod| {
            pod.label("pod-group.scheduling.sigs.k8s.io", "g")
        }),
        ("scheduling.x-k8s.io/v1alpha1", |pod| pod.label("scheduling.x-k8s.io/pod-group", "g")),
        ("scheduling.volcano.sh/v1beta1", |pod| pod.annotate("scheduling.k8s.io/group-name", "g")),
    ];
    for (version, join) in joins {
        let cluster = || [node("n", FOUR), join(whole("p", 1)).times(6)];
        let with = |minimum| {
            run(cluster()
                .into_iter()
                .chain([object(version, "PodGroup", "g").with("spec/minMember", minimum)]))
        };
        assert_eq!(with(5).count("p", Running), 0);
        assert_eq!(with(3).count("p", Running), 4);
        run(cluster()).assert_says("p-0", "has no PodGroup");
    }
}

#[test]
fn a_member_with_few_choices_gets_its_place_first() {
    let fussy = slice("fussy", 1000).with("spec/nodeSelector/pool", "x").gang("g", 2);
    let run = run([
        node("a", &[16_000]).label("pool", "x"),
        node("b", &[16_000]),
        whole("big", 1).gang("g", 2),
        fussy,
    ]);
    assert_eq!((run.node("fussy"), run.node("big")), ("a", "b"));
}

#[test]
fn the_match_policy_decides_when_a_late_member_may_start() {
    let starts = |policy: &str, running: u32| {
        let member = |name: &str| {
            whole(name, 1)
                .gang("g", 3)
                .annotate("gang.scheduling.koordinator.sh/match-policy", policy)
        };
        let old = (0..running)
            .map(|n| member(&format!("old-{n}")).running("n", &format!("g{n},NVIDIA,16000,100:;")));
        run(old.chain([node("n", FOUR), member("late")])).node("late") == "n"
    };
    let with_1_2_and_3_running = |policy| [1, 2, 3].map(|running| starts(policy, running));
    assert_eq!(with_1_2_and_3_running("once-satisfied"), [true, true, true]);
    assert_eq!(with_1_2_and_3_running("waiting-and-running"), [false, true, true]);
    assert_eq!(with_1_2_and_3_running("only-waiting"), [false, true, false]);
}

#[test]
fn one_members_place_can_open_a_place_for_another() {
    let even = json!([{"maxSkew": 1, "topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "g"}}}]);
    let member = |pod: Manifest| {
        pod.gang("g", 3).label("app", "g").with("spec/topologySpreadConstraints", even.clone())
    };
    let zones = [node("a", FOUR).label("zone", "a"), bare_node("b").label("zone", "b")];
    let run = run(zones
        .into_iter()
        .chain([member(whole("worker", 1)).times(2), member(pod("launcher"))]));
    assert_eq!(run.names(Waiting), "");
}

#[test]
fn a_gang_below_its_minimum_goes_first_among_equals() {
    let survivor = whole("survivor", 1).gang("g", 2).running("n", "g0,NVIDIA,16000,100:;");
    let run = run([
        node("n", &[16_000; 2]),
        survivor,
        whole("earlier", 1),
        whole("replacement", 1).gang("g", 2),
    ]);
    assert_eq!(run.names(Waiting), "earlier");
}

/// Two full nodes whose pods end a minute apart, with more always arriving.
fn busy(limit: Option<u32>) -> Vec<Manifest> {
    let small = |minute: u32| {
        let pod = whole(&format!("small-{minute}"), 1).after(&format!("{minute}m")).lasts("10m");
        limit.into_iter().fold(pod, |pod, seconds| pod.with("spec/activeDeadlineSeconds", seconds))
    };
    let gang = whole("g", 4).gang("big", 2).after("450s").lasts("1m").times(2);
    (0..60).map(small).chain([node("a", FOUR), node("b", FOUR), gang]).collect()
}

const IMPATIENT: &str = "scheduling: {reserveAfter: 2m, preemption: false}";

#[test]
fn a_large_gang_is_not_starved_by_small_pods() {
    let run = run_with(IMPATIENT, busy(None));
    let start = run.bound_at("g-0").unwrap();
    assert!(start <= 450 + 120 + 600, "{start}");
    assert_eq!((run.names(Waiting), run.names(Evicted)), (String::new(), String::new()));
}

#[test]
fn a_gang_waits_for_several_pods_that_end_rather_than_for_one_service() {
    let service = whole("service", 1).running("a", "g0,NVIDIA,16000,100:;");
    let small = |n: u32| {
        let pod = whole(&format!("small-{n}"), 1).with("spec/nodeSelector/pool", "b");
        pod.after(&format!("{}m", 2 * n)).lasts("20m")
    };
    let nodes = [node("a", FOUR), node("b", FOUR).label("pool", "b")];
    let gang = whole("g", 4).gang("big", 1).after("15m").lasts("1m");
    let run = run_with(IMPATIENT, (0..150).map(small).chain(nodes).chain([service, gang]));
    let start = run.bound_at("g").unwrap() / 60;
    assert!(start <= 15 + 2 + 20, "{start}");
}

#[test]
fn only_a_pod_that_ends_in_time_may_use_capacity_reserved_for_a_gang() {
    let brief = |name, seconds: u32| {
        whole(name, 1).after("11m").lasts("1m").with("spec/activeDeadlineSeconds", seconds)
    };
    let extras =
        [brief("brief", 60), brief("long", 3600), whole("silent", 1).after("11m").lasts("1m")];
    let run = run_with(IMPATIENT, busy(Some(600)).into_iter().chain(extras));
    assert_eq!((run.bound_at("brief"), run.bound_at("g-0")), (Some(660), Some(1020)));
    assert!(run.bound_at("long") > Some(1020) && run.bound_at("silent") > Some(1020));
}

#[test]
fn a_gang_takes_the_tightest_domain_that_holds_it() {
    let rack = |name: &str, cards: usize| node(name, &FOUR[..cards]).label("rack", &name[..1]);
    let racks = || [rack("a1", 4), rack("a2", 4), rack("b1", 2), rack("b2", 2), rack("c1", 3)];
    let gang = |key: &str, size| {
        whole("g", 1)
            .gang("g", size)
            .annotate(&format!("stowage.dev/gather-{key}"), "rack")
            .times(size)
    };
    let used = |key, size| {
        let run = run(racks().into_iter().chain([gang(key, size)]));
        let mut racks: Vec<_> =
            run.0.pods.iter().filter_map(|pod| Some(pod.node.as_ref()?[..1].to_owned())).collect();
        racks.dedup();
        racks.concat()
    };
    assert_eq!([3, 4, 5, 9].map(|size| used("required", size)), ["c", "b", "a", ""]);
    assert_eq!(used("preferred", 4), "b");
    assert!(used("preferred", 9).len() > 1);
    run(racks().into_iter().chain([gang("required", 9)]))
        .assert_says("g-0", "can place only 8 of 9 members in the best rack");
}

#[test]
fn a_gang_with_unreadable_settings_waits_and_says_why() {
    let member =
        pod("p").gang("g", 1).annotate("gang.scheduling.koordinator.sh/min-available", "two");
    let group = object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "h")
        .with("spec", json!({"minMember": "many"}));
    let run = run([
        bare_node("n"),
        member,
        group,
        pod("q").label("scheduling.x-k8s.io/pod-group", "h"),
        pod("other"),
    ]);
    assert_eq!(run.names(Running), "other");
    run.assert_says("p", "\"two\" is not a whole number");
    run.assert_says("q", "spec.minMember");
}

#[test]
fn capacity_can_be_reserved_from_the_first_moment_beside_a_pod_that_never_fits() {
    let pods = [
        whole("old", 1).lasts("1m"),
        whole("g", 2).gang("g", 2).times(2),
        whole("hopeless", 9).priority(5),
    ];
    let run = run_with(
        "scheduling: {reserveAfter: 0s}",
        pods.into_iter().chain([node("n", FOUR), whole("small", 1).after("1s")]),
    );
    assert_eq!((run.bound_at("g-1"), run.names(Waiting)), (Some(60), "hopeless small".to_owned()));
}
