//! `libstowage_limiter.so`: holds a container to its slices of NVIDIA cards.
//!
//! ```text
//!   program ─▶ hooks ─▶ memory  ─▶ state file (this container's processes, and the agent)
//!                │  └─▶ compute ─▶ turn file  (every container on the card)
//!                └────▶ the driver
//! ```
//!
//! The library is loaded into every process of a container, so it has no constructor, does nothing
//! until CUDA or NVML is called, and needs only an old glibc. No lock that spans cards is held
//! while the driver runs: a call on one card may be waiting for a launch on another.

#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![no_std]
#![cfg_attr(not(test), deny(clippy::indexing_slicing, clippy::expect_used, clippy::panic))]

extern crate alloc;
// Cargo builds tests, and anything in the dev profile, to unwind, which only std can do. The
// library that ships is built to abort, and `sys::runtime` gives it the little that it needs.
#[cfg(panic = "unwind")]
extern crate std;

mod card;
mod compute;
mod driver;
mod hooks;
mod lookup;
mod memory;
mod refresher;
mod session;
mod settings;
mod state;
mod sys;
mod table;
