//! A pod's owner can write its annotations, so a record is trusted only so far.

use serde_json::json;
use stowage_lab::*;

use crate::cluster::*;

const RECORD: &str = Vendor::NVIDIA.allocated;

#[test]
fn record_on_an_unbound_pod_means_nothing() {
    let cluster = Cluster::with_cards(1, 16_000);
    let gates = json!({"schedulingGates": [{"name": "example.com/hold"}]});
    cluster
        .api
        .create(of_scheduler("stowage", placed_by_hami("hoarder", "GPU-0", 16_000)).spec(gates));
    let _scheduler = cluster.scheduler();
    cluster.assert_free_mib(16_000);

    let forged = "GPU-0,NVIDIA,1,0:;";
    let cheat = pod("cheat", Ask::slice(10_000)).annotation(RECORD, forged);
    let running = cluster.run(cheat.annotation(Vendor::NVIDIA.to_allocate, forged));
    assert_eq!(running.annotation(RECORD), Some("GPU-0,NVIDIA,10000,0:;"));
    cluster.assert_free_mib(6000);
    cluster.assert_sound();
}

#[test]
fn forged_record_on_a_pod_without_devices_takes_no_card() {
    let cluster = Cluster::with_cards(1, 16_000);
    let mut scheduler = cluster.scheduler();
    let squatter = pod("squatter", Ask::cpus(1)).annotation(RECORD, "GPU-0,NVIDIA,16000,100:;");
    cluster.run(squatter.annotation("hami.io/vgpu-node", "n1"));
    cluster.assert_free_mib(16_000);

    scheduler.kill();
    let _scheduler = cluster.scheduler();
    cluster.assert_free_mib(16_000);
}

#[test]
fn edits_to_the_record_of_a_bound_pod_free_nothing() {
    let cluster = Cluster::with_cards(1, 16_000);
    let mut scheduler = cluster.scheduler();
    cluster.run(pod("a", Ask::slice(10_000)));

    let edits = [Some("GPU-0,NVIDIA,1,0:;"), Some("GPU-9,NVIDIA,10000,0:;"), Some("?"), None];
    for edit in edits {
        cluster.api.annotate(&pod_path("a"), RECORD, edit);
        cluster.assert_free_mib(6000);
    }
    // A fresh scheduler never saw the true record, and must not believe the edited one.
    for edit in edits {
        scheduler.kill();
        cluster.api.annotate(&pod_path("a"), RECORD, edit);
        scheduler = cluster.scheduler();
        cluster.submit_waiting(pod("b", Ask::slice(6001)));
        cluster.api.delete(&pod_path("b"));
    }
    cluster.api.delete(&pod_path("a"));
    cluster.assert_free_mib(16_000);
    cluster.assert_sound();
}

#[test]
fn pod_placed_by_hami_holds_what_its_record_says() {
    let cluster = Cluster::with_cards(1, 16_000);
    let _scheduler = cluster.scheduler();
    cluster.plant(placed_by_hami("theirs", "GPU-0", 10_000));
    cluster.assert_free_mib(6000);
    cluster.assert_sound();
}

#[test]
fn device_pod_without_a_record_closes_its_node_to_slices_until_it_ends() {
    let cluster = Cluster::with_cards(2, 16_000);
    let _scheduler = cluster.scheduler();
    cluster.plant(of_scheduler("default-scheduler", pod("stranger", Ask::cards(1))));

    let why = cluster.submit_waiting(pod("slice", Ask::slice(1000)));
    assert_mentions(&why, &["stranger"]);
    cluster.run(pod("no-device", Ask::cpus(1)));
    cluster.api.set_phase("stranger", "Succeeded");
    cluster.await_running("slice");
    cluster.assert_sound();
}
