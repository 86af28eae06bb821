//! Groups pods by the nodes that they can use, and prices the nodes accordingly.
//!
//! Each class is expected to spread its demand evenly over the free cards that it can use. A node's
//! price is the demand that falls on one of its cards. This keeps pods that could go anywhere off
//! the models, pools and large cards that other pods depend on.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::size_class::{ShapeDemand, SizeClass};
use crate::device::{Card, CardFilter};
use crate::model::{Name, Node, Shape};

const MOST_CLASSES: usize = 32;

#[derive(Debug)]
pub(super) struct ConstraintClass {
    /// The shape of any one member, for its selectors and tolerations.
    shape: Shape,
    filter: CardFilter,
    known_models: Vec<Name>,
    /// Its share of the demand.
    share: f32,
    /// For each size class, how many of its pods fit on one card.
    pods_per_card: Vec<f32>,
    /// How many more of its pods fit in the cluster.
    pub free_slots: f32,
}

/// A class while its pods are being counted.
struct Tally<'a> {
    first: &'a ShapeDemand<'a>,
    pods: f32,
    /// For each size class, the cards that all its pods would take; zero if they cannot use it.
    cards: Vec<f32>,
}

impl Tally<'_> {
    fn demand(&self) -> f32 {
        let usable = self.cards.iter().filter(|cards| **cards > 0.0);
        usable.clone().sum::<f32>() / usable.count().max(1) as f32
    }
}

impl ConstraintClass {
    /// The classes with the most demand. The caller fills in their `free_slots`.
    pub fn largest(
        known_models: &[Name],
        size_classes: &[SizeClass],
        wants: &[ShapeDemand<'_>],
    ) -> Vec<Self> {
        let mut tallies: BTreeMap<u64, Tally<'_>> = BTreeMap::new();
        let filter_of =
            |want: &ShapeDemand<'_>| want.demand.map(|own| own.filter.clone()).unwrap_or_default();
        for (position, want) in wants.iter().enumerate() {
            let sizes = || size_classes.iter().map(|size_class| size_class.cards_taken[position]);
            let Shape { node_selector, node_affinity, tolerations, .. } = want.shape;
            let CardFilter { models, not_models, .. } = filter_of(want);
            let usable = sizes().fold(0u64, |bits, size| bits << 1 | u64::from(size > 0.0));
            let reach = (node_selector, node_affinity, tolerations, models, not_models, usable);
            let tally = tallies.entry(FixedState::default().hash_one(reach)).or_insert_with(|| {
                Tally { first: want, pods: 0.0, cards: vec![0.0; size_classes.len()] }
            });
            tally.pods += want.pods;
            for (cards, size) in tally.cards.iter_mut().zip(sizes()) {
                *cards += want.pods * size;
            }
        }
        let mut tallies: Vec<_> = tallies.into_values().filter(|t| t.demand() > 0.0).collect();
        tallies.sort_by(|a, b| b.demand().total_cmp(&a.demand()));
        tallies.truncate(MOST_CLASSES);
        let all: f32 = tallies.iter().map(Tally::demand).sum();
        let class = |tally: &Tally<'_>| {
            let per_card = |cards: &f32| if *cards > 0.0 { tally.pods / cards } else { 0.0 };
            Self {
                shape: tally.first.shape.clone(),
                filter: filter_of(tally.first),
                known_models: known_models.to_vec(),
                share: tally.demand() / all,
                pods_per_card: tally.cards.iter().map(per_card).collect(),
                free_slots: 0.0,
            }
        };
        tallies.iter().map(class).collect()
    }

    /// How many of its pods fit on `card`, a card of `node` in the given size class.
    pub fn pods_per_card(&self, node: &Node, card: Option<&Card>, size_class: usize) -> f32 {
        let model = card.map_or("", |card| &card.model);
        let can_use =
            self.filter.accepts_model(model, &self.known_models) && self.shape.may_run_on(node);
        if can_use { self.pods_per_card[size_class] } else { 0.0 }
    }

    /// The share of all demand that falls on each of its free slots.
    pub fn pressure(&self) -> f32 {
        self.share / self.free_slots.max(1.0)
    }
}
