//! The workloads whose settings make gangs of their pods. One struct has the fields of all kinds.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Meta, Text};

slim! {
    struct Owner {
        metadata: Meta,
        spec: OwnerSpec,
        status: OwnerStatus,
    }

    struct OwnerSpec {
        template: OwnerTemplate,
        // Kubeflow's.
        #[serde(
            alias = "pytorchReplicaSpecs",
            alias = "tfReplicaSpecs",
            alias = "xgbReplicaSpecs",
            alias = "paddleReplicaSpecs",
            alias = "jaxReplicaSpecs",
            alias = "mpiReplicaSpecs"
        )]
        replica_specs: BTreeMap<Text, ReplicaSpec>,
        run_policy: RunPolicy,
        elastic_policy: ElasticPolicy,
        launcher_creation_policy: Text,
        // A RayCluster's.
        head_group_spec: RayGroup,
        worker_group_specs: Vec<RayGroup>,
        // A JobSet's.
        replicated_jobs: Vec<ReplicatedJob>,
        /// Text in a LeaderWorkerSet, and an object in a JobSet.
        startup_policy: Value,
        leader_worker_template: LeaderWorkerTemplate,
    }

    /// Of pods or, in a JobSet, of Jobs.
    struct OwnerTemplate {
        metadata: Meta,
        spec: OwnerTemplateSpec,
    }

    struct OwnerTemplateSpec {
        scheduler_name: Text,
        parallelism: Option<u32>,
        completions: Option<u32>,
    }

    struct ReplicaSpec {
        replicas: Option<u32>,
    }

    struct RunPolicy {
        scheduling_policy: RunSchedulingPolicy,
    }

    struct RunSchedulingPolicy {
        min_available: Option<u32>,
    }

    struct ElasticPolicy {
        min_replicas: Option<u32>,
    }

    struct RayGroup {
        group_name: Text,
        replicas: Option<u32>,
        min_replicas: u32,
        num_of_hosts: Option<u32>,
        suspend: bool,
        template: OwnerTemplate,
    }

    struct ReplicatedJob {
        name: Text,
        replicas: Option<u32>,
        depends_on: Vec<Value>,
        template: OwnerTemplate,
    }

    struct LeaderWorkerTemplate {
        worker_template: OwnerTemplate,
    }

    /// That of Kueue's Workload.
    struct OwnerStatus {
        admission: Admission,
        reclaimable_pods: Vec<PodSetCount>,
    }

    struct Admission {
        pod_set_assignments: Vec<PodSetCount>,
    }

    struct PodSetCount {
        count: u32,
    }
}
