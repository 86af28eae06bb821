//! Checks that each eviction was allowed, was needed, and led to its preemptor running.

use std::collections::BTreeSet;

use super::cluster::{Cluster, Phase, Pod};
use super::fit::{self, Need};
use super::{Rule, Violation, quotas};
use crate::scenario::{
    Budget, Gang, Kind, MINIMUM_RUNTIME, Order, Quota, Resource, WHOLE_CARD, Workload,
};
use crate::trace::Event;

/// A pod that has been shutting down for this many seconds is no longer waited for: its grace
/// period, and five minutes.
pub(super) const STUCK_AFTER: u64 = 330;
const BROKEN_GANG_TIMEOUT: u64 = 300;
/// The causes that the scheduler gives for an eviction, where they say which rules must hold.
pub(super) const MOVED: &str = "consolidation";
pub(super) const BROKEN_GANG: &str = "broken_gang";
pub(super) const FOR_SHARE: &str = "share";

/// The preemptions whose preemptor has not been bound yet.
#[derive(Default)]
pub(super) struct Preemptions<'a>(Vec<Preemption<'a>>);

struct Preemption<'a> {
    beneficiary: &'a str,
    at: u64,
    preemptors: Vec<usize>,
    victims: Vec<usize>,
}

impl Preemption<'_> {
    /// Whether the plan could depend on a pod elsewhere in the cluster, beside its victims.
    fn depends_on(&self, cluster: &Cluster<'_>, other: usize) -> bool {
        let other = cluster.pods[other].workload;
        self.preemptors.iter().map(|pod| cluster.pods[*pod].workload).any(|own| {
            let has_pod_rules = own.affinity.is_some() || own.spread.is_some();
            own.namespace == other.namespace
                && (has_pod_rules || (own.gang.is_some() && other.gang.is_some()))
        })
    }

    /// Whether a new pod may take the preemptor's place, by its priority or by a guarantee.
    fn yields_to(&self, cluster: &Cluster<'_>, new: &Workload) -> bool {
        cluster.scenario.quota(&new.namespace).is_some()
            || self.preemptors.iter().any(|pod| cluster.pods[*pod].workload.priority < new.priority)
    }

    /// Whether the plan could be waiting for this terminating pod.
    fn may_wait_for(&self, cluster: &Cluster<'_>, pod: usize) -> bool {
        let node = cluster.pods[pod].place.as_ref().map(|place| place.node);
        let has_caps =
            !(cluster.scenario.quotas.is_empty() && cluster.scenario.namespace_caps.is_empty());
        has_caps
            || self.victims.contains(&pod)
            || self.preemptors.iter().any(|own| cluster.pods[*own].nominated_to == node)
    }
}

/// The waiting pods that a beneficiary's name stands for, those of a linked gang too.
fn preemptors(cluster: &Cluster<'_>, beneficiary: &str) -> Vec<usize> {
    let is_meant = |pod: &usize| match cluster.gang_of(*pod) {
        Some(gang) => cluster.with_linked(gang).any(|own| own.name == beneficiary),
        None => cluster.name(*pod) == beneficiary,
    };
    cluster.waiting().filter(is_meant).collect()
}

impl<'a> Preemptions<'a> {
    /// Checks the victims of one plan before they are evicted. Returns how many were reclaimed.
    pub fn check(
        &mut self,
        cluster: &Cluster<'a>,
        beneficiary: &'a str,
        (victims, causes): (&[usize], &[&str]),
        are_places_kept: bool,
    ) -> Result<u64, Violation> {
        let plan =
            Plan { cluster, beneficiary, preemptors: preemptors(cluster, beneficiary), victims };
        let mut reclaimed = 0;
        for (&victim, &cause) in victims.iter().zip(causes) {
            plan.check_evictable(victim, cause)?;
            match cause {
                BROKEN_GANG => plan.check_released(victim)?,
                MOVED => plan.check_movable(victim)?,
                _ => reclaimed += u64::from(plan.check_outranked(victim, cause == FOR_SHARE)?),
            }
        }
        // The places that are kept for the replacements of moved pods do not show in a run.
        if !are_places_kept {
            plan.check_needed()?;
        }
        let (preemptors, victims) = (plan.preemptors, victims.to_vec());
        self.0.push(Preemption { beneficiary, at: cluster.now, preemptors, victims });
        Ok(reclaimed)
    }

    /// Closes the preemptions that have led to a bind, or whose plan the event may have spoiled.
    /// The replacement of a victim is no excuse, because the plan could foresee it.
    pub fn note(&mut self, cluster: &Cluster<'a>, event: &Event) {
        self.0.retain(|preemption| match *event {
            Event::Bound(pod) => {
                let gang = cluster.gang_of(pod).map(|gang| &*gang.name);
                gang.unwrap_or(cluster.name(pod)) != preemption.beneficiary
            }
            Event::Arrived(pod) => {
                let new = cluster.pods[pod].workload;
                let is_unforeseen = cluster.now > preemption.at && new.arrives_at == cluster.now;
                !(is_unforeseen
                    && (preemption.yields_to(cluster, new) || preemption.depends_on(cluster, pod)))
            }
            Event::Finished(pod) => !preemption.depends_on(cluster, pod),
            Event::ObjectChanged => false,
            _ => true,
        });
    }

    /// For the end of an instant.
    pub fn check_preemptors_ran(&mut self, cluster: &Cluster<'a>) -> Result<(), Violation> {
        let is_terminating =
            |pod: &usize| matches!(cluster.pods[*pod].phase, Phase::Terminating { .. });
        let terminating: Vec<usize> = (0..cluster.pods.len()).filter(is_terminating).collect();
        let stuck =
            terminating.iter().filter(|pod| cluster.pods[**pod].workload.stops_in >= STUCK_AFTER);
        self.0
            .retain(|preemption| !stuck.clone().any(|pod| preemption.may_wait_for(cluster, *pod)));
        if terminating.is_empty() { self.check_none_is_open() } else { Ok(()) }
    }

    pub fn check_none_is_open(&self) -> Result<(), Violation> {
        let Some(Preemption { beneficiary, at, .. }) = self.0.first() else { return Ok(()) };
        Err(Rule::PreemptorRuns
            .broken(format_args!("{beneficiary} still waits after its evictions at {at} s")))
    }
}

struct Plan<'p, 'a> {
    cluster: &'p Cluster<'a>,
    beneficiary: &'p str,
    preemptors: Vec<usize>,
    victims: &'p [usize],
}

impl<'a> Plan<'_, 'a> {
    fn require(
        &self,
        rule: Rule,
        holds: bool,
        victim: usize,
        problem: &str,
    ) -> Result<(), Violation> {
        let name = self.cluster.name(victim);
        rule.require(
            holds,
            format_args!("{name} is evicted for {}, but {problem}", self.beneficiary),
        )
    }

    /// The running pods that the plan leaves.
    fn survivors(&self) -> impl Iterator<Item = &Pod<'a>> {
        let pods = self.cluster.pods.iter().enumerate();
        pods.filter(|(at, pod)| pod.is_running() && !self.victims.contains(at)).map(|(_, pod)| pod)
    }

    fn check_evictable(&self, victim: usize, cause: &str) -> Result<(), Violation> {
        let (cluster, Pod { phase, .. }) = (self.cluster, &self.cluster.pods[victim]);
        let require = |holds: bool, problem: &str| {
            self.require(Rule::VictimUnprotected, holds, victim, problem)
        };
        let was_running = matches!(phase, Phase::Running { since } if *since < cluster.now);
        require(was_running, "it was not running before this instant")?;
        require(
            cause == BROKEN_GANG || self.has_had_minimum_runtime(victim),
            "it is within its minimum runtime",
        )?;
        let Some(gang) = cluster.gang_of(victim) else { return Ok(()) };
        let left = self.survivors().filter(|pod| pod.is_in(gang)).count();
        require(gang.name != self.beneficiary, "it is a member of that gang")?;
        require(left == 0 || left >= cluster.minimum(gang), "its gang is left below its minimum")
    }

    fn has_had_minimum_runtime(&self, victim: usize) -> bool {
        let (cluster, own) = (self.cluster, &self.cluster.pods[victim]);
        let mut quotas = quotas::path(cluster.scenario, &own.workload.namespace).into_iter();
        let of_config = if cluster.scenario.has_minimum_runtime { MINIMUM_RUNTIME } else { 0 };
        let runtime = quotas.find_map(|quota| quota.minimum_runtime).unwrap_or(of_config);
        let mates = cluster
            .pods
            .iter()
            .filter(|pod| cluster.gang_of(victim).is_some_and(|gang| pod.is_in(gang)));
        mates.chain([own]).any(
            |pod| matches!(pod.phase, Phase::Running { since } if since + runtime <= cluster.now),
        )
    }

    fn check_released(&self, victim: usize) -> Result<(), Violation> {
        let (cluster, safeguard) = (self.cluster, self.broken_safeguard(victim));
        let is_broken = |gang: &Gang| {
            let has_run_long = |pod: &Pod<'_>| {
                pod.is_in(gang) && pod.workload.arrives_at + BROKEN_GANG_TIMEOUT <= cluster.now
            };
            cluster.running_members(gang) < cluster.minimum(gang)
                && cluster.pods.iter().any(has_run_long)
        };
        self.require(
            Rule::VictimUnprotected,
            safeguard.is_none(),
            victim,
            safeguard.unwrap_or(""),
        )?;
        self.require(
            Rule::VictimOutranked,
            cluster.gang_of(victim).is_some_and(is_broken),
            victim,
            "its gang is not broken",
        )
    }

    fn check_movable(&self, victim: usize) -> Result<(), Violation> {
        let theirs = self.cluster.pods[victim].workload;
        let require =
            |holds: bool, problem: &str| self.require(Rule::MoveIsSafe, holds, victim, problem);
        let mut preemptors = self.preemptors.iter().map(|pod| self.cluster.pods[*pod].workload);
        let safeguard = self.broken_safeguard(victim);
        require(self.cluster.scenario.consolidates, "consolidation is off")?;
        require(
            theirs.kind != Kind::Pod && theirs.gang.is_none(),
            "it has no controller, or is in a gang",
        )?;
        require(safeguard.is_none(), safeguard.unwrap_or(""))?;
        require(
            preemptors.any(|own| !own.never_preempts && own.priority >= theirs.priority),
            "it is more important",
        )
    }

    /// The label or the budget of the victim that its eviction breaks.
    fn broken_safeguard(&self, victim: usize) -> Option<&'static str> {
        let workload = self.cluster.pods[victim].workload;
        let is_broken = |budget: &Budget| {
            let covers =
                |other: &Workload| other.namespace == budget.namespace && other.app == budget.app;
            let left = self.survivors().filter(|pod| covers(pod.workload)).count();
            covers(workload) && left < budget.min_available
        };
        let budget = self.cluster.scenario.budgets.iter().any(is_broken);
        let label = workload.protection.map(|_| "it has a protective label");
        label.or(budget.then_some("its budget forbids that"))
    }

    /// Returns whether only reclaim explains the eviction.
    fn check_outranked(&self, victim: usize, is_for_share: bool) -> Result<bool, Violation> {
        let (cluster, theirs) = (self.cluster, self.cluster.pods[victim].workload);
        let preemptors = self.preemptors.iter().map(|pod| cluster.pods[*pod].workload);
        let preemptors: Vec<&Workload> = preemptors.filter(|own| !own.never_preempts).collect();
        let require = |holds: bool, problem: &str| {
            self.require(Rule::VictimOutranked, holds, victim, problem)
        };
        require(!preemptors.is_empty(), "no pod of that name waits and may preempt")?;

        // The two paths through the quota tree, without the ancestors that they share.
        let branch = |from: &Workload, other: &Workload| {
            let mut path = quotas::path(cluster.scenario, &from.namespace);
            path.retain(|quota| !quotas::is_under(cluster.scenario, other, quota));
            path
        };
        let (own_branch, their_branch) =
            (branch(preemptors[0], theirs), branch(theirs, preemptors[0]));
        let wants_whole_cards = preemptors.iter().any(|own| own.cards > 0 && own.slice.is_none());
        let is_guaranteed = |pod: usize| {
            let yields = wants_whole_cards && cluster.pods[pod].workload.slice.is_some();
            their_branch.iter().any(|quota| {
                self.is_guaranteed_by(quota, pod) && !(yields && self.is_scattered(quota))
            })
        };
        let safeguard = self.broken_safeguard(victim);
        let is_outranked = preemptors.iter().any(|own| own.priority > theirs.priority);
        let may_be_beyond_share = is_for_share
            && cluster.scenario.order != Order::Fair
            && !(own_branch.is_empty() || their_branch.is_empty())
            && preemptors.iter().any(|own| own.priority >= theirs.priority);
        if (is_outranked || may_be_beyond_share) && safeguard.is_none() && !is_guaranteed(victim) {
            return Ok(false);
        }
        let has_claim = own_branch
            .last()
            .is_some_and(|quota| preemptors.iter().any(|own| self.has_claim(quota, own)));
        let has_quota = cluster.scenario.quota(&theirs.namespace).is_some();
        let has_borrowed = |pod: &usize| match has_quota {
            true => !their_branch.is_empty() && !is_guaranteed(*pod) && !self.label_holds(*pod),
            false => cluster.pods[*pod].workload.cards > 0,
        };
        // A gang that goes whole is reclaimed if any of its members is.
        let unit = self.units().into_iter().find(|unit| unit.contains(&victim));
        if has_claim && unit.unwrap_or_default().iter().any(has_borrowed) {
            return Ok(true);
        }
        require(!is_guaranteed(victim), "it runs within its quota's guarantee")?;
        self.require(
            Rule::VictimUnprotected,
            safeguard.is_none(),
            victim,
            safeguard.unwrap_or(""),
        )?;
        require(false, "neither priority nor a guarantee allows that").map(|()| true)
    }

    /// Whether the pod has a label, and all such pods of its quota fit in the guarantee.
    fn label_holds(&self, victim: usize) -> bool {
        let (cluster, pod) = (self.cluster, &self.cluster.pods[victim]);
        let quota = cluster.scenario.quota(&pod.workload.namespace);
        let mins = quota.into_iter().flat_map(|quota| &quota.min);
        let mut held = mins.filter(|(resource, _)| self.cost(pod, **resource) > 0).peekable();
        let is_alike = |other: &&Pod<'_>| {
            other.workload.namespace == pod.workload.namespace
                && other.workload.protection.is_some()
        };
        pod.workload.protection.is_some()
            && held.peek().is_some()
            && held.all(|(resource, min)| {
                let labelled = cluster.running().map(|(other, _)| other).filter(is_alike);
                labelled.map(|other| self.cost(other, *resource)).sum::<u64>() <= *min
            })
    }

    fn cost(&self, pod: &Pod<'_>, resource: Resource) -> u64 {
        pod.place
            .as_ref()
            .map_or(0, |place| quotas::cost(self.cluster, pod.workload, place, resource))
    }

    /// Whether the quota's pods are on more cards than it is guaranteed.
    fn is_scattered(&self, quota: &Quota) -> bool {
        let own = self
            .cluster
            .running()
            .filter(|(pod, _)| quotas::is_under(self.cluster.scenario, pod.workload, quota));
        let cards = BTreeSet::from_iter(
            own.flat_map(|(_, place)| place.cards.iter().map(|card| (place.node, card))),
        );
        quota
            .min
            .get(&Resource::Cards)
            .is_some_and(|min| cards.len() as u64 > min.div_ceil(WHOLE_CARD))
    }

    fn held_by_survivors(&self, quota: &Quota, resource: Resource) -> u64 {
        let own = self
            .survivors()
            .filter(|pod| quotas::is_under(self.cluster.scenario, pod.workload, quota));
        own.map(|pod| self.cost(pod, resource)).sum()
    }

    /// Whether the quota is within its guarantee of everything that the victim holds, however the
    /// plan's evictions are ordered. A gang that goes whole counts as one eviction.
    fn is_guaranteed_by(&self, quota: &Quota, victim: usize) -> bool {
        let cluster = self.cluster;
        let is_under = |workload: &Workload| quotas::is_under(cluster.scenario, workload, quota);
        let mut held = quota
            .min
            .iter()
            .filter(|(own, _)| self.cost(&cluster.pods[victim], **own) > 0)
            .peekable();
        held.peek().is_some()
            && held.all(|(&resource, &min)| {
                let units = self
                    .units()
                    .into_iter()
                    .filter(|unit| is_under(cluster.pods[unit[0]].workload));
                let costs = units.map(|unit| {
                    unit.iter().map(|pod| self.cost(&cluster.pods[*pod], resource)).sum::<u64>()
                });
                // With several resources, the other victims may have gone for the sake of another.
                let last =
                    if quota.min.len() == 1 { costs.max().unwrap_or(0) } else { costs.sum() };
                self.held_by_survivors(quota, resource)
                    + quotas::reserved(cluster, resource, is_under)
                    + last
                    <= min
            })
    }

    /// Whether the quota guarantees something that the pod wants, and could stay within all of its
    /// guarantees with the pod.
    fn has_claim(&self, quota: &Quota, pod: &Workload) -> bool {
        let mut wanted =
            quota.min.iter().filter(|(own, _)| quotas::highest_cost(pod, **own) > 0).peekable();
        wanted.peek().is_some()
            && wanted.all(|(&resource, &min)| {
                let least = quotas::lowest_cost(self.cluster.scenario, pod, resource);
                self.held_by_survivors(quota, resource) + least <= min
            })
    }

    /// The sets of victims that could only have been spared together.
    fn units(&self) -> Vec<Vec<usize>> {
        let unit = |victim: &usize| match self.cluster.gang_of(*victim) {
            Some(gang) if !self.survivors().any(|pod| pod.is_in(gang)) => self
                .victims
                .iter()
                .copied()
                .filter(|pod| self.cluster.pods[*pod].is_in(gang))
                .collect(),
            _ => vec![*victim],
        };
        let mut units: Vec<Vec<usize>> = self.victims.iter().map(unit).collect();
        units.sort();
        units.dedup();
        units
    }

    fn check_needed(&self) -> Result<(), Violation> {
        // The scheduler preempts for the members that are first in the queue, and nominates them.
        let is_nominated = |pod: &usize| !self.cluster.pods[*pod].reserved_on.is_empty();
        let pods: Vec<usize> = self.preemptors.iter().copied().filter(is_nominated).collect();
        if pods.is_empty() {
            return Ok(());
        }
        // A gang with preferences may evict more in order to be closer together, but only where it goes.
        let has_preferences =
            pods.iter().filter_map(|pod| self.cluster.gang_of(*pod)).any(Gang::has_preferences);
        let nodes: Vec<usize> =
            pods.iter().flat_map(|pod| self.cluster.pods[*pod].reserved_on.clone()).collect();
        let is_in_the_way = |victim: &usize| {
            has_preferences
                && self.cluster.pods[*victim]
                    .place
                    .as_ref()
                    .is_some_and(|it| nodes.contains(&it.node))
        };
        let needs = [Need { needed: pods.len(), pods }];
        for unit in self.units().into_iter().filter(|unit| !unit.iter().any(is_in_the_way)) {
            let mut after = self.cluster.clone();
            self.victims
                .iter()
                .filter(|victim| !unit.contains(victim))
                .for_each(|victim| after.end(*victim));
            if let Some(way) = fit::find(&after, &needs) {
                return self.require(
                    Rule::EvictionNeeded,
                    false,
                    unit[0],
                    &format!("without that there is {way}"),
                );
            }
        }
        Ok(())
    }
}
