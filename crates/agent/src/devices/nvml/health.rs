//! Checks one card's health, from its Xid events and its readings.

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, EventSet, Nvml};
use tracing::{info, warn};

use crate::devices::card::Utilization;

/// Xids that a program causes, and that leave the card fit for others.
const APPLICATION_XIDS: [u64; 6] = [13, 31, 43, 45, 68, 109];
/// A program that faults without end must not keep us from the other cards.
const MAX_EVENTS_PER_POLL: usize = 1000;

pub(super) struct Monitor<'a> {
    pub id: String,
    pub device: Device<'a>,
    /// Each card has its own event set, as a failed card in an event may no longer report its id.
    events: Option<EventSet<'a>>,
}

impl<'a> Monitor<'a> {
    pub fn new(nvml: &'a Nvml, device: Device<'a>, id: String) -> Self {
        let events = nvml.create_event_set().and_then(|set| {
            device.register_events(EventTypes::CRITICAL_XID_ERROR, set).map_err(|it| it.error)
        });
        let events = events.inspect_err(|error| warn!("card {id} reports no Xids: {error}")).ok();
        Self { id, device, events }
    }

    /// The first fault among the events since the last call.
    pub fn new_fault(&self) -> Option<String> {
        let set = self.events.as_ref()?;
        let events = std::iter::from_fn(|| set.wait(0).ok()).take(MAX_EVENTS_PER_POLL);
        events.filter_map(|event| event.event_data).find_map(|xid| match xid {
            XidError::Value(xid) if APPLICATION_XIDS.contains(&xid) => {
                info!("a program on card {} has caused Xid {xid}", self.id);
                None
            }
            XidError::Value(48) => Some("Xid 48: a double-bit memory error".to_owned()),
            XidError::Value(79) => Some("Xid 79: it has fallen off the bus".to_owned()),
            XidError::Value(xid) => Some(format!("Xid {xid}")),
            XidError::Unknown => Some("an Xid without a number".to_owned()),
        })
    }

    /// Fails only if the card is lost or needs a reset.
    pub fn utilization(&self) -> Result<Utilization, String> {
        let memory = unless_broken(self.device.memory_info())?;
        let rates = unless_broken(self.device.utilization_rates())?;
        Ok(Utilization {
            memory_bytes: memory.map(|memory| memory.used),
            compute_percent: rates.as_ref().map(|rates| rates.gpu),
            memory_controller_percent: rates.map(|rates| rates.memory),
        })
    }

    /// Whether the card can be allocated. After a fault, any damaged memory needs a reset first.
    pub fn check(&self, has_faulted: bool) -> Result<(), String> {
        self.utilization()?;
        if self.device.mig_mode().is_ok_and(|mode| mode.current != 0) {
            return Err("it is in MIG mode, which needs HAMi's device plugin".to_owned());
        }
        match self.device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile) {
            Ok(errors @ 1..) if has_faulted => Err(format!("{errors} uncorrected memory errors")),
            _ => Ok(()),
        }
    }
}

/// Many cards lack many readings, which is no fault.
fn unless_broken<T>(reading: Result<T, NvmlError>) -> Result<Option<T>, String> {
    match reading {
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => Err(error.to_string()),
        reading => Ok(reading.ok()),
    }
}
