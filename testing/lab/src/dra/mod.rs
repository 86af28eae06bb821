//! The objects of dynamic resource allocation, and a driver for a real kubelet.

mod driver;

use serde_json::{Value, json};

pub use driver::Driver;

use crate::{Ask, PodBuilder};

/// The name of the driver, and of the class that has all its devices.
pub const DRIVER: &str = "gpu.example.com";

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// The path of a claim in the default namespace.
pub fn claim_path(name: &str) -> String {
    format!("/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/{name}")
}

/// The class called [`DRIVER`].
pub fn class() -> Value {
    object(
        "DeviceClass",
        DRIVER,
        json!({"selectors": [{"cel": {"expression": format!("device.driver == '{DRIVER}'")}}]}),
    )
}

/// A card with 16Gi of memory.
pub fn device(index: usize) -> Value {
    json!({"name": format!("gpu-{index}"), "attributes": {"index": {"int": index}}, "capacity": {"memory": {"value": "16Gi"}}})
}

/// The one slice of a node's pool. Both have the node's name.
pub fn slice(node: &str, devices: impl IntoIterator<Item = Value>) -> Value {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    object(
        "ResourceSlice",
        node,
        json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": Vec::from_iter(devices)}),
    )
}

/// A claim of the default namespace for this many devices, by a request called `gpu`.
pub fn claim(name: &str, count: usize) -> Value {
    let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": DRIVER, "count": count}}]);
    let mut claim = object("ResourceClaim", name, json!({"devices": {"requests": requests}}));
    claim["metadata"]["namespace"] = "default".into();
    claim
}

/// The template of such a claim.
pub fn template(name: &str, count: usize) -> Value {
    let mut template = claim(name, count);
    (template["kind"], template["spec"]) =
        ("ResourceClaimTemplate".into(), json!({"spec": template["spec"]}));
    template
}

/// A pod that asks for nothing but the claim of this name.
pub fn pod_of_claim(name: &str, claim: &str) -> PodBuilder {
    crate::pod(name, Ask::nothing())
        .spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]}))
}

/// A pod that asks for nothing but a claim from the template of this name.
pub fn pod_of_template(name: &str, template: &str) -> PodBuilder {
    crate::pod(name, Ask::nothing())
        .spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": template}]}))
}
