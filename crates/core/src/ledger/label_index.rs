//! Counts pods by their labels and their node, for affinity and spread.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use crate::holder::{Holder, HolderState, NodeId};
use crate::intern::Interned;
use crate::model::{AffinityTerm, InterPod, Labels, Name, Selector};

/// Pods with the same namespace, labels and affinity terms are counted together, so the cost of a
/// query follows the number of workloads and not the number of pods.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PodLabelIndex {
    groups: HashMap<u64, SimilarPods>,
    /// (Hash of a label, group). A collision only adds a group that the selector then turns down.
    by_label: BTreeSet<(u64, u64)>,
    /// (Hash of a label that one of its terms looks for, group).
    by_sought_label: BTreeSet<(u64, u64)>,
    pub namespaces: HashMap<Name, Labels>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SimilarPods {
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
    pub(super) fn count(&mut self, holder: &Holder, change: i32) {
        let inter_pod = &holder.class.inter_pod;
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
    let preferred = inter_pod.preferred.iter().map(|(_, term)| term);
    let terms = inter_pod.affinity.iter().chain(&inter_pod.anti_affinity).chain(preferred);
    terms.flat_map(|term| match term.selector.anchor() {
        Some((key, values)) => values.iter().map(|value| label_hash(key, value)).collect(),
        None => vec![ANY_LABEL],
    })
}

fn label_hash(key: &str, value: &str) -> u64 {
    FixedState::default().hash_one((key, value))
}
