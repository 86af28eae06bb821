//! Devices and pods as real clusters have them.

use serde_json::json;
use stowage_sim::State::*;

use crate::cluster::*;

const REGISTER: &str = "hami.io/node-nvidia-register";

fn with_model(model: &str) -> Manifest {
    node(&model.to_lowercase(), &[16_000])
        .annotate(REGISTER, &format!("g0,10,16000,100,NVIDIA {model},0,true:"))
}

#[test]
fn a_model_s_name_stands_for_a_longer_one_only_where_there_is_none_of_its_own() {
    let wants =
        |name, key: &str| slice(name, 1000).annotate(&format!("nvidia.com/{key}-gputype"), "h20");
    let pods = || [wants("wants", "use"), wants("avoids", "nouse")];
    let both = run([with_model("H200"), with_model("H20")].into_iter().chain(pods()));
    assert_eq!((both.node("wants"), both.node("avoids")), ("h20", "h200"));
    let later = run([with_model("H200"), with_model("H20").after("1m")].into_iter().chain(pods()));
    assert_eq!((later.node("wants"), later.node("avoids")), ("h200", "h200"));
    assert_eq!(later.bound_at("avoids"), Some(60));
}

#[test]
fn no_more_slices_are_bound_than_the_kubelet_admits() {
    let admitting = |count: u32| {
        node("n", &[16_000; 2])
            .with("status/allocatable", json!({"cpu": 8, "nvidia.com/gpu": count}))
    };
    assert_eq!(run([admitting(3), slice("p", 1000).times(5)]).count("p", Running), 3);

    // The kubelet keeps what an init container had until its pod ends.
    let limits = json!({"nvidia.com/gpu": 2, "nvidia.com/gpumem": 1});
    let init = json!([{"name": "init", "resources": {"limits": limits}}]);
    let first = slice("first", 1000).with("spec/initContainers", init);
    assert_eq!(
        run([admitting(2), first, slice("later", 1000).after("1m")]).names(Running),
        "first"
    );
}

#[test]
fn a_pod_that_the_vendor_s_plugin_would_serve_only_in_part_is_refused() {
    let run =
        run([pod("two").limit("cambricon.com/vmlu", 2).limit("cambricon.com/mlu.smlu.vcore", 25)]);
    assert_eq!(run.names(Refused), "two");
    run.assert_says("two", "serves one card of one container in a pod, and this one asks for 2");
}

#[test]
fn a_toleration_can_compare_numbers() {
    let taints = json!([{"key": "sla", "value": "950", "effect": "NoSchedule"}]);
    let tolerating = |name, operator: &str| {
        pod(name)
            .with("spec/tolerations", json!([{"key": "sla", "operator": operator, "value": "900"}]))
    };
    let run = run([
        bare_node("n").with("spec/taints", taints),
        tolerating("above", "Gt"),
        tolerating("below", "Lt"),
    ]);
    assert_eq!(run.names(Running), "above");
}

#[test]
fn a_pod_needs_a_node_that_declares_its_features() {
    let restarts = pod("restarts")
        .with("spec/containers/0/restartPolicyRules", json!([{"action": "RestartAllContainers"}]));
    let isolated = pod("isolated").with("spec/hostNetwork", true).with("spec/hostUsers", false);
    let new = bare_node("new")
        .with("status/declaredFeatures", json!(["RestartAllContainersOnContainerExits"]));
    let run = run([bare_node("an-old-one"), new, restarts, isolated]);
    assert_eq!(run.node("restarts"), "new");
    run.assert_says("isolated", "not declare the feature UserNamespacesHostNetworkSupport");
}

#[test]
fn a_pod_that_is_resized_as_a_whole_holds_the_larger_size_unless_that_is_infeasible() {
    let infeasible =
        json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);
    for (wanted, actual, conditions, is_free) in
        [(8, 60, json!([]), false), (60, 8, json!([]), false), (100, 8, infeasible, true)]
    {
        let status = json!({"resources": {"requests": {"cpu": actual}}, "allocatedResources": {"cpu": 8}, "conditions": conditions});
        let resized = pod("resized")
            .running("n", "")
            .with("spec/resources/requests/cpu", wanted)
            .with("status", status);
        assert_eq!(
            run([bare_node("n"), resized, pod("new").limit("cpu", 16)]).bound_at("new").is_some(),
            is_free
        );
    }
}

#[test]
fn a_budget_protects_only_the_pods_that_the_eviction_api_would_keep() {
    for (phase, ready, policy, is_evicted) in [
        ("Running", "True", "AlwaysAllow", false),
        ("Running", "False", "IfHealthyBudget", false),
        ("Running", "False", "AlwaysAllow", true),
        ("Pending", "False", "IfHealthyBudget", true),
    ] {
        let budget = object("policy/v1", "PodDisruptionBudget", "all").with(
            "spec",
            json!({"selector": {}, "minAvailable": 1, "unhealthyPodEvictionPolicy": policy}),
        );
        let status = json!({"phase": phase, "conditions": [{"type": "Ready", "status": ready}]});
        let crashing = pod("crashing").limit("cpu", 64).running("n", "").with("status", status);
        let run =
            run([bare_node("n"), budget, crashing, pod("urgent").limit("cpu", 1).priority(10)]);
        assert_eq!(run.bound_at("urgent").is_some(), is_evicted, "{phase} {ready} {policy}");
    }
}

#[test]
fn a_card_that_registers_more_than_a_hundred_cores_is_shared_by_slices_but_not_by_a_whole_card() {
    let scaled = || node("n", &[16_000]).annotate(REGISTER, "g0,10,16000,200,NVIDIA A10,0,true:");
    let fast = |name| slice(name, 1000).limit("nvidia.com/gpucores", 100);
    assert_eq!(run([scaled(), fast("a"), fast("b"), fast("c")]).names(Running), "a b");
    assert_eq!(run([scaled(), whole("a", 1), fast("b")]).names(Running), "a");
    assert_eq!(run([scaled(), fast("a"), whole("b", 1)]).names(Running), "a");
}
