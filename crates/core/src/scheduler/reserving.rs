//! Decides who has waited long enough to have capacity reserved as other pods end.
//!
//! Reserved capacity stands idle, so reservations are few: one for a gang, and for single pods one for
//! every twenty nodes. A pod gets one only if smaller pods could otherwise keep it waiting for ever.

use std::time::Duration;

use super::context::Context;
use super::state::State;
use crate::holder::{EquivalenceClass, PodId};
use crate::model::Moment;
use crate::preemption::DryRun;
use crate::primitives::between;
use crate::queue::{EntryId, EntryKey, Rank, Tier};
use crate::settings::Order;
use crate::usage::cards_asked;

/// The least time between two searches for one entry, and in a large cluster between any two for single pods.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

const NODES_PER_SINGLE_POD: usize = 20;
const MOST_SINGLE_PODS: usize = 16;
/// These two were chosen by replaying the first half of the Philly trace. Gangs are few, and seldom find
/// several free nodes by luck.
const DELAY_OF_GANG_BY_SHORTEST: Duration = Duration::from_secs(3600);
const DELAY_OF_POD_BY_SHORTEST: Duration = Duration::from_secs(36 * 3600);

#[derive(Clone, Copy)]
struct Start {
    rank: Rank,
    shape: u64,
    at: Moment,
}

/// What is remembered of the pods that have been placed.
#[derive(Default)]
pub(super) struct Starts {
    /// The last pod without devices, and the last with some.
    last: [Option<Start>; 2],
    /// A single pod has waited in vain, and no pod has been placed since. Nothing passes the others
    /// then, so they need no reservation.
    is_at_a_standstill: bool,
    next_search: Moment,
}

impl Starts {
    pub fn note(&mut self, rank: Rank, class: &EquivalenceClass, at: Moment) {
        self.last[usize::from(class.shape.has_devices())] =
            Some(Start { rank, shape: class.shape.id(), at });
        self.is_at_a_standstill = false;
    }

    pub fn note_vain_wait(&mut self) {
        self.is_at_a_standstill = true;
    }
}

/// Whether the entry is to search for a reservation now. One that it has had since `reserved_at` is
/// planned again now and then, in case other pods will end sooner.
pub(super) fn is_due(context: &Context<'_>, entry: EntryId, reserved_at: Option<Moment>) -> bool {
    let (state, now) = (&*context.state, context.now);
    let (waiting, Some(pod)) = (&state.queue[entry].waiting, state.queue[entry].pods().next())
    else {
        return false;
    };
    let due = match reserved_at {
        Some(time) => time.saturating_add(context.settings.reserve_after.max(SHORTEST_PAUSE)),
        None if waiting.may_reserve => now,
        None => first_due(context, entry),
    };
    let has_waited_its_turn =
        || due_without_being_passed(context, entry).is_some_and(|due| due <= now);
    let had_one = reserved_at.is_some() || waiting.may_reserve;
    now >= due
        && match state.queue[entry].key() {
            EntryKey::Gang(gang) => {
                let is_entitled = had_one
                    || has_waited_its_turn()
                    || state.is_broken(gang)
                    || is_overtaken(state, entry);
                is_entitled && is_first_gang(state, entry)
            }
            _ => {
                let class = &state.pods[pod].class;
                let is_large = has_waited_its_turn() && cards_asked(&class.shape) > 1;
                let may_search = now >= waiting.reserve_again_at.max(state.starts.next_search)
                    && !state.starts.is_at_a_standstill;
                // A reservation that is no longer worth waiting for is planned again at once.
                match (reserved_at, state.reservations.id_of(pod)) {
                    (Some(_), _) => may_search,
                    (None, Some(_)) => true,
                    (None, None) => {
                        may_search
                            && (is_large || is_overtaken(state, entry))
                            && is_one_left(context, pod)
                    }
                }
            }
        }
}

/// From when a pod with several cards, or a gang, may reserve although nobody has passed it out of turn.
/// By the other orders than age, that would let it get ahead of those that the order puts first.
fn due_without_being_passed(context: &Context<'_>, entry: EntryId) -> Option<Moment> {
    let state = &*context.state;
    let is_guaranteed = |pod| state.ledger.accounts.is_within_any_guarantee(&state.pods[pod].class);
    let delay = match (context.settings.order, state.queue[entry].key()) {
        (Order::Age, _) => Duration::ZERO,
        // Otherwise each new borrower would begin a minimum runtime of its own.
        _ if state.queue[entry].pods().next().is_some_and(is_guaranteed) => Duration::ZERO,
        (Order::Fair, _) => return None,
        (Order::Shortest, EntryKey::Gang(_)) => DELAY_OF_GANG_BY_SHORTEST,
        (Order::Shortest, _) => DELAY_OF_POD_BY_SHORTEST,
    };
    Some(first_due(context, entry).saturating_add(delay))
}

/// When the entry's first pod will have waited long.
pub(super) fn first_due(context: &Context<'_>, entry: EntryId) -> Moment {
    let (state, entry) = (&*context.state, &context.state.queue[entry]);
    // An entry of identical pods can be older than any pod that is still in it.
    let created = entry.pods().next().map(|pod| between(state.epoch, state.pods[pod].created_at));
    let since = entry.waiting.since.unwrap_or(context.now).max(created.unwrap_or_default());
    since.saturating_add(context.settings.reserve_after)
}

/// Spaces out the searches of single pods, of which thousands may be waiting.
pub(super) fn note_search(context: &mut Context<'_>, entry: EntryId) {
    let Context { state, settings, now, .. } = context;
    if !matches!(state.queue[entry].key(), EntryKey::Gang(_)) {
        state.queue[entry].waiting.reserve_again_at =
            now.saturating_add(settings.reserve_after.max(SHORTEST_PAUSE));
        if DryRun::is_long(&state.ledger) {
            state.starts.next_search = *now + SHORTEST_PAUSE;
        }
    }
}

/// Whether a pod of another shape that is behind it in the queue has been placed while it waited.
pub(super) fn is_overtaken(state: &State, entry: EntryId) -> bool {
    let (rank, entry) = (state.queue.rank(entry, Tier::Normal), &state.queue[entry]);
    let mut ends = entry.pods().next().into_iter().chain(entry.pods().next_back());
    ends.any(|pod| {
        let shape = &state.pods[pod].class.shape;
        state.starts.last[usize::from(shape.has_devices())].is_some_and(|start| {
            (start.shape != shape.id() || matches!(entry.key(), EntryKey::Gang(_)))
                && Some(start.at) >= entry.waiting.since
                && rank.goes_before(start.rank)
        })
    })
}

/// A gang takes the one reservation for gangs from any gang that is behind it in the queue.
fn is_first_gang(state: &State, entry: EntryId) -> bool {
    let rank = |entry| state.queue.rank(entry, Tier::Normal);
    let others = state.reservations.awaiting_end().filter(|(_, own)| own.is_for_gang);
    others
        .map(|(_, own)| own.entry)
        .filter(|other| state.queue.contains(*other))
        .all(|other| rank(entry) <= rank(other))
}

/// Whether one more single pod may have a reservation. Those of lower priorities do not count, nor do
/// those on nodes that the pod cannot use.
fn is_one_left(context: &Context<'_>, pod: PodId) -> bool {
    let (state, class) = (&*context.state, &context.state.pods[pod].class);
    let singles = state.reservations.awaiting_end().filter(|(_, own)| !own.is_for_gang);
    let others = singles.filter_map(|(_, own)| state.ledger.holder(own.holders().first()?.1));
    let others = others.filter(|other| {
        other.class.attributes.priority >= class.attributes.priority
            && class.shape.may_run_on(&state.ledger.node(other.node).object)
    });
    let most = (state.ledger.node_id_limit() / NODES_PER_SINGLE_POD).clamp(1, MOST_SINGLE_PODS);
    others.count() < most
        && (context.settings.order == Order::Fair
            || !state.ledger.accounts.shares().is_used_up(class))
}
