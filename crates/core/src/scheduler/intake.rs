//! Records events. Nothing is decided here, so a standby can follow the cluster at little cost.

use std::sync::Arc;
use std::time::Duration;

use super::claim_intake::ClaimIntake;
use super::claims::{self, Resolved};
use super::pods::SchedulingState;
use super::state::State;
use super::timers::{Timer, Timers};
use super::{Event, member_settings, replacements, reservation_objects};
use crate::gangs::{Gang, Origin};
use crate::holder::{EquivalenceClass, Holder, HolderState, PodId};
use crate::intern::Interned;
use crate::ledger::put;
use crate::model::{
    Bound, GangSpec, Membership, Moment, Name, Node, Pod, PodClaims, PodState,
    SchedulingAttributes, Supply,
};
use crate::packing::Packing;
use crate::preemption::VictimRecords;
use crate::primitives::between;
use crate::queue::ClusterEvent;
use crate::reason::Cause;
use crate::reservations::Purpose;
use crate::usage::{cards_asked, team_of};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A gang member gives up its place when its bind has been refused this often.
const MOST_REFUSALS_IN_A_GANG: u32 = 6;
/// How long a pod whose eviction was refused is not chosen as a victim.
const EVICTION_BACKOFF: Duration = Duration::from_secs(30);

pub(super) struct Intake<'a> {
    pub state: &'a mut State,
    pub packing: &'a mut Packing,
    pub records: &'a mut VictimRecords,
    pub timers: &'a mut Timers,
    pub now: Moment,
}

impl Intake<'_> {
    pub fn handle(&mut self, event: Event) {
        use ClusterEvent::{ConfigurationChanged, StorageChanged, VictimsChanged};
        let node = match &event {
            Event::Node(Node { name, .. }) | Event::NodeGone(name) | Event::Layout(name, _) => {
                Some(name.clone())
            }
            _ => None,
        };
        let ledger = &mut self.state.ledger;
        let (changed, effect) = match event {
            Event::Pod(pod) => return self.pod_changed(*pod),
            Event::PodGone(uid) => return self.pod_gone(&uid),
            Event::BindRefused { uid, message } => return self.bind_refused(&uid, message),
            Event::EvictionRefused(uid) => return self.eviction_refused(&uid),
            Event::Reservation(name, object) => {
                return reservation_objects::set(self.state, name, object, self.now);
            }
            Event::Activity(node, cards) => {
                let known = cards
                    .into_iter()
                    .filter_map(|own| Some((self.state.pods.find(&own.pod)?, own)));
                let (known, now) = (known.collect(), self.state.wall_time(self.now));
                return self.state.usage.note_activity(node, known, now);
            }
            Event::Usage(record) => {
                let now = self.state.wall_time(self.now);
                return self.state.usage.restore(*record, now);
            }
            Event::Dra(change) => {
                return self
                    .claims()
                    .handle(*change)
                    .into_iter()
                    .for_each(|pod| self.release_ended(pod));
            }
            Event::Gang(key, spec) => {
                for gang in self.state.gangs.set_object(&key, spec.map(|spec| *spec)) {
                    member_settings::gang_changed(self.state, &gang);
                }
                return;
            }
            Event::PriorityClass(name, class) => {
                if put(&mut self.state.priority_classes, name.clone(), class) {
                    member_settings::priority_class_changed(self.state, &name);
                }
                return;
            }
            Event::Network(id, network) => {
                (ledger.networks.set_network(id, network), ConfigurationChanged)
            }
            Event::Switch(name, switch) => (ledger.set_switch(name, switch), ConfigurationChanged),
            Event::Node(node) => (ledger.set_node(node), ConfigurationChanged),
            Event::NodeGone(name) => {
                ledger.remove_node(&name);
                (true, ConfigurationChanged)
            }
            Event::Layout(name, layout) => (ledger.set_layout(name, layout), ConfigurationChanged),
            Event::Namespace(name, labels) => {
                (put(&mut ledger.label_index.namespaces, name, labels), ConfigurationChanged)
            }
            Event::Storage(change) => (ledger.storage.apply(change), StorageChanged),
            Event::Quota(id, quota) => {
                (ledger.accounts.set_quota(id, quota.map(|quota| *quota)), ConfigurationChanged)
            }
            Event::NamespaceCap(key, cap) => {
                (ledger.accounts.set_cap(key, cap), ConfigurationChanged)
            }
            Event::Budget(key, budget) => (self.records.set_budget(key, budget), VictimsChanged),
        };
        if changed {
            self.state.queue.notify(effect);
            if let Some(name) = node {
                self.packing.note_change();
                let State { ledger, failures, .. } = &mut *self.state;
                ledger.find_node(&name).inspect(|id| failures.node_changed(ledger, *id, self.now));
            }
        }
    }

    /// Deals the arrival numbers of these bound pods out again, in the given order.
    pub fn order_by_age<'u>(&mut self, uids: impl Iterator<Item = &'u Name>) {
        let State { pods, ledger, .. } = &mut *self.state;
        let known = uids.filter_map(|uid| pods.find(uid));
        let bound: Vec<PodId> =
            known.filter(|id| pods[*id].state == SchedulingState::Bound).collect();
        let mut arrivals: Vec<u64> = bound.iter().map(|id| pods[*id].arrival).collect();
        arrivals.sort_unstable();
        for (id, arrival) in bound.into_iter().zip(arrivals) {
            pods[id].arrival = arrival;
            ledger.edit(pods[id].holder, |holder| holder.arrival = arrival);
        }
    }

    /// Frees what a pod holds that has ended, and whose claims have kept it in the ledger.
    pub fn release_ended(&mut self, id: PodId) {
        match self.state.pods.get(id).map(|pod| &pod.state) {
            Some(SchedulingState::Gone) => self.forget(id),
            Some(SchedulingState::Succeeded) => self.release(id),
            _ => {}
        }
    }

    fn claims(&mut self) -> ClaimIntake<'_> {
        ClaimIntake { state: self.state, packing: self.packing }
    }

    /// Takes the pod's place away. Those of its claims that are still allocated keep their devices.
    fn release(&mut self, id: PodId) {
        self.state.release(id);
        self.update_pins(id);
    }

    fn update_pins(&mut self, id: PodId) {
        claims::named_by(&self.state.pods[id])
            .iter()
            .for_each(|key| claims::update_pin(self.state, key));
    }

    fn keep_until_released(&mut self, id: PodId) -> bool {
        ClaimIntake { state: self.state, packing: self.packing }.keep_until_released(
            id,
            self.timers,
            self.now,
        )
    }

    fn pod_changed(&mut self, pod: Pod) {
        use SchedulingState::{Binding, Blocked, Gone, Succeeded};
        let Pod {
            uid,
            key,
            shape,
            inter_pod,
            mounts,
            claims: named_claims,
            attributes,
            gang_spec,
            membership,
            workload,
            controller,
            created_at,
            state: reported,
        } = pod;
        let known = self.state.pods.find(&uid);
        let membership = membership.map(|own| *own).unwrap_or_default();
        let own_attributes = attributes.gang.is_some().then(|| attributes.clone());
        let mut attributes = member_settings::under_gang(self.state, attributes, &membership);
        // Labels can be edited, so a pod keeps the quota and the protection that it was placed with.
        let placed = known
            .map(|id| &self.state.pods[id])
            .filter(|pod| matches!(pod.state, Binding | SchedulingState::Bound));
        if let Some(placed) = placed {
            member_settings::keep_as_placed(&mut attributes, &placed.class.attributes);
        }
        let was_placed = placed.is_some();
        self.state.ledger.index_selectors_of(&inter_pod);
        let class = self.state.classes.intern(shape, inter_pod, mounts, attributes);
        let id = known.unwrap_or_else(|| {
            self.packing.observe(&class.shape);
            let id =
                self.state.pods.add(uid, key, class.clone(), self.state.ledger.new_holder_id());
            let now = self.state.wall_time(self.now);
            self.state.pods[id].created_at = created_at.map_or(now, |at| at.min(now));
            self.join_gang(id);
            id
        });
        (self.state.pods[id].workload, self.state.pods[id].controller) = (workload, controller);
        match (reported, &self.state.pods[id].state) {
            (_, Gone) => return,
            (PodState::Bound(bound), _) => {
                self.claims().set_named(id, named_claims);
                self.pod_bound(id, class, bound);
                self.update_pins(id);
            }
            (PodState::Succeeded, known) => {
                let was_running = *known != Succeeded && self.state.holder_of(id).is_some();
                self.note_run_time(id);
                if !self.keep_until_released(id) {
                    self.release(id);
                }
                self.set_state(id, class.clone(), Succeeded);
                if let Some(gang) = &class.attributes.gang {
                    self.state.gangs.note_success(
                        gang,
                        (id, class.attributes.controller.as_ref()),
                        was_running,
                    );
                    self.state.activate_gang(gang);
                }
            }
            // The watch is behind us, or the bind is still on its way.
            (_, Binding | SchedulingState::Bound | Succeeded) => {}
            (PodState::Pending { nominated, reserved }, _) => {
                self.claims().set_named(id, named_claims);
                self.pod_pending(id, class);
                let nominated = nominated.map(|node| (Purpose::Preempt, node));
                let recorded = nominated.or(reserved.map(|node| (Purpose::AwaitEnd, node)));
                if self.state.pods[id].recorded != recorded {
                    self.state.pods[id].recorded = recorded;
                    self.state.pods.note_reservation_changed(id);
                }
            }
            (PodState::Blocked(blocker), _) => {
                self.release_and_set(id, class, Blocked(blocker));
                self.state.pods.note_reason_changed(id);
            }
        }
        let own_attributes =
            own_attributes.filter(|own| own.gang == self.state.pods[id].class.attributes.gang);
        if let Some(own) = own_attributes {
            self.member_changed((id, was_placed), own, membership, gang_spec);
        }
    }

    fn pod_pending(&mut self, id: PodId, class: Interned<EquivalenceClass>) {
        use SchedulingState::{BackingOff, Blocked, Changing, Queued};
        let Resolved { class, claims } =
            match claims::resolve_pending(self.state, id, class.clone()) {
                Ok(resolved) => resolved,
                Err(blocker) => {
                    self.release_and_set(id, class, Blocked(blocker));
                    return self.state.pods.note_reason_changed(id);
                }
            };
        let pod = &self.state.pods[id];
        if !(matches!(pod.state, Queued(_) | BackingOff(_))
            && (&pod.class, &pod.claims) == (&class, &claims))
        {
            self.claims().observe(id, &class);
            self.release_and_set(id, class, Changing);
            self.state.pods[id].claims = claims;
            self.state.enqueue(id);
            if replacements::hand_over(self.state, id, self.now) {
                self.records.note_moved(id, self.now);
            }
        }
    }

    fn member_changed(
        &mut self,
        (id, was_placed): (PodId, bool),
        own_attributes: SchedulingAttributes,
        membership: Membership,
        spec: Option<Box<GangSpec>>,
    ) {
        let gangs = &mut self.state.gangs;
        let Some(key) = own_attributes.gang.clone() else { return };
        let is_news = gangs.set_member(&key, id, membership);
        let origin = gangs.get(&key).map(Gang::origin).unwrap_or_default();
        if let Some(member) = gangs.member_mut(&key, id) {
            if !was_placed {
                (member.own_attributes, member.applied) = (own_attributes, origin);
            } else if member.own_attributes.gang.is_none() {
                // It has joined this gang while it runs, which changes nothing for it.
                member.own_attributes = self.state.pods[id].class.attributes.clone();
                member.applied = Origin::Object;
            }
        }
        if spec.is_some_and(|spec| gangs.declare(&key, id, *spec)) {
            member_settings::gang_changed(self.state, &key);
        } else if is_news {
            self.state.activate_gang(&key);
        }
    }

    fn pod_bound(&mut self, id: PodId, class: Interned<EquivalenceClass>, bound: Bound) {
        let Resolved { class, claims } = claims::resolve_bound(self.state, id, class);
        self.claims().observe(id, &class);
        let state = &mut *self.state;
        let node = state.ledger.node_id_for(&bound.node);
        let replacement = bound.replacement.map(|shape| state.classes.with_shape(&class, *shape));
        let pod = &mut state.pods[id];
        if pod.state == SchedulingState::Binding {
            pod.placed_as = Some(pod.class.shape.clone());
        }
        if let Some(shape) = bound.as_new {
            pod.placed_as = Some(state.classes.with_shape(&class, *shape).shape.clone());
        }
        if pod.state != SchedulingState::Bound {
            pod.reservation_object = bound.reservation;
        }
        pod.status = bound.status;
        if pod.status.has_card_fault != pod.card_fault.is_some() {
            state.failures.check_soon(node);
        }
        let (holder_id, was_bound) = (pod.holder, pod.state == SchedulingState::Bound);
        let before = state.ledger.holder(holder_id);
        // Our own decision stands if the pod shows it. A record that was seen once stands whatever
        // follows, because the pod's owner can edit it.
        let known = before.filter(|held| {
            let same_cards =
                || held.grants.iter().map(|g| &g.card).eq(bound.grants.iter().map(|g| &g.card));
            held.node == node && (was_bound || (same_cards() && held.cpus == bound.cpus))
        });
        let now = state.wall_time(self.now);
        let holder = Holder {
            started_at: before
                .and_then(|held| held.started_at)
                .or(Some(bound.started_at.map_or(now, |at| at.min(now)))),
            replacement,
            class: class.clone(),
            node,
            claims,
            // The watch may not show our own eviction yet.
            stuck_at: bound.stuck_at.or(before.and_then(|held| held.stuck_at)),
            is_abandoned: before.is_some_and(|held| held.is_abandoned),
            verified: known.is_some_and(|held| held.verified),
            initialised: bound.initialised,
            ends_by: bound.ends_by.or(known.and_then(|held| held.ends_by)),
            charged: known.map(|held| held.charged.clone()).unwrap_or_default(),
            grants: known.map_or(bound.grants, |held| held.grants.clone()),
            cpus: known.map_or(bound.cpus, |held| held.cpus.clone()),
            ..state.pods.unplaced_holder(id, self.now)
        };
        if self.records.set_readiness(&holder, bound.status.readiness) {
            state.queue.notify(ClusterEvent::VictimsChanged);
        }
        if before == Some(&holder) {
            state.pods[id].state = SchedulingState::Bound;
            return;
        }
        let holds_the_same = known.is_some_and(|held| holds_the_same(held, &holder));
        let starts = before.is_none() && holder.state() == HolderState::Active;
        let is_deleted = was_bound && before.is_some_and(|held| held.state() < holder.state());
        // The holder goes in first, so that the node's id stays in use while the old state is undone.
        let replaced = state.ledger.replace(holder_id, Some(holder));
        self.set_state(id, class.clone(), SchedulingState::Bound);
        let state = &mut *self.state;
        state.pods[id].told = None;
        if let Some(gang) = class.attributes.gang.as_ref().filter(|_| starts) {
            let others = state.ledger.active_members(gang).len().saturating_sub(1);
            state.gangs.note_start(gang, class.attributes.controller.as_ref(), others);
        }
        if !holds_the_same {
            state.queue.notify(ClusterEvent::AssignedPodAdded);
            replaced.inspect(|replaced| state.note_freed(replaced));
        }
        if is_deleted {
            replacements::keep_for_service(state, id, self.now);
        }
    }

    fn pod_gone(&mut self, uid: &str) {
        let Some(id) = self.state.pods.find(uid) else { return };
        self.note_run_time(id);
        if self.state.holder_of(id).is_some_and(|held| held.state() == HolderState::Active) {
            replacements::keep_for_service(self.state, id, self.now);
        }
        match self.keep_until_released(id) {
            true => self.state.pods[id].state = SchedulingState::Gone,
            false => self.forget(id),
        }
    }

    /// Learns from a pod that is ending how long jobs like it take. A gang is one job, which ends with
    /// the first of its members that has cards.
    fn note_run_time(&mut self, id: PodId) {
        let (state, pod) = (&*self.state, &self.state.pods[id]);
        let started_at = state.holder_of(id).and_then(|held| held.started_at);
        let Some(started_at) =
            started_at.filter(|_| pod.state == SchedulingState::Bound && !pod.was_evicted)
        else {
            return;
        };
        let members = pod.class.attributes.gang.as_ref().map_or(Some(1), |key| {
            let gang = state.gangs.get(key)?;
            let present = gang.members().len() - gang.succeeded();
            (present >= gang.minimum()).then_some(present)
        });
        let cards = cards_asked(&pod.class.shape)
            .saturating_mul(members.unwrap_or(0).try_into().unwrap_or(0));
        if cards > 0 {
            let (team, ran_for) = (
                team_of(&state.ledger, &pod.class).clone(),
                between(started_at, state.wall_time(self.now)),
            );
            self.state.usage.run_times.note(&team, cards, ran_for);
        }
    }

    fn forget(&mut self, id: PodId) {
        self.release(id);
        self.state.dequeue(id);
        self.claims().set_named(id, PodClaims::default());
        self.leave_gang(id);
        self.records.forget(id);
        self.state.ledger.retire(self.state.pods[id].holder);
        self.state.pods.remove(id);
    }

    /// Gives the pod a state in which it holds nothing.
    fn release_and_set(
        &mut self,
        id: PodId,
        class: Interned<EquivalenceClass>,
        state: SchedulingState,
    ) {
        self.state.release(id);
        self.set_state(id, class, state);
    }

    fn set_state(&mut self, id: PodId, class: Interned<EquivalenceClass>, state: SchedulingState) {
        self.state.dequeue(id);
        let changes_gang = self.state.pods[id].class.attributes.gang != class.attributes.gang;
        if changes_gang {
            self.leave_gang(id);
        }
        let pod = &mut self.state.pods[id];
        (pod.class, pod.state) = (class, state);
        if changes_gang {
            self.join_gang(id);
        }
    }

    fn join_gang(&mut self, id: PodId) {
        if let Some(gang) = self.state.pods[id].class.attributes.gang.clone() {
            self.state.gangs.add_pod(&gang, id);
            self.state.activate_gang(&gang);
        }
    }

    fn leave_gang(&mut self, id: PodId) {
        if let Some(gang) = self.state.pods[id].class.attributes.gang.clone() {
            self.state.gangs.remove_pod(&gang, id);
            self.state.activate_gang(&gang);
        }
    }

    fn bind_refused(&mut self, uid: &str, message: Name) {
        let State { pods, ledger, gangs, .. } = &mut *self.state;
        let Some(id) = pods.find(uid).filter(|id| pods[*id].state == SchedulingState::Binding)
        else {
            return;
        };
        let pod = &mut pods[id];
        let Some(Holder { node, volumes, .. }) = ledger.holder(pod.holder).cloned() else { return };
        // A provisioner that has no space for one node may well have it for another.
        for binding in &volumes {
            if let Supply::Provision(selected) = &binding.supply {
                ledger.storage.note_refusal(&binding.claim, selected);
            }
        }
        ledger.edit(pod.holder, |holder| {
            holder.volumes.retain(|own| matches!(own.supply, Supply::Existing(_)))
        });

        let backoff =
            FIRST_BACKOFF.saturating_mul(1 << pod.refused_binds.min(16)).min(LONGEST_BACKOFF);
        self.timers.add(backoff, Timer::BindBackoff(id));
        pod.refused_binds = pod.refused_binds.saturating_add(1);
        let node = ledger.node(node).object.name.clone();
        pod.state =
            SchedulingState::BackingOff(Arc::new(Cause::BindRefused { node, message }.into()));
        let gang = pod.class.attributes.gang.as_ref().and_then(|key| gangs.get(key));
        // A gang's claims are rolled back together, so none of its members may come back alone.
        let keeps_place = pod.refused_binds < MOST_REFUSALS_IN_A_GANG
            && gang.is_some_and(|gang| gang.members().all(|(own, _)| pods[own].claims.is_empty()));
        pods.note_reason_changed(id);
        if !keeps_place {
            self.state.release(id);
            self.claims().refresh(id);
        }
    }

    fn eviction_refused(&mut self, uid: &str) {
        let Some(id) = self.state.pods.find(uid).filter(|id| !self.state.pods[*id].has_ended())
        else {
            return;
        };
        if let Some(holder) =
            self.state.holder_of(id).filter(|held| held.state() == HolderState::Terminating)
        {
            self.records.adjust_budgets(holder, 1);
        }
        self.state.ledger.edit(self.state.pods[id].holder, |holder| holder.stuck_at = None);
        self.state.pods[id].was_evicted = false;
        self.records.start_backoff(id);
        self.timers.add(EVICTION_BACKOFF, Timer::EvictionBackoff(id));
        self.state.queue.notify(ClusterEvent::VictimsChanged);
    }
}

/// Whether no waiting pod could tell the two apart.
fn holds_the_same(before: &Holder, after: &Holder) -> bool {
    let (old, new) = (&before.class, &after.class);
    (&old.shape.requests, &old.inter_pod.labels, &old.attributes)
        == (&new.shape.requests, &new.inter_pod.labels, &new.attributes)
        && before.stuck_at == after.stuck_at
        && before.claims.iter().all(|own| {
            own.allocation.results.is_empty()
                || after.claims.iter().any(|it| it.allocation.takes_the_same_as(&own.allocation))
        })
        && (before.initialised == after.initialised || !new.shape.has_init_devices())
        && before.volumes.is_empty()
}
