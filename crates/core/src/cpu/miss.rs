//! Why a node's CPUs and zones cannot serve a pod.

use super::{Alignment, Bind};
use crate::primitives::Amount;

/// Why a node's CPUs and zones cannot serve a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuMiss {
    /// Its layout is not known.
    NoLayout,
    /// It aligns every pod in this way, and the pod asks for another.
    OtherAlignment(Alignment),
    /// It binds every pod in this way, and the pod requires the other.
    OtherBind(Bind),
    /// The pod's request is no multiple of what can be given out.
    Indivisible {
        /// Millicores.
        wanted: Amount,
        /// One CPU, or the threads of a core.
        step: u32,
    },
    /// The whole node has too few CPUs to give, with the millicores that it has.
    TooFew(Need, Amount),
    /// No few enough zones have room for everything at once.
    Unaligned {
        /// What must fit.
        need: Need,
        /// Cards must fit too.
        with_cards: bool,
        /// How many zones it may span.
        zones: u32,
        /// What the zones that came closest lack.
        shortfall: Shortfall,
    },
}

/// What a pod needs of a node's zones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    /// Millicores.
    pub cpu: Amount,
    /// Bytes.
    pub memory: Amount,
    /// The CPUs are to be its own.
    pub exclusive: bool,
    /// How they must lie on cores.
    pub bind: Option<Bind>,
}

/// What some zones lack. A greater one is a nearer miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortfall {
    /// Cards.
    Cards,
    /// CPU, of which so many millicores are free.
    Cpu(Amount),
    /// Memory, of which so many bytes are free.
    Memory(Amount),
    /// Nothing, but they hold pods from which the pod is segregated.
    Company,
}

impl CpuMiss {
    /// Whether `other` is the same objection. If so, this takes on the better figures of the two.
    pub(crate) fn absorb(&mut self, other: &Self) -> bool {
        match (self, other) {
            (Self::TooFew(need, free), Self::TooFew(same, more)) if need == same => {
                *free = (*free).max(*more);
                true
            }
            (
                Self::Unaligned { need, zones, shortfall, .. },
                Self::Unaligned { need: same, zones: as_many, shortfall: other, .. },
            ) if (*need, *zones) == (*same, *as_many)
                && std::mem::discriminant(shortfall) == std::mem::discriminant(other) =>
            {
                *shortfall = (*shortfall).max(*other);
                true
            }
            (own, other) => own == other,
        }
    }

    /// On the scale of other objections. What no pod's end could change is far off.
    pub(crate) fn nearness(&self) -> (u8, u8) {
        match self {
            Self::TooFew(..) => (4, 1),
            Self::Unaligned { .. } => (4, 2),
            _ => (1, 2),
        }
    }
}
