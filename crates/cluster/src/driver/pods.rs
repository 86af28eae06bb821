//! The pod table, which only the watch feeds, and the two marks that bound pods are owed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stowage_api::objects::{Meta, ObjectKind, Pod, PodStatus, Unreadable};
use stowage_api::{Context, Profile, keys};
use stowage_core::Event;
use stowage_core::model::{Name, ObjectKey, PodState};
use stowage_core::reason::Blocker;
use stowage_observe::metrics::Milestone;

use super::agenda::Job;
use super::groups::Membership;
use super::status::Report;
use super::{Driver, Step, is_worth_repeating};
use crate::protocol::{Call, Outcome, Target, Version};

const LONGEST_LABEL_VALUE: usize = 63;

/// What is kept of every pod. Most of a cluster's pods are bound, so this must stay small.
pub(super) struct Entry {
    pub key: ObjectKey,
    node: Option<Name>,
    /// The last list that showed it.
    list: u32,
    owes_label: bool,
    /// It died unserved, and a plugin that scans the pods would still take it for the next one.
    owes_failed_mark: bool,
    membership: Option<Box<Membership>>,
    unbound: Option<Box<Unbound>>,
}

/// A pod of ours that has yet to be bound.
pub(super) struct Unbound {
    pub object: Box<Pod>,
    /// The newest version at which it is known to be unbound, from the watch or from a reply.
    pub version: Version,
    pub report: Report,
}

impl Unbound {
    pub fn target(&self) -> Target {
        Target::of(&self.object.metadata).at(self.version)
    }
}

#[derive(Default)]
pub(super) struct Pods {
    by_uid: BTreeMap<Name, Entry>,
    /// New unbound pods in a list that is still coming in. The core serves pods in the order in
    /// which it hears of them and a list is ordered by name, so these wait to be sorted by age.
    held_back: BTreeMap<Name, Option<Unreadable>>,
    /// The other pods of the first list. They are too many to hold back, so their order follows.
    ages: Vec<(Age, Name)>,
}

/// Creation times have whole seconds; versions break most ties correctly.
type Age = (Option<Timestamp>, Version);

fn age(meta: &Meta) -> Age {
    (meta.creation_timestamp, Version::of(meta))
}

impl Pods {
    pub fn target(&self, uid: &Name) -> Option<Target> {
        let entry = self.by_uid.get(uid)?;
        Some(Target { key: entry.key.clone(), uid: uid.clone(), version: None })
    }

    pub fn unbound(&self, uid: &Name) -> Option<&Unbound> {
        self.by_uid.get(uid)?.unbound.as_deref()
    }

    pub fn any_unbound(&self) -> Option<&Unbound> {
        self.by_uid.values().find_map(|entry| entry.unbound.as_deref())
    }

    pub fn unbound_mut(&mut self, uid: &Name) -> Option<&mut Unbound> {
        self.by_uid.get_mut(uid)?.unbound.as_deref_mut()
    }

    /// Notes that a reply showed the pod unbound at `version`.
    pub fn was_unbound_at(&mut self, uid: &Name, version: Version) {
        if let Some(unbound) = self.unbound_mut(uid) {
            unbound.version = unbound.version.max(version);
        }
    }

    /// The jobs that a new leader finds left to do.
    pub fn chores(&self) -> impl Iterator<Item = Job> {
        self.by_uid.iter().flat_map(|(uid, entry)| entry.chores(uid))
    }

    pub fn len(&self) -> usize {
        self.by_uid.len() + self.held_back.len()
    }

    /// A Binding cannot carry labels, so the one that HAMi's monitor selects by follows it.
    pub fn label(&self, uid: &Name) -> Option<Step> {
        let value = self.by_uid.get(uid).filter(|entry| entry.owes_label)?.node.clone()?;
        Some(Step::Send(Call::LabelPod { pod: self.target(uid)?, key: keys::NODE, value }))
    }

    pub fn labelled(&mut self, uid: &Name, outcome: &Outcome) {
        if let Some(entry) = self.by_uid.get_mut(uid) {
            entry.owes_label &= is_worth_repeating(outcome);
        }
    }

    pub fn mark_failed(&self, uid: &Name) -> Option<Step> {
        self.by_uid.get(uid).filter(|entry| entry.owes_failed_mark)?;
        let (pod, value) = (self.target(uid)?, "failed".to_owned());
        Some(Step::Send(Call::AnnotatePod { pod, key: keys::BIND_PHASE, value }))
    }
}

impl Entry {
    fn chores(&self, uid: &Name) -> impl Iterator<Item = Job> + use<> {
        let mark = self.owes_failed_mark.then(|| Job::MarkFailed(uid.clone()));
        mark.into_iter().chain(self.owes_label.then(|| Job::Label(uid.clone())))
    }
}

impl Driver {
    /// With `unreadable`, `pod` is only a stub.
    pub(super) fn pod_present(&mut self, pod: Box<Pod>, unreadable: Option<Unreadable>) {
        let meta = &pod.metadata;
        let ours = self.is_ours(&pod.spec.scheduler_name);
        let (uid, key, node) = (meta.uid.0.clone(), meta.key(), pod.spec.node_name.filled());
        let (version, over) = (Version::of(meta), pod.is_terminal());
        let is_open = ours && node.is_none() && !over && meta.deletion_timestamp.is_none();
        let placed_on = self.binds.get(&uid).map(|bind| bind.placement.node.name.clone());
        if is_open {
            let scheduler = pod.spec.scheduler_name.0.clone();
            let gated = !pod.spec.scheduling_gates.is_empty();
            let placing = self.is_placing() && self.extender.is_none();
            self.passed(&uid, Milestone::Seen { scheduler, gated, placing });
        } else {
            self.close(&uid, node.as_ref());
        }
        if over || meta.deletion_timestamp.is_some() {
            self.victim_left(&uid);
        }

        let former = self.pods.by_uid.remove_entry(&uid);
        let (list, listing) = self.mirror.pod_list();
        let is_new = former.is_none() || self.pods.held_back.remove(&uid).is_some();
        if listing && is_new && is_open {
            self.pods.held_back.insert(uid.clone(), unreadable.clone());
        } else {
            if is_new && self.mirror.position(ObjectKind::Pod).is_none() {
                self.pods.ages.push((age(meta), uid.clone()));
            }
            self.tell(self.pod_event(&pod, unreadable.as_ref().filter(|_| is_open)));
        }

        let owes_failed_mark = ours && self.died_unserved(&pod);
        if let Some(node) = &node {
            let was_unbound = former.as_ref().is_none_or(|(_, entry)| entry.node.is_none());
            if was_unbound && !over && placed_on.as_ref() != Some(node) {
                self.stranger_landed(node, &key);
            }
            let in_flight = owes_failed_mark
                || self.translator.awaits_allocation(&pod)
                || self.may_hold_a_bare_lock(&pod);
            self.pod_at_plugin(node, &uid, &key, in_flight, pod.is_admitted());
            self.pod_unreadable_on(node, &uid, (unreadable.is_some() && !over).then_some(&key));
        }
        let owes_label = ours
            && !over
            && node.as_ref().is_some_and(|node| node.len() <= LONGEST_LABEL_VALUE)
            && meta.annotations.get(keys::NODE) == node.as_deref()
            && meta.labels.get(keys::NODE) != node.as_deref();

        // The first copies of the uid and key are kept, as the core shares those.
        let (uid, key, membership, unbound) = match former {
            Some((uid, entry)) => (uid, entry.key, entry.membership, entry.unbound),
            None => (uid, key, None, None),
        };
        let membership = self.member_changed(membership, Some((&pod, ours)));
        let unbound = is_open.then(|| {
            let (known, report) = unbound.map(|it| (it.version, it.report)).unwrap_or_default();
            Box::new(Unbound { object: pod, version: version.max(known), report })
        });
        if unbound.as_ref().is_some_and(|unbound| unbound.report.has_news()) {
            self.wake(Job::Status(uid.clone()));
        }
        let entry = Entry { key, node, list, owes_label, owes_failed_mark, membership, unbound };
        entry.chores(&uid).for_each(|job| self.wake(job));
        self.pods.by_uid.insert(uid, entry);
    }

    /// A pod with a `flaw` waits, and says what it is.
    fn pod_event(&self, pod: &Pod, flaw: Option<&Unreadable>) -> Event {
        let ours = self.is_ours(&pod.spec.scheduler_name);
        let mut event =
            self.translator.pod(pod, Context { ours, epoch: self.epoch, offline: false });
        if let (Some(error), Event::Pod(stub)) = (flaw, &mut event) {
            stub.state = PodState::Blocked(Blocker::Invalid(error.to_string().into()));
        }
        event
    }

    pub(super) fn pod_gone(&mut self, uid: &Name) {
        self.close(uid, None);
        self.victim_left(uid);
        self.pods.held_back.remove(uid);
        let Some(entry) = self.pods.by_uid.remove(uid) else { return };
        self.member_changed(entry.membership, None);
        if let Some(node) = &entry.node {
            self.pod_at_plugin(node, uid, &entry.key, false, true);
            self.pod_unreadable_on(node, uid, None);
        }
        self.tell(Event::PodGone(uid.clone()));
    }

    /// Stops working for a pod that is bound, over or gone.
    fn close(&mut self, uid: &Name, bound_to: Option<&Name>) {
        self.end_bind(uid, bound_to);
        if self.pods.unbound(uid).is_some() {
            self.passed(uid, Milestone::Gone);
        }
    }

    pub(super) fn pod_list_ended(&mut self, list: u32) {
        let unlisted = self.pods.by_uid.iter().filter(|(_, entry)| entry.list != list);
        for uid in unlisted.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
            self.pod_gone(&uid);
        }
        let mut ages = std::mem::take(&mut self.pods.ages);
        ages.sort_unstable();
        self.core.order_by_age(ages.iter().map(|(_, uid)| uid));
        let mut new = Vec::from_iter(std::mem::take(&mut self.pods.held_back));
        new.sort_by_cached_key(|(uid, _)| Some(age(&self.pods.unbound(uid)?.object.metadata)));
        for (uid, flaw) in new {
            if let Some(unbound) = self.pods.unbound(&uid) {
                self.tell(self.pod_event(&unbound.object, flaw.as_ref()));
            }
        }
    }

    pub(super) fn marked_failed(&mut self, uid: &Name, outcome: &Outcome) {
        let Some(entry) = self.pods.by_uid.get_mut(uid) else { return };
        if let (Some(node), false) = (entry.node.clone(), is_worth_repeating(outcome)) {
            entry.owes_failed_mark = false;
            let key = entry.key.clone();
            self.pod_at_plugin(&node, uid, &key, false, true);
        }
    }

    /// A plugin removes a lock that names no pod whoever has it by then, so such a lock must not
    /// change hands before the kubelet has shown that the plugin is done.
    fn may_hold_a_bare_lock(&self, pod: &Pod) -> bool {
        let has_bare_lock = |profile: &Profile| {
            let record = pod.metadata.annotations.get(&profile.record.allocated);
            profile.lock.as_ref().is_some_and(|lock| !lock.names_pod)
                && record.is_some_and(|record| !record.is_empty())
        };
        !pod.is_admitted() && self.translator.profiles().iter().any(has_bare_lock)
    }

    fn died_unserved(&self, pod: &Pod) -> bool {
        let as_if_new = || Pod { status: PodStatus::default(), ..pod.clone() };
        *pod.status.phase == *"Failed"
            && pod.metadata.annotations.get(keys::BIND_PHASE) == Some("allocating")
            && self.translator.awaits_allocation(&as_if_new())
    }
}
