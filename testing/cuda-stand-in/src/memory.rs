//! Allocations, pools and physical memory.

use crate::driver::{Driver, device_of};
use crate::graphs::Node;
use crate::{INVALID_VALUE, MIB, Outcome};

const POOL_STEP: u64 = 32 * MIB;

pub struct Block {
    pub bytes: u64,
    pub owner: Owner,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Context(u64),
    Pool(u64),
    GraphsOn(usize),
}

impl Block {
    pub fn context(&self) -> Option<u64> {
        if let Owner::Context(context) = self.owner { Some(context) } else { None }
    }
}

#[derive(Default)]
pub struct Pool {
    pub device: usize,
    pub reserved: u64,
    pub used: u64,
    /// What it keeps through a synchronisation.
    pub threshold: u64,
}

pub struct Physical {
    device: usize,
    bytes: u64,
    /// Handles and mappings.
    references: u64,
}

impl Driver {
    pub fn allocate(&mut self, bytes: u64) -> Outcome<u64> {
        self.forbid_during_capture()?;
        let context = self.active_context()?;
        let unit = if bytes > MIB { 2 * MIB } else { 512 };
        let bytes = bytes.checked_next_multiple_of(unit).ok_or(crate::OUT_OF_MEMORY)?;
        self.devices[device_of(context)].card.take(bytes)?;
        Ok(self.add_block(bytes, Owner::Context(context)))
    }

    pub fn free(&mut self, address: u64) -> Outcome {
        let Block { bytes, owner } = self.blocks.remove(&address).ok_or(INVALID_VALUE)?;
        match owner {
            Owner::Context(context) => self.devices[device_of(context)].card.give(bytes),
            Owner::Pool(pool) => self.pool(pool).used -= bytes,
            Owner::GraphsOn(_) => {}
        }
        Ok(())
    }

    pub fn create_pool(&mut self, device: usize) -> u64 {
        let handle = self.handle();
        self.pools.insert(handle, Pool { device, ..Pool::default() });
        handle
    }

    pub fn pool(&mut self, handle: u64) -> &mut Pool {
        self.pools.get_mut(&handle).expect("a pool that has not been destroyed")
    }

    /// From the card's default pool, if none is given.
    pub fn allocate_async(&mut self, bytes: u64, pool: Option<u64>, stream: u64) -> Outcome<u64> {
        let device = device_of(self.stream(stream)?.context);
        let handle = pool.unwrap_or(self.devices[device].default_pool);
        let Pool { device, reserved, used, .. } = *self.pool(handle);
        if self.stream(stream)?.capture.is_some() {
            let address = self.handle();
            return self
                .submit(stream, Node::Allocate { device, address, bytes })
                .map(|()| address);
        }
        let growth = (used + bytes).saturating_sub(reserved).next_multiple_of(POOL_STEP);
        self.devices[device].card.take(growth)?;
        self.pool(handle).reserved += growth;
        self.pool(handle).used += bytes;
        Ok(self.add_block(bytes, Owner::Pool(handle)))
    }

    pub fn trim_pool(&mut self, handle: u64, keep: u64) {
        let pool = self.pool(handle);
        let excess = pool.reserved.saturating_sub(keep.max(pool.used.next_multiple_of(POOL_STEP)));
        pool.reserved -= excess;
        let device = pool.device;
        self.devices[device].card.give(excess);
    }

    pub fn create_physical(&mut self, device: usize, bytes: u64) -> Outcome<u64> {
        self.devices[device].card.take(bytes)?;
        let handle = self.handle();
        self.physical.insert(handle, Physical { device, bytes, references: 1 });
        Ok(handle)
    }

    pub fn refer_to(&mut self, handle: u64) -> Outcome<u64> {
        self.physical.get_mut(&handle).ok_or(INVALID_VALUE)?.references += 1;
        Ok(handle)
    }

    pub fn let_go_of(&mut self, handle: u64) -> Outcome {
        let physical = self.physical.get_mut(&handle).ok_or(INVALID_VALUE)?;
        physical.references -= 1;
        if physical.references == 0 {
            self.devices[physical.device].card.give(physical.bytes);
            self.physical.remove(&handle);
        }
        Ok(())
    }

    pub fn unmap(&mut self, address: u64, bytes: u64) -> Outcome {
        let undone = self.mapped.extract_if(|start, _| (address..address + bytes).contains(start));
        let handles: Vec<u64> = undone.map(|(_, handle)| handle).collect();
        handles.into_iter().try_for_each(|handle| self.let_go_of(handle))
    }

    fn add_block(&mut self, bytes: u64, owner: Owner) -> u64 {
        let address = self.handle();
        self.blocks.insert(address, Block { bytes, owner });
        address
    }
}
