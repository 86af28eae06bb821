//! Waits until the node's object no longer says what the offered cards call for.

use std::collections::BTreeMap;
use std::sync::Arc;

use stowage_api::objects::Node;
use tokio::sync::watch;

use super::OfferedCards;

pub(super) struct NodeChanges {
    pub node: watch::Receiver<Option<Arc<Node>>>,
    pub offered: watch::Receiver<OfferedCards>,
}

impl NodeChanges {
    /// The next changes that `needed` finds. `None` once neither the node nor the cards can change any more.
    /// Before each wait, `on_idle` is told whether the node exists.
    pub async fn next<K, V>(
        &mut self,
        needed: impl Fn(&OfferedCards, &Node) -> BTreeMap<K, V>,
        on_idle: impl Fn(bool),
    ) -> Option<BTreeMap<K, V>> {
        loop {
            let node = self.node.borrow_and_update().clone();
            let changes = node.as_ref().map(|node| needed(&self.offered.borrow_and_update(), node));
            if let Some(changes) = changes.filter(|changes| !changes.is_empty()) {
                return Some(changes);
            }
            on_idle(node.is_some());
            tokio::select! {
                Ok(()) = self.node.changed() => {}
                Ok(()) = self.offered.changed() => {}
                else => return None,
            }
        }
    }
}
