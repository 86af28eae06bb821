//! Does what operators would with their workloads: makes sets of pods with the operator's labels, and
//! a PodGroup where the operator writes one.

mod job_set;
mod kubeflow;
mod leader_worker_set;
mod ray;
mod volcano;

use std::sync::Arc;

use serde_json::{Value, json};
use stowage_api::objects::{
    GroupApi, Meta, Object, ObjectKind, OwnerKind, OwnerReference, Pod, Text, Unreadable, Workload,
};
use stowage_api::{keys, translate};

use super::item::{Item, Kind};
use crate::pod_set::{PodSet, Stage};

const KUEUE_QUEUE: &str = "kueue.x-k8s.io/queue-name";
const VOLCANO_QUEUE: &str = "scheduling.volcano.sh/queue-name";
const VOLCANO_GROUP: &str = "scheduling.k8s.io/group-name";
/// Each is kept with a copy of its template, however few pods it has.
const MOST_POD_SETS: usize = 20_000;

/// The items that one workload stands for, in the making.
struct Expansion<'a> {
    kind: Kind,
    object: &'a Value,
    meta: Meta,
    /// The label that has the workload's name on all its pods.
    name_label: &'static str,
    sets: Vec<PodSet>,
    group: Option<Object>,
}

/// `kind` must be that of a workload.
pub(super) fn expand(kind: Kind, object: &Value) -> Result<Vec<Item>, Unreadable> {
    let meta = Unreadable::deserialize(&object["metadata"])?;
    let mut own = Expansion { kind, object, meta, name_label: "", sets: Vec::new(), group: None };
    match kind {
        Kind::VolcanoJob => volcano::expand(&mut own)?,
        Kind::RayJob => return ray::expand_job(object),
        Kind::Watched(ObjectKind::Owner(OwnerKind::KueueWorkload)) => {}
        Kind::Watched(ObjectKind::Owner(OwnerKind::RayCluster)) => ray::expand(&mut own)?,
        Kind::Watched(ObjectKind::Owner(OwnerKind::JobSet)) => job_set::expand(&mut own)?,
        Kind::Watched(ObjectKind::Owner(OwnerKind::LeaderWorkerSet)) => {
            leader_worker_set::expand(&mut own)?
        }
        Kind::Watched(ObjectKind::Owner(kind)) if !kind.is_built_in() => {
            kubeflow::expand(&mut own)?
        }
        _ => own.add_built_in()?,
    }
    let owner = match kind {
        Kind::Watched(kind) => Some(Object::read(kind, object)?),
        _ => None,
    };
    let is_suspended = [&object["spec"]["suspend"], &object["spec"]["runPolicy"]["suspend"]]
        .contains(&&json!(true));
    let waits_for_kueue = own.is_behind_kueue();
    for set in &mut own.sets {
        set.workload.spec.suspend = is_suspended && !waits_for_kueue;
    }
    let sets = own.sets.into_iter().map(|set| Item::PodSet(Box::new(set)));
    let warning = waits_for_kueue
        .then(|| Item::Warning("Kueue is not simulated: its jobs count as admitted".to_owned()));
    Ok(owner
        .map(Item::Object)
        .into_iter()
        .chain(own.group.map(Item::Generated))
        .chain(sets)
        .chain(warning)
        .collect())
}

impl Expansion<'_> {
    /// Whether it is a new job that Kueue would admit. One from a cluster shows what Kueue has done.
    fn is_behind_kueue(&self) -> bool {
        self.meta.labels.get(KUEUE_QUEUE).is_some() && self.meta.resource_version.is_empty()
    }

    fn add_built_in(&mut self) -> Result<(), Unreadable> {
        let mut workload: Box<Workload> = Unreadable::deserialize(self.object)?;
        let spec = &mut workload.spec;
        if self.is_behind_kueue() && &*workload.kind == "Job" {
            let size = spec.replicas.unwrap_or(1).min(spec.completions.unwrap_or(u32::MAX));
            let meta = &mut spec.template.metadata;
            meta.labels.fill_in("kueue.x-k8s.io/pod-group-name", self.meta.name.clone());
            meta.annotations.fill_in("kueue.x-k8s.io/pod-group-total-count", size.to_string());
        }
        let index_label = match &*workload.kind {
            "StatefulSet" => Some("apps.kubernetes.io/pod-index"),
            _ => (&*spec.completion_mode == "Indexed").then_some(job_set::COMPLETION_INDEX),
        };
        let owner = self.as_owner();
        self.sets.push(PodSet { workload, owner, index_label, ..PodSet::default() });
        Ok(())
    }

    fn as_owner(&self) -> OwnerReference {
        let ((api_version, kind), meta) = (self.kind.names(), &self.meta);
        let uid = meta.uid.filled().unwrap_or_else(|| format!("{kind}/{}", meta.key()).into());
        let (api_version, kind, name) = (api_version.into(), kind.into(), meta.name.clone());
        OwnerReference { api_version, kind, name, uid: Text(uid), controller: true }
    }

    /// Adds a set of pods that are called `name`, a dash and a number.
    fn add(
        &mut self,
        name: String,
        (template, replicas): (&Value, u32),
        labels: &[(&str, &str)],
    ) -> Result<&mut PodSet, Unreadable> {
        if self.sets.len() == MOST_POD_SETS {
            return Err(Unreadable(format!("it has more than {MOST_POD_SETS} groups of pods")));
        }
        let in_template =
            |Unreadable(cause)| Unreadable(format!("the pod template of {name}: {cause}"));
        let mut pod: Pod = Unreadable::deserialize(template).map_err(in_template)?;
        pod.metadata.labels.insert(self.name_label, self.meta.name.clone());
        labels.iter().for_each(|(key, value)| pod.metadata.labels.insert(key, *value));
        let mut workload = Box::<Workload>::default();
        (workload.metadata.name, workload.metadata.namespace) =
            (name.into(), self.meta.namespace.clone());
        (workload.spec.template, workload.spec.replicas) = (pod, Some(replicas));
        let (owner, position) = (self.as_owner(), self.sets.len());
        self.sets.push(PodSet {
            workload,
            owner,
            name_label: Some(self.name_label),
            ..PodSet::default()
        });
        Ok(&mut self.sets[position])
    }

    /// Has the sets for which `is_later` holds wait until the others have come to `stage`.
    fn delay(&mut self, stage: Stage, is_later: impl Fn(&PodSet) -> bool) {
        let earlier = self.sets.iter().filter(|set| !is_later(set));
        let earlier: Arc<[_]> = earlier.map(|set| (set.workload.metadata.key(), stage)).collect();
        self.sets
            .iter_mut()
            .filter(|set| is_later(set))
            .for_each(|set| set.after.clone_from(&earlier));
    }

    /// Puts the pods into a new Volcano PodGroup, as the operator does when its gang scheduling is on.
    /// Pods that name a gang keep it, and those of KAI's have their workload for one.
    fn add_group(&mut self, name: String, spec: Value) -> Result<(), Unreadable> {
        let templates = self.sets.iter_mut().map(|set| &mut set.workload.spec.template);
        let is_free = |pod: &&mut Pod| {
            *pod.spec.scheduler_name != *keys::KAI_SCHEDULER && translate::gang_of(pod).is_none()
        };
        let members = templates
            .filter(is_free)
            .map(|pod| pod.metadata.annotations.insert(VOLCANO_GROUP, &*name));
        if members.count() > 0 {
            let annotations = &self.object["metadata"]["annotations"];
            let metadata = json!({"namespace": &*self.meta.namespace, "name": name, "annotations": annotations});
            let group = json!({"metadata": metadata, "spec": spec});
            self.group = Some(Object::read(ObjectKind::PodGroup(GroupApi::Volcano), &group)?);
        }
        Ok(())
    }

    fn pods(&self) -> u32 {
        self.sets.iter().filter_map(|set| set.workload.spec.replicas).fold(0, u32::saturating_add)
    }
}

/// The number in a field of `object`, or `default` if it has none.
fn number(object: &Value, field: &str, default: u32) -> Result<u32, Unreadable> {
    let number: Option<u32> = Unreadable::deserialize(&object[field])
        .map_err(|_| Unreadable(format!("{field} must be a whole number")))?;
    Ok(number.unwrap_or(default))
}

fn list<'a>(object: &'a Value, field: &str) -> &'a [Value] {
    object[field].as_array().map_or(&[], Vec::as_slice)
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_default()
}

/// Fails if the workload has an annotation whose effect on its pods is not modelled.
fn refuse_annotation(meta: &Meta, key: &str) -> Result<(), Unreadable> {
    match meta.annotations.get(key) {
        Some(_) => Err(Unreadable(format!("the simulator cannot model {key}"))),
        None => Ok(()),
    }
}
