//! A model of the API server: versions, preconditions, and a log for watches to follow.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stowage_api::objects::{self, Meta, Object, ObjectKind, Pod, Text, TextMap};
use stowage_cluster::protocol::{
    Call, Failure, ObjectRef, Outcome, PodSummary, ResourceVersion, Response, WatchEvent,
};
use stowage_core::model::ObjectKey;

use crate::claims;

#[derive(Default)]
pub struct Server {
    pub revision: u64,
    pub wall: Timestamp,
    objects: BTreeMap<ObjectKind, BTreeMap<ObjectKey, Object>>,
    pub log: Vec<(ObjectKind, WatchEvent)>,
}

fn meta_mut(object: &mut Object) -> &mut Meta {
    match object {
        Object::Pod(pod) => &mut pod.metadata,
        Object::Node(node) => &mut node.metadata,
        Object::PodGroup(_, group) => &mut group.metadata,
        Object::ElasticQuota(_, quota) => &mut quota.metadata,
        Object::Claim(claim) => &mut claim.metadata,
        Object::StorageClass(class) => &mut class.metadata,
        Object::DisruptionBudget(budget) => &mut budget.metadata,
        Object::ResourceQuota(quota) => &mut quota.metadata,
        Object::ResourceClaim(claim) => &mut claim.metadata,
        Object::ResourceSlice(slice) => &mut slice.metadata,
        Object::DeviceClass(class) => &mut class.metadata,
        _ => unreachable!("the model has no other kinds"),
    }
}

fn failed(failure: Failure) -> Outcome {
    Outcome::Failed(failure, format!("{failure:?}").into())
}

fn set(map: &mut TextMap, key: &str, value: Option<&str>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(key),
    }
}

fn set_condition(pod: &mut Pod, kind: &str, holds: bool, reason: &str, message: &str) {
    let status = if holds { "True" } else { "False" }.into();
    let (r#type, reason, message) = (kind.into(), reason.into(), message.into());
    pod.status.conditions.retain(|condition| *condition.r#type != *kind);
    pod.status.conditions.push(objects::Condition { r#type, status, reason, message });
    pod.status.conditions.sort_by(|a, b| a.r#type.cmp(&b.r#type));
}

impl Server {
    pub fn all(&self, kind: ObjectKind) -> impl Iterator<Item = &Object> {
        self.objects.get(&kind).into_iter().flat_map(BTreeMap::values)
    }

    pub fn get(&self, kind: ObjectKind, key: &ObjectKey) -> Option<&Object> {
        self.objects.get(&kind)?.get(key)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.all(ObjectKind::Pod).filter_map(as_pod)
    }

    pub fn pod(&self, key: &ObjectKey) -> Option<&Pod> {
        self.get(ObjectKind::Pod, key).and_then(as_pod)
    }

    /// The very pod, and no later one of its name.
    pub fn same_pod(&self, target: &ObjectRef) -> Option<&Pod> {
        self.pod(&target.key).filter(|pod| pod.metadata.uid.0 == target.uid)
    }

    pub fn node(&self, name: &str) -> Option<&objects::Node> {
        match self.get(ObjectKind::Node, &ObjectKey::new("", name))? {
            Object::Node(node) => Some(node),
            _ => None,
        }
    }

    pub fn create(&mut self, kind: ObjectKind, mut object: Object) {
        let meta = meta_mut(&mut object);
        meta.uid = format!("uid-{}", self.revision).into();
        meta.creation_timestamp = Timestamp::from_second(self.wall.as_second()).ok();
        self.store(kind, object);
    }

    fn store(&mut self, kind: ObjectKind, mut object: Object) {
        self.revision += 1;
        meta_mut(&mut object).resource_version = self.revision.to_string().into();
        self.log.push((kind, WatchEvent::Present(object.clone())));
        self.objects.entry(kind).or_default().insert(object.meta().key(), object);
    }

    pub fn remove(&mut self, kind: ObjectKind, key: &ObjectKey) {
        let Some(mut object) = self.objects.entry(kind).or_default().remove(key) else { return };
        self.revision += 1;
        let mut meta = std::mem::take(meta_mut(&mut object));
        meta.resource_version = self.revision.to_string().into();
        self.log.push((kind, WatchEvent::Deleted(Box::new(meta))));
    }

    /// As in Kubernetes, a write that changes nothing keeps the version.
    pub fn edit(
        &mut self,
        kind: ObjectKind,
        target: &ObjectRef,
        edit: impl FnOnce(&mut Object),
    ) -> Outcome {
        let Some(current) = self.get(kind, &target.key) else { return failed(Failure::NotFound) };
        let version = ResourceVersion::of(current.meta());
        if target.version.is_some_and(|assumed| assumed != version) {
            return failed(Failure::Conflict);
        } else if current.meta().uid.0 != target.uid {
            return failed(Failure::Refused);
        }
        let mut edited = current.clone();
        edit(&mut edited);
        if edited == *current {
            return Outcome::Done(Response::Written(version));
        }
        self.store(kind, edited);
        Outcome::Done(Response::Written(ResourceVersion(self.revision)))
    }

    pub fn edit_pod(&mut self, target: &ObjectRef, edit: impl FnOnce(&mut Pod)) -> Outcome {
        self.edit(ObjectKind::Pod, target, |object| {
            if let Object::Pod(pod) = object {
                edit(pod);
            }
        })
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut objects::Node)) {
        let Some(node) = self.node(name) else { return };
        self.edit(ObjectKind::Node, &ObjectRef::of(&node.metadata), |object| {
            if let Object::Node(node) = object {
                edit(node);
            }
        });
    }

    /// A pod that may be running stays until its kubelet removes it.
    pub fn delete_pod(&mut self, target: &ObjectRef) -> Outcome {
        match self.same_pod(target) {
            None if self.pod(&target.key).is_some() => return failed(Failure::Conflict),
            None => return failed(Failure::NotFound),
            Some(pod) if pod.spec.node_name.is_empty() || pod.is_terminal() => {
                self.remove(ObjectKind::Pod, &target.key);
            }
            Some(_) => {
                let wall = self.wall;
                self.edit_pod(target, |pod| {
                    _ = pod.metadata.deletion_timestamp.get_or_insert(wall)
                });
            }
        }
        Outcome::Done(Response::Written(ResourceVersion(self.revision)))
    }

    fn read_pod(&self, key: &ObjectKey) -> Outcome {
        let pod = self.pod(key).map(|pod| Outcome::Done(Response::Pod(pod.into())));
        pod.unwrap_or_else(|| failed(Failure::NotFound))
    }

    fn list_pods(&self, node: &str) -> Outcome {
        let pods = self.pods().filter(|pod| *pod.spec.node_name == *node).map(PodSummary::from);
        Outcome::Done(Response::Pods(ResourceVersion(self.revision), pods.collect()))
    }

    pub fn apply(&mut self, call: &Call) -> Outcome {
        match call {
            Call::ListUnboundPods => self.list_pods(""),
            Call::ListPodsOnNode(node) => self.list_pods(node),
            Call::ReadPod(key) => self.read_pod(key),
            Call::Bind { pod, .. }
                if self.pod(&pod.key).is_some_and(|it| !PodSummary::from(it).bindable) =>
            {
                failed(Failure::Conflict)
            }
            Call::Bind { pod, node, annotations } => {
                let cards = self
                    .pod(&pod.key)
                    .map(|pod| self.claimed_cards(pod, node))
                    .filter(|own| !own.is_empty());
                let outcome = self.edit_pod(pod, |pod| {
                    pod.spec.node_name = Text(node.clone());
                    set(&mut pod.metadata.annotations, claims::PREPARED, cards.as_deref());
                    set_condition(pod, "PodScheduled", true, "", "");
                    for (key, value) in annotations {
                        pod.metadata.annotations.insert(key, value.as_str());
                    }
                });
                match outcome {
                    Outcome::Done(_) => {
                        Outcome::Done(Response::Written(ResourceVersion::default()))
                    }
                    refusal => refusal,
                }
            }
            Call::AnnotatePod { pod, key, value } => {
                match self.edit_pod(pod, |pod| pod.metadata.annotations.insert(key, &**value)) {
                    Outcome::Done(_) => self.read_pod(&pod.key),
                    refusal => refusal,
                }
            }
            Call::LabelPod { pod, key, value } => {
                self.edit_pod(pod, |pod| pod.metadata.labels.insert(key, &**value))
            }
            Call::SetPodStatus { pod, condition, nominated } => self.edit_pod(pod, |pod| {
                if let Some(it) = condition {
                    set_condition(pod, it.kind, it.status, it.reason, &it.message);
                }
                if let Some(node) = nominated {
                    pod.status.nominated_node_name = Text(node.clone());
                }
            }),
            Call::DeletePod(pod, _) => self.delete_pod(pod),
            Call::AnnotateNode { node, annotations } => self.edit(ObjectKind::Node, node, |node| {
                for (key, value) in annotations {
                    set(&mut meta_mut(node).annotations, key, value.as_deref());
                }
            }),
            Call::Patch { kind, object, patch, .. } => self.edit(*kind, object, |object| {
                let fields = |pointer| patch.pointer(pointer).and_then(|it| it.as_object());
                for (key, value) in fields("/metadata/annotations").into_iter().flatten() {
                    set(&mut meta_mut(object).annotations, key, value.as_str());
                }
                if let Object::ResourceClaim(claim) = object {
                    claims::apply_patch(claim, patch);
                }
                for (key, value) in fields("/status").into_iter().flatten() {
                    if let Object::PodGroup(_, group) = object {
                        group.status[key] = value.clone();
                    }
                }
                for (key, value) in fields("/status/used").into_iter().flatten() {
                    if let Object::ElasticQuota(_, quota) = object {
                        set(&mut quota.status.used, key, value.as_str());
                    }
                }
            }),
            Call::CreateEvent(_) => Outcome::Done(Response::Written(ResourceVersion::default())),
            Call::SelectNode { claim, node } => self.edit(ObjectKind::Claim, claim, |claim| {
                meta_mut(claim).annotations.insert("volume.kubernetes.io/selected-node", &**node);
            }),
            Call::CreateClaim { .. } | Call::DeleteClaim(_) => {
                unreachable!("no class stands in for a resource")
            }
            Call::ReserveVolume { .. } => unreachable!("the model has no volumes"),
        }
    }
}

fn as_pod(object: &Object) -> Option<&Pod> {
    match object {
        Object::Pod(pod) => Some(pod),
        _ => None,
    }
}
