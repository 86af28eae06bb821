//! Decides which pods arrive and end, and in which order. This is the same for every policy.

use std::ops::RangeInclusive;

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::{Trace, TracePod};

/// How a run goes. Percentages are of the GPUs' capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The paper's protocol: pods arrive until their requests add up to 130%, and never end.
    Fill,
    /// Pods arrive until their requests add up to 300%. Whenever the pods that have not ended
    /// request more than 100%, some are chosen at random and end, whether they were placed or
    /// dropped.
    Departures,
}

pub(super) enum Step<'a> {
    Arrive(&'a TracePod),
    /// The arrival of this number ends.
    End(usize),
}

impl Protocol {
    /// The percent that has arrived when a run ends.
    pub const fn last_percent(self) -> u64 {
        match self {
            Self::Fill => 130,
            Self::Departures => 300,
        }
    }

    /// The percents over which the final figure is averaged.
    pub fn last_stretch(self) -> RangeInclusive<usize> {
        let last = self.last_percent() as usize;
        if self == Self::Fill { last..=last } else { 200..=last }
    }

    pub(super) fn steps<'a>(self, trace: &'a Trace, rng: &mut ChaCha8Rng) -> Vec<Step<'a>> {
        let jobs = resampled(trace.jobs(), trace.capacity() * self.last_percent() / 100, rng);
        let (mut steps, mut present, mut requested) = (Vec::new(), Vec::new(), 0);
        for (number, job) in jobs.iter().enumerate() {
            requested += job.demand();
            while self == Self::Departures && requested > trace.capacity() && !present.is_empty() {
                let ending: usize = present.swap_remove(rng.random_range(0..present.len()));
                requested -= jobs[ending].demand();
                steps.push(Step::End(ending));
            }
            present.push(number);
            steps.push(Step::Arrive(job));
        }
        steps
    }
}

/// The list shuffled, then cut or lengthened by random draws to a demand of `target`.
fn resampled<'a>(list: &'a [TracePod], target: u64, rng: &mut ChaCha8Rng) -> Vec<&'a TracePod> {
    let mut jobs: Vec<&TracePod> = list.iter().collect();
    jobs.shuffle(rng);
    let mut total: u64 = list.iter().map(TracePod::demand).sum();
    if total > target {
        // The last of a shuffled list is as random as any.
        while total > target
            && let Some(cut) = jobs.pop()
        {
            total -= cut.demand();
        }
        return jobs;
    }
    // The paper's simulator tests a draw by one of its cards only.
    while let Some(drawn) = list.choose(rng).filter(|job| total + u64::from(job.milli) <= target) {
        total += drawn.demand();
        jobs.push(drawn);
    }
    jobs
}
