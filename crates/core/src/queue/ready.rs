//! The entries that are about to be tried, in order.
//!
//! Each entry belongs to a *cohort*, such as its team, and each cohort has a turn. Only the first entry
//! of a cohort is compared with other cohorts, so changing a turn costs the same however many wait.

use std::collections::BTreeSet;

use super::Rank;

#[derive(Default)]
struct Cohort {
    turn: i64,
    /// Without the cohort's turn.
    entries: BTreeSet<Rank>,
}

impl Cohort {
    fn first(&self) -> Option<Rank> {
        self.entries.first().map(|rank| rank.delayed_by(self.turn))
    }
}

#[derive(Default)]
pub(super) struct Ready {
    cohorts: Vec<Cohort>,
    firsts: BTreeSet<Rank>,
}

impl Ready {
    pub fn first(&self) -> Option<Rank> {
        self.firsts.first().copied()
    }

    pub fn turn_of(&self, cohort: usize) -> i64 {
        self.cohorts.get(cohort).map_or(0, |own| own.turn)
    }

    pub fn insert(&mut self, cohort: usize, rank: Rank) {
        self.change(cohort, |own| _ = own.entries.insert(rank));
    }

    pub fn remove(&mut self, cohort: usize, rank: Rank) {
        self.change(cohort, |own| _ = own.entries.remove(&rank));
    }

    pub fn set_turn(&mut self, cohort: usize, turn: i64) {
        self.change(cohort, |own| own.turn = turn);
    }

    fn change(&mut self, cohort: usize, change: impl FnOnce(&mut Cohort)) {
        if self.cohorts.len() <= cohort {
            self.cohorts.resize_with(cohort + 1, Cohort::default);
        }
        let cohort = &mut self.cohorts[cohort];
        let before = cohort.first();
        change(cohort);
        if cohort.first() != before {
            before.inspect(|rank| _ = self.firsts.remove(rank));
            self.firsts.extend(cohort.first());
        }
    }
}
