//! Plans a request in the capacity that is free.

use std::rc::Rc;

use foldhash::HashMap;

use super::domains::{DomainWalk, Order, Scope, is_domain_chosen, required_scope};
use super::draft::Draft;
use super::gathering::{self, Choice};
use super::greedy::{Failure, Greedy};
use super::{Plan, Request, backtrack};
use crate::ledger::Ledger;
use crate::networks::Levels;
use crate::quota::QuotaCheck;
use crate::reason::{Cause, Gathering};
use crate::search::{NoFit, Query, Search};

/// The steps that going through the domains may take, beside an allowance for each node and member.
const MOST_STEPS: usize = 16_384;

/// With more groups than this, going through the domains is too slow to check a count that says no.
const MOST_GROUPS_CHECKED: usize = 8;

/// Why a request cannot be met.
pub(crate) struct Shortfall {
    /// The most members that found a place in any one try.
    pub placed: usize,
    /// The required level that keeps the member which found none from other nodes.
    pub within: Option<Gathering>,
    /// What stood in that member's way.
    pub cause: Cause,
}

/// Places every group's minimum and as many other members as fit.
pub(crate) fn place(
    ledger: &mut Ledger,
    search: &mut Search,
    request: &Request,
    quota: QuotaCheck,
) -> Result<Plan, NoFit> {
    // Most requests are one pod, which needs no trial.
    if let Some(query) = as_one_query(request, quota) {
        let placement = (0, search.best(ledger, query)?);
        return Ok(Plan { placements: [placement].into(), ..Plan::default() });
    }
    let mut draft = Draft::new(ledger, search, request, quota);
    let scopes = match place_minimum(&mut draft) {
        Ok(scopes) => scopes,
        Err((failure, _)) if only_share_is_in_the_way(&mut draft, failure.no_fit) => {
            return Err(NoFit::OverShare);
        }
        Err((failure, _)) => return Err(failure.no_fit),
    };
    Greedy::within(&scopes).place_surplus(&mut draft);
    Ok(draft.to_plan())
}

/// The member that failed first may have had another reason, while the share ruled out the one
/// arrangement that works. This leaves the draft of no further use.
fn only_share_is_in_the_way(draft: &mut Draft<'_>, no_fit: NoFit) -> bool {
    let could_be = std::mem::replace(&mut draft.quota, QuotaCheck::Max) == QuotaCheck::Share
        && no_fit != NoFit::OverShare
        && draft.trial.accounts.has_contention()
        && !backtrack::is_greedy_exact(draft);
    could_be && place_minimum(draft).is_ok()
}

/// Why [`place`] fails up to the quotas' caps, with figures. `None` if it does not fail.
pub(crate) fn diagnose(
    ledger: &mut Ledger,
    search: &mut Search,
    request: &Request,
) -> Option<Shortfall> {
    if let Some(query) = as_one_query(request, QuotaCheck::Max) {
        return Some(Shortfall { placed: 0, within: None, cause: search.diagnose(ledger, query)? });
    }
    let mut draft = Draft::new(ledger, search, request, QuotaCheck::Max);
    let (_, scopes) = place_minimum(&mut draft).err()?;
    let again = Greedy { diagnose: true, ..Greedy::within(&scopes) }.place_minimum(&mut draft);
    let Failure { placed, member, cause, .. } = again.err()?;
    Some(Shortfall {
        placed,
        within: blocking_level(&mut draft, member),
        cause: cause.map_or(Cause::NoNode(Vec::new()), |cause| *cause),
    })
}

/// Of the required levels that hold for a member, the widest that the request cannot do with.
fn blocking_level(draft: &mut Draft<'_>, member: usize) -> Option<Gathering> {
    let request = draft.request;
    let mut levels: Vec<_> =
        request.required_domains(&draft.trial, member).map(|own| own.1).collect();
    if levels.len() > 1 {
        let mut relaxed = request.clone();
        relaxed.groups.iter_mut().skip(1).for_each(|group| group.levels = Levels::default());
        if place(draft.trial.ledger(), draft.search, &relaxed, QuotaCheck::Max).is_err() {
            return levels.pop();
        }
    }
    levels.into_iter().next()
}

fn as_one_query(request: &Request, quota: QuotaCheck) -> Option<Query<'_>> {
    let ([group], [member]) = (&request.groups[..], &request.members[..]) else { return None };
    (group.gang.is_none() && member.reserved.is_none()).then(|| Query {
        class: member.class(),
        quota,
        within: request.nodes.as_deref(),
    })
}

/// Places every group's minimum, and returns the nodes that each further member may use.
pub(super) fn place_minimum(draft: &mut Draft<'_>) -> Result<Vec<Scope>, (Failure, Vec<Scope>)> {
    let request = draft.request;
    if let Some(scopes) = draft.chosen_scopes.clone() {
        return match Greedy::within(&scopes).place_minimum(draft) {
            Ok(()) => Ok(scopes),
            Err(failure) => Err((failure, scopes)),
        };
    }
    let start = draft.checkpoint();
    let choice =
        if request.has_levels() { gathering::choose(draft, None) } else { Choice::NotCovered };
    let scopes = match choice {
        Choice::Scopes(scopes) if Greedy::within(&scopes).place_minimum(draft).is_ok() => scopes,
        Choice::TooFewPlaces if request.has_one_gathered_shape() => {
            return try_each_domain(draft, request.groups.len() > MOST_GROUPS_CHECKED);
        }
        _ => return try_each_domain(draft, false),
    };
    if request.has_one_gathered_shape() {
        return Ok(scopes);
    }
    // The count took every member to be as large as the largest, so a narrower domain may do.
    let by_count = spans_with_surplus(draft, &scopes);
    draft.roll_back(start);
    match try_each_domain(draft, false) {
        Ok(narrower) if spans_with_surplus(draft, &narrower) < by_count => Ok(narrower),
        _ => {
            draft.roll_back(start);
            let outcome = Greedy::within(&scopes).place_minimum(draft);
            outcome.map_err(|failure| (failure, scopes.clone())).map(|()| scopes)
        }
    }
}

/// Less is better: the members that are left without a place, and then the domains at each level.
fn spans_with_surplus(draft: &mut Draft<'_>, scopes: &[Scope]) -> (usize, Vec<usize>) {
    let before = draft.checkpoint();
    Greedy::within(scopes).place_surplus(draft);
    let placed = draft.placed.iter().filter_map(|at| Some((*at, draft.node_of(*at)?)));
    let placed: Vec<_> = placed.collect();
    draft.roll_back(before);
    (draft.request.members.len() - placed.len(), gathering::spans(draft, &placed))
}

/// Fails with the try that got furthest among those that kept to the required levels alone.
/// `is_hopeless` says that only a reason is wanted.
fn try_each_domain(
    draft: &mut Draft<'_>,
    is_hopeless: bool,
) -> Result<Vec<Scope>, (Failure, Vec<Scope>)> {
    let request = draft.request;
    let limit =
        draft.steps + MOST_STEPS + 4 * draft.trial.node_id_limit() + 16 * request.members.len();
    let mut walk = DomainWalk::new(draft, Order::Tightest);
    let mut best: Option<(Failure, Vec<Scope>)> = None;
    // Linked gangs have many combinations of domains, and none can help if the sums are too small.
    let is_hopeless =
        is_hopeless || (request.groups.len() > 1 && !backtrack::is_enough_free(draft));
    let (mut best_rank, mut over_share) = ((false, 0), false);
    let (mut failure, scopes) = loop {
        let scopes = walk.scopes(request);
        let greedy = Greedy::within(&scopes);
        let Err(failure) = greedy.place_minimum(draft) else { return Ok(scopes) };
        over_share |= failure.no_fit == NoFit::OverShare;
        let may_fit_packed = !request.has_one_kind() && failure.placed > 0 && !over_share;
        if may_fit_packed && (Greedy { fill_nodes: true, ..greedy }).place_minimum(draft).is_ok() {
            return Ok(scopes);
        }
        let group = request.members[failure.member].group;
        let rank = (walk.keeps_to_required_levels(), failure.placed);
        let furthest = best.filter(|_| best_rank > rank).unwrap_or((failure, scopes));
        best_rank = best_rank.max(rank);
        if draft.steps >= limit || (is_hopeless && rank.0) || !walk.advance(draft, group) {
            break furthest;
        }
        best = Some(furthest);
    };
    if over_share {
        // The request is tried again after everyone else, without the share.
        failure.no_fit = NoFit::OverShare;
    } else if !is_hopeless && !backtrack::is_greedy_exact(draft) && backtrack::place_minimum(draft)
    {
        return Ok(required_scopes(draft));
    }
    Err((failure, scopes))
}

/// For each member, the nodes that the required levels leave open now that others are placed. One
/// whose domain is still to be chosen gets none, and so is left to an attempt of its own.
fn required_scopes(draft: &mut Draft<'_>) -> Vec<Scope> {
    let members = &draft.request.members;
    let mut known = HashMap::default();
    let scope = |member: usize| {
        let sort = (members[member].group, members[member].is_gathered);
        known
            .entry(sort)
            .or_insert_with(|| match is_domain_chosen(draft, member) {
                true => required_scope(draft, member),
                false => Some(Rc::default()),
            })
            .clone()
    };
    (0..members.len()).map(scope).collect()
}
