//! Totals, teams and colours that every page needs, computed once for each snapshot.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use stowage_api::{Profile, Translator};
use stowage_core::device::{Card, Slice};
use stowage_core::model::{Amount, Name};
use stowage_core::snapshot::{AssignedPod, AssignmentState, NodeView, Snapshot};

use crate::report::{self, NodeRow, Usage};

/// The CSS classes that colour the teams with the most cards. All other teams share [`OTHERS`].
const COLOURS: [&str; 10] = ["t0", "t1", "t2", "t3", "t4", "t5", "t6", "t7", "t8", "t9"];
pub(super) const OTHERS: &str = "tx";

pub(super) struct FleetSummary {
    pub snapshot: Arc<Snapshot>,
    translator: Arc<Translator>,
    /// The nodes in order of name, with those that have no cards at the end.
    pub nodes: Vec<Node>,
    /// The sums over all nodes.
    pub total: NodeRow,
    /// The models of cards, each with its number of nodes.
    pub models: BTreeMap<Name, usize>,
    /// The teams that hold cards and how many, largest first. A slice counts as a fraction of a
    /// card.
    pub teams: Vec<(Name, f64)>,
    colours: HashMap<Name, &'static str>,
}

pub(super) struct Node {
    pub view: Arc<NodeView>,
    pub row: NodeRow,
    /// How many cards are allocated. A slice counts as a fraction of a card.
    pub given: f64,
}

impl FleetSummary {
    pub fn new(snapshot: Arc<Snapshot>, translator: Arc<Translator>) -> Self {
        let (mut total, mut models) = (NodeRow::default(), BTreeMap::new());
        let mut held = HashMap::<&Name, f64>::new();
        let mut nodes = Vec::new();
        let views = report::sorted_nodes(&snapshot);
        for view in &views {
            let row = NodeRow::new(view, translator.profiles());
            total.cards += row.cards;
            total.idle_cards += row.idle_cards;
            total.card_memory += row.card_memory;
            total.card_cores += row.card_cores;
            row.models.iter().for_each(|model| *models.entry(model.clone()).or_default() += 1);
            let mut given = 0.0;
            for (assigned, cards) in allocations(view) {
                *held.entry(assigned.pod.team()).or_default() += cards;
                given += cards;
            }
            nodes.push(Node { view: view.clone(), row, given });
        }
        nodes.sort_by_key(|node| node.row.cards.total == 0);
        let mut teams: Vec<_> = held.into_iter().map(|(team, held)| (team.clone(), held)).collect();
        teams.sort_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        let colours = colours(teams.iter().map(|(team, _)| team));
        Self { snapshot, translator, nodes, total, models, teams, colours }
    }

    pub fn profiles(&self) -> &[Profile] {
        self.translator.profiles()
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| *node.row.name == *name)
    }

    /// The class that gives a team its colour.
    pub fn colour(&self, team: &str) -> &'static str {
        self.colours.get(team).copied().unwrap_or(OTHERS)
    }
}

/// Every allocation on a node with its size in cards, be it a slice or a whole device.
fn allocations(view: &NodeView) -> impl Iterator<Item = (&AssignedPod, f64)> {
    let slices = view.cards().flat_map(|own| {
        own.slices().map(move |(assigned, grant)| (assigned, card_fraction(own.card, grant.slice)))
    });
    slices.chain(counted_holders(view).map(|(assigned, cards)| (assigned, cards as f64)))
}

/// The pods that hold devices for which the node reports only a count, and how many each holds.
pub(super) fn counted_holders(view: &NodeView) -> impl Iterator<Item = (&AssignedPod, Amount)> {
    view.report.counted.iter().flat_map(|(kind, ..)| {
        let present =
            view.pods.iter().filter(|assigned| assigned.state != AssignmentState::Reserved);
        present.filter_map(|assigned| {
            let demand = assigned.pod.shape().devices.iter().find(|own| own.kind == *kind)?;
            Some((assigned, demand.count.into()))
        })
    })
}

/// The fraction of a card that a slice is drawn as: its share of the memory or, if that is zero, of
/// the cores or slots.
pub(super) fn card_fraction(card: &Card, slice: Slice) -> f64 {
    let parts = [(slice.memory, card.memory), (slice.cores, card.cores), (slice.slots, card.slots)];
    let mut parts = parts.into_iter().map(|(used, total)| Usage::of(used, total).fraction());
    parts.find(|part| *part > 0.0).unwrap_or(0.0).min(1.0)
}

/// Picks colours by a hash of the name where possible, so that a team keeps its colour when other
/// teams come and go.
fn colours<'a>(teams: impl Iterator<Item = &'a Name>) -> HashMap<Name, &'static str> {
    let mut teams: Vec<&Name> = teams.take(COLOURS.len()).collect();
    teams.sort();
    let mut free = COLOURS.map(Some);
    let assign = |team: &Name| {
        let own = BuildHasherDefault::<DefaultHasher>::new().hash_one(team) as usize % free.len();
        let colour = (own..free.len()).chain(0..own).find_map(|at| free[at].take());
        (team.clone(), colour.unwrap_or(OTHERS))
    };
    teams.into_iter().map(assign).collect()
}
