//! The state machine around the ledger: events in, attempts in between, actions out.
//!
//! ```text
//!            ┌──────────── BackingOff ◄── refused ──┐
//!            ▼                                      │
//! Blocked ⇄ Queued ────────── placed ──────────► Binding ── seen bound ──► Bound
//! ```
//!
//! A pod holds its place from the moment that it is placed, and gives it up only when it is gone
//! or its bind is known to have failed.

mod attempt;
mod event;
mod explain;
mod gang;
mod hold;
mod intake;
mod report;
mod rivals;
mod room;
mod snapshot;
mod starving;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use slab::Slab;

pub use event::{Action, Backlog, Event, Eviction, NodeReport, Settings};

use self::gang::Gang;
use self::room::Keeping;
use self::starving::Patience;
use crate::cpu::Layout;
use crate::device::Catalog;
use crate::intern::{Interned, Interner};
use crate::ledger::{Class, Ledger, Load, NodeId, PodId, Stage, Stamp};
use crate::model::{DisruptionBudget, Moment, Name, Node, ObjectKey, Peers, Shape};
use crate::observer::{Note, Observer, Work};
use crate::preempt::Survey;
use crate::queue::{Line, LineId, LineKey, Queue, Tier};
use crate::quota::QuotaReport;
use crate::reason::{Blocker, Reason};
use crate::search::Search;

/// The placement engine.
#[derive(Default)]
pub struct Scheduler {
    settings: Settings,
    pub(crate) ledger: Ledger,
    search: Search,
    queue: Queue<Notes>,
    pods: Slab<Tracked>,
    by_uid: HashMap<Name, PodId>,
    shapes: Interner<Shape>,
    peers: Interner<Peers>,
    classes: Interner<Class>,
    gangs: HashMap<ObjectKey, Gang>,
    budgets: BTreeMap<ObjectKey, DisruptionBudget>,
    /// Pods whose eviction was refused a moment ago.
    immune: BTreeSet<PodId>,
    /// Pods that got their place by their quota's guarantee.
    entitled: BTreeSet<PodId>,
    /// The one gang for which room is kept because it has waited long.
    starving: Option<LineId>,
    /// How often a gang has waited in vain for a pod to end, by the pod's arrival.
    overdue: BTreeMap<u64, u8>,
    next_futile_hunt: Moment,
    arrivals: u64,
    now: Moment,
    timers: BTreeSet<(Moment, Timer)>,
    /// Timers asked for by events, which do not know the time.
    unarmed: Vec<(Duration, Timer)>,
    reports: report::Reports,
    views: snapshot::Views,
    outbox: Vec<Action>,
}

struct Tracked {
    uid: Name,
    key: ObjectKey,
    arrival: u64,
    class: Interned<Class>,
    /// The shape in which it was placed. A bound pod is read without its selectors and policies.
    asked: Option<Interned<Shape>>,
    standing: Standing,
    nominated: Option<Name>,
    refusals: u32,
    /// The reason that it was last given.
    told: Option<Arc<Reason>>,
}

#[derive(Clone, Debug, PartialEq)]
enum Standing {
    /// Between two standings.
    Loose,
    Blocked(Blocker),
    Queued(LineId),
    BackingOff(Arc<Reason>),
    Binding,
    Bound,
    Succeeded,
}

/// What is remembered of a line between attempts.
#[derive(Default)]
struct Notes {
    /// When it first found no room.
    short_since: Option<Moment>,
    /// When its shape was last known to fit no node.
    full_at: Option<Stamp>,
    survey: Option<Survey>,
    /// The revision at which its last survey began.
    surveyed: u64,
    /// No new survey begins before this.
    hunt_after: Moment,
    /// Eviction was found to be no help.
    futile: bool,
    /// Who would have taken the room that eviction could make.
    rival: Option<ObjectKey>,
    /// It has been that rival to another line.
    is_rival: bool,
    keeping: Option<Keeping>,
    patience: Option<Patience>,
    alarm: Option<Moment>,
    reason: Option<Arc<Reason>>,
    /// The revision that `reason` describes.
    reported: u64,
}

/// Pod ids are reused, so a pod's timer names its arrival too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Retry(PodId, u64),
    EndImmunity(PodId, u64),
    Rouse(LineId),
}

impl Scheduler {
    /// A scheduler for an empty cluster.
    pub fn new(catalog: Catalog, settings: Settings) -> Self {
        Self { settings, ledger: Ledger::new(catalog), ..Self::default() }
    }

    /// Has `observer` told of the work in every step from now on.
    pub fn set_observer(&mut self, observer: Box<dyn Observer>) {
        self.search.probe.0 = Some(observer);
    }

    /// Makes up to `budget` attempts, and returns what is to be done.
    pub fn step(&mut self, now: Moment, budget: usize) -> Vec<Action> {
        self.now = now.max(self.now);
        self.fire_timers();
        if self.ledger.accounts.is_in_use() {
            self.observed(Work::Shares, |own| own.ledger.settle_accounts());
        } else {
            self.ledger.settle_accounts();
        }
        let mut left = budget;
        while left > 0
            && let Some((line, tier)) = self.queue.pop()
        {
            left = left.saturating_sub(self.observed(Work::Attempt, |own| own.attempt(line, tier)));
        }
        if let Some((line, tier)) = self.queue.first_hunt() {
            self.observed(Work::Hunt, |own| own.continue_hunt(line, tier));
        }
        // Reasons cost a look at every node, so they get what placing leaves over.
        self.report(if self.queue.has_work() { 1 } else { budget.div_ceil(16) });
        std::mem::take(&mut self.outbox)
    }

    /// Whether [`Self::step`] has something to do right now.
    pub fn is_busy(&self) -> bool {
        self.queue.has_work()
            || self.reports.has_work()
            || !(self.unarmed.is_empty() && self.outbox.is_empty())
    }

    /// When [`Self::step`] next has something to do if no event comes first.
    pub fn next_wake(&self) -> Option<Moment> {
        let refresh = self.reports.next_refresh().filter(|_| !self.queue.is_empty());
        self.timers.first().map(|(at, _)| *at).into_iter().chain(refresh).min()
    }

    /// Puts first what an earlier leader left half done: gangs that are partly bound, and pods for
    /// which room was being made.
    pub fn resume(&mut self) {
        let half_done = |(id, line): (LineId, &Line<Notes>)| {
            let nominated = line.pods().any(|pod| self.pods[pod.0].nominated.is_some());
            let broken = matches!(&line.key, LineKey::Gang(gang) if self.is_broken(gang));
            (nominated || broken).then_some(id)
        };
        for line in self.queue.lines().filter_map(half_done).collect::<Vec<_>>() {
            self.queue.make_ready(line, Tier::Resumed);
        }
    }

    /// How many unbound pods are in each state.
    pub fn backlog(&self) -> Backlog {
        let mut backlog = Backlog::default();
        for (_, pod) in &self.pods {
            match pod.standing {
                Standing::Queued(line) if self.queue[line].is_ready() => backlog.active += 1,
                Standing::Queued(_) => backlog.unschedulable += 1,
                Standing::BackingOff(_) => backlog.backoff += 1,
                Standing::Blocked(_) => backlog.gated += 1,
                _ => {}
            }
        }
        backlog
    }

    /// The state of every elastic quota.
    pub fn quota_reports(&mut self) -> Vec<QuotaReport> {
        self.ledger.settle_accounts();
        self.ledger.accounts.share_out();
        self.ledger.accounts.reports()
    }

    /// Every node, with what its pods hold. Room that is only kept is left out.
    pub fn node_reports(&self) -> Vec<NodeReport> {
        self.ledger.sites().map(|(id, _)| self.node_report(id)).collect()
    }

    fn node_report(&self, id: NodeId) -> NodeReport {
        let site = self.ledger.site(id);
        let mut load = Load::empty(&site.node);
        let holders = self.ledger.holders_on(id).map(|(_, holder)| holder);
        holders.filter(|h| h.stage != Stage::Kept).for_each(|h| load.add(h));
        let counted = site.only_counted.iter().map(|&(kind, all)| (kind, load.counted(kind), all));
        NodeReport {
            node: site.node.clone(),
            layout: site.layout.clone(),
            counted: counted.collect(),
            requested: load.requested,
            cards: load.cards,
        }
    }

    /// The node called `name`, if it exists.
    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        let site = self.ledger.site(self.ledger.find(name)?);
        site.present.then_some(&site.node)
    }

    /// The CPUs and NUMA nodes of the node called `node`, if they are known.
    pub fn layout(&self, node: &str) -> Option<&Layout> {
        self.ledger.site(self.ledger.find(node)?).layout.as_deref()
    }

    /// Whether a node's pods hold more than it has, or cards that cannot be told. Only another
    /// scheduler or a change in the node brings that about.
    pub fn is_overdrawn(&self, node: &str) -> bool {
        let Some(id) = self.ledger.find(node) else { return false };
        let node = &self.ledger.site(id).node;
        let mut load = Load::empty(node);
        let holders = self.ledger.holders_on(id).map(|(_, holder)| holder);
        holders.filter(|h| h.stage != Stage::Kept).for_each(|h| load.add(h));
        let mut needed = node.allocatable.clone();
        needed.raise_to(&load.requested);
        let cards = node.inventories.iter().flat_map(|inventory| &inventory.cards);
        let overfull = cards.zip(load.cards.iter().flatten()).any(|(card, used)| {
            used.slots > card.slots.into()
                || used.memory > card.memory.into()
                || used.cores > card.cores.into()
        });
        let mut counted = self.ledger.site(id).only_counted.iter();
        needed != node.allocatable
            || overfull
            || counted.any(|&(kind, all)| load.counted(kind) > all)
            || !load.unaccounted.is_empty()
            || load.cpus.is_some_and(|cpus| cpus.overlaps())
    }

    fn observed<T>(&mut self, work: Work, act: impl FnOnce(&mut Self) -> T) -> T {
        self.search.probe.note(Note::Began(work));
        let result = act(self);
        self.search.probe.note(Note::Ended);
        result
    }

    fn fire_timers(&mut self) {
        self.timers.extend(self.unarmed.drain(..).map(|(delay, timer)| (self.now + delay, timer)));
        while let Some(&(at, timer)) = self.timers.first().filter(|(at, _)| *at <= self.now) {
            self.timers.remove(&(at, timer));
            let is_same =
                |pod: PodId, arrival| self.pods.get(pod.0).is_some_and(|p| p.arrival == arrival);
            match timer {
                Timer::Retry(pod, arrival) if is_same(pod, arrival) => self.retry(pod),
                Timer::EndImmunity(pod, arrival) if is_same(pod, arrival) => self.end_immunity(pod),
                Timer::Rouse(line) => {
                    self.queue[line].notes.alarm = None;
                    self.queue.rouse(line, Tier::Normal);
                }
                Timer::Retry(..) | Timer::EndImmunity(..) => {}
            }
        }
    }

    /// Has the line tried again at `at`, if not before.
    fn set_alarm(&mut self, line: LineId, at: Moment) {
        let alarm = &mut self.queue[line].notes.alarm;
        if alarm.is_none_or(|earlier| at < earlier) {
            if let Some(later) = alarm.replace(at) {
                self.timers.remove(&(later, Timer::Rouse(line)));
            }
            self.timers.insert((at, Timer::Rouse(line)));
        }
    }
}
