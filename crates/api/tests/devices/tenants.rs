//! Classes of tenants and linked zones, as MetaX's shared GPUs have them.

use serde_json::{Value, json};

use crate::harness::*;

fn metax(name: &str, zones: &[u32], policy: &str) -> Value {
    let card = |(index, zone)| {
        json!({
            "uuid": format!("c{index}"), "model": "C500", "totalDevCount": 16, "totalCompute": 100,
            "totalVRam": 65536, "healthy": true, "qosPolicy": policy, "linkZone": zone,
        })
    };
    let register = zones.iter().enumerate().map(card).collect::<Value>().to_string();
    node(name, json!({"metax-tech.com/node-gpu-devices": register}), json!({}))
}

/// A tenant of this class or sharing policy, or of neither.
fn tenant(word: &str, cores: u32) -> Value {
    let pod = pod(
        json!({"metax-tech.com/sgpu": 1, "metax-tech.com/vmemory": 4, "metax-tech.com/vcore": cores}),
    );
    match word {
        "" => pod,
        "online" | "offline" => annotated(pod, json!({"metax-tech.com/sgpu-app-class": word})),
        _ => annotated(pod, json!({"metax-tech.com/sgpu-qos-policy": word})),
    }
}

#[test]
fn who_may_join_whom() {
    for (first, second, may) in [
        ("", "", true),
        ("", "best-effort", true),
        ("", "fixed-share", false),
        ("burst-share", "burst-share", true),
        ("", "online", false),
        ("", "offline", false),
        ("offline", "", false),
        ("offline", "offline", true),
        ("offline", "online", true),
        ("online", "online", true),
        ("online", "offline", false),
    ] {
        let mut harness = Harness::new([metax("n", &[0], "")]);
        harness.submit(tenant(first, 30)).unwrap();
        assert_eq!(harness.submit(tenant(second, 30)).is_ok(), may, "{second:?} after {first:?}");
        harness.end(1);
        harness.submit(tenant(second, 30)).unwrap();
    }
}

#[test]
fn an_idle_card_takes_any_policy_and_then_goes_by_its_tenants() {
    let mut harness = Harness::new([metax("n", &[0], "fixed-share")]);
    harness.submit(tenant("burst-share", 30)).unwrap();
    harness.assert_rejects(tenant("fixed-share", 30), "cannot share with");
}

#[test]
fn an_online_pod_takes_no_cores_and_needs_none() {
    let mut harness = Harness::new([metax("n", &[0], "")]);
    harness.submit(tenant("offline", 100)).unwrap();
    harness.assert_rejects(tenant("offline", 0), "out of cores");
    assert_eq!(harness.record(tenant("online", 100)), "c0,Metax-SGPU,4096,0:;");
}

#[test]
fn an_online_pod_goes_where_it_disturbs_least_even_under_binpack() {
    let mut harness = Harness::new([metax("a", &[0], ""), metax("b", &[0], "")]);
    assert_eq!(harness.node_of(tenant("offline", 30)), "a");
    assert_eq!(harness.node_of(tenant("online", 0)), "b");
    assert_eq!(harness.node_of(tenant("online", 0)), "b");
}

#[test]
fn entire_cards_come_from_the_smallest_zone_that_is_enough() {
    for (count, expected) in [(1, "0"), (2, "2 1"), (3, "6 5 4"), (5, "6 5 4 3 2")] {
        let mut harness = Harness::new([metax("n", &[0, 1, 1, 2, 2, 2, 2], "")]);
        assert_eq!(harness.indexes(pod(json!({"metax-tech.com/sgpu": count}))), expected);
    }
}

#[test]
fn zones_choose_the_node_only_where_that_is_asked_for() {
    let nodes = || [metax("a", &[1, 2], ""), metax("b", &[1, 1], "")];
    let two = pod(json!({"metax-tech.com/sgpu": 2}));
    let asking = |wish| annotated(two.clone(), json!({"metax-tech.com/sgpu-topology-aware": wish}));
    let configured = || Harness::configured("metax: {sgpuTopologyAware: true}", nodes());
    assert_eq!(Harness::new(nodes()).node_of(two.clone()), "a");
    assert_eq!(Harness::new(nodes()).node_of(asking("true")), "b");
    assert_eq!(configured().node_of(two.clone()), "b");
    assert_eq!(configured().node_of(asking("false")), "a");
}
