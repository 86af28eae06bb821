//! Pod groups. One struct has the fields of all the API groups that define one.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{LabelSelector, Meta, Text};

slim! {
    struct PodGroup {
        metadata: Meta,
        spec: PodGroupSpec,
        /// Kept whole, to tell whether writing ours would change anything.
        status: Value,
    }

    struct PodGroupSpec {
        min_member: u32,
        queue: Text,
        priority_class_name: Text,
        // Volcano's.
        min_task_member: BTreeMap<Text, u32>,
        network_topology: Option<NetworkTopology>,
        sub_group_policy: Vec<SubGroupPolicy>,
        // KAI's.
        min_sub_group: Option<u32>,
        sub_groups: Vec<SubGroup>,
        topology_constraint: KaiTopologyConstraint,
        preemptibility: Text,
        // Kubernetes' own.
        scheduling_policy: GroupSchedulingPolicy,
        scheduling_constraints: GroupConstraints,
        /// `PodGroup` or `Pod` in 1.36, and `{all: {}}` or `{single: {}}` since.
        disruption_mode: Value,
        preemption_policy: Text,
        parent_composite_pod_group_name: Text,
        resource_claims: Vec<super::PodResourceClaim>,
    }

    struct NetworkTopology {
        mode: Text,
        highest_tier_allowed: Option<u32>,
        highest_tier_name: Text,
    }

    struct SubGroupPolicy {
        name: Text,
        label_selector: Option<LabelSelector>,
        match_label_keys: Vec<Text>,
        sub_group_size: Option<u32>,
        min_sub_groups: u32,
        network_topology: Option<NetworkTopology>,
    }

    struct SubGroup {
        name: Text,
        parent: Text,
        min_member: u32,
        min_sub_group: Option<u32>,
        topology_constraint: KaiTopologyConstraint,
    }

    struct KaiTopologyConstraint {
        topology: Text,
        required_topology_level: Text,
        preferred_topology_level: Text,
    }

    struct GroupSchedulingPolicy {
        gang: Option<GangPolicy>,
    }

    struct GangPolicy {
        min_count: u32,
    }

    struct GroupConstraints {
        topology: Vec<TopologyKey>,
    }

    struct TopologyKey {
        key: Text,
    }
}
