//! A container's budget of time on one card, which its processes share through the state file.
//!
//! It works like a token bucket that is stored as one instant: the time at which the container's
//! share will have caught up with what it has used.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use stowage_limiter_files::state::CardField;

use super::estimates::TimeCharge;
use crate::state::State;
use crate::sys::{self, MILLISECOND, Nanos};

/// An idle container accumulates its share of at most this long, so that short bursts run at full
/// speed.
const BURST: Nanos = 250 * MILLISECOND;

pub struct Budget {
    paid_until: &'static AtomicU64,
    busy: &'static AtomicU64,
    last_launch: &'static AtomicU64,
}

impl Budget {
    pub fn new(state: &'static State, place: usize) -> Self {
        let [paid_until, busy, last_launch] =
            [CardField::PaidUntil, CardField::Busy, CardField::LastLaunch]
                .map(|field| state.field(place, field));
        // The state file survives a reboot, but the monotonic clock starts again from zero.
        if last_launch.load(Relaxed) > sys::now() {
            last_launch.store(0, Relaxed);
            paid_until.store(0, Relaxed);
        }
        Self { paid_until, busy, last_launch }
    }

    pub fn note_launch(&self, at: Nanos) {
        self.last_launch.fetch_max(at, Relaxed);
    }

    /// Records time as used, and deducts it from the budget if a limit applies now.
    pub fn pay(&self, charge: TimeCharge, percent: Option<u32>, now: Nanos) {
        self.busy.update(Relaxed, Relaxed, |busy| busy.saturating_add_signed(charge.used));
        let Some(percent) = percent else { return };
        let cost =
            charge.used.saturating_add(charge.deposit).saturating_mul(100) / i64::from(percent);
        let earliest = now.saturating_sub(BURST);
        self.paid_until.update(Relaxed, Relaxed, |it| it.max(earliest).saturating_add_signed(cost));
    }

    /// For how long the container's share has gone unused.
    pub fn credit(&self, now: Nanos) -> Nanos {
        now.saturating_sub(self.paid_until.load(Relaxed)).min(BURST)
    }

    /// How long the container must wait before its next launch.
    pub fn debt(&self, now: Nanos) -> Nanos {
        self.paid_until.load(Relaxed).saturating_sub(now)
    }
}
