//! What a replay measures. Every figure is a percentage of the GPUs' capacity.

use serde::Serialize;

use super::{Policy, Protocol};

/// The result of one seed.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    /// The seed that chose the order of the arrivals and of the nodes.
    pub seed: u64,
    /// What is allocated once the arrived requests add up to 100% of the capacity.
    pub at_100: f64,
    /// What is allocated over [`Protocol::last_stretch`].
    pub at_end: f64,
    /// How many pods were placed.
    pub placed: u64,
    /// How many fitted nowhere.
    pub dropped: u64,
    /// What is allocated, for each percent arrived from 0 on.
    #[serde(skip)]
    pub curve: Vec<f64>,
}

/// One policy's results over all seeds.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The policy that placed the pods.
    pub policy: Policy,
    /// See [`Run::at_100`].
    pub at_100: Statistic,
    /// See [`Run::at_end`].
    pub at_end: Statistic,
    /// The result of each seed.
    pub runs: Vec<Run>,
    /// The mean of their curves.
    pub curve: Vec<f64>,
}

/// The mean and the spread of a percentage over several seeds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Statistic {
    /// The arithmetic mean, in percent.
    pub mean: f64,
    /// The sample standard deviation, in percentage points; `None` for one seed.
    pub deviation: Option<f64>,
}

impl Statistic {
    fn of(values: impl ExactSizeIterator<Item = f64> + Clone) -> Self {
        let count = values.len() as f64;
        let mean = values.clone().sum::<f64>() / count;
        let squares: f64 = values.map(|value| (value - mean).powi(2)).sum();
        Self { mean, deviation: (count > 1.0).then(|| (squares / (count - 1.0)).sqrt()) }
    }
}

impl Summary {
    /// Sums up runs of one protocol.
    pub fn new(policy: Policy, runs: Vec<Run>) -> Self {
        let percents = 0..runs.first().map_or(0, |run| run.curve.len());
        Self {
            policy,
            at_100: Statistic::of(runs.iter().map(|run| run.at_100)),
            at_end: Statistic::of(runs.iter().map(|run| run.at_end)),
            curve: percents
                .map(|at| Statistic::of(runs.iter().map(|run| run.curve[at])).mean)
                .collect(),
            runs,
        }
    }
}

/// Reads the allocation after every arrival.
pub(super) struct Recorder {
    capacity: u64,
    arrived: u64,
    placed: u64,
    dropped: u64,
    /// The percent arrived, rounded, and the percent allocated.
    readings: Vec<(u64, f64)>,
}

impl Recorder {
    pub fn new(capacity: u64) -> Self {
        Self { capacity, arrived: 0, placed: 0, dropped: 0, readings: Vec::new() }
    }

    /// Returns the percent that has arrived.
    pub fn note(&mut self, demand: u64, was_placed: bool, held: u64) -> u64 {
        self.arrived += demand;
        *(if was_placed { &mut self.placed } else { &mut self.dropped }) += 1;
        let percent = |milli: u64| 100.0 * milli as f64 / self.capacity as f64;
        let arrived = percent(self.arrived).round() as u64;
        self.readings.push((arrived, percent(held)));
        arrived
    }

    pub fn finish(self, protocol: Protocol, seed: u64) -> Run {
        let at = |percent: u64| {
            let from = self.readings.partition_point(|(arrived, _)| *arrived < percent);
            let to = self.readings.partition_point(|(arrived, _)| *arrived <= percent);
            // In a small cluster one pod is several percent. A percent without a reading takes the
            // last one before it.
            let readings = &self.readings[from.min(to.saturating_sub(1))..to];
            if to == 0 { 0.0 } else { Statistic::of(readings.iter().map(|(_, held)| *held)).mean }
        };
        let curve: Vec<f64> = (0..=protocol.last_percent()).map(at).collect();
        let at_end = Statistic::of(curve[protocol.last_stretch()].iter().copied()).mean;
        Run { seed, at_100: curve[100], at_end, placed: self.placed, dropped: self.dropped, curve }
    }
}
