//! Takes a replica from standby to leader, and out again.
//!
//! A Lease does not stop a Binding that is already on its way. So a new leader lists the unbound
//! pods, fences them, and places nothing until its own watch has shown how they ended up. After a
//! clean handover there is nothing to fence, and the watch need only have reached the present.
//!
//! ```text
//!            clean                  one pod written
//! Standby ─────────▶ WritingBarrier ───────────────┐
//!    │                    │ no pod, or a failure   ▼
//!    └───────────────▶ Listing ───────────────▶ Fencing ─▶ CatchingUp ─▶ Placing
//!          unsettled
//! ```
//!
//! Any phase can end in `Retiring`.

use std::collections::BTreeMap;

use stowage_core::model::Name;
use tracing::info;

use super::fence::{Fence, Fenced};
use super::handle::Handle;
use super::informer::InformerCache;
use super::pods::{PendingPod, PodCache};
use super::work_queue::{Job, Step};
use crate::protocol::{Call, Outcome, PodSummary, ResourceVersion, Response};

/// What is known of the previous leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handover {
    /// There was none, or it left with no Binding on its way.
    Clean,
    /// Its Bindings may still land.
    Unsettled,
}

#[derive(Default)]
enum Phase {
    #[default]
    Standby,
    /// Writing to one pending pod, at this version. The write is a watch barrier: once the watch
    /// shows it, the watch has shown all earlier writes.
    WritingBarrier(Option<ResourceVersion>),
    /// Listing the unbound pods.
    Listing(Handover),
    Fencing {
        handover: Handover,
        fences: BTreeMap<Name, Fence>,
        /// The highest resource version in any reply, which the pod watch must reach.
        barrier: ResourceVersion,
    },
    /// Doing all work but placing, until the pod watch has reached this version. If no pod was
    /// pending, the watch may not get there until one appears, whose own event then takes it there.
    CatchingUp(ResourceVersion),
    Placing,
    Retiring {
        /// What this process inherited and has not fenced.
        inherited: Handover,
    },
}

#[derive(Default)]
pub(super) struct Takeover {
    phase: Phase,
}

impl Takeover {
    pub fn begin(&mut self, handover: Handover) {
        if self.is_standby() {
            self.phase = match handover {
                Handover::Clean => Phase::WritingBarrier(None),
                Handover::Unsettled => Phase::Listing(handover),
            };
        }
    }

    pub fn retire(&mut self) {
        let inherited = match self.phase {
            Phase::Standby => Handover::Unsettled,
            Phase::Listing(handover) | Phase::Fencing { handover, .. } => handover,
            Phase::WritingBarrier(_) | Phase::CatchingUp(_) | Phase::Placing => Handover::Clean,
            Phase::Retiring { inherited } => inherited,
        };
        self.phase = Phase::Retiring { inherited };
    }

    pub fn is_standby(&self) -> bool {
        matches!(self.phase, Phase::Standby)
    }

    /// Whether this replica may make requests.
    pub fn is_leading(&self) -> bool {
        !matches!(self.phase, Phase::Standby | Phase::Retiring { .. })
    }

    pub fn is_placing(&self) -> bool {
        matches!(self.phase, Phase::Placing)
    }

    /// Whether this replica has retired, and no earlier leader's Binding can still land.
    pub fn retired_cleanly(&self) -> bool {
        matches!(self.phase, Phase::Retiring { inherited: Handover::Clean })
    }

    /// Starts the fencing once all kinds are listed, and opens the work queue once it is done.
    /// Returns true at that moment.
    pub fn finish_fencing(&mut self, informer: &InformerCache, handle: &mut Handle) -> bool {
        match &self.phase {
            Phase::WritingBarrier(_) | Phase::Listing(_)
                if informer.is_synced() && handle.queue().len() == 0 =>
            {
                handle.enqueue(Job::Takeover);
                false
            }
            Phase::Fencing { fences, barrier, .. } if fences.is_empty() => {
                self.phase = Phase::CatchingUp(*barrier);
                handle.queue_mut().open();
                true
            }
            _ => false,
        }
    }

    /// Lets the core place pods once the pod watch has reached the barrier.
    pub fn finish_catching_up(&mut self, informer: &InformerCache, handle: &mut Handle) {
        if let Phase::CatchingUp(barrier) = self.phase
            && informer.has_seen_pods_up_to(barrier)
        {
            info!("caught up with the cluster; placing pods");
            self.phase = Phase::Placing;
            handle.core_mut().resume();
        }
    }

    pub fn advance(&mut self, pods: &PodCache, handle: &mut Handle) -> Option<Step> {
        if let Phase::WritingBarrier(precondition) = &mut self.phase {
            if let Some(pod) = pods.any_pending().map(PendingPod::versioned_ref) {
                *precondition = pod.version;
                return Some(Step::Send(handle.fence_tokens().touch(pod)));
            }
            self.phase = Phase::Listing(Handover::Clean);
        }
        matches!(self.phase, Phase::Listing(_)).then_some(Step::Send(Call::ListUnboundPods))
    }

    pub fn reply(&mut self, outcome: Outcome, informer: &InformerCache, handle: &mut Handle) {
        match (&self.phase, outcome) {
            // The write had the previous version as its precondition, so a higher one is its own.
            (Phase::WritingBarrier(precondition), Outcome::Done(Response::Pod(seen)))
                if Some(seen.version) > *precondition =>
            {
                let (handover, fences) = (Handover::Clean, BTreeMap::new());
                self.phase = Phase::Fencing { handover, fences, barrier: seen.version };
            }
            (Phase::WritingBarrier(_), _) => self.phase = Phase::Listing(Handover::Clean),
            (&Phase::Listing(handover), Outcome::Done(Response::Pods(barrier, pods))) => {
                let count = match handover {
                    Handover::Unsettled => usize::MAX,
                    // A list's version need not be that of any pod, so the watch might never show
                    // it. One write gives the watch something later to show.
                    Handover::Clean => usize::from(!informer.has_seen_pods_up_to(barrier)),
                };
                let is_at_risk = |pod: &PodSummary| pod.bindable && handle.is_ours(&pod.scheduler);
                let fence =
                    |PodSummary { pod, version, .. }| (pod.uid.clone(), Fence::new(pod, version));
                let fences: BTreeMap<_, _> =
                    pods.into_iter().filter(is_at_risk).take(count).map(fence).collect();
                info!(?handover, fences = fences.len(), "taking over");
                fences.keys().for_each(|uid| handle.enqueue(Job::Fence(uid.clone())));
                self.phase = Phase::Fencing { handover, fences, barrier };
            }
            _ => {}
        }
    }

    pub fn advance_fence(&self, uid: &Name, handle: &mut Handle) -> Option<Step> {
        let Phase::Fencing { fences, .. } = &self.phase else { return None };
        Some(Step::Send(fences.get(uid)?.next_call(handle.fence_tokens())))
    }

    pub fn fence_reply(&mut self, uid: &Name, outcome: &Outcome, handle: &Handle) {
        let Phase::Fencing { fences, barrier, .. } = &mut self.phase else { return };
        let Some(fence) = fences.get_mut(uid) else { return };
        let Some(fenced) = fence.reply(outcome, handle.now().moment) else { return };
        if let Fenced::Unbound(version) | Fenced::Bound(version) = fenced {
            *barrier = version.max(*barrier);
        }
        fences.remove(uid);
    }
}
