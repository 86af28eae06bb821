//! Finds out whether it is only another pod's reservation that keeps a pod waiting.
//!
//! To the search, reserved capacity looks like any that is in use. Its owner would look for the pods
//! on those cards and find none.

use crate::holder::{EquivalenceClass, Holder, HolderId, HolderState, NodeId, PodId};
use crate::ledger::Ledger;
use crate::plan::{self, Request};
use crate::quota::QuotaCheck;
use crate::reason::{Cause, Other};
use crate::search::Search;
use crate::search::fit::fits;

/// How many nodes are tried for a single pod, as each try has the node ranked again.
const MOST_NODES_FOR_ONE_POD: usize = 8;

/// A node that would have the capacity for a pod, were none of it reserved for others.
pub(super) struct ReservedNode {
    pub node: NodeId,
    pub reserved_for: Other,
    pub holders: Vec<HolderId>,
}

/// `classes` are those of the waiting pods, and `is_own` tells which pods these are.
pub(super) fn reserved_nodes<'a>(
    ledger: &'a Ledger,
    classes: &'a [&'a EquivalenceClass],
    is_own: impl Fn(PodId) -> bool + 'a,
) -> impl Iterator<Item = ReservedNode> + 'a {
    ledger.nodes_with_reservations().filter_map(move |id| {
        let is_for_another = |(_, holder): &(HolderId, &Holder)| {
            holder.state() == HolderState::Reserved && !is_own(holder.owner.pod())
        };
        let reserved = ledger.holders_on(id).filter(is_for_another);
        let (_, first) = reserved.clone().next()?;
        let (node, requested) = (ledger.node(id), ledger.requested_by_pods(id));
        classes.iter().find(|class| {
            class.shape.may_run_on(&node.object)
                && fits(&ledger.catalog, &class.shape, node, &requested)
        })?;
        let reserved_for = match first.class.attributes.gang.clone() {
            Some(gang) => Other::Gang(gang),
            None if first.class.attributes.is_reservation_template => {
                Other::Reservation(first.key.clone())
            }
            None => Other::Pod(first.key.clone()),
        };
        Some(ReservedNode { node: id, reserved_for, holders: reserved.map(|(id, _)| id).collect() })
    })
}

/// For a request that does not fit: the reservation that it would fit without.
pub(super) fn cause(ledger: &mut Ledger, search: &mut Search, request: &Request) -> Option<Cause> {
    ledger.nodes_with_reservations().next()?;
    let own: foldhash::HashSet<PodId> = request.members.iter().map(|member| member.pod()).collect();
    let mut classes: Vec<&EquivalenceClass> =
        request.members.iter().map(|member| &**member.class()).collect();
    classes.dedup_by_key(|class| class.shape.id());
    let most = if request.members.len() == 1 { MOST_NODES_FOR_ONE_POD } else { usize::MAX };
    let nodes: Vec<_> =
        reserved_nodes(ledger, &classes, |pod| own.contains(&pod)).take(most).collect();
    nodes.first()?;
    let mut trial = ledger.trial();
    nodes.iter().flat_map(|node| &node.holders).for_each(|id| trial.release(*id));
    let plan = plan::place(trial.ledger(), search, request, QuotaCheck::Max).ok()?;
    let is_used = |node: &&ReservedNode| plan.placements.iter().any(|own| own.1.node == node.node);
    let ReservedNode { node, reserved_for, .. } = nodes.iter().find(is_used)?;
    let node = trial.node(*node).object.name.clone();
    Some(Cause::Reserved { holder: reserved_for.clone(), node })
}
