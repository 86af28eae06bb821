//! The container's usage of memory and time, which its processes share.
//!
//! Each process writes only its own slot, and no lock guards the counts. So a process that is
//! stopped or killed at any point blocks no other, and leaves nothing half done.

use alloc::format;
use alloc::string::String;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use stowage_limiter_files::state::{self as layout, CardField, Purpose};

use crate::sys::{self, File, Lock, Mutex, Once};

pub struct State {
    file: File,
    words: &'static [AtomicU64],
    /// This process's slot, once it has held memory.
    slot: Once<usize>,
    /// POSIX record locks do not exclude the threads of one process from each other.
    locking: Mutex<()>,
}

impl State {
    pub fn open(path: &str) -> Result<Self, String> {
        let failed = |cause| format!("cannot use {path}: {cause}");
        let file = File::open_shared(path).map_err(failed)?;
        let words = file.map(layout::WORDS).map_err(failed)?;
        let state = Self { file, words, slot: Once::new(), locking: Mutex::default() };
        let set_once = |word, value| state.word(word).compare_exchange(0, value, SeqCst, SeqCst);
        if set_once(layout::VERSION, layout::VERSION_1).is_err_and(|it| it != layout::VERSION_1) {
            return Err(format!("cannot use {path}: it is no state file of version 1"));
        }
        let _ = set_once(layout::TENANT, sys::unique_number());
        Ok(state)
    }

    pub fn tenant(&self) -> u64 {
        self.word(layout::TENANT).load(SeqCst)
    }

    pub fn field(&self, card: usize, field: CardField) -> &AtomicU64 {
        self.word(layout::card(card, field))
    }

    /// The bytes that all processes hold on a card. Dead processes count until their slots are
    /// cleared.
    pub fn used(&self, card: usize) -> u64 {
        (0..self.slots_taken())
            .flat_map(|slot| Purpose::ALL.map(|purpose| layout::held(slot, card, purpose)))
            .fold(0, |sum, word| sum.saturating_add(self.word(word).load(SeqCst)))
    }

    /// This process's count of bytes, unless it has no slot and none is free.
    pub fn own(&self, card: usize, purpose: Purpose) -> Option<&AtomicU64> {
        let slot = self.slot.get().copied().or_else(|| self.take_slot())?;
        Some(self.word(layout::held(slot, card, purpose)))
    }

    /// Adds to one of this process's counts, if the container then stays within the limit.
    pub fn try_add(&self, card: usize, own: &AtomicU64, bytes: u64, limit: u64) -> bool {
        let grants = self.field(card, CardField::Grants);
        loop {
            let seen = grants.load(SeqCst);
            if self.used(card).checked_add(bytes).is_none_or(|total| total > limit) {
                return false;
            }
            own.fetch_add(bytes, SeqCst);
            if grants.compare_exchange(seen, seen.wrapping_add(1), SeqCst, SeqCst).is_ok() {
                return true;
            }
            own.fetch_sub(bytes, SeqCst);
        }
    }

    /// Empties the slots of dead processes.
    pub fn clear_dead_slots(&self) {
        let _alone = self.locking.lock();
        for slot in (0..self.slots_taken()).filter(|slot| Some(slot) != self.slot.get()) {
            // A shared lock keeps a new owner out, and lets another process clear the same slot.
            if self.slot_words(slot).any(|word| word.load(SeqCst) != 0)
                && self.lock(slot, Lock::Shared)
            {
                self.slot_words(slot).for_each(|word| word.store(0, SeqCst));
                self.lock(slot, Lock::None);
            }
        }
    }

    fn take_slot(&self) -> Option<usize> {
        self.clear_dead_slots();
        let _alone = self.locking.lock();
        if let Some(&slot) = self.slot.get() {
            return Some(slot);
        }
        let slot = (0..layout::MAX_SLOTS).find(|&slot| self.lock(slot, Lock::Exclusive))?;
        self.slot_words(slot).for_each(|word| word.store(0, SeqCst));
        self.word(layout::SLOTS_TAKEN).fetch_max(slot as u64 + 1, SeqCst);
        Some(*self.slot.get_or_init(|| slot))
    }

    fn lock(&self, slot: usize, lock: Lock) -> bool {
        self.file.try_lock(layout::slot(slot) * layout::WORD_BYTES, lock)
    }

    fn slots_taken(&self) -> usize {
        (self.word(layout::SLOTS_TAKEN).load(SeqCst) as usize).min(layout::MAX_SLOTS)
    }

    fn slot_words(&self, slot: usize) -> impl Iterator<Item = &AtomicU64> {
        (layout::slot(slot)..layout::slot(slot + 1)).map(|word| self.word(word))
    }

    fn word(&self, index: usize) -> &AtomicU64 {
        // Cards and slots are within the layout's bounds, so this one is never used.
        static NOWHERE: AtomicU64 = AtomicU64::new(0);
        self.words.get(index).unwrap_or(&NOWHERE)
    }
}
