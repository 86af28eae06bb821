//! Keeps a place for a pod that does not exist yet: the replacement of one that is moved.
//!
//! A *placeholder* stands for it in the table of pods, and has the reservation. The next new pod of the
//! same workload takes that over and is tried first. If none comes, the place is given up.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

use super::pods::SchedulingState;
use super::state::State;
use crate::holder::{Holder, HolderId, Owner, PodId};
use crate::model::{Moment, Name};
use crate::queue::{EntryId, Tier};
use crate::reservations::{NewReservation, Purpose};

/// How long a place is kept beyond the old pod's grace period. A StatefulSet creates the replacement
/// only once that pod is gone, and a Job first backs off.
const WAIT_FOR_REPLACEMENT: Duration = Duration::from_secs(120);
/// A longer grace period than this does not keep the place for longer.
const LONGEST_GRACE_PERIOD: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Placeholders {
    /// Each with the time at which it is given up.
    by_workload: HashMap<Name, Vec<(Moment, PodId)>>,
    by_expiry: BTreeSet<(Moment, PodId)>,
}

impl Placeholders {
    pub fn next_expiry(&self) -> Option<Moment> {
        self.by_expiry.first().map(|(at, _)| *at)
    }
}

/// Reserves `place` for the replacement of its pod, once the `awaited` holders are gone.
pub(super) fn keep_place(state: &mut State, place: Holder, awaited: Vec<HolderId>, now: Moment) {
    let old = &state.pods[place.owner.pod()];
    let Some(workload) = old.workload.clone() else { return };
    let uid = format!("replacement of {}", old.uid).into();
    if state.pods.find(&uid as &Name).is_some() {
        return;
    }
    let id =
        state.pods.add(uid, old.key.clone(), place.class.clone(), state.ledger.new_holder_id());
    (state.pods[id].state, state.pods[id].workload) =
        (SchedulingState::Placeholder, Some(workload.clone()));
    let expiry =
        now + place.class.attributes.grace_period.min(LONGEST_GRACE_PERIOD) + WAIT_FOR_REPLACEMENT;
    state.placeholders.by_workload.entry(workload).or_default().push((expiry, id));
    state.placeholders.by_expiry.insert((expiry, id));
    reserve(state, (id, EntryId::default()), place, awaited, now);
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
    let (Some(&placeholder), Some(entry)) = (older.min_by_key(differs), state.entry_of(pod)) else {
        return false;
    };
    let reservation =
        state.reservations.of(placeholder.1).filter(|_| new.class.attributes.gang.is_none());
    let place = reservation.and_then(|own| {
        Some((state.ledger.holder(own.holders().first()?.1)?.clone(), own.awaited_ids().to_vec()))
    });
    remove(state, placeholder);
    if let Some((place, awaited)) = place {
        let entry = state.separate(pod, entry);
        let place = Holder { key: state.pods[pod].key.clone(), ..place };
        reserve(state, (pod, entry), place, awaited, now);
        state.pods.note_reservation_changed(pod);
        state.update_urgency(entry);
        state.queue.make_ready(entry, Tier::Resumed);
    }
    true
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
    place: Holder,
    awaited: Vec<HolderId>,
    now: Moment,
) {
    let new = NewReservation {
        purpose: Purpose::Preempt,
        since: now,
        entry,
        last_arrival: state.pods.last_arrival(),
        extra_wait: Duration::ZERO,
        holders: vec![Holder { owner: Owner::Pod(pod), ..place }],
        awaited,
    };
    state.reservations.add(&mut state.ledger, new);
}

fn remove(state: &mut State, placeholder @ (_, id): (Moment, PodId)) {
    let Placeholders { by_workload, by_expiry } = &mut state.placeholders;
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
