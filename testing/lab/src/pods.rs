//! Builds pods, and reads what their containers ask for.

use serde_json::{Value, json};

use crate::kubelet::{SLOW_TO_INITIALIZE, SLOW_TO_STOP};
use crate::{Object, Vendor, merge};

/// What one container asks for. Each amount is both its request and its limit.
#[derive(Clone)]
pub struct Ask(Value);

impl Ask {
    /// Nothing at all.
    pub fn nothing() -> Self {
        Self(json!({}))
    }

    /// Whole NVIDIA cards.
    pub fn cards(count: u64) -> Self {
        Self::nothing().and(Vendor::NVIDIA.count, count)
    }

    /// Part of the memory of one NVIDIA card.
    pub fn slice(mib: u64) -> Self {
        Self::cards(1).and(Vendor::NVIDIA.memory, mib)
    }

    /// CPUs only.
    pub fn cpus(count: u64) -> Self {
        Self::nothing().and("cpu", count)
    }

    /// Adds a resource.
    pub fn and(mut self, resource: &str, quantity: impl ToString) -> Self {
        self.0[resource] = quantity.to_string().into();
        self
    }
}

/// A pod under construction.
#[derive(Clone)]
pub struct PodBuilder(Value);

/// A pod for Stowage in the default namespace, with one container.
pub fn pod(name: &str, ask: Ask) -> PodBuilder {
    PodBuilder(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "schedulerName": "stowage",
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "initContainers": [],
            "containers": [],
        },
    }))
    .container(ask)
}

impl PodBuilder {
    /// Lays any fields over the pod.
    pub fn with(mut self, patch: Value) -> Self {
        merge(&mut self.0, patch);
        self
    }

    /// Lays any fields over the pod's spec.
    pub fn spec(self, patch: Value) -> Self {
        self.with(json!({"spec": patch}))
    }

    /// Moves it to another namespace.
    pub fn namespace(self, namespace: &str) -> Self {
        self.with(json!({"metadata": {"namespace": namespace}}))
    }

    /// Sets a label.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    /// Sets an annotation.
    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    /// Adds an app container. They are called `main-0`, `main-1` and so on.
    pub fn container(self, ask: Ask) -> Self {
        self.push("containers", "main", ask, None)
    }

    /// Adds an init container. They are called `init-0`, `init-1` and so on.
    pub fn init_container(self, ask: Ask) -> Self {
        self.push("initContainers", "init", ask, None)
    }

    /// Adds an init container that keeps running.
    pub fn sidecar(self, ask: Ask) -> Self {
        self.push("initContainers", "init", ask, Some("Always"))
    }

    /// Its init containers run until [`crate::Kubelet::finish_init_container`] ends each.
    pub fn slow_to_initialize(self) -> Self {
        self.annotation(SLOW_TO_INITIALIZE, "true")
    }

    /// The kubelet never finishes its graceful deletion: the test must delete it outright.
    pub fn slow_to_stop(self) -> Self {
        self.annotation(SLOW_TO_STOP, "true")
    }

    fn push(mut self, list: &str, stem: &str, ask: Ask, restart_policy: Option<&str>) -> Self {
        let containers = self.0["spec"][list].as_array_mut().expect("a list of containers");
        containers.push(json!({
            "name": format!("{stem}-{}", containers.len()),
            "image": "localhost/none",
            "restartPolicy": restart_policy,
            "resources": {"requests": ask.0, "limits": ask.0},
        }));
        self
    }
}

impl From<PodBuilder> for Value {
    fn from(pod: PodBuilder) -> Self {
        pod.0
    }
}

/// A pod's containers in the order of its record: init containers first.
pub(crate) fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    pod.items("/spec/initContainers").iter().chain(pod.items("/spec/containers"))
}

pub(crate) fn is_sidecar(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}

/// A container's request for a resource, in thousandths.
pub(crate) fn milli_request(container: &Value, resource: &str) -> u64 {
    milli(&container["resources"]["requests"][resource])
}

/// A quantity in thousandths. The API server stores each as an integer with a suffix.
pub(crate) fn milli(quantity: &Value) -> u64 {
    let text = quantity.as_str().unwrap_or("0");
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit: u64 = match &text[digits.len()..] {
        "m" => 1,
        "" => 1000,
        "k" => 1000_u64.pow(2),
        "M" => 1000_u64.pow(3),
        "G" => 1000_u64.pow(4),
        "T" => 1000_u64.pow(5),
        "Ki" => 1000 << 10,
        "Mi" => 1000 << 20,
        "Gi" => 1000 << 30,
        "Ti" => 1000 << 40,
        _ => panic!("the lab cannot read the quantity {text}"),
    };
    digits.parse::<u64>().expect(text) * unit
}
