//! Goes through the nodes that have the capacity for one pod, best first.

use std::cmp::Reverse;

use super::ranking::Ranking;
use super::score::Key;
use super::{Filter, Query, preference, ranked};
use crate::holder::{Allocation, NodeId};

/// How many equally good nodes are compared by their images.
const MOST_EQUAL_NODES: usize = 16;

pub(super) struct FeasibleNodes<'a> {
    pub filter: &'a Filter<'a>,
    pub ranking: &'a Ranking,
    pub query: Query<'a>,
    /// Soft preferences have a say in the order.
    pub has_preferences: bool,
}

impl FeasibleNodes<'_> {
    pub fn key(&self, node: NodeId) -> Key {
        self.ranking.tournament.keys()[node.index()]
    }

    /// What `accept` made of the best node that it accepts.
    pub fn first(
        &self,
        mut accept: impl FnMut(NodeId) -> Option<Allocation>,
    ) -> Option<Allocation> {
        if self.query.within.is_some() || self.has_preferences {
            let quick = self.first_unbeatable(&mut accept);
            return quick
                .or_else(|| ranked(self.filter, self.ranking, self.query.within).find_map(accept));
        }
        let best = self.ranking.tournament.best(&mut accept)?;
        self.equal_with_more_images(best.node).into_iter().find_map(accept).or(Some(best))
    }

    fn first_unbeatable(
        &self,
        mut accept: impl FnMut(NodeId) -> Option<Allocation>,
    ) -> Option<Allocation> {
        self.query.within.is_none().then_some(())?;
        let is_unbeatable = preference::unbeatable(self.filter.shape, &self.filter.inter_pod)?;
        self.ranking
            .tournament
            .best(|node| is_unbeatable(node, self.key(node)).then(|| accept(node))?)
    }

    /// The nodes that are as good as this one and would have less to pull, those with the least first.
    fn equal_with_more_images(&self, best: NodeId) -> Vec<NodeId> {
        let (ledger, wanted) = (self.filter.ledger, &self.query.class.attributes.images);
        let size_on = |node: NodeId, image| {
            let images = &ledger.node(node).object.images;
            images
                .binary_search_by_key(image, |(id, _)| *id)
                .map_or(0, |at| u64::from(images[at].1))
        };
        let pulled = |node| wanted.iter().map(|image| size_on(node, image)).sum::<u64>();
        let missing = wanted.iter().filter(|image| size_on(best, image) == 0);
        let others = missing.flat_map(|image| ledger.images.nodes_with(*image));
        let equal = others.filter(|node| {
            self.key(*node).ties_with(self.key(best)) && pulled(*node) > pulled(best)
        });
        let mut nodes = Vec::from_iter(equal.take(MOST_EQUAL_NODES));
        nodes.sort_by_key(|node| Reverse(pulled(*node)));
        nodes
    }
}
