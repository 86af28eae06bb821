//! A claim's `status.allocation`, read and written.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use stowage_core::model::{
    Alternative, Amount, ClaimAllocation, ClaimDemand, Device, DeviceResult, Name, PlacedClaim,
    PoolId, Reach,
};

use super::thousandths;
use crate::objects::{
    AllocationResult, DeviceRequestResult, ResourceClaimStatus, Text, Unreadable,
};
use crate::quantity;
use crate::translate::selector;

pub(super) fn read(json: &Value) -> Result<ClaimAllocation, String> {
    let AllocationResult { devices, node_selector } =
        Unreadable::deserialize(json).map_err(|error| error.0)?;
    let result = |own: DeviceRequestResult| {
        let amounts = own
            .consumed_capacity
            .iter()
            .map(|(name, text)| Ok((name.0.clone(), thousandths(name, text)?)));
        let consumed = (!own.share_id.is_empty())
            .then(|| amounts.collect::<Result<_, String>>())
            .transpose()?;
        let pool = PoolId { driver: own.driver.0, name: own.pool.0 };
        Ok(DeviceResult {
            request: own.request.0,
            pool,
            device: own.device.0,
            consumed,
            admin_access: own.admin_access,
        })
    };
    Ok(ClaimAllocation {
        results: devices.results.into_iter().map(result).collect::<Result<_, String>>()?,
        nodes: node_selector.as_ref().map(selector::nodes),
    })
}

/// What the claim's `status.allocation` is to be, if it is made at `now` for a pod on `node`.
pub fn allocation_json(claim: &PlacedClaim, node: &str, now: Timestamp) -> Value {
    let (results, devices) =
        (&claim.held.allocation.results, claim.devices.iter().map(Option::as_deref));
    let result = |(position, (result, device)): (usize, (&DeviceResult, Option<&Device>))| {
        let mut own = json!({
            "request": result.request, "driver": result.pool.driver, "pool": result.pool.name, "device": result.device,
        });
        let of_request =
            claim.demand.spec.alternative(&result.request).map(|own| &own.result_fields);
        for repeated in of_request.into_iter().chain(device.map(|own| &own.result_fields)) {
            let fields: Map<String, Value> = serde_json::from_str(repeated).unwrap_or_default();
            fields.into_iter().for_each(|(key, value)| own[key] = value);
        }
        if result.admin_access {
            own["adminAccess"] = true.into();
        }
        if let Some(consumed) = &result.consumed {
            own["shareID"] = share_id((&claim.held.id, position, now)).into();
            own["consumedCapacity"] =
                consumed.iter().map(|(name, amount)| (&**name, quantity_text(*amount))).collect();
        }
        own
    };
    let mut allocation = json!({"devices": {"results": Vec::from_iter(results.iter().zip(devices.clone()).enumerate().map(result))}});
    let config = config(&claim.demand, results);
    if !config.is_empty() {
        allocation["devices"]["config"] = config.into();
    }
    if let Some(term) = node_term(devices.clone().flatten(), node) {
        allocation["nodeSelector"] = json!({"nodeSelectorTerms": [term]});
    }
    if devices.flatten().any(|device| device.has_binding_conditions) {
        allocation["allocationTimestamp"] = format!("{now:.0}").into();
    }
    allocation
}

/// The configurations of the chosen alternatives' classes, and then the claim's own for those.
fn config(claim: &ClaimDemand, results: &[DeviceResult]) -> Vec<Value> {
    let is_chosen = |own: &&Alternative| results.iter().any(|result| result.request == own.name);
    let chosen = claim.spec.alternatives().filter(is_chosen);
    let entry = |source: &str, requests: &[Name], opaque: &Name| {
        let mut entry = json!({"source": source, "opaque": serde_json::from_str::<Value>(opaque).unwrap_or_default()});
        if !requests.is_empty() {
            entry["requests"] = json!(requests);
        }
        entry
    };
    let mut entries = Vec::new();
    for class in &claim.classes {
        let requests = Vec::from_iter(
            chosen.clone().filter(|own| own.class == class.name).map(|own| own.name.clone()),
        );
        let own = class.config.iter().filter(|_| !requests.is_empty());
        entries.extend(own.map(|opaque| entry("FromClass", &requests, opaque)));
    }
    let applies =
        |requests: &[Name]| requests.is_empty() || chosen.clone().any(|own| own.is_among(requests));
    let own = claim.spec.config.iter().filter(|(requests, _)| applies(requests));
    entries.extend(own.map(|(requests, opaque)| entry("FromClaim", requests, opaque)));
    entries
}

/// The nodes that reach all the devices. `None` if all do.
fn node_term<'a>(devices: impl Iterator<Item = &'a Device>, node: &str) -> Option<Value> {
    let mut merged: Map<String, Value> = Map::new();
    for device in devices {
        if device.binds_to_node || matches!(device.reach, Reach::Node(_)) {
            return Some(
                json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}),
            );
        }
        let Reach::Selected(_, term) = &device.reach else { continue };
        for (field, requirements) in
            serde_json::from_str::<Map<String, Value>>(term).unwrap_or_default()
        {
            let known = merged.entry(field).or_insert_with(|| json!([])).as_array_mut()?;
            for requirement in requirements.as_array().into_iter().flatten() {
                known.extend((!known.contains(requirement)).then(|| requirement.clone()));
            }
        }
    }
    (!merged.is_empty()).then(|| merged.into())
}

/// A UUID. It need differ only from those of the device's other shares, and a hash keeps a simulation repeatable.
fn share_id(identity: (&Name, usize, Timestamp)) -> String {
    let [high, low] = [1, 2].map(|seed| FixedState::with_seed(seed).hash_one(identity));
    let digits = format!("{high:016x}{low:016x}");
    format!(
        "{}-{}-4{}-8{}-{}",
        &digits[..8],
        &digits[8..12],
        &digits[13..16],
        &digits[17..20],
        &digits[20..]
    )
}

fn quantity_text(thousandths: Amount) -> String {
    match thousandths % 1000 {
        0 => quantity::format("memory", thousandths / 1000),
        _ => format!("{thousandths}m"),
    }
}

/// What the drivers have said about the binding conditions of a claim's devices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// All of them are true.
    Ready,
    /// This one is not true yet.
    Awaiting(Text),
    /// This failure condition is true.
    Failed(Text),
}

/// Whether a pod of the claim may be bound, as far as its binding conditions go.
pub fn readiness(status: &ResourceClaimStatus) -> Readiness {
    let allocation = status.allocation.as_ref().and_then(|json| Unreadable::deserialize(json).ok());
    let AllocationResult { devices, .. } = allocation.unwrap_or_default();
    let mut readiness = Readiness::Ready;
    for result in &devices.results {
        let reported = status.devices.iter().filter(|own| {
            (&own.driver, &own.pool, &own.device, &own.share_id)
                == (&result.driver, &result.pool, &result.device, &result.share_id)
        });
        let conditions = reported.flat_map(|own| &own.conditions);
        let is_true = |kind: &&Text| {
            conditions.clone().any(|own| own.r#type == **kind && &*own.status == "True")
        };
        if let Some(kind) = result.binding_failure_conditions.iter().find(is_true) {
            return Readiness::Failed(kind.clone());
        }
        if let Some(kind) = result.binding_conditions.iter().find(|kind| !is_true(kind)) {
            readiness = Readiness::Awaiting(kind.clone());
        }
    }
    readiness
}
