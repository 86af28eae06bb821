//! Cards that the hardware cuts into fixed sizes. A slice's marks are the parts that it lies on.

use crate::device::{
    Ask, Card, CardCheck, Demand, Inventory, Memory, Partition, Rule, RuleContext, Slice,
};

/// Gives the smallest partition that holds the request and has a free place.
#[derive(Debug)]
pub struct Partitions {
    /// The partition must hold the cores that are asked for, as well as the memory.
    pub cover_cores: bool,
    /// A memory figure of up to twice the largest partition's GiB is in GiB.
    pub small_figures_are_gib: bool,
}

impl Partitions {
    fn smallest<'a>(&self, ask: &Ask, card: &'a Card) -> Option<&'a Partition> {
        let largest = card.partitions.last()?.memory;
        let memory = match ask.memory {
            Memory::Mib(gib) if self.small_figures_are_gib && gib <= largest / 512 => gib * 1024,
            Memory::Mib(mib) => mib,
            // Cutting a card costs a little of its memory.
            Memory::Percent(_) => ask.memory.on(card.memory).min(largest),
        };
        card.partitions.iter().find(|partition| match ask.slots {
            0 => partition.memory >= memory && (!self.cover_cores || partition.cores >= ask.cores),
            slots => partition.slots == slots,
        })
    }
}

fn cut(partition: &Partition, marks: u64) -> Slice {
    Slice { slots: partition.slots, memory: partition.memory, cores: partition.cores, marks }
}

fn has_places(card: &Card) -> bool {
    card.partitions.iter().any(|partition| !partition.places.is_empty())
}

impl Rule for Partitions {
    fn applies(&self, _: &Demand, inventory: &Inventory) -> bool {
        inventory.cards.iter().any(|card| !card.partitions.is_empty())
    }

    fn size(&self, _: &Demand, ask: &Ask, card: &Card, slice: &mut Slice) -> Result<(), CardCheck> {
        if !card.partitions.is_empty() {
            *slice = cut(self.smallest(ask, card).ok_or(CardCheck::Partition)?, 0);
        }
        Ok(())
    }

    fn offer(
        &self,
        context: RuleContext<'_>,
        card: usize,
        slice: &mut Slice,
    ) -> Result<(), CardCheck> {
        let (card, taken) = (&context.inventory.cards[card], context.used[card].marks);
        if has_places(card) {
            let holds = |partition: &&Partition| {
                partition.memory >= slice.memory
                    && (!self.cover_cores || partition.cores >= slice.cores)
            };
            let place = |partition: &Partition| {
                Some(cut(partition, *partition.places.iter().find(|place| **place & taken == 0)?))
            };
            let placed = card.partitions.iter().filter(holds).find_map(place);
            *slice = placed.ok_or(CardCheck::Partition)?;
        }
        Ok(())
    }

    /// A slice that lies nowhere on a card with places, or somewhere on one without, fills it.
    fn restore(&self, card: &Card, slice: &mut Slice) {
        let explains = |partition: &Partition| {
            partition.memory >= slice.memory && partition.places.contains(&slice.marks)
        };
        if (has_places(card) || slice.marks != 0) && !card.partitions.iter().any(explains) {
            (slice.slots, slice.marks) = (card.slots, u64::MAX);
        }
    }

    fn repeats(&self, card: &Card) -> bool {
        !card.partitions.is_empty()
    }

    fn may_refuse_less_memory(&self) -> bool {
        self.small_figures_are_gib
    }
}
