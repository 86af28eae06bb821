//! Publishes the offered cards in the node's annotations, writing only when they differ.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use stowage_api::Profile;
use stowage_api::objects::{Node, ObjectKind};
use stowage_api::protocol::agent::{FAULTS, MARK, Mark};
use stowage_api::protocol::register::Registered;
use stowage_client::collection;
use stowage_core::device::KindId;
use tokio::sync::watch;
use tracing::{info, warn};

use super::OfferedCards;
use super::card::Card;
use super::node_changes::NodeChanges;
use crate::Context;

/// Lets the watch show our own write, and limits the rate if another writer keeps undoing it.
const PAUSE_AFTER_WRITE: Duration = Duration::from_secs(1);
/// Kubernetes' own value for a NUMA node that is not known.
const NO_NUMA_NODE: i32 = -1;

/// `None` removes an annotation.
type Annotations<'a> = BTreeMap<&'a str, Option<String>>;

pub(super) async fn run(context: Context, offered: watch::Receiver<OfferedCards>) {
    let Context { api, node_name, translator, node, readiness, .. } = context;
    let condition = readiness.condition("the devices have not been published on the node");
    let url = format!("{}/{node_name}", collection(ObjectKind::Node, ""));
    let mut source = NodeChanges { node, offered };
    let needed =
        |offered: &OfferedCards, node: &Node| changes(translator.profiles(), offered, node);
    while let Some(changes) = source.next(needed, |exists| condition.set(exists)).await {
        let patch = json!({"metadata": {"annotations": changes}});
        let outcome = api.merge_patch(&url, &patch).await;
        condition.set(outcome.is_ok());
        match outcome {
            Ok(_) => info!("published {:?}", changes.keys()),
            Err(fault) => warn!("cannot publish the devices: {fault}"),
        }
        tokio::time::sleep(PAUSE_AFTER_WRITE).await;
    }
}

fn changes<'a>(profiles: &'a [Profile], offered: &OfferedCards, node: &Node) -> Annotations<'a> {
    let (mut wanted, mut served) = (Annotations::new(), Vec::new());
    let marked = Mark::of(&node.metadata).ok().flatten().map(|it| it.resources).unwrap_or_default();
    for (kind, profile) in profiles.iter().enumerate() {
        let (resource, cards) = (&profile.resources.count, offered.get(&KindId(kind)));
        if cards.is_none() && !marked.contains(resource) {
            continue;
        }
        let described = describe(profile, cards.map_or(&[], Vec::as_slice));
        // Without a list, slots that the kubelet still reports would pass for whole devices.
        if cards.is_some() || node.status.allocatable.get(resource).is_some_and(|it| it != "0") {
            served.push(resource.clone());
            wanted.extend(described);
        } else {
            wanted.extend(described.into_keys().map(|key| (key, None)));
        }
    }
    wanted.insert(MARK, (!served.is_empty()).then(|| json!(Mark::new(served)).to_string()));
    let cards = offered.values().flatten().map(|card| &card.detected);
    let faults: BTreeMap<_, _> =
        cards.filter_map(|it| Some((&it.id, it.fault.as_ref()?))).collect();
    wanted.insert(FAULTS, (!faults.is_empty()).then(|| json!(faults).to_string()));
    wanted.retain(|key, value| node.metadata.annotations.get(key) != value.as_deref());
    wanted
}

fn describe<'a>(profile: &'a Profile, cards: &[Card]) -> Annotations<'a> {
    let registered: Value = cards.iter().map(|card| json!(registered(profile, card))).collect();
    let linked = cards.iter().map(|card| &card.detected).filter(|card| !card.links.is_empty());
    let scores: Vec<_> = linked.map(|card| json!({"uuid": card.id, "score": card.links})).collect();
    let scores = (!scores.is_empty()).then(|| json!(scores).to_string());
    let register = profile.inventory.annotation.as_deref();
    let register = register.map(|key| (key, Some(registered.to_string())));
    let links = profile.rules.pair_score.as_ref().map(|rule| (&*rule.annotation, scores));
    register.into_iter().chain(links).collect()
}

fn registered(profile: &Profile, Card { detected, slots, memory, cores }: &Card) -> Registered {
    Registered {
        id: detected.id.clone(),
        index: detected.index,
        count: *slots,
        devmem: *memory,
        devcore: *cores,
        model: detected.model.clone(),
        numa: detected.numa.and_then(|numa| numa.try_into().ok()).unwrap_or(NO_NUMA_NODE),
        mode: profile.inventory.modes.first().cloned().unwrap_or_default(),
        partitions: Vec::new(),
        health: detected.fault.is_none(),
        custominfo: detected.details.iter().map(|(key, it)| (key.clone(), json!(it))).collect(),
    }
}
