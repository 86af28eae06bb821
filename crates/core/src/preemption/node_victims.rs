//! Chooses the victims on one node.
//!
//! As in kube-scheduler, everyone who may go is taken off the node and then put back, costliest
//! first, as long as the pod still fits. Fit is checked card by card, so free memory on two cards
//! never passes for one slice.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::policy::{Policy, Victim, VictimReason};
use super::victim_set::VictimSet;
use crate::holder::{EquivalenceClass, Holder, HolderId, NodeId};
use crate::ledger::{Ledger, NodeState};
use crate::model::Amount;
use crate::reason::Safeguard;

/// A node from which holders can be removed for a try, and put back.
pub(super) trait NodeDryRun {
    fn remove(&mut self, id: HolderId);
    fn put_back(&mut self, id: HolderId);
    fn pod_fits(&mut self) -> bool;
}

/// The holders on a node that a pod may displace.
pub(super) struct Candidates {
    /// Those that go soon anyway, and so cost nothing.
    free: Vec<HolderId>,
    others: Vec<Candidate>,
}

struct Candidate {
    id: HolderId,
    /// What taking it would break, even if it were the only victim.
    safeguard: Option<Safeguard>,
    /// Taking it would break a budget or a guarantee, or take its whole gang along.
    is_costly: bool,
    weight: Option<i64>,
    /// What is lost with it, and with its gang if that must go too.
    work: Amount,
    is_surplus: bool,
    card_memory: u64,
    cards: SmallVec<[(usize, usize); 2]>,
    arrival: u64,
}

/// Which of otherwise equal holders are put back first.
#[derive(Clone, Copy)]
enum SpareFirst {
    MostWork,
    Small,
    Large,
    /// Those that do not use this card of this inventory.
    NotOnCard(usize, usize),
}

impl Candidates {
    pub fn on(
        node: NodeId,
        policy: &Policy<'_>,
        ledger: &Ledger,
        class: &EquivalenceClass,
        earlier: &[Victim],
    ) -> Self {
        let (mut free, mut others) = (Vec::new(), Vec::new());
        for (id, holder) in ledger.holders_on(node) {
            let charges = holder.charged.charges.iter();
            match policy.reason(ledger, class, holder) {
                None => {}
                Some(VictimReason::GoesAnyway) if !policy.is_costly_to_await(holder) => {
                    free.push(id)
                }
                Some(_) => others.push(Candidate {
                    id,
                    safeguard: policy.broken_safeguard(holder),
                    is_costly: false,
                    weight: policy.weight(holder),
                    work: policy.work_of(ledger, holder),
                    is_surplus: policy.surplus(ledger, holder) > 0,
                    card_memory: charges.clone().map(|charge| charge.amount.memory).sum(),
                    cards: charges
                        .map(|charge| (charge.inventory, charge.card))
                        .chain(units_of(holder, ledger.node(node)))
                        .collect(),
                    arrival: holder.arrival,
                }),
            }
        }
        others.sort_by_key(|other| {
            (other.safeguard, other.weight, !other.is_surplus, Reverse(other.arrival))
        });
        let mut set = VictimSet::new(policy, ledger, class, earlier);
        for other in &mut others {
            other.is_costly = !set.add_alone(other.id);
        }
        // One that could not go even if it were the only victim must not be counted on.
        others.retain_mut(|other| {
            !other.is_costly || {
                let mut set = VictimSet::new(policy, ledger, class, earlier);
                let may_go = set.add(other.id);
                other.work = set.cost.work;
                may_go
            }
        });
        Self { free, others }
    }

    /// Sets of victims of which each is enough and has nobody to spare, cheapest victim first.
    /// `thorough` also tries to clear each card in turn. All candidates are left removed from `node`.
    pub fn sufficient_sets(
        &mut self,
        node: &mut impl NodeDryRun,
        thorough: bool,
    ) -> Vec<Vec<HolderId>> {
        for id in self.free.iter().copied().chain(self.others.iter().map(|other| other.id)) {
            node.remove(id);
        }
        if !node.pod_fits() {
            return Vec::new();
        }
        let mut orders = vec![SpareFirst::MostWork, SpareFirst::Small, SpareFirst::Large];
        if thorough {
            let mut cards: Vec<_> =
                self.others.iter().flat_map(|other| other.cards.clone()).collect();
            cards.sort_unstable();
            cards.dedup();
            orders.extend(
                cards.into_iter().map(|(inventory, card)| SpareFirst::NotOnCard(inventory, card)),
            );
        }
        let mut sets = Vec::new();
        for order in orders {
            let victims = self.reprieve(node, order);
            let takes_others_along =
                self.others.iter().any(|own| own.is_costly && victims.contains(&own.id));
            let cannot_be_smaller = victims.len() <= self.free.len() + 1 && !takes_others_along;
            sets.push(victims);
            if cannot_be_smaller {
                break;
            }
        }
        sets
    }

    fn reprieve(&mut self, node: &mut impl NodeDryRun, order: SpareFirst) -> Vec<HolderId> {
        self.others.sort_by_key(|other| {
            let turn = match order {
                SpareFirst::MostWork => u64::MAX - u64::try_from(other.work).unwrap_or(u64::MAX),
                SpareFirst::Small => other.card_memory,
                SpareFirst::Large => u64::MAX - other.card_memory,
                SpareFirst::NotOnCard(inventory, card) => {
                    other.cards.contains(&(inventory, card)).into()
                }
            };
            // The work already counts the rest of a gang.
            let is_costly = other.is_costly && !matches!(order, SpareFirst::MostWork);
            let costliest_first = Reverse((other.safeguard, is_costly, other.weight));
            (costliest_first, other.is_surplus, turn, other.arrival)
        });
        let (mut victims, mut spared) = (Vec::new(), Vec::new());
        for id in self.others.iter().map(|other| other.id) {
            node.put_back(id);
            if node.pod_fits() {
                spared.push(id);
            } else {
                node.remove(id);
                victims.push(id);
            }
        }
        spared.into_iter().for_each(|id| node.remove(id));
        victims.extend(&self.free);
        victims.reverse();
        victims
    }
}

/// The hardware that the holder's claims are on, with the pools numbered after the inventories.
fn units_of<'a>(holder: &'a Holder, node: &'a NodeState) -> impl Iterator<Item = (usize, usize)> {
    holder.claims.iter().flat_map(|claim| &claim.allocation.results).filter_map(|result| {
        let mut pools = (node.object.inventories.len()..).zip(&node.requested.pools);
        let (number, view) = pools.find(|(_, view)| view.pool.id == result.pool)?;
        Some((number, view.pool.devices[view.pool.position_of(&result.device)?].unit))
    })
}
