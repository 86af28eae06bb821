//! The `fragmentation` policy in users' own units.

use stowage_sim::State;

use crate::cluster::*;

const FRAGMENTATION: &str = "scheduling: {nodePolicy: fragmentation, devicePolicy: fragmentation}";
const BINPACK: &str = "scheduling: {nodePolicy: binpack, devicePolicy: binpack}";

/// How many pods wait under the default policy and under `binpack`.
fn waiting(cluster: impl Fn() -> Vec<Manifest>) -> [usize; 2] {
    ["", BINPACK].map(|config| run_with(config, cluster()).count("", State::Waiting))
}

fn cpus(pod: Manifest, cpus: u32) -> Manifest {
    pod.limit("cpu", cpus)
}

#[test]
fn a_slice_leaves_alone_the_gap_that_a_common_slice_fills() {
    let cluster = || {
        vec![
            node("a", &[16_000; 2]),
            node("b", &[16_000]),
            slice("half-0", 8000).running("a", "g0,NVIDIA,8000,0:;"),
            slice("half-1", 8000).running("a", "g0,NVIDIA,8000,0:;"),
            slice("half-2", 8000).running("a", "g1,NVIDIA,8000,0:;"),
            slice("third", 5300).running("b", "g0,NVIDIA,5300,0:;"),
            slice("more-thirds", 5300).batch_of(2),
            slice("last-half", 8000).after("1s"),
        ]
    };
    assert_eq!(waiting(cluster), [0, 1]);
}

#[test]
fn a_hungry_pod_goes_where_it_strands_no_card() {
    let cluster = || {
        vec![
            node("lean", &[16_000; 4]).with("status/allocatable/cpu", 32),
            node("rich", &[16_000]),
            cpus(whole("first", 1), 8).running("lean", "g0,NVIDIA,16000,0:;"),
            cpus(whole("hungry", 1), 24),
            cpus(whole("plain", 1), 8).after("1s").batch_of(3),
        ]
    };
    assert_eq!(waiting(cluster), [0, 2]);
}

#[test]
fn a_pod_without_cards_takes_the_cpus_that_no_card_needs() {
    let counted = |name, cards: u32| {
        let allocatable =
            serde_json::json!({"cpu": 64, "memory": "256Gi", "nvidia.com/gpu": cards});
        bare_node(name).with("status/allocatable", allocatable)
    };
    let cluster = || {
        vec![
            counted("dense", 8),
            counted("sparse", 1),
            cpus(whole("first", 1), 8).running("dense", ""),
            cpus(pod("etl"), 48),
            cpus(whole("plain", 1), 8).after("1s").batch_of(8),
        ]
    };
    assert_eq!(waiting(cluster), [0, 6]);
}

#[test]
fn pods_that_run_anywhere_keep_off_the_pool_that_others_need() {
    let cluster = || {
        let picky = |name| whole(name, 1).with("spec/nodeSelector/pool", "rare");
        vec![
            node("rare", &[16_000; 4]).label("pool", "rare"),
            node("plain", &[16_000; 4]),
            picky("first"),
            whole("easy", 1).after("1s").batch_of(4),
            picky("later").after("2s").batch_of(3),
        ]
    };
    assert_eq!(waiting(cluster), [0, 3]);
}

#[test]
fn the_pool_that_is_spared_follows_the_demand_as_it_moves() {
    let wave =
        |name: &str, pool: &str| whole(name, 1).with("spec/nodeSelector/pool", pool).lasts("1s");
    let pools = ["east", "west"].map(|pool| node(pool, &[16_000; 8]).label("pool", pool));
    let easy = |name| whole(name, 1).lasts("1s");
    // The second demand is the smaller, so only forgetting the first lets it win.
    let first = [wave("first", "east").batch_of(4000), easy("before").after("10m")];
    let second = (0..6).map(|n| {
        wave(&format!("second{n}"), "west").after(&format!("{}m", 20 + 2 * n)).batch_of(500)
    });
    let run = run(pools.into_iter().chain(first).chain(second).chain([easy("after").after("1h")]));
    assert_eq!([run.node("before"), run.node("after")], ["west", "east"]);
}

#[test]
fn running_pods_teach_a_new_scheduler_which_cards_are_scarce() {
    let by_pool: fn(Manifest) -> Manifest = |pod| pod.with("spec/nodeSelector/pool", "rare");
    for picky in [by_pool, |pod| pod.annotate("nvidia.com/use-gputype", "H100")] {
        let cards: String = (0..4).map(|n| format!("g{n},30,16000,100,H100,0,true:")).collect();
        let rare = bare_node("rare").annotate("hami.io/node-nvidia-register", &cards);
        let run = run([
            rare.label("pool", "rare"),
            node("plain", &[16_000; 4]),
            picky(whole("old", 1)).running("rare", "g0,NVIDIA,16000,100:;"),
            whole("easy", 1),
        ]);
        assert_eq!(run.node("easy"), "plain");
    }
}

#[test]
fn small_slices_keep_off_the_only_cards_that_hold_the_large_ones() {
    let cluster = || {
        vec![
            node("large", &[80_000; 2]),
            node("small", &[24_000; 4]),
            slice("running", 40_000).running("large", "g0,NVIDIA,40000,0:;"),
            slice("little", 12_000).batch_of(6),
            slice("big", 40_000).after("1s").batch_of(3),
        ]
    };
    assert_eq!(waiting(cluster), [0, 2]);
}

#[test]
fn idle_nodes_stay_whole_before_any_large_pod_was_seen() {
    let nodes = ["a", "b", "c"].map(|name| node(name, &[16_000; 4]));
    let pods = [cpus(whole("one", 1), 8).batch_of(3), slice("part", 4000).batch_of(4)];
    let run = run_with(FRAGMENTATION, nodes.into_iter().chain(pods));
    assert!(run.0.pods.iter().all(|pod| pod.node.as_deref() == Some("a")));
}

#[test]
fn a_cluster_without_cards_is_packed_by_cpu_and_memory() {
    let busy = cpus(pod("busy"), 8).running("b", "");
    let run = run_with(FRAGMENTATION, [bare_node("a"), bare_node("b"), busy, cpus(pod("p"), 8)]);
    assert_eq!(run.node("p"), "b");
}
