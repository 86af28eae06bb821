//! Checks every hard constraint of a plan again, trusting nothing of how it was made.

use std::fmt;

use foldhash::HashMap;

use super::{Member, Plan, Request};
use crate::holder::{Allocation, EquivalenceClass, Holder, HolderState};
use crate::ledger::{Ledger, Trial};
use crate::model::Name;
use crate::preemption::{Policy, Safeguards, Victim, VictimReason, protected_until};
use crate::quota::QuotaCheck;
use crate::search::{Choice, Search};

/// The hard constraint that a plan breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Violation {
    BelowMinimum,
    /// Members that must share a domain do not.
    RequiredLevel,
    /// A member does not fit its node, or breaks a rule or a quota there.
    Placement,
    /// A victim is protected, or is not what the plan says.
    Victim,
    /// A victim's gang would be left running below its minimum.
    VictimGang,
    /// Only reclaim could take a victim, and the preemptor ends up beyond its own guarantee.
    NoClaim,
    /// A pod that is moved has no place to go.
    Move,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BelowMinimum => "a gang's minimum",
            Self::RequiredLevel => "a required gathering rule",
            Self::Placement => "a limit or rule of its node",
            Self::Victim => "a victim's protection",
            Self::VictimGang => "the minimum of a victim's gang",
            Self::NoClaim => "a quota's guarantee",
            Self::Move => "the new place of a pod that is moved",
        })
    }
}

/// Plays the plan through in `trial`. On success the victims are gone from it, and the members are
/// in it as running pods.
pub(crate) fn verify(
    trial: &mut Trial<'_>,
    search: &mut Search,
    request: &Request,
    plan: &Plan,
    policy: &Policy<'_>,
) -> Result<(), Violation> {
    if !request.is_met_by(plan.placements.iter().map(|(member, _)| *member)) {
        return Err(Violation::BelowMinimum);
    }
    check_required_levels(trial, request, plan)?;
    for reserved in request.members.iter().filter_map(|member| member.reserved) {
        trial.release(reserved.holder);
    }
    let needs_reclaim = remove_victims(trial, request, &plan.victims, policy)?;

    let is_reserved = |holder: &&Holder| holder.state() == HolderState::Reserved;
    let overlapped = plan
        .overlapped
        .iter()
        .filter_map(|id| Some((*id, trial.holder(*id).filter(is_reserved)?.clone())));
    let overlapped: Vec<_> = overlapped.collect();
    overlapped.iter().for_each(|(id, _)| trial.release(*id));
    for (member, planned) in &plan.placements {
        let member = &request.members[*member];
        let is_allowed = request.nodes.as_ref().is_none_or(|nodes| nodes.contains(&planned.node));
        if !is_allowed || trial.holder(member.id).is_some() {
            return Err(Violation::Placement);
        }
        let allocation =
            check_place(trial, search, member.class(), planned).ok_or(Violation::Placement)?;
        trial.hold(member.id, member.holder.clone().at(allocation));
    }
    overlapped.into_iter().for_each(|(id, holder)| trial.hold(id, holder));

    let is_beyond_share = |victim: &Victim| {
        victim.safeguard.is_none()
            && request.members.iter().any(|own| {
                policy.share_may_take(own.class(), &victim.holder)
                    && trial.accounts.shares().allowed(&victim.holder, own.class())
            })
    };
    let mut verdicts =
        plan.victims.iter().zip(needs_reclaim).zip(reclaimable(trial, request, plan, policy));
    if verdicts.any(|((victim, needed), allowed)| needed && !allowed && !is_beyond_share(victim)) {
        return Err(Violation::NoClaim);
    }
    Ok(())
}

/// Enters the replacement of every victim that is moved, after [`verify`] has played the plan through.
pub(crate) fn verify_moves(
    trial: &mut Trial<'_>,
    search: &mut Search,
    plan: &Plan,
) -> Result<(), Violation> {
    for (victim, planned) in &plan.moves {
        let victim = &plan.victims[*victim];
        let place = check_place(trial, search, victim.replacement_class(), planned)
            .ok_or(Violation::Move)?;
        trial.hold(victim.id, victim.replacement_at(place));
    }
    let mut moved = plan.victims.iter().filter(|victim| victim.reason == VictimReason::Moved);
    if moved.all(|victim| trial.holder(victim.id).is_some()) {
        Ok(())
    } else {
        Err(Violation::Move)
    }
}

/// What a pod of `class` gets in the planned place, if it may have that.
fn check_place(
    ledger: &Ledger,
    search: &mut Search,
    class: &EquivalenceClass,
    planned: &Allocation,
) -> Option<Allocation> {
    let filter = search
        .filter(ledger, class, QuotaCheck::Max)
        .ok()
        .filter(|_| ledger.node(planned.node).exists)?;
    // A vendor's rule may choose among groups of cards, and so need to see the others too.
    filter.check(planned.node, Choice::Exactly(planned)).ok().or_else(|| {
        let among_all = filter.check(planned.node, Choice::VolumesOf(planned)).ok();
        among_all.filter(|found| found.grants == planned.grants)
    })
}

/// For each victim, whether it held what the request's quota had lent, or goes with a gang that did.
/// The plan must have been played through in `ledger`.
pub(crate) fn reclaimable(
    ledger: &Ledger,
    request: &Request,
    plan: &Plan,
    policy: &Policy<'_>,
) -> Vec<bool> {
    if plan.victims.is_empty() {
        return Vec::new();
    }
    let mut classes: Vec<_> = request.members.iter().map(|member| member.class()).collect();
    classes.dedup();
    let has_borrowed = |victim: &Victim| {
        policy.settings.reclaim
            && victim.reason != VictimReason::Moved
            && classes.iter().any(|class| ledger.accounts.may_reclaim(&victim.holder, class, false))
    };
    let whole_gang = |victim: &Victim| {
        let gang = victim.holder.class.attributes.gang.clone();
        gang.filter(|gang| victim.is_evicted() && ledger.active_members(gang).is_empty())
    };
    let borrowers = plan.victims.iter().filter(|victim| has_borrowed(victim));
    let gangs: foldhash::HashSet<_> = borrowers.filter_map(whole_gang).collect();
    let goes_along = |victim| whole_gang(victim).is_some_and(|gang| gangs.contains(&gang));
    plan.victims.iter().map(|victim| has_borrowed(victim) || goes_along(victim)).collect()
}

/// This asks for each node's domain, and does not use those that the planner has stored.
fn check_required_levels(ledger: &Ledger, request: &Request, plan: &Plan) -> Result<(), Violation> {
    let mut shared: HashMap<usize, Name> = HashMap::default();
    let gathered =
        plan.placements.iter().filter(|(member, _)| request.members[*member].is_gathered);
    for (member, allocation) in gathered {
        for index in request.path(request.members[*member].group) {
            let group = &request.groups[index];
            let Some(level) = &group.levels.required else { continue };
            let own = ledger.domain_of(allocation.node, level).ok_or(Violation::RequiredLevel)?;
            let first = || {
                let running = group.running.iter().find_map(|node| ledger.domain_of(*node, level));
                running.unwrap_or_else(|| own.clone())
            };
            if *shared.entry(index).or_insert_with(first) != own {
                return Err(Violation::RequiredLevel);
            }
        }
    }
    Ok(())
}

/// Returns for each victim whether only a guarantee or a share can take it.
fn remove_victims(
    trial: &mut Trial<'_>,
    request: &Request,
    victims: &[Victim],
    policy: &Policy<'_>,
) -> Result<Vec<bool>, Violation> {
    let preemptors = request.members.iter().map(|member| &member.class().attributes);
    let priority = preemptors.filter(|own| !own.never_preempts).map(|own| own.priority).max();
    let is_too_young = |victim: &Victim| {
        let protects_from = |own: &Member| {
            protected_until(policy, trial, (own.class(), &victim.holder), victim.reason)
        };
        request.members.iter().all(|own| protects_from(own).is_some())
    };
    if victims.iter().any(is_too_young) {
        return Err(Violation::Victim);
    }
    let mut needs_reclaim = Vec::new();
    let mut safeguards = Safeguards::after(policy, &[]);
    for victim in victims {
        let holder = trial.holder(victim.id).ok_or(Violation::Victim)?;
        if victim.is_evicted() {
            let is_running = holder.state() == HolderState::Active;
            if priority.is_none() || policy.is_unevictable(holder) || !is_running {
                return Err(Violation::Victim);
            }
            let broken = safeguards.evict(holder);
            let priority_is_enough = policy.settings.preempt
                && victim.reason == VictimReason::LowerPriority
                && Some(holder.class.attributes.priority) < priority
                && broken.is_none();
            let is_moved = victim.reason == VictimReason::Moved;
            let may_move =
                || request.members.iter().any(|own| policy.may_move(own.class(), holder));
            if is_moved && (broken.is_some() || !may_move()) {
                return Err(Violation::Victim);
            }
            let is_released = victim.reason == VictimReason::BrokenGang
                && broken.is_none()
                && request.members.iter().any(|own| policy.may_release(own.class(), holder));
            needs_reclaim.push(!priority_is_enough && !is_moved && !is_released);
        } else {
            needs_reclaim.push(victim.reason == VictimReason::Reclaim);
        }
        trial.release(victim.id);
    }
    let evicted = victims.iter().filter(|victim| victim.is_evicted());
    let mut gangs = evicted.filter_map(|victim| victim.holder.class.attributes.gang.as_ref());
    let is_broken = |gang| {
        (1..policy.gangs.fewest_after_evictions(gang)).contains(&trial.active_members(gang).len())
    };
    if gangs.any(is_broken) { Err(Violation::VictimGang) } else { Ok(needs_reclaim) }
}
