//! The file through which the containers on one card see each other and take turns.
//!
//! A turn is not a lock but a booking: a short time slice that starts when the last booked one
//! ends. Nobody has to release it, so a tenant that idles, stops or dies costs the others that
//! slice and no more. Other containers can write anything here, so the file is read and not mapped,
//! and every value has a harmless meaning. Two bookings at the same moment may overlap, which is
//! harmless too.

use crate::sys::{File, MILLISECOND, Nanos, SECOND};

/// The longest turn that one launch books, however long it runs.
pub const LONGEST_TURN: Nanos = 50 * MILLISECOND;
/// A booking that ends further in the future than this is treated as corrupt.
const LONGEST_QUEUE: Nanos = 500 * MILLISECOND;
/// How long a tenant counts as active after it last wanted to launch.
const ACTIVE_FOR: Nanos = 5 * SECOND;

/// The offset of two words: the end of the last booking, and the process that made it.
const BOOKING: usize = 0;
/// The offset of four words: the tenant that was seen last, when that was, when two tenants were
/// last seen together, and when one with a limit was last seen.
const PRESENCE: usize = 16;
/// The offset of two words: the most urgent priority that has launched lately, and when it did.
/// Limiters that know nothing of priorities leave them alone.
const URGENCY: usize = 48;
/// How long after its last launch a tenant still goes before less urgent ones.
const URGENT_FOR: Nanos = 100 * MILLISECOND;

pub struct Turns {
    file: File,
    tenant: u64,
    process: u64,
}

/// What the turn file says about the card's current tenants.
pub struct Contention {
    /// Whether more than one container is active.
    pub contended: bool,
    /// Whether any active container has a limit.
    pub any_share: bool,
}

pub struct Booking {
    pub starts: Nanos,
    /// Whether the previous turn is this process's too.
    pub follows_own: bool,
}

impl Turns {
    pub fn new(file: File, tenant: u64, process: u64) -> Self {
        Self { file, tenant, process }
    }

    /// Records that this container is using the card.
    pub fn mark_active(&self, has_share: bool, now: Nanos) -> Contention {
        let recent = |instant: Nanos| instant != 0 && now.abs_diff(instant) < ACTIVE_FOR;
        let [tenant, seen_at, mut contended_at, mut share_at] = self.read(PRESENCE);
        if tenant != self.tenant && recent(seen_at) {
            contended_at = seen_at.min(now);
        }
        if has_share {
            share_at = now;
        }
        self.write(PRESENCE, [self.tenant, now, contended_at, share_at]);
        Contention { contended: recent(contended_at), any_share: recent(share_at) }
    }

    /// Records that a tenant of this priority wants to launch, and returns whether a more urgent one does
    /// too. A lower number is more urgent.
    pub fn is_outranked(&self, priority: u64, now: Nanos) -> bool {
        let [most_urgent, seen_at] = self.read(URGENCY);
        let is_outranked =
            most_urgent < priority && seen_at != 0 && now.abs_diff(seen_at) < URGENT_FOR;
        if !is_outranked {
            self.write(URGENCY, [priority, now]);
        }
        is_outranked
    }

    /// Books the next free time slice. The rest of this process's own last turn is reused from the
    /// instant at which its queued work ends.
    pub fn book(&self, length: Nanos, work_ends: Nanos, now: Nanos) -> Booking {
        let [booked_until, process] = self.read(BOOKING);
        let follows_own = process == self.process;
        let free_from = if follows_own { work_ends } else { booked_until };
        let starts = if free_from > now + LONGEST_QUEUE { now } else { free_from.max(now) };
        self.write(BOOKING, [starts + length, self.process]);
        Booking { starts, follows_own }
    }

    fn read<const N: usize>(&self, offset: usize) -> [u64; N] {
        let mut words = [[0; 8]; N];
        let _ = self.file.read_at(offset, words.as_flattened_mut());
        words.map(u64::from_le_bytes)
    }

    fn write<const N: usize>(&self, offset: usize, words: [u64; N]) {
        let _ = self.file.write_at(offset, words.map(u64::to_le_bytes).as_flattened());
    }
}
