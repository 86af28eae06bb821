//! NVIDIA cards, through a library that is loaded at run time. Its calls can block for seconds, so
//! they have a thread of their own.

mod health;
mod links;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use tokio::sync::watch;
use tracing::{info, warn};

use self::health::Monitor;
use super::card::{DetectedCard, Utilization};

const POLL_EVERY: Duration = Duration::from_secs(1);
/// Reading a card's load costs more than asking for its events.
const POLLS_PER_READING: usize = 5;

/// The cards; `None` until the first discovery has ended.
pub(super) fn start_polling(
    library: PathBuf,
    sysroot: PathBuf,
    recheck_after: Duration,
) -> io::Result<watch::Receiver<Option<Vec<DetectedCard>>>> {
    let (sender, receiver) = watch::channel(None);
    let (cards, rechecks) = Default::default();
    let poller = CardPoller { sysroot, recheck_after, cards, rechecks, sender };
    thread::Builder::new().name("nvml".into()).spawn(move || poller.run(&library))?;
    Ok(receiver)
}

struct CardPoller {
    sysroot: PathBuf,
    recheck_after: Duration,
    /// Every card ever seen, by id. One that has fallen off the bus no longer reports its id.
    cards: BTreeMap<String, DetectedCard>,
    /// When each unhealthy card may be checked again.
    rechecks: BTreeMap<String, Instant>,
    sender: watch::Sender<Option<Vec<DetectedCard>>>,
}

impl CardPoller {
    /// NVML is started afresh for each recheck, as handles do not outlive a card's reset.
    fn run(mut self, library: &Path) {
        let mut warning = String::new();
        loop {
            let nvml = Nvml::builder().lib_path(library.as_os_str()).init();
            let Err(error) = nvml.and_then(|nvml| self.watch(&nvml)) else { continue };
            let reason = format!("NVML cannot be used: {error}");
            if reason != warning {
                info!("no NVIDIA card is in service, as {reason}");
            }
            self.mark_unhealthy_except(&[], &reason);
            self.report();
            warning = reason;
            thread::sleep(self.recheck_after);
        }
    }

    /// Finds the cards, and polls them until it is time to discover them again.
    fn watch(&mut self, nvml: &Nvml) -> Result<(), NvmlError> {
        let (count, started) = (nvml.device_count()?, Instant::now());
        let monitors = self.discover(nvml, count);
        let is_incomplete = count == 0 || monitors.len() < count as usize;
        for poll in 0.. {
            for monitor in &monitors {
                let reading = (poll % POLLS_PER_READING == 0).then(|| monitor.utilization());
                if let (Some(Ok(utilization)), Some(card)) =
                    (&reading, self.cards.get_mut(&monitor.id))
                {
                    card.utilization = *utilization;
                }
                if let Some(fault) = monitor.new_fault().or(reading.and_then(Result::err)) {
                    self.mark_unhealthy(&monitor.id, fault);
                }
            }
            self.report();
            let next_discovery = is_incomplete.then_some(started + self.recheck_after);
            if self.rechecks.values().chain(&next_discovery).any(|due| *due <= Instant::now()) {
                break;
            }
            // The sleep comes last, as events after the final poll are lost with their event sets.
            thread::sleep(POLL_EVERY);
        }
        Ok(())
    }

    fn discover<'a>(&mut self, nvml: &'a Nvml, count: u32) -> Vec<Monitor<'a>> {
        let mut monitors = Vec::new();
        for index in 0..count {
            let described = nvml.device_by_index(index).and_then(|device| {
                describe(&device, index, &self.sysroot).map(|card| (device, card))
            });
            match described {
                Ok((device, card)) => {
                    monitors.push(Monitor::new(nvml, device, card.id.clone()));
                    let fault = self.cards.remove(&card.id).and_then(|former| former.fault);
                    self.cards.insert(card.id.clone(), DetectedCard { fault, ..card });
                }
                Err(error) => warn!("card {index} does not answer: {error}"),
            }
        }
        for (monitor, links) in monitors.iter().zip(links::scores(&monitors)) {
            self.cards.entry(monitor.id.clone()).and_modify(|card| card.links = links);
            self.recheck(monitor);
        }
        self.mark_unhealthy_except(&monitors, "it does not answer");
        monitors
    }

    fn recheck(&mut self, monitor: &Monitor) {
        let (id, due) = (&monitor.id, self.rechecks.get(&monitor.id).copied());
        if due.is_some_and(|due| Instant::now() < due) {
            return;
        }
        if let Err(fault) = monitor.check(due.is_some()) {
            self.mark_unhealthy(id, fault);
        } else if self.rechecks.remove(id).is_some() {
            info!("card {id} is back in service");
            self.cards.entry(id.clone()).and_modify(|card| card.fault = None);
        }
    }

    fn mark_unhealthy_except(&mut self, answering: &[Monitor], reason: &str) {
        let is_silent = |id: &&String| answering.iter().all(|monitor| monitor.id != **id);
        for id in self.cards.keys().filter(is_silent).cloned().collect::<Vec<_>>() {
            self.rechecks.remove(&id);
            self.mark_unhealthy(&id, reason.to_owned());
        }
    }

    /// The first reason is kept, as later errors are usually only its consequences.
    fn mark_unhealthy(&mut self, id: &str, reason: String) {
        let Some(card) = self.cards.get_mut(id) else { return };
        if card.fault.is_none() {
            warn!("card {id} is out of service: {reason}");
            card.fault = Some(reason);
        }
        card.utilization = Utilization::default();
        self.rechecks.insert(id.to_owned(), Instant::now() + self.recheck_after);
    }

    fn report(&self) {
        let mut cards: Vec<DetectedCard> = self.cards.values().cloned().collect();
        cards.sort_by_key(|card| card.index);
        if self.sender.borrow().as_ref() != Some(&cards) {
            self.sender.send_replace(Some(cards));
        }
    }
}

fn describe(device: &Device, index: u32, sysroot: &Path) -> Result<DetectedCard, NvmlError> {
    let name = device.name()?;
    let bytes = match device.memory_info() {
        // Such a card uses the host's memory.
        Err(NvmlError::NotSupported) => 0,
        memory => memory?.total,
    };
    Ok(DetectedCard {
        id: device.uuid()?,
        index,
        model: if name.starts_with("NVIDIA") { name } else { format!("NVIDIA-{name}") },
        memory: (bytes >> 20).try_into().unwrap_or(u32::MAX),
        numa: numa_node(device, sysroot),
        ..DetectedCard::default()
    })
}

fn numa_node(device: &Device, sysroot: &Path) -> Option<u32> {
    let pci = device.pci_info().ok()?;
    let address = format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device);
    let file = sysroot.join("sys/bus/pci/devices").join(address).join("numa_node");
    // The kernel writes -1 for unknown.
    fs::read_to_string(file).ok()?.trim().parse().ok()
}
