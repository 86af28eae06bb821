//! Objects that only the simulator reads, as it stands in for their controllers.

use super::{Claim, Condition, LabelSelector, Meta, Pod, Text, TextMap, Toleration};

slim! {
    /// A Deployment, ReplicaSet, StatefulSet, DaemonSet or Job.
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
        succeeded: u32,
    }

    struct RuntimeClass {
        metadata: Meta,
        overhead: Overhead,
        scheduling: RuntimeScheduling,
    }

    struct Overhead {
        pod_fixed: TextMap,
    }

    struct RuntimeScheduling {
        node_selector: TextMap,
        tolerations: Vec<Toleration>,
    }

    struct LimitRange {
        metadata: Meta,
        spec: LimitRangeSpec,
    }

    struct LimitRangeSpec {
        limits: Vec<LimitRangeItem>,
    }

    struct LimitRangeItem {
        r#type: Text,
        min: TextMap,
        max: TextMap,
        default: TextMap,
        default_request: TextMap,
    }
}
