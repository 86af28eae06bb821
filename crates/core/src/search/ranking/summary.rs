//! The little of each node that a ranking reads, packed so that a pass over all nodes is quick.

use super::headroom::Headroom;
use crate::holder::NodeId;
use crate::ledger::{Ledger, NodeState, Revision};
use crate::model::TaintEffect;
use crate::packing::Packing;
use crate::search::score::ScoreInputs;

#[derive(Clone, Copy, Default)]
pub(super) struct NodeSummary {
    /// When the node's object last changed.
    pub updated: Revision,
    pub state_hash: u64,
    pub headroom: Headroom,
    /// How scarce the node's cards are in this epoch of the `fragmentation` policy.
    pub price: f32,
    pub has_soft_taints: bool,
}

#[derive(Default)]
pub(super) struct NodeSummaries {
    /// One for each node id.
    pub all: Vec<NodeSummary>,
    /// These are stored apart, because most nodes are ruled out or found in the memo without them.
    pub score_inputs: Vec<ScoreInputs>,
    as_of: Revision,
    epoch: u32,
}

impl NodeSummary {
    fn of(node: &NodeState, price: f32) -> Self {
        let headroom = match node.only_counted.is_empty() && node.requested.pools.is_empty() {
            true => Headroom::of(&node.object, &node.requested),
            false => Headroom::UNKNOWN,
        };
        let has_soft_taints =
            node.object.taints.iter().any(|taint| taint.effect == TaintEffect::PreferNoSchedule);
        Self {
            updated: node.updated,
            state_hash: node.state_hash(),
            headroom,
            price,
            has_soft_taints,
        }
    }
}

impl NodeSummaries {
    /// Summarises again the nodes that have changed.
    pub fn current(&mut self, ledger: &Ledger, packing: &Packing) -> &Self {
        self.all.resize(ledger.node_id_limit(), NodeSummary::default());
        self.score_inputs.resize_with(ledger.node_id_limit(), ScoreInputs::default);
        let is_new_epoch = self.epoch != packing.epoch();
        for id in ledger.journal.since(self.as_of) {
            let (node, summary) = (ledger.node(id), &mut self.all[id.index()]);
            // The price depends on the node's object, and not on its pods.
            let is_same_object = summary.updated == node.updated;
            let price = if is_same_object { summary.price } else { packing.price(node) };
            *summary = NodeSummary::of(node, price);
            self.score_inputs[id.index()] = ScoreInputs::of(packing, node, price);
        }
        if is_new_epoch {
            for (id, summary) in (0..).map(NodeId).zip(&mut self.all) {
                let node = ledger.node(id);
                summary.price = packing.price(node);
                self.score_inputs[id.index()] = ScoreInputs::of(packing, node, summary.price);
            }
        }
        (self.as_of, self.epoch) = (ledger.journal.now(), packing.epoch());
        self
    }
}
