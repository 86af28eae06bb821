//! Koordinator's GPU requests and records, on the same cards as everyone else's.

use serde_json::{Value, json};
use stowage_api::objects::{ObjectKind, QuotaApi};

use crate::harness::*;

/// A pod with these limits, all under Koordinator's domain.
fn koord(limits: Value) -> Value {
    let limits = limits.as_object().unwrap().iter();
    pod(limits.map(|(name, amount)| (format!("koordinator.sh/{name}"), amount.clone())).collect())
}

fn two_cards() -> Harness {
    Harness::new([nvidia_node(alike(2, json!({})))])
}

fn allocated(pod: Value, gpus: Value) -> Value {
    annotated(
        pod,
        json!({"scheduling.koordinator.sh/device-allocated": json!({"gpu": gpus}).to_string()}),
    )
}

#[test]
fn every_form_of_request_is_understood() {
    for (limits, cards, each) in [
        (json!({"gpu": 25}), 1, "4000,25"),
        (json!({"gpu": 200}), 2, "16000,100"),
        (json!({"gpu-memory-ratio": 50}), 1, "8000,0"),
        (json!({"gpu-memory-ratio": 50, "gpu-core": 30}), 1, "8000,30"),
        (json!({"gpu-memory-ratio": 200, "gpu-core": 200}), 2, "16000,100"),
        (json!({"gpu-memory": "8Gi", "gpu-core": 60}), 1, "8192,60"),
        (json!({"gpu.shared": 2, "gpu-memory": "8Gi", "gpu-core": 50}), 2, "4096,25"),
        (json!({"gpu.shared": 2, "gpu-memory-ratio": 150}), 2, "12000,0"),
    ] {
        let expected: String =
            (0..2).rev().take(cards).map(|card| format!("c{card},NVIDIA,{each}:")).collect();
        assert_eq!(two_cards().record(koord(limits)), expected + ";");
    }
}

#[test]
fn other_mixes_are_refused_with_the_cause() {
    for (pod, cause) in [
        (koord(json!({"gpu-core": 50})), "or one of"),
        (koord(json!({"gpu-memory": "1Gi", "gpu-memory-ratio": 5})), "or one of"),
        (koord(json!({"gpu": 50, "gpu-core": 50})), "alone"),
        (koord(json!({"gpu": 150})), "a multiple of 100"),
        (koord(json!({"gpu.shared": 3, "gpu-memory-ratio": 100})), "3 equal parts"),
        (koord(json!({"gpu.shared": 2, "gpu-memory-ratio": 300})), "at most 100"),
        (pod(json!({"koordinator.sh/gpu": 50, "nvidia.com/gpumem": 9})), "not both"),
        (pod(json!({"koordinator.sh/gpu": 50, "nvidia.com/gpu": 2})), "come to 1"),
    ] {
        two_cards().assert_rejects(pod, cause);
    }
}

#[test]
fn without_the_webhook_the_pod_is_told_the_count_that_the_kubelet_needs() {
    let message = two_cards().submit_unreviewed(koord(json!({"gpu": 200}))).unwrap_err();
    assert!(message.contains("add `nvidia.com/gpu: 2`"), "{message}");
}

#[test]
fn both_kinds_of_pod_draw_on_the_same_cards() {
    let mut harness = Harness::new([nvidia_node(alike(1, json!({})))]);
    harness.submit(koord(json!({"gpu": 75}))).unwrap();
    harness.assert_rejects(pod(json!({"nvidia.com/gpumem": 4001})), "the most free is 4,000");
}

#[test]
fn a_pod_that_koordinator_bound_holds_what_its_record_says() {
    let resources = json!({"koordinator.sh/gpu-core": 50, "koordinator.sh/gpu-memory": "8000Mi"});
    for (limits, gpu, expected) in [
        (json!({"gpu": 50}), json!({"minor": 1, "resources": resources}), [(0, 0), (8000, 50)]),
        (
            json!({"gpu": 50}),
            json!({"minor": 1, "id": "c0", "resources": resources}),
            [(8000, 50), (0, 0)],
        ),
        // A record is never believed for less than was asked.
        (json!({"gpu": 75}), json!({"minor": 0, "resources": resources}), [(12000, 75), (0, 0)]),
    ] {
        let mut harness = two_cards();
        harness.running("n", allocated(koord(limits), json!([gpu])));
        assert_eq!(
            harness.used().iter().map(|used| (used.memory, used.cores)).collect::<Vec<_>>(),
            expected
        );
        harness.submit(pod(json!({"nvidia.com/gpu": 1}))).unwrap();
    }
}

#[test]
fn a_record_that_names_no_card_of_the_node_closes_its_cards() {
    let mut harness = two_cards();
    harness.running("n", allocated(koord(json!({"gpu": 50})), json!([{"minor": 7}])));
    harness.assert_rejects(pod(json!({"nvidia.com/gpu": 1})), "without a usable allocation record");
}

#[test]
fn on_a_node_that_only_counts_its_entire_cards_are_counted() {
    let mut harness = Harness::new([node("n", json!({}), json!({"nvidia.com/gpu": 3}))]);
    harness
        .running("n", allocated(koord(json!({"gpu": 200})), json!([{"minor": 0}, {"minor": 1}])));
    harness.submit(koord(json!({"gpu": 100}))).unwrap();
    harness.assert_rejects(koord(json!({"gpu": 100})), "the most free is 0");
}

#[test]
fn a_quota_in_either_vendors_resources_counts_both_kinds_of_pod() {
    for (resource, max) in [
        ("nvidia.com/gpumem", "12000"),
        ("koordinator.sh/gpu-memory", "12000Mi"),
        ("koordinator.sh/gpu-memory-ratio", "75"),
        ("koordinator.sh/gpu", "75"),
        ("koordinator.sh/gpu-core", "75"),
    ] {
        let mut harness = two_cards();
        let quota = json!({"metadata": {"namespace": "team", "name": "team"}, "spec": {"max": {resource: max}}});
        harness.add(ObjectKind::ElasticQuota(QuotaApi::Sigs), quota);
        harness.submit(koord(json!({"gpu": 50}))).unwrap();
        harness.submit(pod(json!({"nvidia.com/gpumem": 4000, "nvidia.com/gpucores": 25}))).unwrap();
        harness.assert_rejects(koord(json!({"gpu": 1})), &format!("of {resource}"));
    }
}
