//! One node's locks and the pods that need them.
//!
//! ```text
//! waiting ──locks written──▶ holder ──bound──▶ awaiting the plugin ──admitted──▶ forgotten
//! ```
//!
//! The first waiting pod gets the locks once there is no holder, no pod awaits the plugin, and its
//! lock annotations are unset. An annotation that no pod needs is removed.
//!
//! A lock that names no pod may be for any pod on the node, so it is removed only when all of them
//! are known. In a quiet cluster a new leader's watch may never show that it has caught up. The
//! node's own pods are then listed, and the watch need only reach the newest of them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use stowage_api::objects::Meta;
use stowage_api::{Lock, Profile};
use stowage_core::model::{Moment, Name, ObjectKey};
use tracing::{info, warn};

use super::annotation::{Annotations, GRACE, LockAnnotation, LockContent, LockState};
use crate::driver::handle::Handle;
use crate::driver::work_queue::Step;
use crate::protocol::{
    Call, Failure, Now, ObjectRef, Outcome, PodSummary, ResourceVersion, Response,
};

/// The pause between later checks of a lock, while no pod of ours waits for it.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// How long a queue may stand still before its pods are placed elsewhere.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// How the attempt to take the locks for a pod ended. An error is the API server's refusal.
pub(crate) struct LockAttempt {
    pub uid: Name,
    pub result: Result<(), Name>,
}

struct WaitingPod {
    pod: ObjectRef,
    /// The key of each lock that the pod needs, and whether its value names the pod.
    locks: Vec<(Name, bool)>,
}

#[derive(Default)]
pub(super) struct NodeLockQueue {
    /// `None` while the node does not exist.
    node: Option<ObjectRef>,
    /// The newest known version of the node, which is what `annotations` describes.
    version: ResourceVersion,
    annotations: Vec<LockAnnotation>,
    waiting: VecDeque<WaitingPod>,
    /// The pod for which the locks are being written.
    acquiring: Option<Name>,
    /// The precondition of our last attempt, and the time that it wrote. Retries repeat the time,
    /// so that an anonymous lock can be recognised as ours if an earlier attempt lands.
    last_attempt: Option<(ResourceVersion, String)>,
    /// The pod that has the locks and that the watch does not show bound yet, and their values.
    holder: Option<(Name, Annotations)>,
    /// By uid, the bound pods that a device plugin may yet be asked about.
    awaiting_plugin: BTreeMap<Name, ObjectKey>,
    /// The highest version among the node's pods, if they have been listed.
    pod_watch_barrier: Option<ResourceVersion>,
    last_progress: Moment,
    stall: Option<Name>,
}

/// What checking the node's lock annotations calls for.
enum Check {
    ReadPod(ObjectKey),
    ListPods,
    Remove { key: Name, value: Name },
    NothingUntil(Option<Moment>),
}

impl NodeLockQueue {
    pub fn node_updated(&mut self, node: &Meta, profiles: &[Profile], now: Moment) {
        self.node = Some(ObjectRef::of(node));
        let version = ResourceVersion::of(node);
        if version >= self.version {
            self.version = version;
            for lock in profiles.iter().filter_map(|profile| profile.lock.as_ref()) {
                self.set(lock, node.annotations.get(&lock.key), now);
            }
        }
    }

    pub fn node_deleted(&mut self) {
        (self.node, self.last_attempt, self.stall) = (None, None, None);
        self.annotations.clear();
    }

    fn set(&mut self, lock: &Lock, value: Option<&str>, now: Moment) {
        self.annotations.retain(|set| *set.key != *lock.key || Some(&*set.value) == value);
        if let (Some(value), false) = (value, self.is_set(&lock.key)) {
            self.annotations.push(LockAnnotation::new(lock, value, now));
        }
    }

    fn is_set(&self, key: &str) -> bool {
        self.annotations.iter().any(|lock| *lock.key == *key)
    }

    pub fn join(&mut self, pod: ObjectRef, locks: &[&Lock], now: Moment) {
        if self.waiting.is_empty() {
            self.last_progress = now;
        }
        let locks = locks.iter().map(|lock| (lock.key.as_str().into(), lock.names_pod)).collect();
        self.waiting.push_back(WaitingPod { pod, locks });
    }

    /// Returns whether the pod was waiting or was the holder.
    pub fn leave(&mut self, uid: &Name, is_bound: bool) -> bool {
        if let Some((_, written)) = self.holder.take_if(|(holder, _)| holder == uid) {
            let unused =
                self.annotations.iter_mut().filter(|it| !is_bound && it.is_among(&written));
            unused.for_each(|lock| lock.state = LockState::CheckNow);
            return true;
        }
        let position = self.waiting.iter().position(|waiting| waiting.pod.uid == *uid);
        position.and_then(|position| self.waiting.remove(position)).is_some()
    }

    pub fn pod_awaits_plugin(&mut self, uid: &Name, key: ObjectKey) {
        self.awaiting_plugin.insert(uid.clone(), key);
    }

    /// `admitted` is the pod's key if its admission is over. Returns whether anything has changed.
    pub fn pod_left_plugin(
        &mut self,
        uid: &Name,
        admitted: Option<&ObjectKey>,
        now: Moment,
    ) -> bool {
        let was_awaiting = self.awaiting_plugin.remove(uid).is_some();
        let mut changed = was_awaiting;
        for lock in &mut self.annotations {
            if admitted.is_some_and(|pod| lock.names(pod)) && lock.state == LockState::AssumedValid
            {
                (lock.state, changed) = (LockState::CheckNow, true);
            } else if was_awaiting {
                // The plugin gets a new grace period in which to remove the lock itself.
                (lock.first_seen, lock.last_checked) = (now, now);
            }
        }
        changed
    }

    /// Whether the pod is the holder and yet its locks are no longer on the node.
    pub fn is_lost(&self, uid: &Name) -> bool {
        self.holder.as_ref().is_some_and(|(holder, written)| {
            let remaining = self.annotations.iter().filter(|lock| lock.is_among(written));
            holder == uid && remaining.count() < written.len()
        })
    }

    pub fn stall(&self) -> Option<&Name> {
        self.stall.as_ref()
    }

    pub fn pod_watch_barrier(&self) -> Option<ResourceVersion> {
        self.pod_watch_barrier
    }

    /// Whether the node's lock job has nothing to do.
    pub fn is_idle(&self) -> bool {
        self.annotations.is_empty() && self.waiting.is_empty() && self.stall.is_none()
    }

    /// Whether the node is gone and no pod refers to this queue.
    pub fn is_unused(&self) -> bool {
        self.node.is_none()
            && self.is_idle()
            && self.holder.is_none()
            && self.awaiting_plugin.is_empty()
    }

    pub fn advance(&mut self, knows_all_pods: bool, now: Now) -> Option<Step> {
        let node = self.node.as_ref().filter(|_| self.holder.is_none())?.at(self.version);
        let next_check = match self.check_annotations(knows_all_pods, now) {
            Check::ReadPod(pod) => return Some(Step::Send(Call::ReadPod(pod))),
            Check::ListPods => return Some(Step::Send(Call::ListPodsOnNode(node.key.name))),
            Check::Remove { key, value } => {
                info!(node = %node.key.name, "removing the lock {key}={value}, which guards nothing");
                let annotations = vec![(key, None)];
                return Some(Step::Send(Call::AnnotateNode { node, annotations }));
            }
            Check::NothingUntil(time) => time,
        };
        if let Some(annotations) = self.acquire_for_next_pod(now) {
            return Some(Step::Send(Call::AnnotateNode { node, annotations }));
        }
        let stalls_at = self.update_stall(&node.key.name, now.moment);
        Some(Step::Sleep(next_check.into_iter().chain(stalls_at).min()))
    }

    fn check_annotations(&mut self, knows_all_pods: bool, now: Now) -> Check {
        let mut next: Option<Moment> = None;
        for lock in &mut self.annotations {
            let is_in_use = match lock.content {
                LockContent::NamesPod(..) => self.awaiting_plugin.values().any(|it| lock.names(it)),
                _ => !self.awaiting_plugin.is_empty(),
            };
            if is_in_use {
                lock.state = LockState::AssumedValid;
                continue;
            }
            let is_urgent = lock.last_checked == lock.first_seen || !self.waiting.is_empty();
            let due = lock.last_checked + if is_urgent { GRACE } else { IDLE_CHECK_INTERVAL };
            if lock.state == LockState::AssumedValid && now.moment < due {
                next = next.into_iter().chain([due]).min();
                continue;
            }
            let is_ours = self.last_attempt.as_ref().is_some_and(|(_, time)| **time == *lock.value);
            match &lock.content {
                _ if lock.state == LockState::Stale => {}
                LockContent::NamesPod(_, holder) => {
                    lock.state = LockState::ReadingPod;
                    return Check::ReadPod(holder.clone());
                }
                _ if is_ours || (knows_all_pods && lock.has_expired(now)) => {}
                _ if lock.has_expired(now) && self.pod_watch_barrier.is_none() => {
                    return Check::ListPods;
                }
                _ => {
                    (lock.state, lock.last_checked) = (LockState::AssumedValid, now.moment);
                    next = Some(now.moment + GRACE);
                    continue;
                }
            }
            // If the removal fails, the lock is checked again from the start.
            lock.state = LockState::CheckNow;
            return Check::Remove { key: lock.key.clone(), value: lock.value.clone() };
        }
        Check::NothingUntil(next)
    }

    /// The annotations to write for the first waiting pod, if nothing is in its way.
    fn acquire_for_next_pod(&mut self, now: Now) -> Option<Annotations> {
        let WaitingPod { pod, locks } = self.waiting.front()?;
        if !self.awaiting_plugin.is_empty() || locks.iter().any(|(key, _)| self.is_set(key)) {
            return None;
        }
        self.acquiring = Some(pod.uid.clone());
        self.last_attempt.take_if(|(version, _)| *version != self.version);
        let (_, time) = self.last_attempt.get_or_insert_with(|| {
            (self.version, now.wall.strftime("%Y-%m-%dT%H:%M:%SZ").to_string())
        });
        let ObjectKey { namespace, name } = &pod.key;
        let annotation = |(key, names_pod): &(Name, bool)| {
            let value =
                if *names_pod { format!("{time},{namespace},{name}") } else { time.clone() };
            (key.clone(), Some(value.into()))
        };
        Some(locks.iter().map(annotation).collect())
    }

    /// Marks a queue that has stood still for too long as stalled, or clears the mark. Returns when
    /// the queue would stall.
    fn update_stall(&mut self, node: &Name, now: Moment) -> Option<Moment> {
        let Some(obstacle) = self.obstacle() else {
            self.stall = None;
            return None;
        };
        if self.stall.is_some() || self.waiting.is_empty() {
            return None;
        }
        let stalls_at = self.last_progress + STALL_TIMEOUT;
        if now < stalls_at {
            return Some(stalls_at);
        }
        let pod = self.awaiting_plugin.values().next().map(tracing::field::display);
        warn!(%node, pod, "closed to pods that need its lock: {obstacle}");
        self.stall = Some(obstacle.into());
        None
    }

    /// What keeps the next pod waiting. Other teams read this, so it names no pod.
    fn obstacle(&self) -> Option<String> {
        let pod = self.awaiting_plugin.values().next();
        let pod = pod.map(|pod| {
            format!("the device plugin has yet to serve a pod of namespace {}", pod.namespace)
        });
        pod.or_else(|| {
            self.annotations.first().map(|lock| format!("the lock {} is held", lock.key))
        })
    }

    pub fn reply(
        &mut self,
        node: &Name,
        call: &Call,
        outcome: &Outcome,
        handle: &Handle,
    ) -> Option<LockAttempt> {
        match (call, outcome) {
            (Call::ReadPod(_), Outcome::Done(Response::Pod(pod))) => {
                self.pod_read(node, Some(pod), handle);
            }
            (Call::ReadPod(_), Outcome::Failed(Failure::NotFound, _)) => {
                self.pod_read(node, None, handle);
            }
            // The list's own version need not be that of any pod, so the watch might never show it.
            (Call::ListPodsOnNode(_), Outcome::Done(Response::Pods(_, pods))) => {
                let newest = pods.iter().map(|pod| pod.version).max();
                self.pod_watch_barrier = Some(newest.unwrap_or_default());
            }
            (Call::AnnotateNode { annotations, .. }, _) => {
                return self.annotations_written(annotations, outcome, handle);
            }
            _ => {}
        }
        None
    }

    /// The watch may lag, so a lock is judged by a read of its pod made after the lock was seen.
    fn pod_read(&mut self, node: &Name, pod: Option<&PodSummary>, handle: &Handle) {
        let mut locks = self.annotations.iter_mut();
        let Some(lock) = locks.find(|lock| lock.state == LockState::ReadingPod) else { return };
        let is_needed = pod.is_some_and(|pod| match &pod.node {
            // This holds however old the lock is, and even if the pod is being deleted.
            Some(bound_to) => bound_to == node && !pod.past_admission,
            // We are not binding this pod, and the Bindings of earlier leaders are fenced.
            None if handle.is_ours(&pod.scheduler) => false,
            None => pod.bindable && !lock.has_expired(handle.now()),
        });
        lock.state = if is_needed { LockState::AssumedValid } else { LockState::Stale };
        lock.last_checked = handle.now().moment;
    }

    fn annotations_written(
        &mut self,
        annotations: &Annotations,
        outcome: &Outcome,
        handle: &Handle,
    ) -> Option<LockAttempt> {
        let now = handle.now().moment;
        if let Outcome::Done(Response::Written(version)) = *outcome
            && version > self.version
            && self.node.is_some()
        {
            self.version = version;
            for lock in handle.translator().profiles().iter().filter_map(|it| it.lock.as_ref()) {
                if let Some((_, value)) = annotations.iter().find(|(key, _)| **key == *lock.key) {
                    self.set(lock, value.as_deref(), now);
                }
            }
        }
        // The pod may have left the queue while its locks were being written.
        let uid = self.acquiring.take()?;
        self.waiting.front().filter(|first| first.pod.uid == uid)?;
        let result = match outcome {
            Outcome::Done(_) => {
                (self.holder, self.last_progress) = (Some((uid.clone(), annotations.clone())), now);
                Ok(())
            }
            Outcome::Failed(Failure::Refused, message) => Err(message.clone()),
            _ => return None,
        };
        self.waiting.pop_front();
        Some(LockAttempt { uid, result })
    }
}
