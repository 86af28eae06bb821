//! What preemption would cost on one node, and what is in its way, without touching the ledger.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::node_victims::{Candidates, NodeDryRun};
use super::policy::{Policy, VictimReason};
use super::protected_until;
use super::victim_set::{Cost, VictimSet, cheapest};
use crate::device::Memory;
use crate::holder::{EquivalenceClass, Holder, HolderId, NodeId};
use crate::ledger::{Ledger, Requested};
use crate::model::{Moment, Shape};
use crate::reason::Safeguard;
use crate::search::fit::fits;
use crate::settings::Settings;

/// The times at which pods on the node leave a minimum runtime that alone protects them, in order.
pub(super) fn protection_ends(
    node: NodeId,
    policy: &Policy<'_>,
    ledger: &Ledger,
    class: &EquivalenceClass,
) -> Vec<Moment> {
    let is_young = |holder: &&Holder| {
        let reasons = [VictimReason::LowerPriority, VictimReason::BeyondShare];
        reasons
            .into_iter()
            .any(|reason| protected_until(policy, ledger, (class, holder), reason).is_some())
    };
    let young = ledger.holders_on(node).map(|(_, holder)| holder).filter(is_young);
    let mut ends =
        Vec::from_iter(young.filter_map(|holder| policy.protection_ends(ledger, class, holder)));
    if !ends.is_empty() && !class.shape.may_run_on(&ledger.node(node).object) {
        ends.clear();
    }
    ends.sort_unstable();
    ends.dedup();
    ends
}

pub(super) fn safeguard_in_the_way(
    node: NodeId,
    policy: &Policy<'_>,
    ledger: &Ledger,
    class: &EquivalenceClass,
) -> Option<Safeguard> {
    let has_one = |holder: &Holder| {
        let own = &holder.class.attributes;
        own.priority < class.attributes.priority
            && (own.protection.is_label() || policy.records.budgets_over(holder).next().is_some())
    };
    ledger.holders_on(node).find(|(_, holder)| has_one(holder))?;
    let settings = Settings { reclaim: false, ..policy.settings };
    estimate(node, &Policy { ignores_safeguards: true, settings, ..*policy }, ledger, class)?
        .safeguard
}

pub(super) fn estimate(
    id: NodeId,
    policy: &Policy<'_>,
    ledger: &Ledger,
    class: &EquivalenceClass,
) -> Option<Cost> {
    let node = ledger.node(id);
    if !node.exists
        || !class.shape.may_run_on(&node.object)
        || keeps_too_many_cards(id, policy, ledger, class)
    {
        return None;
    }
    let mut candidates = Candidates::on(id, policy, ledger, class, &[]);
    let (requested, removed) = (Cow::Borrowed(&node.requested), Vec::new());
    let mut copy = NodeCopy { ledger, shape: &class.shape, node: id, requested, removed };
    let sets = candidates.sufficient_sets(&mut copy, false);
    Some(cheapest(&sets, || VictimSet::new(policy, ledger, class, &[]))?.cost)
}

/// Whether the pods that must stay leave too few whole cards. One or two of them settle this for most nodes.
fn keeps_too_many_cards(
    id: NodeId,
    policy: &Policy<'_>,
    ledger: &Ledger,
    class: &EquivalenceClass,
) -> bool {
    let demands = class.shape.devices.iter().filter(|_| class.shape.claims.is_empty());
    demands.filter(|own| own.whole && ledger.catalog[own.kind].checks.memory).any(|demand| {
        let Some((position, inventory)) = ledger.node(id).object.inventory(demand.kind) else {
            return false;
        };
        let asks = demand.asks.iter().filter(|ask| ask.memory == Memory::Percent(100));
        let wanted = asks.map(|ask| ask.count as usize).max().unwrap_or(0);
        let staying =
            ledger.holders_on(id).filter(|(_, own)| policy.reason(ledger, class, own).is_none());
        let mut kept = SmallVec::<[usize; 16]>::new();
        staying.flat_map(|(_, own)| &own.charged.charges).any(|charge| {
            if charge.inventory == position
                && charge.amount.memory > 0
                && !kept.contains(&charge.card)
            {
                kept.push(charge.card);
            }
            wanted > 0 && wanted + kept.len() > inventory.cards.len()
        })
    })
}

/// A copy of what is requested of one node.
struct NodeCopy<'a> {
    ledger: &'a Ledger,
    shape: &'a Shape,
    node: NodeId,
    requested: Cow<'a, Requested>,
    removed: Vec<HolderId>,
}

impl NodeDryRun for NodeCopy<'_> {
    fn remove(&mut self, id: HolderId) {
        let Some(holder) = self.ledger.holder(id) else { return };
        self.removed.push(id);
        let others = self.ledger.holders_on(self.node).filter(|(id, _)| !self.removed.contains(id));
        self.requested.to_mut().remove(holder, others.map(|(_, other)| other));
    }

    fn put_back(&mut self, id: HolderId) {
        let Some(holder) = self.ledger.holder(id) else { return };
        self.removed.retain(|removed| *removed != id);
        self.requested.to_mut().add(holder);
    }

    fn pod_fits(&mut self) -> bool {
        if !self.requested.pools.is_empty() {
            self.requested.to_mut().pools =
                self.ledger.pools_without(self.node, |id| self.removed.contains(&id));
        }
        fits(&self.ledger.catalog, self.shape, self.ledger.node(self.node), &self.requested)
    }
}
