//! Which running pods could be moved: those whose shape fits into the capacity that is free.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use crate::device::WHOLE_CARD;
use crate::holder::Holder;
use crate::ledger::{Ledger, NodeState, Requested};
use crate::model::{Amount, Moment};
use crate::search::fit::fits;

/// How often a shape is fitted on a node in one survey. The shapes that are left count as having no place.
const MOST_FITS: usize = 50_000;
/// How long a survey of a large cluster is used, whatever changes.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);

/// A survey of the free capacity. It only narrows the search, as each plan gives every victim a place.
#[derive(Default)]
pub(crate) struct Movable {
    shapes: HashSet<u64>,
    /// Thousandths of the cards of all kinds.
    free_cards: Amount,
    /// The queue's count of events when it was made.
    events_seen: Option<u64>,
    kept_until: Moment,
}

impl Movable {
    /// Surveys the cluster again if it has changed. Fails with the time to come back, if that is too soon.
    pub fn refresh(
        &mut self,
        ledger: &Ledger,
        events_seen: u64,
        now: Moment,
    ) -> Result<(), Moment> {
        if self.events_seen == Some(events_seen) {
            return Ok(());
        } else if now < self.kept_until {
            return Err(self.kept_until);
        }
        // What is only reserved counts as free, since it may be the waiting pod's own.
        let reserved =
            ledger.nodes_with_reservations().map(|id| (id, ledger.requested_by_pods(id)));
        let reserved = HashMap::from_iter(reserved);
        let nodes = ledger.nodes().map(|(id, node)| {
            (node, free_cards(node, reserved.get(&id).unwrap_or(&node.requested)))
        });
        let nodes = Vec::from_iter(nodes);
        let (mut has_place, mut fits_left) = (HashMap::default(), MOST_FITS);
        for class in ledger.holders().filter_map(|(_, own)| own.replacement.as_ref()) {
            let shape = &class.shape;
            has_place.entry(shape.id()).or_insert_with(|| {
                let open = nodes.iter().filter(|(_, free)| *free > 0 || shape.devices.is_empty());
                open.take(fits_left).any(|(node, _)| {
                    fits_left -= 1;
                    fits(&ledger.catalog, shape, node, &node.requested)
                        && shape.may_run_on(&node.object)
                })
            });
        }
        *self = Self {
            shapes: has_place
                .into_iter()
                .filter_map(|(shape, fits)| fits.then_some(shape))
                .collect(),
            free_cards: nodes.iter().map(|(_, free)| free).sum(),
            events_seen: Some(events_seen),
            kept_until: if super::DryRun::is_long(ledger) { now + SHORTEST_LIFE } else { now },
        };
        Ok(())
    }

    /// False only if no moves can free this many whole cards.
    pub fn could_free(&self, whole_cards: Amount) -> bool {
        !self.shapes.is_empty() && self.free_cards >= whole_cards * WHOLE_CARD
    }

    pub fn includes(&self, holder: &Holder) -> bool {
        holder.replacement.as_ref().is_some_and(|class| self.shapes.contains(&class.shape.id()))
    }
}

/// By memory alone, so that it is never too little.
fn free_cards(node: &NodeState, requested: &Requested) -> Amount {
    let cards = node.object.inventories.iter().flat_map(|inventory| &inventory.cards);
    let listed = cards.zip(requested.cards.iter().flatten()).map(|(card, used)| {
        let taken = (WHOLE_CARD * Amount::from(used.memory)).checked_div(card.memory.into());
        (WHOLE_CARD - taken.unwrap_or(0)).max(0)
    });
    let counted =
        node.only_counted.iter().map(|&(kind, all)| (all - requested.counted(kind)).max(0));
    listed.sum::<Amount>() + WHOLE_CARD * counted.sum::<Amount>()
}
