//! The objects of dynamic resource allocation.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Condition, Meta, NodeSelector, Taint, Text, TextMap};

slim! {
    struct ResourceSlice {
        metadata: Meta,
        spec: ResourceSliceSpec,
    }

    struct ResourceSliceSpec {
        driver: Text,
        pool: ResourcePool,
        node_name: Text,
        node_selector: Option<Value>,
        all_nodes: bool,
        per_device_node_selection: bool,
        devices: Vec<Device>,
        shared_counters: Vec<CounterSet>,
        skip_node_operations: Option<Value>,
    }

    struct ResourcePool {
        name: Text,
        generation: i64,
        resource_slice_count: usize,
    }

    struct Device {
        name: Text,
        attributes: BTreeMap<Text, DeviceAttribute>,
        capacity: BTreeMap<Text, DeviceCapacity>,
        allow_multiple_allocations: bool,
        consumes_counters: Vec<CounterSet>,
        node_name: Text,
        node_selector: Option<Value>,
        all_nodes: bool,
        taints: Vec<Taint>,
        binds_to_node: bool,
        binding_conditions: Vec<Text>,
        binding_failure_conditions: Vec<Text>,
        #[serde(alias = "nodeAllocatableResourceMappings")]
        node_allocatable_resources: Option<IgnoredAny>,
    }

    struct DeviceAttribute {
        int: Option<i64>,
        bool: Option<bool>,
        string: Option<Text>,
        version: Option<Text>,
    }

    struct DeviceCapacity {
        value: Text,
        request_policy: RequestPolicy,
    }

    struct RequestPolicy {
        default: Option<Text>,
        valid_values: Vec<Text>,
        valid_range: Option<ValidRange>,
    }

    struct ValidRange {
        min: Option<Text>,
        max: Option<Text>,
        step: Option<Text>,
    }

    /// A set of counters, or what a device takes of one.
    struct CounterSet {
        #[serde(alias = "counterSet")]
        name: Text,
        counters: BTreeMap<Text, CounterValue>,
        compatibility_groups: Vec<Text>,
    }

    struct CounterValue {
        value: Text,
    }

    struct DeviceTaintRule {
        metadata: Meta,
        spec: DeviceTaintRuleSpec,
    }

    struct DeviceTaintRuleSpec {
        device_selector: Option<DeviceTaintSelector>,
        taint: Taint,
    }

    struct DeviceTaintSelector {
        driver: Text,
        pool: Text,
        device: Text,
    }

    struct DeviceClass {
        metadata: Meta,
        spec: DeviceClassSpec,
    }

    struct DeviceClassSpec {
        selectors: Vec<DeviceSelector>,
        config: Vec<DeviceConfig>,
        extended_resource_name: Text,
    }

    struct DeviceSelector {
        cel: Option<CelSelector>,
    }

    struct CelSelector {
        expression: Text,
    }

    struct DeviceConfig {
        requests: Vec<Text>,
        opaque: Value,
    }

    struct ResourceClaim {
        metadata: Meta,
        spec: ResourceClaimSpec,
        status: ResourceClaimStatus,
    }

    struct ResourceClaimTemplate {
        metadata: Meta,
        spec: ResourceClaim,
    }

    struct ResourceClaimSpec {
        devices: DeviceClaim,
    }

    struct DeviceClaim {
        requests: Vec<DeviceRequest>,
        constraints: Vec<DeviceConstraint>,
        config: Vec<DeviceConfig>,
    }

    struct DeviceRequest {
        name: Text,
        exactly: Option<DeviceAlternative>,
        first_available: Vec<DeviceAlternative>,
    }

    struct DeviceAlternative {
        name: Text,
        device_class_name: Text,
        selectors: Vec<DeviceSelector>,
        allocation_mode: Text,
        count: Option<u32>,
        admin_access: bool,
        tolerations: Vec<Value>,
        capacity: CapacityRequirements,
        derived_attributes: Vec<IgnoredAny>,
    }

    struct CapacityRequirements {
        requests: TextMap,
    }

    struct DeviceConstraint {
        requests: Vec<Text>,
        match_attribute: Text,
        distinct_attribute: Text,
    }

    struct ResourceClaimStatus {
        allocation: Option<Value>,
        reserved_for: Vec<ClaimConsumer>,
        devices: Vec<AllocatedDeviceStatus>,
    }

    /// The part of a claim's `status.allocation` that scheduling reads.
    struct AllocationResult {
        devices: DeviceAllocationResult,
        node_selector: Option<NodeSelector>,
    }

    struct DeviceAllocationResult {
        results: Vec<DeviceRequestResult>,
    }

    struct DeviceRequestResult {
        request: Text,
        driver: Text,
        pool: Text,
        device: Text,
        admin_access: bool,
        #[serde(rename = "shareID")]
        share_id: Text,
        consumed_capacity: TextMap,
        binding_conditions: Vec<Text>,
        binding_failure_conditions: Vec<Text>,
    }

    struct AllocatedDeviceStatus {
        driver: Text,
        pool: Text,
        device: Text,
        #[serde(rename = "shareID")]
        share_id: Text,
        conditions: Vec<Condition>,
    }

    /// An entry of a pod's or a PodGroup's `spec.resourceClaims`, or of its `status.resourceClaimStatuses`.
    struct PodResourceClaim {
        name: Text,
        resource_claim_name: Text,
        resource_claim_template_name: Text,
    }
}

/// An entry of a claim's `status.reservedFor`, which is written back with the others.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimConsumer {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_group: Option<Text>,
    pub resource: Text,
    pub name: Text,
    pub uid: Text,
}

impl ClaimConsumer {
    pub fn pod(pod: &Meta) -> Self {
        Self {
            api_group: None,
            resource: "pods".into(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
        }
    }
}
