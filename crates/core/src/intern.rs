//! Shares equal values, so that comparing or hashing one costs a single integer.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use foldhash::HashSet;

/// A shared value. Its id is never given to another value.
#[derive(Debug)]
pub(crate) struct Interned<T>(Arc<(u64, T)>);

impl<T> Interned<T> {
    pub fn id(&self) -> u64 {
        self.0.0
    }
}

impl<T> Clone for Interned<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.1
    }
}

impl<T> PartialEq for Interned<T> {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl<T> Eq for Interned<T> {}

impl<T> Hash for Interned<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

/// Hands out [`Interned`] values, and forgets those that nobody uses any more.
#[derive(Debug)]
pub(crate) struct Interner<T> {
    known: HashSet<ByValue<T>>,
    next_id: u64,
    sweep_at: usize,
}

const SMALLEST_SWEEP: usize = 256;

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { known: HashSet::default(), next_id: 1, sweep_at: SMALLEST_SWEEP }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub fn intern(&mut self, value: T) -> Interned<T> {
        if let Some(known) = self.known.get(&value) {
            return known.0.clone();
        }
        if self.known.len() >= self.sweep_at {
            self.sweep();
        }
        // It may be kept for long, and a copy has no spare capacity.
        let interned = Interned(Arc::new((self.next_id, value.clone())));
        self.next_id += 1;
        self.known.insert(ByValue(interned.clone()));
        interned
    }

    /// Sweeps are rare while values pile up, and frequent while they come and go.
    fn sweep(&mut self) {
        let before = self.known.len();
        self.known.retain(|known| Arc::strong_count(&known.0.0) > 1);
        let left = self.known.len();
        let is_growing = before - left < left / 16;
        self.sweep_at = SMALLEST_SWEEP.max(left + if is_growing { left } else { left / 8 });
    }
}

#[derive(Debug)]
struct ByValue<T>(Interned<T>);

impl<T> Borrow<T> for ByValue<T> {
    fn borrow(&self) -> &T {
        &self.0
    }
}

impl<T: PartialEq> PartialEq for ByValue<T> {
    fn eq(&self, other: &Self) -> bool {
        *self.0 == *other.0
    }
}

impl<T: Eq> Eq for ByValue<T> {}

impl<T: Hash> Hash for ByValue<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        T::hash(&self.0, state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_in_use_keep_their_id_while_the_rest_are_forgotten() {
        let mut interner = Interner::default();
        let held = interner.intern(0);
        for value in 1..100_000 {
            interner.intern(value);
        }
        assert_eq!(interner.intern(0), held);
        assert!(interner.known.len() <= SMALLEST_SWEEP);
    }
}
