//! Plans a request in capacity that other pods give up, where each of those gets another place.

use std::cmp::Reverse;

use super::request::size;
use super::verify::verify_moves;
use super::{Plan, Request, preempt, verify};
use crate::holder::NodeId;
use crate::ledger::Ledger;
use crate::preemption::{DryRun, Policy, VictimReason};
use crate::search::{Query, Search};

/// How many plans are made, each without the node on which a victim of the last had nowhere to go.
const MOST_PLANS: usize = 8;

/// The plan with the fewest moves that was found.
pub(crate) fn consolidate(
    ledger: &mut Ledger,
    search: &mut Search,
    request: &Request,
    policy: &Policy<'_>,
    dry_run: &mut DryRun,
) -> Option<Plan> {
    for _ in 0..MOST_PLANS {
        let mut plan = preempt(ledger, search, request, policy, dry_run)?;
        match add_moves(ledger, search, request, policy, &mut plan) {
            // Without moves it only waits for pods that are shutting down, which needs no plan.
            Ok(()) => return (!plan.moves.is_empty()).then_some(plan),
            Err(node) => dry_run.exclude(&[node?]),
        }
    }
    None
}

/// Fails with the node of a victim that finds no place, if that is the cause.
fn add_moves(
    ledger: &mut Ledger,
    search: &mut Search,
    request: &Request,
    policy: &Policy<'_>,
    plan: &mut Plan,
) -> Result<(), Option<NodeId>> {
    let mut trial = ledger.trial();
    verify(&mut trial, search, request, plan, policy).map_err(|_| None)?;
    let placed = trial.mark();
    let mut moved = Vec::from_iter(
        plan.victims.iter().enumerate().filter(|(_, own)| own.reason == VictimReason::Moved),
    );
    moved.sort_by_cached_key(|(_, victim)| Reverse(size(&victim.replacement_class().shape)));
    for (position, victim) in moved {
        let place = search
            .best(&trial, Query::anywhere(victim.replacement_class()))
            .map_err(|_| victim.holder.node)?;
        trial.hold(victim.id, victim.replacement_at(place.clone()));
        plan.moves.push((position, place));
    }
    trial.rewind(placed);
    verify_moves(&mut trial, search, plan).map_err(|_| None)
}
