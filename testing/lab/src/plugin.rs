//! A stand-in for a vendor's device plugin built on HAMi's library.
//!
//! The kubelet's `Allocate` call names no pod, so such a plugin infers one from annotations. The
//! stand-in infers it the same way, and is just as wrong when two pods are in flight.

use std::thread::sleep;
use std::time::{Duration, Instant};

use http::Method;
use serde_json::{Value, json};

use crate::hami::decode_slots;
use crate::{Api, BIND_PHASE, NODE_LOCK, Object, PATIENCE, Refusal, Share, Vendor, node_path};

/// How a plugin finds the pod that is being admitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PluginStyle {
    /// Takes the pod that the node lock names, and releases only that pod's lock. NVIDIA's does so.
    #[default]
    LockFirst,
    /// Takes the first pod marked `allocating` for its node, and releases any lock. Hygon's does so.
    ScanOnly,
}

/// What a container really got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The name of the container's pod.
    pub pod: String,
    /// The container's name.
    pub container: String,
    /// Its cards and limits.
    pub shares: Vec<Share>,
}

pub(crate) struct Plugin<'a> {
    pub(crate) api: &'a Api,
    pub(crate) node: &'a str,
    pub(crate) vendor: Vendor,
    pub(crate) style: PluginStyle,
}

impl Plugin<'_> {
    /// Answers one `Allocate` call for `count` devices. `node` is its node, just read.
    pub(crate) fn allocate(&self, node: &Value, count: usize) -> Result<Vec<Share>, String> {
        let pod = self.pending_pod(node)?;
        let served = self.serve(&pod, count);
        // A real plugin leaves the lock as it is if it cannot read the pod again.
        match (&served, self.get(&path_of(&pod))) {
            (Ok(_), Ok(now)) if !self.vendor.has_work_left(&now) => self.finish(&pod, "success"),
            (Err(_), Ok(_)) => self.finish(&pod, "failed"),
            _ => {}
        }
        served
    }

    fn pending_pod(&self, node: &Value) -> Result<Value, String> {
        let lock: Vec<&str> = node.annotation(NODE_LOCK).unwrap_or_default().split(',').collect();
        if let (PluginStyle::LockFirst, [_, namespace, name]) = (self.style, &lock[..]) {
            return self.get(&format!("/api/v1/namespaces/{namespace}/pods/{name}"));
        }
        let is_pending = |pod: &&Value| {
            let phase = pod.annotation(BIND_PHASE);
            let is_marked = pod.annotation("hami.io/bind-time").is_some()
                && pod.annotation("hami.io/vgpu-node") == Some(self.node);
            is_marked
                && match self.style {
                    PluginStyle::ScanOnly => phase == Some("allocating"),
                    PluginStyle::LockFirst => {
                        pod.node() == Some(self.node)
                            && pod.phase() == "Pending"
                            && matches!(phase, Some("allocating" | "success"))
                    }
                }
        };
        let pods = self.get("/api/v1/pods")?;
        let found = pods.items("/items").iter().find(is_pending).cloned();
        found.ok_or_else(|| format!("no binding pod found on node {}", self.node))
    }

    /// Empties the first slot that is not empty.
    fn serve(&self, pod: &Value, count: usize) -> Result<Vec<Share>, String> {
        let key = self.vendor.to_allocate;
        let mut slots = decode_slots(pod.annotation(key).unwrap_or_default());
        let next = slots.iter_mut().find(|slot| !slot.is_empty());
        let shares = std::mem::take(next.ok_or("device request not found")?);
        if shares.len() != count {
            return Err("device number not matched".to_owned());
        }
        self.annotate(pod, key, &self.vendor.encode_slots(&slots))?;
        Ok(shares)
    }

    fn finish(&self, pod: &Value, phase: &str) {
        let _ = self.annotate(pod, BIND_PHASE, phase);
        let own_ending = format!(",{},{}", pod.namespace(), pod.name());
        while let Ok(node) = self.get(&node_path(self.node)) {
            let may_release = node.annotation(NODE_LOCK).is_some_and(|lock| {
                self.style == PluginStyle::ScanOnly
                    || !lock.contains(',')
                    || lock.ends_with(&own_ending)
            });
            if !may_release {
                return;
            }
            let release = json!({
                "metadata": {"resourceVersion": node.version(), "annotations": {NODE_LOCK: null}},
            });
            match persist(self.api, Method::PATCH, &node_path(self.node), &release) {
                Err(Refusal { code: Some(409), .. }) => {}
                _ => return,
            }
        }
    }

    fn get(&self, path: &str) -> Result<Value, String> {
        persist(self.api, Method::GET, path, &Value::Null).map_err(|refusal| refusal.message)
    }

    fn annotate(&self, pod: &Value, key: &str, value: &str) -> Result<Value, String> {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        persist(self.api, Method::PATCH, &path_of(pod), &patch).map_err(|refusal| refusal.message)
    }
}

pub(crate) fn path_of(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace(), pod.name())
}

/// Repeats a request until the API server answers. A real plugin would fail the pod instead, but
/// then a test could not tell that from a fault of the scheduler.
pub(crate) fn persist(
    api: &Api,
    method: Method,
    path: &str,
    body: &Value,
) -> Result<Value, Refusal> {
    let start = Instant::now();
    loop {
        match api.call(method.clone(), path, body) {
            Err(refusal) if refusal.is_transient() && start.elapsed() < PATIENCE => {
                sleep(Duration::from_millis(100));
            }
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod vectors;
