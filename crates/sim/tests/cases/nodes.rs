//! What Kubernetes itself asks of a scheduler. The live tests compare this with kube-scheduler.

use serde_json::{Value, json};
use stowage_sim::State::*;

use crate::cluster::*;

fn cpu(name: &str, amount: &str) -> Manifest {
    pod(name).limit("cpu", amount)
}

#[test]
fn a_pod_counts_at_its_peak_with_its_overhead() {
    let init = |amount, policy| json!({"restartPolicy": policy, "resources": {"requests": {"cpu": amount}}});
    let pod =
        cpu("p", "2").with("spec/initContainers", json!([init("1", "Always"), init("63", "")]));
    let run = run([bare_node("n"), pod.with("spec/overhead/cpu", "250m")]);
    assert_eq!(run.message("p"), "needs 64250m cpu; the most free is 64 (1 node)");
}

#[test]
fn other_schedulers_pods_count_even_past_the_nodes_capacity() {
    let run =
        run([bare_node("n"), cpu("old", "70").running("n", ""), cpu("p", "1"), pod("nothing")]);
    assert_eq!(run.names(Waiting), "p");
}

#[test]
fn a_host_port_is_given_once_for_each_address_and_protocol() {
    let port = |name, address, protocol| {
        pod(name).with(
            "spec/containers/0/ports",
            json!([{"hostPort": 80, "hostIP": address, "protocol": protocol}]),
        )
    };
    let pods = [
        port("a", "10.0.0.1", "TCP"),
        port("b", "10.0.0.2", "TCP"),
        port("all", "", "TCP"),
        port("udp", "", "UDP"),
    ];
    let run = run(pods.into_iter().chain([bare_node("n")]));
    assert_eq!(run.names(Waiting), "all");
    run.assert_says("all", "host port 80/TCP in use");
}

#[test]
fn gates_and_missing_features_are_named() {
    let run = run([
        bare_node("n"),
        pod("gated").with("spec/schedulingGates", json!([{"name": "example.com/budget"}])),
        pod("dra").with("spec/resourceClaims", json!([{"name": "gpu"}])),
    ]);
    assert_eq!(run.names(Waiting), "gated dra");
    run.assert_says("gated", "example.com/budget");
    run.assert_says("dra", "ResourceClaim gpu");
}

#[test]
fn higher_priority_goes_first_and_equals_keep_their_order() {
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "high").with("value", 5);
    let pods =
        [cpu("a", "30"), cpu("b", "30"), cpu("vip", "30").with("spec/priorityClassName", "high")];
    assert_eq!(run(pods.into_iter().chain([bare_node("n"), class])).names(Running), "a vip");
}

fn near(app: &str) -> Value {
    json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}})
}

#[test]
fn a_pod_is_tried_again_when_the_pod_that_its_affinity_needs_arrives() {
    let required = "spec/affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution";
    let run = run([
        bare_node("n"),
        pod("p").with(required, json!([near("db")])),
        pod("db").label("app", "db").after("1m"),
    ]);
    assert_eq!(run.bound_at("p"), Some(60));
}

#[test]
fn soft_preferences_outrank_packing() {
    let preferred = |kind: &str| {
        format!("spec/affinity/{kind}/preferredDuringSchedulingIgnoredDuringExecution")
    };
    let fuller = || node("fuller", &[16_000]);
    let place = |fuller: Manifest, pod: Manifest| {
        let old = slice("old", 1000).label("app", "db").running("fuller", "g0,NVIDIA,1000,0:;");
        let nodes = [fuller, node("emptier", &[16_000]).label("disk", "fast"), old, pod];
        run_with("scheduling: {nodePolicy: binpack}", nodes).node("p").to_owned()
    };
    let p = || slice("p", 1000).label("app", "db");
    assert_eq!(place(fuller(), p()), "fuller");

    let fast = json!([{"weight": 1, "preference": {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}}]);
    let mut spread = near("db");
    (spread["maxSkew"], spread["whenUnsatisfiable"]) = (5.into(), "ScheduleAnyway".into());
    let wishes = [
        p().with(&preferred("nodeAffinity"), fast),
        p().with(
            &preferred("podAntiAffinity"),
            json!([{"weight": 1, "podAffinityTerm": near("db")}]),
        ),
        p().with("spec/topologySpreadConstraints", json!([spread])),
    ];
    for wish in wishes {
        assert_eq!(place(fuller(), wish), "emptier");
    }
    let shy = fuller().with("spec/taints", json!([{"key": "k", "effect": "PreferNoSchedule"}]));
    assert_eq!(place(shy, p()), "emptier");
}

fn mounting(name: &str, claim: &str) -> Manifest {
    pod(name).with(
        "spec/volumes",
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]),
    )
}

#[test]
fn a_local_volume_draws_its_pod_and_is_given_once() {
    let class = object("storage.k8s.io/v1", "StorageClass", "local")
        .with("provisioner", "kubernetes.io/no-provisioner")
        .with("volumeBindingMode", "WaitForFirstConsumer");
    let on_b = json!([{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["b"]}]}]);
    let volume = object("v1", "PersistentVolume", "disk")
        .with("spec", json!({"storageClassName": "local", "capacity": {"storage": "10Gi"}}))
        .with("spec/nodeAffinity/required/nodeSelectorTerms", on_b);
    let claim =
        |name| object("v1", "PersistentVolumeClaim", name).with("spec/storageClassName", "local");
    let pods = [
        mounting("first", "one"),
        mounting("second", "two"),
        mounting("sharer", "one").after("1m"),
    ];
    let run = run([bare_node("a"), bare_node("b"), class, volume, claim("one"), claim("two")]
        .into_iter()
        .chain(pods));
    assert_eq!((run.node("first"), run.node("sharer")), ("b", "b"));
    run.assert_says("second", "2 nodes have no free volume for claim two");
}

#[test]
fn a_claim_that_is_not_in_the_input_is_assumed_with_a_warning() {
    let run = run([bare_node("n"), mounting("p", "unknown")]);
    assert_eq!(run.node("p"), "n");
    assert!(run.0.warnings[0].contains("default/unknown is not in the input"));
}

#[test]
fn a_namespace_selector_of_negations_is_read_as_kube_scheduler_reads_it() {
    let unpaid = json!({"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]});
    let term = json!({"topologyKey": "zone", "labelSelector": {}, "namespaceSelector": unpaid});
    let shy = pod("shy").with(
        "spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution",
        json!([term]),
    );
    let paying = pod("paying").namespace("paid");
    let beside = |first: &Manifest, second: &Manifest| {
        let namespace = object("v1", "Namespace", "paid").label("tier", "gold");
        let node = bare_node("n").label("zone", "a");
        run([namespace, node, first.clone().running("n", ""), second.clone()]).names(Waiting)
    };
    assert_eq!(beside(&paying, &shy), "shy");
    assert_eq!(beside(&shy, &paying), "");
}
