//! A holder: one entry of the ledger, with everything that it takes of one node.
//!
//! A holder is not a pod. Its [`Owner`] says on whose behalf the capacity is taken.

use std::sync::Arc;

use slotmap::new_key_type;
use smallvec::SmallVec;

use crate::cpu::CpuGrant;
use crate::device::{
    Card, CardFault, CardUse, Catalog, Grant, KindId, Role, Take, Takes, WHOLE_CARD, peak,
};
use crate::intern::Interned;
use crate::model::{
    Amount, ClaimAllocation, HeldClaim, InterPod, Moment, Mount, Name, Node, ObjectKey,
    SchedulingAttributes, Shape, VolumeBinding, WallTime,
};

/// A node's index in the ledger. The index of a deleted node is given to a later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

new_key_type! {
    /// Names one pod. Like the two ids below it is never reused, so a stale copy finds nothing.
    pub(crate) struct PodId;
    /// Names one entry of the ledger.
    pub(crate) struct HolderId;
    /// Names the capacity that is reserved for one waiting pod or gang.
    pub(crate) struct ReservationId;
}

/// Everything that decides where a pod can go. Pods of one class are interchangeable.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct EquivalenceClass {
    pub shape: Interned<Shape>,
    pub inter_pod: Interned<InterPod>,
    pub mounts: Vec<Mount>,
    pub attributes: SchedulingAttributes,
}

/// On whose behalf a holder takes capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// A pod that is bound, or is being bound.
    Pod(PodId),
    /// A waiting pod for which others were preempted. It overlaps them until they are gone.
    Nomination(PodId, ReservationId),
    /// A pod that has waited long. It overlaps the pods whose end it waits for.
    Reservation(PodId, ReservationId),
}

impl Owner {
    pub fn pod(self) -> PodId {
        let (Self::Pod(pod) | Self::Nomination(pod, _) | Self::Reservation(pod, _)) = self;
        pod
    }

    pub fn reservation(self) -> Option<ReservationId> {
        match self {
            Self::Pod(_) => None,
            Self::Nomination(_, id) | Self::Reservation(_, id) => Some(id),
        }
    }
}

/// The three ways in which a holder is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HolderState {
    /// A pod that is bound, or is being bound.
    Active,
    /// A pod that was evicted or deleted, and is still there.
    Terminating,
    /// Capacity that is set aside for a waiting pod.
    Reserved,
}

/// What a pod gets on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Allocation {
    pub node: NodeId,
    pub grants: Vec<Grant>,
    pub cpus: Option<Arc<CpuGrant>>,
    pub volumes: Vec<VolumeBinding>,
    /// One for each of the shape's claims.
    pub claims: Vec<Arc<ClaimAllocation>>,
}

/// The most that a pod uses of one card at any time. Both indices are positions in the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Charge {
    pub inventory: usize,
    pub card: usize,
    pub amount: CardUse,
}

pub(crate) type Charges = SmallVec<[Charge; 1]>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Holder {
    pub owner: Owner,
    pub key: ObjectKey,
    /// The pod's position in the order in which pods were created. Lower is older.
    pub arrival: u64,
    pub class: Interned<EquivalenceClass>,
    pub node: NodeId,
    pub grants: Vec<Grant>,
    pub cpus: Option<Arc<CpuGrant>>,
    pub volumes: Vec<VolumeBinding>,
    /// One for each of the shape's claims.
    pub claims: Vec<HeldClaim>,
    /// The grants are our own decision, or were once found to agree with the node.
    pub verified: bool,
    /// The pod's ordinary init containers have finished, so their slices are free again.
    pub initialised: bool,
    /// When the pod's `activeDeadlineSeconds` runs out.
    pub ends_by: Option<Moment>,
    /// `None` until the pod is seen bound.
    pub started_at: Option<WallTime>,
    /// The class of its replacement, if it may be evicted so that this runs elsewhere.
    pub replacement: Option<Interned<EquivalenceClass>>,
    /// Set while the pod terminates: the time after which nobody should wait for it any more.
    pub stuck_at: Option<Moment>,
    /// Its node is lost and its grace period is over, so it counts against no quota.
    pub is_abandoned: bool,
    /// The ledger fills this in.
    pub charged: Charged,
}

/// What a holder was charged. It is stored so that exactly the same is given back.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Charged {
    pub charges: Charges,
    /// Kinds of device of which the pod uses some cards, while nothing says which.
    pub unaccounted: Vec<KindId>,
    pub quota: Option<Box<QuotaUsage>>,
}

/// What a holder counts for in the quotas.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct QuotaUsage {
    /// The index of its elastic quota in the quota tree.
    pub account: usize,
    /// One amount for each resource that any quota names.
    pub amounts: SmallVec<[Amount; 4]>,
    /// The same for the claims that it shares and that another pod is charged for. Empty if none.
    pub shared: Vec<Amount>,
}

impl QuotaUsage {
    /// What it has the use of, whoever is charged for that.
    pub fn held(&self, resource: usize) -> Amount {
        self.amounts[resource] + self.shared.get(resource).unwrap_or(&0)
    }
}

impl Holder {
    pub fn state(&self) -> HolderState {
        match (self.owner, self.stuck_at) {
            (Owner::Pod(_), None) => HolderState::Active,
            (Owner::Pod(_), Some(_)) => HolderState::Terminating,
            (Owner::Nomination(..) | Owner::Reservation(..), _) => HolderState::Reserved,
        }
    }

    /// The same holder in another place.
    pub fn at(mut self, Allocation { node, grants, cpus, volumes, claims }: Allocation) -> Self {
        self.claims.iter_mut().zip(claims).for_each(|(held, own)| held.allocation = own);
        Self { node, grants, cpus, volumes, ..self }
    }

    pub fn allocation(&self) -> Allocation {
        let Self { node, grants, cpus, volumes, .. } = self;
        Allocation {
            node: *node,
            grants: grants.clone(),
            cpus: cpus.clone(),
            volumes: volumes.clone(),
            claims: self.claims.iter().map(|held| held.allocation.clone()).collect(),
        }
    }

    /// The gravest outage among the cards of `node` that it is charged for.
    pub fn card_fault(&self, node: &Node) -> Option<CardFault> {
        let fault = |charge: &Charge| {
            let card = node.inventories.get(charge.inventory)?.cards.get(charge.card)?;
            Some(CardFault { outage: card.outage.clone()?, card: card.id.clone() })
        };
        self.charged.charges.iter().filter_map(fault).max_by_key(|own| own.outage.kind)
    }

    /// The ids of its cards, and the names of the devices of its claims.
    pub fn device_names(&self) -> impl Iterator<Item = &Name> {
        let claimed = self.claims.iter().flat_map(|held| &held.allocation.results);
        self.grants.iter().map(|grant| &grant.card).chain(claimed.map(|result| &result.device))
    }

    pub fn shares_a_claim_with(&self, other: &Self) -> bool {
        self.claims.iter().any(|own| other.claims.iter().any(|theirs| own.id == theirs.id))
    }

    /// The cards that it has of its node's device plugins: the kind, the model if that is known, and
    /// thousandths of a card.
    pub fn cards_on<'a>(
        &'a self,
        node: &'a Node,
    ) -> impl Iterator<Item = (KindId, Option<&'a Name>, Amount)> {
        let listed = self.charged.charges.iter().filter_map(|charge| {
            let inventory = node.inventories.get(charge.inventory)?;
            let card = inventory.cards.get(charge.card)?;
            Some((inventory.kind, Some(&card.model), card.size().fraction(charge.amount)))
        });
        let is_claimed = self.claims.iter().any(|own| !own.allocation.results.is_empty())
            && self.class.shape.claims.iter().any(|own| own.spec.is_for_extended_resources);
        let only_counted = self.class.shape.devices.iter().filter(move |demand| {
            let has_charges = node.inventory(demand.kind).is_some_and(|(position, _)| {
                self.charged.charges.iter().any(|charge| charge.inventory == position)
            });
            demand.whole && !has_charges && !is_claimed
        });
        listed.chain(only_counted.map(|demand| {
            let described = node.counted_cards.iter().find(|own| own.kind == demand.kind);
            let model = described.and_then(|own| own.model.as_ref());
            (demand.kind, model, WHOLE_CARD * Amount::from(demand.count))
        }))
    }

    /// Works out what the holder takes of each card of `node`.
    pub fn charge_to(&mut self, node: &Node, catalog: &Catalog) {
        if !self.verified {
            self.verify_record(node, catalog);
        }
        self.charged = Charged::default();
        let devices = &self.class.shape.devices;
        for demand in devices {
            let mut grants =
                self.grants.iter().filter(|grant| grant.kind == demand.kind).peekable();
            let accounted = match node.inventory(demand.kind) {
                Some(_) if grants.peek().is_some() => self.verified,
                Some((_, inventory)) => inventory.counted.is_some(),
                // Slices on a node that has lost its list of cards would pass for whole devices.
                None => grants.all(|grant| grant.index.is_some() && demand.whole),
            };
            if !accounted {
                self.charged.unaccounted.push(demand.kind);
            }
        }
        for (position, inventory) in node.inventories.iter().enumerate() {
            let asks = devices.iter().filter(|d| d.kind == inventory.kind).flat_map(|d| &d.asks);
            let take = |grant: &Grant| {
                let ask = asks.clone().find(|ask| ask.container == grant.container);
                Some(Take {
                    container: grant.container,
                    role: ask.map_or(Role::Lasting, |ask| ask.role),
                    card: inventory.cards.iter().position(|card| card.id == grant.card)?,
                    slice: grant.slice,
                })
            };
            let grants = self.grants.iter().filter(|grant| grant.kind == inventory.kind);
            let takes: Takes = grants.filter_map(take).collect();
            self.charged.charges.extend(charges(position, &takes, self.initialised));
        }
    }

    /// A record is believed once all its cards are found, and never for less than was asked.
    fn verify_record(&mut self, node: &Node, catalog: &Catalog) {
        let mut all_found = true;
        for grant in &mut self.grants {
            let cards = node.inventory(grant.kind).map_or(&[][..], |found| &found.1.cards);
            let is_meant = |card: &&Card| match grant.index {
                Some(index) if grant.card.is_empty() => card.index == index,
                _ => card.id == grant.card,
            };
            let Some(card) = cards.iter().find(is_meant) else {
                all_found = false;
                continue;
            };
            (grant.card, grant.index) = (card.id.clone(), None);
            for demand in self.class.shape.devices.iter().filter(|d| d.kind == grant.kind) {
                if let Some(ask) = demand.asks.iter().find(|ask| ask.container == grant.container) {
                    catalog[grant.kind].restore(demand, ask, card, &mut grant.slice);
                }
            }
        }
        self.verified = all_found;
    }
}

/// The charges for `takes` from the inventory at this position in the node.
pub(crate) fn charges(
    inventory: usize,
    takes: &[Take],
    initialised: bool,
) -> impl Iterator<Item = Charge> + use<> {
    let peaks = peak(takes, initialised).into_iter();
    peaks.map(move |(card, amount)| Charge { inventory, card, amount })
}
