//! What somebody with rights in one namespace can learn. It all comes from objects in that namespace.

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;
use stowage_api::objects::{ObjectKind, Pod, QuotaApi};
use stowage_api::protocol::{agent, queue};
use stowage_client::collection;
use stowage_cluster::ClusterReader;
use stowage_core::model::ObjectKey;
use stowage_observe::report::{PodExplanation, PodState};

use crate::table;

/// The pod's own status, as the scheduler has written it.
pub fn explain(pod: &Pod) -> PodExplanation {
    let message_of = |kind| pod.condition(kind).and_then(|own| own.message.filled());
    let (ObjectKey { namespace, name }, node) = (pod.metadata.key(), pod.spec.node_name.filled());
    let (state, message) = match &node {
        None => (PodState::Waiting, message_of("PodScheduled")),
        Some(_) if pod.metadata.deletion_timestamp.is_some() => {
            (PodState::Leaving, message_of("DisruptionTarget"))
        }
        Some(_) => (PodState::Placed, message_of(agent::POD_CONDITION)),
    };
    let queue = message_of(queue::CONDITION).filter(|_| node.is_none());
    let (message, priority) =
        (message.as_deref().map(str::to_owned), pod.spec.priority.unwrap_or(0));
    PodExplanation {
        namespace,
        name,
        state,
        message,
        priority,
        node,
        queue,
        ..PodExplanation::default()
    }
}

/// Why a pod that is gone was evicted, for as long as its events are kept.
pub fn eviction_of(reader: &ClusterReader, pod: &ObjectKey) -> Option<String> {
    let events = reader
        .items(
            &format!("/api/v1/namespaces/{}/events", pod.namespace),
            Some(("involvedObject.name", &pod.name)),
        )
        .ok()?;
    let evictions = events.iter().filter(|own| {
        own["involvedObject"]["kind"] == "Pod"
            && matches!(own["reason"].as_str(), Some("Preempted" | "Evicted"))
    });
    let latest = evictions.max_by_key(|own| own["metadata"]["creationTimestamp"].as_str())?;
    latest["message"].as_str().map(str::to_owned)
}

/// One resource of a quota, as its object has it.
#[derive(Serialize)]
pub struct QuotaLine {
    quota: String,
    resource: String,
    used: Option<String>,
    min: Option<String>,
    max: Option<String>,
}

/// The quotas in a namespace. Kinds that cannot be listed are left out.
pub fn quotas(reader: &ClusterReader, namespace: &str) -> Vec<QuotaLine> {
    let kinds = [
        (ObjectKind::ElasticQuota(QuotaApi::Sigs), "max"),
        (ObjectKind::ElasticQuota(QuotaApi::XK8s), "max"),
        (ObjectKind::ResourceQuota, "hard"),
    ];
    let mut lines = Vec::new();
    for (kind, cap) in kinds {
        for quota in reader.items(&collection(kind, namespace), None).unwrap_or_default() {
            let lists = [&quota["status"]["used"], &quota["spec"]["min"], &quota["spec"][cap]];
            let resources = BTreeSet::from_iter(
                lists[1..].iter().filter_map(|list| list.as_object()).flat_map(|list| list.keys()),
            );
            lines.extend(resources.into_iter().map(|resource| {
                let [used, min, max] = lists.map(|list| list.get(resource).map(text));
                QuotaLine {
                    quota: text(&quota["metadata"]["name"]),
                    resource: resource.clone(),
                    used,
                    min,
                    max,
                }
            }));
        }
    }
    lines
}

/// A quantity may be written as a number.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn print_quotas(out: &mut impl Write, lines: &[QuotaLine]) -> io::Result<()> {
    let rows = lines.iter().map(|own| {
        let [used, min, max] =
            [&own.used, &own.min, &own.max].map(|amount| amount.clone().unwrap_or_default());
        [own.quota.clone(), own.resource.clone(), used, min, max]
    });
    table::print(out, ["QUOTA", "RESOURCE", "USED", "MIN", "MAX"], rows)
}
