//! Does to the input what the API server and the workload controllers would: defaults, priorities,
//! and the pods that workloads stand for.

use std::collections::{BTreeMap, HashMap, HashSet};

use stowage_api::objects::{
    ClaimSource, Meta, Object, ObjectKind, OwnerReference, Pod, PodVolume, PriorityClass, Text,
    Workload,
};
use stowage_api::translate::selector;
use stowage_core::model::ObjectKey;

use crate::Failure;
use crate::manifest::{Broken, Item};

/// The most pods that workloads may stand for.
pub(crate) const POD_LIMIT: usize = 1_000_000;
const DEFAULT_PODS_PER_NODE: &str = "110";
const SYSTEM_PRIORITIES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

/// A pod of the simulation.
pub(crate) struct StoredPod {
    pub pod: Box<Pod>,
    /// Why it would never have been created.
    pub refusal: Option<String>,
    /// The workload that replaces it if it is evicted.
    pub workload: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Store {
    pub pods: Vec<StoredPod>,
    /// Everything but pods.
    pub objects: Vec<Object>,
    pub broken: Vec<Broken>,
    pub warnings: Vec<String>,
    /// Each with the number of its next pod.
    workloads: Vec<(Box<Workload>, u32)>,
    priorities: BTreeMap<Text, Box<PriorityClass>>,
    names: HashMap<ObjectKey, usize>,
    uids: HashSet<Text>,
}

impl Store {
    pub fn new(items: Vec<Item>) -> Result<Self, Failure> {
        let mut store = Self::default();
        let mut owned: HashMap<Text, Vec<Meta>> = HashMap::new();
        let mut deployments = HashSet::new();
        let has_workloads = items.iter().any(|item| matches!(item, Item::Workload(_)));
        for item in &items {
            match item {
                Item::PriorityClass(class) => {
                    store.priorities.insert(class.metadata.name.clone(), class.clone());
                }
                Item::Workload(own) if &*own.kind == "Deployment" => {
                    deployments.insert(own.metadata.key());
                }
                Item::Object(Object::Pod(pod))
                    if has_workloads && pod.metadata.controller().is_some() =>
                {
                    owned
                        .entry(pod.metadata.namespace.clone())
                        .or_default()
                        .push(pod.metadata.clone());
                }
                _ => {}
            }
        }
        let mut workload_of = HashMap::new();
        for item in items {
            match item {
                Item::Object(Object::Pod(pod)) => _ = store.add_pod(pod, None, None),
                Item::Object(object) => store.add_object(object),
                Item::Unreadable(broken) => store.add_broken(*broken),
                Item::Workload(workload) => {
                    let meta = &workload.metadata;
                    let owner = meta
                        .controller()
                        .map(|own| ObjectKey::new(meta.namespace.0.clone(), own.name.0.clone()));
                    if owner.is_some_and(|owner| deployments.contains(&owner)) {
                        continue;
                    }
                    let present =
                        members(&workload, owned.get(&meta.namespace).map_or(&[], Vec::as_slice));
                    let replicas = if present.is_empty() { replicas(&workload) } else { 0 };
                    workload_of.extend(present.into_iter().map(|pod| (pod, store.workloads.len())));
                    store.add_workload(workload, replicas)?;
                }
                Item::PriorityClass(_) | Item::Skipped(_) | Item::Kindless(_) | Item::Stray => {}
            }
        }
        for stored in store.pods.iter_mut().filter(|stored| stored.workload.is_none()) {
            stored.workload = workload_of.get(&stored.pod.metadata.key()).copied();
        }
        Ok(store)
    }

    fn add_object(&mut self, mut object: Object) {
        match &mut object {
            Object::Node(node) => {
                let status = &mut node.status;
                let list = if status.allocatable.is_empty() {
                    &mut status.capacity
                } else {
                    &mut status.allocatable
                };
                list.fill_in("pods", DEFAULT_PODS_PER_NODE);
                // The kubelet sets this label, and anti-affinity nearly always names it.
                if node.metadata.resource_version.is_empty() {
                    let name = node.metadata.name.clone();
                    node.metadata.labels.fill_in("kubernetes.io/hostname", name);
                }
            }
            Object::Namespace(own) => {
                let name = own.metadata.name.clone();
                own.metadata.labels.insert("kubernetes.io/metadata.name", name);
            }
            Object::Volume(own) if own.status.phase.is_empty() => {
                own.status.phase = "Available".into()
            }
            _ => {}
        }
        self.objects.push(object);
    }

    fn add_broken(&mut self, broken: Broken) {
        if broken.known_as == Some(ObjectKind::Pod) {
            let pod = Box::new(Pod { metadata: broken.meta, ..Pod::default() });
            self.add_pod(pod, Some(broken.cause.0), None);
        } else {
            let Broken { kind, meta, cause, .. } = &broken;
            self.warnings.push(format!("{kind} {} cannot be read: {cause}", meta.key()));
            self.broken.push(broken);
        }
    }

    fn add_workload(&mut self, workload: Box<Workload>, replicas: u32) -> Result<(), Failure> {
        if self.pods.len() + replicas as usize > POD_LIMIT {
            return Err(Failure::TooManyPods(workload.metadata.key()));
        }
        self.workloads.push((workload, 0));
        for _ in 0..replicas {
            self.spawn(self.workloads.len() - 1);
        }
        Ok(())
    }

    /// A replacement that names its node would be turned away there, because its capacity is taken.
    pub fn can_replace(&self, workload: usize) -> bool {
        self.workloads[workload].0.spec.template.spec.node_name.is_empty()
            && self.pods.len() < 2 * POD_LIMIT
    }

    /// Creates a workload's next pod, and returns its position.
    pub fn spawn(&mut self, position: usize) -> usize {
        let (workload, next) = &mut self.workloads[position];
        let Workload { kind, metadata, spec, .. } = &**workload;
        let uid =
            metadata.uid.filled().unwrap_or_else(|| format!("{kind}/{}", metadata.key()).into());
        let (name, uid) = (metadata.name.clone(), Text(uid));
        let mut pod = Box::new(spec.template.clone());
        pod.metadata.namespace = metadata.namespace.clone();
        pod.metadata.owner_references =
            vec![OwnerReference { kind: kind.clone(), name, uid, controller: true }];
        loop {
            pod.metadata.name = format!("{}-{next}", metadata.name.trim_end_matches('-')).into();
            *next += 1;
            if !self.names.contains_key(&pod.metadata.key()) {
                break;
            }
        }
        if &**kind == "Job" {
            for label in ["job-name", "batch.kubernetes.io/job-name"] {
                pod.metadata.labels.insert(label, metadata.name.clone());
            }
        }
        for template in &spec.volume_claim_templates {
            let claim_name = format!("{}-{}", template.metadata.name, pod.metadata.name).into();
            let persistent_volume_claim = Some(ClaimSource { claim_name });
            pod.spec.volumes.push(PodVolume { persistent_volume_claim, ..PodVolume::default() });
        }
        self.add_pod(pod, None, Some(position))
    }

    /// The claims that a pod's workload would make for it.
    pub fn claim_templates(&self, stored: &StoredPod) -> &[stowage_api::objects::Claim] {
        stored.workload.map_or(&[], |own| &self.workloads[own].0.spec.volume_claim_templates)
    }

    fn add_pod(
        &mut self,
        mut pod: Box<Pod>,
        refusal: Option<String>,
        workload: Option<usize>,
    ) -> usize {
        let meta = &mut pod.metadata;
        if meta.name.ends_with('-') {
            meta.name = format!("{}{}", meta.name, self.pods.len()).into();
        }
        let key = meta.key();
        if meta.uid.is_empty() || !self.uids.insert(meta.uid.clone()) {
            meta.uid = key.to_string().into();
        }
        let refusal = refusal.or(self.set_priority(&mut pod).err());
        let stored = StoredPod { pod, refusal, workload };
        if let Some(&earlier) = self.names.get(&key) {
            self.warnings.push(format!("pod {key} is in the input twice; the later one counts"));
            self.pods[earlier] = stored;
            return earlier;
        }
        self.names.insert(key, self.pods.len());
        self.pods.push(stored);
        self.pods.len() - 1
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
}

fn replicas(workload: &Workload) -> u32 {
    let spec = &workload.spec;
    let ended = |own: &stowage_api::objects::Condition| {
        matches!(&*own.r#type, "Complete" | "Failed") && &*own.status == "True"
    };
    if spec.suspend || workload.status.conditions.iter().any(ended) {
        return 0;
    }
    spec.replicas.unwrap_or(1).min(spec.completions.unwrap_or(u32::MAX))
}

/// The pods of the input that a workload controls, itself or through a ReplicaSet.
fn members(workload: &Workload, owned: &[Meta]) -> Vec<ObjectKey> {
    let selector = selector::labels(workload.spec.selector.as_ref());
    let name = &*workload.metadata.name;
    let is_member = |pod: &&Meta| {
        pod.controller().is_some_and(|owner| match &*workload.kind {
            "Deployment" => {
                let made_by_it = owner.name.rsplit_once('-').is_some_and(|(stem, _)| stem == name);
                let selected = || {
                    workload.spec.selector.is_none() || selector.matches(&pod.labels.to_labels())
                };
                (made_by_it || *owner.name == *name) && selected()
            }
            kind => *owner.kind == *kind && *owner.name == *name,
        })
    };
    owned.iter().filter(is_member).map(Meta::key).collect()
}
