//! Memory that the driver keeps for pools and for graphs. It stays on the card when what was
//! allocated from it is freed, so the charge follows the driver's own figure, not the allocations.

use alloc::vec::Vec;

use super::account::Charge;
use crate::driver::types::{Device, Pool};
use crate::driver::{Outcome, cuda};
use crate::sys::Mutex;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cache {
    Pool(Pool),
    Graphs(Device),
}

impl Cache {
    fn reserved_bytes(self) -> Outcome<u64> {
        match self {
            Self::Pool(pool) => cuda::pool_reserved_bytes(pool),
            Self::Graphs(device) => cuda::graph_reserved_bytes(device),
        }
    }

    fn trim(self) -> Outcome {
        match self {
            Self::Pool(pool) => cuda::cuMemPoolTrimTo(pool, 0),
            Self::Graphs(device) => cuda::cuDeviceGraphMemTrim(device),
        }
    }
}

/// The caches on one card. A pool is forgotten under the lock before it is destroyed, so the
/// driver is never asked about one that is gone.
#[derive(Default)]
pub struct Caches(Mutex<Vec<(Cache, Charge)>>);

impl Caches {
    /// The bytes that a cache was last seen to hold, if it is on this card.
    pub fn charged(&self, cache: Cache) -> Option<u64> {
        self.0.lock().iter().find(|entry| entry.0 == cache).map(|entry| entry.1.bytes())
    }

    /// Replaces what was reserved for a cache's growth by what it has in fact taken.
    pub fn settle(&self, cache: Cache, reserved: Charge) {
        let mut caches = self.0.lock();
        match caches.iter_mut().find(|entry| entry.0 == cache) {
            Some((_, charge)) => charge.absorb(reserved),
            None => caches.push((cache, reserved)),
        }
        caches.iter_mut().filter(|entry| entry.0 == cache).for_each(measure);
    }

    pub fn forget(&self, which: impl Fn(Cache) -> bool) {
        self.0.lock().retain(|entry| !which(entry.0));
    }

    pub fn refresh(&self) {
        self.0.lock().iter_mut().for_each(measure);
    }

    /// Has the driver give back what it keeps and does not use.
    pub fn trim(&self, except: Option<Cache>) {
        for entry in self.0.lock().iter_mut().filter(|entry| Some(entry.0) != except) {
            let _ = cuda::with_relaxed_capture(|| entry.0.trim());
            measure(entry);
        }
    }
}

fn measure((cache, charge): &mut (Cache, Charge)) {
    if let Ok(bytes) = cuda::with_relaxed_capture(|| cache.reserved_bytes())
        && bytes != charge.bytes()
    {
        let _change = charge.account.change();
        charge.correct(bytes);
    }
}
