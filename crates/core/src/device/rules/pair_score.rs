//! Chooses cards by the links between them, for pods whose policy asks for that. Under the default
//! policy the links decide among cards that are equally good otherwise.

use std::cmp::Reverse;

use crate::device::{Candidate, CardKey, Demand, Inventory, Rule, RuleContext};

/// The most sets that are compared. Beyond that, one set is grown a card at a time.
const MOST_SETS: u64 = 2_000;

/// Several cards are the best connected set. One card is the worst connected, to spare the others.
#[derive(Debug)]
pub struct PairScore;

impl Rule for PairScore {
    fn applies(&self, demand: &Demand, inventory: &Inventory) -> bool {
        let is_default = demand.policy.keys.first() == Some(&CardKey::Tightest);
        (demand.policy.follow_links || is_default) && !inventory.links.is_empty()
    }

    fn choose(&self, context: RuleContext<'_>, candidates: &mut Vec<Candidate>) {
        let state =
            |own: &Candidate| (context.inventory.cards[own.card].size(), context.used[own.card]);
        let is_as_good = |own: &&Candidate| {
            context.demand.policy.follow_links || state(own) == state(&candidates[0])
        };
        let (count, wanted) =
            (candidates.iter().take_while(is_as_good).count(), context.ask.count as usize);
        if wanted == 0 || wanted >= count {
            return;
        }
        let links = Links { scores: &context.inventory.links, candidates: &candidates[..count] };
        let best = if wanted == 1 {
            (0..count).min_by_key(|one| links.between(*one, 0..count)).into_iter().collect()
        } else if is_few(count, wanted) {
            let mut best = (0, (0..wanted).collect());
            links.search(&mut Vec::new(), 0, wanted, &mut best);
            best.1
        } else {
            links.grow(wanted)
        };
        let rest = (0..candidates.len()).filter(|place| !best.contains(place));
        *candidates = best.iter().copied().chain(rest).map(|place| candidates[place]).collect();
    }

    fn narrows_choice(&self, _: &Demand, _: &Inventory) -> bool {
        false
    }

    fn may_refuse_less_memory(&self) -> bool {
        false
    }
}

/// Whether there are at most [`MOST_SETS`] ways to choose `wanted` of `count`.
fn is_few(count: usize, wanted: usize) -> bool {
    let one_more = |sets: u64, chosen: usize| {
        Some(sets * (count - chosen) as u64 / (chosen as u64 + 1)).filter(|sets| *sets <= MOST_SETS)
    };
    (0..wanted.min(count - wanted)).try_fold(1, one_more).is_some()
}

/// The links among the candidates, which are known by their places in that list.
struct Links<'a> {
    scores: &'a [Vec<u32>],
    candidates: &'a [Candidate],
}

impl Links<'_> {
    fn between(&self, one: usize, others: impl IntoIterator<Item = usize>) -> u64 {
        let row = self.scores.get(self.candidates[one].card).map_or(&[][..], Vec::as_slice);
        let score = |other: usize| row.get(self.candidates[other].card).copied().unwrap_or(0);
        others.into_iter().filter(|other| *other != one).map(|other| u64::from(score(other))).sum()
    }

    /// Tries every way to complete `set`, whose links come to `sum`. The first found wins a tie.
    fn search(&self, set: &mut Vec<usize>, sum: u64, wanted: usize, best: &mut (u64, Vec<usize>)) {
        if set.len() == wanted {
            if sum > best.0 {
                *best = (sum, set.clone());
            }
            return;
        }
        let last = self.candidates.len() - (wanted - set.len());
        for next in set.last().map_or(0, |place| place + 1)..=last {
            let sum = sum + self.between(next, set.iter().copied());
            set.push(next);
            self.search(set, sum, wanted, best);
            set.pop();
        }
    }

    /// Starts from the best connected card, and keeps adding the one that is closest to the set.
    fn grow(&self, wanted: usize) -> Vec<usize> {
        let all = 0..self.candidates.len();
        let mut next = all.clone().min_by_key(|one| Reverse(self.between(*one, all.clone())));
        let (mut set, mut outside) = (Vec::new(), all.map(|one| (one, 0)).collect::<Vec<_>>());
        while let Some(added) = next.filter(|_| set.len() < wanted) {
            set.push(added);
            outside.retain(|(one, _)| *one != added);
            outside.iter_mut().for_each(|(one, pull)| *pull += self.between(*one, [added]));
            next = outside.iter().min_by_key(|(_, pull)| Reverse(*pull)).map(|(one, _)| *one);
        }
        set
    }
}
