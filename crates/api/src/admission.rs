//! What admission changes in a pod that asks for devices, and when it refuses one.

use crate::objects::{Container, Meta, Pod};
use crate::profile::{CorePolicy, Measure, Profile};
use crate::request::{RequestForm, Stated};

/// A change to a pod. Containers are counted with the init containers first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Sets a resource limit.
    Limit {
        /// The index of the container whose limit is set.
        container: usize,
        /// The resource's name, such as `nvidia.com/gpucores`.
        resource: String,
        /// The new limit, as a Kubernetes quantity.
        value: String,
    },
    /// Sets a resource request that is there already, as it must equal its limit.
    Request {
        /// The index of the container whose request is set.
        container: usize,
        /// The resource's name, such as `nvidia.com/gpucores`.
        resource: String,
        /// The new request, as a Kubernetes quantity.
        value: String,
    },
    /// Removes a resource's limit and request.
    Remove {
        /// The index of the container that has it.
        container: usize,
        /// The resource's name.
        resource: String,
    },
    /// Sets an environment variable.
    Env {
        /// The index of the container that gets the variable.
        container: usize,
        /// The variable's name.
        name: String,
        /// The value, which replaces any that the container has.
        value: String,
    },
    /// Sets an environment variable, unless the container has one of that name.
    EnvIfMissing {
        /// The index of the container that gets the variable.
        container: usize,
        /// The variable's name.
        name: String,
        /// The value to use if the container sets none.
        value: String,
    },
    /// Sets an annotation of the pod.
    Annotation {
        /// The annotation's key, with its prefix.
        key: String,
        /// The value, which replaces any that the pod has.
        value: String,
    },
    /// Sets the runtime class.
    RuntimeClass(String),
}

/// The result of admission for a pod that is allowed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Admitted {
    /// Whether the pod asks for a device, and so must be routed to Stowage.
    pub uses_devices: bool,
    /// The changes to apply to the pod.
    pub edits: Vec<Edit>,
}

/// Reviews a new pod. An error is the message of the refusal.
pub fn review(profiles: &[Profile], pod: &Pod) -> Result<Admitted, String> {
    if pod.spec.containers.is_empty() {
        return Err("pod has no containers".to_owned());
    }
    let mut admitted = Admitted::default();
    let lists =
        pod.all_containers().flat_map(|own| [&own.resources.limits, &own.resources.requests]);
    let named: Vec<&str> = lists
        .flat_map(|list| list.iter().map(|(name, _)| name))
        .map(|name| &**name)
        .filter(|name| name.contains('/'))
        .collect();
    // Each container's position, with a profile whose device it uses.
    let mut users: Vec<(usize, &Profile)> = Vec::new();
    for profile in profiles {
        if let Some((name, why)) =
            profile.retired.iter().find(|(name, _)| named.contains(&name.as_str()))
        {
            return Err(format!("{name} is not supported: {why}"));
        }
        if !named.is_empty() && profile.resources.all().any(|name| named.contains(&name)) {
            let containers = review_for(profile, pod, &mut admitted.edits)?;
            users.extend(containers.into_iter().map(|container| (container, profile)));
        }
    }
    hide_devices(profiles, pod, &users, &mut admitted.edits);
    admitted.uses_devices = !users.is_empty();
    if admitted.uses_devices && !pod.spec.node_name.is_empty() {
        return Err("pod has node assigned".to_owned());
    }
    Ok(admitted)
}

/// The annotations that a pod lacks, given the most cards that one of its containers asks for.
pub(crate) fn annotations<'a>(
    profile: &'a Profile,
    pod: &Meta,
    most: u32,
) -> Vec<(&'a str, String)> {
    let count = profile.admission.count_annotation.as_deref().filter(|_| most > 1);
    let count = count.map(|key| (key, most.to_string()));
    let policy = profile
        .rules
        .tenant_classes
        .as_ref()
        .and_then(|classes| Some((&*classes.policy_annotation, classes.of(pod).1?.to_owned())));
    count
        .into_iter()
        .chain(policy)
        .filter(|(key, value)| pod.annotations.get(key) != Some(value))
        .collect()
}

/// Fails if the plugin would not serve all of a pod's slices. Whole cards may come from a plain plugin.
pub(crate) fn check_card_count(
    profile: &Profile,
    counts: impl Iterator<Item = u32>,
) -> Result<(), String> {
    match counts.fold(0, u32::saturating_add) {
        total @ 2.. if profile.admission.one_card_per_pod => Err(format!(
            "the {} device plugin serves one card of one container in a pod, and this one asks for {total}",
            profile.word
        )),
        _ => Ok(()),
    }
}

/// Returns the containers that use the profile's device.
fn review_for(profile: &Profile, pod: &Pod, edits: &mut Vec<Edit>) -> Result<Vec<usize>, String> {
    let (names, admission) = (&profile.resources, &profile.admission);
    let (mut users, mut counts, mut has_a_slice) = (Vec::new(), Vec::new(), false);
    for (position, container) in pod.all_containers().enumerate() {
        let before = Stated::read(profile, container)?;
        let after = before.admitted(profile, &pod.metadata, container)?;
        let priority = names.priority.as_ref().and_then(|name| container.stated(name));
        if let (Some(name), Some(priority)) = (&admission.priority_env, priority) {
            edits.push(env(position, name, priority));
        }
        let Some(request) = after.request(profile) else { continue };
        // It sees every card of the node and can remove its limiter, so no slice would hold it.
        if container.security_context.privileged && !after.is_whole(profile) {
            return Err(format!(
                "container {} is privileged, and so could pass the limits of its slice: ask for whole \
                 cards, or give it only the capabilities that it needs, such as IPC_LOCK for RDMA",
                container.name
            ));
        }
        users.push(position);
        counts.push(request.count);
        has_a_slice |= !after.is_whole(profile);
        set_limits(profile, (position, container), before, after, edits);
        edits.extend(admission.container_name_env.iter().map(|name| Edit::EnvIfMissing {
            container: position,
            name: name.clone(),
            value: container.name.to_string(),
        }));
    }
    if users.is_empty() {
        return Ok(users);
    }
    if has_a_slice {
        check_card_count(profile, counts.iter().copied())?;
    }
    let most = counts.into_iter().max().unwrap_or(0);
    let core_policy = admission.core_policy_env.as_deref().zip(match admission.core_policy {
        CorePolicy::Default => None,
        CorePolicy::Force => Some("force"),
        CorePolicy::Disable => Some("disable"),
    });
    for position in 0..pod.all_containers().count() {
        let pairs =
            admission.env.iter().map(|(name, value)| (&**name, &**value)).chain(core_policy);
        edits.extend(pairs.map(|(name, value)| env(position, name, value)));
    }
    let missing = annotations(profile, &pod.metadata, most).into_iter();
    edits.extend(missing.map(|(key, value)| Edit::Annotation { key: key.to_owned(), value }));
    let has_class = !pod.spec.runtime_class_name.is_empty()
        || edits.iter().any(|edit| matches!(edit, Edit::RuntimeClass(_)));
    edits.extend(admission.runtime_class.clone().filter(|_| !has_class).map(Edit::RuntimeClass));
    Ok(users)
}

/// Writes what admission has changed, and gives a limit to whatever is only requested.
fn set_limits(
    profile: &Profile,
    (position, container): (usize, &Container),
    before: Stated,
    after: Stated,
    edits: &mut Vec<Edit>,
) {
    let (names, units) = (&profile.resources, &profile.units);
    let own_form = !matches!(after.form, RequestForm::Koordinator(_));
    // Autoscalers compare requests with what nodes list, and most list no cores. A pod that asks only
    // for cards gets all their cores whether or not it says so.
    let is_plain = profile.defaults.whole_card_is_exclusive && !before.names_a_share();
    let changes = [
        (Measure::Count, Some(&names.count), before.count, after.count, 1),
        (
            Measure::Memory,
            names.memory.as_ref().filter(|_| own_form),
            before.memory,
            after.memory,
            units.mebibytes(),
        ),
        (
            Measure::Cores,
            names.cores.as_ref().filter(|_| own_form && !is_plain),
            before.cores,
            after.cores,
            1,
        ),
    ];
    let changed = |resource: &str| {
        let (measure, _, old, new, unit) =
            changes.iter().find(|own| own.1.is_some_and(|name| name == resource))?;
        let total =
            u64::from(new.filter(|_| new != old)?) * u64::from(units.spread(*measure, after.count));
        // Rounding down stays within the template, so a second admission picks the same template
        // again.
        Some(total.checked_div((*unit).into())?.to_string())
    };
    let (limits, requests) = (&container.resources.limits, &container.resources.requests);
    for name in names.all() {
        let (container, resource) = (position, || name.to_owned());
        if let Some(value) = changed(name) {
            edits.push(Edit::Limit { container, resource: resource(), value: value.clone() });
            edits.extend(requests.get(name).map(|_| Edit::Request {
                container,
                resource: resource(),
                value,
            }));
        } else if let (None, Some(value)) = (limits.get(name), requests.get(name)) {
            edits.push(Edit::Limit { container, resource: resource(), value: value.to_owned() });
        }
    }
}

/// Sets the environment that hides a device from containers that do not ask for it. Profiles of one
/// vendor share such variables, so using any of them is enough to be left alone.
fn hide_devices(
    profiles: &[Profile],
    pod: &Pod,
    users: &[(usize, &Profile)],
    edits: &mut Vec<Edit>,
) {
    let hiding = profiles.iter().map(|profile| &profile.admission).filter(|own| own.overwrite_env);
    for (name, value) in hiding.flat_map(|admission| &admission.env_without_device) {
        for position in 0..pod.all_containers().count() {
            let needs_it = |(container, profile): &(usize, &Profile)| {
                *container == position && profile.admission.env_without_device.contains_key(name)
            };
            let edit = env(position, name, value);
            if !users.iter().any(needs_it) && !edits.contains(&edit) {
                edits.push(edit);
            }
        }
    }
}

fn env(container: usize, name: &str, value: &str) -> Edit {
    Edit::Env { container, name: name.to_owned(), value: value.to_owned() }
}
