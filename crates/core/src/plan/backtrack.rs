//! Tries other choices for earlier members when a later one finds no place.
//!
//! This is a depth-first search with a limit on its steps. It runs only where the greedy pass can
//! be wrong and a few quick tests do not rule the request out, so a gang that plainly does not fit
//! costs little.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::FixedState;

use super::domains::required_scope;
use super::draft::{Checkpoint, Draft};
use super::free_capacity::Capacity;
use super::request::Member;
use crate::holder::{Allocation, NodeId};
use crate::ledger::NodeState;
use crate::model::{ClaimDemand, DeviceResult, Name, Supply};
use crate::search::Choice;

/// The steps for each of the two passes. Together they take some tens of milliseconds at most.
const MOST_STEPS: usize = 8192;
/// How many choices of cards and volumes are looked at for one member on one node.
const MOST_VARIANTS: usize = 24;

/// Whether a greedy pass in each domain finds a place for the request whenever there is one.
pub(super) fn is_greedy_exact(draft: &Draft<'_>) -> bool {
    let request = draft.request;
    request.members.len() == 1
        || (request.has_one_kind() && request.members.iter().all(fills_nodes_evenly))
            && !draft.trial.accounts.depends_on_card_choice(request.members[0].class())
}

/// Whether the number of such members that a node holds is the same whichever cards they are given,
/// and whatever happens on other nodes.
fn fills_nodes_evenly(member: &Member) -> bool {
    let shape = &member.class().shape;
    let is_simple = shape.devices.iter().all(|demand| demand.whole || demand.count <= 1)
        && shape.claims.len() <= 1
        && shape.claims.iter().all(ClaimDemand::is_simple);
    is_simple && !member.looks_at_other_nodes() && !shape.cpus.is_special()
}

/// Places every group's minimum, or nobody.
pub(super) fn place_minimum(draft: &mut Draft<'_>) -> bool {
    // Other nodes help far more often than other cards or volumes, so they are tried first.
    could_fit(draft) && (search(draft, false) || search(draft, true))
}

/// Whether all nodes together have as many cards and CPUs free as the request needs.
pub(super) fn is_enough_free(draft: &mut Draft<'_>) -> bool {
    let all_nodes = draft.trial.nodes().map(|(node, _)| node);
    draft.steps += draft.trial.node_id_limit() / 64;
    Capacity::free_on(&draft.trial, all_nodes).covers(Capacity::needed_by(draft.request))
}

/// False only if no arrangement can work.
fn could_fit(draft: &mut Draft<'_>) -> bool {
    let request = draft.request;
    is_enough_free(draft)
        && (0..request.groups.len()).all(|group| {
            let members =
                (0..request.members.len()).filter(|at| request.members[*at].group == group);
            let mut members: Vec<usize> = members.collect();
            let classes: Vec<_> =
                members.iter().map(|at| &**request.members[*at].class()).collect();
            let minimum = request.groups[group].minimum;
            let is_within_quota =
                members.len() > minimum || draft.trial.accounts.may_allow_all(&classes);
            members.sort_by_key(|at| request.members[*at].kind);
            let kinds =
                members.chunk_by(|a, b| request.members[*a].kind == request.members[*b].kind);
            is_within_quota
                && kinds.map(|kind| most_that_fit(draft, kind)).sum::<usize>() >= minimum
        })
}

/// An upper bound on how many of some interchangeable members fit, if no other member is placed.
fn most_that_fit(draft: &mut Draft<'_>, members: &[usize]) -> usize {
    let first = &draft.request.members[members[0]];
    if first.depends_on_order() {
        return members.len();
    }
    let is_exact =
        fills_nodes_evenly(first) && !draft.trial.accounts.depends_on_card_choice(first.class());
    let start = draft.checkpoint();
    let mut place = |member: &&usize| {
        draft.best(**member, &[], None).map(|place| draft.place(**member, place)).is_ok()
    };
    let placed = members.iter().take_while(&mut place).count();
    draft.roll_back(start);
    if placed == 0 || is_exact { placed } else { members.len() }
}

/// The choices that are left for the next member, in one state of the draft.
struct Level {
    state: Checkpoint,
    /// Identifies the placements so far, whatever their order.
    hash: u64,
    /// Members and nodes, the best last.
    nodes: Vec<(usize, NodeId)>,
    /// Allocations on the node that is being tried, the best last, each with a hash of its effect.
    variants: Vec<(usize, Allocation, u64)>,
}

fn search(draft: &mut Draft<'_>, with_variants: bool) -> bool {
    let (start, limit) = (draft.checkpoint(), draft.steps + MOST_STEPS);
    let mut seen = HashSet::default();
    let mut levels = vec![Level::new(draft, 0)];
    while let Some(level) = levels.last_mut().filter(|_| draft.steps < limit) {
        draft.roll_back(level.state);
        if let Some((member, allocation, effect)) = level.variants.pop() {
            let hash = level.hash.wrapping_add(effect);
            if seen.insert(hash) {
                draft.place(member, allocation);
                if draft.is_complete() {
                    return true;
                }
                levels.push(Level::new(draft, hash));
            }
        } else if let Some((member, node)) = level.nodes.pop() {
            level.variants =
                variants(draft, member, node, if with_variants { MOST_VARIANTS } else { 1 });
        } else {
            levels.pop();
        }
    }
    draft.roll_back(start);
    false
}

impl Level {
    fn new(draft: &mut Draft<'_>, hash: u64) -> Self {
        let mut nodes = Vec::new();
        for member in next_members(draft) {
            let scope = required_scope(draft, member);
            let candidates =
                draft.search.candidates(&draft.trial, draft.query(member, scope.as_deref()));
            draft.steps += 1 + draft.trial.node_id_limit() / 64;
            nodes.extend(candidates.into_iter().map(|node| (member, node)));
        }
        nodes.reverse();
        Self { state: draft.checkpoint(), hash, nodes, variants: Vec::new() }
    }
}

/// One member of each kind that could be placed next. Where every member is needed and the order
/// cannot matter, the first one alone stands for all orders.
fn next_members(draft: &mut Draft<'_>) -> Vec<usize> {
    let request = draft.request;
    let mut missing: Vec<usize> = request.groups.iter().map(|group| group.minimum).collect();
    for member in &draft.placed {
        missing[request.members[*member].group] -= 1;
    }
    let is_wanted = |member: &usize| {
        draft.node_of(*member).is_none() && missing[request.members[*member].group] > 0
    };
    let mut members: Vec<usize> = (0..request.members.len()).filter(is_wanted).collect();
    if request.members.len() == request.minimum() && !request.order_matters() {
        members.truncate(1);
    }
    let mut kinds = HashSet::default();
    members.retain(|member| kinds.insert(request.members[*member].kind));
    draft.steps += request.members.len() / 64;
    members
}

/// Different allocations for the member on one node, the best last. Each further one comes from
/// doing without one more of the cards or volumes that an earlier one uses.
fn variants(
    draft: &mut Draft<'_>,
    member: usize,
    node: NodeId,
    most: usize,
) -> Vec<(usize, Allocation, u64)> {
    let pod = &draft.request.members[member];
    let Ok(filter) = draft.search.filter(&draft.trial, pod.class(), draft.quota) else {
        return Vec::new();
    };
    let mut exclusions: Vec<Vec<Name>> = vec![Vec::new()];
    let (mut found, mut uses) = (Vec::new(), HashSet::default());
    let mut tried = 0;
    while let Some(excluded) = exclusions.get(tried).filter(|_| tried < most).cloned() {
        tried += 1;
        let choice = if excluded.is_empty() { Choice::Any } else { Choice::Except(&excluded) };
        let Ok(allocation) = filter.check(node, choice) else { continue };
        let used = cards_and_volumes(&allocation);
        for name in &used {
            let mut more = [&excluded[..], std::slice::from_ref(name)].concat();
            more.sort_unstable();
            if !exclusions.contains(&more) {
                exclusions.push(more);
            }
        }
        if uses.insert(state_of_use(draft.trial.node(node), &allocation)) {
            found.push((
                member,
                allocation,
                FixedState::default().hash_one((pod.kind, node, used)),
            ));
        }
    }
    draft.steps += tried;
    found.reverse();
    found
}

fn cards_and_volumes(allocation: &Allocation) -> Vec<Name> {
    let cards = allocation.grants.iter().map(|grant| grant.card.clone());
    let devices = results(allocation).map(|result| result.device.clone());
    let mut names: Vec<Name> =
        cards.chain(devices).chain(existing_volumes(allocation).cloned()).collect();
    names.sort_unstable();
    names
}

fn results(allocation: &Allocation) -> impl Iterator<Item = &DeviceResult> {
    allocation.claims.iter().flat_map(|claim| &claim.results)
}

fn existing_volumes(allocation: &Allocation) -> impl Iterator<Item = &Name> {
    allocation.volumes.iter().filter_map(|binding| match &binding.supply {
        Supply::Existing(volume) => Some(volume),
        Supply::Provision(_) => None,
    })
}

/// Equal for two allocations that use the same volumes, and cards that are alike and equally full.
fn state_of_use(node: &NodeState, allocation: &Allocation) -> u64 {
    let hasher = FixedState::default();
    let cards = node.object.inventories.iter().flat_map(|inventory| &inventory.cards);
    let cards = cards.zip(node.requested.cards.iter().flatten());
    let taken =
        cards.filter(|(card, _)| allocation.grants.iter().any(|grant| grant.card == card.id));
    let cards =
        taken.map(|(card, used)| hasher.hash_one((&card.model, card.memory, card.numa, used)));
    let devices =
        results(allocation).map(|own| hasher.hash_one((&own.request, &own.pool, &own.device)));
    cards
        .chain(devices)
        .chain(existing_volumes(allocation).map(|volume| hasher.hash_one(volume)))
        .fold(0, u64::wrapping_add)
}
