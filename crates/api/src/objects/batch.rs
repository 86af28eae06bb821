//! Quotas, queues, priority classes and disruption budgets.

use serde::de::IgnoredAny;

use super::{LabelSelector, Meta, Text, TextMap};

slim! {
    struct ElasticQuota {
        metadata: Meta,
        spec: ElasticQuotaSpec,
        status: ElasticQuotaStatus,
    }

    struct ElasticQuotaSpec {
        min: TextMap,
        max: TextMap,
    }

    struct ElasticQuotaStatus {
        used: TextMap,
    }

    /// Volcano's or KAI's.
    struct Queue {
        metadata: Meta,
        spec: QueueSpec,
        status: QueueStatus,
    }

    struct QueueSpec {
        #[serde(alias = "parentQueue")]
        parent: Text,
        priority: Option<i32>,
        // Volcano's.
        weight: Option<u32>,
        capability: TextMap,
        deserved: TextMap,
        guarantee: Guarantee,
        reclaimable: Option<bool>,
        affinity: Option<IgnoredAny>,
        dequeue_strategy: Text,
        // KAI's.
        resources: QueueResources,
        preempt_min_runtime: Text,
        reclaim_min_runtime: Text,
    }

    struct Guarantee {
        resource: TextMap,
    }

    struct QueueResources {
        gpu: QueueResource,
        cpu: QueueResource,
        memory: QueueResource,
    }

    struct QueueResource {
        quota: f64,
        limit: f64,
        over_quota_weight: f64,
    }

    struct QueueStatus {
        state: Text,
        allocated: TextMap,
        allocated_non_preemptible: TextMap,
        requested: TextMap,
    }

    struct ResourceQuota {
        metadata: Meta,
        spec: ResourceQuotaSpec,
    }

    struct ResourceQuotaSpec {
        hard: TextMap,
        scopes: Vec<Text>,
        scope_selector: ScopeSelector,
    }

    struct ScopeSelector {
        match_expressions: Vec<ScopeExpression>,
    }

    struct ScopeExpression {
        scope_name: Text,
        operator: Text,
        values: Vec<Text>,
    }

    struct PriorityClass {
        metadata: Meta,
        value: i32,
        global_default: bool,
        preemption_policy: Text,
    }

    struct DisruptionBudget {
        metadata: Meta,
        spec: DisruptionBudgetSpec,
        status: DisruptionBudgetStatus,
    }

    struct DisruptionBudgetSpec {
        selector: Option<LabelSelector>,
        min_available: Option<Text>,
        max_unavailable: Option<Text>,
        unhealthy_pod_eviction_policy: Text,
    }

    struct DisruptionBudgetStatus {
        observed_generation: i64,
        disruptions_allowed: u32,
        current_healthy: i64,
        desired_healthy: i64,
    }
}
