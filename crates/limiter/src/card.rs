//! One card, as one process sees it.

use crate::compute::Throttle;
use crate::memory::Account;
use crate::memory::contexts::Contexts;
use crate::settings::{Limit, Settings};
use crate::state::State;
use crate::sys::Mutex;

pub struct Card {
    pub account: Account,
    pub contexts: Mutex<Contexts>,
    pub throttle: Mutex<Throttle>,
}

impl Card {
    /// `place` is the card's index in the limits, which is also its index in the state file.
    pub fn new(
        state: &'static State,
        settings: &'static Settings,
        place: usize,
        uuid: &str,
        limit: Limit,
    ) -> Self {
        Self {
            account: Account::new(state, place, uuid, limit.bytes),
            contexts: Mutex::default(),
            throttle: Mutex::new(Throttle::new(state, settings, place, uuid, limit.percent)),
        }
    }
}
