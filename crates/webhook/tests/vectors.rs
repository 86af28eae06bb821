//! The webhook against the cases of HAMi's protocol.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::http::Request;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stowage_api::config::Config;
use stowage_api::{Translator, profile};
use stowage_hami_cases::cases;
use stowage_webhook::{Routing, router};
use tower::ServiceExt;

async fn respond(pod: &Value) -> Value {
    let config = Config::default();
    let translator = Translator::new(profile::load(&[], &config).unwrap(), &config).unwrap();
    let routing =
        Routing { scheduler_names: vec!["hami-scheduler".to_owned()], take_default: true };
    let review = json!({
        "apiVersion": "admission.k8s.io/v1beta1",
        "request": {"uid": "u", "operation": "CREATE", "object": pod},
    });
    let request = Request::post("/webhook").header("content-type", "application/json");
    let request = request.body(Body::from(review.to_string())).unwrap();
    let response = router(Arc::new(translator), routing).oneshot(request).await.unwrap();
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    serde_json::from_slice::<Value>(&body).unwrap()["response"].take()
}

#[tokio::test]
async fn pods_are_admitted_or_refused_as_hami_would() {
    for vector in cases("admission") {
        let input = &vector["input"];
        let mut pod = json!({"spec": {
            "schedulerName": input["scheduler_name"],
            "nodeName": input["node_name"],
            "containers": [{
                "name": "main",
                "resources": {"limits": input["limits"]},
                "securityContext": {"privileged": input["privileged"]},
            }],
        }});
        let response = respond(&pod).await;
        if let Some(patch) = response["patch"].as_str() {
            let patch: json_patch::Patch =
                serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
            json_patch::patch(&mut pod, &patch).unwrap();
        }
        let container = &pod["spec"]["containers"][0];
        let env = container["env"].as_array().into_iter().flatten();
        let env: Value =
            env.map(|own| (own["name"].as_str().unwrap(), own["value"].clone())).collect();
        let outcome = if response["allowed"] == true {
            let (name, limits) = (&pod["spec"]["schedulerName"], &container["resources"]["limits"]);
            json!({"allowed": true, "scheduler_name": name, "limits": limits, "env": env})
        } else {
            json!({"allowed": false, "message": response["status"]["message"]})
        };
        assert_eq!(outcome, as_we_differ(input, vector["expected"].clone()), "{}", vector["id"]);
    }
}

/// We leave a plain request for cards as it is, also a privileged one, and give advice with the refusal
/// of a privileged slice.
fn as_we_differ(input: &Value, mut expected: Value) -> Value {
    let names = input["limits"].as_object().into_iter().flatten().map(|(name, _)| name);
    let is_plain = names.filter(|name| name.starts_with("nvidia.com/gpu")).eq(["nvidia.com/gpu"]);
    if is_plain && let Some(limits) = expected.get_mut("limits").and_then(Value::as_object_mut) {
        limits.remove("nvidia.com/gpucores");
    }
    if expected["message"] == "container main is privileged" {
        if is_plain {
            let limits = &input["limits"];
            return json!({"allowed": true, "scheduler_name": "hami-scheduler", "limits": limits, "env": {}});
        }
        expected["message"] = "container main is privileged, and so could pass the limits of its slice: ask \
            for whole cards, or give it only the capabilities that it needs, such as IPC_LOCK for RDMA".into();
    }
    expected
}
