//! The two writes that HAMi's components expect on a pod after it is bound.
//!
//! - HAMi's monitor selects pods by a label that names their node. A Binding cannot carry labels.
//! - A pod that failed before its device plugin served it is marked as failed. Otherwise a plugin
//!   that scans the node's pods would take it for the next pod that the kubelet admits.

use std::collections::BTreeSet;

use stowage_api::keys;
use stowage_api::objects::{Pod, PodStatus};
use stowage_core::model::Name;

use super::handle::Handle;
use super::locks::NodeLocks;
use super::pods::PodCache;
use super::work_queue::{Job, Step};
use crate::protocol::{Call, Outcome};

const MAX_LABEL_VALUE_LENGTH: usize = 63;

/// The uids of the pods that still need each write.
#[derive(Default)]
pub(super) struct PodMarks {
    unlabelled: BTreeSet<Name>,
    failed_unmarked: BTreeSet<Name>,
}

impl PodMarks {
    pub fn needs_failed_mark(pod: &Pod, handle: &Handle) -> bool {
        let without_status = || Pod { status: PodStatus::default(), ..pod.clone() };
        *pod.status.phase == *"Failed"
            && handle.is_ours(&pod.spec.scheduler_name)
            && pod.metadata.annotations.get(keys::BIND_PHASE) == Some("allocating")
            && handle.translator().awaits_allocation(&without_status())
    }

    fn needs_label(pod: &Pod, handle: &Handle) -> bool {
        let (meta, node) = (&pod.metadata, &*pod.spec.node_name);
        handle.is_ours(&pod.spec.scheduler_name)
            && !pod.is_terminal()
            && (1..=MAX_LABEL_VALUE_LENGTH).contains(&node.len())
            && meta.annotations.get(keys::NODE) == Some(node)
            && meta.labels.get(keys::NODE) != Some(node)
            // In MIG mode HAMi's plugin patches the pod at the version that it has read, and does not
            // try again after a conflict.
            && !handle.translator().awaits_allocation(pod)
    }

    pub fn pod_updated(&mut self, pod: &Pod, handle: &mut Handle) {
        let uid = &pod.metadata.uid.0;
        self.pod_deleted(uid);
        if Self::needs_failed_mark(pod, handle) {
            self.failed_unmarked.insert(uid.clone());
            handle.enqueue(Job::MarkFailed(uid.clone()));
        }
        if Self::needs_label(pod, handle) {
            self.unlabelled.insert(uid.clone());
            handle.enqueue(Job::Label(uid.clone()));
        }
    }

    pub fn pod_deleted(&mut self, uid: &Name) {
        self.unlabelled.remove(uid);
        self.failed_unmarked.remove(uid);
    }

    /// The jobs for all outstanding writes.
    pub fn jobs(&self) -> impl Iterator<Item = Job> {
        let failed = self.failed_unmarked.iter().cloned().map(Job::MarkFailed);
        failed.chain(self.unlabelled.iter().cloned().map(Job::Label))
    }

    pub fn advance_label(&self, uid: &Name, pods: &PodCache) -> Option<Step> {
        let uid = self.unlabelled.get(uid)?;
        let (pod, value) = (pods.object_ref(uid)?, pods.node_of(uid)?.clone());
        Some(Step::Send(Call::LabelPod { pod, key: keys::NODE, value }))
    }

    pub fn label_reply(&mut self, uid: &Name, outcome: &Outcome) {
        if !outcome.is_retriable() {
            self.unlabelled.remove(uid);
        }
    }

    pub fn advance_failed_mark(&self, uid: &Name, pods: &PodCache) -> Option<Step> {
        let (pod, value) = (pods.object_ref(self.failed_unmarked.get(uid)?)?, "failed".to_owned());
        Some(Step::Send(Call::AnnotatePod { pod, key: keys::BIND_PHASE, value }))
    }

    /// Once the mark is written, or refused for good, the node may take its next pod.
    pub fn failed_mark_reply(
        &mut self,
        uid: &Name,
        outcome: &Outcome,
        pods: &PodCache,
        locks: &mut NodeLocks,
        handle: &mut Handle,
    ) {
        if outcome.is_retriable() {
            return;
        }
        self.failed_unmarked.remove(uid);
        if let (Some(pod), Some(node)) = (pods.object_ref(uid), pods.node_of(uid)) {
            locks.pod_finished_admission(node, uid, &pod.key, handle);
        }
    }

    pub fn footprint(&self) -> usize {
        self.unlabelled.len() + self.failed_unmarked.len()
    }
}
