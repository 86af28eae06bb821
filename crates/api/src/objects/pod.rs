//! Pods.

use jiff::Timestamp;
use serde::de::IgnoredAny;

use super::{
    Condition, DiskSources, LabelSelector, Meta, NodeSelector, NodeSelectorTerm, PodResourceClaim,
    Text, TextMap,
};

slim! {
    struct Pod {
        metadata: Meta,
        spec: PodSpec,
        status: PodStatus,
    }

    struct PodSpec {
        node_name: Text,
        scheduler_name: Text,
        priority: Option<i32>,
        priority_class_name: Text,
        preemption_policy: Text,
        restart_policy: Text,
        termination_grace_period_seconds: Option<i64>,
        active_deadline_seconds: Option<u64>,
        host_network: bool,
        host_users: Option<bool>,
        runtime_class_name: Text,
        init_containers: Vec<Container>,
        containers: Vec<Container>,
        overhead: TextMap,
        resources: Requirements,
        node_selector: TextMap,
        affinity: Option<Box<Affinity>>,
        tolerations: Vec<Toleration>,
        topology_spread_constraints: Vec<SpreadConstraint>,
        scheduling_gates: Vec<Named>,
        resource_claims: Vec<PodResourceClaim>,
        volumes: Vec<PodVolume>,
        workload_ref: Option<IgnoredAny>,
        scheduling_group: Option<SchedulingGroup>,
    }

    struct SchedulingGroup {
        pod_group_name: Text,
    }

    struct Named {
        name: Text,
    }

    struct Container {
        name: Text,
        image: Text,
        restart_policy: Text,
        resources: Requirements,
        ports: Vec<Port>,
        security_context: SecurityContext,
        restart_policy_rules: Vec<RestartRule>,
    }

    struct RestartRule {
        action: Text,
    }

    struct Requirements {
        requests: TextMap,
        limits: TextMap,
    }

    struct SecurityContext {
        privileged: bool,
    }

    struct Port {
        container_port: u16,
        host_port: u16,
        #[serde(rename = "hostIP")]
        host_ip: Text,
        protocol: Text,
    }

    struct Toleration {
        key: Text,
        operator: Text,
        value: Text,
        effect: Text,
    }

    struct Affinity {
        node_affinity: NodeAffinity,
        pod_affinity: PodAffinity,
        pod_anti_affinity: PodAffinity,
    }

    struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Option<NodeSelector>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: Vec<PreferredNodeTerm>,
    }

    struct PreferredNodeTerm {
        weight: u8,
        preference: NodeSelectorTerm,
    }

    struct PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Vec<PodAffinityTerm>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: Vec<PreferredPodTerm>,
    }

    struct PreferredPodTerm {
        weight: u8,
        pod_affinity_term: PodAffinityTerm,
    }

    struct PodAffinityTerm {
        label_selector: Option<LabelSelector>,
        namespaces: Vec<Text>,
        namespace_selector: Option<LabelSelector>,
        topology_key: Text,
        match_label_keys: Vec<Text>,
        mismatch_label_keys: Vec<Text>,
    }

    struct SpreadConstraint {
        max_skew: u32,
        min_domains: Option<u32>,
        topology_key: Text,
        when_unsatisfiable: Text,
        label_selector: Option<LabelSelector>,
        match_label_keys: Vec<Text>,
        node_affinity_policy: Text,
        node_taints_policy: Text,
    }

    struct PodStatus {
        phase: Text,
        start_time: Option<Timestamp>,
        nominated_node_name: Text,
        conditions: Vec<Condition>,
        init_container_statuses: Vec<ContainerStatus>,
        container_statuses: Vec<ContainerStatus>,
        resource_claim_statuses: Vec<PodResourceClaim>,
        extended_resource_claim_status: Option<Box<PodResourceClaim>>,
        allocated_resources: TextMap,
        resources: Option<Box<Requirements>>,
    }

    struct ContainerStatus {
        name: Text,
        state: ContainerState,
        allocated_resources: TextMap,
        resources: Option<Requirements>,
    }

    struct ContainerState {
        terminated: Option<Terminated>,
    }

    struct Terminated {
        exit_code: i32,
    }

    struct ClaimSource {
        claim_name: Text,
    }

    struct EphemeralSource {
        volume_claim_template: super::Claim,
    }
}

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodVolume {
    pub name: Text,
    pub persistent_volume_claim: Option<ClaimSource>,
    pub ephemeral: Option<Box<EphemeralSource>>,
    #[serde(flatten)]
    pub disk: DiskSources,
}

impl Pod {
    /// Init containers, then the main ones: the order of the slots in a record.
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> + Clone {
        self.spec.init_containers.iter().chain(&self.spec.containers)
    }

    /// Its terms of pod affinity and anti-affinity, required and preferred.
    pub fn affinity_terms(&self) -> impl Iterator<Item = &PodAffinityTerm> {
        let both =
            self.spec.affinity.iter().flat_map(|it| [&it.pod_affinity, &it.pod_anti_affinity]);
        both.flat_map(|own| {
            own.required.iter().chain(own.preferred.iter().map(|term| &term.pod_affinity_term))
        })
    }

    /// Whether it has ended for good.
    pub fn is_terminal(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    /// Whether its kubelet has reported on it, which happens only after any device is allocated.
    pub fn is_admitted(&self) -> bool {
        let status = &self.status;
        status.start_time.is_some()
            || !(status.container_statuses.is_empty() && status.init_container_statuses.is_empty())
            || !matches!(&*status.phase, "" | "Pending")
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| *condition.r#type == *kind)
    }
}

impl Container {
    /// Its limit for a resource or, failing that, its request.
    pub fn stated(&self, resource: &str) -> Option<&str> {
        self.resources.limits.get(resource).or_else(|| self.resources.requests.get(resource))
    }

    /// For an init container: whether it keeps running beside the main ones.
    pub fn is_sidecar(&self) -> bool {
        &*self.restart_policy == "Always"
    }
}
