//! What one container asks of one kind of device.

use stowage_core::device::Memory;
use stowage_core::model::Amount;

use crate::objects::{Container, Meta};
use crate::profile::{Measure, Profile, Several, Sizes};
use crate::protocol::koordinator;
use crate::quantity::{Quantity, ceil_div};
use crate::wording::Figure;

/// The most that a device plugin's 32 bits can hold.
const LARGEST: Amount = i32::MAX as Amount;
/// From here on, a number with a unit means bytes. The API server itself turns 3000 into `3k`.
const SMALLEST_IN_BYTES: Amount = 1_000_000;

/// The numbers that a container states, before any default. The amounts are for each card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stated {
    /// The number of cards.
    pub count: Option<u32>,
    /// Memory in MiB. Zero counts as not stated.
    pub memory: Option<u32>,
    /// Percent of a card's memory; zero counts as not stated.
    pub percent: Option<u32>,
    /// Compute, in the vendor's cores.
    pub cores: Option<u32>,
    /// Which resources the container uses to say this.
    pub form: RequestForm,
}

/// The ways in which a container can state its request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RequestForm {
    /// A count of cards, with or without amounts.
    #[default]
    Cards,
    /// So many slots of one card; zero where it gives amounts instead.
    Slots(u32),
    /// Cores alone. The count is then the number of groups of cores.
    Cores,
    /// Koordinator's GPU resources, which add up to this many cards.
    Koordinator(u32),
}

/// A container's request. The amounts are for each card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// The number of cards.
    pub count: u32,
    /// Memory, in MiB or in percent of the card.
    pub memory: Memory,
    /// Compute, in the vendor's cores.
    pub cores: u32,
    /// How many slots of one card it asks for, or zero.
    pub slots: u32,
    /// How many of the count resource the kubelet sees.
    pub counted: u32,
}

impl Stated {
    /// Reads a container's limits or, failing those, its requests.
    pub fn read(profile: &Profile, container: &Container) -> Result<Self, String> {
        let (names, units) = (&profile.resources, &profile.units);
        let number = |name: &Option<String>, most| match name {
            Some(name) => read(container, name, |quantity| whole_number(quantity, most)),
            None => Ok(None),
        };
        let count = read(container, &names.count, |quantity| whole_number(quantity, LARGEST))?;
        let memory = match &names.memory {
            Some(name) => {
                read(container, name, |quantity| card_memory(mebibytes(profile, quantity)))?
            }
            None => None,
        };
        let memory = memory.map(|total| total.div_ceil(units.spread(Measure::Memory, count)));
        let cores =
            number(&names.cores, LARGEST)?.map(|total| total / units.spread(Measure::Cores, count));
        let (memory, percent) = (positive(memory), positive(number(&names.memory_percent, 100)?));
        let mut stated = Self { count, memory, percent, cores, form: RequestForm::Cards };

        if units.count_in_slots && (count > Some(0) || stated.names_a_share()) {
            (stated.count, stated.form) = (Some(1), RequestForm::Slots(count.unwrap_or(0)));
        } else if let Some(lot) = units.core_lots {
            stated.cores = None;
            if let (None, Some(cores @ 1..)) = (count, cores) {
                if cores > lot && !cores.is_multiple_of(lot) {
                    let cause = format!("must be at most {lot}, or a multiple of that");
                    return Err(invalid(container, names.cores.as_deref(), &cause));
                }
                (stated.count, stated.cores) = (Some(cores.div_ceil(lot)), Some(cores.min(lot)));
                stated.form = RequestForm::Cores;
            }
        } else if names.koordinator {
            stated.read_koordinator(profile, container)?;
        }
        Ok(stated)
    }

    fn read_koordinator(&mut self, profile: &Profile, container: &Container) -> Result<(), String> {
        let mut amounts = [None; koordinator::RESOURCES.len()];
        for (amount, name) in amounts.iter_mut().zip(koordinator::RESOURCES) {
            *amount = positive(read(container, name, |quantity| match name {
                koordinator::MEMORY => card_memory(ceil_div(quantity.units(), 1 << 20)),
                _ => whole_number(quantity, LARGEST),
            })?);
        }
        let named = |cause: &str| format!("container {}: {cause}", container.name);
        let Some(share) = koordinator::share(amounts).map_err(|cause| named(&cause))? else {
            return Ok(());
        };
        if self.names_a_share() {
            let word = &profile.word;
            return Err(named(&format!(
                "ask for part of a card in Koordinator's resources or in {word}'s, not both"
            )));
        }
        if self.count.is_some_and(|count| count != share.count) {
            let cause = format!("its Koordinator resources come to {}", share.count);
            return Err(invalid(container, Some(&profile.resources.count), &cause));
        }
        let koordinator::Share { count, memory, percent, cores } = share;
        *self = Self {
            count: self.count,
            memory,
            percent,
            cores,
            form: RequestForm::Koordinator(count),
        };
        Ok(())
    }

    /// Whether it says how much of a card it wants.
    pub fn names_a_share(&self) -> bool {
        self.memory.is_some() || self.percent.is_some() || self.cores.is_some()
    }

    /// Whether it says nothing that an entire card would not satisfy exactly.
    pub fn is_whole(&self, profile: &Profile) -> bool {
        let all_memory = profile.sizes.as_ref().map(|sizes| sizes.whole);
        (self.memory.is_none() || self.memory == all_memory)
            && self.percent.is_none_or(|percent| percent == 100)
            && self.cores.is_none_or(|cores| cores >= profile.units.whole_cores)
            && !matches!(self.form, RequestForm::Slots(_) | RequestForm::Cores)
    }

    /// The request as admission would leave it, or why admission would refuse it. This is
    /// idempotent, so a request is the same whether or not the webhook has run.
    pub fn admitted(
        mut self,
        profile: &Profile,
        pod: &Meta,
        container: &Container,
    ) -> Result<Self, String> {
        let Profile { resources, units, defaults, admission, .. } = profile;
        self.check_positive(profile, container)?;
        if let RequestForm::Koordinator(count) = self.form {
            self.count = Some(count);
        } else if self.count.is_none() && self.names_a_share() && defaults.count > 0 {
            self.count = Some(defaults.count);
        }
        let Some(mut count) = positive(self.count) else { return Ok(self) };
        if admission.pairs && !count.is_multiple_of(2) {
            if count > 1 {
                let cause = "must be 1 or even, as these cards come in pairs";
                return Err(invalid(container, Some(&resources.count), cause));
            }
            count = *self.count.insert(2);
        }
        let entire =
            admission.several_cards == Several::Entire && (count > 1 || self.memory.is_none());
        if entire {
            self.memory = None;
        }
        if entire || (admission.several_cards == Several::AllCores && count > 1) {
            self.cores = Some(units.whole_cores);
        }
        if let Some(sizes) = &profile.sizes {
            self.round(profile, sizes, pod, container)?;
        }
        if defaults.whole_card_is_exclusive && self.is_whole(profile) {
            self.cores.get_or_insert(units.whole_cores);
        }
        if let Some(classes) = &profile.rules.tenant_classes {
            classes.check(pod, count)?;
        }
        Ok(self)
    }

    fn check_positive(&self, profile: &Profile, container: &Container) -> Result<(), String> {
        let (names, whole) = (&profile.resources, profile.units.whole_cores);
        for measure in &profile.admission.positive {
            let name = match measure {
                Measure::Count => Some(&*names.count),
                Measure::Memory => names.memory.as_deref(),
                Measure::Cores => names.cores.as_deref(),
            };
            let text = name.and_then(|name| container.stated(name));
            if text.is_some_and(|text| Quantity::parse(text).is_ok_and(|own| own.millis == 0)) {
                return Err(invalid(container, name, "must be more than 0"));
            }
            if *measure == Measure::Cores && self.cores > Some(whole) {
                return Err(invalid(container, name, &format!("must be between 1 and {whole}")));
            }
        }
        Ok(())
    }

    fn round(
        &mut self,
        profile: &Profile,
        sizes: &Sizes,
        pod: &Meta,
        container: &Container,
    ) -> Result<(), String> {
        let (names, unit) = (&profile.resources, profile.units.mebibytes());
        let refuse = |cause: String| Err(invalid(container, names.memory.as_deref(), &cause));
        let asked = self.memory.unwrap_or(sizes.whole);
        if sizes.soft_mode_of(pod).is_some() {
            self.memory = Some(asked);
            return Ok(());
        }
        if let (Some(mode), Some(1..)) = (&sizes.soft_mode, self.cores) {
            let cause =
                format!("cores need the annotation `{}: {}`", mode.pod_annotation, mode.name);
            return Err(invalid(container, names.cores.as_deref(), &cause));
        }
        let rounded = sizes.round(asked);
        if let Some(most) = sizes.most.filter(|most| asked > *most) {
            return refuse(format!("a card has {} MiB", Figure::from(most)));
        }
        if sizes.exact && rounded != asked {
            let all = sizes.templates.iter().map(|size| size.memory).chain([sizes.whole]);
            let all: Vec<String> = all.map(|memory| (memory / unit).to_string()).collect();
            return refuse(format!("must be one of {}", all.join(", ")));
        }
        let fewest = if profile.admission.pairs { 2 } else { 1 };
        let refuses_parts = profile.admission.several_cards == Several::RefuseParts;
        if refuses_parts && self.count > Some(fewest) && rounded != sizes.whole {
            return refuse("several cards can only be had entire: leave it out".to_owned());
        }
        if self.memory.is_some() || !sizes.cores_follow_memory {
            self.memory = Some(rounded);
        }
        Ok(())
    }

    /// The request, with the profile's defaults. `None` if it asks for no card.
    pub fn request(&self, profile: &Profile) -> Option<Request> {
        let (count, defaults) = (positive(self.count)?, &profile.defaults);
        let default = Some(defaults.memory).filter(|memory| *memory > 0 || defaults.no_memory);
        let memory = self.memory.map(Memory::Mib).or(self.percent.map(Memory::Percent));
        let mut memory = memory.or(default.map(Memory::Mib)).unwrap_or(Memory::Percent(100));
        let mut cores = self.cores.unwrap_or(defaults.cores);
        if let Some(sizes) = profile.sizes.as_ref().filter(|sizes| sizes.cores_follow_memory) {
            let rounded = sizes.round(memory.on(sizes.whole));
            let share = u64::from(rounded) * u64::from(profile.units.whole_cores);
            (memory, cores) = (Memory::Mib(rounded), share.checked_div(sizes.whole.into())? as u32);
        }
        let (slots, counted) = match self.form {
            RequestForm::Cards | RequestForm::Koordinator(_) => (0, count),
            RequestForm::Slots(slots) => (slots, slots),
            RequestForm::Cores => (0, 0),
        };
        Some(Request { count, memory, cores, slots, counted })
    }
}

fn positive(amount: Option<u32>) -> Option<u32> {
    amount.filter(|amount| *amount > 0)
}

fn read(
    container: &Container,
    name: &str,
    convert: impl Fn(Quantity) -> Result<u32, String>,
) -> Result<Option<u32>, String> {
    let Some(text) = container.stated(name) else { return Ok(None) };
    let amount = Quantity::parse(text).map_err(|error| error.to_string()).and_then(convert);
    amount.map(Some).map_err(|cause| invalid(container, Some(name), &cause))
}

/// The message is worded like HAMi's, which users' scripts may already match.
fn invalid(container: &Container, name: Option<&str>, cause: &str) -> String {
    let name = name.unwrap_or_default();
    let text = container.stated(name).unwrap_or_default();
    format!("invalid {name} value {text} in container {}: {cause}", container.name)
}

fn whole_number(quantity: Quantity, most: Amount) -> Result<u32, String> {
    if quantity.millis % 1000 != 0 || quantity.units() > most {
        return Err(format!("must be an integer between 0 and {}", Figure(most)));
    }
    Ok(quantity.units() as u32)
}

/// MiB, from a number of the profile's units or from bytes with a unit such as `Gi`.
pub fn mebibytes(profile: &Profile, quantity: Quantity) -> Amount {
    if quantity.has_unit && quantity.units() >= SMALLEST_IN_BYTES {
        ceil_div(quantity.units(), 1 << 20)
    } else {
        ceil_div(quantity.millis * Amount::from(profile.units.mebibytes()), 1000)
    }
}

fn card_memory(mebibytes: Amount) -> Result<u32, String> {
    if mebibytes > LARGEST {
        let figure = Figure(mebibytes);
        return Err(format!(
            "that means {figure} MiB, which no card has; for bytes, use a unit such as Gi"
        ));
    }
    Ok(mebibytes as u32)
}
