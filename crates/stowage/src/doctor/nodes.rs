//! The checks on what a cluster's nodes say of themselves.

use serde_json::Value;
use stowage_api::protocol::agent::{FAULTS, MARK};
use stowage_api::wording::listed;
use stowage_client::RequestError;
use stowage_cluster::ClusterReader;

use super::cluster::text;
use super::{Check, Finding};

const REGISTER: &str = "hami.io/node-nvidia-register";

pub(super) fn check(reader: &ClusterReader) -> Result<Vec<Check>, RequestError> {
    let nodes = reader.items("/api/v1/nodes", None)?;
    let with = |is_so: fn(&Value) -> bool| {
        listed(nodes.iter().filter(|node| is_so(node)).map(|node| text(node, "/metadata/name")))
    };
    let rows = [
        (
            "agents",
            with(|node| label(node, MARK) == "true" && has_nvidia_cards(node) && !has_agent(node)),
            "have NVIDIA cards that their agent has not found",
            Finding::fail as fn(String, &'static str) -> Finding,
            "The agent needs NVML: set agent.runtimeClassName=nvidia, or see docs/install.md for the GPU Operator.",
        ),
        (
            "other-plugins",
            with(|node| {
                has_agent(node) && kubelet_count(node) > 0 && kubelet_count(node) < slots(node)
            }),
            "have another device plugin beside the agent",
            Finding::fail,
            "Stop it. With the GPU Operator, label those nodes nvidia.com/gpu.deploy.device-plugin=false.",
        ),
        (
            "kubelet-count",
            with(|node| !has_agent(node) && kubelet_count(node) < slots(node)),
            "list more slices than their kubelet admits",
            Finding::warn,
            "If HAMi's plugin has left those nodes, remove their annotation hami.io/node-nvidia-register.",
        ),
        (
            "card-faults",
            with(|node| !annotation(node, FAULTS).is_empty()),
            "have cards that are out of service",
            Finding::warn,
            "Their annotation stowage.dev/card-faults says why, and docs/agent.md how a card comes back.",
        ),
        (
            "card-memory",
            with(|node| cards(node).iter().any(|card| card["devmem"].as_u64().unwrap_or(0) == 0)),
            "list cards without memory",
            Finding::fail,
            "Set preConfiguredDeviceMemory for their device plugin.",
        ),
        (
            "autoscaling",
            with(|node| {
                is_autoscaled(node)
                    && slots(node) > 0
                    && text(node, "/status/allocatable/nvidia.com~1gpumem").is_empty()
                    && has_agent(node)
            }),
            "leave nvidia.com/gpumem out of their status, which keeps an autoscaler from adding such nodes for slices",
            Finding::warn,
            "See agent.listTotals under Autoscalers in docs/operations.md.",
        ),
        (
            "runtimes",
            with(|node| {
                let version = text(node, "/status/nodeInfo/containerRuntimeVersion");
                has_agent(node)
                    && ["containerd://1.5.", "containerd://1.6.", "docker:"]
                        .iter()
                        .any(|old| version.starts_with(old))
            }),
            "have a runtime with neither CDI nor NRI",
            Finding::warn,
            "Upgrade to containerd 2, or have workloads run in NVIDIA's runtime: set config.nvidia.runtimeClassName.",
        ),
    ];
    let check = |(name, names, what, finding, advice): (
        _,
        String,
        &str,
        fn(String, &'static str) -> Finding,
        _,
    )| {
        match names.is_empty() {
            true => Finding::pass(format!("no nodes {what}")).named(name),
            false => finding(format!("these nodes {what}: {names}"), advice).named(name),
        }
    };
    Ok(rows.map(check).into())
}

fn label<'a>(node: &'a Value, key: &str) -> &'a str {
    node["metadata"]["labels"][key].as_str().unwrap_or_default()
}

fn annotation<'a>(node: &'a Value, key: &str) -> &'a str {
    node["metadata"]["annotations"][key].as_str().unwrap_or_default()
}

fn has_agent(node: &Value) -> bool {
    !annotation(node, MARK).is_empty()
}

/// By the labels of Karpenter, and of the node pools of EKS, GKE and AKS.
fn is_autoscaled(node: &Value) -> bool {
    [
        "karpenter.sh/nodepool",
        "eks.amazonaws.com/nodegroup",
        "cloud.google.com/gke-nodepool",
        "kubernetes.azure.com/agentpool",
    ]
    .iter()
    .any(|key| !label(node, key).is_empty())
}

/// By the labels of the GPU Operator and of Node Feature Discovery.
fn has_nvidia_cards(node: &Value) -> bool {
    ["nvidia.com/gpu.present", "feature.node.kubernetes.io/pci-10de.present"]
        .iter()
        .any(|key| label(node, key) == "true")
}

/// Those that are listed in JSON, as our agent and HAMi's newer plugins do.
fn cards(node: &Value) -> Vec<Value> {
    serde_json::from_str(annotation(node, REGISTER)).unwrap_or_default()
}

fn slots(node: &Value) -> i128 {
    let healthy = cards(node).into_iter().filter(|card| card["health"] == true);
    healthy.filter_map(|card| card["count"].as_u64()).map(i128::from).sum()
}

fn kubelet_count(node: &Value) -> i128 {
    let count = text(node, "/status/allocatable/nvidia.com~1gpu");
    stowage_api::quantity::amount("nvidia.com/gpu", count).unwrap_or(0)
}
