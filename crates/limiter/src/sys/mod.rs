//! The little that we need of glibc, behind safe functions.

#![expect(unsafe_code, reason = "calls into glibc")]

mod file;
pub mod glibc;
#[cfg(panic = "abort")]
mod runtime;
mod sync;

use alloc::format;
use alloc::string::String;
use core::ffi::{CStr, c_void};
use core::{fmt, mem, ptr};

pub use file::{File, Lock};
pub use sync::{Mutex, Once};

/// An instant on the machine's monotonic clock, or a span of it.
pub type Nanos = u64;
pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;

pub fn now() -> Nanos {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is ours to write.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as Nanos * SECOND + time.tv_nsec as Nanos
}

/// Sleeps that long, or until a signal arrives.
pub fn sleep(span: Nanos) {
    let time = libc::timespec { tv_sec: (span / SECOND) as _, tv_nsec: (span % SECOND) as _ };
    // SAFETY: the remainder may be null.
    unsafe { libc::nanosleep(&time, ptr::null_mut()) };
}

pub fn process_id() -> u32 {
    // SAFETY: no preconditions.
    unsafe { libc::getpid() }.cast_unsigned()
}

/// A number that no other process of the machine is likely to get, and never zero.
pub fn unique_number() -> u64 {
    (now() << 16 ^ u64::from(process_id())) | 1 << 63
}

pub fn variable(name: &str) -> Option<String> {
    let name = format!("{name}\0");
    // SAFETY: the name ends in a NUL, and so does a value.
    unsafe { text(libc::getenv(name.as_ptr().cast())) }
}

/// The folder that this library was loaded from.
pub fn own_folder() -> Option<String> {
    // SAFETY: zeroes are a valid `Dl_info`, and its file name is then null or a string.
    let path = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        glibc::dladdr(own_folder as *const c_void, &mut info);
        text(info.dli_fname)?
    };
    Some(path.rsplit_once('/').map_or(".", |(folder, _)| folder).into())
}

/// Writes one line to standard error.
pub fn warn(message: fmt::Arguments<'_>) {
    let line = format!("stowage-limiter: {message}\n");
    // SAFETY: the pointer and the length are those of `line`.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}

pub fn in_forked_children(handler: unsafe extern "C" fn()) {
    // SAFETY: the library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn(run: extern "C" fn(*mut c_void) -> *mut c_void) {
    // SAFETY: zeroes are valid for these types, and every pointer is to a local or may be null.
    unsafe {
        let (mut all, mut before, mut thread) = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &all, &mut before);
        glibc::pthread_create(&mut thread, ptr::null(), run, ptr::null_mut());
        libc::sigprocmask(libc::SIG_SETMASK, &before, ptr::null_mut());
    }
}

/// An `errno`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OsError(i32);

impl OsError {
    pub const NOT_FOUND: Self = Self(libc::ENOENT);

    fn last() -> Self {
        // SAFETY: every thread has an `errno`.
        Self(unsafe { *libc::__errno_location() })
    }
}

impl fmt::Display for OsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: `strerror` returns a string for any number.
        f.write_str(&unsafe { text(libc::strerror(self.0)) }.unwrap_or_default())
    }
}

/// # Safety
/// The pointer must be null or lead to a C string.
unsafe fn text(string: *const libc::c_char) -> Option<String> {
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned())
}
