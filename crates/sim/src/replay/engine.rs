//! The real core as a replay's policy. It sees the events that it would see live, and no more.

use stowage_core::device::{
    Ask, Card, CardFilter, CardKey, CardPolicy, Catalog, Demand, Inventory, Kind, Memory,
};
use stowage_core::model::{
    Amount, Moment, Name, Node, NodePolicy, ObjectKey, Placement, Pod, Resources, Shape,
};
use stowage_core::{Action, Event, Scheduler, Settings};

use super::capacity::{Assignment, FreeCapacity, PODS_PER_NODE};
use super::{Placer, TraceNode, TracePod, WHOLE};

pub(super) struct Engine {
    scheduler: Scheduler,
    node_policy: NodePolicy,
    card_key: CardKey,
}

/// Nodes, cards and pods are named by their numbers.
pub(super) fn name(number: usize) -> Name {
    number.to_string().into()
}

/// The core matches parts of model names, and a trace means whole ones.
fn model(name: &str) -> Name {
    format!("|{name}|").into()
}

pub(super) fn host(cpu: i64, mib: i64, pods: i64) -> Resources {
    let amounts = [("cpu", cpu), ("memory", mib << 20), ("pods", pods)];
    amounts.into_iter().map(|(name, amount)| (name, Amount::from(amount))).collect()
}

/// The node without its cards.
pub(super) fn node(number: usize, machine: &TraceNode) -> Node {
    let allocatable = host(machine.cpu, machine.memory, PODS_PER_NODE);
    Node { name: name(number), allocatable, ..Node::default() }
}

/// Nobody reads why a pod was dropped, and working that out would cost a look at every node.
pub(super) fn scheduler(catalog: Catalog) -> Scheduler {
    let mut scheduler = Scheduler::new(catalog, Settings::default());
    scheduler.pause_reasons(true);
    scheduler
}

/// The pod is the only one that waits, so one attempt decides.
pub(super) fn attempt(scheduler: &mut Scheduler, pod: Pod) -> Option<Placement> {
    scheduler.handle(Event::Pod(Box::new(pod)));
    scheduler.step(Moment::ZERO, 1).into_iter().find_map(|action| match action {
        Action::Bind { placement, .. } => Some(placement),
        _ => None,
    })
}

impl Engine {
    pub fn new(machines: &[&TraceNode], node_policy: NodePolicy, card_key: CardKey) -> Self {
        let catalog = Catalog([Kind { whole_cores: WHOLE, ..Kind::new("gpu") }].into());
        let mut scheduler = scheduler(catalog);
        for (number, machine) in machines.iter().enumerate() {
            let model = model(&machine.model);
            let card = |index: u32| Card {
                id: name(index as usize),
                index,
                model: model.clone(),
                slots: WHOLE,
                memory: WHOLE,
                cores: WHOLE,
                healthy: true,
                ..Card::default()
            };
            let cards = (0..machine.cards).map(card).collect();
            let inventory =
                (machine.cards > 0).then(|| Inventory { cards, ..Inventory::default() });
            scheduler.handle(Event::Node(Node {
                inventories: inventory.into_iter().collect(),
                ..node(number, machine)
            }));
        }
        Self { scheduler, node_policy, card_key }
    }

    fn shape(&self, job: &TracePod) -> Shape {
        let (memory, cores) = (Memory::Mib(job.milli), job.milli);
        let demand = (job.cards > 0).then(|| Demand {
            asks: vec![Ask { count: job.cards, memory, cores, ..Ask::default() }],
            count: job.cards,
            whole: job.milli == WHOLE,
            filter: CardFilter {
                models: job.models.iter().map(|name| model(name)).collect(),
                ..CardFilter::default()
            },
            policy: CardPolicy { keys: vec![self.card_key], ..CardPolicy::default() },
            ..Demand::default()
        });
        Shape {
            requests: host(job.cpu, job.memory, 1),
            devices: demand.into_iter().collect(),
            node_policy: self.node_policy,
            ..Shape::default()
        }
    }
}

impl Placer for Engine {
    fn place(&mut self, _: &FreeCapacity<'_>, number: usize, job: &TracePod) -> Option<Assignment> {
        let (uid, key) = (name(number), ObjectKey::new("", name(number)));
        let pod = Pod { uid, key, shape: self.shape(job), ..Pod::default() };
        let Some(placement) = attempt(&mut self.scheduler, pod) else {
            self.end(number);
            return None;
        };
        let cards = placement.grants.iter().filter_map(|grant| grant.card.parse().ok()).collect();
        Some(Assignment { node: placement.node.name.parse().ok()?, cards })
    }

    fn end(&mut self, number: usize) {
        self.scheduler.handle(Event::PodGone(name(number)));
    }
}
