//! Does to the input what the API server and the workload controllers would: defaults, priorities,
//! and the pods that workloads stand for.

use std::collections::{BTreeMap, HashMap, HashSet};

use stowage_api::objects::{
    Meta, Object, ObjectKind, Pod, PriorityClass, ResourceClaimTemplate, Text,
};
use stowage_api::wording::counted;
use stowage_core::model::ObjectKey;

use crate::Failure;
use crate::manifest::{Broken, Item};
use crate::pod_set::{PodSet, Stage};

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
    /// The set that replaces it if it is evicted.
    pub workload: Option<usize>,
    /// Its index in that set.
    index: u32,
}

struct StoredSet {
    set: PodSet,
    /// The number in the name of its next pod.
    next: u32,
    /// How many of its pods wait to be created.
    held_back: u32,
}

#[derive(Default)]
pub(crate) struct Store {
    pub pods: Vec<StoredPod>,
    /// Everything but pods.
    pub objects: Vec<Object>,
    pub resource_claim_templates: Vec<ResourceClaimTemplate>,
    pub broken: Vec<Broken>,
    pub warnings: Vec<String>,
    sets: Vec<StoredSet>,
    /// For the sets of each name, how many of the pods that were created have yet to reach a stage.
    behind: HashMap<(ObjectKey, Stage), u32>,
    /// How many pods wait to be created.
    held_back: usize,
    priorities: BTreeMap<Text, Box<PriorityClass>>,
    names: HashMap<ObjectKey, usize>,
    uids: HashSet<Text>,
}

impl Store {
    pub fn new(items: Vec<Item>) -> Result<Self, Failure> {
        let mut store = Self::default();
        let mut owned: HashMap<Text, Vec<Meta>> = HashMap::new();
        // Workloads that stand for their pods, so that the ReplicaSets or Jobs which they own do not.
        let mut top_owners = HashSet::new();
        let mut groups = HashSet::new();
        let has_workloads = items.iter().any(|item| matches!(item, Item::PodSet(_)));
        for item in &items {
            match item {
                Item::Object(Object::PriorityClass(class)) => {
                    store.priorities.insert(class.metadata.name.clone(), class.clone());
                }
                Item::Object(Object::PodGroup(_, own)) => _ = groups.insert(own.metadata.key()),
                Item::PodSet(own)
                    if own.name_label.is_some() || &*own.owner.kind == "Deployment" =>
                {
                    let namespace = own.workload.metadata.namespace.clone();
                    top_owners.insert((namespace, own.owner.kind.clone(), own.owner.name.clone()));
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
                Item::Generated(group) if !groups.contains(&group.meta().key()) => {
                    store.add_object(group)
                }
                Item::ClaimTemplate(template) => store.resource_claim_templates.push(*template),
                Item::Unreadable(broken) => store.add_broken(*broken),
                Item::PodSet(set) => {
                    let meta = &set.workload.metadata;
                    let owner = meta
                        .controller()
                        .map(|own| (meta.namespace.clone(), own.kind.clone(), own.name.clone()));
                    if owner.is_some_and(|owner| top_owners.contains(&owner)) {
                        continue;
                    }
                    let pods = owned.get(&meta.namespace).into_iter().flatten();
                    let present = Vec::from_iter(pods.filter(|pod| set.shares_workload_with(pod)));
                    let replicas = if present.is_empty() { set.replicas() } else { 0 };
                    let own = present.into_iter().filter(|pod| set.includes(pod));
                    workload_of.extend(own.map(|pod| (pod.key(), store.sets.len())));
                    store.add_set(*set, replicas)?;
                }
                _ => {}
            }
        }
        for stored in store.pods.iter_mut().filter(|stored| stored.workload.is_none()) {
            stored.workload = workload_of.get(&stored.pod.metadata.key()).copied();
        }
        store.create_due_pods();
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

    fn add_set(&mut self, set: PodSet, replicas: u32) -> Result<(), Failure> {
        if self.pods.len() + self.held_back + replicas as usize > POD_LIMIT {
            return Err(Failure::TooManyPods(set.workload.metadata.key()));
        }
        let (position, is_first) = (self.sets.len(), set.after.is_empty());
        self.sets.push(StoredSet { next: set.first_index, set, held_back: replicas });
        self.held_back += replicas as usize;
        if is_first {
            self.create_pods(position);
        }
        Ok(())
    }

    fn create_pods(&mut self, position: usize) {
        let StoredSet { set, held_back, .. } = &mut self.sets[position];
        let (first, replicas) = (set.first_index, std::mem::take(held_back));
        self.held_back -= replicas as usize;
        for stage in [Stage::Running, Stage::Finished] {
            *self.behind.entry((set.workload.metadata.key(), stage)).or_default() += replicas;
        }
        (first..first.saturating_add(replicas)).for_each(|index| self.spawn(position, index));
    }

    /// Notes that a pod has reached a stage, and creates the pods that have waited for that.
    pub fn reach(&mut self, pod: usize, stage: Stage) {
        let Some(set) = self.pods[pod].workload.filter(|_| self.held_back > 0) else { return };
        let key = (self.sets[set].set.workload.metadata.key(), stage);
        let left =
            self.behind.entry(key).and_modify(|left| *left = left.saturating_sub(1)).or_default();
        if *left == 0 {
            self.create_due_pods();
        }
    }

    fn create_due_pods(&mut self) {
        for position in 0..self.sets.len() {
            let StoredSet { set, held_back, .. } = &self.sets[position];
            if *held_back > 0 && set.after.iter().all(|key| self.behind.get(key) == Some(&0)) {
                self.create_pods(position);
            }
        }
    }

    /// Names each workload that has not created all its pods.
    pub fn held_back_warnings(&self) -> impl Iterator<Item = String> {
        self.sets.iter().filter(|own| own.held_back > 0).map(|own| {
            let (name, pods) = (own.set.workload.metadata.key(), counted(own.held_back, "pod"));
            format!("{name} still waits for other pods of its workload before it creates {pods}")
        })
    }

    /// Has a pod's set create another in its place, if it would. One that names its node would be
    /// turned away there, because its capacity is taken.
    pub fn replace(&mut self, pod: usize) {
        let StoredPod { workload: Some(set), index, .. } = self.pods[pod] else { return };
        let names_node = !self.sets[set].set.workload.spec.template.spec.node_name.is_empty();
        if !names_node && self.pods.len() < 2 * POD_LIMIT {
            self.spawn(set, index);
        }
    }

    fn spawn(&mut self, position: usize, index: u32) {
        let StoredSet { set, next, .. } = &mut self.sets[position];
        let pod = loop {
            let pod = set.pod(*next, index);
            *next = next.wrapping_add(1);
            if !self.names.contains_key(&pod.metadata.key()) {
                break pod;
            }
        };
        let added = self.add_pod(pod, None, Some(position));
        self.pods[added].index = index;
    }

    /// The claims that a pod's workload would make for it.
    pub fn claim_templates(&self, stored: &StoredPod) -> &[stowage_api::objects::Claim] {
        stored.workload.map_or(&[], |own| &self.sets[own].set.workload.spec.volume_claim_templates)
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
        let stored = StoredPod { pod, refusal, workload, index: 0 };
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
