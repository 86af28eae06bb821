//! The kubelet's gRPC messages, clients and servers, which `tests/codegen.rs` generates from the
//! files in `proto`.

/// The version of the device plugin API.
pub(super) const VERSION: &str = "v1beta1";

// Both ends of each service are generated, and only one is used.
#[allow(dead_code)]
pub(super) mod device_plugin {
    include!("../../generated/v1beta1.rs");
}

#[allow(dead_code)]
pub(super) mod pod_resources {
    include!("../../generated/v1.rs");
}
