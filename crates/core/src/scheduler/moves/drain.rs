//! Where the pods of some nodes would go if all were evicted at once.

use std::cmp::Reverse;

use foldhash::HashSet;
use smallvec::smallvec;

use super::{NodeCloser, describe, leaving, renewed, shape_as_new};
use crate::holder::{Holder, HolderId, NodeId};
use crate::plan::{self, Group, Member, Request};
use crate::quota::QuotaCheck;
use crate::reason::{Cause, GangWait, Reason};
use crate::scheduler::context::Context;
use crate::scheduler::{report, requests};
use crate::snapshot::moves::MovePlan;

/// So many pods are planned together, which finds places that one after another would miss.
const MOST_PLANNED_TOGETHER: usize = 256;

pub(in crate::scheduler) fn drain(context: &mut Context<'_>, nodes: &[NodeId]) -> MovePlan {
    context.state.ledger.update_quotas();
    let closer = NodeCloser::new(context);
    let pods = Vec::from_iter(nodes.iter().flat_map(|node| leaving(context.state, *node)));
    let before = Vec::from_iter(
        pods.into_iter().filter_map(|id| Some((id, context.state.ledger.replace(id, None)?))),
    );
    nodes.iter().for_each(|node| _ = closer.close(context.state, *node));

    let (mut members, singles): (Vec<_>, Vec<_>) =
        before.iter().partition(|(_, own)| own.class.attributes.gang.is_some());
    if !place_together(context, &singles) {
        members.extend(singles);
    }
    members.sort_by_cached_key(|(_, own)| Reverse(plan::size(&own.class.shape)));
    // One pod's place can open one for a pod that must be near it.
    loop {
        let left = members.len();
        members.retain(|pod| {
            let request = request_for(context, pod);
            !place(context, &request)
        });
        if members.len() == left
            || !members.iter().any(|(_, own)| own.class.inter_pod.needs_other_pods())
        {
            break;
        }
    }

    let others = Vec::from_iter(
        context.state.ledger.nodes().map(|(id, _)| id).filter(|id| !nodes.contains(id)),
    );
    let why = |pod: &&(HolderId, Holder)| {
        let request = Request { nodes: Some(others.clone()), ..request_for(context, pod) };
        let reason = report::diagnose(&mut context.state.ledger, context.search, &request);
        (pod.1.key.clone(), reason.unwrap_or(Cause::NoNode(Vec::new()).into()))
    };
    let mut stuck: Vec<(_, Reason)> = members.iter().map(why).collect();
    // A gang's members are bound only if enough of them can be.
    let mut seen = HashSet::default();
    for (at, (_, held)) in members.iter().enumerate() {
        let Some(gang) = held.class.attributes.gang.as_ref().filter(|gang| seen.insert(*gang))
        else {
            continue;
        };
        let state = &mut *context.state;
        let (fit, needed) =
            (state.ledger.active_members(gang).len() as u32, state.gangs.minimum_of(gang) as u32);
        let wait = GangWait::DoesNotFit {
            fit,
            needed,
            linked: 0,
            within: None,
            cause: Box::new(stuck[at].1.cause.clone()),
        };
        for (id, other) in before
            .iter()
            .filter(|(_, own)| fit < needed && own.class.attributes.gang.as_ref() == Some(gang))
        {
            stuck.extend(
                state
                    .ledger
                    .replace(*id, None)
                    .map(|_| (other.key.clone(), Cause::Gang(gang.clone(), wait.clone()).into())),
            );
        }
    }
    let unplaced = before.iter().filter(|(id, _)| context.state.ledger.holder(*id).is_none());
    let occupied = HashSet::from_iter(unplaced.map(|(_, own)| own.node));
    let freed = nodes.iter().copied().filter(|node| !occupied.contains(node));
    MovePlan { stuck, ..describe(context, &before, freed) }
}

/// A gang's member keeps to its gang's levels.
fn request_for(context: &mut Context<'_>, (_, held): &(HolderId, Holder)) -> Request {
    let state = &mut *context.state;
    let shape = shape_as_new(state, held);
    let holder = renewed(held, state.classes.with_shape(&held.class, shape));
    let mut request = requests::for_pod(state, held.owner.pod(), context.now);
    request.members.iter_mut().for_each(|member| member.holder = holder.clone());
    request
}

fn place_together(context: &mut Context<'_>, pods: &[&(HolderId, Holder)]) -> bool {
    if !(2..=MOST_PLANNED_TOGETHER).contains(&pods.len()) {
        return false;
    }
    let members: Vec<Member> =
        pods.iter().flat_map(|pod| request_for(context, pod).members).collect();
    place(
        context,
        &Request::new(smallvec![Group { minimum: pods.len(), ..Group::default() }], members.into()),
    )
}

fn place(Context { state, search, .. }: &mut Context<'_>, request: &Request) -> bool {
    let Ok(plan) = plan::place(&mut state.ledger, search, request, QuotaCheck::Max) else {
        return false;
    };
    for (member, place) in plan.placements {
        let member = &request.members[member];
        state.ledger.replace(member.id, Some(member.holder.clone().at(place)));
    }
    true
}
