//! The record of a placement on its pod: writing it, and reading it back without trusting it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stowage_core::device::{Ask, Demand, Grant, KindId, Slice};
use stowage_core::model::Placement;

use super::{Context, Translator};
use crate::keys;
use crate::objects::Pod;
use crate::profile::{Lock, Profile};
use crate::protocol::record::{self, Entry};

impl Translator {
    /// The annotations that the pod's Binding carries.
    pub fn record(
        &self,
        pod: &Pod,
        placement: &Placement,
        now: Timestamp,
    ) -> BTreeMap<String, String> {
        let mut annotations = BTreeMap::new();
        for (kind, profile) in self.profiles.iter().enumerate() {
            let mut slots = vec![Vec::new(); pod.all_containers().count()];
            for grant in placement.grants.iter().filter(|grant| grant.kind == KindId(kind)) {
                let Slice { memory, cores, .. } = grant.slice;
                let entry = Entry { id: &grant.card, word: &profile.word, memory, cores };
                if let Some(slot) = slots.get_mut(grant.container) {
                    slot.push(entry);
                }
            }
            let has_slices = slots.iter().any(|slot| !slot.is_empty());
            for key in std::iter::once(&profile.record.allocated).chain(&profile.record.to_allocate)
            {
                if has_slices {
                    annotations.insert(key.clone(), record::encode(&slots));
                } else if pod.metadata.annotations.get(key).is_some() {
                    // Whatever the pod came with would pass for ours once it is bound.
                    annotations.insert(key.clone(), String::new());
                }
            }
        }
        if !placement.grants.is_empty() {
            let seconds = now.as_second().to_string();
            let common = [
                (keys::NODE, &*placement.node.name),
                (keys::PLACED_TIME, &seconds),
                (keys::BIND_TIME, &seconds),
                (keys::BIND_PHASE, "allocating"),
            ];
            annotations.extend(common.map(|(key, value)| (key.to_owned(), value.to_owned())));
        }
        annotations
    }

    /// The node locks that must be held while the pod is bound.
    pub fn locks(&self, placement: &Placement) -> Vec<&Lock> {
        let profiles = placement.grants.iter().map(|grant| &self.profiles[grant.kind.0]);
        let mut locks: Vec<&Lock> = profiles.filter_map(|profile| profile.lock.as_ref()).collect();
        locks.sort_by_key(|lock| &lock.key);
        locks.dedup_by_key(|lock| &lock.key);
        locks
    }

    /// Whether a plugin that needs the lock has yet to be asked about this bound pod.
    pub fn awaits_allocation(&self, pod: &Pod) -> bool {
        let annotations = &pod.metadata.annotations;
        let has_slots_left = |profile: &Profile| {
            let left = profile.record.to_allocate.as_ref().and_then(|key| annotations.get(key));
            profile.lock.is_some()
                && left.is_some_and(|slots| slots.contains(','))
                && pod.all_containers().any(|c| {
                    let count = &profile.resources.count;
                    c.resources.limits.get(count).or(c.resources.requests.get(count)).is_some()
                })
        };
        !pod.spec.node_name.is_empty()
            && !pod.is_admitted()
            && annotations.get(keys::BIND_PHASE) != Some("failed")
            && self.profiles.iter().any(has_slots_left)
    }

    /// What a bound pod's record says that it has. A record that does not answer the pod's requests
    /// gives nothing, and the core then closes that node's cards.
    pub(super) fn grants(&self, pod: &Pod, demands: &[Demand], context: Context) -> Vec<Grant> {
        let annotations = &pod.metadata.annotations;
        if annotations.get(keys::NODE).is_some_and(|node| *node != *pod.spec.node_name) {
            return Vec::new();
        }
        let mut grants = Vec::new();
        for (kind, profile) in self.profiles.iter().enumerate() {
            let Some(Ok(slots)) = annotations.get(&profile.record.allocated).map(record::decode)
            else {
                continue;
            };
            let demand = demands.iter().find(|demand| demand.kind == KindId(kind));
            let asks = demand.map_or(&[][..], |demand| &demand.asks);
            let filled = || slots.iter().enumerate().filter(|(_, slot)| !slot.is_empty());
            let sizes: Vec<usize> = filled().map(|(_, slot)| slot.len()).collect();
            let as_written = || context.offline.then(|| filled().map(|(at, _)| at).collect());
            let containers =
                owners(&sizes, asks, pod.spec.init_containers.len()).or_else(as_written);
            for (container, (_, slot)) in containers.into_iter().flatten().zip(filled()) {
                grants.extend(slot.iter().map(|entry| Grant {
                    kind: KindId(kind),
                    container,
                    card: entry.id.into(),
                    index: None,
                    slice: Slice { slots: 1, memory: entry.memory, cores: entry.cores, marks: 0 },
                }));
            }
        }
        grants
    }
}

/// The container of each filled slot. Positions cannot be relied on: HAMi has left out init
/// containers in some releases and empty slots in others. The order is the same in all.
fn owners(sizes: &[usize], asks: &[Ask], init_containers: usize) -> Option<Vec<usize>> {
    let main = asks.partition_point(|ask| ask.container < init_containers);
    let answers =
        |asks: &&[Ask]| asks.iter().map(|ask| ask.count as usize).eq(sizes.iter().copied());
    let answered = [asks, &asks[main..]].into_iter().find(answers)?;
    Some(answered.iter().map(|ask| ask.container).collect())
}
