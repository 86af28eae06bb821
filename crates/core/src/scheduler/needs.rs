//! Decides which entries share a wait list, and when the failure of one says nothing about the next.
//!
//! Single pods share a list if they differ only in their labels, CPU and memory, and by little in the memory
//! of their slices. Gangs share one if they have as many members, and those differ only in their labels.

use super::context::Context;
use super::post_filter::{could_displace_any, may_have_victims};
use super::waiting::{Preemption, WaitState};
use super::{quota_reservations, reserving};
use crate::device::{Ask, Demand, Kind, Memory};
use crate::holder::{EquivalenceClass, PodId};
use crate::intern::Interned;
use crate::model::{InterPod, NodePolicy, SchedulingAttributes, Shape};
use crate::plan::Request;
use crate::queue::{EntryId, EntryKey, Need};
use crate::search::{NoFit, Search};

/// How many hopeless entries one attempt passes over. The attempt of the next one goes on from there.
const MOST_PASSED_OVER: usize = 256;
/// Slices share a list if their memory agrees in so many leading bits, which is to within an eighth.
const BITS_OF_SLICE_MEMORY: u32 = 4;

/// The need of an entry that has just failed, if nothing about it is special.
pub(super) fn of_request(
    context: &mut Context<'_>,
    entry: EntryId,
    request: &Request,
    (no_fit, outcome): (NoFit, &WaitState),
) -> Option<Need> {
    let WaitState::Parked(
        preemption @ (Preemption::NotTried | Preemption::Futile(_) | Preemption::Forbidden),
    ) = outcome
    else {
        return None;
    };
    let Some(gang) = request.gangs().next() else {
        let pod = request.members.first()?.pod();
        let is_plain = no_fit == NoFit::Full && waits_only_for_capacity(context, entry, pod);
        return is_plain.then(|| of_single_pod(context, entry))?;
    };
    let (state, first) = (&*context.state, request.members.first()?);
    let is_plain = matches!(no_fit, NoFit::Full | NoFit::OverQuota)
        && request.groups.len() == 1
        && request.minimum() > 0
        && !request.has_levels()
        && request.has_one_kind()
        && state.ledger.active_members(gang).is_empty()
        && request.members.iter().all(|own| {
            let rules = &own.class().inter_pod;
            has_nothing_set_aside(context, own.pod())
                && !own.looks_at_other_nodes()
                && state.ledger.label_index.seeking(&rules.labels).is_empty()
        });
    let class = is_plain
        .then(|| common_class(context, first.class(), Shape::clone(&first.class().shape)))?;
    let need = Need {
        class: class.id(),
        pods: request.minimum(),
        has_victims: *preemption != Preemption::NotTried,
    };
    context.state.queue[entry].waiting.common_class = Some(class);
    Some(need)
}

/// The need of an entry of single pods that fit no node, and that only free capacity can help.
pub(super) fn of_single_pod(context: &mut Context<'_>, entry: EntryId) -> Option<Need> {
    let pod = context.state.queue[entry].pods().next()?;
    if context.state.queue[entry].waiting.common_class.is_none() {
        let class = context.state.pods[pod].class.clone();
        // Only whether it fits is ever asked, and this policy has the cheapest scores.
        let mut shape = Shape { node_policy: NodePolicy::Binpack, ..Shape::clone(&class.shape) };
        // Exclusive CPUs and NUMA nodes are worked out from these amounts.
        if shape.cpus == Default::default() {
            (shape.requests.cpu, shape.requests.memory) = (0, 0);
            // A node's `Restricted` policy would allow the smaller shape fewer NUMA nodes.
            shape.cpus.ignores_node_rules = true;
            let catalog = &context.state.ledger.catalog;
            shape.devices.iter_mut().for_each(|own| round_memory_down(&catalog[own.kind], own));
        }
        context.state.queue[entry].waiting.common_class =
            Some(common_class(context, &class, shape));
    }
    Some(Need {
        class: context.state.queue[entry].waiting.common_class.as_ref()?.id(),
        pods: 0,
        has_victims: false,
    })
}

/// Leaves the demand as it is unless the smaller one is sure to fit wherever it does.
fn round_memory_down(kind: &Kind, demand: &mut Demand) {
    if let [Ask { memory: Memory::Mib(mib), .. }] = &mut demand.asks[..]
        && !kind.rules.iter().any(|rule| rule.may_refuse_less_memory())
    {
        let dropped = (u32::BITS - mib.leading_zeros()).saturating_sub(BITS_OF_SLICE_MEMORY);
        *mib = *mib >> dropped << dropped;
    }
}

fn waits_only_for_capacity(context: &Context<'_>, entry: EntryId, pod: PodId) -> bool {
    let class = &context.state.pods[pod].class;
    matches!(context.state.queue[entry].key(), EntryKey::Class(_))
        && class.mounts.is_empty()
        && class.attributes.deadline.is_none()
        && has_nothing_set_aside(context, pod)
        && !context.settings.consolidate
        && !may_have_victims(context, pod)
}

fn has_nothing_set_aside(Context { state, .. }: &Context<'_>, pod: PodId) -> bool {
    state.pods[pod].recorded.is_none()
        && state.reservations.id_of(pod).is_none()
        && !state.reservation_objects.has_any_for(&state.pods[pod])
}

fn common_class(
    context: &mut Context<'_>,
    class: &EquivalenceClass,
    shape: Shape,
) -> Interned<EquivalenceClass> {
    let inter_pod =
        InterPod { namespace: class.inter_pod.namespace.clone(), ..InterPod::default() };
    let attributes =
        SchedulingAttributes { gang: None, controller: None, ..class.attributes.clone() };
    context.state.classes.intern(shape, inter_pod, Vec::new(), attributes)
}

/// The first entry after this one on its wait list that could get further than this one has.
pub(super) fn next_worth_trying(context: &mut Context<'_>, entry: EntryId) -> Option<EntryId> {
    let mut next = context.state.queue.next_on_wait_list(entry)?;
    let own = &context.state.queue[entry];
    let (is_gang, common) =
        (matches!(own.key(), EntryKey::Gang(_)), own.waiting.common_class.clone());
    // A pod that asks for less may fit, or be within a guarantee, where this one is not.
    let smaller_may_differ = common.as_ref().filter(|_| !is_gang).is_some_and(|class| {
        could_displace_any(context, class)
            || context.search.has_capacity(&context.state.ledger, &class.shape)
    });
    // Any of them may own a Reservation.
    let looks_at_all = smaller_may_differ || context.state.reservation_objects.is_any_available();
    for _ in 0..MOST_PASSED_OVER {
        let is_worth_it = match is_gang {
            true => looks_at_all || quota_reservations::is_due(context, next),
            false => !is_still_hopeless(context, next, common.as_deref()),
        };
        if is_worth_it {
            return Some(next);
        }
        // Reservations go to the first in line, unless it has just had its turn.
        let waiting = &context.state.queue[next].waiting;
        let is_pausing = context.now < waiting.reserve_again_at.max(waiting.reserve_quota_again_at);
        next =
            context.state.queue.next_on_wait_list(next).filter(|_| looks_at_all || is_pausing)?;
    }
    Some(next)
}

/// Tells without making a request that an attempt would be in vain, for a pod that fitted no node and can displace nobody.
/// A caller that goes through a wait list passes the class that names it.
pub(super) fn is_still_hopeless(
    context: &mut Context<'_>,
    entry: EntryId,
    common: Option<&EquivalenceClass>,
) -> bool {
    let state = &*context.state;
    let (Some(since), Some(pod)) =
        (state.queue[entry].waiting.full_at, state.queue[entry].pods().next())
    else {
        return false;
    };
    let is_hopeless =
        matches!(state.queue[entry].waiting.state, WaitState::Parked(Preemption::NotTried))
            && waits_only_for_capacity(context, entry, pod)
            && !reserving::is_due(context, entry, None)
            && !quota_reservations::is_due(context, entry)
            && match (&state.pods[pod].class.shape, common) {
                (shape, Some(common)) => {
                    context.search.is_still_full_above(&state.ledger, (shape, &common.shape), since)
                }
                (shape, None) => Search::is_still_full(&state.ledger, shape, since),
            };
    if is_hopeless {
        context.state.queue[entry].waiting.full_at = Some(state.ledger.journal.now());
    }
    is_hopeless
}
