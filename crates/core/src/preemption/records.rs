//! What is remembered about possible victims from one preemption to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::Movable;
use crate::holder::{EquivalenceClass, Holder, PodId};
use crate::ledger::put;
use crate::model::{DisruptionBudget, Moment, Name, ObjectKey, Readiness};

const HOUR: Duration = Duration::from_secs(3600);
/// How long capacity stays reserved for the sake of a pod that will end, but does not say when.
const WAIT_FOR_A_JOB: Duration = Duration::from_secs(24 * 3600);
/// A deadline that is further away than this counts as none.
const WAIT_FOR_A_DEADLINE: Duration = Duration::from_secs(7 * 24 * 3600);

/// A pod that single pods have waited for in vain is waited for again after this many times as long.
const PAUSES_PER_VAIN_WAIT: u32 = 3;
/// How long the replacement of a pod that was moved stays where it is.
const REST_AFTER_MOVE: Duration = HOUR;

/// A namespace and a priority. A victim's replacement is a new pod, but it has the same two.
type Workload = (Name, i32);

fn workload(class: &EquivalenceClass) -> Workload {
    (class.inter_pod.namespace.clone(), class.attributes.priority)
}

fn protects(budget: &DisruptionBudget, pod: &Holder, readiness: Option<&Readiness>) -> bool {
    let applies = match readiness {
        None | Some(Readiness::Ready) => true,
        Some(Readiness::Unready) => !budget.lets_unready_pods_go,
        Some(Readiness::Pending) => false,
    };
    applies && budget.selector.matches(&pod.class.inter_pod.labels)
}

#[derive(Default)]
pub(crate) struct VictimRecords {
    budgets: BTreeMap<ObjectKey, DisruptionBudget>,
    /// What each budget's status allows, before our own evictions.
    stated: BTreeMap<ObjectKey, u32>,
    /// The bound pods that are not ready.
    readiness: HashMap<PodId, Readiness>,
    /// Pods whose eviction was refused a moment ago.
    backing_off: HashSet<PodId>,
    pub movable: Movable,
    /// The gangs that have been below their minimum for so long that any pod may have their cards.
    pub broken_gangs: HashSet<ObjectKey>,
    /// The replacements of pods that were moved, and when each appeared.
    moved: HashMap<PodId, Moment>,
    /// When capacity was first reserved to wait for each pod's end: for a gang if true, and else for a
    /// single pod.
    awaited_since: HashMap<(PodId, bool), Moment>,
    /// For each pod whose place goes back to a reclaim: everyone who has lost that place since.
    ///
    /// Priority alone cannot evict in a circle, but priority and reclaim together can. So a workload
    /// on this list may not take the place back by priority. The list only grows from one holder of
    /// the place to the next, which brings every such series of evictions to an end.
    displaced: HashMap<PodId, BTreeSet<Workload>>,
}

impl VictimRecords {
    /// Returns whether anything changed.
    pub fn set_budget(&mut self, key: ObjectKey, budget: Option<DisruptionBudget>) -> bool {
        match &budget {
            Some(budget) => self.stated.insert(key.clone(), budget.allowed),
            None => self.stated.remove(&key),
        };
        let before = match &budget {
            Some(budget) => self.budgets.insert(key, budget.clone()),
            None => self.budgets.remove(&key),
        };
        before != budget
    }

    /// Returns whether that frees the pod from a budget.
    pub fn set_readiness(&mut self, pod: &Holder, readiness: Readiness) -> bool {
        let (id, before) = (pod.owner.pod(), self.budgets_over(pod).count());
        put(&mut self.readiness, id, Some(readiness).filter(|own| *own != Readiness::Ready))
            && self.budgets_over(pod).count() < before
    }

    /// The budgets that the Eviction API would ask about the pod.
    pub fn budgets_over<'a>(
        &'a self,
        pod: &Holder,
    ) -> impl Iterator<Item = (&'a ObjectKey, &'a DisruptionBudget)> {
        let namespace = &pod.key.namespace;
        let from = self.budgets.range(ObjectKey::new(namespace.clone(), "")..);
        let budgets = from.take_while(move |(key, _)| key.namespace == *namespace);
        budgets.filter(|(_, own)| protects(own, pod, self.readiness.get(&pod.owner.pod())))
    }

    /// Counts an eviction against the pod's budgets (-1) or takes that back (1). The budgets' own
    /// status will follow, but another plan may be made first.
    pub fn adjust_budgets(&mut self, pod: &Holder, change: i32) {
        let namespace = &pod.key.namespace;
        let from = self.budgets.range_mut(ObjectKey::new(namespace.clone(), "")..);
        for (key, budget) in from.take_while(|(key, _)| key.namespace == *namespace) {
            if protects(budget, pod, self.readiness.get(&pod.owner.pod())) {
                // An eviction that a budget of zero did not stop has nothing to give back.
                let stated = self.stated.get(key).copied().unwrap_or(0);
                budget.allowed = budget.allowed.saturating_add_signed(change).min(stated);
            }
        }
    }

    pub fn is_backing_off(&self, pod: PodId) -> bool {
        self.backing_off.contains(&pod)
    }

    pub fn start_backoff(&mut self, pod: PodId) {
        self.backing_off.insert(pod);
    }

    /// Returns whether the pod was backing off.
    pub fn end_backoff(&mut self, pod: PodId) -> bool {
        self.backing_off.remove(&pod)
    }

    pub fn note_awaited(&mut self, pod: &Holder, by_gang: bool, now: Moment) {
        if self.awaited_until(pod, by_gang).is_none_or(|end| end <= now) {
            self.awaited_since.insert((pod.owner.pod(), by_gang), now);
        }
    }

    /// When the wait for the pod's end is given up. `None` if nobody has waited for it yet.
    ///
    /// Reserved capacity stands idle meanwhile. A pod that is always restarted ends only when
    /// somebody deletes it, so it gets the shortest wait.
    pub fn awaited_until(&self, pod: &Holder, by_gang: bool) -> Option<Moment> {
        let since = *self.awaited_since.get(&(pod.owner.pod(), by_gang))?;
        Some(match pod.ends_by {
            Some(end) if end <= since + WAIT_FOR_A_DEADLINE => end.max(since) + HOUR,
            _ if pod.class.attributes.restarts_always => since + HOUR,
            _ => since + WAIT_FOR_A_JOB,
        })
    }

    /// Whether capacity may be reserved to wait for the pod's end.
    ///
    /// Gangs give up for good, as much stands idle for them. Single pods reserve often, and mostly find
    /// another place soon, so that would leave no long job that they could still wait for.
    pub fn may_await(&self, pod: &Holder, by_gang: bool, now: Moment) -> bool {
        let since = self.awaited_since.get(&(pod.owner.pod(), by_gang));
        since.zip(self.awaited_until(pod, by_gang)).is_none_or(|(since, end)| {
            now < end || (!by_gang && now >= end + (end - *since) * PAUSES_PER_VAIN_WAIT)
        })
    }

    pub fn note_moved(&mut self, replacement: PodId, now: Moment) {
        self.moved.insert(replacement, now);
    }

    /// Whether the pod replaces one that was moved a short time ago.
    pub fn was_moved_lately(&self, pod: PodId, now: Moment) -> bool {
        self.moved.get(&pod).is_some_and(|at| now < *at + REST_AFTER_MOVE)
    }

    /// Whether the pod reclaimed its place, or took it from a pod that did.
    pub fn was_placed_by_reclaim(&self, pod: PodId) -> bool {
        self.displaced.contains_key(&pod)
    }

    /// Whether a pod of `class` has already lost the place that `pod` now has.
    pub fn has_displaced(&self, pod: PodId, class: &EquivalenceClass) -> bool {
        self.displaced.get(&pod).is_some_and(|workloads| workloads.contains(&workload(class)))
    }

    /// Records that `pods` take the place of `victims`. `reclaimed` says that a guarantee moved some.
    pub fn note_preemption(&mut self, pods: &[PodId], victims: &[&Holder], reclaimed: bool) {
        let inherited = victims.iter().filter_map(|victim| self.displaced.get(&victim.owner.pod()));
        let mut workloads: BTreeSet<Workload> = inherited.flatten().cloned().collect();
        if reclaimed || !workloads.is_empty() {
            workloads.extend(victims.iter().map(|victim| workload(&victim.class)));
            for pod in pods {
                self.displaced.entry(*pod).or_default().extend(workloads.iter().cloned());
            }
        }
    }

    pub fn forget(&mut self, pod: PodId) {
        self.backing_off.remove(&pod);
        self.moved.remove(&pod);
        self.readiness.remove(&pod);
        self.awaited_since.remove(&(pod, false));
        self.awaited_since.remove(&(pod, true));
        self.displaced.remove(&pod);
    }
}
