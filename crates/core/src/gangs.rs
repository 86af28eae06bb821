//! The gangs: their settings, and how many members must start together right now.
//!
//! A gang can run more than once under one name. A *run* begins when a member starts while no other
//! is running, unless that member's controller already took part in the last run. Members that have
//! succeeded count towards the minimum of their own run only.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::holder::PodId;
use crate::model::{GangSpec, MatchPolicy, Name, ObjectKey};

#[derive(Default)]
pub(crate) struct Gangs(HashMap<ObjectKey, Gang>);

#[derive(Default)]
pub(crate) struct Gang {
    /// From the gang's PodGroup, which overrides what its pods say.
    from_object: Option<GangSpec>,
    from_pods: Option<GangSpec>,
    /// All its pods, in any state.
    pods: usize,
    /// Each with the uid of its controller.
    succeeded: BTreeMap<PodId, Option<Name>>,
    run: Run,
}

#[derive(Default)]
struct Run {
    /// The uids of the controllers of the members that have started in this run.
    controllers: BTreeSet<Name>,
    /// The members that were seen to run in it, and then to succeed.
    succeeded: BTreeSet<PodId>,
    /// The minimum was raised during this run, and has not been reached since.
    minimum_was_raised: bool,
}

/// The members of a gang that have not ended.
#[derive(Clone, Copy)]
pub(crate) struct Members<'a> {
    /// How many are bound or being bound.
    pub running: usize,
    /// For each one in the queue, the uid of its controller.
    pub waiting: &'a [Option<&'a Name>],
}

impl Gang {
    pub fn spec(&self) -> Option<&GangSpec> {
        self.from_object.as_ref().or(self.from_pods.as_ref())
    }

    pub fn minimum(&self) -> usize {
        self.spec().map_or(0, |spec| spec.minimum as usize)
    }

    pub fn succeeded(&self) -> usize {
        self.succeeded.len()
    }

    /// Whether the gang runs, but below its minimum.
    pub fn is_broken(&self, running: usize) -> bool {
        (1..self.minimum()).contains(&running)
    }

    /// Whether the waiting members belong to the run that is going on, or that went on last.
    fn continues_run(&self, Members { running, waiting }: Members<'_>) -> bool {
        let took_part = |controller: &Option<&Name>| {
            controller.map_or(running > 0, |uid| self.run.controllers.contains(uid))
        };
        (!waiting.is_empty() || running > 0) && waiting.iter().all(took_part)
    }

    /// False if the waiting members are known to begin a new run. Nothing is known of a gang whose
    /// pods have all been replaced and that has no PodGroup, or after the scheduler has restarted.
    pub fn may_continue_run(&self, members: Members<'_>) -> bool {
        self.continues_run(members)
            || (self.run.controllers.is_empty() && self.succeeded.is_empty())
    }

    /// The succeeded members that count towards the minimum of the waiting ones. A scheduler that
    /// has restarted has not seen them run, and knows them by their controller.
    fn succeeded_for(&self, members: Members<'_>) -> usize {
        let is_same_run = self.continues_run(members);
        let first = members.waiting.first().copied().flatten();
        let shared = first.filter(|_| members.waiting.iter().all(|other| *other == first));
        let counts = |(pod, controller): &(&PodId, &Option<Name>)| {
            (is_same_run && self.run.succeeded.contains(pod))
                || (shared.is_some() && controller.as_ref() == shared)
        };
        self.succeeded.iter().filter(counts).count()
    }

    /// How many waiting members must start together. This can be more than there are.
    pub fn needed(&self, members: Members<'_>) -> usize {
        let (running, waiting) = (members.running, members.waiting.len());
        let succeeded = self.succeeded_for(members);
        let missing = self.minimum().saturating_sub(running + succeeded);
        let has_started = running + succeeded > 0 && !self.run.minimum_was_raised;
        match self.spec().map(|spec| spec.policy).unwrap_or_default() {
            MatchPolicy::OnceSatisfied if has_started && waiting < missing => 0,
            // A gang that was left half bound must be completed, whatever its policy.
            MatchPolicy::OnlyWaiting if !self.is_broken(running) => self.minimum(),
            _ => missing,
        }
    }

    /// Runs `change`, notes whether it raised the minimum, and returns whether it changed the spec.
    fn change_spec(&mut self, change: impl FnOnce(&mut Self)) -> bool {
        let before = self.spec().cloned();
        change(self);
        let raised = before.as_ref().is_some_and(|old| self.minimum() > old.minimum as usize);
        self.run.minimum_was_raised |= raised;
        before.as_ref() != self.spec()
    }
}

impl Gangs {
    pub fn get(&self, key: &ObjectKey) -> Option<&Gang> {
        self.0.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ObjectKey, &Gang)> {
        self.0.iter()
    }

    pub fn minimum_of(&self, key: &ObjectKey) -> usize {
        self.get(key).map_or(0, Gang::minimum)
    }

    /// Records the gang's PodGroup, and returns whether that changed its settings.
    pub fn set_object(&mut self, key: &ObjectKey, spec: Option<GangSpec>) -> bool {
        let gang = self.0.entry(key.clone()).or_default();
        let changed = gang.change_spec(|gang| gang.from_object = spec);
        self.remove_if_unused(key);
        changed
    }

    /// Records the settings that a member states, and returns whether they now count.
    ///
    /// The first member's settings hold for as long as it has company. A member replaces them if it
    /// is the only one that has not succeeded, if it raises the minimum, or if they were not valid.
    pub fn declare(&mut self, key: &ObjectKey, pod: PodId, spec: GangSpec) -> bool {
        let Some(gang) = self.0.get_mut(key) else { return false };
        let is_alone = gang.pods == gang.succeeded.len() + 1 && !gang.succeeded.contains_key(&pod);
        let replaces = gang.from_pods.as_ref().is_none_or(|old| {
            let is_better = old.problem.is_some() || spec.minimum > old.minimum;
            !gang.succeeded.contains_key(&pod)
                && (is_alone || (is_better && spec.problem.is_none()))
        });
        replaces && gang.change_spec(|gang| gang.from_pods = Some(spec))
    }

    pub fn add_pod(&mut self, key: &ObjectKey) {
        self.0.entry(key.clone()).or_default().pods += 1;
    }

    pub fn remove_pod(&mut self, key: &ObjectKey, pod: PodId) {
        if let Some(gang) = self.0.get_mut(key) {
            gang.pods -= 1;
            gang.succeeded.remove(&pod);
            gang.run.succeeded.remove(&pod);
        }
        self.remove_if_unused(key);
    }

    /// Records that a member has been given a node while `others` were running.
    pub fn note_start(&mut self, key: &ObjectKey, controller: Option<&Name>, others: usize) {
        let Some(gang) = self.0.get_mut(key) else { return };
        if others == 0 && !controller.is_some_and(|uid| gang.run.controllers.contains(uid)) {
            gang.run = Run::default();
        }
        gang.run.controllers.extend(controller.cloned());
        gang.run.minimum_was_raised &= others + 1 + gang.run.succeeded.len() < gang.minimum();
    }

    /// `was_running` is false for a pod that had succeeded already when it was first seen.
    pub fn note_success(
        &mut self,
        key: &ObjectKey,
        (pod, controller): (PodId, Option<&Name>),
        was_running: bool,
    ) {
        if let Some(gang) = self.0.get_mut(key) {
            gang.succeeded.insert(pod, controller.cloned());
            gang.run.succeeded.extend(was_running.then_some(pod));
        }
    }

    fn remove_if_unused(&mut self, key: &ObjectKey) {
        if self.get(key).is_some_and(|gang| gang.pods == 0 && gang.from_object.is_none()) {
            self.0.remove(key);
        }
    }
}
