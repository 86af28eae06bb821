//! Cards that talk only to their neighbours: several must be an unbroken run of idle ones.

use super::{wants_several, with_indexes};
use crate::device::{Candidate, Demand, Inventory, Rule, RuleContext};

/// Takes the first run of idle cards that is long enough.
#[derive(Debug)]
pub struct Contiguous {
    /// The lengths that a run may have, each starting at a multiple of itself. Empty for any run.
    pub aligned_lengths: Vec<u32>,
}

impl Contiguous {
    /// The fact of a node on which any run will do.
    pub const ANY_RUN: &str = "any-run";
}

impl Rule for Contiguous {
    fn applies(&self, demand: &Demand, _: &Inventory) -> bool {
        wants_several(demand)
    }

    fn choose(&self, context: RuleContext<'_>, candidates: &mut Vec<Candidate>) {
        let Some(first) = candidates.first().filter(|_| context.ask.count > 1) else { return };
        // A card with many cores can hold several of the container's lots.
        let lots = context.inventory.cards[first.card].cores.checked_div(first.slice.cores);
        let lots = if first.slice.marks == 0 { 1 } else { lots.unwrap_or(1).max(1) };
        let length = context.ask.count.div_ceil(lots);
        let aligned = length > 1
            && !self.aligned_lengths.is_empty()
            && context.inventory.facts.get(Self::ANY_RUN).is_none();
        candidates.retain(|candidate| context.used[candidate.card].slots == 0);
        let run = |start: u32| {
            let allowed = !aligned
                || (self.aligned_lengths.contains(&length) && start.is_multiple_of(length));
            let indexes = start..start.checked_add(length).filter(|_| allowed)?;
            with_indexes(context, candidates, indexes)
        };
        let mut starts: Vec<u32> = context.inventory.cards.iter().map(|card| card.index).collect();
        starts.sort_unstable();
        *candidates = starts.into_iter().find_map(run).unwrap_or_default();
    }
}
