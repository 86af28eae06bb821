//! Frees capacity for one pod after another, by taking the cheapest victims out of a trial.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::Safeguards;
use super::dry_run::DryRun;
use super::node_victims::{Candidates, NodeDryRun};
use super::policy::{Policy, Victim, VictimReason};
use super::victim_set::{Cost, VictimSet, cheapest};
use crate::holder::{Allocation, Holder, HolderId, NodeId};
use crate::ledger::{Ledger, Trial};
use crate::model::Amount;
use crate::reservations::Purpose;
use crate::search::{Query, Search};

/// How many workable nodes get an exact cost for one pod when the estimates prove too low.
const MOST_EXACT_COSTS: usize = 16;

/// On how many nodes [`take_all_victims`] takes them.
const MOST_NODES_CLEARED: usize = 32;

/// The caller's number for a kind of pod, and the first of the nodes that it is limited to.
type Sort = (usize, Option<NodeId>);

type CheapestFirst = BinaryHeap<Reverse<(Cost, NodeId)>>;

/// The search for the victims of one plan.
pub(crate) struct VictimSearch<'a> {
    policy: &'a Policy<'a>,
    dry_run: &'a DryRun,
    /// The nodes that are still worth a try, for each sort of pod.
    nodes: HashMap<Sort, CheapestFirst>,
}

impl<'a> VictimSearch<'a> {
    pub fn new(policy: &'a Policy<'a>, dry_run: &'a DryRun) -> Self {
        Self { policy, dry_run, nodes: HashMap::default() }
    }

    /// Moves holders from `trial` to `victims` until the pod fits, and returns its place. Calls with
    /// the same `sort` must be for the same shape and nodes.
    pub fn free_capacity(
        &mut self,
        (trial, search): (&mut Trial<'_>, &mut Search),
        (sort, query): (Sort, Query<'_>),
        victims: &mut Vec<Victim>,
    ) -> Option<Allocation> {
        let mut step = OnePod { policy: self.policy, trial, search, query, victims };
        if self.policy.purpose == Purpose::Preempt
            && step.free_quota()
            && let Ok(allocation) = step.search.best(step.trial, query)
        {
            return Some(allocation);
        }
        let nodes = self.nodes.entry(sort).or_insert_with(|| {
            let costs = self.dry_run.costs(&query.class.shape, query.within).into_iter();
            costs.map(|(node, cost)| Reverse((cost, node))).collect()
        });
        let (node, cost, ids) = step.cheapest_node(nodes)?;
        step.take_out(&ids);
        // The next pod may fit here at a similar cost. That is worked out exactly before it is used.
        nodes.push(Reverse((cost, node)));
        step.search.best(step.trial, query).ok()
    }
}

/// Moves every holder that the pod may displace from `trial` to `victims`, on the nodes where that
/// looks cheapest. The caller puts back those that turn out not to be in the way.
pub(crate) fn take_all_victims(
    (policy, dry_run): (&Policy<'_>, &DryRun),
    (trial, search): (&mut Trial<'_>, &mut Search),
    query: Query<'_>,
    victims: &mut Vec<Victim>,
) {
    let mut nodes = dry_run.costs(&query.class.shape, query.within);
    nodes.sort_unstable_by_key(|(node, cost)| (*cost, *node));
    let mut step = OnePod { policy, trial, search, query, victims };
    for (node, _) in nodes.into_iter().take(MOST_NODES_CLEARED) {
        let weighed = step
            .trial
            .holders_on(node)
            .map(|(id, holder)| (cheapest_first(policy, step.trial, holder), id));
        let mut holders: Vec<_> = weighed.collect();
        holders.sort_unstable();
        holders.into_iter().for_each(|(_, id)| step.take_out_if_allowed(id));
    }
}

fn cheapest_first(policy: &Policy<'_>, ledger: &Ledger, holder: &Holder) -> impl Ord + use<> {
    let gang =
        holder.class.attributes.gang.as_ref().filter(|_| policy.surplus(ledger, holder) == 0);
    let going = gang.map_or(1, |gang| ledger.active_members(gang).len()) as Amount;
    (
        policy.broken_safeguard(holder),
        policy.weight(holder),
        policy.work_of(ledger, holder).saturating_mul(going),
    )
}

struct OnePod<'a, 't> {
    policy: &'a Policy<'a>,
    trial: &'a mut Trial<'t>,
    search: &'a mut Search,
    query: Query<'a>,
    victims: &'a mut Vec<Victim>,
}

impl OnePod<'_, '_> {
    /// Takes out pods that count against the same cap, on any node, until the pod is under it.
    /// Returns whether it took any.
    fn free_quota(&mut self) -> bool {
        let (policy, class, before) = (self.policy, self.query.class, self.victims.len());
        if self.trial.accounts.caps_allow_any_cards(class) {
            return false;
        }
        let mut candidates: Vec<_> = (self.trial.holders())
            .filter(|(_, holder)| {
                self.trial.accounts.shares_a_limit(class, holder)
                    && policy.reason(self.trial, class, holder).is_some()
            })
            .map(|(id, holder)| {
                (cheapest_first(policy, self.trial, holder), Reverse(holder.arrival), id)
            })
            .collect();
        candidates.sort_unstable();
        for (.., id) in candidates {
            if self.trial.accounts.caps_allow_any_cards(class) {
                break;
            }
            self.take_out_if_allowed(id);
        }
        self.victims.len() > before
    }

    /// Each victim that is taken out can end the right to take the next, so this asks again.
    fn take_out_if_allowed(&mut self, id: HolderId) {
        let (policy, class) = (self.policy, self.query.class);
        let may_go = self
            .trial
            .holder(id)
            .is_some_and(|holder| policy.reason(self.trial, class, holder).is_some());
        let mut set = VictimSet::new(policy, self.trial, class, self.victims);
        if may_go && set.add(id) {
            self.take_out(&set.ids);
        }
    }

    fn cheapest_node(
        &mut self,
        nodes: &mut CheapestFirst,
    ) -> Option<(NodeId, Cost, Vec<HolderId>)> {
        let mut exact: Vec<(NodeId, Cost, Vec<HolderId>)> = Vec::new();
        while let Some(&Reverse((estimate, node))) = nodes.peek() {
            if exact.len() == MOST_EXACT_COSTS || exact.iter().any(|known| known.1 <= estimate) {
                break;
            }
            nodes.pop();
            exact.extend(self.exact_cost(node).map(|(cost, ids)| (node, cost, ids)));
        }
        let best = (0..exact.len()).min_by_key(|at| exact[*at].1)?;
        let best = exact.swap_remove(best);
        nodes.extend(exact.into_iter().map(|(node, cost, _)| Reverse((cost, node))));
        Some(best)
    }

    fn exact_cost(&mut self, node: NodeId) -> Option<(Cost, Vec<HolderId>)> {
        let (mark, class) = (self.trial.mark(), self.query.class);
        let mut candidates = Candidates::on(node, self.policy, self.trial, class, self.victims);
        let query = Query { within: Some(&[node]), ..self.query };
        let mut real =
            RealNode { trial: self.trial, search: self.search, query, removed: Vec::new() };
        let sets = candidates.sufficient_sets(&mut real, true);
        self.trial.rewind(mark);
        let set = cheapest(&sets, || VictimSet::new(self.policy, self.trial, class, self.victims))?;
        Some((set.cost, set.ids))
    }

    fn take_out(&mut self, ids: &[HolderId]) {
        let (mut safeguards, mut taken) =
            (Safeguards::after(self.policy, self.victims), Vec::new());
        for &id in ids {
            let Some(holder) = self.trial.holder(id).cloned() else { continue };
            // Only the rest of a gang or of a reservation can be in a set without a reason of its own.
            let reason = match self.policy.reason(self.trial, self.query.class, &holder) {
                Some(reason) => reason,
                None if self.policy.evicts(&holder) => VictimReason::GangIsReclaimed,
                None => VictimReason::LowerPriority,
            };
            taken.push(Victim { id, reason, safeguard: safeguards.evict(&holder), holder });
        }
        self.victims.extend(taken);
        ids.iter().for_each(|id| self.trial.release(*id));
    }
}

/// A node in the trial itself, where pod affinity, volumes and quota count too.
struct RealNode<'a, 't> {
    trial: &'a mut Trial<'t>,
    search: &'a mut Search,
    query: Query<'a>,
    removed: Vec<(HolderId, Holder)>,
}

impl NodeDryRun for RealNode<'_, '_> {
    fn remove(&mut self, id: HolderId) {
        self.removed.extend(self.trial.holder(id).map(|holder| (id, holder.clone())));
        self.trial.release(id);
    }

    fn put_back(&mut self, id: HolderId) {
        if let Some(at) = self.removed.iter().position(|(removed, _)| *removed == id) {
            self.trial.hold(id, self.removed.swap_remove(at).1);
        }
    }

    fn pod_fits(&mut self) -> bool {
        self.search.best(self.trial, self.query).is_ok()
    }
}
