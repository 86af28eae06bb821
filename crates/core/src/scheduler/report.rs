//! Tells waiting pods why they wait and where capacity is set aside for them, and keeps the figures
//! fresh without getting in the way of placing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::reservation_objects::owners;
use super::state::State;
use super::waiting::WaitState;
use super::{Action, quota_reservations, requests, reserved_for_others, rollouts};
use crate::holder::{Owner, PodId};
use crate::ledger::Ledger;
use crate::model::Moment;
use crate::plan::{self, Request, Shortfall};
use crate::queue::{EntryId, Tier};
use crate::reason::{Cause, GangWait, Outlook, Reason};
use crate::reservations::Purpose;
use crate::search::Search;

/// About so many attempts take the time of one reason in a large cluster.
const ATTEMPTS_PER_REASON: usize = 32;
/// Holds reasons to about a tenth of the time while there are pods to try.
const PAUSE_PER_NODE_WHILE_BUSY: Duration = Duration::from_micros(6);
/// Telling this many pods takes about a millisecond.
const MOST_TOLD_AT_ONCE: usize = 4096;
const SHORTEST_REFRESH: Duration = Duration::from_secs(1);
/// Spaces refreshes so that they take about a tenth of the time in a large cluster.
const REFRESH_PER_ENTRY_AND_NODE: Duration = Duration::from_micros(2);

#[derive(Default)]
pub(super) struct Reporter {
    /// The queue's count of events at the last refresh.
    refreshed: u64,
    refresh_at: Moment,
    next_reason_while_busy: Moment,
    paused: bool,
    /// Entries that have no reason yet.
    first: BTreeSet<EntryId>,
    /// Entries whose reason may be out of date.
    again: BTreeSet<EntryId>,
}

impl Reporter {
    pub fn request(&mut self, entry: EntryId) {
        self.first.insert(entry);
    }

    pub fn pause(&mut self, paused: bool, now: Moment) {
        (self.paused, self.refresh_at) = (paused, now);
    }

    pub fn has_work(&self, state: &State) -> bool {
        !(self.paused || (self.first.is_empty() && self.again.is_empty()))
            || state.pods.has_changes()
    }

    pub fn next_refresh(&self, state: &State) -> Option<Moment> {
        let is_stale = self.refreshed != state.queue.events_seen() && !state.queue.is_empty();
        (is_stale && !self.paused).then_some(self.refresh_at)
    }

    /// A reason costs a look at every node, so reasons get what placing leaves over.
    fn reasons_allowed(&mut self, state: &State, now: Moment, attempts: usize) -> usize {
        if self.paused {
            0
        } else if !state.queue.has_work() {
            attempts.div_ceil(ATTEMPTS_PER_REASON)
        } else if now >= self.next_reason_while_busy {
            self.next_reason_while_busy =
                now + PAUSE_PER_NODE_WHILE_BUSY * state.ledger.node_id_limit() as u32;
            1
        } else {
            0
        }
    }

    /// Works out as many reasons as suit a step of `budget` attempts, and adds to `actions` whatever pods have not been told.
    pub fn report(
        &mut self,
        state: &mut State,
        search: &mut Search,
        (now, budget): (Moment, usize),
        actions: &mut Vec<Action>,
    ) {
        if self.paused && self.first.len() > 2 * state.queue.len() {
            self.first.retain(|entry| state.queue.contains(*entry));
        }
        if self.next_refresh(state).is_some_and(|at| at <= now) {
            self.refreshed = state.queue.events_seen();
            let is_stale = |reason: &(_, u64)| reason.1 != self.refreshed;
            let stale = state
                .queue
                .entries()
                .filter(|(_, entry)| entry.waiting.reason.as_ref().is_some_and(is_stale));
            self.again.extend(stale.map(|(id, _)| id));
            let work = self.again.len().saturating_mul(state.ledger.node_id_limit());
            let pause =
                REFRESH_PER_ENTRY_AND_NODE.saturating_mul(work.try_into().unwrap_or(u32::MAX));
            self.refresh_at = now + pause.max(SHORTEST_REFRESH);
        }
        let mut left = self.reasons_allowed(state, now, budget);
        while left > 0
            && let Some(entry) = self.first.pop_first().or_else(|| self.again.pop_first())
        {
            if state.queue.contains(entry) {
                update_reason(state, search, entry, now);
                left -= 1;
            }
        }
        for pod in state.pods.take_reservation_changes() {
            tell_reservation(state, pod, actions);
        }
        for id in state.pods.take_reason_changes(MOST_TOLD_AT_ONCE) {
            let Some(reason) = state.reason_of(id) else { continue };
            let pod = &mut state.pods[id];
            if pod.told.replace(reason.clone()).as_ref() != Some(&reason) {
                actions.push(Action::Wait { uid: pod.uid.clone(), reason });
            }
        }
    }
}

/// Why a request cannot be met up to its quotas' caps. `None` if it can.
pub(super) fn diagnose(
    ledger: &mut Ledger,
    search: &mut Search,
    request: &Request,
) -> Option<Reason> {
    let Shortfall { placed, within, cause } = plan::diagnose(ledger, search, request)?;
    let cause = reserved_for_others::cause(ledger, search, request).unwrap_or(cause);
    let Some(gang) = request.gangs().next().filter(|_| request.minimum() > 0) else {
        return Some(cause.into());
    };
    let (fit, needed) = (placed as u32, request.minimum() as u32);
    let (linked, cause) = (request.gangs().count() as u32 - 1, Box::new(cause));
    let wait = GangWait::DoesNotFit { fit, needed, linked, within, cause };
    Some(Reason {
        cause: Cause::Gang(gang.clone(), wait),
        outlook: requests::exceeds_cluster(ledger, &request.essential()),
    })
}

/// Why the entry's pods wait. `None` if they could start.
pub(super) fn reason_of_entry(
    state: &mut State,
    search: &mut Search,
    entry: EntryId,
    now: Moment,
) -> Option<Reason> {
    if let Some(cause) = quota_reservations::cause(state, entry) {
        return Some(cause.into());
    }
    match requests::for_entry(state, entry, now) {
        Ok(request) if owners::requires_one(&request) => Some(Cause::NoReservation.into()),
        Ok(request) => {
            let mut reason = diagnose(&mut state.ledger, search, &request)?;
            let is_nominated =
                matches!(state.queue[entry].waiting.state, WaitState::AwaitingVictims);
            if !is_nominated && rollouts::is_stuck(state, search, &request) {
                reason.outlook = Some(Outlook::RolloutStuck);
            }
            Some(reason)
        }
        Err(cause) => Some(cause.into()),
    }
}

fn update_reason(state: &mut State, search: &mut Search, entry: EntryId, now: Moment) {
    // Reasons ignore the quotas' shares, so an entry that has none can at least borrow.
    let Some(Reason { cause, outlook }) = reason_of_entry(state, search, entry, now) else {
        // The attempt must look at all nodes, or it could park the entry and ask for a reason again.
        state.queue[entry].waiting.full_at = None;
        return state.queue.activate(entry, Tier::Borrowing);
    };
    let events_seen = state.queue.events_seen();
    let waiting = &mut state.queue[entry].waiting;
    let reason = Reason { cause, outlook: outlook.or(waiting.state.outlook()) };
    match &mut waiting.reason {
        Some((known, as_of)) if **known == reason => *as_of = events_seen,
        known => {
            *known = Some((Arc::new(reason), events_seen));
            state.queue[entry].pods().for_each(|pod| state.pods.note_reason_changed(pod));
        }
    }
}

/// Brings the pod's status in line with the table of reservations.
fn tell_reservation(state: &mut State, id: PodId, actions: &mut Vec<Action>) {
    let holder =
        state.reservations.holder_of(id).and_then(|(holder, _)| state.ledger.holder(holder));
    let actual = holder.map(|holder| {
        let purpose = if matches!(holder.owner, Owner::Nomination(..)) {
            Purpose::Preempt
        } else {
            Purpose::AwaitEnd
        };
        (purpose, state.ledger.node(holder.node).object.name.clone())
    });
    let entry = state.entry_of(id);
    // A status that an earlier leader wrote stays until the pod's first attempt is over.
    if actual.is_none() && entry.is_some_and(|entry| !state.queue[entry].waiting.state.is_decided())
    {
        return;
    }
    let pod = &mut state.pods[id];
    let recorded = std::mem::replace(&mut pod.recorded, actual.clone());
    for purpose in [Purpose::Preempt, Purpose::AwaitEnd] {
        let node_in = |record: &Option<(Purpose, _)>| {
            record.clone().filter(|(own, _)| *own == purpose).map(|(_, node)| node)
        };
        let (uid, node) = (pod.uid.clone(), node_in(&actual));
        match purpose {
            _ if node == node_in(&recorded) => {}
            // Neither mark means anything on a pod that has been bound.
            _ if entry.is_none() => {}
            Purpose::Consolidate | Purpose::Preempt => actions.push(Action::Nominate { uid, node }),
            Purpose::AwaitEnd => actions.push(Action::Reserve { uid, node }),
        }
    }
}
