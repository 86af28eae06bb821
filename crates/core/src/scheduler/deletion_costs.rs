//! Ranks a Deployment's pods, so that scaling it down empties whole nodes.
//!
//! The ReplicaSet controller deletes the cheapest pods first. Left alone it would take them from the
//! nodes that have the most, and leave a few on every node.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::state::State;
use crate::holder::{HolderState, NodeId};
use crate::ledger::{Ledger, Revision};
use crate::model::Name;

/// How likely a node is to stay in use counts in steps, so that few changes change the costs of its pods.
const STEPS_PER_CERTAIN_POD: f64 = 8.0;
const MOST_STEPS: f64 = 90.0;
/// Nodes on the same step are ranked by a hash below this, which every service agrees on.
const COST_PER_STEP: i32 = 100_000;
/// One pod on each of a service's two best nodes costs this much more, so that it stays on two.
const COST_OF_LAST_PODS: i32 = 10_000_000;
/// About how many pods are ranked in one call.
const MOST_PODS: usize = 4096;

#[derive(Default)]
pub(super) struct DeletionCosts {
    as_of: Revision,
    /// Services that have a pod on a node that has changed.
    outdated: BTreeSet<Name>,
    /// The service that was ranked last. The next call goes on from there.
    last: Name,
}

impl DeletionCosts {
    /// The uids and costs of the pods whose costs may have changed, and whether that is all of them.
    pub fn update(&mut self, state: &State) -> (Vec<(Name, i32)>, bool) {
        let ledger = &state.ledger;
        let changed =
            ledger.journal.since(std::mem::replace(&mut self.as_of, ledger.journal.now()));
        for (_, holder) in changed.flat_map(|node| ledger.holders_on(node)) {
            let is_ranked =
                holder.state() != HolderState::Reserved && holder.class.shape.has_devices();
            let replica = holder
                .class
                .inter_pod
                .replica
                .iter()
                .filter(|own| is_ranked && own.heeds_deletion_cost);
            self.outdated.extend(replica.map(|own| own.service.clone()));
        }
        let mut costs = Vec::new();
        while costs.len() < MOST_PODS
            && let Some(next) =
                self.outdated.range(self.last.clone()..).chain(&self.outdated).next().cloned()
        {
            self.outdated.remove(&next);
            rank(state, &next, &mut costs);
            self.last = next;
        }
        (costs, self.outdated.is_empty())
    }
}

fn rank(state: &State, service: &str, costs: &mut Vec<(Name, i32)>) {
    let ledger = &state.ledger;
    let Some(service) = ledger.services.get(service).filter(|own| own.size() > 1) else { return };
    let pods = Vec::from_iter(service.pods());
    let newest = pods.iter().max_by_key(|(.., id)| ledger.holder(*id).map(|own| own.arrival));
    for revision in pods.chunk_by(|a, b| a.0 == b.0) {
        // A rollout's new pods take over the places of the old pods that go first, so the best go first then.
        let is_old = newest.is_some_and(|newest| newest.0 != revision[0].0);
        let cost = |node| {
            if is_old {
                COST_OF_LAST_PODS - 1 - cost_of(ledger, node)
            } else {
                cost_of(ledger, node)
            }
        };
        let by_node = revision.chunk_by(|a, b| a.1 == b.1);
        let mut nodes = Vec::from_iter(by_node.map(|pods| (cost(pods[0].1), pods)));
        nodes.sort_by_key(|(cost, _)| Reverse(*cost));
        for (place, (cost, pods)) in nodes.into_iter().enumerate() {
            let holders = pods.iter().filter_map(|(.., id)| ledger.holder(*id));
            let oldest = holders.clone().map(|own| own.arrival).min().filter(|_| place < 2);
            costs.extend(holders.map(|own| {
                let extra = if Some(own.arrival) == oldest { COST_OF_LAST_PODS } else { 0 };
                (state.pods[own.owner.pod()].uid.clone(), cost + extra)
            }));
        }
    }
}

/// A node is best kept if it stays in use anyway. The smaller a service is, the likelier each of its pods is to stay.
fn cost_of(ledger: &Ledger, id: NodeId) -> i32 {
    let lasting = ledger.holders_on(id).map(|(_, holder)| holder).filter(|own| {
        own.state() == HolderState::Active
            && own.class.attributes.restarts_always
            && own.class.shape.has_devices()
    });
    let staying: f64 = lasting
        .map(|own| 1.0 / ledger.services.running_beside(own).unwrap_or(1).max(1) as f64)
        .sum();
    let hash = FixedState::default().hash_one(&ledger.node(id).object.name) % COST_PER_STEP as u64;
    (staying * STEPS_PER_CERTAIN_POD).min(MOST_STEPS) as i32 * COST_PER_STEP + hash as i32
}
