//! A copy of what the scheduler knows at one moment, to be read on another thread.

pub mod explanation;
pub mod moves;

use std::sync::Arc;

use crate::cpu::{CpuGrant, Layout};
use crate::device::{Card, CardFault, CardUse, Grant, Inventory, KindId, Role};
use crate::holder::{Charges, EquivalenceClass};
use crate::intern::Interned;
use crate::model::{
    Amount, Device, GangSpec, HeldClaim, Moment, Name, Node, ObjectKey, Replica, Resources,
    SchedulingAttributes, Shape,
};
use crate::quota::{CapReport, QuotaReport};
use crate::reason::Reason;
use crate::usage::UsageCounter;

/// The cluster as the scheduler sees it.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// The time of the last step.
    pub now: Moment,
    /// In no particular order. A node that has not changed is shared with earlier snapshots.
    pub nodes: Vec<Arc<NodeView>>,
    /// Our pods that have no node: those of the queue in the order in which they are tried, then the others.
    pub waiting: Vec<WaitingPod>,
    /// In no particular order.
    pub gangs: Vec<GangView>,
    /// The elastic quotas.
    pub quotas: Vec<QuotaReport>,
    /// The devices of the pools that several nodes reach.
    pub shared_devices: Vec<PublishedDevice>,
    /// The caps on namespaces.
    pub caps: Vec<CapReport>,
    /// The GPU time of each team and model since this scheduler started.
    pub usage: Vec<UsageCounter>,
}

/// A node and what its pods hold.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeReport {
    /// Its labels, taints, allocatable resources and cards.
    pub node: Arc<Node>,
    /// Its CPUs and NUMA nodes, if they are known.
    pub layout: Option<Arc<Layout>>,
    /// The sum of its pods' requests.
    pub requested: Resources,
    /// What is held of each card, parallel to the node's inventories.
    pub cards: Vec<Vec<CardUse>>,
    /// The devices that DRA drivers publish for this node alone.
    pub published: Vec<PublishedDevice>,
    /// For each kind that the node only counts: the kind, how many are held, how many there are.
    pub counted: Vec<(KindId, Amount, Amount)>,
}

/// A device that a DRA driver publishes, and what claims take of it.
#[derive(Clone, Debug, PartialEq)]
pub struct PublishedDevice {
    /// Its name, attributes and capacities.
    pub device: Arc<Device>,
    /// Whether a further claim could have any of it.
    pub state: DeviceState,
    /// What is taken of each of its capacities, in thousandths.
    pub used: Vec<Amount>,
}

/// Whether a further claim could have any of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceState {
    /// No claim has any of it.
    Free,
    /// Claims have shares of it.
    Shared,
    /// A claim has all of it.
    Allocated,
    /// It is a partition that overlaps one in use.
    Blocked,
    /// It is free, and has a taint that keeps claims away.
    Tainted,
    /// Its pool is broken, or it has a field that we cannot follow.
    Unusable,
}

/// A node and the pods on it.
#[derive(Debug)]
pub struct NodeView {
    /// The node, and the sums of what its pods hold.
    pub report: NodeReport,
    /// Its pods, whichever scheduler placed them, and those for which it has capacity reserved.
    pub pods: Vec<AssignedPod>,
}

/// A pod's identity and requests.
#[derive(Clone, Debug)]
pub struct PodView {
    /// The pod's `metadata.uid`.
    pub uid: Name,
    /// Its namespace and name.
    pub key: ObjectKey,
    /// The elastic quota that it is charged to.
    pub quota: Option<Name>,
    pub(crate) class: Interned<EquivalenceClass>,
}

/// A pod that is on a node, or for which capacity is reserved there.
#[derive(Clone, Debug)]
pub struct AssignedPod {
    /// Its identity and requests.
    pub pod: PodView,
    /// Whether it runs, is shutting down, or only has a reservation.
    pub state: AssignmentState,
    /// It has been placed, and has not been seen bound yet.
    pub is_being_bound: bool,
    /// Its slices, those of init containers that have ended included.
    pub grants: Vec<Grant>,
    /// Its exclusive CPUs and its share of each NUMA node. `None` if it may use the whole node.
    pub cpus: Option<Arc<CpuGrant>>,
    /// Its ResourceClaims, with their devices.
    pub claims: Vec<HeldClaim>,
    /// Its ordinary init containers have all finished.
    pub initialised: bool,
    /// It uses cards, but has no record of which ones.
    pub unaccounted: bool,
    /// One of its cards is out of service.
    pub card_fault: Option<CardFault>,
    pub(crate) charges: Charges,
}

/// How a pod holds capacity on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AssignmentState {
    /// Bound, or being bound.
    Active,
    /// Evicted or deleted, but not gone yet.
    Terminating,
    /// The pod waits, and capacity is reserved for it here. That is not counted in [`NodeReport`].
    Reserved,
}

/// A pod that has no node.
#[derive(Clone, Debug)]
pub struct WaitingPod {
    /// Its identity and requests.
    pub pod: PodView,
    /// How many pods are tried before it or its gang. `None` if it is not in the queue.
    pub ahead: Option<usize>,
    /// Why it waits. `None` until it has been tried, which a standby never does.
    pub reason: Option<Arc<Reason>>,
}

/// A gang and its members.
#[derive(Clone, Debug)]
pub struct GangView {
    /// Its namespace and name.
    pub key: ObjectKey,
    /// `None` if nothing says how many members it needs.
    pub spec: Option<GangSpec>,
    /// Members that are bound.
    pub running: u32,
    /// Members that have been placed, and have not been seen bound yet.
    pub binding: u32,
    /// Members that are shutting down.
    pub terminating: u32,
    /// Members that have no place, gated ones included.
    pub waiting: u32,
    /// Members that ran to their end.
    pub succeeded: u32,
    /// When it first failed to fit.
    pub unschedulable_since: Option<Moment>,
    /// Why its members wait.
    pub reason: Option<Arc<Reason>>,
    /// The levels that it requires or prefers, widest first.
    pub levels: Vec<LevelView>,
}

/// Where a gang's members run, at one level of the network.
#[derive(Clone, Debug)]
pub struct LevelView {
    /// The level, such as a node label.
    pub name: Name,
    /// All members must be in one of its domains.
    pub is_required: bool,
    /// Each domain with its number of members, in order of name. `None` stands for the nodes that
    /// are in no domain.
    pub domains: Vec<(Option<Name>, u32)>,
}

/// One card of a node.
#[derive(Clone, Copy, Debug)]
pub struct CardView<'a> {
    /// The node's cards of its kind.
    pub inventory: &'a Inventory,
    /// Its id, model and capacity.
    pub card: &'a Card,
    /// What is held of it.
    pub used: CardUse,
    /// Its position in the node, as in a charge.
    position: (usize, usize),
    pods: &'a [AssignedPod],
}

impl NodeView {
    /// The node's `metadata.name`.
    pub fn name(&self) -> &Name {
        &self.report.node.name
    }

    /// What each pod is charged on each card. These add up to what is held of the cards.
    pub fn charges(&self) -> impl Iterator<Item = (&AssignedPod, &Inventory, &Card, CardUse)> {
        let present =
            self.pods.iter().filter(|assigned| assigned.state != AssignmentState::Reserved);
        present.flat_map(move |assigned| {
            assigned.charges.iter().map(move |charge| {
                let inventory = &self.report.node.inventories[charge.inventory];
                (assigned, inventory, &inventory.cards[charge.card], charge.amount)
            })
        })
    }

    /// Its listed cards of all kinds.
    pub fn cards(&self) -> impl Iterator<Item = CardView<'_>> + Clone {
        let pods = self.pods.as_slice();
        let inventories = self.report.node.inventories.iter().zip(&self.report.cards).enumerate();
        inventories.flat_map(move |(kind, (inventory, usage))| {
            let cards = inventory.cards.iter().zip(usage).enumerate();
            cards.map(move |(at, (card, &used))| CardView {
                inventory,
                card,
                used,
                position: (kind, at),
                pods,
            })
        })
    }
}

impl<'a> CardView<'a> {
    /// What is set aside of it for waiting pods and Reservations.
    pub fn reserved(self) -> CardUse {
        let charges = self
            .pods
            .iter()
            .filter(|own| own.state == AssignmentState::Reserved)
            .flat_map(|own| &own.charges);
        charges
            .filter(|own| (own.inventory, own.card) == self.position)
            .fold(CardUse::default(), |sum, own| sum.plus(own.amount))
    }

    /// The slices that are held of it. While a pod starts, those of its init containers are listed
    /// beside the others, though it is charged only its peak.
    pub fn slices(self) -> impl Iterator<Item = (&'a AssignedPod, &'a Grant)> + Clone {
        let present =
            self.pods.iter().filter(|assigned| assigned.state != AssignmentState::Reserved);
        present.flat_map(move |assigned| {
            let is_here = move |grant: &&Grant| {
                grant.kind == self.inventory.kind && grant.card == self.card.id
            };
            assigned.held().filter(is_here).map(move |grant| (assigned, grant))
        })
    }
}

impl AssignedPod {
    /// Its slices, without those of init containers that have ended.
    pub fn held(&self) -> impl Iterator<Item = &Grant> + Clone {
        let has_ended = |grant: &Grant| {
            let mut asks = self.pod.shape().devices.iter().flat_map(|demand| &demand.asks);
            asks.any(|ask| ask.container == grant.container && ask.role == Role::Init)
        };
        self.grants.iter().filter(move |grant| !(self.initialised && has_ended(grant)))
    }
}

impl PodView {
    /// What it needs of a node.
    pub fn shape(&self) -> &Shape {
        &self.class.shape
    }

    /// Its priority, quota and gang.
    pub fn attributes(&self) -> &SchedulingAttributes {
        &self.class.attributes
    }

    /// Its place in its service, if it is part of one.
    pub fn replica(&self) -> Option<&Replica> {
        self.class.inter_pod.replica.as_deref()
    }

    /// Its quota, or its namespace if it has none.
    pub fn team(&self) -> &Name {
        self.quota.as_ref().unwrap_or(&self.key.namespace)
    }
}
