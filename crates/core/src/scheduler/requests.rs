//! Turns a queue entry into a placement request.

use foldhash::HashSet;
use smallvec::{SmallVec, smallvec};

use super::state::State;
use crate::gangs::Members;
use crate::holder::PodId;
use crate::ledger::Ledger;
use crate::model::{Amount, GangSpec, MOST_LINKED_GANGS, Moment, Name, ObjectKey};
use crate::plan::{Group, Member, Request, Reserved};
use crate::queue::{EntryId, EntryKey};
use crate::quota::{Measure, QuotaResource};
use crate::reason::{Cause, GangWait, Outlook};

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
    let gang = state.pods[pod].class.attributes.gang.as_ref();
    let known = gang.and_then(|key| Some((key, state.gangs.get(key)?.spec()?)));
    let group = known.map_or_else(Group::default, |(key, spec)| group_of(key, spec, 0));
    Request::new(smallvec![group], smallvec![member(state, pod, 0, now)])
}

fn for_gang(state: &State, first: &ObjectKey, now: Moment) -> Result<Request, Cause> {
    let (mut groups, mut members) = (SmallVec::<[Group; 1]>::new(), SmallVec::new());
    let (mut keys, mut seen) = (vec![first], HashSet::from_iter([first]));
    while let Some(&key) = keys.get(groups.len()) {
        let wait = |wait: GangWait| Cause::Gang(key.clone(), wait);
        let known = state.gangs.get(key).and_then(|gang| Some((gang, gang.spec()?)));
        let (gang, spec) = known.ok_or_else(|| wait(GangWait::Undefined))?;
        if let Some(problem) = &spec.problem {
            return Err(wait(GangWait::Invalid(problem.clone())));
        }
        let pods: Vec<PodId> = state
            .entry_of_gang(key)
            .into_iter()
            .flat_map(|entry| state.queue[entry].pods())
            .collect();
        let controller = |pod: &PodId| state.pods[*pod].class.attributes.controller.as_ref();
        let waiting: Vec<_> = pods.iter().map(controller).collect();
        let count = Members { running: state.ledger.active_members(key).len(), waiting: &waiting };
        let needed = gang.needed(count);
        if waiting.len() < needed {
            let present = (gang.minimum() - needed + waiting.len()) as u32;
            return Err(wait(GangWait::Incomplete { present, minimum: spec.minimum }));
        }
        // A gang that runs has already started together with its links.
        if count.running == 0 && needed > 0 {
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
        members.extend(pods.into_iter().map(|pod| member(state, pod, groups.len(), now)));
        groups.push(group_of(key, spec, needed));
    }
    if groups.len() > 1 {
        let root = linking_group(&groups);
        groups.iter_mut().for_each(|group| group.parent = Some(0));
        groups.insert(0, root);
        members.iter_mut().for_each(|member: &mut Member| member.group += 1);
    }
    Ok(Request::new(groups, members))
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
fn linking_group(gangs: &[Group]) -> Group {
    let preferred = gangs.iter().flat_map(|gang| &gang.preferred_levels);
    let mut seen = HashSet::default();
    let levels = preferred.chain(gangs.iter().flat_map(|gang| &gang.required_level));
    let preferred_levels: Vec<Name> = levels.filter(|level| seen.insert(*level)).cloned().collect();
    Group { preferred_levels, ..Group::default() }
}

fn group_of(gang: &ObjectKey, spec: &GangSpec, minimum: usize) -> Group {
    Group {
        parent: None,
        gang: Some(gang.clone()),
        minimum,
        required_level: spec.required_level.clone(),
        preferred_levels: spec.preferred_levels.clone(),
    }
}

fn member(state: &State, pod: PodId, group: usize, now: Moment) -> Member {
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
        group,
        reserved,
        kind: 0,
    }
}

/// Something of which a gang's members together need more than all nodes have.
pub(super) fn exceeds_cluster(ledger: &Ledger, essential: &Request) -> Option<Outlook> {
    let shapes = essential.members.iter().map(|member| &*member.class().shape);
    let first = shapes.clone().next().filter(|_| essential.members.len() > 1)?;
    let devices = first.devices.iter().map(|demand| {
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
