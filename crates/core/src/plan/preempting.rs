//! Plans a request in capacity that other pods must give up, or must first have finished with.

use foldhash::HashSet;

use super::backtrack::is_greedy_exact;
use super::domains::{DomainWalk, Order};
use super::draft::Draft;
use super::gathering::{self, Choice};
use super::greedy::Greedy;
use super::placing::place_minimum;
use super::reprieve::spare_unneeded_victims;
use super::{Plan, Request, verify};
use crate::holder::{Holder, NodeId};
use crate::ledger::Ledger;
use crate::preemption::{Cost, DryRun, Policy, VictimReason, take_all_victims};
use crate::quota::QuotaCheck;
use crate::reservations::Purpose;
use crate::search::Search;

/// How many workable domains are compared for a gang that must be in one.
const DOMAINS_COMPARED: usize = 8;
/// The steps that going through the domains may take, beside an allowance for each node and member.
const MOST_STEPS: usize = 16_384;

/// The cheapest plan that was found for all members of `request`. Nothing is planned unless every
/// one of them gets a place.
pub(crate) fn preempt(
    ledger: &mut Ledger,
    search: &mut Search,
    request: &Request,
    policy: &Policy<'_>,
    dry_run: &DryRun,
) -> Option<Plan> {
    let limit = MOST_STEPS + 4 * ledger.node_id_limit() + 16 * request.members.len();
    let mut draft = Draft::new(ledger, search, request, QuotaCheck::Max);
    let mut walk = DomainWalk::new(&mut draft, Order::Cheapest(dry_run));
    let mut plans: Vec<(Cost, Plan)> = Vec::new();
    while plans.len() < DOMAINS_COMPARED && draft.steps < limit {
        let scopes = walk.scopes(request);
        let mut failed_group = request.groups.len() - 1;
        plans.extend(plan_with(&mut draft, policy, |draft, policy| {
            let greedy = Greedy { preemption: Some((policy, dry_run)), ..Greedy::within(&scopes) };
            let outcome = greedy.place_minimum(draft);
            outcome.map_err(|failure| failed_group = request.members[failure.member].group).is_ok()
        }));
        if !walk.advance(&mut draft, failed_group) {
            break;
        }
    }
    if plans.is_empty() && !is_greedy_exact(&draft) {
        plans.extend(plan_with(&mut draft, policy, |draft, policy| {
            place_without_all_victims(draft, policy, dry_run)
        }));
    }
    let (cost, cheapest) = plans.into_iter().min_by_key(|(cost, _)| *cost)?;
    let closer = request.has_preferred_levels() && !cheapest.victims.is_empty();
    let closer = closer.then(|| closer_plan(&mut draft, (policy, dry_run), (cost, &cheapest)));
    Some(closer.flatten().unwrap_or(cheapest))
}

/// A plan that spans fewer domains than the cheapest. It may have more victims, but none that is a
/// graver loss, and no more on nodes that the gang does not even use.
fn closer_plan(
    draft: &mut Draft<'_>,
    (policy, dry_run): (&Policy<'_>, &DryRun),
    (lowest_cost, cheapest): (Cost, &Plan),
) -> Option<Plan> {
    let Choice::Scopes(scopes) = gathering::choose(draft, Some((policy, lowest_cost))) else {
        return None;
    };
    draft.chosen_scopes = Some(scopes.clone());
    let found = plan_with(draft, policy, |draft, policy| {
        let greedy = Greedy { preemption: Some((policy, dry_run)), ..Greedy::within(&scopes) };
        greedy.place_minimum(draft).is_ok()
    });
    draft.chosen_scopes = None;
    let (cost, plan) = found?;
    let [own, theirs] = [&plan, cheapest].map(|plan| {
        let placed = Vec::from_iter(plan.placements.iter().map(|(at, place)| (*at, place.node)));
        let nodes: HashSet<NodeId> = placed.iter().map(|(_, node)| *node).collect();
        let elsewhere = plan.victims.iter().filter(|own| !nodes.contains(&own.holder.node)).count();
        (gathering::spans(draft, &placed), elsewhere)
    });
    (own.0 < theirs.0 && own.1 <= theirs.1 && !cost.is_graver_than(lowest_cost)).then_some(plan)
}

/// The plan that comes of `place`, which gives every member a place and takes out the victims.
/// The draft is left as it was.
fn plan_with(
    draft: &mut Draft<'_>,
    policy: &Policy<'_>,
    mut place: impl FnMut(&mut Draft<'_>, &Policy<'_>) -> bool,
) -> Option<(Cost, Plan)> {
    let start = draft.checkpoint();
    // If the cheapest victims would start a circle of evictions, it tries again with a policy that
    // spares every pod that could.
    for conservative in [false, true] {
        let policy = &Policy { conservative, ..*policy };
        let plan = place(draft, policy).then(|| finish(draft, policy)).flatten();
        let starts_a_circle = plan.is_some()
            && policy.purpose != Purpose::Consolidate
            && causes_reclaim_loop(draft, policy);
        let cost = Cost::of(policy, &draft.trial, &draft.victims);
        draft.roll_back(start);
        if !starts_a_circle {
            let (plan, mut trial) = (plan?, draft.trial.ledger().trial());
            let is_valid = verify(&mut trial, draft.search, draft.request, &plan, policy).is_ok();
            return is_valid.then_some((cost, plan));
        }
    }
    None
}

/// For members whose choices bear on each other, so that choosing victims for one after another can
/// lead nowhere. With all possible victims gone, the search for free capacity can go back on a choice.
fn place_without_all_victims(draft: &mut Draft<'_>, policy: &Policy<'_>, dry_run: &DryRun) -> bool {
    let request = draft.request;
    let mut kinds = HashSet::default();
    for member in (0..request.members.len()).filter(|at| kinds.insert(request.members[*at].kind)) {
        let query = draft.query(member, request.nodes.as_deref());
        take_all_victims(
            (policy, dry_run),
            (&mut draft.trial, draft.search),
            query,
            &mut draft.victims,
        );
    }
    !draft.victims.is_empty() && place_minimum(draft).is_ok()
}

/// Turns a draft in which every member has a place into a plan with no needless victim.
fn finish(draft: &mut Draft<'_>, policy: &Policy<'_>) -> Option<Plan> {
    // The victims of a later member can change what an earlier one finds, for example by being the
    // pods that it must be near. So members that could notice are placed again with all of them gone.
    let request = draft.request;
    let must_place_again =
        request.members.len() > 1 && request.members.iter().any(|member| member.depends_on_order());
    if must_place_again && !place_all_again(draft) {
        return None;
    }
    spare_unneeded_victims(draft, policy);
    if request.has_levels() {
        place_all_again(draft);
    }
    Some(draft.to_plan())
}

fn place_all_again(draft: &mut Draft<'_>) -> bool {
    draft.try_again(|_, _| true, |draft, _| place_minimum(draft).is_ok())
}

/// Whether the draft leaves the preemptor beyond its guarantee, and either undoes an earlier reclaim
/// or gives a victim's quota a claim against it.
fn causes_reclaim_loop(draft: &Draft<'_>, policy: &Policy<'_>) -> bool {
    let accounts = &draft.trial.accounts;
    let all: Vec<&Holder> = draft.victims.iter().map(|victim| &victim.holder).collect();
    let mut members: Vec<_> = draft.request.members.iter().collect();
    members.dedup_by_key(|member| member.group);
    // A broken gang comes back only once all of it fits.
    let mut displaced = draft
        .victims
        .iter()
        .filter(|own| own.is_displaced() && own.reason != VictimReason::BrokenGang);
    displaced.any(|victim| {
        members.iter().map(|member| member.class()).any(|class| {
            accounts.is_beyond_guarantee(class, &victim.holder)
                && (policy.records.was_placed_by_reclaim(victim.holder.owner.pod())
                    || accounts.enables_reclaim(class, &victim.holder, &all))
        })
    })
}
