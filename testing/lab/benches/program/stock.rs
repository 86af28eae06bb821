//! The nodes and pods that a control plane is filled with for a benchmark.

use serde_json::json;
use stowage_lab::*;

const CARDS: usize = 8;
const CARD_MIB: u64 = 80_000;

/// What serves the cards of a node.
#[derive(Clone, Copy, PartialEq)]
pub enum Plugin {
    /// NVIDIA's own plugin, which offers whole cards by count.
    Counting,
    /// Stowage's agent.
    Agent,
    /// HAMi's plugin, which needs the node lock.
    Locking,
    /// A DRA driver, which publishes whole cards in a ResourceSlice.
    DraDriver,
}

pub fn node_name(index: usize) -> String {
    format!("node-{index}")
}

/// A fresh control plane with so many nodes of 128 CPUs, 1 TiB and 8 cards.
pub fn plane_with(nodes: usize, plugin: Plugin) -> ControlPlane {
    let plane = ControlPlane::start();
    plane.api().create_all((0..nodes).map(|index| {
        let node = node(&node_name(index)).offers("cpu", "128").offers("memory", "1Ti");
        match plugin {
            Plugin::Counting => node.offers(Vendor::NVIDIA.count, &CARDS.to_string()),
            Plugin::Agent => node.cards(CARDS, CARD_MIB).served_by_agent(),
            Plugin::Locking => node.cards(CARDS, CARD_MIB),
            Plugin::DraDriver => node,
        }
    }));
    if plugin == Plugin::DraDriver {
        plane.api().create(dra::class());
        let slice = |index| dra::slice(&node_name(index), (0..CARDS).map(dra::device));
        plane.api().create_all((0..nodes).map(slice));
    }
    if plugin == Plugin::Agent {
        plane.api().create_all(plane.api().list("/api/v1/nodes").iter().map(agent_lease));
    }
    plane
}

/// A pod of 4 CPUs and 16 GiB, with a whole card or, where the plugin can slice, part of one.
/// Under a DRA driver it names the claim that has its own name.
pub fn worker(index: usize, plugin: Plugin) -> PodBuilder {
    let name = worker_name(index);
    let card = match plugin {
        Plugin::DraDriver => Ask::nothing(),
        Plugin::Counting => Ask::cards(1),
        Plugin::Agent | Plugin::Locking => Ask::slice([10_000, 20_000, 40_000][index % 3]),
    };
    let worker = pod(&name, card.and("cpu", 4).and("memory", "16Gi"));
    match plugin {
        Plugin::DraDriver => {
            worker.spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": name}]}))
        }
        _ => worker,
    }
}

pub fn worker_name(index: usize) -> String {
    format!("worker-{index}")
}
