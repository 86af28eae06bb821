//! Checks one card's health, from its Xid events and its readings.

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::{Device, EventSet, Nvml};
use tracing::{info, warn};

use super::faults::Fault;
use super::xid;
use crate::devices::card::Utilization;

/// `NVML_FI_DEV_GET_GPU_RECOVERY_ACTION`, which drivers have from version 570.
const RECOVERY_ACTION: FieldId = FieldId(230);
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

    /// The faults among the events since the last call.
    pub fn new_faults(&self) -> Vec<Fault> {
        let events = std::iter::from_fn(|| self.events.as_ref()?.wait(0).ok());
        let fault = |xid| match xid {
            XidError::Value(xid) => xid::fault(xid).or_else(|| {
                info!("card {} stays in service after Xid {xid}", self.id);
                None
            }),
            XidError::Unknown => Some("an Xid without a number".to_owned().into()),
        };
        events.take(MAX_EVENTS_PER_POLL).filter_map(|event| fault(event.event_data?)).collect()
    }

    /// Fails if the driver asks for something to be done about the card.
    pub fn check_recovery_action(&self) -> Result<(), String> {
        let values = self.device.field_values_for(&[RECOVERY_ACTION]).unwrap_or_default();
        match values.into_iter().flatten().find_map(|sample| sample.value.ok()) {
            Some(SampleValue::U32(2)) => Err("the driver asks for a reboot of the node".to_owned()),
            Some(SampleValue::U32(1..)) => {
                Err("the driver asks for it to be drained or reset".to_owned())
            }
            _ => Ok(()),
        }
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
