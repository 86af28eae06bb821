//! Pod groups, quotas and disruption budgets.

use serde_json::Value;

use super::{LabelSelector, Meta, Text, TextMap};

slim! {
    struct PodGroup {
        metadata: Meta,
        spec: PodGroupSpec,
        /// Kept whole, to tell whether writing ours would change anything.
        status: Value,
    }

    struct PodGroupSpec {
        min_member: u32,
        network_topology: Option<NetworkTopology>,
    }

    struct NetworkTopology {
        mode: Text,
    }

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

    struct DisruptionBudget {
        metadata: Meta,
        spec: DisruptionBudgetSpec,
        status: DisruptionBudgetStatus,
    }

    struct DisruptionBudgetSpec {
        selector: Option<LabelSelector>,
        min_available: Option<Text>,
        max_unavailable: Option<Text>,
    }

    struct DisruptionBudgetStatus {
        observed_generation: i64,
        disruptions_allowed: u32,
    }
}
