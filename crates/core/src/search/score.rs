//! How much a packing policy likes a node for a shape.

use super::fit::{fit, has_capacity};
use super::{claims, numa};
use crate::device::{Catalog, RuleContext};
use crate::holder::NodeId;
use crate::ledger::NodeState;
use crate::model::{NodePolicy, Shape};
use crate::packing::{NodeValue, Packing};

/// A node's rank for a shape, packed so that the best node has the greatest key: first the
/// fewest soft taints, then the highest score, then the lowest id. Zero means that it does not fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(u64);

const NODE_BITS: u32 = 22;
const SCORE_BITS: u32 = 38;
const MOST_SOFT_TAINTS: u64 = 14;
const STEPS_PER_POINT: f64 = 10_000.0;

/// More than any fullness, so that it outranks packing.
const DEVICES_LEFT_ALONE: f64 = 100.0;
/// A pod that asks for CPUs of its own or for alignment puts that before packing.
const POINTS_PER_EXTRA_ZONE: f64 = 40.0;
/// A claim's earlier alternative outranks packing.
const POINTS_PER_LATER_ALTERNATIVE: f64 = 200.0;
/// Keeps losses within the range of fullness, against which the rules' bonuses are set.
const POINTS_PER_CARD_LOST: f64 = 6.0;
/// Fullness only decides between equal losses.
const TIE_BREAK: f64 = 0.0002;

impl Key {
    pub const UNFIT: Self = Self(0);

    pub fn new(soft_taints: usize, score: f64, node: NodeId) -> Self {
        let middle = (1u64 << (SCORE_BITS - 1)) as f64;
        let score = (middle + (score * STEPS_PER_POINT).round()).clamp(0.0, 2.0 * middle - 1.0);
        let cleanliness = 1 + MOST_SOFT_TAINTS - MOST_SOFT_TAINTS.min(soft_taints as u64);
        let order = !u64::from(node.0) & ((1 << NODE_BITS) - 1);
        Self(cleanliness << (SCORE_BITS + NODE_BITS) | (score as u64) << NODE_BITS | order)
    }

    /// Whether the two differ only in their nodes.
    pub fn ties_with(self, other: Self) -> bool {
        self.0 >> NODE_BITS == other.0 >> NODE_BITS
    }

    pub fn soft_taints(self) -> u64 {
        1 + MOST_SOFT_TAINTS - (self.0 >> (SCORE_BITS + NODE_BITS))
    }
}

/// The part of a node's score that is the same for every shape.
#[derive(Clone, Default)]
pub(crate) struct ScoreInputs {
    host_fullness: f64,
    device_fullness: Option<f64>,
    value: NodeValue,
}

impl ScoreInputs {
    pub fn of(packing: &Packing, node: &NodeState, price: f32) -> Self {
        Self {
            host_fullness: node.host_fullness(),
            device_fullness: node.device_fullness(),
            value: packing.value_of(node, price),
        }
    }
}

/// Scores nodes for one shape.
#[derive(Clone, Copy)]
pub(crate) struct Scorer<'a> {
    pub catalog: &'a Catalog,
    pub packing: &'a Packing,
    pub shape: &'a Shape,
}

impl Scorer<'_> {
    /// The node's score, or `None` if the shape does not fit its free capacity.
    pub fn filter_and_score(self, node: &NodeState, inputs: &ScoreInputs) -> Option<f64> {
        let Self { catalog, shape, .. } = self;
        if !has_capacity(catalog, shape, node, &node.requested) {
            return None;
        }
        let width = numa::width(catalog, shape, node, &node.requested)?;
        let extra_zones = if shape.cpus.is_special() { width - 1 } else { 0 };
        Some(self.score(node, inputs, extra_zones))
    }

    /// The same for a shape that is known to fit. In a large cluster most nodes are out of the
    /// CPU's caches, and for a pod without devices this reads only `inputs`.
    pub(super) fn rescore(self, node: &NodeState, inputs: &ScoreInputs) -> Option<f64> {
        match self.shape.cpus.is_special() {
            true => self.filter_and_score(node, inputs),
            false => Some(self.score(node, inputs, 0)),
        }
    }

    fn score(self, node: &NodeState, inputs: &ScoreInputs, extra_zones: usize) -> f64 {
        let Self { catalog, packing, shape } = self;
        let (fullness, bonus) = match (!shape.has_devices(), inputs.device_fullness) {
            (false, fullness) => (fullness.unwrap_or_default(), rule_bonus(catalog, shape, node)),
            // A pod without devices would take the CPUs that a node's devices need.
            (true, None) => (inputs.host_fullness, DEVICES_LEFT_ALONE),
            (true, Some(_)) => (inputs.host_fullness, 0.0),
        };
        let picks = claims::picks(catalog, shape, node).unwrap_or_default();
        let requests = picks.chunk_by(|a, b| std::ptr::eq(a.alternative, b.alternative));
        let later_alternatives: usize = requests.map(|picks| picks[0].rank).sum();
        let bonus = bonus
            - POINTS_PER_EXTRA_ZONE * extra_zones as f64
            - POINTS_PER_LATER_ALTERNATIVE * later_alternatives as f64;
        match (shape.node_policy, inputs.device_fullness) {
            (NodePolicy::Binpack, _) | (NodePolicy::Fragmentation, None) => bonus + fullness,
            (NodePolicy::Spread, _) => bonus - fullness,
            (NodePolicy::Fragmentation, Some(device_fullness)) => {
                let cards: f64 = shape.devices.iter().map(|demand| f64::from(demand.count)).sum();
                let loss = packing.loss(catalog, (shape, &picks), node, &inputs.value);
                let loss = f64::from(loss) / cards.max(picks.len() as f64).max(1.0);
                bonus - POINTS_PER_CARD_LOST * loss + TIE_BREAK * (fullness + device_fullness)
            }
        }
    }
}

fn rule_bonus(catalog: &Catalog, shape: &Shape, node: &NodeState) -> f64 {
    let mut bonus = 0.0;
    for demand in &shape.devices {
        let Some((position, inventory)) = node.object.inventory(demand.kind) else { continue };
        let rules = catalog[demand.kind].rules_for(demand, inventory);
        for rule in rules.filter(|rule| rule.gives_bonus(demand, inventory)) {
            let fit = fit(catalog, shape, node, &node.requested, None, None).unwrap_or_default();
            let taken = fit.iter().find(|(at, _)| *at == position);
            if let (Some((_, taken)), Some(ask)) = (taken, demand.asks.last()) {
                let context = RuleContext {
                    demand,
                    ask,
                    inventory,
                    used: &node.requested.cards[position],
                    taken,
                };
                bonus += rule.bonus(context, shape.node_policy);
            }
        }
    }
    bonus
}
