//! Plans a request in the capacity that is free.

use super::domains::{DomainWalk, Order, Scope, required_scope};
use super::draft::Draft;
use super::greedy::{Failure, Greedy};
use super::{Plan, Request, backtrack};
use crate::ledger::Ledger;
use crate::model::Name;
use crate::quota::QuotaCheck;
use crate::reason::Cause;
use crate::search::{NoFit, Query, Search};

/// The steps that going through the domains may take, beside an allowance for each node and member.
const MOST_STEPS: usize = 16_384;

/// Why a request cannot be met.
pub(crate) struct Shortfall {
    /// The most members that found a place in any one try.
    pub placed: usize,
    /// The node label of the required level that applies to the member that found none.
    pub required_level: Option<Name>,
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
        return Some(Shortfall {
            placed: 0,
            required_level: None,
            cause: search.diagnose(ledger, query)?,
        });
    }
    let mut draft = Draft::new(ledger, search, request, QuotaCheck::Max);
    let (_, scopes) = place_minimum(&mut draft).err()?;
    let again = Greedy { diagnose: true, ..Greedy::within(&scopes) }.place_minimum(&mut draft);
    let Failure { placed, member, cause, .. } = again.err()?;
    let mut groups = request.path(request.members[member].group);
    Some(Shortfall {
        placed,
        required_level: groups.find_map(|group| request.groups[group].required_level.clone()),
        cause: cause.map_or(Cause::NoNode(Vec::new()), |cause| *cause),
    })
}

fn as_one_query(request: &Request, quota: QuotaCheck) -> Option<Query<'_>> {
    let ([group], [member]) = (&request.groups[..], &request.members[..]) else { return None };
    (group.gang.is_none() && member.reserved.is_none()).then(|| Query {
        class: member.class(),
        quota,
        within: request.nodes.as_deref(),
    })
}

/// Places every group's minimum, and returns the nodes that further members of each may use. Fails
/// with the try that got furthest among those that kept to the required levels alone.
pub(super) fn place_minimum(draft: &mut Draft<'_>) -> Result<Vec<Scope>, (Failure, Vec<Scope>)> {
    let request = draft.request;
    let limit =
        draft.steps + MOST_STEPS + 4 * draft.trial.node_id_limit() + 16 * request.members.len();
    let mut walk = DomainWalk::new(draft, Order::Tightest);
    let mut best: Option<(Failure, Vec<Scope>)> = None;
    // Linked gangs have many combinations of domains, and none can help if the sums are too small.
    let is_hopeless = request.groups.len() > 1 && !backtrack::is_enough_free(draft);
    let (mut best_rank, mut over_share) = ((false, 0), false);
    let (mut failure, scopes) = loop {
        let scopes = walk.scopes();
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
    } else if !backtrack::is_greedy_exact(draft) && backtrack::place_minimum(draft) {
        return Ok((0..request.groups.len()).map(|group| required_scope(draft, group)).collect());
    }
    Err((failure, scopes))
}
