//! Checks that nothing a tenant writes keeps what it has borrowed from the team that is guaranteed it.

use super::cluster::{Cluster, Pod};
use super::fit::{self, Need};
use super::{Rule, Violation, quotas};
use crate::scenario::{Resource, Workload};

/// For the end of the run. It looks at the plain case, where the manual leaves no choice: one pod
/// within its team's guarantee of cards, against pods that are beyond any.
pub(super) fn check_owners_got_theirs(cluster: &Cluster<'_>) -> Result<(), Violation> {
    for pod in cluster.waiting().filter(|pod| is_owed_cards(cluster, *pod)) {
        let owner = cluster.pods[pod].workload;
        let mut after = cluster.clone();
        for (position, other) in cluster.pods.iter().enumerate() {
            if other.is_running() && has_borrowed_all(cluster, other, owner) {
                after.end(position);
            }
        }
        if let Some(way) = fit::find(&after, &[Need { pods: vec![pod], needed: 1 }]) {
            return Err(Rule::GuaranteeHolds
                .broken(format_args!("without the borrowers there is a place for {way}")));
        }
    }
    Ok(())
}

fn is_owed_cards(cluster: &Cluster<'_>, pod: usize) -> bool {
    let (scenario, own) = (cluster.scenario, cluster.pods[pod].workload);
    let path = quotas::path(scenario, &own.namespace);
    let is_within = path.iter().all(|quota| {
        quota.min.contains_key(&Resource::Cards)
            && quota.min.iter().all(|(&resource, &min)| {
                let is_under = |other: &Workload| quotas::is_under(scenario, other, quota);
                let taken = quotas::held(cluster, resource, is_under)
                    + quotas::reserved(cluster, resource, is_under);
                taken + quotas::highest_cost(own, resource) <= min
            })
    });
    let is_plain = own.gang.is_none() && own.affinity.is_none() && own.spread.is_none();
    let message = cluster.trace.pods[pod].message.as_deref().unwrap_or_default();
    // Such a pod would lose the place at once to one that is owed it too.
    let is_contested = message.contains(super::waiting::CONTESTED);
    !path.is_empty()
        && is_within
        && is_plain
        && own.cards > 0
        && !own.never_preempts
        && !is_contested
}

/// Whether no guarantee covers any of the pod's cards, and evicting it is all that it takes.
fn has_borrowed_all(cluster: &Cluster<'_>, pod: &Pod<'_>, owner: &Workload) -> bool {
    let (scenario, own) = (cluster.scenario, pod.workload);
    let mut path = quotas::path(scenario, &own.namespace).into_iter();
    let has_no_guarantee = path.all(|quota| {
        quotas::is_under(scenario, owner, quota) || quota.min.get(&Resource::Cards) == Some(&0)
    });
    // As in kube-scheduler, nobody is evicted from one node for the sake of anti-affinity on another.
    let is_apart = own.anti_affinity.is_some() || owner.anti_affinity.is_some();
    own.namespace != owner.namespace && own.cards > 0 && has_no_guarantee && !is_apart
}
