//! Keeps a team's small pods from taking its quota for ever while a large pod of its own waits.
//!
//! No node is set aside for this. The team's later pods wait, and other teams may use the cards meanwhile.

use std::time::Duration;

use foldhash::HashMap;

use super::context::Context;
use super::reserving;
use super::state::State;
use crate::holder::{HolderState, PodId};
use crate::ledger::Ledger;
use crate::model::{Moment, Name};
use crate::plan::Request;
use crate::preemption::DryRun;
use crate::queue::{ClusterEvent, EntryId, EntryKey, Tier};
use crate::reason::{Cause, Other};
use crate::usage::{cards_asked, team_of};

/// How long a quota is reserved. That is done only once for each pod.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// The least time between two checks in a large cluster, as each looks at every pod.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// How a request stands with its quotas, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    OverCap,
    Borrows,
    Guaranteed,
}

struct QuotaReservation {
    pod: PodId,
    awaited: Standing,
    until: Moment,
}

#[derive(Default)]
pub(super) struct QuotaReservations {
    by_team: HashMap<Name, QuotaReservation>,
    next_check: Moment,
}

impl QuotaReservations {
    pub fn next_expiry(&self) -> Option<Moment> {
        self.by_team.values().map(|own| own.until).min()
    }
}

/// Why the entry's pods may not start, if their team's quota is reserved for a pod that is ahead of them.
pub(super) fn cause(state: &State, entry: EntryId) -> Option<Cause> {
    let by_team = Some(&state.quota_reservations.by_team).filter(|all| !all.is_empty())?;
    let pod = state.queue[entry].pods().next()?;
    let class = &state.pods[pod].class;
    let first = by_team.get(team_of(&state.ledger, class))?.pod;
    let rank = |entry| state.queue.rank(entry, Tier::Normal);
    let is_behind = rank(state.entry_of(first)?).goes_before(rank(entry));
    let has_started = class.attributes.gang.as_ref().is_some_and(|gang| state.is_broken(gang));
    let must_wait = is_behind
        && class.shape.has_devices()
        && !has_started
        && state.reservations.id_of(pod).is_none();
    must_wait.then(|| {
        let first = &state.pods[first];
        Cause::QuotaReserved(
            first
                .class
                .attributes
                .gang
                .clone()
                .map_or_else(|| Other::Pod(first.key.clone()), Other::Gang),
        )
    })
}

/// Whether [`reserve`] has anything to check.
pub(super) fn is_due(context: &Context<'_>, entry: EntryId) -> bool {
    let state = &*context.state;
    let is_candidate = |pod: PodId| {
        let (pod, is_gang) =
            (&state.pods[pod], matches!(state.queue[entry].key(), EntryKey::Gang(_)));
        cards_asked(&pod.class.shape) > u32::from(!is_gang)
            && !pod.has_reserved_quota
            && !state.quota_reservations.by_team.contains_key(team_of(&state.ledger, &pod.class))
    };
    state.ledger.accounts.is_in_use()
        && context.now
            >= state.queue[entry]
                .waiting
                .reserve_quota_again_at
                .max(state.quota_reservations.next_check)
        && context.now >= reserving::first_due(context, entry)
        && state.queue[entry].pods().any(is_candidate)
        && reserving::is_overtaken(state, entry)
}

/// Reserves the quota for a request that has waited long, if the end of its team's jobs would help it.
pub(super) fn reserve(context: &mut Context<'_>, entry: EntryId, request: &Request) {
    let Some(first) = request.members.first().filter(|_| is_due(context, entry)) else { return };
    let Context { state, settings, now, .. } = context;
    state.queue[entry].waiting.reserve_quota_again_at =
        *now + settings.reserve_after.max(SHORTEST_PAUSE);
    let (team, present) =
        (team_of(&state.ledger, first.class()).clone(), standing(&state.ledger, request));
    if present == Standing::Guaranteed {
        return;
    } else if DryRun::is_long(&state.ledger) {
        state.quota_reservations.next_check = *now + SHORTEST_PAUSE;
    }
    let jobs = state.ledger.holders().filter(|(_, own)| {
        own.state() != HolderState::Reserved
            && !own.class.attributes.restarts_always
            && *team_of(&state.ledger, &own.class) == team
    });
    let jobs = Vec::from_iter(jobs.map(|(id, _)| id));
    let mut trial = state.ledger.trial();
    jobs.into_iter().for_each(|id| trial.release(id));
    let awaited = standing(&trial, request);
    drop(trial);
    if awaited > present {
        state.queue[entry]
            .pods()
            .take(request.members.len())
            .for_each(|pod| state.pods[pod].has_reserved_quota = true);
        let reservation =
            QuotaReservation { pod: first.pod(), awaited, until: *now + LONGEST_WAIT };
        state.quota_reservations.by_team.insert(team, reservation);
        state.queue.notify(ClusterEvent::VictimsChanged);
    }
}

/// For a request that has failed: ends its reservation if the quota is no longer what is in its way.
pub(super) fn release_if_useless(state: &mut State, request: &Request) {
    let Some(first) = request.members.first() else { return };
    let own = state.quota_reservations.by_team.get(team_of(&state.ledger, first.class()));
    if own.is_some_and(|own| {
        own.pod == first.pod() && own.awaited <= standing(&state.ledger, request)
    }) {
        release(state, first.pod());
    }
}

pub(super) fn release(state: &mut State, pod: PodId) {
    release_all(state, |own| own.pod == pod);
}

pub(super) fn expire(state: &mut State, now: Moment) {
    release_all(state, |own| own.until <= now);
}

fn release_all(state: &mut State, is_over: impl Fn(&QuotaReservation) -> bool) {
    if state.quota_reservations.by_team.extract_if(|_, own| is_over(own)).count() > 0 {
        state.queue.notify(ClusterEvent::CapacityFreed);
    }
}

fn standing(ledger: &Ledger, request: &Request) -> Standing {
    let classes = Vec::from_iter(request.members.iter().map(|member| &**member.class()));
    match classes.first() {
        _ if !ledger.accounts.may_allow_all(&classes) => Standing::OverCap,
        Some(first) if ledger.accounts.is_within_any_guarantee(first) => Standing::Guaranteed,
        _ => Standing::Borrows,
    }
}
