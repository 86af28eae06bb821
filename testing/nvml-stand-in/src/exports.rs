//! The functions of `nvml.h` that the agent and HAMi's device plugin call. A card's handle is its index plus one.

// Exporting a C symbol is unsafe. Callers pass valid pointers, as NVML demands.
#![allow(unsafe_code, non_snake_case)]

use std::ffi::{CStr, c_char};

use crate::{FOLDER_VARIABLE, Machine, bus};

const SUCCESS: u32 = 0;
const INVALID_ARGUMENT: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const NO_PERMISSION: u32 = 4;
const TIMEOUT: u32 = 10;
const GPU_IS_LOST: u32 = 15;
const RECOVERY_ACTION: u32 = 230;
const UNSIGNED_INT: u32 = 1;
const XID_EVENT: u64 = 8;
const ONE_SWITCH: u32 = 10;
const ACROSS_NUMA_NODES: u32 = 50;

/// Follows one card's Xids from the moment that the card is registered.
#[derive(Default)]
struct EventSet {
    handle: usize,
    next_xid: usize,
}

#[repr(C)]
struct PciInfo {
    legacy_id: [u8; 16],
    domain: u32,
    bus: u32,
    device: u32,
    ids: [u32; 2],
    id: [u8; 32],
}

#[repr(C)]
struct Memory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
struct Event {
    device: usize,
    kind: u64,
    xid: u64,
}

#[repr(C)]
struct FieldValue {
    id: u32,
    scope: u32,
    times: [i64; 2],
    kind: u32,
    status: u32,
    value: u64,
}

fn machine() -> Machine {
    Machine(std::env::var_os(FOLDER_VARIABLE).unwrap_or_default().into())
}

fn fact(handle: usize, name: &str, position: usize) -> Option<u64> {
    machine().get(handle - 1, name).get(position).copied()
}

fn answer<T>(handle: usize, out: &mut T, value: Option<T>) -> u32 {
    while fact(handle, "hung", 0) == Some(1) {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    match value {
        _ if fact(handle, "lost", 0) == Some(1) => GPU_IS_LOST,
        None => INVALID_ARGUMENT,
        Some(value) => {
            *out = value;
            SUCCESS
        }
    }
}

fn c_text<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|position| text.as_bytes().get(position).copied().unwrap_or(0))
}

fn pci_info(card: usize) -> PciInfo {
    let id = c_text(&format!("00000000:{:02X}:00.0", bus(card)));
    PciInfo { legacy_id: [0; 16], domain: 0, bus: bus(card), device: 0, ids: [0; 2], id }
}

macro_rules! export {
    ($(fn $name:ident($($parameter:tt)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($parameter)*) -> u32 $body
    )*};
}

export! {
    fn nvmlInit_v2() {
        SUCCESS
    }

    fn nvmlShutdown() {
        SUCCESS
    }

    fn nvmlDeviceGetCount_v2(count: &mut u32) {
        *count = (1..).take_while(|handle| fact(*handle, "memory", 0).is_some()).count() as u32;
        SUCCESS
    }

    fn nvmlDeviceGetHandleByIndex_v2(index: u32, handle: &mut usize) {
        answer(index as usize + 1, handle, Some(index as usize + 1))
    }

    fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, handle: &mut usize) {
        // SAFETY: the caller passes text that ends in a zero.
        let uuid = unsafe { CStr::from_ptr(uuid) }.to_string_lossy();
        let index = uuid.strip_prefix("GPU-").and_then(|index| index.parse().ok());
        index.map_or(INVALID_ARGUMENT, |index| nvmlDeviceGetHandleByIndex_v2(index, handle))
    }

    fn nvmlDeviceGetUUID(handle: usize, uuid: &mut [u8; 64], _size: u32) {
        answer(handle, uuid, Some(c_text(&format!("GPU-{}", handle - 1))))
    }

    fn nvmlDeviceGetName(handle: usize, name: &mut [u8; 64], _size: u32) {
        answer(handle, name, Some(c_text("Tesla T4")))
    }

    fn nvmlDeviceGetPciInfo_v3(handle: usize, info: &mut PciInfo) {
        answer(handle, info, Some(pci_info(handle - 1)))
    }

    fn nvmlDeviceGetMemoryInfo_v2(handle: usize, memory: &mut Memory) {
        let (version, used) = (memory.version, fact(handle, "load", 0).unwrap_or(0));
        let reserved = fact(handle, "memory", 1).unwrap_or(0);
        let of = |total: u64| Memory { version, total, reserved, free: total - reserved - used, used };
        match fact(handle, "memory", 0) {
            _ if fact(handle, "mig", 0) == Some(1) => NO_PERMISSION,
            Some(0) => NOT_SUPPORTED,
            total => answer(handle, memory, total.map(of)),
        }
    }

    fn nvmlDeviceGetMemoryInfo(handle: usize, total_free_used: &mut [u64; 3]) {
        answer(handle, total_free_used, fact(handle, "memory", 0).map(|total| [total, total, 0]))
    }

    fn nvmlDeviceGetIndex(handle: usize, index: &mut u32) {
        answer(handle, index, Some(handle as u32 - 1))
    }

    fn nvmlDeviceGetCudaComputeCapability(handle: usize, major: &mut i32, minor: &mut i32) {
        *minor = 5;
        answer(handle, major, Some(7))
    }

    fn nvmlDeviceGetSupportedEventTypes(handle: usize, kinds: &mut u64) {
        answer(handle, kinds, Some(XID_EVENT))
    }

    fn nvmlDeviceGetMinorNumber(handle: usize, minor: &mut u32) {
        answer(handle, minor, Some(handle as u32 - 1))
    }

    fn nvmlDeviceGetFieldValues(handle: usize, _count: i32, field: &mut FieldValue) {
        let action = fact(handle, "recovery", 0).filter(|_| field.id == RECOVERY_ACTION);
        (field.kind, field.status) = (UNSIGNED_INT, action.map_or(NOT_SUPPORTED, |_| SUCCESS));
        answer(handle, &mut field.value, action.or(Some(0)))
    }

    fn nvmlDeviceGetUtilizationRates(handle: usize, rates: &mut [u32; 2]) {
        let percent = fact(handle, "load", 1).unwrap_or(0) as u32;
        answer(handle, rates, Some([percent, percent / 2]))
    }

    fn nvmlDeviceGetMigMode(handle: usize, current: &mut u32, _pending: &mut u32) {
        answer(handle, current, Some(fact(handle, "mig", 0).unwrap_or(0) as u32))
    }

    fn nvmlDeviceGetTotalEccErrors(handle: usize, _kind: u32, _counter: u32, count: &mut u64) {
        answer(handle, count, Some(fact(handle, "errors", 0).unwrap_or(0)))
    }

    fn nvmlDeviceGetTopologyCommonAncestor(handle: usize, other: usize, level: &mut u32) {
        let are_neighbours = (handle - 1) / 2 == (other - 1) / 2;
        answer(handle, level, Some(if are_neighbours { ONE_SWITCH } else { ACROSS_NUMA_NODES }))
    }

    fn nvmlDeviceGetNvLinkState(handle: usize, link: u32, is_active: &mut u32) {
        answer(handle, is_active, fact(handle, "nvlinks", link as usize).map(|_| 1))
    }

    fn nvmlDeviceGetNvLinkRemotePciInfo_v2(handle: usize, link: u32, info: &mut PciInfo) {
        let far_end = fact(handle, "nvlinks", link as usize);
        answer(handle, info, far_end.map(|card| pci_info(card as usize)))
    }

    fn nvmlEventSetCreate(set: &mut *mut EventSet) {
        *set = Box::into_raw(Box::default());
        SUCCESS
    }

    fn nvmlEventSetFree(_set: Box<EventSet>) {
        SUCCESS
    }

    fn nvmlDeviceRegisterEvents(handle: usize, kinds: u64, set: &mut EventSet) {
        let next_xid = machine().get(handle - 1, "xids").len();
        answer(handle, set, (kinds == XID_EVENT).then_some(EventSet { handle, next_xid }))
    }

    fn nvmlEventSetWait_v2(set: &mut EventSet, event: &mut Event, milliseconds: u32) {
        let Some(xid) = fact(set.handle, "xids", set.next_xid) else {
            std::thread::sleep(std::time::Duration::from_millis(milliseconds.min(100).into()));
            return TIMEOUT;
        };
        set.next_xid += 1;
        *event = Event { device: set.handle, kind: XID_EVENT, xid };
        SUCCESS
    }
}
