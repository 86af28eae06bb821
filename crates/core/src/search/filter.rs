//! The third layer of the search: every hard constraint of one pod, checked on one node at a time.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::card_rules::{CardRules, Strength};
use super::claims::{Affordable, ClaimNeeds};
use super::inter_pod::InterPodCounts;
use super::volumes::VolumeNeeds;
use super::{fit, nodes_within, numa};
use crate::device::{Card, CardCheck};
use crate::dra::UsedDevice;
use crate::holder::{Allocation, Charge, Charges, EquivalenceClass, NodeId, charges};
use crate::ledger::{Ledger, NodeState};
use crate::model::{Alternative, ClaimAllocation, Device, Name, Shape, Supply};
use crate::quota::Allowance;
use crate::reason::{Cause, DeviceRejection, Rejection};

/// How many different rejections a diagnosis lists.
const MOST_REJECTIONS: usize = 32;

/// Which of a node's cards and published devices, and which existing volumes, a pod may be given.
#[derive(Clone, Copy)]
pub(crate) enum Choice<'a> {
    Any,
    /// All but the cards with these ids, and the devices and volumes with these names.
    Except(&'a [Name]),
    /// Only the volumes and published devices of this allocation, and any cards.
    VolumesOf(&'a Allocation),
    /// Only what this allocation has.
    Exactly(&'a Allocation),
}

impl Choice<'_> {
    fn allows_card(self, card: &Card) -> bool {
        match self {
            Self::Any | Self::VolumesOf(_) => true,
            Self::Except(names) => !names.contains(&card.id),
            Self::Exactly(planned) => planned.grants.iter().any(|grant| grant.card == card.id),
        }
    }

    fn allows_device(self, claim: usize, alternative: &Alternative, device: &Device) -> bool {
        match self {
            Self::Any => true,
            Self::Except(names) => !names.contains(&device.name),
            Self::VolumesOf(planned) | Self::Exactly(planned) => {
                let mut results =
                    planned.claims.get(claim).into_iter().flat_map(|own| &own.results);
                results.any(|own| {
                    (&own.request, &own.pool, &own.device)
                        == (&alternative.name, &device.pool, &device.name)
                })
            }
        }
    }

    fn allows_volume(self, volume: &Name) -> bool {
        match self {
            Self::Any => true,
            Self::Except(names) => !names.contains(volume),
            Self::VolumesOf(planned) | Self::Exactly(planned) => {
                let mut supplies = planned.volumes.iter().map(|binding| &binding.supply);
                supplies.any(|supply| matches!(supply, Supply::Existing(own) if own == volume))
            }
        }
    }
}

/// One pod's constraints, looked up once so that many nodes can be checked against them.
pub(crate) struct Filter<'a> {
    pub(super) ledger: &'a Ledger,
    pub(super) shape: &'a Shape,
    pub(super) allowance: Allowance<'a>,
    pub(super) volumes: VolumeNeeds<'a>,
    pub(super) claims: ClaimNeeds<'a>,
    pub(super) inter_pod: InterPodCounts,
    pub(super) card_rules: Option<CardRules<'a>>,
}

impl<'a> Filter<'a> {
    /// The caller fills in `inter_pod`.
    pub(super) fn new(
        ledger: &'a Ledger,
        class: &'a EquivalenceClass,
        allowance: Allowance<'a>,
    ) -> Result<Self, Cause> {
        Ok(Self {
            ledger,
            shape: &class.shape,
            allowance,
            volumes: VolumeNeeds::new(ledger, &class.mounts)?,
            claims: ClaimNeeds::new(ledger, &class.shape)?,
            inter_pod: InterPodCounts::default(),
            card_rules: CardRules::of(ledger, class),
        })
    }

    /// What the pod would get on `node`, or the first hard constraint that this would break.
    pub fn check(&self, node: NodeId, choice: Choice<'_>) -> Result<Allocation, Rejection> {
        fit::check_labels_and_taints(self.shape, &self.ledger.node(node).object)?;
        let allocation = self.allocate(node, choice).map_err(|rejection| match rejection {
            Rejection::Quota(_) => self.rejection_in_full(node).unwrap_or(rejection),
            _ => rejection,
        })?;
        self.inter_pod.check(node)?;
        Ok(allocation)
    }

    /// The allocator stops at the first card that the quota cannot pay for. A message must give what
    /// all the pod's cards would cost, or say that they are not there anyway.
    fn rejection_in_full(&self, id: NodeId) -> Option<Rejection> {
        let node = self.ledger.node(id);
        match numa::fit(&self.ledger.catalog, self.shape, node, &node.requested, None, None) {
            Ok(fit) => self.check_quota(node, &fit.cards).err(),
            Err(rejection) => Some(rejection),
        }
    }

    fn check_quota(&self, node: &NodeState, cards: &fit::Fit) -> Result<(), Rejection> {
        let taken = (&charges_for(cards)[..], &[][..]);
        self.allowance.check_placement(self.shape, &node.object, taken).map_err(Rejection::Quota)
    }

    /// The devices for the pod's claims, given its cards.
    fn allocate_claims(
        &self,
        node: &NodeState,
        cards: &fit::Fit,
        (choice, closed): (Choice<'_>, &[Name]),
    ) -> Result<Vec<Arc<ClaimAllocation>>, Rejection> {
        let affordable = |devices: &[UsedDevice<'_>]| {
            self.allowance.check_placement(self.shape, &node.object, (&charges_for(cards), devices))
        };
        let is_open = |claim, alternative: &Alternative, device: &Device| {
            choice.allows_device(claim, alternative, device) && !closed.contains(&device.name)
        };
        let affordable = self.allowance.depends_on_cards().then_some(&affordable as Affordable<'_>);
        self.claims.check(node, Some(&is_open), affordable)
    }

    /// Whether pod affinity, anti-affinity and spread allow the pod on `node`.
    pub fn meets_pod_rules(&self, node: NodeId) -> bool {
        self.inter_pod.check(node).is_ok()
    }

    /// The rejections of all nodes, each with its number of nodes. `None` if the pod fits on one.
    pub(super) fn diagnose(&self, within: Option<&[NodeId]>) -> Option<Cause> {
        let mut rejections: Vec<(Rejection, u32)> = Vec::new();
        for node in nodes_within(self.ledger, within) {
            let rejection = self.check(node, Choice::Any).err()?;
            let same = rejections.iter_mut().position(|(known, _)| known.absorb(&rejection));
            match same.or_else(|| similar_if_full(&rejections, &rejection)) {
                Some(at) => rejections[at].1 += 1,
                None => rejections.push((rejection, 1)),
            }
        }
        rejections.sort_by_key(|(rejection, nodes)| Reverse((rejection.nearness(), *nodes)));
        Some(Cause::NoNode(rejections))
    }

    /// Chooses the cards, the CPUs, the claims' devices and the volumes on one node.
    pub(super) fn allocate(&self, id: NodeId, choice: Choice<'_>) -> Result<Allocation, Rejection> {
        let Some(rules) = &self.card_rules else { return self.allocate_open(id, (choice, &[])) };
        self.allocate_open(id, (choice, &rules.closed(id, Strength::Required)))
            .or_else(|_| self.allocate_open(id, (choice, &[])).and(Err(rules.rejection())))
    }

    /// Beside the choice are the names of cards and devices that are closed to the pod.
    fn allocate_open(
        &self,
        id: NodeId,
        choice: (Choice<'_>, &[Name]),
    ) -> Result<Allocation, Rejection> {
        self.allocate_among(id, choice, None).or_else(|rejection| {
            // The allocator does not go back on a card. On a node with cards of several sizes, the first
            // may have used up the quota that the cheaper ones would have left.
            let inventories = self
                .ledger
                .node(id)
                .object
                .inventories
                .iter()
                .filter(|_| matches!(rejection, Rejection::Quota(_)));
            let sizes =
                BTreeSet::from_iter(inventories.flat_map(|own| &own.cards).map(|card| card.memory));
            let larger = sizes.iter().skip(1).map(|size| *size..=u32::MAX);
            let mut ranges = larger.chain(sizes.iter().rev().skip(1).map(|size| 0..=*size));
            ranges
                .find_map(|sizes| self.allocate_among(id, choice, Some(sizes)).ok())
                .ok_or(rejection)
        })
    }

    /// `sizes` are the MiB that its cards may have.
    fn allocate_among(
        &self,
        id: NodeId,
        (choice, closed): (Choice<'_>, &[Name]),
        sizes: Option<RangeInclusive<u32>>,
    ) -> Result<Allocation, Rejection> {
        let node = self.ledger.node(id);
        let mut vetoed = None;
        let mut affordable = |charges: &[Charge]| {
            let verdict = self.allowance.check_placement(self.shape, &node.object, (charges, &[]));
            verdict.map_err(|why| vetoed = Some(why)).is_ok()
        };
        let veto = self.allowance.depends_on_cards().then_some(&mut affordable as fit::Veto<'_>);
        let is_open = |card: &Card| {
            choice.allows_card(card)
                && !closed.contains(&card.id)
                && sizes.as_ref().is_none_or(|own| own.contains(&card.memory))
        };
        let is_limited = sizes.is_some()
            || !closed.is_empty()
            || matches!(choice, Choice::Except(_) | Choice::Exactly(_));
        let open = is_limited.then_some(&is_open as &dyn Fn(&Card) -> bool);
        let requested = self.claims.requested_on(node);
        let fit = numa::fit(&self.ledger.catalog, self.shape, node, &requested, open, veto);
        let fit = fit.map_err(|rejection| match (&rejection, vetoed) {
            (Rejection::Device(_, DeviceRejection::Cards(rejections)), Some(over))
                if rejections.failed(CardCheck::Quota) > 0 =>
            {
                Rejection::Quota(over)
            }
            _ => rejection,
        })?;
        // The allocator is not asked for cards that the node only counts.
        if fit.cards.len() < self.shape.devices.len() {
            self.check_quota(node, &fit.cards)?;
        }
        let claims = self.allocate_claims(node, &fit.cards, (choice, closed))?;
        let volumes = self.volumes.check(id, &|volume| choice.allows_volume(volume))?;
        let grants = fit::grants(&fit.cards, &node.object);
        Ok(Allocation { node: id, grants, cpus: fit.cpus, volumes, claims })
    }
}

fn charges_for(cards: &fit::Fit) -> Charges {
    cards.iter().flat_map(|(position, takes)| charges(*position, takes, false)).collect()
}

/// Once the list is full, a new rejection is counted with an earlier one of its sort.
fn similar_if_full(rejections: &[(Rejection, u32)], new: &Rejection) -> Option<usize> {
    let same_sort = |(known, _): &(Rejection, u32)| {
        std::mem::discriminant(known) == std::mem::discriminant(new)
            && known.nearness() == new.nearness()
    };
    rejections.iter().position(same_sort).filter(|_| rejections.len() >= MOST_REJECTIONS)
}
