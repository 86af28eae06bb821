//! A limit limits: one that cannot be read or enforced keeps its pods waiting, and says why.

use serde_json::{Value, json};
use stowage_api::keys::QUOTA;
use stowage_api::wording::quota_problem;
use stowage_sim::State::*;

use crate::cluster::*;

fn cap(max: Value) -> Manifest {
    quota_of("default", json!({}), max)
}

fn four_cards() -> Manifest {
    node("n", &[16_000; 4])
}

fn problem(run: &Run, quota: &str) -> String {
    run.quota(quota).problem.as_ref().map(quota_problem).unwrap_or_default()
}

#[test]
fn a_misspelt_cap_holds_back_the_pods_that_it_was_meant_for() {
    for (written, meant) in [
        ("requests.nvidia.com/gpu", "nvidia.com/gpu"),
        ("nvidia.com/gpus", "nvidia.com/gpu"),
        ("nvidia.com/GPU", "nvidia.com/gpu"),
        ("nvidia.com/gpu.A1O", "nvidia.com/gpu.A10"),
    ] {
        let run = run([four_cards(), cap(json!({written: 1})), whole("card", 2), pod("plain")]);
        assert_eq!(run.names(Running), "plain");
        run.assert_says("card", &format!("did you mean {meant}?"));
    }
}

#[test]
fn a_cap_on_what_the_cluster_lacks_just_now_is_reported_and_stops_nobody() {
    let run = run([four_cards(), cap(json!({"nvidia.com/gpu.H200": 1})), whole("p", 2)]);
    assert_eq!(run.names(Running), "p");
    assert_eq!(problem(&run, "default"), "no node has nvidia.com/gpu.H200");
}

#[test]
fn guarantees_beyond_the_cluster_are_reported() {
    assert_eq!(problem(&run([four_cards(), quota("a", 2, 4), quota("b", 2, 4)]), "a"), "");
    let run = run([four_cards(), quota("a", 2, 4), quota("b", 3, 4)]);
    let expected = "the quotas' mins of nvidia.com/gpu add up to 5, and the cluster has 4";
    assert_eq!([problem(&run, "a"), problem(&run, "b")], [expected; 2]);
}

#[test]
fn a_malformed_list_or_a_namesake_lifts_no_cap() {
    const NAMESPACES: &str = "quota.scheduling.koordinator.sh/namespaces";
    for list in [r#"["default""#, "default", "[x, default]", "['Default']"] {
        let run = run([four_cards(), quota("q", 1, 1).annotate(NAMESPACES, list), whole("p", 4)]);
        run.assert_says("p", "quota q cannot be used");
    }
    let [theirs, own] =
        [("a", 4), ("default", 1)].map(|(at, max)| quota("q", 0, max).namespace(at));
    let run = run([four_cards(), theirs, own, whole("p", 4).label(QUOTA, "q")]);
    run.assert_says("p", "another quota has the same name");
}

#[test]
fn koordinators_default_quota_caps_the_pods_that_have_no_other() {
    let max = json!({"nvidia.com/gpu": 1, "cpu": "1844674407370955161"});
    let default = quota_of("koordinator-default-quota", json!({}), max).namespace("koordinator");
    let own = whole("own", 2).namespace("a");
    let run =
        run([four_cards(), default, quota("a", 0, 2), own, whole("p", 1).limit("cpu", 1).times(2)]);
    assert_eq!(run.names(Running), "own p-0");
    run.assert_says("p-1", "koordinator-default-quota has used 1");
}

#[test]
fn cards_that_are_only_counted_are_charged_by_their_node_s_labels_or_not_given() {
    let counted = bare_node("n").with("status/allocatable", json!({"nvidia.com/gpu": 8}));
    let labelled = counted.clone().label("nvidia.com/gpu.memory", "40000");
    let labelled = labelled.label("nvidia.com/gpu.product", "NVIDIA-A100-SXM4-40GB");
    for max in [json!({"nvidia.com/gpumem": 80_000}), json!({"nvidia.com/gpu.A100": 2})] {
        let pods = || whole("p", 1).times(3);
        assert_eq!(run([labelled.clone(), cap(max.clone()), pods()]).count("p", Running), 2);
        run([counted.clone(), cap(max), pods()]).assert_says("p-0", "only counts its cards");
    }
    let other_model = run([labelled, cap(json!({"nvidia.com/gpu.A10": 0})), whole("p", 8)]);
    assert_eq!(other_model.names(Running), "p");
}

#[test]
fn a_resource_that_is_named_like_a_model_is_capped_too() {
    const SHARED: &str = "nvidia.com/gpu.shared";
    let node = bare_node("n").with("status/allocatable", json!({SHARED: 4}));
    let run = run([node, cap(json!({SHARED: 2})), pod("p").limit(SHARED, 1).times(4)]);
    assert_eq!((run.count("p", Running), run.used("default")), (2, 2000));
}

fn resource_quota(spec: Value) -> Manifest {
    object("v1", "ResourceQuota", "r").with("spec", spec)
}

#[test]
fn a_slice_must_state_the_cores_that_are_capped() {
    for limit in [
        cap(json!({"nvidia.com/gpucores": 30})),
        resource_quota(json!({"hard": {"limits.nvidia.com/gpucores": 30}})),
    ] {
        let stated = slice("stated", 1000).limit("nvidia.com/gpucores", 30);
        let run = run([four_cards(), limit, slice("silent", 1000), stated]);
        assert_eq!(run.names(Running), "stated");
        run.assert_says("silent", "asks for no cores");
    }
}

#[test]
fn a_resource_quota_covers_the_pods_in_its_scopes_and_no_others() {
    let class = |operator: &str| {
        let expression =
            json!({"scopeName": "PriorityClass", "operator": operator, "values": ["batch"]});
        json!({"scopeSelector": {"matchExpressions": [expression]}})
    };
    for (mut spec, running) in [
        (class("In"), "plain timed sized"),
        (class("NotIn"), "batch"),
        (json!({"scopes": ["Terminating"]}), "plain batch sized"),
        (json!({"scopes": ["NotTerminating", "BestEffort"]}), "timed sized"),
        (json!({"scopes": ["NotBestEffort"]}), "plain batch timed"),
    ] {
        spec["hard"] = json!({"limits.nvidia.com/gpumem": 1});
        let run = run([
            four_cards(),
            object("scheduling.k8s.io/v1", "PriorityClass", "batch").with("value", 0),
            resource_quota(spec),
            slice("plain", 1000),
            slice("batch", 1000).with("spec/priorityClassName", "batch"),
            slice("timed", 1000).with("spec/activeDeadlineSeconds", 9),
            slice("sized", 1000).limit("cpu", 1),
        ]);
        assert_eq!(run.names(Running), running);
    }
}
