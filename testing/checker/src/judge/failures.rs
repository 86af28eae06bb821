//! Checks the evictions from failed cards, and that nobody is left on one.

use super::cluster::{Cluster, Pod};
use super::{Rule, Violation};
use crate::scenario::Kind;

/// The cause that the scheduler gives for such an eviction.
pub(super) const FAILED_CARD: &str = "card";
const TIMEOUT: u64 = 120;

/// Whether the pod has a controller, its budgets allow its eviction, and its card has needed a reset long enough.
fn must_leave(cluster: &Cluster<'_>, pod: &Pod<'_>) -> bool {
    let (Some(place), own) = (&pod.place, pod.workload) else { return false };
    let node = cluster.node(place);
    let is_alike = |other: &&Pod<'_>| {
        (&other.workload.namespace, other.workload.app) == (&own.namespace, own.app)
    };
    let running = cluster.running().map(|(other, _)| other).filter(is_alike).count();
    let mut budgets = cluster
        .scenario
        .budgets
        .iter()
        .filter(|it| (&it.namespace, it.app) == (&own.namespace, own.app));
    own.kind != Kind::Pod
        && pod.is_running()
        && budgets.all(|budget| running > budget.min_available)
        && (node.card_needs_reset && !cluster.scenario.uses_claims && place.cards.contains(&0))
        && node.card_fails_after.is_some_and(|time| node.joins_at + time + TIMEOUT <= cluster.now)
}

pub(super) fn check_eviction(cluster: &Cluster<'_>, victim: usize) -> Result<(), Violation> {
    let name = cluster.name(victim);
    Rule::LeavesFailedCard.require(
        must_leave(cluster, &cluster.pods[victim]),
        format_args!("{name} is evicted without cause"),
    )
}

/// For a moment at which the scheduler has nothing left to do.
pub(super) fn check_nobody_stays(cluster: &Cluster<'_>) -> Result<(), Violation> {
    match cluster.pods.iter().position(|pod| must_leave(cluster, pod)) {
        Some(pod) => Err(Rule::LeavesFailedCard
            .broken(format_args!("{} is left on its card", cluster.name(pod)))),
        None => Ok(()),
    }
}
