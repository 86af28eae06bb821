//! Keeps a card that both a device plugin and a DRA driver offer from being given out twice.
//!
//! Where both name the card and we choose among the plugin's cards, each card goes to whichever side
//! uses it first. Elsewhere nothing says which cards are meant, so all the node's cards of that kind do.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::PoolView;
use crate::device::{CardUse, KindId};
use crate::model::{Device, Node};

/// What a node's device plugins have given out.
#[derive(Default)]
pub(crate) struct PluginUse<'a> {
    /// Parallel to the node's inventories and their cards.
    pub cards: &'a [Vec<CardUse>],
    /// The kinds that are in use, each with whether `cards` shows all of that use.
    pub kinds: SmallVec<[(KindId, bool); 2]>,
}

impl PluginUse<'_> {
    pub(super) fn may_include(&self, device: &Device, node: &Node) -> bool {
        self.kinds.iter().any(|&(kind, is_known)| match device.listed_on(node) {
            Some((inventory, card)) => {
                node.inventories[inventory].kind == kind
                    && (!is_known || self.cards[inventory][card].slots > 0)
            }
            None => device.kind == Some(kind),
        })
    }
}

/// What is used of the node's cards of one kind, with those that claims hold made to look full.
/// `None` if claims hold some and nothing says which.
pub(crate) fn cards_beside_claims<'a>(
    (node, kind): (&Node, KindId),
    used: &'a [CardUse],
    pools: &[PoolView],
) -> Option<Cow<'a, [CardUse]>> {
    let mut used = Cow::Borrowed(used);
    let in_use = pools.iter().flat_map(PoolView::devices_in_use);
    for device in in_use.filter(|device| device.reach.includes(node)) {
        match device.listed_on(node).map(|(inventory, card)| (&node.inventories[inventory], card)) {
            Some((inventory, card)) if inventory.kind == kind => {
                used.to_mut()[card].slots = inventory.cards[card].slots.into();
            }
            None if device.kind == Some(kind) => return None,
            _ => {}
        }
    }
    Some(used)
}
