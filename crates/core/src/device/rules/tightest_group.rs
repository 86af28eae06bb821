//! Cards in linked groups, which pods that take entire cards should break up as little as they can.

use std::cmp::Reverse;

use super::grouped;
use crate::device::{Candidate, Demand, Inventory, Rule, RuleContext, Slice};
use crate::primitives::{Name, NodePolicy};

/// Points for a link. The smallest step outweighs any difference in fullness.
const POINTS: f64 = 100.0;
/// How many broken links a link within the pod is worth.
const WORTH_OF_A_LINK: f64 = 10.0;

/// Takes entire cards from the smallest group that is enough, or else from the largest groups.
#[derive(Debug)]
pub struct TightestGroup {
    /// The detail that names a card's group. Without it, or with `0`, a card is in none.
    pub detail: Name,
}

impl TightestGroup {
    /// The option of a pod whose node is chosen by its groups too.
    pub const SCORED: &str = "scored";

    fn group<'a>(&self, context: RuleContext<'a>, card: usize) -> Option<&'a Name> {
        context.inventory.cards[card].details.get(&self.detail).filter(|group| &***group != "0")
    }

    /// How many pairs of these cards share a group.
    fn links(&self, context: RuleContext<'_>, cards: impl Iterator<Item = usize>) -> f64 {
        let mut groups: Vec<&Name> = cards.filter_map(|card| self.group(context, card)).collect();
        groups.sort_unstable();
        let pairs = groups.chunk_by(|a, b| a == b).map(|group| group.len() * (group.len() - 1) / 2);
        pairs.sum::<usize>() as f64
    }
}

fn is_entire(context: RuleContext<'_>, card: usize, slice: Slice) -> bool {
    slice.cores >= context.inventory.cards[card].cores
}

impl Rule for TightestGroup {
    fn choose(&self, context: RuleContext<'_>, candidates: &mut Vec<Candidate>) {
        if !candidates.iter().all(|candidate| is_entire(context, candidate.card, candidate.slice)) {
            return;
        }
        let wanted = context.ask.count as usize;
        let mut groups = grouped(candidates, |card| self.group(context, card));
        groups.sort_by_key(|(group, members)| {
            // Cards in no group are the first choice for one card, and the last for several.
            let size = if group.is_some() { members.len() } else { 1 };
            (size.checked_sub(wanted).unwrap_or(usize::MAX), Reverse(size))
        });
        *candidates = groups.into_iter().flat_map(|(_, members)| members).collect();
    }

    fn narrows_choice(&self, _: &Demand, _: &Inventory) -> bool {
        false
    }

    fn gives_bonus(&self, demand: &Demand, _: &Inventory) -> bool {
        demand.options.get(Self::SCORED).is_some()
    }

    fn bonus(&self, context: RuleContext<'_>, _: NodePolicy) -> f64 {
        let is_taken = |card: &usize| {
            context
                .taken
                .iter()
                .any(|take| take.card == *card && is_entire(context, *card, take.slice))
        };
        let idle = || (0..context.used.len()).filter(|card| context.used[*card].slots == 0);
        let within = self.links(context, idle().filter(is_taken));
        let left = self.links(context, idle().filter(|card| !is_taken(card)));
        let broken = self.links(context, idle()) - within - left;
        POINTS * (WORTH_OF_A_LINK * within - broken)
    }
}
