//! The limiter's own calls to NVML, which may be missing in a container.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering};

use super::types::{NvmlDevice, Process};
use super::{NVML, Status, fetch, imports};

imports! { NVML:
    fn nvmlInit_v2();
    fn nvmlDeviceGetHandleByUUID(uuid: *const u8, device: &mut NvmlDevice);
    fn nvmlDeviceGetIndex(device: NvmlDevice, index: &mut u32);
    fn nvmlDeviceGetUUID(device: NvmlDevice, uuid: *mut u8, length: u32);
    fn nvmlDeviceGetComputeRunningProcesses_v2(device: NvmlDevice, count: &mut u32, list: *mut Process);
}

static RETIRED: AtomicBool = AtomicBool::new(false);

/// Stops listing processes. The CUDA runtime releases its contexts as the process ends, when
/// NVML's destructors may have run.
pub fn stop_listing_processes() {
    RETIRED.store(true, Ordering::Relaxed);
}

/// Loads and starts NVML, which counts its users, and finds a card.
pub fn open(uuid: &str) -> Option<NvmlDevice> {
    NVML.open(0)?;
    nvmlInit_v2().ok()?;
    let uuid = format!("{uuid}\0");
    fetch(|device| nvmlDeviceGetHandleByUUID(uuid.as_ptr(), device)).ok()
}

pub fn index(device: NvmlDevice) -> Option<usize> {
    fetch(|index| nvmlDeviceGetIndex(device, index)).ok().map(|index| index as usize)
}

pub fn uuid(device: NvmlDevice) -> Option<String> {
    let mut buffer = [0; 96];
    nvmlDeviceGetUUID(device, buffer.as_mut_ptr(), buffer.len() as u32).ok()?;
    Some(CStr::from_bytes_until_nul(&buffer).ok()?.to_str().ok()?.into())
}

/// The processes that have a context on a card, if NVML knows what each holds.
pub fn processes(device: NvmlDevice) -> Option<Vec<Process>> {
    const NOT_AVAILABLE: u64 = u64::MAX;
    if RETIRED.load(Ordering::Relaxed) {
        return None;
    }
    for mut count in [64, 4096] {
        let mut list = vec![Process::default(); count as usize];
        match nvmlDeviceGetComputeRunningProcesses_v2(device, &mut count, list.as_mut_ptr()) {
            Err(Status::NVML_INSUFFICIENT_SIZE) => continue,
            outcome => outcome.ok()?,
        }
        list.truncate(count as usize);
        return list.iter().all(|process| process.bytes != NOT_AVAILABLE).then_some(list);
    }
    None
}
