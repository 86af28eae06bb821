//! Cards that are built in modules, and work with others only as entire modules.

use super::{grouped, wants_several};
use crate::device::{Candidate, Demand, Inventory, Rule, RuleContext};

/// A container with several cards gets them from modules in which every card will do.
#[derive(Debug)]
pub struct Modules {
    /// Cards in a module. Their indexes follow each other from a multiple of this.
    pub size: u32,
}

impl Rule for Modules {
    fn applies(&self, demand: &Demand, _: &Inventory) -> bool {
        wants_several(demand)
    }

    fn choose(&self, context: RuleContext<'_>, candidates: &mut Vec<Candidate>) {
        if context.ask.count > 1 {
            let module = |card: usize| context.inventory.cards[card].index.checked_div(self.size);
            let modules = grouped(candidates, module).into_iter().map(|(_, members)| members);
            *candidates =
                modules.filter(|cards| cards.len() == self.size as usize).flatten().collect();
        }
    }
}
