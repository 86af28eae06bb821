//! Policies to compare with, which schedule nothing else. Two are the paper's, written from its
//! description, and show that the harness gives the published figures.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::capacity::{Assignment, FreeCapacity, FreeNode};
use super::{Placer, TraceNode, TracePod, WHOLE};

/// FGD's mix is the commonest shapes that make up this share of the pods.
const TYPICAL: f64 = 0.95;

/// Takes the first node that fits, and its first cards that do.
pub(super) struct FirstFit;

impl Placer for FirstFit {
    fn place(
        &mut self,
        free_capacity: &FreeCapacity<'_>,
        _: usize,
        job: &TracePod,
    ) -> Option<Assignment> {
        let (node, free) =
            free_capacity.nodes.iter().enumerate().find(|(_, free)| free.fits(job))?;
        Some(Assignment { node, cards: free.cards_for(job).take(job.cards as usize).collect() })
    }
}

/// Takes the node with the least CPU and GPU left, and its tightest card.
pub(super) struct BestFit {
    most_cpu: f64,
    most_gpu: f64,
}

impl BestFit {
    pub fn new(machines: &[&TraceNode]) -> Self {
        let most =
            |of: fn(&TraceNode) -> i64| machines.iter().map(|m| of(m)).fold(1, i64::max) as f64;
        Self { most_cpu: most(|m| m.cpu), most_gpu: most(|m| i64::from(m.cards * WHOLE)) }
    }
}

impl Placer for BestFit {
    fn place(
        &mut self,
        free_capacity: &FreeCapacity<'_>,
        _: usize,
        job: &TracePod,
    ) -> Option<Assignment> {
        let score = |free: &FreeNode<'_>| {
            let cpu = (free.cpu - job.cpu) as f64 / self.most_cpu;
            let gpu = (free.cards.iter().sum::<i64>() - job.demand() as i64) as f64 / self.most_gpu;
            (100.0 * (1.0 - (cpu + gpu) / 2.0)) as i64
        };
        let fitting = free_capacity.nodes.iter().enumerate().filter(|(_, free)| free.fits(job));
        let (node, free) = fitting.min_by_key(|(_, free)| Reverse(score(free)))?;
        let mut cards: Vec<usize> = free.cards_for(job).collect();
        cards.sort_by_key(|card| free.cards[*card]);
        cards.truncate(job.cards as usize);
        Some(Assignment { node, cards })
    }
}

/// Fragmentation Gradient Descent: takes the choice that adds least to the GPU which a typical pod
/// could not use.
pub(super) struct Fgd {
    typical: Vec<(TracePod, f64)>,
    /// By shape and node: the node's revision, and its score then.
    scores: HashMap<TracePod, Vec<Option<(u64, i64)>>>,
}

/// How many scores [`Fgd`] remembers before it starts afresh.
const MOST_SCORES: usize = 1 << 22;

/// Memory is no part of a shape.
fn shape(job: &TracePod) -> TracePod {
    TracePod { memory: 0, ..job.clone() }
}

impl Fgd {
    pub fn new(jobs: &[TracePod]) -> Self {
        let mut counts: BTreeMap<TracePod, usize> = BTreeMap::new();
        jobs.iter().for_each(|job| *counts.entry(shape(job)).or_default() += 1);
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_by_key(|(_, pods)| Reverse(*pods));
        let mut covered = 0;
        counts.retain(|(_, pods)| {
            let is_needed = (covered as f64) < TYPICAL * jobs.len() as f64;
            covered += if is_needed { *pods } else { 0 };
            is_needed
        });
        let typical = counts.into_iter().map(|(job, pods)| (job, pods as f64 / covered as f64));
        Self { typical: typical.collect(), scores: HashMap::new() }
    }
}

fn fragmentation(typical: &[(TracePod, f64)], free: &FreeNode<'_>) -> f64 {
    let unusable = |job: &TracePod| -> i64 {
        let can_run = job.cards > 0 && free.fits_but_for_memory(job);
        free.cards.iter().filter(|left| !can_run || **left < job.milli.into()).sum()
    };
    typical.iter().map(|(job, share)| share * unusable(job) as f64).sum()
}

/// The best cards on a node that fits, and their score, as coarse as in the published runs.
fn best_cards(
    typical: &[(TracePod, f64)],
    free: &FreeNode<'_>,
    job: &TracePod,
) -> (i64, Vec<usize>) {
    let before = fragmentation(typical, free);
    let scored = |cards: Vec<usize>| {
        let mut after = free.clone();
        after.take(job, &cards, 1);
        let gain = (before - fragmentation(typical, &after)) / f64::from(WHOLE);
        ((100.0 / (1.0 + (-gain).exp())) as i64, cards)
    };
    if job.cards != 1 || job.milli == WHOLE {
        return scored(free.cards_for(job).take(job.cards as usize).collect());
    }
    let is_first_of_its_size = |card: &usize| !free.cards[..*card].contains(&free.cards[*card]);
    let choices = free.cards_for(job).filter(is_first_of_its_size).map(|card| scored(vec![card]));
    choices.min_by_key(|(score, _)| Reverse(*score)).unwrap_or_default()
}

impl Placer for Fgd {
    fn place(
        &mut self,
        free_capacity: &FreeCapacity<'_>,
        _: usize,
        job: &TracePod,
    ) -> Option<Assignment> {
        if self.scores.len() * free_capacity.nodes.len() > MOST_SCORES {
            self.scores.clear();
        }
        let known =
            self.scores.entry(shape(job)).or_insert_with(|| vec![None; free_capacity.nodes.len()]);
        let fitting = free_capacity.nodes.iter().enumerate().filter(|(_, free)| free.fits(job));
        let (node, free) = fitting.min_by_key(|(node, free)| {
            known[*node].take_if(|(revision, _)| *revision != free.revision);
            let judge = || (free.revision, best_cards(&self.typical, free, job).0);
            Reverse(known[*node].get_or_insert_with(judge).1)
        })?;
        Some(Assignment { node, cards: best_cards(&self.typical, free, job).1 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fragmentation_is_the_gpu_that_a_typical_pod_could_not_use() {
        let job = |cards, milli| TracePod { cpu: 1, memory: 1, cards, milli, models: Vec::new() };
        let machine = TraceNode { cpu: 100, memory: 100, cards: 2, model: String::new() };
        let mut free = FreeCapacity::new(&[&machine]).nodes.remove(0);
        free.take(&job(1, 700), &[0], 1);
        let typical = [(job(1, 500), 0.5), (job(2, 1000), 0.25), (job(0, 0), 0.25)];
        assert_eq!(fragmentation(&typical, &free), 800.0);
    }
}
