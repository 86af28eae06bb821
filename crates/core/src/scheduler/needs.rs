//! Decides which entries share a wait list, and when the failure of one says nothing about the next.
//!
//! Single pods share a list if they differ only in their labels, CPU and memory. Gangs share one if they have
//! as many members, and those differ only in their labels.

use super::context::Context;
use super::post_filter::may_have_victims;
use super::waiting::{Preemption, WaitState};
use super::{quota_reservations, reserving};
use crate::holder::{EquivalenceClass, PodId};
use crate::intern::Interned;
use crate::model::{InterPod, SchedulingAttributes, Shape};
use crate::plan::Request;
use crate::queue::{EntryId, EntryKey, Need};
use crate::search::NoFit;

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
        return (no_fit == NoFit::Full).then(|| of_single_pod(context, entry))?;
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

/// The need of an entry of single pods that fit no node, if only free capacity can help them.
pub(super) fn of_single_pod(context: &mut Context<'_>, entry: EntryId) -> Option<Need> {
    let pod = context.state.queue[entry].pods().next()?;
    waits_only_for_capacity(context, entry, pod).then_some(())?;
    if context.state.queue[entry].waiting.common_class.is_none() {
        let class = context.state.pods[pod].class.clone();
        let mut shape = Shape::clone(&class.shape);
        // Exclusive CPUs and NUMA nodes are worked out from these amounts.
        if shape.cpus == Default::default() {
            (shape.requests.cpu, shape.requests.memory) = (0, 0);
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

pub(super) fn waits_only_for_capacity(context: &Context<'_>, entry: EntryId, pod: PodId) -> bool {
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

/// Whether the entry after this one on its wait list could get further than this one has.
pub(super) fn is_next_worth_trying(context: &mut Context<'_>, entry: EntryId) -> bool {
    let state = &*context.state;
    let Some(next) = state.queue.next_on_wait_list(entry) else { return false };
    let waiting = &state.queue[next].waiting;
    // An entry that is pausing hides those behind it, and any of them may own a Reservation.
    if quota_reservations::is_due(context, next)
        || context.now < waiting.reserve_quota_again_at
        || state.reservation_objects.is_any_available()
    {
        return true;
    } else if matches!(state.queue[entry].key(), EntryKey::Gang(_)) {
        return false;
    }
    context.now < waiting.reserve_again_at
        || reserving::is_due(context, next, None)
        || waiting
            .common_class
            .as_ref()
            .is_some_and(|class| context.search.has_capacity(&state.ledger, &class.shape))
}
