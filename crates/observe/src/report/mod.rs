//! Snapshots and explanations as plain rows. They are the JSON of `explain`, `top` and the
//! console's routes, so no field may be renamed or removed.

mod claims;
mod explanation;
mod gangs;
mod moves;
mod nodes;
pub(crate) mod problems;
mod quotas;
mod services;
pub(crate) mod supply;
mod usage;

use serde::Serialize;
use stowage_core::model::Amount;

pub(crate) use claims::device_status;
pub use claims::{ClaimRow, ClaimedDevice, PublishedRow, claims, published_devices};
pub use explanation::{
    Action, Advice, Group, NearestNode, PodExplanation, PodState, explain, explanation_of,
};
pub(crate) use gangs::gang;
pub use gangs::{GangRow, GangState, LevelRow, gangs};
pub use moves::{MovesReport, moves};
pub(crate) use nodes::by_name;
pub use nodes::{DeviceRow, NodeRow, SliceRow, card_status, devices, nodes, sorted_nodes};
pub use quotas::{QuotaKind, QuotaResourceRow, QuotaRow, quotas};
pub use services::{ServiceRow, SingleFailure, services};
pub use usage::{IdlePodRow, Period, UsageReport, UsageRow, usage};

/// Why a pod that has a place is not bound yet.
pub(crate) const BEING_BOUND: &str = "waiting for the node's lock, its volumes or the API server";

/// The cards that device plugins list, and the devices that DRA drivers publish.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AllDevices {
    /// The cards.
    pub devices: Vec<DeviceRow>,
    /// The published devices.
    pub dra_devices: Vec<PublishedRow>,
}

/// Every device of the cluster.
pub fn all_devices(snapshot: &crate::Snapshot) -> AllDevices {
    AllDevices { devices: devices(snapshot), dra_devices: published_devices(snapshot) }
}

/// How much of a resource is allocated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    /// The allocated amount. Other schedulers can push it past the total.
    pub used: Amount,
    /// The allocatable amount.
    pub total: Amount,
}

impl Usage {
    /// `used` out of `total`.
    pub fn of(used: impl Into<Amount>, total: impl Into<Amount>) -> Self {
        Self { used: used.into(), total: total.into() }
    }

    /// The fraction that is used; zero if the total is.
    pub fn fraction(self) -> f64 {
        if self.total > 0 { self.used as f64 / self.total as f64 } else { 0.0 }
    }

    /// That fraction as a percentage, such as `75%`.
    pub fn percent(self) -> String {
        rounded(self.fraction())
    }
}

/// A fraction in percent, rounded so that only exactly none is 0% and only all is 100%.
pub(crate) fn rounded(part: f64) -> String {
    let is_between = part > 0.0 && part < 1.0 - 1e-9;
    format!("{:.0}%", if is_between { (100.0 * part).clamp(1.0, 99.0) } else { 100.0 * part })
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = Self { used: self.used + other.used, total: self.total + other.total };
    }
}

/// Wraps rows in an object, so that a later release can add other fields beside them.
pub fn titled<T: Serialize>(title: &'static str, rows: T) -> impl Serialize {
    std::collections::BTreeMap::from([(title, rows)])
}
