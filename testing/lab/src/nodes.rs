//! Builds nodes.

use serde_json::{Value, json};

use crate::{Card, Object, RegisterForm, Vendor, merge};

const AGENT: &str = "stowage.dev/agent";

/// A node under construction.
#[derive(Clone)]
pub struct NodeBuilder(Value);

/// A ready node with 64 CPUs, 512 GiB and a limit of 250 pods.
pub fn node(name: &str) -> NodeBuilder {
    NodeBuilder(json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }))
    .offers("cpu", "64")
    .offers("memory", "512Gi")
    .offers("pods", "250")
}

impl NodeBuilder {
    /// Lays any fields over the node.
    pub fn with(mut self, patch: Value) -> Self {
        merge(&mut self.0, patch);
        self
    }

    /// Sets a label.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    /// Sets an annotation.
    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    /// Sets the capacity and the allocatable amount of a resource.
    pub fn offers(self, resource: &str, quantity: &str) -> Self {
        let amount = json!({resource: quantity});
        self.with(json!({"status": {"capacity": amount, "allocatable": amount}}))
    }

    /// Gives it NVIDIA cards of `mib` each, registered as the current plugin does.
    pub fn cards(self, count: usize, mib: u64) -> Self {
        self.registers(Vendor::NVIDIA, &Card::row(count, mib), RegisterForm::Json)
    }

    /// Marks it as a node whose NVIDIA cards Stowage's agent serves. It needs an [`agent_lease`] too.
    pub fn served_by_agent(self) -> Self {
        self.annotation(AGENT, r#"{"version": 1, "resources": ["nvidia.com/gpu"]}"#)
    }

    /// Gives it what a vendor's plugin publishes: the annotation, and one device for each slot.
    pub fn registers(self, vendor: Vendor, cards: &[Card], form: RegisterForm) -> Self {
        let slots: u64 = cards.iter().map(|card| card.slots).sum();
        self.annotation(vendor.register, &vendor.register_text(cards, form))
            .offers(vendor.count, &slots.to_string())
    }
}

impl From<NodeBuilder> for Value {
    fn from(node: NodeBuilder) -> Self {
        node.0
    }
}

/// The Lease of a stored node's agent. No agent runs, so nothing renews it.
pub fn agent_lease(node: &Value) -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node.uid()});
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "name": format!("stowage-agent-{}", node.name()),
            "namespace": "kube-system",
            "labels": {AGENT: ""},
            "ownerReferences": [owner],
        },
        "spec": {"holderIdentity": node.name()},
    })
}
