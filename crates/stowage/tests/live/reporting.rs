//! What the scheduler tells people: conditions, events and health, and nothing when all is still.

use std::time::Duration;

use serde_json::{Value, json};
use stowage_lab::*;

use crate::cluster::*;

/// How often an event has been reported, whichever of the two event APIs counted it.
fn occurrences(events: &[Value]) -> u64 {
    let count = |event: &Value| event["series"]["count"].as_u64().or(event["count"].as_u64());
    events.iter().map(|event| count(event).unwrap_or(1).max(1)).sum()
}

#[test]
fn pod_says_once_why_it_waits_and_once_where_it_went() {
    let cluster = Cluster::with_cards(1, 16_000);
    let mut scheduler = cluster.scheduler();
    cluster.run(pod("a", Ask::slice(10_000)));

    let why = cluster.submit_waiting(pod("b", Ask::slice(10_000)));
    assert_mentions(&why, &["10,000", "6,000"]);
    let waiting = cluster.api.pod("b");
    assert_eq!(waiting.condition("PodScheduled").unwrap()["reason"], "Unschedulable");
    eventually("there is an event", || !cluster.events("b", "FailedScheduling").is_empty());
    let warning = cluster.events("b", "FailedScheduling").remove(0);
    assert_eq!((warning.text("/type"), warning.text("/message")), ("Warning", why.as_str()));
    assert_eq!(warning.text("/involvedObject/uid"), waiting.uid());

    // Each of these may wake the pod, and none changes its reason.
    for round in 0..5 {
        let labels = json!({"metadata": {"labels": {"round": round.to_string()}}});
        cluster.api.patch(&node_path("n1"), labels);
        cluster.run(pod("passing", Ask::cpus(1)));
        cluster.api.delete(&pod_path("passing"));
    }
    assert_eq!(cluster.api.pod("b").version(), waiting.version());
    scheduler.kill();
    let _scheduler = cluster.scheduler();
    cluster.run(pod("after-the-restart", Ask::cpus(1)));
    throughout(A_WHILE, "the pod has been warned once", || {
        occurrences(&cluster.events("b", "FailedScheduling")) == 1
    });

    cluster.api.delete(&pod_path("a"));
    assert_eq!(cluster.await_running("b").condition("PodScheduled").unwrap()["status"], "True");
    eventually("there is an event", || !cluster.events("b", "Scheduled").is_empty());
    let scheduled = cluster.events("b", "Scheduled");
    assert_eq!((occurrences(&scheduled), scheduled[0].text("/type")), (1, "Normal"));
    assert_mentions(scheduled[0].text("/message"), &["n1"]);
    cluster.assert_sound();
}

#[test]
fn reason_follows_the_cause() {
    let cluster = Cluster::with_cards(1, 16_000);
    let _scheduler = cluster.scheduler();
    cluster.run(pod("a", Ask::slice(10_000)));
    let picky = pod("b", Ask::slice(10_000)).spec(json!({"nodeSelector": {"pool": "blue"}}));
    assert!(!cluster.submit_waiting(picky).contains("6,000"));

    cluster.api.patch(&node_path("n1"), json!({"metadata": {"labels": {"pool": "blue"}}}));
    cluster.await_pod("b", "blames the card", |pod| pod.why_waiting().unwrap().contains("6,000"));
}

#[test]
fn pod_that_cannot_be_served_says_so_and_troubles_no_other() {
    let cluster = Cluster::with_cards(1, 16_000);
    let _scheduler = cluster.scheduler();

    let claims = json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "mine"}]});
    let why = cluster.submit_waiting(pod("dynamic", Ask::nothing()).spec(claims));
    assert_mentions(&why.to_lowercase().replace(' ', ""), &["resourceclaim"]);
    let why = cluster
        .submit_waiting(pod("greedy", Ask::cards(1).and("nvidia.com/gpumem-percentage", 150)));
    assert_mentions(&why, &["150"]);
    cluster.run(pod("ordinary", Ask::slice(1000)));
    cluster.assert_sound();
}

#[test]
fn gated_pods_and_pods_of_other_schedulers_are_left_alone() {
    let cluster = Cluster::with_nodes([node("n1")]);
    let names = ["--leader-elect=false", "--scheduler-name=one", "--scheduler-name=two"];
    let _scheduler = Scheduler::spawn(&stowage(), &cluster.account.kubeconfig, &names).ready();

    let gates = json!({"schedulingGates": [{"name": "example.com/hold"}]});
    let gated = cluster.api.create(of_scheduler("one", pod("gated", Ask::nothing()).spec(gates)));
    let foreign = cluster.api.create(pod("foreign", Ask::nothing()));
    cluster.run(of_scheduler("two", pod("ours", Ask::nothing())));
    throughout(A_WHILE, "neither has been written to", || {
        [&gated, &foreign].iter().all(|pod| cluster.api.pod(pod.name()).version() == pod.version())
    });

    cluster.api.patch(&pod_path("gated"), json!({"spec": {"schedulingGates": null}}));
    cluster.await_running("gated");
}

#[test]
fn scheduler_is_healthy_at_once_and_ready_when_it_has_read_the_cluster() {
    let cluster = Cluster::with_cards(1, 16_000);
    let proxy = cluster.proxy();
    let gate = Gate::default();
    let held = proxy.add(Rule::new(Fault::Hold(gate.clone()), |call| call.lists("pods")));
    let scheduler = replica(proxy.kubeconfig());

    eventually("it is healthy", || held.strikes() > 0 && scheduler.fetch("/healthz").is_ok());
    throughout(A_WHILE, "it answers that it is not ready", || {
        scheduler.fetch("/readyz").is_err_and(|refusal| refusal.code >= Some(500))
    });
    gate.open();
    let _leader = scheduler.ready();
    cluster.await_leader(None);
    cluster.replica().fetch("/healthz").expect("a standby is ready and healthy too");
}

#[test]
fn idle_scheduler_writes_nothing_but_its_lease_and_handshakes() {
    let cluster = Cluster::with_cards(1, 16_000);
    let proxy = cluster.proxy();
    let _scheduler = replica(proxy.kubeconfig()).ready();
    cluster.run(pod("holder", Ask::cards(1)));
    cluster.api.create_all(forty_slices());
    cluster.await_counts(1, 40);
    eventually("all events are written", || {
        cluster.api.list("/api/v1/events?fieldSelector=reason%3DFailedScheduling").len() >= 40
    });

    eventually("all are told their place in the queue", || {
        cluster
            .api
            .pods()
            .iter()
            .filter(|pod| pod["status"].to_string().contains("stowage.dev/Queued"))
            .count()
            == 40
    });

    let is_handshake = |call: &Call| call.body.to_string().contains(Vendor::NVIDIA.handshake);
    let writes = || proxy.calls(|call| call.is_write() && !call.is_lease() && !is_handshake(call));
    std::thread::sleep(A_WHILE);
    let (settled, renewals) = (writes().len(), proxy.calls(Call::is_lease).len());
    std::thread::sleep(Duration::from_secs(12));
    let later = writes().split_off(settled);
    assert!(later.is_empty(), "{later:?}");
    assert!(proxy.calls(Call::is_lease).len() > renewals, "it has kept its lease");
}
