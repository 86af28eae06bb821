//! Rules about which cards go together, and which node suits them best.

use serde_json::{Value, json};

use crate::harness::*;

fn ask(resource: &str, count: u32) -> Value {
    pod(json!({resource: count}))
}

fn spread(pod: Value) -> Value {
    annotated(pod, json!({"hami.io/node-scheduler-policy": "spread"}))
}

/// Cards whose links are strong within each class of their indexes modulo `classes`.
fn linked(count: usize, classes: usize) -> Harness {
    let row = |one: usize| {
        let score =
            |other| (format!("c{other}"), if one % classes == other % classes { 600 } else { 20 });
        json!({"uuid": format!("c{one}"), "score": (0..count).map(score).collect::<Value>()})
    };
    let mut node = nvidia_node(alike(count, json!({})));
    node["metadata"]["annotations"]["hami.io/node-nvidia-score"] =
        json!((0..count).map(row).collect::<Value>().to_string());
    Harness::new([node])
}

fn topology_aware(count: u32) -> Value {
    annotated(
        ask("nvidia.com/gpu", count),
        json!({"hami.io/gpu-scheduler-policy": "topology-aware"}),
    )
}

#[test]
fn links_count_by_default_and_under_the_topology_aware_policy() {
    let binpack = json!({"hami.io/gpu-scheduler-policy": "binpack"});
    assert_eq!(linked(8, 2).indexes(annotated(ask("nvidia.com/gpu", 4), binpack)), "7 6 5 4");
    assert_eq!(linked(8, 2).indexes(ask("nvidia.com/gpu", 4)), "7 5 3 1");
    assert_eq!(linked(8, 2).indexes(topology_aware(4)), "7 5 3 1");
}

#[test]
fn the_best_connected_of_very_many_cards_are_found_without_trying_every_set() {
    let expected: Vec<_> = (0..64).rev().step_by(2).map(|index: u32| index.to_string()).collect();
    assert_eq!(linked(64, 2).indexes(topology_aware(32)), expected.join(" "));
}

#[test]
fn unreadable_links_leave_the_cards_usable() {
    let mut node = nvidia_node(alike(2, json!({})));
    node["metadata"]["annotations"]["hami.io/node-nvidia-score"] = json!("{");
    let (_, warnings) = translator("").node(&serde_json::from_value(node.clone()).unwrap());
    assert!(warnings[0].starts_with("hami.io/node-nvidia-score cannot be read"));
    assert_eq!(Harness::new([node]).indexes(topology_aware(1)), "1");
}

fn ascend(name: &str, chip: &str, networks: &[u32]) -> Value {
    let register =
        cards(networks.iter().map(|id| json!({"devmem": 65536, "custominfo": {"NetworkID": id}})));
    node(name, json!({format!("hami.io/node-register-{chip}"): register}), json!({}))
}

#[test]
fn several_cards_come_from_one_network_under_either_node_policy() {
    let three = ask("huawei.com/Ascend910B3", 3);
    assert_eq!(
        Harness::new([ascend("n", "Ascend910B3", &[0, 0, 0, 1, 1])]).indexes(three.clone()),
        "2 1 0"
    );
    for pod in [three.clone(), spread(three)] {
        let nodes =
            [ascend("a", "Ascend910B3", &[0, 0, 1, 1]), ascend("b", "Ascend910B3", &[0, 0, 0, 1])];
        assert_eq!(Harness::new(nodes).node_of(pod), "b");
    }
}

#[test]
fn cards_in_modules_are_given_out_only_as_entire_modules() {
    let mut harness = Harness::new([ascend("n", "Ascend910C", &[0; 6])]);
    let without = |ids, count| {
        annotated(
            ask("huawei.com/Ascend910C", count),
            json!({"hami.io/no-use-Ascend910C-uuid": ids}),
        )
    };
    harness.assert_rejects(without("c5,c2", 4), "not in a group that can work together");
    assert_eq!(harness.indexes(without("c5", 1)), "3 2");
    let message = harness.submit_unreviewed(without("", 1)).unwrap_err();
    assert!(message.contains("use `huawei.com/Ascend910C: 2`"), "{message}");
}

#[test]
fn dies_of_one_board_go_together_and_mutex_wants_the_board() {
    let vastai = |strategy: &str| {
        let dies = ["a", "a", "b", "c"].map(
            |board| json!({"count": 1, "custominfo": {"AIC": board, "DeviceStrategy": strategy}}),
        );
        Harness::new([node("n", json!({"hami.io/node-va-register": cards(dies)}), json!({}))])
    };
    assert_eq!(vastai("die").indexes(ask("vastaitech.com/va", 2)), "1 0");
    assert_eq!(vastai("card").indexes(ask("vastaitech.com/va", 2)), "3 2");

    let on = |id, policy| {
        annotated(
            ask("vastaitech.com/va", 1),
            json!({"vastaitech.com/use-gpuuuid": id, "hami.io/gpu-scheduler-policy": policy}),
        )
    };
    let mut harness = vastai("die");
    harness.submit(on("c0", "spread")).unwrap();
    harness.assert_rejects(on("c1", "mutex"), "needs one to itself");
    harness.submit(on("c1", "spread")).unwrap();
}

fn kunlun(name: &str) -> Value {
    node(name, json!({}), json!({"kunlunxin.com/xpu": 8}))
}

fn occupy(harness: &mut Harness, node: &str, busy: &str) {
    for index in busy.chars() {
        let record = json!({"hami.io/kunlun-allocated": format!("{node}-kunlun-{index},kunlun,98304,100:;")});
        harness.running(node, annotated(ask("kunlunxin.com/xpu", 1), record));
    }
}

#[test]
fn wings_are_filled_tightly_and_then_crossed_in_opposite_pairs() {
    for (busy, count, expected) in [
        ("", 8, Some("0 1 2 3 4 5 6 7")),
        ("", 3, None),
        ("014", 1, Some("5")),
        ("012", 1, Some("3")),
        ("045", 2, Some("6 7")),
        ("023467", 2, Some("1 5")),
        ("023457", 2, None),
        ("0", 4, Some("4 5 6 7")),
        ("1357", 4, Some("0 2 4 6")),
        ("26", 4, Some("0 1 4 5")),
        ("0167", 4, None),
    ] {
        let mut harness = Harness::new([kunlun("n")]);
        occupy(&mut harness, "n", busy);
        match expected {
            Some(indexes) => {
                assert_eq!(harness.indexes(ask("kunlunxin.com/xpu", count)), indexes, "{busy}")
            }
            None => harness.assert_rejects(ask("kunlunxin.com/xpu", count), "not in a group"),
        }
    }
}

#[test]
fn the_node_whose_wings_suit_the_pod_wins_under_either_policy() {
    for pod in [ask("kunlunxin.com/xpu", 2), spread(ask("kunlunxin.com/xpu", 2))] {
        let mut harness = Harness::new(["a", "b", "c"].map(kunlun));
        occupy(&mut harness, "b", "0");
        occupy(&mut harness, "c", "0123");
        assert_eq!(harness.node_of(pod), "b");
    }
}

#[test]
fn a_card_is_cut_into_equal_parts_only() {
    let register = alike(2, json!({"devmem": 98304, "count": 4}));
    let mut harness =
        Harness::new([node("n", json!({"hami.io/node-register-xpu": register}), json!({}))]);
    let part = |memory| pod(json!({"kunlunxin.com/vxpu": 1, "kunlunxin.com/vxpu-memory": memory}));
    assert_eq!(harness.record(part(100)), "c0,XPU,24576,25:;");
    assert_eq!(harness.record(part(30_000)), "c1,XPU,49152,50:;");
    assert_eq!(harness.record(part(49_152)), "c1,XPU,49152,50:;");
    harness.assert_rejects(part(30_000), "tenants that it cannot share with");
}

#[test]
fn several_neuron_devices_are_a_run_that_the_instance_type_allows() {
    let neuron = |instance: &str| {
        let mut node = node(
            "n",
            json!({}),
            json!({"aws.amazon.com/neuron": 8, "aws.amazon.com/neuroncore": 16}),
        );
        node["metadata"]["labels"] = json!({"node.kubernetes.io/instance-type": instance});
        Harness::new([node])
    };
    let run = |count| {
        annotated(
            ask("aws.amazon.com/neuron", count),
            json!({"aws.amazon.com/nouse-neuron-uuid": "n-AWSNeuron-1"}),
        )
    };
    assert_eq!(neuron("Inf2.48xlarge").indexes(run(3)), "2 3 4");
    assert_eq!(neuron("trn1.32xlarge").indexes(run(4)), "4 5 6 7");
    neuron("trn1.32xlarge").assert_rejects(run(2), "not in a group");
}

#[test]
fn binpack_takes_the_least_loss_and_spread_the_best_score() {
    let rated = |name, loss: u32, score: u32| {
        let tables = json!({
            "metax-tech.com/gpu.topology.losses": json!({"2": loss}).to_string(),
            "metax-tech.com/gpu.topology.scores": json!({"2": score}).to_string(),
        });
        node(name, tables, json!({"metax-tech.com/gpu": 4}))
    };
    let nodes = || {
        [
            node("a", json!({}), json!({"metax-tech.com/gpu": 4})),
            rated("b", 200, 300),
            rated("c", 100, 200),
        ]
    };
    assert_eq!(Harness::new(nodes()).node_of(ask("metax-tech.com/gpu", 2)), "c");
    assert_eq!(Harness::new(nodes()).node_of(spread(ask("metax-tech.com/gpu", 2))), "b");
}
