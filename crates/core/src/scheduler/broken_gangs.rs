//! Finds the gangs that have been below their minimum for so long that other pods may have their cards.

use std::collections::BTreeMap;

use super::context::Context;
use super::state::State;
use crate::model::{Moment, ObjectKey};
use crate::queue::ClusterEvent;

#[derive(Default)]
pub(super) struct BrokenGangs {
    /// The gangs that may be broken, each with the time since which it is known to be.
    since: BTreeMap<ObjectKey, Option<Moment>>,
    next_timeout: Option<Moment>,
}

impl BrokenGangs {
    pub fn suspect(&mut self, gang: &ObjectKey) {
        self.since.entry(gang.clone()).or_default();
    }

    pub fn forget(&mut self, gang: &ObjectKey) {
        self.since.remove(gang);
    }

    pub fn next_timeout(&self) -> Option<Moment> {
        self.next_timeout
    }
}

pub(super) fn update(context: &mut Context<'_>) {
    let Context { state, records, settings, now, .. } = context;
    let mut since = std::mem::take(&mut state.broken_gangs.since);
    since.retain(|gang, _| does_no_work(state, gang));
    let before = std::mem::take(&mut records.broken_gangs);
    let mut next_timeout = None;
    for (gang, since) in &mut since {
        match settings
            .broken_gang_timeout
            .map(|timeout| since.get_or_insert(*now).saturating_add(timeout))
        {
            Some(due) if due <= *now => _ = records.broken_gangs.insert(gang.clone()),
            due => next_timeout = next_timeout.into_iter().chain(due).min(),
        }
    }
    if !records.broken_gangs.is_subset(&before) {
        // Pods that found nobody to evict listen only for this.
        state.queue.notify(ClusterEvent::CapacityFreed);
    }
    state.broken_gangs = BrokenGangs { since, next_timeout };
}

/// The last pods of a job whose other pods have finished and been deleted are below the minimum too. So a
/// member must be waiting, unless the members are of the kind that never finishes.
fn does_no_work(state: &State, key: &ObjectKey) -> bool {
    let members = state.ledger.active_members(key);
    let never_finish = || {
        members
            .iter()
            .filter_map(|id| state.ledger.holder(*id))
            .all(|own| own.class.attributes.restarts_always)
    };
    !members.is_empty()
        && state
            .gangs
            .get(key)
            .is_some_and(|gang| members.len() + gang.succeeded() < gang.minimum())
        && (state.entry_of_gang(key).is_some() || never_finish())
}
