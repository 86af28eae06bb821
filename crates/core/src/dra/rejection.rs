//! Why a node's devices cannot serve a claim.

use crate::model::{Amount, Name, PoolId};

/// The request that fails on a node, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimRejection {
    /// The name of the entry in the pod's `spec.resourceClaims`.
    pub claim: Name,
    /// The request or, of its alternatives, the one that came nearest. Empty for the whole claim.
    pub request: Name,
    /// What stands in its way.
    pub why: Shortfall,
}

/// What keeps a request from getting its devices. Later variants are nearer to success.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shortfall {
    /// The claim is allocated already, with devices that the node cannot reach.
    AllocatedElsewhere,
    /// The node has no device of this class.
    NoDevice(Name),
    /// No device of the class passes this selector.
    Selector(Name),
    /// The devices lack this capacity, or cannot give this much of it to one request.
    TooLarge(Name, Amount),
    /// A selector cannot be evaluated.
    SelectorFailed {
        /// The expression.
        selector: Name,
        /// What went wrong.
        cause: Name,
    },
    /// This pool cannot be used, for this reason.
    BrokenPool(PoolId, Name),
    /// The devices have this field, which we cannot follow.
    Unsupported(Name),
    /// The devices have a taint with this key, which the request does not tolerate.
    Taint(Name),
    /// Pods that were served by the node's device plugin may be using the same hardware.
    DevicePlugin,
    /// The claim would get more devices than Kubernetes allows.
    TooManyDevices,
    /// Too few of the matching devices are free.
    TooFew {
        /// How many the request needs.
        wanted: usize,
        /// How many it could have.
        free: usize,
        /// How many match.
        matching: usize,
    },
    /// The matching partitions overlap others that are in use, and so lack this counter.
    Counter(Name),
    /// No matching device has enough of a capacity left.
    Capacity {
        /// The capacity.
        name: Name,
        /// What the request would take, in thousandths.
        wanted: Amount,
        /// The most that one device has left.
        free: Amount,
    },
    /// The pod's other requests need the same devices.
    OtherRequests,
    /// No choice of free devices meets a constraint on this attribute.
    Constraint {
        /// `DOMAIN/NAME`.
        attribute: Name,
        /// Its values must differ. Otherwise they must be equal.
        is_distinct: bool,
    },
    /// The claim is allocated already, with devices that another pod is to get.
    PromisedToAnother,
    /// The search was given up.
    SearchTooLong,
}

impl Shortfall {
    pub(crate) fn nearness(&self) -> u8 {
        match self {
            Self::AllocatedElsewhere => 0,
            Self::NoDevice(_) => 1,
            Self::Selector(_) => 2,
            Self::TooLarge(..) => 3,
            Self::SelectorFailed { .. } => 4,
            Self::BrokenPool(..) => 5,
            Self::Unsupported(_) => 6,
            Self::Taint(_) => 7,
            Self::DevicePlugin => 8,
            Self::TooManyDevices => 9,
            Self::TooFew { .. } => 10,
            Self::Counter(_) => 11,
            Self::Capacity { .. } => 12,
            Self::OtherRequests => 13,
            Self::Constraint { .. } => 14,
            Self::PromisedToAnother => 15,
            Self::SearchTooLong => 16,
        }
    }

    /// Whether `other` is the same but for its figures. If so, this keeps the better ones.
    pub(crate) fn absorb(&mut self, other: &Self) -> bool {
        match (&mut *self, other) {
            (Self::TooFew { free, .. }, Self::TooFew { free: more, .. }) => {
                if *more > *free {
                    *self = other.clone();
                }
                true
            }
            (Self::Capacity { name, free, .. }, Self::Capacity { name: same, free: more, .. })
                if name == same =>
            {
                if *more > *free {
                    *self = other.clone();
                }
                true
            }
            (Self::Counter(_), Self::Counter(_)) => true,
            (Self::BrokenPool(_, cause), Self::BrokenPool(_, same)) => cause == same,
            (own, other) => own == other,
        }
    }

    /// Keeps whichever of the two says more about why the request fails.
    pub(super) fn keep_nearer(&mut self, other: Self) {
        if !self.absorb(&other) && other.nearness() > self.nearness() {
            *self = other;
        }
    }
}
