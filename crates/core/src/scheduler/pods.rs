//! The table of pods, and how far each has come.
//!
//! ```text
//!            ┌──────────── BackingOff ◄── refused ──┐
//!            ▼                                      │
//! Blocked ⇄ Queued ────────── placed ──────────► Binding ── seen bound ──► Bound ──► Succeeded
//! ```
//!
//! A pod holds its place from the moment that it is placed, and gives it up only when it is gone
//! or its bind is known to have failed. The `waiting` module draws the states inside `Queued`.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use slotmap::SlotMap;

use crate::device::CardFault;
use crate::holder::{Charged, EquivalenceClass, Holder, HolderId, NodeId, Owner, PodId};
use crate::intern::{Interned, Interner};
use crate::model::{
    Blocker, BoundStatus, Controller, HeldClaim, InterPod, Moment, Mount, Name, ObjectKey,
    PodClaims, ReservationRef, SchedulingAttributes, Shape, WallTime,
};
use crate::queue::{EntryId, Position};
use crate::reason::Reason;
use crate::reservations::Purpose;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum SchedulingState {
    /// Only for the moment between two other states.
    Changing,
    Blocked(Blocker),
    Queued(EntryId),
    BackingOff(Arc<Reason>),
    Binding,
    Bound,
    Succeeded,
    /// The pod is gone, and stays in the ledger until its claims are no longer reserved for it.
    Gone,
    /// It stands for a pod that is yet to be created. See the modules `replacements` and `reservation_objects`.
    Placeholder,
}

pub(super) struct TrackedPod {
    pub uid: Name,
    pub key: ObjectKey,
    /// Its position in the order in which pods were first seen.
    pub arrival: u64,
    pub created_at: WallTime,
    /// What would replace it.
    pub workload: Option<Name>,
    pub controller: Option<Controller>,
    /// The Reservation in which it was placed.
    pub reservation_object: Option<ReservationRef>,
    pub class: Interned<EquivalenceClass>,
    pub state: SchedulingState,
    pub named_claims: PodClaims,
    /// While it waits: one for each of its shape's claims.
    pub claims: Vec<HeldClaim>,
    /// The id under which it is in the ledger once it has a place.
    pub holder: HolderId,
    /// The shape in which it was placed. A bound pod is read without its selectors and policies.
    pub placed_as: Option<Interned<Shape>>,
    /// When this scheduler last asked for it to be bound.
    pub placed_at: Option<Moment>,
    /// The node that its status names as set aside for it, as far as we know.
    pub recorded: Option<(Purpose, Name)>,
    pub refused_binds: u32,
    /// How often it has given up waiting for a victim that was far past its grace period.
    pub stuck_victims: u8,
    /// How often other pods have been moved for it.
    pub consolidations: u8,
    /// Its team's quota is reserved for it, or has been.
    pub has_reserved_quota: bool,
    pub status: BoundStatus,
    /// What it was last told of its cards.
    pub card_fault: Option<CardFault>,
    /// This scheduler has evicted it.
    pub was_evicted: bool,
    /// The reason that it was last told.
    pub told: Option<Arc<Reason>>,
}

impl TrackedPod {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, SchedulingState::Succeeded | SchedulingState::Gone)
    }

    /// How much longer than usual it waits for a victim. If every victim is slow to go, giving up on
    /// each in turn would evict for ever. So the wait doubles each time, until it outlasts them.
    pub fn extra_wait(&self) -> Duration {
        let doublings = self.stuck_victims.checked_sub(1);
        doublings.map_or(Duration::ZERO, |times| Duration::from_secs(600 << times.min(24)))
    }
}

/// Shares equal shapes and classes among pods.
#[derive(Default)]
pub(super) struct Classes {
    shapes: Interner<Shape>,
    inter_pod: Interner<InterPod>,
    classes: Interner<EquivalenceClass>,
}

impl Classes {
    pub fn intern(
        &mut self,
        shape: Shape,
        inter_pod: InterPod,
        mounts: Vec<Mount>,
        attributes: SchedulingAttributes,
    ) -> Interned<EquivalenceClass> {
        let (shape, inter_pod) = (self.shapes.intern(shape), self.inter_pod.intern(inter_pod));
        self.classes.intern(EquivalenceClass { shape, inter_pod, mounts, attributes })
    }

    pub fn with_attributes(
        &mut self,
        class: &EquivalenceClass,
        attributes: SchedulingAttributes,
    ) -> Interned<EquivalenceClass> {
        let (shape, inter_pod) = (class.shape.clone(), class.inter_pod.clone());
        self.classes.intern(EquivalenceClass {
            shape,
            inter_pod,
            mounts: class.mounts.clone(),
            attributes,
        })
    }

    pub fn with_shape(
        &mut self,
        class: &EquivalenceClass,
        shape: Shape,
    ) -> Interned<EquivalenceClass> {
        self.classes.intern(EquivalenceClass { shape: self.shapes.intern(shape), ..class.clone() })
    }

    /// `class` with another shape and other rules about pods.
    pub fn edited(
        &mut self,
        class: &EquivalenceClass,
        shape: Shape,
        inter_pod: InterPod,
    ) -> Interned<EquivalenceClass> {
        self.intern(shape, inter_pod, class.mounts.clone(), class.attributes.clone())
    }
}

#[derive(Default)]
pub(super) struct Pods {
    table: SlotMap<PodId, TrackedPod>,
    by_uid: HashMap<Name, PodId>,
    arrivals: u64,
    /// Pods whose reason is known, and may not be the one that they were told.
    reason_changed: BTreeSet<PodId>,
    /// Pods whose status may not say where capacity is set aside for them.
    reservation_changed: BTreeSet<PodId>,
}

impl Pods {
    pub fn find(&self, uid: &str) -> Option<PodId> {
        self.by_uid.get(uid).copied()
    }

    pub fn get(&self, id: PodId) -> Option<&TrackedPod> {
        self.table.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (PodId, &TrackedPod)> {
        self.table.iter()
    }

    pub fn add(
        &mut self,
        uid: Name,
        key: ObjectKey,
        class: Interned<EquivalenceClass>,
        holder: HolderId,
    ) -> PodId {
        self.arrivals += 1;
        let id = self.table.insert(TrackedPod {
            uid: uid.clone(),
            key,
            arrival: self.arrivals,
            created_at: 0,
            workload: None,
            controller: None,
            reservation_object: None,
            class,
            state: SchedulingState::Changing,
            named_claims: PodClaims::default(),
            claims: Vec::new(),
            holder,
            placed_as: None,
            placed_at: None,
            recorded: None,
            refused_binds: 0,
            stuck_victims: 0,
            consolidations: 0,
            has_reserved_quota: false,
            status: BoundStatus::default(),
            card_fault: None,
            was_evicted: false,
            told: None,
        });
        self.by_uid.insert(uid, id);
        id
    }

    pub fn remove(&mut self, id: PodId) {
        if let Some(pod) = self.table.remove(id) {
            self.by_uid.remove(&pod.uid);
            self.reason_changed.remove(&id);
            self.reservation_changed.remove(&id);
        }
    }

    /// The arrival number of the pod that was seen last.
    pub fn last_arrival(&self) -> u64 {
        self.arrivals
    }

    pub fn position(&self, id: PodId) -> Position {
        Position {
            priority: Reverse(self[id].class.attributes.priority),
            arrival: self[id].arrival,
            pod: id,
            created_at: self[id].created_at,
        }
    }

    /// The pod as a holder that starts at `now`, with its place still to be filled in.
    pub fn unplaced_holder(&self, id: PodId, now: Moment) -> Holder {
        let pod = &self[id];
        Holder {
            owner: Owner::Pod(id),
            key: pod.key.clone(),
            arrival: pod.arrival,
            class: pod.class.clone(),
            node: NodeId::default(),
            grants: Vec::new(),
            cpus: None,
            volumes: Vec::new(),
            claims: pod.claims.clone(),
            verified: true,
            initialised: false,
            ends_by: pod.class.attributes.deadline.map(|limit| now.saturating_add(limit)),
            started_at: None,
            replacement: None,
            stuck_at: None,
            is_abandoned: false,
            charged: Charged::default(),
        }
    }

    pub fn note_reason_changed(&mut self, id: PodId) {
        self.reason_changed.insert(id);
    }

    pub fn note_reservation_changed(&mut self, id: PodId) {
        self.reservation_changed.insert(id);
    }

    pub fn has_changes(&self) -> bool {
        !(self.reason_changed.is_empty() && self.reservation_changed.is_empty())
    }

    pub fn take_reason_changes(&mut self, most: usize) -> Vec<PodId> {
        std::iter::from_fn(|| self.reason_changed.pop_first()).take(most).collect()
    }

    pub fn take_reservation_changes(&mut self) -> BTreeSet<PodId> {
        std::mem::take(&mut self.reservation_changed)
    }
}

impl Index<PodId> for Pods {
    type Output = TrackedPod;

    fn index(&self, id: PodId) -> &TrackedPod {
        &self.table[id]
    }
}

impl IndexMut<PodId> for Pods {
    fn index_mut(&mut self, id: PodId) -> &mut TrackedPod {
        &mut self.table[id]
    }
}
