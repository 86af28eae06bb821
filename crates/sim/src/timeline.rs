//! What is due to happen in a simulation and when, and the annotations that say so.

use std::collections::BTreeSet;
use std::time::Duration;

use stowage_api::duration;
use stowage_api::objects::Meta;
use stowage_core::model::Moment;

/// How long after the start an object is created, or replaces the one with its name.
pub(crate) const ARRIVES_AFTER: &str = "stowage.dev/arrives-after";
/// How long a pod runs once it is bound, or how long a node stays once it has arrived.
pub(crate) const RUNS_FOR: &str = "stowage.dev/runs-for";
/// How long a pod takes to shut down when it is evicted.
pub(crate) const STOPS_IN: &str = "stowage.dev/stops-in";

/// The duration in one of these annotations. An error names the annotation.
pub(crate) fn duration_in(meta: &Meta, annotation: &str) -> Result<Option<Duration>, String> {
    let parsed = meta.annotations.get(annotation).map(duration::parse).transpose();
    parsed.map_err(|cause| format!("{annotation}: {cause}"))
}

/// Things that are due at the same time happen in the order of these variants. Each holds a
/// position among the store's pods or objects.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Due {
    PodFinishes(usize),
    EvictedPodStops(usize),
    NodeLeaves(usize),
    ObjectArrives(usize),
    PodArrives(usize),
}

#[derive(Default)]
pub(crate) struct Timeline(BTreeSet<(Moment, Due)>);

impl Timeline {
    pub fn add(&mut self, at: Moment, due: Due) {
        self.0.insert((at, due));
    }

    pub fn next_time(&self) -> Option<Moment> {
        self.0.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Moment) -> Option<Due> {
        self.next_time().filter(|at| *at <= now)?;
        self.0.pop_first().map(|(_, due)| due)
    }
}
