//! Lines for the trace of a single seed.

use stowage_api::keys;
use stowage_api::objects::Object;
use stowage_cluster::protocol::{Call, WatchEvent};

use crate::audit::message;
use crate::hardware::shares;

/// A write.
pub fn summary(change: &WatchEvent) -> String {
    match change {
        WatchEvent::Present(Object::Pod(pod)) => {
            let (meta, status) = (&pod.metadata, &pod.status);
            let deleted = if meta.deletion_timestamp.is_some() { " deleting" } else { "" };
            format!(
                "    v{} {} {}: on '{}' {:?} {}{deleted} {} nominated '{}' {}",
                meta.resource_version,
                meta.key(),
                meta.uid,
                pod.spec.node_name,
                shares(pod),
                status.phase,
                meta.annotations.get(keys::BIND_PHASE).unwrap_or_default(),
                status.nominated_node_name,
                message(pod).unwrap_or_default(),
            )
        }
        WatchEvent::Present(Object::Node(node)) => {
            let (meta, cordoned) = (&node.metadata, node.spec.unschedulable);
            let values: Vec<&str> = meta.annotations.iter().map(|(_, value)| &**value).collect();
            format!("    v{} {}: cordoned {cordoned} {values:?}", meta.resource_version, meta.name)
        }
        WatchEvent::Present(other) => {
            format!("    v{} {}", other.meta().resource_version, other.meta().key())
        }
        WatchEvent::Deleted(meta) => {
            format!("    v{} {} is gone", meta.resource_version, meta.key())
        }
        other => format!("{other:?}"),
    }
}

/// A request.
pub fn outline(call: &Call) -> String {
    let detail = match call {
        Call::Bind { node, .. } => format!("Bind to {node}"),
        Call::SetPodStatus { condition, nominated, .. } => {
            format!("Status {:?} {nominated:?}", condition.as_ref().map(|it| &it.message))
        }
        Call::AnnotatePod { key, value, .. } => format!("{key}={value}"),
        Call::AnnotateNode { annotations, .. } => format!("{annotations:?}"),
        Call::Patch { patch, .. } => patch.to_string(),
        Call::CreateEvent(event) => format!("event {} on {}", event.reason, event.object.key),
        Call::DeletePod(..) => "Delete".to_owned(),
        Call::LabelPod { .. } => "Label".to_owned(),
        other => format!("{other:?}"),
    };
    let target = call.target().map(|it| format!("{} {} {:?}", it.key, it.uid, it.version));
    format!("{detail} {}", target.unwrap_or_default())
}
