//! A node that has a profile's device, and a pod that asks for it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stowage_api::Profile;
use stowage_api::profile::{ListFormat, Measure};

const CARDS: u32 = 2;
const SLOTS: u32 = 10;
const MEMORY: u32 = 32_768;

pub type Pairs = BTreeMap<String, String>;

pub struct Sample {
    pub node_annotations: Pairs,
    pub node_capacity: Pairs,
    pub pod_limits: Pairs,
}

impl Sample {
    pub fn of(profile: &Profile) -> Self {
        let Profile { resources, units, sizes, inventory, .. } = profile;
        let (whole, unit) = (u64::from(units.whole_cores), u64::from(units.mebibytes()));
        let memory =
            sizes.as_ref().map_or(MEMORY, |sizes| sizes.whole).max(profile.defaults.memory);
        let pairs = |amounts: [(Option<&String>, Option<u64>); 3]| {
            let pair = |(name, amount): (Option<&String>, Option<u64>)| {
                Some((name?.clone(), amount?.to_string()))
            };
            amounts.into_iter().filter_map(pair).collect()
        };
        let (count, cards) = (Some(&resources.count), u64::from(CARDS));

        let by = inventory.capacity.as_ref().map(|capacity| capacity.by);
        let cores_each = units.core_lots.map_or(whole, u64::from);
        let node_capacity = pairs([
            (
                count,
                Some(if by == Some(Measure::Count) { cards } else { cards * u64::from(SLOTS) }),
            ),
            (resources.memory.as_ref(), by.map(|_| cards * u64::from(memory).div_ceil(unit))),
            (resources.cores.as_ref(), by.map(|_| cards * cores_each)),
        ]);

        let smallest = sizes.as_ref().map(|sizes| sizes.round(1));
        let is_share = !units.count_in_slots && units.core_lots.is_none();
        let takes_cores = is_share && sizes.as_ref().is_none_or(|sizes| sizes.soft_mode.is_none());
        let part = (u64::from(smallest.unwrap_or(MEMORY / 8)) / unit).max(1);
        let pod_limits = pairs([
            (count, Some(1)),
            (resources.memory.as_ref(), is_share.then_some(part)),
            (resources.cores.as_ref(), takes_cores.then_some(whole.div_ceil(4))),
        ]);

        let list = inventory.annotation.iter().map(|key| (key.clone(), list(profile, memory)));
        Self { node_annotations: list.collect(), node_capacity, pod_limits }
    }

    pub fn node(&self) -> Value {
        json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": "sample", "annotations": self.node_annotations},
            "status": {"capacity": self.node_capacity},
        })
    }

    pub fn pod(&self) -> Value {
        json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": "sample"},
            "spec": {"containers": [{"name": "main", "resources": {"limits": self.pod_limits}}]},
        })
    }
}

/// The value of the annotation that lists the cards.
fn list(profile: &Profile, memory: u32) -> String {
    let (inventory, cores) = (&profile.inventory, profile.units.whole_cores);
    if inventory.format == ListFormat::PartitionTable {
        let device = |index: u32| json!({"index": index.to_string(), "minor": index.to_string(), "capacity": 4});
        let devices: Value = (0..CARDS).map(device).collect();
        return json!({"devices": devices, "profiles": {"1g.8gb": "0", "4g.32gb": "1"}})
            .to_string();
    }
    let cut = profile.rules.partitions.as_ref().is_some_and(|rule| rule.mode.is_none());
    let card = |index: u32| {
        let mut card = json!({
            "id": format!("card-{index}"), "index": index, "count": SLOTS, "devmem": memory,
            "devcore": cores, "type": profile.word, "health": true,
        });
        if cut {
            let placements = json!([{"start": 0, "size": 1}, {"start": 1, "size": 1}]);
            card["migProfiles"] = json!([{"name": "half", "memoryMB": memory / 2, "core": cores / 2, "placements": placements}]);
        }
        let fields = card.as_object().into_iter().flatten();
        fields
            .map(|(key, value)| (inventory.fields.get(key).unwrap_or(key), value.clone()))
            .collect::<Value>()
    };
    (0..CARDS).map(card).collect::<Value>().to_string()
}
