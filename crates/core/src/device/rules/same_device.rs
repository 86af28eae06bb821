//! Device plugins that can give a pod only one set of cards.

use crate::device::{CardCheck, Demand, Inventory, Rule, Scene, Slice};

/// A later container may use only cards that the earlier ones took.
#[derive(Debug)]
pub struct SameDevice;

impl Rule for SameDevice {
    fn applies(&self, demand: &Demand, _: &Inventory) -> bool {
        demand.asks.len() > 1
    }

    fn offer(&self, scene: Scene<'_>, card: usize, _: &mut Slice) -> Result<(), CardCheck> {
        let mut earlier =
            scene.taken.iter().filter(|take| take.container != scene.ask.container).peekable();
        if earlier.peek().is_none() || earlier.any(|take| take.card == card) {
            Ok(())
        } else {
            Err(CardCheck::Layout)
        }
    }
}
