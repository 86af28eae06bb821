//! Bindings that are lost, late, refused or overtaken.

use std::time::Duration;

use serde_json::json;
use stowage_lab::*;

use crate::cluster::*;

#[test]
fn binding_carries_its_preconditions_and_the_record() {
    let cluster = Cluster::with_cards(1, 16_000);
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    let created = cluster.api.create(pod("a", Ask::slice(3000)));
    cluster.await_running("a");

    let [binding] = &proxy.calls(Call::is_binding)[..] else { panic!("one Binding is enough") };
    assert_eq!((binding.body.uid(), binding.body.version()), (created.uid(), created.version()));
    assert_eq!(cards_of(&binding.body), ["GPU-0"]);
    cluster.assert_sound();
}

#[test]
fn bind_whose_request_or_reply_is_lost_happens_once() {
    let cluster = Cluster::with_cards(1, 16_000);
    let (proxy, _scheduler) = cluster.proxied_scheduler();

    for fault in [Fault::DropRequest, Fault::DropReply, Fault::Refuse(500), Fault::Refuse(504)] {
        let rule = proxy.add(Rule::new(fault, Call::is_binding).times(1));
        cluster.run(pod("a", Ask::slice(10_000)));
        assert_eq!(rule.strikes(), 1);
        cluster.assert_free_mib(6000);
        cluster.api.delete(&pod_path("a"));
    }
    cluster.assert_free_mib(16_000);
    cluster.assert_sound();
}

#[test]
fn lock_whose_request_or_reply_is_lost_is_taken_again() {
    let cluster = Cluster::with_cards(1, 16_000);
    let (proxy, _scheduler) = cluster.proxied_scheduler();

    for (name, fault) in [("a", Fault::DropRequest), ("b", Fault::DropReply)] {
        let takes_lock = |call: &Call| call.body.annotation(NODE_LOCK).is_some();
        let rule = proxy.add(Rule::new(fault, takes_lock).times(1));
        cluster.run(pod(name, Ask::slice(1000)));
        assert_eq!(rule.strikes(), 1);
    }
    cluster.assert_sound();
}

/// All Bindings of one pod vanish for a time and then land, while another pod wants the same capacity.
fn check_late_bindings(node: NodeBuilder, fault: fn(Gate) -> Fault) {
    let cluster = Cluster::with_nodes([node]);
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    let gate = Gate::default();
    let held = proxy.add(Rule::new(fault(gate.clone()), |call| call.binds("unsure")));
    cluster.api.create(pod("unsure", Ask::cards(1)));
    eventually("the Binding is on its way", || held.strikes() > 0);
    cluster.api.create(pod("rival", Ask::cards(1)));
    eventually("the scheduler has tried again or moved on", || {
        held.strikes() >= 3 || cluster.api.pod("rival").node().is_some()
    });

    held.lift();
    gate.open();
    eventually("all Bindings have landed", || {
        proxy.calls(Call::is_binding).iter().all(|call| call.status.is_some())
    });
    cluster.await_counts(1, 1);
    cluster.assert_sound();
}

#[test]
fn bind_with_an_unknown_outcome_keeps_its_card() {
    check_late_bindings(node("n1").cards(1, 16_000), Fault::DropAndHold);
}

#[test]
fn bind_that_times_out_keeps_its_place() {
    check_late_bindings(node("n1").offers(Vendor::NVIDIA.count, "1"), Fault::Hold);
}

#[test]
fn refusal_after_an_unknown_outcome_does_not_free_the_card() {
    let cluster = Cluster::with_cards(1, 16_000);
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    let gate = Gate::default();
    let binds_unsure = |call: &Call| call.binds("unsure");
    proxy.add(Rule::new(Fault::DropAndHold(gate.clone()), binds_unsure).times(1));
    let refusals = proxy.add(Rule::new(Fault::Refuse(403), binds_unsure));
    // Were the pod's condition written at once, that alone would void the first Binding.
    let writes_unsure = |call: &Call| call.is_write() && call.path.contains("/pods/unsure");
    proxy.add(Rule::new(Fault::Delay(2 * A_WHILE), writes_unsure));
    cluster.api.create(pod("unsure", Ask::cards(1)));
    eventually("the second Binding is refused", || refusals.strikes() > 0);

    cluster.api.create(pod("rival", Ask::cards(1)));
    cluster.await_bound("rival");
    gate.open();
    eventually("the first Binding has landed", || proxy.calls(binds_unsure)[0].status.is_some());
    assert_eq!(proxy.calls(binds_unsure)[0].status, Some(409));
    cluster.await_running("rival");
    cluster.assert_sound();
}

#[test]
fn pod_whose_bind_is_refused_backs_off_frees_its_place_and_shows_why() {
    let cluster = Cluster::with_cards(1, 16_000);
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    let refusals = proxy.add(Rule::new(Fault::Refuse(403), |call| call.binds("refused")));

    let why = cluster.submit_waiting(pod("refused", Ask::cards(1)));
    assert_mentions(&why, &["refused by the lab's proxy"]);
    std::thread::sleep(Duration::from_secs(4));
    assert!(refusals.strikes() < 15, "{} tries are no backing off", refusals.strikes());
    cluster.run(pod("other", Ask::cards(1)));

    refusals.lift();
    cluster.api.delete(&pod_path("other"));
    cluster.await_running("refused");
    cluster.assert_sound();
}

/// Calls `change` while the first Binding of a new pod `a` is on its way.
fn overtake_binding(cluster: &Cluster, proxy: &Proxy, change: impl FnOnce()) {
    let gate = Gate::default();
    let held = proxy.add(Rule::new(Fault::Hold(gate.clone()), Call::is_binding).times(1));
    cluster.api.create(pod("a", Ask::slice(10_000)));
    eventually("the Binding is on its way", || held.strikes() > 0);
    change();
    gate.open();
}

#[test]
fn pod_edited_during_its_bind_is_still_bound() {
    let cluster = Cluster::with_cards(1, 16_000);
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    overtake_binding(&cluster, &proxy, || {
        cluster.api.patch(&pod_path("a"), json!({"metadata": {"labels": {"edited": "yes"}}}));
    });
    cluster.await_running("a");
    cluster.assert_free_mib(6000);
    cluster.assert_sound();
}

#[test]
fn pod_deleted_during_its_bind_leaves_neither_lock_nor_charge() {
    let cluster = Cluster::with_cards(1, 16_000);
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    overtake_binding(&cluster, &proxy, || cluster.api.delete(&pod_path("a")));
    eventually("the lock is released", || cluster.lock("n1").is_none());
    cluster.assert_free_mib(16_000);
    cluster.assert_sound();
}

#[test]
fn pod_replaced_during_its_bind_gets_a_record_of_its_own() {
    let cluster = Cluster::with_cards(1, 16_000);
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    overtake_binding(&cluster, &proxy, || {
        cluster.api.delete(&pod_path("a"));
        cluster.api.create(pod("a", Ask::slice(3000)));
    });
    cluster.await_running("a");
    cluster.assert_free_mib(13_000);
    cluster.assert_sound();
}
