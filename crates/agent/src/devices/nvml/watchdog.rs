//! Notices calls to NVML that do not return, as when a card's firmware hangs.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::Cards;

/// Starting NVML takes some seconds on a node of eight idle cards. A hung call takes 45 or more.
const LONGEST_CALL: Duration = Duration::from_secs(20);
const CHECK_EVERY: Duration = Duration::from_secs(2);

pub(super) fn reason() -> String {
    format!("NVML has not answered for {LONGEST_CALL:?}")
}

/// When the calls that are under way began. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Watchdog(watch::Sender<Option<Instant>>);

impl Watchdog {
    /// Returns the result of `calls`, and whether they have hung.
    pub fn time<T>(&self, calls: impl FnOnce() -> T) -> (T, bool) {
        let started = Instant::now();
        self.0.send_replace(Some(started));
        let result = calls();
        self.0.send_replace(None);
        (result, started.elapsed() > LONGEST_CALL)
    }

    /// Takes all cards out while a call hangs, as none of them is watched meanwhile. The poller's next
    /// report brings back those that work.
    pub async fn run(self, cards: watch::Sender<Cards>) {
        loop {
            sleep(CHECK_EVERY).await;
            if self.0.borrow().is_some_and(|started| started.elapsed() > LONGEST_CALL) {
                cards.send_if_modified(|cards| {
                    let in_service = cards.iter_mut().flatten().filter(|card| card.fault.is_none());
                    let taken_out = in_service.map(|card| card.fault = Some(reason())).count();
                    if taken_out > 0 {
                        warn!("every NVIDIA card is out of service: {}", reason());
                    }
                    taken_out > 0
                });
            }
        }
    }
}
