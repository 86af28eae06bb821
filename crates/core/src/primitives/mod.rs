//! The smallest values of the core, which every other module may use. [`crate::model`] exports them.

mod labels;
mod resources;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

pub use labels::{Labels, Requirement, Selector, Test};
pub use resources::{Amount, Exclusive, Resources};

/// Text that is cheap to clone.
pub type Name = Arc<str>;

/// Time since an origin of the shell's choosing. It never runs backwards.
pub type Moment = Duration;

/// Milliseconds since 1970. It is for times that outlast a scheduler, or that people read.
pub type WallTime = i64;

/// A duration as a difference of two wall times.
pub(crate) fn millis(duration: Duration) -> WallTime {
    duration.as_millis().try_into().unwrap_or(WallTime::MAX)
}

/// The time from `earlier` to `later`; zero if they are the other way round.
pub(crate) fn between(earlier: WallTime, later: WallTime) -> Duration {
    Duration::from_millis(later.saturating_sub(earlier).try_into().unwrap_or(0))
}

/// The namespace and name of an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    /// Empty for a cluster-scoped object.
    pub namespace: Name,
    /// Unique in the namespace, among objects of one kind at one time.
    pub name: Name,
}

impl ObjectKey {
    /// The key of `name` in `namespace`.
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}

/// How to choose among the nodes that fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum NodePolicy {
    /// The fullest.
    #[default]
    Binpack,
    /// The emptiest.
    Spread,
    /// The one on which it takes least from pods like the recent ones.
    Fragmentation,
}

/// Changes a sum, and leaves no entry for a sum of zero.
pub(crate) fn tally<K: Ord + Copy, N: AddAssign + Default + PartialEq>(
    sums: &mut BTreeMap<K, N>,
    key: K,
    change: N,
) {
    let sum = sums.entry(key).or_default();
    *sum += change;
    if *sum == N::default() {
        sums.remove(&key);
    }
}
