//! Eight cards in two wings of four, each card also linked to the one opposite.
//!
//! ```text
//! 0 1 2 3
//! │ │ │ │
//! 4 5 6 7
//! ```

use super::with_indexes;
use crate::device::{Candidate, Demand, Inventory, Rule, RuleContext};
use crate::primitives::NodePolicy;

/// A set of cards, one bit for each index.
type Set = u8;

const WINGS: [Set; 2] = [0x0f, 0xf0];
const OPPOSITES: [Set; 4] = [0x11, 0x22, 0x44, 0x88];
/// Two pairs of opposites, in order of preference.
const SQUARES: [Set; 6] = [0x33, 0xcc, 0x55, 0xaa, 0x99, 0x66];

/// Takes 1, 2, 4 or 8 cards: from the wing that they fit best, or else in opposite pairs.
#[derive(Debug)]
pub struct Wings;

fn members(set: Set) -> impl Iterator<Item = u32> {
    (0..Set::BITS).filter(move |index| set >> index & 1 == 1)
}

fn set_of(context: RuleContext<'_>, cards: impl Iterator<Item = usize>) -> Set {
    let bit = |card: usize| Set::checked_shl(1, context.inventory.cards[card].index).unwrap_or(0);
    cards.fold(0, |set, card| set | bit(card))
}

fn pick(free: Set, count: u32) -> Option<Set> {
    let is_free = |set: &Set| set & free == *set;
    // One card comes from a wing with an odd number left, which keeps pairs whole.
    let (sizes, across): (&[u32], &[Set]) = match count {
        1 => (&[1, 3, 2, 4], &[]),
        2 => (&[2, 3, 4], &OPPOSITES),
        4 => (&[4], &SQUARES),
        8 => (&[], &[Set::MAX]),
        _ => return None,
    };
    let wing_with = |size: &u32| WINGS.iter().map(|w| w & free).find(|w| w.count_ones() == *size);
    let leaves_a_pair = |set: &Set| {
        let left = free & !set;
        OPPOSITES.contains(&left) || WINGS.iter().any(|wing| (wing & left).count_ones() == 2)
    };
    let mut across = across.iter().copied().filter(is_free);
    sizes.iter().find_map(wing_with).or(across.clone().find(leaves_a_pair)).or(across.next())
}

/// How awkwardly a set lies in the wings.
fn raggedness(set: Set) -> i32 {
    let of_wing = |wing: &Set| match (wing & set).count_ones() {
        4 => 0,
        1 => 2,
        _ => 1,
    };
    if set == 0 { 1 } else { WINGS.iter().map(of_wing).sum() }
}

impl Rule for Wings {
    fn applies(&self, _: &Demand, inventory: &Inventory) -> bool {
        inventory.cards.iter().all(|card| card.index < Set::BITS)
    }

    fn choose(&self, context: RuleContext<'_>, candidates: &mut Vec<Candidate>) {
        let free = set_of(context, candidates.iter().map(|candidate| candidate.card));
        let picked = pick(free, context.ask.count).unwrap_or(0);
        *candidates = with_indexes(context, candidates, members(picked)).unwrap_or_default();
    }

    fn gives_bonus(&self, _: &Demand, _: &Inventory) -> bool {
        true
    }

    fn bonus(&self, context: RuleContext<'_>, _: NodePolicy) -> f64 {
        let busy =
            set_of(context, (0..context.used.len()).filter(|card| context.used[*card].slots > 0));
        let taken = set_of(context, context.taken.iter().map(|take| take.card));
        match raggedness(taken) - raggedness(busy) {
            -1 => 3000.0,
            0 => 2000.0,
            2 => 0.0,
            _ => 1000.0,
        }
    }
}
