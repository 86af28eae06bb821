//! Puts victims back wherever a draft can do without their capacity.
//!
//! The victims for one member on one node have nobody to spare. But those of a later member, or the
//! other members of a gang that goes whole, can free capacity that makes an earlier victim needless.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::backtrack::is_greedy_exact;
use super::domains::required_scope;
use super::draft::Draft;
use super::placing::place_minimum;
use crate::holder::{NodeId, ReservationId};
use crate::model::{Amount, ObjectKey};
use crate::preemption::{Policy, Victim};

/// After this many steps, victims are spared only where moving the members beside them is enough.
const MOST_STEPS_PLANNING_AFRESH: usize = 65_536;
/// After this many steps, the victims that have not been looked at stay victims.
const MOST_STEPS: usize = 4 * MOST_STEPS_PLANNING_AFRESH;

/// Victims that can only be put back together.
#[derive(PartialEq, Eq, Hash)]
enum Unit {
    /// The victim at this position.
    One(usize),
    /// A gang that is evicted whole.
    Gang(ObjectKey),
    Reservation(ReservationId),
}

pub(super) fn spare_unneeded_victims(draft: &mut Draft<'_>, policy: &Policy<'_>) {
    let start = draft.steps;
    let mut units = units(draft, policy);
    // Costliest first, as each victim that is spared makes the others more necessary.
    units.sort_by_key(|unit| {
        let safeguard = unit.iter().map(|(_, victim)| victim.safeguard).max();
        let work = unit.iter().map(|(_, own)| {
            let ends_service = draft.trial.services.running_beside(&own.holder) == Some(0);
            policy.loss_with(&draft.trial, &own.holder, ends_service)
        });
        let work = work.fold(0, Amount::saturating_add);
        Reverse((safeguard, policy.weight(&unit[0].1.holder), work, unit.len()))
    });
    // With pod affinity or spread a pod that is put back can also help, so then a round is repeated.
    let can_help = draft.request.members.iter().any(|member| member.depends_on_order());
    loop {
        let before = units.len();
        units.retain(|unit| !spare(draft, unit, draft.steps - start));
        if units.len() == before || !can_help {
            break;
        }
    }
    let mut needed = units.concat();
    needed.sort_by_key(|(position, _)| *position);
    draft.victims = needed.into_iter().map(|(_, victim)| victim).collect();
}

/// The draft's victims, each with its position, grouped into units.
fn units(draft: &mut Draft<'_>, policy: &Policy<'_>) -> Vec<Vec<(usize, Victim)>> {
    let (mut units, mut numbers) = (Vec::new(), HashMap::default());
    for (position, victim) in std::mem::take(&mut draft.victims).into_iter().enumerate() {
        let is_gone = |gang: &&ObjectKey| {
            policy.evicts(&victim.holder) && draft.trial.active_members(gang).is_empty()
        };
        let unit = match (
            victim.holder.owner.reservation(),
            victim.holder.class.attributes.gang.as_ref().filter(is_gone),
        ) {
            (Some(reservation), _) => Unit::Reservation(reservation),
            (None, Some(gang)) => Unit::Gang(gang.clone()),
            (None, None) => Unit::One(position),
        };
        let number = *numbers.entry(unit).or_insert(units.len());
        units.resize_with(units.len().max(number + 1), Vec::new);
        units[number].push((position, victim));
    }
    units
}

/// Puts the unit back if all members still find a place.
fn spare(draft: &mut Draft<'_>, unit: &[(usize, Victim)], steps_spent: usize) -> bool {
    if steps_spent > MOST_STEPS {
        return false;
    }
    let request = draft.request;
    let put_back = |draft: &mut Draft<'_>| {
        unit.iter().for_each(|(_, victim)| draft.trial.hold(victim.id, victim.holder.clone()));
    };
    let affects_all =
        unit.iter().any(|(_, victim)| !victim.holder.class.inter_pod.anti_affinity.is_empty());
    // A member on another node is affected only through its quota, which one of each kind shows.
    let last_of_kind: HashMap<usize, usize> =
        draft.placed.iter().map(|member| (request.members[*member].kind, *member)).collect();
    let is_affected = |draft: &Draft<'_>, member: usize| {
        let pod = &request.members[member];
        affects_all
            || pod.looks_at_other_nodes()
            || last_of_kind[&pod.kind] == member
            || unit.iter().any(|(_, victim)| Some(victim.holder.node) == draft.node_of(member))
    };
    let move_affected = |draft: &mut Draft<'_>, members: &[(usize, NodeId)]| {
        put_back(draft);
        members.iter().all(|&(member, node)| {
            let scope = required_scope(draft, member);
            let allocation = draft.best(member, &[node], scope.as_deref());
            allocation.map(|allocation| draft.place(member, allocation)).is_ok()
        })
    };
    let plan_afresh = |draft: &mut Draft<'_>, _: &[(usize, NodeId)]| {
        put_back(draft);
        place_minimum(draft).is_ok()
    };
    let has_required_level = request.groups.iter().any(|group| group.levels.required.is_some());
    draft.try_again(is_affected, move_affected)
        || (steps_spent < MOST_STEPS_PLANNING_AFRESH
            && draft.chosen_scopes.is_none()
            && (has_required_level || !is_greedy_exact(draft))
            && draft.try_again(|_, _| true, plan_afresh))
}
