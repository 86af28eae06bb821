//! Binding and provisioning volumes, beside the real volume controller.

use serde_json::{Value, json};
use stowage_lab::*;

use crate::cluster::*;

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
const DRIVER: &str = "disks.example.com";

/// Three nodes of one card, the volume controllers and a storage class called `class`.
fn cluster_with_class(provisioner: &str, mode: &str) -> (Cluster, Process) {
    let cluster = Cluster::with_nodes(["n1", "n2", "n3"].map(|name| node(name).cards(1, 16_000)));
    cluster.api.create(json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "class"},
        "provisioner": provisioner, "volumeBindingMode": mode,
    }));
    let controllers = ["persistentvolume-binder-controller", "ephemeral-volume-controller"];
    let controllers = cluster.plane.controller_manager(&controllers);
    (cluster, controllers)
}

fn volume(name: &str, node: &str, size: &str) -> Value {
    let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
        "spec": {
            "storageClassName": "class", "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": size}, "csi": {"driver": DRIVER, "volumeHandle": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        },
    })
}

fn claim_spec() -> Value {
    json!({
        "storageClassName": "class", "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "10Gi"}},
    })
}

fn claim(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": "default"}, "spec": claim_spec(),
    })
}

fn claim_path(name: &str) -> String {
    format!("/api/v1/namespaces/default/persistentvolumeclaims/{name}")
}

/// A pod of one card that mounts the claim of its own name.
fn pod_with_claim(name: &str) -> PodBuilder {
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": name}});
    pod(name, Ask::cards(1)).spec(json!({"volumes": [volume]}))
}

#[track_caller]
fn await_selected_node(cluster: &Cluster, claim: &str) -> String {
    let mut selected = None;
    eventually("a node is selected for the claim", || {
        let claim = cluster.api.find(&claim_path(claim)).unwrap_or_default();
        selected = claim.annotation(SELECTED_NODE).map(str::to_owned);
        selected.is_some()
    });
    selected.unwrap()
}

/// Does what an external provisioner does for a claim.
fn provision(cluster: &Cluster, claim: &str, node: &str) {
    let uid = cluster.api.get(&claim_path(claim)).uid().to_owned();
    let mut volume = volume(claim, node, "10Gi");
    volume["spec"]["claimRef"] = json!({"namespace": "default", "name": claim, "uid": uid});
    cluster.api.create(volume);
}

#[test]
fn each_claim_is_bound_to_a_volume_of_its_own_on_its_pods_node() {
    let (cluster, _controllers) = cluster_with_class(NO_PROVISIONER, "WaitForFirstConsumer");
    cluster.api.create_all([
        volume("small", "n1", "1Gi"),
        volume("n2", "n2", "10Gi"),
        volume("n2-wasteful", "n2", "100Gi"),
        volume("n3", "n3", "10Gi"),
    ]);
    eventually("the volumes are available", || {
        cluster.api.list("/api/v1/persistentvolumes").iter().all(|it| it.phase() == "Available")
    });
    cluster.api.create_all(["a", "b", "c"].map(claim));
    let _scheduler = cluster.scheduler();
    cluster.api.create_all(["a", "b", "c"].map(pod_with_claim));
    cluster.await_counts(2, 1);

    cluster.api.create(volume("n1", "n1", "10Gi"));
    cluster.await_counts(3, 0);
    for pod in cluster.api.pods() {
        let claim = cluster.api.get(&claim_path(pod.name()));
        assert_eq!(Some(claim.text("/spec/volumeName")), pod.node());
    }
    cluster.assert_sound();
}

#[test]
fn two_pods_in_a_burst_do_not_take_the_same_volume() {
    let (cluster, _controllers) = cluster_with_class(NO_PROVISIONER, "WaitForFirstConsumer");
    cluster.api.create(volume("only", "n1", "10Gi"));
    let names = ["a", "b", "c", "d"];
    cluster.api.create_all(names.map(claim));
    let no_card = json!({"containers": [{"name": "main", "image": "localhost/none"}]});
    cluster.api.create_all(names.map(|name| pod_with_claim(name).spec(no_card.clone())));
    let _scheduler = cluster.scheduler();

    cluster.await_counts(1, 3);
    let volume = cluster.api.get("/api/v1/persistentvolumes/only");
    assert_eq!(cluster.api.pod(volume.text("/spec/claimRef/name")).node(), Some("n1"));
}

#[test]
fn pod_is_bound_only_once_its_volume_has_been_provisioned() {
    let (cluster, _controllers) = cluster_with_class(DRIVER, "WaitForFirstConsumer");
    let _scheduler = cluster.scheduler();
    cluster.api.create(claim("a"));
    cluster.api.create(pod_with_claim("a"));
    let selected = await_selected_node(&cluster, "a");

    // Meanwhile its card is kept, and its node is not locked.
    cluster.submit_waiting(only_on(&selected, pod("rival", Ask::cards(1))));
    cluster.assert_stays_unbound("a");
    assert_eq!(cluster.lock(&selected), None);

    provision(&cluster, "a", &selected);
    assert_eq!(cluster.await_running("a").node(), Some(selected.as_str()));
    cluster.assert_sound();
}

#[test]
fn provisioning_that_fails_is_tried_again_on_another_node() {
    let (cluster, _controllers) = cluster_with_class(DRIVER, "WaitForFirstConsumer");
    let _scheduler = cluster.scheduler();
    cluster.api.create(claim("a"));
    cluster.api.create(pod_with_claim("a"));
    let refused = await_selected_node(&cluster, "a");

    // This is how a provisioner hands the choice back.
    cluster.api.annotate(&claim_path("a"), SELECTED_NODE, None);
    let selected = await_selected_node(&cluster, "a");
    assert_ne!(selected, refused);
    provision(&cluster, "a", &selected);
    assert_eq!(cluster.await_running("a").node(), Some(selected.as_str()));
    cluster.assert_sound();
}

#[test]
fn gang_that_shares_a_new_claim_starts_on_several_nodes() {
    let (cluster, _controllers) = cluster_with_class(DRIVER, "WaitForFirstConsumer");
    let _scheduler = cluster.scheduler();
    let mut shared = claim("data");
    shared["spec"]["accessModes"] = json!(["ReadWriteMany"]);
    cluster.api.create(shared);
    let mount = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    cluster.api.create_all(["a", "b"].map(|name| {
        pod(name, Ask::cards(1))
            .spec(json!({"volumes": [mount]}))
            .annotation("gang.scheduling.koordinator.sh/name", "pair")
            .annotation("gang.scheduling.koordinator.sh/min-available", "2")
    }));
    await_selected_node(&cluster, "data");

    let uid = cluster.api.get(&claim_path("data")).uid().to_owned();
    let mut volume = volume("data", "", "10Gi");
    (volume["spec"]["accessModes"], volume["spec"]["nodeAffinity"]) =
        (json!(["ReadWriteMany"]), Value::Null);
    volume["spec"]["claimRef"] = json!({"namespace": "default", "name": "data", "uid": uid});
    cluster.api.create(volume);
    assert_ne!(cluster.await_running("a").node(), cluster.await_running("b").node());
    cluster.assert_sound();
}

#[test]
fn restarted_scheduler_keeps_to_the_node_selected_for_a_claim() {
    let (cluster, _controllers) = cluster_with_class(DRIVER, "WaitForFirstConsumer");
    cluster.api.create(claim("a"));
    cluster.api.annotate(&claim_path("a"), SELECTED_NODE, Some("n2"));
    cluster.api.create(pod_with_claim("a"));
    let _scheduler = cluster.scheduler();

    cluster.assert_stays_unbound("a");
    assert_eq!(await_selected_node(&cluster, "a"), "n2");
    provision(&cluster, "a", "n2");
    assert_eq!(cluster.await_running("a").node(), Some("n2"));
    cluster.assert_sound();
}

#[test]
fn pod_waits_for_its_claim_to_exist_and_then_to_be_bound() {
    let (cluster, _controllers) = cluster_with_class(DRIVER, "Immediate");
    let _scheduler = cluster.scheduler();
    assert_mentions(&cluster.submit_waiting(pod_with_claim("ledger")), &["ledger"]);
    cluster.api.create(claim("ledger"));
    cluster.assert_stays_unbound("ledger");

    provision(&cluster, "ledger", "n3");
    assert_eq!(cluster.await_running("ledger").node(), Some("n3"));
    cluster.assert_sound();
}

#[test]
fn ephemeral_volume_is_provisioned_like_any_other() {
    let (cluster, _controllers) = cluster_with_class(DRIVER, "WaitForFirstConsumer");
    let _scheduler = cluster.scheduler();
    let template = json!({"volumeClaimTemplate": {"spec": claim_spec()}});
    let volumes = json!({"volumes": [{"name": "scratch", "ephemeral": template}]});
    cluster.api.create(pod("a", Ask::cards(1)).spec(volumes));

    let selected = await_selected_node(&cluster, "a-scratch");
    provision(&cluster, "a-scratch", &selected);
    assert_eq!(cluster.await_running("a").node(), Some(selected.as_str()));
    cluster.assert_sound();
}
