//! The stand-in against the cases of HAMi's protocol.

use stowage_hami_cases::cases;

use super::*;
use crate::{Ask, ControlPlane, node, pod};

/// The environment that NVIDIA's plugin makes of these shares.
fn environment(shares: &[Share]) -> Value {
    let cards: Vec<&str> = shares.iter().map(|share| &*share.card).collect();
    let mut env = json!({"NVIDIA_VISIBLE_DEVICES": cards.join(","), "CUDA_DEVICE_SM_LIMIT": shares[0].cores.to_string()});
    for (position, share) in shares.iter().enumerate() {
        env[format!("CUDA_DEVICE_MEMORY_LIMIT_{position}")] = json!(format!("{}m", share.mib));
    }
    env
}

#[test]
fn the_stand_in_answers_allocate_as_the_real_plugin_does() {
    let plane = ControlPlane::start();
    let (api, vendor) = (plane.api(), Vendor::NVIDIA);
    api.create(node("n"));
    for vector in cases("allocate") {
        let (name, input, expected) = (vector.text("/id"), &vector["input"], &vector["expected"]);
        let marked = pod(name, Ask::nothing()).annotation(BIND_PHASE, "allocating");
        api.create(marked.annotation(vendor.to_allocate, input.text("/to_allocate")));
        api.annotate(
            &node_path("n"),
            NODE_LOCK,
            Some(&format!("2026-01-01T00:00:00Z,default,{name}")),
        );

        let plugin = Plugin { api, node: "n", vendor, style: PluginStyle::LockFirst };
        let shares = plugin.allocate(
            &api.get(&node_path("n")),
            input["kubelet_device_count"].as_u64().unwrap() as usize,
        );

        assert_eq!(
            shares.map_or(Value::Null, |shares| environment(&shares)),
            expected["env"],
            "{name}"
        );
        let pod = api.pod(name);
        assert_eq!(pod.annotation(vendor.to_allocate), expected["to_allocate"].as_str(), "{name}");
        assert_eq!(pod.annotation(BIND_PHASE), expected["bind_phase"].as_str(), "{name}");
        let released = api.get(&node_path("n")).annotation(NODE_LOCK).is_none();
        assert_eq!(released, expected["lock_released"], "{name}");
    }
}
