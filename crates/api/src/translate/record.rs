//! The record of a placement on its pod: writing it, and reading it back without trusting it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stowage_core::device::{Ask, Card, Demand, Grant, KindId, Role, Slice};
use stowage_core::model::Placement;

use super::extras::DeviceAllocation;
use super::{Context, Translator, cpus, reservation_object};
use crate::objects::Pod;
use crate::profile::{Lock, Profile};
use crate::protocol::record::{self, Entry};
use crate::protocol::{agent, koordinator, partitions};
use crate::{admission, keys};

/// The value of a served flag until the plugin has served the pod.
const UNSERVED: &str = "false";

impl Translator {
    /// The annotations that the pod's Binding carries.
    pub fn record(
        &self,
        pod: &Pod,
        placement: &Placement,
        now: Timestamp,
    ) -> BTreeMap<String, String> {
        let mut annotations = BTreeMap::from_iter(cpus::record(pod, placement.cpus.as_deref()));
        annotations.extend(reservation_object::record(pod, placement.reservation.as_ref()));
        // A record that the pod was created with would be mistaken for ours once the pod is bound.
        let carried = &pod.metadata.annotations;
        for key in
            self.profiles.iter().flat_map(record_keys).filter(|key| carried.get(key).is_some())
        {
            annotations.insert(key.to_owned(), String::new());
        }
        for grants in placement.grants.chunk_by(|a, b| a.kind == b.kind) {
            let (kind, node) = (grants[0].kind, &*placement.node);
            let cards = node.inventory(kind).map_or(&[][..], |(_, inventory)| &inventory.cards);
            let mut slots = vec![Vec::new(); pod.all_containers().count()];
            for grant in grants {
                let card = cards.iter().find(|card| card.id == grant.card);
                if let (Some(slot), Some(card)) = (slots.get_mut(grant.container), card) {
                    slot.push((card, grant.slice));
                }
            }
            let given = DeviceAllocation {
                profile: &self.profiles[kind.0],
                pod,
                node: &node.name,
                now,
                slots,
            };
            let worth_writing =
                |(key, value): &(&str, String)| !value.is_empty() || carried.get(key).is_some();
            let written =
                written(&given, is_for_vendor(placement, kind)).into_iter().filter(worth_writing);
            annotations.extend(written.map(|(key, value)| (key.to_owned(), value)));
        }
        if !placement.grants.is_empty() {
            let seconds = now.as_second().to_string();
            let common = [
                (keys::NODE, &*placement.node.name),
                (keys::PLACED_TIME, &seconds),
                (keys::BIND_TIME, &seconds),
            ];
            if placement.grants.iter().any(|grant| is_for_vendor(placement, grant.kind)) {
                annotations.insert(keys::BIND_PHASE.to_owned(), "allocating".to_owned());
            }
            annotations.extend(common.map(|(key, value)| (key.to_owned(), value.to_owned())));
        }
        annotations
    }

    /// The node locks that must be held while the pod is bound.
    pub fn locks(&self, placement: &Placement) -> Vec<&Lock> {
        let kinds = placement.grants.iter().map(|grant| grant.kind);
        let profiles =
            kinds.filter(|kind| is_for_vendor(placement, *kind)).map(|kind| &self.profiles[kind.0]);
        let mut locks: Vec<&Lock> = profiles.filter_map(|profile| profile.lock.as_ref()).collect();
        locks.sort_by_key(|lock| &lock.key);
        locks.dedup_by_key(|lock| &lock.key);
        locks
    }

    /// Whether a plugin that needs the lock has yet to be asked about this bound pod.
    pub fn awaits_allocation(&self, pod: &Pod) -> bool {
        let annotations = &pod.metadata.annotations;
        let has_slots_left = |profile: &Profile| {
            let keys = &profile.record;
            let is_unserved = if keys.served_flags.is_empty() {
                let left = keys.to_allocate.as_ref().and_then(|key| annotations.get(key));
                left.is_some_and(|slots| slots.contains(','))
            } else {
                let mut flags =
                    keys.served_flags.iter().filter_map(|key| annotations.get(key)).peekable();
                flags.peek().is_some() && flags.all(|flag| flag == UNSERVED)
            };
            profile.lock.is_some()
                && is_unserved
                && pod.all_containers().any(|own| own.stated(&profile.resources.count).is_some())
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
        let mut read = |kind: KindId, asks: &[Ask]| {
            let profile = &self.profiles[kind.0];
            let own = recorded(kind, profile, pod, asks, context.offline);
            let foreign =
                annotations.get(koordinator::RECORD).filter(|_| profile.resources.koordinator);
            grants.extend(match foreign {
                Some(text) if own.is_empty() => recorded_by_koordinator(kind, text, asks),
                _ => own,
            });
        };
        if context.offline && !annotations.is_empty() {
            for kind in (0..self.profiles.len()).map(KindId) {
                let demand = demands.iter().find(|demand| demand.kind == kind);
                read(kind, demand.map_or(&[], |demand| &demand.asks));
            }
        } else {
            demands.iter().for_each(|demand| read(demand.kind, &demand.asks));
        }
        grants
    }
}

/// Whether a vendor's plugin will serve the cards. Our agent needs the lasting record alone.
fn is_for_vendor(placement: &Placement, kind: KindId) -> bool {
    !placement.node.inventory(kind).is_some_and(|(_, inventory)| agent::serves(inventory))
}

/// The annotations by which a bound pod is believed, by us or by a plugin, to have the device.
fn record_keys(profile: &Profile) -> impl Iterator<Item = &str> {
    let keys = &profile.record;
    let own = [&keys.allocated].into_iter().chain(&keys.to_allocate).chain(&keys.placements);
    let foreign = profile.resources.koordinator.then_some(koordinator::RECORD);
    own.chain(&*keys.served_flags).map(String::as_str).chain(foreign)
}

fn written<'a>(given: &DeviceAllocation<'a>, for_vendor: bool) -> Vec<(&'a str, String)> {
    let (profile, keys) = (given.profile, &given.profile.record);
    let entry = |&(card, slice): &(&'a Card, Slice)| {
        let names_model = keys.names_model && !card.model.contains([',', ':', ';']);
        let word = if names_model { &*card.model } else { &*profile.word };
        let cores =
            if profile.rules.core_mask.is_some() { slice.marks as u32 } else { slice.cores };
        Entry { id: &card.id, word, memory: slice.memory, cores }
    };
    let slots: Vec<Vec<Entry>> =
        given.slots.iter().map(|slot| slot.iter().map(entry).collect()).collect();
    let record = record::encode(&slots);
    let mut written = vec![(&*keys.allocated, record.clone())];
    if for_vendor {
        written.extend(keys.to_allocate.iter().map(|key| (&**key, record.clone())));
        written.extend(keys.served_flags.iter().map(|key| (&**key, UNSERVED.to_owned())));
    }
    written.extend(keys.placements.iter().map(|key| (&**key, given.placements())));
    written.extend(keys.extra.iter().map(|(key, template)| (&**key, given.fill_in(template))));
    // The plugin needs these whether or not the webhook has run.
    let most = slots.iter().map(Vec::len).max().unwrap_or(0);
    written.extend(admission::annotations(profile, &given.pod.metadata, most as u32));
    written
}

fn recorded(kind: KindId, profile: &Profile, pod: &Pod, asks: &[Ask], trusted: bool) -> Vec<Grant> {
    let annotations = &pod.metadata.annotations;
    let Some(Ok(slots)) = annotations.get(&profile.record.allocated).map(record::decode) else {
        return Vec::new();
    };
    let placed = profile.record.placements.as_ref().and_then(|key| annotations.get(key));
    let mut placed = placed.map(partitions::decode_placed).unwrap_or_default();
    let mut slice = |&Entry { id, memory, cores, .. }: &Entry| {
        if profile.rules.core_mask.is_some() {
            return Slice { slots: 1, memory, cores: cores.count_ones(), marks: cores.into() };
        }
        let place =
            placed.iter().position(|own| own.card == id).map(|at| placed.remove(at).placement);
        Slice { slots: 1, memory, cores, marks: place.and_then(|place| place.mask()).unwrap_or(0) }
    };
    let filled = || slots.iter().enumerate().filter(|(_, slot)| !slot.is_empty());
    let sizes: Vec<usize> = filled().map(|(_, slot)| slot.len()).collect();
    let as_written = || trusted.then(|| filled().map(|(at, _)| at).collect());
    let containers = owners(&sizes, asks, pod.spec.init_containers.len()).or_else(as_written);
    let mut grants = Vec::new();
    for (container, (_, slot)) in containers.into_iter().flatten().zip(filled()) {
        let grant = |entry: &Entry| Grant {
            kind,
            container,
            card: entry.id.into(),
            index: None,
            slice: slice(entry),
        };
        grants.extend(slot.iter().map(grant));
    }
    grants
}

/// Koordinator gives cards to the pod as a whole, for the sum of its containers' requests.
fn recorded_by_koordinator(kind: KindId, text: &str, asks: &[Ask]) -> Vec<Grant> {
    let cards = koordinator::decode(text);
    let Some(first) = asks.iter().find(|ask| ask.role == Role::Lasting).or(asks.first()) else {
        return Vec::new();
    };
    if asks.iter().any(|ask| ask.count as usize > cards.len()) {
        return Vec::new();
    }
    let grant = |card: &koordinator::Allocation| Grant {
        kind,
        container: first.container,
        card: card.id.as_str().into(),
        index: Some(card.minor),
        slice: Slice { slots: 1, memory: card.memory(), cores: card.cores(), marks: 0 },
    };
    cards.iter().map(grant).collect()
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
