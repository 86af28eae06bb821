//! A dump of a cluster, with a change made to it.

use serde_json::json;
use stowage_sim::State::*;

use crate::cluster::*;

fn replica_on(node: &str) -> Manifest {
    let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "chat-5d9c7", "controller": true}]);
    let pod = whole("chat-5d9c7-abcde", 1).label("app", "chat").label("pod-template-hash", "5d9c7");
    pod.with("metadata/ownerReferences", owner).running(node, "g0,NVIDIA,16000,100:;")
}

fn deployment(replicas: u32) -> Manifest {
    whole("chat", 1)
        .label("app", "chat")
        .times(replicas)
        .with("spec/selector/matchLabels/app", "chat")
}

#[test]
fn a_workload_is_scaled_up_beside_its_running_pods() {
    let run = run([node("n", &[16_000; 8]), replica_on("n"), deployment(40)]);
    assert_eq!((run.count("chat", Running), run.count("chat", Waiting)), (8, 32));
}

#[test]
fn a_scale_down_is_refused_by_name() {
    let run = run([node("n", &[16_000]), replica_on("n"), deployment(0)]);
    assert_eq!(
        run.0.warnings,
        [
            "Deployment default/chat has 1 pod in the input and wants 0; that change cannot be simulated"
        ]
    );
}

#[test]
fn the_pods_of_a_removed_node_are_evicted_and_their_controllers_replace_them() {
    for workload in [None, Some(deployment(1))] {
        let bare = whole("bare", 1).running("gone", "g1,NVIDIA,16000,100:;");
        let run =
            run([node("n", &[16_000; 8]), replica_on("gone"), bare].into_iter().chain(workload));
        assert_eq!(run.names(Evicted), "chat-5d9c7-abcde bare");
        assert_eq!((run.count("chat", Running), run.count("bare", Running)), (1, 0));
        assert_eq!(
            run.0.warnings,
            ["the input lacks the nodes of 2 pods (gone): those pods count as evicted"]
        );
    }
}

#[test]
fn a_job_runs_in_waves_until_it_has_its_completions() {
    let run = run([
        node("n", &[16_000; 8]),
        whole("job", 1).lasts("10m").batch_of(2).with("spec/completions", 6),
    ]);
    let starts = Vec::from_iter((0..6).map(|at| run.bound_at(&format!("job-{at}")).unwrap()));
    assert_eq!((starts, run.count("job", Finished)), (vec![0, 0, 600, 600, 1200, 1200], 6));
}

#[test]
fn a_runtime_class_adds_its_overhead_and_its_selector() {
    let host = |name| bare_node(name).with("status/allocatable/cpu", 16);
    let class = object("node.k8s.io/v1", "RuntimeClass", "sandbox")
        .with("overhead/podFixed/cpu", 4)
        .with("scheduling/nodeSelector/pool", "sandbox");
    let job = pod("job").limit("cpu", 6).with("spec/runtimeClassName", "sandbox").batch_of(2);
    let run = run([host("plain"), host("sandbox").label("pool", "sandbox"), class, job]);
    assert_eq!((run.node("job-0"), &*run.names(Waiting)), ("sandbox", "job-1"));
}

#[test]
fn a_limit_range_gives_its_defaults_to_new_pods_of_its_namespace() {
    let range = object("v1", "LimitRange", "usual")
        .with("spec/limits", json!([{"type": "Container", "defaultRequest": {"cpu": 3}}]));
    let run = run([
        bare_node("n").with("status/allocatable/cpu", 4),
        range,
        pod("a").times(2),
        pod("b").namespace("other").times(2),
    ]);
    assert_eq!(run.names(Waiting), "a-1");
}

#[test]
fn a_daemon_set_gets_a_pod_on_each_node_that_allows_it_and_a_cron_job_is_named() {
    let tainted =
        bare_node("tainted").with("spec/taints", json!([{"key": "pool", "effect": "NoSchedule"}]));
    let daemons = object("apps/v1", "DaemonSet", "exporter")
        .with("spec/template/spec/containers", json!([{"name": "main"}]));
    let run = run([bare_node("a"), bare_node("b"), tainted, daemons]);
    assert_eq!(
        Vec::from_iter(run.0.pods.iter().map(|pod| pod.node.as_deref())),
        [Some("a"), Some("b")]
    );

    let cron = object("batch/v1", "CronJob", "nightly")
        .with("spec/jobTemplate/spec/template/spec/containers", json!([{"name": "main"}]));
    let mut manifests = stowage_sim::manifest::Manifests::default();
    manifests
        .add(
            &stowage_api::file::Source::read(
                "input".to_owned(),
                cron.0.to_string().as_bytes(),
                1 << 20,
            )
            .unwrap(),
        )
        .unwrap();
    assert!(
        manifests.warnings().concat().contains("CronJob nightly cannot be simulated"),
        "{:?}",
        manifests.warnings()
    );
}

#[test]
fn a_stateful_set_s_lost_pod_comes_back_as_it_was() {
    let owner =
        json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "controller": true}]);
    let lost = pod("db-0").with("metadata/ownerReferences", owner).with("spec/nodeName", "gone");
    let run = run([bare_node("n"), lost, pod("db").times(1).with("kind", "StatefulSet")]);
    assert_eq!(run.names(Running), "db-0-replacement");
}

#[test]
fn a_limit_range_refuses_a_pod_beyond_it_and_a_quota_of_the_api_server_is_named() {
    let range = |max: u32| {
        object("v1", "LimitRange", "usual")
            .with("spec/limits", json!([{"type": "Container", "max": {"cpu": max}}]))
    };
    let quota = object("v1", "ResourceQuota", "all").with("spec/hard/pods", 1);
    let run = run([
        bare_node("n"),
        range(1),
        range(2),
        quota,
        pod("small").limit("cpu", 2),
        pod("large").limit("cpu", "2001m"),
    ]);
    assert_eq!(run.names(Refused), "large");
    assert!(
        run.0.warnings[0]
            .starts_with("ResourceQuota default/all limits pods, which cannot be simulated")
    );
}
