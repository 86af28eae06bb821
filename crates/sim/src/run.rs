//! The simulation itself. At each instant: endings, then arrivals, then decisions.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stowage_api::objects::{Object, Pod, Text};
use stowage_api::protocol::cpus;
use stowage_api::{Context, Translator, admission, duration, keys, translate, wording};
use stowage_core::model::{Labels, Moment, Name, ObjectKey, Placement, PodState};
use stowage_core::reason::{Blocker, Reason};
use stowage_core::{Action, Event, Eviction, Scheduler};

use crate::audit::{Auditor, Overcommit};
use crate::budget::Budget;
use crate::claims::Claims;
use crate::manifest::Manifests;
use crate::outcome::{Outcome, PodOutcome, State};
use crate::roster::{POD_LIMIT, Roster};

const ARRIVES_AFTER: &str = "stowage.dev/arrives-after";
const RUNS_FOR: &str = "stowage.dev/runs-for";
/// The first second of 2026.
const EPOCH: Timestamp = Timestamp::constant(1_767_225_600, 0);
const CONTEXT: Context = Context { ours: true, epoch: EPOCH, offline: true };

/// Why a simulation has no outcome.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// With this workload there would be more pods than the limit.
    #[error("with {0} the input stands for more than {limit} pods, which is the limit", limit = wording::Figure(POD_LIMIT as i128))]
    TooManyPods(ObjectKey),
    /// The auditor disagrees with the scheduler.
    #[error("the audit found a fault in Stowage: {0}")]
    Audit(#[from] Overcommit),
}

/// Runs the manifests until nothing is left to happen.
pub fn simulate(translator: &Translator, manifests: Manifests) -> Result<Outcome, Failure> {
    let mut roster = Roster::new(manifests.items)?;
    let mut run = Run {
        translator,
        scheduler: Scheduler::new(translator.catalog(), translator.settings()),
        auditor: Auditor::new(translator),
        claims: Claims::new(&mut roster.objects),
        roster,
        budgets: Vec::new(),
        fates: Vec::new(),
        by_uid: HashMap::new(),
        namespaces: HashSet::new(),
        agenda: BTreeSet::new(),
        assumed: Vec::new(),
        now: Moment::ZERO,
    };
    run.set_up();
    // Only the last reasons are shown, so they are worked out when all else is over.
    for paused in [true, false] {
        run.scheduler.pause_reasons(paused);
        run_out(&mut run)?;
    }
    Ok(run.outcome())
}

fn run_out(run: &mut Run<'_>) -> Result<(), Overcommit> {
    loop {
        while let Some(&(at, happening, pod)) = run.agenda.first().filter(|next| next.0 <= run.now)
        {
            run.agenda.remove(&(at, happening, pod));
            match happening {
                Happening::Ends => run.end(pod, State::Finished),
                Happening::Arrives => run.arrive(pod),
            }
        }
        // One attempt at a time, so that each sees the init containers before it ended.
        for action in run.scheduler.step(run.now, 1) {
            run.carry_out(action)?;
        }
        if !run.scheduler.is_busy() {
            let due = run.agenda.first().map(|(at, ..)| *at).into_iter();
            let Some(next) = due.chain(run.scheduler.next_wake()).min() else { return Ok(()) };
            run.now = next.max(run.now);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    Ends,
    Arrives,
}

#[derive(Default)]
struct Fate {
    outcome: PodOutcome,
    runs_for: Option<Duration>,
    reason: Option<Arc<Reason>>,
}

struct Run<'a> {
    translator: &'a Translator,
    scheduler: Scheduler,
    auditor: Auditor<'a>,
    claims: Claims,
    roster: Roster,
    budgets: Vec<Budget>,
    /// Parallel to the roster's pods.
    fates: Vec<Fate>,
    by_uid: HashMap<Name, usize>,
    namespaces: HashSet<Name>,
    agenda: BTreeSet<(Moment, Happening, usize)>,
    /// Claims that are taken on trust.
    assumed: Vec<ObjectKey>,
    now: Moment,
}

impl Run<'_> {
    fn set_up(&mut self) {
        for object in std::mem::take(&mut self.roster.objects) {
            match &object {
                Object::Node(node) => {
                    let (own, warnings) = self.translator.node(node);
                    self.roster
                        .warnings
                        .extend(warnings.iter().map(|text| format!("node {}: {text}", own.name)));
                    self.auditor.add_node(&own);
                    self.scheduler.handle(Event::Node(own));
                    continue;
                }
                Object::Topology(topology) => {
                    let name = topology.metadata.name.0.clone();
                    match translate::layout(topology) {
                        Ok(layout) => layout
                            .into_iter()
                            .for_each(|own| self.auditor.add_layout(name.clone(), own)),
                        Err(cause) => {
                            self.roster.warnings.push(format!("topology of {name}: {cause}"))
                        }
                    }
                }
                Object::Namespace(own) => drop(self.namespaces.insert(own.metadata.name.0.clone())),
                Object::DisruptionBudget(budget) => self.budgets.extend(Budget::new(budget)),
                _ => {}
            }
            self.scheduler.handle(self.translator.event(&object));
        }
        for broken in &self.roster.broken {
            let event = broken
                .known_as
                .and_then(|kind| translate::unreadable(kind, &broken.meta, &broken.cause));
            event.into_iter().for_each(|event| self.scheduler.handle(event));
        }
        (0..self.roster.pods.len()).for_each(|pod| self.expect(pod, true));
    }

    /// Puts a pod of the roster on the agenda.
    fn expect(&mut self, position: usize, may_be_late: bool) {
        let entry = &mut self.roster.pods[position];
        let meta = &entry.pod.metadata;
        let mut time = |key: &str| {
            let parsed = duration::parse(meta.annotations.get(key)?);
            parsed.map_err(|cause| entry.refusal.get_or_insert(format!("{key}: {cause}"))).ok()
        };
        let (delay, runs_for) = (time(ARRIVES_AFTER).filter(|_| may_be_late), time(RUNS_FOR));
        let ObjectKey { namespace, name } = meta.key();
        let outcome = PodOutcome { namespace, name, ..PodOutcome::default() };
        self.fates.push(Fate { outcome, runs_for, reason: None });
        self.by_uid.insert(meta.uid.0.clone(), position);
        self.agenda.insert((self.now + delay.unwrap_or_default(), Happening::Arrives, position));
    }

    fn arrive(&mut self, position: usize) {
        let templates = self.roster.claim_templates(&self.roster.pods[position]).to_vec();
        let entry = &mut self.roster.pods[position];
        let (pod, outcome) = (&mut entry.pod, &mut self.fates[position].outcome);
        let unbound = pod.spec.node_name.is_empty();
        let namespace = &pod.metadata.namespace.0;
        if self.namespaces.insert(namespace.clone()) {
            let labels = Labels::from_iter([("kubernetes.io/metadata.name", namespace.clone())]);
            self.scheduler.handle(Event::Namespace(namespace.clone(), Some(labels)));
        }
        if pod.is_terminal() || (unbound && pod.metadata.deletion_timestamp.is_some()) {
            (outcome.state, outcome.node) = (State::Finished, pod.spec.node_name.filled());
            return self.scheduler.handle(self.translator.pod(pod, CONTEXT));
        }
        if !unbound {
            let problem = entry.refusal.take().or(translate::pod_requests(pod).err());
            self.roster
                .warnings
                .extend(problem.map(|text| format!("running pod {}: {text}", pod.metadata.key())));
            let profiles = self.translator.profiles().iter();
            for key in
                profiles.map(|profile| &*profile.record.allocated).chain([keys::NODE, cpus::STATUS])
            {
                let recorded = pod.metadata.annotations.get(key);
                outcome
                    .annotations
                    .extend(recorded.map(|value| (key.to_owned(), value.to_owned())));
            }
            self.count(position, 1, 0);
            return self.start(position);
        }
        for claim in self.claims.prepare(pod, &templates, &mut self.assumed) {
            self.scheduler.handle(self.translator.event(&claim));
        }
        let event = self.translator.pod(pod, CONTEXT);
        let denial = || admission::review(self.translator.profiles(), pod).err();
        if let Some(refusal) =
            entry.refusal.take().or_else(denial).or_else(|| unreadable_request(&event))
        {
            (outcome.state, outcome.message) = (State::Refused, Some(refusal));
            return;
        }
        self.scheduler.handle(event);
        self.count(position, 1, 0);
    }

    /// Has a pod that is on a node run.
    fn start(&mut self, position: usize) {
        let started = self.wall_time();
        let (pod, fate) = (&mut self.roster.pods[position].pod, &mut self.fates[position]);
        pod.status.start_time = Some(started);
        fate.reason = None;
        let outcome = &mut fate.outcome;
        (outcome.state, outcome.node, outcome.bound_at) =
            (State::Running, pod.spec.node_name.filled(), Some(self.now));
        self.agenda.extend(fate.runs_for.map(|time| (self.now + time, Happening::Ends, position)));
        self.auditor.add_running(pod);
        self.scheduler.handle(self.translator.pod(pod, CONTEXT));
        self.count(position, 0, 1);
    }

    fn end(&mut self, position: usize, state: State) {
        let entry = &mut self.roster.pods[position];
        if self.fates[position].outcome.state != State::Running {
            return;
        }
        self.fates[position].outcome.state = state;
        entry.pod.status.phase =
            if state == State::Finished { "Succeeded" } else { "Failed" }.into();
        self.auditor.remove(&entry.pod);
        self.scheduler.handle(self.translator.pod(&entry.pod, CONTEXT));
        let successor = entry.workload.filter(|_| state == State::Evicted);
        // An evicted pod that nobody replaces stays missing from its budget.
        self.count(
            position,
            if state == State::Evicted && successor.is_none() { 0 } else { -1 },
            -1,
        );
        if let Some(workload) = successor.filter(|own| self.roster.can_replace(*own)) {
            let replacement = self.roster.spawn(workload);
            self.expect(replacement, false);
        }
    }

    fn carry_out(&mut self, action: Action) -> Result<(), Overcommit> {
        match action {
            Action::Bind { uid, placement } => self.bind(self.by_uid[&uid], &placement)?,
            Action::Wait { uid, reason } => self.fates[self.by_uid[&uid]].reason = Some(reason),
            Action::Evict(eviction) => self.evict(&eviction),
            Action::Nominate { .. } | Action::Reserve { .. } => {}
        }
        Ok(())
    }

    fn bind(&mut self, position: usize, placement: &Placement) -> Result<(), Overcommit> {
        for object in placement.volumes.iter().flat_map(|binding| self.claims.bind(binding)) {
            self.scheduler.handle(self.translator.event(&object));
        }
        let now = self.wall_time();
        let pod = &mut self.roster.pods[position].pod;
        let annotations = self.translator.record(pod, placement, now);
        annotations.iter().for_each(|(key, value)| pod.metadata.annotations.insert(key, &**value));
        self.fates[position].outcome.annotations = annotations;
        pod.spec.node_name = Text(placement.node.name.clone());
        pod.status =
            stowage_api::objects::PodStatus { phase: "Running".into(), ..Default::default() };
        self.auditor.check(pod)?;
        self.start(position);
        Ok(())
    }

    fn evict(&mut self, eviction: &Eviction) {
        let position = self.by_uid[&eviction.uid];
        self.fates[position].outcome.eviction = Some(wording::eviction(eviction));
        self.end(position, State::Evicted);
    }

    /// Tells the budgets that more or fewer such pods are expected, and healthy.
    fn count(&mut self, position: usize, expected: i64, healthy: i64) {
        if self.budgets.is_empty() {
            return;
        }
        let Pod { metadata, .. } = &*self.roster.pods[position].pod;
        let labels = metadata.labels.to_labels();
        let budgets = self.budgets.iter_mut();
        for event in
            budgets.filter_map(|own| own.count(&metadata.namespace, &labels, expected, healthy))
        {
            self.scheduler.handle(event);
        }
    }

    fn wall_time(&self) -> Timestamp {
        EPOCH.checked_add(self.now).unwrap_or(Timestamp::MAX)
    }

    fn outcome(mut self) -> Outcome {
        let mut warnings = self.roster.warnings;
        self.assumed.sort();
        self.assumed.dedup();
        if let Some((first, others)) = self.assumed.split_first() {
            let more = if others.is_empty() {
                String::new()
            } else {
                format!(" (and {} more)", others.len())
            };
            warnings.push(format!("volume claim {first}{more} is not in the input; assuming that it can be met on any node"));
        }
        let pod = |Fate { mut outcome, reason, .. }: Fate| {
            outcome.message =
                outcome.message.or(reason.map(|reason| self.translator.describe(&reason)));
            outcome
        };
        Outcome {
            pods: self.fates.into_iter().map(pod).collect(),
            nodes: self.scheduler.node_reports(),
            quotas: self.scheduler.quota_reports(),
            warnings,
            objects: self.roster.pods.into_iter().map(|entry| entry.pod).collect(),
            scheduler: self.scheduler,
        }
    }
}

fn unreadable_request(event: &Event) -> Option<String> {
    let Event::Pod(pod) = event else { return None };
    match &pod.state {
        PodState::Blocked(Blocker::Invalid(cause)) => Some(cause.to_string()),
        _ => None,
    }
}
