//! The little of each node that a ranking reads, packed so that a pass over all of them is quick.

use crate::ledger::{Headroom, Ledger, NodeId, Site, Stamp};
use crate::model::TaintEffect;
use crate::search::score::Digest;

#[derive(Clone, Copy, Default)]
pub(super) struct Glance {
    pub described: Stamp,
    pub state: u64,
    pub headroom: Headroom,
    pub price: f32,
    pub has_soft_taints: bool,
}

#[derive(Default)]
pub(super) struct Glances {
    /// One for each node id.
    pub all: Vec<Glance>,
    /// Apart, since most nodes are ruled out or found in the memo without theirs.
    pub digests: Vec<Digest>,
    as_of: Stamp,
    epoch: u32,
}

impl Glance {
    fn of(site: &Site) -> Self {
        let Site { described, state, headroom, price, .. } = *site;
        let has_soft_taints =
            site.node.taints.iter().any(|taint| taint.effect == TaintEffect::PreferNoSchedule);
        Self { described, state, headroom, price, has_soft_taints }
    }
}

impl Glances {
    pub fn current(&mut self, ledger: &Ledger) -> &Self {
        self.all.resize(ledger.span(), Glance::default());
        self.digests.resize_with(ledger.span(), Digest::default);
        let renew = |node: NodeId| {
            self.all[node.index()] = Glance::of(ledger.site(node));
            self.digests[node.index()] = Digest::of(ledger, ledger.site(node));
        };
        if self.epoch == ledger.packing.epoch() {
            ledger.journal.since(self.as_of).for_each(renew);
        } else {
            (0..ledger.span() as u32).map(NodeId).for_each(renew);
        }
        (self.as_of, self.epoch) = (ledger.journal.now(), ledger.packing.epoch());
        self
    }
}
