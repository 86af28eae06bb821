//! ResourceSlices and DeviceTaintRules.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use stowage_core::device::KindId;
use stowage_core::model::{
    Attribute, Capacity, Counter, Device, DeviceTaintRule, Name, PoolId, Reach, ResourceSlice,
    Sizes, Taint, TaintEffect,
};

use super::thousandths;
use crate::limits;
use crate::objects::{self, CounterSet, DeviceAttribute, DeviceCapacity, ResourceSliceSpec, Text};
use crate::translate::{Translator, node, selector};

/// The attributes that can hold the id under which a device plugin lists the same card.
const CARD_IDS: [&str; 2] = ["parentUUID", "uuid"];

impl Translator {
    pub(in crate::translate) fn resource_slice(
        &self,
        object: &objects::ResourceSlice,
    ) -> ResourceSlice {
        let spec = &object.spec;
        let mut slice = ResourceSlice {
            pool: PoolId { driver: spec.driver.0.clone(), name: spec.pool.name.0.clone() },
            generation: spec.pool.generation,
            slice_count: spec.pool.resource_slice_count,
            ..ResourceSlice::default()
        };
        let problem = fill_in(&mut slice, spec, self.kind_of_driver(&spec.driver)).err();
        slice.problem = problem.map(|cause| {
            format!("its slice {} cannot be read: {cause}", object.metadata.name).into()
        });
        slice
    }

    pub(super) fn kind_of_driver(&self, driver: &str) -> Option<KindId> {
        let mut profiles = self.profiles.iter();
        profiles.position(|own| own.dra_drivers.iter().any(|name| name == driver)).map(KindId)
    }
}

/// Devices are kept even after a problem, so that a claim for one of them is told the problem.
fn fill_in(
    slice: &mut ResourceSlice,
    spec: &ResourceSliceSpec,
    kind: Option<KindId>,
) -> Result<(), String> {
    limits::SLICE_DEVICES.check(spec.devices.len())?;
    if !spec.per_device_node_selection {
        slice.reach = Some(reach(&spec.node_name, spec.node_selector.as_ref(), spec.all_nodes)?);
    }
    let mut outcome = Ok(());
    for object in &spec.devices {
        let mut device = Device { kind, ..identity(object, &slice.pool, spec) };
        let read = read_amounts(&mut device, object).and_then(|()| {
            let own = || reach(&object.node_name, object.node_selector.as_ref(), object.all_nodes);
            device.reach = slice.reach.clone().map_or_else(own, Ok)?;
            Ok(())
        });
        outcome = outcome.and(read.map_err(|cause| format!("device {}: {cause}", object.name)));
        slice.devices.push(Arc::new(device));
    }
    slice.counters = counters(&spec.shared_counters)?;
    outcome
}

fn identity(object: &objects::Device, pool: &PoolId, slice: &ResourceSliceSpec) -> Device {
    let in_domain = |name: &Text| -> Name {
        if name.contains('/') { name.0.clone() } else { format!("{}/{name}", pool.driver).into() }
    };
    let mut attributes = Vec::from_iter(
        object.attributes.iter().map(|(name, own)| (in_domain(name), attribute(own))),
    );
    attributes.sort_by(|a, b| a.0.cmp(&b.0));
    let has_groups =
        object.consumes_counters.iter().any(|own| !own.compatibility_groups.is_empty());
    let unsupported = [
        ("nodeAllocatableResources", object.node_allocatable_resources.is_some()),
        ("compatibilityGroups", has_groups),
    ];
    let repeated = [
        ("bindingConditions", json!(object.binding_conditions)),
        ("bindingFailureConditions", json!(object.binding_failure_conditions)),
        ("skipNodeOperations", json!(slice.skip_node_operations)),
    ];
    let repeated =
        repeated.into_iter().filter(|(_, value)| !value.is_null() && *value != json!([]));
    let repeated = Map::from_iter(repeated.map(|(key, value)| (key.to_owned(), value)));
    Device {
        pool: pool.clone(),
        name: object.name.0.clone(),
        card: CARD_IDS
            .iter()
            .find_map(|name| object.attributes.get(*name)?.string.as_ref()?.filled()),
        attributes,
        is_shareable: object.allow_multiple_allocations,
        taints: object.taints.iter().filter_map(taint).collect(),
        binds_to_node: object.binds_to_node,
        has_binding_conditions: !object.binding_conditions.is_empty(),
        unsupported: unsupported
            .iter()
            .find(|(_, is_set)| *is_set)
            .map(|(field, _)| Name::from(*field)),
        result_fields: Value::Object(repeated).to_string().into(),
        ..Device::default()
    }
}

fn read_amounts(device: &mut Device, object: &objects::Device) -> Result<(), String> {
    device.capacities = object.capacity.iter().map(capacity).collect::<Result<_, _>>()?;
    device.counters = counters(&object.consumes_counters)?;
    Ok(())
}

fn attribute(DeviceAttribute { int, bool, string, version }: &DeviceAttribute) -> Attribute {
    (int.map(Attribute::Int))
        .or(bool.map(Attribute::Bool))
        .or(string.as_ref().map(|own| Attribute::Text(own.0.clone())))
        .or(version.as_ref().map(|own| Attribute::Version(own.0.clone())))
        .unwrap_or(Attribute::List)
}

fn capacity((name, object): (&Text, &DeviceCapacity)) -> Result<Capacity, String> {
    let optional =
        |text: &Option<Text>| text.as_ref().map(|own| thousandths(name, own)).transpose();
    let policy = &object.request_policy;
    let sizes = match &policy.valid_range {
        Some(range) => Sizes::Range {
            min: optional(&range.min)?.unwrap_or(0),
            max: optional(&range.max)?,
            step: optional(&range.step)?,
        },
        None if policy.valid_values.is_empty() => Sizes::Any,
        None => {
            let mut values: Vec<_> = policy
                .valid_values
                .iter()
                .map(|own| thousandths(name, own))
                .collect::<Result<_, _>>()?;
            values.sort_unstable();
            Sizes::Values(values)
        }
    };
    Ok(Capacity {
        name: name.0.clone(),
        total: thousandths(name, &object.value)?,
        default: optional(&policy.default)?,
        sizes,
    })
}

fn counters(sets: &[CounterSet]) -> Result<Vec<Counter>, String> {
    let all =
        sets.iter().flat_map(|set| set.counters.iter().map(move |(name, own)| (set, name, own)));
    all.map(|(set, name, own)| {
        Ok(Counter {
            set: set.name.0.clone(),
            name: name.0.clone(),
            amount: thousandths(name, &own.value)?,
        })
    })
    .collect()
}

fn reach(node: &Text, selector: Option<&Value>, all_nodes: bool) -> Result<Reach, String> {
    match (
        node.filled(),
        selector.map(|own| own["nodeSelectorTerms"].as_array().map(Vec::as_slice)),
    ) {
        (Some(name), _) => Ok(Reach::Node(name)),
        (None, Some(Some([json]))) => {
            let term =
                objects::NodeSelectorTerm::deserialize(json).map_err(|error| error.to_string())?;
            Ok(Reach::Selected(selector::node_term(&term), json.to_string().into()))
        }
        (None, Some(_)) => Err("its nodeSelector must have exactly one term".to_owned()),
        (None, None) if all_nodes => Ok(Reach::All),
        (None, None) => Err("it has none of nodeName, nodeSelector and allNodes".to_owned()),
    }
}

/// `None` for one whose effect keeps no claim away.
fn taint(taint: &objects::Taint) -> Option<Taint> {
    let effect = node::effect(&taint.effect).filter(|own| *own != TaintEffect::PreferNoSchedule)?;
    Some(Taint { key: taint.key.0.clone(), value: taint.value.0.clone(), effect })
}

/// `None` for one that taints no device. Until Kubernetes 1.34 a rule could also select by class and by
/// expression. Such a rule taints all that its other fields select, which errs on the safe side.
pub(in crate::translate) fn taint_rule(
    object: &objects::DeviceTaintRule,
) -> Option<DeviceTaintRule> {
    let selector = object.spec.device_selector.as_ref()?;
    Some(DeviceTaintRule {
        driver: selector.driver.filled(),
        pool: selector.pool.filled(),
        device: selector.device.filled(),
        taint: taint(&object.spec.taint)?,
    })
}
