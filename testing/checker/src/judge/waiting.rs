//! Checks that pods wait only if they must.

use super::cluster::{Cluster, Pod};
use super::fit::{self, Need};
use super::{Rule, Violation, placement};
use crate::scenario::{Gang, Level, Workload};

pub(super) const CONTESTED: &str = "would then";
const RESERVE_AFTER: u64 = 300;
const ABOUT_A_DAY: u64 = 26 * 3600;

/// What each waiting pod or gang needs in order to go on.
fn all_needs(cluster: &Cluster<'_>) -> Vec<Vec<Need>> {
    let mut alone: Vec<usize> =
        cluster.waiting().filter(|pod| cluster.gang_of(*pod).is_none()).collect();
    alone.dedup_by_key(|pod| (&cluster.pods[*pod].workload.name, &cluster.pods[*pod].reserved_on));
    let pods = alone.into_iter().map(|pod| vec![Need { pods: vec![pod], needed: 1 }]);
    pods.chain(cluster.scenario.gangs.iter().filter_map(|gang| fit::needs_of(cluster, gang)))
        .collect()
}

/// For a moment at which the scheduler has nothing left to do.
pub(super) fn check_nobody_fits(cluster: &Cluster<'_>) -> Result<(), Violation> {
    // A gang with preferences waits for the domains in which it has preempted.
    let awaits_domains = |pod: &usize| {
        let mut gangs =
            cluster.gang_of(*pod).into_iter().flat_map(|gang| cluster.with_linked(gang));
        cluster.pods[*pod].nominated_to.is_some() && gangs.any(Gang::has_preferences)
    };
    let mut needs = all_needs(cluster);
    needs.retain(|needs| !needs.iter().flat_map(|need| &need.pods).any(awaits_domains));
    needs.retain(|needs| {
        !needs
            .iter()
            .flat_map(|need| &need.pods)
            .any(|pod| may_be_behind_a_larger_pod(cluster, *pod))
    });
    match needs.iter().find_map(|needs| fit::find(cluster, needs)) {
        Some(way) => {
            Err(Rule::NobodyWaitsInVain.broken(format_args!("there is a place for {way}")))
        }
        None => Ok(()),
    }
}

/// Whether the quota of the pod's team could be reserved for another of its pods. A run does not show that.
fn may_be_behind_a_larger_pod(cluster: &Cluster<'_>, pod: usize) -> bool {
    let (own, scenario) = (cluster.pods[pod].workload, cluster.scenario);
    let has_quota = scenario.quota(&own.namespace).is_some()
        || scenario.namespace_caps.iter().any(|cap| cap.namespace == own.namespace);
    let is_first = |other: &Workload| {
        (other.namespace == own.namespace && other.name != own.name)
            && other.priority >= own.priority
            && other.cards > usize::from(other.gang.is_none())
            && (RESERVE_AFTER..ABOUT_A_DAY).contains(&(cluster.now - other.arrives_at))
    };
    has_quota
        && own.cards > 0
        && cluster.waiting().any(|other| is_first(cluster.pods[other].workload))
}

/// For the end of the run. It leaves out what the manual leaves to the scheduler's judgement:
/// guarantees, the choice among a gang's spare members, and pods whose rules count their victims.
pub(super) fn check_nobody_could_preempt(cluster: &Cluster<'_>) -> Result<(), Violation> {
    for needs in all_needs(cluster).into_iter().filter(|_| cluster.scenario.quotas.is_empty()) {
        let pods: Vec<usize> = needs.iter().flat_map(|need| need.pods.clone()).collect();
        let is_plain = |pod: &usize| {
            let own = cluster.pods[*pod].workload;
            // A pod that names the one that would evict it in turn has a true reason not to preempt.
            let is_contested = cluster.trace.pods[*pod]
                .message
                .as_ref()
                .is_some_and(|text| text.contains(CONTESTED));
            !own.never_preempts && own.affinity.is_none() && own.spread.is_none() && !is_contested
        };
        if !pods.iter().all(is_plain) || needs.iter().any(|need| need.pods.len() > need.needed) {
            continue;
        }
        // As in kube-scheduler, nobody is evicted from one node for the sake of anti-affinity on another.
        let spans_nodes = |own: &Workload| {
            own.anti_affinity.as_ref().is_some_and(|term| term.level != Level::Node)
        };
        let is_apart = |own: &Workload, other: &Workload| {
            spans_nodes(own)
                && own
                    .anti_affinity
                    .as_ref()
                    .is_some_and(|term| placement::selects(own, term, other))
        };
        let keeps_away = |other: &Workload| {
            pods.iter()
                .map(|pod| cluster.pods[*pod].workload)
                .any(|own| is_apart(own, other) || is_apart(other, own))
        };
        let priority = pods.iter().map(|pod| cluster.pods[*pod].workload.priority).min();
        let may_go = |pod: &Pod<'_>| {
            let Workload { namespace, app, gang, protection, .. } = pod.workload;
            let mut budgets = cluster.scenario.budgets.iter();
            Some(pod.workload.priority) < priority
                && protection.is_none()
                && !keeps_away(pod.workload)
                && !budgets.any(|budget| (&budget.namespace, &budget.app) == (namespace, app))
                && (gang.is_none()
                    || pods.iter().all(|own| cluster.pods[*own].workload.gang != *gang))
        };
        let mut after = cluster.clone();
        for (position, pod) in cluster.pods.iter().enumerate().filter(|(_, pod)| pod.is_running()) {
            let gang = &pod.workload.gang;
            let mut mates = cluster
                .running()
                .filter(|(other, _)| gang.is_some() && other.workload.gang == *gang);
            if may_go(pod) && mates.all(|(other, _)| may_go(other)) {
                after.end(position);
            }
        }
        if let Some(way) = fit::find(&after, &needs) {
            return Err(Rule::PreemptsIfItCan
                .broken(format_args!("evictions would make a place for {way}")));
        }
    }
    Ok(())
}
