//! Metadata and selectors.

use jiff::Timestamp;
use stowage_core::model::ObjectKey;

use super::{Text, TextMap};

slim! {
    struct Meta {
        name: Text,
        namespace: Text,
        uid: Text,
        resource_version: Text,
        generation: i64,
        creation_timestamp: Option<Timestamp>,
        deletion_timestamp: Option<Timestamp>,
        labels: TextMap,
        annotations: TextMap,
        owner_references: Vec<OwnerReference>,
        finalizers: Vec<Text>,
    }

    struct OwnerReference {
        api_version: Text,
        kind: Text,
        name: Text,
        uid: Text,
        controller: bool,
    }

    struct LabelSelector {
        match_labels: TextMap,
        match_expressions: Vec<Expression>,
    }

    struct Expression {
        key: Text,
        operator: Text,
        values: Vec<Text>,
    }

    struct NodeSelector {
        node_selector_terms: Vec<NodeSelectorTerm>,
    }

    struct NodeSelectorTerm {
        match_expressions: Vec<Expression>,
        match_fields: Vec<Expression>,
    }

    struct Condition {
        r#type: Text,
        status: Text,
        reason: Text,
        message: Text,
    }

    /// An object of which only the metadata is read.
    struct MetaOnly {
        metadata: Meta,
    }
}

impl Meta {
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(self.namespace.0.clone(), self.name.0.clone())
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}
