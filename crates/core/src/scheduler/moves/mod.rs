//! Plans where running pods would go if their nodes were emptied. This changes the ledger, so it is only for
//! a scheduler that is thrown away afterwards.

mod drain;
mod repack;

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub(super) use drain::drain;
pub(super) use repack::repack;

use super::context::Context;
use super::state::State;
use crate::holder::{EquivalenceClass, Holder, HolderId, HolderState, NodeId, Owner};
use crate::intern::Interned;
use crate::model::{Amount, InterPod, Mobility, ObjectKey, Resources, SchedulingAttributes, Shape};
use crate::plan::size;
use crate::snapshot::moves::{AffectedBudget, AffectedGang, Move, MovePlan};

/// More pods than any node allows.
const ALL_PODS: Amount = 1 << 80;

/// The pods that must go for the node to be free, largest first.
fn leaving(state: &State, node: NodeId) -> Vec<HolderId> {
    let mut pods = Vec::from_iter(state.ledger.holders_on(node).filter(|(_, own)| {
        own.state() == HolderState::Active
            && state.pods[own.owner.pod()].status.mobility != Mobility::TiedToNode
    }));
    pods.sort_by_cached_key(|(_, own)| (Reverse(size(&own.class.shape)), own.arrival));
    pods.into_iter().map(|(id, _)| id).collect()
}

/// What a running pod would ask for if it were new. It keeps its claims.
fn shape_as_new(state: &State, held: &Holder) -> Shape {
    let mut shape =
        Shape::clone(state.pods[held.owner.pod()].placed_as.as_ref().unwrap_or(&held.class.shape));
    if shape.claims.is_empty() {
        shape.claims.clone_from(&held.class.shape.claims);
    }
    shape
}

/// The pod as a new one of this class, with its place still to be filled in.
fn renewed(held: &Holder, class: Interned<EquivalenceClass>) -> Holder {
    Holder { class, verified: true, initialised: false, replacement: None, ..held.clone() }
}

/// Makes a node look full to every pod. Unlike a cordon, this cannot be tolerated.
struct NodeCloser(Holder);

impl NodeCloser {
    fn new(Context { state, now, .. }: &mut Context<'_>) -> Self {
        let shape =
            Shape { requests: Resources::from_iter([("pods", ALL_PODS)]), ..Shape::default() };
        let class = state.classes.intern(
            shape,
            InterPod::default(),
            Vec::new(),
            SchedulingAttributes::default(),
        );
        let pod = state.pods.add("closed".into(), ObjectKey::default(), class, HolderId::default());
        let owner = Owner::Nomination(pod, Default::default());
        Self(Holder { owner, is_abandoned: true, ..state.pods.unplaced_holder(pod, *now) })
    }

    /// Retiring the holder opens the node again.
    fn close(&self, state: &mut State, node: NodeId) -> HolderId {
        let id = state.ledger.new_holder_id();
        state.ledger.replace(id, Some(Holder { node, ..self.0.clone() }));
        id
    }
}

/// The plan for pods that were at `before`, and are wherever the ledger has them now.
fn describe(
    context: &Context<'_>,
    before: &[(HolderId, Holder)],
    freed: impl Iterator<Item = NodeId>,
) -> MovePlan {
    let (state, mut plan) = (&*context.state, MovePlan::default());
    let name = |node| state.ledger.node(node).object.name.clone();
    let (mut gangs, mut budgets) = (BTreeMap::new(), BTreeMap::new());
    for (id, old) in before {
        let new = state.ledger.holder(*id);
        plan.moves.extend(new.map(|new| Move {
            pod: old.key.clone(),
            from: name(old.node),
            to: name(new.node),
            cards: new.device_names().cloned().collect(),
            cpus: new.cpus.as_ref().map(|own| own.cpus.clone()).unwrap_or_default(),
            has_controller: state.pods[old.owner.pod()].status.mobility == Mobility::Replaced,
        }));
        if let Some(key) = &old.class.attributes.gang {
            let (running, minimum) =
                (state.ledger.active_members(key).len(), state.gangs.minimum_of(key));
            let gang = gangs.entry(key).or_insert_with(|| AffectedGang {
                key: key.clone(),
                running,
                leaving: 0,
                minimum,
            });
            gang.leaving += 1;
            gang.running += usize::from(new.is_none());
        }
        for (key, own) in context.records.budgets_over(old) {
            budgets
                .entry(key)
                .or_insert_with(|| AffectedBudget {
                    key: key.clone(),
                    leaving: 0,
                    allowed: own.allowed,
                })
                .leaving += 1;
        }
    }
    plan.freed_nodes.extend(freed.map(name));
    plan.freed_nodes.sort_unstable();
    MovePlan {
        gangs: gangs.into_values().collect(),
        budgets: budgets.into_values().collect(),
        ..plan
    }
}
