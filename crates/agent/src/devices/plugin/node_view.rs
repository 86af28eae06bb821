//! Which container the kubelet is asking for, and whether it may have what its record says.
//!
//! `Allocate` names no pod. But the kubelet admits one pod at a time and its containers in order,
//! it lists a pod from the moment that it takes it up, and it records each container that has been
//! served. So exactly one listed pod has a container that is not on record.

use std::collections::BTreeSet;

use jiff::Timestamp;
use stowage_api::objects::{Container, Pod};
use stowage_api::quantity::Quantity;
use stowage_api::{Context, Translator};
use stowage_core::Event;
use stowage_core::device::{CardUse, Grant, KindId, Role, Take, peak};
use stowage_core::model::{ObjectKey, PodState};

use super::kubelet::AllocatedContainers;
use crate::Pods;
use crate::devices::card::Card;
use crate::devices::container_edits::CardShare;

/// The node during one call of `Allocate`. All of it was read after the call began.
pub(super) struct NodeView<'a> {
    pub translator: &'a Translator,
    pub kind: KindId,
    pub pods: Pods,
    /// The pods that the kubelet lists.
    pub listed: BTreeSet<ObjectKey>,
    pub allocated: AllocatedContainers,
}

/// The container that is being admitted.
pub(super) struct StartingContainer<'a> {
    pub pod: &'a Pod,
    /// The container's position in its pod, counting init containers first.
    position: usize,
    pub container: &'a Container,
}

/// What a pod's record gives it.
#[derive(Default)]
struct RecordedGrants {
    grants: Vec<Grant>,
    is_initialised: bool,
}

impl NodeView<'_> {
    fn resource(&self) -> &str {
        &self.translator.profiles()[self.kind.0].resources.count
    }

    /// How many devices the kubelet asks for.
    fn count(&self, container: &Container) -> usize {
        let count = container.stated(self.resource()).and_then(|text| Quantity::parse(text).ok());
        count.and_then(|count| count.units().try_into().ok()).unwrap_or(0)
    }

    fn is_allocated(&self, pod: &Pod, container: &Container) -> bool {
        self.allocated.contains(&(pod.metadata.uid.0.clone(), container.name.0.clone()))
    }

    /// The one container that a call for `count` devices can be for.
    pub fn starting_container(&self, count: usize) -> Result<StartingContainer<'_>, String> {
        let is_arriving =
            |pod: &&Pod| !pod.is_admitted() && self.listed.contains(&pod.metadata.key());
        let candidates =
            self.pods.values().map(|pod| &**pod).filter(is_arriving).filter_map(|pod| {
                let is_next = |own: &Container| self.count(own) > 0 && !self.is_allocated(pod, own);
                let (position, container) =
                    pod.all_containers().enumerate().find(|it| is_next(it.1))?;
                (self.count(container) == count).then_some(StartingContainer {
                    pod,
                    position,
                    container,
                })
            });
        let mut candidates: Vec<StartingContainer> = candidates.collect();
        if candidates.len() > 1 {
            return Err(format!("it could be any of {} pods", candidates.len()));
        }
        candidates
            .pop()
            .ok_or_else(|| format!("no new pod here asks for {count} {}", self.resource()))
    }

    /// The container's slices, unless they would overcommit a card.
    pub fn shares(
        &self,
        starting: &StartingContainer,
        cards: &[Card],
    ) -> Result<Vec<CardShare>, String> {
        let recorded = self.recorded(starting.pod);
        let own = recorded.grants.iter().filter(|grant| grant.container == starting.position);
        let share = |grant: &Grant| {
            let card = position(cards, grant).map(|position| &cards[position]);
            let card = card.ok_or_else(|| format!("the node has no card {}", grant.card))?;
            match &card.detected.fault {
                Some(fault) => Err(format!("card {} is out of service: {fault}", grant.card)),
                None => Ok(CardShare { card: card.clone(), slice: grant.slice }),
            }
        };
        let shares: Vec<CardShare> = own.map(share).collect::<Result<_, _>>()?;
        if shares.len() != self.count(starting.container) {
            return Err("it has no usable record of its cards: Stowage must place it".to_owned());
        }
        let used = self.card_use_with(starting.pod, cards)?;
        let checks = self.translator.profiles()[self.kind.0].kind().checks;
        for (card, used) in cards.iter().zip(used) {
            // Pods that were placed under HAMi's plugin count the driver's own memory as the card's.
            let memory = card.memory.saturating_add(card.detected.reserved_memory);
            let excess = [
                (true, used.slots, card.slots, "containers"),
                (checks.memory, used.memory, memory, "MiB"),
                (checks.cores, used.cores, card.cores, "cores"),
            ];
            let excess =
                excess.into_iter().find(|&(counts, used, has, _)| counts && used > has.into());
            if let Some((_, used, has, unit)) = excess
                && shares.iter().any(|share| share.card.detected.id == card.detected.id)
            {
                let id = &card.detected.id;
                return Err(format!("card {id} would be overcommitted: {used} of {has} {unit}"));
            }
        }
        Ok(shares)
    }

    /// What is taken of each card by the pods that have been served, and by `new_pod`.
    fn card_use_with(&self, new_pod: &Pod, cards: &[Card]) -> Result<Vec<CardUse>, String> {
        let holds_cards = |pod: &Pod| {
            let mut asking = pod.all_containers().filter(|container| self.count(container) > 0);
            !pod.is_terminal() && asking.any(|own| pod.is_admitted() || self.is_allocated(pod, own))
        };
        let mut used = vec![CardUse::default(); cards.len()];
        for pod in self.pods.values() {
            if pod.metadata.uid != new_pod.metadata.uid && !holds_cards(pod) {
                continue;
            }
            let RecordedGrants { grants, is_initialised } = self.recorded(pod);
            if grants.is_empty() {
                let namespace = &pod.metadata.namespace;
                return Err(format!(
                    "a pod of namespace {namespace} has cards, and no record of which"
                ));
            }
            let take = |grant: &Grant| {
                let init = pod.spec.init_containers.get(grant.container);
                let ends = init.is_some_and(|container| !container.is_sidecar());
                let role = if ends { Role::Init } else { Role::Lasting };
                let (container, slice) = (grant.container, grant.slice);
                Some(Take { container, role, card: position(cards, grant)?, slice })
            };
            let takes: Vec<Take> = grants.iter().filter_map(take).collect();
            for (card, most) in peak(&takes, is_initialised) {
                used[card] = used[card].plus(most);
            }
        }
        Ok(used)
    }

    /// Reads the record as the scheduler does.
    fn recorded(&self, pod: &Pod) -> RecordedGrants {
        let context = Context { ours: false, epoch: Timestamp::UNIX_EPOCH, offline: false };
        let Event::Pod(pod) = self.translator.pod(pod, context) else {
            return RecordedGrants::default();
        };
        let PodState::Bound(mut bound) = pod.state else { return RecordedGrants::default() };
        bound.grants.retain(|grant| grant.kind == self.kind);
        RecordedGrants { grants: bound.grants, is_initialised: bound.initialised }
    }
}

fn position(cards: &[Card], grant: &Grant) -> Option<usize> {
    let by_id = cards.iter().position(|card| *card.detected.id == *grant.card);
    by_id.or_else(|| cards.iter().position(|card| Some(card.detected.index) == grant.index))
}

#[cfg(test)]
mod tests;
