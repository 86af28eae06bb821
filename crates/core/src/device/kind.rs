//! A kind of device, and the rules that bend the allocator for it.

use std::fmt::Debug;
use std::sync::Arc;

use super::{Ask, Card, CardCheck, CardUse, Demand, Inventory, Slice, Take};
use crate::primitives::{Name, NodePolicy};

/// A kind's position in the [`Catalog`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KindId(pub usize);

/// Every kind of device that the scheduler knows.
#[derive(Clone, Debug, Default)]
pub struct Catalog(pub Arc<[Kind]>);

impl std::ops::Index<KindId> for Catalog {
    type Output = Kind;

    fn index(&self, id: KindId) -> &Kind {
        &self.0[id.0]
    }
}

/// How one kind of device is shared.
#[derive(Clone, Debug)]
pub struct Kind {
    /// The node resource that counts these devices.
    pub count_resource: Name,
    /// The cores of one entire card. Asking for that many asks for the card alone.
    pub whole_cores: u32,
    /// Requests are percentages of a card's cores, rather than in the card's own unit.
    pub cores_in_percent: bool,
    /// Which of the usual checks apply.
    pub checks: Checks,
    /// What else applies, in order.
    pub rules: Vec<Arc<dyn Rule>>,
    /// The models that nodes have listed so far. The ledger fills this in.
    pub known_models: Vec<Name>,
}

impl Kind {
    /// A kind that is shared in the usual way.
    pub fn new(count_resource: impl Into<Name>) -> Self {
        Self {
            count_resource: count_resource.into(),
            whole_cores: 100,
            cores_in_percent: false,
            checks: Checks { memory: true, cores: true, exclusive: true },
            rules: Vec::new(),
            known_models: Vec::new(),
        }
    }

    /// The rules that have something to say about this demand on these cards.
    pub(crate) fn rules_for<'a>(
        &'a self,
        demand: &'a Demand,
        inventory: &'a Inventory,
    ) -> impl Iterator<Item = &'a dyn Rule> {
        self.rules.iter().map(|rule| &**rule).filter(|rule| rule.applies(demand, inventory))
    }

    /// Makes a recorded slice at least what its container asked for, and puts back what the record
    /// leaves out.
    pub(crate) fn restore(&self, demand: &Demand, ask: &Ask, card: &Card, slice: &mut Slice) {
        let mut asked = self.slice(ask, card);
        if self.rules.iter().all(|rule| rule.size(demand, ask, card, &mut asked).is_ok()) {
            slice.slots = slice.slots.max(asked.slots);
            slice.marks |= asked.marks;
        }
        if self.checks.memory {
            slice.memory = slice.memory.max(asked.memory);
        }
        if self.checks.cores {
            slice.cores = slice.cores.max(asked.cores);
        }
        self.rules.iter().for_each(|rule| rule.restore(card, slice));
    }

    /// What `ask` comes to on `card`, before any rule has had its say.
    pub fn slice(&self, ask: &Ask, card: &Card) -> Slice {
        let cores = if self.cores_in_percent {
            super::demand::share_of(card.cores, ask.cores)
        } else {
            ask.cores.min(self.whole_cores)
        };
        Slice { slots: 1, memory: ask.memory.on(card.memory), cores, marks: 0 }
    }
}

/// The checks that a kind can do without. Health, filters and slots always apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checks {
    /// The slice's memory must be free.
    pub memory: bool,
    /// The slice's cores must be free.
    pub cores: bool,
    /// All the cores need an idle card, and a card with none left takes nobody.
    pub exclusive: bool,
}

/// What a rule can see while one container is being served.
#[derive(Clone, Copy, Debug)]
pub struct RuleContext<'a> {
    /// The pod's demand.
    pub demand: &'a Demand,
    /// The container's part of it.
    pub ask: &'a Ask,
    /// The node's cards.
    pub inventory: &'a Inventory,
    /// What is taken of each, the pod's earlier containers included.
    pub used: &'a [CardUse],
    /// What those containers took.
    pub taken: &'a [Take],
}

/// A card that passed every check.
#[derive(Clone, Copy, Debug, Default)]
pub struct Candidate {
    /// Its position in the inventory.
    pub card: usize,
    /// What the container would get of it.
    pub slice: Slice,
}

/// Something about a device that switches cannot express. Every method may be left out.
///
/// A rule must not look at card ids: nodes that differ only in those share one cached result.
pub trait Rule: Debug + Send + Sync {
    /// Whether the rule bears on this demand on these cards. If not, choosing cards skips it.
    fn applies(&self, _demand: &Demand, _inventory: &Inventory) -> bool {
        true
    }

    /// Reshapes the slice that `card` would give whatever its load, or refuses the card. A bound
    /// pod is charged at least this, whatever its record says. Only on a card with partitions may
    /// the slice come to less memory than was asked for.
    fn size(
        &self,
        _demand: &Demand,
        _ask: &Ask,
        _card: &Card,
        _slice: &mut Slice,
    ) -> Result<(), CardCheck> {
        Ok(())
    }

    /// Fits the slice in beside the card's tenants, or refuses the card.
    fn offer(
        &self,
        _context: RuleContext<'_>,
        _card: usize,
        _slice: &mut Slice,
    ) -> Result<(), CardCheck> {
        Ok(())
    }

    /// Mends a slice that was read from a record, erring on the side of taking too much.
    fn restore(&self, _card: &Card, _slice: &mut Slice) {}

    /// Whether one container may take several slices of `card`.
    fn repeats(&self, _card: &Card) -> bool {
        false
    }

    /// Reorders or thins the candidates, which come best first. The first ones left are taken.
    fn choose(&self, _context: RuleContext<'_>, _candidates: &mut Vec<Candidate>) {}

    /// Whether [`Self::repeats`] or [`Self::choose`] can change *if* this demand fits these cards.
    /// Saying no where that is true lets the search count cards instead of choosing them.
    fn narrows_choice(&self, _demand: &Demand, _inventory: &Inventory) -> bool {
        true
    }

    /// Whether the rule can refuse a container that it would serve if that asked for more memory.
    fn may_refuse_less_memory(&self) -> bool {
        true
    }

    /// Whether [`Self::bonus`] can be other than zero for this demand on these cards.
    fn gives_bonus(&self, _demand: &Demand, _inventory: &Inventory) -> bool {
        false
    }

    /// Points in favour of the node under any policy; a full node scores 30. `context.used` is the
    /// node without the pod, and `context.taken` all that the pod would take.
    fn bonus(&self, _context: RuleContext<'_>, _policy: NodePolicy) -> f64 {
        0.0
    }
}
