//! The gangs: their settings, and how many members must start together right now.
//!
//! A gang can run more than once under one name. A *run* begins when a member starts while no other
//! is running, unless that member's controller already took part in the last run. Members that have
//! succeeded count towards the minimum of their own run only.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::holder::PodId;
use crate::model::{GangSpec, MatchPolicy, Membership, Name, ObjectKey, SchedulingAttributes};

#[derive(Default)]
pub(crate) struct Gangs(HashMap<ObjectKey, Gang>);

#[derive(Default)]
pub(crate) struct Gang {
    /// From the gang's PodGroup or workload, which overrides what its pods say.
    from_object: Option<GangSpec>,
    from_pods: Option<GangSpec>,
    /// The workload of which it is one replica.
    replica_of: Option<ObjectKey>,
    /// The gangs that are replicas of this one.
    replicas: BTreeSet<ObjectKey>,
    /// All its pods, in any state.
    pods: BTreeMap<PodId, GangMember>,
    /// Each with the uid of its controller.
    succeeded: BTreeMap<PodId, Option<Name>>,
    run: Run,
}

#[derive(Default)]
pub(crate) struct GangMember {
    pub membership: Membership,
    /// What the pod itself says, before its gang's settings are applied.
    pub own_attributes: SchedulingAttributes,
    /// Where the settings came from that were last applied to it.
    pub applied: Origin,
}

/// Where a gang's settings come from. Each overrides the ones before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    #[default]
    Nowhere,
    Pods,
    Object,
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

    pub fn origin(&self) -> Origin {
        match (&self.from_object, &self.from_pods) {
            (Some(_), _) => Origin::Object,
            (None, Some(_)) => Origin::Pods,
            (None, None) => Origin::Nowhere,
        }
    }

    pub fn member(&self, pod: PodId) -> Option<&GangMember> {
        self.pods.get(&pod)
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = (PodId, &GangMember)> + Clone {
        self.pods.iter().map(|(pod, member)| (*pod, member))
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
    pub fn succeeded_for(&self, members: Members<'_>) -> Vec<PodId> {
        let is_same_run = self.continues_run(members);
        let first = members.waiting.first().copied().flatten();
        let shared = first.filter(|_| members.waiting.iter().all(|other| *other == first));
        let counts = |(pod, controller): &(&PodId, &Option<Name>)| {
            (is_same_run && self.run.succeeded.contains(pod))
                || (shared.is_some() && controller.as_ref() == shared)
        };
        self.succeeded.iter().filter(counts).map(|(pod, _)| *pod).collect()
    }

    /// How many waiting members must start together. This can be more than there are.
    pub fn needed(&self, members: Members<'_>) -> usize {
        let (running, waiting) = (members.running, members.waiting.len());
        let succeeded = self.succeeded_for(members).len();
        let missing = self.minimum().saturating_sub(running + succeeded);
        let has_started = running + succeeded > 0 && !self.run.minimum_was_raised;
        if running == 0
            && waiting < missing
            && self.spec().is_some_and(|own| own.leader_starts_first)
        {
            return 1;
        }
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

    /// The fewest members that evictions may leave the gang with, unless they leave none.
    pub fn fewest_after_evictions(&self, key: &ObjectKey) -> usize {
        let is_whole = self
            .get(key)
            .and_then(Gang::spec)
            .is_some_and(|own| own.is_evicted_whole || !own.subgroups.is_empty());
        if is_whole { usize::MAX } else { self.minimum_of(key) }
    }

    /// How many members with the role of `pod` are `running` beyond those that the gang needs.
    /// `None` if it needs none.
    pub fn surplus_of_role(
        &self,
        key: &ObjectKey,
        pod: PodId,
        running: impl Iterator<Item = PodId>,
    ) -> Option<usize> {
        let gang = self.get(key)?;
        let role_of = |pod| gang.member(pod)?.membership.role.as_ref();
        let role = role_of(pod)?;
        let (_, minimum) = gang.spec()?.roles.iter().find(|(name, _)| name == role)?;
        Some(
            running
                .filter(|other| role_of(*other) == Some(role))
                .count()
                .saturating_sub(*minimum as usize),
        )
    }

    /// Records the gang's PodGroup or workload, and returns the gangs whose settings that changed.
    pub fn set_object(&mut self, key: &ObjectKey, spec: Option<GangSpec>) -> Vec<ObjectKey> {
        let gang = self.0.entry(key.clone()).or_default();
        let mut changed = Vec::new();
        if gang.change_spec(|gang| gang.from_object = spec) {
            changed.extend(gang.replicas.iter().cloned());
            changed.iter().for_each(|replica| self.copy_from_workload(replica));
            changed.push(key.clone());
        }
        self.remove_if_unused(key);
        changed
    }

    /// A replica keeps the size that its pods state, which differs from the workload's in a rollout.
    fn copy_from_workload(&mut self, key: &ObjectKey) {
        let Some(workload) = self.get(key).and_then(|gang| gang.replica_of.as_ref()) else {
            return;
        };
        let spec = self.get(workload).and_then(|workload| workload.from_object.clone());
        if let Some(gang) = self.0.get_mut(key) {
            let stated = spec.zip(gang.from_pods.as_ref().filter(|own| own.problem.is_none()));
            gang.from_object = stated.map(|(spec, own)| GangSpec {
                minimum: own.minimum,
                leader_starts_first: spec.leader_starts_first || own.leader_starts_first,
                ..spec
            });
        }
    }

    /// Records what a pod of the gang says about itself, and returns whether that is news.
    pub fn set_member(&mut self, key: &ObjectKey, pod: PodId, membership: Membership) -> bool {
        let Some(gang) = self.0.get_mut(key) else { return false };
        let workload = membership.replica_of.clone().filter(|_| gang.replica_of.is_none());
        let member = gang.pods.entry(pod).or_default();
        let changed = std::mem::replace(&mut member.membership, membership) != member.membership;
        if let Some(workload) = workload {
            gang.replica_of = Some(workload.clone());
            self.0.entry(workload).or_default().replicas.insert(key.clone());
        }
        changed
    }

    pub fn member_mut(&mut self, key: &ObjectKey, pod: PodId) -> Option<&mut GangMember> {
        self.0.get_mut(key)?.pods.get_mut(&pod)
    }

    /// Records the settings that a member states, and returns whether they now count.
    ///
    /// The first member's settings hold for as long as it has company. A member replaces them if it
    /// is the only one that has not succeeded, if it raises the minimum, or if they were not valid.
    pub fn declare(&mut self, key: &ObjectKey, pod: PodId, spec: GangSpec) -> bool {
        let Some(gang) = self.0.get_mut(key) else { return false };
        let is_alone =
            gang.pods.len() == gang.succeeded.len() + 1 && !gang.succeeded.contains_key(&pod);
        let replaces = gang.from_pods.as_ref().is_none_or(|old| {
            let is_better = old.problem.is_some() || spec.minimum > old.minimum;
            !gang.succeeded.contains_key(&pod)
                && (is_alone || (is_better && spec.problem.is_none()))
        });
        let is_news = gang.from_pods.as_ref() != Some(&spec);
        if replaces && is_news {
            gang.change_spec(|gang| gang.from_pods = Some(spec));
            self.copy_from_workload(key);
        }
        replaces && is_news
    }

    pub fn add_pod(&mut self, key: &ObjectKey, pod: PodId) {
        self.0.entry(key.clone()).or_default().pods.insert(pod, GangMember::default());
    }

    pub fn remove_pod(&mut self, key: &ObjectKey, pod: PodId) {
        if let Some(gang) = self.0.get_mut(key) {
            gang.pods.remove(&pod);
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
        let is_unused = |gang: &Gang| {
            let has_object = gang.from_object.is_some() && gang.replica_of.is_none();
            gang.pods.is_empty() && gang.replicas.is_empty() && !has_object
        };
        if self.get(key).is_some_and(is_unused)
            && let Some(Gang { replica_of: Some(workload), .. }) = self.0.remove(key)
            && let Some(own) = self.0.get_mut(&workload)
        {
            own.replicas.remove(key);
            if is_unused(own) {
                self.0.remove(&workload);
            }
        }
    }
}
