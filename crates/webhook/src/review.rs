//! Answers one AdmissionReview.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use stowage_api::objects::{Pod, Unreadable};
use stowage_api::{Translator, admission};

use crate::patch;

/// The API server takes objects of up to 3 MiB.
const BODY_LIMIT: usize = 4 << 20;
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

/// `POST /webhook`.
pub fn router(translator: Arc<Translator>, routing: Routing) -> Router {
    let routes = Router::new().route("/webhook", post(answer));
    routes.layer(DefaultBodyLimit::max(BODY_LIMIT)).with_state(Arc::new((translator, routing)))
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
    State(state): State<Arc<(Arc<Translator>, Routing)>>,
    Json(Review { api_version, request }): Json<Review>,
) -> Result<Json<Value>, (StatusCode, String)> {
    let (translator, routing) = &*state;
    let malformed =
        |cause| (StatusCode::BAD_REQUEST, format!("request.object is not a pod: {cause}"));
    let mut response = match review_pod(translator, routing, &request).map_err(malformed)? {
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
    routing: &Routing,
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
    let exempt = pod.metadata.labels.get("hami.io/webhook") == Some("ignore")
        || pod.metadata.annotations.get("kubernetes.io/config.mirror").is_some();
    if exempt || !(named || unclaimed) {
        return Ok(Decision::Allow);
    }
    let admitted = match admission::review(translator.profiles(), &pod) {
        Ok(admitted) => admitted,
        Err(message) => return Ok(Decision::Deny(message)),
    };
    let mut changed = request.object.clone();
    let rename = routing.scheduler_names.first().filter(|_| admitted.uses_devices && !named);
    let applied = admitted.edits.into_iter().all(|edit| patch::apply(&mut changed, edit).is_some())
        && rename.is_none_or(|ours| {
            patch::set(&mut changed, &["spec", "schedulerName"], ours.clone()).is_some()
        });
    if !applied {
        return Err(Unreadable(
            "a container, its resources or its env is of the wrong type".to_owned(),
        ));
    }
    Ok(if changed == request.object { Decision::Allow } else { Decision::Patch(changed) })
}
