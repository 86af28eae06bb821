//! What admission changes in a pod that asks for devices, and when it refuses one.

use crate::objects::{Container, Pod};
use crate::profile::Profile;
use crate::request::Stated;

/// A change to a pod. Containers are counted with the init containers first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Sets a resource limit.
    Limit {
        /// The container's position.
        container: usize,
        /// The resource.
        resource: String,
        /// The quantity.
        value: String,
    },
    /// Sets a resource request that is there already, as it must equal its limit.
    Request {
        /// The container's position.
        container: usize,
        /// The resource.
        resource: String,
        /// The quantity.
        value: String,
    },
    /// Sets an environment variable.
    Env {
        /// The container's position.
        container: usize,
        /// The variable.
        name: String,
        /// Its value.
        value: String,
    },
    /// Sets an environment variable, unless the container has one of that name.
    EnvIfMissing {
        /// The container's position.
        container: usize,
        /// The variable.
        name: String,
        /// Its value.
        value: String,
    },
    /// Sets an annotation of the pod.
    Annotation {
        /// Its key.
        key: String,
        /// Its value.
        value: String,
    },
    /// Sets the runtime class.
    RuntimeClass(String),
}

/// The outcome for a pod that is let in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Admitted {
    /// It asks for a device, so it must come to us.
    pub uses_devices: bool,
    /// What to change.
    pub edits: Vec<Edit>,
}

/// Judges a new pod. An error is the message of the refusal.
pub fn review(profiles: &[Profile], pod: &Pod) -> Result<Admitted, String> {
    if pod.spec.containers.is_empty() {
        return Err("pod has no containers".to_owned());
    }
    let mut admitted = Admitted::default();
    for profile in profiles {
        admitted.uses_devices |= review_for(profile, pod, &mut admitted.edits)?;
    }
    if admitted.uses_devices {
        // A privileged container sees every card of the node, whatever it was given.
        if let Some(container) = pod.all_containers().find(|c| c.security_context.privileged) {
            return Err(format!("container {} is privileged", container.name));
        }
        if !pod.spec.node_name.is_empty() {
            return Err("pod has node assigned".to_owned());
        }
    }
    Ok(admitted)
}

/// What a container states, with its name in any error.
pub(crate) fn stated(profile: &Profile, container: &Container) -> Result<Stated, String> {
    Stated::read(profile, &container.resources)
        .map_err(|cause| format!("container {}: {cause}", container.name))
}

/// Returns whether the pod uses the profile's device.
fn review_for(profile: &Profile, pod: &Pod, edits: &mut Vec<Edit>) -> Result<bool, String> {
    let (names, admission) = (&profile.resources, &profile.admission);
    let env = |container: usize, (name, value): (&String, &String)| Edit::Env {
        container,
        name: name.clone(),
        value: value.clone(),
    };
    let mut uses_device = false;
    for (position, container) in pod.all_containers().enumerate() {
        let before = stated(profile, container)?;
        let after = before.admitted(profile);
        let added = [
            (Some(&names.count), after.count.filter(|_| before.count.is_none())),
            (names.cores.as_ref(), after.cores.filter(|_| before.cores.is_none())),
        ];
        edits.extend(added.into_iter().filter_map(|(resource, value)| {
            let (resource, value) = (resource?.clone(), value?.to_string());
            Some(Edit::Limit { container: position, resource, value })
        }));
        let priority =
            names.priority.as_ref().and_then(|name| container.resources.limits.get(name));
        if let (Some(name), Some(priority)) = (&admission.priority_env, priority) {
            edits.push(env(position, (name, &priority.to_owned())));
        }
        if after.request(profile).is_some() {
            uses_device = true;
        } else {
            edits.extend(admission.env_without_device.iter().map(|pair| env(position, pair)));
        }
    }
    if uses_device {
        for position in 0..pod.all_containers().count() {
            edits.extend(admission.env.iter().map(|pair| env(position, pair)));
        }
        let class =
            admission.runtime_class.clone().filter(|_| pod.spec.runtime_class_name.is_empty());
        edits.extend(class.map(Edit::RuntimeClass));
    }
    Ok(uses_device)
}
