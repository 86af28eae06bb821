//! What a container uses now. Its processes map the file and write it; the agent only reads it.
//!
//! The file is an array of 64-bit little-endian words, all zero at first, and this module says
//! which word is which. Each process that holds memory has a *slot*, and holds a POSIX write lock on
//! the slot's first byte. A slot without that lock belongs to a dead process and counts for nothing.

use crate::MAX_CARDS;

/// The value of the first word: seven letters, then the layout's version.
pub const VERSION_1: u64 = u64::from_le_bytes(*b"STOWAGE\x01");
/// The most processes that can hold memory at once.
pub const MAX_SLOTS: usize = 1024;
/// The length of the file in words.
pub const WORDS: usize = slot(MAX_SLOTS);
/// The size of a word in bytes.
pub const WORD_BYTES: usize = 8;

/// The word that holds [`VERSION_1`].
pub const VERSION: usize = 0;
/// The word that holds a number by which neighbours tell this container from others.
pub const TENANT: usize = 1;
/// The word that holds how many slots have ever been taken. They are the first ones.
pub const SLOTS_TAKEN: usize = 2;

const FIRST_CARD: usize = 8;
const CARD_WORDS: usize = 4;

/// What is kept for each card. Times are nanoseconds, and instants are those of `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug)]
pub enum CardField {
    /// Counts allocations, so that if two processes see the same free memory only one of them gets
    /// it.
    Grants = 0,
    /// The instant at which the container's share of time will have caught up with the time that it
    /// has used.
    PaidUntil = 1,
    /// The card time used so far.
    Busy = 2,
    /// The instant of the latest launch, or zero.
    LastLaunch = 3,
}

/// What a process holds memory for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Its CUDA contexts, at the size that they had when they were created.
    Context = 0,
    /// Whatever else the driver has allocated for the process, which is mostly loaded code.
    Module = 1,
    /// The memory that the program itself has allocated.
    Buffer = 2,
}

impl Purpose {
    /// Every purpose, in the order of their words.
    pub const ALL: [Self; 3] = [Self::Context, Self::Module, Self::Buffer];
}

/// The word that holds a field of the card at this index in the limits.
pub const fn card(card: usize, field: CardField) -> usize {
    FIRST_CARD + card * CARD_WORDS + field as usize
}

/// The first word of a slot.
pub const fn slot(slot: usize) -> usize {
    FIRST_CARD + MAX_CARDS * CARD_WORDS + slot * MAX_CARDS * Purpose::ALL.len()
}

/// The word that holds how many bytes a slot's process has on a card for one purpose.
pub const fn held(in_slot: usize, card: usize, purpose: Purpose) -> usize {
    slot(in_slot) + card * Purpose::ALL.len() + purpose as usize
}
