//! The devices that DRA drivers publish in ResourceSlices.

use std::fmt;
use std::sync::Arc;

use super::{Amount, Name, Node, NodeTerm, Taint};
use crate::device::KindId;

/// Names a pool: the devices that one driver publishes together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId {
    /// The driver's name.
    pub driver: Name,
    /// The pool's name, which is often that of its node.
    pub name: Name,
}

impl fmt::Display for PoolId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.driver, self.name)
    }
}

/// One part of a pool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceSlice {
    /// The pool that it belongs to.
    pub pool: PoolId,
    /// Only the slices of a pool's highest generation count.
    pub generation: i64,
    /// How many slices the pool has in this generation.
    pub slice_count: usize,
    /// Which nodes reach it. `None` if each device says so itself.
    pub reach: Option<Reach>,
    /// Its devices, in the order in which they are tried.
    pub devices: Vec<Arc<Device>>,
    /// The totals of the counters that it defines.
    pub counters: Vec<Counter>,
    /// Why it cannot be read, which makes its whole pool unusable.
    pub problem: Option<Name>,
}

/// The nodes on which a device can be used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    /// The node of this name.
    Node(Name),
    /// Those that meet this term. The JSON of the term goes into an allocation.
    Selected(NodeTerm, Name),
    /// All of them.
    #[default]
    All,
}

impl Reach {
    pub(crate) fn includes(&self, node: &Node) -> bool {
        match self {
            Self::Node(name) => *name == node.name,
            Self::Selected(term, _) => term.matches(node),
            Self::All => true,
        }
    }
}

/// A device, or one of the ways to cut a partition from one. All its amounts are in thousandths.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Device {
    /// The pool that it belongs to.
    pub pool: PoolId,
    /// Its name, which is unique in the pool.
    pub name: Name,
    /// Its attributes, each under `DOMAIN/NAME`, in order of that.
    pub attributes: Vec<(Name, Attribute)>,
    /// Its capacities, in order of name.
    pub capacities: Vec<Capacity>,
    /// It serves many requests at once, for as long as its capacities last.
    pub is_shareable: bool,
    /// What it takes of the pool's counters while it is allocated.
    pub counters: Vec<Counter>,
    /// The taints that its driver has given it.
    pub taints: Vec<Taint>,
    /// The nodes on which it can be used.
    pub reach: Reach,
    /// An allocation of it holds only for the node for which it was made.
    pub binds_to_node: bool,
    /// Its driver must confirm an allocation before the pod is bound.
    pub has_binding_conditions: bool,
    /// The kind of device that a device plugin would offer for the same hardware.
    pub kind: Option<KindId>,
    /// The id under which a device plugin would list the same card.
    pub card: Option<Name>,
    /// A field that changes what fits and that we cannot follow. Such a device is not given out.
    pub unsupported: Option<Name>,
    /// A JSON object of the fields that each allocation of it must repeat.
    pub result_fields: Name,
}

impl Device {
    /// The attribute called `DOMAIN/NAME`.
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        let at = self.attributes.binary_search_by(|(own, _)| (**own).cmp(name)).ok()?;
        Some(&self.attributes[at].1)
    }

    /// The position of a capacity. Its name may be given with or without the driver's domain.
    pub fn capacity_position(&self, name: &str) -> Option<usize> {
        let name = self.without_domain(name);
        self.capacities.iter().position(|own| self.without_domain(&own.name) == name)
    }

    /// What the driver calls the product, if it says.
    pub fn model(&self) -> Option<&Name> {
        self.attributes.iter().find_map(|(name, value)| match value {
            Attribute::Text(text) if name.ends_with("/productName") => Some(text),
            _ => None,
        })
    }

    /// The inventory and the card that are the same hardware, if the node's device plugin gives out
    /// that card only when we choose it.
    pub(crate) fn listed_on(&self, node: &Node) -> Option<(usize, usize)> {
        let id = self.card.as_ref()?;
        let mut chosen =
            node.inventories.iter().enumerate().filter(|(_, own)| own.counted.is_none());
        chosen.find_map(|(at, own)| Some((at, own.cards.iter().position(|card| card.id == *id)?)))
    }

    fn without_domain<'a>(&self, name: &'a str) -> &'a str {
        let rest = name.strip_prefix(&*self.pool.driver).and_then(|rest| rest.strip_prefix('/'));
        rest.unwrap_or(name)
    }
}

/// The value of a device's attribute.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attribute {
    /// A whole number.
    Int(i64),
    /// True or false.
    Bool(bool),
    /// A string.
    Text(Name),
    /// A semantic version.
    Version(Name),
    /// A list of values. Selectors and constraints that need one fail.
    List,
}

/// An amount that a device has, such as its memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Capacity {
    /// The name as the driver spells it.
    pub name: Name,
    /// How much the device has.
    pub total: Amount,
    /// What a request that does not name it takes of a shareable device. `None` for all of it.
    pub default: Option<Amount>,
    /// The amounts in which it can be given out.
    pub sizes: Sizes,
}

/// The amounts to which a request for a capacity is rounded up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Sizes {
    /// Any amount.
    #[default]
    Any,
    /// These, in ascending order.
    Values(Vec<Amount>),
    /// From `min`, in steps, up to `max`.
    Range {
        /// The least.
        min: Amount,
        /// The most, if there is a limit.
        max: Option<Amount>,
        /// The distance between two amounts, if there is one.
        step: Option<Amount>,
    },
}

impl Capacity {
    /// What a request for `asked` takes of a shareable device. `None` if no size is large enough.
    pub(crate) fn charge(&self, asked: Option<Amount>) -> Option<Amount> {
        let Some(asked) = asked else { return Some(self.default.unwrap_or(self.total)) };
        match self.sizes {
            Sizes::Any => Some(asked),
            Sizes::Values(ref values) => values.iter().copied().find(|value| *value >= asked),
            Sizes::Range { min, max, step } => {
                let (above, step) = ((asked - min).max(0), step.unwrap_or(1).max(1));
                let rounded = min + (above + step - 1) / step * step;
                max.is_none_or(|max| rounded <= max).then_some(rounded)
            }
        }
    }
}

/// An amount of a counter that the partitions of one device share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counter {
    /// The name of its counter set.
    pub set: Name,
    /// Its name in the set.
    pub name: Name,
    /// The amount.
    pub amount: Amount,
}

/// A taint for all the devices that it selects. A field that is `None` matches any device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceTaintRule {
    /// The driver's name.
    pub driver: Option<Name>,
    /// The pool's name.
    pub pool: Option<Name>,
    /// The device's name.
    pub device: Option<Name>,
    /// The taint that they get.
    pub taint: Taint,
}

impl DeviceTaintRule {
    pub(crate) fn covers_pool(&self, pool: &PoolId) -> bool {
        self.driver.iter().all(|own| *own == pool.driver)
            && self.pool.iter().all(|own| *own == pool.name)
    }

    pub(crate) fn covers(&self, device: &Device) -> bool {
        self.covers_pool(&device.pool) && self.device.iter().all(|own| *own == device.name)
    }
}
