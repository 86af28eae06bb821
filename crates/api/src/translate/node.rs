//! Nodes and their cards.

use stowage_core::device::{Card, Inventory, KindId};
use stowage_core::model::{Node, Resources, Taint, TaintEffect};

use super::Translator;
use crate::objects;
use crate::profile::Profile;
use crate::protocol::{list, register};
use crate::quantity;

impl Translator {
    /// The node, and what was wrong with it. What cannot be read is not offered to pods.
    pub fn node(&self, node: &objects::Node) -> (Node, Vec<String>) {
        let mut warnings = Vec::new();
        let status = &node.status;
        let offered =
            if status.allocatable.0.is_empty() { &status.capacity } else { &status.allocatable };
        let mut allocatable = Resources::default();
        for (name, text) in &offered.0 {
            match quantity::amount(name, text) {
                Ok(amount) => allocatable.set(&name.0, amount),
                Err(error) => warnings.push(format!("allocatable {name}: {error}")),
            }
        }
        let profiles = self.profiles.iter().enumerate();
        let inventories = profiles
            .filter_map(|(kind, profile)| inventory(KindId(kind), profile, node, &mut warnings))
            .collect();
        let taint = |taint: &objects::Taint| {
            let effect = effect(&taint.effect)?;
            Some(Taint { key: taint.key.0.clone(), value: taint.value.0.clone(), effect })
        };
        let node = Node {
            name: node.metadata.name.0.clone(),
            labels: node.metadata.labels.to_labels(),
            taints: node.spec.taints.iter().filter_map(taint).collect(),
            unschedulable: node.spec.unschedulable,
            allocatable,
            inventories,
        };
        (node, warnings)
    }
}

pub(super) fn effect(name: &str) -> Option<TaintEffect> {
    match name {
        "NoSchedule" => Some(TaintEffect::NoSchedule),
        "PreferNoSchedule" => Some(TaintEffect::PreferNoSchedule),
        "NoExecute" => Some(TaintEffect::NoExecute),
        _ => None,
    }
}

/// `None` if the node does not list cards of this kind, so that its count is of entire devices.
fn inventory(
    kind: KindId,
    profile: &Profile,
    node: &objects::Node,
    warnings: &mut Vec<String>,
) -> Option<Inventory> {
    let (source, annotations) = (&profile.inventory, &node.metadata.annotations);
    let mut inventory = Inventory { kind, ..Inventory::default() };
    match register::decode(annotations.get(&source.annotation)?) {
        Ok(cards) => inventory.cards.extend(cards.iter().map(Card::from)),
        Err(cause) => {
            let problem = format!("{} cannot be read: {cause}", source.annotation);
            inventory.closed = Some(problem.as_str().into());
            warnings.push(problem);
        }
    }
    let cordoned = source.cordon.as_ref().and_then(|key| annotations.get(key)).unwrap_or_default();
    for card in &mut inventory.cards {
        card.cordoned = list(cordoned).any(|id| *id == *card.id);
    }
    let count = &profile.resources.count;
    let none_left =
        node.status.allocatable.get(count).is_some_and(|n| quantity::amount(count, n) == Ok(0));
    if source.closed_when_none_allocatable && none_left {
        inventory.closed.get_or_insert_with(|| format!("the kubelet reports no {count}").into());
    }
    Some(inventory)
}
