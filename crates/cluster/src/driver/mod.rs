//! The live scheduler's logic: changes, replies and time go in, requests come out.
//!
//! Only the watch tells the core what exists. Replies steer the job that made the request, and at
//! most supply a newer version for the next precondition. Each module below owns one table or one
//! job, and adds its methods to [`Driver`].

mod agenda;
mod agents;
mod binder;
mod events;
mod evictor;
mod extender;
mod fence;
mod groups;
mod handshake;
mod held;
mod locks;
mod mirror;
mod nodes;
mod pods;
mod quotas;
mod status;
mod takeover;
mod volumes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stowage_api::Translator;
use stowage_api::objects::ObjectKind;
use stowage_core::model::{Moment, Name};
use stowage_core::{Action, Backlog, Event, Scheduler};
use stowage_observe::metrics::{Milestone, Workload};
use tracing::warn;

use self::agenda::{Agenda, Job, Next};
pub use self::agents::Liveness;
pub(crate) use self::agents::node_of;
pub use self::extender::{Filtered, Question};
pub use self::takeover::Handover;
use self::takeover::Role;
use crate::protocol::{Answer, Call, Change, Failure, Now, Outcome};

/// How many pods the core may try before changes and replies are looked at again.
const ATTEMPTS_PER_POLL: usize = 64;
/// How long the core waits for binds at most, as requests that hang must not stop all deciding.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A call to make. Hand it back to [`Driver::reply`] exactly once.
#[derive(Debug)]
pub struct Request {
    job: Job,
    /// What to send.
    pub call: Call,
    /// How long it waited for room among the requests in flight.
    pub waited: Duration,
}

/// What a job does with its turn.
enum Step {
    Send(Call),
    /// Its state has moved on, so it wants another turn.
    Again,
    Sleep(Option<Moment>),
}

impl Step {
    const IDLE: Self = Self::Sleep(None);
}

/// One scheduler process. It starts as a standby, which follows the cluster and asks for nothing.
pub struct Driver {
    translator: Arc<Translator>,
    scheduler_names: Vec<Name>,
    /// The wall time of moment zero.
    epoch: Timestamp,
    now: Now,
    core: Scheduler,
    last_step: Moment,
    role: Role,
    agenda: Agenda,
    mirror: mirror::Mirror,
    pods: pods::Pods,
    nodes: BTreeMap<Name, nodes::Site>,
    agents: agents::Agents,
    binds: BTreeMap<Name, binder::Bind>,
    fences: fence::Tokens,
    storage: volumes::Storage,
    evictions: BTreeMap<Name, evictor::Eviction>,
    events: events::Backlog,
    groups: groups::Groups,
    quotas: quotas::Quotas,
    milestones: Vec<(Name, Milestone, Moment)>,
    /// Present if kube-scheduler chooses the nodes, and we only the devices.
    extender: Option<extender::Extender>,
}

impl Driver {
    /// A driver for the pods that name one of `scheduler_names`. No other process, past or present,
    /// may have the same `identity`. `epoch` is the wall time of moment zero.
    pub fn new(
        translator: Arc<Translator>,
        scheduler_names: Vec<Name>,
        identity: Name,
        epoch: Timestamp,
    ) -> Self {
        Self {
            core: Scheduler::new(translator.catalog(), translator.settings()),
            translator,
            scheduler_names,
            epoch,
            now: Now { moment: Moment::ZERO, wall: epoch },
            last_step: Moment::ZERO,
            role: Role::Standby,
            agenda: Agenda::default(),
            mirror: mirror::Mirror::default(),
            pods: pods::Pods::default(),
            nodes: BTreeMap::new(),
            agents: agents::Agents::default(),
            binds: BTreeMap::new(),
            fences: fence::Tokens::new(identity),
            storage: volumes::Storage::default(),
            evictions: BTreeMap::new(),
            events: events::Backlog::default(),
            groups: groups::Groups::default(),
            quotas: quotas::Quotas::default(),
            milestones: Vec::new(),
            extender: None,
        }
    }

    /// Takes in what the list or watch of one kind has said.
    pub fn observe(&mut self, kind: ObjectKind, change: Change, now: Now) {
        self.now = now;
        self.reflect(kind, change);
    }

    /// Takes in how a request has ended.
    pub fn reply(&mut self, Request { job, call, .. }: Request, outcome: Outcome, now: Now) {
        self.now = now;
        if let Outcome::Unknown(message) | Outcome::Failed(Failure::Refused, message) = &outcome {
            let object = call.target().map(|target| target.key.to_string());
            warn!(?job, object, "a request failed: {message}");
        }
        let next = pace(&call, &outcome);
        match &job {
            Job::Survey => self.surveyed(outcome),
            Job::Fence(uid) => self.predecessor_fenced(uid, &outcome),
            Job::Bind(uid) => self.bind_replied(uid, &call, &outcome),
            Job::Lock(node) => self.lock_replied(node, &call, &outcome),
            Job::MarkFailed(uid) => self.marked_failed(uid, &outcome),
            Job::Evict(uid) => self.eviction_replied(uid, &call, &outcome),
            Job::Status(uid) => self.status_replied(uid, &call, &outcome),
            Job::Handshake(node) => self.handshake_replied(node, &call, &outcome),
            Job::Group(api, key) => self.groups.replied(*api, key, &call, &outcome),
            Job::Quota(id) => self.quotas.replied(id, &call, &outcome),
            Job::Label(uid) => self.pods.labelled(uid, &outcome),
            Job::Event(id) => self.event_replied(*id, &outcome),
            Job::TallyQuotas => {}
        }
        self.agenda.finish(job, next, now.moment);
    }

    /// Decides what is due, and returns the requests that there is room for. Call it after every
    /// batch of changes and replies, and at [`Self::next_wake`].
    pub fn poll(&mut self, now: Now) -> Vec<Request> {
        self.now = now;
        self.close_silent_nodes();
        let mut requests = Vec::new();
        if matches!(self.role, Role::Standby | Role::Retiring { .. }) {
            return requests;
        }
        self.advance_takeover();
        if self.extender.is_some() {
            self.serve_questions();
        } else if self.is_placing() && now.moment >= self.next_step() {
            self.last_step = now.moment;
            for action in self.core.step(now.moment, ATTEMPTS_PER_POLL) {
                self.carry_out(action);
            }
        }
        while let Some((job, waited)) = self.agenda.start(now.moment) {
            match self.advance(&job) {
                Step::Send(call) => requests.push(Request { job, call, waited }),
                Step::Again => self.agenda.finish(job, Next::Again, now.moment),
                Step::Sleep(until) => self.agenda.finish(job, Next::Woken(until), now.moment),
            }
        }
        requests
    }

    /// When to poll even if nothing comes in. A time in the past means at once.
    pub fn next_wake(&self) -> Option<Moment> {
        let own = match self.role {
            Role::Standby | Role::Retiring { .. } => None,
            _ if let Some(extender) = &self.extender => {
                self.agenda.next_alarm().into_iter().chain(extender.next_alarm()).min()
            }
            Role::Placing => {
                let due = self.core.is_busy().then_some(self.now.moment).or(self.core.next_wake());
                let due = due.map(|due| due.max(self.next_step()));
                self.agenda.next_alarm().into_iter().chain(due).min()
            }
            _ => self.agenda.next_alarm(),
        };
        own.into_iter().chain(self.agents.next_expiry()).min()
    }

    /// Whether every kind has been listed.
    pub fn is_synced(&self) -> bool {
        self.mirror.is_synced()
    }

    /// How many requests have not been replied to.
    pub fn in_flight(&self) -> usize {
        self.agenda.in_flight()
    }

    /// How many unbound pods are in each state.
    pub fn backlog(&self) -> Backlog {
        self.core.backlog()
    }

    /// What it has on its hands. This looks at every pod.
    pub fn workload(&self) -> Workload {
        let (binds, evictions) = (self.binds.len(), self.evictions.len());
        Workload { backlog: self.backlog(), binds, evictions, requests: self.in_flight() }
    }

    /// What has happened since the last call, each with the pod's uid and the time.
    pub fn take_milestones(&mut self) -> Vec<(Name, Milestone, Moment)> {
        std::mem::take(&mut self.milestones)
    }

    /// Whether it has yet to be told to lead.
    pub fn is_standby(&self) -> bool {
        matches!(self.role, Role::Standby)
    }

    /// The core, for reports on what it holds.
    pub fn core(&self) -> &Scheduler {
        &self.core
    }

    /// The core, for snapshots, explanations and its observer. Events are the driver's to give.
    pub fn core_mut(&mut self) -> &mut Scheduler {
        &mut self.core
    }

    /// How many entries all tables hold together. Once the cluster is empty and still, none do.
    pub fn footprint(&self) -> usize {
        let own = [self.nodes.len(), self.binds.len(), self.evictions.len(), self.agenda.len()];
        let parts = [self.mirror.len(), self.pods.len(), self.storage.len(), self.events.len()];
        own.into_iter().chain(parts).chain([self.groups.len(), self.quotas.len()]).sum()
    }

    /// Pods are placed only as fast as they are bound. The rest stay in the core's queue, where one
    /// of higher priority can pass them.
    fn next_step(&self) -> Moment {
        if self.agenda.is_saturated() { self.last_step + LONGEST_PAUSE } else { Moment::ZERO }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Bind { uid, placement } => self.start_bind(uid, placement),
            Action::Wait { uid, reason } => self.report_reason(uid, reason),
            Action::Nominate { uid, node } => self.report_nomination(uid, node),
            Action::Evict(eviction) => self.start_eviction(&eviction),
        }
    }

    fn advance(&mut self, job: &Job) -> Step {
        let step = match job {
            // What a pod, a gang or a quota is told is kube-scheduler's business then.
            Job::Status(_) | Job::Group(..) | Job::TallyQuotas if self.extender.is_some() => None,
            Job::Survey => self.survey(),
            Job::Fence(uid) => self.fence_predecessor(uid),
            Job::Bind(uid) => self.advance_bind(uid),
            Job::Lock(node) => self.advance_lock(node),
            Job::MarkFailed(uid) => self.pods.mark_failed(uid),
            Job::Evict(uid) => self.advance_eviction(uid),
            Job::Status(uid) => self.advance_status(uid),
            Job::Handshake(node) => self.advance_handshake(node),
            Job::Group(api, key) => self.groups.advance(*api, key, self.now),
            Job::TallyQuotas => self.tally_quotas(),
            Job::Quota(id) => self.quotas.advance(id, self.now),
            Job::Label(uid) => self.pods.label(uid),
            Job::Event(id) => self.events.advance(*id),
        };
        step.unwrap_or(Step::IDLE)
    }

    /// Until the take-over has begun its chores, which wakes every job, this does nothing.
    fn wake(&mut self, job: Job) {
        if matches!(self.role, Role::CatchingUp(_) | Role::Placing) {
            self.agenda.wake(job);
        }
    }

    fn tell(&mut self, event: Event) {
        if let (Some(extender), Event::BindRefused { uid, message }) = (&mut self.extender, &event)
        {
            extender.end_bind(uid, Err(message));
        }
        self.core.handle(event);
        self.quotas_may_have_changed();
    }

    fn passed(&mut self, uid: &Name, milestone: Milestone) {
        if let (Some(extender), Milestone::Bound) = (&mut self.extender, &milestone) {
            extender.end_bind(uid, Ok(()));
        }
        self.milestones.push((uid.clone(), milestone, self.now.moment));
    }

    fn is_ours(&self, scheduler: &str) -> bool {
        self.scheduler_names.iter().any(|name| **name == *scheduler)
    }
}

/// How soon a job may follow one request with the next.
fn pace(call: &Call, outcome: &Outcome) -> Next {
    let assumed = call.target().and_then(|target| target.version);
    match (call, outcome) {
        // A write that changed nothing, as when a webhook undoes it, must not be repeated at once.
        (_, Outcome::Done(Answer::Written(version))) if Some(*version) == assumed => Next::Backoff,
        (Call::ReadPod(_), Outcome::Done(_) | Outcome::Failed(Failure::NotFound, _)) => Next::Again,
        (Call::AnnotatePod { .. }, Outcome::Done(_)) => Next::Outdated,
        (_, Outcome::Done(_)) => Next::Progress,
        (_, Outcome::Failed(Failure::Conflict, _)) => Next::Outdated,
        _ => Next::Backoff,
    }
}

/// Whether sending the same request again could change the outcome.
fn is_worth_repeating(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Unknown(_) | Outcome::Failed(Failure::NotNow, _))
}
