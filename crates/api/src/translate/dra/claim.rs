//! ResourceClaims, DeviceClasses, and the claims that a pod names.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use stowage_core::device::KindId;
use stowage_core::model::{
    Alternative, ClaimSpec, DeviceClass, DeviceConstraint, DeviceRequest, DeviceSelector, Name,
    ObjectKey, PodClaim, PodClaims, ResourceClaim, extended_resource_claim,
};

use super::{allocation, extended, thousandths};
use crate::limits;
use crate::objects::{self, DeviceAlternative, DeviceClaim, Meta, Pod, PodResourceClaim, Text};
use crate::translate::{Translator, pod};

type Selectors = Vec<Arc<dyn DeviceSelector>>;

/// Whether a scheduler has made the claim in place of a pod's extended resources.
pub fn is_for_extended_resources(claim: &Meta) -> bool {
    claim.annotations.get(extended::ANNOTATION) == Some("true")
}

/// Every claim that could be reserved for the pod.
pub fn claims_named_by(pod: &Pod) -> impl Iterator<Item = ObjectKey> + use<> {
    let meta = &pod.metadata;
    let (names, namespace) =
        (pod_claims(pod).entries.into_iter().filter_map(|own| own.claim), meta.namespace.0.clone());
    let extended = extended_resource_claim(&meta.key(), &meta.uid);
    names.map(move |name| ObjectKey::new(namespace.clone(), name)).chain([extended])
}

pub(in crate::translate) fn pod_claims(pod: &Pod) -> PodClaims {
    let entry = |own: &PodResourceClaim| {
        let is_generated = own.resource_claim_name.is_empty();
        let status =
            pod.status.resource_claim_statuses.iter().find(|status| status.name == own.name);
        let claim = match status.filter(|_| is_generated) {
            // A status without a name says that no claim is needed.
            Some(status) => Some(status.resource_claim_name.filled()?),
            None => own.resource_claim_name.filled(),
        };
        Some(PodClaim {
            name: own.name.0.clone(),
            claim,
            is_generated,
            is_for_extended_resources: false,
        })
    };
    let is_bound = !pod.spec.node_name.is_empty();
    let extended =
        pod.status.extended_resource_claim_status.iter().filter(|_| is_bound).map(|status| {
            PodClaim {
                name: "extended-resources".into(),
                claim: status.resource_claim_name.filled(),
                is_generated: true,
                is_for_extended_resources: true,
            }
        });
    let entries = pod.spec.resource_claims.iter().filter_map(entry).chain(extended).collect();
    PodClaims { entries, allows_extended_resources: !is_bound }
}

/// What is known of a claim even if the rest cannot be read.
pub(super) fn identity(meta: &Meta) -> ResourceClaim {
    let owner = |kind: &str| meta.owner_references.iter().find(|owner| &*owner.kind == kind);
    // The scheduler holds the devices of such a claim before it exists, and so before it has a uid.
    let is_known_by_name = is_for_extended_resources(meta) || meta.uid.is_empty();
    ResourceClaim {
        id: if is_known_by_name { meta.key().to_string().into() } else { meta.uid.0.clone() },
        owner: owner("Pod").filter(|own| own.controller).map(|own| own.uid.0.clone()),
        owner_group: owner("PodGroup").map(|own| own.name.0.clone()),
        is_terminating: meta.deletion_timestamp.is_some(),
        ..ResourceClaim::default()
    }
}

impl Translator {
    pub(in crate::translate) fn resource_claim(
        &self,
        object: &objects::ResourceClaim,
    ) -> ResourceClaim {
        let (mut problem, status) = (None, &object.status);
        let spec = self.claim_spec(&object.spec.devices, &mut problem);
        let allocation = status.allocation.as_ref().map(allocation::read).transpose();
        let allocation = allocation.unwrap_or_else(|cause| {
            problem = Some(format!("its status.allocation cannot be read: {cause}"));
            None
        });
        ResourceClaim {
            spec: Arc::new(spec),
            allocation: allocation.map(Arc::new),
            reserved_for: status.reserved_for.iter().map(|own| own.uid.0.clone()).collect(),
            problem: problem.map(Name::from),
            ..identity(&object.metadata)
        }
    }

    pub(in crate::translate) fn device_class(&self, object: &objects::DeviceClass) -> DeviceClass {
        let (spec, selectors) = (&object.spec, self.selectors(&object.spec.selectors));
        DeviceClass {
            name: object.metadata.name.0.clone(),
            config: spec.config.iter().map(|own| own.opaque.to_string().into()).collect(),
            extended_resource: spec.extended_resource_name.filled(),
            created: object.metadata.creation_timestamp.map_or(0, |time| time.as_second()),
            kind: selectors.iter().flatten().find_map(|own| self.kind_selected_by(own.text())),
            stands_in_for: self.kind_counted_by(&spec.extended_resource_name),
            problem: selectors.as_ref().err().map(|cause| cause.as_str().into()),
            selectors: selectors.unwrap_or_default(),
        }
    }

    /// For an expression that plainly selects only the devices of one driver.
    fn kind_selected_by(&self, expression: &str) -> Option<KindId> {
        let text = String::from_iter(expression.split_whitespace());
        let kind_of = |term: &str| {
            let rest =
                term.strip_prefix("device.driver==").or(term.strip_prefix("device.attributes["))?;
            self.kind_of_driver(rest.split(['\'', '"']).nth(1)?)
        };
        text.split("&&").find_map(kind_of).filter(|_| !text.contains("||") && !text.contains('?'))
    }

    fn kind_counted_by(&self, resource: &str) -> Option<KindId> {
        self.profiles().iter().position(|own| *own.resources.count == *resource).map(KindId)
    }

    /// Requests keep their names and classes after a problem, because a claim that another scheduler
    /// has allocated is charged by those.
    fn claim_spec(&self, claim: &DeviceClaim, problem: &mut Option<String>) -> ClaimSpec {
        let all =
            claim.requests.iter().flat_map(|own| own.exactly.iter().chain(&own.first_available));
        *problem = (limits::DEVICE_REQUESTS
            .check(claim.requests.len().max(claim.constraints.len())))
        .and_then(|()| check_selectors(all.flat_map(|own| &own.selectors)))
        .and_then(|()| claim.requests.iter().try_for_each(check_form))
        .and_then(|()| claim.constraints.iter().try_for_each(check_constraint))
        .err();
        let mut request = |object: &objects::DeviceRequest| {
            let exact = object.exactly.iter().map(|own| (object.name.0.clone(), own));
            let listed = object
                .first_available
                .iter()
                .map(|own| (format!("{}/{}", object.name, own.name).into(), own));
            let alternatives = exact.chain(listed).map(|(name, object)| {
                let mut own = Alternative {
                    name,
                    class: object.device_class_name.0.clone(),
                    ..Alternative::default()
                };
                if problem.is_none() {
                    *problem = self
                        .fill_in_alternative(&mut own, object)
                        .err()
                        .map(|cause| format!("request {}: {cause}", own.name));
                }
                own
            });
            DeviceRequest { alternatives: alternatives.collect(), instead_of: None }
        };
        let names = |names: &[Text]| names.iter().map(|name| name.0.clone()).collect();
        let constraint = |own: &objects::DeviceConstraint| DeviceConstraint {
            requests: names(&own.requests),
            attribute: own
                .match_attribute
                .filled()
                .unwrap_or_else(|| own.distinct_attribute.0.clone()),
            is_distinct: own.match_attribute.is_empty(),
        };
        ClaimSpec {
            requests: claim.requests.iter().map(&mut request).collect(),
            constraints: claim.constraints.iter().map(constraint).collect(),
            config: claim
                .config
                .iter()
                .map(|own| (names(&own.requests), own.opaque.to_string().into()))
                .collect(),
            ..ClaimSpec::default()
        }
    }

    fn fill_in_alternative(
        &self,
        own: &mut Alternative,
        object: &DeviceAlternative,
    ) -> Result<(), String> {
        if !object.derived_attributes.is_empty() {
            return Err("Stowage does not support derivedAttributes".to_owned());
        }
        own.count = match &*object.allocation_mode {
            "" | "ExactCount" => Some(object.count.unwrap_or(1).max(1)),
            "All" => None,
            other => return Err(format!("Stowage does not support the allocationMode {other}")),
        };
        own.selectors = self.selectors(&object.selectors)?;
        own.admin_access = object.admin_access;
        for (name, text) in object.capacity.requests.iter() {
            own.capacities.push((name.0.clone(), thousandths(name, text)?));
        }
        for json in &object.tolerations {
            let toleration = objects::Toleration::deserialize(json)
                .map_err(|error| format!("tolerations: {error}"))?;
            own.tolerations.extend(pod::toleration(&toleration));
        }
        let repeated = if object.tolerations.is_empty() {
            json!({})
        } else {
            json!({"tolerations": object.tolerations})
        };
        own.result_fields = Value::to_string(&repeated).into();
        Ok(())
    }

    fn selectors(&self, selectors: &[objects::DeviceSelector]) -> Result<Selectors, String> {
        check_selectors(selectors.iter())?;
        let compile = |(number, own): (usize, &objects::DeviceSelector)| {
            let cel = own.cel.as_ref().ok_or("it is not a CEL expression".to_owned());
            let compiled = cel.and_then(|cel| self.selectors.compile(&cel.expression.0));
            compiled.map_err(|cause| format!("selector {number} is not valid: {cause}"))
        };
        (1..).zip(selectors).map(compile).collect()
    }
}

fn check_selectors<'a>(
    selectors: impl Iterator<Item = &'a objects::DeviceSelector> + Clone,
) -> Result<(), String> {
    limits::SELECTORS.check(selectors.clone().count())?;
    let texts =
        BTreeSet::from_iter(selectors.filter_map(|own| Some(&*own.cel.as_ref()?.expression)));
    limits::SELECTOR_LENGTHS.check(texts.iter().map(|text| text.len()).sum())
}

fn check_form(request: &objects::DeviceRequest) -> Result<(), String> {
    if request.exactly.is_some() != request.first_available.is_empty() {
        return Err(format!("request {} must have either exactly or firstAvailable", request.name));
    }
    limits::ALTERNATIVES.check(request.first_available.len())
}

fn check_constraint(constraint: &objects::DeviceConstraint) -> Result<(), String> {
    if constraint.match_attribute.is_empty() == constraint.distinct_attribute.is_empty() {
        return Err("a constraint must have either matchAttribute or distinctAttribute".to_owned());
    }
    Ok(())
}
