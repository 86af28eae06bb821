//! Elastic quotas and caps on namespaces.

use serde_json::json;
use stowage_sim::State::*;

use crate::cluster::*;

const PARENT: &str = "quota.scheduling.koordinator.sh/parent";
const EIGHT: &[u32] = &[16_000; 8];

fn team(name: &str) -> Manifest {
    whole(name, 1).namespace(&name[..1])
}

#[test]
fn what_was_lent_comes_back_and_then_things_stay_still() {
    let counted = bare_node("n").with("status/allocatable", json!({"nvidia.com/gpu": 8}));
    for (node, version) in [
        (node("n", EIGHT), "scheduling.sigs.k8s.io/v1alpha1"),
        (counted, "scheduling.x-k8s.io/v1alpha1"),
    ] {
        let quotas = ["a", "b"].map(|name| quota(name, 4, 8).with("apiVersion", version));
        let cluster = || {
            quotas.clone().into_iter().chain([
                node.clone(),
                team("b").times(8),
                team("a1").after("1m").times(3),
            ])
        };
        let first = run(cluster());
        assert_eq!(
            (first.count("b", Evicted), first.count("a", Running), first.bound_at("a1-2")),
            (3, 3, Some(60))
        );
        let then = run(cluster().chain([team("a2").after("2m").times(3)]));
        let counts = |team| [Running, Waiting, Evicted].map(|state| then.count(team, state));
        assert_eq!((counts("a"), counts("b")), ([4, 2, 0], [4, 4, 4]));
        assert_eq!(run_with("scheduling: {reclaim: false}", cluster()).names(Evicted), "");
    }
}

#[test]
fn a_contended_cluster_is_shared_by_guarantee_and_then_by_weight() {
    let rows = [
        ("a", 20, 60, 8),
        ("b", 10, 40, 15),
        ("c", 20, 50, 70),
        ("d", 10, 80, 60),
        ("e", 10, 20, 2),
    ];
    let teams = rows.into_iter().flat_map(|(name, min, max, pods)| {
        let lends = if name == "e" { "false" } else { "true" };
        [
            quota(name, min, max)
                .label("quota.scheduling.koordinator.sh/allow-lent-resource", lends),
            team(name).times(pods),
        ]
    });
    let run = run(teams.chain((0..12).map(|n| node(&format!("n{n}"), EIGHT))));
    assert_eq!(rows.map(|(name, ..)| run.count(name, Running)), [8, 15, 33, 30, 2]);
    assert_eq!(
        run.0.quotas.iter().map(|quota| quota.resources[0].runtime).collect::<Vec<_>>(),
        [8000, 15_000, 32_693, 30_307, 10_000]
    );
    assert_eq!(run.names(Evicted), "");
    run.assert_says("c-69", "quotas that do not lend");
}

#[test]
fn a_share_too_small_for_anyone_does_not_leave_the_cluster_idle() {
    let pods = [whole("a", 8).namespace("a"), whole("b", 8).namespace("b")];
    assert_eq!(
        run(pods.into_iter().chain([node("n", EIGHT), quota("a", 0, 8), quota("b", 0, 8)]))
            .names(Running),
        "a"
    );
}

#[test]
fn memory_is_charged_as_it_is_really_given() {
    let elastic = quota_of("t", json!({}), json!({"nvidia.com/gpumem": 20_000}));
    let plain = |name, cap: u32| {
        object("v1", "ResourceQuota", name)
            .namespace("t")
            .with("spec/hard", json!({"limits.nvidia.com/gpumem": cap}))
    };
    for caps in [vec![elastic], vec![plain("loose", 90_000), plain("tight", 20_000)]] {
        let pods = [
            whole("a", 2).limit("nvidia.com/gpumem", 6000),
            whole("b", 1).limit("nvidia.com/gpumem-percentage", 25),
            slice("c", 8000),
            whole("d", 1),
        ];
        let run = run(pods
            .map(|pod| pod.namespace("t"))
            .into_iter()
            .chain(caps)
            .chain([node("n", &[40_000; 4])]));
        assert_eq!(run.names(Running), "a c");
        run.assert_says("b", "has used 20,000 MiB of nvidia.com/gpumem and the pod asks for 10,000 MiB, but its cap is 20,000 MiB");
        run.assert_says("d", "asks for 40,000 MiB");
    }
}

#[test]
fn a_resource_quota_of_zero_blocks_and_cores_count_for_each_card() {
    let cap = |hard| object("v1", "ResourceQuota", "q").with("spec/hard", hard);
    assert_eq!(
        run([node("n", EIGHT), cap(json!({"limits.nvidia.com/gpumem": 0})), slice("p", 1)])
            .names(Waiting),
        "p"
    );
    let cores = |name, cards| {
        whole(name, cards).limit("nvidia.com/gpumem", 100).limit("nvidia.com/gpucores", 30)
    };
    let run = run([
        node("n", EIGHT),
        cap(json!({"limits.nvidia.com/gpucores": 100})),
        cores("a", 2),
        cores("b", 2),
        cores("c", 1),
    ]);
    assert_eq!(run.names(Waiting), "b");
}

#[test]
fn a_quota_passes_over_a_card_that_it_cannot_afford() {
    let mixed = bare_node("n").annotate(
        "hami.io/node-nvidia-register",
        "small,9,16000,100,NVIDIA A10,0,true:large,9,80000,100,NVIDIA A100-SXM4,0,true:",
    );
    for max in [json!({"nvidia.com/gpu.A100": 0}), json!({"nvidia.com/gpumem": "20Gi"})] {
        let run = run([mixed.clone(), quota_of("t", json!({}), max), team("t").times(2)]);
        assert_eq!(run.record("t-0"), "small,NVIDIA,16000,100:;");
        run.assert_says("t-1", "quota t has used");
    }
}

#[test]
fn a_parent_caps_its_children_and_a_child_takes_back_from_its_sibling() {
    let child = |name| quota(name, 2, 4).label(PARENT, "p");
    let parent = quota("p", 4, 4).label("quota.scheduling.koordinator.sh/is-parent", "true");
    let run = run([
        node("n", EIGHT),
        parent,
        child("a"),
        child("b"),
        team("b").times(4),
        team("a").after("1m").times(3),
        team("p"),
    ]);
    assert_eq!(
        [run.count("a", Running), run.count("b", Running), run.count("b", Evicted)],
        [2, 2, 2]
    );
    run.assert_says(
        "a-2",
        "quota p has used 4 of nvidia.com/gpu and the pod asks for 1, but its cap is 4",
    );
    run.assert_says("p", "it is a parent");
}

#[test]
fn a_guarantee_holds_against_priority() {
    let pushy = [team("b").priority(9).after("1m"), whole("outsider", 1).priority(9).after("1m")];
    let run = run([node("n", &[16_000]), quota("a", 1, 1), quota("b", 0, 1), team("a")]
        .into_iter()
        .chain(pushy));
    assert_eq!(run.names(Running), "a");
}

#[test]
fn priority_frees_capacity_within_a_full_quota_on_any_node() {
    let urgent = team("a-urgent").priority(9).after("1m").with("spec/nodeSelector/pool", "x");
    let run = run([
        node("m", EIGHT),
        node("n", EIGHT).label("pool", "x"),
        quota("a", 0, 2),
        team("a1"),
        team("a2"),
        urgent,
    ]);
    assert_eq!((run.names(Evicted), run.node("a-urgent")), ("a2".to_owned(), "n"));
}

#[test]
fn pods_that_cannot_be_preempted_stay_within_the_guarantee() {
    let fixed = team("a").label("quota.scheduling.koordinator.sh/preemptible", "false").times(3);
    let run = run([node("n", EIGHT), quota("a", 2, 8), fixed]);
    assert_eq!(run.names(Waiting), "a-2");
}

#[test]
fn a_pod_finds_its_quota_by_label_then_by_namespace() {
    let listing = quota("listing", 0, 0)
        .annotate("quota.scheduling.koordinator.sh/namespaces", r#"["own","guest"]"#);
    let named = |pod: Manifest, quota| pod.label("quota.scheduling.koordinator.sh/name", quota);
    let pods = [
        whole("home", 1).namespace("own"),
        whole("listed", 1).namespace("guest"),
        named(whole("named", 1).namespace("own"), "listing"),
        whole("free", 1),
    ];
    assert_eq!(
        run(pods.into_iter().chain([node("n", EIGHT), listing, quota("own", 0, 8)])).names(Running),
        "home free"
    );
}

#[test]
fn an_invalid_quota_is_reported_and_disturbs_no_other() {
    let quotas = [
        quota("a", 5, 4),
        quota("b", 0, 4).label(PARENT, "nobody"),
        quota("c", 0, 4).label(PARENT, "d"),
        quota("d", 0, 4).label(PARENT, "c"),
        quota("e", 0, 4),
    ];
    let run =
        run(quotas.into_iter().chain(["a", "b", "c", "e"].map(team)).chain([node("n", EIGHT)]));
    assert_eq!(run.names(Running), "e");
    run.assert_says("a", "its min of nvidia.com/gpu is above its max");
    run.assert_says("b", "its parent nobody does not exist");
    run.assert_says("c", "cycle");
}

#[test]
fn nobody_is_evicted_if_the_second_of_two_waiting_pods_would_take_the_capacity() {
    let cpus = |min: u32| (json!({"cpu": min}), json!({"cpu": 16}));
    let quotas =
        [("a", cpus(2)), ("b", cpus(4))].map(|(name, (min, max))| quota_of(name, min, max));
    let waits = |name| team(name).limit("cpu", 1).after("1s");
    let pods = [
        whole("a-large", 2).namespace("a").limit("cpu", 1),
        waits("b-first").priority(1),
        waits("b-second"),
        team("a-urgent").limit("cpu", 3).priority(10).after("1m"),
    ];
    let run = run(pods.into_iter().chain(quotas).chain([node("n", &EIGHT[..2])]));
    assert_eq!((run.names(Running), run.names(Evicted)), ("a-large".into(), String::new()));
    run.assert_says("a-urgent", "a pod of namespace b would then evict it in turn");
}
