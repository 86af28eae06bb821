//! Counts pods by their labels and their node, for affinity and spread.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use crate::holder::{Holder, HolderState, NodeId};
use crate::intern::{Interned, Interner};
use crate::model::{AffinityTerm, InterPod, Labels, Name, Selector};

/// Each new key has all pods counted again. Past this many, every key is taken to be selected by.
const MOST_KEYS: usize = 64;

/// Pods that no selector tells apart and that have the same affinity terms are counted together. So the
/// cost of a query follows the number of workloads, even where each pod has a label of its own.
#[derive(Debug, Default)]
pub(crate) struct PodLabelIndex {
    /// The label keys that any pod has selected by. Nothing is counted until some pod has a selector.
    keys: Option<BTreeSet<Name>>,
    groups: HashMap<u64, SimilarPods>,
    /// By the id of some pods' own labels and rules: their group, and how many of them are counted.
    group_of: HashMap<u64, (Interned<InterPod>, i32)>,
    interner: Interner<InterPod>,
    /// (Hash of a label, group). A collision only adds a group that the selector then turns down.
    by_label: BTreeSet<(u64, u64)>,
    /// (Hash of a label that one of its terms looks for, group).
    by_sought_label: BTreeSet<(u64, u64)>,
    pub namespaces: HashMap<Name, Labels>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SimilarPods {
    /// Their namespace, their affinity terms, and those of their labels that are selected by.
    pub inter_pod: Interned<InterPod>,
    /// In order of node.
    pub nodes: Vec<(NodeId, PodCount)>,
}

/// How many pods of a group a node has, in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodCount {
    pub active: i32,
    pub terminating: i32,
    pub reserved: i32,
}

impl PodLabelIndex {
    /// Makes the index able to answer the pod's selectors. `holders` must be all that are counted.
    pub(super) fn add_selectors_of<'a>(
        &mut self,
        pod: &InterPod,
        holders: impl Iterator<Item = &'a Holder>,
    ) {
        let known = self.keys.as_ref().map(BTreeSet::len);
        for selector in pod.selectors() {
            let keys = self.keys.get_or_insert_default();
            if keys.len() <= MOST_KEYS {
                keys.extend(selector.0.iter().map(|requirement| requirement.key.clone()));
            }
        }
        if known != self.keys.as_ref().map(BTreeSet::len) {
            let (keys, namespaces) = (self.keys.take(), std::mem::take(&mut self.namespaces));
            *self = Self { keys, namespaces, ..Self::default() };
            holders.for_each(|holder| self.count(holder, 1));
        }
    }

    /// Counts a pod as one more or one fewer of its group, and returns what that group has in common.
    fn count_in_group(
        &mut self,
        pod: &Interned<InterPod>,
        change: i32,
    ) -> Option<Interned<InterPod>> {
        let keys = self.keys.as_ref()?;
        let (group, pods) = self.group_of.entry(pod.id()).or_insert_with(|| {
            let labels =
                pod.labels.iter().filter(|(key, _)| keys.len() > MOST_KEYS || keys.contains(key));
            let in_common = InterPod {
                namespace: pod.namespace.clone(),
                labels: labels.cloned().collect(),
                affinity: pod.affinity.clone(),
                anti_affinity: pod.anti_affinity.clone(),
                preferred: pod.preferred.clone(),
                ..InterPod::default()
            };
            (self.interner.intern(in_common), 0)
        });
        *pods += change;
        let group = group.clone();
        if *pods == 0 {
            self.group_of.remove(&pod.id());
        }
        Some(group)
    }

    pub(super) fn count(&mut self, holder: &Holder, change: i32) {
        let Some(inter_pod) = &self.count_in_group(&holder.class.inter_pod, change) else { return };
        let id = inter_pod.id();
        let labels = || inter_pod.labels.iter().map(|(key, value)| (label_hash(key, value), id));
        let group = self.groups.entry(id).or_insert_with(|| {
            self.by_label.extend(labels());
            self.by_sought_label.extend(sought(inter_pod).map(|label| (label, id)));
            SimilarPods { inter_pod: inter_pod.clone(), nodes: Vec::with_capacity(1) }
        });
        let found = group.nodes.binary_search_by_key(&holder.node, |(node, _)| *node);
        let at = found.unwrap_or_else(|at| {
            group.nodes.insert(at, (holder.node, PodCount::default()));
            at
        });
        let count = &mut group.nodes[at].1;
        match holder.state() {
            HolderState::Active => count.active += change,
            HolderState::Terminating => count.terminating += change,
            HolderState::Reserved => count.reserved += change,
        }
        if *count == PodCount::default() {
            group.nodes.remove(at);
        }
        if group.nodes.is_empty() {
            self.groups.remove(&id);
            for label in sought(inter_pod) {
                self.by_sought_label.remove(&(label, id));
            }
            for label in labels() {
                self.by_label.remove(&label);
            }
        }
    }

    /// The groups whose labels match, in any namespace and in no particular order.
    pub fn matching(&self, selector: &Selector) -> Vec<&SimilarPods> {
        let mut groups: Vec<&SimilarPods> = match selector.anchor() {
            None => self.groups.values().collect(),
            Some((key, values)) => {
                self.listed(&self.by_label, values.iter().map(|value| label_hash(key, value)))
            }
        };
        groups.retain(|group| selector.matches(&group.inter_pod.labels));
        groups
    }

    /// The groups with a term that could pick a pod with these labels.
    pub fn seeking(&self, labels: &Labels) -> Vec<&SimilarPods> {
        if self.by_sought_label.is_empty() {
            return Vec::new();
        }
        let hashes = labels.iter().map(|(key, value)| label_hash(key, value));
        self.listed(&self.by_sought_label, hashes.chain([ANY_LABEL]))
    }

    fn listed(
        &self,
        index: &BTreeSet<(u64, u64)>,
        hashes: impl Iterator<Item = u64>,
    ) -> Vec<&SimilarPods> {
        let entries = hashes.flat_map(|hash| index.range((hash, 0)..=(hash, u64::MAX)));
        let ids: BTreeSet<u64> = entries.map(|(_, id)| *id).collect();
        ids.iter().filter_map(|id| self.groups.get(id)).collect()
    }

    /// Everything that a trial could disturb.
    #[cfg(test)]
    pub fn contents(&self) -> impl PartialEq + std::fmt::Debug + use<> {
        (
            self.groups.clone(),
            self.group_of.clone(),
            self.by_label.clone(),
            self.by_sought_label.clone(),
        )
    }

    pub fn term_picks(&self, term: &AffinityTerm, pod: &InterPod) -> bool {
        let by_labels = |selector: &Selector| match self.namespaces.get(&pod.namespace) {
            Some(labels) => selector.matches(labels),
            None => selector.matches(&Labels::default()),
        };
        term.selector.matches(&pod.labels)
            && (term.namespaces.contains(&pod.namespace)
                || term.namespace_selector.as_ref().is_some_and(by_labels))
    }

    /// The same for a term of the pod that is being placed. There kube-scheduler 1.34 takes a
    /// selector that a namespace without labels would meet, such as `NotIn`, to pick them all.
    pub fn own_term_picks(&self, term: &AffinityTerm, pod: &InterPod) -> bool {
        match &term.namespace_selector {
            Some(selector) if selector.matches(&Labels::default()) => {
                term.selector.matches(&pod.labels)
            }
            _ => self.term_picks(term, pod),
        }
    }
}

/// Stands in the index for a term that looks for no label in particular.
const ANY_LABEL: u64 = 0;

fn sought(inter_pod: &InterPod) -> impl Iterator<Item = u64> {
    inter_pod.terms().flat_map(|term| match term.selector.anchor() {
        Some((key, values)) => values.iter().map(|value| label_hash(key, value)).collect(),
        None => vec![ANY_LABEL],
    })
}

fn label_hash(key: &str, value: &str) -> u64 {
    FixedState::default().hash_one((key, value))
}
