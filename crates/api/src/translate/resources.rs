//! A pod's resource requests, added up as Kubernetes does.

use stowage_core::model::Resources;

use crate::objects::{Container, ContainerStatus, Pod, Requirements, TextMap};
use crate::quantity;

/// The most that the pod requests at any one time, including its overhead and one of the node's
/// `pods`.
pub fn pod_requests(pod: &Pod) -> Result<Resources, String> {
    let (mut lasting, mut init_peak) = (Resources::default(), Resources::default());
    for container in &pod.spec.init_containers {
        if container.is_sidecar() {
            lasting.add(&resized(pod, container, &pod.status.init_container_statuses)?, 1);
        } else {
            let mut running = requests(container)?;
            running.add(&lasting, 1);
            init_peak.raise_to(&running);
        }
    }
    for container in &pod.spec.containers {
        lasting.add(&resized(pod, container, &pod.status.container_statuses)?, 1);
    }
    let mut total = lasting;
    total.raise_to(&init_peak);

    // Pod-level resources replace the containers' sum. A pod-level limit counts only if neither the
    // pod nor a container has a request.
    let Requirements { requests, limits } = &pod.spec.resources;
    for (name, text) in requests.iter().chain(limits.iter()) {
        let is_request = requests.get(name).is_some_and(|request| *request == **text);
        let stands_in = || requests.get(name).is_none() && total.get(name) == 0;
        let allowed = matches!(&**name, "cpu" | "memory") || name.starts_with("hugepages-");
        if allowed && (is_request || stands_in()) {
            let amount =
                quantity::amount(name, text).map_err(|e| format!("pod resource {name}: {e}"))?;
            let actual = pod.status.resources.as_ref().filter(|_| is_request);
            let actual = actual
                .map(|own| held(&own.requests, &pod.status.allocated_resources))
                .transpose()?;
            let wanted = if actual.is_some() && is_resize_infeasible(pod) { 0 } else { amount };
            total.set(&name.0, wanted.max(actual.map_or(0, |own| own.get(name))));
        }
    }
    total.add(&read(&pod.spec.overhead).map_err(|cause| format!("overhead {cause}"))?, 1);
    total.pods = 1;
    Ok(total)
}

/// A limit stands for the request where that is missing.
fn requests(container: &Container) -> Result<Resources, String> {
    let Requirements { requests, limits } = &container.resources;
    let mut amounts = Resources::default();
    for (name, text) in limits.iter().chain(requests.iter()) {
        let amount = quantity::amount(name, text);
        amounts.set(
            &name.0,
            amount.map_err(|e| format!("container {}: {name}: {e}", container.name))?,
        );
    }
    Ok(amounts)
}

/// While a container is being resized it holds the larger of the old and the new, unless the
/// kubelet has said that the new will never fit.
fn resized(
    pod: &Pod,
    container: &Container,
    statuses: &[ContainerStatus],
) -> Result<Resources, String> {
    let mut amounts = requests(container)?;
    let status = statuses.iter().find(|status| status.name == container.name);
    if let Some(ContainerStatus { resources: Some(actual), allocated_resources, .. }) = status {
        if is_resize_infeasible(pod) {
            amounts = Resources::default();
        }
        amounts.raise_to(&held(&actual.requests, allocated_resources)?);
    }
    Ok(amounts)
}

fn is_resize_infeasible(pod: &Pod) -> bool {
    pod.condition("PodResizePending").is_some_and(|pending| &*pending.reason == "Infeasible")
}

/// The larger of what the runtime has applied and what the kubelet has admitted.
fn held(applied: &TextMap, admitted: &TextMap) -> Result<Resources, String> {
    let mut amounts = read(applied)?;
    amounts.raise_to(&read(admitted)?);
    Ok(amounts)
}

fn read(list: &TextMap) -> Result<Resources, String> {
    let amounts = list.iter().map(|(name, text)| match quantity::amount(name, text) {
        Ok(amount) => Ok((name.0.clone(), amount)),
        Err(error) => Err(format!("{name}: {error}")),
    });
    amounts.collect()
}
