//! What a replay of jobs measures.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use stowage_core::Order;
use stowage_core::model::Name;

use super::trace::Job;

/// How the jobs fared under one order of the queue.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The order's name.
    pub order: &'static str,
    /// Of all jobs.
    #[serde(flatten)]
    pub waits: Waits,
    /// By the number of GPUs, rounded up to a power of two: `1`, `2`, `3-4`, `5-8` and so on.
    pub by_size: Vec<GroupWaits>,
    /// In order of name.
    pub by_team: Vec<GroupWaits>,
    /// GPUs that were free while jobs waited that so many could hold, wherever those GPUs were.
    pub idle_gpu_hours: f64,
    /// How often a job was evicted or moved.
    pub evictions: u64,
    /// What those jobs had done since their last checkpoints.
    pub lost_gpu_hours: f64,
    /// Jobs that never ended. They are in no other figure.
    pub unfinished: usize,
}

/// How long some jobs waited, also after evictions.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waits {
    /// How many they are.
    pub jobs: usize,
    /// The mean.
    pub mean_wait_hours: f64,
    /// The 99th percentile.
    pub p99_wait_hours: f64,
}

/// The waits of one size, or of one team.
#[derive(Clone, Debug, Serialize)]
pub struct GroupWaits {
    /// The size or the team.
    pub name: Name,
    /// Of its jobs.
    #[serde(flatten)]
    pub waits: Waits,
}

#[derive(Default)]
pub(super) struct Tally {
    by_size: BTreeMap<u32, Vec<Duration>>,
    by_team: BTreeMap<Name, Vec<Duration>>,
    idle_gpu_hours: f64,
    evictions: u64,
    lost_gpu_hours: f64,
}

fn hours(time: Duration) -> f64 {
    time.as_secs_f64() / 3600.0
}

impl Waits {
    fn of(mut waits: Vec<Duration>) -> Self {
        waits.sort_unstable();
        let p99 = waits.get((99 * waits.len()).div_ceil(100).saturating_sub(1)).copied();
        Self {
            jobs: waits.len(),
            mean_wait_hours: hours(waits.iter().sum()) / waits.len().max(1) as f64,
            p99_wait_hours: hours(p99.unwrap_or_default()),
        }
    }
}

impl Tally {
    pub fn note_end(&mut self, job: &Job, waited: Duration) {
        self.by_size.entry(job.gpus.next_power_of_two()).or_default().push(waited);
        self.by_team.entry(job.team.clone()).or_default().push(waited);
    }

    pub fn note_idle(&mut self, gpus: u64, time: Duration) {
        self.idle_gpu_hours += gpus as f64 * hours(time);
    }

    pub fn note_eviction(&mut self, gpus: u32, lost: Duration) {
        self.evictions += 1;
        self.lost_gpu_hours += f64::from(gpus) * hours(lost);
    }

    pub fn report(self, order: Order, unfinished: usize) -> Report {
        let Self { by_size, by_team, idle_gpu_hours, evictions, lost_gpu_hours } = self;
        let group = |(name, waits)| GroupWaits { name, waits: Waits::of(waits) };
        let size = |most: u32| {
            if most <= 2 { most.to_string() } else { format!("{}-{most}", most / 2 + 1) }
        };
        Report {
            order: order.name(),
            waits: Waits::of(by_size.values().flatten().copied().collect()),
            by_size: by_size
                .into_iter()
                .map(|(most, waits)| group((size(most).into(), waits)))
                .collect(),
            by_team: by_team.into_iter().map(group).collect(),
            idle_gpu_hours,
            evictions,
            lost_gpu_hours,
            unfinished,
        }
    }
}
