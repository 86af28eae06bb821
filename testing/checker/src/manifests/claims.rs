//! Turns a scenario's cards into published devices, and its requests for them into ResourceClaims.

use serde_json::{Value, json};

use super::{ARRIVES_AFTER, annotate, object, seconds};
use crate::scenario::{Node, SLOTS_PER_CARD, Scenario, Workload};

const VERSION: &str = "resource.k8s.io/v1";
const DRIVER: &str = "gpu.nvidia.com";

pub(super) fn objects(scenario: &Scenario) -> Vec<Value> {
    let class =
        json!({"selectors": [{"cel": {"expression": format!("device.driver == '{DRIVER}'")}}]});
    let mut objects = vec![object((VERSION, "DeviceClass"), ("", "gpu"), class)];
    for node in &scenario.nodes {
        objects.push(slice(node, 0, true));
        objects.extend(node.card_fails_after.map(|time| slice(node, node.joins_at + time, false)));
    }
    objects.extend(scenario.workloads.iter().filter(|own| own.cards > 0).map(template));
    objects
}

fn slice(node: &Node, arrives_at: u64, is_healthy: bool) -> Value {
    let devices = node.cards.iter().enumerate().map(|(position, card)| {
        let model = if card.is_large { "NVIDIA Large" } else { "NVIDIA Small" };
        let taint = (!is_healthy && position == 0)
            .then(|| json!({"key": "failed", "effect": "NoSchedule"}));
        json!({
            "name": format!("card{position}"),
            "allowMultipleAllocations": true,
            "attributes": {"productName": {"string": model}},
            "capacity": {
                "memory": {"value": format!("{}Mi", card.memory())},
                "cores": {"value": 100},
                "slots": {"value": SLOTS_PER_CARD, "requestPolicy": {"default": 1}},
            },
            "taints": Vec::from_iter(taint),
        })
    });
    let pool = json!({"name": node.name, "resourceSliceCount": 1});
    let spec = json!({"driver": DRIVER, "nodeName": node.name, "pool": pool, "devices": Vec::from_iter(devices)});
    let mut slice = object((VERSION, "ResourceSlice"), ("", &node.name), spec);
    annotate(&mut slice, ARRIVES_AFTER, seconds(arrives_at));
    slice
}

fn template(workload: &Workload) -> Value {
    let mut request = json!({"deviceClassName": "gpu", "count": workload.cards});
    if let Some(slice) = &workload.slice {
        request["capacity"]["requests"] =
            json!({"memory": format!("{}Mi", slice.memory), "cores": slice.cores});
    }
    if workload.needs_large_cards {
        let expression = format!("device.attributes['{DRIVER}'].productName.endsWith('Large')");
        request["selectors"] = json!([{"cel": {"expression": expression}}]);
    }
    let spec = json!({"spec": {"devices": {"requests": [{"name": "gpu", "exactly": request}]}}});
    object((VERSION, "ResourceClaimTemplate"), (&workload.namespace, &workload.name), spec)
}

pub(super) fn convert_pod(workload: &Workload, pod: &mut Value) {
    if workload.cards > 0 {
        pod["spec"]["containers"][0]["resources"]["limits"] = json!({"cpu": workload.cpu});
        pod["spec"]["resourceClaims"] =
            json!([{"name": "gpu", "resourceClaimTemplateName": workload.name}]);
    }
}
