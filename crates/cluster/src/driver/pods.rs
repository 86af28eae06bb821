//! The pod cache, which only the watch feeds. It also tells the core about pods, oldest first.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stowage_api::objects::{Meta, Pod, Unreadable};
use stowage_core::Event;
use stowage_core::model::{self, Name, ObjectKey};
use stowage_core::reason::Blocker;

use super::handle::Handle;
use super::informer::ListState;
use crate::protocol::{ObjectRef, ResourceVersion};

/// What is kept of every pod. Most of a cluster's pods are bound, so this must stay small.
struct CachedPod {
    key: ObjectKey,
    node: Option<Name>,
    /// The generation of the last list that contained the pod.
    list_generation: u32,
    pending: Option<Box<PendingPod>>,
    /// The name and uid of its controller, if that is a Job.
    job: Option<Box<(Name, Name)>>,
}

/// A pod of ours that has yet to be bound. Only these pods are kept whole.
pub(super) struct PendingPod {
    object: Box<Pod>,
    version: ResourceVersion,
}

impl PendingPod {
    /// The pod as the watch last showed it.
    pub fn object(&self) -> &Pod {
        &self.object
    }

    /// The newest version at which it is known to be unbound, from the watch or from a reply.
    pub fn version(&self) -> ResourceVersion {
        self.version
    }

    /// A reference whose precondition keeps a write from landing on the pod once it is bound.
    pub fn versioned_ref(&self) -> ObjectRef {
        ObjectRef::of(&self.object.metadata).at(self.version)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PodState {
    Pending,
    Bound,
    /// It has no node, and is another scheduler's, finished or being deleted.
    Ignored,
}

/// Creation times have whole seconds; resource versions break most ties correctly.
type Age = (Option<Timestamp>, ResourceVersion);

#[derive(Default)]
pub(super) struct PodCache {
    by_uid: BTreeMap<Name, CachedPod>,
    /// New pending pods of a list that is still coming in, each with why it cannot be read, if so.
    /// The core serves pods in the order in which it hears of them, and a list is ordered by name,
    /// so these are sorted by age when the list ends.
    deferred: BTreeMap<Name, Option<Unreadable>>,
    /// The other pods of the first list. They are too many to defer, so the core hears of them at
    /// once and is told their order afterwards.
    first_list_ages: Vec<(Age, Name)>,
}

/// Whether the pod is ours and waits for a node.
pub(super) fn is_pending(pod: &Pod, handle: &Handle) -> bool {
    pod.spec.node_name.is_empty()
        && handle.is_ours(&pod.spec.scheduler_name)
        && !pod.is_terminal()
        && pod.metadata.deletion_timestamp.is_none()
}

impl PodCache {
    pub fn state(&self, uid: &Name) -> Option<PodState> {
        Some(match self.by_uid.get(uid)? {
            CachedPod { pending: Some(_), .. } => PodState::Pending,
            CachedPod { node: Some(_), .. } => PodState::Bound,
            CachedPod { .. } => PodState::Ignored,
        })
    }

    /// A reference to the pod at any version.
    pub fn object_ref(&self, uid: &Name) -> Option<ObjectRef> {
        let key = self.by_uid.get(uid)?.key.clone();
        Some(ObjectRef { key, uid: uid.clone(), version: None })
    }

    pub fn job_of(&self, uid: &Name) -> Option<ObjectRef> {
        let pod = self.by_uid.get(uid)?;
        let (name, uid) = (**pod.job.as_ref()?).clone();
        Some(ObjectRef { key: ObjectKey::new(pod.key.namespace.clone(), name), uid, version: None })
    }

    pub fn node_of(&self, uid: &Name) -> Option<&Name> {
        self.by_uid.get(uid)?.node.as_ref()
    }

    pub fn pending(&self, uid: &Name) -> Option<&PendingPod> {
        self.by_uid.get(uid)?.pending.as_deref()
    }

    pub fn any_pending(&self) -> Option<&PendingPod> {
        self.by_uid.values().find_map(|pod| pod.pending.as_deref())
    }

    /// Notes that a reply showed the pod unbound at `version`.
    pub fn confirm_unbound(&mut self, uid: &Name, version: ResourceVersion) {
        if let Some(pending) = self.by_uid.get_mut(uid).and_then(|pod| pod.pending.as_mut()) {
            pending.version = pending.version.max(version);
        }
    }

    /// Tells the core about an update to the pod, now or when the list ends.
    pub fn notify_core(
        &mut self,
        pod: &Pod,
        unreadable: Option<&Unreadable>,
        is_new: bool,
        list: ListState,
        handle: &mut Handle,
    ) {
        let (uid, is_pending) = (&pod.metadata.uid.0, is_pending(pod, handle));
        let is_new_to_core = is_new || self.deferred.remove(uid).is_some();
        if list.in_progress && is_new_to_core && is_pending {
            self.deferred.insert(uid.clone(), unreadable.cloned());
            return;
        }
        if is_new_to_core && list.version.is_none() {
            self.first_list_ages.push((age(&pod.metadata), uid.clone()));
        }
        send_to_core(pod, unreadable.filter(|_| is_pending), handle);
    }

    pub fn store(&mut self, pod: Box<Pod>, list: ListState, handle: &Handle) {
        // The first copies of the uid and the key are kept, as the core shares their memory.
        let cached = self.by_uid.entry(pod.metadata.uid.0.clone()).or_insert_with(|| CachedPod {
            key: pod.metadata.key(),
            node: None,
            list_generation: 0,
            pending: None,
            job: (pod.metadata.controller())
                .filter(|owner| (&*owner.api_version, &*owner.kind) == ("batch/v1", "Job"))
                .map(|owner| Box::new((owner.name.0.clone(), owner.uid.0.clone()))),
        });
        (cached.node, cached.list_generation) = (pod.spec.node_name.filled(), list.generation);
        let confirmed = cached.pending.take().map(|pending| pending.version).unwrap_or_default();
        if is_pending(&pod, handle) {
            let version = ResourceVersion::of(&pod.metadata).max(confirmed);
            cached.pending = Some(Box::new(PendingPod { object: pod, version }));
        }
    }

    /// Returns the pod's key and node, if it was known.
    pub fn remove(&mut self, uid: &Name) -> Option<(ObjectKey, Option<Name>)> {
        self.deferred.remove(uid);
        self.by_uid.remove(uid).map(|pod| (pod.key, pod.node))
    }

    /// The pods that the latest list did not contain.
    pub fn unlisted(&self, list: ListState) -> Vec<Name> {
        let pods = self.by_uid.iter().filter(|(_, pod)| pod.list_generation != list.generation);
        pods.map(|(uid, _)| uid.clone()).collect()
    }

    /// Gives the core the deferred pods, and the order of the others.
    pub fn finish_list(&mut self, handle: &mut Handle) {
        let mut ages = std::mem::take(&mut self.first_list_ages);
        ages.sort_unstable();
        handle.core_mut().order_by_age(ages.iter().map(|(_, uid)| uid));
        let mut deferred = Vec::from_iter(std::mem::take(&mut self.deferred));
        deferred.sort_by_cached_key(|(uid, _)| Some(age(&self.pending(uid)?.object.metadata)));
        for (uid, unreadable) in deferred {
            if let Some(pending) = self.pending(&uid) {
                send_to_core(&pending.object, unreadable.as_ref(), handle);
            }
        }
    }

    pub fn footprint(&self) -> usize {
        self.by_uid.len() + self.deferred.len()
    }
}

fn age(meta: &Meta) -> Age {
    (meta.creation_timestamp, ResourceVersion::of(meta))
}

/// A pod that cannot be read is blocked, so that it waits and its condition shows the error.
fn send_to_core(pod: &Pod, unreadable: Option<&Unreadable>, handle: &mut Handle) {
    let mut event = handle.translate_pod(pod);
    if let (Some(error), Event::Pod(stub)) = (unreadable, &mut event) {
        stub.state = model::PodState::Blocked(Blocker::Invalid(error.to_string().into()));
    }
    handle.notify_core(event);
}
