//! Lets pods through to a vendor's device plugin one at a time, node by node.
//!
//! The kubelet does not tell a plugin which pod it is admitting. The plugin reads that from a lock
//! on the node, or scans for the one pod that is marked, and removes the lock when it is done. With
//! two pods in flight it would hand one the other's devices.
//!
//! Every write here names the node's version, and a pod holds the lock only if our own write for it
//! succeeded. A lock that already names the pod is broken and taken anew, since a request to break
//! it may still be on its way.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use stowage_api::objects::Meta;
use stowage_api::{Lock, Profile};
use stowage_core::model::{Moment, Name, ObjectKey};
use tracing::{info, warn};

use super::agenda::Job;
use super::binder::Stage;
use super::held::{Annotations, Form, GRACE, Held, Standing};
use super::{Driver, Step};
use crate::protocol::{Answer, Call, Failure, Glimpse, Now, Outcome, Version};

/// The pause between later looks, while no pod of ours is waiting.
const LEISURE: Duration = Duration::from_secs(10);
/// How long a queue stands still before its pods are sent elsewhere.
const JAM_AFTER: Duration = Duration::from_secs(60);

/// One node's locks, and the pods before and behind them.
#[derive(Default)]
pub(super) struct Turnstile {
    /// The newest known version of the node, which is what `held` describes.
    version: Version,
    held: Vec<Held>,
    queue: VecDeque<Name>,
    /// The pod for which the locks are being written.
    taker: Option<Name>,
    /// The time written in our last try, and the version that it named. Retries repeat the time,
    /// so that a lock which names no pod can be recognised as ours if an earlier try lands.
    stamp: Option<(Version, String)>,
    /// The pod that got the locks and that the watch does not show bound yet, and their values.
    turn: Option<(Name, Annotations)>,
    /// Bound pods that a plugin may yet be asked about.
    in_flight: BTreeMap<Name, ObjectKey>,
    last_moved: Moment,
    jam: Option<Name>,
}

impl Turnstile {
    /// Takes in the node as the watch shows it.
    pub fn follow(&mut self, profiles: &[Profile], meta: &Meta, now: Moment) {
        let version = Version::of(meta);
        if version >= self.version {
            self.version = version;
            for lock in profiles.iter().filter_map(|profile| profile.lock.as_ref()) {
                self.set(lock, meta.annotations.get(&lock.key), now);
            }
        }
    }

    fn set(&mut self, lock: &Lock, value: Option<&str>, now: Moment) {
        self.held.retain(|held| *held.key != *lock.key || Some(&*held.value) == value);
        if let (Some(value), false) = (value, self.is_set(&lock.key)) {
            self.held.push(Held::new(lock, value, now));
        }
    }

    fn is_set(&self, key: &str) -> bool {
        self.held.iter().any(|held| *held.key == *key)
    }

    pub fn node_gone(&mut self) {
        (self.held, self.stamp, self.jam) = (Vec::new(), None, None);
    }

    pub fn join(&mut self, uid: &Name, now: Moment) {
        if self.queue.is_empty() {
            self.last_moved = now;
        }
        self.queue.push_back(uid.clone());
    }

    /// Takes a pod out of the queue or ends its turn. Returns whether it was there.
    pub fn leave(&mut self, uid: &Name, bound: bool) -> bool {
        if let Some((_, written)) = self.turn.take_if(|(holder, _)| holder == uid) {
            let is_unused = |held: &&mut Held| !bound && held.is_among(&written);
            self.held.iter_mut().filter(is_unused).for_each(|it| it.standing = Standing::Suspect);
            return true;
        }
        let place = self.queue.iter().position(|queued| queued == uid);
        place.and_then(|place| self.queue.remove(place)).is_some()
    }

    /// Whether it is the pod's turn and yet its locks are no longer there.
    pub fn was_robbed(&self, uid: &Name) -> bool {
        self.turn.as_ref().is_some_and(|(holder, written)| {
            let kept = self.held.iter().filter(|held| held.is_among(written));
            holder == uid && kept.count() < written.len()
        })
    }

    /// Why pods that need a lock should not be placed here.
    pub fn jam(&self) -> Option<Name> {
        self.jam.clone()
    }

    pub fn is_idle(&self) -> bool {
        self.held.is_empty() && self.queue.is_empty() && self.jam.is_none()
    }

    pub fn is_empty(&self) -> bool {
        self.is_idle() && self.turn.is_none() && self.in_flight.is_empty()
    }

    /// What keeps the next pod waiting.
    fn obstacle(&self) -> Option<String> {
        let pod = self.in_flight.values().next();
        let pod = pod.map(|pod| format!("the device plugin has yet to serve pod {pod}"));
        pod.or_else(|| self.held.first().map(|held| format!("the lock {} is held", held.key)))
    }

    /// Looks at the locks that are due. Returns a read or a removal to make, or when to look again.
    fn inspect(&mut self, now: Now, sees_all_pods: bool) -> Inspection {
        let mut next: Option<Moment> = None;
        for held in &mut self.held {
            let is_in_use = match held.form {
                Form::Named(..) => self.in_flight.values().any(|pod| held.names(pod)),
                _ => !self.in_flight.is_empty(),
            };
            if is_in_use {
                held.standing = Standing::Presumed;
                continue;
            }
            let is_urgent = held.checked == held.since || !self.queue.is_empty();
            let pause = if is_urgent { GRACE } else { LEISURE };
            if held.standing != Standing::Presumed || now.moment >= held.checked + pause {
                let is_ours = self.stamp.as_ref().is_some_and(|(_, time)| **time == *held.value);
                match &held.form {
                    _ if held.standing == Standing::Void => {}
                    Form::Named(_, holder) => {
                        held.standing = Standing::Asked;
                        return Inspection::Read(holder.clone());
                    }
                    _ if is_ours || (sees_all_pods && held.has_expired(now)) => {}
                    _ => {
                        (held.standing, held.checked) = (Standing::Presumed, now.moment);
                        next = Some(now.moment + GRACE);
                        continue;
                    }
                }
                // Should the removal fail, the lock is judged afresh.
                held.standing = Standing::Suspect;
                return Inspection::Remove(held.key.clone(), held.value.clone());
            }
            next = next.into_iter().chain([held.checked + pause]).min();
        }
        Inspection::Later(next)
    }
}

enum Inspection {
    Read(ObjectKey),
    Remove(Name, Name),
    Later(Option<Moment>),
}

impl Driver {
    /// Notes whether a plugin may yet be asked about a bound pod, and whether its admission is over.
    pub(super) fn pod_at_plugin(
        &mut self,
        node: &Name,
        uid: &Name,
        key: &ObjectKey,
        in_flight: bool,
        past_admission: bool,
    ) {
        if in_flight {
            let site = self.nodes.entry(node.clone()).or_default();
            site.turnstile.in_flight.insert(uid.clone(), key.clone());
            return;
        }
        let Some(site) = self.nodes.get_mut(node) else { return };
        let turnstile = &mut site.turnstile;
        let has_left = turnstile.in_flight.remove(uid).is_some();
        let mut is_news = has_left;
        for held in &mut turnstile.held {
            if past_admission && held.names(key) && held.standing == Standing::Presumed {
                (held.standing, is_news) = (Standing::Suspect, true);
            } else if has_left {
                (held.since, held.checked) = (self.now.moment, self.now.moment);
            }
        }
        if is_news && !turnstile.is_idle() {
            self.wake(Job::Lock(node.clone()));
        }
        self.prune_site(node);
    }

    pub(super) fn advance_lock(&mut self, node: &Name) -> Option<Step> {
        let (now, sees_all_pods) = (self.now, self.is_placing());
        let site = self.nodes.get_mut(node)?;
        let (target, turnstile) = (&site.known.as_ref()?.target, &mut site.turnstile);
        if turnstile.turn.is_some() {
            return None;
        }
        let target = target.at(turnstile.version);
        let next_look = match turnstile.inspect(now, sees_all_pods) {
            Inspection::Read(holder) => return Some(Step::Send(Call::ReadPod(holder))),
            Inspection::Remove(key, value) => {
                info!(%node, "removing the lock {key}={value}, which guards nothing");
                let annotations = vec![(key, None)];
                return Some(Step::Send(Call::AnnotateNode { node: target, annotations }));
            }
            Inspection::Later(time) => time,
        };
        if let Some(annotations) = self.take_locks(node) {
            return Some(Step::Send(Call::AnnotateNode { node: target, annotations }));
        }
        let jams_at = self.review_jam(node);
        Some(Step::Sleep(next_look.into_iter().chain(jams_at).min()))
    }

    /// The locks to write for the first pod in the queue, if its time has come.
    fn take_locks(&mut self, node: &Name) -> Option<Annotations> {
        let turnstile = &mut self.nodes.get_mut(node)?.turnstile;
        let uid = turnstile.queue.front()?;
        let bind = self.binds.get(uid).filter(|bind| matches!(bind.stage, Stage::Queued))?;
        let locks = self.translator.locks(&bind.placement);
        if !turnstile.in_flight.is_empty() || locks.iter().any(|lock| turnstile.is_set(&lock.key)) {
            return None;
        }
        let ObjectKey { namespace, name } = self.pods.target(uid)?.key;
        turnstile.taker = Some(uid.clone());
        turnstile.stamp.take_if(|(version, _)| *version != turnstile.version);
        let (_, time) = turnstile.stamp.get_or_insert_with(|| {
            (turnstile.version, self.now.wall.strftime("%Y-%m-%dT%H:%M:%SZ").to_string())
        });
        let annotation = |lock: &Lock| {
            let value =
                if lock.names_pod { format!("{time},{namespace},{name}") } else { time.clone() };
            (lock.key.as_str().into(), Some(value.into()))
        };
        Some(locks.into_iter().map(annotation).collect())
    }

    /// Closes a node whose queue stands still, or opens it again. Returns when it would jam.
    fn review_jam(&mut self, node: &Name) -> Option<Moment> {
        let turnstile = &mut self.nodes.get_mut(node)?.turnstile;
        let jams_at = turnstile.last_moved + JAM_AFTER;
        match (turnstile.obstacle(), &turnstile.jam) {
            (None, Some(_)) => turnstile.jam = None,
            (Some(_), None) if !turnstile.queue.is_empty() && self.now.moment < jams_at => {
                return Some(jams_at);
            }
            (Some(obstacle), None) if !turnstile.queue.is_empty() => {
                warn!(%node, "closed to pods that need its lock: {obstacle}");
                turnstile.jam = Some(obstacle.into());
            }
            _ => return None,
        }
        self.offer(node);
        None
    }

    pub(super) fn lock_replied(&mut self, node: &Name, call: &Call, outcome: &Outcome) {
        match (call, outcome) {
            (Call::ReadPod(_), Outcome::Done(Answer::Pod(holder))) => {
                self.judge_lock(node, Some(holder));
            }
            (Call::ReadPod(_), Outcome::Failed(Failure::NotFound, _)) => {
                self.judge_lock(node, None)
            }
            (Call::AnnotateNode { annotations, .. }, _) => {
                self.locks_written(node, annotations, outcome);
            }
            _ => {}
        }
    }

    /// The watch may lag, so a lock is judged on a read of its pod made after the lock was seen.
    fn judge_lock(&mut self, node: &Name, holder: Option<&Glimpse>) {
        let is_ours = holder.is_some_and(|holder| self.is_ours(&holder.scheduler));
        let Some(site) = self.nodes.get_mut(node) else { return };
        let mut locks = site.turnstile.held.iter_mut();
        let Some(held) = locks.find(|held| held.standing == Standing::Asked) else { return };
        let guards = holder.is_some_and(|holder| match &holder.node {
            // However old the lock is, and even if the pod is being deleted.
            Some(bound_to) => bound_to == node && !holder.past_admission,
            // It is not this pod's turn, and our predecessors' Bindings are fenced.
            None if is_ours => false,
            None => holder.bindable && !held.has_expired(self.now),
        });
        held.standing = if guards { Standing::Presumed } else { Standing::Void };
        held.checked = self.now.moment;
    }

    fn locks_written(&mut self, node: &Name, annotations: &Annotations, outcome: &Outcome) {
        let Some(site) = self.nodes.get_mut(node) else { return };
        let (turnstile, now) = (&mut site.turnstile, self.now.moment);
        if let Outcome::Done(Answer::Written(version)) = *outcome
            && version > turnstile.version
            && site.known.is_some()
        {
            turnstile.version = version;
            for lock in self.translator.profiles().iter().filter_map(|it| it.lock.as_ref()) {
                if let Some((_, value)) = annotations.iter().find(|(key, _)| **key == *lock.key) {
                    turnstile.set(lock, value.as_deref(), now);
                }
            }
        }
        let Some(uid) = turnstile.taker.take() else { return };
        let is_first = turnstile.queue.front() == Some(&uid);
        let bind = self.binds.get_mut(&uid);
        let Some(bind) = bind.filter(|bind| is_first && matches!(bind.stage, Stage::Queued)) else {
            return;
        };
        match outcome {
            Outcome::Done(_) => {
                turnstile.queue.pop_front();
                (turnstile.turn, turnstile.last_moved) =
                    (Some((uid.clone(), annotations.clone())), now);
                bind.stage = Stage::Sending;
            }
            Outcome::Failed(Failure::Refused, message) => {
                bind.give_up(format!("the node cannot be locked: {message}").into());
            }
            _ => return,
        }
        self.wake(Job::Bind(uid));
    }
}
