//! Cards that can be cut only into equal parts.

use crate::device::{CardCheck, Demand, Inventory, Rule, RuleContext, Slice};

/// A card that is in use takes only slices of the size that it already has.
#[derive(Debug)]
pub struct UniformSlices;

impl Rule for UniformSlices {
    fn offer(
        &self,
        context: RuleContext<'_>,
        card: usize,
        slice: &mut Slice,
    ) -> Result<(), CardCheck> {
        let used = context.used[card];
        let is_alike = used.memory == used.slots * u64::from(slice.memory);
        if is_alike { Ok(()) } else { Err(CardCheck::Tenants) }
    }

    fn narrows_choice(&self, _: &Demand, _: &Inventory) -> bool {
        false
    }
}
