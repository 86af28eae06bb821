//! Copies the state for readers, at a cost that follows change: only the nodes that were touched
//! since the last snapshot are copied again.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::pods::{SchedulingState, TrackedPod};
use super::state::State;
use super::{Backlog, order, subgroups};
use crate::dra::PoolView;
use crate::gangs::Gang;
use crate::holder::{Holder, HolderState, NodeId, PodId};
use crate::ledger::{Ledger, Revision};
use crate::model::{Moment, ObjectKey};
use crate::networks::Level;
use crate::quota::QuotaReport;
use crate::settings::Settings;
use crate::snapshot::{
    AssignedPod, AssignmentState, DeviceState, GangView, LevelView, NodeReport, NodeView, PodView,
    PublishedDevice, Snapshot, WaitingPod,
};

#[derive(Default)]
pub(super) struct Snapshots {
    /// The nodes of the last snapshot, by id.
    nodes: Vec<Option<Arc<NodeView>>>,
    /// Those that had a pod being bound. The end of a bind changes nothing in the ledger.
    with_binds: Vec<NodeId>,
    as_of: Revision,
    quota_generation: u64,
}

impl Snapshots {
    pub fn take(
        &mut self,
        state: &State,
        settings: &Settings,
        quotas: Vec<QuotaReport>,
        now: Moment,
    ) -> Snapshot {
        let ledger = &state.ledger;
        // A changed quota can change which quota any pod belongs to.
        let since = if self.quota_generation == ledger.accounts.generation {
            self.as_of
        } else {
            Revision::default()
        };
        self.nodes.resize(ledger.node_id_limit(), None);
        let mut changed = std::mem::take(&mut self.with_binds);
        changed.extend(ledger.journal.since(since));
        changed.sort_unstable();
        changed.dedup();
        for id in changed {
            let view = ledger.node(id).exists.then(|| Arc::new(node_view(state, id)));
            self.with_binds.extend(
                view.iter().flat_map(|view| &view.pods).any(|own| own.is_being_bound).then_some(id),
            );
            self.nodes[id.index()] = view;
        }
        (self.as_of, self.quota_generation) = (ledger.journal.now(), ledger.accounts.generation);
        let gangs = state.gangs.iter().filter(|(_, gang)| is_worth_showing(gang));
        Snapshot {
            now,
            nodes: self.nodes.iter().flatten().cloned().collect(),
            waiting: queue(state, settings).into_iter().chain(outside_queue(state)).collect(),
            gangs: gangs.map(|(key, gang)| gang_view(state, key, gang)).collect(),
            quotas,
            shared_devices: ledger
                .pools
                .views()
                .filter(|view| view.pool.node.is_none())
                .flat_map(published)
                .collect(),
            caps: ledger.accounts.cap_reports(),
            usage: state.usage.counters(),
        }
    }
}

pub(super) fn backlog(state: &State) -> Backlog {
    let mut backlog = Backlog::default();
    for (_, pod) in state.pods.iter() {
        match pod.state {
            SchedulingState::Queued(entry) if state.queue[entry].is_ready() => backlog.active += 1,
            SchedulingState::Queued(_) => backlog.unschedulable += 1,
            SchedulingState::BackingOff(_) => backlog.backoff += 1,
            SchedulingState::Blocked(_) => backlog.gated += 1,
            _ => {}
        }
    }
    backlog
}

pub(super) fn node_report(ledger: &Ledger, id: NodeId) -> NodeReport {
    let (node, requested) = (ledger.node(id), ledger.requested_by_pods(id));
    let counted = node.only_counted.iter().map(|&(kind, all)| (kind, requested.counted(kind), all));
    NodeReport {
        node: node.object.clone(),
        layout: node.layout.clone(),
        counted: counted.collect(),
        published: requested
            .pools
            .iter()
            .filter(|view| view.pool.node.is_some())
            .flat_map(published)
            .collect(),
        requested: requested.resources,
        cards: requested.cards,
    }
}

fn published(view: &PoolView) -> impl Iterator<Item = PublishedDevice> {
    view.pool.devices.iter().zip(&view.used.devices).map(|(own, used)| {
        let state = match used.results {
            0 if view.pool.problem.is_some() || own.device.unsupported.is_some() => {
                DeviceState::Unusable
            }
            0 if !own.taints.is_empty() => DeviceState::Tainted,
            0 if !own.draws.iter().all(|draw| view.has_left(*draw)) => DeviceState::Blocked,
            0 => DeviceState::Free,
            _ if used.whole > 0 => DeviceState::Allocated,
            _ => DeviceState::Shared,
        };
        let totals = own.device.capacities.iter().map(|capacity| capacity.total);
        let used = if used.whole > 0 { totals.collect() } else { used.consumed.to_vec() };
        PublishedDevice { device: own.device.clone(), state, used }
    })
}

fn node_view(state: &State, id: NodeId) -> NodeView {
    let mut pods = Vec::with_capacity(state.ledger.node(id).holders.len());
    pods.extend(state.ledger.holders_on(id).map(|(_, holder)| assigned_pod(state, holder)));
    NodeView { report: node_report(&state.ledger, id), pods }
}

pub(super) fn assigned_pod(state: &State, holder: &Holder) -> AssignedPod {
    AssignedPod {
        pod: pod_view(state, holder.owner.pod()),
        state: match holder.state() {
            HolderState::Active => AssignmentState::Active,
            HolderState::Terminating => AssignmentState::Terminating,
            HolderState::Reserved => AssignmentState::Reserved,
        },
        is_being_bound: holder.state() == HolderState::Active
            && state.pods[holder.owner.pod()].state != SchedulingState::Bound,
        grants: holder.grants.clone(),
        cpus: holder.cpus.clone(),
        claims: holder
            .claims
            .iter()
            .filter(|own| !own.allocation.results.is_empty())
            .cloned()
            .collect(),
        initialised: holder.initialised,
        unaccounted: !holder.charged.unaccounted.is_empty(),
        card_fault: holder.card_fault(&state.ledger.node(holder.node).object),
        charges: holder.charged.charges.clone(),
    }
}

pub(super) fn pod_view(state: &State, id: PodId) -> PodView {
    let pod = &state.pods[id];
    PodView {
        uid: pod.uid.clone(),
        key: pod.key.clone(),
        quota: state.ledger.accounts.quota_of(&pod.class).cloned(),
        class: pod.class.clone(),
    }
}

pub(super) fn queue(state: &State, settings: &Settings) -> Vec<WaitingPod> {
    let view = |(id, ahead)| WaitingPod {
        pod: pod_view(state, id),
        ahead: Some(ahead),
        reason: state.reason_of(id),
    };
    order::places(state, settings).into_iter().map(view).collect()
}

fn outside_queue(state: &State) -> impl Iterator<Item = WaitingPod> {
    let mut pods = Vec::from_iter(state.pods.iter().filter(|(_, pod)| is_held_back(pod)));
    pods.sort_unstable_by_key(|(_, pod)| pod.arrival);
    pods.into_iter().map(|(id, _)| WaitingPod {
        pod: pod_view(state, id),
        ahead: None,
        reason: state.reason_of(id),
    })
}

fn is_held_back(pod: &TrackedPod) -> bool {
    matches!(pod.state, SchedulingState::Blocked(_) | SchedulingState::BackingOff(_))
}

fn gang_view(state: &State, key: &ObjectKey, gang: &Gang) -> GangView {
    let entry = state.entry_of_gang(key).map(|entry| &state.queue[entry]);
    let members = || gang.members().map(|(pod, _)| pod);
    let count = |(held, pod): (HolderState, SchedulingState)| {
        members()
            .filter(|id| {
                state.pods[*id].state == pod
                    && state.holder_of(*id).is_some_and(|own| own.state() == held)
            })
            .count() as u32
    };
    let held_back = || members().filter(|id| is_held_back(&state.pods[*id]));
    GangView {
        key: key.clone(),
        spec: gang.spec().cloned(),
        running: count((HolderState::Active, SchedulingState::Bound)),
        binding: count((HolderState::Active, SchedulingState::Binding)),
        terminating: count((HolderState::Terminating, SchedulingState::Bound)),
        waiting: (entry.map_or(0, |entry| entry.pods().len()) + held_back().count()) as u32,
        succeeded: gang.succeeded() as u32,
        unschedulable_since: entry.and_then(|entry| entry.waiting.since),
        reason: held_back()
            .min()
            .and_then(|id| state.reason_of(id))
            .or_else(|| Some(entry?.waiting.reason.clone()?.0)),
        levels: levels_of(state, gang),
    }
}

/// Every workload of some kinds is known as a gang, in case it turns out to be one.
fn is_worth_showing(gang: &Gang) -> bool {
    let has_pods = gang.members().len() > 0;
    gang.spec().map_or(has_pods, |spec| !spec.is_from_workload || (has_pods && spec.minimum > 0))
}

/// The levels of the gang and of its parts, widest first.
pub(super) fn levels_of(state: &State, gang: &Gang) -> Vec<LevelView> {
    let (Some(spec), networks) = (gang.spec(), &state.ledger.networks) else { return Vec::new() };
    let pods = || gang.members().map(|(pod, _)| pod);
    let own = subgroups::topology_of(gang, spec, pods()).ok();
    let own = own.and_then(|wish| networks.levels_of_gang(wish).ok()).unwrap_or_default();
    let stated = || gang.members().find_map(|(_, member)| member.membership.segments.as_ref());
    let segments = spec.segments.as_ref().or_else(stated).map(|segments| &segments.topology);
    let parts = spec.subgroups.iter().map(|subgroup| &subgroup.topology).chain(segments);
    let parts = parts.filter_map(|wish| networks.levels_of_part(wish).ok());
    let mut seen = foldhash::HashSet::default();
    let levels = [own.clone()].into_iter().chain(parts);
    let levels =
        levels.flat_map(|own| own.required.into_iter().chain(own.preferred.into_iter().rev()));
    let levels = Vec::from_iter(levels.filter(|level| seen.insert(level.clone())));
    if levels.is_empty() {
        return Vec::new();
    }
    let running = pods().filter_map(|pod| state.holder_of(pod));
    let mut running = Vec::from_iter(running.filter(|own| own.state() == HolderState::Active));
    if running.iter().any(|holder| holder.class.shape.has_devices()) {
        running.retain(|holder| holder.class.shape.has_devices());
    }
    let view = |level: Level| {
        let mut domains = BTreeMap::new();
        for holder in &running {
            *domains.entry(state.ledger.domain_of(holder.node, &level)).or_default() += 1;
        }
        let is_required = own.required.as_ref() == Some(&level);
        LevelView { name: level.name, is_required, domains: domains.into_iter().collect() }
    };
    levels.into_iter().map(view).collect()
}
