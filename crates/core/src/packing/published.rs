//! Shows packing the devices of a DRA driver as it sees cards: as units that are more or less free.

use super::size_class::Slices;
use crate::dra::{self, Choice, Pick, PluginUse, PoolView, Problem};
use crate::ledger::NodeState;
use crate::model::{Name, Shape};

/// The node's own pool of this driver, with its position among the node's pools.
pub(super) fn pool_of<'a>(node: &'a NodeState, driver: &Name) -> Option<(usize, &'a PoolView)> {
    node.requested.pools.iter().enumerate().find(|(_, PoolView { pool, .. })| {
        pool.id.driver == *driver && pool.node.is_some() && !pool.devices.is_empty()
    })
}

/// The shares of a unit that a pod's claims would take of the driver's pool if the node were idle.
/// `None` if they cannot be met there.
pub(super) fn slices(shape: &Shape, node: &NodeState, driver: &Name) -> Option<Slices> {
    let (position, _) = pool_of(node, driver)?;
    let idle = node.requested.pools.iter().map(|view| PoolView::idle(view.pool.clone()));
    let pools = Vec::from_iter(idle);
    let problem = Problem {
        node: &node.object,
        pools: &pools,
        claims: shape.claims.iter().enumerate().collect(),
        plugin: PluginUse::default(),
        is_open: None,
        choice: Choice::Any,
    };
    let share = |pick: &Pick<'_>| {
        let alone = after(&pools[position], position, std::slice::from_ref(pick));
        1.0 - alone.free_share(alone.pool.devices[pick.device].unit)
    };
    let picks = dra::allocate(&problem, None).ok()?;
    let own = picks.iter().filter(|pick| pick.pool == position);
    Some(own.map(share).filter(|share| *share > 0.0).map(|share| (share, 1.0)).collect())
}

/// The pool at this position, once the picks have been taken from it.
pub(super) fn after(view: &PoolView, position: usize, picks: &[Pick<'_>]) -> PoolView {
    let mut view = view.clone();
    for pick in picks.iter().filter(|own| own.pool == position && !own.alternative.admin_access) {
        view.count_at(pick.device, pick.consumed.as_deref(), 1);
    }
    view
}
