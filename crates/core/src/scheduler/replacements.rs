//! Keeps a place for a pod that does not exist yet: the replacement of one that is moved, or of a
//! service's pod that is deleted.
//!
//! A *placeholder* stands for it in the table of pods, and has the reservation. The next new pod of the
//! same workload takes that over and is tried first. If none comes, the place is given up.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

use super::pods::{Pods, SchedulingState};
use super::state::State;
use crate::holder::{Holder, HolderId, HolderState, NodeId, Owner, PodId};
use crate::ledger::Requested;
use crate::model::{Moment, Name};
use crate::queue::{EntryId, Tier};
use crate::reservations::{NewReservation, Purpose};
use crate::search::fit::fits;

/// How long a place is kept beyond the old pod's grace period. A StatefulSet creates the replacement
/// only once that pod is gone, and a Job first backs off.
const WAIT_FOR_REPLACEMENT: Duration = Duration::from_secs(120);
/// The same for a service's pod, of which no replacement comes if the service was scaled down.
const WAIT_FOR_REPLICA: Duration = Duration::from_secs(15);
/// A longer grace period than this does not keep the place for longer.
const LONGEST_GRACE_PERIOD: Duration = Duration::from_secs(600);
/// How many of a service's waiting pods are looked through for one that has no place yet.
const MOST_WAITING_PODS: usize = 1024;
/// How many pods are fitted to one place, or places to one pod.
const MOST_FITS: usize = 16;

#[derive(Default)]
pub(super) struct Placeholders {
    /// Each with the time at which it is given up.
    by_workload: HashMap<Name, Vec<(Moment, PodId)>>,
    by_expiry: BTreeSet<(Moment, PodId)>,
    /// Each service's pods that are in the queue, by arrival.
    waiting: HashMap<Name, BTreeSet<(u64, PodId)>>,
}

/// The parts of a [`NewReservation`] that pass from a placeholder to its pod.
struct KeptPlace {
    place: Holder,
    awaited: Vec<HolderId>,
    last_arrival: u64,
}

impl Placeholders {
    /// Notes that a pod has joined the queue, or leaves it.
    pub fn note_waiting(&mut self, pods: &Pods, id: PodId, is_waiting: bool) {
        let Some(replica) = &pods[id].class.inter_pod.replica else { return };
        let waiting = self.waiting.entry(replica.service.clone()).or_default();
        if is_waiting {
            waiting.insert((pods[id].arrival, id));
        } else if waiting.remove(&(pods[id].arrival, id)) && waiting.is_empty() {
            self.waiting.remove(&replica.service);
        }
    }

    pub fn next_expiry(&self) -> Option<Moment> {
        self.by_expiry.first().map(|(at, _)| *at)
    }
}

/// Reserves `place` for the replacement of its pod, once the `awaited` holders are gone.
pub(super) fn keep_place(state: &mut State, place: Holder, awaited: Vec<HolderId>, now: Moment) {
    let kept = KeptPlace { place, awaited, last_arrival: state.pods.last_arrival() };
    add_placeholder(state, kept, WAIT_FOR_REPLACEMENT, now);
}

/// Reserves what a pod frees for its service's next pod, unless it was wanted away from there.
pub(super) fn keep_for_service(state: &mut State, id: PodId, now: Moment) {
    let (pod, Some(held)) = (&state.pods[id], state.holder_of(id)) else { return };
    let (Some(replica), node) = (&held.class.inter_pod.replica, state.ledger.node(held.node))
    else {
        return;
    };
    let (service, attributes) = (replica.service.clone(), &held.class.attributes);
    let is_usable = node.exists
        && held.class.shape.may_run_on(&node.object)
        && held.card_fault(&node.object).is_none();
    let is_plain = attributes.gang.is_none()
        && !held.class.shape.devices.is_empty()
        && held.claims.iter().all(|own| own.allocation.results.is_empty())
        && held.charged.unaccounted.is_empty();
    let is_evicted = pod.was_evicted || pod.status.is_disrupted;
    // A pod that has only waited long yields to the service, unless it is more important.
    let rivals = Vec::from_iter(state.reservations.waiting_for(pod.holder).filter_map(|own| {
        let (rival, _) = own.holders().first()?;
        Some((
            *rival,
            own.purpose == Purpose::AwaitEnd
                && state.pods[*rival].class.attributes.priority <= attributes.priority,
        ))
    }));
    if pod.state != SchedulingState::Bound
        || pod.workload.is_none()
        || !(is_usable && is_plain)
        || is_evicted
        || state.reservations.priority_around(id).is_some()
        || rivals.iter().any(|(_, yields)| !yields)
    {
        return;
    }
    let place = Holder {
        stuck_at: None,
        started_at: None,
        replacement: None,
        initialised: false,
        ..held.clone()
    };
    // Nobody was evicted for this place, so a higher priority may take it however long that has waited.
    let kept = KeptPlace { place, awaited: vec![pod.holder], last_arrival: 0 };
    let is_nominated =
        |pod| state.reservations.of(pod).is_some_and(|own| own.purpose == Purpose::Preempt);
    let waiting =
        state.placeholders.waiting.get(&service).into_iter().flatten().map(|(_, pod)| *pod);
    let mut unplaced =
        waiting.take(MOST_WAITING_PODS).filter(|pod| !is_nominated(*pod)).take(MOST_FITS);
    let next = unplaced.find(|next| would_fit(state, *next, held.node, &[pod.holder]));
    drop(unplaced);
    for pod in rivals.into_iter().map(|(rival, _)| rival).chain(next) {
        state.reservations.id_of(pod).inspect(|id| state.release_reservation(*id));
        // It reserves again before anyone else can take what had come free for it on other nodes.
        state.entry_of(pod).inspect(|entry| state.queue.make_ready(*entry, Tier::Resumed));
    }
    match next {
        Some(next) => give(state, next, kept, now),
        None => add_placeholder(state, kept, WAIT_FOR_REPLICA, now),
    }
}

fn add_placeholder(state: &mut State, kept: KeptPlace, wait: Duration, now: Moment) {
    let (place, old) = (&kept.place, &state.pods[kept.place.owner.pod()]);
    let Some(workload) = old.workload.clone() else { return };
    let gone_by = old.status.grace_ends_at.unwrap_or(now + place.class.attributes.grace_period);
    let uid = format!("replacement of {}", old.uid).into();
    if state.pods.find(&uid as &Name).is_some() {
        return;
    }
    let id =
        state.pods.add(uid, old.key.clone(), place.class.clone(), state.ledger.new_holder_id());
    (state.pods[id].state, state.pods[id].workload) =
        (SchedulingState::Placeholder, Some(workload.clone()));
    let expiry = gone_by.clamp(now, now + LONGEST_GRACE_PERIOD) + wait;
    state.placeholders.by_workload.entry(workload).or_default().push((expiry, id));
    state.placeholders.by_expiry.insert((expiry, id));
    reserve(state, (id, EntryId::default()), kept, now);
}

/// Gives a pod that has just joined the queue a place that is kept for its workload. Returns whether
/// there was one.
pub(super) fn hand_over(state: &mut State, pod: PodId, now: Moment) -> bool {
    let new = &state.pods[pod];
    let kept =
        new.workload.as_ref().and_then(|workload| state.placeholders.by_workload.get(workload));
    let older =
        kept.into_iter().flatten().filter(|(_, own)| state.pods[*own].arrival < new.arrival);
    let differs = |(_, own): &&(Moment, PodId)| {
        (state.reservations.id_of(*own).is_none(), state.pods[*own].key != new.key)
    };
    let mut older = Vec::from_iter(older.take(MOST_WAITING_PODS));
    older.sort_by_key(differs);
    let Some(needed) = places_needed(state, pod, &older) else { return false };
    let Some((&placeholder, further)) = needed.split_first() else { return false };
    further.iter().for_each(|own| remove(state, *own));
    let place = state.reservations.of(placeholder.1).and_then(|own| {
        let place = state.ledger.holder(own.holders().first()?.1)?.clone();
        Some(KeptPlace {
            place,
            awaited: own.awaited_ids().to_vec(),
            last_arrival: own.last_arrival,
        })
    });
    remove(state, placeholder);
    place.into_iter().for_each(|place| give(state, pod, place, now));
    true
}

/// The places that the pod needs. A service's new revision may need those of several old pods, or fit
/// none of them, and then they stay reserved in case it is rolled back.
fn places_needed(
    state: &State,
    pod: PodId,
    kept: &[&(Moment, PodId)],
) -> Option<Vec<(Moment, PodId)>> {
    let place_of = |placeholder: PodId| {
        let reservation = state.reservations.of(placeholder)?;
        let (_, id) = reservation.holders().first()?;
        Some((state.ledger.holder(*id)?.node, [&[*id], reservation.awaited_ids()].concat()))
    };
    if state.pods[pod].class.inter_pod.replica.is_none() {
        return Some(vec![**kept.first()?]);
    }
    kept.iter().take(MOST_FITS).find_map(|first| {
        let Some((node, _)) = place_of(first.1) else { return Some(vec![**first]) };
        let (mut needed, mut freed) = (Vec::new(), Vec::new());
        for own in [first].into_iter().chain(kept.iter().filter(|own| *own != first)) {
            let Some((_, holders)) = place_of(own.1).filter(|(on, _)| *on == node) else {
                continue;
            };
            needed.push(**own);
            freed.extend(holders);
            if would_fit(state, pod, node, &freed) {
                return Some(needed);
            }
        }
        None
    })
}

/// Whether the node would allow the pod and have room for it, once these holders are gone.
fn would_fit(state: &State, pod: PodId, id: NodeId, gone: &[HolderId]) -> bool {
    let (ledger, shape, node) =
        (&state.ledger, &state.pods[pod].class.shape, state.ledger.node(id));
    let mut requested = Requested::empty(&node.object);
    // A pod that shuts down may overlap what is reserved for another.
    let staying = ledger
        .holders_on(id)
        .filter(|(id, own)| !gone.contains(id) && own.state() != HolderState::Terminating);
    staying.for_each(|(_, holder)| requested.add(holder));
    requested.pools = ledger.pools_without(id, |id| gone.contains(&id));
    shape.may_run_on(&node.object) && fits(&ledger.catalog, shape, node, &requested)
}

/// Reserves the place for a pod that is in the queue, and has that pod tried first.
fn give(state: &mut State, pod: PodId, mut kept: KeptPlace, now: Moment) {
    let Some(entry) =
        state.entry_of(pod).filter(|_| state.pods[pod].class.attributes.gang.is_none())
    else {
        return;
    };
    let entry = state.separate(pod, entry);
    kept.place.key = state.pods[pod].key.clone();
    reserve(state, (pod, entry), kept, now);
    state.pods.note_reservation_changed(pod);
    state.update_urgency(entry);
    state.queue.make_ready(entry, Tier::Resumed);
}

/// Gives up the places for which no pod has come.
pub(super) fn expire(state: &mut State, now: Moment) {
    while let Some(&first) = state.placeholders.by_expiry.first().filter(|(at, _)| *at <= now) {
        remove(state, first);
    }
}

fn reserve(
    state: &mut State,
    (pod, entry): (PodId, EntryId),
    KeptPlace { place, awaited, last_arrival }: KeptPlace,
    now: Moment,
) {
    let new = NewReservation {
        purpose: Purpose::Preempt,
        since: now,
        entry,
        last_arrival,
        extra_wait: Duration::ZERO,
        holders: vec![Holder { owner: Owner::Pod(pod), ..place }],
        awaited,
    };
    state.reservations.add(&mut state.ledger, new);
}

fn remove(state: &mut State, placeholder @ (_, id): (Moment, PodId)) {
    let Placeholders { by_workload, by_expiry, .. } = &mut state.placeholders;
    by_expiry.remove(&placeholder);
    if let Some(workload) = &state.pods[id].workload
        && let Some(kept) = by_workload.get_mut(workload)
    {
        kept.retain(|own| *own != placeholder);
        if kept.is_empty() {
            by_workload.remove(workload);
        }
    }
    if let Some(reservation) = state.reservations.id_of(id) {
        state.release_reservation(reservation);
    }
    state.ledger.retire(state.pods[id].holder);
    state.pods.remove(id);
}
