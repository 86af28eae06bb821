//! The one table of capacity that is set aside for waiting pods.
//!
//! A reservation covers one pod, the template of a Reservation object, or the members of a gang that must start together, and is made
//! and released as a whole. Its holders are in the ledger, where they overlap the pods that it waits
//! for. The table is not stored anywhere. Each pod's status names its node, and a new leader plans
//! the same reservations again from that.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use slotmap::SlotMap;

use crate::holder::{Holder, HolderId, HolderState, Owner, PodId, ReservationId};
use crate::ledger::{Ledger, put};
use crate::model::Moment;
use crate::queue::EntryId;

/// How the reserved capacity is to become free. A waiting pod tries them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    /// The pods in the way are moved. Only a search has this purpose: the plan that it finds is carried
    /// out as a preemption.
    Consolidate,
    /// The pods in the way are evicted. The waiting pods are *nominated* to their nodes.
    Preempt,
    /// The pods in the way run to their end. Only a pod or gang that has waited long may do this.
    AwaitEnd,
}

impl Purpose {
    pub fn owner(self, pod: PodId, reservation: ReservationId) -> Owner {
        match self {
            Self::Consolidate | Self::Preempt => Owner::Nomination(pod, reservation),
            Self::AwaitEnd => Owner::Reservation(pod, reservation),
        }
    }
}

pub(crate) struct Reservation {
    pub purpose: Purpose,
    pub since: Moment,
    /// The queue entry whose attempt made it. With linked gangs it covers pods of other entries too.
    pub entry: EntryId,
    pub is_for_gang: bool,
    /// The arrival number of the newest pod that was known when it was made.
    pub last_arrival: u64,
    /// How much longer than usual a pod that is past its grace period is waited for.
    extra_wait: Duration,
    /// In the order in which they were planned.
    holders: Vec<(PodId, HolderId)>,
    /// The pods that were in the way. Some may be gone by now.
    awaited: Vec<HolderId>,
    /// Rises with each reservation that is made.
    sequence: u64,
}

/// The fields of a [`Reservation`], with holders that are not in the ledger yet.
pub(crate) struct NewReservation {
    pub purpose: Purpose,
    pub since: Moment,
    pub entry: EntryId,
    pub last_arrival: u64,
    pub extra_wait: Duration,
    pub holders: Vec<Holder>,
    pub awaited: Vec<HolderId>,
}

impl Reservation {
    pub fn holders(&self) -> &[(PodId, HolderId)] {
        &self.holders
    }

    /// The pods that were in the way when it was made.
    pub fn awaited_ids(&self) -> &[HolderId] {
        &self.awaited
    }

    /// The pods that are still in the way.
    pub fn awaited<'a>(&self, ledger: &'a Ledger) -> impl Iterator<Item = &'a Holder> {
        self.awaited.iter().filter_map(|id| ledger.holder(*id))
    }

    /// Those of them that have not begun to shut down.
    pub fn still_running<'a>(&self, ledger: &'a Ledger) -> impl Iterator<Item = &'a Holder> {
        self.awaited(ledger).filter(|holder| holder.state() == HolderState::Active)
    }

    /// When the first of them will be so far past its grace period that waiting is pointless.
    pub fn first_stuck_at(&self, ledger: &Ledger) -> Option<Moment> {
        let first = self.awaited(ledger).filter_map(|holder| holder.stuck_at).min();
        first.map(|time| time.saturating_add(self.extra_wait))
    }

    /// Whether something is still in the way, and waiting for it can still free the capacity.
    pub fn is_worth_waiting_for(&self, ledger: &Ledger, now: Moment) -> bool {
        let is_usable = |holder: &Holder| {
            let node = ledger.node(holder.node);
            node.exists && holder.class.shape.may_run_on(&node.object)
        };
        self.awaited(ledger).next().is_some()
            && self.first_stuck_at(ledger).is_none_or(|at| now < at)
            && (self.purpose == Purpose::AwaitEnd || self.still_running(ledger).next().is_none())
            && self.holders.iter().all(|(_, id)| ledger.holder(*id).is_some_and(is_usable))
    }
}

#[derive(Default)]
pub(crate) struct Reservations {
    table: SlotMap<ReservationId, Reservation>,
    /// Each pod's reservation, and its position among that reservation's holders.
    by_pod: HashMap<PodId, (ReservationId, usize)>,
    by_awaited: HashMap<HolderId, Vec<ReservationId>>,
    /// Those with [`Purpose::AwaitEnd`], by their sequence.
    awaiting_end: BTreeMap<u64, ReservationId>,
    /// The nominations of pods with a required affinity or spread, by their sequence.
    with_pod_rules: BTreeMap<u64, ReservationId>,
    /// The pods that run in a Reservation object, each with that one's priority.
    owners: HashMap<PodId, i32>,
    made: u64,
}

impl Reservations {
    pub fn get(&self, id: ReservationId) -> Option<&Reservation> {
        self.table.get(id)
    }

    pub fn id_of(&self, pod: PodId) -> Option<ReservationId> {
        self.by_pod.get(&pod).map(|(id, _)| *id)
    }

    pub fn of(&self, pod: PodId) -> Option<&Reservation> {
        self.get(self.id_of(pod)?)
    }

    /// The holder that stands for a pod, and its position in the order of planning.
    pub fn holder_of(&self, pod: PodId) -> Option<(HolderId, usize)> {
        let &(id, position) = self.by_pod.get(&pod)?;
        Some((self.get(id)?.holders[position].1, position))
    }

    /// The reservations for which pods run to their end, oldest first.
    pub fn awaiting_end(&self) -> impl Iterator<Item = (ReservationId, &Reservation)> + Clone {
        self.awaiting_end.values().filter_map(|id| Some((*id, self.get(*id)?)))
    }

    pub fn nominations(&self) -> impl Iterator<Item = &Reservation> {
        self.table.values().filter(|own| own.purpose == Purpose::Preempt && !own.awaited.is_empty())
    }

    /// The priority of the Reservation object that gets back what this pod frees.
    pub fn priority_around(&self, pod: PodId) -> Option<i32> {
        self.owners.get(&pod).copied()
    }

    pub fn set_priority_around(&mut self, pod: PodId, priority: Option<i32>) {
        put(&mut self.owners, pod, priority);
    }

    /// The nominations of pods with a required affinity or spread, oldest first.
    pub fn nominations_with_pod_rules(
        &self,
    ) -> impl Iterator<Item = (ReservationId, &Reservation)> {
        self.with_pod_rules.values().filter_map(|id| Some((*id, self.get(*id)?)))
    }

    /// The reservations that wait for this holder to go.
    pub fn waiting_for(&self, holder: HolderId) -> impl Iterator<Item = &Reservation> {
        self.by_awaited.get(&holder).into_iter().flatten().filter_map(|id| self.get(*id))
    }

    /// The holders of all reservations that were made after this one, and so left its capacity alone.
    pub fn holders_made_after(&self, earlier: &Reservation) -> Vec<HolderId> {
        let later = self.table.values().filter(|other| other.sequence > earlier.sequence);
        later.flat_map(|other| &other.holders).map(|(_, id)| *id).collect()
    }

    /// Enters its holders in the ledger as reserved. None of their pods may have a reservation.
    pub fn add(&mut self, ledger: &mut Ledger, new: NewReservation) {
        let NewReservation { purpose, since, entry, last_arrival, extra_wait, holders, awaited } =
            new;
        self.made += 1;
        let has_pod_rules = holders.iter().any(|holder| holder.class.inter_pod.needs_other_pods());
        let is_for_gang = holders.iter().any(|holder| holder.class.attributes.gang.is_some());
        let id = self.table.insert_with_key(|id| {
            awaited.iter().for_each(|holder| self.by_awaited.entry(*holder).or_default().push(id));
            let enter = |(position, holder): (usize, Holder)| {
                let (pod, holder_id) = (holder.owner.pod(), ledger.new_holder_id());
                let holder = with_a_core_on_each_card(ledger, holder);
                ledger.replace(holder_id, Some(Holder { owner: purpose.owner(pod, id), ..holder }));
                self.by_pod.insert(pod, (id, position));
                (pod, holder_id)
            };
            let holders = holders.into_iter().enumerate().map(enter).collect();
            Reservation {
                purpose,
                since,
                entry,
                is_for_gang,
                last_arrival,
                extra_wait,
                holders,
                awaited,
                sequence: self.made,
            }
        });
        if purpose == Purpose::AwaitEnd {
            self.awaiting_end.insert(self.made, id);
        } else if has_pod_rules {
            self.with_pod_rules.insert(self.made, id);
        }
    }

    pub fn release(&mut self, ledger: &mut Ledger, id: ReservationId) -> Option<Reservation> {
        let reservation = self.table.remove(id)?;
        self.with_pod_rules.remove(&reservation.sequence);
        self.awaiting_end.remove(&reservation.sequence);
        for (pod, holder) in &reservation.holders {
            self.by_pod.remove(pod);
            ledger.retire(*holder);
        }
        for holder in &reservation.awaited {
            let waiting = self.by_awaited.entry(*holder).or_default();
            waiting.retain(|other| *other != id);
            if waiting.is_empty() {
                self.by_awaited.remove(holder);
            }
        }
        Some(reservation)
    }
}

/// A card whose cores are all given out takes no further pod. So for a slice that asks for none, one
/// is reserved, or other pods could close the card before it comes.
fn with_a_core_on_each_card(ledger: &Ledger, mut holder: Holder) -> Holder {
    let node = &ledger.node(holder.node).object;
    for grant in holder.grants.iter_mut().filter(|grant| grant.slice.cores == 0) {
        let mut cards = node.inventory(grant.kind).into_iter().flat_map(|(_, own)| &own.cards);
        grant.slice.cores = cards.any(|card| card.id == grant.card && card.cores > 0).into();
    }
    holder
}
