//! How full a card or a node is, and the order in which a policy tries cards.

use std::cmp::Ordering;

use smallvec::{SmallVec, smallvec};

use super::{Candidate, Card, CardUse};

/// Which of a node's cards a pod prefers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CardPolicy {
    /// Compared one after another. What is still tied goes to the card registered last.
    pub keys: Vec<CardKey>,
    /// What counts in a card's fullness.
    pub weights: Weights,
    /// Take only cards that nobody uses.
    pub idle_only: bool,
    /// Take each container's cards from one NUMA node.
    pub same_numa: bool,
    /// Go by the links between cards, where the node publishes them.
    pub follow_links: bool,
}

/// One thing to prefer in a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CardKey {
    /// Being full once the slice is added.
    Fullest,
    /// Having little left of its scarcer resource once the slice is added. A pod that gives
    /// weights of its own gets [`Self::Fullest`].
    Tightest,
    /// Being empty once the slice is added.
    Emptiest,
    /// Having few tenants.
    FewestTenants,
    /// A high NUMA node number.
    HighestNuma,
    /// A low NUMA node number.
    LowestNuma,
}

/// How much slots, cores and memory count in a card's fullness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Weights {
    /// For slots.
    pub slots: u32,
    /// For cores.
    pub cores: u32,
    /// For memory.
    pub memory: u32,
}

impl Default for Weights {
    fn default() -> Self {
        Self { slots: 1, cores: 1, memory: 1 }
    }
}

impl CardPolicy {
    /// Puts the best candidate first.
    pub(super) fn sort(&self, candidates: &mut [Candidate], cards: &[Card], used: &[CardUse]) {
        if candidates.len() < 2 {
            return;
        }
        // By the card's position: how full it would be, and how much it would have left.
        let mut after: SmallVec<[(f64, f32); 8]> = smallvec![(0.0, 0.0); cards.len()];
        for Candidate { card, slice } in candidates.iter() {
            let used = used[*card].plus((*slice).into());
            after[*card] =
                (card_score(&cards[*card], used, self.weights), free_share(&cards[*card], used));
        }
        let (fullness, left) =
            (|own: &Candidate| after[own.card].0, |own: &Candidate| after[own.card].1);
        candidates.sort_unstable_by(|a, b| {
            let by = |key: &CardKey| match key {
                CardKey::Tightest if self.weights == Weights::default() => {
                    left(a).total_cmp(&left(b))
                }
                CardKey::Fullest | CardKey::Tightest => fullness(b).total_cmp(&fullness(a)),
                CardKey::Emptiest => fullness(a).total_cmp(&fullness(b)),
                CardKey::FewestTenants => used[a.card].slots.cmp(&used[b.card].slots),
                CardKey::HighestNuma => cards[b.card].numa.cmp(&cards[a.card].numa),
                CardKey::LowestNuma => cards[a.card].numa.cmp(&cards[b.card].numa),
            };
            let verdict = self.keys.iter().map(by).find(|verdict| *verdict != Ordering::Equal);
            verdict.unwrap_or_else(|| b.card.cmp(&a.card))
        });
    }
}

/// How full a card is: ten points each for slots, cores and memory, times their weights.
pub fn card_score(card: &Card, used: CardUse, weights: Weights) -> f64 {
    points(used, capacity(card), weights)
}

/// The free share of a card's memory or of its cores, whichever is less.
pub(crate) fn free_share(card: &Card, used: CardUse) -> f32 {
    let free = |capacity: u32, used: u64| match capacity {
        0 => 1.0,
        _ => u64::from(capacity).saturating_sub(used) as u32 as f32 / capacity as f32,
    };
    free(card.memory, used.memory).min(free(card.cores, used.cores))
}

/// How full some cards are together, from 0 to 30.
pub fn node_score<'a>(cards: impl Iterator<Item = (&'a Card, &'a CardUse)>) -> f64 {
    let nothing = (CardUse::default(), CardUse::default());
    let (used, total) = cards.fold(nothing, |(used, total), (card, card_use)| {
        (used.plus(*card_use), total.plus(capacity(card)))
    });
    points(used, total, Weights::default())
}

fn capacity(card: &Card) -> CardUse {
    let (slots, memory, cores) = (card.slots.into(), card.memory.into(), card.cores.into());
    CardUse { slots, memory, cores, marks: 0 }
}

fn points(used: CardUse, total: CardUse, weights: Weights) -> f64 {
    let part = |weight: u32, used: u64, total: u64| match total {
        0 => 0.0,
        _ => f64::from(weight) * used as f64 / total as f64,
    };
    10.0 * (part(weights.slots, used.slots, total.slots)
        + part(weights.cores, used.cores, total.cores)
        + part(weights.memory, used.memory, total.memory))
}
