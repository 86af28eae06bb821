//! Reviews sent straight to the routes.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::http::Request;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stowage_api::config::Config;
use stowage_api::{Translator, profile};
use stowage_webhook::{Routing, router};
use tower::ServiceExt;

fn translator() -> Translator {
    let config = Config::default();
    Translator::new(profile::load(&[], &config).unwrap(), &config).unwrap()
}

async fn post(path: &str, body: String) -> (u16, String) {
    let scheduler_names = vec!["stowage".to_owned(), "hami-scheduler".to_owned()];
    let routes = router(Arc::new(translator()), Routing { scheduler_names, take_default: true });
    let request = Request::post(path).header("content-type", "application/json");
    let response = routes.oneshot(request.body(Body::from(body)).unwrap()).await.unwrap();
    let status = response.status().as_u16();
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    (status, String::from_utf8(body.into()).unwrap())
}

fn review(pod: &Value) -> String {
    let request = json!({"uid": "u", "operation": "CREATE", "object": pod});
    json!({"apiVersion": "admission.k8s.io/v1beta1", "request": request}).to_string()
}

/// The pod as it would be stored, or the refusal.
async fn admit(pod: Value) -> Result<Value, String> {
    admit_at("/webhook", pod).await
}

async fn admit_at(path: &str, mut pod: Value) -> Result<Value, String> {
    let answer: Value = serde_json::from_str(&post(path, review(&pod)).await.1).unwrap();
    let response = &answer["response"];
    assert_eq!(
        (&answer["apiVersion"], &response["uid"]),
        (&json!("admission.k8s.io/v1beta1"), &json!("u"))
    );
    if response["allowed"] != true {
        return Err(response["status"]["message"].as_str().unwrap().to_owned());
    }
    if let Some(patch) = response["patch"].as_str() {
        let patch: json_patch::Patch =
            serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
        json_patch::patch(&mut pod, &patch).unwrap();
    }
    Ok(pod)
}

fn pod(scheduler: &str, limits: Value) -> Value {
    let container = json!({"name": "main", "image": "i", "resources": {"limits": limits}});
    json!({"metadata": {"name": "p"}, "spec": {"schedulerName": scheduler, "containers": [container]}})
}

#[tokio::test]
async fn a_device_pod_is_sent_to_us_with_its_defaults_and_nothing_else_is_touched() {
    let mut written =
        pod("default-scheduler", json!({"nvidia.com/gpumem": "4096", "nvidia.com/priority": "0"}));
    written["spec"]["initContainers"] = json!([{"name": "setup"}]);
    written["spec"]["containers"][0]["env"] =
        json!([{"name": "CUDA_TASK_PRIORITY", "value": "9"}, {"name": "a/~b"}]);
    let mut expected = written.clone();
    expected["spec"]["schedulerName"] = "stowage".into();
    let main = &mut expected["spec"]["containers"][0];
    main["resources"]["limits"]["nvidia.com/gpu"] = "1".into();
    main["env"] = json!([{"name": "a/~b"}, {"name": "CUDA_TASK_PRIORITY", "value": "0"}]);
    assert_eq!(admit(written).await.as_ref(), Ok(&expected));
    assert_eq!(admit(expected.clone()).await, Ok(expected));
}

#[tokio::test]
async fn pods_that_are_not_ours_are_left_alone() {
    let mut ignored = pod("", json!({"nvidia.com/gpu": "1"}));
    ignored["metadata"]["labels"] = json!({"hami.io/webhook": "ignore"});
    let second_name =
        pod("hami-scheduler", json!({"nvidia.com/gpu": "1", "nvidia.com/gpumem": "1"}));
    for own in [
        pod("volcano", json!({"nvidia.com/gpu": "1"})),
        pod("", json!({"cpu": "1"})),
        ignored,
        second_name,
    ] {
        assert_eq!(admit(own.clone()).await, Ok(own));
    }
}

#[tokio::test]
async fn no_workload_opts_out_of_admit_and_the_parts_of_a_node_are_left_alone() {
    let mut labelled = pod("default-scheduler", json!({"cpu": "1"}));
    labelled["metadata"]["labels"] = json!({"hami.io/webhook": "ignore"});
    let hidden = json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "none"}]);
    let with = |pointer: &str, value: Value| {
        let mut pod = labelled.clone();
        pod["spec"][pointer] = value;
        pod
    };
    let mut network = with("hostNetwork", true.into());
    network["metadata"]["ownerReferences"] = json!([{"kind": "DaemonSet"}]);
    for (written, scheduler) in [
        (network, "default-scheduler"),
        (pod("", json!({"nvidia.com/hostdev": "1", "gpu.intel.com/i915": "1"})), "stowage"),
        (pod("", json!({"nvidia.com/gpu": "0", "nvidia.com/mig-1g.5gb": "0"})), "stowage"),
        (labelled.clone(), "stowage"),
        (with("schedulerName", "another".into()), "another"),
        (with("nodeName", "n".into()), "default-scheduler"),
        (with("resourceClaims", json!([{"name": "c"}])), "stowage"),
    ] {
        let spec = admit_at("/admit", written).await.unwrap()["spec"].take();
        assert_eq!(
            (&spec["schedulerName"], &spec["containers"][0]["env"]),
            (&json!(scheduler), &hidden)
        );
    }
    let plugins = json!([{"name": "v", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}]);
    let driver = json!([{"name": "d", "securityContext": {"privileged": true}}]);
    for part in [with("volumes", plugins), with("initContainers", driver)] {
        assert_eq!(admit_at("/admit", part.clone()).await, Ok(part));
    }
}

#[tokio::test]
async fn no_variable_asks_for_other_cards_or_lifts_a_slice_s_limits() {
    let env = |pairs: &[(&str, &str)]| -> Value {
        pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
    };
    let greedy = [
        ("NVIDIA_VISIBLE_DEVICES", "all"),
        ("GPU_CORE_UTILIZATION_POLICY", "disable"),
        ("CUDA_DEVICE_MEMORY_LIMIT_0", "80g"),
        ("CUDA_DISABLE_CONTROL", "true"),
    ];
    let slice = json!({"nvidia.com/gpu": "1", "nvidia.com/gpumem": "1"});
    let strict = [("GPU_CORE_UTILIZATION_POLICY", "FORCE")];
    for (limits, written, expected) in [
        (slice.clone(), &greedy[..], &[][..]),
        (slice, &strict, &strict),
        (json!({"nvidia.com/gpu": "1"}), &greedy, &greedy[1..]),
        (json!({"nvidia.com/mig-1g.5gb": "1"}), &greedy[..1], &[]),
        (json!({"nvidia.com/gpu": "0"}), &greedy[..1], &[("NVIDIA_VISIBLE_DEVICES", "none")]),
        (json!({}), &greedy[..1], &[("NVIDIA_VISIBLE_DEVICES", "none")]),
    ] {
        for path in ["/admit", "/webhook"] {
            let mut pod = pod("", limits.clone());
            pod["spec"]["containers"][0]["env"] = env(written);
            let admitted = admit_at(path, pod).await.unwrap();
            assert_eq!(admitted["spec"]["containers"][0]["env"], env(expected));
        }
    }
}

#[tokio::test]
async fn a_pod_past_a_limit_is_refused() {
    let mut large = pod("", json!({"nvidia.com/gpu": "1"}));
    large["spec"]["initContainers"] = vec![json!({"name": "c"}); 300].into();
    assert!(admit(large).await.unwrap_err().ends_with("301 containers, and the limit is 256"));
}

#[tokio::test]
async fn a_privileged_container_may_have_whole_cards_or_none_but_no_slice() {
    let privileged = |limits| {
        let mut pod = pod("stowage", limits);
        pod["spec"]["containers"][0]["securityContext"] = json!({"privileged": true});
        pod
    };
    let whole = privileged(json!({"nvidia.com/gpu": "8"}));
    assert_eq!(admit(whole.clone()).await, Ok(whole), "a plain request stays as it is written");
    let slice = json!({"nvidia.com/gpu": "1", "nvidia.com/gpumem": "1"});
    let mut prepared = pod("", slice.clone());
    prepared["spec"]["initContainers"] = privileged(json!({}))["spec"]["containers"].take();
    admit(prepared).await.unwrap();
    assert!(admit(privileged(slice)).await.unwrap_err().contains("ask for whole cards"));
}

#[tokio::test]
async fn oversized_and_malformed_reviews_get_a_clear_refusal() {
    let mut odd_env = pod("", json!({"nvidia.com/gpu": "1", "nvidia.com/priority": "1"}));
    odd_env["spec"]["containers"][0]["env"] = 5.into();
    let cases = [
        (" ".repeat(5 << 20), 413, "length limit"),
        ("{".to_owned(), 400, "EOF"),
        (format!("{{\"request\":{{\"object\":{}", "[".repeat(100_000)), 400, "recursion limit"),
        (r#"{"apiVersion": "v1"}"#.to_owned(), 422, "request"),
        (review(&json!({"spec": {"containers": 5}})), 400, "spec.containers"),
        (review(&odd_env), 400, "env"),
    ];
    for (body, status, cause) in cases {
        let answer = post("/webhook", body).await;
        assert!(answer.0 == status && answer.1.contains(cause), "{answer:?}");
    }
}

#[test]
fn the_shipped_configuration_covers_every_built_in_profile() {
    let manifest = include_str!("../../../deploy/webhook.yaml");
    for name in translator().profiles().iter().flat_map(|profile| profile.resources.all()) {
        let domain = name.split('/').next().unwrap();
        let pattern = format!("{}/", domain.replace('.', "[.]"));
        assert!(manifest.contains(&pattern), "{domain} is missing");
    }
}
