//! Translates a Node into the core's view of it.

use stowage_core::device::{Inventory, KindId};
use stowage_core::model::{CountedCards, Name, Node, Resources, Taint, TaintEffect};

use super::Translator;
use super::cards::inventory;
use crate::objects;
use crate::profile::Profile;
use crate::quantity;

impl Translator {
    /// The node, and what was wrong with it. What cannot be read is not offered to pods.
    pub fn node(&self, node: &objects::Node) -> (Node, Vec<String>) {
        let mut warnings = Vec::new();
        let status = &node.status;
        let offered =
            if status.allocatable.is_empty() { &status.capacity } else { &status.allocatable };
        let mut allocatable = Resources::default();
        for (name, text) in offered.iter() {
            match quantity::amount(name, text) {
                Ok(amount) => allocatable.set(&name.0, amount),
                Err(error) => warnings.push(format!("allocatable {name}: {error}")),
            }
        }
        let profiles = self.profiles.iter().enumerate();
        let inventories: Vec<Inventory> = profiles
            .clone()
            .filter_map(|(kind, profile)| inventory(KindId(kind), profile, node, &mut warnings))
            .collect();
        let counted = profiles.filter(|(kind, profile)| {
            let count = &profile.resources.count;
            (allocatable.get(count) > 0 || status.capacity.get(count).is_some_and(|all| all != "0"))
                && inventories.iter().all(|listed| listed.kind.0 != *kind)
        });
        let counted_cards =
            counted.map(|(kind, profile)| counted_cards(KindId(kind), profile, node)).collect();
        let node = Node {
            name: node.metadata.name.0.clone(),
            labels: node.metadata.labels.to_labels(),
            taints: node.spec.taints.iter().filter_map(taint).collect(),
            unschedulable: node.spec.unschedulable,
            allocatable,
            inventories,
            counted_cards,
            features: status.declared_features.iter().map(|own| own.0.clone()).collect(),
            images: super::images::of_node(node),
            cpu_rules: super::layout::rules(&node.metadata.labels, &mut warnings),
        };
        (node, warnings)
    }
}

/// Reads the labels that NVIDIA's GPU Feature Discovery writes, such as `nvidia.com/gpu.product`.
fn counted_cards(kind: KindId, profile: &Profile, node: &objects::Node) -> CountedCards {
    let label = |suffix| node.metadata.labels.get(&format!("{}.{suffix}", profile.resources.count));
    let count = |list: &objects::TextMap| list.get(&profile.resources.count)?.parse::<u32>().ok();
    CountedCards {
        kind,
        model: label("product").filter(|model| !model.is_empty()).map(Name::from),
        unhealthy: count(&node.status.capacity)
            .zip(count(&node.status.allocatable))
            .map_or(0, |(all, usable)| all.saturating_sub(usable)),
        memory: label("memory").and_then(|mib| mib.parse().ok()).filter(|mib| *mib > 0),
    }
}

pub(super) fn taint(taint: &objects::Taint) -> Option<Taint> {
    Some(Taint {
        key: taint.key.0.clone(),
        value: taint.value.0.clone(),
        effect: effect(&taint.effect)?,
    })
}

pub(super) fn effect(name: &str) -> Option<TaintEffect> {
    match name {
        "NoSchedule" => Some(TaintEffect::NoSchedule),
        "PreferNoSchedule" => Some(TaintEffect::PreferNoSchedule),
        "NoExecute" => Some(TaintEffect::NoExecute),
        _ => None,
    }
}
