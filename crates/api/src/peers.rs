//! Turns Volcano's and KAI's requests for part of a GPU into ordinary ones.
//!
//! Admission must do this, and the scheduler cannot. The kubelet asks the agent for a card only if a
//! container has the ordinary count, and it turns away a pod that names a resource of which a
//! removed device plugin has left it none.

use std::borrow::Cow;

use crate::admission::Edit;
use crate::keys;
use crate::objects::{Container, Pod};
use crate::profile::{Profile, ResourceNames};
use crate::quantity::Quantity;
use crate::translate::KAI_QUEUE;

/// Volcano's resource for the number of cards.
pub const VOLCANO_COUNT: &str = "volcano.sh/vgpu-number";
/// Volcano's resource for the MiB on each card.
pub const VOLCANO_MEMORY: &str = "volcano.sh/vgpu-memory";
/// Volcano's resource for the percent of each card's cores.
pub const VOLCANO_CORES: &str = "volcano.sh/vgpu-cores";
const VOLCANO_PERCENT: &str = "volcano.sh/vgpu-memory-percentage";
/// Volcano's record of a pod's cards, which has the form of ours.
const VOLCANO_RECORD: &str = "volcano.sh/vgpu-ids-new";
const KAI_FRACTION: &str = "gpu-fraction";
const KAI_MEMORY: &str = "gpu-memory";
const KAI_COUNT: &str = "gpu-fraction-num-devices";
const KAI_CONTAINER: &str = "gpu-fraction-container-name";

fn gpu_profile(profiles: &[Profile]) -> Option<&Profile> {
    profiles.iter().find(|profile| profile.resources.volcano_and_kai)
}

/// The resources of the device that Volcano and KAI mean by a GPU.
pub fn gpu_resources(profiles: &[Profile]) -> Option<&ResourceNames> {
    gpu_profile(profiles).map(|profile| &profile.resources)
}

/// The edits that leave a pod with ordinary requests alone. An error is the message of a refusal.
pub fn edits(profiles: &[Profile], pod: &Pod) -> Result<Vec<Edit>, String> {
    let mut edits = Vec::new();
    let asks_volcano = |own: &Container| {
        let mut names = own.resources.limits.iter().chain(own.resources.requests.iter());
        names.any(|(name, _)| name.starts_with("volcano.sh/vgpu-"))
    };
    if !asks_kai(pod) && !pod.all_containers().any(asks_volcano) {
        return Ok(edits);
    }
    let names = gpu_resources(profiles).ok_or("no device profile has resources.volcanoAndKai")?;
    for container in pod.all_containers().enumerate() {
        from_volcano(names, container, &mut edits)?;
    }
    if asks_kai(pod) {
        from_kai(names, pod, &mut edits)?;
    }
    Ok(edits)
}

/// The pod as admission would leave it. One that Volcano has placed gets its record under our key.
pub fn rewritten<'a>(profiles: &[Profile], pod: &'a Pod) -> Result<Cow<'a, Pod>, String> {
    let edits = edits(profiles, pod)?;
    if edits.is_empty() {
        return Ok(Cow::Borrowed(pod));
    }
    let mut pod = pod.clone();
    let spec = &mut pod.spec;
    let mut containers =
        Vec::from_iter(spec.init_containers.iter_mut().chain(&mut spec.containers));
    for edit in edits {
        match edit {
            Edit::Limit { container, resource, value } => {
                containers[container].resources.limits.insert(&resource, value);
            }
            Edit::Remove { container, resource } => {
                containers[container].resources.limits.remove(&resource);
                containers[container].resources.requests.remove(&resource);
            }
            _ => {}
        }
    }
    let annotations = &mut pod.metadata.annotations;
    if let Some((profile, record)) =
        gpu_profile(profiles).zip(annotations.text(VOLCANO_RECORD).cloned())
    {
        annotations.fill_in(&profile.record.allocated, record);
    }
    Ok(Cow::Owned(pod))
}

fn from_volcano(
    names: &ResourceNames,
    (position, container): (usize, &Container),
    edits: &mut Vec<Edit>,
) -> Result<(), String> {
    let pairs = [
        (VOLCANO_COUNT, Some(&names.count)),
        (VOLCANO_MEMORY, names.memory.as_ref()),
        (VOLCANO_PERCENT, names.memory_percent.as_ref()),
        (VOLCANO_CORES, names.cores.as_ref()),
    ];
    let mut is_slice = false;
    for (theirs, ours) in pairs {
        let Some(value) = container.stated(theirs) else { continue };
        let ours = ours.ok_or_else(|| {
            format!("the device's profile has nothing that {theirs} could become")
        })?;
        if container.stated(ours).is_some() {
            return Err(format!("container {} asks for both {theirs} and {ours}", container.name));
        }
        is_slice = true;
        edits.push(Edit::Remove { container: position, resource: theirs.to_owned() });
        edits.push(limit(position, ours, value));
    }
    if is_slice && container.stated(VOLCANO_COUNT).or(container.stated(&names.count)).is_none() {
        edits.push(limit(position, &names.count, "1"));
    }
    Ok(())
}

/// KAI's annotations have no prefix, so on other pods they may mean something else. Only a pod in a
/// file can lack a scheduler's name. On a bound pod they say nothing, as its owner can add them, and
/// KAI holds the card with a pod of its own.
fn asks_kai(pod: &Pod) -> bool {
    let (meta, scheduler) = (&pod.metadata, &*pod.spec.scheduler_name);
    meta.annotations.get(KAI_FRACTION).or(meta.annotations.get(KAI_MEMORY)).is_some()
        && pod.spec.node_name.is_empty()
        && (matches!(scheduler, "" | keys::KAI_SCHEDULER) || meta.labels.get(KAI_QUEUE).is_some())
}

fn from_kai(names: &ResourceNames, pod: &Pod, edits: &mut Vec<Edit>) -> Result<(), String> {
    let annotation = |key| pod.metadata.annotations.get(key).map(str::trim);
    let whole_number = |key, text: &str| {
        let number = text.parse::<u32>().ok().filter(|number| *number > 0);
        number.ok_or_else(|| format!("the annotation {key} must be a whole number above 0"))
    };
    let (resource, amount) = match (annotation(KAI_FRACTION), annotation(KAI_MEMORY)) {
        (Some(text), None) => {
            let fraction = text.parse::<f64>().ok().filter(|own| *own > 0.0 && *own <= 1.0);
            let fraction = fraction
                .ok_or(format!("the annotation {KAI_FRACTION} must be above 0 and at most 1"))?;
            (&names.memory_percent, ((fraction * 100.0).round() as u32).max(1))
        }
        (None, Some(text)) => (&names.memory, whole_number(KAI_MEMORY, text)?),
        _ => return Err(format!("give the annotation {KAI_FRACTION} or {KAI_MEMORY}, not both")),
    };
    let resource = resource
        .as_ref()
        .ok_or("the device's profile has no resource for that amount of memory")?;
    let count = annotation(KAI_COUNT).map_or(Ok(1), |text| whole_number(KAI_COUNT, text))?;
    let mut containers = pod.all_containers().enumerate();
    let (position, container) = match annotation(KAI_CONTAINER) {
        Some(name) => containers.find(|(_, own)| *own.name == *name),
        None => containers.nth(pod.spec.init_containers.len()),
    }
    .ok_or(format!("the annotation {KAI_CONTAINER} names no container of the pod"))?;
    for (resource, amount) in [(&names.count, count), (resource, amount)] {
        let is_equal =
            |text| Quantity::parse(text).is_ok_and(|own| own.millis == 1000 * i128::from(amount));
        match container.stated(resource) {
            None => edits.push(limit(position, resource, &amount.to_string())),
            Some(text) if is_equal(text) => {}
            Some(_) => {
                return Err(format!(
                    "container {} asks for {resource}, and the pod's annotations for another amount",
                    container.name
                ));
            }
        }
    }
    Ok(())
}

fn limit(container: usize, resource: &str, value: &str) -> Edit {
    Edit::Limit { container, resource: resource.to_owned(), value: value.to_owned() }
}
