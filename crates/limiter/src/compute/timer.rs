//! Measures launches in one context with pairs of events.
//!
//! Only the launching thread records an event, on the stream that it is launching on anyway. So we
//! never touch a stream that has been destroyed, is being captured or is another thread's own.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::estimates::{Measurement, Precharge};
use crate::driver::types::{Context, Event, Stream};
use crate::driver::{Outcome, Status, cuda};
use crate::sys::{self, Nanos};

/// While this many timed launches are unfinished, further launches are not timed.
const MAX_PENDING: usize = 1024;
/// How many separate spans are remembered, to find overlaps with.
const MAX_SPANS: usize = 256;

/// A launch that is being timed.
pub struct TimedLaunch {
    /// The id of the timer that owns the two events.
    pub timer: u64,
    pub precharge: Precharge,
    events: [Event; 2],
    stream: Stream,
    /// Known once both events are recorded around a launch that succeeded.
    on_host: Option<Nanos>,
}

impl TimedLaunch {
    pub fn around(&mut self, stream: Stream, launch: impl FnOnce() -> Outcome) -> Outcome {
        let ([begin, end], started) = (self.events, sys::now());
        let begun = cuda::cuEventRecord(begin, stream);
        launch()?;
        let recorded = begun.and_then(|()| cuda::cuEventRecord(end, stream));
        (self.stream, self.on_host) = (stream, recorded.ok().map(|()| sys::now() - started));
        Ok(())
    }
}

pub struct Timer {
    pub number: u64,
    pub context: Context,
    idle: Vec<Event>,
    pending: Vec<TimedLaunch>,
    /// A finished event and its time on the host's clock. CUDA reports only the time between two
    /// events, and in single precision.
    anchor: Option<(Event, Nanos)>,
    charged: Spans,
}

impl Timer {
    pub fn new(context: Context) -> Self {
        let (idle, pending, charged) = Default::default();
        Self { number: sys::unique_number(), context, idle, pending, anchor: None, charged }
    }

    /// Takes two events for timing a launch, or returns the precharge if that is not possible.
    pub fn take_events(&mut self, precharge: Precharge) -> Result<TimedLaunch, Precharge> {
        if self.pending.len() >= MAX_PENDING {
            return Err(precharge);
        }
        while self.idle.len() < 2 {
            match cuda::with_relaxed_capture(|| cuda::with_context(self.context, cuda::new_event))
                .flatten()
            {
                Ok(event) => self.idle.push(event),
                Err(_) => return Err(precharge),
            }
        }
        let events = [(); 2].map(|()| self.idle.pop().unwrap_or_default());
        Ok(TimedLaunch {
            timer: self.number,
            precharge,
            events,
            stream: Stream::DEFAULT,
            on_host: None,
        })
    }

    pub fn await_result(&mut self, timed_launch: TimedLaunch) {
        self.pending.push(timed_launch);
    }

    /// A lower bound on the time that the unfinished launches still need, since one may be about to
    /// end.
    pub fn queued(&self) -> Nanos {
        let costs = self.pending.iter().map(|timed_launch| timed_launch.precharge.cost);
        costs.clone().sum::<Nanos>() - costs.max().unwrap_or(0)
    }

    /// Reports the launches that have ended, without waiting for any.
    pub fn collect(&mut self, mut report: impl FnMut(Precharge, Option<Measurement>)) {
        if self.pending.is_empty() {
            return;
        }
        let _ = cuda::with_context(self.context, || {
            for timed_launch in cuda::with_relaxed_capture(|| self.take_ended()) {
                let mut events = timed_launch.events.map(Some);
                let measured = cuda::with_relaxed_capture(|| self.measure(&timed_launch));
                if let Some((start, _)) = measured {
                    let anchor = self.anchor.replace((timed_launch.events[0], start));
                    events[0] = anchor.map(|(event, _)| event);
                }
                self.idle.extend(events.into_iter().flatten());
                report(timed_launch.precharge, measured.map(|(_, measurement)| measurement));
            }
        });
    }

    /// Destroys the events, which must happen before their context is destroyed.
    pub fn destroy(mut self, mut report: impl FnMut(Precharge, Option<Measurement>)) {
        self.collect(&mut report);
        self.idle.extend(self.anchor.map(|(event, _)| event));
        for timed_launch in self.pending {
            self.idle.extend(timed_launch.events);
            report(timed_launch.precharge, None);
        }
        for event in self.idle {
            let _ = cuda::with_relaxed_capture(|| cuda::cuEventDestroy_v2(event));
        }
    }

    fn take_ended(&mut self) -> Vec<TimedLaunch> {
        // A stream runs in order, so after one unfinished launch the later ones on that stream need
        // no query.
        let mut busy = Vec::new();
        let ended = |timed_launch: &mut TimedLaunch| {
            if timed_launch.on_host.is_none() || busy.contains(&timed_launch.stream) {
                return timed_launch.on_host.is_none();
            }
            let running = cuda::cuEventQuery(timed_launch.events[1]) == Err(Status::NOT_READY);
            // This handle means a different stream in each thread.
            if running && timed_launch.stream != Stream::PER_THREAD {
                busy.push(timed_launch.stream);
            }
            !running
        };
        self.pending.extract_if(.., ended).collect()
    }

    /// When the launch started, and what it took.
    fn measure(&mut self, timed_launch: &TimedLaunch) -> Option<(Nanos, Measurement)> {
        let ([begin, end], on_host) = (timed_launch.events, timed_launch.on_host?);
        let span = Nanos::try_from(cuda::elapsed(begin, end).ok()?).ok()?;
        let anchored = self.anchor.and_then(|(anchor, instant)| {
            instant.checked_add_signed(cuda::elapsed(anchor, begin).ok()?)
        });
        let start = anchored.unwrap_or_else(|| sys::now().saturating_sub(span));
        let end = start.saturating_add(span);
        Some((start, Measurement { span, alone: self.charged.add(start, end), end, on_host }))
    }
}

/// The latest intervals in which the card ran our work, sorted and without overlaps.
#[derive(Default)]
struct Spans(VecDeque<(Nanos, Nanos)>);

impl Spans {
    /// Adds an interval, and returns how much of it was not covered yet.
    fn add(&mut self, start: Nanos, end: Nanos) -> Nanos {
        let first = self.0.partition_point(|span| span.1 < start);
        let beyond = self.0.partition_point(|span| span.0 <= end).max(first);
        let (mut merged, mut known) = ((start, end), 0);
        for span in self.0.drain(first..beyond) {
            merged = (merged.0.min(span.0), merged.1.max(span.1));
            known += span.1 - span.0;
        }
        self.0.insert(first, merged);
        if self.0.len() > MAX_SPANS {
            self.0.pop_front();
        }
        merged.1 - merged.0 - known
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_in_which_streams_overlap_counts_once_in_whatever_order_it_is_seen() {
        let mut spans = Spans::default();
        let seen = [(10, 20), (40, 50), (15, 25), (12, 18), (0, 60), (70, 70)];
        assert_eq!(seen.map(|(start, end)| spans.add(start, end)), [10, 10, 5, 0, 35, 0]);
    }
}
