//! Why cards are out of service. Each has a file, so that a restart of the agent forgets nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tracing::{info, warn};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Fault {
    pub reason: String,
    /// The card may well answer again, and is still not fit for use until it has been reset.
    pub needs_reset: bool,
}

impl From<String> for Fault {
    fn from(reason: String) -> Self {
        Self { reason, needs_reset: false }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    version: u32,
    /// A reboot resets every card, so a fault of an earlier boot is over.
    boot_id: String,
    #[serde(flatten)]
    fault: Fault,
}

struct Entry {
    fault: Fault,
    recheck_at: Instant,
    is_stored: bool,
}

pub(super) struct Faults {
    folder: PathBuf,
    boot_id: String,
    recheck_after: Duration,
    by_card: BTreeMap<String, Entry>,
}

impl Faults {
    /// Reads what earlier agents have left in the `state` folder.
    pub fn load(state: &Path, recheck_after: Duration) -> Self {
        let boot_id = fs::read_to_string(BOOT_ID).unwrap_or_default().trim().to_owned();
        let folder = state.join("faults");
        let read = |file: fs::DirEntry| {
            let stored: Stored = serde_json::from_slice(&fs::read(file.path()).ok()?).ok()?;
            let recheck_at = Instant::now() + recheck_after;
            let entry = Entry { fault: stored.fault, recheck_at, is_stored: true };
            file.file_name().into_string().ok().zip((stored.boot_id == boot_id).then_some(entry))
        };
        let by_card =
            fs::read_dir(&folder).into_iter().flatten().flatten().filter_map(read).collect();
        Self { folder, boot_id, recheck_after, by_card }
    }

    pub fn of(&self, card: &str) -> Option<&Fault> {
        self.by_card.get(card).map(|entry| &entry.fault)
    }

    /// Takes the card out, or keeps it out for longer. The first reason stands, as later errors are
    /// usually only its consequences.
    pub fn add(&mut self, card: &str, fault: Fault) {
        let recheck_at = Instant::now() + self.recheck_after;
        match self.by_card.get_mut(card) {
            Some(known) if known.fault.needs_reset || !fault.needs_reset => {
                known.recheck_at = recheck_at
            }
            _ => {
                warn!("card {card} is out of service: {}", fault.reason);
                self.replace(card, fault);
            }
        }
    }

    /// Notes that the driver itself asks for a reset. It will then also show when that has been done.
    pub fn leave_reset_to_driver(&mut self, card: &str) {
        if let Some(fault) = self.of(card).filter(|fault| fault.needs_reset) {
            self.replace(card, fault.reason.clone().into());
        }
    }

    /// Whether the card waits for a reset that only an administrator can vouch for, by removing its file.
    pub fn awaits_reset(&self, card: &str) -> bool {
        self.by_card.get(card).is_some_and(|entry| {
            entry.fault.needs_reset && (!entry.is_stored || self.folder.join(card).exists())
        })
    }

    pub fn is_due(&self, card: &str) -> bool {
        self.by_card.get(card).is_some_and(|entry| entry.recheck_at <= Instant::now())
    }

    pub fn clear(&mut self, card: &str) {
        if self.by_card.remove(card).is_some() {
            info!("card {card} is back in service");
            // A file that stays only keeps the card out until its next recheck.
            let _ = fs::remove_file(self.folder.join(card));
        }
    }

    fn replace(&mut self, card: &str, fault: Fault) {
        let stored = self.store(card, &fault);
        let stored =
            stored.inspect_err(|error| warn!("cannot store the fault of card {card}: {error}"));
        let recheck_at = Instant::now() + self.recheck_after;
        self.by_card
            .insert(card.to_owned(), Entry { fault, recheck_at, is_stored: stored.is_ok() });
    }

    fn store(&self, card: &str, fault: &Fault) -> io::Result<()> {
        let stored = Stored { version: 1, boot_id: self.boot_id.clone(), fault: fault.clone() };
        fs::create_dir_all(&self.folder)?;
        crate::files::replace(&self.folder.join(card), &serde_json::to_vec(&stored)?)
    }
}
