//! How a scheduler in shadow mode compares with the one that really places the pods.

use std::collections::VecDeque;

use stowage_core::model::{Name, ObjectKey};

const MOST_DIFFERENCES: usize = 200;

/// What became of one pod, and what we would have done.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The pod.
    pub pod: ObjectKey,
    /// The node that the other scheduler has bound it to. `None` if that leaves it waiting.
    pub theirs: Option<Name>,
    /// The node that we would have chosen, or why we would have had it wait.
    pub ours: Result<Name, String>,
}

impl Comparison {
    /// Every value of [`Self::outcome`].
    pub const OUTCOMES: [&str; 4] = ["same_node", "other_node", "would_wait", "would_bind"];

    /// The label under which it is counted.
    pub fn outcome(&self) -> &'static str {
        let [same_node, other_node, would_wait, would_bind] = Self::OUTCOMES;
        match (&self.theirs, &self.ours) {
            (_, Err(_)) => would_wait,
            (None, Ok(_)) => would_bind,
            _ if self.agrees() => same_node,
            _ => other_node,
        }
    }

    fn agrees(&self) -> bool {
        self.theirs.as_ref() == self.ours.as_ref().ok()
    }
}

/// The comparisons since the start.
#[derive(Clone, Debug, Default)]
pub(crate) struct Comparisons {
    pub all: usize,
    pub agreed: usize,
    /// Only the latest, newest first.
    pub differences: VecDeque<Comparison>,
}

impl Comparisons {
    pub fn add(&mut self, comparison: Comparison) {
        self.all += 1;
        if comparison.agrees() {
            self.agreed += 1;
        } else {
            self.differences.push_front(comparison);
            self.differences.truncate(MOST_DIFFERENCES);
        }
    }
}
