//! The state of a pod or gang that is in the queue.
//!
//! ```text
//!                              ┌── victims are evicted ──▶ AwaitingVictims
//!                              │
//! Untried ──▶ FindingVictims ──┼── it has waited long, and
//!    │                         │   others will run to their end ──▶ Reserving
//!    │                         │
//!    │                         └── nobody can be displaced ──┐
//!    │                                                       ▼
//!    └─────────────── it may displace nobody ─────────────▶ Parked
//! ```
//!
//! Every state is left in the same way: an event or a timer has the entry tried again. If it fits
//! then, it is placed. If not, it stays in `AwaitingVictims` or `Reserving` while its reservation is
//! worth waiting for, and otherwise takes one of the arrows from `Untried`. `Reserving` also goes
//! through `FindingVictims` now and then, in case better victims or sooner ends have turned up.

use std::sync::Arc;

use crate::holder::EquivalenceClass;
use crate::intern::Interned;
use crate::ledger::Revision;
use crate::model::{Moment, Name, WallTime};
use crate::preemption::DryRun;
use crate::reason::{Other, Outlook, Reason, Safeguard};

#[derive(Default)]
pub(super) enum WaitState {
    #[default]
    Untried,
    /// The nodes are being looked through, a few in each step.
    FindingVictims {
        dry_run: Box<DryRun>,
        /// The queue's count of events when the dry run began.
        events_seen: u64,
        preemption: Preemption,
    },
    /// Its victims have been evicted, and their capacity is reserved for it.
    AwaitingVictims,
    /// Capacity is reserved for it as other pods end by themselves.
    Reserving(Preemption),
    /// Nothing is reserved for it.
    Parked(Preemption),
}

/// What came of the last search for victims.
#[derive(Clone, Default, PartialEq)]
pub(super) enum Preemption {
    #[default]
    NotTried,
    /// There may be a node on which only a safeguard is in the way.
    Futile(Option<(Name, Safeguard)>),
    /// Its own policy forbids evictions.
    Forbidden,
    /// Pods on this node are within their minimum runtime until then.
    TooSoon(Name, WallTime),
    /// There are victims, but this waiting pod or gang would take their capacity.
    Contested(Other),
}

impl Preemption {
    fn outlook(&self) -> Option<Outlook> {
        match self {
            Self::NotTried => None,
            Self::Futile(why) => Some(Outlook::PreemptionFutile(why.clone())),
            Self::Forbidden => Some(Outlook::NeverPreempts),
            Self::TooSoon(node, until) => Some(Outlook::MinimumRuntime(node.clone(), *until)),
            Self::Contested(by) => Some(Outlook::Contested(by.clone())),
        }
    }
}

impl WaitState {
    pub fn outlook(&self) -> Option<Outlook> {
        match self {
            Self::Untried => None,
            Self::AwaitingVictims => Some(Outlook::AwaitingEvictions),
            Self::Reserving(preemption) => {
                Some(Outlook::Reserving(preemption.outlook().map(Box::new)))
            }
            Self::Parked(preemption) | Self::FindingVictims { preemption, .. } => {
                preemption.outlook()
            }
        }
    }

    /// Whether the last attempt has run to its end.
    pub fn is_decided(&self) -> bool {
        !matches!(self, Self::Untried | Self::FindingVictims { .. })
    }
}

/// What is remembered about a queue entry from one attempt to the next.
#[derive(Default)]
pub(super) struct Waiting {
    pub state: WaitState,
    /// When it first did not fit.
    pub since: Option<Moment>,
    /// When its shape was last known to fit no node.
    pub full_at: Option<Revision>,
    /// The class that names its wait list.
    pub common_class: Option<Interned<EquivalenceClass>>,
    /// No new search for victims begins before this.
    pub search_after: Moment,
    /// No new search for pods to move begins before this.
    pub consolidate_again_at: Moment,
    /// No new search for a single pod's reservation begins before this.
    pub reserve_again_at: Moment,
    /// Its team's quota is not reserved for it before this.
    pub reserve_quota_again_at: Moment,
    /// It has waited long enough to have capacity reserved.
    pub may_reserve: bool,
    /// Another entry evicts nobody because of this one, and must be tried again when it leaves.
    pub blocks_preemption: bool,
    /// The reason that its pods are told, and the queue's count of events when it was worked out.
    pub reason: Option<(Arc<Reason>, u64)>,
}
