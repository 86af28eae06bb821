//! The library's state in one process, created at the first call to CUDA or NVML.

use alloc::string::String;

use stowage_limiter_files::MAX_CARDS;

use crate::card::Card;
use crate::driver::types::Device;
use crate::driver::{Outcome, Status, cuda, nvml};
use crate::memory::Allocations;
use crate::refresher::Refresher;
use crate::settings::Settings;
use crate::state::State;
use crate::sys::{self, Once};

/// More cards than any machine shows to one process.
const MAX_DEVICES: usize = 64;

static SESSION: Once<Result<Option<Session>, Broken>> = Once::new();

/// The limits cannot be read, and the reason has been printed.
pub struct Broken;

pub struct Session {
    settings: Settings,
    state: State,
    /// In the order of the limits.
    cards: [Once<Card>; MAX_CARDS],
    /// By CUDA's ordinal, which `CUDA_VISIBLE_DEVICES` makes each process's own.
    devices: [Once<Option<&'static Card>>; MAX_DEVICES],
    pub allocations: Allocations,
    pub refresher: Refresher,
}

/// The session, or nothing if the process has no limits.
pub fn current() -> Result<Option<&'static Session>, &'static Broken> {
    let session = SESSION.get_or_init(|| {
        sys::in_forked_children(forget);
        Session::open().map_err(|cause| {
            sys::warn(format_args!("{cause}. CUDA will not start."));
            Broken
        })
    });
    session.as_ref().map(Option::as_ref)
}

/// The session, if this process has made one.
pub fn existing() -> Option<&'static Session> {
    SESSION.get()?.as_ref().ok()?.as_ref()
}

/// A forked child has neither its parent's slot nor its threads, which may have held our locks.
extern "C" fn forget() {
    SESSION.forget();
}

impl Session {
    fn open() -> Result<Option<Self>, String> {
        let Some(settings) = Settings::load()? else { return Ok(None) };
        Ok(Some(Self {
            state: State::open(&settings.state_file)?,
            settings,
            cards: [const { Once::new() }; _],
            devices: [const { Once::new() }; _],
            allocations: Allocations::default(),
            refresher: Refresher::default(),
        }))
    }

    /// The card behind an ordinal. One that the container was not given is not permitted.
    pub fn card(&'static self, device: Device) -> Outcome<&'static Card> {
        let known = usize::try_from(device).ok().and_then(|ordinal| self.devices.get(ordinal));
        if let Some(card) = known.and_then(Once::get) {
            return card.ok_or(Status::NOT_PERMITTED);
        }
        let uuid = cuda::uuid(device)?;
        let index = || nvml::open(&uuid).and_then(nvml::index).or(Some(device as usize));
        let card = self.card_named(&uuid, index);
        known.and_then(|known| *known.get_or_init(|| card)).ok_or(Status::NOT_PERMITTED)
    }

    /// The card of this UUID, or of this index where the limits name no UUIDs.
    pub fn card_named(
        &'static self,
        uuid: &str,
        index: impl FnOnce() -> Option<usize>,
    ) -> Option<&'static Card> {
        let place = match &self.settings.cards {
            Some(cards) => cards.iter().position(|card| card.eq_ignore_ascii_case(uuid))?,
            None => index()?,
        };
        let limit = *self.settings.limits.get(place)?;
        let make = || Card::new(&self.state, &self.settings, place, uuid, limit);
        Some(self.cards.get(place)?.get_or_init(make))
    }

    /// The cards that this process has used.
    pub fn cards(&self) -> impl Iterator<Item = &'static Card> {
        self.cards.iter().filter_map(Once::get)
    }
}
