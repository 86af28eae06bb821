//! NVML's functions. A device's handle is its index plus one.

use std::ffi::{CStr, c_char};
use std::slice;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::MIB;
use crate::card::{CARDS, Card};

const UNINITIALIZED: i32 = 1;
const NOT_SUPPORTED: i32 = 3;
const NOT_FOUND: i32 = 6;
const INSUFFICIENT_SIZE: i32 = 7;
const ARGUMENT_VERSION_MISMATCH: i32 = 25;
/// What NVML counts and CUDA does not.
const RESERVED: u64 = 616 * MIB;

static STARTED: AtomicBool = AtomicBool::new(false);

fn with(device: usize, call: impl FnOnce(&Card) -> i32) -> i32 {
    if STARTED.load(Ordering::SeqCst) { call(&CARDS[device - 1]) } else { UNINITIALIZED }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> i32 {
    STARTED.store(true, Ordering::SeqCst);
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, device: &mut usize) -> i32 {
    *device = index as usize + 1;
    with(*device, |_| 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, device: &mut usize) -> i32 {
    // SAFETY: the caller passes a C string.
    let uuid = unsafe { CStr::from_ptr(uuid) }.to_string_lossy();
    let index = CARDS.iter().position(|card| card.uuid == uuid);
    index.map_or(NOT_FOUND, |index| nvmlDeviceGetHandleByIndex_v2(index as u32, device))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetIndex(device: usize, index: &mut u32) -> i32 {
    *index = device as u32 - 1;
    with(device, |_| 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUUID(device: usize, uuid: *mut u8, length: u32) -> i32 {
    // SAFETY: the caller's buffer is that long.
    let buffer = unsafe { slice::from_raw_parts_mut(uuid, length as usize) };
    with(device, |card| {
        let Some(room) = buffer.get_mut(..=card.uuid.len()) else { return INSUFFICIENT_SIZE };
        room.copy_from_slice(format!("{}\0", card.uuid).as_bytes());
        0
    })
}

/// Total, free and used.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo(device: usize, memory: &mut [u64; 3]) -> i32 {
    with(device, |card| {
        let used = card.used();
        *memory = [card.bytes + RESERVED, card.bytes - used, used + RESERVED];
        0
    })
}

/// Version, total, reserved, free and used.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(device: usize, memory: &mut [u64; 5]) -> i32 {
    if memory[0] as u32 != 2 << 24 | 40 {
        return ARGUMENT_VERSION_MISMATCH;
    }
    with(device, |card| {
        let used = card.used();
        *memory = [memory[0], card.bytes + RESERVED, RESERVED, card.bytes - used, used];
        0
    })
}

/// Each entry is an id, the bytes, and two instance ids.
#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetComputeRunningProcesses_v2(
    device: usize,
    count: &mut u32,
    list: *mut [u64; 3],
) -> i32 {
    with(device, |card| {
        if card.listing == 2 {
            return NOT_SUPPORTED;
        }
        let processes = card.processes();
        if std::mem::replace(count, processes.len() as u32) < *count {
            return INSUFFICIENT_SIZE;
        }
        for (place, (id, bytes)) in processes.into_iter().enumerate() {
            // SAFETY: the caller's list is long enough.
            unsafe { list.add(place).write([id + (card.listing << 24), bytes, u64::MAX]) };
        }
        0
    })
}
