//! The keys with which quotas, priority classes and pods state a minimum runtime.

use std::time::Duration;

use stowage_core::model::PreemptionToleration;
use stowage_core::quota::MinimumRuntime;

use crate::objects::{Meta, PriorityClass, Queue};
use crate::{duration, keys};

const VOLCANO_COOLDOWN: &str = "volcano.sh/cooldown-time";
/// Any tenant can write a cooldown, and it holds against every priority.
const LONGEST_COOLDOWN: Duration = Duration::from_secs(3600);
const TOLERATION_SECONDS: &str = "preemption-toleration.scheduling.x-k8s.io/toleration-seconds";
const OVERRULED_FROM: &str =
    "preemption-toleration.scheduling.x-k8s.io/minimum-preemptable-priority";

pub(super) fn of_quota(meta: &Meta) -> Result<MinimumRuntime, String> {
    let time =
        read(keys::MINIMUM_RUNTIME, meta.annotations.get(keys::MINIMUM_RUNTIME).unwrap_or(""))?;
    Ok(MinimumRuntime { preemption: time, reclaim: time, reclaim_is_among_siblings: false })
}

/// KAI's two fields come before our annotation.
pub(super) fn of_queue(Queue { metadata, spec, .. }: &Queue) -> Result<MinimumRuntime, String> {
    let (own, reclaim) =
        (of_quota(metadata)?, read("reclaimMinRuntime", &spec.reclaim_min_runtime)?);
    Ok(MinimumRuntime {
        preemption: read("preemptMinRuntime", &spec.preempt_min_runtime)?.or(own.preemption),
        reclaim: reclaim.or(own.reclaim),
        reclaim_is_among_siblings: reclaim.is_some(),
    })
}

/// As in Volcano, a value that cannot be read gives no protection.
pub(super) fn of_pod(meta: &Meta) -> Duration {
    let text = meta.labels.get(VOLCANO_COOLDOWN).or(meta.annotations.get(VOLCANO_COOLDOWN));
    text.and_then(|text| duration::parse(text).ok()).unwrap_or_default().min(LONGEST_COOLDOWN)
}

/// A negative number of seconds stands for ever. Without the second annotation, every higher priority
/// overrules the first.
pub(super) fn of_priority_class(class: &PriorityClass) -> Option<PreemptionToleration> {
    let annotations = &class.metadata.annotations;
    let seconds: i64 = annotations.get(TOLERATION_SECONDS)?.trim().parse().ok()?;
    let runtime =
        seconds.try_into().map_or(duration::LONGEST, Duration::from_secs).min(duration::LONGEST);
    Some(PreemptionToleration {
        overruled_from: annotations.get(OVERRULED_FROM)?.trim().parse().ok()?,
        runtime,
    })
}

fn read(key: &str, text: &str) -> Result<Option<Duration>, String> {
    let time = (!text.is_empty()).then(|| duration::parse(text)).transpose();
    time.map_err(|cause| format!("{key}: {cause}"))
}
