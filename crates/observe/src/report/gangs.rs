//! The rows of `stowage top gangs`.

use std::collections::BTreeMap;

use serde::Serialize;
use stowage_api::{Profile, wording};
use stowage_core::model::Name;
use stowage_core::snapshot::{GangView, LevelView, Snapshot};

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
    /// The levels of the network that it requires or prefers, widest first.
    pub levels: Vec<LevelRow>,
}

/// Where a gang's members run, at one level of the network.
#[derive(Clone, Debug, Serialize)]
pub struct LevelRow {
    /// The level, such as a node label.
    pub level: Name,
    /// All members must be in one of its domains.
    pub required: bool,
    /// How many members run in each domain. The empty name stands for nodes that are in none.
    pub domains: BTreeMap<Name, u32>,
    /// The same in words.
    #[serde(skip)]
    pub text: String,
}

impl From<&LevelView> for LevelRow {
    fn from(view: &LevelView) -> Self {
        let domains =
            view.domains.iter().map(|(name, pods)| (name.clone().unwrap_or_default(), *pods));
        Self {
            level: view.name.clone(),
            required: view.is_required,
            domains: domains.collect(),
            text: wording::gang_level(view),
        }
    }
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
        let levels = gang.levels.iter().map(LevelRow::from).collect();
        GangRow { namespace, name, state, minimum, running, waiting, succeeded, message, levels }
    };
    let mut rows: Vec<GangRow> = snapshot.gangs.iter().map(row).collect();
    rows.sort_by(|a, b| (a.state, &a.namespace, &a.name).cmp(&(b.state, &b.namespace, &b.name)));
    rows
}
