//! A few figures that rule out most full nodes without a look at their cards.

use crate::device::{Catalog, Demand, Memory};
use crate::ledger::Requested;
use crate::model::{Node, Shape};

/// The most that any one card of a node has free.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Headroom {
    mib: u32,
    percent: u32,
}

impl Headroom {
    pub(super) const UNKNOWN: Self = Self { mib: u32::MAX, percent: u32::MAX };

    pub(super) fn of(node: &Node, requested: &Requested) -> Self {
        let cards = node.inventories.iter().flat_map(|inventory| &inventory.cards);
        let mut most = Self::default();
        for (card, used) in cards.zip(requested.cards.iter().flatten()) {
            // A partition can be smaller than what was asked for.
            if !card.partitions.is_empty() {
                return Self::UNKNOWN;
            }
            let free = u64::from(card.memory).saturating_sub(used.memory);
            // Shares are rounded down to whole MiB.
            let percent = 100 * (free + 1) / u64::from(card.memory.max(1));
            most.mib = most.mib.max(free as u32);
            most.percent = most.percent.max(percent as u32);
        }
        most
    }

    /// False only if the shape does not fit.
    pub fn may_hold(self, catalog: &Catalog, shape: &Shape) -> bool {
        let is_too_large = |demand: &Demand| {
            let too_large = demand.asks.iter().any(|ask| match ask.memory {
                _ if ask.count == 0 => false,
                Memory::Mib(mib) => mib > self.mib,
                Memory::Percent(percent) => percent.min(100) > self.percent,
            });
            too_large && catalog[demand.kind].checks.memory
        };
        !shape.devices.iter().any(is_too_large)
    }
}
