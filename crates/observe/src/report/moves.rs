//! The result of `stowage plan drain` and `plan repack`.

use serde::Serialize;
use stowage_api::{Profile, wording};
use stowage_core::model::Name;
use stowage_core::snapshot::moves::MovePlan;

/// See [`MovePlan`], which has the same fields.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs)]
pub struct MovesReport {
    pub moves: Vec<MoveRow>,
    pub stuck: Vec<StuckRow>,
    pub freed_nodes: Vec<Name>,
    pub gangs: Vec<AffectedGangRow>,
    pub budgets: Vec<AffectedBudgetRow>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MoveRow {
    pub namespace: Name,
    pub name: Name,
    pub from: Name,
    pub to: Name,
    pub cards: Vec<Name>,
    pub has_controller: bool,
}

#[derive(Debug, Serialize)]
pub struct StuckRow {
    pub namespace: Name,
    pub name: Name,
    pub message: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AffectedGangRow {
    pub namespace: Name,
    pub name: Name,
    pub running: usize,
    pub leaving: usize,
    pub minimum: usize,
    pub falls_below_minimum: bool,
}

#[derive(Debug, Serialize)]
pub struct AffectedBudgetRow {
    pub namespace: Name,
    pub name: Name,
    pub leaving: usize,
    pub allowed: u32,
}

/// Puts a plan into words.
pub fn moves(profiles: &[Profile], plan: MovePlan) -> MovesReport {
    let moves = plan.moves.into_iter().map(|own| MoveRow {
        namespace: own.pod.namespace,
        name: own.pod.name,
        from: own.from,
        to: own.to,
        cards: own.cards,
        has_controller: own.has_controller,
    });
    let stuck = plan.stuck.into_iter().map(|(pod, why)| StuckRow {
        namespace: pod.namespace,
        name: pod.name,
        message: wording::describe(profiles, &why),
    });
    let gangs = plan.gangs.into_iter().map(|own| AffectedGangRow {
        namespace: own.key.namespace,
        name: own.key.name,
        running: own.running,
        leaving: own.leaving,
        minimum: own.minimum,
        falls_below_minimum: own.running < own.leaving + own.minimum,
    });
    let budgets = plan.budgets.into_iter().map(|own| AffectedBudgetRow {
        namespace: own.key.namespace,
        name: own.key.name,
        leaving: own.leaving,
        allowed: own.allowed,
    });
    MovesReport {
        moves: moves.collect(),
        stuck: stuck.collect(),
        freed_nodes: plan.freed_nodes,
        gangs: gangs.collect(),
        budgets: budgets.collect(),
    }
}
