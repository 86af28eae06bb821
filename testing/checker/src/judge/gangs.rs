//! Checks that gangs start with their minimum.

use std::collections::{BTreeMap, BTreeSet};

use super::cluster::Cluster;
use super::{Rule, Violation};
use crate::scenario::{Gang, Kind, MatchPolicy};

/// The current run of each gang, by the gang's name.
#[derive(Default)]
pub(super) struct GangRuns<'a>(BTreeMap<&'a str, Run<'a>>);

/// A run lasts while a member is running, or until a controller that had no part in it starts one.
#[derive(Default)]
struct Run<'a> {
    controllers: BTreeSet<&'a str>,
    succeeded: usize,
    /// The highest minimum that the run has met.
    reached: usize,
}

impl<'a> GangRuns<'a> {
    pub fn note_success(&mut self, cluster: &Cluster<'a>, pod: usize) {
        if let Some(gang) = cluster.gang_of(pod) {
            self.0.entry(&gang.name).or_default().succeeded += 1;
        }
    }

    /// `bound` are the pods that one step has just bound.
    pub fn check_binds(&mut self, cluster: &Cluster<'a>, bound: &[usize]) -> Result<(), Violation> {
        let mut started = Vec::new();
        for gang in &cluster.scenario.gangs {
            let members = bound.iter().map(|pod| &cluster.pods[*pod]).filter(|pod| pod.is_in(gang));
            let (new, running) = (members.clone().count(), cluster.running_members(gang));
            if new == 0 {
                continue;
            }
            let controlled = members.map(|pod| pod.workload).filter(|own| own.kind != Kind::Pod);
            let controllers: BTreeSet<&str> = controlled.map(|own| &*own.name).collect();
            let run = self.0.entry(&gang.name).or_default();
            if new == running && run.controllers.is_disjoint(&controllers) {
                *run = Run::default();
                started.push(gang);
            }
            // A controller's own pods count for it, even if another run has come between.
            let own = cluster.succeeded(|pod| controllers.contains(&*pod.workload.name));
            run.succeeded = run.succeeded.max(own);
            run.controllers.extend(controllers);

            if let Some((role, count)) =
                gang.role.as_ref().filter(|_| new == running && run.succeeded == 0)
            {
                let have = cluster.running().filter(|(pod, _)| pod.workload.name == *role).count();
                let detail =
                    format_args!("gang {} starts with {have} of {count} of {role}", gang.name);
                Rule::GangMinimum.require(have >= *count, detail)?;
            }
            let minimum = cluster.minimum(gang);
            if running + run.succeeded >= minimum {
                run.reached = minimum;
                continue;
            }
            // Once it has been satisfied, a gang that has lost members for good takes what it can get.
            let goes_one_by_one = gang.policy == MatchPolicy::OnceSatisfied
                && (run.reached >= minimum || (own > 0 && gang.raised_at.is_none()))
                && running - new + run.succeeded > 0
                && running + run.succeeded + cluster.waiting_members(gang).len() < minimum;
            let detail =
                format_args!("gang {} runs with {running} of {minimum} members", gang.name);
            Rule::GangMinimum.require(goes_one_by_one, detail)?;
        }
        started.into_iter().try_for_each(|gang| Self::check_link(cluster, gang))
    }

    fn check_link(cluster: &Cluster<'a>, gang: &Gang) -> Result<(), Violation> {
        let Some(other) = cluster.scenario.linked_to(gang) else {
            return Ok(());
        };
        let succeeded = cluster.succeeded(|pod| pod.is_in(other));
        let has_started = cluster.running_members(other) + succeeded > 0;
        Rule::GangMinimum
            .require(has_started, format_args!("gang {} starts without {}", gang.name, other.name))
    }
}
