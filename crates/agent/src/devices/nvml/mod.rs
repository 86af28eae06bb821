//! NVIDIA cards, through a library that is loaded at run time. Its calls can block for seconds, so
//! they have a thread of their own.

mod describe;
mod faults;
mod health;
mod links;
mod poller;
mod watchdog;
mod xid;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;
use std::{io, thread};

use tokio::sync::watch;

use self::faults::Faults;
use self::poller::CardPoller;
use self::watchdog::Watchdog;
use super::card::DetectedCard;
use crate::Context;

/// `None` until the first discovery has ended.
type Cards = Option<Vec<DetectedCard>>;

pub(super) fn start_polling(
    context: &Context,
    library: PathBuf,
    recheck_after: Duration,
) -> io::Result<watch::Receiver<Cards>> {
    let ((sender, receiver), watchdog) = (watch::channel(None), Watchdog::default());
    tokio::spawn(watchdog.clone().run(sender.clone()));
    let poller = CardPoller {
        sysroot: context.paths.sysroot.clone(),
        recheck_after,
        cards: BTreeMap::new(),
        faults: Faults::load(&context.paths.state, recheck_after),
        watchdog,
        sender,
    };
    let needs_restart = context.needs_restart.clone();
    thread::Builder::new().name("nvml".into()).spawn(move || {
        poller.run(&library);
        needs_restart.notify_one();
    })?;
    Ok(receiver)
}
