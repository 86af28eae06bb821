//! Turns a queue entry into a placement request.

use std::time::Duration;

use foldhash::HashSet;
use smallvec::{SmallVec, smallvec};

use super::state::State;
use super::subgroups::{Divided, Parts};
use crate::gangs::{Gang, Members};
use crate::holder::{NodeId, PodId};
use crate::ledger::Ledger;
use crate::model::{Amount, GangSpec, MOST_LINKED_GANGS, MatchPolicy, Moment, ObjectKey};
use crate::networks::Levels;
use crate::plan::{Group, Member, Request, Reserved};
use crate::queue::{EntryId, EntryKey};
use crate::quota::{Measure, QuotaResource};
use crate::reason::{Cause, Counted, GangWait, Outlook};
use crate::reservations::Purpose;

/// A gang waits for the domains that it has preempted only if its victims count as stuck by then.
const LONGEST_WAIT_FOR_DOMAINS: Duration = Duration::from_secs(600);

/// For the entry's first pod, or for its gang and the gangs linked to that. Fails if a gang cannot
/// be tried as it stands.
pub(super) fn for_entry(state: &State, entry: EntryId, now: Moment) -> Result<Request, Cause> {
    match (state.queue[entry].key(), state.queue[entry].pods().next()) {
        (EntryKey::Gang(gang), _) => for_gang(state, gang, now),
        (_, Some(pod)) => Ok(for_pod(state, pod, now)),
        (_, None) => Err(Cause::NoNode(Vec::new())),
    }
}

/// For one pod. A gang member keeps to its gang's levels, but no minimum is asked of the others.
pub(super) fn for_pod(state: &State, pod: PodId, now: Moment) -> Request {
    let in_gang = state.pods[pod].class.attributes.gang.as_ref().and_then(|key| {
        let gang = state.gangs.get(key)?;
        let parts = Parts::new(state, (gang, gang.spec()?), vec![pod], Vec::new()).ok()?;
        Some(join(state, vec![(key, parts.without_minimum())], now))
    });
    in_gang.unwrap_or_else(|| {
        Request::new(smallvec![Group::default()], smallvec![member(state, pod, now)])
    })
}

fn for_gang(state: &State, first: &ObjectKey, now: Moment) -> Result<Request, Cause> {
    let mut gangs = Vec::new();
    let (mut keys, mut seen) = (vec![first], HashSet::from_iter([first]));
    while let Some(&key) = keys.get(gangs.len()) {
        let wait = |why| Cause::Gang(key.clone(), why);
        let known = state.gangs.get(key).and_then(|gang| Some((gang, gang.spec()?)));
        let (gang, spec) = known.ok_or_else(|| wait(GangWait::Undefined))?;
        let entry = state.entry_of_gang(key);
        let pods = Vec::from_iter(entry.into_iter().flat_map(|entry| state.queue[entry].pods()));
        check_settings(state, spec, &pods).map_err(wait)?;
        let controller = |pod: &PodId| state.pods[*pod].class.attributes.controller.as_ref();
        let waiting: Vec<_> = pods.iter().map(controller).collect();
        let count = Members { running: state.ledger.active_members(key).len(), waiting: &waiting };
        let divided = divide(state, (gang, spec), pods, count).map_err(wait)?;
        // A gang that runs has already started together with its links.
        if count.running == 0 && divided.groups.iter().any(|group| group.minimum > 0) {
            let is_restart = gang.may_continue_run(count);
            if let Some(other) = spec.linked.iter().find(|other| !may_link(state, key, other)) {
                return Err(wait(GangWait::LinkNotReturned(other.clone())));
            }
            let linked = spec.linked.iter().filter(|linked| seen.insert(*linked));
            keys.extend(linked.filter(|linked| !has_started(state, linked, is_restart)));
            if keys.len() > MOST_LINKED_GANGS {
                return Err(Cause::Gang(first.clone(), GangWait::TooManyLinks));
            }
        }
        gangs.push((key, divided));
    }
    let mut request = join(state, gangs, now);
    request.nodes = preempted_nodes(state, &request, now);
    Ok(request)
}

fn check_settings(state: &State, spec: &GangSpec, waiting: &[PodId]) -> Result<(), GangWait> {
    if let Some(problem) = &spec.problem {
        return Err(GangWait::Invalid(problem.clone()));
    }
    // A member has the class either because it exists, or because the pod names it too.
    let class = &spec.for_members.priority_class;
    let lacks_it = |pod: &PodId| state.pods[*pod].class.attributes.scopes.priority_class != *class;
    match class {
        Some(name) if waiting.iter().any(lacks_it) => {
            Err(GangWait::UnknownPriorityClass(name.clone()))
        }
        _ => Ok(()),
    }
}

/// The gang's groups, if enough of its members exist.
fn divide(
    state: &State,
    (gang, spec): (&Gang, &GangSpec),
    pods: Vec<PodId>,
    count: Members<'_>,
) -> Result<Divided, GangWait> {
    let (needed, succeeded) = (gang.needed(count), gang.succeeded_for(count));
    let is_lenient =
        spec.policy == MatchPolicy::OnceSatisfied && count.running + succeeded.len() > 0;
    let stated = pods.iter().find_map(|pod| gang.member(*pod)?.membership.delays_members.clone());
    let divided = if pods.len() < needed {
        let (present, minimum) = ((gang.minimum() - needed + pods.len()) as u32, spec.minimum);
        Err(GangWait::Incomplete { counted: Counted::Members, present, minimum, delayed_by: None })
    } else {
        Parts::new(state, (gang, spec), pods, succeeded)?.with_minimum(needed, is_lenient)
    };
    divided.map_err(|mut wait| {
        if let GangWait::Incomplete { delayed_by, .. } = &mut wait {
            *delayed_by = spec.delays_members.clone().or(stated).filter(|_| count.running == 0);
        }
        wait
    })
}

/// One request for all the gangs.
fn join(state: &State, gangs: Vec<(&ObjectKey, Divided)>, now: Moment) -> Request {
    let root = (gangs.len() > 1).then(|| linking_group(gangs.iter().map(|own| &own.1.groups[0])));
    let has_root = root.is_some();
    let (mut groups, mut members) = (SmallVec::from_iter(root), SmallVec::<[Member; 1]>::new());
    let is_optional = gangs.iter().all(|(_, divided)| divided.is_optional);
    for (key, divided) in gangs {
        let first = groups.len();
        groups.extend(divided.groups.into_iter().map(|group| match group.parent {
            Some(parent) => Group { parent: Some(first + parent), ..group },
            None => Group { parent: has_root.then_some(0), gang: Some(key.clone()), ..group },
        }));
        for (pod, group, is_gathered) in divided.members {
            let (group, rank) = (first + group, members.len());
            members.push(Member { group, is_gathered, rank, ..member(state, pod, now) });
        }
    }
    Request { is_optional, ..Request::new(groups, members) }
}

/// The nodes on which pods are shutting down for a gang with preferred levels. As the first of them
/// go, it could start scattered over other nodes, and the rest would have been evicted for nothing.
fn preempted_nodes(state: &State, request: &Request, now: Moment) -> Option<Vec<NodeId>> {
    let first = request.members.first().filter(|_| request.has_preferred_levels())?;
    let nomination = state.reservations.of(first.pod()).filter(|own| {
        let ends_soon = |end| end <= own.since.saturating_add(LONGEST_WAIT_FOR_DOMAINS);
        own.purpose == Purpose::Preempt
            && own.is_worth_waiting_for(&state.ledger, now)
            && own.awaited(&state.ledger).all(|victim| victim.stuck_at.is_some_and(ends_soon))
    })?;
    let holders = nomination.holders().iter().filter_map(|(_, id)| state.ledger.holder(*id));
    let mut nodes: Vec<NodeId> = holders.map(|holder| holder.node).collect();
    nodes.sort_unstable();
    nodes.dedup();
    Some(nodes)
}

/// A link into another namespace needs that gang's consent. Otherwise a tenant could have another
/// team's pods placed, reserved for and reported on as part of its own request.
fn may_link(state: &State, gang: &ObjectKey, other: &ObjectKey) -> bool {
    let theirs = || state.gangs.get(other)?.spec();
    gang.namespace == other.namespace || theirs().is_some_and(|spec| spec.linked.contains(gang))
}

/// Whether a linked gang need not be waited for: it runs, or it has done its part of the run in
/// which the other gang now starts again.
fn has_started(state: &State, linked: &ObjectKey, is_restart: bool) -> bool {
    let has_succeeded = state.gangs.get(linked).is_some_and(|gang| gang.succeeded() > 0);
    !state.ledger.active_members(linked).is_empty()
        || (is_restart && has_succeeded && state.entry_of_gang(linked).is_none())
}

/// Each linked gang keeps its own rules. Beyond that they are kept together where they can be.
fn linking_group<'a>(gangs: impl Iterator<Item = &'a Group> + Clone) -> Group {
    let preferred = gangs.clone().flat_map(|gang| &gang.levels.preferred);
    let mut seen = HashSet::default();
    let levels = preferred.chain(gangs.clone().flat_map(|gang| &gang.levels.required));
    let preferred = levels.filter(|level| seen.insert(*level)).cloned().collect();
    let running = gangs.flat_map(|gang| &gang.running).copied().collect();
    Group { levels: Levels { required: None, preferred }, running, ..Group::default() }
}

fn member(state: &State, pod: PodId, now: Moment) -> Member {
    let reserved = state.reservations.holder_of(pod).and_then(|(id, position)| {
        let holder = state.ledger.holder(id)?;
        Some(Reserved {
            reservation: holder.owner.reservation()?,
            holder: id,
            position,
            node: holder.node,
        })
    });
    Member {
        id: state.pods[pod].holder,
        holder: state.pods.unplaced_holder(pod, now),
        group: 0,
        is_gathered: true,
        rank: 0,
        reserved,
        kind: 0,
    }
}

/// Something of which a gang's members together need more than all nodes have.
pub(super) fn exceeds_cluster(ledger: &Ledger, essential: &Request) -> Option<Outlook> {
    let shapes = essential.members.iter().map(|member| &*member.class().shape);
    let first = shapes.clone().next().filter(|_| essential.members.len() > 1)?;
    // Claims may be met by partitions and shares, of which there is no one number.
    let has_claims = shapes.clone().any(|shape| !shape.claims.is_empty());
    let devices = first.devices.iter().filter(|_| !has_claims).map(|demand| {
        let mut all = shapes.clone().flat_map(|shape| &shape.devices);
        let measure = if all.all(|other| other.whole) { Measure::Count } else { Measure::Memory };
        QuotaResource::Device { kind: demand.kind, measure, model: None }
    });
    devices.chain(["cpu", "memory"].map(|name| QuotaResource::Plain(name.into()))).find_map(
        |resource| {
            let needs: Amount = shapes.clone().map(|shape| resource.estimate(shape, 0)).sum();
            let mut has = 0;
            let is_enough = ledger.nodes().any(|(_, node)| {
                has += resource.capacity(&node.object, &ledger.catalog);
                has >= needs
            });
            (needs > 0 && !is_enough).then_some(Outlook::ExceedsCluster { resource, needs, has })
        },
    )
}
