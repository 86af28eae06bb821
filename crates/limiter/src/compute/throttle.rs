//! Decides, for one process and one card, when a launch may proceed and whether it is timed.
//!
//! Containers take turns, which are short time slices. Within a turn a launch costs one clock read
//! and one table lookup. The driver and the shared files are consulted only between turns.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;

use stowage_limiter_files::limits::Policy;
use stowage_limiter_files::turn_file;

use super::budget::Budget;
use super::estimates::{Estimates, KernelKey, Precharge, TimeCharge};
use super::timer::{TimedLaunch, Timer};
use super::turns::{Contention, LONGEST_TURN, Turns};
use crate::driver::cuda;
use crate::driver::types::{Context, Stream};
use crate::settings::Settings;
use crate::state::State;
use crate::sys::{self, File, MICROSECOND, MILLISECOND, Nanos, SECOND};

/// Busy tenants divide a round of this length by their shares.
const ROUND: Nanos = 20 * MILLISECOND;
/// The length of the first turn after a pause. Turns double in length while the tenant keeps using
/// them.
const SHORTEST_TURN: Nanos = MILLISECOND;
/// The length of the turns of a tenant without a share, as a percentage of the round.
const WITHOUT_SHARE: u32 = 50;
/// A wait shorter than this is not worth a sleep.
const SLACK: Nanos = 100 * MICROSECOND;
/// How long a tenant that is over its budget sleeps before it checks whether a measurement has
/// refunded some time.
const DEBT_POLL_INTERVAL: Nanos = 5 * MILLISECOND;

/// The longest that a tenant waits for a more urgent one before it takes a turn. Any tenant can claim to
/// be urgent, so nobody is stopped for good.
const LONGEST_YIELD: Nanos = 200 * MILLISECOND;
/// A thread that wakes too late for its turn books another, at most this many times in a row.
const MOST_MISSED: u32 = 3;

pub enum LaunchDecision {
    /// Ask again after this long.
    Wait(Nanos),
    Go,
    Time(TimedLaunch),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Pacing {
    /// No limit applies. Turns only determine when the shared files are checked again.
    #[default]
    Free,
    /// The tenant has no limit, but takes turns so that another container's time can be measured.
    InTurns,
    /// The tenant takes turns, and is limited to this percentage of the time.
    Share(u32),
}

#[derive(Default)]
struct Turn {
    /// When launching may begin.
    opens: Nanos,
    ends: Nanos,
    /// When the work launched so far should have ended.
    work_ends: Nanos,
    /// The length that the next turn gets.
    next_length: Nanos,
    /// How many turns have been booked since the last launch.
    unused_bookings: u32,
    /// Whether the tenant has already waited for work that overran this turn.
    caught_up: bool,
    /// Whether the next launch is the first after another container's turn.
    after_neighbour: bool,
}

pub struct Throttle {
    policy: Policy,
    percent: Option<u32>,
    priority: u64,
    /// Since when it has been waiting for a more urgent tenant.
    yields_since: Option<Nanos>,
    budget: Budget,
    turn_path: String,
    tenant: u64,
    /// The card's turn file, which is opened at the first launch and may not exist.
    turns: Option<Option<Turns>>,
    pacing: Pacing,
    /// Whether it takes turns with another container.
    contended: bool,
    turn: Turn,
    estimates: Estimates,
    timers: Vec<Timer>,
    unpaid: TimeCharge,
    /// When a launch was last made or requested.
    wanted_at: Nanos,
    launched_at: Nanos,
    launched_lately: bool,
    last_stream: Option<Stream>,
    streams_mix_until: Nanos,
}

impl Throttle {
    pub fn new(
        state: &'static State,
        settings: &Settings,
        place: usize,
        uuid: &str,
        percent: Option<u32>,
    ) -> Self {
        Self {
            policy: settings.policy,
            percent,
            priority: settings.priority,
            yields_since: None,
            budget: Budget::new(state, place),
            turn_path: format!("{}/{}", settings.turn_folder, turn_file(uuid)),
            tenant: state.tenant(),
            turns: None,
            pacing: Pacing::Free,
            contended: false,
            turn: Turn::default(),
            estimates: Estimates::default(),
            timers: Vec::new(),
            unpaid: TimeCharge::default(),
            wanted_at: 0,
            launched_at: 0,
            launched_lately: false,
            last_stream: None,
            streams_mix_until: 0,
        }
    }

    pub fn decide(&mut self, kernel_key: KernelKey, stream: Stream) -> LaunchDecision {
        let now = sys::now();
        let cost = self.estimates.cost(kernel_key).min(LONGEST_TURN);
        let paused = now
            > mem::replace(&mut self.wanted_at, now).max(self.turn.ends) + 2 * DEBT_POLL_INTERVAL;
        if !self.fits(cost, now)
            && let Some(wait) = self.next_turn(kernel_key, paused, now)
        {
            return LaunchDecision::Wait(wait);
        }
        if self.turn.opens > now + SLACK {
            return LaunchDecision::Wait(self.turn.opens - now);
        }
        (self.turn.unused_bookings, self.yields_since) = (0, None);
        if self.pacing != Pacing::Free {
            self.turn.work_ends = self.turn.work_ends.max(now) + cost;
        }
        (self.launched_at, self.launched_lately) = (now, true);
        if self.policy == Policy::Disable {
            return LaunchDecision::Go;
        }
        if self.last_stream.replace(stream) != Some(stream) || stream == Stream::PER_THREAD {
            self.streams_mix_until = now + SECOND;
        }
        let overlaps = now < self.streams_mix_until && self.share().is_some();
        let (charge, precharge) = self.estimates.launch(kernel_key, now, overlaps);
        self.unpaid.add(charge);
        let after_neighbour = mem::take(&mut self.turn.after_neighbour);
        let timed_launch = precharge.and_then(|mut precharge| {
            precharge.after_neighbour = after_neighbour;
            self.start_timing(precharge, stream)
        });
        timed_launch.map_or(LaunchDecision::Go, LaunchDecision::Time)
    }

    pub fn await_result(&mut self, mut timed_launch: TimedLaunch) {
        // The thread may have been preempted before the launch, and so have launched during another
        // container's turn.
        timed_launch.precharge.after_neighbour |= self.contended && sys::now() > self.turn.ends;
        match self.timers.iter_mut().find(|timer| timer.number == timed_launch.timer) {
            Some(timer) => timer.await_result(timed_launch),
            None => self.unpaid.add(self.estimates.settle(timed_launch.precharge, None)),
        }
    }

    /// Charges the launches that have finished, and returns whether anything was launched since the
    /// last call.
    pub fn refresh_usage(&mut self) -> bool {
        self.settle(sys::now());
        mem::take(&mut self.launched_lately)
    }

    /// Releases the timers of contexts that are about to be destroyed.
    pub fn drop_timers(&mut self, which: impl Fn(Context) -> bool) {
        for timer in self.timers.extract_if(.., |timer| which(timer.context)) {
            timer.destroy(|it, measured| self.unpaid.add(self.estimates.settle(it, measured)));
        }
        self.settle(sys::now());
    }

    fn share(&self) -> Option<u32> {
        if let Pacing::Share(percent) = self.pacing { Some(percent) } else { None }
    }

    fn fits(&self, cost: Nanos, now: Nanos) -> bool {
        let Turn { ends, work_ends, unused_bookings, .. } = self.turn;
        match self.pacing {
            Pacing::Free => now < ends,
            _ if unused_bookings > MOST_MISSED => true,
            _ if self.unpaid.deposit > SHORTEST_TURN.cast_signed() => false,
            _ => work_ends.max(now) + cost - cost / 4 <= ends,
        }
    }

    /// Books the next turn, or returns how long to wait first.
    fn next_turn(&mut self, kernel_key: KernelKey, paused: bool, now: Nanos) -> Option<Nanos> {
        let has_share = self.percent.is_some() && self.policy != Policy::Disable;
        let contention = self.turns().map(|turns| turns.mark_active(has_share, now));
        let contended = contention.as_ref().is_some_and(|it| it.contended);
        let priority = self.priority;
        let is_outranked = self.turns().is_some_and(|turns| turns.is_outranked(priority, now));
        // A share is a promise, so only a tenant without one gives way.
        let gives_way = is_outranked && self.percent.is_none() && self.policy != Policy::Disable;
        if gives_way && now < *self.yields_since.get_or_insert(now) + LONGEST_YIELD {
            return Some(DEBT_POLL_INTERVAL);
        }
        self.yields_since = self.yields_since.filter(|_| gives_way);
        self.pacing = if gives_way { Pacing::InTurns } else { self.pacing_for(contention) };
        self.contended = contended && self.pacing != Pacing::Free;
        self.settle(now);
        if self.pacing == Pacing::Free {
            self.turn = Turn { ends: now + DEBT_POLL_INTERVAL, ..Turn::default() };
            return None;
        }
        if self.share().is_some() && self.budget.debt(now) > SLACK {
            return Some(self.budget.debt(now).min(DEBT_POLL_INTERVAL));
        }
        // Work that has overrun its turns would delay all later turns, and be charged to other
        // containers.
        let queued: Nanos = self.timers.iter().map(Timer::queued).sum();
        let overrun = queued.saturating_sub(self.turn.work_ends.saturating_sub(now));
        if contended && overrun > SLACK && !mem::replace(&mut self.turn.caught_up, true) {
            return Some(overrun.min(LONGEST_TURN));
        }
        // A tenant that is behind its share, perhaps by waking late, catches up in longer turns.
        let round = ROUND + self.share().map_or(0, |_| self.budget.credit(now));
        let longest =
            (round * Nanos::from(self.percent.unwrap_or(WITHOUT_SHARE)) / 100).min(LONGEST_TURN);
        let wanted = if paused { 0 } else { self.turn.next_length };
        let wanted = wanted.min(longest).max(SHORTEST_TURN);
        // A whole number of these launches, so that no booked time goes unused.
        let cost = self.estimates.cost(kernel_key).clamp(1, LONGEST_TURN);
        let length = (wanted / cost).max(1) * cost;
        let work_ends = self.turn.work_ends;
        let booking = self.turns().map(|turns| turns.book(length, work_ends, now));
        let (starts, follows_own) =
            booking.map_or((work_ends.max(now), true), |it| (it.starts, it.follows_own));
        self.turn = Turn {
            // Our own work keeps its order on the card, so more can be queued behind it.
            opens: if follows_own { starts.saturating_sub(ROUND) } else { starts },
            ends: starts + length,
            work_ends: starts,
            next_length: 2 * wanted,
            unused_bookings: self.turn.unused_bookings + 1,
            caught_up: false,
            after_neighbour: !follows_own || self.turn.after_neighbour,
        };
        None
    }

    /// Without a turn file other containers cannot be seen, so the card is assumed to be contended.
    fn pacing_for(&self, contention: Option<Contention>) -> Pacing {
        let contended = contention.as_ref().is_none_or(|it| it.contended);
        match (self.policy, self.percent) {
            (Policy::Disable, _) => Pacing::Free,
            (Policy::Force, Some(percent)) => Pacing::Share(percent),
            (Policy::Default, Some(percent)) if contended => Pacing::Share(percent),
            (_, None) if contention.is_some_and(|it| it.contended && it.any_share) => {
                Pacing::InTurns
            }
            _ => Pacing::Free,
        }
    }

    fn turns(&mut self) -> Option<&Turns> {
        let open = || File::open_shared(&self.turn_path).ok();
        let turns = || open().map(|file| Turns::new(file, self.tenant, sys::unique_number()));
        self.turns.get_or_insert_with(turns).as_ref()
    }

    fn settle(&mut self, now: Nanos) {
        for timer in &mut self.timers {
            timer.collect(|it, measured| self.unpaid.add(self.estimates.settle(it, measured)));
        }
        let unpaid = mem::take(&mut self.unpaid);
        self.budget.pay(unpaid, self.share(), now);
        self.budget.note_launch(self.launched_at);
    }

    fn start_timing(&mut self, precharge: Precharge, stream: Stream) -> Option<TimedLaunch> {
        let lent = match self.timer_for(stream) {
            Some(timer) => timer.take_events(precharge),
            None => Err(precharge),
        };
        lent.map_err(|precharge| self.unpaid.add(self.estimates.settle(precharge, None))).ok()
    }

    fn timer_for(&mut self, stream: Stream) -> Option<&mut Timer> {
        let context = cuda::context_of(stream).ok()?;
        if self.timers.iter().all(|timer| timer.context != context) {
            self.timers.push(Timer::new(context));
        }
        self.timers.iter_mut().find(|timer| timer.context == context)
    }
}
