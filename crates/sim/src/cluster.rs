//! The virtual cluster: it tells the scheduler what happens, and carries out what that decides.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stowage_api::objects::{Object, PodStatus, Text};
use stowage_api::protocol::cpus;
use stowage_api::wording::{self, Reader};
use stowage_api::{Context, Translator, admission, keys, peers, translate};
use stowage_core::model::{
    DraChange, Labels, Moment, Name, Network, ObjectKey, Placement, PodState, ResourceSlice,
};
use stowage_core::reason::{Blocker, Reason};
use stowage_core::{Action, Event, ReservationPhase, Scheduler};

use crate::audit::{Auditor, Overcommit};
use crate::budget::Budgets;
use crate::claims::Claims;
use crate::history::{Change, Decision, History};
use crate::outcome::{Outcome, PodOutcome, ReservationOutcome, State};
use crate::pod_set::Stage;
use crate::resource_claims::ResourceClaims;
use crate::store::Store;
use crate::timeline::{ARRIVES_AFTER, Due, RUNS_FOR, STOPS_IN, Timeline, duration_in};

/// The first second of 2026.
const EPOCH: Timestamp = Timestamp::constant(1_767_225_600, 0);
pub(crate) const CONTEXT: Context = Context { ours: true, epoch: EPOCH, offline: true };
/// Kubernetes' default. A pod that takes much longer to stop is one that something holds up.
const GRACE_PERIOD: Duration = Duration::from_secs(30);

/// How far one pod has come.
#[derive(Default)]
struct Progress {
    outcome: PodOutcome,
    runs_for: Option<Duration>,
    stops_in: Option<Duration>,
    /// Why it waits.
    reason: Option<Arc<Reason>>,
}

pub(crate) struct Cluster<'a> {
    translator: &'a Translator,
    scheduler: Scheduler,
    auditor: Auditor<'a>,
    store: Store,
    claims: Claims,
    resource_claims: ResourceClaims<'a>,
    budgets: Budgets,
    timeline: Timeline,
    history: History,
    /// Parallel to the store's pods.
    progress: Vec<Progress>,
    by_uid: HashMap<Name, usize>,
    namespaces: HashSet<Name>,
    reservations: BTreeMap<Name, ReservationPhase>,
    now: Moment,
}

impl<'a> Cluster<'a> {
    pub fn new(translator: &'a Translator, mut store: Store, history: History) -> Self {
        let mut cluster = Self {
            translator,
            scheduler: Scheduler::new(translator.catalog(), translator.settings())
                .with_epoch(EPOCH.as_millisecond()),
            auditor: Auditor::new(translator),
            claims: Claims::new(&mut store.objects),
            resource_claims: ResourceClaims::new(
                translator,
                &store.objects,
                std::mem::take(&mut store.resource_claim_templates),
            ),
            budgets: Budgets::new(&store.objects),
            store,
            timeline: Timeline::default(),
            history,
            progress: Vec::new(),
            by_uid: HashMap::new(),
            namespaces: HashSet::new(),
            reservations: BTreeMap::new(),
            now: Moment::ZERO,
        };
        for broken in &cluster.store.broken {
            let event = broken
                .known_as
                .and_then(|kind| translate::unreadable(kind, &broken.meta, &broken.cause));
            event.into_iter().for_each(|event| cluster.scheduler.handle(event));
        }
        (0..cluster.store.objects.len()).for_each(|object| cluster.expect_object(object));
        (0..cluster.store.pods.len()).for_each(|pod| cluster.expect_pod(pod, true));
        cluster
    }

    pub fn scheduler(&mut self) -> &mut Scheduler {
        &mut self.scheduler
    }

    pub fn next_change(&self) -> Option<Moment> {
        self.timeline.next_time()
    }

    /// Lets everything happen that is due by `now`.
    pub fn advance_to(&mut self, now: Moment) {
        self.now = now;
        self.scheduler.advance_to(now);
        while let Some(due) = self.timeline.pop_due(now) {
            match due {
                Due::PodFinishes(pod) => self.finish(pod),
                Due::EvictedPodStops(pod) => self.end(pod, "Failed", Change::PodGone(pod)),
                Due::NodeLeaves(object) => self.remove_node(object),
                Due::ObjectArrives(object) => self.create_object(object),
                Due::PodArrives(pod) => self.create_pod(pod),
            }
        }
    }

    /// Carries out the actions of one step.
    pub fn carry_out(&mut self, actions: Vec<Action>) -> Result<(), Overcommit> {
        for action in actions {
            let decision = match action {
                Action::Wait { uid, reason } => {
                    self.progress[self.by_uid[&uid]].reason = Some(reason);
                    continue;
                }
                Action::Bind { uid, placement } => {
                    self.bind(self.by_uid[&uid], &placement)?;
                    Decision::Bind(self.by_uid[&uid])
                }
                Action::Evict(eviction) => {
                    let victim = self.by_uid[&eviction.uid];
                    let reader = Reader::Namespace(&self.progress[victim].outcome.namespace);
                    self.evict(victim, wording::eviction(reader, &eviction), eviction.grace_period);
                    Decision::Evict {
                        victim,
                        beneficiary: eviction.beneficiary.key().clone(),
                        cause: eviction.cause,
                    }
                }
                Action::ReportCard { .. } => continue,
                Action::ReportReservation(own, phase) => {
                    let node = phase
                        .node()
                        .filter(|_| matches!(phase, ReservationPhase::Available(_)))
                        .cloned();
                    self.reservations.insert(own.name.clone(), phase);
                    Decision::Hold(own.name, node)
                }
                Action::Nominate { uid, node } => Decision::Nominate(self.by_uid[&uid], node),
                Action::Reserve { uid, node } => Decision::Reserve(self.by_uid[&uid], node),
            };
            self.history.note_decision(decision);
        }
        self.history.end_step(self.now);
        Ok(())
    }

    pub fn into_outcome(mut self) -> Outcome {
        let has_nodes = self.store.objects.iter().any(|object| matches!(object, Object::Node(_)));
        let mut warnings =
            Vec::from_iter((!has_nodes).then(|| "the input has no nodes".to_owned()));
        warnings.append(&mut self.store.warnings);
        warnings.extend(self.claims.warning().into_iter().chain(self.store.held_back_warnings()));
        for object in self.store.objects.iter().filter(|own| matches!(own, Object::HyperNode(_))) {
            let name = &object.meta().name.0;
            let problem = self.scheduler.switch_problem(name);
            warnings.extend(
                problem.map(|own| format!("HyperNode {name}: {}", wording::switch_problem(&own))),
            );
        }
        let pod = |Progress { mut outcome, reason, .. }: Progress| {
            let told = reason.map(|reason| self.translator.describe(&reason, &outcome.namespace));
            outcome.message = outcome.message.or(told);
            outcome
        };
        let reservation = |(name, phase): (Name, ReservationPhase)| {
            let message = match &phase {
                ReservationPhase::Pending(why) => {
                    Some(wording::describe(self.translator.profiles(), why))
                }
                _ => None,
            };
            ReservationOutcome { name, phase: phase.name(), node: phase.node().cloned(), message }
        };
        Outcome {
            reservations: self.reservations.into_iter().map(reservation).collect(),
            pods: self.progress.into_iter().map(pod).collect(),
            nodes: self.scheduler.node_reports(),
            quotas: self.scheduler.quota_reports(),
            warnings,
            objects: self.store.pods.into_iter().map(|stored| stored.pod).collect(),
            history: self.history.into_steps(),
            scheduler: self.scheduler,
        }
    }

    /// Puts an object other than a pod on the timeline.
    fn expect_object(&mut self, position: usize) {
        let object = &self.store.objects[position];
        // A workload is there from the start, and the annotations that count are on its template.
        if let Object::Owner(..) = object {
            return self.timeline.add(Moment::ZERO, Due::ObjectArrives(position));
        }
        let mut time = |annotation: &str, applies: bool| {
            let problem = match duration_in(object.meta(), annotation) {
                Ok(Some(_)) if !applies => format!("{annotation} is not read on this kind"),
                Ok(time) => return time,
                Err(cause) => cause,
            };
            let (kind, name) = (object.kind().names().1, &object.meta().name);
            self.store.warnings.push(format!("{kind} {name}: {problem}"));
            None
        };
        let is_node = matches!(object, Object::Node(_));
        let may_come_later = matches!(
            object,
            Object::PodGroup(..)
                | Object::ElasticQuota(..)
                | Object::Queue(..)
                | Object::ResourceQuota(_)
                | Object::Reservation(_)
                | Object::ResourceSlice(_)
                | Object::DeviceClass(_)
                | Object::DeviceTaintRule(..)
        );
        let arrival = time(ARRIVES_AFTER, is_node || may_come_later).unwrap_or_default();
        self.timeline.add(arrival, Due::ObjectArrives(position));
        if let Some(stay) = time(RUNS_FOR, is_node) {
            // Endings come before arrivals, so a node that stayed no time would never leave.
            let stay = stay.max(Duration::from_nanos(1));
            self.timeline.add(arrival.saturating_add(stay), Due::NodeLeaves(position));
        }
    }

    fn create_object(&mut self, position: usize) {
        self.history.note_change(Change::ObjectChanged);
        let (object, warnings) = (&self.store.objects[position], &mut self.store.warnings);
        match object {
            Object::Node(node) => {
                let (own, problems) = self.translator.node(node);
                warnings.extend(problems.iter().map(|text| format!("node {}: {text}", own.name)));
                self.auditor.add_node(&own);
                return self.scheduler.handle(Event::Node(own));
            }
            Object::Topology(topology) => {
                let name = &topology.metadata.name.0;
                match translate::layout(topology) {
                    Ok(Some(layout)) => self.auditor.add_layout(name.clone(), layout),
                    Ok(None) => {}
                    Err(cause) => warnings.push(format!("topology of {name}: {cause}")),
                }
            }
            Object::Namespace(own) => drop(self.namespaces.insert(own.metadata.name.0.clone())),
            Object::HyperNode(own) => {
                let problem = translate::switch(own).err();
                warnings.extend(
                    problem.map(|cause| format!("HyperNode {}: {cause}", own.metadata.name)),
                );
            }
            _ => {}
        }
        let event = self.translator.event(object);
        if let Event::Network(id, Some(Network { problem: Some(cause), .. })) = &event {
            warnings.push(format!("{id} cannot be used: {cause}"));
        }
        if let Event::Dra(change) = &event
            && let DraChange::Slice(_, Some(ResourceSlice { pool, problem: Some(cause), .. })) =
                &**change
        {
            warnings.push(format!("pool {pool} cannot be used: {cause}"));
        }
        self.scheduler.handle(event);
    }

    /// The node's pods go with it, as they do when Kubernetes collects them.
    fn remove_node(&mut self, position: usize) {
        self.history.note_change(Change::ObjectChanged);
        let name = self.store.objects[position].meta().name.0.clone();
        self.scheduler.handle(Event::NodeGone(name.clone()));
        for pod in 0..self.progress.len() {
            let outcome = &self.progress[pod].outcome;
            if outcome.node.as_ref() == Some(&name) {
                if outcome.state == State::Running {
                    self.evict(pod, format!("node {name} was removed"), None);
                }
                self.end(pod, "Failed", Change::PodGone(pod));
            }
        }
    }

    /// Puts a pod of the store on the timeline. One that is created during the run is never late.
    fn expect_pod(&mut self, position: usize, may_be_late: bool) {
        let stored = &mut self.store.pods[position];
        let meta = &stored.pod.metadata;
        let mut time = |annotation: &str| {
            duration_in(meta, annotation)
                .map_err(|cause| stored.refusal.get_or_insert(cause))
                .ok()?
        };
        let delay = time(ARRIVES_AFTER).filter(|_| may_be_late).unwrap_or_default();
        let (runs_for, stops_in) = (time(RUNS_FOR), time(STOPS_IN));
        let ObjectKey { namespace, name } = meta.key();
        if runs_for.is_some() {
            // A pod that is always restarted could not finish.
            stored.pod.spec.restart_policy = "Never".into();
        }
        let outcome = PodOutcome { namespace, name, ..PodOutcome::default() };
        self.progress.push(Progress { outcome, runs_for, stops_in, reason: None });
        self.by_uid.insert(stored.pod.metadata.uid.0.clone(), position);
        self.timeline.add(self.now.saturating_add(delay), Due::PodArrives(position));
    }

    fn create_pod(&mut self, position: usize) {
        self.history.note_change(Change::PodArrived(position));
        let templates = self.store.claim_templates(&self.store.pods[position]).to_vec();
        let stored = &mut self.store.pods[position];
        match peers::rewritten(self.translator.profiles(), &stored.pod) {
            Ok(Cow::Owned(rewritten)) => *stored.pod = rewritten,
            Ok(Cow::Borrowed(_)) => {}
            Err(refusal) => _ = stored.refusal.get_or_insert(refusal),
        }
        let (pod, outcome) = (&mut stored.pod, &mut self.progress[position].outcome);
        let unbound = pod.spec.node_name.is_empty();
        let namespace = &pod.metadata.namespace.0;
        if self.namespaces.insert(namespace.clone()) {
            let labels = Labels::from_iter([("kubernetes.io/metadata.name", namespace.clone())]);
            self.scheduler.handle(Event::Namespace(namespace.clone(), Some(labels)));
        }
        if pod.is_terminal() || (unbound && pod.metadata.deletion_timestamp.is_some()) {
            (outcome.state, outcome.node) = (State::Finished, pod.spec.node_name.filled());
            outcome.ended_at = Some(self.now);
            return self.scheduler.handle(self.translator.pod(pod, CONTEXT));
        }
        if stored.has_lost_its_node {
            (outcome.state, outcome.node, outcome.ended_at) =
                (State::Evicted, pod.spec.node_name.filled(), Some(self.now));
            outcome.eviction = Some(format!("its node {} is not in the input", pod.spec.node_name));
            return;
        }
        if unbound || self.translator.plans_moves() {
            for claim in self.claims.prepare(pod, &templates) {
                self.scheduler.handle(self.translator.event(&claim));
            }
        }
        if !unbound {
            let problem = stored.refusal.take().or(translate::pod_requests(pod).err());
            let warning = problem.map(|text| format!("running pod {}: {text}", pod.metadata.key()));
            self.store.warnings.extend(warning);
            let records = self.translator.profiles().iter().map(|own| &*own.record.allocated);
            for key in records.chain([keys::NODE, cpus::STATUS]) {
                let recorded = pod.metadata.annotations.get(key);
                outcome.annotations.extend(recorded.map(|text| (key.to_owned(), text.to_owned())));
            }
            if let Some(time) = &mut pod.metadata.deletion_timestamp {
                // A dump has today's dates, and the simulation's clock starts earlier.
                *time = wall_time(self.now.saturating_add(GRACE_PERIOD)).min(*time);
                let progress = &mut self.progress[position];
                progress.runs_for = progress.runs_for.or(progress.stops_in);
            }
            self.count_in_budgets(position, 1, 0);
            return self.start(position);
        }
        match self.resource_claims.generate(pod) {
            Ok(events) => events.into_iter().for_each(|event| self.scheduler.handle(event)),
            Err(refusal) => _ = stored.refusal.get_or_insert(refusal),
        }
        let event = self.translator.pod(pod, CONTEXT);
        let denial = || admission::review(self.translator.profiles(), pod).err();
        let excess = || self.translator.check_limits(pod).err();
        if let Some(refusal) = stored
            .refusal
            .take()
            .or_else(excess)
            .or_else(denial)
            .or_else(|| unreadable_request(&event))
        {
            (outcome.state, outcome.message) = (State::Refused, Some(refusal));
            return;
        }
        self.scheduler.handle(event);
        self.count_in_budgets(position, 1, 0);
    }

    fn bind(&mut self, position: usize, placement: &Placement) -> Result<(), Overcommit> {
        for binding in &placement.volumes {
            for object in self.claims.bind(binding, &placement.node) {
                self.scheduler.handle(self.translator.event(&object));
            }
        }
        let pod = &mut self.store.pods[position].pod;
        let annotations = self.translator.record(pod, placement, wall_time(self.now));
        annotations.iter().for_each(|(key, value)| pod.metadata.annotations.insert(key, &**value));
        self.progress[position].outcome.annotations = annotations;
        pod.spec.node_name = Text(placement.node.name.clone());
        let resource_claim_statuses = std::mem::take(&mut pod.status.resource_claim_statuses);
        pod.status =
            PodStatus { phase: "Running".into(), resource_claim_statuses, ..PodStatus::default() };
        self.resource_claims.allocate(pod, placement, wall_time(self.now));
        self.auditor.check(pod)?;
        self.start(position);
        Ok(())
    }

    /// Has a pod that is on a node run.
    fn start(&mut self, position: usize) {
        let (pod, progress) = (&mut self.store.pods[position].pod, &mut self.progress[position]);
        pod.status.start_time = Some(wall_time(self.now));
        progress.reason = None;
        let outcome = &mut progress.outcome;
        (outcome.state, outcome.node, outcome.bound_at) =
            (State::Running, pod.spec.node_name.filled(), Some(self.now));
        if let Some(time) = progress.runs_for {
            self.timeline.add(self.now.saturating_add(time), Due::PodFinishes(position));
        }
        self.resource_claims
            .reserve(pod)
            .into_iter()
            .for_each(|event| self.scheduler.handle(event));
        outcome.claims = self.resource_claims.outcomes(pod);
        self.auditor.add_running(pod);
        self.scheduler.handle(self.translator.pod(pod, CONTEXT));
        self.count_in_budgets(position, 0, 1);
        self.store.reach(position, Stage::Running);
        self.expect_new_pods();
    }

    fn finish(&mut self, position: usize) {
        if self.progress[position].outcome.state == State::Running {
            self.progress[position].outcome.state = State::Finished;
            self.end(position, "Succeeded", Change::PodFinished(position));
            self.count_in_budgets(position, -1, -1);
            self.store.reach(position, Stage::Finished);
            self.expect_new_pods();
        }
    }

    /// The pod begins to shut down, and its controller replaces it at once.
    /// `grace_period` takes the place of the pod's own, also if it is shutting down already.
    fn evict(&mut self, position: usize, why: String, grace_period: Option<Duration>) {
        let (stored, progress) = (&mut self.store.pods[position], &mut self.progress[position]);
        let own = stored.pod.spec.termination_grace_period_seconds;
        let own = own.map_or(GRACE_PERIOD, |own| Duration::from_secs(own.try_into().unwrap_or(0)));
        let grace_period = grace_period.unwrap_or(own);
        let stops_in = progress.stops_in.unwrap_or_default();
        // A pod that outlasts its own grace period is held up by something that a kill does not cure.
        let stops_in = if stops_in > own { stops_in } else { stops_in.min(grace_period) };
        self.timeline.add(self.now.saturating_add(stops_in), Due::EvictedPodStops(position));
        if !stops_in.is_zero() {
            let deadline = wall_time(self.now.saturating_add(grace_period));
            stored.pod.metadata.deletion_timestamp = Some(deadline);
            self.scheduler.handle(self.translator.pod(&stored.pod, CONTEXT));
        }
        if std::mem::replace(&mut progress.outcome.state, State::Evicted) == State::Evicted {
            return;
        }
        progress.outcome.eviction = Some(why);
        let workload = stored.workload;
        // An evicted pod that nobody replaces stays missing from its budget.
        self.count_in_budgets(position, if workload.is_some() { -1 } else { 0 }, -1);
        self.store.replace(position);
        self.expect_new_pods();
    }

    /// Puts the pods that workloads have just created on the timeline.
    fn expect_new_pods(&mut self) {
        (self.progress.len()..self.store.pods.len()).for_each(|pod| self.expect_pod(pod, false));
    }

    /// Frees what the pod holds, unless it has ended already.
    fn end(&mut self, position: usize, phase: &str, change: Change) {
        let ended_at = &mut self.progress[position].outcome.ended_at;
        if ended_at.is_none() {
            *ended_at = Some(self.now);
            let pod = &mut self.store.pods[position].pod;
            pod.status.phase = phase.into();
            self.auditor.remove(pod);
            self.scheduler.handle(self.translator.pod(pod, CONTEXT));
            self.resource_claims
                .release(pod)
                .into_iter()
                .for_each(|event| self.scheduler.handle(event));
            self.history.note_change(change);
        }
    }

    /// Tells the budgets that more or fewer such pods are expected, and healthy.
    fn count_in_budgets(&mut self, position: usize, expected: i64, healthy: i64) {
        let pod = &self.store.pods[position].pod.metadata;
        for event in self.budgets.count(pod, expected, healthy) {
            self.scheduler.handle(event);
        }
    }
}

fn wall_time(moment: Moment) -> Timestamp {
    EPOCH.checked_add(moment).unwrap_or(Timestamp::MAX)
}

pub(crate) fn unreadable_request(event: &Event) -> Option<String> {
    let Event::Pod(pod) = event else { return None };
    match &pod.state {
        PodState::Blocked(Blocker::Invalid(cause)) => Some(cause.to_string()),
        _ => None,
    }
}
