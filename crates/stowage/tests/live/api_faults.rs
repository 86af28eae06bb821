//! An API server that expires watches, sheds load, fails or restarts.

use stowage_lab::*;

use crate::cluster::*;

/// Checks that the scheduler follows both pods and nodes, on a cluster whose one card is taken.
#[track_caller]
fn assert_follows_pods_and_nodes(cluster: &Cluster) {
    cluster.submit_waiting(pod("second", Ask::cards(1)));
    cluster.api.create(node("n2").cards(1, 16_000));
    assert_eq!(cluster.await_running("second").node(), Some("n2"));
    cluster.submit_waiting(pod("third", Ask::cards(1)));
    cluster.api.delete(&pod_path("first"));
    assert_eq!(cluster.await_running("third").node(), Some("n1"));
    cluster.assert_sound();
}

/// Ends every watch, and answers the next attempt at each with `fault`.
fn check_broken_watches(fault: Fault) {
    let cluster = Cluster::with_cards(1, 16_000);
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    cluster.run(pod("first", Ask::cards(1)));

    let rules = ["pods", "nodes"].map(|resource| {
        let is_watch = move |call: &Call| call.is_watch() && call.follows(resource);
        proxy.add(Rule::new(fault.clone(), is_watch).times(1))
    });
    proxy.cut_watches(Call::is_watch);
    eventually("both watches have failed", || rules.iter().all(|rule| rule.strikes() == 1));
    assert_follows_pods_and_nodes(&cluster);
}

#[test]
fn watches_that_expire_are_started_afresh() {
    check_broken_watches(Fault::Expire);
}

#[test]
fn watches_refused_as_too_old_are_started_afresh() {
    check_broken_watches(Fault::Refuse(410));
}

#[test]
fn node_deleted_while_the_watch_was_down_takes_no_pod() {
    let cluster = Cluster::with_nodes([node("n1")]);
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    let gate = Gate::default();
    let held = proxy.add(Rule::new(Fault::Hold(gate.clone()), |call| call.lists("nodes")));
    let expiry = proxy.add(Rule::new(Fault::Expire, |call| call.follows("nodes")));
    eventually("the scheduler lists the nodes again", || {
        proxy.cut_watches(|call| call.follows("nodes"));
        held.strikes() > 0
    });
    expiry.lift();
    cluster.api.delete(&node_path("n1"));
    cluster.api.create(node("n2"));
    gate.open();

    cluster.run(only_on("n2", pod("a", Ask::nothing())));
    cluster.submit_waiting(only_on("n1", pod("b", Ask::nothing())));
}

#[test]
fn server_that_sheds_load_from_the_start_is_not_hammered_and_loses_no_pod() {
    let cluster = Cluster::with_nodes(["n1", "n2", "n3", "n4"].map(|it| node(it).cards(1, 16_000)));
    cluster.api.create_all(forty_slices());
    cluster.api.create(pod("too-large", Ask::slice(20_000)));
    let proxy = cluster.proxy();

    let shedding = proxy.add(Rule::new(Fault::Refuse(429), |_| true));
    let _scheduler = lone_scheduler(proxy.kubeconfig());
    eventually("it has been refused", || shedding.strikes() > 0);
    std::thread::sleep(3 * A_WHILE);
    let tries = proxy.calls(|call| call.follows("pods")).len();
    assert!(tries < 15, "{tries} tries are no backing off");
    shedding.lift();

    let shedding = proxy.add(Rule::new(Fault::Refuse(429), Call::is_write).chance(0.15));
    cluster.await_counts(40, 1);
    assert!(shedding.strikes() > 0);
    cluster.assert_sound();
}

#[test]
fn condition_that_could_not_be_written_is_written_later() {
    let cluster = Cluster::with_cards(1, 16_000);
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    let is_condition = |call: &Call| call.is_write() && call.path.ends_with("/pods/a/status");
    let failures = proxy.add(Rule::new(Fault::Refuse(500), is_condition).times(2));
    cluster.submit_waiting(pod("a", Ask::cards(2)));
    assert_eq!(failures.strikes(), 2);
}

#[test]
fn leader_carries_on_after_the_api_server_restarts() {
    let mut cluster = Cluster::with_cards(1, 16_000);
    let _scheduler = cluster.replica();
    cluster.run(pod("first", Ask::cards(1)));
    cluster.plane.restart_api_server();
    assert_follows_pods_and_nodes(&cluster);
}

#[test]
fn burst_of_slices_survives_a_restart_of_the_api_server() {
    let mut cluster = Cluster::with_cards(4, 16_000);
    let _scheduler = cluster.scheduler();
    cluster.kubelet.pause();
    cluster.api.create_all(forty_slices());
    cluster.kubelet.resume();
    eventually("some are served", || cluster.kubelet.grants().len() >= 5);

    cluster.plane.restart_api_server();
    cluster.await_counts(40, 0);
    cluster.assert_sound();
}
