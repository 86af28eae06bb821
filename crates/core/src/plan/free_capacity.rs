//! Rough sums of cards and CPUs, which rule out places quickly and never wrongly.

use super::{Member, Request};
use crate::holder::NodeId;
use crate::ledger::{Ledger, NodeState};
use crate::model::{Amount, Shape};

#[derive(Clone, Copy, Default)]
pub(super) struct Capacity {
    /// Thousandths of a card, by memory.
    pub millicards: Amount,
    pub cpu: Amount,
}

impl Capacity {
    pub fn free_on(ledger: &Ledger, nodes: impl Iterator<Item = NodeId>) -> Self {
        let mut free = Self::default();
        for NodeState { object, requested, only_counted, .. } in nodes.map(|node| ledger.node(node))
        {
            free.cpu += (object.allocatable.cpu - requested.resources.cpu).max(0);
            for (kind, total) in only_counted {
                free.millicards += 1000 * (total - requested.counted(*kind)).max(0);
            }
            let own = requested.pools.iter().filter(|view| view.pool.node.is_some());
            free.millicards += own
                .flat_map(|view| view.free_shares())
                .map(|share| (1000.0 * share) as Amount)
                .sum::<Amount>();
            let cards = object.inventories.iter().flat_map(|inventory| &inventory.cards);
            for (card, used) in cards.zip(requested.cards.iter().flatten()) {
                let taken = 1000 * used.memory / u64::from(card.memory.max(1));
                free.millicards += Amount::from(1000u64.saturating_sub(taken));
            }
        }
        free
    }

    /// The least that the request's minimum can take.
    pub fn needed_by(request: &Request) -> Self {
        Self::least(request, 0, |_| true)
    }

    /// The least that the minimums of `group` and its descendants can take inside its domain.
    pub fn gathered_by(request: &Request, group: usize) -> Self {
        Self::least(request, group, |member| member.is_gathered)
    }

    fn least(request: &Request, group: usize, counts: impl Fn(&Member) -> bool) -> Self {
        let whole_cards = |shape: &Shape| -> Amount {
            shape
                .devices
                .iter()
                // A claim may take their place, and be met by partitions or by a pool that nodes share.
                .filter(|demand| demand.whole && shape.claims.is_empty())
                .map(|demand| Amount::from(demand.count))
                .sum()
        };
        let mut needed = Self::default();
        for group in request.subtree(group) {
            let smallest = |amount: &dyn Fn(&Shape) -> Amount| -> Amount {
                let members = request.members.iter().filter(|member| member.group == group);
                let mut amounts: Vec<_> = members
                    .map(|own| if counts(own) { amount(&own.class().shape) } else { 0 })
                    .collect();
                amounts.sort_unstable();
                amounts.iter().take(request.groups[group].minimum).sum()
            };
            needed.millicards += 1000 * smallest(&whole_cards);
            needed.cpu += smallest(&|shape| shape.requests.cpu);
        }
        needed
    }

    pub fn covers(self, other: Self) -> bool {
        self.millicards >= other.millicards && self.cpu >= other.cpu
    }
}
