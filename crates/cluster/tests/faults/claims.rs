//! ResourceClaims: a driver that publishes a machine's cards, Kubernetes' controller, and their audit.

use serde::Deserialize;
use serde_json::{Value, json};
use stowage_api::objects::{Meta, Object, ObjectKind, Pod, PodResourceClaim, ResourceClaim};
use stowage_cluster::protocol::{ObjectRef, WatchEvent};
use stowage_core::model::ObjectKey;

use crate::hardware::{CARD_MIB, CARD_SLOTS, Machine, shares};
use crate::server::Server;
use crate::workload::{Ask, TEAMS};
use crate::world::{SimEvent, World};

const KIND: ObjectKind = ObjectKind::ResourceClaim;
const DRIVER: &str = "gpu.nvidia.com";
const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
/// Each team has one claim of this name, which its pods share on any node.
pub const LICENCE: &str = "licence";
/// The model's own note of the cards that a pod's claim had when the pod was bound.
pub const PREPARED: &str = "example.com/prepared";

fn create(server: &mut Server, kind: ObjectKind, json: Value) {
    if server.get(kind, &Meta::deserialize(&json["metadata"]).unwrap().key()).is_none() {
        server.create(kind, Object::read(kind, &json).unwrap());
    }
}

fn publish(server: &mut Server, driver: &str, pool: &str, mut spec: Value) {
    (spec["driver"], spec["pool"]) =
        (driver.into(), json!({"name": pool, "resourceSliceCount": 1}));
    create(server, ObjectKind::ResourceSlice, json!({"metadata": {"name": pool}, "spec": spec}));
    let selectors = json!([{"cel": {"expression": format!("device.driver == '{driver}'")}}]);
    create(
        server,
        ObjectKind::DeviceClass,
        json!({"metadata": {"name": driver}, "spec": {"selectors": selectors}}),
    );
}

/// The cards of a machine with an even number of them must be attached before a pod is bound.
pub fn publish_cards(machine: &Machine, server: &mut Server) {
    let conditions =
        |name: &str| Vec::from_iter(machine.cards.len().is_multiple_of(2).then(|| name.to_owned()));
    let card = |index| {
        json!({
            "name": format!("card{index}"), "allowMultipleAllocations": true,
            "capacity": {"memory": {"value": format!("{CARD_MIB}Mi")}, "slots": {"value": CARD_SLOTS, "requestPolicy": {"default": 1}}},
            "bindingConditions": conditions("Attached"), "bindingFailureConditions": conditions("Broken"),
        })
    };
    let cards = Vec::from_iter((0..machine.cards.len()).map(card));
    publish(server, DRIVER, &machine.name, json!({"nodeName": machine.name, "devices": cards}));
    publish(
        server,
        LICENCE,
        LICENCE,
        json!({"allNodes": true, "devices": TEAMS.map(|name| json!({"name": name}))}),
    );
    for team in TEAMS {
        let spec = json!({"devices": {"requests": [{"name": "one", "exactly": {"deviceClassName": LICENCE}}]}});
        create(
            server,
            KIND,
            json!({"metadata": {"namespace": team, "name": LICENCE}, "spec": spec}),
        );
    }
}

pub fn apply_patch(claim: &mut ResourceClaim, patch: &Value) {
    if let Some(finalizers) = patch.pointer("/metadata/finalizers") {
        claim.metadata.finalizers = Deserialize::deserialize(finalizers).unwrap();
    }
    if let Some(consumers) = patch.pointer("/status/reservedFor") {
        claim.status.reserved_for = Option::deserialize(consumers).unwrap().unwrap_or_default();
    }
    if let Some(allocation) = patch.pointer("/status/allocation") {
        assert!(
            allocation.is_null() || claim.status.allocation.is_none(),
            "an allocation cannot be changed"
        );
        claim.status.allocation = Option::deserialize(allocation).unwrap();
    }
    if patch.pointer("/status/devices").is_some() {
        claim.status.devices.clear();
    }
}

fn results(claim: &ResourceClaim) -> impl Iterator<Item = &Value> {
    claim.status.allocation.iter().flat_map(|own| own["devices"]["results"].as_array().unwrap())
}

fn has(claim: &ResourceClaim, condition: &str) -> bool {
    claim.status.devices.iter().flat_map(|own| &own.conditions).any(|own| *own.r#type == *condition)
}

impl Server {
    fn claims(&self) -> impl Iterator<Item = &ResourceClaim> {
        self.all(KIND).filter_map(|object| {
            if let Object::ResourceClaim(claim) = object { Some(&**claim) } else { None }
        })
    }

    fn claims_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a ResourceClaim> {
        let entries = pod.spec.resource_claims.iter().chain(&pod.status.resource_claim_statuses);
        self.claims().filter(move |claim| {
            claim.metadata.namespace == pod.metadata.namespace
                && entries.clone().any(|own| own.resource_claim_name == claim.metadata.name)
        })
    }

    /// The cards of the pod's claim on `node`, in the form of HAMi's record.
    pub fn claimed_cards(&self, pod: &Pod, node: &str) -> String {
        let cards = self.claims_of(pod).flat_map(results).filter(|own| own["pool"] == node);
        let entry = |own: &Value| {
            let memory = own["consumedCapacity"]["memory"].as_str().unwrap().trim_end_matches("Mi");
            format!("{},,{memory}:", own["device"].as_str().unwrap())
        };
        cards.map(entry).collect()
    }

    fn edit_claim(&mut self, claim: &ResourceClaim, edit: impl FnOnce(&mut ResourceClaim)) {
        self.edit(KIND, &ObjectRef::of(&claim.metadata), |object| {
            if let Object::ResourceClaim(claim) = object {
                edit(claim);
            }
        });
    }

    fn pod_with_uid(&self, uid: &str) -> Option<&Pod> {
        self.pods().find(|pod| *pod.metadata.uid == *uid)
    }
}

impl World {
    pub fn claim_controller_notices(&mut self, change: &WatchEvent) {
        let is_relevant = matches!(
            change,
            WatchEvent::Deleted(_) | WatchEvent::Present(Object::Pod(_) | Object::ResourceClaim(_))
        );
        if self.rules.uses_claims
            && is_relevant
            && !std::mem::replace(&mut self.claims_are_due, true)
        {
            self.soon(SimEvent::SyncClaims);
        }
    }

    pub fn sync_claims(&mut self) {
        self.claims_are_due = false;
        for pod in self.server.pods().cloned().collect::<Vec<_>>() {
            self.generate_claim(&pod);
        }
        for claim in self.server.claims().cloned().collect::<Vec<_>>() {
            self.release_claim(&claim);
            self.attach_devices(&claim);
        }
    }

    fn generate_claim(&mut self, pod: &Pod) {
        let (count, mib) = match self.workload.template(&pod.metadata.key()).ask {
            _ if !pod.status.resource_claim_statuses.is_empty() => return,
            Ask::Nothing => return,
            Ask::Slice(mib) => (1, mib),
            Ask::Cards(count) => (count, CARD_MIB),
        };
        let (meta, name) = (&pod.metadata, format!("{}-{}", pod.metadata.name, pod.metadata.uid));
        let owners = json!([{"kind": "Pod", "uid": meta.uid, "controller": true}]);
        let request = json!({"deviceClassName": DRIVER, "count": count, "capacity": {"requests": {"memory": format!("{mib}Mi")}}});
        let spec = json!({"devices": {"requests": [{"name": "gpu", "exactly": request}]}});
        let metadata =
            json!({"namespace": meta.namespace, "name": name, "ownerReferences": owners});
        create(&mut self.server, KIND, json!({"metadata": metadata, "spec": spec}));
        let status = PodResourceClaim {
            name: "gpu".into(),
            resource_claim_name: name.into(),
            ..Default::default()
        };
        self.server
            .edit_pod(&ObjectRef::of(meta), |pod| pod.status.resource_claim_statuses.push(status));
    }

    /// As in Kubernetes, an allocation goes only with its last reservation, and only under the finalizer.
    fn release_claim(&mut self, claim: &ResourceClaim) {
        let is_live =
            |uid: &str| self.server.pod_with_uid(uid).is_some_and(|pod| !pod.is_terminal());
        let live = Vec::from_iter(
            claim.status.reserved_for.iter().filter(|own| is_live(&own.uid)).cloned(),
        );
        let is_orphan = claim.metadata.controller().is_some_and(|owner| !is_live(&owner.uid));
        if live.len() < claim.status.reserved_for.len() {
            self.server.edit_claim(claim, |claim| {
                if live.is_empty()
                    && claim.metadata.finalizers.pop().is_some_and(|own| *own == *FINALIZER)
                {
                    claim.status = Default::default();
                }
                claim.status.reserved_for = live;
            });
        } else if is_orphan && claim.status.allocation.is_none() {
            self.server.remove(KIND, &claim.metadata.key());
        }
    }

    fn attach_devices(&mut self, claim: &ResourceClaim) {
        let Some(Object::ResourceClaim(claim)) =
            self.server.get(KIND, &claim.metadata.key()).cloned()
        else {
            return;
        };
        if !claim.status.devices.is_empty()
            || !results(&claim).any(|own| own["bindingConditions"].is_array())
        {
            return;
        }
        let condition = if self.chance(self.storm) { "Broken" } else { "Attached" };
        let reported = results(&claim).map(|result| {
            let mut device = result.clone();
            device["conditions"] = json!([{"type": condition, "status": "True"}]);
            Deserialize::deserialize(device).unwrap()
        });
        self.server.edit_claim(&claim, |own| own.status.devices = reported.collect());
    }

    /// What is wrong with the claims of a pod that is on a node.
    pub fn claim_violation(&self, key: &ObjectKey) -> Option<String> {
        let pod = self
            .server
            .pod(key)
            .filter(|pod| !pod.spec.node_name.is_empty() && !pod.is_terminal())?;
        let is_usable = |claim: &&ResourceClaim| {
            let is_attached = has(claim, "Attached")
                || !results(claim).any(|own| own["bindingConditions"].is_array());
            is_attached
                && claim.status.allocation.is_some()
                && claim.status.reserved_for.iter().any(|own| own.uid == pod.metadata.uid)
        };
        let cards = self.server.claimed_cards(pod, &pod.spec.node_name);
        let has_its_cards = pod.metadata.annotations.get(PREPARED).unwrap_or_default() == cards
            && shares(pod).is_empty() == (self.workload.template(key).ask == Ask::Nothing);
        (self.server.claims_of(pod).filter(is_usable).count() != pod.spec.resource_claims.len()
            || !has_its_cards)
            .then(|| format!("{key} runs without its claims"))
    }

    /// For a cluster at rest: a claim that keeps devices for no pod that is on a node.
    pub fn leaked_claim(&self) -> Option<String> {
        let is_bound = |uid: &str| {
            self.server.pod_with_uid(uid).is_some_and(|pod| !pod.spec.node_name.is_empty())
        };
        let leaked = self.server.claims().find(|claim| {
            let consumers = &claim.status.reserved_for;
            claim.status.allocation.is_some()
                && (consumers.is_empty() || !consumers.iter().all(|own| is_bound(&own.uid)))
        });
        leaked.map(|claim| format!("claim {} has leaked", claim.metadata.key()))
    }
}
