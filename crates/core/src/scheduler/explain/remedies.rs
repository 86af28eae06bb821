//! Finds the changes that would let a pod in, by making each and searching again.

use super::blocking_pods::wait_for_pods;
use super::smaller::smaller_requests;
use super::what_if::{Places, WhatIf};
use crate::device::CardFilter;
use crate::model::{Amount, CORDON_TAINT, Selector, Taint, TaintEffect, Toleration};
use crate::quota::CapId;
use crate::reason::{Cause, GangWait, QuotaRejection, Rejection};
use crate::search::NodeResult;
use crate::snapshot::explanation::{Change, Remedy, Restate, Shortage};

/// How many different sets of taints are tried.
const TAINT_SETS: usize = 4;
/// Taints that say that something is wrong with a node. Nobody is advised to tolerate them.
const FAULT_TAINTS: [&str; 2] = ["node.kubernetes.io/", "stowage.dev/"];
/// How many caps may be in the way at once.
const MOST_CAPS: usize = 8;
const NO_CAP: Amount = 1 << 100;

/// Those that need no edit come first.
pub(super) fn remedies(
    what_if: &mut WhatIf<'_>,
    cause: &Cause,
    results: &[NodeResult],
    restate: Restate<'_>,
) -> Vec<Remedy> {
    let caps = higher_caps(what_if, cause);
    let mut edits = smaller_requests(what_if, restate);
    edits.extend(lower_minimum(what_if, cause));
    edits.extend(tolerations(what_if, results));
    edits.extend(fewer_conditions(what_if));
    // This is tried last because it may use up all the effort that is left.
    let without_edit = caps.or_else(|| wait_for_pods(what_if, results));
    without_edit.into_iter().chain(edits).collect()
}

fn higher_caps(what_if: &mut WhatIf<'_>, cause: &Cause) -> Option<Remedy> {
    let mut caps = Vec::new();
    let mut places = lift_caps(what_if, cause.clone(), &mut caps);
    for (id, shortage) in &mut caps {
        let Some(known) = places.take() else { break };
        let mut trial = |more: Amount| {
            what_if.accounts().move_cap(*id, shortage.cap + more);
            what_if.place()
        };
        let mut doubling = (0..100).map(|power| (1 << power) - 1);
        let enough = doubling.find_map(|more| Some((more, trial(more)?)));
        let (more, found) = enough.unwrap_or((NO_CAP, known));
        let (more, found) = bisect((more, found), more / 2, &mut trial);
        what_if.accounts().move_cap(*id, shortage.cap + more);
        (shortage.lacking, places) = (more, (more < NO_CAP / 2).then_some(found));
    }
    for (id, shortage) in &caps {
        what_if.accounts().move_cap(*id, shortage.cap);
    }
    let lacking = caps.into_iter().map(|(_, own)| own).filter(|own| own.lacking > 0);
    Some(what_if.remedy(Change::Caps(lacking.collect()), places?))
}

/// Lifts each cap that is hit. Fails if something else is in the way too.
fn lift_caps(
    what_if: &mut WhatIf<'_>,
    mut cause: Cause,
    caps: &mut Vec<(CapId, Shortage)>,
) -> Option<Places> {
    while caps.len() < MOST_CAPS {
        let accounts = what_if.accounts();
        let (id, state) = accounts.cap_behind(quota_miss(&cause)?)?;
        if caps.iter().any(|(lifted, _)| *lifted == id) {
            return None;
        }
        accounts.move_cap(id, NO_CAP);
        caps.push((id, state));
        match what_if.result() {
            Ok(_) => return what_if.place(),
            Err(reason) => cause = reason.cause,
        }
    }
    None
}

fn lower_minimum(what_if: &mut WhatIf<'_>, cause: &Cause) -> Option<Remedy> {
    let Cause::Gang(key, GangWait::DoesNotFit { fit: fit @ 1.., needed, .. }) = cause else {
        return None;
    };
    let spared = needed.checked_sub(*fit)?;
    let (minimum, places) = what_if.place_with_fewer_members(key, spared)?;
    Some(what_if.remedy(Change::Minimum(key.clone(), minimum), places))
}

fn tolerations(what_if: &mut WhatIf<'_>, results: &[NodeResult]) -> Vec<Remedy> {
    let mut sets: Vec<Vec<Taint>> = Vec::new();
    let tainted = results.iter().filter(|(_, own)| matches!(own, Some(Rejection::Taint(_))));
    for (node, _) in tainted {
        let node = &what_if.ledger().node(*node).object;
        let barring = what_if.own_shape().untolerated(node);
        let set: Vec<_> =
            barring.filter(|own| own.effect != TaintEffect::PreferNoSchedule).cloned().collect();
        let is_fault =
            |taint: &Taint| FAULT_TAINTS.iter().any(|prefix| taint.key.starts_with(prefix));
        if sets.len() < TAINT_SETS && !set.iter().any(is_fault) && !sets.contains(&set) {
            sets.push(set);
        }
    }
    let tolerate = |set: Vec<Taint>| {
        let tolerations = set.iter().map(|Taint { key, value, effect }| Toleration {
            comparison: None,
            key: Some(key.clone()),
            value: Some(value.clone()),
            effect: Some(*effect),
        });
        let places = what_if.place_edited(|shape, _| {
            shape.tolerations.extend(tolerations.clone());
            Some(())
        })?;
        Some(what_if.remedy(Change::Tolerate(set), places))
    };
    let mut remedies: Vec<_> = sets.into_iter().filter_map(tolerate).collect();
    if results.iter().any(|(_, own)| *own == Some(Rejection::Cordoned)) {
        remedies.extend(uncordon(what_if));
    }
    remedies
}

/// To a pod that tolerates the cordon, it is as good as lifted.
fn uncordon(what_if: &mut WhatIf<'_>) -> Option<Remedy> {
    let mut places = what_if.place_edited(|shape, _| {
        let key = Some(CORDON_TAINT.into());
        shape.tolerations.push(Toleration { key, ..Toleration::default() });
        Some(())
    })?;
    places.retain(|node| what_if.ledger().node(*node).object.unschedulable);
    (!places.is_empty()).then(|| what_if.remedy(Change::Uncordon, places))
}

fn fewer_conditions(what_if: &mut WhatIf<'_>) -> Vec<Remedy> {
    let any_card = what_if.place_edited(|shape, _| {
        for filter in shape.devices.iter_mut().map(|demand| &mut demand.filter) {
            *filter = CardFilter { modes: filter.modes.clone(), ..CardFilter::default() };
        }
        Some(())
    });
    let any_node = what_if.place_edited(|shape, _| {
        (shape.node_selector, shape.node_affinity) = (Selector::default(), None);
        Some(())
    });
    let any_pods = what_if.place_edited(|_, inter_pod| {
        (inter_pod.affinity, inter_pod.anti_affinity) = Default::default();
        inter_pod.spread.retain(|spread| !spread.required);
        Some(())
    });
    let tried = [Change::AnyCard, Change::AnyNode, Change::NoInterPodRules];
    let tried = tried.into_iter().zip([any_card, any_node, any_pods]);
    tried.filter_map(|(change, places)| Some(what_if.remedy(change, places?))).collect()
}

fn quota_miss(cause: &Cause) -> Option<&QuotaRejection> {
    match cause {
        Cause::Quota(miss) => Some(miss),
        Cause::Gang(_, GangWait::DoesNotFit { cause, .. }) => quota_miss(cause),
        Cause::NoNode(rejections) => rejections.iter().find_map(|(rejection, _)| match rejection {
            Rejection::Quota(miss) => Some(miss),
            _ => None,
        }),
        _ => None,
    }
}

/// Moves from a value at which `trial` succeeded as close as it can to one at which it failed. The
/// result is always a success that was seen.
pub(super) fn bisect<T>(
    mut good: (Amount, T),
    mut bad: Amount,
    mut trial: impl FnMut(Amount) -> Option<T>,
) -> (Amount, T) {
    while good.0.abs_diff(bad) > 1 {
        let middle = good.0.midpoint(bad);
        match trial(middle) {
            Some(found) => good = (middle, found),
            None => bad = middle,
        }
    }
    good
}
