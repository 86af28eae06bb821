//! Chooses the victims on one node.
//!
//! Everyone who may go is taken off the node, then put back, dearest first, as long as the pod still
//! fits. Fit is judged card by card, so room on two cards never passes for a slice.

use std::cmp::Reverse;

use super::rights::{Grounds, Rights, Toll};
use crate::ledger::{Class, Holder, Ledger, NodeId, PodId};

/// A node on which holders can be taken off and put back.
pub(super) trait Bench {
    fn take_off(&mut self, pod: PodId);
    fn put_back(&mut self, pod: PodId);
    fn fits(&mut self) -> bool;
}

/// The holders of a node that a pod may displace.
pub(super) struct Suspects {
    going: Vec<PodId>,
    others: Vec<Suspect>,
}

struct Suspect {
    pod: PodId,
    /// Taking it would break a budget or a guarantee, or bring down its gang.
    dear: bool,
    weight: Option<i64>,
    surplus: bool,
    memory: u64,
    cards: smallvec::SmallVec<[(usize, usize); 2]>,
    arrival: u64,
}

/// Which of otherwise equal holders are put back first.
#[derive(Clone, Copy)]
enum Spare {
    Small,
    Large,
    OffCard(usize, usize),
}

impl Suspects {
    pub fn on(
        node: NodeId,
        rights: &Rights<'_>,
        ledger: &Ledger,
        class: &Class,
        earlier: &[Holder],
    ) -> Self {
        let (mut going, mut others) = (Vec::new(), Vec::new());
        for (pod, holder) in ledger.holders_on(node) {
            let charges = holder.booked.charges.iter();
            match rights.grounds(ledger, class, pod, holder) {
                None => {}
                Some(Grounds::Going) => going.push(pod),
                Some(_) => others.push(Suspect {
                    pod,
                    dear: false,
                    weight: rights.weight(holder),
                    surplus: rights.surplus(ledger, holder) > 0,
                    memory: charges.clone().map(|charge| charge.amount.memory).sum(),
                    cards: charges.map(|charge| (charge.inventory, charge.card)).collect(),
                    arrival: holder.arrival,
                }),
            }
        }
        others.sort_by_key(|suspect| (suspect.weight, !suspect.surplus, Reverse(suspect.arrival)));
        let mut toll = Toll::new(rights, ledger, class, earlier);
        for suspect in &mut others {
            suspect.dear = !toll.add_alone(suspect.pod);
        }
        Self { going, others }
    }

    /// Sets of victims, each sufficient and with nobody to spare, cheapest member first. The bench
    /// is left with all suspects taken off.
    pub fn sufficient_sets(&mut self, bench: &mut impl Bench, thorough: bool) -> Vec<Vec<PodId>> {
        for pod in self.going.iter().copied().chain(self.others.iter().map(|other| other.pod)) {
            bench.take_off(pod);
        }
        if !bench.fits() {
            return Vec::new();
        }
        let mut orders = vec![Spare::Small, Spare::Large];
        if thorough {
            let mut cards: Vec<_> = self.others.iter().flat_map(|s| s.cards.clone()).collect();
            cards.sort_unstable();
            cards.dedup();
            orders.extend(cards.into_iter().map(|(kind, card)| Spare::OffCard(kind, card)));
        }
        let mut sets = Vec::new();
        for order in orders {
            let victims = self.reprieve(bench, order);
            let unbeatable = victims.len() <= self.going.len() + 1;
            sets.push(victims);
            if unbeatable {
                break;
            }
        }
        sets
    }

    fn reprieve(&mut self, bench: &mut impl Bench, order: Spare) -> Vec<PodId> {
        self.others.sort_by_key(|suspect| {
            let turn = match order {
                Spare::Small => suspect.memory,
                Spare::Large => u64::MAX - suspect.memory,
                Spare::OffCard(kind, card) => suspect.cards.contains(&(kind, card)).into(),
            };
            (!suspect.dear, Reverse(suspect.weight), suspect.surplus, turn, suspect.arrival)
        });
        let (mut victims, mut spared) = (Vec::new(), Vec::new());
        for pod in self.others.iter().map(|suspect| suspect.pod) {
            bench.put_back(pod);
            if bench.fits() {
                spared.push(pod);
            } else {
                bench.take_off(pod);
                victims.push(pod);
            }
        }
        spared.into_iter().for_each(|pod| bench.take_off(pod));
        victims.extend(&self.going);
        victims.reverse();
        victims
    }
}

/// The cheapest of `sets` that may be taken, with the gangs that it brings down.
pub(super) fn cheapest<'a>(
    sets: &[Vec<PodId>],
    empty_toll: impl Fn() -> Toll<'a>,
) -> Option<Toll<'a>> {
    let priced = sets.iter().filter_map(|victims| {
        let mut toll = empty_toll();
        victims.iter().all(|pod| toll.add(*pod)).then_some(toll)
    });
    priced.min_by_key(|toll| toll.cost)
}
