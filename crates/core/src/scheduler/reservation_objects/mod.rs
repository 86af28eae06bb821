//! Holds the capacity that Reservation objects ask for.
//!
//! Each has a placeholder in the table of pods, and through that an entry in the table of reservations.
//! The entry holds only the *remainder*: what the owners that run in it have not taken.
//!
//! ```text
//! Pending ⇄ Available ──▶ Succeeded
//!    └──────────┴───────▶ Expired
//! ```
//!
//! It is pending again if it is displaced, or its card or node fails, and it finds no other place.

pub(super) mod owners;
mod placing;
mod remainder;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::context::Context;
use super::pods::{SchedulingState, TrackedPod};
use super::state::State;
use super::{Action, ReservationPhase};
use crate::holder::{Holder, HolderState, PodId};
use crate::ledger::Revision;
use crate::model::{Moment, Name, ObjectKey, ReservationObject, ReservationRef};
use crate::plan::size;
use crate::primitives::{between, millis};
use crate::queue::{ClusterEvent, EntryId};
use crate::reservations::{NewReservation, Purpose};

/// How many are looked at in one step.
const MOST_PER_STEP: usize = 64;
/// A reason costs a look at every node.
const TIME_BETWEEN_REASONS: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct ReservationObjects {
    all: BTreeMap<Name, Tracked>,
    /// By the name of the node that they are on, or were last on.
    by_node: HashMap<Name, BTreeSet<Name>>,
    by_expiry: BTreeSet<(Moment, Name)>,
    pending: BTreeSet<Name>,
    outdated: BTreeSet<Name>,
    /// The ledger's revision and the queue's count of events at the last update.
    as_of: (Revision, u64),
    /// The pending one that was tried last. The next step goes on from there.
    tried_last: Name,
    reports: Vec<Action>,
}

struct Tracked {
    object: Box<ReservationObject>,
    placeholder: PodId,
    expires_at: Option<Moment>,
    /// The node that it is on, or was last on.
    node: Option<Name>,
    /// All that it sets aside, the owners' part included.
    whole: Option<Holder>,
    /// The owners that run in it, in order of id.
    owners: Vec<PodId>,
    phase: Option<ReservationPhase>,
    next_reason: Moment,
}

impl ReservationObjects {
    pub fn next_expiry(&self) -> Option<Moment> {
        self.by_expiry.first().map(|(at, _)| *at)
    }

    pub fn take_reports(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.reports)
    }

    pub fn is_any_available(&self) -> bool {
        !self.by_node.is_empty()
    }

    pub fn has_any_for(&self, pod: &TrackedPod) -> bool {
        self.all.values().any(|own| own.whole.is_some() && owners::may_use(pod, &own.object))
    }

    /// Whether the pod could own a Reservation that identical pods do not, and so must be tried on its own.
    pub fn singles_out(&self, pod: &TrackedPod) -> bool {
        self.all.values().any(|own| owners::is_singled_out(pod, &own.object))
    }

    fn insert(&mut self, name: &Name, tracked: Tracked) {
        if !tracked.has_ended() {
            if let Some(node) = &tracked.node {
                self.by_node.entry(node.clone()).or_default().insert(name.clone());
            }
            self.by_expiry.extend(tracked.expires_at.map(|at| (at, name.clone())));
            self.pending.extend(tracked.whole.is_none().then(|| name.clone()));
        }
        self.all.insert(name.clone(), tracked);
    }

    fn remove(&mut self, name: &Name) -> Option<Tracked> {
        let tracked = self.all.remove(name)?;
        if let Some(node) = &tracked.node
            && self.by_node.get_mut(node).is_some_and(|on| on.remove(name) && on.is_empty())
        {
            self.by_node.remove(node);
        }
        tracked.expires_at.inspect(|at| _ = self.by_expiry.remove(&(*at, name.clone())));
        self.pending.remove(name);
        self.outdated.remove(name);
        Some(tracked)
    }
}

/// Records a Reservation, or that it is gone.
pub(super) fn set(
    state: &mut State,
    name: Name,
    object: Option<Box<ReservationObject>>,
    now: Moment,
) {
    let mut known = state.reservation_objects.remove(&name);
    if let Some(mut replaced) =
        known.take_if(|own| object.as_ref().is_none_or(|new| new.uid != own.object.uid))
    {
        replaced.release(state);
        state.ledger.retire(state.pods[replaced.placeholder].holder);
        state.pods.remove(replaced.placeholder);
    }
    let Some(object) = object else { return };
    if known.as_ref().is_none_or(|own| own.object.owners != object.owners) {
        owners::separate_singled_out(state, &object);
    }
    let template = object.template.clone();
    state.ledger.index_selectors_of(&template.inter_pod);
    let class =
        state.classes.intern(template.shape, template.inter_pod, Vec::new(), template.attributes);
    let mut tracked = known.unwrap_or_else(|| {
        let (uid, key) = (format!("reservation {name}").into(), ObjectKey::new("", name.clone()));
        let placeholder = state.pods.add(uid, key, class.clone(), state.ledger.new_holder_id());
        state.pods[placeholder].state = SchedulingState::Placeholder;
        state.pods[placeholder].created_at = template.created_at.unwrap_or(state.wall_time(now));
        let (expires_at, whole, owners, phase) = Default::default();
        Tracked {
            object: object.clone(),
            placeholder,
            expires_at,
            node: object.node.clone(),
            whole,
            owners,
            phase,
            next_reason: now,
        }
    });
    if std::mem::replace(&mut state.pods[tracked.placeholder].class, class.clone()) != class {
        tracked.release(state);
    }
    // Until this scheduler has decided anything about it, the status is all that it knows.
    if tracked.phase.is_none() || !object.is_ours {
        if tracked.node != object.node {
            tracked.release(state);
        }
        tracked.node.clone_from(&object.node);
    }
    let created_at = state.pods[tracked.placeholder].created_at;
    let end_of_life = object.lifetime.map(|time| created_at.saturating_add(millis(time)));
    tracked.expires_at =
        end_of_life.into_iter().chain(object.expires_at).min().map(|at| between(state.epoch, at));
    if (
        &tracked.object.labels,
        &tracked.object.owners,
        &tracked.object.taints,
        tracked.object.unschedulable,
    ) != (&object.labels, &object.owners, &object.taints, object.unschedulable)
    {
        state.queue.notify(ClusterEvent::CapacityFreed);
    }
    tracked.object = object;
    state.reservation_objects.insert(&name, tracked);
    state.reservation_objects.outdated.insert(name);
}

/// Whether [`update`] has anything to look at.
pub(super) fn has_work(state: &State) -> bool {
    let objects = &state.reservation_objects;
    !(objects.outdated.is_empty() && objects.reports.is_empty()) || affected(state).next().is_some()
}

/// Those that the changes since the last update bear on.
fn affected(state: &State) -> impl Iterator<Item = &Name> {
    let (objects, ledger) = (&state.reservation_objects, &state.ledger);
    let nodes = (!objects.by_node.is_empty()).then(|| ledger.journal.since(objects.as_of.0));
    let on_nodes = nodes
        .into_iter()
        .flatten()
        .filter_map(|node| objects.by_node.get(&ledger.node(node).object.name));
    on_nodes
        .chain((objects.as_of.1 != state.queue.events_seen()).then_some(&objects.pending))
        .flatten()
}

/// Brings them up to date. Call it before any pod is tried, so that nobody else gets what an owner has freed.
pub(super) fn update(context: &mut Context<'_>) {
    let state = &mut *context.state;
    if state.reservation_objects.all.is_empty() {
        return;
    }
    state.ledger.update_quotas();
    let objects = &state.reservation_objects;
    let expired =
        objects.by_expiry.iter().take_while(|(at, _)| *at <= context.now).map(|(_, name)| name);
    let due = BTreeSet::from_iter(affected(state).chain(expired).cloned());
    state.reservation_objects.outdated.extend(due);
    let first_in_queue = state.queue.peek().map(|(_, priority)| priority);
    let objects = &state.reservation_objects;
    let (placed, mut unplaced): (Vec<_>, Vec<_>) =
        objects.outdated.iter().partition(|name| objects.all[*name].node.is_some());
    unplaced.sort_by_key(|name| **name <= objects.tried_last);
    let has_turn = |name: &&Name| {
        Some(objects.all[*name].object.template.attributes.priority) >= first_in_queue
    };
    let names = Vec::from_iter(
        placed
            .into_iter()
            .chain(unplaced.into_iter().filter(has_turn).take(MOST_PER_STEP))
            .cloned(),
    );
    let events_seen = state.queue.events_seen();
    names.iter().for_each(|name| refresh(context, name));
    context.state.reservation_objects.tried_last = names.last().cloned().unwrap_or_default();
    context.state.reservation_objects.as_of = (context.state.ledger.journal.now(), events_seen);
}

/// Holds again those whose status names a node.
pub(super) fn restore(context: &mut Context<'_>) {
    context.state.ledger.update_quotas();
    let state = &*context.state;
    let objects = &state.reservation_objects;
    let mut recorded = Vec::from_iter(objects.by_node.values().flatten().cloned());
    // A status names no cards. Those that are tied to their owners' cards choose first, and then the largest.
    recorded.sort_by_cached_key(|name| {
        let own = &objects.all[name];
        (
            own.running_owners(state).is_empty(),
            Reverse(size(&state.pods[own.placeholder].class.shape)),
            name.clone(),
        )
    });
    recorded.iter().for_each(|name| refresh(context, name));
}

/// Brings one up to date with its node and its owners.
pub(super) fn refresh(context: &mut Context<'_>, name: &Name) {
    let Some(mut tracked) = context.state.reservation_objects.remove(name) else { return };
    if !tracked.has_ended()
        && let Some(phase) =
            tracked.advance(context).filter(|phase| Some(phase) != tracked.phase.as_ref())
    {
        let own = ReservationRef { name: name.clone(), uid: tracked.object.uid.clone() };
        let report = tracked.object.is_ours.then(|| Action::ReportReservation(own, phase.clone()));
        context.state.reservation_objects.reports.extend(report);
        tracked.phase = Some(phase);
    }
    context.state.reservation_objects.insert(name, tracked);
}

impl Tracked {
    fn has_ended(&self) -> bool {
        matches!(self.phase, Some(ReservationPhase::Succeeded(_) | ReservationPhase::Expired))
    }

    /// Returns its phase, or `None` if there is nothing new to say.
    fn advance(&mut self, context: &mut Context<'_>) -> Option<ReservationPhase> {
        let state = &mut *context.state;
        let owners = self.running_owners(state);
        let is_used_up = self.object.is_used_once
            && owners.iter().any(|pod| state.pods[*pod].state == SchedulingState::Bound);
        let is_gone = |node: &Name| {
            state.ledger.find_node(node).is_none_or(|id| !state.ledger.node(id).exists)
        };
        if is_used_up {
            self.release(state);
            return self.node.clone().map(ReservationPhase::Succeeded);
        } else if self.expires_at.is_some_and(|at| at <= context.now)
            || self.node.as_ref().is_some_and(is_gone)
        {
            self.release(state);
            return Some(ReservationPhase::Expired);
        }
        let held = state
            .reservations
            .holder_of(self.placeholder)
            .and_then(|(id, _)| state.ledger.holder(id));
        let is_usable = |whole: &Holder| {
            let node = &state.ledger.node(whole.node).object;
            let cards = || node.cards();
            whole.class.shape.may_run_on(node)
                && whole
                    .grants
                    .iter()
                    .all(|own| cards().any(|card| card.id == own.card && card.outage.is_none()))
        };
        // What an owner has freed may be promised to a preemptor, so it is not simply taken back.
        let keeps_place = held.is_some()
            && self.whole.as_ref().is_some_and(is_usable)
            && self.owners.iter().all(|pod| owners.contains(pod));
        if keeps_place && self.owners == owners {
            return None;
        }
        let whole =
            if keeps_place { self.whole.clone() } else { placing::find(context, self, &owners) };
        self.release(context.state);
        let Some(whole) = whole else {
            self.node.take_if(|_| owners.is_empty() && self.object.is_ours);
            let is_new = !matches!(self.phase, Some(ReservationPhase::Pending(_)));
            (is_new || context.now >= self.next_reason).then_some(())?;
            self.next_reason = context.now + TIME_BETWEEN_REASONS;
            return Some(ReservationPhase::Pending(Arc::new(
                placing::why_not(context, self).into(),
            )));
        };
        self.hold(context, whole, owners);
        self.node.clone().map(ReservationPhase::Available)
    }

    fn running_owners(&self, state: &State) -> Vec<PodId> {
        let node = self.node.as_ref().and_then(|node| state.ledger.find_node(node));
        let holders = node.into_iter().flat_map(|node| state.ledger.holders_on(node));
        let pods = holders
            .filter(|(_, own)| own.state() != HolderState::Reserved)
            .map(|(_, own)| own.owner.pod());
        let is_inside = |pod: &PodId| {
            state.pods[*pod]
                .reservation_object
                .as_ref()
                .is_some_and(|own| own.uid == self.object.uid)
                && owners::could_have_owned(&state.pods[*pod], &self.object)
        };
        Vec::from_iter(pods.filter(is_inside).collect::<BTreeSet<_>>())
    }

    fn hold(&mut self, context: &mut Context<'_>, whole: Holder, owners: Vec<PodId>) {
        let state = &mut *context.state;
        let inside = Vec::from_iter(
            owners.iter().filter_map(|pod| state.ledger.holder(state.pods[*pod].holder)),
        );
        let left = remainder::of(&whole, &inside, &state.ledger, &mut state.classes);
        let new = NewReservation {
            purpose: Purpose::Preempt,
            since: context.now,
            entry: EntryId::default(),
            last_arrival: 0,
            extra_wait: Duration::ZERO,
            holders: vec![left],
            awaited: Vec::new(),
        };
        state.reservations.add(&mut state.ledger, new);
        let priority = Some(whole.class.attributes.priority);
        // Otherwise a tiny Reservation would protect a pod of any size.
        let is_covered =
            |pod: &&PodId| size(&state.pods[**pod].class.shape) <= size(&whole.class.shape);
        owners
            .iter()
            .filter(is_covered)
            .for_each(|pod| state.reservations.set_priority_around(*pod, priority));
        // To its owners, it is capacity that has come free.
        state.queue.notify(ClusterEvent::CapacityFreed);
        self.node = Some(state.ledger.node(whole.node).object.name.clone());
        (self.whole, self.owners) = (Some(whole), owners);
    }

    fn release(&mut self, state: &mut State) {
        self.whole = None;
        self.owners.drain(..).for_each(|pod| state.reservations.set_priority_around(pod, None));
        state.reservations.id_of(self.placeholder).inspect(|id| state.release_reservation(*id));
    }
}
