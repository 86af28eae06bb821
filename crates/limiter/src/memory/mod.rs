//! Enforces the memory limit. Whatever can be predicted is charged before the driver is called, and
//! the rest is found by comparing our counts with the driver's.

mod account;
pub mod arrays;
pub mod buffers;
mod caches;
pub mod contexts;
pub mod graphs;
pub mod mappings;
mod nvml_usage;
pub mod pools;
pub mod view;

pub use account::Account;

use crate::sys::Mutex;
use crate::table::Table;

const MIB: u64 = 1 << 20;

/// The process's allocations on all cards. They are in one place because a free names no card, and
/// may come from any context.
#[derive(Default)]
pub struct Allocations {
    buffers: Mutex<Table<buffers::Buffer>>,
    arrays: Mutex<Table<buffers::Buffer>>,
    mappings: Mutex<mappings::Mappings>,
    graphs: Mutex<graphs::Graphs>,
}

fn round_up(bytes: u64, unit: u64) -> u64 {
    bytes.checked_next_multiple_of(unit).unwrap_or(u64::MAX)
}
