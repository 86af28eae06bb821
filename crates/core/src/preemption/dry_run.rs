//! Estimates what preemption would cost on every node, without touching the ledger.
//!
//! An estimate looks at its node alone and may be several steps old. It only decides in which order
//! the planner tries the nodes.

use super::node_victims::{Candidates, NodeDryRun};
use super::policy::{Policy, VictimReason};
use super::protected_until;
use super::victim_set::{Cost, VictimSet, cheapest};
use crate::holder::{EquivalenceClass, Holder, HolderId, NodeId};
use crate::intern::Interned;
use crate::ledger::{Ledger, Requested};
use crate::model::{Moment, Shape};
use crate::reason::Safeguard;
use crate::reservations::Purpose;
use crate::search::fit::fits;
use crate::settings::Settings;

/// Estimating this many nodes takes a few milliseconds, after which other pods get their turn.
const NODES_PER_STEP: usize = 256;

pub(crate) struct DryRun {
    purpose: Purpose,
    /// One for each shape among the preemptor's pods.
    shapes: Vec<Estimates>,
    next_node: usize,
    /// The first node on which only a safeguard keeps a pod from evicting enough.
    pub safeguarded: Option<(NodeId, Safeguard)>,
    /// The first time at which a pod that could be displaced leaves its minimum runtime, and its node.
    pub first_protection_end: Option<(Moment, NodeId)>,
    /// The first time at which enough have left it on a node where too few have now.
    pub first_node_unprotected: Option<(Moment, NodeId)>,
}

struct Estimates {
    class: Interned<EquivalenceClass>,
    /// The nodes on which preemption could help, in order of id.
    costs: Vec<(NodeId, Cost)>,
}

impl Estimates {
    fn cost_on(&self, node: NodeId) -> Option<Cost> {
        let at = self.costs.binary_search_by_key(&node, |(node, _)| *node).ok()?;
        Some(self.costs[at].1)
    }
}

impl DryRun {
    /// A dry run that has not looked at any node yet.
    pub fn new<'a>(
        purpose: Purpose,
        pods: impl Iterator<Item = &'a Interned<EquivalenceClass>>,
    ) -> Self {
        let mut shapes: Vec<Estimates> = Vec::new();
        for class in pods {
            if !shapes.iter().any(|known| known.class.shape == class.shape) {
                shapes.push(Estimates { class: class.clone(), costs: Vec::new() });
            }
        }
        Self {
            purpose,
            shapes,
            next_node: 0,
            safeguarded: None,
            first_protection_end: None,
            first_node_unprotected: None,
        }
    }

    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    /// Whether a dry run over this ledger takes more than one step.
    pub fn is_long(ledger: &Ledger) -> bool {
        ledger.node_id_limit() > NODES_PER_STEP
    }

    /// Estimates the next nodes, and returns whether they were the last.
    pub fn advance(&mut self, ledger: &Ledger, policy: &Policy<'_>) -> bool {
        let end = ledger.node_id_limit().min(self.next_node + NODES_PER_STEP);
        self.estimate((self.next_node as u32..end as u32).map(NodeId), ledger, policy);
        self.next_node = end;
        end == ledger.node_id_limit()
    }

    /// Estimates these nodes, which must follow all earlier ones in order of id.
    pub fn estimate(
        &mut self,
        nodes: impl Iterator<Item = NodeId>,
        ledger: &Ledger,
        policy: &Policy<'_>,
    ) {
        for node in nodes {
            for Estimates { class, costs } in &mut self.shapes {
                let (cost, ends) = (
                    estimate(node, policy, ledger, class),
                    protection_ends(node, policy, ledger, class),
                );
                let first_end = ends.first().map(|end| (*end, node));
                self.first_protection_end =
                    self.first_protection_end.into_iter().chain(first_end).min();
                if cost.is_none() {
                    let known = self.first_node_unprotected;
                    let mut sooner = ends
                        .into_iter()
                        .take_while(|end| known.is_none_or(|(known, _)| *end < known));
                    let end = sooner.find(|end| {
                        estimate(node, &Policy { now: *end, ..*policy }, ledger, class).is_some()
                    });
                    self.first_node_unprotected = end.map(|end| (end, node)).or(known);
                }
                match cost {
                    Some(cost) => costs.push((node, cost)),
                    None if self.safeguarded.is_none() && self.purpose == Purpose::Preempt => {
                        let safeguard = safeguard_in_the_way(node, policy, ledger, class);
                        self.safeguarded = safeguard.map(|safeguard| (node, safeguard));
                    }
                    None => {}
                }
            }
        }
    }

    /// Nobody is to be evicted from `nodes`.
    pub fn exclude(&mut self, nodes: &[NodeId]) {
        for shape in &mut self.shapes {
            shape.costs.retain(|(node, _)| !nodes.contains(node));
        }
    }

    /// The lowest estimate on any of `nodes`, for any of the preemptor's pods.
    pub fn lowest_cost(&self, nodes: &[NodeId]) -> Option<Cost> {
        let on_node =
            |node: &NodeId| self.shapes.iter().filter_map(|shape| shape.cost_on(*node)).min();
        nodes.iter().filter_map(on_node).min()
    }

    /// The estimates for a pod of this shape, on the nodes `within` or on all.
    pub(super) fn costs(
        &self,
        shape: &Interned<Shape>,
        within: Option<&[NodeId]>,
    ) -> Vec<(NodeId, Cost)> {
        let Some(known) = self.shapes.iter().find(|known| known.class.shape == *shape) else {
            return Vec::new();
        };
        match within {
            None => known.costs.clone(),
            Some(nodes) => {
                nodes.iter().filter_map(|node| Some((*node, known.cost_on(*node)?))).collect()
            }
        }
    }
}

/// The times at which pods on the node leave a minimum runtime that alone protects them, in order.
fn protection_ends(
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

fn safeguard_in_the_way(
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

fn estimate(
    id: NodeId,
    policy: &Policy<'_>,
    ledger: &Ledger,
    class: &EquivalenceClass,
) -> Option<Cost> {
    let node = ledger.node(id);
    if !node.exists || !class.shape.may_run_on(&node.object) {
        return None;
    }
    let (requested, removed) = (node.requested.clone(), Vec::new());
    let mut copy = NodeCopy { ledger, shape: &class.shape, node: id, requested, removed };
    let sets = Candidates::on(id, policy, ledger, class, &[]).sufficient_sets(&mut copy, false);
    Some(cheapest(&sets, || VictimSet::new(policy, ledger, class, &[]))?.cost)
}

/// A copy of what is requested of one node.
struct NodeCopy<'a> {
    ledger: &'a Ledger,
    shape: &'a Shape,
    node: NodeId,
    requested: Requested,
    removed: Vec<HolderId>,
}

impl NodeDryRun for NodeCopy<'_> {
    fn remove(&mut self, id: HolderId) {
        let Some(holder) = self.ledger.holder(id) else { return };
        self.removed.push(id);
        let others = self.ledger.holders_on(self.node).filter(|(id, _)| !self.removed.contains(id));
        self.requested.remove(holder, others.map(|(_, other)| other));
    }

    fn put_back(&mut self, id: HolderId) {
        let Some(holder) = self.ledger.holder(id) else { return };
        self.removed.retain(|removed| *removed != id);
        self.requested.add(holder);
    }

    fn pod_fits(&mut self) -> bool {
        if !self.requested.pools.is_empty() {
            self.requested.pools =
                self.ledger.pools_without(self.node, |id| self.removed.contains(&id));
        }
        fits(&self.ledger.catalog, self.shape, self.ledger.node(self.node), &self.requested)
    }
}
