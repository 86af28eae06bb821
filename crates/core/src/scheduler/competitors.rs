//! Keeps a pod from evicting others for capacity that somebody else would then take.
//!
//! A preemptor that ends up beyond its guarantee has less protection than its victims had. A waiting
//! pod that could not displace them may be able to displace it, and they would have gone for nothing.
//! So what the waiting pods would do next is played through in a trial.

use super::context::Context;
use super::requests;
use crate::holder::{EquivalenceClass, NodeId, PodId};
use crate::ledger::{Ledger, Trial};
use crate::plan::{self, Plan, Request};
use crate::preemption::{DryRun, Policy, Preemptor, VictimReason};
use crate::queue::{EntryId, EntryKey, Tier};
use crate::reason::Other;
use crate::reservations::Purpose;

/// How many entries are played through from the head of the queue, and again how many of those
/// further back that could displace the preemptor.
const ENTRIES_TRIED: usize = 24;

/// How many identical pods of one entry are played through. The first may find free capacity, and
/// only a later one displace the preemptor.
const PODS_TRIED: usize = 8;

/// A waiting pod or gang that would take the capacity of a plan.
pub(super) struct Competitor {
    pub entry: EntryId,
    pub name: Other,
    /// The nodes on which it would.
    pub nodes: Vec<NodeId>,
}

/// The first waiting pod or gang that would displace the request's members once they run.
pub(super) fn find_competitor(
    context: &mut Context<'_>,
    request: &Request,
    plan: &Plan,
) -> Option<Competitor> {
    if !plan.victims.iter().any(|victim| victim.is_evicted()) {
        return None;
    }
    let mut nodes: Vec<NodeId> = plan.placements.iter().map(|(_, place)| place.node).collect();
    nodes.sort_unstable();
    nodes.dedup();
    let others = next_in_queue(context, request, plan);
    let nobody = Preemptor::default();
    let (ledger, search, policy) = context.for_planner(Purpose::Preempt, &nobody);
    let mut trial = ledger.trial();
    assume_done(&mut trial, request, plan);
    let done = trial.mark();
    let mut order: Vec<&(EntryId, Request)> = others.iter().collect();
    let (harmless, threats): (Vec<_>, Vec<_>) = order.iter().copied().partition(|(_, other)| {
        !other.members.iter().any(|member| could_displace(&trial, &policy, member.class(), request))
    });
    // A quota's share can send an entry to the back of the queue, so the worst order is tried too.
    let mut worst_order =
        (!threats.is_empty() && !harmless.is_empty()).then(|| [harmless, threats].concat());
    loop {
        for (entry, other) in order {
            let preemptor = other.preemptor();
            let policy = Policy { preemptor: &preemptor, ..policy };
            let classes = other.members.iter().map(|member| member.class());
            let mut dry_run = DryRun::new(Purpose::Preempt, classes);
            dry_run.estimate(nodes.iter().copied(), &trial, &policy);
            let Some(next) = plan::preempt(trial.ledger(), search, other, &policy, &dry_run) else {
                continue;
            };
            assume_done(&mut trial, other, &next);
            let lost = plan
                .placements
                .iter()
                .filter(|(member, _)| trial.holder(request.members[*member].id).is_none());
            let nodes: Vec<NodeId> = lost.map(|(_, place)| place.node).collect();
            if !nodes.is_empty() {
                return Some(Competitor { entry: *entry, name: other.name(), nodes });
            }
        }
        trial.rewind(done);
        order = worst_order.take()?;
    }
}

/// Whether a pod of `class` may displace the request's members, which are in the ledger.
fn could_displace(
    ledger: &Ledger,
    policy: &Policy<'_>,
    class: &EquivalenceClass,
    request: &Request,
) -> bool {
    // The members of a gang are nearly always in one quota, so two of them stand for the rest.
    let members = request.members.first().into_iter().chain(request.members.last());
    let mut holders = members.filter_map(|member| ledger.holder(member.id));
    holders.any(|holder| policy.reason(ledger, class, holder).is_some())
}

/// Makes the ledger look as if the victims had gone and the members were running.
pub(super) fn assume_done(trial: &mut Trial<'_>, request: &Request, plan: &Plan) {
    let reserved = request.members.iter().filter_map(|member| Some(member.reserved?.holder));
    reserved.chain(plan.victims.iter().map(|victim| victim.id)).for_each(|id| trial.release(id));
    for (member, allocation) in &plan.placements {
        let member = &request.members[*member];
        trial.hold(member.id, member.holder.clone().at(allocation.clone()));
    }
}

/// The requests that could compete with the plan, in the order in which they would be tried.
fn next_in_queue(
    context: &mut Context<'_>,
    request: &Request,
    plan: &Plan,
) -> Vec<(EntryId, Request)> {
    let state = &*context.state;
    let own: foldhash::HashSet<PodId> = request.members.iter().map(|member| member.pod()).collect();
    let lowest = request.members.iter().map(|member| member.class().attributes.priority).min();
    let released = plan.victims.iter().filter(|victim| victim.reason == VictimReason::BrokenGang);
    let released = foldhash::HashSet::from_iter(
        released.filter_map(|own| own.holder.class.attributes.gang.as_ref()),
    );
    let mut entries: Vec<_> = (state.queue.entries())
        .filter_map(|(id, entry)| {
            let class = &state.pods[entry.pods().next().filter(|pod| !own.contains(pod))?].class;
            // Without quotas, only a higher priority can displace anyone.
            let matters =
                state.ledger.accounts.is_in_use() || Some(class.attributes.priority) > lowest;
            // A gang that is released will need all its members again, and not only those that wait now.
            let is_released =
                class.attributes.gang.as_ref().is_some_and(|gang| released.contains(gang));
            (matters && !is_released)
                .then(|| (state.queue.rank(id, Tier::Normal), id, class.clone()))
        })
        .collect();
    entries.sort_unstable_by_key(|(rank, ..)| *rank);
    let mut further_back = entries.split_off(entries.len().min(ENTRIES_TRIED));
    if !further_back.is_empty() {
        let nobody = Preemptor::default();
        let (ledger, _, policy) = context.for_planner(Purpose::Preempt, &nobody);
        let mut trial = ledger.trial();
        assume_done(&mut trial, request, plan);
        further_back.retain(|(.., class)| could_displace(&trial, &policy, class, request));
    }
    let (state, now) = (&*context.state, context.now);
    let mut requests = Vec::new();
    for (_, entry, _) in entries.into_iter().chain(further_back.into_iter().take(ENTRIES_TRIED)) {
        if let EntryKey::Class(_) = state.queue[entry].key() {
            let pods = state.queue[entry].pods().take(PODS_TRIED);
            requests
                .extend(pods.map(|pod| (entry, requests::for_pod(state, pod, now).essential())));
        } else if let Ok(other) = requests::for_entry(state, entry, now)
            && other.members.iter().all(|member| !own.contains(&member.pod()))
        {
            requests.push((entry, other.essential()));
        }
    }
    requests
}
