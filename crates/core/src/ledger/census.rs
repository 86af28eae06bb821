//! Counts pods by their labels and their node, for affinity and spread.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::{Holder, NodeId, Stage};
use crate::intern::Interned;
use crate::model::{Labels, Name, PeerTerm, Peers, Selector};

/// Pods that look alike form one group, so a query costs its groups and not its pods.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Census {
    groups: HashMap<u64, Group>,
    /// (Hash of a label, group). A collision only adds a group that the selector then turns down.
    by_label: BTreeSet<(u64, u64)>,
    with_terms: BTreeSet<u64>,
    pub namespaces: HashMap<Name, Labels>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Group {
    pub peers: Interned<Peers>,
    /// In order of node.
    pub nodes: Vec<(NodeId, Presence)>,
}

/// How many pods of a group a node has, by stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Presence {
    pub active: i32,
    pub leaving: i32,
    pub kept: i32,
}

impl Census {
    pub(super) fn count(&mut self, holder: &Holder, change: i32) {
        let peers = &holder.class.peers;
        let id = peers.id();
        let labels = || peers.labels.iter().map(|(key, value)| (label_hash(key, value), id));
        let group = self.groups.entry(id).or_insert_with(|| {
            self.by_label.extend(labels());
            if peers.affects_others() {
                self.with_terms.insert(id);
            }
            Group { peers: peers.clone(), nodes: Vec::with_capacity(1) }
        });
        let found = group.nodes.binary_search_by_key(&holder.node, |(node, _)| *node);
        let at = found.unwrap_or_else(|at| {
            group.nodes.insert(at, (holder.node, Presence::default()));
            at
        });
        let presence = &mut group.nodes[at].1;
        match holder.stage {
            Stage::Active => presence.active += change,
            Stage::Leaving => presence.leaving += change,
            Stage::Kept => presence.kept += change,
        }
        if *presence == Presence::default() {
            group.nodes.remove(at);
        }
        if group.nodes.is_empty() {
            self.groups.remove(&id);
            self.with_terms.remove(&id);
            for label in labels() {
                self.by_label.remove(&label);
            }
        }
    }

    /// The groups whose labels match, in any namespace and in no particular order.
    pub fn matching(&self, selector: &Selector) -> Vec<&Group> {
        let mut groups: Vec<&Group> = match selector.anchor() {
            None => self.groups.values().collect(),
            Some((key, values)) => {
                let hashes = values.iter().map(|value| label_hash(key, value));
                let entries = hashes.flat_map(|at| self.by_label.range((at, 0)..=(at, u64::MAX)));
                let ids: BTreeSet<u64> = entries.map(|(_, id)| *id).collect();
                ids.iter().filter_map(|id| self.groups.get(id)).collect()
            }
        };
        groups.retain(|group| selector.matches(&group.peers.labels));
        groups
    }

    /// The groups with terms that bear on other pods.
    pub fn with_terms(&self) -> impl Iterator<Item = &Group> {
        self.with_terms.iter().filter_map(|id| self.groups.get(id))
    }

    pub fn term_picks(&self, term: &PeerTerm, pod: &Peers) -> bool {
        let by_labels = |selector: &Selector| match self.namespaces.get(&pod.namespace) {
            Some(labels) => selector.matches(labels),
            None => selector.matches(&Labels::default()),
        };
        term.selector.matches(&pod.labels)
            && (term.namespaces.contains(&pod.namespace)
                || term.namespace_selector.as_ref().is_some_and(by_labels))
    }
}

fn label_hash(key: &str, value: &str) -> u64 {
    FixedState::default().hash_one((key, value))
}
