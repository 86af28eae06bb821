//! Cards in groups that talk faster among themselves, such as those on one network or board.

use std::cmp::Reverse;

use super::{grouped, wants_several};
use crate::device::{
    Candidate, Card, CardCheck, Demand, Inventory, Rule, RuleContext, Slice, Take,
};
use crate::primitives::{Name, NodePolicy};

/// Fills from the groups with the most cards to offer, and prefers nodes where one group is enough.
#[derive(Debug)]
pub struct GroupAffinity {
    /// The detail that names a card's group. Unless every card has it, the rule is idle.
    pub detail: Name,
    /// Details that must have these values on the cards that have them.
    pub only_where: Vec<(Name, Name)>,
    /// Points for each container whose cards are all in one group.
    pub bonus: f64,
    /// A pod that takes only idle cards needs the card's entire group to be idle.
    pub idle_together: bool,
}

impl GroupAffinity {
    fn group<'a>(&self, context: RuleContext<'a>, card: usize) -> Option<&'a Name> {
        context.inventory.cards[card].details.get(&self.detail)
    }
}

impl Rule for GroupAffinity {
    fn applies(&self, _: &Demand, inventory: &Inventory) -> bool {
        let is_grouped = |card: &Card| {
            let agrees =
                |(key, value): &(Name, Name)| card.details.get(key).is_none_or(|own| own == value);
            card.details.get(&self.detail).is_some() && self.only_where.iter().all(agrees)
        };
        inventory.cards.iter().all(is_grouped)
    }

    fn offer(&self, context: RuleContext<'_>, card: usize, _: &mut Slice) -> Result<(), CardCheck> {
        let is_busy_neighbour = |other: usize| {
            context.used[other].slots > 0 && self.group(context, other) == self.group(context, card)
        };
        let needs_idle = self.idle_together && context.demand.policy.idle_only;
        if needs_idle && (0..context.used.len()).any(is_busy_neighbour) {
            return Err(CardCheck::Exclusive);
        }
        Ok(())
    }

    fn choose(&self, context: RuleContext<'_>, candidates: &mut Vec<Candidate>) {
        if context.ask.count > 1 {
            let mut groups = grouped(candidates, |card| self.group(context, card));
            groups.sort_by_key(|(_, members)| Reverse(members.len()));
            *candidates = groups.into_iter().flat_map(|(_, members)| members).collect();
        }
    }

    fn narrows_choice(&self, _: &Demand, _: &Inventory) -> bool {
        false
    }

    /// With one card to a container, every node would get the same.
    fn gives_bonus(&self, demand: &Demand, _: &Inventory) -> bool {
        wants_several(demand)
    }

    fn bonus(&self, context: RuleContext<'_>, _: NodePolicy) -> f64 {
        let together = |takes: &[Take]| {
            let group = |take: &Take| self.group(context, take.card);
            let size = |one: &Take| takes.iter().filter(|other| group(other) == group(one)).count();
            takes.iter().map(size).max().unwrap_or(0) as f64 / takes.len() as f64
        };
        self.bonus
            * context.taken.chunk_by(|a, b| a.container == b.container).map(together).sum::<f64>()
    }
}
