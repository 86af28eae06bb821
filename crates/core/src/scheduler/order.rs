//! Tells the queue who goes first among equal priorities, where that is not simply the oldest.
//!
//! By [`Order::Fair`] a cohort of the queue is a team, and its turn is the team's place by recent usage.
//!
//! By [`Order::Shortest`] a cohort is the jobs that are expected to take the same GPU time. Each is
//! ranked as if it had been created later, by a delay that grows with that time and has a limit. So a
//! job that has waited for the longest delay goes before every new one, and none starves.

use std::time::Duration;

use foldhash::HashMap;

use super::state::State;
use crate::holder::PodId;
use crate::model::Name;
use crate::primitives::millis;
use crate::queue::{EntryId, EntryKey, Tier};
use crate::quota::{QuotaCheck, fair_order};
use crate::reason::{Cause, QuotaBound, QuotaRejection};
use crate::settings::{Order, Settings};
use crate::usage::{cards_asked, remaining_after, team_of};

const HOUR: Duration = Duration::from_secs(3600);
/// A team's usage is taken as it will be a tenth of a half-life from now. So each start counts at once, and
/// a team with long jobs cannot take the whole cluster in one moment.
const LOOKS_AHEAD_PER_HALF_LIFE: u32 = 10;
/// These two were chosen by replaying the first half of the Philly trace.
const LONGEST_DELAY: Duration = Duration::from_secs(100 * 3600);
const GPU_HOURS_AT_HALF_DELAY: f64 = 1.0;
/// Cohorts that nobody belongs to any more are dropped once there are this many.
const MOST_EMPTY_COHORTS: usize = 256;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Cohort {
    team: Name,
    cards: u32,
    deadline: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Cohorts {
    /// In order of their numbers in the queue.
    all: Vec<Cohort>,
    numbers: HashMap<Cohort, usize>,
    quota_generation: u64,
    /// That of the usage or of the run times, when the turns were last set.
    generation: u64,
}

/// Brings the queue's order up to date. This is cheap when little has changed.
pub(super) fn update(state: &mut State, settings: &Settings) {
    if settings.order == Order::Age {
        return;
    }
    let has_new_cohorts = sort_into_cohorts(state, settings.order);
    let generation = if settings.order == Order::Fair {
        state.usage.refresh(&state.ledger);
        state.usage.generation
    } else {
        state.usage.run_times.generation
    };
    if std::mem::replace(&mut state.cohorts.generation, generation) == generation
        && !has_new_cohorts
    {
        return;
    }
    let cohorts = state.cohorts.all.iter();
    let turns = if settings.order == Order::Fair {
        let half_life = settings.usage_half_life;
        let usage = state
            .usage
            .recent_by_team(remaining_after(half_life / LOOKS_AHEAD_PER_HALF_LIFE, half_life));
        fair_order::places(
            &state.ledger.accounts,
            &Vec::from_iter(cohorts.map(|own| &own.team)),
            &usage,
        )
    } else {
        cohorts.map(|cohort| millis(delay(state, cohort))).collect()
    };
    turns.into_iter().enumerate().for_each(|(cohort, turn)| state.queue.set_turn(cohort, turn));
}

/// Each pod of the queue, first to last, with how many pods are tried before it or its gang.
pub(super) fn places(state: &State, settings: &Settings) -> Vec<(PodId, usize)> {
    let is_beyond_share = |pod: PodId| {
        let allowance = state.ledger.accounts.allowance(&state.pods[pod].class, QuotaCheck::Share);
        let is_over =
            matches!(allowance, Err(Cause::Quota(QuotaRejection { bound: QuotaBound::Share, .. })));
        is_over && settings.order != Order::Fair && state.reservations.id_of(pod).is_none()
    };
    let pods = state.queue.pods_in_order(|entry| {
        if entry.pods().next().is_some_and(is_beyond_share) {
            Tier::Borrowing
        } else {
            Tier::Normal
        }
    });
    let mut places = Vec::with_capacity(pods.len());
    for together in
        pods.chunk_by(|a, b| a.0 == b.0 && matches!(state.queue[a.0].key(), EntryKey::Gang(_)))
    {
        let ahead = places.len();
        places.extend(together.iter().map(|(_, pod)| (*pod, ahead)));
    }
    places
}

/// Returns whether any cohort is new.
fn sort_into_cohorts(state: &mut State, order: Order) -> bool {
    let (mut entries, quota_generation) =
        (state.queue.take_unsorted(), state.ledger.accounts.generation);
    // A changed quota can change which team any pod belongs to.
    if state.cohorts.quota_generation != quota_generation
        || state.cohorts.all.len() > state.queue.len() + MOST_EMPTY_COHORTS
    {
        state.cohorts = Cohorts { quota_generation, ..Cohorts::default() };
        entries.extend(state.queue.entries().map(|(id, _)| id));
    }
    let known = state.cohorts.all.len();
    for entry in entries {
        let Some(cohort) = cohort_of(state, entry, order) else { continue };
        let Cohorts { all, numbers, .. } = &mut state.cohorts;
        let number = *numbers.entry(cohort).or_insert_with_key(|cohort| {
            all.push(cohort.clone());
            all.len() - 1
        });
        state.queue.set_cohort(entry, number);
    }
    state.cohorts.all.len() > known
}

fn cohort_of(state: &State, entry: EntryId, order: Order) -> Option<Cohort> {
    let (entry, class_of) = (&state.queue[entry], |pod| &state.pods[pod].class);
    let team = team_of(&state.ledger, class_of(entry.pods().next()?)).clone();
    if order == Order::Fair {
        return Some(Cohort { team, cards: 0, deadline: None });
    }
    // A gang's launcher has no cards and comes first or last, so the other end stands for the workers.
    let ends = [entry.pods().next()?, entry.pods().next_back()?].map(class_of);
    let class = ends.into_iter().max_by_key(|class| cards_asked(&class.shape))?;
    let pods = if matches!(entry.key(), EntryKey::Gang(_)) { entry.pods().len() } else { 1 };
    let cards = cards_asked(&class.shape).saturating_mul(pods.try_into().unwrap_or(u32::MAX));
    Some(Cohort { team, cards, deadline: class.attributes.deadline.map(rounded_up) })
}

/// To five binary digits, so that pods that each have a deadline of their own make few cohorts.
fn rounded_up(deadline: Duration) -> Duration {
    let seconds = deadline.as_secs().max(1);
    Duration::from_secs(
        seconds.checked_next_multiple_of(1 << seconds.ilog2().saturating_sub(4)).unwrap_or(seconds),
    )
}

fn delay(state: &State, Cohort { team, cards, deadline }: &Cohort) -> Duration {
    let learnt = state.usage.run_times.expected(team, *cards);
    let runtime = learnt.into_iter().chain(*deadline).min().unwrap_or(HOUR);
    let gpu_hours = runtime.as_secs_f64() / HOUR.as_secs_f64() * f64::from(*cards);
    // It rises in proportion at first and then ever more slowly, so even the longest jobs are in order.
    LONGEST_DELAY.mul_f64(gpu_hours / (gpu_hours + GPU_HOURS_AT_HALF_DELAY))
}
