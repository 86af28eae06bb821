//! A pool, put together from its slices.

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use crate::model::{
    Amount, Counter, Device, DeviceTaintRule, Name, Node, PoolId, Reach, ResourceSlice, Taint,
};

/// An attribute with one of these in its name tells devices of one model apart.
const IDENTIFYING: [&str; 7] = ["uuid", "pci", "index", "minor", "numa", "serial", "address"];

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Pool {
    pub id: PoolId,
    /// The one node that reaches it, if that holds for all its slices.
    pub node: Option<Name>,
    /// In the order of the slices' names, and then as listed.
    pub devices: Vec<PoolDevice>,
    pub counters: Vec<Counter>,
    pub units: Vec<Unit>,
    /// All the slices of its generation are there.
    pub is_complete: bool,
    /// Why none of its devices may be given out.
    pub problem: Option<Name>,
    /// Equal for pools that differ only in the identity of their devices.
    pub traits: u64,
    reaches: Vec<Reach>,
    by_name: HashMap<Name, usize>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct PoolDevice {
    pub device: Arc<Device>,
    /// Its own, and those that rules give it.
    pub taints: Vec<Taint>,
    /// What it takes of each counter, by the counter's position in the pool.
    pub draws: Vec<(usize, Amount)>,
    /// Its position in [`Pool::units`].
    pub unit: usize,
    /// Equal for devices of one model and size.
    pub model: u64,
}

/// One piece of hardware, which packing treats as it treats a card.
#[derive(Debug, PartialEq)]
pub(crate) enum Unit {
    /// The device at this position, which is no partition.
    Device(usize),
    /// The counters of one set, on which partitions draw.
    Counters(Range<usize>),
}

/// The counter sets by name, each with the position of its slice and of its unit.
type CounterSets<'a> = HashMap<&'a Name, Vec<(usize, usize)>>;

impl Pool {
    /// `slices` are all those of one pool, in order of name. `None` if there are none.
    pub fn new(slices: &[&ResourceSlice], rules: &[&DeviceTaintRule]) -> Option<Self> {
        let generation = slices.iter().map(|slice| slice.generation).max()?;
        let slices = Vec::from_iter(slices.iter().filter(|own| own.generation == generation));
        let mut pool = Self {
            id: slices[0].pool.clone(),
            is_complete: slices.len() >= slices[0].slice_count,
            problem: slices.iter().find_map(|slice| slice.problem.clone()),
            ..Self::default()
        };
        let mut sets = CounterSets::default();
        for (position, slice) in slices.iter().enumerate() {
            for set in slice.counters.chunk_by(|a, b| a.set == b.set) {
                sets.entry(&set[0].set).or_default().push((position, pool.units.len()));
                let start = pool.counters.len();
                pool.counters.extend_from_slice(set);
                pool.units.push(Unit::Counters(start..pool.counters.len()));
            }
        }
        for (position, slice) in slices.iter().enumerate() {
            pool.reaches.extend(slice.reach.clone());
            for device in &slice.devices {
                pool.reaches.extend(slice.reach.is_none().then(|| device.reach.clone()));
                if let Err(problem) = pool.add_device(device, (position, &sets), rules) {
                    pool.problem.get_or_insert(problem.into());
                }
            }
        }
        pool.reaches.dedup();
        if let [Reach::Node(name)] = &pool.reaches[..] {
            pool.node = Some(name.clone());
        }
        let devices = Vec::from_iter(pool.devices.iter().map(|own| (own.model, &own.draws)));
        pool.traits = FixedState::default().hash_one((&pool.id.driver, devices, &pool.problem));
        Some(pool)
    }

    pub fn reaches(&self, node: &Node) -> bool {
        self.reaches.iter().any(|reach| reach.includes(node))
    }

    pub fn position_of(&self, device: &str) -> Option<usize> {
        self.by_name.get(device).copied()
    }

    /// The device is added even if it has a problem, so that a request for it is told the problem.
    fn add_device(
        &mut self,
        device: &Arc<Device>,
        slice: (usize, &CounterSets<'_>),
        rules: &[&DeviceTaintRule],
    ) -> Result<(), String> {
        let drawn = device.counters.iter().map(|counter| self.find_counter(counter, slice));
        let drawn: Result<Vec<_>, String> = drawn.collect();
        let found = drawn.as_deref().unwrap_or_default();
        let position = self.devices.len();
        let unit = found.first().map_or(self.units.len(), |(unit, _)| *unit);
        self.units.extend(found.is_empty().then_some(Unit::Device(position)));
        let by_rules = rules.iter().filter(|rule| rule.covers(device)).map(|rule| &rule.taint);
        self.devices.push(PoolDevice {
            device: device.clone(),
            taints: device.taints.iter().chain(by_rules).cloned().collect(),
            draws: found.iter().map(|(_, draw)| *draw).collect(),
            unit,
            model: model_of(device),
        });
        if self.by_name.insert(device.name.clone(), position).is_some() {
            return Err("two of its devices have one name".to_owned());
        }
        drawn.map(drop)
    }

    /// The counter's unit, its position and the amount. Up to Kubernetes 1.34 a set is in the
    /// device's own slice, and from 1.35 in another.
    fn find_counter(
        &self,
        counter: &Counter,
        (slice, sets): (usize, &CounterSets<'_>),
    ) -> Result<(usize, (usize, Amount)), String> {
        let named = sets.get(&counter.set).map_or(&[][..], Vec::as_slice);
        let unit = match (named.iter().find(|(own, _)| *own == slice), named) {
            (Some((_, unit)), _) => *unit,
            // A slice that is missing may have partitions that are using the same counters.
            _ if !self.is_complete => return Err("some of its slices are missing".to_owned()),
            (None, [(_, unit)]) => *unit,
            _ => return Err(format!("it has no counter set {}, or several", counter.set)),
        };
        let mut positions = match &self.units[unit] {
            Unit::Counters(positions) => positions.clone(),
            Unit::Device(_) => 0..0,
        };
        let position = positions.find(|at| self.counters[*at].name == counter.name);
        let missing = || format!("its counter set {} has no counter {}", counter.set, counter.name);
        Ok((unit, (position.ok_or_else(missing)?, counter.amount)))
    }
}

fn model_of(device: &Device) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    (&device.capacities, device.is_shareable, device.kind).hash(&mut hasher);
    for (name, value) in &device.attributes {
        let name = name.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        if !IDENTIFYING.iter().any(|part| name.contains(part)) {
            (name, value).hash(&mut hasher);
        }
    }
    hasher.finish()
}
