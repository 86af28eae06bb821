//! One process's accounting against the container's memory limit on one card.

use core::mem;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use stowage_limiter_files::state::Purpose;

use super::MIB;
use super::caches::{Cache, Caches};
use super::nvml_usage::NvmlUsage;
use crate::driver::{Outcome, Status};
use crate::state::State;

/// With less than this free, the driver's own allocations, which we do not see, can decide whether
/// a request fits.
const TIGHT: u64 = 1024 * MIB;
/// From this size on, the driver takes so long that asking NVML first costs little.
const LARGE: u64 = 2 * MIB;

pub struct Account {
    state: &'static State,
    place: usize,
    pub(super) limit: u64,
    pub(super) caches: Caches,
    pub(super) nvml_usage: NvmlUsage,
    /// The part of our buffers that is managed memory, which NVML leaves out.
    managed: AtomicU64,
    changes_begun: AtomicU64,
    changes_ended: AtomicU64,
    changed_lately: AtomicBool,
}

/// What a charge is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Context,
    Buffer,
    Managed,
}

impl Account {
    pub fn new(state: &'static State, place: usize, uuid: &str, limit: u64) -> Self {
        Self {
            state,
            place,
            limit,
            caches: Caches::default(),
            nvml_usage: NvmlUsage::new(uuid),
            managed: AtomicU64::new(0),
            changes_begun: AtomicU64::new(0),
            changes_ended: AtomicU64::new(0),
            changed_lately: AtomicBool::new(false),
        }
    }

    /// Reserves bytes within the container's limit. Keep the [`Change`] until the driver has
    /// answered.
    pub(super) fn reserve(&'static self, kind: Kind, bytes: u64) -> Outcome<(Charge, Change)> {
        self.take(kind, bytes, None)
    }

    /// Reserves bytes for a cache's growth, on top of what the cache already holds.
    pub(super) fn reserve_growth(
        &'static self,
        cache: Cache,
        bytes: u64,
    ) -> Outcome<(Charge, Change)> {
        self.take(Kind::Buffer, bytes, Some(cache))
    }

    fn take(
        &'static self,
        kind: Kind,
        bytes: u64,
        needed: Option<Cache>,
    ) -> Outcome<(Charge, Change)> {
        let purpose = if kind == Kind::Context { Purpose::Context } else { Purpose::Buffer };
        let count = self.state.own(self.place, purpose).ok_or(Status::OUT_OF_MEMORY)?;
        if bytes >= LARGE && self.free_bytes().saturating_sub(bytes) < TIGHT {
            self.reconcile();
        }
        let attempt = || {
            let change = self.change();
            (bytes == 0 || self.state.try_add(self.place, count, bytes, self.limit))
                .then_some(change)
        };
        let change = attempt().or_else(|| {
            self.reclaim(needed);
            attempt()
        });
        let change = change.ok_or(Status::OUT_OF_MEMORY)?;
        if kind == Kind::Managed {
            self.managed.fetch_add(bytes, SeqCst);
        }
        Ok((Charge { account: self, count, kind, bytes }, change))
    }

    /// Checks the limit after the driver has allocated more than was reserved. The `needed` cache
    /// is not trimmed, because its contents may look unused to the driver.
    pub(super) fn check(&'static self, needed: Option<Cache>) -> Outcome {
        let with_context = || self.state.used(self.place) <= self.limit;
        if !with_context() {
            self.reclaim(needed);
        }
        with_context().then_some(()).ok_or(Status::OUT_OF_MEMORY)
    }

    /// What the container's live processes hold, after updating this process's own counts.
    pub(super) fn used(&'static self) -> u64 {
        self.state.clear_dead_slots();
        self.reconcile();
        self.state.used(self.place)
    }

    /// The periodic refresh. NVML is not queried while the process is idle.
    pub fn refresh_usage(&'static self, launched: bool) {
        if self.changed_lately.swap(false, SeqCst) || launched {
            self.reconcile();
        } else {
            self.caches.refresh();
        }
    }

    /// Marks a period in which our counts and the driver's may differ.
    pub(super) fn change(&'static self) -> Change {
        self.changes_begun.fetch_add(1, SeqCst);
        Change(self)
    }

    /// Charges whatever NVML sees beyond what we know of.
    pub(super) fn reconcile(&self) {
        self.caches.refresh();
        let ended = self.changes_ended.load(SeqCst);
        let undisturbed = || self.changes_begun.load(SeqCst) == ended;
        let Some(seen) = undisturbed().then(|| self.nvml_usage.own_bytes()).flatten() else {
            return;
        };
        let [Some(contexts), Some(modules), Some(buffers)] =
            Purpose::ALL.map(|purpose| self.state.own(self.place, purpose))
        else {
            return;
        };
        let known = contexts.load(SeqCst).saturating_add(buffers.load(SeqCst));
        let unknown = seen.saturating_sub(known.saturating_sub(self.managed.load(SeqCst)));
        if undisturbed() {
            modules.store(unknown, SeqCst);
        }
    }

    /// Trims caches, as the driver does on a full card, and corrects counts that are too high.
    fn reclaim(&'static self, needed: Option<Cache>) {
        self.state.clear_dead_slots();
        self.caches.trim(needed);
        self.reconcile();
    }

    fn free_bytes(&self) -> u64 {
        self.limit.saturating_sub(self.state.used(self.place))
    }
}

pub struct Change(&'static Account);

impl Drop for Change {
    fn drop(&mut self) {
        self.0.changes_ended.fetch_add(1, SeqCst);
        self.0.changed_lately.store(true, Relaxed);
    }
}

/// Bytes that count against the limit. Dropping this releases them on the card that was charged.
pub struct Charge {
    pub account: &'static Account,
    count: &'static AtomicU64,
    kind: Kind,
    bytes: u64,
}

impl Charge {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Sets the charge to what the driver has actually allocated, even if that exceeds the limit.
    pub fn correct(&mut self, bytes: u64) {
        let difference = bytes.wrapping_sub(mem::replace(&mut self.bytes, bytes));
        self.count.fetch_add(difference, SeqCst);
        if self.kind == Kind::Managed {
            self.account.managed.fetch_add(difference, SeqCst);
        }
    }

    /// Takes over a charge of the same kind on the same card.
    pub fn absorb(&mut self, mut other: Self) {
        self.bytes += mem::take(&mut other.bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.correct(0);
    }
}
