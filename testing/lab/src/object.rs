//! Reading and editing Kubernetes objects that are held as plain JSON.

use serde_json::Value;

/// The fields that tests ask about most. A missing text reads as empty.
pub trait Object {
    /// The text at a JSON pointer.
    fn text(&self, pointer: &str) -> &str;
    /// The list at a JSON pointer.
    fn items(&self, pointer: &str) -> &[Value];
    /// The value of an annotation.
    fn annotation(&self, key: &str) -> Option<&str>;
    /// Whether it has a deletion timestamp.
    fn is_being_deleted(&self) -> bool;

    /// `metadata.name`.
    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    /// `metadata.namespace`.
    fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    /// `metadata.uid`.
    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    /// `metadata.resourceVersion`.
    fn version(&self) -> &str {
        self.text("/metadata/resourceVersion")
    }

    /// `status.phase`.
    fn phase(&self) -> &str {
        self.text("/status/phase")
    }

    /// The node that a pod is bound to.
    fn node(&self) -> Option<&str> {
        Some(self.text("/spec/nodeName")).filter(|node| !node.is_empty())
    }

    /// Whether a pod has succeeded or failed.
    fn is_over(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }

    /// The status condition of a type.
    fn condition(&self, kind: &str) -> Option<&Value> {
        self.items("/status/conditions").iter().find(|condition| condition["type"] == kind)
    }

    /// The message of a pod's `PodScheduled=False` condition.
    fn why_waiting(&self) -> Option<&str> {
        let condition = self.condition("PodScheduled")?;
        (condition["status"] == "False").then(|| condition.text("/message"))
    }
}

impl Object for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    fn is_being_deleted(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }
}

/// Lays `patch` over `target`: objects merge key by key, and anything else replaces.
pub fn merge(target: &mut Value, patch: Value) {
    match patch {
        Value::Object(fields) if target.is_object() => {
            for (key, value) in fields {
                merge(&mut target[key], value);
            }
        }
        other => *target = other,
    }
}
