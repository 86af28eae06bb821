//! The ResourceClaims as the watch shows them, and every write to one.
//!
//! ```text
//! add the finalizer ─▶ write the allocation, and reserve it for the pod ─▶ the pod may be bound
//!                                      └─ the pod waits after all ─▶ roll both back
//! ```
//!
//! Each write has the claim's version as its precondition, and the next waits until the watch has
//! shown it. The watch has by then shown every allocation that was written before, by anyone.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use stowage_api::objects::{ClaimConsumer, Meta, ObjectKind, ResourceClaim, Text};
use stowage_api::translate::dra::{self, Readiness};
use stowage_core::model::{self, ClaimAllocation, ClaimSpec, Name, ObjectKey, PlacedClaim};

use super::fence;
use super::handle::Handle;
use crate::protocol::{Call, ObjectRef, Outcome, ResourceVersion, Response};

/// Without it, Kubernetes never takes a claim's allocation away again.
const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

struct Claim {
    target: ObjectRef,
    id: Name,
    owner: Option<Name>,
    is_terminating: bool,
    spec: Arc<ClaimSpec>,
    allocation: Option<Arc<ClaimAllocation>>,
    finalizers: Vec<Text>,
    reserved_for: Vec<ClaimConsumer>,
    readiness: Readiness,
    writes: Writes,
}

/// What this process has written to a claim.
#[derive(Clone, Copy, Default)]
struct Writes {
    /// The version of the last write.
    last: ResourceVersion,
    /// The precondition of the last rollback.
    rollback: ResourceVersion,
}

impl Writes {
    /// Whether no rollback that was sent so far, by this leader or an earlier one, can still land.
    fn is_fenced(self) -> bool {
        self.last > self.rollback
    }
}

/// How far a claim has come for a pod that is being bound.
pub(super) enum ClaimProgress {
    Ready,
    Write(Call),
    /// For the watch or, if one is given, for a binding condition.
    Waiting(Option<Text>),
    Failed(String),
}

#[derive(Default)]
pub(super) struct ClaimCache {
    claims: BTreeMap<ObjectKey, Claim>,
}

impl Claim {
    fn patch(&self, through_status: bool, patch: Value) -> Call {
        Call::Patch {
            kind: ObjectKind::ResourceClaim,
            object: self.target.clone(),
            through_status,
            patch,
        }
    }

    fn is_reserved_for(&self, uid: &str) -> bool {
        self.reserved_for.iter().any(|own| *own.uid == *uid)
    }

    fn is_behind_our_write(&self) -> bool {
        self.target.version < Some(self.writes.last)
    }
}

impl ClaimCache {
    /// `translated` is what the core is told of the claim.
    pub fn update(&mut self, object: &ResourceClaim, translated: &model::ResourceClaim) {
        let (meta, status) = (&object.metadata, &object.status);
        let known = self.claims.get(&meta.key()).filter(|own| own.target.uid == meta.uid.0);
        let claim = Claim {
            target: ObjectRef::of(meta).at(ResourceVersion::of(meta)),
            id: translated.id.clone(),
            owner: translated.owner.clone(),
            is_terminating: translated.is_terminating,
            spec: translated.spec.clone(),
            allocation: translated.allocation.clone(),
            finalizers: meta.finalizers.clone(),
            reserved_for: status.reserved_for.clone(),
            readiness: dra::readiness(status),
            writes: known.map(|own| own.writes).unwrap_or_default(),
        };
        self.claims.insert(meta.key(), claim);
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        self.claims.remove(key);
    }

    pub fn is_reserved_for(&self, key: &ObjectKey, uid: &str) -> bool {
        self.claims.get(key).is_some_and(|claim| claim.is_reserved_for(uid))
    }

    /// Whether the claim is reserved for any pod for which `is_meant` holds.
    pub fn is_reserved_for_any(&self, key: &ObjectKey, is_meant: impl Fn(&Name) -> bool) -> bool {
        self.claims
            .get(key)
            .is_some_and(|claim| claim.reserved_for.iter().any(|own| is_meant(&own.uid.0)))
    }

    /// Sees to it that a claim for the pod's extended resources exists with the requests of `placed`.
    pub fn create(&self, placed: &PlacedClaim, object: &Value, pod: &Meta) -> ClaimProgress {
        let key = &placed.held.key;
        let Some(claim) = self.claims.get(key) else {
            return ClaimProgress::Write(Call::CreateClaim {
                key: key.clone(),
                object: object.clone(),
            });
        };
        let requests = |spec: &ClaimSpec| {
            Vec::from_iter(
                spec.alternatives().map(|own| (own.name.clone(), own.class.clone(), own.count)),
            )
        };
        if claim.id != placed.held.id || claim.owner.as_ref() != Some(&pod.uid.0) {
            ClaimProgress::Failed(format!(
                "the name {} is taken by another ResourceClaim",
                key.name
            ))
        } else if requests(&claim.spec) == requests(&placed.demand.spec)
            || claim.allocation.is_some()
        {
            ClaimProgress::Ready
        } else if claim.is_terminating {
            ClaimProgress::Waiting(None)
        } else {
            // An earlier attempt made it for another node, and its spec cannot be changed.
            ClaimProgress::Write(Call::DeleteClaim(claim.target.clone()))
        }
    }

    /// The next step towards having the claim allocated as `placed`, and reserved for `pod` on `node`.
    /// `others` are being bound with the same claim, and join the same write.
    pub fn advance(
        &self,
        placed: &PlacedClaim,
        (pod, node): (&Meta, &str),
        others: impl Iterator<Item = ClaimConsumer>,
        handle: &mut Handle,
    ) -> ClaimProgress {
        let held = &placed.held;
        let failed =
            |what: &str| ClaimProgress::Failed(format!("ResourceClaim {} {what}", held.key.name));
        let Some(claim) = self.claims.get(&held.key).filter(|own| own.id == held.id) else {
            return failed("is gone");
        };
        if claim.is_terminating {
            return failed("is being deleted");
        }
        if claim.is_behind_our_write() {
            return ClaimProgress::Waiting(None);
        }
        if claim.allocation.as_ref().is_some_and(|own| !own.takes_the_same_as(&held.allocation)) {
            return failed("has been given other devices meanwhile");
        }
        if let Some(result) = handle.core_mut().overcommitted_device(&held.allocation) {
            return failed(&format!(
                "needs device {}, which has been given to another claim meanwhile",
                result.device
            ));
        }
        if !claim.finalizers.iter().any(|own| **own == *FINALIZER) {
            let finalizers =
                Vec::from_iter(claim.finalizers.iter().map(|own| &**own).chain([FINALIZER]));
            return ClaimProgress::Write(
                claim.patch(false, json!({"metadata": {"finalizers": finalizers}})),
            );
        }
        if claim.allocation.is_none() || !claim.is_reserved_for(&pod.uid) {
            let new = [ClaimConsumer::pod(pod)].into_iter().chain(others);
            let new = new.filter(|own| !claim.is_reserved_for(&own.uid));
            let mut status = json!({"reservedFor": Vec::from_iter(claim.reserved_for.iter().cloned().chain(new))});
            if claim.allocation.is_none() {
                if placed.devices.iter().any(Option::is_none) {
                    return failed("has lost its allocation");
                }
                status["allocation"] = dra::allocation_json(placed, node, handle.now().wall);
            }
            return ClaimProgress::Write(claim.patch(true, json!({"status": status})));
        }
        if !claim.writes.is_fenced() {
            let annotations = json!({fence::ANNOTATION: handle.fence_tokens().next()});
            return ClaimProgress::Write(
                claim.patch(false, json!({"metadata": {"annotations": annotations}})),
            );
        }
        match &claim.readiness {
            Readiness::Ready => ClaimProgress::Ready,
            Readiness::Awaiting(condition) => ClaimProgress::Waiting(Some(condition.clone())),
            Readiness::Failed(condition) => {
                failed(&format!("has a device whose driver reports {condition}"))
            }
        }
    }

    /// The write that takes the pods for which `waits` holds off the claim. With the last of them the
    /// allocation goes too, which Kubernetes would leave in place.
    pub fn roll_back(&mut self, key: &ObjectKey, waits: impl Fn(&Name) -> bool) -> Option<Call> {
        let claim = self.claims.get_mut(key).filter(|own| !own.is_behind_our_write())?;
        let (leaving, staying): (Vec<_>, Vec<_>) =
            claim.reserved_for.iter().partition(|own| waits(&own.uid.0));
        leaving.first()?;
        let status = match staying.is_empty() {
            true => json!({"reservedFor": null, "allocation": null, "devices": null}),
            false => json!({"reservedFor": staying}),
        };
        claim.writes.rollback = claim.target.version?;
        Some(claim.patch(true, json!({"status": status})))
    }

    /// Takes in how a write has ended. Any that changed the claim has made all earlier ones fail.
    pub fn reply(&mut self, call: &Call, outcome: &Outcome) {
        if let (
            Call::Patch { kind: ObjectKind::ResourceClaim, object, .. },
            Outcome::Done(Response::Written(version)),
        ) = (call, outcome)
            && let Some(claim) =
                self.claims.get_mut(&object.key).filter(|own| own.target.uid == object.uid)
            && Some(*version) > object.version.max(Some(claim.writes.last))
        {
            claim.writes.last = *version;
        }
    }

    pub fn footprint(&self) -> usize {
        self.claims.len()
    }
}
