//! Rebuilds the table of reservations from what the waiting pods' statuses say.

use super::apply::{Applier, Intent};
use super::context::Context;
use super::requests;
use super::state::State;
use crate::holder::NodeId;
use crate::model::Moment;
use crate::plan::{self, Member, Plan, Request};
use crate::preemption::{DryRun, Policy};
use crate::queue::{EntryId, Tier};
use crate::reservations::Purpose;
use crate::settings::Settings;

/// Plans again, on the same nodes, each reservation that waiting pods' statuses describe.
pub(super) fn restore_reservations(context: &mut Context<'_>, applier: &mut Applier) {
    let state = &mut *context.state;
    state.ledger.update_quotas();
    let recorded = state.pods.iter().filter_map(|(id, pod)| Some((pod.recorded.as_ref()?.0, id)));
    // Nominations come first, as the other reservations were made around them.
    let mut pods: Vec<_> = recorded
        .map(|(purpose, id)| (purpose == Purpose::AwaitEnd, state.pods.position(id)))
        .collect();
    pods.sort_unstable();
    let mut tried = foldhash::HashSet::default();
    for (awaits_end, position) in pods {
        let state = &mut *context.state;
        let Some(entry) = state
            .entry_of(position.pod)
            .filter(|_| state.reservations.id_of(position.pod).is_none())
        else {
            continue;
        };
        let entry = state.separate(position.pod, entry);
        if tried.insert(entry) {
            restore(
                context,
                applier,
                entry,
                if awaits_end { Purpose::AwaitEnd } else { Purpose::Preempt },
            );
        }
    }
}

fn restore(context: &mut Context<'_>, applier: &mut Applier, entry: EntryId, purpose: Purpose) {
    let Context { state, now, .. } = context;
    if purpose == Purpose::AwaitEnd {
        state.queue[entry].waiting.may_reserve = true;
    }
    if let Some((request, nodes)) = as_recorded(state, entry, *now) {
        let preemptor = request.preemptor();
        let (ledger, search, policy) = context.for_planner(purpose, &preemptor);
        // The victims of a nomination are terminating already. Nobody else is evicted for it here.
        let settings = Settings { preempt: false, reclaim: false, ..policy.settings };
        let policy = Policy { settings, ..policy };
        let mut dry_run = DryRun::new(purpose, request.members.iter().map(|member| member.class()));
        dry_run.estimate(nodes.into_iter(), ledger, &policy);
        // A nomination whose victims are gone needs no holder. Its pod is simply tried first.
        let is_needed = |plan: &Plan| purpose == Purpose::AwaitEnd || !plan.victims.is_empty();
        if let Some(plan) =
            plan::preempt(ledger, search, &request, &policy, &dry_run).filter(is_needed)
        {
            applier.apply(context, (entry, &request), &plan, Intent::Reserve(purpose));
        }
    }
    let tier = if purpose == Purpose::Preempt { Tier::Resumed } else { Tier::Normal };
    context.state.queue.make_ready(entry, tier);
}

/// The request of those members whose status names a node, limited to those nodes. `None` if they
/// are too few, as when the last leader stopped in the middle of writing.
fn as_recorded(state: &State, entry: EntryId, now: Moment) -> Option<(Request, Vec<NodeId>)> {
    let mut request = requests::for_entry(state, entry, now).ok()?;
    let node_of =
        |member: &Member| state.ledger.find_node(&state.pods[member.pod()].recorded.as_ref()?.1);
    request.members.retain(|member| node_of(member).is_some());
    let mut nodes: Vec<NodeId> = request.members.iter().filter_map(node_of).collect();
    nodes.sort_unstable();
    nodes.dedup();
    request.nodes = Some(nodes.clone());
    request.is_met_by(0..request.members.len()).then(|| (request.essential(), nodes))
}
