//! Everything that happened in a simulation, in order, for a checker to judge.

use std::time::Duration;

use stowage_core::EvictionCause;
use stowage_core::model::{Name, ObjectKey};

/// One step of the scheduler, after the changes that it had not seen yet.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// The time since the start.
    pub at: Duration,
    /// What happened in the cluster since the step before.
    pub changes: Vec<Change>,
    /// What the scheduler then decided.
    pub decisions: Vec<Decision>,
}

/// Something that the scheduler only hears of. A pod is given by its position in the outcome.
#[derive(Clone, Debug)]
pub enum Change {
    /// The pod was created.
    PodArrived(usize),
    /// The pod ran to its end.
    PodFinished(usize),
    /// The pod was evicted and has shut down, or its node was removed.
    PodGone(usize),
    /// A node, a pod group or a quota was created, changed or removed.
    ObjectChanged,
}

/// Something that the scheduler did. A pod is given by its position in the outcome.
#[derive(Clone, Debug)]
pub enum Decision {
    /// The pod was bound. Its outcome has the node and the annotations.
    Bind(usize),
    /// The pod was evicted.
    Evict {
        /// The pod.
        victim: usize,
        /// The pod or gang that needs its capacity.
        beneficiary: ObjectKey,
        /// What the scheduler says allows it.
        cause: EvictionCause,
    },
    /// Pods were preempted on this node for the pod. `None` withdraws the nomination.
    Nominate(usize, Option<Name>),
    /// Capacity on this node is reserved for the pod as other pods end. `None` releases it.
    Reserve(usize, Option<Name>),
    /// The Reservation of this name is available on this node. `None` if it is not, or no longer.
    Hold(Name, Option<Name>),
}

/// Collects steps, or does nothing if no history is wanted.
pub(crate) struct History {
    steps: Option<Vec<Step>>,
    current: Step,
}

impl History {
    pub fn new(is_wanted: bool) -> Self {
        Self { steps: is_wanted.then(Vec::new), current: Step::default() }
    }

    pub fn note_change(&mut self, change: Change) {
        self.current.changes.extend(self.steps.is_some().then_some(change));
    }

    pub fn note_decision(&mut self, decision: Decision) {
        self.current.decisions.extend(self.steps.is_some().then_some(decision));
    }

    /// A step in which nothing happened is left out.
    pub fn end_step(&mut self, at: Duration) {
        if let Some(steps) = &mut self.steps
            && !(self.current.changes.is_empty() && self.current.decisions.is_empty())
        {
            steps.push(Step { at, ..std::mem::take(&mut self.current) });
        }
    }

    pub fn into_steps(self) -> Vec<Step> {
        self.steps.unwrap_or_default()
    }
}
