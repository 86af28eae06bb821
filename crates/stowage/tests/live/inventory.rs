//! Nodes and cards that appear, change and vanish.

use serde_json::{Value, json};
use stowage_lab::*;

use crate::cluster::*;

fn register(cluster: &Cluster, cards: &[Card]) {
    let text = Vendor::NVIDIA.register_text(cards, RegisterForm::Json);
    cluster.api.annotate(&node_path("n1"), Vendor::NVIDIA.register, Some(&text));
}

/// Waits until the scheduler has seen every change to `n1` so far. Nodes and pods come by
/// separate watches, so a pod that is created after a change could otherwise overtake it.
fn await_node_seen(cluster: &Cluster) {
    let mark = cluster.api.get(&node_path("n1")).version().to_owned();
    cluster.api.patch(&node_path("n1"), json!({"metadata": {"labels": {"seen": mark}}}));
    cluster.run(pod("scout", Ask::nothing()).spec(json!({"nodeSelector": {"seen": mark}})));
    cluster.api.delete(&pod_path("scout"));
}

#[test]
fn cards_are_read_from_all_three_register_forms() {
    let forms = [RegisterForm::SevenFields, RegisterForm::NineFields, RegisterForm::Json];
    let cases: Vec<_> = [Vendor::NVIDIA, Vendor::MYDEVICE]
        .into_iter()
        .flat_map(|vendor| forms.map(|form| (vendor, form)))
        .map(|(vendor, form)| (format!("{}-{form:?}", vendor.word).to_lowercase(), vendor, form))
        .collect();
    let mut cards = Card::row(3, 16_000);
    cards[1].healthy = false;
    let registered =
        |(name, vendor, form): &(String, _, _)| node(name).registers(*vendor, &cards, *form);
    let cluster = Cluster::with_nodes(cases.iter().map(registered));
    let _scheduler = cluster.scheduler();

    for (name, vendor, _) in &cases {
        let ask = |count| Ask::nothing().and(vendor.count, count);
        cluster.submit_waiting(only_on(name, pod(&format!("{name}-three"), ask(3))));
        let running = cluster.run(only_on(name, pod(name, ask(2))));
        let mut held: Vec<_> = vendor.record(&running).remove(0);
        held.sort_by(|a, b| a.card.cmp(&b.card));
        let held: Vec<_> = held.iter().map(|share| (share.card.as_str(), share.mib)).collect();
        assert_eq!(held, [("GPU-0", 16_000), ("GPU-2", 16_000)], "{name}");
    }
    cluster.assert_sound();
}

#[test]
fn handshake_is_asked_only_of_nodes_that_have_the_device() {
    let key = Vendor::MYDEVICE.handshake;
    let with = node("with").registers(Vendor::MYDEVICE, &Card::row(1, 8000), RegisterForm::Json);
    let cluster = Cluster::with_nodes([with.annotation(key, "Reported just now"), node("without")]);
    let _scheduler = cluster.scheduler();

    eventually("the handshake is asked for", || {
        let node = cluster.api.get(&node_path("with"));
        node.annotation(key).is_some_and(|value| value.starts_with("Requesting_"))
    });
    assert_eq!(cluster.api.get(&node_path("without"))["metadata"]["annotations"], Value::Null);
}

#[test]
fn unreadable_register_annotation_affects_its_own_node_alone() {
    let broken = node("broken").cards(1, 16_000).annotation(Vendor::NVIDIA.register, "[{\"id\":");
    let cluster = Cluster::with_nodes([broken, node("n1").cards(1, 16_000)]);
    let _scheduler = cluster.scheduler();

    assert_eq!(cluster.run(pod("a", Ask::cards(1))).node(), Some("n1"));
    let why = cluster.submit_waiting(pod("b", Ask::cards(1)));
    assert_mentions(&why, &[Vendor::NVIDIA.register]);
    cluster.run(only_on("broken", pod("no-device", Ask::cpus(1))));
    cluster.assert_sound();
}

#[test]
fn node_with_a_plain_count_takes_whole_cards_and_no_slices() {
    let cluster = Cluster::with_nodes([node("n1").offers(Vendor::NVIDIA.count, "2")]);
    let (proxy, _scheduler) = cluster.proxied_scheduler();

    cluster.submit_waiting(pod("slice", Ask::slice(1000)));
    cluster.api.create_all(["a", "b", "c"].map(|name| pod(name, Ask::cards(1))));
    cluster.await_counts(2, 2);
    assert_eq!(proxy.calls(|call| call.is_write() && call.path.contains("/nodes/")).len(), 0);
    cluster.assert_sound();
}

#[test]
fn waiting_pod_takes_a_node_and_then_a_card_that_appear() {
    let cluster = Cluster::with_nodes([]);
    let _scheduler = cluster.scheduler();
    cluster.submit_waiting(pod("a", Ask::cards(1)));
    cluster.api.create(node("n1").cards(1, 16_000));
    cluster.await_running("a");

    cluster.submit_waiting(pod("b", Ask::cards(1)));
    register(&cluster, &Card::row(2, 16_000));
    assert_eq!(cards_of(&cluster.await_running("b")), ["GPU-1"]);
    cluster.assert_sound();
}

#[test]
fn node_that_vanishes_and_returns_still_carries_its_pods() {
    let cluster = Cluster::with_cards(1, 16_000);
    let mut scheduler = cluster.scheduler();
    cluster.run(pod("a", Ask::slice(10_000)));

    cluster.api.delete(&node_path("n1"));
    cluster.api.create(node("n1").cards(1, 16_000));
    await_node_seen(&cluster);
    cluster.assert_free_mib(6000);

    // This time the scheduler learns of the pod first, and of its node afterwards.
    scheduler.kill();
    cluster.api.delete(&node_path("n1"));
    let _scheduler = cluster.scheduler();
    cluster.submit_waiting(pod("b", Ask::slice(1000)));
    cluster.api.create(node("n1").cards(1, 16_000));
    cluster.await_running("b");
    cluster.assert_free_mib(5000);
    cluster.assert_sound();
}

#[test]
fn pods_queued_for_a_node_that_vanishes_go_elsewhere() {
    let cluster = Cluster::with_cards(1, 16_000);
    let _scheduler = cluster.scheduler();
    cluster.kubelet.pause();
    cluster.api.create(pod("head", Ask::slice(1000)));
    cluster.await_bound("head");
    cluster.api.create_all(["a", "b", "c"].map(|name| pod(name, Ask::slice(1000))));
    cluster.assert_stays_unbound("a");

    cluster.api.delete(&node_path("n1"));
    cluster.api.create(node("n2").cards(1, 16_000));
    cluster.kubelet.resume();
    for name in ["a", "b", "c"] {
        assert_eq!(cluster.await_running(name).node(), Some("n2"));
    }
    cluster.assert_sound();
}

#[test]
fn pods_queued_for_a_card_that_fails_get_another() {
    let cluster = Cluster::with_cards(1, 16_000);
    let _scheduler = cluster.scheduler();
    cluster.kubelet.pause();
    cluster.api.create(pod("head", Ask::slice(1000)));
    cluster.await_bound("head");
    cluster.api.create(pod("queued", Ask::slice(1000)));
    cluster.assert_stays_unbound("queued");

    let mut cards = Card::row(2, 16_000);
    cards[0].healthy = false;
    register(&cluster, &cards);
    cluster.kubelet.resume();
    assert_eq!(cards_of(&cluster.await_running("queued")), ["GPU-1"]);
    cluster.assert_sound();
}

#[test]
fn node_that_shrinks_below_its_load_takes_nothing_more() {
    let cluster = Cluster::with_nodes([node("n1").cards(1, 16_000).offers("cpu", "8")]);
    let _scheduler = cluster.scheduler();
    cluster.run(pod("large", Ask::slice(10_000).and("cpu", 6)));

    register(&cluster, &Card::row(1, 8000));
    let status = format!("{}/status", node_path("n1"));
    cluster.api.patch(&status, json!({"status": {"allocatable": {"cpu": "4"}}}));
    await_node_seen(&cluster);
    cluster.submit_waiting(pod("slice", Ask::slice(1000)));
    cluster.submit_waiting(pod("cpu", Ask::cpus(1)));

    cluster.api.delete(&pod_path("large"));
    cluster.await_counts(2, 0);
    cluster.assert_free_mib(7000);
    cluster.assert_sound();
}

#[test]
fn card_that_is_lost_and_found_still_carries_its_pods() {
    let cluster = Cluster::with_cards(2, 16_000);
    let _scheduler = cluster.scheduler();
    let lost = cards_of(&cluster.run(pod("a", Ask::slice(10_000))));

    let mut cards = Card::row(2, 16_000);
    cards.retain(|card| !lost.contains(&card.id));
    register(&cluster, &cards);
    await_node_seen(&cluster);
    assert_ne!(cards_of(&cluster.run(pod("b", Ask::cards(1)))), lost);
    cluster.submit_waiting(pod("c", Ask::slice(1000)));

    register(&cluster, &Card::row(2, 16_000));
    assert_eq!(cards_of(&cluster.await_running("c")), lost);
    cluster.assert_free_mib(5000);
    cluster.assert_sound();
}

#[test]
fn a_card_whose_id_changes_under_a_pod_is_not_given_out_again() {
    let cluster = Cluster::with_cards(1, 16_000);
    let _scheduler = cluster.scheduler();
    cluster.run(pod("old", Ask::slice(10_000)));
    register(&cluster, &Card::row(2, 16_000)[1..]);
    cluster.api.create(pod("next", Ask::slice(10_000)));
    cluster.await_pod("next", "told of the old card", |pod| {
        pod.why_waiting().is_some_and(|why| why.contains("without a usable allocation record"))
    });
    cluster.api.delete(&pod_path("old"));
    assert_eq!(cards_of(&cluster.await_running("next")), ["GPU-1"]);
}
