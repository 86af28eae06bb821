//! Streams, events and the time that kernels take.
//!
//! A process's streams run side by side. Processes do not: a kernel waits for all that others have
//! queued before it, and the events around it show that wait as if it were its own.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, ThreadId};

use crate::driver::{Driver, device_of};
use crate::{CAPTURE_UNSUPPORTED, INVALID_HANDLE, NOT_READY, Outcome, now};

pub const PER_THREAD: u64 = 2;
const GLOBAL_MODE: i32 = 0;
const RELAXED_MODE: i32 = 2;

thread_local! {
    pub static CAPTURE_MODE: Cell<i32> = const { Cell::new(GLOBAL_MODE) };
}

#[derive(Default)]
pub struct Stream {
    pub context: u64,
    /// When its work ends.
    pub tail: u64,
    pub capture: Option<Capture>,
}

pub struct Capture {
    pub graph: u64,
    pub thread: ThreadId,
    pub spoiled: bool,
}

pub struct Event {
    pub context: u64,
    pub at: Option<u64>,
}

pub struct Kernel {
    /// The time of as many blocks as the card has multiprocessors.
    pub wave: u64,
    /// Taken from the card at the first launch.
    pub unloaded_bytes: u64,
}

/// One process's work on one card.
#[derive(Default)]
pub struct Timeline {
    /// What this process last made the card's `free_at`.
    left_at: u64,
    /// When the work of other processes ends.
    others_end: u64,
    spans: Vec<(u64, u64)>,
}

impl Timeline {
    /// For how long the card ran this process's kernels between two instants.
    pub fn busy(&mut self, from: u64, to: u64) -> u64 {
        self.spans.sort_unstable();
        let (mut counted_to, mut busy) = (from, 0);
        for &(start, end) in &self.spans {
            busy += end.min(to).saturating_sub(start.max(counted_to));
            counted_to = counted_to.max(end);
        }
        busy
    }
}

impl Driver {
    pub fn stream(&mut self, handle: u64) -> Outcome<&mut Stream> {
        if handle > PER_THREAD {
            return Ok(self
                .streams
                .get_mut(&handle)
                .expect("a stream that has not been destroyed"));
        }
        let context = self.active_context()?;
        // SAFETY: no preconditions.
        let thread = if handle == PER_THREAD { unsafe { libc::pthread_self() } } else { 0 };
        let key = context.rotate_left(24) ^ thread as u64 ^ 1;
        Ok(self.streams.entry(key).or_insert_with(|| Stream { context, ..Stream::default() }))
    }

    pub fn kernel_time(&mut self, function: u64, blocks: u64, stream: u64) -> Outcome<u64> {
        let device = device_of(self.stream(stream)?.context);
        let (card, kernel) = (self.devices[device].card, self.kernels.get_mut(&function));
        let kernel = kernel.ok_or(INVALID_HANDLE)?;
        if kernel.unloaded_bytes > 0 {
            card.take(std::mem::take(&mut kernel.unloaded_bytes))?;
        }
        Ok(blocks.div_ceil(card.multiprocessors) * kernel.wave)
    }

    pub fn run(&mut self, stream: u64, time: u64) -> Outcome {
        let Stream { context, tail, .. } = *self.stream(stream)?;
        let device = &mut self.devices[device_of(context)];
        let (timeline, mut end) = (&mut device.timeline, 0);
        let before = device.card.shared.free_at.update(SeqCst, SeqCst, |free_at| {
            if free_at != timeline.left_at {
                timeline.others_end = free_at;
            }
            end = now().max(tail).max(timeline.others_end) + time;
            free_at.max(end)
        });
        timeline.left_at = before.max(end);
        if time > 0 {
            timeline.spans.push((end - time, end));
        }
        self.stream(stream)?.tail = end;
        Ok(())
    }

    pub fn event(&mut self, handle: u64) -> &mut Event {
        self.events.get_mut(&handle).expect("an event whose context has not been destroyed")
    }

    pub fn record(&mut self, event: u64, stream: u64) -> Outcome {
        let context = self.event(event).context;
        let stream = self.stream(stream)?;
        if stream.context != context {
            return Err(INVALID_HANDLE);
        }
        assert!(stream.capture.is_none(), "an event that the program did not ask for was captured");
        let at = stream.tail.max(now());
        self.event(event).at = Some(at);
        Ok(())
    }

    /// When an event happened, if it has.
    pub fn finished(&mut self, event: u64) -> Outcome<u64> {
        self.forbid_during_capture()?;
        Some(self.event(event).at.ok_or(INVALID_HANDLE)?).filter(|&at| at <= now()).ok_or(NOT_READY)
    }

    /// When the context's work ends. Pools give back what they need not keep.
    pub fn synchronize(&mut self) -> Outcome<u64> {
        self.forbid_during_capture()?;
        let context = self.active_context()?;
        let pools: Vec<_> = self.pools.iter().map(|(it, pool)| (*it, pool.threshold)).collect();
        pools.into_iter().for_each(|(pool, threshold)| self.trim_pool(pool, threshold));
        let streams = self.streams.values().filter(|stream| stream.context == context);
        Ok(streams.map(|stream| stream.tail).max().unwrap_or(0))
    }

    /// Invalidates every stream capture that this thread's capture mode does not exempt.
    pub fn forbid_during_capture(&mut self) -> Outcome {
        let (mode, mut outcome) = (CAPTURE_MODE.get(), Ok(()));
        for capture in self.streams.values_mut().filter_map(|stream| stream.capture.as_mut()) {
            if mode == GLOBAL_MODE
                || (mode != RELAXED_MODE && capture.thread == thread::current().id())
            {
                (capture.spoiled, outcome) = (true, Err(CAPTURE_UNSUPPORTED));
            }
        }
        outcome
    }
}
