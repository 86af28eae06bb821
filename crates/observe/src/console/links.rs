//! Where links lead: to other pages of a server, or to other parts of one saved page.

use std::collections::BTreeSet;

use maud::{Markup, Render, html};
use stowage_core::model::{Name, ObjectKey};

use super::address::Address;
use super::drawing::figure;

/// The id of the part of a page that its filters change. Their links lead there, so a small screen shows the result.
pub(super) const RESULTS: &str = "results";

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

    /// A page that only a server has.
    pub fn to(&self, address: Address) -> Option<String> {
        self.is_served().then(|| address.to_string())
    }

    pub fn to_results(&self, address: Address) -> Option<String> {
        self.is_served().then(|| format!("{address}#{RESULTS}"))
    }

    pub fn to_node(&self, name: &str) -> Option<String> {
        match self {
            Self::Served => self.to(Address::of("/node").with("name", name)),
            Self::Saved { nodes, .. } => {
                nodes.contains(name).then(|| format!("#{}", node_id(name)))
            }
        }
    }

    pub fn to_pod(&self, key: &ObjectKey) -> Option<String> {
        match self {
            Self::Served => self.to(of_object("/pod", key)),
            Self::Saved { pods, .. } => pods.contains(key).then(|| format!("#{}", pod_id(key))),
        }
    }

    pub fn node(&self, name: &str) -> Markup {
        html! { a.name href=[self.to_node(name)] { (name) } }
    }

    pub fn pod(&self, key: &ObjectKey) -> Markup {
        named(key, self.to_pod(key))
    }

    pub fn gang(&self, key: &ObjectKey) -> Markup {
        named(key, self.to(of_object("/gang", key)))
    }
}

pub(super) fn named(key: &ObjectKey, address: Option<String>) -> Markup {
    html! { a.name href=[address] { span.faint { (key.namespace) "/" } wbr; (key.name) } }
}

pub(super) fn of_object(path: &str, key: &ObjectKey) -> Address {
    Address::of(path).with("namespace", &*key.namespace).with("name", &*key.name)
}

pub(super) fn of_team(name: &str) -> Address {
    Address::of("/team").with("name", name)
}

pub(super) fn node_id(name: &str) -> String {
    Address::of("node").with("name", name).to_string()
}

pub(super) fn pod_id(key: &ObjectKey) -> String {
    of_object("pod", key).to_string()
}

/// The first few of many items, and how many more there are, with a link to all of them.
pub(super) fn few<T: Render>(
    items: impl ExactSizeIterator<Item = T>,
    most: usize,
    all: Option<String>,
) -> Markup {
    let more = items.len().saturating_sub(most);
    html! {
        span.few {
            @for item in items.take(most) { (item) " " }
            @if more > 0 { a.link href=[all] { "and " (figure(more)) " more" } }
        }
    }
}
