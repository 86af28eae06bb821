//! ResourceClaims, beside Kubernetes' own controller for them.

mod pairs;
mod parity;

use serde_json::{Value, json};
use stowage_lab::dra::*;
use stowage_lab::*;

use crate::cluster::*;

const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

/// One node, `n1`, with these devices.
fn cluster_with(devices: impl IntoIterator<Item = Value>) -> Cluster {
    let cluster =
        Cluster::on(ControlPlane::start_with_all_of_dra(), KubeletOptions::default(), [node("n1")]);
    cluster.api.create_all([class(), slice("n1", devices), template("one", 1)]);
    cluster
}

fn controller(cluster: &Cluster) -> Process {
    cluster.plane.controller_manager(&["resourceclaim-controller"])
}

fn devices_of(cluster: &Cluster, claim: &str) -> Vec<String> {
    let claim = cluster.api.get(&claim_path(claim));
    claim
        .items("/status/allocation/devices/results")
        .iter()
        .map(|own| own.text("/device").to_owned())
        .collect()
}

fn is_claim_write(call: &Call) -> bool {
    call.is_write() && call.path.contains("/resourceclaims")
}

/// Allocates a claim as another scheduler, or an earlier leader, would.
fn allocate(cluster: &Cluster, claim: &str, device: &str, pod: Option<&Value>) {
    let results = json!([{"request": "gpu", "driver": DRIVER, "pool": "n1", "device": device}]);
    let consumers = Vec::from_iter(
        pod.map(|pod| json!({"resource": "pods", "name": pod.name(), "uid": pod.uid()})),
    );
    cluster.api.patch(&claim_path(claim), json!({"metadata": {"finalizers": [FINALIZER]}}));
    let status = json!({"allocation": {"devices": {"results": results}}, "reservedFor": consumers});
    cluster.api.patch(&format!("{}/status", claim_path(claim)), json!({"status": status}));
}

#[test]
fn the_finalizer_the_allocation_and_the_binding_are_written_in_that_order() {
    let cluster = cluster_with([device(0)]);
    let (_controller, (proxy, _scheduler)) = (controller(&cluster), cluster.proxied_scheduler());
    let first = cluster.run(pod_of_template("first", "one"));

    let writes = proxy.calls(|call| is_claim_write(call) || call.is_binding());
    let [finalizer, status, binding] = &writes[..] else {
        panic!("three writes are enough: {writes:?}")
    };
    assert_eq!(finalizer.body["metadata"]["finalizers"], json!([FINALIZER]));
    assert_eq!(status.body.text("/status/reservedFor/0/uid"), first.uid());
    assert!(binding.is_binding() && status.body["metadata"]["resourceVersion"].is_string());

    cluster.api.create(pod_of_template("second", "one"));
    cluster.await_pod("second", "says why", |pod| {
        pod.why_waiting().is_some_and(|why| why.contains("at most 0 of the 1 that match"))
    });
    cluster.api.delete(&pod_path("first"));
    cluster.await_running("second");
    cluster.assert_sound();
}

#[test]
fn pods_of_one_claim_share_its_device_and_another_scheduler_s_claim_keeps_its_own() {
    let cluster = cluster_with((0..2).map(device));
    cluster.api.create_all([claim("theirs", 1), claim("shared", 1)]);
    allocate(&cluster, "theirs", "gpu-0", None);
    cluster.api.create_all((0..20).map(|number| pod_of_claim(&format!("p{number}"), "shared")));
    let _scheduler = cluster.scheduler();
    cluster.await_counts(20, 0);
    assert_eq!(devices_of(&cluster, "shared"), ["gpu-1"]);
    assert_eq!(cluster.api.get(&claim_path("shared")).items("/status/reservedFor").len(), 20);
}

#[test]
fn what_an_earlier_leader_left_is_used_if_it_can_be_and_rolled_back_if_not() {
    let cluster = cluster_with((0..2).map(device));
    cluster.api.create_all([claim("fits", 1), claim("stuck", 1), claim("next", 1)]);
    allocate(&cluster, "fits", "gpu-1", Some(&cluster.api.create(pod_of_claim("fits", "fits"))));
    allocate(
        &cluster,
        "stuck",
        "gpu-0",
        Some(&cluster.api.create(only_on("gone", pod_of_claim("stuck", "stuck")))),
    );
    let _scheduler = cluster.scheduler();
    cluster.await_running("fits");
    cluster.run(pod_of_claim("next", "next"));
    assert_eq!(
        ["fits", "next", "stuck"].map(|claim| devices_of(&cluster, claim).concat()),
        ["gpu-1", "gpu-0", ""]
    );
}

#[test]
fn a_device_that_another_scheduler_takes_during_our_write_is_given_up() {
    let cluster = cluster_with((0..2).map(device));
    cluster.api.create_all([claim("theirs", 1), claim("ours", 1)]);
    let ((proxy, _scheduler), gate) = (cluster.proxied_scheduler(), Gate::default());
    let held = proxy.add(
        Rule::new(Fault::Hold(gate.clone()), |call| call.body["status"]["allocation"].is_object())
            .times(1),
    );
    cluster.api.create(pod_of_claim("p", "ours"));
    eventually("the allocation is on its way", || held.strikes() == 1);
    allocate(&cluster, "theirs", "gpu-0", None);
    gate.open();
    cluster.await_running("p");
    assert_eq!(devices_of(&cluster, "ours"), ["gpu-1"]);
}

#[test]
fn a_gang_waits_for_all_its_binding_conditions_and_is_rolled_back_whole_if_one_fails() {
    let attached = |index| {
        let mut device = device(index);
        merge(
            &mut device,
            json!({"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}),
        );
        device
    };
    let cluster = cluster_with((0..2).map(attached));
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    let report = |name: &str, condition: &str| {
        eventually("the claim is allocated", || !devices_of(&cluster, name).is_empty());
        let condition = json!({"type": condition, "status": "True", "reason": "Test", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let device = json!({"driver": DRIVER, "pool": "n1", "device": devices_of(&cluster, name)[0], "conditions": [condition]});
        cluster.api.patch(
            &format!("{}/status", claim_path(name)),
            json!({"status": {"devices": [device]}}),
        );
    };
    for name in ["a", "b"] {
        cluster.api.create(claim(name, 1));
        let member =
            pod_of_claim(name, name).annotation("gang.scheduling.koordinator.sh/name", "g");
        cluster.api.create(member.annotation("gang.scheduling.koordinator.sh/min-available", "2"));
    }
    report("a", "Attached");
    cluster.assert_stays_unbound("a");
    report("b", "Broken");
    let rollbacks = || {
        proxy.calls(|call| {
            call.status == Some(200) && call.body["status"].get("allocation") == Some(&Value::Null)
        })
    };
    eventually("both claims are rolled back", || rollbacks().len() == 2);
    assert!(proxy.calls(Call::is_binding).is_empty());
    ["a", "b"].into_iter().for_each(|name| report(name, "Attached"));
    cluster.await_counts(2, 0);
}

#[test]
fn a_preemptor_waits_for_its_victim_s_claim_and_evicts_nobody_else() {
    let cluster = cluster_with((0..2).map(device));
    cluster.add_high_priority();
    let (mut controller, _scheduler) = (controller(&cluster), cluster.scheduler());
    for name in ["old", "young"] {
        cluster.run(pod_of_template(name, "one"));
    }
    controller.freeze();
    cluster.api.create(claim("urgent", 1));
    cluster.api.create(high_priority(pod_of_claim("urgent", "urgent")));
    eventually("the victim is gone", || cluster.api.find(&pod_path("young")).is_none());
    cluster.assert_stays_unbound("urgent");
    controller.thaw();
    cluster.await_running("urgent");
    assert!(cluster.api.pod("old")["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn an_extended_resource_gets_a_claim_that_the_api_server_accepts() {
    let cluster = cluster_with((0..3).map(device));
    let class = format!("/apis/resource.k8s.io/v1/deviceclasses/{DRIVER}");
    cluster.api.patch(&class, json!({"spec": {"extendedResourceName": "example.com/gpu"}}));
    // Kubernetes 1.34 frees such a claim only when the garbage collector deletes it.
    let controllers = ["resourceclaim-controller", "garbage-collector-controller"];
    let (_controllers, _scheduler) =
        (cluster.plane.controller_manager(&controllers), cluster.scheduler());
    let cards = |count: u32| Ask::nothing().and("example.com/gpu", count);
    cluster.api.create(pod("p", cards(2)).container(cards(1)).init_container(cards(1)));

    let status = cluster.await_bound("p")["status"]["extendedResourceClaimStatus"].take();
    let requests =
        Vec::from_iter(status.items("/requestMappings").iter().map(|own| own.text("/requestName")));
    assert_eq!(
        requests,
        ["container-2-request-0", "container-1-request-0", "container-2-request-0"]
    );
    assert_eq!(
        devices_of(&cluster, status.text("/resourceClaimName")),
        ["gpu-0", "gpu-1", "gpu-2"]
    );
    assert_mentions(&cluster.submit_waiting(pod("q", cards(1))), &["at most 0 of the 3"]);
    cluster.api.delete(&pod_path("p"));
    cluster.await_bound("q");
}

#[test]
fn without_the_dra_api_only_pods_with_claims_wait() {
    let cluster = Cluster::with_cards(1, 16_000);
    let proxy = cluster.proxy();
    proxy.add(Rule::new(Fault::Refuse(404), |call| call.path.contains("/resource.k8s.io/")));
    let _scheduler = lone_scheduler(proxy.kubeconfig()).ready();
    cluster.run(pod("plain", Ask::cards(1)));
    assert_mentions(
        &cluster.submit_waiting(pod_of_claim("p", "c")),
        &["ResourceClaim c does not exist"],
    );
}

#[test]
fn a_pod_with_a_claim_starts_under_the_real_kubelet() {
    RealNode::run(json!({}), |node| {
        let (api, driver) = (&node.api, Driver::start());
        let _controller = node.plane.controller_manager(&["resourceclaim-controller"]);
        let _scheduler = lone_scheduler(&node.plane.kubeconfig()).ready();
        api.create_all([class(), template("one", 1)]);
        let mut pod = running("echo started", pod_of_template("p", "one"));
        pod["spec"]["containers"][0]["resources"]["claims"] = json!([{"name": "gpu"}]);
        let container = pod.text("/spec/containers/0/name").to_owned();
        api.create(pod);
        // The kubelet deletes its node's slices as it starts, so a driver publishes them again.
        eventually("the pod is bound", || {
            let _ = api.try_create(&slice(RealNode::NAME, [device(0)]));
            api.pod("p").node().is_some()
        });
        assert_eq!(node.await_output("p", &container), "started\n");
        assert_eq!(
            driver.prepared(),
            [api.pod("p").text("/status/resourceClaimStatuses/0/resourceClaimName")]
        );
    });
}
