//! What is taken of a pool.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::pool::{Pool, Unit};
use crate::model::{Amount, Device, DeviceClass, DeviceResult};

/// One amount for each capacity of a device, in thousandths.
pub(super) type Consumed = SmallVec<[Amount; 2]>;

/// Both lists are parallel to the pool's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct PoolUse {
    pub devices: Vec<DeviceUse>,
    pub counters: Vec<Amount>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct DeviceUse {
    /// How many results name the device.
    pub results: i32,
    /// How many of those hold all of it.
    pub whole: i32,
    pub consumed: Consumed,
}

/// A pool, with what is taken of it.
#[derive(Clone, Debug)]
pub(crate) struct PoolView {
    pub pool: Arc<Pool>,
    pub used: PoolUse,
}

impl PartialEq for PoolView {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pool, &other.pool) && self.used == other.used
    }
}

impl Eq for PoolView {}

impl Hash for PoolView {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.pool.traits, &self.used).hash(state);
    }
}

impl PoolView {
    pub fn idle(pool: Arc<Pool>) -> Self {
        let unused =
            |capacities| DeviceUse { consumed: smallvec![0; capacities], ..Default::default() };
        let devices = pool.devices.iter().map(|own| unused(own.device.capacities.len())).collect();
        Self { used: PoolUse { devices, counters: vec![0; pool.counters.len()] }, pool }
    }

    /// Adds a result, or with -1 takes it away. One for another pool or an unknown device is ignored.
    pub fn count(&mut self, result: &DeviceResult, change: i32) {
        let is_charged = result.pool == self.pool.id && !result.admin_access;
        let Some(position) = self.pool.position_of(&result.device).filter(|_| is_charged) else {
            return;
        };
        let device = &self.pool.devices[position].device;
        let consumed = result.consumed.as_ref().map(|named| {
            let amount = |name| named.iter().find(|(own, _)| own == name).map_or(0, |own| own.1);
            Consumed::from_iter(device.capacities.iter().map(|own| amount(&own.name)))
        });
        self.count_at(position, consumed.as_deref(), change);
    }

    /// `consumed` is `None` for the whole device.
    pub fn count_at(&mut self, position: usize, consumed: Option<&[Amount]>, change: i32) {
        let used = &mut self.used.devices[position];
        let was_idle = used.results == 0;
        used.results += change;
        used.whole += if consumed.is_none() { change } else { 0 };
        for (total, amount) in used.consumed.iter_mut().zip(consumed.unwrap_or_default()) {
            *total += amount * Amount::from(change);
        }
        // A device draws on the counters once, however many shares of it are given out.
        if was_idle || used.results == 0 {
            for (counter, amount) in &self.pool.devices[position].draws {
                self.used.counters[*counter] += amount * Amount::from(change);
            }
        }
    }

    /// Whether more is taken of the device than it has, as after another scheduler's allocation.
    pub fn is_overcommitted(&self, position: usize) -> bool {
        let (own, used) = (&self.pool.devices[position], &self.used.devices[position]);
        let is_overdrawn = |at: usize| self.used.counters[at] > self.pool.counters[at].amount;
        let mut capacities = own.device.capacities.iter().zip(&used.consumed);
        (used.results > 1 && (used.whole > 0 || !own.device.is_shareable))
            || capacities.any(|(capacity, consumed)| *consumed > capacity.total)
            || own.draws.iter().any(|(counter, _)| is_overdrawn(*counter))
    }

    /// Whether this much more can be drawn from the counter at this position.
    pub fn has_left(&self, (counter, amount): (usize, Amount)) -> bool {
        self.used.counters[counter] + amount <= self.pool.counters[counter].amount
    }

    pub fn devices_in_use(&self) -> impl Iterator<Item = &Device> {
        let devices = self.pool.devices.iter().zip(&self.used.devices);
        devices.filter(|(_, used)| used.results > 0).map(|(own, _)| &*own.device)
    }

    /// The part of each of its units that is free.
    pub fn free_shares(&self) -> impl Iterator<Item = f32> {
        (0..self.pool.units.len()).map(|unit| self.free_share(unit))
    }

    /// The part of a unit that is free, from 0 to 1.
    pub fn free_share(&self, unit: usize) -> f32 {
        let free = |total: Amount, used: Amount| (total - used).max(0) as f32 / total as f32;
        match &self.pool.units[unit] {
            Unit::Device(position) => {
                let (device, used) =
                    (&self.pool.devices[*position].device, &self.used.devices[*position]);
                let capacities = device.capacities.iter().zip(&used.consumed);
                let shares = capacities.filter(|(own, _)| own.total > 0);
                let least = shares.map(|(own, used)| free(own.total, *used)).fold(1.0, f32::min);
                if used.whole > 0 { 0.0 } else { least }
            }
            // Most counters are single slices of memory, so the least of them would say little.
            Unit::Counters(positions) => {
                let totals = positions.clone().map(|at| (at, self.pool.counters[at].amount));
                let totals = totals.filter(|(_, total)| *total > 0);
                let shares = totals.clone().map(|(at, total)| free(total, self.used.counters[at]));
                shares.sum::<f32>() / totals.count().max(1) as f32
            }
        }
    }
}

/// A device or a share of one, as a quota measures it.
#[derive(Clone, Copy)]
pub(crate) struct UsedDevice<'a> {
    /// The class that its request names.
    pub class: &'a DeviceClass,
    /// `None` if it is no longer published.
    pub device: Option<&'a Device>,
    pub result: &'a DeviceResult,
}

impl UsedDevice<'_> {
    /// What it takes of a capacity, and how much of that the device has.
    pub fn capacity(&self, name: &str) -> (Amount, Amount) {
        let own = self.device.and_then(|own| Some(&own.capacities[own.capacity_position(name)?]));
        let (name, total) = own.map_or((name, 0), |own| (&own.name, own.total));
        let Some(consumed) = &self.result.consumed else { return (total, total) };
        (consumed.iter().find(|(own, _)| **own == *name).map_or(0, |own| own.1), total)
    }
}
