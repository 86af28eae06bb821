//! What KAI's labels and defaults say about a pod's queue, priority and protection.

use stowage_core::model::{MemberSettings, Membership, Name, Protection};

use super::queue;
use crate::objects::{Meta, Pod, QueueApi};

pub(crate) const QUEUE: &str = "kai.scheduler/queue";
pub(super) const PREEMPTIBILITY: &str = "kai.scheduler/preemptibility";
const PRIORITY_CLASS: &str = "priorityClassName";
/// From this priority on, a pod is not preemptible unless it says so.
const NOT_PREEMPTIBLE: i32 = 100;

/// Whether the object has any label or annotation of KAI's.
pub(super) fn is_mentioned_in(meta: &Meta) -> bool {
    let mut keys = meta.labels.iter().chain(meta.annotations.iter());
    keys.any(|(key, _)| key.starts_with("kai.scheduler/"))
}

/// `None` if the text says neither.
pub(super) fn protection(preemptibility: &str) -> Option<Protection> {
    match preemptibility {
        "preemptible" => Some(Protection::None),
        "non-preemptible" => Some(Protection::LabelWithinGuarantee),
        _ => None,
    }
}

/// What the labels of a workload set for its pods.
pub(super) fn settings(meta: &Meta) -> MemberSettings {
    let label = |key| meta.labels.get(key).filter(|value| !value.is_empty());
    MemberSettings {
        priority_class: label(PRIORITY_CLASS).map(Name::from),
        protection: label(PREEMPTIBILITY).and_then(protection),
        ..label(QUEUE).map(|name| queue::settings(QueueApi::Kai, name)).unwrap_or_default()
    }
}

/// Gives a pod the priority class and the protection that KAI would, where its gang sets none.
pub(super) fn add_defaults(pod: &Pod, is_service: bool, membership: &mut Membership) {
    let labels = &pod.metadata.labels;
    let by_kind = if is_service { "inference" } else { "train" };
    let by_kind = pod.spec.priority_class_name.is_empty().then_some(by_kind);
    membership.default_priority_class = labels.get(PRIORITY_CLASS).or(by_kind).map(Name::from);
    if labels.get(PREEMPTIBILITY).and_then(protection).is_none() {
        membership.protection_by_priority =
            Some((NOT_PREEMPTIBLE, Protection::LabelWithinGuarantee));
    }
}
