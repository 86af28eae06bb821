//! Who holds what, in exact integers.
//!
//! Every holder goes in and out through [`Ledger::replace`], so the sums for nodes, quotas, volumes
//! and pod labels cannot disagree with each other.

mod claims;
mod images;
mod journal;
mod label_index;
mod node;
mod pools;
mod requested;
mod services;
mod storage;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use slotmap::SlotMap;

pub(crate) use journal::{Journal, Revision};
pub(crate) use label_index::{PodCount, PodLabelIndex, SimilarPods};
pub(crate) use node::NodeState;
pub(crate) use requested::Requested;
pub(crate) use storage::{Storage, put};
pub(crate) use trial::{Mark, Trial};

use self::claims::Claims;
use self::images::Images;
use self::pools::Pools;
use self::services::Services;
use crate::cpu::Layout;
use crate::device::{Card, Catalog};
use crate::dra::{PoolView, UsedDevice};
use crate::holder::{Holder, HolderId, HolderState, NodeId, QuotaUsage};
use crate::model::{
    ClaimAllocation, DeviceTaintRule, HeldClaim, InterPod, Name, Node, ObjectKey, ResourceSlice,
    Switch,
};
use crate::networks::{Level, Networks};
use crate::primitives::tally;
use crate::quota::Accounts;

const MOST_KNOWN_MODELS: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    pub catalog: Catalog,
    pub journal: Journal,
    pub label_index: PodLabelIndex,
    pub services: Services,
    pub images: Images,
    pub storage: Storage,
    pub claims: Claims,
    pub pools: Pools,
    pub accounts: Accounts,
    pub networks: Networks,
    /// When a node last came, went or changed its labels.
    pub labels_changed: Revision,
    nodes: Vec<NodeState>,
    by_name: HashMap<Name, NodeId>,
    /// By the name of their node, which need not exist.
    layouts: HashMap<Name, Arc<Layout>>,
    free_node_ids: Vec<NodeId>,
    /// An id holds nothing until it is given a holder, and again after that is removed.
    holders: SlotMap<HolderId, Option<Holder>>,
    /// How many holders have each priority, not counting terminating pods.
    priorities: BTreeMap<i32, i32>,
    /// How many holders on each node stand for a waiting pod.
    reserved: BTreeMap<NodeId, i32>,
    /// Each gang's active members.
    gangs: HashMap<ObjectKey, BTreeSet<HolderId>>,
}

impl Ledger {
    pub fn new(catalog: Catalog) -> Self {
        Self { catalog, ..Self::default() }
    }

    pub fn node(&self, id: NodeId) -> &NodeState {
        &self.nodes[id.index()]
    }

    /// One more than the highest node id.
    pub fn node_id_limit(&self) -> usize {
        self.nodes.len()
    }

    /// The nodes that exist.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &NodeState)> + Clone {
        (0..).map(NodeId).zip(&self.nodes).filter(|(_, node)| node.exists)
    }

    /// The state behind every node id. That of a node which does not exist has no capacity.
    pub fn all_node_states(&self) -> &[NodeState] {
        &self.nodes
    }

    pub fn find_node(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    pub fn holder(&self, id: HolderId) -> Option<&Holder> {
        self.holders.get(id)?.as_ref()
    }

    pub fn holders(&self) -> impl Iterator<Item = (HolderId, &Holder)> {
        self.holders.iter().filter_map(|(id, holder)| Some((id, holder.as_ref()?)))
    }

    pub fn holders_on(&self, node: NodeId) -> impl Iterator<Item = (HolderId, &Holder)> + Clone {
        self.node(node).holders.iter().filter_map(|id| Some((*id, self.holder(*id)?)))
    }

    /// What the pods on a node request, without the capacity that is only reserved there.
    pub fn requested_by_pods(&self, node: NodeId) -> Requested {
        let mut requested = Requested::empty(&self.node(node).object);
        for (_, holder) in self.holders_on(node) {
            if holder.state() != HolderState::Reserved {
                requested.add(holder);
            }
        }
        let is_reserved =
            |id| self.holder(id).is_some_and(|own| own.state() == HolderState::Reserved);
        requested.pools = self.pools_without(node, is_reserved);
        requested
    }

    /// The node's pools as they would be if those of its holders were gone for which `is_gone` holds.
    pub fn pools_without(&self, node: NodeId, is_gone: impl Fn(HolderId) -> bool) -> Vec<PoolView> {
        let mut pools = self.node(node).requested.pools.clone();
        for (id, holder) in self.holders_on(node) {
            let is_freed = |claim: &&HeldClaim| {
                self.claims.payer(claim) == Some(id) && self.claims.is_freed_by(claim, &is_gone)
            };
            for result in
                holder.claims.iter().filter(is_freed).flat_map(|own| &own.allocation.results)
            {
                pools
                    .iter_mut()
                    .filter(|view| view.pool.node.is_some())
                    .for_each(|view| view.count(result, -1));
            }
        }
        pools
    }

    pub fn lowest_priority(&self) -> Option<i32> {
        self.priorities.keys().next().copied()
    }

    pub fn active_members(&self, gang: &ObjectKey) -> &BTreeSet<HolderId> {
        static NOBODY: BTreeSet<HolderId> = BTreeSet::new();
        self.gangs.get(gang).unwrap_or(&NOBODY)
    }

    /// The name of the node's domain. `None` if it is in none.
    pub fn domain_of(&self, node: NodeId, level: &Level) -> Option<Name> {
        self.networks.domain_of(&self.node(node).object, level)
    }

    /// The nodes on which capacity is set aside for waiting pods, in order of id.
    pub fn nodes_with_reservations(&self) -> impl Iterator<Item = NodeId> {
        self.reserved.keys().copied()
    }

    /// The id of the node called `name`. A pod may name its node before the node is seen.
    pub fn node_id_for(&mut self, name: &Name) -> NodeId {
        if let Some(known) = self.find_node(name) {
            return known;
        }
        let id = self.free_node_ids.pop().unwrap_or_else(|| {
            self.nodes.push(NodeState::default());
            NodeId(self.nodes.len() as u32 - 1)
        });
        self.by_name.insert(name.clone(), id);
        self.update_node(id, Node { name: name.clone(), ..Node::default() }, false);
        id
    }

    /// Returns whether anything changed.
    pub fn set_node(&mut self, node: Node) -> bool {
        let id = self.node_id_for(&node.name);
        let changed = !self.node(id).exists || *self.node(id).object != node;
        if changed {
            self.learn_models(&node);
            self.update_node(id, node, true);
        }
        changed
    }

    /// A new model can change what a pod's filter means on every other node.
    fn learn_models(&mut self, node: &Node) {
        let mut is_new = false;
        for inventory in &node.inventories {
            for card in &inventory.cards {
                let known = &self.catalog[inventory.kind].known_models;
                if known.len() < MOST_KNOWN_MODELS && !known.contains(&card.model) {
                    Arc::make_mut(&mut self.catalog.0)[inventory.kind.0]
                        .known_models
                        .push(card.model.clone());
                    is_new = true;
                }
            }
        }
        if is_new {
            for (id, node) in (0..).map(NodeId).zip(&mut self.nodes) {
                node.updated = self.journal.touch(id);
            }
        }
    }

    /// Returns whether anything changed.
    pub fn set_layout(&mut self, name: Name, layout: Option<Arc<Layout>>) -> bool {
        let id = self.find_node(&name);
        let changed = put(&mut self.layouts, name, layout);
        if let Some(id) = id.filter(|_| changed) {
            let node = self.node(id);
            self.update_node(id, Node::clone(&node.object), node.exists);
        }
        changed
    }

    /// Returns whether anything changed.
    pub fn set_switch(&mut self, name: Name, switch: Option<Switch>) -> bool {
        let nodes = self.nodes.iter().filter(|node| node.exists).map(|node| &*node.object);
        self.networks.set_switch(name, switch, nodes)
    }

    /// Returns whether anything changed.
    pub fn set_slice(&mut self, name: Name, slice: Option<ResourceSlice>) -> bool {
        let changed = self.pools.set_slice(name, slice);
        self.update_nodes_that_reach(&changed)
    }

    /// Returns whether anything changed.
    pub fn set_taint_rule(&mut self, id: Name, rule: Option<DeviceTaintRule>) -> bool {
        let changed = self.pools.set_rule(id, rule);
        self.update_nodes_that_reach(&changed)
    }

    fn update_nodes_that_reach(&mut self, pools: &pools::Changed) -> bool {
        let mut ids = BTreeSet::new();
        for pool in pools {
            match &pool.node {
                Some(name) => ids.extend(self.find_node(name)),
                None => ids.extend(
                    self.nodes().filter(|(_, own)| pool.reaches(&own.object)).map(|own| own.0),
                ),
            }
        }
        for id in ids {
            let node = self.node(id);
            self.update_node(id, Node::clone(&node.object), node.exists);
        }
        !pools.is_empty()
    }

    /// Has an allocation count as taken whether or not any pod holds it, in place of the one that did
    /// so for this claim before. Returns that one, if it was another.
    pub fn pin_claim(
        &mut self,
        id: &Name,
        allocation: Option<Arc<ClaimAllocation>>,
    ) -> Option<Arc<ClaimAllocation>> {
        let before = self.claims.pinned(id);
        if before
            .as_ref()
            .zip(allocation.as_ref())
            .is_some_and(|(old, new)| old.takes_the_same_as(new))
        {
            return None;
        }
        for (allocation, change) in [(&before, -1), (&allocation, 1)] {
            allocation.iter().for_each(|own| self.count_claim((id, own), None, change));
        }
        before
    }

    /// The node's pods stay in the ledger: they count against their quotas, and it may come back.
    pub fn remove_node(&mut self, name: &Name) {
        if let Some(id) = self.find_node(name) {
            self.update_node(id, Node { name: name.clone(), ..Node::default() }, false);
            self.forget_node_if_unused(id);
        }
    }

    /// Frees the id of a node that is gone and has no holders left.
    pub fn forget_node_if_unused(&mut self, id: NodeId) {
        let node = &self.nodes[id.index()];
        if !node.exists && node.holders.is_empty() && self.find_node(&node.object.name) == Some(id)
        {
            self.by_name.remove(&node.object.name);
            self.free_node_ids.push(id);
        }
    }

    /// The holders are charged afresh, because the node's cards may have changed.
    fn update_node(&mut self, id: NodeId, object: Node, exists: bool) {
        let ids = self.node(id).holders.clone();
        let mut holders: Vec<_> = ids.into_iter().map(|id| (id, self.replace(id, None))).collect();
        let node = &mut self.nodes[id.index()];
        node.updated = self.journal.touch(id);
        if node.exists != exists || node.object.labels != object.labels {
            self.labels_changed = node.updated;
            self.networks.set_node(&object, exists);
        }
        node.layout = self.layouts.get(&object.name).cloned();
        let pods = holders.iter_mut().filter_map(|(_, holder)| holder.as_mut());
        doubt_records(pods, (&node.object, &object));
        self.images.replace(id, &node.object, &object);
        node.reset(object, exists, &self.catalog);
        node.requested.pools = self.pools.reached_by(&node.object);
        self.accounts.note_node(&node.object, node.only_counted.iter().map(|(kind, _)| *kind));
        for (id, holder) in holders {
            self.replace(id, holder);
        }
    }

    /// Must be called for a pod before it is searched for or entered.
    pub fn index_selectors_of(&mut self, pod: &InterPod) {
        self.label_index.add_selectors_of(pod, self.holders.values().flatten());
    }

    /// An id that holds nothing yet. It stays valid until [`Self::retire`].
    pub fn new_holder_id(&mut self) -> HolderId {
        self.holders.insert(None)
    }

    /// Removes a holder for good, and returns it.
    pub fn retire(&mut self, id: HolderId) -> Option<Holder> {
        let holder = self.replace(id, None);
        self.holders.remove(id);
        holder.inspect(|holder| self.forget_node_if_unused(holder.node))
    }

    /// Stores `holder` under `id`, and returns what was there before.
    pub fn replace(&mut self, id: HolderId, holder: Option<Holder>) -> Option<Holder> {
        let before = self.holders.get_mut(id)?.take();
        if let Some(before) = &before {
            let node = &mut self.nodes[before.node.index()];
            requested::remove_sorted(&mut node.holders, &id);
            let others = node.holders.iter().filter_map(|other| self.holders[*other].as_ref());
            node.requested.remove(before, others);
            self.count(id, before, -1);
            self.count_claims(id, before, -1);
        }
        if let Some(mut holder) = holder {
            holder.charge_to(&self.node(holder.node).object, &self.catalog);
            self.count_claims(id, &holder, 1);
            holder.charged.quota = self.quota_usage(id, &holder);
            let node = &mut self.nodes[holder.node.index()];
            requested::insert_sorted(&mut node.holders, id);
            node.requested.add(&holder);
            self.count(id, &holder, 1);
            self.holders[id] = Some(holder);
        }
        before
    }

    /// Changes a holder in place, if there is one.
    pub fn edit(&mut self, id: HolderId, edit: impl FnOnce(&mut Holder)) {
        if let Some(mut holder) = self.replace(id, None) {
            edit(&mut holder);
            self.replace(id, Some(holder));
        }
    }

    fn count(&mut self, id: HolderId, holder: &Holder, change: i32) {
        self.journal.touch(holder.node);
        self.label_index.count(holder, change);
        self.services.count(id, holder, change);
        self.storage.count(holder, change);
        self.accounts.count(holder, change.into());
        let attributes = &holder.class.attributes;
        if holder.state() != HolderState::Terminating {
            tally(&mut self.priorities, attributes.priority, change);
        }
        if holder.state() == HolderState::Reserved {
            tally(&mut self.reserved, holder.node, change);
        }
        if let Some(gang) =
            attributes.gang.as_ref().filter(|_| holder.state() == HolderState::Active)
        {
            let members = self.gangs.entry(gang.clone()).or_default();
            if change > 0 {
                members.insert(id);
            } else if members.remove(&id) && members.is_empty() {
                self.gangs.remove(gang);
            }
        }
    }

    /// One holder of a claim is charged for it. When that changes, the others' quotas are put right.
    fn count_claims(&mut self, id: HolderId, holder: &Holder, change: i32) {
        for claim in holder.claims.iter().filter(|claim| !claim.allocation.results.is_empty()) {
            let before = self.claims.payer(claim);
            let user = (holder.state(), holder.arrival, id);
            self.count_claim((&claim.id, &claim.allocation), Some(user), change);
            let after = self.claims.payer(claim);
            for other in
                [before, after].into_iter().flatten().filter(|own| *own != id && before != after)
            {
                self.holders[other].iter().for_each(|holder| self.accounts.count(holder, -1));
                self.charge_quota(other);
            }
        }
    }

    fn count_claim(
        &mut self,
        claim: (&Name, &Arc<ClaimAllocation>),
        user: Option<claims::User>,
        change: i32,
    ) {
        if !self.claims.count(claim, user, change) {
            return;
        }
        for result in &claim.1.results {
            let pool = self.pools.count(result, change).map(|view| &view.pool);
            if let Some(&id) = pool.and_then(|pool| self.by_name.get(pool.node.as_ref()?)) {
                let views = self.nodes[id.index()].requested.pools.iter_mut();
                views.for_each(|view| view.count(result, change));
                self.journal.touch(id);
            }
        }
    }

    /// The devices of those of the holder's claims that it is charged for or, if not `is_paid`, that
    /// another pod is charged for.
    pub fn devices_paid_by<'a>(
        &'a self,
        id: HolderId,
        holder: &'a Holder,
        is_paid: bool,
    ) -> Vec<UsedDevice<'a>> {
        let claims = holder.class.shape.claims.iter().zip(&holder.claims);
        let claims = claims.filter(|(_, held)| (self.claims.payer(held) == Some(id)) == is_paid);
        claims.flat_map(|(claim, held)| self.pools.used_devices(claim, &held.allocation)).collect()
    }

    fn quota_usage(&self, id: HolderId, holder: &Holder) -> Option<Box<QuotaUsage>> {
        let devices = |is_paid| self.devices_paid_by(id, holder, is_paid);
        let node = &self.node(holder.node).object;
        (self.accounts.is_in_use() && !holder.is_abandoned)
            .then(|| self.accounts.usage_of(holder, node, (&devices(true), &devices(false))))
    }

    /// For a holder that the accounts do not count just now.
    fn charge_quota(&mut self, id: HolderId) {
        let usage = self.holder(id).and_then(|holder| self.quota_usage(id, holder));
        if let Some(holder) = &mut self.holders[id] {
            holder.charged.quota = usage;
            self.accounts.count(holder, 1);
        }
    }

    /// Brings the quota accounts up to date with changed quotas, nodes and demand.
    pub fn update_quotas(&mut self) {
        if self.accounts.rebuild_if_stale() {
            Vec::from_iter(self.holders.keys()).into_iter().for_each(|id| self.charge_quota(id));
        }
        let nodes = self.nodes.iter().filter(|node| node.exists).map(|node| &*node.object);
        let published = |resource: &_| self.pools.supply(resource, &self.claims.classes);
        self.accounts.refresh(nodes, &self.catalog, published);
    }

    /// Whether a node's pods hold more than it has, or use cards without saying which.
    pub fn is_overcommitted(&self, id: NodeId) -> bool {
        let (node, requested) = (self.node(id), self.requested_by_pods(id));
        let mut needed = node.object.allocatable.clone();
        needed.raise_to(&requested.resources);
        // Claims may have taken the place of extended resources that the node does not offer.
        for (name, _) in requested.resources.others().iter().filter(|_| !requested.pools.is_empty())
        {
            if node.object.allocatable.get(name) == 0 {
                needed.set(name, 0);
            }
        }
        let cards = node.object.inventories.iter().flat_map(|inventory| &inventory.cards);
        let has_overfull_card = cards.zip(requested.cards.iter().flatten()).any(|(card, used)| {
            used.slots > card.slots.into()
                || used.memory > card.memory.into()
                || used.cores > card.cores.into()
        });
        needed != node.object.allocatable
            || has_overfull_card
            || node.only_counted.iter().any(|&(kind, all)| requested.counted(kind) > all)
            || !requested.unaccounted.is_empty()
            || requested.cpus.is_some_and(|cpus| cpus.overlaps())
    }

    /// Everything that a trial could disturb.
    #[cfg(test)]
    pub fn contents(&self) -> impl PartialEq + std::fmt::Debug + use<> {
        let node = |node: &NodeState| (node.requested.clone(), node.holders.clone());
        (
            self.nodes.iter().map(node).collect::<Vec<_>>(),
            self.holders().map(|(id, holder)| (id, holder.clone())).collect::<Vec<_>>(),
            (self.label_index.contents(), self.storage.clone(), self.accounts.reports()),
            (self.priorities.clone(), self.reserved.clone(), self.gangs.clone()),
            (self.claims.clone(), self.pools.clone(), self.services.clone()),
        )
    }
}

/// Has those of a node's pods checked again whose records may mean something else after a change to it.
fn doubt_records<'a>(
    holders: impl Iterator<Item = &'a mut Holder>,
    (before, after): (&Node, &Node),
) {
    // A card that has gone as another has come may be the same one.
    let has_new_card = after.has_a_card_that_is_not_on(before);
    // A share of a card is charged by the card's present size, as a new leader would charge it.
    let has_new_sizes = after.cards().map(Card::size).ne(before.cards().map(Card::size));
    for pod in holders.filter(|own| own.state() != HolderState::Reserved) {
        let has_its_cards = pod.grants.iter().all(|grant| after.has_card(grant.kind, &grant.card));
        pod.verified &= !if has_its_cards { has_new_sizes } else { has_new_card };
    }
}
