//! Finds a place for a Reservation object. It takes only free capacity, and evicts nobody.

use super::Tracked;
use crate::holder::{Allocation, Holder, NodeId, PodId};
use crate::ledger::Ledger;
use crate::model::{InterPod, Name, PodState};
use crate::quota::QuotaCheck;
use crate::reason::Cause;
use crate::scheduler::context::Context;
use crate::scheduler::state::State;
use crate::search::{Choice, Filter, Query};

/// Its own node if that still has the capacity. Otherwise the best node, unless owners run in it.
pub(super) fn find(
    context: &mut Context<'_>,
    tracked: &Tracked,
    owners: &[PodId],
) -> Option<Holder> {
    let Context { state, search, now, .. } = context;
    let State { ledger, pods, classes, reservations, .. } = &mut **state;
    matches!(tracked.object.template.state, PodState::Pending { .. }).then_some(())?;
    let unplaced = pods.unplaced_holder(tracked.placeholder, *now);
    let asked = &unplaced.class;
    // Like a running pod, it need not stay near other pods once it has its place.
    let (affinity, spread, card_spread) = Default::default();
    let inter_pod = InterPod { affinity, spread, card_spread, ..InterPod::clone(&asked.inter_pod) };
    let class = classes.edited(asked, (*asked.shape).clone(), inter_pod);
    let inside = owners.iter().filter_map(|pod| ledger.holder(pods[*pod].holder));
    let own_cards =
        Vec::from_iter(inside.chain(&tracked.whole).flat_map(Holder::device_names).cloned());

    let mut trial = ledger.trial();
    let own = reservations.holder_of(tracked.placeholder).map(|(id, _)| id);
    own.into_iter()
        .chain(owners.iter().map(|pod| pods[*pod].holder))
        .for_each(|id| trial.release(id));
    let node = tracked.node.as_ref().and_then(|node| trial.find_node(node));
    let staying = node.and_then(|node| {
        let filter = search.filter(&trial, &class, QuotaCheck::Max).ok()?;
        with_fewest_other_cards(&trial, &filter, node, &own_cards)
    });
    let may_move = owners.is_empty() && tracked.object.is_ours;
    let place = staying
        .or_else(|| may_move.then(|| search.best(&trial, Query::anywhere(asked)).ok())?)?;
    Some(Holder { class, ends_by: None, ..unplaced }.at(place))
}

/// An owner's card must lie within the place, or the node would be charged for both.
fn with_fewest_other_cards(
    ledger: &Ledger,
    filter: &Filter<'_>,
    node: NodeId,
    own_cards: &[Name],
) -> Option<Allocation> {
    let mut best = filter.check(node, Choice::Any).ok()?;
    let mut closed = Vec::new();
    for card in ledger
        .node(node)
        .object
        .cards()
        .filter(|card| !own_cards.is_empty() && !own_cards.contains(&card.id))
    {
        closed.push(card.id.clone());
        match filter.check(node, Choice::Except(&closed)) {
            Ok(place) => best = place,
            Err(_) => _ = closed.pop(),
        }
    }
    Some(best)
}

/// For one that has found no place.
pub(super) fn why_not(context: &mut Context<'_>, tracked: &Tracked) -> Cause {
    if let PodState::Blocked(blocker) = &tracked.object.template.state {
        return Cause::Blocked(blocker.clone());
    }
    let state = &*context.state;
    let node =
        tracked.node.as_ref().and_then(|node| state.ledger.find_node(node)).map(|node| [node]);
    let query = Query {
        within: node.as_ref().map(|own| &own[..]),
        ..Query::anywhere(&state.pods[tracked.placeholder].class)
    };
    context.search.diagnose(&state.ledger, query).unwrap_or(Cause::NoNode(Vec::new()))
}
