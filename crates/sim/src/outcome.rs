//! How a simulation ended.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Serialize, Serializer};
use stowage_api::objects::Pod;
use stowage_core::model::Name;
use stowage_core::quota::QuotaReport;
use stowage_core::{NodeReport, Scheduler};

use crate::history::Step;

/// How a simulation ended.
#[derive(Serialize)]
pub struct Outcome {
    /// Every pod once, in the order of the input, and then the replacements of evicted ones.
    pub pods: Vec<PodOutcome>,
    /// Every Reservation that had not ended at the start, in order of name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reservations: Vec<ReservationOutcome>,
    /// The nodes, with what is held on them at the end.
    #[serde(skip)]
    pub nodes: Vec<NodeReport>,
    /// The elastic quotas at the end.
    #[serde(skip)]
    pub quotas: Vec<QuotaReport>,
    /// What was wrong with the input, or had to be assumed.
    #[serde(skip)]
    pub warnings: Vec<String>,
    /// The pods' objects at the end, parallel to `pods`.
    #[serde(skip)]
    pub objects: Vec<Box<Pod>>,
    /// Empty unless the options asked for it.
    #[serde(skip)]
    pub history: Vec<Step>,
    /// The scheduler at the end, for snapshots and explanations.
    #[serde(skip)]
    pub scheduler: Scheduler,
}

/// What became of one pod.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodOutcome {
    /// `default` if the manifest names none.
    pub namespace: Name,
    /// A workload's pods are called `NAME-0`, `NAME-1` and so on.
    pub name: Name,
    /// Where it stands at the end.
    pub state: State,
    /// The node that it was bound to.
    pub node: Option<Name>,
    /// When it was bound, counted from the start.
    #[serde(rename = "boundAtSeconds", serialize_with = "seconds")]
    pub bound_at: Option<Duration>,
    /// When it finished or, after an eviction, had shut down.
    #[serde(rename = "endedAtSeconds", serialize_with = "seconds")]
    pub ended_at: Option<Duration>,
    /// What its Binding carried.
    pub annotations: BTreeMap<String, String>,
    /// The ResourceClaims with which it was bound.
    pub claims: Vec<ClaimOutcome>,
    /// Why it waits or was refused.
    pub message: Option<String>,
    /// Why it was evicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction: Option<String>,
}

/// What became of one Reservation.
#[derive(Debug, Serialize)]
pub struct ReservationOutcome {
    /// Its `metadata.name`.
    pub name: Name,
    /// What its `status.phase` would be.
    pub phase: &'static str,
    /// The node that it is on, or was used on.
    pub node: Option<Name>,
    /// Why it is pending.
    pub message: Option<String>,
}

/// What one of a pod's ResourceClaims was given.
#[derive(Debug, Serialize)]
pub struct ClaimOutcome {
    /// One that is made from a template is called `POD-ENTRY`.
    pub name: Name,
    /// What its `status.allocation` would be.
    pub allocation: serde_json::Value,
}

/// Where a pod stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// On a node.
    Running,
    /// It ran to its end.
    Finished,
    /// Not placed.
    #[default]
    Waiting,
    /// Another pod needed its capacity, or its node was removed.
    Evicted,
    /// Admission turned it down, or it cannot be read.
    Refused,
}

impl State {
    /// Its name in tables and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Finished => "finished",
            Self::Waiting => "waiting",
            Self::Evicted => "evicted",
            Self::Refused => "refused",
        }
    }
}

fn seconds<S: Serializer>(time: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    match time {
        None => to.serialize_none(),
        Some(time) if time.subsec_nanos() == 0 => to.serialize_u64(time.as_secs()),
        Some(time) => to.serialize_f64(time.as_secs_f64()),
    }
}
