//! Does to the input what the API server and the workload controllers would: defaults, priorities,
//! and the pods that workloads stand for.

use std::collections::{BTreeSet, HashMap, HashSet};

use stowage_api::Translator;
use stowage_api::objects::{Object, ObjectKind, Pod, ResourceClaimTemplate, Text};
use stowage_api::wording::{counted, listed};
use stowage_core::model::{Amount, ObjectKey};

use crate::cluster::CONTEXT;
use crate::defaults::PodDefaults;
use crate::input_index::{InputIndex, OwnedPod};
use crate::manifest::{Broken, Item};
use crate::pod_set::{PodSet, Stage};
use crate::timeline::RUNS_FOR;
use crate::{Failure, daemon_sets};

/// The most pods that workloads may stand for.
pub(crate) const POD_LIMIT: usize = 1_000_000;
const DEFAULT_PODS_PER_NODE: &str = "110";

/// A pod of the simulation.
pub(crate) struct StoredPod {
    pub pod: Box<Pod>,
    /// Why it would never have been created.
    pub refusal: Option<String>,
    /// The set that replaces it if it is evicted.
    pub workload: Option<usize>,
    /// It is on a node that is not in the input.
    pub has_lost_its_node: bool,
    /// Its index in that set.
    index: u32,
}

struct StoredSet {
    set: PodSet,
    /// The number in the name of its next pod.
    next: u32,
    /// How many of its pods wait to be created.
    held_back: u32,
    /// How many more it creates, one each time that a pod finishes.
    still_to_run: u32,
    /// The index of the next of those.
    next_index: u32,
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
    /// The most that Jobs create later, as their pods finish.
    still_to_run: usize,
    defaults: PodDefaults,
    index: InputIndex,
    names: HashMap<ObjectKey, usize>,
    uids: HashSet<Text>,
}

impl Store {
    pub fn new(translator: &Translator, items: Vec<Item>) -> Result<Self, Failure> {
        let mut store = Self {
            defaults: PodDefaults::new(&items),
            index: InputIndex::new(&items),
            ..Self::default()
        };
        // These pods are on a node before any other is placed there.
        for (position, item) in items.iter().enumerate() {
            if let Item::PodSet(set) = item
                && set.is_daemon_set()
                && store.index.counts(position, set)
            {
                store.add_daemon_set(translator, set)?;
            }
        }
        let mut workload_of = HashMap::new();
        for (position, item) in items.into_iter().enumerate() {
            match item {
                Item::Object(Object::Pod(pod)) => _ = store.add_pod(pod, None, None),
                Item::Object(object) => store.add_object(object),
                Item::Generated(group) if !store.index.pod_groups.contains(&group.meta().key()) => {
                    store.add_object(group)
                }
                Item::ClaimTemplate(template) => store.resource_claim_templates.push(*template),
                Item::Unreadable(broken) => store.add_broken(*broken),
                Item::PodSet(set) if !set.is_daemon_set() && store.index.counts(position, &set) => {
                    store.add_set(*set, &mut workload_of)?
                }
                _ => {}
            }
        }
        for stored in store.pods.iter_mut().filter(|stored| stored.workload.is_none()) {
            stored.workload = workload_of.get(&stored.pod.metadata.key()).copied();
        }
        store.create_due_pods();
        store.replace_lost_pods();
        store.warnings.extend(store.defaults.warnings());
        Ok(store)
    }

    fn add_daemon_set(&mut self, translator: &Translator, set: &PodSet) -> Result<(), Failure> {
        let served = self
            .index
            .pods_of(set)
            .into_iter()
            .filter(|own| own.is_active)
            .filter_map(|own| own.node.as_deref());
        let pods =
            daemon_sets::pods((translator, CONTEXT), set, &self.index.nodes, &served.collect());
        if self.pods.len() + pods.len() > POD_LIMIT {
            return Err(Failure::TooManyPods(set.workload.metadata.key()));
        }
        pods.into_iter().for_each(|pod| _ = self.add_pod(Box::new(pod), None, None));
        Ok(())
    }

    /// A controller that is not in the input is taken to create the same pod again.
    fn replace_lost_pods(&mut self) {
        let lost = || self.pods.iter().filter(|own| own.has_lost_its_node);
        let nodes = BTreeSet::from_iter(lost().map(|own| &*own.pod.spec.node_name));
        if !nodes.is_empty() {
            let (pods, nodes) = (counted(lost().count() as Amount, "pod"), listed(nodes));
            self.warnings.push(format!(
                "the input lacks the nodes of {pods} ({nodes}): those pods count as evicted"
            ));
        }
        let is_replaced = |own: &&StoredPod| {
            let meta = &own.pod.metadata;
            let controller =
                meta.controller().filter(|owner| !matches!(&*owner.kind, "DaemonSet" | "Node"));
            own.workload.is_none() && controller.is_some() && meta.deletion_timestamp.is_none()
        };
        for mut pod in Vec::from_iter(lost().filter(is_replaced).map(|own| own.pod.clone())) {
            (pod.spec.node_name, pod.status, pod.metadata.uid) = Default::default();
            pod.metadata.name = format!("{}-replacement", pod.metadata.name).into();
            self.add_pod(pod, None, None);
        }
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

    /// Notes in `workload_of` which pods of the input are the set's.
    fn add_set(
        &mut self,
        mut set: PodSet,
        workload_of: &mut HashMap<ObjectKey, usize>,
    ) -> Result<(), Failure> {
        let (all, key) = (self.index.pods_of(&set), set.workload.metadata.key());
        let own = Vec::from_iter(all.iter().filter(|pod| set.includes(&pod.meta)));
        // A StatefulSet's pod comes back as it was, with the same volumes.
        let comes_back =
            |pod: &OwnedPod| pod.has_lost_its_node && &*set.owner.kind == "StatefulSet";
        workload_of.extend(
            own.iter().filter(|pod| !comes_back(pod)).map(|pod| (pod.meta.key(), self.sets.len())),
        );
        let active = own.iter().filter(|pod| pod.is_active || comes_back(pod)).count() as u32;
        let (at_once, to_succeed) =
            set.wanted(own.iter().filter(|pod| pod.has_succeeded).count() as u32);
        // The operator may have labelled its pods otherwise than we would, or may not have come to this set yet.
        let is_in_doubt = own.is_empty() && !all.is_empty();
        let replicas = if is_in_doubt { 0 } else { at_once.saturating_sub(active) };
        if active > at_once || (is_in_doubt && at_once > 0) {
            let (kind, has) = (&set.owner.kind, counted(active, "pod"));
            self.warnings.push(format!("{kind} {key} has {has} in the input and wants {at_once}; that change cannot be simulated"));
        }
        let finishes = set.workload.spec.template.metadata.annotations.get(RUNS_FOR).is_some();
        let still_to_run = if finishes { to_succeed.saturating_sub(active + replicas) } else { 0 };
        if self.pods.len() + self.held_back + self.still_to_run + (replicas + still_to_run) as usize
            > POD_LIMIT
        {
            return Err(Failure::TooManyPods(key));
        }
        set.first_index = set.first_index.saturating_add(active);
        let (position, is_first) = (self.sets.len(), set.after.is_empty());
        let next_index = set.first_index.saturating_add(replicas);
        self.sets.push(StoredSet {
            next: set.first_index,
            set,
            held_back: replicas,
            still_to_run,
            next_index,
        });
        self.still_to_run += still_to_run as usize;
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
        let Some(set) = self.pods[pod].workload else { return };
        let own = &mut self.sets[set];
        if stage == Stage::Finished && own.still_to_run > 0 {
            let index = own.next_index;
            (own.still_to_run, own.next_index) = (own.still_to_run - 1, index.saturating_add(1));
            return self.spawn(set, index);
        } else if self.held_back == 0 {
            return;
        }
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
            let key = pod.metadata.key();
            if !self.names.contains_key(&key) && !self.index.pod_names.contains(&key) {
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
        let refusal = refusal.or(self.defaults.apply(&mut pod).err());
        let has_lost_its_node = workload.is_none() && self.index.has_lost_its_node(&pod);
        let stored = StoredPod { pod, refusal, workload, has_lost_its_node, index: 0 };
        if let Some(&earlier) = self.names.get(&key) {
            self.warnings.push(format!("pod {key} is in the input twice; the later one counts"));
            self.pods[earlier] = stored;
            return earlier;
        }
        self.names.insert(key, self.pods.len());
        self.pods.push(stored);
        self.pods.len() - 1
    }
}
