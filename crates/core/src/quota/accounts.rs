//! Keeps each quota's sums in step with the ledger.

use std::collections::BTreeMap;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::mistakes::Supply;
use super::share_claim::Shares;
use super::tree::{ROOT, ResourceAccount, Tree, importance};
use super::{ElasticQuota, NamespaceCap, QuotaResource};
use crate::device::{CardSize, Catalog, Grant, KindId};
use crate::dra::UsedDevice;
use crate::holder::{EquivalenceClass, Holder, HolderState, QuotaUsage};
use crate::intern::Interned;
use crate::model::{Amount, Name, Node, ObjectKey, Protection};
use crate::primitives::tally;

/// One amount for each resource of the tree.
pub(super) type Amounts = SmallVec<[Amount; 4]>;

#[derive(Debug, Default)]
pub(crate) struct Accounts {
    quotas: BTreeMap<Name, ElasticQuota>,
    caps: BTreeMap<ObjectKey, NamespaceCap>,
    pub(super) tree: Tree,
    /// The classes of waiting pods, with how many wait.
    pub(super) waiting: HashMap<Interned<EquivalenceClass>, Amount>,
    /// The largest card ever seen, by kind: what a waiting pod's percentage is taken to be of.
    largest_card: BTreeMap<KindId, u32>,
    /// The smallest card ever seen, by kind, which bounds what a percentage can cost from below.
    pub(super) smallest_card: BTreeMap<KindId, u32>,
    /// The least and the most that any listed card has had of slots, memory and cores, by kind.
    card_sizes: BTreeMap<KindId, [CardSize; 2]>,
    /// For each resource, whether more was wanted than there is when the shares were last worked out.
    pub(super) was_contended: Vec<bool>,
    /// Some quota then held more than its share.
    pub(super) was_uneven: bool,
    /// What all nodes have, by resource.
    pub(super) supplies: Vec<Supply>,
    /// Slices held or wanted, by resource. Each counts as a card, so each also adds one to the
    /// pool.
    slices: Amounts,
    /// Increases whenever the tree is rebuilt.
    pub generation: u64,
    stale_tree: bool,
    stale_capacity: bool,
    stale_shares: bool,
}

impl Accounts {
    /// Returns whether anything changed.
    pub fn set_quota(&mut self, id: Name, quota: Option<ElasticQuota>) -> bool {
        let changed = set(&mut self.quotas, id, quota);
        self.stale_tree |= changed;
        changed
    }

    /// Returns whether anything changed.
    pub fn set_cap(&mut self, key: ObjectKey, cap: Option<NamespaceCap>) -> bool {
        let changed = set(&mut self.caps, key, cap);
        self.stale_tree |= changed;
        changed
    }

    /// Notes that the published devices, or their classes, have changed.
    pub fn note_published_devices(&mut self) {
        self.stale_capacity = true;
    }

    /// `only_counted` are the kinds of which the node has cards that it does not list.
    pub fn note_node(&mut self, node: &Node, only_counted: impl Iterator<Item = KindId>) {
        self.stale_capacity = true;
        self.smallest_card.extend(only_counted.map(|kind| (kind, 0)));
        for inventory in &node.inventories {
            for size in inventory.cards.iter().map(|card| card.size()) {
                let before = self.card_sizes.get(&inventory.kind).copied();
                let [smallest, largest] = before.unwrap_or([size; 2]);
                let after = [smallest.combined(size, u32::min), largest.combined(size, u32::max)];
                self.stale_tree |= before != Some(after) && !self.tree.accounts.is_empty();
                self.card_sizes.insert(inventory.kind, after);
            }
        }
        let listed = node
            .inventories
            .iter()
            .flat_map(|inventory| inventory.cards.iter().map(|card| (inventory.kind, card.memory)));
        let counted = node.counted_cards.iter().filter_map(|own| Some((own.kind, own.memory?)));
        for (kind, memory) in listed.chain(counted) {
            let largest = self.largest_card.entry(kind).or_default();
            self.stale_tree |= memory > *largest && !self.tree.accounts.is_empty();
            *largest = memory.max(*largest);
            let smallest = self.smallest_card.entry(kind).or_insert(memory);
            *smallest = memory.min(*smallest);
        }
    }

    /// Rebuilds the tree if the quotas changed. If it did, every holder must be counted again.
    pub fn rebuild_if_stale(&mut self) -> bool {
        if !std::mem::take(&mut self.stale_tree) {
            return false;
        }
        self.tree = Tree::build(&self.quotas, &self.caps);
        self.generation += 1;
        self.slices = smallvec::smallvec![0; self.tree.resources.len()];
        (self.stale_capacity, self.stale_shares) = (true, true);
        for (class, pods) in std::mem::take(&mut self.waiting) {
            self.count_waiting(&class, pods);
        }
        true
    }

    /// Measures the nodes again if they changed, and the shares if they could matter.
    pub fn refresh<'a>(
        &mut self,
        nodes: impl Iterator<Item = &'a Node> + Clone,
        catalog: &Catalog,
        published: impl Fn(&QuotaResource) -> Amount,
    ) {
        if std::mem::take(&mut self.stale_capacity) {
            let total = |resource: &QuotaResource| -> Amount {
                published(resource)
                    + nodes.clone().map(|node| resource.capacity(node, catalog)).sum::<Amount>()
            };
            let supply = |((_, resource), resembles): (&(_, _), &Option<(Name, QuotaResource)>)| {
                let capacity = total(resource);
                let meant =
                    resembles.clone().filter(|(_, meant)| capacity == 0 && total(meant) > 0);
                Supply { capacity, meant }
            };
            self.supplies =
                self.tree.resources.iter().zip(&self.tree.resembles).map(supply).collect();
            self.stale_shares = true;
        }
        let contended = (0..self.tree.resources.len()).map(|resource| self.is_contended(resource));
        self.was_contended = contended.collect();
        let has_contention = self.was_contended.contains(&true);
        if has_contention {
            self.share_out();
        }
        self.was_uneven = has_contention && self.shares().is_any_exceeded();
    }

    pub fn share_out(&mut self) {
        if std::mem::take(&mut self.stale_shares) {
            for resource in 0..self.tree.resources.len() {
                self.tree.share_out(resource, self.pool(resource));
            }
        }
    }

    pub(super) fn pool(&self, resource: usize) -> Amount {
        self.supplies[resource].capacity + self.slices[resource]
    }

    /// Whether a quota's share could stop any pod.
    pub fn has_contention(&self) -> bool {
        (0..self.tree.resources.len()).any(|resource| self.is_contended(resource))
    }

    /// Whether more is wanted than there is. If not, everyone's share is what they want.
    pub(super) fn is_contended(&self, resource: usize) -> bool {
        let all = &self.tree.accounts[ROOT].by_resource[resource];
        all.request() + all.unlent > self.pool(resource)
    }

    /// What a holder counts for in its quotas, given the devices of the claims that it is charged for
    /// and of its other claims.
    pub fn usage_of(
        &self,
        holder: &Holder,
        node: &Node,
        (paid, shared): (&[UsedDevice<'_>], &[UsedDevice<'_>]),
    ) -> Box<QuotaUsage> {
        let resources = self.tree.resources.iter().map(|(_, resource)| resource);
        let cost = |resource: &QuotaResource| {
            let cost = resource.held_by(holder, node) + resource.cost_of_claims(paid);
            // Slices still count when their card has vanished, or nothing says which it is.
            let is_lost = |grant: &Grant| !node.has_card(grant.kind, &grant.card);
            let is_unknown = holder.claims.is_empty()
                && (holder.grants.is_empty() || holder.grants.iter().any(is_lost));
            let least = is_unknown.then(|| self.range_of_cards(resource, &holder.class)).flatten();
            least.map_or(cost, |[least, _]| cost.max(least))
        };
        Box::new(QuotaUsage {
            account: self.tree.account_of(&holder.class),
            amounts: resources.clone().map(cost).collect(),
            shared: resources
                .filter(|_| !shared.is_empty())
                .map(|own| own.cost_of_claims(shared))
                .collect(),
        })
    }

    pub fn count(&mut self, holder: &Holder, times: Amount) {
        let Some(usage) = &holder.charged.quota else { return };
        let protection = holder.class.attributes.protection;
        let protected = protection == Protection::LabelWithinGuarantee;
        let labelled = protection.is_label() && holder.state() == HolderState::Active;
        self.apply_usage(&holder.class, usage, times, |entry, change| {
            match holder.state() {
                HolderState::Active => entry.active += change,
                HolderState::Terminating => entry.terminating += change,
                HolderState::Reserved => entry.reserved += change,
            }
            entry.protected += if protected { change } else { 0 };
            entry.labelled += if labelled { change } else { 0 };
        });
        if holder.state() == HolderState::Active {
            self.count_slices(&holder.class, usage, times);
            self.count_cards(holder, usage, times);
            for (entry, amount) in
                self.tree.accounts[usage.account].by_resource.iter_mut().zip(&usage.amounts)
            {
                if entry.min > Some(0) {
                    tally(&mut entry.by_importance, importance(holder), amount * times);
                }
            }
        }
    }

    fn count_cards(&mut self, holder: &Holder, usage: &QuotaUsage, times: Amount) {
        let path = SmallVec::<[usize; 4]>::from_iter(self.tree.path(usage.account));
        for (resource, (_, measured)) in self.tree.resources.iter().enumerate() {
            for id in
                path.iter().filter(|_| measured.is_in_thousandths() && usage.amounts[resource] > 0)
            {
                let entry = &mut self.tree.accounts[*id].by_resource[resource];
                for charge in holder.charged.charges.iter().filter(|_| entry.min > Some(0)) {
                    let card = (holder.node, charge.inventory, charge.card);
                    tally(&mut entry.pods_by_card, card, times);
                }
            }
        }
    }

    /// Adds `pods` waiting pods of a class to the demand; a negative number takes them off.
    pub fn count_waiting(&mut self, class: &Interned<EquivalenceClass>, pods: Amount) {
        let waiting = self.waiting.entry(class.clone()).or_default();
        *waiting += pods;
        if *waiting == 0 {
            self.waiting.remove(class);
        }
        if self.tree.accounts.is_empty() {
            return;
        }
        let amounts =
            self.tree.resources.iter().map(|(_, resource)| self.most(resource, class)).collect();
        let usage =
            QuotaUsage { account: self.tree.account_of(class), amounts, shared: Vec::new() };
        self.apply_usage(class, &usage, pods, |entry, change| entry.waiting += change);
        self.count_slices(class, &usage, pods);
    }

    /// See [`QuotaResource::range_of_cards`].
    pub(super) fn range_of_cards(
        &self,
        resource: &QuotaResource,
        class: &EquivalenceClass,
    ) -> Option<[Amount; 2]> {
        let sizes = self.card_sizes.get(&resource.kind()?).copied().unwrap_or_default();
        resource.range_of_cards(&class.shape, sizes)
    }

    /// The rules by which a quota may evict for its share.
    pub fn shares(&self) -> Shares<'_> {
        Shares(self)
    }

    /// What a pod would cost on the cards where that is most.
    pub(super) fn most(&self, resource: &QuotaResource, class: &EquivalenceClass) -> Amount {
        if let Some([_, most]) = self.range_of_cards(resource, class) {
            return most;
        }
        let card = resource.kind().and_then(|kind| self.largest_card.get(&kind).copied());
        resource.estimate(&class.shape, card.unwrap_or(0))
    }

    fn count_slices(&mut self, class: &EquivalenceClass, usage: &QuotaUsage, times: Amount) {
        for (at, (_, resource)) in self.tree.resources.iter().enumerate() {
            if resource.counts_slices_of(&class.shape) {
                self.slices[at] += usage.amounts[at] * times;
            }
        }
    }

    /// Applies a pod's usage to its quota, that quota's ancestors, and the caps on its namespace.
    fn apply_usage(
        &mut self,
        class: &EquivalenceClass,
        usage: &QuotaUsage,
        times: Amount,
        apply: impl Fn(&mut ResourceAccount, Amount),
    ) {
        self.stale_shares = true;
        let Tree { accounts, caps, .. } = &mut self.tree;
        let caps = caps.get(&class.inter_pod.namespace).map_or(&[][..], Vec::as_slice);
        for (resource, amount) in
            usage.amounts.iter().enumerate().filter(|(_, amount)| **amount != 0)
        {
            let (mut next, mut unlent_change) = (Some(usage.account), 0);
            while let Some(id) = next {
                let account = &mut accounts[id];
                let unlent_before = account.idle_unlent(resource);
                account.by_resource[resource].unlent += unlent_change;
                apply(&mut account.by_resource[resource], amount * times);
                unlent_change = account.idle_unlent(resource) - unlent_before;
                next = account.parent;
            }
            for cap in caps {
                if accounts[*cap].covers(class) {
                    apply(&mut accounts[*cap].by_resource[resource], amount * times);
                }
            }
        }
    }
}

fn set<K: Ord, V: PartialEq>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> bool {
    let changed = map.get(&key) != value.as_ref();
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    changed
}
