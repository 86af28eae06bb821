//! The objects of dynamic resource allocation, and the allocations that are written to claims.

mod allocation;
mod claim;
mod extended;
mod slice;

use stowage_core::Event;
use stowage_core::model::{Amount, DeviceClass, DraChange, Name, ResourceClaim};

pub use allocation::{Readiness, allocation_json, readiness};
pub use claim::{claims_named_by, is_for_extended_resources};
pub use extended::ExtendedResourceClaim;

use crate::objects::{Meta, ObjectKind, TaintRuleApi};
use crate::quantity::Quantity;

pub(super) use claim::pod_claims;
pub(super) use slice::taint_rule;

pub(super) fn event(change: DraChange) -> Event {
    Event::Dra(Box::new(change))
}

/// An API server serves one rule in several versions, and each has its own watch.
pub(super) fn rule_id(api: TaintRuleApi, name: &str) -> Name {
    format!("{}/{name}", ObjectKind::DeviceTaintRule(api).names().0).into()
}

/// What stands in for a claim or a class that cannot be read, so that its pods wait and say why.
pub(super) fn unreadable(kind: ObjectKind, meta: &Meta, cause: &str) -> Option<Event> {
    let (name, problem) = (meta.name.0.clone(), Some(format!("it cannot be read: {cause}").into()));
    Some(event(match kind {
        ObjectKind::ResourceClaim => {
            DraChange::Claim(meta.key(), Some(ResourceClaim { problem, ..claim::identity(meta) }))
        }
        ObjectKind::DeviceClass => DraChange::Class(
            name.clone(),
            Some(DeviceClass { name, problem, ..DeviceClass::default() }),
        ),
        _ => return None,
    }))
}

fn thousandths(name: &str, text: &str) -> Result<Amount, String> {
    Ok(Quantity::parse(text).map_err(|error| format!("{name}: {error}"))?.millis)
}
