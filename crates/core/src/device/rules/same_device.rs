//! Device plugins that can give a pod only one set of cards.

use crate::device::{CardCheck, Demand, Inventory, Rule, RuleContext, Slice};

/// A later container may use only cards that the earlier ones took.
#[derive(Debug)]
pub struct SameDevice;

impl Rule for SameDevice {
    fn applies(&self, demand: &Demand, _: &Inventory) -> bool {
        demand.asks.len() > 1
    }

    fn offer(&self, context: RuleContext<'_>, card: usize, _: &mut Slice) -> Result<(), CardCheck> {
        let mut earlier =
            context.taken.iter().filter(|take| take.container != context.ask.container).peekable();
        if earlier.peek().is_none() || earlier.any(|take| take.card == card) {
            Ok(())
        } else {
            Err(CardCheck::Layout)
        }
    }
}
