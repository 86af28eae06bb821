//! The scheduler: events are recorded, attempts are made in steps, and actions come out.
//!
//! ```text
//! intake ─▶ state ◀─────────────────────────────────────────┐
//!             │                                             │
//!           cycle ─▶ requests ─▶ planner ── fits ────────▶ apply ─▶ Bind, Evict
//!                                   └─ does not ─▶ post_filter ─┘
//!                                                       └─ waits ─▶ report ─▶ Wait, Nominate, Reserve
//! ```
//!
//! [`Scheduler`] only owns the components, and lends each what it needs. `snapshot` and `explain`
//! read the same state and leave no trace in it.

mod apply;
mod broken_gangs;
mod claim_intake;
mod claims;
mod competitors;
mod context;
mod cycle;
mod deletion_costs;
mod event;
mod explain;
mod extender;
mod failures;
mod intake;
mod member_settings;
mod moves;
mod needs;
mod nominations;
mod order;
mod pods;
mod post_filter;
mod quota_reservations;
mod replacements;
mod report;
mod requests;
mod reservation_objects;
mod reserved_capacity;
mod reserved_for_others;
mod reserving;
mod restore;
mod rollouts;
mod snapshot;
mod state;
mod subgroups;
mod timers;
mod waiting;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use event::{Action, Backlog, Event, Eviction, EvictionCause, ReservationPhase};

use self::apply::Applier;
use self::context::Context;
use self::cycle::Cycle;
use self::deletion_costs::DeletionCosts;
use self::explain::Explainer;
use self::intake::Intake;
use self::pods::SchedulingState;
use self::post_filter::Pacing;
use self::report::Reporter;
use self::snapshot::Snapshots;
use self::state::State;
use self::timers::{Timer, Timers};
use crate::cpu::Layout;
use crate::device::Catalog;
use crate::holder::HolderState;
use crate::ledger::Ledger;
use crate::model::{
    ClaimAllocation, DeviceResult, Moment, Name, Node, ObjectKey, Placement, Pod, Shape, WallTime,
};
use crate::observer::{Note, Observer};
use crate::preemption::VictimRecords;
use crate::quota::QuotaReport;
use crate::reason::{Reason, SwitchProblem};
use crate::search::Search;
use crate::settings::Settings;
use crate::snapshot::explanation::{Explanation, Restate};
use crate::snapshot::moves::MovePlan;
use crate::snapshot::{NodeReport, Snapshot, WaitingPod};
use crate::usage::UsageRecord;

/// The placement engine.
#[derive(Default)]
pub struct Scheduler {
    settings: Settings,
    /// The latest time that it has been told.
    now: Moment,
    state: State,
    search: Search,
    records: VictimRecords,
    timers: Timers,
    pacing: Pacing,
    applier: Applier,
    reporter: Reporter,
    snapshots: Snapshots,
    deletion_costs: DeletionCosts,
}

impl Scheduler {
    /// A scheduler for an empty cluster.
    pub fn new(catalog: Catalog, settings: Settings) -> Self {
        Self { settings, state: State::new(catalog, settings.order), ..Self::default() }
    }

    /// Says what the wall time is at moment zero. Without this it is the start of 1970.
    #[must_use]
    pub fn with_epoch(mut self, epoch: WallTime) -> Self {
        self.state.epoch = epoch;
        self
    }

    /// Lets time pass, and counts what the teams have held meanwhile. Call it before handing over the
    /// events of a new moment.
    pub fn advance_to(&mut self, now: Moment) {
        self.now = now.max(self.now);
        replacements::expire(&mut self.state, self.now);
        let now = self.state.wall_time(self.now);
        self.state.usage.advance(&self.state.ledger, now, self.settings.usage_half_life);
    }

    /// The GPU time that each team has used.
    pub fn usage(&mut self) -> UsageRecord {
        let now = self.state.wall_time(self.now);
        self.state.ledger.update_quotas();
        self.state.usage.record(&self.state.ledger, now)
    }

    /// Has `observer` told of the work in every step from now on.
    pub fn set_observer(&mut self, observer: Box<dyn Observer>) {
        self.search.probe.0 = Some(observer);
    }

    /// Records an event. Whatever follows from it happens in the next step.
    pub fn handle(&mut self, event: Event) {
        self.intake().handle(event);
    }

    /// Says in which order some bound pods were created, oldest first, where they could not be
    /// handed over in that order. Among equal victims the youngest goes. Call it before the first
    /// step.
    pub fn order_by_age<'a>(&mut self, uids: impl Iterator<Item = &'a Name>) {
        self.intake().order_by_age(uids);
    }

    /// Makes about `budget` attempts, and returns what is to be done.
    pub fn step(&mut self, now: Moment, budget: usize) -> Vec<Action> {
        self.search.probe.note(Note::StepBegan);
        self.advance_to(now);
        let due = self.timers.take_due(self.now);
        for timer in &due {
            if let Timer::ClaimRelease(pod) = timer {
                self.intake().release_ended(*pod);
            }
        }
        let mut cycle = self.cycle();
        let mut actions = failures::check(&mut cycle.context, cycle.applier);
        broken_gangs::update(&mut cycle.context);
        reservation_objects::update(&mut cycle.context);
        cycle.run(due, budget);
        actions.append(&mut self.state.reservation_objects.take_reports());
        actions.append(&mut self.applier.take_actions());
        self.reporter.report(&mut self.state, &mut self.search, (self.now, budget), &mut actions);
        self.search.probe.note(Note::StepEnded);
        actions
    }

    /// Whether [`Self::step`] has something to do right now.
    pub fn is_busy(&self) -> bool {
        self.state.queue.has_work()
            || self.reporter.has_work(&self.state)
            || self.timers.has_new()
            || reservation_objects::has_work(&self.state)
    }

    /// When [`Self::step`] next has something to do if no event comes first.
    pub fn next_wake(&self) -> Option<Moment> {
        let refresh = self.reporter.next_refresh(&self.state);
        [
            self.timers.next_due(),
            self.state.queue.next_due(),
            self.state.placeholders.next_expiry(),
            self.state.failures.next_check(),
            self.state.broken_gangs.next_timeout(),
            self.state.quota_reservations.next_expiry(),
            self.state.reservation_objects.next_expiry(),
            refresh,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// While paused, no reason is worked out that needs a look at the nodes.
    pub fn pause_reasons(&mut self, paused: bool) {
        self.reporter.pause(paused, self.now);
    }

    /// Reserves again the capacity that waiting pods' statuses say is set aside for them. This binds
    /// and evicts nothing, so a reader of the cluster may call it too.
    pub fn restore_reservations(&mut self) {
        failures::discount_abandoned_pods(&mut self.state, self.now);
        let Cycle { mut context, applier, .. } = self.cycle();
        reservation_objects::restore(&mut context);
        restore::restore_reservations(&mut context, applier);
    }

    /// Takes over from an earlier leader: restores its reservations, and puts first the gangs that
    /// it left partly bound.
    pub fn resume(&mut self) {
        self.restore_reservations();
        self.state.put_broken_gangs_first();
    }

    /// Holds devices for a pending pod that another scheduler is placing, on the best of `nodes` and
    /// in place of any earlier hold. The caller has checked everything but devices and quota. The
    /// hold lasts until the pod is seen bound or gone, or until [`Self::release_hold`].
    ///
    /// Fails with the reason of each node.
    pub fn hold(&mut self, pod: Pod, nodes: &[Name]) -> Result<Placement, Vec<(Name, Reason)>> {
        let everywhere = |reason: Reason| {
            nodes.iter().map(|node| (node.clone(), reason.clone())).collect::<Vec<_>>()
        };
        let pod =
            extender::devices_only(&self.state, pod).map_err(|cause| everywhere(cause.into()))?;
        let uid = pod.uid.clone();
        self.handle(Event::PodGone(uid.clone()));
        self.handle(Event::Pod(Box::new(pod)));
        let Cycle { mut context, applier, .. } = self.cycle();
        extender::hold(&mut context, applier, &uid, nodes)
            .inspect_err(|_| self.handle(Event::PodGone(uid)))
    }

    /// Ends a hold, unless the pod has been bound meanwhile.
    pub fn release_hold(&mut self, uid: &Name) {
        let pods = &self.state.pods;
        if pods.find(uid).is_some_and(|id| pods[id].state == SchedulingState::Binding) {
            self.handle(Event::PodGone(uid.clone()));
        }
    }

    /// Everything that can be said of the pod; `None` if it is not known. This decides nothing, so
    /// a standby may do it too.
    ///
    /// A bound pod is read without its selectors and policies. `written` supplies them for one
    /// that this scheduler did not place itself.
    pub fn explain(
        &mut self,
        key: &ObjectKey,
        written: Option<Shape>,
        restate: Restate<'_>,
    ) -> Option<Explanation> {
        self.explainer().pod(key, written, restate)
    }

    /// The node that a waiting pod would get now without evictions, or why it would get none. `None`
    /// if no such pod waits. This decides nothing.
    pub fn would_place(&mut self, uid: &Name) -> Option<Result<Name, Box<Reason>>> {
        self.explainer().would_place(uid)
    }

    /// Why a gang's members wait, worked out now. `None` if none waits, or they could start.
    pub fn explain_gang(&mut self, key: &ObjectKey) -> Option<Reason> {
        self.explainer().gang(key)
    }

    /// Where the pods of these nodes would go. Fails with a name that is not a node's.
    pub fn plan_drain(mut self, nodes: &[Name]) -> Result<MovePlan, Name> {
        let ledger = &self.state.ledger;
        let find = |name: &Name| {
            ledger.find_node(name).filter(|id| ledger.node(*id).exists).ok_or_else(|| name.clone())
        };
        let nodes = nodes.iter().map(find).collect::<Result<BTreeSet<_>, _>>()?;
        Ok(moves::drain(&mut self.cycle().context, &Vec::from_iter(nodes)))
    }

    /// Moves that would free whole nodes.
    pub fn plan_repack(mut self) -> MovePlan {
        moves::repack(&mut self.cycle().context)
    }

    /// Turns preemption, reclaim and consolidation off, or back to what `settings` say.
    pub fn allow_evictions(&mut self, settings: Option<Settings>) {
        self.settings = settings.unwrap_or(Settings {
            preempt: false,
            reclaim: false,
            consolidate: false,
            ..self.settings
        });
    }

    /// The latest time that it has been told.
    pub fn now(&self) -> Moment {
        self.now
    }

    /// Every node that exists.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.state.ledger.nodes().map(|(_, node)| &node.object)
    }

    /// A copy of what the scheduler knows. It decides nothing, so a standby may take one too.
    pub fn snapshot(&mut self) -> Snapshot {
        let quotas = self.quota_reports();
        order::update(&mut self.state, &self.settings);
        self.snapshots.take(&self.state, &self.settings, quotas, self.now)
    }

    /// The pods of the queue, in the order in which they are tried.
    pub fn queue(&mut self) -> Vec<WaitingPod> {
        self.state.ledger.update_quotas();
        order::update(&mut self.state, &self.settings);
        snapshot::queue(&self.state, &self.settings)
    }

    /// The uids of the Deployments' pods whose `pod-deletion-cost` may have changed since the last call, each
    /// with its cost. The second value is false if there are more.
    pub fn deletion_costs(&mut self) -> (Vec<(Name, i32)>, bool) {
        self.deletion_costs.update(&self.state)
    }

    /// How many unbound pods are in each state.
    pub fn backlog(&self) -> Backlog {
        snapshot::backlog(&self.state)
    }

    /// The state of every elastic quota.
    pub fn quota_reports(&mut self) -> Vec<QuotaReport> {
        let ledger = &mut self.state.ledger;
        ledger.update_quotas();
        ledger.accounts.share_out();
        ledger.accounts.reports()
    }

    /// Every node, with what its pods hold. Capacity that is only reserved is left out.
    pub fn node_reports(&self) -> Vec<NodeReport> {
        let ledger = &self.state.ledger;
        ledger.nodes().map(|(id, _)| snapshot::node_report(ledger, id)).collect()
    }

    /// The node called `name`, if it exists.
    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        let node = self.state.ledger.node(self.state.ledger.find_node(name)?);
        node.exists.then_some(&node.object)
    }

    /// A member of the switch called `name` that does not count as one.
    pub fn switch_problem(&self, name: &Name) -> Option<SwitchProblem> {
        self.state.ledger.networks.switch_problem(name)
    }

    /// The CPUs and NUMA nodes of the node called `node`, if they are known.
    pub fn layout(&self, node: &str) -> Option<&Layout> {
        self.state.ledger.node(self.state.ledger.find_node(node)?).layout.as_deref()
    }

    /// Whether a node's pods hold more than it has, or use cards without saying which. Only another
    /// scheduler or a change in the node brings that about.
    pub fn is_overcommitted(&self, node: &str) -> bool {
        let ledger = &self.state.ledger;
        ledger.find_node(node).is_some_and(|id| ledger.is_overcommitted(id))
    }

    /// A result of this allocation whose device has been given out beyond what it has. Only another
    /// scheduler, a late write or a change in the device brings that about.
    pub fn overcommitted_device<'a>(
        &mut self,
        allocation: &'a ClaimAllocation,
    ) -> Option<&'a DeviceResult> {
        let find = |ledger: &Ledger| {
            allocation.results.iter().find(|own| ledger.pools.is_overcommitted(own))
        };
        find(&self.state.ledger)?;
        // Capacity that is reserved for a waiting pod overlaps the pods that are in its way.
        let holders =
            self.state.ledger.holders().filter(|(_, own)| own.state() == HolderState::Reserved);
        let reserved = Vec::from_iter(holders.map(|(id, _)| id));
        let mut trial = self.state.ledger.trial();
        reserved.into_iter().for_each(|id| trial.release(id));
        find(&trial)
    }

    #[cfg(test)]
    pub(crate) fn ledger_and_search(&mut self) -> (&mut Ledger, &mut Search) {
        (&mut self.state.ledger, &mut self.search)
    }

    fn explainer(&mut self) -> Explainer<'_> {
        Explainer::new(&mut self.state, &mut self.search, self.settings, self.now)
    }

    fn intake(&mut self) -> Intake<'_> {
        let Self { state, search, records, timers, now, .. } = self;
        Intake { state, packing: &mut search.packing, records, timers, now: *now }
    }

    fn cycle(&mut self) -> Cycle<'_> {
        let Self { state, search, records, pacing, applier, reporter, settings, now, .. } = self;
        let context = Context { state, search, records, settings: *settings, now: *now };
        Cycle { context, pacing, applier, reporter }
    }
}
