//! Routes each watch event to the components that it concerns, like kube-scheduler's
//! `eventhandlers.go`. It keeps no state of its own.

use stowage_api::objects::{Meta, Object, ObjectKind, Pod, ResourceClaim, Topology, Unreadable};
use stowage_api::{translate, wording};
use stowage_core::Event;
use stowage_core::model::{DraChange, Name};
use tracing::warn;

use super::binder::Binder;
use super::claims::ClaimCache;
use super::deletion_costs::DeletionCostWriter;
use super::evictor::Evictor;
use super::handle::{Handle, Reporter};
use super::informer::InformerCache;
use super::locks::NodeLocks;
use super::marks::PodMarks;
use super::nodes::Nodes;
use super::pods::{PodCache, PodState, is_pending};
use super::progress::PodProgress;
use super::status::{
    GroupStatusWriter, PodStatusWriter, ProblemReporter, QuotaStatusWriter, ReservationStatusWriter,
};
use super::work_queue::Job;
use crate::protocol::{ResourceVersion, WatchEvent};

/// The components, borrowed for one event.
pub(super) struct WatchHandlers<'a> {
    pub is_leading: bool,
    /// The takeover is complete.
    pub is_placing: bool,
    pub handle: &'a mut Handle,
    pub informer: &'a mut InformerCache,
    pub pods: &'a mut PodCache,
    pub claims: &'a mut ClaimCache,
    pub nodes: &'a mut Nodes,
    pub binder: &'a mut Binder,
    pub locks: &'a mut NodeLocks,
    pub evictor: &'a mut Evictor,
    pub marks: &'a mut PodMarks,
    pub deletion_costs: &'a mut DeletionCostWriter,
    pub pod_status: &'a mut PodStatusWriter,
    pub group_status: &'a mut GroupStatusWriter,
    pub quota_status: &'a mut QuotaStatusWriter,
    pub reservation_status: &'a mut ReservationStatusWriter,
    pub problems: &'a mut ProblemReporter,
}

impl WatchHandlers<'_> {
    pub fn dispatch(&mut self, kind: ObjectKind, event: WatchEvent) {
        let mut is_new = |meta: &Meta| self.informer.advance_to(kind, ResourceVersion::of(meta));
        match event {
            WatchEvent::Present(object) if is_new(object.meta()) => self.updated(kind, object),
            WatchEvent::Unreadable(stub, error) if is_new(&stub.metadata) => {
                self.unreadable(kind, stub, error);
            }
            WatchEvent::Deleted(meta) if is_new(&meta) => self.deleted(kind, &meta),
            WatchEvent::Present(_) | WatchEvent::Unreadable(..) | WatchEvent::Deleted(_) => {}
            WatchEvent::Bookmark(version) => drop(self.informer.advance_to(kind, version)),
            WatchEvent::ListBegins => self.informer.begin_list(kind),
            WatchEvent::ListEnds(version) => self.list_ended(kind, version),
        }
    }

    fn updated(&mut self, kind: ObjectKind, object: Object) {
        if let Object::Pod(pod) = object {
            return self.pod_updated(pod, None);
        }
        self.track(kind, object.meta());
        match &object {
            Object::Node(node) => {
                self.nodes.update(node, self.binder, self.handle);
                return self.locks.node_updated(&node.metadata, self.handle);
            }
            Object::Reservation(own) => {
                self.reservation_status.update(own, self.handle);
                let scheduler = own.spec.template.spec.scheduler_name.filled();
                let is_ours =
                    self.handle.is_ours(scheduler.as_deref().unwrap_or("default-scheduler"));
                let event = self.handle.translator().reservation(own, is_ours);
                return self.handle.notify_core(event);
            }
            Object::Topology(topology) => return self.topology_updated(topology),
            _ => {}
        }
        let event = self.handle.translator().event(&object);
        match &object {
            Object::Claim(_) | Object::Volume(_) => {
                self.binder.storage_changed(object.meta(), &event, self.handle);
            }
            Object::ResourceClaim(claim) => self.resource_claim_updated(claim, &event),
            Object::PodGroup(api, group) => self.group_status.update(*api, group, self.handle),
            _ => self.quota_status.update(kind, object.meta(), Some(&object), self.handle),
        }
        let mut problem = problem_in(&event);
        self.handle.notify_core(event);
        if let Object::HyperNode(own) = &object {
            let member = || self.handle.core().switch_problem(&own.metadata.name.0);
            let cause = translate::switch(own).err();
            problem = cause.or_else(|| Some(wording::switch_problem(&member()?))).map(Name::from);
        }
        self.problems.update((kind, object.meta()), problem, self.is_leading, self.handle);
    }

    fn unreadable(&mut self, kind: ObjectKind, stub: Box<Pod>, error: Unreadable) {
        let meta = &stub.metadata;
        warn!("{} {} cannot be read: {error}", kind.names().1, meta.key());
        if kind == ObjectKind::Pod {
            return self.pod_updated(stub, Some(error));
        }
        let Some(event) = translate::unreadable(kind, meta, &error) else {
            return self.deleted(kind, meta);
        };
        self.track(kind, meta);
        self.quota_status.update(kind, meta, None, self.handle);
        self.problems.update((kind, meta), problem_in(&event), self.is_leading, self.handle);
        self.handle.notify_core(event);
    }

    /// Notes that an object exists, which means that any earlier object of its name is gone.
    fn track(&mut self, kind: ObjectKind, meta: &Meta) {
        if let Some(replaced) = self.informer.replaced_by(kind, meta) {
            self.deleted(kind, &replaced);
        }
        self.informer.insert(kind, meta);
    }

    fn deleted(&mut self, kind: ObjectKind, meta: &Meta) {
        if kind == ObjectKind::Pod {
            return self.pod_deleted(&meta.uid.0);
        }
        let event = translate::gone(kind, meta);
        self.informer.remove(kind, meta);
        self.problems.remove(kind, meta);
        match kind {
            ObjectKind::Node => {
                self.nodes.remove(&meta.name.0);
                self.locks.node_deleted(&meta.name.0);
                self.binder.recheck_node(&meta.name.0, self.handle);
            }
            ObjectKind::Claim | ObjectKind::Volume => {
                self.binder.storage_changed(meta, &event, self.handle);
            }
            ObjectKind::ResourceClaim => {
                self.claims.remove(&meta.key());
                self.binder.resource_claim_changed(&meta.key(), self.handle);
            }
            ObjectKind::Reservation => self.reservation_status.remove(&meta.name.0),
            ObjectKind::PodGroup(api) => self.group_status.remove(api, meta.key()),
            ObjectKind::ElasticQuota(_) | ObjectKind::Queue(_) => {
                self.quota_status.remove(kind, &meta.key())
            }
            _ => {}
        }
        self.handle.notify_core(event);
    }

    fn list_ended(&mut self, kind: ObjectKind, version: ResourceVersion) {
        for meta in self.informer.end_list(kind, version) {
            self.deleted(kind, &meta);
        }
        if kind == ObjectKind::Pod {
            for uid in self.pods.unlisted(self.informer.list_state(kind)) {
                self.pod_deleted(&uid);
            }
            self.pods.finish_list(self.handle);
        }
    }

    fn resource_claim_updated(&mut self, object: &ResourceClaim, event: &Event) {
        let Event::Dra(change) = event else { return };
        let DraChange::Claim(key, Some(translated)) = &**change else { return };
        self.claims.update(object, translated);
        self.binder.resource_claim_changed(key, self.handle);
        if self.claims.is_reserved_for_any(key, |uid| self.pod_status.is_waiting(uid)) {
            self.handle.enqueue(Job::RollBackClaim(key.clone()));
        }
    }

    fn topology_updated(&mut self, object: &Topology) {
        let node = &object.metadata.name.0;
        let layout = translate::layout(object).unwrap_or_else(|cause| {
            warn!(%node, "its NodeResourceTopology is not used: {cause}");
            None
        });
        self.handle.notify_core(Event::Layout(node.clone(), layout));
        self.nodes.sync(node, self.binder, self.handle);
        self.binder.recheck_node(node, self.handle);
    }

    /// If the pod is `unreadable`, `pod` has only its metadata, node, scheduler and phase.
    fn pod_updated(&mut self, pod: Box<Pod>, unreadable: Option<Unreadable>) {
        let (uid, node) = (&pod.metadata.uid.0, pod.spec.node_name.filled());
        let previous = self.pods.state(uid);
        let was_placed_here = self.binder.node_of(uid) == node.as_ref();
        let is_pending = is_pending(&pod, self.handle);
        if is_pending {
            let scheduler = pod.spec.scheduler_name.0.clone();
            let gated = !pod.spec.scheduling_gates.is_empty();
            let placing = self.is_placing && self.handle.reporter() == Reporter::Stowage;
            self.handle.record_progress(uid, PodProgress::Pending { scheduler, gated, placing });
        } else if previous == Some(PodState::Pending) {
            self.pod_stopped_pending(uid, node.as_ref());
        }
        if pod.is_terminal() {
            self.evictor.victim_left(uid, self.handle);
        } else if let Some(deadline) = pod.metadata.deletion_timestamp {
            self.evictor.victim_is_terminating(uid, deadline, self.handle);
        }

        let list = self.informer.list_state(ObjectKind::Pod);
        self.pods.notify_core(&pod, unreadable.as_ref(), previous.is_none(), list, self.handle);
        if let Some(node) = &node {
            let (key, is_live) = (pod.metadata.key(), !pod.is_terminal());
            if previous != Some(PodState::Bound) && is_live && !was_placed_here {
                self.binder.unexpected_pod_bound(node, &key, self.handle);
            }
            let needs_failed_mark = PodMarks::needs_failed_mark(&pod, self.handle);
            self.locks.bound_pod_updated(node, &pod, needs_failed_mark, self.handle);
            let unreadable = (unreadable.is_some() && is_live).then_some(key);
            self.nodes.set_unreadable_pod(node, uid, unreadable, self.binder, self.handle);
        }
        self.group_status.pod_updated(&pod, self.handle);
        if is_pending {
            self.pod_status.pod_updated(uid, self.handle);
        }
        self.reservation_status.pod_updated(&pod, self.handle);
        self.marks.pod_updated(&pod, self.handle);
        self.deletion_costs.pod_updated(&pod, self.handle);
        self.pods.store(pod, list, self.handle);
    }

    fn pod_deleted(&mut self, uid: &Name) {
        if self.pods.state(uid) == Some(PodState::Pending) {
            self.pod_stopped_pending(uid, None);
        }
        self.evictor.victim_left(uid, self.handle);
        let Some((key, node)) = self.pods.remove(uid) else { return };
        self.marks.pod_deleted(uid);
        self.reservation_status.pod_deleted(uid, self.handle);
        self.deletion_costs.pod_deleted(uid, self.handle);
        self.group_status.pod_deleted(uid, self.handle);
        if let Some(node) = &node {
            self.locks.pod_finished_admission(node, uid, &key, self.handle);
            self.nodes.set_unreadable_pod(node, uid, None, self.binder, self.handle);
        }
        self.handle.notify_core(Event::PodGone(uid.clone()));
    }

    /// Stops working for a pod that was pending, and is now bound, finished or deleted.
    fn pod_stopped_pending(&mut self, uid: &Name, bound_to: Option<&Name>) {
        self.binder.finish(uid, bound_to, self.pods, self.locks, self.evictor, self.handle);
        self.pod_status.remove(uid, self.handle);
        self.handle.record_progress(uid, PodProgress::NoLongerPending);
    }
}

/// Why the object in the event cannot be used.
fn problem_in(event: &Event) -> Option<Name> {
    match event {
        Event::Gang(_, spec) => spec.as_ref()?.problem.clone(),
        Event::Network(_, network) => network.as_ref()?.problem.clone(),
        Event::Dra(change) => match &**change {
            DraChange::Class(_, class) => class.as_ref()?.problem.clone(),
            DraChange::Slice(_, slice) => slice.as_ref()?.problem.clone(),
            DraChange::Claim(..) | DraChange::TaintRule(..) => None,
        },
        _ => None,
    }
}
