//! The plain values that describe a cluster to the core.

mod gang;
mod labels;
mod node;
mod peers;
mod pod;
mod resources;
mod storage;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use gang::{DisruptionBudget, GangSpec, Gather, MatchPolicy};
pub use labels::{Labels, NodeSelector, NodeTerm, Requirement, Selector, Test};
pub use node::{Node, Taint, TaintEffect, Toleration};
pub use peers::{PeerTerm, Peers, Spread};
pub use pod::{Bound, NodePolicy, Placement, Pod, PodState, Protection, Shape, Terms};
pub use resources::{Amount, Exclusive, Resources};
pub use storage::{
    AccessModes, Attachment, Claim, ClaimState, CsiVolume, Mount, StorageCapacity, StorageChange,
    StorageClass, Supply, Volume, VolumeBinding, Zones,
};

/// Text that is cheap to clone.
pub type Name = Arc<str>;

/// Time since an origin of the shell's choosing. It never runs backwards.
pub type Moment = Duration;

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
