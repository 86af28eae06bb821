//! Nodes that rate their own topology, for each number of cards that a pod might take.

use crate::device::{Demand, Inventory, Rule, RuleContext};
use crate::primitives::NodePolicy;

/// Puts a node that publishes its losses ahead of one that does not.
const NO_LOSS: f64 = 2000.0;

/// Binpack prefers the node that loses least by the pod, and spread the one that suits it best.
#[derive(Debug)]
pub struct ScoreTable;

impl ScoreTable {
    /// The start of the facts that give a loss. The number of cards follows.
    pub const LOSS: &str = "loss/";
    /// The start of the facts that give a score.
    pub const SCORE: &str = "score/";
}

impl Rule for ScoreTable {
    fn applies(&self, _: &Demand, inventory: &Inventory) -> bool {
        inventory.facts.iter().next().is_some()
    }

    fn narrows_choice(&self, _: &Demand, _: &Inventory) -> bool {
        false
    }

    fn gives_bonus(&self, _: &Demand, _: &Inventory) -> bool {
        true
    }

    fn bonus(&self, context: RuleContext<'_>, policy: NodePolicy) -> f64 {
        let facts = &context.inventory.facts;
        let entry = |table: &str| {
            let entry = facts.get(&format!("{table}{}", context.demand.count));
            entry.and_then(|entry| entry.parse::<i32>().ok()).map_or(0.0, f64::from)
        };
        if policy == NodePolicy::Spread {
            entry(Self::SCORE)
        } else if facts.iter().any(|(key, _)| key.starts_with(Self::LOSS)) {
            NO_LOSS - entry(Self::LOSS)
        } else {
            0.0
        }
    }
}
