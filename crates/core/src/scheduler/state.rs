//! The scheduler's tables, and the few changes that must touch several of them at once.

use std::sync::Arc;

use foldhash::HashMap;

use super::broken_gangs::BrokenGangs;
use super::claims::ClaimUsers;
use super::failures::Failures;
use super::order::Cohorts;
use super::pods::{Classes, Pods, SchedulingState};
use super::quota_reservations::{self, QuotaReservations};
use super::replacements::Placeholders;
use super::reservation_objects::ReservationObjects;
use super::reserving::Starts;
use super::waiting::Waiting;
use crate::device::Catalog;
use crate::gangs::Gangs;
use crate::holder::{Holder, PodId, ReservationId};
use crate::ledger::Ledger;
use crate::model::{ClaimAllocation, Moment, Name, ObjectKey, PriorityClass, WallTime};
use crate::primitives::millis;
use crate::queue::{ClusterEvent, EntryId, EntryKey, Queue, Tier};
use crate::reason::{Cause, Reason};
use crate::reservations::{Purpose, Reservations};
use crate::settings::Order;
use crate::usage::Meter;

#[derive(Default)]
pub(super) struct State {
    pub ledger: Ledger,
    pub pods: Pods,
    pub classes: Classes,
    pub claim_users: ClaimUsers,
    pub gangs: Gangs,
    pub priority_classes: HashMap<Name, PriorityClass>,
    pub queue: Queue<Waiting>,
    pub cohorts: Cohorts,
    pub reservations: Reservations,
    pub quota_reservations: QuotaReservations,
    pub reservation_objects: ReservationObjects,
    pub placeholders: Placeholders,
    pub failures: Failures,
    pub broken_gangs: BrokenGangs,
    pub starts: Starts,
    pub usage: Meter,
    /// The wall time of moment zero.
    pub epoch: WallTime,
}

impl State {
    pub fn new(catalog: Catalog, order: Order) -> Self {
        Self { ledger: Ledger::new(catalog), queue: Queue::new(order), ..Self::default() }
    }

    pub fn wall_time(&self, moment: Moment) -> WallTime {
        self.epoch.saturating_add(millis(moment))
    }

    /// What the pod holds on a node, if it has been placed.
    pub fn holder_of(&self, pod: PodId) -> Option<&Holder> {
        self.ledger.holder(self.pods[pod].holder)
    }

    pub fn entry_of(&self, pod: PodId) -> Option<EntryId> {
        let SchedulingState::Queued(entry) = self.pods.get(pod)?.state else { return None };
        Some(entry)
    }

    pub fn entry_of_gang(&self, gang: &ObjectKey) -> Option<EntryId> {
        self.queue.find(&EntryKey::Gang(gang.clone()))
    }

    /// Why the pod waits, if it does and that is known.
    pub fn reason_of(&self, pod: PodId) -> Option<Arc<Reason>> {
        match &self.pods[pod].state {
            SchedulingState::Blocked(blocker) => {
                Some(Arc::new(Cause::Blocked(blocker.clone()).into()))
            }
            SchedulingState::BackingOff(reason) => Some(reason.clone()),
            SchedulingState::Queued(entry) => Some(self.queue[*entry].waiting.reason.clone()?.0),
            _ => None,
        }
    }

    /// Whether the gang runs, but below its minimum.
    pub fn is_broken(&self, key: &ObjectKey) -> bool {
        self.gangs
            .get(key)
            .is_some_and(|gang| gang.is_broken(self.ledger.active_members(key).len()))
    }

    pub fn enqueue(&mut self, id: PodId) {
        let class = self.pods[id].class.clone();
        let key = match class.attributes.gang.clone() {
            Some(gang) => EntryKey::Gang(gang),
            None if self.reservation_objects.singles_out(&self.pods[id]) => EntryKey::Pod(id),
            None => EntryKey::Class(class.id()),
        };
        self.pods[id].reservation_object = None;
        self.ledger.accounts.count_waiting(&class, 1);
        self.placeholders.note_waiting(&self.pods, id, true);
        let entry = self.queue.add(key, self.pods.position(id));
        self.pods[id].state = SchedulingState::Queued(entry);
        if self.queue[entry].waiting.reason.is_some() {
            self.pods.note_reason_changed(id);
        }
        if let Some(gang) = &class.attributes.gang {
            self.activate_gang(gang);
        }
    }

    /// Takes the pod out of the queue, if it is there, and ends the reservation that covers it.
    pub fn dequeue(&mut self, id: PodId) {
        let Some(entry) = self.entry_of(id) else { return };
        let class = self.pods[id].class.clone();
        self.pods[id].state = SchedulingState::Changing;
        self.ledger.accounts.count_waiting(&class, -1);
        self.placeholders.note_waiting(&self.pods, id, false);
        if self.pods[id].has_reserved_quota || class.attributes.gang.is_some() {
            quota_reservations::release(self, id);
        }
        if std::mem::take(&mut self.queue[entry].waiting.blocks_preemption) {
            self.queue.notify(ClusterEvent::VictimsChanged);
        }
        self.queue.remove(entry, self.pods.position(id));
        if let Some(reservation) = self.reservations.id_of(id) {
            // Pods were evicted for the other members, so these claim the capacity again at once.
            let nomination = self.reservations.of(id).filter(|own| own.purpose == Purpose::Preempt);
            if let Some(entry) =
                nomination.map(|own| own.entry).filter(|entry| self.queue.contains(*entry))
            {
                self.queue.activate(entry, Tier::Resumed);
            }
            self.release_reservation(reservation);
        }
        if let Some(gang) = &class.attributes.gang {
            self.activate_gang(gang);
        }
    }

    /// Gives a queued pod an entry of its own, unless it is in a gang, and returns its entry.
    pub fn separate(&mut self, id: PodId, entry: EntryId) -> EntryId {
        if !matches!(self.queue[entry].key(), EntryKey::Class(_)) {
            return entry;
        }
        let position = self.pods.position(id);
        let Waiting { blocks_preemption, since, .. } = self.queue[entry].waiting;
        // The next pod of the entry may have to wait for a reservation too.
        self.queue[entry].waiting.reserve_again_at = Moment::ZERO;
        self.queue.make_ready(entry, Tier::Normal);
        self.queue.remove(entry, position);
        let own = self.queue.add(EntryKey::Pod(id), position);
        self.queue[own].waiting = Waiting { blocks_preemption, since, ..Waiting::default() };
        self.pods[id].state = SchedulingState::Queued(own);
        own
    }

    /// Takes the pod's place away, if it has one.
    pub fn release(&mut self, id: PodId) {
        let holder = self.pods[id].holder;
        let Some(held) = self.ledger.replace(holder, None) else { return };
        self.note_freed(&held);
        // A preemptor whose last victim has gone goes first, or the evictions would help another.
        for reservation in self.reservations.waiting_for(holder) {
            if reservation.purpose == Purpose::Preempt
                && reservation.awaited(&self.ledger).next().is_none()
                && self.queue.contains(reservation.entry)
            {
                self.queue.make_ready(reservation.entry, Tier::Resumed);
            }
        }
    }

    /// Has everyone tried again who could gain from the end of, or a change to, this holder.
    pub fn note_freed(&mut self, held: &Holder) {
        self.ledger.forget_node_if_unused(held.node);
        self.queue.notify(ClusterEvent::CapacityFreed);
        if let Some(gang) = &held.class.attributes.gang {
            self.activate_gang(gang);
        }
    }

    /// See [`Ledger::pin_claim`].
    pub fn pin_claim(&mut self, id: &Name, allocation: Option<Arc<ClaimAllocation>>) {
        let Some(before) = self.ledger.pin_claim(id, allocation) else { return };
        let is_freed = !self.ledger.claims.is_charged(id, &before);
        self.queue.notify(if is_freed {
            ClusterEvent::CapacityFreed
        } else {
            ClusterEvent::VictimsChanged
        });
    }

    pub fn release_reservation(&mut self, id: ReservationId) {
        let Some(reservation) = self.reservations.release(&mut self.ledger, id) else { return };
        reservation.holders().iter().for_each(|(pod, _)| self.pods.note_reservation_changed(*pod));
        self.queue.notify(ClusterEvent::CapacityFreed);
        if self.queue.contains(reservation.entry) {
            self.update_urgency(reservation.entry);
        }
    }

    /// Has a gang, and any gang that waits for it, tried again.
    pub fn activate_gang(&mut self, key: &ObjectKey) {
        self.queue.notify(ClusterEvent::GangChanged);
        match self.is_broken(key) {
            true => self.broken_gangs.suspect(key),
            false => self.broken_gangs.forget(key),
        }
        if let Some(entry) = self.entry_of_gang(key) {
            self.update_urgency(entry);
            self.queue.activate(entry, Tier::Normal);
        }
    }

    /// A gang that runs below its minimum goes first among equal priorities, and so does whoever
    /// has capacity reserved, because both keep capacity idle while they wait.
    pub fn update_urgency(&mut self, entry: EntryId) {
        let is_broken =
            matches!(self.queue[entry].key(), EntryKey::Gang(gang) if self.is_broken(gang));
        let first = self.queue[entry].pods().next();
        self.queue.set_urgent(
            entry,
            is_broken || first.and_then(|pod| self.reservations.id_of(pod)).is_some(),
        );
    }

    pub fn put_broken_gangs_first(&mut self) {
        let broken = self.gangs.iter().map(|(key, _)| key).filter(|key| self.is_broken(key));
        for entry in broken.filter_map(|key| self.entry_of_gang(key)).collect::<Vec<_>>() {
            self.queue.make_ready(entry, Tier::Resumed);
        }
    }
}
