//! The rows of `stowage top gangs`.

use std::collections::BTreeMap;

use serde::Serialize;
use stowage_api::{Profile, wording};
use stowage_core::model::Name;
use stowage_core::snapshot::{GangView, LevelView, Snapshot};

use super::BEING_BOUND;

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
    /// How many members are bound to a node.
    pub running: u32,
    /// How many members have a place, and are not bound yet.
    pub binding: u32,
    /// How many members are shutting down.
    pub terminating: u32,
    /// How many members have no place yet.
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
    /// It has its places, and too few members are bound yet.
    Binding,
    /// All its members are shutting down.
    Terminating,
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
            Self::Binding => "binding",
            Self::Terminating => "terminating",
            Self::Running => "running",
            Self::Finished => "finished",
            Self::Empty => "empty",
        }
    }
}

/// Every gang, by state and name.
pub fn gangs(snapshot: &Snapshot, profiles: &[Profile]) -> Vec<GangRow> {
    let mut rows = Vec::from_iter(snapshot.gangs.iter().map(|own| gang(own, profiles)));
    rows.sort_by(|a, b| (a.state, &a.namespace, &a.name).cmp(&(b.state, &b.namespace, &b.name)));
    rows
}

pub(crate) fn gang(view: &GangView, profiles: &[Profile]) -> GangRow {
    let GangView { running, binding, terminating, waiting, succeeded, .. } = *view;
    let minimum = view.spec.as_ref().map(|spec| spec.minimum);
    let state = match (running, binding, waiting, terminating, succeeded) {
        (1.., ..) if Some(running + succeeded) >= minimum => GangState::Running,
        (_, 1.., ..) => GangState::Binding,
        (1.., ..) => GangState::Degraded,
        (_, _, 1.., ..) => GangState::Waiting,
        (.., 1.., _) => GangState::Terminating,
        (.., 1..) => GangState::Finished,
        _ => GangState::Empty,
    };
    let in_transit = match (binding, terminating) {
        (0, 0) => None,
        (0, _) => Some(format!(
            "shutting down after an eviction or a deletion: {}",
            wording::counted(terminating, "member")
        )),
        _ => Some(format!("{BEING_BOUND}: {}", wording::counted(binding, "member"))),
    };
    GangRow {
        namespace: view.key.namespace.clone(),
        name: view.key.name.clone(),
        state,
        minimum,
        running,
        binding,
        terminating,
        waiting,
        succeeded,
        message: view
            .reason
            .as_ref()
            .map(|reason| wording::describe(profiles, reason))
            .or(in_transit),
        levels: view.levels.iter().map(LevelRow::from).collect(),
    }
}
