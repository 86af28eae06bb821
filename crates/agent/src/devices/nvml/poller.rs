//! The thread that makes every call to NVML.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use tokio::sync::watch;
use tracing::{info, warn};

use super::describe::describe;
use super::faults::Faults;
use super::health::Monitor;
use super::watchdog::{self, Watchdog};
use super::{Cards, links};
use crate::devices::card::{DetectedCard, Utilization};

const POLL_EVERY: Duration = Duration::from_secs(1);
/// Reading a card's load costs more than asking for its events.
const POLLS_PER_READING: usize = 5;

pub(super) struct CardPoller {
    pub sysroot: PathBuf,
    pub recheck_after: Duration,
    /// Every card ever seen, by id. One that has fallen off the bus no longer reports its id.
    pub cards: BTreeMap<String, DetectedCard>,
    pub faults: Faults,
    pub watchdog: Watchdog,
    pub sender: watch::Sender<Cards>,
}

impl CardPoller {
    /// NVML is started afresh for each recheck, as handles do not outlive a card's reset. This returns
    /// only if NVML cannot be used, and a new container might get what this one lacks.
    pub fn run(mut self, library: &Path) {
        let (mut warning, driver_at_start) = (String::new(), driver_state(&self.sysroot));
        loop {
            let (nvml, _) =
                self.watchdog.time(|| Nvml::builder().lib_path(library.as_os_str()).init());
            let Err(error) = nvml.and_then(|nvml| self.watch(&nvml)) else { continue };
            let reason = format!("NVML cannot be used: {error}");
            let driver @ (is_loaded, _) = driver_state(&self.sysroot);
            if is_loaded && driver != driver_at_start {
                return;
            }
            if reason != warning && is_loaded {
                warn!(
                    "the node has NVIDIA's driver, but {reason}; run the agent in NVIDIA's runtime"
                );
            } else if reason != warning {
                info!("no NVIDIA card is in service, as {reason}");
            }
            self.take_out_all_but(&[], &reason);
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
            monitors.iter().for_each(|monitor| self.poll(monitor, poll % POLLS_PER_READING == 0));
            self.report();
            if (is_incomplete && started.elapsed() >= self.recheck_after)
                || self.cards.keys().any(|id| self.faults.is_due(id))
            {
                break;
            }
            // The sleep comes last, as events after the final poll are lost with their event sets.
            thread::sleep(POLL_EVERY);
        }
        Ok(())
    }

    fn poll(&mut self, monitor: &Monitor, takes_readings: bool) {
        let id = &monitor.id;
        let readings = || (monitor.utilization(), monitor.check_recovery_action());
        let ((faults, readings), has_hung) =
            self.watchdog.time(|| (monitor.new_faults(), takes_readings.then(readings)));
        faults.into_iter().for_each(|fault| self.faults.add(id, fault));
        if has_hung {
            self.faults.add(id, watchdog::reason().into());
        }
        let Some((utilization, recovery)) = readings else { return };
        match (utilization, self.cards.get_mut(id)) {
            (Ok(utilization), Some(card)) => card.utilization = utilization,
            (Ok(_), None) => {}
            (Err(reason), _) => self.faults.add(id, reason.into()),
        }
        if let Err(reason) = recovery {
            self.faults.leave_reset_to_driver(id);
            self.faults.add(id, reason.into());
        }
    }

    fn discover<'a>(&mut self, nvml: &'a Nvml, count: u32) -> Vec<Monitor<'a>> {
        let mut monitors = Vec::new();
        for index in 0..count {
            let (found, _) = self.watchdog.time(|| {
                let device = nvml.device_by_index(index)?;
                let card = describe(&device, index, &self.sysroot)?;
                Ok::<_, NvmlError>((Monitor::new(nvml, device, card.id.clone()), card))
            });
            match found {
                Ok((monitor, card)) => {
                    monitors.push(monitor);
                    self.cards.insert(card.id.clone(), card);
                }
                Err(error) => warn!("card {index} does not answer: {error}"),
            }
        }
        let (scores, _) = self.watchdog.time(|| links::scores(&monitors));
        for (monitor, links) in monitors.iter().zip(scores) {
            self.cards.entry(monitor.id.clone()).and_modify(|card| card.links = links);
            self.recheck(monitor);
        }
        self.take_out_all_but(&monitors, "it does not answer");
        monitors
    }

    fn recheck(&mut self, monitor: &Monitor) {
        let (id, fault) = (&monitor.id, self.faults.of(&monitor.id).cloned());
        if fault.is_some() && !self.faults.is_due(id) {
            return;
        }
        let check =
            || monitor.check(fault.is_some()).and_then(|()| monitor.check_recovery_action());
        match (self.watchdog.time(check), fault) {
            ((_, true), _) => self.faults.add(id, watchdog::reason().into()),
            ((Err(reason), _), _) => self.faults.add(id, reason.into()),
            (_, Some(fault)) if self.faults.awaits_reset(id) => self.faults.add(id, fault),
            _ => self.faults.clear(id),
        }
    }

    fn take_out_all_but(&mut self, answering: &[Monitor], reason: &str) {
        for id in self.cards.keys().filter(|id| answering.iter().all(|own| own.id != **id)) {
            self.faults.add(id, reason.to_owned().into());
        }
    }

    fn report(&self) {
        let with_fault = |card: &DetectedCard| match self.faults.of(&card.id) {
            Some(fault) => DetectedCard {
                fault: Some(fault.reason.clone()),
                utilization: Utilization::default(),
                ..card.clone()
            },
            None => card.clone(),
        };
        let mut cards: Vec<DetectedCard> = self.cards.values().map(with_fault).collect();
        cards.sort_by_key(|card| card.index);
        if self.sender.borrow().as_ref() != Some(&cards) {
            self.sender.send_replace(Some(cards));
        }
    }
}

/// Whether the kernel's module is loaded, and whether the GPU Operator has found its toolkit to work.
fn driver_state(sysroot: &Path) -> (bool, bool) {
    let exists = |path| sysroot.join(path).exists();
    (exists("sys/module/nvidia"), exists("run/nvidia/validations/toolkit-ready"))
}
