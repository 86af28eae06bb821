//! The two plans that use capacity while it is still reserved, and the end of a wait that is in vain.

use super::context::Context;
use crate::holder::ReservationId;
use crate::model::Moment;
use crate::plan::{self, Plan, Request};
use crate::queue::EntryId;
use crate::quota::QuotaCheck;
use crate::reservations::{Purpose, Reservation};

/// A place in the capacity that is reserved while pods run to their end, for a pod that must end before
/// that capacity can be used.
pub(super) fn backfill(
    context: &mut Context<'_>,
    request: &Request,
    quota: QuotaCheck,
) -> Option<Plan> {
    let ends_by = request.members.first()?.holder.ends_by?;
    let is_free_later = |reservation: &Reservation| {
        let ends = reservation.still_running(&context.state.ledger).map(|awaited| awaited.ends_by);
        ends.collect::<Option<Vec<_>>>()
            .is_some_and(|ends| ends.into_iter().any(|end| ends_by <= end))
    };
    let usable = context.state.reservations.awaiting_end().filter(|(_, own)| is_free_later(own));
    let overlapped = Vec::from_iter(usable.flat_map(|(_, own)| own.holders()).map(|(_, id)| *id));
    let Context { state, search, .. } = context;
    let mut trial = (!overlapped.is_empty()).then(|| state.ledger.trial())?;
    overlapped.iter().for_each(|id| trial.release(*id));
    let plan = plan::place(trial.ledger(), search, request, quota).ok()?;
    Some(Plan { overlapped, ..plan })
}

/// The very places that were reserved, once nobody is in the way any more. Later reservations
/// left that capacity alone, but each overlaps pods of its own and so makes its node look fuller.
pub(super) fn as_reserved(context: &mut Context<'_>, request: &Request) -> Option<Plan> {
    let state = &*context.state;
    let id = request.members.iter().find_map(|member| member.reserved)?.reservation;
    let reservation =
        state.reservations.get(id).filter(|own| own.awaited(&state.ledger).next().is_none())?;
    // A request lists its reserved members in the order in which they were planned.
    let placements = request.members.iter().enumerate().filter_map(|(at, member)| {
        Some((at, state.ledger.holder(member.reserved?.holder)?.allocation()))
    });
    let overlapped = state.reservations.holders_made_after(reservation);
    let plan = Plan { placements: placements.collect(), overlapped, ..Plan::default() };
    let preemptor = request.preemptor();
    let (ledger, search, policy) = context.for_planner(Purpose::Preempt, &preemptor);
    plan::verify(&mut ledger.trial(), search, request, &plan, &policy).is_ok().then_some(plan)
}

/// If the entry has capacity reserved while pods run to their end: that reservation, and when the
/// first of those pods is no longer waited for.
pub(super) fn end_of_wait(
    context: &Context<'_>,
    entry: EntryId,
) -> Option<(ReservationId, Moment)> {
    let state = &*context.state;
    let (id, reservation) = state.reservations.awaiting_end().find(|own| own.1.entry == entry)?;
    let running = reservation.still_running(&state.ledger);
    Some((
        id,
        running
            .filter_map(|pod| context.records.awaited_until(pod, reservation.is_for_gang))
            .min()?,
    ))
}

pub(super) fn release_if_waited_in_vain(context: &mut Context<'_>, entry: EntryId) {
    if let Some((id, _)) = end_of_wait(context, entry).filter(|(_, end)| *end <= context.now) {
        if context.state.reservations.get(id).is_some_and(|own| !own.is_for_gang) {
            context.state.starts.note_vain_wait();
        }
        context.state.release_reservation(id);
    }
}
