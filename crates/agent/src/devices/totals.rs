//! Lists the memory and cores of the node's cards in its status, as extended resources.
//!
//! The scheduler does not read them. A cluster autoscaler does, to see that a node like this would take a slice.
//! So does the kubelet, which then fails a pod whose requests, read as plain numbers, pass a total. That is why
//! they are listed only on request.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use stowage_api::Profile;
use stowage_api::objects::{Node, ObjectKind};
use stowage_api::quantity::Quantity;
use stowage_client::collection;
use stowage_core::model::Amount;
use tokio::sync::watch;
use tracing::warn;

use super::OfferedCards;
use super::node_changes::NodeChanges;
use crate::Context;

/// Lets the watch show our own write.
const PAUSE_AFTER_WRITE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(60);

pub(super) async fn run(context: Context, offered: watch::Receiver<OfferedCards>) {
    let Context { api, node_name, translator, node, .. } = context;
    let url = format!("{}/{node_name}/status", collection(ObjectKind::Node, ""));
    let mut source = NodeChanges { node, offered };
    let needed =
        |offered: &OfferedCards, node: &Node| to_raise(translator.profiles(), offered, node);
    while let Some(totals) = source.next(needed, |_| {}).await {
        let outcome = api
            .merge_patch(&url, &json!({"status": {"capacity": totals, "allocatable": totals}}))
            .await;
        if let Err(fault) = &outcome {
            warn!(
                "cannot list the cards' totals in the node's status, so autoscalers add no nodes for slices: {fault}"
            );
        }
        tokio::time::sleep(if outcome.is_ok() { PAUSE_AFTER_WRITE } else { PAUSE_AFTER_REFUSAL })
            .await;
    }
}

/// A total is never lowered. A kubelet that restarts would fail the running pods that no longer fit into it.
fn to_raise<'a>(
    profiles: &'a [Profile],
    offered: &OfferedCards,
    node: &Node,
) -> BTreeMap<&'a str, String> {
    let mut raised = BTreeMap::new();
    for (profile, cards) in offered.iter().map(|(kind, cards)| (&profiles[kind.0], cards)) {
        // Other vendors count these resources in ways of their own.
        if !profile.agent.as_ref().is_some_and(|agent| agent.nvml) {
            continue;
        }
        let memory = cards.iter().map(|card| Amount::from(card.memory)).sum::<Amount>()
            / Amount::from(profile.units.mebibytes().max(1));
        let cores = cards.iter().map(|card| Amount::from(card.cores)).sum();
        for (resource, total) in
            [(&profile.resources.memory, memory), (&profile.resources.cores, cores)]
        {
            let Some(resource) = resource.as_deref() else { continue };
            let listed =
                node.status.capacity.get(resource).and_then(|text| Quantity::parse(text).ok());
            raised.extend(
                (total > listed.map_or(0, Quantity::units)).then(|| (resource, total.to_string())),
            );
        }
    }
    raised
}

#[cfg(test)]
mod tests {
    use stowage_core::device::KindId;

    use super::*;
    use crate::devices::card::Card;

    #[test]
    fn a_total_is_raised_and_never_lowered() {
        let profiles = stowage_api::profile::load(&[], &Default::default()).unwrap();
        let nvidia =
            profiles.iter().position(|own| own.resources.count == "nvidia.com/gpu").unwrap();
        let offered =
            [(KindId(nvidia), vec![Card { memory: 16_000, cores: 100, ..Card::default() }])].into();
        let listed = json!({"nvidia.com/gpumem": "8k", "nvidia.com/gpucores": "200"});
        let node = serde_json::from_value(json!({"status": {"capacity": listed}})).unwrap();
        assert_eq!(
            to_raise(&profiles, &offered, &node),
            [("nvidia.com/gpumem", "16000".to_owned())].into()
        );
    }
}
