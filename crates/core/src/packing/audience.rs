//! Pods that can use the same nodes, and what they make those nodes cost.
//!
//! Each audience is expected to spread its demand over all that is free for it. A node's price is
//! the demand that so falls on one of its cards, which keeps pods that could go anywhere off the
//! models, pools and large cards that others cannot do without.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::grade::{Grade, Want};
use crate::device::{Card, CardFilter, Kind};
use crate::model::{Node, Shape};

const MOST_AUDIENCES: usize = 32;

#[derive(Debug)]
pub(super) struct Audience {
    /// One member's, for its selectors and tolerations.
    shape: Shape,
    filter: CardFilter,
    /// Its share of the demand.
    share: f32,
    /// By grade, how many of its pods one card holds.
    pods_per_card: Vec<f32>,
    /// How many more of its pods the cluster holds.
    pub room: f32,
}

/// An audience while it is being counted.
struct Tally<'a> {
    first: &'a Want<'a>,
    pods: f32,
    /// By grade, the cards that all its pods would take; zero if they cannot use it.
    cards: Vec<f32>,
}

impl Tally<'_> {
    fn demand(&self) -> f32 {
        let usable = self.cards.iter().filter(|cards| **cards > 0.0);
        usable.clone().sum::<f32>() / usable.count().max(1) as f32
    }
}

impl Audience {
    /// The audiences with the most demand, their room not counted yet.
    pub fn largest(kind: &Kind, grades: &[Grade], wants: &[Want<'_>]) -> Vec<Self> {
        let mut tallies: BTreeMap<u64, Tally<'_>> = BTreeMap::new();
        for want in wants {
            let sizes = || grades.iter().map(|grade| want.cards(kind, grade.card.as_ref()));
            let Shape { node_selector, node_affinity, tolerations, .. } = want.shape;
            let CardFilter { models, not_models, .. } = &want.demand.filter;
            let usable = sizes().fold(0u64, |bits, size| bits << 1 | u64::from(size.is_some()));
            let reach = (node_selector, node_affinity, tolerations, models, not_models, usable);
            let tally = tallies.entry(FixedState::default().hash_one(reach)).or_insert_with(|| {
                Tally { first: want, pods: 0.0, cards: vec![0.0; grades.len()] }
            });
            tally.pods += want.pods;
            for (cards, size) in tally.cards.iter_mut().zip(sizes()) {
                *cards += want.pods * size.unwrap_or(0.0);
            }
        }
        let mut tallies: Vec<_> = tallies.into_values().filter(|t| t.demand() > 0.0).collect();
        tallies.sort_by(|a, b| b.demand().total_cmp(&a.demand()));
        tallies.truncate(MOST_AUDIENCES);
        let all: f32 = tallies.iter().map(Tally::demand).sum();
        let audience = |tally: &Tally<'_>| {
            let per_card = |cards: &f32| if *cards > 0.0 { tally.pods / cards } else { 0.0 };
            Self {
                shape: tally.first.shape.clone(),
                filter: tally.first.demand.filter.clone(),
                share: tally.demand() / all,
                pods_per_card: tally.cards.iter().map(per_card).collect(),
                room: 0.0,
            }
        };
        tallies.iter().map(audience).collect()
    }

    /// How many of its pods one of the node's cards holds, given one of them and their grade.
    pub fn pods_per_card(&self, node: &Node, card: Option<&Card>, grade: usize) -> f32 {
        let model = card.map_or("", |card| &card.model);
        let can_use = self.filter.accepts_model(model) && self.shape.may_run_on(node);
        if can_use { self.pods_per_card[grade] } else { 0.0 }
    }

    /// The share of all demand that falls on the room for one of its pods.
    pub fn pressure(&self) -> f32 {
        self.share / self.room.max(1.0)
    }
}
