//! Keeps the status of our Reservations current: the core's phase, and the owners that the watch shows.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use stowage_api::objects::{ObjectKind, Pod, Reservation};
use stowage_api::translate::{pod_requests, reservation_of};
use stowage_api::wording;
use stowage_core::ReservationPhase;
use stowage_core::model::{Amount, Name, ObjectKey, ReservationRef, Resources};

use crate::driver::handle::Handle;
use crate::driver::work_queue::{Job, Step};
use crate::protocol::{Call, ObjectRef, Outcome, ResourceVersion, Response};

struct Known {
    target: ObjectRef,
    reserved: Resources,
    /// `None` until the core has reported one, which it never does for another scheduler's.
    phase: Option<ReservationPhase>,
    /// The newest known status, and the version that it is from.
    status: Value,
    version: ResourceVersion,
}

#[derive(Default)]
pub(crate) struct ReservationStatusWriter {
    by_name: BTreeMap<Name, Known>,
    /// By the uid of a pod that runs in one.
    used_by: BTreeMap<Name, ReservationRef>,
    /// By the uids of the Reservation and of the pod.
    owners: BTreeMap<(Name, Name), (ObjectKey, Resources)>,
}

impl ReservationStatusWriter {
    pub fn update(
        &mut self,
        Reservation { metadata, spec, status }: &Reservation,
        handle: &mut Handle,
    ) {
        let version = ResourceVersion::of(metadata);
        let known = self.by_name.entry(metadata.name.0.clone()).or_insert_with(|| Known {
            target: ObjectRef::of(metadata),
            reserved: Resources::default(),
            phase: None,
            status: Value::Null,
            version,
        });
        known.reserved = pod_requests(&spec.template).unwrap_or_default();
        if version >= known.version {
            (known.version, known.status) = (version, status.clone());
        }
        handle.enqueue(Job::ReservationStatus(metadata.name.0.clone()));
    }

    pub fn remove(&mut self, name: &Name) {
        self.by_name.remove(name);
    }

    pub fn set_phase(&mut self, own: ReservationRef, phase: ReservationPhase, handle: &mut Handle) {
        if let Some(known) =
            self.by_name.get_mut(&own.name).filter(|known| known.target.uid == own.uid)
        {
            known.phase = Some(phase);
            handle.enqueue(Job::ReservationStatus(own.name));
        }
    }

    pub fn pod_updated(&mut self, pod: &Pod, handle: &mut Handle) {
        let uid = &pod.metadata.uid.0;
        if pod.is_terminal() {
            self.pod_deleted(uid, handle);
        } else if let Some(used) = reservation_of(pod).filter(|_| !self.used_by.contains_key(uid)) {
            let owner = (pod.metadata.key(), pod_requests(pod).unwrap_or_default());
            self.owners.insert((used.uid.clone(), uid.clone()), owner);
            handle.enqueue(Job::ReservationStatus(used.name.clone()));
            self.used_by.insert(uid.clone(), used);
        }
    }

    pub fn pod_deleted(&mut self, uid: &Name, handle: &mut Handle) {
        if let Some(used) = self.used_by.remove(uid) {
            self.owners.remove(&(used.uid, uid.clone()));
            handle.enqueue(Job::ReservationStatus(used.name));
        }
    }

    pub fn advance(&self, name: &Name, handle: &Handle) -> Option<Step> {
        let known = self.by_name.get(name)?;
        let (phase, uid) = (known.phase.as_ref()?, &known.target.uid);
        let owners = self
            .owners
            .range((uid.clone(), Name::default())..)
            .take_while(|((of, _), _)| of == uid);
        let mut allocated = Resources::default();
        owners.clone().for_each(|(_, (_, requests))| allocated.add(requests, 1));
        let owners = owners.map(|((_, uid), (key, _))| json!({"namespace": &*key.namespace, "name": &*key.name, "uid": &**uid}));
        let owners = Some(Vec::from_iter(owners)).filter(|all| !all.is_empty());
        let amounts = |of| phase.node().map(|_| quantities(&known.reserved, of));
        let status = json!({
            "phase": phase.name(),
            "nodeName": phase.node().map(|node| &**node),
            "allocatable": amounts(&known.reserved),
            "allocated": amounts(&allocated),
            "currentOwners": owners,
            "conditions": conditions(phase, &known.status["conditions"], handle),
        });
        status
            .as_object()?
            .iter()
            .find(|(field, value)| !is_part_of(value, &known.status[field]))?;
        let (kind, object) = (ObjectKind::Reservation, known.target.clone());
        Some(Step::Send(Call::Patch {
            kind,
            object,
            through_status: true,
            patch: json!({"status": status}),
        }))
    }

    pub fn reply(&mut self, name: &Name, call: &Call, outcome: &Outcome) {
        if let Some(known) = self.by_name.get_mut(name)
            && let Call::Patch { patch, .. } = call
            && let Outcome::Done(Response::Written(version)) = *outcome
            && version >= known.version
        {
            (known.version, known.status) = (version, patch["status"].clone());
        }
    }

    pub fn footprint(&self) -> usize {
        self.by_name.len() + self.used_by.len() + self.owners.len()
    }
}

/// A merge patch leaves the other keys of a map in place.
fn is_part_of(wanted: &Value, actual: &Value) -> bool {
    wanted
        .as_object()
        .map_or(wanted == actual, |map| map.iter().all(|(key, value)| actual[key] == *value))
}

/// What `amounts` has of each resource that is reserved.
fn quantities(reserved: &Resources, amounts: &Resources) -> Map<String, Value> {
    let text = |name: &str, amount: Amount| match name {
        "cpu" if amount % 1000 != 0 => format!("{amount}m"),
        "cpu" => (amount / 1000).to_string(),
        _ => amount.to_string(),
    };
    let names =
        ["cpu", "memory"].into_iter().chain(reserved.others().iter().map(|(name, _)| &**name));
    names
        .filter(|name| reserved.get(name) > 0)
        .map(|name| (name.to_owned(), text(name, amounts.get(name)).into()))
        .collect()
}

fn conditions(phase: &ReservationPhase, known: &Value, handle: &Handle) -> Vec<Value> {
    let condition = |kind: &str, holds: bool, reason: &str, message: String| {
        let status = if holds { "True" } else { "False" };
        let same = known
            .as_array()
            .into_iter()
            .flatten()
            .find(|own| own["type"] == kind && own["status"] == status);
        let now = || handle.now().wall.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let since =
            same.and_then(|own| own["lastTransitionTime"].as_str()).map_or_else(now, str::to_owned);
        json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": since})
    };
    let scheduled = || condition("Scheduled", true, "Scheduled", String::new());
    match phase {
        ReservationPhase::Pending(reason) => {
            vec![condition(
                "Scheduled",
                false,
                "Unschedulable",
                wording::describe(handle.translator().profiles(), reason),
            )]
        }
        ReservationPhase::Available(_) => {
            vec![scheduled(), condition("Ready", true, "Available", String::new())]
        }
        ReservationPhase::Succeeded(_) => {
            vec![scheduled(), condition("Ready", false, "Succeeded", String::new())]
        }
        ReservationPhase::Expired => vec![condition("Ready", false, "Expired", String::new())],
    }
}
