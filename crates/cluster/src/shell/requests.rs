//! Turns each of the driver's calls into an HTTP request.

use http::Method;
use serde_json::{Map, Value, json};
use stowage_api::objects::ObjectKind;
use stowage_client::{JSON, MERGE_PATCH, collection};
use stowage_core::model::ObjectKey;

use crate::protocol::{Call, Condition, EventType, KubeEvent, ObjectRef, ResourceVersion};

/// Merges conditions by their type, where a plain merge would replace the list.
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";

/// A request's media type and body.
type Content = (&'static str, Value);

fn url(kind: ObjectKind, key: &ObjectKey, subresource: &str) -> String {
    format!("{}/{}{subresource}", collection(kind, &key.namespace), key.name)
}

/// `None` for a list, which takes a request for each page. `component` is the source of events.
pub(super) fn request_for(
    call: &Call,
    component: &str,
) -> Option<(Method, String, Option<Content>)> {
    use ObjectKind::{Claim, Node, Pod, ResourceClaim, Volume};
    let patch = |media_type, kind, target: &ObjectRef, subresource, patch| {
        let body = (media_type, with_preconditions(target, patch));
        (Method::PATCH, url(kind, &target.key, subresource), Some(body))
    };
    let annotate = |annotations: Value| json!({"metadata": {"annotations": annotations}});
    // Writes to a pod's status may change its metadata too, so no right to patch pods is needed.
    Some(match call {
        Call::ListUnboundPods | Call::ListPodsOnNode(_) => return None,
        Call::ReadPod(key) => (Method::GET, url(Pod, key, ""), None),
        Call::Bind { pod, node, annotations } => {
            let binding = json!({
                "apiVersion": "v1", "kind": "Binding",
                "metadata": {"name": pod.key.name, "annotations": annotations},
                "target": {"kind": "Node", "name": node},
            });
            let body = (JSON, with_preconditions(pod, binding));
            (Method::POST, url(Pod, &pod.key, "/binding"), Some(body))
        }
        Call::AnnotatePod { pod, key, value } => {
            patch(MERGE_PATCH, Pod, pod, "/status", annotate(json!({*key: value})))
        }
        Call::LabelPod { pod, key, value } => {
            let labels = json!({"metadata": {"labels": {*key: value}}});
            patch(MERGE_PATCH, Pod, pod, "/status", labels)
        }
        Call::SetPodStatus { pod, condition, nominated } => {
            let conditions = condition.iter().map(|it| ("conditions", json!([condition_body(it)])));
            let nominated = nominated.iter().map(|node| ("nominatedNodeName", json!(node)));
            let status: Value = conditions.chain(nominated).collect();
            patch(STRATEGIC_PATCH, Pod, pod, "/status", json!({"status": status}))
        }
        Call::DeletePod(pod, grace_period) => {
            let seconds = grace_period.map(|period| period.as_secs());
            let options = json!({"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": seconds});
            (Method::DELETE, url(Pod, &pod.key, ""), Some((JSON, options)))
        }
        Call::AnnotateNode { node, annotations } => {
            let annotations = annotations.iter().map(|(key, it)| (key.to_string(), json!(it)));
            let annotations: Map<_, _> = annotations.collect();
            patch(MERGE_PATCH, Node, node, "", annotate(annotations.into()))
        }
        Call::ReserveVolume { volume, claim } => {
            let mut reserve = annotate(json!({"pv.kubernetes.io/bound-by-controller": "yes"}));
            reserve["spec"] = json!({"claimRef": reference(Claim, claim)});
            patch(MERGE_PATCH, Volume, volume, "", reserve)
        }
        Call::SelectNode { claim, node } => {
            let select = annotate(json!({"volume.kubernetes.io/selected-node": node}));
            patch(MERGE_PATCH, Claim, claim, "", select)
        }
        Call::Patch { kind, object, through_status, patch: changes } => {
            let subresource = if *through_status { "/status" } else { "" };
            patch(MERGE_PATCH, *kind, object, subresource, changes.clone())
        }
        Call::CreateClaim { key, object } => {
            (Method::POST, collection(ResourceClaim, &key.namespace), Some((JSON, object.clone())))
        }
        Call::DeleteClaim(claim) => {
            let options = json!({"preconditions": {"uid": claim.uid}});
            (Method::DELETE, url(ResourceClaim, &claim.key, ""), Some((JSON, options)))
        }
        Call::CreateEvent(event) => {
            // That is where Kubernetes keeps the events of objects that have no namespace.
            let namespace = Some(&*event.object.key.namespace).filter(|own| !own.is_empty());
            let url = format!("/api/v1/namespaces/{}/events", namespace.unwrap_or("default"));
            (Method::POST, url, Some((JSON, event_body(event, component))))
        }
    })
}

fn event_body(event: &KubeEvent, component: &str) -> Value {
    let time = whole_seconds(event.time);
    let event_type = match event.event_type {
        EventType::Normal => "Normal",
        EventType::Warning => "Warning",
    };
    json!({
        "apiVersion": "v1", "kind": "Event",
        "metadata": {"name": event.name},
        "involvedObject": reference(event.kind, &event.object),
        "type": event_type,
        "reason": event.reason, "message": event.message,
        "source": {"component": component}, "reportingComponent": component,
        "firstTimestamp": time, "lastTimestamp": time, "count": 1,
    })
}

fn with_preconditions(target: &ObjectRef, mut body: Value) -> Value {
    body["metadata"]["uid"] = json!(target.uid);
    if let Some(ResourceVersion(version)) = target.version {
        body["metadata"]["resourceVersion"] = json!(version.to_string());
    }
    body
}

fn reference(kind: ObjectKind, ObjectRef { key, uid, .. }: &ObjectRef) -> Value {
    let (api_version, kind, _) = kind.names();
    json!({
        "apiVersion": api_version, "kind": kind,
        "namespace": key.namespace, "name": key.name, "uid": uid,
    })
}

fn condition_body(Condition { kind, status, reason, message, since }: &Condition) -> Value {
    let status = if *status { "True" } else { "False" };
    let mut condition =
        json!({"type": kind, "status": status, "reason": reason, "message": message});
    if let Some(since) = since {
        condition["lastTransitionTime"] = json!(whole_seconds(*since));
    }
    condition
}

fn whole_seconds(time: jiff::Timestamp) -> String {
    format!("{time:.0}")
}
