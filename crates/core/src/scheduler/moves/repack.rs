//! Frees whole nodes by moving their pods to other nodes that are in use.
//!
//! Nodes are tried from the emptiest up, and one is emptied only if every pod finds a place.

use foldhash::HashSet;

use super::{NodeCloser, describe, leaving, renewed, shape_as_new};
use crate::holder::{Holder, HolderId, HolderState, NodeId};
use crate::ledger::NodeState;
use crate::model::{Amount, NodePolicy, Protection, Shape};
use crate::scheduler::context::Context;
use crate::scheduler::state::State;
use crate::search::Query;
use crate::snapshot::moves::MovePlan;

pub(in crate::scheduler) fn repack(context: &mut Context<'_>) -> MovePlan {
    context.state.ledger.update_quotas();
    let closer = NodeCloser::new(context);
    let state = &mut *context.state;
    let (empty, mut used): (Vec<_>, Vec<_>) =
        state.ledger.nodes().map(|(id, _)| id).partition(|id| leaving(state, *id).is_empty());
    empty.into_iter().for_each(|node| _ = closer.close(state, node));
    used.sort_by_cached_key(|node| load(state, *node));
    let (with_devices, others): (Vec<_>, Vec<_>) =
        used.into_iter().partition(|id| has_devices(state.ledger.node(*id)));

    let (mut before, mut moved, mut freed) = (Vec::new(), HashSet::default(), Vec::new());
    for nodes in [with_devices, others] {
        for &node in &nodes {
            let closed = closer.close(context.state, node);
            match empty_node(context, node) {
                Some(pods) => {
                    before.extend(pods.into_iter().filter(|(id, _)| moved.insert(*id)));
                    freed.push(node);
                }
                None => _ = context.state.ledger.retire(closed),
            }
        }
        // A node without devices is not freed at the cost of the CPUs that devices need.
        nodes.into_iter().for_each(|node| _ = closer.close(context.state, node));
    }
    describe(context, &before, freed.into_iter())
}

fn has_devices(node: &NodeState) -> bool {
    node.device_fullness().is_some()
}

/// Small nodes go first, as large ones can take the most. Then those that hold the least.
fn load(state: &State, id: NodeId) -> impl Ord + use<> {
    let (node, pods) = (state.ledger.node(id), leaving(state, id));
    let held = || pods.iter().filter_map(|id| state.ledger.holder(*id));
    let cards: Amount =
        held().flat_map(|own| own.cards_on(&node.object)).map(|(.., part)| part).sum();
    let claimed =
        held().flat_map(|own| &own.claims).map(|own| own.allocation.results.len()).sum::<usize>();
    let cpu: Amount = held().map(|own| own.class.shape.requests.cpu).sum();
    let size = node.object.cards().count() as Amount
        + node.only_counted.iter().map(|(_, count)| count).sum::<Amount>();
    (
        size,
        if has_devices(node) { 0 } else { node.object.allocatable.cpu },
        cards,
        claimed,
        if size + claimed as Amount > 0 { 0 } else { cpu },
        pods.len(),
        node.object.name.clone(),
    )
}

/// Whether the pod can be evicted by itself, and its replacement is sure to be allowed in the planned place.
fn may_move(context: &Context<'_>, held: &Holder) -> bool {
    let (attributes, pod) = (&held.class.attributes, &context.state.pods[held.owner.pod()]);
    attributes.gang.is_none()
        && attributes.protection == Protection::None
        && attributes.reservation_affinity.is_none()
        && !held.class.inter_pod.needs_other_pods()
        && !pod.status.asks_to_stay
        && context.records.budgets_over(held).all(|(_, own)| own.allowed > 0)
}

/// Moves every pod off a closed node, or none. Returns them as they were.
fn empty_node(context: &mut Context<'_>, node: NodeId) -> Option<Vec<(HolderId, Holder)>> {
    let ledger = &context.state.ledger;
    let has_reservations =
        ledger.holders_on(node).filter(|(_, own)| own.state() == HolderState::Reserved).count() > 1;
    let pods = leaving(context.state, node);
    (!has_reservations
        && pods.iter().filter_map(|id| ledger.holder(*id)).all(|own| may_move(context, own)))
    .then_some(())?;
    let mut before = Vec::new();
    for id in pods {
        let Context { state, search, .. } = context;
        let held = state.ledger.replace(id, None)?;
        let shape = Shape {
            node_policy: NodePolicy::Binpack,
            preferred_nodes: Vec::new(),
            ..shape_as_new(state, &held)
        };
        let class = state.classes.with_shape(&held.class, shape);
        let moved = search
            .best(&state.ledger, Query::anywhere(&class))
            .map(|place| renewed(&held, class).at(place));
        before.push((id, held));
        match moved {
            Ok(moved) => _ = state.ledger.replace(id, Some(moved)),
            Err(_) => {
                before.into_iter().for_each(|(id, held)| _ = state.ledger.replace(id, Some(held)));
                return None;
            }
        }
    }
    Some(before)
}
