//! A stand-in for `libcuda.so.1` and `libnvidia-ml.so.1`: one library under both names.
//!
//! It runs nothing. It counts memory, and works out when each kernel would start and end. Where the
//! real driver may crash or spoil a capture, this one always does. The cards are listed in a file
//! `cards` beside it, and all processes that load it from there share them.

#![expect(unsafe_code, reason = "a library with a C interface")]

mod card;
mod cuda;
mod driver;
mod graphs;
mod memory;
mod nvml;
mod streams;

const MIB: u64 = 1 << 20;

/// A call's result, with the error numbers of `cuda.h`.
type Outcome<T = ()> = Result<T, i32>;

const INVALID_VALUE: i32 = 1;
const OUT_OF_MEMORY: i32 = 2;
const NOT_INITIALIZED: i32 = 3;
const INVALID_DEVICE: i32 = 101;
const INVALID_CONTEXT: i32 = 201;
const INVALID_HANDLE: i32 = 400;
const NOT_READY: i32 = 600;
const CAPTURE_UNSUPPORTED: i32 = 900;
const CAPTURE_INVALIDATED: i32 = 901;

/// Nanoseconds on the clock that all processes share.
fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is ours to write.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
