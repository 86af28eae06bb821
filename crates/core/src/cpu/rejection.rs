//! Why a node's CPUs and zones cannot serve a pod.

use super::{Alignment, Bind};
use crate::primitives::Amount;

/// Why a node's CPUs and zones cannot serve a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuRejection {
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
    /// The pod does not fit within the number of zones that its NUMA policy allows.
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

/// What some zones lack. A greater value is closer to fitting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortfall {
    /// The cards that the pod could use are in other zones.
    Cards,
    /// CPU, of which so many millicores are free.
    Cpu(Amount),
    /// Memory, of which so many bytes are free.
    Memory(Amount),
    /// They lack nothing, but hold pods from which the pod is segregated.
    Segregation,
}

impl CpuRejection {
    /// Whether `other` is the same rejection but for its figures. If so, this keeps the better
    /// ones.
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

    /// How close the node came, on the scale of `Rejection::nearness`. A rejection that would
    /// remain on an empty node ranks low.
    pub(crate) fn nearness(&self) -> (u8, u8) {
        match self {
            Self::TooFew(..) => (4, 1),
            Self::Unaligned { .. } => (4, 2),
            _ => (1, 2),
        }
    }
}
