//! Writes the core's deletion costs to the pods of Deployments, slowly, and never over another's value.
//!
//! A second annotation repeats the value. It is ours for as long as the two agree, also for a new leader.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;
use stowage_api::objects::{ObjectKind, Pod};
use stowage_core::model::{Moment, Name};

use super::handle::{Handle, Reporter};
use super::pods::PodCache;
use super::work_queue::{Job, Step};
use crate::protocol::{Call, Outcome, ResourceVersion};

const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const OWN_COST: &str = "stowage.dev/deletion-cost";
const TIME_BETWEEN_WRITES: Duration = Duration::from_millis(50);
const TIME_BETWEEN_RANKINGS: Duration = Duration::from_secs(1);

struct RankedPod {
    /// The precondition of a write, so that it cannot land on a value that we have not seen. `None` while
    /// the pod is not ours to write to.
    version: Option<ResourceVersion>,
    written: Option<i32>,
    wanted: Option<i32>,
}

#[derive(Default)]
pub(super) struct DeletionCostWriter {
    pods: BTreeMap<Name, RankedPod>,
    outdated: BTreeSet<Name>,
    needs_ranking: bool,
    next_ranking: Moment,
    next_write: Moment,
}

impl DeletionCostWriter {
    pub fn pod_updated(&mut self, pod: &Pod, handle: &mut Handle) {
        let (meta, uid) = (&pod.metadata, &pod.metadata.uid.0);
        let is_ranked = meta.controller().is_some_and(|owner| &*owner.kind == "ReplicaSet")
            && handle.is_ours(&pod.spec.scheduler_name)
            && handle.reporter() == Reporter::Stowage
            && !pod.is_terminal()
            && meta.deletion_timestamp.is_none();
        if !is_ranked {
            return self.pod_deleted(uid, handle);
        }
        let cost = meta.annotations.get(COST);
        // A device plugin that has yet to serve the pod patches it too, and may not retry a conflict.
        let may_write = (cost.is_none() || cost == meta.annotations.get(OWN_COST))
            && !pod.spec.node_name.is_empty()
            && !handle.translator().awaits_allocation(pod);
        let ranked = RankedPod {
            version: may_write.then(|| ResourceVersion::of(meta)),
            written: cost.and_then(|text| text.parse().ok()),
            wanted: self.pods.get(uid).and_then(|known| known.wanted),
        };
        self.pods.insert(uid.clone(), ranked);
        self.compare(uid);
        self.rank_soon(handle);
    }

    /// Any pod's end can change the costs on its node.
    pub fn pod_deleted(&mut self, uid: &Name, handle: &mut Handle) {
        self.pods.remove(uid);
        self.outdated.remove(uid);
        self.rank_soon(handle);
    }

    pub fn rank_soon(&mut self, handle: &mut Handle) {
        if !self.pods.is_empty() {
            self.needs_ranking = true;
            handle.enqueue(Job::DeletionCosts);
        }
    }

    pub fn advance(&mut self, pods: &PodCache, handle: &mut Handle) -> Option<Step> {
        let now = handle.now().moment;
        if self.needs_ranking && now >= self.next_ranking {
            let (costs, is_complete) = handle.core_mut().deletion_costs();
            (self.needs_ranking, self.next_ranking) = (!is_complete, now + TIME_BETWEEN_RANKINGS);
            for (uid, cost) in costs {
                self.pods.entry(uid.clone()).and_modify(|pod| pod.wanted = Some(cost));
                self.compare(&uid);
            }
        }
        let Some(uid) = self.outdated.first() else {
            return Some(Step::Sleep(self.needs_ranking.then_some(self.next_ranking)));
        };
        if now < self.next_write {
            return Some(Step::Sleep(Some(self.next_write)));
        }
        self.next_write = now + TIME_BETWEEN_WRITES;
        let pod = self.pods.get(uid)?;
        let (object, cost) = (pods.object_ref(uid)?.at(pod.version?), pod.wanted?.to_string());
        // The status takes annotations too, and the right to it does not let us change a pod's images.
        let patch = json!({"metadata": {"annotations": {COST: cost, OWN_COST: cost}}});
        Some(Step::Send(Call::Patch { kind: ObjectKind::Pod, object, through_status: true, patch }))
    }

    /// After a write or a conflict the watch brings the pod again, and it is compared afresh.
    pub fn reply(&mut self, call: &Call, outcome: &Outcome) {
        let Some(target) = call.target().filter(|_| !outcome.is_retriable()) else { return };
        if let Some(pod) =
            self.pods.get_mut(&target.uid).filter(|pod| pod.version == target.version)
        {
            pod.version = None;
        }
        self.compare(&target.uid);
    }

    pub fn footprint(&self) -> usize {
        self.pods.len() + self.outdated.len()
    }

    fn compare(&mut self, uid: &Name) {
        match self.pods.get(uid) {
            Some(RankedPod { version: Some(_), wanted: wanted @ Some(_), written })
                if wanted != written =>
            {
                self.outdated.insert(uid.clone())
            }
            _ => self.outdated.remove(uid),
        };
    }
}
