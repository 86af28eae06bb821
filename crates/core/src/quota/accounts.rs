//! Keeps each quota's sums in step with the ledger.

use std::collections::BTreeMap;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::tree::{Line, ROOT, Tree};
use super::{ElasticQuota, Meter, NamespaceCap};
use crate::device::{Catalog, KindId};
use crate::holder::{EquivalenceClass, Holder, HolderState, QuotaUsage};
use crate::intern::Interned;
use crate::model::{Amount, Name, Node, ObjectKey, Protection};

/// One amount for each meter of the tree.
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
    /// What all nodes have, by meter.
    capacity: Amounts,
    /// Slices held or wanted, by meter. Each counts as a card, so each also adds one to the pool.
    slices: Amounts,
    /// How often the tree has been built.
    pub edition: u64,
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

    pub fn note_node(&mut self, node: &Node) {
        self.stale_capacity = true;
        for inventory in &node.inventories {
            let largest = self.largest_card.entry(inventory.kind).or_default();
            let memory = inventory.cards.iter().map(|card| card.memory).max().unwrap_or(0);
            self.stale_tree |= memory > *largest && !self.tree.accounts.is_empty();
            *largest = memory.max(*largest);
            for card in &inventory.cards {
                let smallest = self.smallest_card.entry(inventory.kind).or_insert(card.memory);
                *smallest = card.memory.min(*smallest);
            }
        }
    }

    /// Rebuilds the tree if the quotas changed. If it did, every holder must be counted again.
    pub fn rebuild_if_stale(&mut self) -> bool {
        if !std::mem::take(&mut self.stale_tree) {
            return false;
        }
        self.tree = Tree::build(&self.quotas, &self.caps);
        self.edition += 1;
        self.slices = smallvec::smallvec![0; self.tree.meters.len()];
        (self.stale_capacity, self.stale_shares) = (true, true);
        for (class, pods) in std::mem::take(&mut self.waiting) {
            self.count_waiting(&class, pods);
        }
        true
    }

    /// Measures the nodes again if they changed, and the shares if they could matter.
    pub fn settle<'a>(&mut self, nodes: impl Iterator<Item = &'a Node> + Clone, catalog: &Catalog) {
        if std::mem::take(&mut self.stale_capacity) {
            let total =
                |meter: &Meter| nodes.clone().map(|node| meter.capacity(node, catalog)).sum();
            self.capacity = self.tree.meters.iter().map(|(_, meter)| total(meter)).collect();
            self.stale_shares = true;
        }
        if (0..self.tree.meters.len()).any(|meter| self.is_contended(meter)) {
            self.share_out();
        }
    }

    pub fn share_out(&mut self) {
        if std::mem::take(&mut self.stale_shares) {
            for meter in 0..self.tree.meters.len() {
                self.tree.share_out(meter, self.pool(meter));
            }
        }
    }

    pub(super) fn pool(&self, meter: usize) -> Amount {
        self.capacity[meter] + self.slices[meter]
    }

    /// Whether more is wanted than there is. If not, everyone's share is what they want.
    pub(super) fn is_contended(&self, meter: usize) -> bool {
        let all = &self.tree.accounts[ROOT].lines[meter];
        all.request() + all.withheld > self.pool(meter)
    }

    /// The elastic quota of a pod; the root if it has none.
    pub(super) fn account_of(&self, class: &EquivalenceClass) -> usize {
        let named = class.attributes.quota.as_ref().and_then(|name| self.tree.by_name.get(name));
        named
            .or_else(|| self.tree.by_namespace.get(&class.inter_pod.namespace))
            .map_or(ROOT, |id| *id)
    }

    pub fn bill(&self, holder: &Holder, node: &Node) -> Option<Box<QuotaUsage>> {
        self.tree.accounts.first()?;
        let cost = |meter: &Meter| meter.held_by(holder, node);
        let amounts = self.tree.meters.iter().map(|(_, meter)| cost(meter)).collect();
        Some(Box::new(QuotaUsage { account: self.account_of(&holder.class), amounts }))
    }

    pub fn count(&mut self, holder: &Holder, times: Amount) {
        let Some(bill) = &holder.charged.quota else { return };
        let protected = holder.class.attributes.protection == Protection::WithinGuarantee;
        self.post(&holder.class, bill, times, |line, change| {
            match holder.state() {
                HolderState::Active => line.active += change,
                HolderState::Terminating => line.leaving += change,
                HolderState::Reserved => line.kept += change,
            }
            line.protected += if protected { change } else { 0 };
        });
        if holder.state() == HolderState::Active {
            self.count_slices(&holder.class, bill, times);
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
        let amounts = self.tree.meters.iter().map(|(_, meter)| self.most(meter, class)).collect();
        let bill = QuotaUsage { account: self.account_of(class), amounts };
        self.post(class, &bill, pods, |line, change| line.waiting += change);
        self.count_slices(class, &bill, pods);
    }

    /// What a pod would cost on the largest cards.
    pub(super) fn most(&self, meter: &Meter, class: &EquivalenceClass) -> Amount {
        let card = match meter {
            Meter::Device { kind, .. } => self.largest_card.get(kind).copied(),
            Meter::Plain(_) => None,
        };
        meter.estimate(&class.shape, card.unwrap_or(0))
    }

    fn count_slices(&mut self, class: &EquivalenceClass, bill: &QuotaUsage, times: Amount) {
        for (at, (_, meter)) in self.tree.meters.iter().enumerate() {
            if meter.counts_slices_of(&class.shape) {
                self.slices[at] += bill.amounts[at] * times;
            }
        }
    }

    /// Applies a bill to its quota, that quota's ancestors, and the caps on its namespace.
    fn post(
        &mut self,
        class: &EquivalenceClass,
        bill: &QuotaUsage,
        times: Amount,
        apply: impl Fn(&mut Line, Amount),
    ) {
        self.stale_shares = true;
        let Tree { accounts, caps, .. } = &mut self.tree;
        let caps = caps.get(&class.inter_pod.namespace).map_or(&[][..], Vec::as_slice);
        for (meter, amount) in bill.amounts.iter().enumerate().filter(|(_, amount)| **amount != 0) {
            let (mut next, mut claim_change) = (Some(bill.account), 0);
            while let Some(id) = next {
                let account = &mut accounts[id];
                let claim_before = account.idle_claim(meter);
                account.lines[meter].withheld += claim_change;
                apply(&mut account.lines[meter], amount * times);
                claim_change = account.idle_claim(meter) - claim_before;
                next = account.parent;
            }
            for cap in caps {
                apply(&mut accounts[*cap].lines[meter], amount * times);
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
