//! The rows of `stowage top gangs`.

use serde::Serialize;
use stowage_api::{Profile, wording};
use stowage_core::model::Name;
use stowage_core::snapshot::{GangView, Snapshot};

/// One gang, with the counts of its members.
#[derive(Clone, Debug, Serialize)]
pub struct GangRow {
    /// The namespace of the gang's pods.
    pub namespace: Name,
    /// The name of its PodGroup, or the one in its pods' annotations.
    pub name: Name,
    /// Whether the gang runs, waits or has ended.
    pub state: GangState,
    /// How many members must start together; `None` if no PodGroup or annotation says so yet.
    pub minimum: Option<u32>,
    /// How many members are on a node.
    pub running: u32,
    /// How many members have no node yet.
    pub waiting: u32,
    /// How many members have succeeded.
    pub succeeded: u32,
    /// Why members wait.
    pub message: Option<String>,
}

/// The state of a gang. Those that need attention sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum GangState {
    /// It has started, and has fewer members than its minimum.
    Degraded,
    /// No member runs, and some wait.
    Waiting,
    /// At least its minimum of members is on nodes.
    Running,
    /// All its members have run to their end.
    Finished,
    /// It has no members.
    Empty,
}

impl GangState {
    /// The word for this state in tables and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Degraded => "degraded",
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Finished => "finished",
            Self::Empty => "empty",
        }
    }
}

/// Every gang, by state and name.
pub fn gangs(snapshot: &Snapshot, profiles: &[Profile]) -> Vec<GangRow> {
    let row = |gang: &GangView| {
        let GangView { running, waiting, succeeded, .. } = *gang;
        let minimum = gang.spec.as_ref().map(|spec| spec.minimum);
        let state = match (running, waiting, succeeded) {
            (1.., ..) if Some(running + succeeded) < minimum => GangState::Degraded,
            (1.., ..) => GangState::Running,
            (0, 1.., _) => GangState::Waiting,
            (0, 0, 1..) => GangState::Finished,
            (0, 0, 0) => GangState::Empty,
        };
        let (namespace, name) = (gang.key.namespace.clone(), gang.key.name.clone());
        let message = gang.reason.as_ref().map(|reason| wording::describe(profiles, reason));
        GangRow { namespace, name, state, minimum, running, waiting, succeeded, message }
    };
    let mut rows: Vec<GangRow> = snapshot.gangs.iter().map(row).collect();
    rows.sort_by(|a, b| (a.state, &a.namespace, &a.name).cmp(&(b.state, &b.namespace, &b.name)));
    rows
}
