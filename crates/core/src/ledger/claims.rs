//! ResourceClaims and DeviceClasses, and who holds each allocation.
//!
//! Devices belong to a claim and not to a pod. They are charged when the claim gets its first holder
//! and are free again when its last one goes. An allocation that would stay even if all the pods
//! that we know were gone is *pinned*, which counts as one more holder.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use crate::holder::{HolderId, HolderState};
use crate::model::{ClaimAllocation, DeviceClass, HeldClaim, Name, ObjectKey, ResourceClaim};

/// A holder's state, arrival and id, which order those of one claim.
pub(super) type User = (HolderState, u64, HolderId);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Claims {
    pub objects: HashMap<ObjectKey, ResourceClaim>,
    pub classes: HashMap<Name, Arc<DeviceClass>>,
    /// By the claim's id. A claim has two allocations for a moment if the watches disagree.
    held: HashMap<Name, Vec<Held>>,
}

#[derive(Clone, Debug, PartialEq)]
struct Held {
    allocation: Arc<ClaimAllocation>,
    holders: BTreeSet<User>,
    is_pinned: bool,
}

impl Held {
    fn is_unused(&self) -> bool {
        self.holders.is_empty() && !self.is_pinned
    }
}

impl Claims {
    /// The allocation that a further pod of the claim must use, if it has or is about to get one.
    /// One that is only reserved for a waiting pod does not count, as it overlaps other pods.
    pub fn allocation_of<'a>(
        &'a self,
        claim: &'a ResourceClaim,
    ) -> Option<&'a Arc<ClaimAllocation>> {
        let is_placed = |(state, ..): &User| *state != HolderState::Reserved;
        let mut held = self.held.get(&claim.id).into_iter().flatten();
        let promised = || Some(&held.find(|own| own.holders.iter().any(is_placed))?.allocation);
        claim.allocation.as_ref().or_else(promised)
    }

    /// The holders of any of the claim's allocations.
    pub fn all_holders(&self, id: &str) -> impl Iterator<Item = HolderId> + use<'_> {
        let held = self.held.get(id).into_iter().flatten();
        held.flat_map(|own| &own.holders).map(|(.., id)| *id)
    }

    /// Whether the allocation's devices count as taken.
    pub fn is_charged(&self, id: &str, allocation: &ClaimAllocation) -> bool {
        self.find(id, allocation).is_some()
    }

    /// The holders of an allocation. The quota of the first is charged for it.
    pub fn holders(
        &self,
        id: &str,
        allocation: &ClaimAllocation,
    ) -> impl ExactSizeIterator<Item = HolderId> + use<'_> {
        static NOBODY: BTreeSet<User> = BTreeSet::new();
        self.find(id, allocation).map_or(&NOBODY, |own| &own.holders).iter().map(|(.., id)| *id)
    }

    pub(super) fn payer(&self, claim: &HeldClaim) -> Option<HolderId> {
        self.holders(&claim.id, &claim.allocation).next()
    }

    /// Whether the claim's devices would be free if the holders for which `is_gone` holds were.
    pub fn is_freed_by(&self, claim: &HeldClaim, is_gone: impl Fn(HolderId) -> bool) -> bool {
        let held = self.find(&claim.id, &claim.allocation);
        held.is_some_and(|own| !own.is_pinned && own.holders.iter().all(|(.., id)| is_gone(*id)))
    }

    pub(super) fn pinned(&self, id: &str) -> Option<Arc<ClaimAllocation>> {
        Some(self.held.get(id)?.iter().find(|own| own.is_pinned)?.allocation.clone())
    }

    /// Adds a holder, or with -1 takes it away. `None` stands for the pin. Returns whether this was
    /// the first or the last, so that the devices must be charged or freed.
    pub(super) fn count(
        &mut self,
        (id, allocation): (&Name, &Arc<ClaimAllocation>),
        holder: Option<User>,
        change: i32,
    ) -> bool {
        let all = self.held.entry(id.clone()).or_default();
        let known = all.iter().position(|own| own.allocation.takes_the_same_as(allocation));
        let position = known.unwrap_or_else(|| {
            all.push(Held {
                allocation: allocation.clone(),
                holders: BTreeSet::new(),
                is_pinned: false,
            });
            all.len() - 1
        });
        let held = &mut all[position];
        let was_unused = held.is_unused();
        match holder {
            Some(holder) if change > 0 => _ = held.holders.insert(holder),
            Some(holder) => _ = held.holders.remove(&holder),
            None => held.is_pinned = change > 0,
        }
        let has_changed = was_unused != held.is_unused();
        all.retain(|own| !own.is_unused());
        if all.is_empty() {
            self.held.remove(id);
        }
        has_changed
    }

    fn find(&self, id: &str, allocation: &ClaimAllocation) -> Option<&Held> {
        self.held.get(id)?.iter().find(|own| own.allocation.takes_the_same_as(allocation))
    }
}
