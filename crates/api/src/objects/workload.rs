//! Objects that only the simulator reads, as it stands in for their controllers.

use super::{Claim, Condition, LabelSelector, Meta, Pod, Text};

slim! {
    /// A Deployment, ReplicaSet, StatefulSet or Job.
    struct Workload {
        kind: Text,
        metadata: Meta,
        spec: WorkloadSpec,
        status: WorkloadStatus,
    }

    struct WorkloadSpec {
        #[serde(alias = "parallelism")]
        replicas: Option<u32>,
        completions: Option<u32>,
        completion_mode: Text,
        suspend: bool,
        selector: Option<LabelSelector>,
        template: Pod,
        volume_claim_templates: Vec<Claim>,
    }

    struct WorkloadStatus {
        conditions: Vec<Condition>,
    }
}
