//! The sum of what is held on one node.

use crate::cpu::CpuLoad;
use crate::device::{Card, CardUse, KindId};
use crate::dra::PoolView;
use crate::holder::Holder;
use crate::model::{Amount, Exclusive, Node, ObjectKey, Resources};

/// Every list is kept in order, so that the same holders give an equal value in whatever order they came.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Requested {
    pub resources: Resources,
    pub exclusives: Vec<Exclusive>,
    /// Parallel to the node's inventories and their cards.
    pub cards: Vec<Vec<CardUse>>,
    /// The pools that the node reaches. Claims can be shared, so the ledger counts these itself.
    pub pools: Vec<PoolView>,
    /// Devices as the kubelet counts them.
    counted: Vec<(KindId, Amount)>,
    pub unaccounted: Vec<(KindId, ObjectKey)>,
    /// `None` while no pod has CPUs of its own or is confined to NUMA nodes.
    pub cpus: Option<Box<CpuLoad>>,
}

impl Requested {
    pub fn empty(node: &Node) -> Self {
        let idle = node.inventories.iter().map(|known| vec![CardUse::default(); known.cards.len()]);
        Self { cards: idle.collect(), ..Self::default() }
    }

    pub fn counted(&self, kind: KindId) -> Amount {
        self.counted.iter().find(|(known, _)| *known == kind).map_or(0, |(_, count)| *count)
    }

    /// A copy in which some cards look full. The allocator then passes over them, and a vendor's
    /// own rules choose among the cards that are left.
    pub fn with_cards_closed(&self, node: &Node, is_closed: impl Fn(&Card) -> bool) -> Self {
        let mut copy = self.clone();
        let cards = node.inventories.iter().flat_map(|inventory| &inventory.cards);
        for (card, used) in cards.zip(copy.cards.iter_mut().flatten()) {
            if is_closed(card) {
                used.slots = used.slots.max(card.slots.into());
            }
        }
        copy
    }

    pub fn add(&mut self, holder: &Holder) {
        self.add_amounts(holder, 1);
        if let Some(grant) = &holder.cpus {
            self.cpus.get_or_insert_default().add(grant, holder.class.shape.cpus.apart);
        }
        for exclusive in &holder.class.shape.exclusives {
            insert_sorted(&mut self.exclusives, exclusive.clone());
        }
        for kind in &holder.charged.unaccounted {
            insert_sorted(&mut self.unaccounted, (*kind, holder.key.clone()));
        }
        for charge in &holder.charged.charges {
            let used = &mut self.cards[charge.inventory][charge.card];
            *used = used.plus(charge.amount);
        }
    }

    /// Takes `holder` away. Marks cannot be subtracted, so they are gathered again from `others`.
    pub fn remove<'a>(&mut self, holder: &Holder, others: impl Iterator<Item = &'a Holder>) {
        self.add_amounts(holder, -1);
        if let (Some(grant), Some(cpus)) = (&holder.cpus, &mut self.cpus) {
            cpus.remove(grant, holder.class.shape.cpus.apart);
            self.cpus.take_if(|cpus| **cpus == CpuLoad::default());
        }
        for exclusive in &holder.class.shape.exclusives {
            remove_sorted(&mut self.exclusives, exclusive);
        }
        for kind in &holder.charged.unaccounted {
            remove_sorted(&mut self.unaccounted, &(*kind, holder.key.clone()));
        }
        for charge in &holder.charged.charges {
            let used = &mut self.cards[charge.inventory][charge.card];
            *used = used.minus(charge.amount);
        }
        if holder.charged.charges.iter().any(|charge| charge.amount.marks != 0) {
            self.cards.iter_mut().flatten().for_each(|used| used.marks = 0);
            for charge in others.flat_map(|other| &other.charged.charges) {
                self.cards[charge.inventory][charge.card].marks |= charge.amount.marks;
            }
        }
    }

    fn add_amounts(&mut self, holder: &Holder, times: Amount) {
        self.resources.add(&holder.class.shape.requests, times);
        for demand in &holder.class.shape.devices {
            let change = Amount::from(demand.count) * times;
            match self.counted.binary_search_by_key(&demand.kind, |(kind, _)| *kind) {
                Ok(at) => self.counted[at].1 += change,
                Err(at) => self.counted.insert(at, (demand.kind, change)),
            }
        }
        self.counted.retain(|(_, count)| *count != 0);
    }
}

pub(super) fn insert_sorted<T: Ord>(list: &mut Vec<T>, item: T) {
    list.insert(list.partition_point(|known| *known < item), item);
}

pub(super) fn remove_sorted<T: Ord>(list: &mut Vec<T>, item: &T) {
    if let Ok(at) = list.binary_search(item) {
        list.remove(at);
    }
}
