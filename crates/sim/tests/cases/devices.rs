//! Slices, whole cards and records.

use serde_json::json;
use stowage_sim::State::*;

use crate::cluster::*;

#[test]
fn slices_add_up_exactly() {
    let run = run([
        node("n", &[23_028]),
        slice("p", 1000).times(25),
        slice("over", 29),
        slice("last", 28),
    ]);
    assert_eq!(run.names(Waiting), "p-23 p-24 over");
}

#[test]
fn a_pod_that_is_shutting_down_still_holds_its_slice() {
    let old = slice("a", 12_000).running("n", "g0,NVIDIA,12000,0:;").lasts("10m");
    let old = old.with("metadata/deletionTimestamp", "2026-01-01T00:00:00Z");
    assert_eq!(run([node("n", &[16_000]), old, slice("b", 8000)]).bound_at("b"), Some(600));
}

#[test]
fn a_pod_that_is_over_holds_nothing() {
    for phase in ["Succeeded", "Failed"] {
        let old = whole("a", 1).running("n", "g0,NVIDIA,16000,100:;").with("status/phase", phase);
        let run = run([node("n", &[16_000]), old, whole("b", 1)]);
        assert_eq!((run.pod("a").state, run.bound_at("b")), (Finished, Some(0)));
    }
}

fn with_init(name: &str, sidecar: bool) -> Manifest {
    let limits = |mib: u32| json!({"limits": {"nvidia.com/gpu": 1, "nvidia.com/gpumem": mib}});
    let sidecar =
        sidecar.then(|| json!({"name": "s", "restartPolicy": "Always", "resources": limits(2000)}));
    let inits = ["i", "j", "k"].map(|name| json!({"name": name, "resources": limits(9000)}));
    slice(name, 4000)
        .with("spec/initContainers", sidecar.into_iter().chain(inits).collect::<Vec<_>>())
}

#[test]
fn init_containers_count_one_at_a_time_and_sidecars_throughout() {
    for (sidecar, peak, lasting) in [(false, 9000, 4000), (true, 11_000, 6000)] {
        assert_eq!(run([node("n", &[peak - 1]), with_init("a", sidecar)]).names(Waiting), "a");
        let ended = run([
            node("n", &[peak]),
            with_init("a", sidecar),
            slice("over", peak - lasting + 1),
            slice("b", peak - lasting),
        ]);
        assert_eq!(ended.names(Running), "a b");

        let starting = with_init("a", sidecar).running("n", ended.record("a"));
        let run = run([
            node("n", &[16_000]),
            starting,
            slice("over", 16_001 - peak),
            slice("b", 16_000 - peak),
        ]);
        assert_eq!(run.names(Running), "a b");
    }
}

#[test]
fn a_memory_request_is_never_misread() {
    let asking = |memory: &str| run([node("n", &[20_000]), slice("p", memory)]);
    for (memory, mib) in
        [("16384", 16_384), ("16Gi", 16_384), ("16.0Gi", 16_384), ("3k", 3000), ("1536Mi", 1536)]
    {
        assert_eq!(asking(memory).record("p"), format!("g0,NVIDIA,{mib},0:;"));
    }
    asking("24Gi").assert_says("p", "needs 24,576 MiB on one card; the most free is 20,000");
    asking("4294967296").assert_says("p", "4,294,967,296 MiB");
    asking("-5").assert_says("p", "-5 is negative");
    asking("lots").assert_says("p", "\"lots\" is not a quantity");
    let too_much =
        run([node("n", &[20_000]), whole("p", 1).limit("nvidia.com/gpumem-percentage", 150)]);
    assert_eq!(too_much.names(Refused), "p");
    too_much.assert_says("p", "150");
}

#[test]
fn rejections_are_summed_over_nodes_with_the_best_figure() {
    let tainted = |name| {
        node(name, &[40_000]).with("spec/taints", json!([{"key": "k", "effect": "NoSchedule"}]))
    };
    let nodes = [
        node("a", &[4000, 6000]),
        node("b", &[5000]),
        node("c", &[1000]),
        tainted("d"),
        tainted("e"),
    ];
    assert_eq!(
        run(nodes.into_iter().chain([slice("p", 10_000)])).message("p"),
        "needs 10,000 MiB on one card; the most free is 6,000 (3 nodes); 2 nodes have an untolerated taint (k)"
    );
}

#[test]
fn a_pod_that_wants_a_model_the_cluster_lacks_names_it() {
    let run = run([node("n", &[16_000]), whole("p", 1).annotate("nvidia.com/use-gputype", "H100")]);
    assert_eq!(run.message("p"), "1 node has no NVIDIA card of a model that it accepts (H100)");
}

#[test]
fn an_earlier_container_gives_way_so_that_a_later_one_fits() {
    let container = |name, mib| json!({"name": name, "resources": {"limits": {"nvidia.com/gpu": 1, "nvidia.com/gpumem": mib}}});
    let pod = pod("p")
        .with("spec/containers", json!([container("small", 4000), container("large", 16_000)]));
    assert_eq!(
        run([node("n", &[5000, 16_000]), pod]).record("p"),
        "g0,NVIDIA,4000,0:;g1,NVIDIA,16000,0:;"
    );
}

#[test]
fn a_pod_may_choose_its_own_policies() {
    let cluster = || {
        [
            node("a", &[16_000, 16_000]),
            node("b", &[16_000]),
            slice("old", 1000).running("a", "g0,NVIDIA,1000,0:;"),
        ]
    };
    let place = |pod: Manifest| {
        let run = run(cluster().into_iter().chain([pod]));
        format!("{} {}", run.node("p"), &run.record("p")[..2])
    };
    let packed = "scheduling: {nodePolicy: binpack, devicePolicy: binpack}";
    assert_eq!(
        run_with(packed, cluster().into_iter().chain([slice("p", 1)])).record("p"),
        "g0,NVIDIA,1,0:;"
    );
    let own = |node, card| {
        slice("p", 1)
            .annotate("hami.io/node-scheduler-policy", node)
            .annotate("hami.io/gpu-scheduler-policy", card)
    };
    assert_eq!(place(own("binpack", "spread")), "a g1");
    assert_eq!(place(own("binpack", "binpack")), "a g0");
    assert_eq!(place(own("spread", "binpack")), "b g0");
}

#[test]
fn a_node_that_only_counts_its_cards_takes_whole_ones_and_refuses_slices() {
    let counted = bare_node("n").with("status/allocatable", json!({"nvidia.com/gpu": 3}));
    let run = run([
        counted,
        whole("other", 1).running("n", ""),
        slice("part", 1000),
        whole("p", 1).times(3),
    ]);
    assert_eq!(run.names(Waiting), "part p-2");
    assert_eq!(run.record("p-0"), "none");
    run.assert_says("part", "only whole nvidia.com/gpu by count");
    run.assert_says("p-2", "needs 1 nvidia.com/gpu; the most free is 0");
}

#[test]
fn a_device_pod_without_a_usable_record_closes_its_node_until_it_ends() {
    for record in ["", "g0,NVIDIA,lots,0:;", "elsewhere,NVIDIA,1000,0:;"] {
        let stranger = slice("stranger", 1000).running("n", record);
        let run_past =
            |stranger| run([node("n", &[16_000, 16_000]), stranger, slice("p", 1), pod("cpu")]);
        let blocked = run_past(stranger.clone());
        blocked
            .assert_says("p", "pod default/stranger uses some without a usable allocation record");
        assert_eq!(blocked.node("cpu"), "n");
        assert_eq!(run_past(stranger.lasts("1m")).bound_at("p"), Some(60));
    }
}

#[test]
fn a_record_is_never_believed_for_less_than_the_request() {
    let forger = slice("forger", 12_000).running("n", "g0,NVIDIA,1,0:;");
    run([node("n", &[16_000]), forger, slice("p", 8000)])
        .assert_says("p", "the most free is 4,000");
}

#[test]
fn slices_on_a_node_that_lost_its_list_of_cards_do_not_pass_for_whole_devices() {
    let unlisted = bare_node("n").with("status/allocatable", json!({"nvidia.com/gpu": 10}));
    let run = run([unlisted, slice("old", 1000).running("n", "g0,NVIDIA,1000,0:;"), whole("p", 1)]);
    assert_eq!(run.names(Waiting), "p");
}

#[test]
fn a_broken_list_of_cards_affects_that_node_alone() {
    let broken =
        bare_node("bad").annotate("hami.io/node-nvidia-register", "g0,10,big,100,NVIDIA,0,true:");
    let run = run([broken, node("good", &[16_000]), whole("p", 1).times(2)]);
    assert_eq!(run.node("p-0"), "good");
    run.assert_says("p-1", "the memory \"big\" is not a number");
    assert!(run.0.warnings[0].starts_with("node bad: hami.io/node-nvidia-register cannot be read"));
}

#[test]
fn a_record_that_an_unbound_pod_brings_along_means_nothing() {
    let run = run([
        node("n", &[16_000]),
        pod("cpu").annotate(RECORD, "g0,NVIDIA,16000,100:;"),
        whole("p", 1),
    ]);
    assert_eq!((run.record("cpu"), run.node("p")), ("", "n"));
}
