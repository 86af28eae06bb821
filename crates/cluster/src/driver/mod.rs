//! The live scheduler's logic: watch events, replies and time go in, and requests come out.
//!
//! Only the watches tell the core what exists. A reply steers the job that made the request, and at
//! most supplies a newer resource version for the next precondition.
//!
//! [`Driver`] owns the components and routes inputs to them. Each component keeps its fields
//! private and borrows only components that are drawn below it:
//!
//! ```text
//! front_end, handlers       decide what to bind; route watch events
//! nodes, status             what the core sees of a node; conditions and statuses
//! binder, marks, takeover   volumes, claims and the Binding; writes after it; a change of leader
//! evictor, locks            victims; the device plugins' node locks
//! pods, claims              the pod cache; the ResourceClaims and the writes to them
//! informer, handle          watch progress; the clock, the core, the work queue and events
//! ```

mod binder;
mod claims;
mod deletion_costs;
mod events;
mod evictor;
mod fence;
mod front_end;
mod handle;
mod handlers;
mod informer;
mod locks;
mod marks;
mod nodes;
mod pods;
mod progress;
mod status;
mod takeover;
mod work_queue;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stowage_api::Translator;
use stowage_api::objects::{Lease, ObjectKind};
use stowage_api::protocol::usage;
use stowage_core::model::{Moment, Name};
use stowage_core::observer::Observer;
use stowage_core::{Backlog, Scheduler};
use tracing::warn;

use self::binder::Binder;
use self::claims::ClaimCache;
use self::deletion_costs::DeletionCostWriter;
use self::evictor::Evictor;
use self::front_end::Backend;
pub use self::front_end::{Extender, ExtenderRequest, FilterResult, FrontEnd, Scheduling};
use self::handle::Handle;
use self::handlers::WatchHandlers;
use self::informer::InformerCache;
use self::locks::NodeLocks;
use self::marks::PodMarks;
pub use self::nodes::Liveness;
use self::nodes::Nodes;
pub(crate) use self::nodes::node_of_lease;
use self::pods::PodCache;
pub use self::progress::{InProgress, PodProgress, ProgressEntry};
use self::status::{
    CardConditionWriter, GroupStatusWriter, PodStatusWriter, ProblemReporter, QueuePlaceWriter,
    QuotaStatusWriter, ReservationStatusWriter,
};
pub use self::takeover::Handover;
use self::takeover::Takeover;
use self::work_queue::{Job, Requeue, Step};
use crate::protocol::{Call, Failure, Now, Outcome, WatchEvent};

/// A call to make. Hand it back to [`Driver::reply`] exactly once.
#[derive(Debug)]
pub struct Request {
    job: Job,
    /// What to send.
    pub call: Call,
    /// How long it was queued because too many requests were in flight.
    pub waited: Duration,
}

/// What a driver is told when it is created.
pub struct DriverConfig {
    /// Translates Kubernetes objects with the profiles and the config file.
    pub translator: Arc<Translator>,
    /// The pods that name one of these schedulers are ours.
    pub scheduler_names: Vec<Name>,
    /// Names this process in its fences. No other process, past or present, may have the same.
    pub identity: Name,
    /// The wall time of moment zero.
    pub epoch: Timestamp,
}

/// One scheduler process. It starts as a standby, which watches the cluster and sends nothing.
pub struct Driver<F = Scheduling> {
    front_end: F,
    handle: Handle,
    informer: InformerCache,
    takeover: Takeover,
    pods: PodCache,
    claims: ClaimCache,
    nodes: Nodes,
    binder: Binder,
    locks: NodeLocks,
    evictor: Evictor,
    marks: PodMarks,
    deletion_costs: DeletionCostWriter,
    card_conditions: CardConditionWriter,
    pod_status: PodStatusWriter,
    group_status: GroupStatusWriter,
    queue_places: QueuePlaceWriter,
    quota_status: QuotaStatusWriter,
    reservation_status: ReservationStatusWriter,
    problems: ProblemReporter,
    /// What the front end has seen, and [`Self::take_progress`] has not returned yet.
    progress: Vec<ProgressEntry>,
}

impl<F: FrontEnd> Driver<F> {
    /// A standby that knows nothing of the cluster yet.
    pub fn new(front_end: F, config: DriverConfig) -> Self {
        Self {
            front_end,
            handle: Handle::new(config, F::REPORTER),
            informer: InformerCache::default(),
            takeover: Takeover::default(),
            pods: PodCache::default(),
            claims: ClaimCache::default(),
            nodes: Nodes::default(),
            binder: Binder::default(),
            locks: NodeLocks::default(),
            evictor: Evictor::default(),
            marks: PodMarks::default(),
            deletion_costs: DeletionCostWriter::default(),
            card_conditions: CardConditionWriter::default(),
            pod_status: PodStatusWriter::default(),
            group_status: GroupStatusWriter::default(),
            queue_places: QueuePlaceWriter::default(),
            quota_status: QuotaStatusWriter::default(),
            reservation_status: ReservationStatusWriter::default(),
            problems: ProblemReporter::default(),
            progress: Vec::new(),
        }
    }

    /// Has the core report the timing of its decisions to `observer`.
    pub fn set_observer(&mut self, observer: Box<dyn Observer>) {
        self.handle.core_mut().set_observer(observer);
    }

    /// Until this is called and their Leases are listed, all node agents count as alive.
    pub fn check_agent_liveness(&mut self, liveness: Liveness) {
        self.nodes.check_agent_liveness(liveness);
    }

    /// Takes in an event from the list or watch of one kind.
    pub fn observe(&mut self, kind: ObjectKind, event: WatchEvent, now: Now) {
        self.set_time(now);
        let mut handlers = WatchHandlers {
            is_leading: self.takeover.is_leading(),
            is_placing: self.takeover.is_placing(),
            handle: &mut self.handle,
            informer: &mut self.informer,
            pods: &mut self.pods,
            claims: &mut self.claims,
            nodes: &mut self.nodes,
            binder: &mut self.binder,
            locks: &mut self.locks,
            evictor: &mut self.evictor,
            marks: &mut self.marks,
            deletion_costs: &mut self.deletion_costs,
            pod_status: &mut self.pod_status,
            group_status: &mut self.group_status,
            quota_status: &mut self.quota_status,
            reservation_status: &mut self.reservation_status,
            problems: &mut self.problems,
        };
        handlers.dispatch(kind, event);
        self.forward_progress();
    }

    /// Takes in an event from the list or watch of the node agents' Leases.
    pub fn observe_lease(&mut self, event: WatchEvent<Lease>, now: Now) {
        self.set_time(now);
        let report = match &event {
            WatchEvent::Present(Lease { metadata, .. }) => {
                Some((metadata, metadata.annotations.get(usage::KEY)))
            }
            WatchEvent::Deleted(metadata) => Some((&**metadata, None)),
            _ => None,
        };
        if let Some((node, report)) =
            report.and_then(|(lease, report)| Some((node_of_lease(lease)?, report)))
        {
            // No quota's status depends on this, so it need not go through the handle.
            self.handle.core_mut().handle(usage::event(node, report));
        }
        self.nodes.observe_lease(event, &self.binder, &mut self.handle);
    }

    /// Gives the front end a request from outside. It is answered in a later poll, or at once by
    /// a replica that does not lead.
    pub fn submit(&mut self, request: F::Request, now: Now) {
        self.front_end.submit(request, self.takeover.is_leading(), now.moment);
    }

    /// Takes in how a request has ended.
    pub fn reply(&mut self, Request { job, call, .. }: Request, outcome: Outcome, now: Now) {
        let (handle, pods) = (&mut self.handle, &mut self.pods);
        handle.set_time(now);
        if let Outcome::Unknown(message) | Outcome::Failed(Failure::Refused, message) = &outcome {
            let object = call.target().map(|target| target.key.to_string());
            warn!(?job, object, "a request failed: {message}");
        }
        let requeue = Requeue::after(&call, &outcome);
        self.claims.reply(&call, &outcome);
        match &job {
            Job::Takeover => self.takeover.reply(outcome, &self.informer, handle),
            Job::Fence(uid) => self.takeover.fence_reply(uid, &outcome, handle),
            Job::Bind(uid) => self.binder.reply(uid, &call, &outcome, pods, handle),
            Job::Lock(node) => {
                if let Some(attempt) = self.locks.reply(node, &call, &outcome, handle) {
                    self.binder.lock_attempt_ended(attempt, handle);
                }
            }
            Job::MarkFailed(uid) => {
                self.marks.failed_mark_reply(uid, &outcome, pods, &mut self.locks, handle);
            }
            Job::Evict(uid) => self.evictor.reply(uid, &call, &outcome, handle),
            Job::PodStatus(uid) => self.pod_status.reply(uid, &call, &outcome, pods, now.moment),
            Job::Handshake(node) => self.nodes.handshake_reply(node, &call, &outcome, now.moment),
            Job::GroupStatus(api, key) => self.group_status.reply(*api, key, &call, &outcome),
            Job::QuotaStatus(id) => self.quota_status.reply(id, &call, &outcome),
            Job::ReservationStatus(name) => self.reservation_status.reply(name, &call, &outcome),
            Job::Label(uid) => self.marks.label_reply(uid, &outcome),
            Job::DeletionCosts => self.deletion_costs.reply(&call, &outcome),
            Job::CardCondition(uid) => self.card_conditions.reply(uid, &call, &outcome),
            Job::Event(id) => handle.event_reply(*id, &outcome),
            Job::RecountQuotas | Job::QueuePlaces | Job::RollBackClaim(_) => {}
        }
        handle.queue_mut().finish(job, requeue, now.moment);
        self.forward_progress();
    }

    /// Decides what is due, and returns the requests that may be sent now. Call it after every
    /// batch of watch events and replies, and at [`Self::next_wake`].
    pub fn poll(&mut self, now: Now) -> Vec<Request> {
        self.set_time(now);
        self.nodes.expire_agents(&self.binder, &mut self.handle);
        let mut requests = Vec::new();
        if !self.takeover.is_leading() {
            return requests;
        }
        if self.takeover.finish_fencing(&self.informer, &mut self.handle) {
            self.enqueue_inherited_work();
        }
        self.takeover.finish_catching_up(&self.informer, &mut self.handle);
        self.front_end.decide(Backend {
            is_synced: self.informer.is_synced(),
            is_placing: self.takeover.is_placing(),
            handle: &mut self.handle,
            pods: &self.pods,
            claims: &self.claims,
            binder: &mut self.binder,
            locks: &mut self.locks,
            evictor: &mut self.evictor,
            pod_status: &mut self.pod_status,
            card_conditions: &mut self.card_conditions,
            reservation_status: &mut self.reservation_status,
        });
        while let Some((job, waited)) = self.handle.queue_mut().start(now.moment) {
            let requeue = match self.advance(&job).unwrap_or(Step::Sleep(None)) {
                Step::Send(call) => {
                    requests.push(Request { job, call, waited });
                    continue;
                }
                Step::Again => Requeue::Again,
                Step::Sleep(until) => Requeue::OnDemand(until),
            };
            self.handle.queue_mut().finish(job, requeue, now.moment);
        }
        self.forward_progress();
        requests
    }

    /// When to poll even if nothing comes in. A time in the past means at once.
    pub fn next_wake(&self) -> Option<Moment> {
        let as_leader = self.takeover.is_leading().then(|| {
            let decision = self.front_end.next_wake(self.takeover.is_placing(), &self.handle);
            [self.handle.queue().next_timer(), decision]
        });
        as_leader.into_iter().flatten().chain([self.nodes.next_agent_expiry()]).flatten().min()
    }

    /// Begins to take over from the previous leader.
    pub fn lead(&mut self, handover: Handover) {
        self.takeover.begin(handover);
    }

    /// Stops making requests, before the process exits.
    pub fn retire(&mut self) {
        self.takeover.retire();
    }

    /// What the next leader would be left with.
    pub fn handover(&self) -> Handover {
        let is_clean =
            self.takeover.retired_cleanly() && !self.binder.has_unresolved_binding(&self.pods);
        if is_clean { Handover::Clean } else { Handover::Unsettled }
    }

    /// Whether it has yet to be told to lead.
    pub fn is_standby(&self) -> bool {
        self.takeover.is_standby()
    }

    /// Whether every kind has been listed.
    pub fn is_synced(&self) -> bool {
        self.informer.is_synced()
    }

    /// Whether any node has had an agent, so that the agents' Leases are worth watching.
    pub fn has_agents(&self) -> bool {
        self.nodes.has_agents()
    }

    /// How many requests have not been replied to.
    pub fn in_flight(&self) -> usize {
        self.handle.queue().in_flight()
    }

    /// How many unbound pods are in each state.
    pub fn backlog(&self) -> Backlog {
        self.core().backlog()
    }

    /// How much work is under way. This looks at every pod.
    pub fn in_progress(&self) -> InProgress {
        let (binds, evictions) = (self.binder.count(), self.evictor.count());
        InProgress { backlog: self.backlog(), binds, evictions, requests: self.in_flight() }
    }

    /// What has happened to pods since the last call.
    pub fn take_progress(&mut self) -> Vec<ProgressEntry> {
        std::mem::take(&mut self.progress)
    }

    /// The core, for reports on what it holds.
    pub fn core(&self) -> &Scheduler {
        self.handle.core()
    }

    /// Lends the core for a snapshot or an explanation, which need it mutable for their dry runs.
    pub(crate) fn lend_core(&mut self) -> &mut Scheduler {
        self.handle.core_mut()
    }

    /// Ends the driver, and keeps what its core knows of the cluster.
    pub fn into_core(self) -> Scheduler {
        self.handle.into_core()
    }

    /// How many entries all components hold. Tests check that an empty cluster leaves none.
    pub fn footprint(&self) -> usize {
        self.handle.footprint()
            + self.informer.footprint()
            + self.pods.footprint()
            + self.claims.footprint()
            + self.nodes.footprint()
            + self.binder.footprint()
            + self.locks.footprint()
            + self.evictor.count()
            + self.marks.footprint()
            + self.deletion_costs.footprint()
            + self.card_conditions.footprint()
            + self.pod_status.footprint()
            + self.group_status.footprint()
            + self.quota_status.footprint()
            + self.reservation_status.footprint()
            + self.problems.footprint()
    }

    /// The core counts what the teams hold as time passes, so its time stands still until it knows all pods.
    fn set_time(&mut self, now: Now) {
        self.handle.set_time(now);
        if self.informer.is_synced() {
            self.handle.core_mut().advance_to(now.moment);
        }
    }

    /// Runs one job. `None` means that it has nothing to do until it is enqueued again.
    fn advance(&mut self, job: &Job) -> Option<Step> {
        let (handle, pods) = (&mut self.handle, &self.pods);
        match job {
            Job::Takeover => self.takeover.advance(pods, handle),
            Job::Fence(uid) => self.takeover.advance_fence(uid, handle),
            Job::Bind(uid) => self.binder.advance(
                uid,
                (pods, &self.claims),
                &mut self.locks,
                &mut self.evictor,
                handle,
            ),
            Job::Lock(node) => {
                let step =
                    self.locks.advance(node, self.takeover.is_placing(), &self.informer, handle);
                self.nodes.set_lock_stall(node, self.locks.stall(node), &self.binder, handle);
                step
            }
            Job::MarkFailed(uid) => self.marks.advance_failed_mark(uid, pods),
            Job::Evict(uid) => self.evictor.advance(uid, self.binder.contains(uid), handle),
            // A pod that is being bound may count on the allocation. If it fails, it waits too.
            Job::RollBackClaim(key) if self.binder.is_binding_with(key) => None,
            Job::RollBackClaim(key) => {
                self.claims.roll_back(key, |uid| self.pod_status.is_waiting(uid)).map(Step::Send)
            }
            Job::PodStatus(uid) => self.pod_status.advance(uid, pods, &self.binder, handle),
            Job::Handshake(node) => self.nodes.advance_handshake(node, &self.binder, handle),
            Job::GroupStatus(api, key) => self.group_status.advance(*api, key, handle),
            Job::QueuePlaces => self.queue_places.advance(&mut self.pod_status, pods, handle),
            Job::RecountQuotas => self.quota_status.recount(handle),
            Job::QuotaStatus(id) => self.quota_status.advance(id, handle.now()),
            Job::ReservationStatus(name) => self.reservation_status.advance(name, handle),
            Job::Label(uid) => self.marks.advance_label(uid, pods),
            Job::DeletionCosts => self.deletion_costs.advance(pods, handle),
            Job::CardCondition(uid) => self.card_conditions.advance(uid, pods),
            Job::Event(id) => handle.advance_event(*id),
        }
    }

    /// A standby enqueues nothing, so a new leader looks at everything that may need a write.
    fn enqueue_inherited_work(&mut self) {
        let jobs = (self.locks.jobs().chain(self.nodes.jobs()))
            .chain(self.marks.jobs())
            .chain(self.group_status.jobs())
            .chain([Job::RecountQuotas]);
        jobs.for_each(|job| self.handle.enqueue(job));
        self.deletion_costs.rank_soon(&mut self.handle);
        self.problems.report_all(&mut self.handle);
    }

    fn forward_progress(&mut self) {
        for entry in self.handle.drain_progress() {
            self.front_end.pod_progressed(&entry.uid, &entry.progress);
            self.progress.push(entry);
        }
    }
}
