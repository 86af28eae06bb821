//! Pod affinity, anti-affinity and topology spread, with kube-scheduler's meaning.

use super::card_rules::Strength;
use super::domains::{DomainCache, DomainCounts};
use super::ranking::Ranking;
use crate::holder::NodeId;
use crate::ledger::{Ledger, PodCount, SimilarPods};
use crate::model::{AffinityTerm, CARD_TOPOLOGY, InterPod, Name, Spread};
use crate::reason::Rejection;

/// Where the pods that matter to one pod are, counted once for a whole search.
#[derive(Default)]
pub(super) struct InterPodCounts {
    affinity: Vec<DomainCounts>,
    /// Nobody matches the pod's affinity but the pod itself, so it may be the first.
    may_go_first: bool,
    anti_affinity: Vec<DomainCounts>,
    avoided_by: Vec<DomainCounts>,
    spread: Vec<Skew>,
    /// Weights of preferred terms, the pod's own and those that pick it.
    pub preferred: Vec<DomainCounts>,
    pub soft_spread: Vec<DomainCounts>,
}

struct Skew {
    by_domain: DomainCounts,
    max_skew: u32,
    /// The most pods that a domain may have and still take this one.
    most: i64,
}

/// Reserved capacity counts for anti-affinity, as its pod will come. It does not count for
/// affinity, as its pod may never come.
fn with_reserved(pods: PodCount) -> i32 {
    pods.active + pods.terminating + pods.reserved
}

fn without_reserved(pods: PodCount) -> i32 {
    pods.active + pods.terminating
}

struct Counter<'a> {
    ledger: &'a Ledger,
    domains: &'a mut DomainCache,
}

impl InterPodCounts {
    /// `ranking` says which nodes count for topology spread. A pod without any needs none. Rules that are
    /// weaker than `weakest` are left out.
    pub fn new(
        ledger: &Ledger,
        pod: &InterPod,
        (ranking, domains): (Option<&Ranking>, &mut DomainCache),
        weakest: Strength,
    ) -> Self {
        let has_soft_rules = weakest == Strength::Preferred;
        let mut counts = Self::default();
        let mut counter = Counter { ledger, domains };
        let index = &ledger.label_index;

        // A peer counts only if it meets all of the pod's affinity terms at once.
        let meets_all =
            |peer: &InterPod| pod.affinity.iter().all(|t| index.own_term_picks(t, peer));
        let mut count = |weigh: fn(PodCount) -> i32| -> Vec<DomainCounts> {
            let for_term = |term: &AffinityTerm| {
                let mut by_domain = counter.by_domain(&term.topology_key);
                let groups = index.matching(&term.selector).into_iter();
                for group in groups.filter(|group| meets_all(&group.inter_pod)) {
                    add(&mut by_domain, group, weigh);
                }
                by_domain
            };
            pod.affinity.iter().map(for_term).collect()
        };
        let is_nobody =
            |all: &[DomainCounts]| all.iter().flat_map(|own| &own.counts).all(|pods| *pods == 0);
        counts.affinity = count(without_reserved);
        if is_nobody(&counts.affinity) && meets_all(pod) {
            // Only one pod can be the first, so this one joins any that has capacity reserved.
            counts.affinity = count(with_reserved);
            counts.may_go_first = is_nobody(&counts.affinity);
        }

        for term in &pod.anti_affinity {
            for group in counter.picked(term) {
                counter.add_under(&mut counts.anti_affinity, term, group, with_reserved);
            }
        }
        for (weight, term) in pod.preferred.iter().filter(|_| has_soft_rules) {
            for group in counter.picked(term) {
                counter.add_under(&mut counts.preferred, term, group, |n| {
                    weight * without_reserved(n)
                });
            }
        }
        for group in index.seeking(&pod.labels) {
            let theirs = &group.inter_pod;
            for term in theirs.anti_affinity.iter().filter(|term| index.term_picks(term, pod)) {
                counter.add_under(&mut counts.avoided_by, term, group, with_reserved);
            }
            let required = theirs.affinity.iter().map(|term| (1, term));
            let preferences =
                required.chain(theirs.preferred.iter().map(|(weight, t)| (*weight, t)));
            for (weight, term) in
                preferences.filter(|(_, term)| has_soft_rules && index.term_picks(term, pod))
            {
                counter.add_under(&mut counts.preferred, term, group, |n| {
                    weight * without_reserved(n)
                });
            }
        }
        let Some(ranking) = ranking else { return counts };
        for spread in pod.spread.iter().filter(|own| own.required || has_soft_rules) {
            let (skew, has_reserved) = counter.skew(pod, spread, ranking, true);
            if !spread.required {
                counts.soft_spread.push(skew.by_domain);
                continue;
            }
            counts.spread.push(skew);
            // Reserved capacity can raise the lowest count, so the rule must also hold without it.
            if has_reserved {
                counts.spread.push(counter.skew(pod, spread, ranking, false).0);
            }
        }
        counts
    }

    pub fn check(&self, node: NodeId) -> Result<(), Rejection> {
        for Skew { by_domain, max_skew, most } in &self.spread {
            match by_domain.at(node) {
                None => return Err(Rejection::SpreadLabel(by_domain.label())),
                Some(pods) if i64::from(pods) > *most => {
                    return Err(Rejection::Skew(by_domain.label(), *max_skew));
                }
                Some(_) => {}
            }
        }
        let lacks_affinity = |by_domain: &&DomainCounts| {
            by_domain.at(node).is_none_or(|n| n == 0 && !self.may_go_first)
        };
        let occupied = |by_domain: &&DomainCounts| by_domain.at(node) > Some(0);
        if let Some(by_domain) = self.affinity.iter().find(lacks_affinity) {
            Err(Rejection::PodAffinity(by_domain.label()))
        } else if let Some(by_domain) = self.anti_affinity.iter().find(occupied) {
            Err(Rejection::PodAntiAffinity(by_domain.label()))
        } else if let Some(by_domain) = self.avoided_by.iter().find(occupied) {
            Err(Rejection::OthersAntiAffinity(by_domain.label()))
        } else {
            Ok(())
        }
    }
}

impl<'a> Counter<'a> {
    fn by_domain(&mut self, label: &Name) -> DomainCounts {
        DomainCounts::new(self.domains.get(self.ledger, label))
    }

    fn picked(&self, term: &AffinityTerm) -> Vec<&'a SimilarPods> {
        let mut groups = self.ledger.label_index.matching(&term.selector);
        groups.retain(|group| self.ledger.label_index.own_term_picks(term, &group.inter_pod));
        groups
    }

    /// Adds a group to the by_domain for the term's label, starting one if there is none.
    fn add_under(
        &mut self,
        all_counts: &mut Vec<DomainCounts>,
        term: &AffinityTerm,
        group: &SimilarPods,
        weigh: impl Fn(PodCount) -> i32,
    ) {
        if &*term.topology_key == CARD_TOPOLOGY {
            return;
        }
        let known =
            all_counts.iter().position(|by_domain| by_domain.domains.label == term.topology_key);
        let at = known.unwrap_or_else(|| {
            all_counts.push(self.by_domain(&term.topology_key));
            all_counts.len() - 1
        });
        add(&mut all_counts[at], group, weigh);
    }

    /// Also returns whether any matching pod only has capacity reserved.
    fn skew(
        &mut self,
        pod: &InterPod,
        spread: &Spread,
        ranking: &Ranking,
        count_reserved: bool,
    ) -> (Skew, bool) {
        let mut has_reserved = false;
        let mut by_domain = self.by_domain(&spread.topology_key);
        let alike = pod.spread.iter().filter(|other| other.required == spread.required);
        let labels: Vec<_> =
            alike.map(|s| self.domains.get(self.ledger, &s.topology_key)).collect();
        let counts = |node: NodeId| {
            labels.iter().all(|domains| domains.of(node).is_some())
                && (!spread.honours_affinity || ranking.selected[node.index()])
                && (!spread.honours_taints || ranking.tolerated[node.index()])
        };
        // An empty selector counts nobody, although it matches the pod itself.
        if !spread.selector.0.is_empty() {
            let groups = self.ledger.label_index.matching(&spread.selector).into_iter();
            let neighbours = groups.filter(|group| group.inter_pod.namespace == pod.namespace);
            for (node, pods) in neighbours.flat_map(|group| &group.nodes) {
                if counts(*node) {
                    has_reserved |= pods.reserved > 0;
                    by_domain
                        .add(*node, pods.active + if count_reserved { pods.reserved } else { 0 });
                }
            }
        }
        let domains = by_domain.domains.members.iter().zip(&by_domain.counts);
        let (mut eligible, mut fewest) = (0, i32::MAX);
        for (_, pods) in domains.filter(|(nodes, _)| nodes.iter().any(|node| counts(*node))) {
            (eligible, fewest) = (eligible + 1, fewest.min(*pods));
            if fewest == 0 {
                break;
            }
        }
        let fewest = if eligible < spread.min_domains.max(1) { 0 } else { i64::from(fewest) };
        let itself = i64::from(spread.selector.matches(&pod.labels));
        let most = fewest + i64::from(spread.max_skew) - itself;
        (Skew { by_domain, max_skew: spread.max_skew, most }, has_reserved)
    }
}

fn add(by_domain: &mut DomainCounts, group: &SimilarPods, weigh: impl Fn(PodCount) -> i32) {
    for (node, pods) in &group.nodes {
        by_domain.add(*node, weigh(*pods));
    }
}
