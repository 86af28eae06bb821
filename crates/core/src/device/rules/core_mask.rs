//! Cards whose cores are few, and are given out by number. A slice's marks are its cores.

use super::wants_several;
use crate::device::{Ask, Card, CardCheck, Demand, Inventory, Rule, RuleContext, Slice};

/// Gives the lowest free cores that lie side by side. A request for no cores gets them all.
#[derive(Debug)]
pub struct CoreMask;

fn lowest(cores: u32) -> u64 {
    1u64.checked_shl(cores).map_or(u64::MAX, |beyond| beyond - 1)
}

impl Rule for CoreMask {
    fn size(&self, _: &Demand, ask: &Ask, card: &Card, slice: &mut Slice) -> Result<(), CardCheck> {
        if ask.cores == 0 {
            slice.cores = card.cores;
        }
        Ok(())
    }

    fn offer(
        &self,
        context: RuleContext<'_>,
        card: usize,
        slice: &mut Slice,
    ) -> Result<(), CardCheck> {
        let cores = context.inventory.cards[card].cores.min(u64::BITS);
        let last = cores.checked_sub(slice.cores).filter(|_| slice.cores > 0);
        let starts = (0..=last.ok_or(CardCheck::Cores)?).step_by(slice.cores as usize);
        let mut masks = starts.map(|start| lowest(slice.cores) << start);
        slice.marks =
            masks.find(|mask| mask & context.used[card].marks == 0).ok_or(CardCheck::Cores)?;
        Ok(())
    }

    fn restore(&self, card: &Card, slice: &mut Slice) {
        if (slice.marks & lowest(card.cores)).count_ones() < slice.cores {
            (slice.cores, slice.marks) = (card.cores, lowest(card.cores));
        }
    }

    fn repeats(&self, _: &Card) -> bool {
        true
    }

    fn narrows_choice(&self, demand: &Demand, _: &Inventory) -> bool {
        wants_several(demand)
    }
}
