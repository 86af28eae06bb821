//! Looks after the pods on cards that are out of service, and on nodes that are lost.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;

use super::Action;
use super::apply::Applier;
use super::context::Context;
use super::pods::SchedulingState;
use super::state::State;
use crate::device::{CardFault, OutageKind};
use crate::holder::{HolderId, HolderState, NodeId};
use crate::ledger::{Ledger, NodeState, Revision};
use crate::model::{Moment, Name, Protection};
use crate::queue::ClusterEvent;

/// The nodes that are lost or have a card out of service, and those that have just recovered.
#[derive(Default)]
pub(super) struct Failures {
    nodes: BTreeMap<NodeId, WatchedNode>,
    as_of: Revision,
}

#[derive(Default)]
struct WatchedNode {
    /// When each card was first seen to need a reset.
    needs_reset_since: HashMap<Name, Moment>,
    next: NextCheck,
}

/// When a node is checked again although it has not changed.
#[derive(Default)]
struct NextCheck {
    at: Option<Moment>,
    /// An eviction waits for a budget or for a pause to end, which any event may bring about.
    in_every_step: bool,
}

impl NextCheck {
    fn by(&mut self, time: Moment) {
        self.at = Some(self.at.map_or(time, |known| known.min(time)));
    }
}

fn is_lost(node: &NodeState) -> bool {
    !node.exists || node.object.is_lost()
}

fn needs_watching(node: &NodeState) -> bool {
    (node.exists || !node.holders.is_empty())
        && (is_lost(node) || node.object.cards().any(|card| card.outage.is_some()))
}

impl Failures {
    pub fn node_changed(&mut self, ledger: &Ledger, id: NodeId, now: Moment) {
        let node = ledger.node(id);
        if !(needs_watching(node) || self.nodes.contains_key(&id)) {
            return;
        }
        let known = &mut self.nodes.entry(id).or_default().needs_reset_since;
        let failed = node.object.cards().filter(|card| {
            card.outage.as_ref().is_some_and(|own| own.kind == OutageKind::NeedsReset)
        });
        *known = failed
            .map(|card| (card.id.clone(), known.get(&card.id).copied().unwrap_or(now)))
            .collect();
    }

    /// Has the node checked in the next step.
    pub fn check_soon(&mut self, id: NodeId) {
        self.nodes.entry(id).or_default().next.in_every_step = true;
    }

    pub fn next_check(&self) -> Option<Moment> {
        self.nodes.values().filter_map(|node| node.next.at).min()
    }
}

/// Checks the watched nodes that have changed or are due, and returns what their pods are to be told.
pub(super) fn check(context: &mut Context<'_>, applier: &mut Applier) -> Vec<Action> {
    let State { failures, ledger, .. } = &mut *context.state;
    let mut actions = Vec::new();
    if failures.nodes.is_empty() {
        return actions;
    }
    for id in ledger.journal.since(std::mem::replace(&mut failures.as_of, ledger.journal.now())) {
        failures.nodes.entry(id).and_modify(|node| node.next.in_every_step = true);
    }
    let is_due =
        |next: &NextCheck| next.in_every_step || next.at.is_some_and(|at| at <= context.now);
    let due = Vec::from_iter(failures.nodes.extract_if(.., |_, node| is_due(&node.next)));
    for (id, mut node) in due {
        node.next = NextCheck::default();
        for holder in context.state.ledger.node(id).holders.clone() {
            check_abandoned(context.state, holder, context.now).inspect(|time| node.next.by(*time));
            check_cards((context, applier), holder, &mut node, &mut actions);
        }
        if needs_watching(context.state.ledger.node(id)) {
            context.state.failures.nodes.insert(id, node);
        }
    }
    actions
}

/// The part of [`check`] that decides nothing, for a reader of the cluster.
pub(super) fn discount_abandoned_pods(state: &mut State, now: Moment) {
    let holders = Vec::from_iter(
        state.failures.nodes.keys().flat_map(|id| state.ledger.node(*id).holders.clone()),
    );
    holders.into_iter().for_each(|holder| _ = check_abandoned(state, holder, now));
}

/// No kubelet ends the pods of a lost node. They keep their cards, in case it comes back, but their
/// quota is needed for their replacements. Returns when to check again.
fn check_abandoned(state: &mut State, id: HolderId, now: Moment) -> Option<Moment> {
    let holder = state.ledger.holder(id).filter(|own| own.state() == HolderState::Terminating)?;
    let grace_ends_at = state.pods[holder.owner.pod()].status.grace_ends_at;
    let due = grace_ends_at.filter(|_| is_lost(state.ledger.node(holder.node)));
    let is_abandoned = due.is_some_and(|due| due <= now);
    if holder.is_abandoned != is_abandoned {
        state.ledger.edit(id, |holder| holder.is_abandoned = is_abandoned);
        state.queue.notify(ClusterEvent::CapacityFreed);
    }
    due.filter(|due| now < *due)
}

fn check_cards(
    (context, applier): (&mut Context<'_>, &mut Applier),
    id: HolderId,
    node: &mut WatchedNode,
    actions: &mut Vec<Action>,
) {
    let State { ledger, pods, .. } = &mut *context.state;
    let Some(holder) = ledger.holder(id).filter(|own| own.state() == HolderState::Active) else {
        return;
    };
    let pod = &mut pods[holder.owner.pod()];
    if pod.state != SchedulingState::Bound {
        return;
    }
    let fault = holder.card_fault(&ledger.node(holder.node).object);
    if fault != pod.card_fault || (fault.is_none() && pod.status.has_card_fault) {
        pod.card_fault.clone_from(&fault);
        actions.push(Action::ReportCard { uid: pod.uid.clone(), fault: fault.clone() });
    }
    let is_replaced =
        pod.workload.is_some() && holder.class.attributes.protection != Protection::Static;
    let timeout = context.settings.failed_card_timeout;
    match fault.filter(|_| is_replaced).and_then(|fault| eviction_due(&fault, node, timeout)) {
        Some(due) if due > context.now => node.next.by(due),
        Some(_) if may_evict(context, id) => applier.evict_from_card(context, id),
        Some(_) => node.next.in_every_step = true,
        None => {}
    }
}

fn eviction_due(
    fault: &CardFault,
    node: &WatchedNode,
    timeout: Option<Duration>,
) -> Option<Moment> {
    match fault.outage.kind {
        OutageKind::Unhealthy => None,
        OutageKind::NeedsReset => {
            Some(node.needs_reset_since.get(&fault.card)?.saturating_add(timeout?))
        }
        OutageKind::Drained => Some(Moment::ZERO),
    }
}

/// Budgets count as they do for the Eviction API.
fn may_evict(Context { state, records, .. }: &Context<'_>, id: HolderId) -> bool {
    state.ledger.holder(id).is_some_and(|holder| {
        records.budgets_over(holder).all(|(_, own)| own.allowed > 0)
            && !records.is_backing_off(holder.owner.pod())
    })
}
