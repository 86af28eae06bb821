//! What the driver reports of its work, as plain values. The shell turns them into metrics.

use std::sync::Arc;

use stowage_core::Backlog;
use stowage_core::EvictionCause;
use stowage_core::model::{Moment, Name};
use stowage_core::reason::Reason;

/// One step in the life of one pod.
#[derive(Clone, Debug, PartialEq)]
pub struct ProgressEntry {
    /// The pod's uid.
    pub uid: Name,
    /// What happened to the pod.
    pub progress: PodProgress,
    /// When the driver was given the input that caused it.
    pub at: Moment,
}

/// Something that has happened to a pod.
#[derive(Clone, Debug, PartialEq)]
pub enum PodProgress {
    /// The pod is ours and has no node. This is repeated for each update of the pod.
    Pending {
        /// The scheduler that the pod names.
        scheduler: Name,
        /// The pod has scheduling gates.
        gated: bool,
        /// This process chooses nodes, and has finished taking over.
        placing: bool,
    },
    /// The pod has a new reason to wait, or new figures for the same reason.
    Unschedulable(Arc<Reason>),
    /// A node and devices have been chosen for the pod.
    Placed,
    /// One of the pod's volumes could not be bound.
    VolumeFailed,
    /// A Binding is being sent for the pod.
    BindingSent,
    /// The pod has given up its placement, for this reason.
    BindFailed(Name),
    /// The watch shows the pod bound where it was placed.
    Bound,
    /// The pod no longer needs a node: it is bound, finished or deleted.
    NoLongerPending,
    /// The pod was running, and has been evicted.
    Evicted {
        /// What allowed that.
        cause: EvictionCause,
        /// It made way for a gang.
        for_gang: bool,
    },
}

/// How much work is under way.
#[derive(Clone, Copy, Debug)]
pub struct InProgress {
    /// Pods without a placement.
    pub backlog: Backlog,
    /// Pods that are placed and not bound yet.
    pub binds: usize,
    /// Victims that have not been deleted yet.
    pub evictions: usize,
    /// Requests that have not been replied to.
    pub requests: usize,
}
