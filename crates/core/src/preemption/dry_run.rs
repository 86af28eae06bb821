//! Collects the estimates of what preemption would cost, a few nodes in each step.
//!
//! An estimate looks at its node alone and may be several steps old. It only decides in which order
//! the planner tries the nodes.
//!
//! Once enough nodes have an estimate, the others get one only if their victims could be less
//! important. So no priority is evicted needlessly, and the least lost work is that of a large sample.

use std::collections::BinaryHeap;

use super::estimate::{estimate, protection_ends, safeguard_in_the_way};
use super::policy::Policy;
use super::victim_set::Cost;
use crate::holder::{EquivalenceClass, NodeId};
use crate::intern::Interned;
use crate::ledger::Ledger;
use crate::model::{Moment, Shape};
use crate::reason::Safeguard;
use crate::reservations::Purpose;

/// Estimating this many nodes takes a few milliseconds, after which other pods get their turn.
const NODES_PER_STEP: usize = 256;
/// About so many nodes are passed over in the time of one estimate.
const SKIPS_PER_ESTIMATE: usize = 16;
/// How many nodes are compared, beyond one for each of the preemptor's pods.
const NODES_COMPARED: usize = 255;
/// A large odd number, which scatters the first nodes for seeds that follow each other.
const SCATTER: u64 = 2_654_435_761;

pub(crate) struct DryRun {
    purpose: Purpose,
    /// One for each shape among the preemptor's pods.
    shapes: Vec<Estimates>,
    /// The first `.1` nodes are gone through in a circle that begins at node `.0`. Any others follow in order.
    circle: (usize, usize),
    nodes_done: usize,
    /// Whether nodes may be passed over, and whether any has been.
    may_skip: bool,
    has_skipped: bool,
    /// The first node on which only a safeguard keeps a pod from evicting enough.
    pub safeguarded: Option<(NodeId, Safeguard)>,
    /// The first time at which a pod that could be displaced leaves its minimum runtime, and its node.
    pub first_protection_end: Option<(Moment, NodeId)>,
    /// The first time at which enough have left it on a node where too few have now.
    pub first_node_unprotected: Option<(Moment, NodeId)>,
}

struct Estimates {
    class: Interned<EquivalenceClass>,
    /// How many of the preemptor's pods have this shape.
    pods: usize,
    /// The nodes on which preemption could help. They are in order of id once the dry run is done.
    costs: Vec<(NodeId, Cost)>,
    /// The lowest costs so far, one for each pod.
    lowest: BinaryHeap<Cost>,
}

impl Estimates {
    fn add(&mut self, node: NodeId, cost: Cost) {
        self.costs.push((node, cost));
        self.lowest.push(cost);
        if self.lowest.len() > self.pods {
            self.lowest.pop();
        }
    }

    /// Whether there are enough nodes already, and this one could offer no less important victims.
    fn can_do_without(&self, node: NodeId, ledger: &Ledger, policy: &Policy<'_>) -> bool {
        let to_beat = self.lowest.peek().filter(|_| self.costs.len() >= self.pods + NODES_COMPARED);
        to_beat.is_some_and(|cost| {
            !ledger.holders_on(node).any(|(_, holder)| {
                cost.could_be_lowered_by(policy, holder)
                    && policy.reason(ledger, &self.class, holder).is_some()
            })
        })
    }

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
            match shapes.iter_mut().find(|known| known.class.shape == class.shape) {
                Some(known) => known.pods += 1,
                None => shapes.push(Estimates {
                    class: class.clone(),
                    pods: 1,
                    costs: Vec::new(),
                    lowest: BinaryHeap::new(),
                }),
            }
        }
        Self {
            purpose,
            shapes,
            circle: (0, 0),
            nodes_done: 0,
            may_skip: false,
            has_skipped: false,
            safeguarded: None,
            first_protection_end: None,
            first_node_unprotected: None,
        }
    }

    /// Lets it pass over nodes once it has enough. `seed` picks the first node.
    #[must_use]
    pub fn sampling(self, ledger: &Ledger, seed: u64) -> Self {
        let nodes = if Self::is_long(ledger) { ledger.node_id_limit() } else { 0 };
        Self { circle: (seed.wrapping_mul(SCATTER) as u32 as usize, nodes), may_skip: true, ..self }
    }

    /// Whether a plan's victims are no more important than the estimates promised. If they are, a rule that
    /// looks beyond one node was in the way, and a node that was passed over may be better.
    pub fn has_foreseen(&self, cost: Cost) -> bool {
        self.shapes
            .iter()
            .filter_map(|own| own.lowest.peek())
            .any(|estimate| !cost.is_graver_than(*estimate))
    }

    /// Begins again and passes over no node. Returns false, and does nothing, if none was passed over.
    pub fn restart_with_all_nodes(&mut self) -> bool {
        let restarts = std::mem::take(&mut self.has_skipped);
        if restarts {
            (self.nodes_done, self.may_skip) = (0, false);
            for shape in &mut self.shapes {
                shape.costs.clear();
            }
        }
        restarts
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
        let (nodes, mut time_left) = (ledger.node_id_limit(), NODES_PER_STEP * SKIPS_PER_ESTIMATE);
        while self.nodes_done < nodes && time_left > 0 {
            let ((first, length), done) = (self.circle, self.nodes_done);
            let node = NodeId(if done < length { (first + done) % length } else { done } as u32);
            self.nodes_done += 1;
            if self.may_skip
                && self.shapes.iter().all(|own| own.can_do_without(node, ledger, policy))
            {
                (self.has_skipped, time_left) = (true, time_left - 1);
            } else {
                self.estimate([node].into_iter(), ledger, policy);
                time_left = time_left.saturating_sub(SKIPS_PER_ESTIMATE);
            }
        }
        if self.nodes_done < nodes {
            return false;
        }
        for Estimates { costs, .. } in &mut self.shapes {
            costs.sort_by_key(|(node, _)| *node);
        }
        true
    }

    /// Estimates these nodes, which must follow all earlier ones in order of id.
    pub fn estimate(
        &mut self,
        nodes: impl Iterator<Item = NodeId>,
        ledger: &Ledger,
        policy: &Policy<'_>,
    ) {
        for node in nodes {
            for shape in &mut self.shapes {
                let class = &shape.class;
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
                    Some(cost) => shape.add(node, cost),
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
