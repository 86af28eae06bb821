//! Checks that pods wait only if they must, and say why.

use super::cluster::Cluster;
use super::fit::{self, Need};
use super::{Rule, Violation};

/// For a moment at which the scheduler has nothing left to do.
pub(super) fn check_nobody_fits(cluster: &Cluster<'_>) -> Result<(), Violation> {
    let mut alone: Vec<usize> =
        cluster.waiting().filter(|pod| cluster.gang_of(*pod).is_none()).collect();
    alone.dedup_by_key(|pod| (&cluster.pods[*pod].workload.name, &cluster.pods[*pod].reserved_on));
    let pods = alone.into_iter().map(|pod| vec![Need { pods: vec![pod], needed: 1 }]);
    let gangs = cluster.scenario.gangs.iter().filter_map(|gang| fit::needs_of(cluster, gang));
    match pods.chain(gangs).find_map(|needs| fit::find(cluster, &needs)) {
        Some(way) => {
            Err(Rule::NobodyWaitsInVain.broken(format_args!("there is a place for {way}")))
        }
        None => Ok(()),
    }
}

/// For the end of the run.
pub(super) fn check_reasons(cluster: &Cluster<'_>) -> Result<(), Violation> {
    for pod in cluster.waiting() {
        let (name, message) =
            (cluster.name(pod), cluster.trace.pods[pod].message.as_deref().unwrap_or(""));
        let require = |holds: bool, problem: &str| {
            Rule::ReasonIsTrue
                .require(holds, format_args!("{name} says {message:?}, but {problem}"))
        };
        require(!message.is_empty(), "it must give a reason")?;
        require(
            cluster.pods[pod].nominated_to.is_none(),
            "it is nominated with no victim left to wait for",
        )?;
        let says_reserved = message.contains("reserved for it");
        require(!says_reserved || has_reservation(cluster, pod), "nothing is reserved for it")?;
        for gang in &cluster.scenario.gangs {
            let (minimum, waiting) = (cluster.minimum(gang), cluster.waiting_members(gang).len());
            let says_incomplete = |present: usize| {
                message.contains(&format!("/{} has {present} of {minimum} members", gang.name))
            };
            let is_incomplete = waiting < minimum;
            require(is_incomplete || !(0..minimum).any(says_incomplete), "enough members wait")?;
        }
    }
    Ok(())
}

/// Whether capacity is set aside for any member of the pod's gang, or of the gang linked to that.
fn has_reservation(cluster: &Cluster<'_>, pod: usize) -> bool {
    let mut gangs = cluster.gang_of(pod).into_iter().flat_map(|gang| cluster.with_linked(gang));
    gangs.any(|gang| cluster.reserved().any(|(other, _)| other.gang.as_ref() == Some(&gang.name)))
}
