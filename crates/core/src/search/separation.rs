//! Keeps a pod away from certain others where that is possible, even if it packs worse.
//!
//! A service's replicas take different cards and two nodes, so that one fault does not end it. A slice
//! without a compute limit stays off the cards of more important pods that serve.

use super::Choice;
use super::card_rules::Strength;
use super::feasible::FeasibleNodes;
use crate::holder::{Allocation, Holder, HolderState, NodeId};
use crate::model::{Name, Replica};

/// A service with more pods is only packed: one card holds little of it, and finding another takes long.
const MOST_PODS_KEPT_APART: usize = 256;
/// On how many nodes other cards are looked for.
const MOST_NODES_TRIED: usize = 512;

struct Separation<'a> {
    nodes: &'a FeasibleNodes<'a>,
    replica: Option<&'a Replica>,
    /// The pod could take all of a card's time.
    is_unlimited: bool,
    /// The node on which all other replicas run.
    only_node: Option<NodeId>,
}

/// A place that keeps the pod further from others than `packed` does, or else `packed`.
pub(super) fn keep_apart(nodes: &FeasibleNodes<'_>, packed: Allocation) -> Allocation {
    let (filter, class) = (nodes.filter, nodes.query.class);
    let replica =
        class.inter_pod.replica.as_deref().filter(|_| !class.inter_pod.has_own_spreading());
    let service = replica.and_then(|own| filter.ledger.services.get(&own.service));
    let service = replica.zip(service).filter(|(_, own)| own.size() <= MOST_PODS_KEPT_APART);
    let mut slices =
        class.shape.devices.iter().filter(|demand| !demand.whole).flat_map(|demand| &demand.asks);
    let separation = Separation {
        nodes,
        replica: service.map(|(replica, _)| replica).filter(|_| class.shape.may_share_cards()),
        is_unlimited: slices.any(|ask| ask.cores == 0),
        only_node: service
            .filter(|_| !nodes.has_preferences)
            .and_then(|(replica, own)| own.only_node_beside(replica)),
    };
    let (is_on_other_node, has_other_cards) =
        (separation.only_node != Some(packed.node), separation.avoids_cards(&packed));
    let found = match (is_on_other_node, has_other_cards) {
        (true, true) => None,
        (true, false) => separation.other_cards(&packed, separation.only_node),
        (false, _) => (separation.other_cards(&packed, separation.only_node))
            .or_else(|| {
                separation.first(&packed, separation.only_node, |node| {
                    filter.allocate(node, Choice::Any).ok()
                })
            })
            .or_else(|| {
                (!has_other_cards).then(|| separation.other_cards(&packed, None)).flatten()
            }),
    };
    found.unwrap_or(packed)
}

impl Separation<'_> {
    fn cards_to_avoid(&self, node: NodeId) -> Vec<Name> {
        let (filter, priority) = (self.nodes.filter, self.nodes.query.class.attributes.priority);
        let by_rules =
            filter.card_rules.as_ref().map(|rules| rules.closed(node, Strength::Preferred));
        let mut cards = by_rules.unwrap_or_default();
        let is_avoided = |other: &&Holder| {
            let replicas = self.replica.zip(other.class.inter_pod.replica.as_deref());
            let serves = other.class.attributes.restarts_always
                && other.class.attributes.priority > priority;
            other.state() != HolderState::Terminating
                && (replicas.is_some_and(|(own, theirs)| own.is_beside(theirs))
                    || (self.is_unlimited && serves))
        };
        if self.replica.is_some() || self.is_unlimited {
            let others = filter.ledger.holders_on(node).map(|(_, holder)| holder);
            cards.extend(others.filter(is_avoided).flat_map(Holder::device_names).cloned());
        }
        cards
    }

    fn avoids_cards(&self, place: &Allocation) -> bool {
        let avoided = self.cards_to_avoid(place.node);
        let claimed =
            place.claims.iter().flat_map(|claim| &claim.results).map(|result| &result.device);
        !place
            .grants
            .iter()
            .map(|grant| &grant.card)
            .chain(claimed)
            .any(|card| avoided.contains(card))
    }

    /// The best place that has none of the cards to avoid, on any node but `excluded`.
    fn other_cards(&self, packed: &Allocation, excluded: Option<NodeId>) -> Option<Allocation> {
        let filter = self.nodes.filter;
        let on = |node| filter.allocate(node, Choice::Except(&self.cards_to_avoid(node))).ok();
        // The pod's own preferences have chosen its node.
        if self.nodes.has_preferences {
            return on(packed.node);
        }
        let found = self.first(packed, excluded, on)?;
        if !self.opens_a_card(&found) || self.cards_to_avoid(found.node).is_empty() {
            return Some(found);
        }
        // That node was ranked for a card that is avoided. Another may have room on a card that is in use.
        let as_ranked =
            |node| filter.allocate(node, Choice::Any).ok().filter(|place| self.avoids_cards(place));
        self.first(packed, excluded, as_ranked)
            .filter(|place| !self.opens_a_card(place))
            .or(Some(found))
    }

    /// A node with more soft taints than that of `packed` remains a last resort.
    fn first(
        &self,
        packed: &Allocation,
        excluded: Option<NodeId>,
        allocate: impl Fn(NodeId) -> Option<Allocation>,
    ) -> Option<Allocation> {
        let (nodes, mut tries) = (self.nodes, 0..MOST_NODES_TRIED);
        nodes.first(|node| {
            let is_allowed = Some(node) != excluded
                && nodes.key(node).soft_taints() <= nodes.key(packed.node).soft_taints()
                && tries.next().is_some()
                && nodes.filter.meets_pod_rules(node);
            is_allowed.then(|| allocate(node)).flatten()
        })
    }

    fn opens_a_card(&self, place: &Allocation) -> bool {
        let node = self.nodes.filter.ledger.node(place.node);
        let mut cards = node.object.cards().zip(node.requested.cards.iter().flatten());
        cards.any(|(card, used)| {
            used.slots == 0 && place.grants.iter().any(|grant| grant.card == card.id)
        })
    }
}
