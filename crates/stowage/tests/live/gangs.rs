//! Gangs start whole, whatever happens while they are bound.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use stowage_lab::*;

use crate::batch::*;
use crate::cluster::*;

fn pod_group(group: &str, minimum: usize) -> Value {
    json!({
        "apiVersion": format!("{group}/v1alpha1"), "kind": "PodGroup",
        "metadata": {"name": "train", "namespace": "default"}, "spec": {"minMember": minimum},
    })
}

fn member(group: &str) -> PodBuilder {
    let key =
        if group == SIGS { format!("pod-group.{SIGS}") } else { format!("{X_K8S}/pod-group") };
    pod("train", Ask::cards(1)).label(&key, "train")
}

pub fn annotated_member(name: &str, minimum: usize) -> PodBuilder {
    pod(name, Ask::cards(1))
        .annotation("gang.scheduling.koordinator.sh/name", "train")
        .annotation("gang.scheduling.koordinator.sh/min-available", &minimum.to_string())
}

/// Numbers pods in the order in which the scheduler first tries to bind them.
#[derive(Default)]
struct BindOrder(Arc<Mutex<Vec<String>>>);

impl BindOrder {
    /// Matches the Bindings of the pod with this number, counted from one.
    fn binds_pod(&self, number: usize) -> impl Fn(&Call) -> bool + use<> {
        let paths = Arc::clone(&self.0);
        move |call| {
            let mut paths = paths.lock().unwrap();
            if call.is_binding() && !paths.contains(&call.path) {
                paths.push(call.path.clone());
            }
            paths.get(number - 1) == Some(&call.path)
        }
    }
}

fn check_hiccup(group: &'static str, status: u16) {
    for crd in Crd::ours_and_upstream(group, "podgroups") {
        check_hiccup_under(&crd, group, status);
    }
}

fn check_hiccup_under(crd: &Crd, group: &'static str, status: u16) {
    let cluster = Cluster::with_cards(4, 16_000);
    let _controller = job_controller(&cluster);
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    crd.install(&cluster);

    // The gate makes sure that the single pod is there before the third member fails.
    let (order, gate) = (BindOrder::default(), Gate::default());
    proxy.add(Rule::new(Fault::Hold(gate.clone()), order.binds_pod(2)));
    let failures = proxy.add(Rule::new(Fault::Refuse(status), order.binds_pod(3)).times(2));
    cluster.api.create(pod_group(group, 4));
    cluster.api.create(job(4, member(group)));
    eventually("the first member is bound", || cluster.auditor.binds() > 0);
    cluster.submit_waiting(pod("single", Ask::cards(1)));
    gate.open();

    await_job(&cluster, "train", 4, 0);
    assert_eq!(failures.strikes(), 2);
    assert_eq!(proxy.calls(|call| call.binds("single")).len(), 0);

    let status = || cluster.api.get(&crd.path("default", "train"))["status"].clone();
    eventually("the PodGroup shows four running", || {
        let status = status();
        status["phase"] == "Running" && status["running"] == 4
    });
    for member in pods_of_job(&cluster, "train") {
        cluster.api.set_phase(member.name(), "Succeeded");
    }
    eventually("the PodGroup shows four done", || {
        let status = status();
        status["phase"] == "Finished" && status["succeeded"] == 4
    });
    cluster.await_running("single");
    cluster.assert_sound();
}

#[test]
fn gang_survives_two_server_errors_while_binding() {
    check_hiccup(SIGS, 500);
}

#[test]
fn gang_survives_being_throttled_twice_while_binding() {
    check_hiccup(X_K8S, 429);
}

#[test]
fn members_wait_for_their_pod_group_and_for_each_other() {
    Crd::ours_and_upstream(X_K8S, "podgroups").iter().for_each(check_members_wait);
}

fn check_members_wait(crd: &Crd) {
    let cluster = Cluster::with_cards(4, 16_000);
    let _scheduler = cluster.scheduler();
    let named = |name: &str| member(X_K8S).with(json!({"metadata": {"name": name}}));
    for name in ["a", "b", "c"] {
        assert_mentions(&cluster.submit_waiting(named(name)), &["train"]);
    }

    crd.install(&cluster);
    cluster.api.create(pod_group(X_K8S, 4));
    for name in ["a", "b", "c"] {
        cluster.await_pod(name, "counts its fellows", |pod| {
            pod.why_waiting().expect("a member that waits").contains("3 of 4")
        });
    }
    cluster.assert_free_mib(16_000);
    cluster.api.create(named("d"));
    cluster.await_counts(4, 0);
    cluster.assert_sound();
}

/// The definition is a stand-in. Like Volcano's own, it has no subresource for the status.
#[test]
fn volcano_pod_group_holds_its_members_back_and_shows_their_state() {
    const VOLCANO: &str = "scheduling.volcano.sh";
    let cluster = Cluster::with_cards(2, 16_000);
    let _scheduler = cluster.scheduler();
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    cluster.api.create(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("podgroups.{VOLCANO}")},
        "spec": {
            "group": VOLCANO, "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{
                "name": "v1beta1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    }));
    let mut group = pod_group(VOLCANO, 2);
    group["apiVersion"] = json!(format!("{VOLCANO}/v1beta1"));
    eventually("the CRD is served", || cluster.api.try_create(&group).is_ok());
    let await_phase = |phase: &str| {
        let path = format!("{}/train", collection_path(&group));
        eventually(phase, || cluster.api.get(&path)["status"]["phase"] == phase);
    };
    let member =
        |name| pod(name, Ask::cards(1)).annotation("scheduling.k8s.io/group-name", "train");

    cluster.api.create(member("a"));
    cluster.await_pod("a", "counts its fellows", |pod| {
        pod.why_waiting().is_some_and(|why| why.contains("1 of 2"))
    });
    await_phase("Inqueue");
    cluster.api.create(member("b"));
    cluster.await_counts(2, 0);
    await_phase("Running");
    ["a", "b"].into_iter().for_each(|name| cluster.api.set_phase(name, "Succeeded"));
    await_phase("Completed");
    cluster.assert_sound();
}

#[test]
fn new_leader_completes_a_half_bound_gang_before_older_pods() {
    let cluster = Cluster::with_cards(4, 16_000);
    let (proxy, mut scheduler) = cluster.proxied_scheduler();
    let gates = json!({"schedulingGates": [{"name": "example.com/hold"}]});
    cluster.api.create(pod("older", Ask::cards(1)).spec(gates));
    std::thread::sleep(A_WHILE);
    let held =
        proxy.add(Rule::new(Fault::Hold(Gate::default()), BindOrder::default().binds_pod(3)));
    cluster.api.create_all(["w", "x", "y", "z"].map(|name| annotated_member(name, 4)));
    eventually("two members are bound", || held.strikes() > 0);
    scheduler.kill();

    cluster.api.patch(&pod_path("older"), json!({"spec": {"schedulingGates": null}}));
    let _scheduler = cluster.scheduler();
    cluster.await_waiting("older");
    cluster.await_counts(4, 1);
    cluster.assert_sound();
}
