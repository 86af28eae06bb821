//! A change of leader never gives out a card twice.

use std::time::Duration;

use stowage_lab::*;

use crate::cluster::*;

/// Has the running scheduler give out three of four cards, replaces it, and asks for two more.
fn check_successor_knows_the_cards(cluster: &Cluster, replace: impl FnOnce() -> Scheduler) {
    let first = ["a", "b", "c"].map(|name| cluster.run(pod(name, Ask::cards(1))));
    let _successor = replace();
    cluster.api.create_all(["d", "e"].map(|name| pod(name, Ask::cards(1))));

    cluster.await_counts(4, 1);
    for before in first {
        assert_eq!(cards_of(&cluster.api.pod(before.name())), cards_of(&before));
    }
    let mut cards: Vec<_> = cluster.api.pods().iter().flat_map(cards_of).collect();
    cards.sort();
    assert_eq!(cards, ["GPU-0", "GPU-1", "GPU-2", "GPU-3"]);
    cluster.assert_sound();
}

#[test]
fn new_leader_knows_what_the_old_one_gave_out() {
    let cluster = Cluster::with_cards(4, 16_000);
    let mut leader = cluster.replica();
    cluster.await_leader(None);
    let proxy = cluster.proxy();
    let standby = replica(proxy.kubeconfig()).ready();

    check_successor_knows_the_cards(&cluster, || {
        let writes = proxy.calls(Call::is_write);
        assert!(writes.is_empty(), "a standby writes nothing: {writes:?}");
        leader.kill();
        standby
    });
}

#[test]
fn restarted_scheduler_places_nothing_before_its_slow_list_arrives() {
    let cluster = Cluster::with_cards(4, 16_000);
    let mut scheduler = cluster.scheduler();
    let proxy = cluster.proxy();
    proxy.add(Rule::new(Fault::Delay(Duration::from_secs(3)), |call| call.lists("pods")));

    check_successor_knows_the_cards(&cluster, || {
        scheduler.kill();
        lone_scheduler(proxy.kubeconfig())
    });
}

#[test]
fn standby_whose_watch_lags_catches_up_before_it_places() {
    let cluster = Cluster::with_cards(1, 16_000);
    let mut leader = cluster.replica();
    let former = cluster.await_leader(None);
    cluster.run(pod("holder", Ask::cards(1)));
    cluster.submit_waiting(pod("seen", Ask::cards(1)));
    let proxy = cluster.proxy();
    let _standby = replica(proxy.kubeconfig()).ready();

    // The standby sees the card come free, but not that it has been given out again.
    leader.kill();
    cluster.api.delete(&pod_path("holder"));
    std::thread::sleep(A_WHILE);
    let gate = Gate::default();
    let is_pod_watch = |call: &Call| call.is_watch() && call.follows("pods");
    proxy.add(Rule::new(Fault::Hold(gate.clone()), is_pod_watch));
    proxy.cut_watches(is_pod_watch);
    cluster.plant(placed_by_hami("unseen", "GPU-0", 16_000));

    cluster.await_leader(Some(&former));
    throughout(3 * A_WHILE, "the card is not given out again", || {
        cluster.api.pod("seen").node().is_none()
    });
    gate.open();
    cluster.api.delete(&pod_path("unseen"));
    cluster.await_running("seen");
    cluster.assert_sound();
}

#[test]
fn terminated_leader_gives_up_its_lease_before_it_ends() {
    let cluster = Cluster::with_cards(4, 16_000);
    let mut leader = cluster.replica();
    let former = cluster.await_leader(None);
    let _standby = cluster.replica();
    cluster.api.create_all(forty_slices());

    leader.terminate();
    assert!(leader.wait_for_exit().success());
    assert_ne!(cluster.lease_holder(), Some(former));
    cluster.await_counts(40, 0);
    cluster.assert_sound();
}

#[test]
fn leader_that_cannot_renew_stops_binding_before_another_starts() {
    let cluster = Cluster::with_nodes([node("n1")]);
    let proxy = cluster.proxy();
    let _leader = replica(proxy.kubeconfig()).ready();
    let former = cluster.await_leader(None);
    let _standby = cluster.replica();

    proxy.add(Rule::new(Fault::Hold(Gate::default()), Call::is_lease));
    cluster.await_leader(Some(&former));
    cluster.api.create_all((0..20).map(|index| pod(&format!("p{index}"), Ask::cpus(1))));
    cluster.await_counts(20, 0);
    assert_eq!(proxy.calls(Call::is_binding).len(), 0);
    cluster.assert_sound();
}

#[test]
fn leader_frozen_past_its_lease_binds_nothing_when_it_wakes() {
    let cluster = Cluster::with_cards(1, 16_000);
    let proxy = cluster.proxy();
    let mut leader = replica(proxy.kubeconfig()).ready();
    let former = cluster.await_leader(None);
    let _standby = cluster.replica();
    cluster.add_high_priority();

    // On waking it will read of `early` first, with the card still free as far as it knows.
    leader.freeze();
    cluster.api.create(pod("early", Ask::cards(1)));
    cluster.api.create(high_priority(pod("urgent", Ask::cards(1))));
    cluster.await_leader(Some(&former));
    cluster.await_running("urgent");
    leader.thaw();

    cluster.assert_stays_unbound("early");
    assert_eq!(proxy.calls(Call::is_binding).len(), 0);
    cluster.assert_sound();
}

#[test]
fn late_binding_from_an_old_leader_is_void() {
    let cluster = Cluster::with_cards(1, 16_000);
    cluster.add_high_priority();
    let (old_proxy, late) = (cluster.proxy(), Gate::default());
    let held = old_proxy.add(Rule::new(Fault::Hold(late.clone()), Call::is_binding));
    let mut old_leader = replica(old_proxy.kubeconfig()).ready();
    cluster.api.create(pod("early", Ask::cards(1)));
    eventually("the Binding is on its way", || held.strikes() > 0);
    old_leader.kill();

    // The new leader prefers another pod. Its writes to the first are slow, so that they void the
    // late Binding only if it waits for them before it binds.
    cluster.api.create(high_priority(pod("urgent", Ask::cards(1))));
    let (new_proxy, timely) = (cluster.proxy(), Gate::default());
    let slow = Fault::Delay(2 * A_WHILE);
    new_proxy.add(Rule::new(slow, |call| call.is_write() && call.path.contains("/pods/early")));
    let held = new_proxy.add(Rule::new(Fault::Hold(timely.clone()), |call| call.binds("urgent")));
    let _new_leader = replica(new_proxy.kubeconfig());
    eventually("the new leader gives out the card", || held.strikes() > 0);

    late.open();
    let statuses = || old_proxy.calls(Call::is_binding).into_iter().map(|call| call.status);
    eventually("the late Binding has landed", || statuses().all(|status| status.is_some()));
    assert!(statuses().all(|status| status == Some(409)));
    timely.open();
    cluster.await_running("urgent");
    cluster.await_waiting("early");
    cluster.assert_sound();
}
