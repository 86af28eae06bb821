//! Answers one AdmissionReview.

use std::borrow::Cow;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use stowage_api::admission::{self, Admitted};
use stowage_api::objects::{Pod, Unreadable};
use stowage_api::{Translator, peers};

use crate::{environment, patch};

const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// Which pods the webhook takes, and which scheduler it sends them to.
#[derive(Clone, Debug)]
pub struct Routing {
    /// The names of our scheduler. A device pod that has none of them is given the first.
    pub scheduler_names: Vec<String>,
    /// Pods that name Kubernetes' own scheduler are ours too. The API server gives that name to
    /// every pod that has none.
    pub take_default: bool,
}

/// Which pods a route takes.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// Those that ask for a device and do not opt out by a label, as HAMi's webhook does.
    DevicePods,
    /// All that the API server sends, so that no pod gets round its quota.
    AllPods,
}

/// `POST /admit`, and HAMi's `POST /webhook`.
pub fn router(translator: Arc<Translator>, routing: Routing) -> Router {
    let handler = |route| post(move |state, review| answer(route, state, review));
    Router::new()
        .route("/admit", handler(Route::AllPods))
        .route("/webhook", handler(Route::DevicePods))
        .with_state(Arc::new((translator, routing)))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review {
    api_version: String,
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    operation: Option<String>,
    sub_resource: Option<String>,
    #[serde(default)]
    object: Value,
}

enum Decision {
    Allow,
    Patch(Value),
    Deny(String),
}

async fn answer(
    route: Route,
    State(state): State<Arc<(Arc<Translator>, Routing)>>,
    Json(Review { api_version, request }): Json<Review>,
) -> Result<Json<Value>, (StatusCode, String)> {
    let (translator, routing) = &*state;
    let malformed =
        |cause| (StatusCode::BAD_REQUEST, format!("request.object is not a pod: {cause}"));
    let mut response =
        match review_pod(translator, (routing, route), &request).map_err(malformed)? {
            Decision::Allow => json!({"allowed": true}),
            Decision::Deny(message) => {
                json!({"allowed": false, "status": {"code": 403, "message": message}})
            }
            Decision::Patch(changed) => {
                let patch =
                    BASE64_STANDARD.encode(json_patch::diff(&request.object, &changed).to_string());
                json!({"allowed": true, "patchType": "JSONPatch", "patch": patch})
            }
        };
    response["uid"] = request.uid.into();
    Ok(Json(json!({"apiVersion": api_version, "kind": "AdmissionReview", "response": response})))
}

fn review_pod(
    translator: &Translator,
    (routing, route): (&Routing, Route),
    request: &Request,
) -> Result<Decision, Unreadable> {
    let creates_a_pod = request.operation.as_ref().is_none_or(|operation| operation == "CREATE")
        && request.sub_resource.as_ref().is_none_or(String::is_empty)
        && request.object["kind"].as_str().is_none_or(|kind| kind == "Pod");
    if !creates_a_pod {
        return Ok(Decision::Allow);
    }
    let pod: Pod = Unreadable::deserialize(&request.object)?;
    let name = &*pod.spec.scheduler_name;
    let named = routing.scheduler_names.iter().any(|ours| ours == name);
    let unclaimed = name.is_empty() || (routing.take_default && name == DEFAULT_SCHEDULER);
    // A mirror pod only reports what a kubelet runs already.
    let is_mirror = pod.metadata.annotations.get("kubernetes.io/config.mirror").is_some();
    let opts_out = pod.metadata.labels.get("hami.io/webhook") == Some("ignore");
    let takes_all = route == Route::AllPods;
    if is_mirror || (!takes_all && (opts_out || !(named || unclaimed))) {
        return Ok(Decision::Allow);
    }
    let (pod, admitted) = match named || unclaimed {
        true => match admit(translator, &pod) {
            Ok(admitted) => admitted,
            Err(message) => return Ok(Decision::Deny(message)),
        },
        false => (Cow::Borrowed(&pod), Admitted::default()),
    };
    let is_workload = admitted.uses_devices || !is_part_of_node(&pod, &request.object);
    // Nothing in Kubernetes keeps two schedulers from giving one device to two claims.
    let has_claims = !pod.spec.resource_claims.is_empty() && pod.spec.node_name.is_empty();
    let is_taken = admitted.uses_devices
        || (takes_all && (has_claims || (is_workload && can_place(&pod, &request.object))));
    let rename = routing.scheduler_names.first().filter(|_| is_taken && unclaimed);

    let mut changed = request.object.clone();
    let edit = || {
        if is_workload {
            environment::restrict(translator.profiles(), (&pod, &mut changed), takes_all)?;
        }
        admitted.edits.into_iter().try_for_each(|edit| patch::apply(&mut changed, edit))?;
        rename
            .into_iter()
            .try_for_each(|ours| patch::set(&mut changed, &["spec", "schedulerName"], ours.clone()))
    };
    let wrong_type = "a container, its resources or its env is of the wrong type";
    edit().ok_or_else(|| Unreadable(wrong_type.to_owned()))?;
    Ok(if changed == request.object { Decision::Allow } else { Decision::Patch(changed) })
}

/// The pod with ordinary requests in place of Volcano's and KAI's, and all the edits that it needs.
fn admit<'a>(translator: &Translator, pod: &'a Pod) -> Result<(Cow<'a, Pod>, Admitted), String> {
    let profiles = translator.profiles();
    let rewritten = peers::rewritten(profiles, pod)?;
    translator.check_limits(&rewritten)?;
    let mut admitted = admission::review(profiles, &rewritten)?;
    admitted.edits.splice(..0, peers::edits(profiles, pod)?);
    Ok((rewritten, admitted))
}

/// Network and storage drivers, device plugins and exporters must start without us, and some need to
/// see every card. Whoever may run such a pod controls its node anyway.
fn is_part_of_node(pod: &Pod, json: &Value) -> bool {
    let volumes = json["spec"]["volumes"].as_array().into_iter().flatten();
    let mut host_paths = volumes.filter_map(|volume| volume["hostPath"]["path"].as_str());
    pod.all_containers().any(|container| container.security_context.privileged)
        || host_paths
            .any(|path| path.contains("/device-plugins") || path.contains("/pod-resources"))
}

/// Pods that need what only kube-scheduler has stay with it. So do DaemonSets on the host's network:
/// they may provide the network without which we cannot start.
fn can_place(Pod { spec, .. }: &Pod, json: &Value) -> bool {
    let mut owners = json["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    let may_provide_network =
        json["spec"]["hostNetwork"] == true && owners.any(|owner| owner["kind"] == "DaemonSet");
    !may_provide_network
        && spec.node_name.is_empty()
        && spec.workload_ref.is_none()
        && spec.scheduling_group.is_none()
}
