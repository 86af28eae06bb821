//! Learns how long each team's jobs take, from those that have ended.

use std::collections::BTreeMap;
use std::time::Duration;

use super::RunTimeEstimate;
use crate::model::{Name, Shape};

/// Beyond this many, the estimates that were updated longest ago are dropped.
const MOST_ESTIMATES: usize = 2048;
/// Teams submit similar jobs in bursts, so an estimate follows the last few.
const WEIGHT_OF_LAST_JOB: f64 = 0.2;

/// How many cards a pod asks for. A slice counts as one, as nothing says here how large the card is.
pub(crate) fn cards_asked(shape: &Shape) -> u32 {
    let requests = shape.claims.iter().flat_map(|claim| &claim.spec.requests);
    let claimed =
        requests.filter(|own| own.instead_of.is_none()).filter_map(|own| own.alternatives.first());
    let counts = shape
        .devices
        .iter()
        .map(|demand| demand.count)
        .chain(claimed.map(|own| own.count.unwrap_or(1)));
    counts.fold(0, u32::saturating_add)
}

#[derive(Clone, Copy)]
struct Estimate {
    seconds: f64,
    /// The generation in which it last changed.
    updated: u64,
}

/// Jobs are similar if they are of one team, and their numbers of cards round up to one power of two.
#[derive(Default)]
pub(crate) struct RunTimes {
    estimates: BTreeMap<(Name, u32), Estimate>,
    /// Rises whenever an estimate changes.
    pub generation: u64,
}

fn size(cards: u32) -> u32 {
    cards.checked_next_power_of_two().unwrap_or(u32::MAX)
}

impl RunTimes {
    pub fn note(&mut self, team: &Name, cards: u32, ran_for: Duration) {
        self.generation += 1;
        let (seconds, updated) = (ran_for.as_secs_f64(), self.generation);
        let estimate = self
            .estimates
            .entry((team.clone(), size(cards)))
            .or_insert(Estimate { seconds, updated });
        estimate.seconds += WEIGHT_OF_LAST_JOB * (seconds - estimate.seconds);
        estimate.updated = updated;
        if self.estimates.len() > MOST_ESTIMATES {
            let mut times = Vec::from_iter(self.estimates.values().map(|own| own.updated));
            let oldest_kept = *times.select_nth_unstable(MOST_ESTIMATES / 8).1;
            self.estimates.retain(|_, own| own.updated >= oldest_kept);
        }
    }

    /// What the team's jobs of this size have taken. `None` if none has ended yet.
    pub fn expected(&self, team: &Name, cards: u32) -> Option<Duration> {
        let estimate = self.estimates.get(&(team.clone(), size(cards)))?;
        Duration::try_from_secs_f64(estimate.seconds).ok()
    }

    pub fn estimates(&self) -> Vec<RunTimeEstimate> {
        let estimate = |((team, size), own): (&(Name, u32), &Estimate)| RunTimeEstimate {
            team: team.clone(),
            size: *size,
            seconds: own.seconds,
        };
        self.estimates.iter().map(estimate).collect()
    }

    pub fn restore(&mut self, estimates: Vec<RunTimeEstimate>) {
        for RunTimeEstimate { team, size, seconds } in estimates.into_iter().take(MOST_ESTIMATES) {
            self.generation += 1;
            self.estimates.insert((team, size), Estimate { seconds, updated: self.generation });
        }
    }
}
