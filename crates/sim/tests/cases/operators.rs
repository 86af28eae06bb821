//! The workloads of operators stand for their pods, and start whole or wait whole.

use serde_json::{Value, json};
use stowage_sim::State::*;

use crate::cluster::*;

fn cards(count: usize) -> Manifest {
    node("n", &vec![16_000; count])
}

fn template(scheduler: &str) -> Value {
    json!({"spec": whole("", 1).with("spec/schedulerName", scheduler).0["spec"]})
}

fn mpi_job(template: &Value) -> Manifest {
    let roles = json!({"Launcher": {"template": template}, "Worker": {"replicas": 2, "template": template}});
    object("kubeflow.org/v2beta1", "MPIJob", "j").with("spec/mpiReplicaSpecs", roles)
}

fn leader_worker_set(template: &Value) -> Manifest {
    let group = json!({"size": 3, "workerTemplate": template});
    object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "j")
        .with("spec/leaderWorkerTemplate", group)
}

fn job_set(template: &Value) -> Manifest {
    let job = |name: &str, pods: u32| json!({"name": name, "template": {"spec": {"parallelism": pods, "template": template}}});
    object("jobset.x-k8s.io/v1alpha2", "JobSet", "j")
        .with("spec/replicatedJobs", json!([job("a", 1), job("b", 2)]))
}

/// Workloads called `j` of three pods each.
fn workloads(scheduler: &str) -> Vec<Manifest> {
    let template = template(scheduler);
    let roles =
        json!({"Master": {"template": template}, "Worker": {"replicas": 2, "template": template}});
    let ray = json!({
        "headGroupSpec": {"template": template},
        "workerGroupSpecs": [{"groupName": "g", "replicas": 1, "numOfHosts": 2, "template": template}],
    });
    let job = object("batch/v1", "Job", "j")
        .with("spec", json!({"parallelism": 3, "template": template}));
    let mut all = vec![
        object("kubeflow.org/v1", "PyTorchJob", "j").with("spec/pytorchReplicaSpecs", roles),
        mpi_job(&template),
        object("ray.io/v1", "RayCluster", "j").with("spec", ray.clone()),
        object("ray.io/v1", "RayJob", "j").with("spec/rayClusterSpec", ray),
        leader_worker_set(&template),
        job.clone().label("kueue.x-k8s.io/queue-name", "q").with("spec/suspend", true),
    ];
    if scheduler == "volcano" {
        let tasks = json!([{"name": "t", "replicas": 3, "template": template}]);
        all.push(object("batch.volcano.sh/v1alpha1", "Job", "j").with("spec/tasks", tasks));
        all.push(job.annotate("scheduling.volcano.sh/group-min-member", "3"));
    } else {
        all.extend([job_set(&template), job.annotate("kai.scheduler/batch-min-member", "3")]);
    }
    all
}

#[test]
fn each_kind_starts_whole_or_waits_whole() {
    for workload in [workloads("volcano"), workloads("kai-scheduler")].concat() {
        let running = |count| {
            let run = run([cards(count), workload.clone()]);
            (run.count("j", Running), run.count("j", Waiting))
        };
        assert_eq!((running(2), running(3)), ((0, 3), (3, 0)), "{}", workload.0);
    }
}

#[test]
fn each_replica_of_a_leader_worker_set_is_a_gang() {
    let set = leader_worker_set(&template("")).with("spec/replicas", 3);
    assert_eq!(run([cards(8), set.clone()]).count("j", Running), 6);
    let leader_first = set.with("spec/replicas", 1).with("spec/startupPolicy", "LeaderReady");
    assert_eq!(run([cards(2), leader_first.clone()]).names(Running), "j-0-0");
    assert_eq!(run([cards(3), leader_first]).count("j", Running), 3);
}

#[test]
fn a_gang_whose_members_wait_for_each_other_names_the_setting() {
    let late = |scheduler| {
        mpi_job(&template(scheduler)).with("spec/launcherCreationPolicy", "WaitForWorkersReady")
    };
    let stuck = run([cards(3), late("volcano")]);
    stuck.assert_says(
        "j-worker-0",
        "has 2 of 3 members; with `launcherCreationPolicy: WaitForWorkersReady`",
    );
    assert_eq!(
        stuck.0.warnings,
        ["default/j-launcher still waits for other pods of its workload before it creates 1 pod"]
    );
    let lowered = late("volcano").with("spec/runPolicy/schedulingPolicy/minAvailable", 2);
    for job in [lowered, late("kai-scheduler")] {
        assert_eq!(run([cards(3), job]).count("j", Running), 3);
    }
}

#[test]
fn the_jobs_of_a_job_set_start_in_the_order_that_it_gives() {
    let set = job_set(&template("kai-scheduler"))
        .with(
            "spec/replicatedJobs/0/template/spec/template/metadata",
            json!({"annotations": {"stowage.dev/runs-for": "1m"}}),
        )
        .with("spec/replicatedJobs/1/dependsOn", json!([{"name": "a", "status": "Complete"}]));
    assert_eq!(run([cards(2), set.clone()]).bound_at("j-b-0-1"), Some(60));
    assert_eq!(run([cards(1), set]).names(Waiting), "j-b-0-0 j-b-0-1");
}

#[test]
fn a_volcano_job_s_partitions_are_subgroups() {
    let policy = json!({"totalPartitions": 3, "partitionSize": 2, "minPartitions": 1});
    let tasks =
        json!([{"name": "t", "replicas": 6, "partitionPolicy": policy, "template": template("")}]);
    let job = object("batch.volcano.sh/v1alpha1", "Job", "j")
        .with("spec", json!({"minAvailable": 2, "tasks": tasks}));
    assert_eq!(run([cards(5), job]).names(Running), "j-t-0 j-t-1 j-t-2 j-t-3");
}

#[test]
fn a_workload_whose_pods_are_in_the_input_makes_no_more() {
    let owner = json!([{"kind": "MPIJob", "name": "j", "controller": true}]);
    let own = whole("worker", 1)
        .label("training.kubeflow.org/job-name", "j")
        .with("metadata/ownerReferences", owner);
    assert_eq!(run([cards(3), mpi_job(&template("")), own]).0.pods.len(), 1);
}

#[test]
fn what_cannot_be_modelled_or_is_misspelt_is_refused_by_name() {
    let exclusive = leader_worker_set(&template(""))
        .annotate("leaderworkerset.sigs.k8s.io/exclusive-topology", "rack");
    let misspelt = mpi_job(&template("")).with("spec/mpiReplicaSpecs/Worker/replica", 2);
    for (workload, text) in
        [(exclusive, "cannot model leaderworkerset"), (misspelt, "did you mean")]
    {
        let run = run([cards(3), workload]);
        assert!(run.0.pods.is_empty() && run.0.warnings[0].contains(text), "{:?}", run.0.warnings);
    }
}
