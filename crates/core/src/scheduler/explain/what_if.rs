//! Asks the planner about a waiting pod after some change to the pod or to the cluster. The changes
//! to the cluster are made in a trial, and those to the pod in a copy of its request.

use crate::gangs::Gangs;
use crate::holder::{Holder, HolderId, NodeId, PodId};
use crate::ledger::{Ledger, Trial};
use crate::model::{InterPod, Moment, Name, ObjectKey, Shape};
use crate::plan::{self, Group, Request};
use crate::quota::{Accounts, QuotaCheck};
use crate::reason::{Cause, Reason};
use crate::scheduler::pods::Classes;
use crate::scheduler::state::State;
use crate::scheduler::{report, requests};
use crate::search::{Rankings, Search};
use crate::snapshot::explanation::{Change, Remedy};

/// How much one explanation may try, in units of about one node evaluated. Once that is spent every
/// question is answered with no, so advice gets rarer and less exact, but stays true.
const EFFORT: usize = 600_000;
const EFFORT_PER_POD: usize = 8;

/// The nodes that a plan uses.
pub(super) type Places = Vec<NodeId>;

pub(super) struct WhatIf<'a> {
    trial: Trial<'a>,
    search: &'a mut Search,
    classes: &'a mut Classes,
    gangs: &'a Gangs,
    pod: PodId,
    /// For the pod alone, or for all waiting members of a gang that must start together.
    request: Request,
    /// Holders that are assumed to be gone.
    removed: Vec<(HolderId, Holder)>,
    /// For shapes that no pod has, which must not push out the rankings of real ones.
    spare_rankings: Rankings,
    effort: usize,
}

impl<'a> WhatIf<'a> {
    /// Assumes nothing yet. Fails if the pod's gang cannot be tried.
    pub fn about(
        state: &'a mut State,
        search: &'a mut Search,
        pod: PodId,
        now: Moment,
    ) -> Result<Self, Cause> {
        let gang_entry =
            state.entry_of(pod).filter(|_| state.pods[pod].class.attributes.gang.is_some());
        let gang = gang_entry.map(|entry| requests::for_entry(state, entry, now)).transpose()?;
        let request = gang
            .filter(|gang| gang.minimum() > 0)
            .unwrap_or_else(|| requests::for_pod(state, pod, now));
        let State { ledger, classes, gangs, .. } = state;
        let (removed, spare_rankings) = Default::default();
        Ok(Self {
            trial: ledger.trial(),
            search,
            classes,
            gangs,
            pod,
            request,
            removed,
            spare_rankings,
            effort: EFFORT,
        })
    }

    pub fn ledger(&self) -> &Ledger {
        &self.trial
    }

    /// A caller that moves a cap must move it back.
    pub fn accounts(&mut self) -> &mut Accounts {
        &mut self.trial.ledger().accounts
    }

    /// The pod's gang, if several of its members must start together.
    pub fn gang(&self) -> Option<&ObjectKey> {
        self.request.gangs().next().filter(|_| self.request.minimum() > 0)
    }

    pub fn own_shape(&self) -> &Shape {
        let own = self.request.members.iter().position(|member| member.pod() == self.pod);
        &self.request.members[own.unwrap_or(0)].class().shape
    }

    pub fn shapes(&self) -> impl Iterator<Item = &Shape> + Clone {
        self.request.members.iter().map(|member| &*member.class().shape)
    }

    /// A node that the pod or its gang would get, or why there is none.
    pub fn result(&mut self) -> Result<Name, Box<Reason>> {
        if let Some(node) = self.place().and_then(|places| places.first().copied()) {
            return Ok(self.trial.node(node).object.name.clone());
        }
        let reason = report::diagnose(self.trial.ledger(), self.search, &self.request);
        Err(Box::new(reason.unwrap_or(Cause::NoNode(Vec::new()).into())))
    }

    /// Where the pod or its gang would go, the pod's own node first.
    pub fn place(&mut self) -> Option<Places> {
        self.spend(self.request.members.len() * EFFORT_PER_POD + self.trial.node_id_limit() / 64)?;
        let mut plan =
            plan::place(self.trial.ledger(), self.search, &self.request, QuotaCheck::Max).ok()?;
        plan.placements.sort_by_key(|(member, _)| self.request.members[*member].pod() != self.pod);
        Some(plan.placements.iter().map(|(_, allocation)| allocation.node).collect())
    }

    /// The same if each of the pods were edited. An edit fails if it cannot be made.
    pub fn place_edited(
        &mut self,
        edit: impl Fn(&mut Shape, &mut InterPod) -> Option<()>,
    ) -> Option<Places> {
        let mut members = self.request.members.clone();
        for member in &mut members {
            let class = member.class();
            let (mut shape, mut inter_pod) = ((*class.shape).clone(), (*class.inter_pod).clone());
            edit(&mut shape, &mut inter_pod)?;
            member.holder.class = self.classes.edited(class, shape, inter_pod);
        }
        if members.iter().zip(&self.request.members).all(|(new, old)| new.class() == old.class()) {
            return None;
        }
        self.spend(members.len() * EFFORT_PER_POD + self.trial.node_id_limit())?;
        let mut edited = Request::new(self.request.groups.clone(), members);
        self.swap_request(&mut edited);
        let places = self.place();
        self.swap_request(&mut edited);
        places
    }

    /// The gang's minimum if it needed `spared` fewer members, and where it would go then. Fails
    /// for linked gangs, which have a minimum each.
    pub fn place_with_fewer_members(
        &mut self,
        gang: &ObjectKey,
        spared: u32,
    ) -> Option<(u32, Places)> {
        let [Group { minimum: needed, .. }] = self.request.groups[..] else { return None };
        let minimum = (self.gangs.minimum_of(gang) as u32).checked_sub(spared)?;
        self.request.groups[0].minimum = needed.checked_sub(spared as usize)?;
        let places = self.place();
        self.request.groups[0].minimum = needed;
        Some((minimum, places?))
    }

    /// Assumes that the holder is gone, until it is put back.
    pub fn remove(&mut self, id: HolderId) {
        self.effort = self.effort.saturating_sub(EFFORT_PER_POD);
        self.removed.extend(self.trial.holder(id).map(|holder| (id, holder.clone())));
        self.trial.release(id);
    }

    pub fn put_back(&mut self, id: HolderId) {
        if let Some(at) = self.removed.iter().rposition(|(removed, _)| *removed == id) {
            self.trial.hold(id, self.removed.swap_remove(at).1);
        }
    }

    pub fn is_spent(&self) -> bool {
        self.effort == 0
    }

    pub fn remedy(&self, change: Change, mut places: Places) -> Remedy {
        places.sort_unstable();
        places.dedup();
        let name = |node| self.trial.node(node).object.name.clone();
        Remedy { change, nodes: places.into_iter().map(name).collect() }
    }

    /// The quotas count what waiting pods want, so they must see the other request's pods too.
    fn swap_request(&mut self, other: &mut Request) {
        self.search.swap_rankings(&mut self.spare_rankings);
        std::mem::swap(&mut self.request, other);
        let accounts = &mut self.trial.ledger().accounts;
        self.request.members.iter().for_each(|member| accounts.count_waiting(member.class(), 1));
        other.members.iter().for_each(|member| accounts.count_waiting(member.class(), -1));
    }

    fn spend(&mut self, effort: usize) -> Option<()> {
        let has_any = !self.is_spent();
        self.effort = self.effort.saturating_sub(effort);
        has_any.then_some(())
    }
}
