//! Reports the scheduler's progress, for metrics. The observer brings its own clock, and nothing
//! that it does can change a decision.

/// Is told of each piece of work as it happens, on the scheduler's thread.
pub trait Observer: Send {
    /// Takes one note. This is called about ten times for each pod, so it must be quick.
    fn note(&mut self, note: Note);
}

/// A point in the scheduler's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// A piece of work begins. They never overlap.
    Began(Work),
    /// The work moves on to this phase. Searches also run outside any work, to find reasons.
    Entered(Phase),
    /// A search has brought its ranking of all nodes up to date.
    Ranked {
        /// Nodes that were filtered and scored again, because no cached result was valid.
        evaluated: usize,
        /// Nodes that have the capacity.
        feasible: usize,
    },
    /// A search for victims has been through all nodes, whatever comes of it.
    Preempting,
    /// A pod was placed, or capacity is reserved for it from now on.
    Served,
    /// The piece of work that began last is over.
    Ended,
    /// A step begins.
    StepBegan,
    /// The step is over, its reasons included.
    StepEnded,
}

/// What a step is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// One try at the first pod or gang in the queue.
    Attempt,
    /// A further part of a long search for victims.
    VictimSearch,
    /// Bringing the quotas' shares up to date, where there are quotas.
    Shares,
}

/// The phases of an attempt, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Working out what the pod's quotas allow.
    Quota,
    /// Looking up its claims.
    Claims,
    /// Fitting and scoring the nodes that have changed.
    Ranking,
    /// Counting the pods that its affinity and spread rules select.
    InterPod,
    /// Taking the best node that passes every check, and the cards on it.
    Choice,
    /// Entering it in the ledger.
    Assume,
    /// Placing a whole gang. The phases above recur inside this, for each member.
    Gang,
    /// Preempting or reserving for a pod that did not fit. Searches recur inside this too.
    PostFilter,
}

/// The observer, if there is one.
#[derive(Default)]
pub(crate) struct Probe(pub Option<Box<dyn Observer>>);

impl Probe {
    pub fn note(&mut self, note: Note) {
        if let Some(observer) = &mut self.0 {
            observer.note(note);
        }
    }

    pub fn enter(&mut self, phase: Phase) {
        self.note(Note::Entered(phase));
    }
}
