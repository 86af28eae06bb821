//! What was known stays in force while it cannot be read, and a replica that cannot work steps down.

use std::time::Duration;

use serde_json::json;
use stowage_lab::*;

use crate::batch::{Crd, SIGS};
use crate::cluster::*;
use crate::quota::quota;

#[test]
fn a_refusal_to_list_leases_opens_no_node_whose_agent_has_stopped() {
    let mark = json!({"version": 1, "resources": [Vendor::NVIDIA.count]}).to_string();
    let cluster =
        Cluster::with_nodes([node("n1").cards(1, 16_000).annotation("stowage.dev/agent", &mark)]);
    let proxy = cluster.proxy();
    let forbid = || proxy.add(Rule::new(Fault::Refuse(403), |call| call.follows("leases")));
    let says =
        |fact: &str| cluster.api.pod("p").why_waiting().is_some_and(|why| why.contains(fact));

    let from_the_start = forbid();
    let _scheduler = lone_scheduler(proxy.kubeconfig()).ready();
    cluster.api.create(pod("p", Ask::cards(1)));
    eventually("the pod is told", || says("cannot list the agents' Leases"));
    from_the_start.lift();
    eventually("the Leases are read", || says("no agent's Lease"));

    let later = forbid();
    eventually("the watch has been refused", || {
        proxy.cut_watches(|call| call.follows("leases"));
        later.strikes() > 1
    });
    throughout(A_WHILE, "the node stays closed", || says("no agent's Lease"));
}

#[test]
fn a_quota_that_is_no_longer_served_keeps_its_cap() {
    let cluster = Cluster::with_cards(2, 16_000);
    Crd::ours(SIGS, "elasticquotas").install(&cluster);
    cluster.api.create(quota(SIGS, "default", Vendor::NVIDIA.count, [0, 1]));
    let scheduler = cluster.scheduler();
    assert_mentions(&cluster.submit_waiting(pod("p", Ask::cards(2))), &["its cap is 1"]);

    let unserve = r#"[{"op": "replace", "path": "/spec/versions/0/served", "value": false}]"#;
    cluster.plane.kubectl(&[
        "patch",
        "crd",
        &format!("elasticquotas.{SIGS}"),
        "--type=json",
        "-p",
        unserve,
    ]);
    eventually("the scheduler warns", || {
        scheduler.log().contains("cannot read elasticquotas any more")
    });
    assert_mentions(&cluster.submit_waiting(pod("later", Ask::cards(2))), &["its cap is 1"]);
    cluster.assert_stays_unbound("p");
}

#[test]
fn connections_that_go_silent_are_replaced() {
    let cluster = Cluster::with_cards(4, 16_000);
    let proxy = cluster.proxy();
    let relay = Relay::start(&proxy);
    let _scheduler = replica(relay.kubeconfig()).ready();
    cluster.api.create_all(forty_slices());
    cluster.await_counts(40, 0);

    relay.fail_over();
    cluster.api.create(pod("after", Ask::cpus(1)));
    // This is well below the 75 s that an ordinary watch stays silent for.
    eventually_within(Duration::from_secs(45), "the pod is bound", || {
        cluster.api.pod("after").node().is_some()
    });
}

#[test]
fn a_leader_that_cannot_watch_gives_up_its_lease() {
    let cluster = Cluster::with_cards(1, 16_000);
    let proxy = cluster.proxy();
    let mut leader = replica(proxy.kubeconfig()).ready();
    let first = cluster.await_leader(None);
    let _standby = cluster.replica();

    proxy.add(Rule::new(Fault::Refuse(503), |call| call.follows("pods")));
    proxy.cut_watches(|call| call.follows("pods"));
    eventually_within(Duration::from_secs(90), "the leader has stopped", || !leader.is_running());
    assert_mentions(&leader.log(), &["cannot watch pods"]);
    cluster.await_leader(Some(&first));
    cluster.run(pod("p", Ask::cards(1)));
}
