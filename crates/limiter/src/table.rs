//! A hash table for addresses and handles. `alloc` has none, and a tree slows as it grows.

use alloc::vec::Vec;
use core::mem;

pub struct Table<V> {
    /// The number of buckets is zero or a power of two.
    buckets: Vec<Vec<(u64, V)>>,
    len: usize,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { buckets: Vec::new(), len: 0 }
    }
}

impl<V> Table<V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        self.bucket(key)?.iter_mut().find(|entry| entry.0 == key).map(|entry| &mut entry.1)
    }

    pub fn insert(&mut self, key: u64, value: V) {
        self.remove(key);
        if self.len >= self.buckets.len() {
            let larger = (0..(2 * self.len).max(64)).map(|_| Vec::new()).collect();
            for (key, value) in mem::replace(&mut self.buckets, larger).into_iter().flatten() {
                self.place(key, value);
            }
        }
        self.place(key, value);
        self.len += 1;
    }

    pub fn remove(&mut self, key: u64) -> Option<V> {
        let bucket = self.bucket(key)?;
        let (_, value) = bucket.swap_remove(bucket.iter().position(|entry| entry.0 == key)?);
        self.len -= 1;
        Some(value)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&V) -> bool) {
        self.buckets.iter_mut().for_each(|bucket| bucket.retain(|(_, value)| keep(value)));
        self.len = self.buckets.iter().map(Vec::len).sum();
    }

    fn place(&mut self, key: u64, value: V) {
        if let Some(bucket) = self.bucket(key) {
            bucket.push((key, value));
        }
    }

    fn bucket(&mut self, key: u64) -> Option<&mut Vec<(u64, V)>> {
        // The low bits of addresses are zero, so the index comes from the top bits of the product.
        let bits = self.buckets.len().checked_ilog2()?;
        self.buckets.get_mut((key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits)) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aligned_addresses_spread_out_and_are_all_found_again() {
        let mut table = Table::default();
        (0..10_000).for_each(|number| table.insert(number << 21, number));
        assert!(table.buckets.iter().all(|bucket| bucket.len() <= 4));
        table.insert(0, 1);
        table.retain(|number| number % 2 == 1);
        assert_eq!(table.len(), 5001);
        assert_eq!(table.remove(9999 << 21), Some(9999));
        assert_eq!(table.remove(9999 << 21), None);
        assert_eq!(table.get_mut(2 << 21), None);
    }
}
