//! Dynamic resource allocation: builders for its objects.

mod allocation;
mod samples;
mod sharing;

use serde_json::{Value, json};

use crate::cluster::*;

const VERSION: &str = "resource.k8s.io/v1";
const DRIVER: &str = "gpu.nvidia.com";
/// An A100's MIG profiles: the name, its slices of memory, and the slices at which it can start.
const PROFILES: [(&str, usize, &[usize]); 4] = [
    ("1g.5gb", 1, &[0, 1, 2, 3, 4, 5, 6]),
    ("2g.10gb", 2, &[0, 2, 4]),
    ("3g.20gb", 4, &[0, 4]),
    ("7g.40gb", 8, &[0]),
];

fn cel(expression: &str) -> Value {
    json!([{"cel": {"expression": expression.replace("A.", "device.attributes['gpu.nvidia.com'].")}}])
}

fn class(name: &str, expression: &str) -> Manifest {
    object(VERSION, "DeviceClass", name).with("spec/selectors", cel(expression))
}

/// The class `gpu`, which has all the devices of the driver.
fn gpu_class() -> Manifest {
    class("gpu", "device.driver == 'gpu.nvidia.com'")
}

fn slice_of(driver: &str, node: &str, devices: impl IntoIterator<Item = Value>) -> Manifest {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": driver, "nodeName": node, "pool": pool, "devices": Vec::from_iter(devices)});
    object(VERSION, "ResourceSlice", &format!("{node}-{driver}")).with("spec", spec)
}

/// Two cards share each PCIe root.
fn gpu(index: usize) -> Value {
    json!({
        "name": format!("gpu-{index}"),
        "attributes": {
            "type": {"string": "gpu"}, "index": {"int": index}, "uuid": {"string": format!("g{index}")},
            "productName": {"string": "NVIDIA A100"},
            "resource.kubernetes.io/pcieRoot": {"string": format!("root-{}", index / 2)},
        },
        "capacity": {"memory": {"value": "40Gi"}},
    })
}

fn shareable(index: usize) -> Value {
    Manifest(gpu(index)).with("allowMultipleAllocations", true).0
}

/// A node and its slice.
fn node_with(name: &str, devices: impl IntoIterator<Item = Value>) -> Vec<Manifest> {
    vec![bare_node(name), slice_of(DRIVER, name, devices)]
}

/// Every partition of one card, and the counters that they share.
fn partitions(card: usize) -> (Vec<Value>, Value) {
    let set = format!("gpu-{card}-counter-set");
    let counters = |slices: std::ops::Range<usize>| {
        Value::from_iter(slices.map(|at| (format!("memory-slice-{at}"), json!({"value": "1"}))))
    };
    let placements = PROFILES
        .iter()
        .flat_map(|(name, size, starts)| starts.iter().map(move |start| (name, size, start)));
    let devices = placements.map(|(profile, size, start)| {
        json!({
            "name": format!("gpu-{card}-mig-{}-{start}", profile.replace('.', "")),
            "attributes": {"type": {"string": "mig"}, "profile": {"string": profile}, "parentUUID": {"string": format!("g{card}")}},
            "capacity": {"memory": {"value": format!("{}Gi", 5 * size)}},
            "consumesCounters": [{"counterSet": set, "counters": counters(*start..start + size)}],
        })
    });
    (devices.collect(), json!({"name": set, "counters": counters(0..8)}))
}

fn request(name: &str, count: u32) -> Value {
    json!({"name": name, "exactly": {"deviceClassName": "gpu", "count": count}})
}

fn where_(expression: &str, request: Value) -> Value {
    Manifest(request).with("exactly/selectors", cel(expression)).0
}

fn share(memory: &str) -> Value {
    Manifest(request("gpu", 1)).with("exactly/capacity/requests/memory", memory).0
}

fn claim(name: &str, requests: impl IntoIterator<Item = Value>) -> Manifest {
    object(VERSION, "ResourceClaim", name).with("spec/devices/requests", Vec::from_iter(requests))
}

fn template(name: &str, requests: impl IntoIterator<Item = Value>) -> Manifest {
    object(VERSION, "ResourceClaimTemplate", name)
        .with("spec/spec/devices/requests", Vec::from_iter(requests))
}

fn pod_of_claim(name: &str, claim: &str) -> Manifest {
    pod(name).with("spec/resourceClaims", json!([{"name": "gpu", "resourceClaimName": claim}]))
}

fn pod_of_template(name: &str, template: &str) -> Manifest {
    pod(name).with(
        "spec/resourceClaims",
        json!([{"name": "gpu", "resourceClaimTemplateName": template}]),
    )
}

/// A claim and a pod, both called `name`.
fn asking(name: &str, requests: impl IntoIterator<Item = Value>) -> Vec<Manifest> {
    vec![claim(name, requests), pod_of_claim(name, name)]
}

/// Runs the manifests beside the class `gpu`.
fn run_all(parts: impl IntoIterator<Item = Vec<Manifest>>) -> Run {
    run(parts.into_iter().flatten().chain([gpu_class()]))
}

impl Run {
    fn allocation(&self, pod: &str) -> &Value {
        let claim = self.pod(pod).claims.first();
        &claim.unwrap_or_else(|| panic!("{pod} has no claim: {}", self.message(pod))).allocation
    }

    /// One field of each result of the pod's first claim.
    fn results(&self, pod: &str, field: &str) -> String {
        let results = self.allocation(pod)["devices"]["results"].as_array().unwrap();
        Vec::from_iter(results.iter().map(|own| own[field].as_str().unwrap())).join(" ")
    }

    fn devices(&self, pod: &str) -> String {
        self.results(pod, "device")
    }
}
