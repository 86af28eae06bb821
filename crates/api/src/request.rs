//! What one container asks of one kind of device.

use stowage_core::device::Memory;
use stowage_core::model::Amount;

use crate::objects::Requirements;
use crate::profile::Profile;
use crate::quantity::{Quantity, ceil_div};
use crate::wording::Figure;

/// The most that a device plugin's 32 bits can hold.
const LARGEST: Amount = i32::MAX as Amount;
/// From here on, a number with a unit means bytes. The API server itself turns 3000 into `3k`.
const SMALLEST_IN_BYTES: Amount = 1_000_000;

/// The numbers that a container states, before any default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stated {
    /// Cards.
    pub count: Option<u32>,
    /// MiB; zero counts as not stated.
    pub memory: Option<u32>,
    /// Percent of a card's memory; zero counts as not stated.
    pub percent: Option<u32>,
    /// Cores.
    pub cores: Option<u32>,
}

/// A container's request. The amounts are for each card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// Cards.
    pub count: u32,
    /// Memory.
    pub memory: Memory,
    /// Cores.
    pub cores: u32,
}

impl Stated {
    /// Reads a container's limits or, failing those, its requests. An error names the resource and
    /// gives the value as it was understood.
    pub fn read(profile: &Profile, resources: &Requirements) -> Result<Self, String> {
        let read = |name: Option<&str>, convert: &dyn Fn(Quantity) -> Result<u32, String>| {
            let Some(name) = name else { return Ok(None) };
            let Some(text) = resources.limits.get(name).or(resources.requests.get(name)) else {
                return Ok(None);
            };
            let quantity = Quantity::parse(text).map_err(|error| format!("{name}: {error}"))?;
            convert(quantity).map(Some).map_err(|cause| format!("{name}: {text} {cause}"))
        };
        let names = &profile.resources;
        let positive = |amount: Option<u32>| amount.filter(|amount| *amount > 0);
        Ok(Self {
            count: read(Some(&names.count), &|quantity| whole_number(quantity, LARGEST))?,
            memory: positive(read(names.memory.as_deref(), &|quantity| memory(profile, quantity))?),
            percent: positive(read(names.memory_percent.as_deref(), &|q| whole_number(q, 100))?),
            cores: read(names.cores.as_deref(), &|quantity| whole_number(quantity, LARGEST))?,
        })
    }

    /// Whether it says how much of a card it wants.
    pub fn names_a_share(&self) -> bool {
        self.memory.is_some() || self.percent.is_some() || self.cores.is_some()
    }

    /// Whether it says nothing that an entire card would not satisfy exactly.
    pub fn is_whole(&self, profile: &Profile) -> bool {
        self.memory.is_none()
            && self.percent.is_none_or(|percent| percent == 100)
            && self.cores.is_none_or(|cores| cores >= profile.units.whole_cores)
    }

    /// With what admission would add: a count, and all the cores of a card that is taken whole.
    #[must_use]
    pub fn admitted(mut self, profile: &Profile) -> Self {
        let defaults = &profile.defaults;
        if self.count.is_none() && self.names_a_share() && defaults.count > 0 {
            self.count = Some(defaults.count);
        }
        if defaults.whole_card_is_exclusive && self.count > Some(0) && self.is_whole(profile) {
            self.cores.get_or_insert(profile.units.whole_cores);
        }
        self
    }

    /// The request, with the profile's defaults. `None` if it asks for no card.
    pub fn request(&self, profile: &Profile) -> Option<Request> {
        let default = Some(profile.defaults.memory).filter(|memory| *memory > 0).map(Memory::Mib);
        let memory = self.memory.map(Memory::Mib).or(self.percent.map(Memory::Percent)).or(default);
        Some(Request {
            count: self.count.filter(|count| *count > 0)?,
            memory: memory.unwrap_or(Memory::Percent(100)),
            cores: self.cores.unwrap_or(profile.defaults.cores),
        })
    }
}

fn whole_number(quantity: Quantity, most: Amount) -> Result<u32, String> {
    if quantity.millis % 1000 != 0 || quantity.units() > most {
        return Err(format!("is not a whole number from 0 to {}", Figure(most)));
    }
    Ok(quantity.units() as u32)
}

/// MiB, from a number of the profile's units or from bytes with a unit such as `Gi`.
pub fn mebibytes(profile: &Profile, quantity: Quantity) -> Amount {
    if quantity.has_unit && quantity.units() >= SMALLEST_IN_BYTES {
        ceil_div(quantity.units(), 1 << 20)
    } else {
        ceil_div(quantity.millis * Amount::from(profile.units.memory), 1000)
    }
}

fn memory(profile: &Profile, quantity: Quantity) -> Result<u32, String> {
    let mebibytes = mebibytes(profile, quantity);
    if mebibytes > LARGEST {
        let figure = Figure(mebibytes);
        return Err(format!(
            "means {figure} MiB, which no card has; for bytes, use a unit such as Gi"
        ));
    }
    Ok(mebibytes as u32)
}
