//! Where links lead: to other pages of a server, or to other parts of one saved page.

use std::collections::BTreeSet;

use maud::{Markup, Render, html};
use stowage_core::model::{Name, ObjectKey};

pub(super) enum Links {
    Served,
    /// Only these nodes and pods have a section in the saved page, and can be linked to.
    Saved {
        nodes: BTreeSet<Name>,
        pods: BTreeSet<ObjectKey>,
    },
}

impl Links {
    pub fn is_served(&self) -> bool {
        matches!(self, Self::Served)
    }

    pub fn to_node(&self, name: &str) -> Option<String> {
        match self {
            Self::Served => Some(address("/node", [("name", name)])),
            Self::Saved { nodes, .. } => {
                nodes.contains(name).then(|| format!("#{}", node_id(name)))
            }
        }
    }

    pub fn to_pod(&self, key: &ObjectKey) -> Option<String> {
        match self {
            Self::Served => {
                Some(address("/pod", [("namespace", &*key.namespace), ("name", &*key.name)]))
            }
            Self::Saved { pods, .. } => pods.contains(key).then(|| format!("#{}", pod_id(key))),
        }
    }

    pub fn node(&self, name: &str) -> Markup {
        html! { a.name href=[self.to_node(name)] { (name) } }
    }

    pub fn pod(&self, key: &ObjectKey) -> Markup {
        html! { a.name href=[self.to_pod(key)] { span.faint { (key.namespace) "/" } (key.name) } }
    }
}

pub(super) fn address<'a>(
    path: &str,
    query: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

pub(super) fn node_id(name: &str) -> String {
    address("node", [("name", name)])
}

pub(super) fn pod_id(key: &ObjectKey) -> String {
    address("pod", [("namespace", &*key.namespace), ("name", &*key.name)])
}

/// The first few of many items, and how many more there are.
pub(super) fn few<T: Render>(items: impl ExactSizeIterator<Item = T>, most: usize) -> Markup {
    let more = items.len().saturating_sub(most);
    html! {
        span.few {
            @for item in items.take(most) { (item) " " }
            @if more > 0 { span.faint { "and " (super::drawing::figure(more)) " more" } }
        }
    }
}
