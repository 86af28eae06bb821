//! Elastic quota under the upstream CRDs.

use serde_json::{Value, json};
use stowage_lab::*;

use crate::batch::*;
use crate::cluster::*;

pub fn quota(group: &str, team: &str, resource: &str, [min, max]: [u64; 2]) -> Value {
    json!({
        "apiVersion": format!("{group}/v1alpha1"), "kind": "ElasticQuota",
        "metadata": {"name": team, "namespace": team},
        "spec": {"min": {resource: min}, "max": {resource: max}},
    })
}

#[track_caller]
pub fn await_used(cluster: &Cluster, crd: &Crd, team: &str, resource: &str, used: &str) {
    eventually(&format!("the quota of {team} shows {used} used"), || {
        let quota = cluster.api.get(&crd.path(team, team));
        quota["status"]["used"][resource].as_str().unwrap_or("0") == used
    });
}

fn check_reclaim(group: &'static str) {
    for crd in Crd::ours_and_upstream(group, "elasticquotas") {
        check_reclaim_under(&crd, group);
    }
}

fn check_reclaim_under(crd: &Crd, group: &'static str) {
    let cluster = Cluster::with_cards(8, 16_000);
    let _controller = job_controller(&cluster);
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    crd.install(&cluster);
    let cards = Vendor::NVIDIA.count;
    for team in ["team-a", "team-b"] {
        cluster.api.create_namespace(team, json!({}));
        cluster.api.create(quota(group, team, cards, [4, 8]));
    }
    let submit = |name, team, size| {
        cluster.api.create(job(size, pod(name, Ask::cards(1)).namespace(team)));
    };
    let evictions = || {
        let evicts = |call: &Call| call.method == "DELETE" || call.path.ends_with("/eviction");
        let mut paths: Vec<_> = proxy.calls(evicts).into_iter().map(|call| call.path).collect();
        assert!(paths.iter().all(|path| path.contains("/team-b/")), "{paths:?}");
        paths.sort();
        paths.dedup();
        paths.len()
    };
    submit("borrower", "team-b", 8);
    await_job(&cluster, "borrower", 8, 0);
    await_used(&cluster, crd, "team-b", cards, "8");

    submit("first", "team-a", 3);
    await_job(&cluster, "first", 3, 0);
    assert_eq!(evictions(), 3);

    submit("second", "team-a", 3);
    await_job(&cluster, "second", 1, 2);
    await_job(&cluster, "borrower", 4, 4);
    throughout(3 * A_WHILE, "four were evicted and no more", || evictions() == 4);
    await_used(&cluster, crd, "team-a", cards, "4");
    await_used(&cluster, crd, "team-b", cards, "4");
    cluster.assert_sound();
}

#[test]
fn what_was_lent_comes_back_under_koordinators_quota() {
    check_reclaim(SIGS);
}

#[test]
fn what_was_lent_comes_back_under_the_scheduler_plugins_quota() {
    check_reclaim(X_K8S);
}

#[test]
fn pod_that_is_shutting_down_counts_against_its_quota_across_a_restart() {
    let crd = Crd::ours(SIGS, "elasticquotas");
    let cluster = Cluster::with_cards(2, 16_000);
    let memory = Vendor::NVIDIA.memory;
    crd.install(&cluster);
    cluster.api.create(quota(SIGS, "default", memory, [0, 15_500]));
    let mut scheduler = cluster.scheduler();
    cluster.run(pod("a", Ask::slice(12_001)).slow_to_stop());
    cluster.api.try_delete(&pod_path("a"), 600).unwrap();

    scheduler.kill();
    cluster.api.create(pod("b", Ask::slice(8001)));
    let _scheduler = cluster.scheduler();
    assert_mentions(&cluster.await_waiting("b"), &["quota", "12,001", "8,001", "15,500"]);
    await_used(&cluster, &crd, "default", memory, "12001");

    cluster.api.delete(&pod_path("a"));
    cluster.await_running("b");
    await_used(&cluster, &crd, "default", memory, "8001");
    cluster.assert_sound();
}
