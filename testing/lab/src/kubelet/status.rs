//! The pod statuses that a kubelet reports.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::Object;
use crate::pods::is_sidecar;

/// The status of a pod whose devices could not be allocated.
pub(super) fn refused(cause: &str) -> Value {
    json!({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": cause})
}

pub(super) fn finished_init_containers(pod: &Value) -> usize {
    let statuses = pod.items("/status/initContainerStatuses").iter();
    statuses.filter(|status| status["state"]["terminated"].is_object()).count()
}

/// The status of an admitted pod once `finished` of its init containers, sidecars aside, are done.
pub(super) fn after_init_containers(pod: &Value, mut finished: usize) -> Value {
    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let running = json!({"running": {"startedAt": now}});
    let waiting = json!({"waiting": {"reason": "PodInitializing"}});
    let done = json!({"terminated": {"exitCode": 0, "reason": "Completed"}});

    let mut initializing = false;
    let mut init_statuses = Vec::new();
    for container in pod.items("/spec/initContainers") {
        let state = if initializing {
            &waiting
        } else if is_sidecar(container) {
            &running
        } else if finished > 0 {
            finished -= 1;
            &done
        } else {
            initializing = true;
            &running
        };
        init_statuses.push(container_status(container, state));
    }
    let (phase, ready, state) =
        if initializing { ("Pending", "False", &waiting) } else { ("Running", "True", &running) };
    let apps = pod.items("/spec/containers").iter();
    let condition = |kind| json!({"type": kind, "status": ready, "lastTransitionTime": now});
    json!({
        "phase": phase,
        "startTime": pod["status"]["startTime"].as_str().unwrap_or(&now),
        "conditions": (["Initialized", "ContainersReady", "Ready"].map(condition)),
        "initContainerStatuses": init_statuses,
        "containerStatuses": apps.map(|app| container_status(app, state)).collect::<Value>(),
    })
}

fn container_status(container: &Value, state: &Value) -> Value {
    json!({
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "restartCount": 0,
        "started": state["running"].is_object(),
        "ready": state["waiting"].is_null(),
        "state": state,
    })
}
