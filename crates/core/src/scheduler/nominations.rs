//! Keeps a plan from breaking the pod affinity or the spread of a pod that is already nominated.
//!
//! A nomination holds its capacity in the ledger, but these two rules also depend on pods elsewhere.
//! If another plan changed those, the nominated pod could not be bound and its victims would have
//! gone for nothing. So that plan waits, at most until the victims have shut down.

use super::competitors::assume_done;
use super::context::Context;
use crate::holder::{Holder, HolderId, Owner};
use crate::ledger::Trial;
use crate::model::ObjectKey;
use crate::plan::{Plan, Request};
use crate::quota::QuotaCheck;
use crate::reservations::{Reservation, Reservations};
use crate::search::Search;

/// How many nominations one plan is checked against, oldest first.
const MOST_CHECKED: usize = 32;

/// A nominated pod whose rules hold now, and would not during or after the plan.
pub(super) fn broken_nomination(
    context: &mut Context<'_>,
    request: &Request,
    plan: &Plan,
) -> Option<ObjectKey> {
    let Context { state, search, .. } = context;
    let (ledger, reservations) = (&mut state.ledger, &state.reservations);
    let priority = request.members.iter().map(|member| member.class().attributes.priority).max();
    for (id, nomination) in reservations.nominations_with_pod_rules().take(MOST_CHECKED) {
        let Some(first) = nomination.holders().first().and_then(|(_, id)| ledger.holder(*id))
        else {
            continue;
        };
        let is_displaced =
            plan.victims.iter().any(|own| own.holder.owner.reservation() == Some(id));
        if is_displaced || priority > Some(first.class.attributes.priority) {
            continue;
        }
        let name = first.key.clone();
        let mut holds_after = |change: &dyn Fn(&mut Trial<'_>)| {
            let mut trial = ledger.trial();
            change(&mut trial);
            rules_hold(&mut trial, search, reservations, nomination)
        };
        let evict =
            |trial: &mut Trial<'_>| plan.victims.iter().for_each(|own| trial.release(own.id));
        let survives = holds_after(&|trial| assume_done(trial, request, plan))
            && (plan.victims.is_empty() || holds_after(&evict));
        if !survives && holds_after(&|_| {}) {
            return Some(name);
        }
    }
    None
}

/// A nominated pod whose victims the plan's members need, to meet their own pod affinity or spread.
/// Those will be gone before the members can be bound, so the plan would evict for nothing.
pub(super) fn nomination_relied_on(
    context: &mut Context<'_>,
    request: &Request,
    plan: &Plan,
) -> Option<ObjectKey> {
    let evicts = plan.victims.iter().any(|victim| victim.is_evicted());
    if !evicts || !request.members.iter().any(|member| member.depends_on_order()) {
        return None;
    }
    let Context { state, search, .. } = context;
    let mut trial = state.ledger.trial();
    plan.victims.iter().for_each(|victim| trial.release(victim.id));
    for nomination in state.reservations.nominations().take(MOST_CHECKED) {
        let first = nomination.holders().first().and_then(|(_, id)| trial.holder(*id));
        let Some(name) = first.map(|holder| holder.key.clone()) else { continue };
        nomination.awaited_ids().iter().for_each(|id| trial.release(*id));
        let before = trial.mark();
        let members = plan.placements.iter().map(|(member, place)| {
            let member = &request.members[*member];
            (member.id, member.holder.clone().at(place.clone()))
        });
        if !all_meet_pod_rules(&mut trial, search, members) {
            return Some(name);
        }
        trial.rewind(before);
    }
    None
}

/// Whether the nominated pods could be bound once their victims are gone, as far as other pods go.
fn rules_hold(
    trial: &mut Trial<'_>,
    search: &mut Search,
    reservations: &Reservations,
    nomination: &Reservation,
) -> bool {
    let own =
        nomination.holders().iter().filter_map(|(_, id)| Some((*id, trial.holder(*id)?.clone())));
    let own: Vec<_> = own.collect();
    let later = reservations.holders_made_after(nomination);
    let gone = own.iter().map(|(id, _)| id).chain(nomination.awaited_ids()).chain(&later);
    gone.for_each(|id| trial.release(*id));
    all_meet_pod_rules(trial, search, own.into_iter())
}

/// Enters the holders one after another, for as long as each meets its rules about other pods.
fn all_meet_pod_rules(
    trial: &mut Trial<'_>,
    search: &mut Search,
    mut holders: impl Iterator<Item = (HolderId, Holder)>,
) -> bool {
    holders.all(|(id, holder)| {
        let filter = search.filter(trial, &holder.class, QuotaCheck::Skip);
        let holds = filter.is_ok_and(|filter| filter.meets_pod_rules(holder.node));
        trial.hold(id, Holder { owner: Owner::Pod(holder.owner.pod()), ..holder });
        holds
    })
}
