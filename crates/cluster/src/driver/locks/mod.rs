//! Lets pods through to a vendor's device plugin one at a time, node by node.
//!
//! The kubelet does not tell a plugin which pod it is admitting. The plugin reads that from a lock
//! annotation on the node, or scans for the one pod that is marked, and removes the lock when it is
//! done. With two pods in admission at once it would give one the other's devices.
//!
//! Every write here has the node's version as its precondition, and a pod holds the lock only if
//! our own write for it succeeded. A lock that already names the pod is removed and taken again,
//! since an earlier request to remove it may still be on its way.

mod annotation;
mod queue;

use std::collections::BTreeMap;

use stowage_api::Profile;
use stowage_api::objects::{Meta, Pod};
use stowage_core::model::{Name, ObjectKey, Placement};

pub(super) use self::queue::LockAttempt;
use self::queue::NodeLockQueue;
use super::handle::Handle;
use super::informer::InformerCache;
use super::work_queue::{Job, Step};
use crate::protocol::{Call, ObjectRef, Outcome};

/// The lock queue of every node, and of every missing node that pods still refer to.
#[derive(Default)]
pub(super) struct NodeLocks {
    by_node: BTreeMap<Name, NodeLockQueue>,
}

impl NodeLocks {
    pub fn node_updated(&mut self, node: &Meta, handle: &mut Handle) {
        let queue = self.by_node.entry(node.name.0.clone()).or_default();
        queue.node_updated(node, handle.translator().profiles(), handle.now().moment);
        if !queue.is_idle() {
            handle.enqueue(Job::Lock(node.name.0.clone()));
        }
    }

    pub fn node_deleted(&mut self, node: &Name) {
        if let Some(queue) = self.by_node.get_mut(node) {
            queue.node_deleted();
        }
        self.prune(node);
    }

    /// Queues a pod for the locks that its placement needs. Returns false if it needs none.
    pub fn join(&mut self, placement: &Placement, pod: ObjectRef, handle: &mut Handle) -> bool {
        let (node, locks) = (&placement.node.name, handle.translator().locks(placement));
        if locks.is_empty() {
            return false;
        }
        self.by_node.entry(node.clone()).or_default().join(pod, &locks, handle.now().moment);
        handle.enqueue(Job::Lock(node.clone()));
        true
    }

    /// Takes a pod out of the node's queue, or ends its hold on the locks.
    pub fn leave(&mut self, node: &Name, uid: &Name, is_bound: bool, handle: &mut Handle) {
        if self.by_node.get_mut(node).is_some_and(|queue| queue.leave(uid, is_bound)) {
            handle.enqueue(Job::Lock(node.clone()));
            self.prune(node);
        }
    }

    /// Whether the pod acquired the node's locks and someone has removed them since.
    pub fn is_lost(&self, node: &Name, uid: &Name) -> bool {
        self.by_node.get(node).is_some_and(|queue| queue.is_lost(uid))
    }

    /// What has kept the node's queue from moving for too long, if anything has.
    pub fn stall(&self, node: &Name) -> Option<&Name> {
        self.by_node.get(node)?.stall()
    }

    /// Notes whether the node's device plugin may still be asked about a bound pod. A failed pod
    /// counts until it is marked, as a plugin could mistake it for the next one.
    pub fn bound_pod_updated(
        &mut self,
        node: &Name,
        pod: &Pod,
        needs_failed_mark: bool,
        handle: &mut Handle,
    ) {
        let (uid, key, translator) = (&pod.metadata.uid.0, pod.metadata.key(), handle.translator());
        if needs_failed_mark
            || translator.awaits_allocation(pod)
            || may_hold_an_anonymous_lock(pod, translator.profiles())
        {
            self.by_node.entry(node.clone()).or_default().pod_awaits_plugin(uid, key);
        } else {
            self.pod_left_plugin(node, uid, pod.is_admitted().then_some(&key), handle);
        }
    }

    /// Notes that a bound pod is deleted or marked as failed, so no plugin will serve it.
    pub fn pod_finished_admission(
        &mut self,
        node: &Name,
        uid: &Name,
        key: &ObjectKey,
        handle: &mut Handle,
    ) {
        self.pod_left_plugin(node, uid, Some(key), handle);
    }

    fn pod_left_plugin(
        &mut self,
        node: &Name,
        uid: &Name,
        admitted: Option<&ObjectKey>,
        handle: &mut Handle,
    ) {
        let Some(queue) = self.by_node.get_mut(node) else { return };
        if queue.pod_left_plugin(uid, admitted, handle.now().moment) && !queue.is_idle() {
            handle.enqueue(Job::Lock(node.clone()));
        }
        if queue.is_unused() {
            self.by_node.remove(node);
        }
    }

    /// The lock job of every node.
    pub fn jobs(&self) -> impl Iterator<Item = Job> {
        self.by_node.keys().cloned().map(Job::Lock)
    }

    /// `is_caught_up` says that the pod watch has shown every pod that earlier leaders have bound.
    pub fn advance(
        &mut self,
        node: &Name,
        is_caught_up: bool,
        informer: &InformerCache,
        handle: &Handle,
    ) -> Option<Step> {
        let queue = self.by_node.get_mut(node)?;
        let knows_all_pods = is_caught_up
            || queue.pod_watch_barrier().is_some_and(|it| informer.has_seen_pods_up_to(it));
        queue.advance(knows_all_pods, handle.now())
    }

    /// Returns the result for the first pod in the queue, if the call was to take its locks.
    pub fn reply(
        &mut self,
        node: &Name,
        call: &Call,
        outcome: &Outcome,
        handle: &Handle,
    ) -> Option<LockAttempt> {
        let attempt = self.by_node.get_mut(node)?.reply(node, call, outcome, handle);
        self.prune(node);
        attempt
    }

    pub fn footprint(&self) -> usize {
        self.by_node.len()
    }

    fn prune(&mut self, node: &Name) {
        if self.by_node.get(node).is_some_and(NodeLockQueue::is_unused) {
            self.by_node.remove(node);
        }
    }
}

/// A plugin removes a lock that names no pod without knowing whose it is by then. So such a lock
/// must not pass to the next pod before the kubelet has shown that the plugin is done.
fn may_hold_an_anonymous_lock(pod: &Pod, profiles: &[Profile]) -> bool {
    let uses_anonymous_lock = |profile: &Profile| {
        let record = pod.metadata.annotations.get(&profile.record.allocated);
        profile.lock.as_ref().is_some_and(|lock| !lock.names_pod)
            && record.is_some_and(|record| !record.is_empty())
    };
    !pod.is_admitted() && profiles.iter().any(uses_anonymous_lock)
}
