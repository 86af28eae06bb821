//! Checks that a pod which is moved is replaced by one that runs.

use super::cluster::{Cluster, Phase};
use super::evictions::STUCK_AFTER;
use super::{Rule, Violation};
use crate::trace::Event;

/// The pods that were moved and whose replacements have not been bound yet, each with its time.
#[derive(Default)]
pub(super) struct Moves(Vec<(usize, u64)>);

impl Moves {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, victim: usize, now: u64) {
        self.0.push((victim, now));
    }

    /// Closes the move that the event completes, and those that it may have spoiled.
    pub fn note(&mut self, cluster: &Cluster<'_>, event: &Event) {
        match *event {
            Event::Bound(pod) => {
                let name = &cluster.pods[pod].workload.name;
                let own = self
                    .0
                    .iter()
                    .position(|(victim, _)| cluster.pods[*victim].workload.name == *name);
                own.inspect(|at| _ = self.0.remove(*at));
            }
            // A new pod may take the place as it could from a running one.
            Event::Arrived(pod) => self.0.retain(|(victim, at)| {
                let (new, moved) = (cluster.pods[pod].workload, cluster.pods[*victim].workload);
                let has_a_claim = new.priority > moved.priority
                    || cluster.scenario.quota(&new.namespace).is_some();
                !(has_a_claim && new.name != moved.name && cluster.now >= *at)
            }),
            Event::ObjectChanged => self.0.clear(),
            _ => {}
        }
    }

    /// For the end of an instant.
    pub fn check_replacements_ran(&mut self, cluster: &Cluster<'_>) -> Result<(), Violation> {
        let mut terminating = cluster
            .pods
            .iter()
            .filter(|pod| matches!(pod.phase, Phase::Terminating { .. }))
            .peekable();
        if terminating.peek().is_some() {
            if terminating.any(|pod| pod.workload.stops_in >= STUCK_AFTER) {
                self.0.clear();
            }
            return Ok(());
        }
        let Some((victim, at)) = self.0.first() else { return Ok(()) };
        Err(Rule::MoveIsSafe.broken(format_args!(
            "{} was moved at {at} s, and its replacement waits",
            cluster.name(*victim)
        )))
    }
}
