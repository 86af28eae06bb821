//! The node lock: a vendor's unmodified device plugin must never see two pods in flight.

use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use serde_json::json;
use stowage_lab::*;

use crate::cluster::*;

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

#[track_caller]
fn assert_forty_run_with_their_own_slices(cluster: &Cluster) {
    cluster.await_counts(40, 0);
    let grants = cluster.kubelet.grants();
    assert_eq!(grants.len(), 40);
    for Grant { pod, shares, .. } in grants {
        assert_eq!(pod, format!("slice-{}", shares[0].mib - 1000));
    }
    cluster.assert_sound();
}

fn check_burst(plugin: PluginStyle) {
    let options = KubeletOptions { plugin, ..KubeletOptions::default() };
    let cluster = Cluster::start(options, [node("n1").cards(4, 16_000)]);
    let _scheduler = cluster.scheduler();
    cluster.api.create_all(forty_slices());
    assert_forty_run_with_their_own_slices(&cluster);
    let warnings = cluster.api.list("/api/v1/events?fieldSelector=reason%3DFailedScheduling");
    assert_eq!(warnings.len(), 0, "no pod is turned away because another is in flight");
}

#[test]
fn burst_of_slices_is_served_by_a_plugin_that_reads_the_lock() {
    check_burst(PluginStyle::LockFirst);
}

#[test]
fn burst_of_slices_is_served_by_a_plugin_that_scans_the_pods() {
    check_burst(PluginStyle::ScanOnly);
}

#[test]
fn burst_of_slices_survives_a_kill_halfway() {
    let options = KubeletOptions { longest_pause: Duration::from_millis(80), ..Default::default() };
    let cluster = Cluster::start(options, [node("n1").cards(4, 16_000)]);
    let mut scheduler = cluster.scheduler();
    cluster.kubelet.pause();
    cluster.api.create_all(forty_slices());
    cluster.kubelet.resume();
    eventually("half are served", || cluster.kubelet.grants().len() >= 20);
    scheduler.kill();
    assert!(cluster.auditor.binds() < 40, "the kill came too late to test anything");

    let _scheduler = cluster.scheduler();
    assert_forty_run_with_their_own_slices(&cluster);
}

#[test]
fn kill_between_lock_and_binding_does_not_block_the_node() {
    let cluster = Cluster::with_cards(4, 16_000);
    let (proxy, mut scheduler) = cluster.proxied_scheduler();
    let held = proxy.add(Rule::new(Fault::Hold(Gate::default()), Call::is_binding));
    cluster.api.create_all(forty_slices());
    eventually("a Binding is on its way", || held.strikes() > 0);
    scheduler.kill();
    assert!(cluster.lock("n1").is_some(), "the lock is taken before the Binding is sent");

    let _scheduler = cluster.scheduler();
    assert_forty_run_with_their_own_slices(&cluster);
}

#[test]
fn restarted_scheduler_waits_for_the_pod_in_flight() {
    let cluster = Cluster::with_cards(1, 16_000);
    let mut scheduler = cluster.scheduler();
    cluster.kubelet.pause();
    cluster.api.create(pod("first", Ask::slice(1000)));
    cluster.await_bound("first");
    scheduler.kill();

    cluster.api.create(pod("second", Ask::slice(2000)));
    let _scheduler = cluster.scheduler();
    cluster.assert_stays_unbound("second");
    cluster.kubelet.resume();
    cluster.await_counts(2, 0);
    cluster.assert_sound();
}

#[test]
fn large_and_small_slices_are_never_swapped() {
    let nodes: Vec<String> = (0..10).map(|index| format!("n{index}")).collect();
    let cluster = Cluster::with_nodes(nodes.iter().map(|name| node(name).cards(2, 24_000)));
    let _scheduler = cluster.scheduler();

    for round in 0..10 {
        // The pause lets both pods of a pair reach the kubelet, which would then pick at random.
        cluster.kubelet.pause();
        cluster.api.create_all(nodes.iter().flat_map(|node| {
            let sized = |mib| pod(&format!("{node}-{round}-{mib}"), Ask::slice(mib));
            [23_800, 500].map(|mib| only_on(node, sized(mib)))
        }));
        eventually("each node has a pod", || cluster.auditor.binds() >= 20 * round + 10);
        cluster.kubelet.resume();
        cluster.await_counts(20, 0);
        cluster.api.delete("/api/v1/namespaces/default/pods");
    }
    let grants = cluster.kubelet.grants();
    assert_eq!(grants.len(), 200);
    assert!(grants.iter().all(|grant| grant.pod.ends_with(&format!("-{}", grant.shares[0].mib))));
    cluster.assert_sound();
}

#[test]
fn plugin_finds_the_marks_that_it_expects() {
    let cluster = Cluster::with_cards(1, 16_000);
    let _scheduler = cluster.scheduler();
    cluster.kubelet.pause();
    let ask = Ask::slice(3000).and(Vendor::NVIDIA.cores, 30);
    cluster.api.create(pod("a", Ask::nothing()).container(ask).init_container(Ask::nothing()));
    let bound = cluster.await_bound("a");

    for key in [Vendor::NVIDIA.allocated, Vendor::NVIDIA.to_allocate] {
        assert_eq!(bound.annotation(key), Some(";;GPU-0,NVIDIA,3000,30:;"), "{key}");
    }
    assert_eq!(bound.annotation(BIND_PHASE), Some("allocating"));
    assert_eq!(bound.annotation("hami.io/vgpu-node"), Some("n1"));
    for key in ["hami.io/bind-time", "hami.io/vgpu-time"] {
        bound.annotation(key).expect(key).parse::<u32>().expect("Unix seconds");
    }
    let lock = cluster.lock("n1").expect("a lock");
    let time = lock.strip_suffix(",default,a").expect(&lock);
    assert!(time.parse::<Timestamp>().is_ok(), "{time} should be an RFC 3339 time");
    let is_labelled =
        |pod: &serde_json::Value| pod["metadata"]["labels"]["hami.io/vgpu-node"] == "n1";
    throughout(A_WHILE, "no write of ours conflicts with the plugin's", || {
        !is_labelled(&cluster.api.pod("a"))
    });

    cluster.kubelet.resume();
    cluster.await_running("a");
    cluster.await_pod("a", "has the label that HAMi's monitor selects by", is_labelled);
    cluster.assert_sound();
}

#[test]
fn pod_with_two_vendors_keeps_the_node_until_both_have_served_it() {
    let mine = Vendor::MYDEVICE;
    let both = node("n1").cards(2, 16_000);
    let both = both.registers(mine, &Card::row(2, 16_000), RegisterForm::NineFields);
    let cluster = Cluster::with_nodes([both]);
    let _scheduler = cluster.scheduler();
    cluster.api.create_all((0..8).map(|index| {
        let other = Ask::nothing().and(mine.count, 1).and(mine.memory, 200 + index);
        pod(&format!("p{index}"), Ask::slice(100 + index))
            .container(Ask::nothing())
            .container(other.and(mine.cores, 10))
    }));
    cluster.await_counts(8, 0);
    assert_eq!(cluster.kubelet.grants().len(), 16);
    cluster.assert_sound();
}

#[test]
fn locked_node_holds_up_neither_other_nodes_nor_pods_without_devices() {
    let cluster = Cluster::with_nodes(["n1", "n2"].map(|name| node(name).cards(1, 16_000)));
    let _scheduler = cluster.scheduler();
    cluster.kubelet.pause();
    cluster.api.create(only_on("n1", pod("stuck", Ask::slice(1000))));
    cluster.await_bound("stuck");

    cluster.api.create(only_on("n1", pod("behind", Ask::slice(1000))));
    cluster.api.create(only_on("n2", pod("elsewhere", Ask::slice(1000))));
    cluster.api.create(only_on("n1", pod("plain", Ask::cpus(1))));
    cluster.await_bound("elsewhere");
    cluster.await_bound("plain");
    assert_eq!(cluster.api.pod("behind").node(), None);

    cluster.kubelet.resume();
    cluster.await_counts(4, 0);
    cluster.assert_sound();
}

#[test]
fn holder_keeps_the_lock_until_it_is_really_gone() {
    let cluster = Cluster::with_cards(1, 16_000);
    let _scheduler = cluster.scheduler();
    cluster.kubelet.pause();
    cluster.api.create(pod("holder", Ask::slice(1000)));
    cluster.await_bound("holder");
    cluster.api.create(pod("next", Ask::slice(2000)));

    cluster.api.try_delete(&pod_path("holder"), 600).unwrap();
    cluster.assert_stays_unbound("next");
    cluster.api.delete(&pod_path("holder"));
    cluster.await_bound("next");

    cluster.kubelet.resume();
    cluster.await_running("next");
    cluster.assert_sound();
}

#[test]
fn lock_that_guards_nothing_is_broken() {
    let cluster = Cluster::with_cards(1, 16_000);
    let _scheduler = cluster.scheduler();
    cluster.run(pod("admitted", Ask::slice(1000)));
    cluster.run(pod("failed", Ask::slice(1000)));
    cluster.api.set_phase("failed", "Failed");

    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ");
    for (name, lock) in [
        ("after-a-pod-that-is-gone", format!("{now},default,gone")),
        ("after-an-admitted-pod", format!("{now},default,admitted")),
        ("after-a-failed-pod", format!("{now},default,failed")),
        ("after-an-old-bare-time", LONG_AGO.to_owned()),
        ("after-a-bad-time", "yesterday,default,gone".to_owned()),
        ("after-two-fields", format!("{LONG_AGO},default")),
        ("after-nonsense", "🔒".to_owned()),
    ] {
        cluster.api.annotate(&node_path("n1"), NODE_LOCK, Some(&lock));
        cluster.run(pod(name, Ask::slice(1000)));
    }
    cluster.assert_sound();
}

#[test]
fn old_lock_of_a_foreign_pod_in_flight_is_respected() {
    let cluster = Cluster::with_cards(1, 16_000);
    cluster.kubelet.pause();
    cluster.api.annotate(&node_path("n1"), NODE_LOCK, Some(&format!("{LONG_AGO},default,theirs")));
    cluster.api.create(bound_to("n1", placed_by_hami("theirs", "GPU-0", 1000)));
    let _scheduler = cluster.scheduler();

    cluster.api.create(pod("ours", Ask::slice(2000)));
    cluster.assert_stays_unbound("ours");
    cluster.kubelet.resume();
    cluster.await_counts(2, 0);
    cluster.assert_sound();
}

#[test]
fn fresh_lock_of_a_foreign_pod_about_to_be_bound_is_respected() {
    let cluster = Cluster::with_cards(1, 16_000);
    cluster.api.create(placed_by_hami("theirs", "GPU-0", 1000));
    let lock = format!("{},default,theirs", Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ"));
    cluster.api.annotate(&node_path("n1"), NODE_LOCK, Some(&lock));
    let _scheduler = cluster.scheduler();

    cluster.api.create(pod("ours", Ask::slice(2000)));
    cluster.assert_stays_unbound("ours");
    let binding = json!({"metadata": {"name": "theirs"}, "target": {"name": "n1"}});
    cluster.api.call(Method::POST, &format!("{}/binding", pod_path("theirs")), &binding).unwrap();
    cluster.await_counts(2, 0);
    cluster.assert_sound();
}
