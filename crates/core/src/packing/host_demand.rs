//! Estimates how many of a node's free cards are usable with the CPU and memory that it has left.

use std::collections::BTreeMap;

use crate::model::Resources;

/// Pods of several classes share a node and even each other out, so each class's demand is moved
/// this far towards the average.
const MIXING: f32 = 0.5;
/// How finely classes are told apart: so many for each doubling of CPU, and of memory.
const CLASSES_PER_DOUBLING: [f32; 2] = [3.0, 1.5];

/// Millicores and bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Host(pub [f32; 2]);

impl Host {
    pub fn of(resources: &Resources) -> Self {
        // Going through 64 bits is several times as fast.
        let figure = |amount| i64::try_from(amount).unwrap_or(i64::MAX) as f32;
        Self([resources.cpu, resources.memory].map(figure))
    }

    pub fn less(self, other: Self) -> Self {
        Self([0, 1].map(|at| (self.0[at] - other.0[at]).max(0.0)))
    }
}

/// The pods, in classes by how much CPU and memory they request for each card.
#[derive(Debug)]
pub(super) struct HostDemands(Vec<DemandClass>);

#[derive(Debug)]
struct DemandClass {
    /// Its share of the demand for cards.
    share: f32,
    /// CPU and memory requested for each card.
    wants: Host,
    /// The inverse of `wants`, for a pod that wants any.
    cards_per_unit: [f32; 2],
}

/// Some pods' requests, summed.
#[derive(Clone, Copy, Default)]
struct Total {
    cards: f32,
    host: [f32; 2],
}

impl Total {
    fn add(&mut self, cards: f32, per_card: [f32; 2]) {
        self.cards += cards;
        self.host = [0, 1].map(|at| self.host[at] + cards * per_card[at]);
    }

    fn per_card(self) -> [f32; 2] {
        self.host.map(|amount| amount / self.cards)
    }
}

impl HostDemands {
    /// `pods` gives what one pod wants of the host and in cards, and how many such pods there are.
    pub fn new(pods: impl Iterator<Item = (Host, f32, f32)> + Clone) -> Self {
        let demands = pods.map(|(host, cards, pods)| (cards * pods, host.0.map(|all| all / cards)));
        let mut all = Total::default();
        demands.clone().for_each(|(cards, per_card)| all.add(cards, per_card));
        let mut classes: BTreeMap<[i32; 2], Total> = BTreeMap::new();
        for (cards, own) in demands {
            let mixed = [0, 1].map(|at| own[at] + MIXING * (all.per_card()[at] - own[at]));
            let class =
                [0, 1].map(|at| (mixed[at].max(1.0).log2() * CLASSES_PER_DOUBLING[at]) as i32);
            classes.entry(class).or_default().add(cards, mixed);
        }
        let class = |total: Total| DemandClass {
            share: total.cards / all.cards,
            wants: Host(total.per_card()),
            cards_per_unit: total.per_card().map(f32::recip),
        };
        Self(classes.into_values().map(class).collect())
    }

    /// How many of `cards` could be used before CPU or memory runs out, averaged over the classes.
    pub fn usable_cards(&self, cards: f32, free: Host) -> f32 {
        let stranded = |class: &DemandClass| {
            let limit = |at: usize| {
                let is_short = free.0[at] < cards * class.wants.0[at];
                if is_short { cards - free.0[at] * class.cards_per_unit[at] } else { 0.0 }
            };
            class.share * limit(0).max(limit(1))
        };
        cards - self.0.iter().map(stranded).sum::<f32>()
    }
}
