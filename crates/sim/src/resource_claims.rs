//! Stands in for the controller that makes ResourceClaims from templates, and frees them as pods end.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde::Deserialize;
use stowage_api::objects::{
    ClaimConsumer, Meta, Object, ObjectKind, OwnerReference, Pod, PodResourceClaim, ResourceClaim,
    ResourceClaimTemplate, Text,
};
use stowage_api::translate::dra::{self, ExtendedResourceClaim};
use stowage_api::{Translator, translate};
use stowage_core::Event;
use stowage_core::model::{ObjectKey, Placement};

use crate::outcome::ClaimOutcome;

const ADMIN_ACCESS_LABEL: &str = "resource.kubernetes.io/admin-access";

pub(crate) struct ResourceClaims<'a> {
    translator: &'a Translator,
    claims: HashMap<ObjectKey, Box<ResourceClaim>>,
    templates: HashMap<ObjectKey, ResourceClaimTemplate>,
    /// The entries of each PodGroup's `spec.resourceClaims`.
    groups: HashMap<ObjectKey, Vec<PodResourceClaim>>,
    /// The namespaces in the input that do not allow admin access.
    without_admin_access: HashSet<Text>,
}

impl<'a> ResourceClaims<'a> {
    pub fn new(
        translator: &'a Translator,
        objects: &[Object],
        templates: Vec<ResourceClaimTemplate>,
    ) -> Self {
        let templates = templates.into_iter().map(|own| (own.metadata.key(), own)).collect();
        let (claims, groups, without_admin_access) = Default::default();
        let mut own = Self { translator, claims, templates, groups, without_admin_access };
        for object in objects {
            match object {
                Object::ResourceClaim(claim) => {
                    _ = own.claims.insert(claim.metadata.key(), claim.clone())
                }
                Object::PodGroup(_, group) => {
                    _ = own.groups.insert(group.metadata.key(), group.spec.resource_claims.clone())
                }
                Object::Namespace(namespace)
                    if namespace.metadata.labels.get(ADMIN_ACCESS_LABEL) != Some("true") =>
                {
                    own.without_admin_access.insert(namespace.metadata.name.clone());
                }
                _ => {}
            }
        }
        own
    }

    /// Makes the claims that a new pod's templates stand for, and names them in its status. Fails if
    /// the API server would refuse one of the pod's claims.
    pub fn generate(&mut self, pod: &mut Pod) -> Result<Vec<Event>, String> {
        let mut events = Vec::new();
        for entry in &pod.spec.resource_claims {
            let key = ObjectKey::new(
                pod.metadata.namespace.0.clone(),
                entry.resource_claim_template_name.0.clone(),
            );
            let is_generated =
                pod.status.resource_claim_statuses.iter().any(|own| own.name == entry.name);
            let Some(template) = self.templates.get(&key).filter(|_| !is_generated) else {
                continue;
            };
            let owner = self.group_that_shares(pod, entry).unwrap_or_else(|| OwnerReference {
                kind: "Pod".into(),
                name: pod.metadata.name.clone(),
                uid: pod.metadata.uid.clone(),
                controller: true,
                ..OwnerReference::default()
            });
            let mut metadata =
                Meta { namespace: pod.metadata.namespace.clone(), ..Meta::default() };
            metadata.name = format!("{}-{}", owner.name, entry.name).into();
            metadata.owner_references = vec![owner];
            while self
                .claims
                .get(&metadata.key())
                .is_some_and(|own| own.metadata.owner_references != metadata.owner_references)
            {
                metadata.name = format!("{}-x", metadata.name).into();
            }
            let (key, resource_claim_name) = (metadata.key(), metadata.name.clone());
            let claim = ResourceClaim {
                metadata,
                spec: template.spec.spec.clone(),
                ..ResourceClaim::default()
            };
            self.claims.entry(key.clone()).or_insert_with(|| Box::new(claim));
            events.extend(self.event(&key));
            let status = PodResourceClaim {
                name: entry.name.clone(),
                resource_claim_name,
                ..PodResourceClaim::default()
            };
            pod.status.resource_claim_statuses.push(status);
        }
        self.check_admin_access(pod).map(|()| events)
    }

    fn group_that_shares(&self, pod: &Pod, entry: &PodResourceClaim) -> Option<OwnerReference> {
        let name = pod.spec.scheduling_group.as_ref()?.pod_group_name.clone();
        let entries =
            self.groups.get(&ObjectKey::new(pod.metadata.namespace.0.clone(), name.0.clone()))?;
        entries.contains(entry).then(|| OwnerReference {
            kind: "PodGroup".into(),
            name,
            ..OwnerReference::default()
        })
    }

    fn check_admin_access(&self, pod: &Pod) -> Result<(), String> {
        let namespace = &pod.metadata.namespace;
        let mut requests = self.of(pod).flat_map(|claim| &claim.spec.devices.requests);
        if self.without_admin_access.contains(namespace)
            && requests.any(|own| own.exactly.iter().any(|it| it.admin_access))
        {
            return Err(format!(
                "adminAccess needs the label {ADMIN_ACCESS_LABEL}=true on namespace {namespace}"
            ));
        }
        Ok(())
    }

    /// Allocates the claims of a pod that has been placed, unless they are allocated already.
    pub fn allocate(&mut self, pod: &mut Pod, placement: &Placement, now: Timestamp) {
        for placed in &placement.claims {
            let extended = placed
                .demand
                .spec
                .is_for_extended_resources
                .then(|| ExtendedResourceClaim::new(pod, placed));
            if let Some(extended) = &extended {
                pod.status.extended_resource_claim_status =
                    Deserialize::deserialize(&extended.pod_status).ok();
                self.claims.extend(
                    Deserialize::deserialize(&extended.object)
                        .map(|own| (placed.held.key.clone(), own)),
                );
            }
            let placed = extended.as_ref().map_or(placed, |own| &own.claim);
            if let Some(claim) = self.claims.get_mut(&placed.held.key) {
                claim
                    .status
                    .allocation
                    .get_or_insert_with(|| dra::allocation_json(placed, &placement.node.name, now));
            }
        }
    }

    /// Reserves the allocated claims of a pod that is on a node.
    pub fn reserve(&mut self, pod: &Pod) -> Vec<Event> {
        self.edit(pod, |claim| {
            // A pod that was written by hand has no uid that a claim in the input could name.
            let status = &mut claim.status;
            status
                .reserved_for
                .retain(|own| own.name != pod.metadata.name || &*own.resource != "pods");
            status
                .reserved_for
                .extend(status.allocation.is_some().then(|| ClaimConsumer::pod(&pod.metadata)));
        })
    }

    /// Frees each claim of a pod that has ended, if no other pod has it.
    pub fn release(&mut self, pod: &Pod) -> Vec<Event> {
        let mut events = self.edit(pod, |claim| {
            let status = &mut claim.status;
            let before = status.reserved_for.len();
            status
                .reserved_for
                .retain(|own| own.name != pod.metadata.name || &*own.resource != "pods");
            status.allocation.take_if(|_| before > 0 && status.reserved_for.is_empty());
        });
        for key in self.keys(pod) {
            let is_own = |claim: &ResourceClaim| {
                claim.metadata.controller().is_some_and(|owner| owner.uid == pod.metadata.uid)
            };
            if self
                .claims
                .get(&key)
                .is_some_and(|claim| is_own(claim) && claim.status.reserved_for.is_empty())
            {
                events.extend(
                    self.claims
                        .remove(&key)
                        .map(|own| translate::gone(ObjectKind::ResourceClaim, &own.metadata)),
                );
            }
        }
        events
    }

    /// The pod's allocated claims.
    pub fn outcomes(&self, pod: &Pod) -> Vec<ClaimOutcome> {
        let outcome = |claim: &ResourceClaim| {
            Some(ClaimOutcome {
                name: claim.metadata.name.0.clone(),
                allocation: claim.status.allocation.clone()?,
            })
        };
        self.of(pod).filter_map(outcome).collect()
    }

    fn keys(&self, pod: &Pod) -> Vec<ObjectKey> {
        let mut seen = HashSet::new();
        let all =
            (!self.claims.is_empty()).then(|| dra::claims_named_by(pod)).into_iter().flatten();
        all.filter(|key| seen.insert(key.clone())).collect()
    }

    fn of(&self, pod: &Pod) -> impl Iterator<Item = &ResourceClaim> {
        self.keys(pod).into_iter().filter_map(|key| self.claims.get(&key).map(Box::as_ref))
    }

    fn edit(&mut self, pod: &Pod, edit: impl Fn(&mut ResourceClaim)) -> Vec<Event> {
        let keys = self.keys(pod);
        keys.iter()
            .for_each(|key| self.claims.get_mut(key).into_iter().for_each(|claim| edit(claim)));
        keys.iter().filter_map(|key| self.event(key)).collect()
    }

    fn event(&self, key: &ObjectKey) -> Option<Event> {
        Some(self.translator.event(&Object::ResourceClaim(self.claims.get(key)?.clone())))
    }
}
