//! A background thread that updates this process's usage once a second, for the container's other
//! processes and for the agent. It is needed because pools shrink, code is loaded and kernels end
//! without any call that the limiter sees.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::driver::nvml;
use crate::session;
use crate::sys::{self, MILLISECOND, Mutex, SECOND};

#[derive(Default)]
pub struct Refresher {
    started: AtomicBool,
    /// Whether the thread must stop. The lock is held during each refresh.
    stopped: Mutex<bool>,
}

impl Refresher {
    /// Call this once there is a context, so that our exit handler runs before the driver's own.
    pub fn start(&self) {
        if !self.started.swap(true, Ordering::Relaxed) {
            sys::at_exit(stop);
            sys::spawn(refresh_until_stopped);
        }
    }
}

extern "C" fn refresh_until_stopped(_: *mut c_void) -> *mut c_void {
    while let Some(session) = session::existing() {
        sys::sleep(SECOND);
        let stopped = session.refresher.stopped.lock();
        if *stopped {
            break;
        }
        for card in session.cards() {
            let launched =
                card.throttle.try_lock().is_none_or(|mut throttle| throttle.refresh_usage());
            // The card is not queried while one of its contexts is being created or destroyed.
            if let Some(_contexts) = card.contexts.try_lock() {
                card.account.refresh_usage(launched);
            }
        }
    }
    ptr::null_mut()
}

/// Stops the thread before the driver shuts down, and charges the last kernels.
extern "C" fn stop() {
    nvml::stop_listing_processes();
    let Some(session) = session::existing() else { return };
    // A refresh that is stuck in the driver must not keep the process from exiting.
    for _ in 0..1000 {
        if let Some(mut stopped) = session.refresher.stopped.try_lock() {
            *stopped = true;
            for mut throttle in session.cards().filter_map(|card| card.throttle.try_lock()) {
                throttle.refresh_usage();
            }
            return;
        }
        sys::sleep(MILLISECOND);
    }
}
