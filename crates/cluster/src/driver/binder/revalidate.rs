//! Checks a placement against its node again, as the node may change before the Binding is sent.

use std::sync::Arc;

use stowage_api::protocol::agent;
use stowage_core::Scheduler;
use stowage_core::model::{Name, Node, Placement, Taint, TaintEffect};

/// How the node has changed for the worse since `placement` was decided, if it has.
pub(super) fn why_invalid(placement: &Placement, core: &Scheduler) -> Option<Name> {
    let then = &*placement.node;
    let Some(now) = core.node(&then.name).map(Arc::as_ref) else {
        return Some("the node is gone".into());
    };

    for grant in &placement.grants {
        let inventory = |node| Node::inventory(node, grant.kind).map(|(_, found)| found);
        let card = |node| inventory(node)?.cards.iter().find(|card| card.id == grant.card);
        if let Some(reason) = inventory(now).and_then(|inventory| inventory.closed.clone()) {
            return Some(reason);
        }
        if inventory(now).map(agent::serves) != inventory(then).map(agent::serves) {
            return Some("the node has another device plugin".into());
        }
        if card(now).is_none() || card(now) != card(then) {
            return Some(format!("card {} has changed or is gone", grant.card).into());
        }
    }
    if let Some(grant) = &placement.cpus
        && !core.layout(&then.name).is_some_and(|layout| layout.offers(grant))
    {
        return Some("its CPUs have been reserved or are gone".into());
    }
    let mut larger = now.allocatable.clone();
    larger.raise_to(&then.allocatable);
    let is_new_hard_taint = |taint: &Taint| {
        taint.effect != TaintEffect::PreferNoSchedule && !then.taints.contains(taint)
    };
    let change = if now.unschedulable && !then.unschedulable {
        "the node has been cordoned"
    } else if now.taints.iter().any(is_new_hard_taint) {
        "the node has a new taint"
    } else if larger != now.allocatable {
        "the node has shrunk"
    } else if then.labels.iter().any(|(key, value)| now.labels.get(key) != Some(value)) {
        "the node's labels have changed"
    } else {
        return None;
    };
    Some(change.into())
}
