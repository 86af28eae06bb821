//! Parked entries that wait for the same thing. An event wakes only the first of them.
//!
//! Each wakes the next when it leaves, or when its failure says nothing about the others. So a pod that ends
//! costs a few attempts, however long the queue is.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use super::{ClusterEvent, EntryId, Rank};

/// What the entries of one wait list have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Need {
    /// The id of a class that asks for no more than any of their pods.
    pub class: u64,
    /// How many pods must start together.
    pub pods: usize,
    /// Evictions could help them.
    pub has_victims: bool,
}

#[derive(Default)]
pub(super) struct WaitLists(BTreeMap<Need, BTreeSet<Rank>>);

impl WaitLists {
    pub fn insert(&mut self, need: Need, rank: Rank) {
        self.0.entry(need).or_default().insert(rank);
    }

    pub fn remove(&mut self, need: Need, rank: Rank) {
        if self.0.get_mut(&need).is_some_and(|list| list.remove(&rank) && list.is_empty()) {
            self.0.remove(&need);
        }
    }

    pub fn next_after(&self, need: Need, rank: Rank) -> Option<EntryId> {
        Some(self.0.get(&need)?.range((Excluded(rank), Unbounded)).next()?.entry)
    }

    /// The first entry of each list that the event could help.
    pub fn woken_by(&self, event: ClusterEvent) -> impl Iterator<Item = EntryId> {
        let lists = event.wakes_wait_lists().then_some(&self.0);
        let helped = lists
            .into_iter()
            .flatten()
            .filter(move |(need, _)| need.has_victims || event != ClusterEvent::VictimsChanged);
        helped.filter_map(|(_, list)| Some(list.first()?.entry))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
