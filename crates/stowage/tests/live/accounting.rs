//! What a pod holds, and for how long.

use stowage_lab::*;

use crate::cluster::*;

#[test]
fn pod_that_is_shutting_down_holds_its_card_across_a_restart() {
    let cluster = Cluster::with_cards(1, 16_000);
    let mut scheduler = cluster.scheduler();
    cluster.run(pod("a", Ask::slice(12_000)).slow_to_stop());
    cluster.api.try_delete(&pod_path("a"), 600).unwrap();
    cluster.submit_waiting(pod("b", Ask::slice(8000)));

    scheduler.kill();
    let _scheduler = cluster.scheduler();
    cluster.assert_free_mib(4000);
    cluster.assert_stays_unbound("b");

    cluster.api.delete(&pod_path("a"));
    cluster.await_running("b");
    cluster.assert_sound();
}

#[test]
fn pod_that_has_succeeded_or_failed_holds_nothing() {
    let cluster = Cluster::with_cards(8, 16_000);
    let _scheduler = cluster.scheduler();
    cluster.run(pod("a", Ask::cards(8)));

    for (holder, phase, next) in [("a", "Succeeded", "b"), ("b", "Failed", "c")] {
        cluster.submit_waiting(pod(next, Ask::cards(8)));
        cluster.api.set_phase(holder, phase);
        assert_eq!(cards_of(&cluster.await_running(next)).len(), 8);
    }
    cluster.assert_sound();
}

/// Makes a change that the scheduler can learn of only from its next full list of the pods.
pub fn while_the_watch_is_down(proxy: &Proxy, change: impl FnOnce()) {
    let gate = Gate::default();
    let held = proxy.add(Rule::new(Fault::Hold(gate.clone()), |call| call.lists("pods")));
    let expiry = proxy.add(Rule::new(Fault::Expire, |call| call.follows("pods")));
    eventually("the scheduler lists the pods again", || {
        proxy.cut_watches(|call| call.follows("pods"));
        held.strikes() > 0
    });
    expiry.lift();
    change();
    gate.open();
    held.lift();
}

#[test]
fn pod_deleted_while_the_watch_was_down_holds_nothing() {
    let cluster = Cluster::with_cards(8, 16_000);
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    cluster.run(pod("a", Ask::cards(8)));
    cluster.submit_waiting(pod("b", Ask::cards(8)));

    while_the_watch_is_down(&proxy, || cluster.api.delete(&pod_path("a")));
    cluster.await_running("b");
    cluster.assert_free_mib(0);
    cluster.assert_sound();
}

#[test]
fn pod_replaced_under_its_name_while_the_watch_was_down_holds_nothing() {
    let cluster = Cluster::with_cards(8, 16_000);
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    cluster.run(pod("a", Ask::cards(8)));

    while_the_watch_is_down(&proxy, || {
        cluster.api.delete(&pod_path("a"));
        cluster.api.create(pod("a", Ask::cards(8)));
    });
    cluster.await_running("a");
    cluster.assert_free_mib(0);
    cluster.assert_sound();
}

#[test]
fn slices_add_up_exactly_even_in_a_burst() {
    let cluster = Cluster::with_cards(1, 23_028);
    let _scheduler = cluster.scheduler();
    cluster.api.create_all((0..25).map(|index| pod(&format!("p{index}"), Ask::slice(1000))));

    cluster.await_counts(23, 2);
    cluster.assert_free_mib(28);
    assert_eq!(counts(&cluster.api.pods()), (23, 2));
    cluster.assert_sound();
}

/// Adds three init containers of 9,000 MiB to `a`, and checks its charge before and after them.
fn check_init_containers(a: PodBuilder, during_mib: u64, after_mib: u64) {
    let cluster = Cluster::with_cards(1, 16_000);
    let _scheduler = cluster.scheduler();
    cluster
        .api
        .create((0..3).fold(a, |a, _| a.init_container(Ask::slice(9000))).slow_to_initialize());
    cluster.await_pod("a", "is admitted", |pod| pod["status"]["startTime"].is_string());
    cluster.submit_waiting(pod("b", Ask::slice(10_000)));

    for _ in 0..3 {
        cluster.assert_free_mib(16_000 - during_mib);
        assert_eq!(cluster.api.pod("b").node(), None);
        cluster.kubelet.finish_init_container("a");
    }
    cluster.await_running("b");
    cluster.assert_free_mib(16_000 - after_mib - 10_000);
    cluster.assert_sound();
}

#[test]
fn init_containers_are_charged_one_at_a_time() {
    check_init_containers(pod("a", Ask::slice(4000)), 9000, 4000);
}

#[test]
fn sidecar_is_charged_beside_init_and_app_containers() {
    check_init_containers(pod("a", Ask::slice(4000)).sidecar(Ask::slice(2000)), 11_000, 6000);
}

#[test]
fn pods_of_another_scheduler_count() {
    let cluster = Cluster::with_nodes([node("n1").offers("cpu", "8")]);
    let _kube_scheduler = cluster.plane.kube_scheduler(serde_json::json!({}));
    let _scheduler = cluster.scheduler();
    cluster.run(of_scheduler("default-scheduler", pod("theirs", Ask::cpus(5))));

    cluster.submit_waiting(pod("four", Ask::cpus(4)));
    cluster.run(pod("three", Ask::cpus(3)));
    cluster.api.delete(&pod_path("theirs"));
    cluster.await_running("four");
    cluster.assert_sound();
}
