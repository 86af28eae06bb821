//! The claim that stands in for a pod's extended resources on a node that has no device plugin for them.
//!
//! The core allocates each resource's peak as one request. Kubernetes wants a request for each
//! container, so the devices are dealt out here.

use std::sync::Arc;

use serde_json::{Value, json};
use stowage_core::model::{
    Alternative, ClaimAllocation, ClaimSpec, DeviceRequest, Name, PlacedClaim,
};

use crate::objects::{Container, Pod};
use crate::quantity;

pub(super) const ANNOTATION: &str = "resource.kubernetes.io/extended-resource-claim";

/// The claim as it is to be written.
pub struct ExtendedResourceClaim {
    /// With a request for each container.
    pub claim: PlacedClaim,
    /// The object to create.
    pub object: Value,
    /// The pod's `status.extendedResourceClaimStatus`.
    pub pod_status: Value,
}

/// One request, and the container that has it for as long as the pod runs.
struct Share<'a> {
    name: Name,
    count: u32,
    container: Option<&'a Container>,
}

impl ExtendedResourceClaim {
    /// `placed` is the claim as the core has allocated it for `pod`.
    pub fn new(pod: &Pod, placed: &PlacedClaim) -> Self {
        let (mut requests, mut mappings) = (Vec::new(), Vec::new());
        let mut allocation = ClaimAllocation::clone(&placed.held.allocation);
        for (number, request) in placed.demand.spec.requests.iter().enumerate() {
            let (Some(resource), [whole]) = (&request.instead_of, &request.alternatives[..]) else {
                continue;
            };
            let mut results = Vec::from_iter(
                allocation.results.iter_mut().filter(|own| own.request == whole.name),
            );
            let shares = shares(pod, (resource, number), results.len() as u32);
            let names =
                shares.iter().flat_map(|own| std::iter::repeat_n(&own.name, own.count as usize));
            results.iter_mut().zip(names).for_each(|(result, name)| result.request = name.clone());
            for container in pod.all_containers().filter(|own| count(own, resource) > 0) {
                mappings.extend(shares_of(container, resource, &shares).into_iter().map(|share| {
                    json!({"containerName": container.name, "resourceName": resource, "requestName": share.name})
                }));
            }
            requests.extend(shares.into_iter().map(|own| Alternative {
                name: own.name,
                count: Some(own.count),
                ..whole.clone()
            }));
        }
        let (key, meta) = (&placed.held.key, &pod.metadata);
        let written = requests.iter().map(|own| {
            json!({"name": own.name, "exactly": {"deviceClassName": own.class, "allocationMode": "ExactCount", "count": own.count}})
        });
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": meta.name, "uid": meta.uid, "controller": true});
        let object = json!({
            "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim",
            "metadata": {"name": key.name, "namespace": key.namespace, "annotations": {ANNOTATION: "true"}, "ownerReferences": [owner]},
            "spec": {"devices": {"requests": Vec::from_iter(written)}},
        });
        let requests = requests
            .into_iter()
            .map(|own| DeviceRequest { alternatives: vec![own], instead_of: None });
        let mut claim = placed.clone();
        claim.held.allocation = Arc::new(allocation);
        claim.demand.spec = Arc::new(ClaimSpec {
            requests: requests.collect(),
            ..ClaimSpec::clone(&placed.demand.spec)
        });
        Self {
            claim,
            object,
            pod_status: json!({"resourceClaimName": key.name, "requestMappings": mappings}),
        }
    }
}

fn count(container: &Container, resource: &str) -> u32 {
    let amount = container.stated(resource).and_then(|text| quantity::amount(resource, text).ok());
    amount.map_or(0, |amount| amount.try_into().unwrap_or(u32::MAX))
}

/// Deals `devices` out to the containers that last. Those that are left over are for init containers.
fn shares<'a>(pod: &'a Pod, (resource, number): (&str, usize), mut devices: u32) -> Vec<Share<'a>> {
    let containers = pod.all_containers().enumerate();
    let lasting =
        containers.filter(|(at, own)| *at >= pod.spec.init_containers.len() || own.is_sidecar());
    let wanted = lasting.map(|(at, own)| {
        (format!("container-{at}-request-{number}"), count(own, resource), Some(own))
    });
    let dealt = wanted.chain([(format!("init-request-{number}"), u32::MAX, None)]).map(
        |(name, wanted, container)| {
            let count = wanted.min(devices);
            devices -= count;
            Share { name: name.into(), count, container }
        },
    );
    dealt.filter(|share| share.count > 0).collect()
}

/// An ordinary init container has ended before the main ones start, and so uses their devices.
fn shares_of<'a>(
    container: &Container,
    resource: &str,
    shares: &'a [Share<'a>],
) -> Vec<&'a Share<'a>> {
    let own =
        shares.iter().find(|share| share.container.is_some_and(|own| own.name == container.name));
    let idle = shares.iter().filter(|share| !share.container.is_some_and(Container::is_sidecar));
    let enough = idle
        .clone()
        .filter(|share| share.count >= count(container, resource))
        .min_by_key(|share| share.count);
    own.or(enough).map_or_else(|| idle.collect(), |share| vec![share])
}
