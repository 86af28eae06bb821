//! Usage that outlasts the scheduler, minimum runtimes and moves, on a real API server.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use stowage_lab::*;

use crate::cluster::*;
use crate::inspect::{json_of, plugin};

const USAGE_LEASE: &str =
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/stowage-usage";

/// A scheduler with this `scheduling` section.
pub fn configured(cluster: &Cluster, scheduling: Value) -> Scheduler {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, json!({"scheduling": scheduling}).to_string()).unwrap();
    Scheduler::spawn(
        &stowage(),
        &cluster.plane.kubeconfig(),
        &["--config", config.path().to_str().unwrap()],
    )
    .ready()
}

pub fn deployment(replicas: usize, pod: PodBuilder) -> Value {
    let pod = Value::from(pod.spec(json!({"restartPolicy": "Always"})));
    let labels = json!({"app": pod.name()});
    let template = json!({"metadata": {"labels": labels, "annotations": pod["metadata"]["annotations"]}, "spec": pod["spec"]});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": pod.name(), "namespace": pod.namespace()},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    })
}

#[test]
fn usage_outlasts_the_scheduler_and_decides_who_goes_first() {
    let cluster = Cluster::with_cards(1, 16_000);
    cluster.api.create_namespace("other", json!({}));
    let mut first = configured(&cluster, json!({"order": "fair"}));
    cluster.run(pod("earlier", Ask::slice(8000)));
    eventually("the counter rises", || {
        let metrics = first.fetch("/metrics").unwrap();
        let line = metrics
            .lines()
            .find(|own| own.starts_with("stowage_gpu_held_seconds_total{team=\"default\""));
        line.and_then(|own| own.rsplit(' ').next()?.parse::<f64>().ok())
            .is_some_and(|seconds| seconds >= 2.0)
    });
    first.terminate();
    assert!(first.wait_for_exit().success());
    cluster.api.delete(&pod_path("earlier"));

    let kubeconfig = &cluster.plane.kubeconfig();
    let row = &json_of(kubeconfig, "top usage --days 2")["usage"][0];
    assert!(
        row["team"] == "default" && row["gpusNow"] == 0.5 && row["gpuHours"].as_f64() > Some(0.0),
        "{row}"
    );
    let (_, csv, _) = plugin(kubeconfig, "top usage --lease kube-system/stowage-usage -o csv");
    assert!(
        csv.starts_with("team,model,since,until,gpu_hours,") && csv.contains("\ndefault,"),
        "{csv}"
    );

    cluster.api.create(pod("again", Ask::cards(1)));
    cluster.api.create(pod("newcomer", Ask::cards(1)).namespace("other"));
    let _second = configured(&cluster, json!({"order": "fair"}));
    eventually("the team that has used less goes first", || {
        cluster.api.get("/api/v1/namespaces/other/pods/newcomer")["spec"]["nodeName"].is_string()
    });
    cluster.await_waiting("again");
}

#[test]
fn usage_that_a_newer_release_has_stored_is_left_alone() {
    let cluster = Cluster::with_cards(1, 16_000);
    let annotations = json!({"stowage.dev/gpu-time": r#"{"version":2}"#});
    let metadata =
        json!({"name": "stowage-usage", "namespace": "kube-system", "annotations": annotations});
    cluster.api.create(
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}),
    );
    let mut scheduler = configured(&cluster, json!({"order": "age"}));
    cluster.run(pod("job", Ask::cards(1)));
    scheduler.terminate();
    scheduler.wait_for_exit();
    assert_mentions(&scheduler.log(), &["needs a newer Stowage"]);
    assert_eq!(cluster.api.get(USAGE_LEASE)["metadata"]["annotations"], annotations);
}

#[test]
fn a_pod_says_when_the_minimum_runtime_of_its_victim_ends_and_starts_then() {
    let cluster = Cluster::with_cards(1, 16_000);
    cluster.add_high_priority();
    let _scheduler = configured(&cluster, json!({"minimumRuntime": "8s"}));
    let submitted = Timestamp::now();
    cluster.run(pod("young", Ask::cards(1)));
    let message = cluster.submit_waiting(high_priority(pod("urgent", Ask::cards(1))));
    let until: Timestamp = message
        .split_once("within their minimum runtime until ")
        .expect(&message)
        .1
        .parse()
        .unwrap();
    cluster.await_bound("urgent");
    let earliest = submitted + Duration::from_secs(8);
    assert!(
        earliest <= until
            && until <= Timestamp::now() + Duration::from_secs(1)
            && earliest <= Timestamp::now()
    );
}

#[test]
fn a_deployments_pod_is_moved_and_its_replacement_gets_the_place_that_was_kept() {
    let cluster = Cluster::with_cards(2, 16_000);
    let _controllers =
        cluster.plane.controller_manager(&["deployment-controller", "replicaset-controller"]);
    let _scheduler = configured(&cluster, json!({"consolidation": true, "devicePolicy": "spread"}));
    cluster.api.create(deployment(1, pod("one", Ask::slice(6000))));
    cluster.api.create(deployment(1, pod("two", Ask::slice(6000))));
    cluster.await_counts(2, 0);
    cluster.run(pod("whole", Ask::cards(1)));
    cluster.await_counts(3, 0);
    eventually("the victim is told", || {
        let events =
            cluster.api.list("/api/v1/namespaces/default/events?fieldSelector=reason%3DPreempted");
        matches!(&events[..], [only] if only["message"].as_str().unwrap().starts_with("moved so that pod default/whole fits"))
    });
    cluster.assert_sound();
}
