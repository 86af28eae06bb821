//! Totals, teams and colours that every page needs, computed once for each snapshot.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use stowage_api::{Profile, Translator};
use stowage_core::device::{Card, Slice};
use stowage_core::model::{Amount, Device, DeviceResult, Name};
use stowage_core::snapshot::{AssignedPod, AssignmentState, NodeView, Snapshot};

use crate::report::problems::{Problem, problems};
use crate::report::supply::{Availability, Room, Supply, supplies};
use crate::report::{self, NodeRow, Usage};

/// The CSS classes that colour the teams with the most cards. All other teams share [`OTHERS`].
const COLOURS: [&str; 10] = ["t0", "t1", "t2", "t3", "t4", "t5", "t6", "t7", "t8", "t9"];
pub(super) const OTHERS: &str = "tx";

pub(super) struct FleetSummary {
    pub snapshot: Arc<Snapshot>,
    translator: Arc<Translator>,
    /// The nodes in order of name, with those that have no cards at the end.
    pub nodes: Vec<Node>,
    pub total: Capacity,
    pub models: BTreeMap<Name, Capacity>,
    /// The teams that hold cards and how many, largest first. A slice counts as a fraction of a
    /// card.
    pub teams: Vec<(Name, f64)>,
    /// How many pods have a place, and are not bound yet.
    pub being_bound: usize,
    colours: HashMap<Name, &'static str>,
}

pub(super) struct Node {
    pub view: Arc<NodeView>,
    pub row: NodeRow,
    /// How many cards are allocated. A slice counts as a fraction of a card.
    pub given: f64,
    pub problems: Vec<Problem>,
    pub supplies: Vec<Supply>,
}

impl Node {
    /// The one figure for how full a node is: the part of its cards that is allocated.
    pub fn fullness(&self) -> f64 {
        self.given / self.row.cards.total.max(1) as f64
    }
}

/// The sums over the cards of one model, or of all.
#[derive(Default)]
pub(super) struct Capacity {
    pub cards: Usage,
    pub memory: Usage,
    pub cores: Usage,
    pub idle: Amount,
    pub partly_free: Amount,
    pub closed: Amount,
    /// The most idle cards on one node, and that node.
    pub most_idle: Option<(Amount, Name)>,
    /// The largest slice of a card that is in use, and its node.
    pub largest_slice: Option<(Room, Name)>,
}

impl Capacity {
    fn add<'a>(&mut self, node: &Name, supplies: impl Iterator<Item = &'a Supply>) {
        let mut idle = 0;
        for own in supplies {
            self.cards += own.cards;
            self.memory += own.memory;
            self.cores += own.cores;
            match own.availability {
                Availability::Idle => idle += own.cards.total,
                Availability::PartlyFree => self.partly_free += own.cards.total,
                Availability::Closed => self.closed += own.cards.total,
                Availability::Full => {}
            }
            if own.availability == Availability::PartlyFree
                && own.room > self.largest_slice.as_ref().map(|best| best.0)
            {
                self.largest_slice = own.room.map(|room| (room, node.clone()));
            }
        }
        self.idle += idle;
        if idle > self.most_idle.as_ref().map_or(0, |best| best.0) {
            self.most_idle = Some((idle, node.clone()));
        }
    }
}

impl FleetSummary {
    pub fn new(snapshot: Arc<Snapshot>, translator: Arc<Translator>) -> Self {
        let (mut total, mut models) = (Capacity::default(), BTreeMap::<Name, Capacity>::new());
        let mut held = HashMap::<&Name, f64>::new();
        let mut nodes = Vec::new();
        let views = report::sorted_nodes(&snapshot);
        for view in &views {
            let (supplies, problems) = (supplies(view, translator.profiles()), problems(view));
            let row = NodeRow::new(view, &supplies, &problems);
            total.add(&row.name, supplies.iter());
            for model in &row.models {
                models
                    .entry(model.clone())
                    .or_default()
                    .add(&row.name, supplies.iter().filter(|own| own.model == *model));
            }
            let mut given = 0.0;
            for (assigned, cards) in allocations(view) {
                *held.entry(assigned.pod.team()).or_default() += cards;
                given += cards;
            }
            nodes.push(Node { view: view.clone(), row, given, problems, supplies });
        }
        nodes.sort_by_key(|node| node.row.cards.total == 0);
        let mut teams: Vec<_> = held.into_iter().map(|(team, held)| (team.clone(), held)).collect();
        teams.sort_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        let colours = colours(teams.iter().map(|(team, _)| team));
        let being_bound =
            views.iter().flat_map(|view| &view.pods).filter(|own| own.is_being_bound).count();
        Self { snapshot, translator, nodes, total, models, teams, being_bound, colours }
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
    let claimed = view
        .pods
        .iter()
        .filter(|own| own.state != AssignmentState::Reserved && own.grants.is_empty());
    let claimed = claimed.flat_map(move |assigned| {
        let results = assigned.claims.iter().flat_map(|claim| &claim.allocation.results);
        results.filter_map(move |result| Some((assigned, claimed_fraction(view, result)?)))
    });
    slices
        .chain(counted_holders(view).map(|(assigned, cards)| (assigned, cards as f64)))
        .chain(claimed)
}

/// The fraction of a card that a claim has. `None` if the device is not a card of this node.
fn claimed_fraction(view: &NodeView, result: &DeviceResult) -> Option<f64> {
    let devices =
        view.report.published.iter().map(|own| &own.device).filter(|own| own.pool == result.pool);
    let device = devices.clone().find(|own| {
        own.name == result.device
            && !result.admin_access
            && (own.model().is_some() || own.kind.is_some())
    })?;
    let memory = |device: &Arc<Device>| {
        device.capacities.iter().find(|own| &*own.name == "memory").map(|own| own.total)
    };
    let whole = devices
        .filter(|own| own.name == device.name || (own.card.is_some() && own.card == device.card))
        .filter_map(memory)
        .max();
    let share = result
        .consumed
        .iter()
        .flatten()
        .find(|(name, _)| &**name == "memory")
        .map(|(_, amount)| *amount);
    Some(
        share
            .or(memory(device))
            .zip(whole)
            .map_or(1.0, |(used, total)| Usage { used, total }.fraction()),
    )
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
