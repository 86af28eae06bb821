//! The files through which the agent and the limiter communicate. In a container they are in one
//! folder.
//!
//! A container keeps the library that it started with while the agent is upgraded, so no format
//! here ever changes: a new one gets a new version number, and the agent goes on reading the old.

#![no_std]

extern crate alloc;

pub mod limits;
pub mod state;

use alloc::format;
use alloc::string::String;

/// The library's file name.
pub const LIBRARY: &str = "libstowage_limiter.so";
/// The name of the file that holds the [`limits`].
pub const LIMITS: &str = "limits";
/// The name of the file that holds the [`state`].
pub const STATE: &str = "state";
/// The most cards that one container can have.
pub const MAX_CARDS: usize = 16;

/// The name of the file through which a card's tenants take turns. It starts empty, and only the
/// library looks inside. The number is the version of its layout.
pub fn turn_file(card: &str) -> String {
    format!("turn-1-{card}")
}
