//! What the API server's admission adds to a new pod: its priority, its RuntimeClass's settings, and its
//! namespace's default requests and limits.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use stowage_api::objects::{
    LimitRangeItem, Object, Pod, PriorityClass, Requirements, RuntimeClass, Text,
};
use stowage_api::quantity;
use stowage_api::wording::listed;

use crate::manifest::Item;

const SYSTEM_PRIORITIES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

#[derive(Default)]
pub(crate) struct PodDefaults {
    priorities: BTreeMap<Text, Box<PriorityClass>>,
    runtime_classes: BTreeMap<Text, Box<RuntimeClass>>,
    /// Those for containers, by namespace and name.
    limit_ranges: BTreeMap<Text, BTreeMap<Text, Vec<LimitRangeItem>>>,
    /// By namespace: a warning of a ResourceQuota that only the API server enforces.
    admission_quotas: BTreeMap<Text, String>,
    warnings: BTreeSet<String>,
}

impl PodDefaults {
    pub fn new(items: &[Item]) -> Self {
        let mut own = Self::default();
        for item in items {
            match item {
                Item::Object(Object::PriorityClass(class)) => {
                    _ = own.priorities.insert(class.metadata.name.clone(), class.clone())
                }
                Item::RuntimeClass(class) => {
                    _ = own.runtime_classes.insert(class.metadata.name.clone(), class.clone())
                }
                Item::LimitRange(range) => {
                    let for_containers =
                        range.spec.limits.iter().filter(|limit| &*limit.r#type == "Container");
                    own.limit_ranges
                        .entry(range.metadata.namespace.clone())
                        .or_default()
                        .insert(range.metadata.name.clone(), for_containers.cloned().collect());
                }
                Item::Object(Object::ResourceQuota(quota)) => {
                    let keys = Vec::from_iter(
                        quota
                            .spec
                            .hard
                            .iter()
                            .map(|(key, _)| key)
                            .filter(|key| is_checked_at_admission(key)),
                    );
                    let warning = || {
                        format!(
                            "ResourceQuota {} limits {}, which cannot be simulated: the API server may refuse some of the new pods",
                            quota.metadata.key(),
                            listed(&keys)
                        )
                    };
                    own.admission_quotas.extend(
                        (!keys.is_empty()).then(|| (quota.metadata.namespace.clone(), warning())),
                    );
                }
                _ => {}
            }
        }
        own
    }

    /// Fails if the API server would refuse the pod.
    pub fn apply(&mut self, pod: &mut Pod) -> Result<(), String> {
        self.set_priority(pod)?;
        // A pod from a cluster has had its defaults.
        if !(pod.metadata.resource_version.is_empty() && pod.spec.node_name.is_empty()) {
            return Ok(());
        }
        let spec = &mut pod.spec;
        for range in self
            .limit_ranges
            .get(&pod.metadata.namespace)
            .into_iter()
            .flat_map(BTreeMap::values)
            .flatten()
        {
            for container in spec.init_containers.iter_mut().chain(&mut spec.containers) {
                fill_in(&mut container.resources, range);
                check_bounds(&container.resources, range)?;
            }
        }
        self.warnings.extend(self.admission_quotas.remove(&pod.metadata.namespace));
        self.add_runtime_class(pod)
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.warnings.iter().cloned()
    }

    fn set_priority(&self, pod: &mut Pod) -> Result<(), String> {
        let spec = &mut pod.spec;
        let name = &spec.priority_class_name;
        let default = || self.priorities.values().find(|class| class.global_default);
        let class = if name.is_empty() { default() } else { self.priorities.get(name) };
        if let Some(class) = class.filter(|_| spec.preemption_policy.is_empty()) {
            spec.preemption_policy = class.preemption_policy.clone();
        }
        let system = SYSTEM_PRIORITIES.iter().find(|(own, _)| **own == **name).map(|own| own.1);
        spec.priority = spec.priority.or(class.map(|class| class.value)).or(system);
        if spec.priority.is_none() && !name.is_empty() && spec.node_name.is_empty() {
            return Err(format!("no PriorityClass named {name} is in the input"));
        }
        Ok(())
    }

    fn add_runtime_class(&mut self, Pod { spec, .. }: &mut Pod) -> Result<(), String> {
        let name = &spec.runtime_class_name;
        let Some(class) = self.runtime_classes.get(name) else {
            self.warnings.extend((!name.is_empty()).then(|| format!("RuntimeClass {name} is not in the input; assuming that it has no overhead and allows any node")));
            return Ok(());
        };
        for (key, value) in class.scheduling.node_selector.iter() {
            if spec.node_selector.get(key).is_some_and(|own| *own != **value) {
                return Err(format!(
                    "its nodeSelector and that of RuntimeClass {name} conflict in {key}"
                ));
            }
            spec.node_selector.insert(key, value.clone());
        }
        spec.tolerations.extend_from_slice(&class.scheduling.tolerations);
        spec.overhead.clone_from(&class.overhead.pod_fixed);
        Ok(())
    }
}

/// A LimitRange's own defaults follow from each other, and a stated limit stands for a missing request.
fn fill_in(Requirements { requests, limits }: &mut Requirements, range: &LimitRangeItem) {
    let default_limits = || range.default.iter().chain(range.max.iter());
    for (name, amount) in
        range.default_request.iter().chain(default_limits()).chain(range.min.iter())
    {
        if limits.get(name).is_none() {
            requests.fill_in(name, amount.clone());
        }
    }
    default_limits().for_each(|(name, amount)| limits.fill_in(name, amount.clone()));
}

fn check_bounds(
    Requirements { requests, limits }: &Requirements,
    range: &LimitRangeItem,
) -> Result<(), String> {
    for (name, amount) in requests.iter().chain(limits.iter()) {
        let size = |text: &str| quantity::amount(name, text).ok();
        let bounds = [
            ("maximum", range.max.get(name), Ordering::Greater),
            ("minimum", range.min.get(name), Ordering::Less),
        ];
        for (what, bound, beyond) in bounds {
            if let Some(bound) = bound.filter(|bound| {
                size(amount).zip(size(bound)).is_some_and(|(own, bound)| own.cmp(&bound) == beyond)
            }) {
                return Err(format!(
                    "a container has {amount} {name}, and the {what} of its LimitRange is {bound}"
                ));
            }
        }
    }
    Ok(())
}

fn is_checked_at_admission(key: &str) -> bool {
    let resource = key.trim_start_matches("requests.").trim_start_matches("limits.");
    matches!(resource, "pods" | "count/pods" | "cpu" | "memory")
        || (key.starts_with("requests.") && key.ends_with("/gpu"))
}
