//! A plan in the making: the members placed so far and their victims, in a trial of the ledger.

use super::domains::Scope;
use super::{Plan, Request};
use crate::holder::{Allocation, NodeId};
use crate::ledger::{Ledger, Mark, Trial};
use crate::preemption::Victim;
use crate::quota::QuotaCheck;
use crate::search::{NoFit, Query, Search};

pub(super) struct Draft<'a> {
    pub trial: Trial<'a>,
    pub search: &'a mut Search,
    pub request: &'a Request,
    pub quota: QuotaCheck,
    /// Members by their index in the request, in the order in which they were placed.
    pub placed: Vec<usize>,
    pub victims: Vec<Victim>,
    /// The nodes that each member must keep to, once its domain has been chosen for good.
    pub chosen_scopes: Option<Vec<Scope>>,
    /// The work done so far. One step is about one search for one member.
    pub steps: usize,
}

/// A state of a draft to which it can go back, provided that it has only grown since.
#[derive(Clone, Copy)]
pub(super) struct Checkpoint {
    mark: Mark,
    placed: usize,
    victims: usize,
}

impl<'a> Draft<'a> {
    /// Starts with nobody placed, and with the members' own reserved capacity free for them to use.
    pub fn new(
        ledger: &'a mut Ledger,
        search: &'a mut Search,
        request: &'a Request,
        quota: QuotaCheck,
    ) -> Self {
        let mut trial = ledger.trial();
        for reserved in request.members.iter().filter_map(|member| member.reserved) {
            trial.release(reserved.holder);
        }
        let (placed, victims, chosen_scopes) = Default::default();
        Self { trial, search, request, quota, placed, victims, chosen_scopes, steps: 0 }
    }

    pub fn query<'q>(&self, member: usize, within: Option<&'q [NodeId]>) -> Query<'q>
    where
        'a: 'q,
    {
        Query { class: self.request.members[member].class(), quota: self.quota, within }
    }

    /// The member's best place `within` some nodes, or on `first_choice` if it fits any of those.
    pub fn best(
        &mut self,
        member: usize,
        first_choice: &[NodeId],
        within: Option<&[NodeId]>,
    ) -> Result<Allocation, NoFit> {
        self.steps += 1 + (first_choice.len() + within.map_or(0, <[_]>::len)) / 64;
        let is_allowed =
            |node: &&NodeId| within.is_none_or(|nodes| nodes.binary_search(node).is_ok());
        let first_choice: Vec<NodeId> = first_choice.iter().filter(is_allowed).copied().collect();
        if !first_choice.is_empty()
            && let Ok(allocation) =
                self.search.best(&self.trial, self.query(member, Some(&first_choice)))
        {
            return Ok(allocation);
        }
        self.search.best(&self.trial, self.query(member, within))
    }

    pub fn place(&mut self, member: usize, allocation: Allocation) {
        let pod = &self.request.members[member];
        self.trial.hold(pod.id, pod.holder.clone().at(allocation));
        self.placed.push(member);
    }

    pub fn node_of(&self, member: usize) -> Option<NodeId> {
        Some(self.trial.holder(self.request.members[member].id)?.node)
    }

    pub fn is_complete(&self) -> bool {
        self.request.is_met_by(self.placed.iter().copied())
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            mark: self.trial.mark(),
            placed: self.placed.len(),
            victims: self.victims.len(),
        }
    }

    pub fn roll_back(&mut self, to: Checkpoint) {
        self.trial.rewind(to.mark);
        self.placed.truncate(to.placed);
        self.victims.truncate(to.victims);
    }

    /// Takes the members for which `is_removed` holds out of the draft, and runs `place_again` with
    /// them and their former nodes. If that fails, the members are back where they were and every
    /// change that it made to the trial is undone.
    pub fn try_again(
        &mut self,
        is_removed: impl Fn(&Self, usize) -> bool,
        place_again: impl FnOnce(&mut Self, &[(usize, NodeId)]) -> bool,
    ) -> bool {
        let (mark, before) = (self.trial.mark(), self.placed.clone());
        let (removed, stay): (Vec<_>, Vec<_>) =
            before.iter().partition(|member| is_removed(self, **member));
        let removed: Vec<_> = removed
            .into_iter()
            .filter_map(|member| Some((member, self.node_of(member)?)))
            .collect();
        removed.iter().for_each(|(member, _)| self.trial.release(self.request.members[*member].id));
        self.placed = stay;
        let succeeded = place_again(self, &removed);
        if !succeeded {
            self.trial.rewind(mark);
            self.placed = before;
        }
        succeeded
    }

    pub fn to_plan(&self) -> Plan {
        let placement = |member: &usize| {
            Some((*member, self.trial.holder(self.request.members[*member].id)?.allocation()))
        };
        let placements = self.placed.iter().filter_map(placement).collect();
        Plan { placements, victims: self.victims.clone(), ..Plan::default() }
    }
}
