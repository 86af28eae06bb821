//! Cards, and the slices cut from them.

use std::sync::Arc;

use super::KindId;
use crate::primitives::{Amount, Labels, Name};

/// Parts of cards are counted in thousandths.
pub const WHOLE_CARD: Amount = 1000;

/// A node's cards of one kind.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    /// The kind of device that all of them are.
    pub kind: KindId,
    /// The cards, in the order in which they were registered.
    pub cards: Vec<Card>,
    /// Why none of them may be given out now.
    pub closed: Option<Name>,
    /// Facts about the node that the kind's rules read.
    pub facts: Labels,
    /// How well each card is connected to each other, by position. Empty where that is not known.
    pub links: Vec<Vec<u32>>,
    /// The cards stand for this count at the kubelet, so a pod without a record takes from the
    /// count and does not close them.
    pub counted: Option<u32>,
    /// How many slices the kubelet admits. It counts an init container's until its pod has ended.
    pub admitted_by_kubelet: Option<u32>,
}

impl Inventory {
    /// Everything but the cards.
    pub(crate) fn traits(&self) -> impl std::hash::Hash {
        let Self { kind, cards: _, closed, facts, links, counted, admitted_by_kubelet } = self;
        (kind, closed, facts, links, counted, admitted_by_kubelet)
    }
}

/// One accelerator.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Card {
    /// Its id, unique on the node.
    pub id: Name,
    /// Its number on the node.
    pub index: u32,
    /// The product name, such as `NVIDIA A10`.
    pub model: Name,
    /// How many containers may share it.
    pub slots: u32,
    /// Its memory in MiB.
    pub memory: u32,
    /// Its compute, usually in percent of a card.
    pub cores: u32,
    /// Its NUMA node.
    pub numa: i32,
    /// How it is shared.
    pub mode: Name,
    /// The device plugin reports it as healthy.
    pub healthy: bool,
    /// An operator has closed it to new pods.
    pub cordoned: bool,
    /// Why the pods that are on it should know, or leave. It is also unhealthy or cordoned then.
    pub outage: Option<Arc<Outage>>,
    /// Facts about the card that the kind's rules read.
    pub details: Labels,
    /// The only sizes in which it can be given out, smallest first. Empty if any will do.
    pub partitions: Arc<[Partition]>,
}

/// Why a card is out of service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    /// What follows from it for the card's pods.
    pub kind: OutageKind,
    /// What the node says of the card, if anything.
    pub cause: Option<Name>,
}

/// What an outage means for the pods on the card, the mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OutageKind {
    /// It may recover under its pods, so they stay.
    Unhealthy,
    /// It will not work again while pods are on it. They are evicted after a time.
    NeedsReset,
    /// An operator has asked for its pods to be evicted.
    Drained,
}

/// A pod's card that is out of service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CardFault {
    /// The card's id.
    pub card: Name,
    /// What is the matter with it.
    pub outage: Arc<Outage>,
}

/// A size that the hardware can cut from a card.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Partition {
    /// The vendor's name for the size, such as `1g.10gb`.
    pub name: Name,
    /// What else the device plugin calls it.
    pub handle: Name,
    /// Slots taken.
    pub slots: u32,
    /// MiB.
    pub memory: u32,
    /// Compute. It is rounded, so a full card's partitions may add up to more than the card.
    pub cores: u32,
    /// Where it can lie, best first, each as a mask of the card's parts. Empty for anywhere.
    pub places: Vec<u64>,
}

/// What a card has of each of the three things that slices use up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CardSize {
    pub slots: u32,
    pub memory: u32,
    pub cores: u32,
}

impl CardSize {
    /// The thousandths of such a card that `used` comes to.
    ///
    /// The largest of the three parts counts, because a card is full once any of them runs out. It is
    /// rounded down, so that three thirds are no more than one card.
    pub fn fraction(self, used: CardUse) -> Amount {
        let parts =
            [(used.slots, self.slots), (used.memory, self.memory), (used.cores, self.cores)];
        let part =
            |(used, all): (u64, u32)| (WHOLE_CARD * Amount::from(used)).checked_div(all.into());
        parts.into_iter().filter_map(part).max().unwrap_or(WHOLE_CARD).clamp(1, WHOLE_CARD)
    }

    /// Each of the three chosen from the two cards by `choose`. One that a card lacks is passed over.
    pub fn combined(self, other: Self, choose: fn(u32, u32) -> u32) -> Self {
        let one = |a: u32, b: u32| if a == 0 || b == 0 { a.max(b) } else { choose(a, b) };
        Self {
            slots: one(self.slots, other.slots),
            memory: one(self.memory, other.memory),
            cores: one(self.cores, other.cores),
        }
    }
}

impl Card {
    pub(crate) fn size(&self) -> CardSize {
        CardSize { slots: self.slots, memory: self.memory, cores: self.cores }
    }

    /// Everything but the id: cards that agree on this are interchangeable.
    pub(crate) fn traits(&self) -> impl std::hash::Hash {
        let Self {
            id: _,
            index,
            model,
            slots,
            memory,
            cores,
            numa,
            mode,
            healthy,
            cordoned,
            outage: _,
            details,
            partitions,
        } = self;
        (index, model, slots, memory, cores, numa, mode, healthy, cordoned, details, partitions)
    }
}

/// One container's part of one card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Slice {
    /// Slots taken, usually one.
    pub slots: u32,
    /// MiB.
    pub memory: u32,
    /// Compute, in the card's own unit.
    pub cores: u32,
    /// Bits whose meaning belongs to the kind's rules, such as the partitions taken.
    pub marks: u64,
}

/// A slice given to a container.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// The card's kind.
    pub kind: KindId,
    /// The container's position, init containers first.
    pub container: usize,
    /// The card's id.
    pub card: Name,
    /// The card's index, from a record that may lack the id and was made without a list of cards.
    pub index: Option<u32>,
    /// How much of it.
    pub slice: Slice,
}

/// What is taken of a card. It can exceed the card, since others place pods too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CardUse {
    /// Slots.
    pub slots: u64,
    /// MiB.
    pub memory: u64,
    /// Compute.
    pub cores: u64,
    /// The union of the slices' marks.
    pub marks: u64,
}

impl CardUse {
    /// Both uses at the same time.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        self.merge(other, |a, b| a + b)
    }

    /// One use after the other.
    pub(crate) fn or_later(self, other: Self) -> Self {
        self.merge(other, u64::max)
    }

    /// Takes back a use that was added. Its marks stay, as another holder may share them.
    pub(crate) fn minus(self, other: Self) -> Self {
        self.merge(other, u64::saturating_sub)
    }

    fn merge(self, other: Self, merge: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            slots: merge(self.slots, other.slots),
            memory: merge(self.memory, other.memory),
            cores: merge(self.cores, other.cores),
            marks: self.marks | other.marks,
        }
    }
}

impl From<Slice> for CardUse {
    fn from(Slice { slots, memory, cores, marks }: Slice) -> Self {
        Self { slots: slots.into(), memory: memory.into(), cores: cores.into(), marks }
    }
}
