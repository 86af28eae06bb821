//! Finds the best of all nodes for one pod, at a cost that follows change and not cluster size.
//!
//! 1. The nodes that a shape's selectors and tolerations allow are stored as a bitset.
//! 2. Each node's fit and score are stored per shape, and worked out again only when it changes.
//! 3. What depends on other nodes (pod affinity, volumes, shared claims, quota) is checked afresh, best node first.

mod card_rules;
mod claims;
mod domains;
mod feasible;
mod filter;
pub(crate) mod fit;
mod inter_pod;
pub(crate) mod numa;
mod preference;
mod ranking;
pub(crate) mod score;
mod separation;
mod tournament;
mod volumes;

use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use domains::Domains;
pub(crate) use filter::{Choice, Filter};
pub(crate) use ranking::Rankings;

use self::card_rules::Strength;
use self::domains::DomainCache;
use self::feasible::FeasibleNodes;
use self::inter_pod::InterPodCounts;
use self::ranking::Ranking;
use self::score::Key;
use crate::holder::{Allocation, EquivalenceClass, NodeId};
use crate::intern::Interned;
use crate::ledger::{Ledger, Revision};
use crate::model::Shape;
use crate::networks::Level;
use crate::observer::{Note, Phase, Probe};
use crate::packing::Packing;
use crate::quota::QuotaCheck;
use crate::reason::{Cause, QuotaBound, Rejection};

const MOST_DIAGNOSES: usize = 1024;

#[derive(Default)]
pub(crate) struct Search {
    pub probe: Probe,
    /// What the `fragmentation` policy has learnt of the workload.
    pub packing: Packing,
    rankings: Rankings,
    domains: DomainCache,
    /// By shape, for as long as no node changes.
    diagnoses: (Revision, HashMap<u64, Option<Cause>>),
}

/// What to look for.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub class: &'a EquivalenceClass,
    pub quota: QuotaCheck,
    /// The only nodes that may be chosen; `None` for all.
    pub within: Option<&'a [NodeId]>,
}

impl<'a> Query<'a> {
    /// For a place on any node, up to the caps of the pod's quotas.
    pub fn anywhere(class: &'a EquivalenceClass) -> Self {
        Self { class, quota: QuotaCheck::Max, within: None }
    }
}

/// Why a pod fits nowhere, in just enough detail to know which events could change that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoFit {
    /// No node's labels and taints allow the pod.
    Excluded,
    /// No node has the capacity.
    Full,
    /// Some nodes have the capacity, but other pods or the pod's volumes rule them out.
    Constrained,
    /// A volume claim or a ResourceClaim cannot be used on any node.
    Claim,
    /// The pod is over its quota's share of the cluster, so other pods must be tried first.
    OverShare,
    /// The pod is over a bound of its quota that holds whatever else waits.
    OverQuota,
}

impl NoFit {
    fn by_quota(bound: QuotaBound) -> Self {
        if bound == QuotaBound::Share { Self::OverShare } else { Self::OverQuota }
    }
}

/// A node, and why it rejects a pod if it does.
pub(crate) type NodeResult = (NodeId, Option<Rejection>);

impl Search {
    pub fn best(&mut self, ledger: &Ledger, query: Query<'_>) -> Result<Allocation, NoFit> {
        let (filter, ranking) = self.prepare(ledger, query).map_err(|cause| match cause {
            Cause::Claim(..) | Cause::Blocked(_) => NoFit::Claim,
            Cause::Quota(why) => NoFit::by_quota(why.bound),
            _ => NoFit::OverQuota,
        })?;
        if ranking.tournament.is_empty() {
            return Err(if ranking.allowed.is_clear() { NoFit::Excluded } else { NoFit::Full });
        }
        let mut no_fit = NoFit::Constrained;
        let accept = |node: NodeId| {
            filter.inter_pod.check(node).ok()?;
            let allocation = filter.allocate(node, Choice::Any).inspect_err(|rejection| {
                if let Rejection::Quota(over) = rejection
                    && no_fit != NoFit::OverShare
                {
                    no_fit = NoFit::by_quota(over.bound);
                }
            });
            allocation.ok()
        };
        let has_preferences = preference::has_any(filter.shape, &filter.inter_pod);
        let nodes = FeasibleNodes { filter: &filter, ranking, query, has_preferences };
        let packed = nodes.first(accept).ok_or(no_fit)?;
        Ok(separation::keep_apart(&nodes, packed))
    }

    /// The nodes that have the capacity and meet the pod's rules about other pods, best first.
    pub fn candidates(&mut self, ledger: &Ledger, query: Query<'_>) -> Vec<NodeId> {
        let Ok((filter, ranking)) = self.prepare(ledger, query) else { return Vec::new() };
        ranked(&filter, ranking, query.within).collect()
    }

    /// The pod's hard constraints, to check on nodes of the caller's choice. Fails if something
    /// stands in the pod's way whatever the node.
    pub fn filter<'a>(
        &mut self,
        ledger: &'a Ledger,
        class: &'a EquivalenceClass,
        quota: QuotaCheck,
    ) -> Result<Filter<'a>, Cause> {
        self.filter_down_to(ledger, (class, quota), Strength::Required)
    }

    fn filter_down_to<'a>(
        &mut self,
        ledger: &'a Ledger,
        (class, quota): (&'a EquivalenceClass, QuotaCheck),
        weakest: Strength,
    ) -> Result<Filter<'a>, Cause> {
        let filter = Filter::new(ledger, class, ledger.accounts.allowance(class, quota)?)?;
        let ranking = (!class.inter_pod.spread.is_empty())
            .then(|| self.rankings.current(ledger, &self.packing, &class.shape));
        let inter_pod =
            InterPodCounts::new(ledger, &class.inter_pod, (ranking, &mut self.domains), weakest);
        Ok(Filter { inter_pod, ..filter })
    }

    /// What stands in the pod's way, summed over all nodes. `None` if it fits somewhere.
    pub fn diagnose(&mut self, ledger: &Ledger, query: Query<'_>) -> Option<Cause> {
        let (filter, is_full) = match self.prepare(ledger, query) {
            Ok((filter, ranking)) => (filter, ranking.tournament.is_empty()),
            Err(cause) => return Some(cause),
        };
        let depends_on_more =
            filter.allowance.depends_on_cards() || !filter.shape.claims.is_empty();
        if !is_full || query.within.is_some() || depends_on_more {
            return filter.diagnose(query.within);
        }
        // The shape alone decides, so pods that differ only in their labels share the answer.
        let (as_of, known) = &mut self.diagnoses;
        if std::mem::replace(as_of, ledger.journal.now()) != *as_of || known.len() > MOST_DIAGNOSES
        {
            known.clear();
        }
        known.entry(query.class.shape.id()).or_insert_with(|| filter.diagnose(None)).clone()
    }

    /// Each node's own answer. Fails if something stands in the pod's way whatever the node.
    pub fn results(&mut self, ledger: &Ledger, query: Query<'_>) -> Result<Vec<NodeResult>, Cause> {
        let filter = self.filter(ledger, query.class, query.quota)?;
        let result = |node| (node, filter.check(node, Choice::Any).err());
        Ok(nodes_within(ledger, query.within).map(result).collect())
    }

    /// Whether soft preferences have a say in the choice of the pod's node.
    pub fn has_preferences(&mut self, ledger: &Ledger, query: Query<'_>) -> bool {
        let filter = self.filter_down_to(ledger, (query.class, query.quota), Strength::Preferred);
        filter.is_ok_and(|filter| preference::has_any(filter.shape, &filter.inter_pod))
    }

    /// Whether a shape that fitted no node at `since` still fits none. This needs no ranking, so
    /// any number of different shapes can wait cheaply.
    pub fn is_still_full(ledger: &Ledger, shape: &Shape, since: Revision) -> bool {
        fits_none(ledger, shape, ledger.journal.since(since))
    }

    /// The same, but only nodes that fit `smaller` are looked at. That pays where many shapes share it.
    pub fn is_still_full_above(
        &mut self,
        ledger: &Ledger,
        (shape, smaller): (&Shape, &Interned<Shape>),
        since: Revision,
    ) -> bool {
        let keys = self.rankings.current(ledger, &self.packing, smaller).tournament.keys();
        fits_none(
            ledger,
            shape,
            ledger.journal.since(since).filter(|node| keys[node.index()] != Key::UNFIT),
        )
    }

    /// Whether any node that allows the shape has the capacity for it.
    pub fn has_capacity(&mut self, ledger: &Ledger, shape: &Interned<Shape>) -> bool {
        !self.rankings.current(ledger, &self.packing, shape).tournament.is_empty()
    }

    pub fn domains(&mut self, ledger: &Ledger, level: &Level) -> Arc<Domains> {
        self.domains.of_level(ledger, level.clone())
    }

    /// Exchanges the stored rankings for others. A caller that tries out many made-up shapes uses
    /// its own, so that those shapes do not push out the rankings of real pods.
    pub fn swap_rankings(&mut self, other: &mut Rankings) {
        std::mem::swap(&mut self.rankings, other);
    }

    fn prepare<'a>(
        &mut self,
        ledger: &'a Ledger,
        Query { class, quota, .. }: Query<'a>,
    ) -> Result<(Filter<'a>, &Ranking), Cause> {
        self.probe.enter(Phase::Quota);
        let allowance = ledger.accounts.allowance(class, quota)?;
        self.probe.enter(Phase::Claims);
        let filter = Filter::new(ledger, class, allowance)?;
        self.probe.enter(Phase::Ranking);
        let ranking = self.rankings.current(ledger, &self.packing, &class.shape);
        self.probe.note(Note::Ranked {
            evaluated: ranking.evaluated,
            feasible: ranking.tournament.fit(),
        });
        self.probe.enter(Phase::InterPod);
        let inter_pod = InterPodCounts::new(
            ledger,
            &class.inter_pod,
            (Some(ranking), &mut self.domains),
            Strength::Preferred,
        );
        self.probe.enter(Phase::Choice);
        Ok((Filter { inter_pod, ..filter }, ranking))
    }
}

fn fits_none(ledger: &Ledger, shape: &Shape, nodes: impl Iterator<Item = NodeId>) -> bool {
    !nodes.map(|id| ledger.node(id)).any(|node| {
        node.exists
            && fit::fits(&ledger.catalog, shape, node, &node.requested)
            && shape.may_run_on(&node.object)
    })
}

fn ranked(
    filter: &Filter<'_>,
    ranking: &Ranking,
    within: Option<&[NodeId]>,
) -> impl Iterator<Item = NodeId> + use<> {
    let mut feasible = nodes_within(filter.ledger, within)
        .map(|node| (node, ranking.tournament.keys()[node.index()]))
        .filter(|(node, key)| *key != Key::UNFIT && filter.inter_pod.check(*node).is_ok());
    preference::rank(filter.ledger, filter.shape, &filter.inter_pod, &mut feasible)
}

fn nodes_within<'a>(
    ledger: &'a Ledger,
    within: Option<&'a [NodeId]>,
) -> impl Iterator<Item = NodeId> {
    let all = within.is_none().then(|| ledger.nodes().map(|(node, _)| node));
    let chosen = within.into_iter().flatten().copied().filter(|node| ledger.node(*node).exists);
    all.into_iter().flatten().chain(chosen)
}
