//! Estimates how long each kernel runs, from the launches that were timed.
//!
//! Timing a launch takes some microseconds, so a long kernel is always timed and a short one only
//! at random intervals. A timed launch then stands for those that were skipped since the last one.

use core::mem;

use crate::driver::types::{GraphExec, Opaque};
use crate::sys::{MICROSECOND, MILLISECOND, Nanos};
use crate::table::Table;

/// A kernel this long is timed at every launch.
const LONG: Nanos = 200 * MICROSECOND;
/// The same threshold when several streams are in use, because only timed launches can be seen to
/// overlap.
const LONG_AMONG_STREAMS: Nanos = 20 * MICROSECOND;
/// The average card time between two timed launches of a short kernel, and the largest average
/// number of launches between them.
const BETWEEN_SAMPLES: (Nanos, u64) = (800 * MICROSECOND, 128);
/// A kernel that is launched seldom is timed at least this often.
const STALE: Nanos = 250 * MILLISECOND;
/// How far one sample may overestimate the launches that it stands for. Other samples underestimate
/// theirs.
const MOST_OVERESTIMATE: Nanos = 10 * MILLISECOND;
const FIRST_DEPOSIT: Nanos = 50 * MICROSECOND;
const LARGEST_DEPOSIT: Nanos = 250 * MILLISECOND;
/// The table is cleared at this size, in case a program keeps generating kernels.
const MAX_KERNELS: usize = 1 << 15;

/// Identifies launches that are expected to take about equally long.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KernelKey(u64);

impl KernelKey {
    /// Grid sizes within a factor of two get the same key, so that a kernel with varying shapes is
    /// not always unknown.
    pub fn kernel(function: Opaque, grid: [u32; 3]) -> Self {
        let blocks = grid.into_iter().fold(1, |all: u64, side| all.saturating_mul(side.into()));
        Self(function ^ u64::from(blocks.leading_zeros()) << 57)
    }

    pub fn graph(graph: GraphExec) -> Self {
        Self(graph.0)
    }
}

/// Time that is charged to the container or, if negative, refunded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeCharge {
    pub used: i64,
    /// A provisional charge for launches of unknown cost, refunded once they are measured. It grows
    /// with each launch, so that a program cannot queue minutes of a new kernel before the first
    /// one has ended.
    pub deposit: i64,
}

impl TimeCharge {
    pub fn add(&mut self, other: Self) {
        self.used = self.used.saturating_add(other.used);
        self.deposit = self.deposit.saturating_add(other.deposit);
    }
}

/// What was charged in advance for a launch that is being timed, and for the untimed launches that
/// it stands for.
pub struct Precharge {
    kernel_key: KernelKey,
    /// What the launch itself is expected to cost.
    pub cost: Nanos,
    /// Whether another container's work may still be running on the card.
    pub after_neighbour: bool,
    skipped: u64,
    charged: TimeCharge,
}

/// What the events around a launch showed.
#[derive(Clone, Copy)]
pub struct Measurement {
    /// The card time between the two events.
    pub span: Nanos,
    /// The part of the span that has not been charged to another launch.
    pub alone: Nanos,
    /// When the span ended.
    pub end: Nanos,
    /// How long the launching thread took from event to event.
    pub on_host: Nanos,
}

#[derive(Default)]
struct Estimate {
    samples: u32,
    span: Nanos,
    /// The longest recent span. A kernel that is sometimes long is timed as often as a long one.
    peak: Nanos,
    cost: Nanos,
    /// Launches made while there was no sample yet.
    unsampled: u32,
    to_skip: u64,
    skipped: u64,
    charged_for_skipped: Nanos,
    timed_at: Nanos,
    last_end: Nanos,
    was_held_up: bool,
}

#[derive(Default)]
pub struct Estimates {
    kernels: Table<Estimate>,
    random_state: u64,
}

impl Estimates {
    pub fn cost(&mut self, kernel_key: KernelKey) -> Nanos {
        self.kernels.get_mut(kernel_key.0).map_or(0, |estimate| estimate.cost)
    }

    /// Charges a launch at its estimate, and returns a [`Precharge`] if it is to be timed.
    pub fn launch(
        &mut self,
        kernel_key: KernelKey,
        now: Nanos,
        overlaps: bool,
    ) -> (TimeCharge, Option<Precharge>) {
        let Some(it) = self.kernels.get_mut(kernel_key.0) else {
            if self.kernels.len() >= MAX_KERNELS {
                self.kernels = Table::default();
            }
            self.kernels.insert(kernel_key.0, Estimate::default());
            return self.launch(kernel_key, now, overlaps);
        };
        let mut charge = TimeCharge { used: it.cost.cast_signed(), deposit: 0 };
        let long = it.peak >= if overlaps { LONG_AMONG_STREAMS } else { LONG };
        if !long && it.skipped < it.to_skip && now < it.timed_at + STALE {
            it.skipped += 1;
            it.charged_for_skipped += it.cost;
            return (charge, None);
        }
        if it.samples == 0 {
            charge.deposit =
                (FIRST_DEPOSIT << (2 * it.unsampled)).min(LARGEST_DEPOSIT).cast_signed();
            it.unsampled = (it.unsampled + 1).min(8);
        }
        // The gaps are random because a model's layers repeat, and a fixed gap might always sample
        // the same layer.
        self.random_state =
            self.random_state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let trusted = BETWEEN_SAMPLES.1.min(1 << it.samples.min(16));
        let gap = (BETWEEN_SAMPLES.0 / it.peak.max(1)).clamp(1, trusted);
        (it.to_skip, it.timed_at) = ((self.random_state >> 33) % (2 * gap - 1), now);
        let used = (it.cost + mem::take(&mut it.charged_for_skipped)).cast_signed();
        let skipped = mem::take(&mut it.skipped);
        (
            charge,
            Some(Precharge {
                kernel_key,
                cost: it.cost,
                after_neighbour: false,
                skipped,
                charged: TimeCharge { used, ..charge },
            }),
        )
    }

    /// Corrects the charge by the measurement. Without one the estimate stands. The deposit is
    /// refunded either way.
    pub fn settle(&mut self, precharge: Precharge, measured: Option<Measurement>) -> TimeCharge {
        let Precharge { kernel_key, after_neighbour, skipped, charged, .. } = precharge;
        let mut charge = TimeCharge { used: 0, deposit: -charged.deposit };
        let Some(it) = self.kernels.get_mut(kernel_key.0) else { return charge };
        it.unsampled = it.unsampled.saturating_sub(1);
        let Some(Measurement { mut span, mut alone, end, on_host }) = measured else {
            return charge;
        };

        // The span includes any wait for another container's last kernel, or for a thread that was
        // preempted or was loading this kernel. If that seems to happen every time, the span is
        // taken as accurate.
        let may_have_waited = if after_neighbour { span } else { on_host };
        let held_up = may_have_waited > (span / 8).max(50 * MICROSECOND);
        let doubtful = held_up && !it.was_held_up;
        it.was_held_up = held_up;
        if doubtful {
            span = it.span.clamp(span.saturating_sub(may_have_waited), span);
            alone = alone.min(span);
        }
        // One outlier must not be multiplied into much more time than has passed.
        let passed = end.saturating_sub(span).saturating_sub(mem::replace(&mut it.last_end, end));
        let used = alone + alone.saturating_mul(skipped).min(passed + MOST_OVERESTIMATE);
        charge.used = used.cast_signed() - charged.used;
        if !doubtful {
            it.samples = it.samples.saturating_add(1);
            let weight = u64::from(it.samples.min(4));
            it.span = (it.span * (weight - 1) + span) / weight;
            it.peak = span.max(it.peak - it.peak / 16);
            it.cost = (it.cost * (weight - 1) + alone) / weight;
        }
        charge
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORK: KernelKey = KernelKey(1);

    /// Runs launches of `(time on the card, time on the host)` one after another. Returns the time
    /// that was charged and how many were timed.
    fn run(launches: impl Iterator<Item = (Nanos, Nanos)>) -> (Nanos, usize) {
        let (mut estimates, mut total) = (Estimates::default(), TimeCharge::default());
        let (mut now, mut timed) = (0, 0);
        for (span, on_host) in launches {
            let (charge, precharge) = estimates.launch(WORK, now, false);
            total.add(charge);
            now += span;
            if let Some(precharge) = precharge {
                let measured = Measurement { span, alone: span, end: now, on_host };
                total.add(estimates.settle(precharge, Some(measured)));
                timed += 1;
            }
        }
        assert_eq!(total.deposit, 0);
        (total.used.cast_unsigned(), timed)
    }

    #[test]
    fn a_short_kernel_is_charged_in_full_and_seldom_timed() {
        let (charged, timed) = run((0..100_000).map(|_| (3 * MICROSECOND, 0)));
        assert_eq!(charged, 300 * MILLISECOND);
        assert!(timed < 1000, "{timed}");
    }

    #[test]
    fn a_kernel_whose_time_depends_on_its_arguments_is_charged_its_mean() {
        for (period, longest) in [(2, 40), (8, 150), (8, 360), (30, 2000)] {
            let span = |launch| if launch % period == 0 { longest } else { 5 } * MICROSECOND;
            let (charged, _) = run((0..100_000).map(|launch| (span(launch), 0)));
            let ratio = charged as f64 / (0..100_000).map(span).sum::<Nanos>() as f64;
            assert!((0.9..1.1).contains(&ratio), "{longest} us in {period}: {ratio}");
        }
    }

    #[test]
    fn loading_a_kernel_is_not_charged_but_blocking_launches_are() {
        let loading = (80 * MILLISECOND, 79 * MILLISECOND);
        assert_eq!(run([loading, (MILLISECOND, 0)].into_iter()).0, 2 * MILLISECOND);
        assert_eq!(run((0..100).map(|_| (MILLISECOND, MILLISECOND))).0, 99 * MILLISECOND);
    }

    #[test]
    fn the_deposit_for_an_unmeasured_kernel_grows_fast_and_has_a_top() {
        let mut estimates = Estimates::default();
        let mut deposit = || estimates.launch(WORK, 0, false).0.deposit.cast_unsigned();
        assert_eq!([deposit(), deposit()], [50 * MICROSECOND, 200 * MICROSECOND]);
        assert_eq!((0..100).map(|_| deposit()).max(), Some(LARGEST_DEPOSIT));
    }
}
