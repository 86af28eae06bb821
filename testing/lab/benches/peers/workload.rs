//! Nodes and jobs in terms that every contender can translate.

use serde_json::json;
use stowage_lab::{Ask, NodeBuilder, PodBuilder, node, pod};

/// The memory of every card. A hundredth of it is a whole number of MiB.
pub const CARD_MIB: u64 = 80_000;
/// The queue of every job, unless two queues compete.
pub const TEAM: &str = "team";

/// What a run asks of a contender.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub slices: bool,
    pub gangs: bool,
    pub reclaim: bool,
    /// It is judged by how tightly it packs, and not by its speed.
    pub packing: bool,
    pub leader_election: bool,
}

pub struct Machine {
    pub name: String,
    pub millicpus: u64,
    pub mib: u64,
    pub cards: u64,
}

#[derive(Clone)]
pub struct Job {
    pub name: String,
    pub queue: &'static str,
    /// How many pods must start together. The other fields are for each of them.
    pub members: usize,
    pub millicpus: u64,
    pub mib: u64,
    pub cards: u64,
    /// The part of each of those cards.
    pub percent: u64,
}

pub struct Queue {
    pub name: &'static str,
    pub guaranteed_cards: u64,
    /// The cards of the whole cluster.
    pub most_cards: u64,
}

impl Machine {
    /// So many nodes of 128 CPUs, 1 TiB and 8 cards.
    pub fn alike(count: usize) -> Vec<Self> {
        let one = |index| Self {
            name: format!("node-{index}"),
            millicpus: 128_000,
            mib: 1 << 20,
            cards: 8,
        };
        (0..count).map(one).collect()
    }

    /// The node without its cards.
    pub fn bare_node(&self) -> NodeBuilder {
        node(&self.name)
            .offers("cpu", &format!("{}m", self.millicpus))
            .offers("memory", &format!("{}Mi", self.mib))
    }

    /// The node as NVIDIA's device plugin shows it.
    pub fn counted_node(&self) -> NodeBuilder {
        self.bare_node().offers("nvidia.com/gpu", &self.cards.to_string())
    }

    pub fn card_ids(&self) -> impl Iterator<Item = String> {
        (0..self.cards).map(|card| format!("GPU-{}-{card}", self.name))
    }
}

impl Job {
    /// One pod of 4 CPUs, 16 GiB and a whole card.
    pub fn new(name: String) -> Self {
        Self {
            name,
            queue: TEAM,
            members: 1,
            millicpus: 4000,
            mib: 16 << 10,
            cards: 1,
            percent: 100,
        }
    }

    pub fn is_slice(&self) -> bool {
        self.cards > 0 && self.percent < 100
    }

    pub fn pod_names(&self) -> impl Iterator<Item = String> {
        (0..self.members).map(|member| format!("{}-{member}", self.name))
    }

    /// Its pods. `cards` is the contender's way to ask for the job's cards, if it has any.
    pub fn pods(&self, scheduler: &str, cards: Ask) -> impl Iterator<Item = PodBuilder> {
        let ask = if self.cards == 0 { Ask::nothing() } else { cards };
        let ask =
            ask.and("cpu", format!("{}m", self.millicpus)).and("memory", format!("{}Mi", self.mib));
        // With no grace period, an evicted pod is gone without a kubelet's help.
        let spec = json!({"schedulerName": scheduler, "terminationGracePeriodSeconds": 0});
        self.pod_names().map(move |name| pod(&name, ask.clone()).spec(spec.clone()))
    }
}
