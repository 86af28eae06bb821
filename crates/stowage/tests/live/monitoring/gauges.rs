//! The gauges of cards and pods are true, can be joined, and keep nothing of a pod that is over.

use std::collections::BTreeSet;

use stowage_lab::*;

use super::{MIB, await_values, scrape, tools};
use crate::accounting::while_the_watch_is_down;
use crate::batch::{Crd, SIGS};
use crate::cluster::*;
use crate::quota::{await_used, quota};

/// The series in a scrape whose names begin with `prefix`, each with its value.
fn series(scheduler: &Scheduler, prefix: &str) -> Vec<(String, f64)> {
    let page = scheduler.fetch("/metrics").unwrap();
    let lines = page.lines().filter(|line| line.starts_with(prefix));
    let split = lines.map(|line| line.rsplit_once(' ').unwrap());
    split.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

#[test]
fn gauges_of_cards_join_and_add_up_as_pods_come_and_go() {
    let Some(tools) = tools() else { return };
    let cluster = Cluster::with_nodes(["n1", "n2"].map(|name| node(name).cards(2, 16_000)));
    let scheduler = cluster.scheduler();
    let prometheus = scrape(&tools, &[("scheduler", &[scheduler.address()])]);
    let slice = |mib, cores| Ask::slice(mib).and(Vendor::NVIDIA.cores, cores);
    let on_first_card =
        |pod: PodBuilder| only_on("n1", pod).annotation("nvidia.com/use-gpuuuid", "GPU-0");
    let series_of_cards = || -> BTreeSet<String> {
        let all = ["hami_gpu_", "hami_node_"].map(|prefix| series(&scheduler, prefix)).concat();
        all.into_iter().map(|(series, _)| series).collect()
    };
    let check = |mib: f64, cores: f64, pods: f64| {
        let card = r#"{node="n1", device_uuid="GPU-0"}"#;
        let expected = [
            (&*format!("hami_gpu_memory_allocated_bytes{card}"), mib * MIB),
            (&format!("hami_gpu_core_allocated_ratio{card}"), cores),
            (&format!("hami_node_gpu_memory_allocated_ratio{card}"), mib / 16_000.0),
            (&format!("sum(hami_vgpu_memory_allocated_bytes{card})"), mib * MIB),
            (&format!("sum(hami_vgpu_core_allocated_ratio{card})"), cores),
            ("count(hami_vgpu_memory_allocated_bytes)", pods),
            // Prometheus refuses a join that is not one to one.
            (
                "count(hami_gpu_memory_allocated_bytes
                    / on (node, device_uuid, device_index, device_type) hami_gpu_memory_limit_bytes)",
                4.0,
            ),
        ];
        await_values(&prometheus, &expected);
        let all = series(&scheduler, "hami_");
        assert_eq!(all.iter().map(|(series, _)| series).collect::<BTreeSet<_>>().len(), all.len());
    };

    let at_first = series_of_cards();
    assert_eq!(at_first.len(), 4 * 7);
    cluster.run(on_first_card(pod("a", slice(1000, 10))));
    cluster.run(on_first_card(pod("pair", slice(2000, 20)).container(slice(3000, 5))));
    cluster.run(only_on("n2", pod("elsewhere", slice(500, 50))));
    check(6000.0, 35.0, 3.0);

    cluster.api.delete(&pod_path("a"));
    let starting = pod("starting", slice(100, 1)).init_container(slice(4000, 40));
    cluster.api.create(on_first_card(starting).slow_to_initialize());
    check(9000.0, 65.0, 3.0);
    cluster.kubelet.finish_init_container("starting");
    cluster.api.delete(&pod_path("pair"));
    check(100.0, 1.0, 2.0);
    assert_eq!(series_of_cards(), at_first);
}

#[test]
fn quota_and_gauges_show_the_successor_and_nothing_of_the_pod_that_is_over() {
    let crd = Crd::ours(SIGS, "elasticquotas");
    let cluster = Cluster::with_cards(8, 16_000);
    crd.install(&cluster);
    cluster.api.create(quota(SIGS, "default", Vendor::NVIDIA.count, [0, 64]));
    let (proxy, scheduler) = cluster.proxied_scheduler();
    let await_sole_holder = |name: &str| {
        cluster.await_running(name);
        eventually(&format!("the gauges show eight cards held by {name} alone"), || {
            let held = series(&scheduler, "hami_vgpu_memory_allocated_bytes");
            let is_its_card = |(series, bytes): &(String, f64)| {
                series.contains(&format!(r#"pod="{name}""#)) && *bytes == 16_000.0 * MIB
            };
            let mut quota = series(&scheduler, "scheduler_elastic_quota_status").into_iter();
            held.len() == 8
                && held.iter().all(is_its_card)
                && quota.any(|(series, cards)| series.contains(r#"field="used""#) && cards == 8.0)
        });
        await_used(&cluster, &crd, "default", Vendor::NVIDIA.count, "8");
    };

    cluster.run(pod("a", Ask::cards(8)));
    for (holder, phase, next) in [("a", "Succeeded", "b"), ("b", "Failed", "c")] {
        cluster.submit_waiting(pod(next, Ask::cards(8)));
        cluster.api.set_phase(holder, phase);
        await_sole_holder(next);
    }
    cluster.submit_waiting(pod("d", Ask::cards(8)));
    while_the_watch_is_down(&proxy, || cluster.api.delete(&pod_path("c")));
    await_sole_holder("d");
    while_the_watch_is_down(&proxy, || {
        cluster.api.delete(&pod_path("d"));
        cluster.api.create(pod("d", Ask::cards(8)));
    });
    await_sole_holder("d");
    cluster.assert_sound();
}
