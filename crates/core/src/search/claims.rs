//! Whether a pod's ResourceClaims can be met on a node, and with which devices.
//!
//! The first two layers of the search look at one node alone. So they check only the claims that
//! are the pod's own, and take the pools that span nodes to be idle. [`ClaimNeeds`] checks the rest.

use std::borrow::Cow;
use std::sync::Arc;

use crate::device::{Catalog, Demand, KindId};
use crate::dra::{
    self, Choice, ClaimRejection, OpenDevices, Pick, PluginUse, PoolView, Problem, UsedDevice,
};
use crate::holder::Owner;
use crate::ledger::{Ledger, NodeState, Requested};
use crate::model::{ClaimAllocation, NodePolicy, ObjectKey, Shape};
use crate::reason::{Blocker, Cause, ClaimBlocker, QuotaRejection, Rejection};

/// Kubernetes' limit on the entries in a claim's `reservedFor`.
const MOST_CONSUMERS: usize = 256;
/// Where counting the pods that a node's devices hold stops.
const MOST_COUNTED: u32 = 256;

/// For the claims that are the pod's own.
fn problem<'a>(
    catalog: &Catalog,
    shape: &'a Shape,
    (node, requested): (&'a NodeState, &'a Requested),
    pools: &'a [PoolView],
) -> Problem<'a> {
    let in_use = |kind: KindId| {
        let is_wanted = shape.devices.iter().any(|demand: &Demand| demand.kind == kind)
            && !shape.claims_instead(&catalog[kind].count_resource, &node.object);
        let is_known = !is_wanted && requested.unaccounted.iter().all(|(own, _)| *own != kind);
        (is_wanted || requested.counted(kind) > 0).then_some((kind, is_known))
    };
    let listed = node.object.inventories.iter().map(|inventory| inventory.kind);
    let offered = listed.chain(node.only_counted.iter().map(|(kind, _)| *kind));
    Problem {
        node: &node.object,
        pools,
        claims: shape.claims.iter().enumerate().filter(|(_, own)| own.shared.is_none()).collect(),
        plugin: PluginUse { cards: &requested.cards, kinds: offered.filter_map(in_use).collect() },
        is_open: None,
        choice: Choice::Any,
    }
}

fn choice_of(shape: &Shape) -> Choice {
    if shape.node_policy == NodePolicy::Spread { Choice::Spread } else { Choice::Pack }
}

/// Whether the pod's own claims fit, as far as one node tells.
pub(super) fn fit(
    catalog: &Catalog,
    shape: &Shape,
    node: &NodeState,
    requested: &Requested,
) -> bool {
    shape.claims.is_empty()
        || dra::allocate(&problem(catalog, shape, (node, requested), &requested.pools), None)
            .is_ok()
}

/// The devices that the pod's own claims would get, by their place in the node's pools.
pub(super) fn picks<'a>(
    catalog: &Catalog,
    shape: &'a Shape,
    node: &'a NodeState,
) -> Option<Vec<Pick<'a>>> {
    if shape.claims.is_empty() {
        return Some(Vec::new());
    }
    let problem = problem(catalog, shape, (node, &node.requested), &node.requested.pools);
    dra::allocate(&Problem { choice: choice_of(shape), ..problem }, None).ok()
}

/// How many pods of the shape get their own claims on the node, one after another.
pub(super) fn most_served(
    catalog: &Catalog,
    shape: &Shape,
    node: &NodeState,
    requested: &Requested,
) -> u32 {
    let mut pools = requested.pools.clone();
    for served in 0..MOST_COUNTED {
        let problem =
            Problem { choice: Choice::Pack, ..problem(catalog, shape, (node, requested), &pools) };
        let Ok(picks) = dra::allocate(&problem, None) else { return served };
        let taken = Vec::from_iter(picks.iter().map(|pick| (pick.pool, problem.result_of(pick))));
        if taken.iter().all(|(_, result)| result.admin_access) {
            break;
        }
        drop(problem);
        taken.iter().for_each(|(pool, result)| pools[*pool].count(result, 1));
    }
    u32::MAX
}

/// Says whether a pod's quotas can pay for these devices.
pub(super) type Affordable<'a> = &'a dyn Fn(&[UsedDevice<'_>]) -> Result<(), QuotaRejection>;

/// A pod's claims, looked up once for a whole search.
pub(super) struct ClaimNeeds<'a> {
    ledger: &'a Ledger,
    shape: &'a Shape,
    /// One for each claim.
    allocated: Vec<Option<Allocated<'a>>>,
}

/// The allocation that a claim has already.
#[derive(Clone, Copy)]
struct Allocated<'a> {
    allocation: &'a Arc<ClaimAllocation>,
    /// Its devices count as taken. They do not while all the claim's other pods are victims.
    is_taken: bool,
    /// Another pod's quota is charged for it.
    is_paid: bool,
}

impl<'a> ClaimNeeds<'a> {
    pub fn new(ledger: &'a Ledger, shape: &'a Shape) -> Result<Self, Cause> {
        let look_up = |key: Option<&ObjectKey>| {
            let Some((key, claim)) = key.and_then(|key| ledger.claims.objects.get_key_value(key))
            else {
                return Ok(None);
            };
            let blocked = |why| Err(Cause::Blocked(Blocker::Claim(key.name.clone(), why)));
            let Some(allocation) = ledger.claims.allocation_of(claim) else {
                // Otherwise each of the claim's pods would evict for devices of its own.
                let mut holders =
                    ledger.claims.all_holders(&claim.id).filter_map(|id| ledger.holder(id));
                let is_nominated = holders.any(|own| matches!(own.owner, Owner::Nomination(..)));
                return if is_nominated { blocked(ClaimBlocker::AwaitsVictims) } else { Ok(None) };
            };
            let holders = ledger.claims.holders(&claim.id, allocation).len();
            if holders.max(claim.reserved_for.len()) >= MOST_CONSUMERS {
                return blocked(ClaimBlocker::Full);
            }
            let is_taken = ledger.claims.is_charged(&claim.id, allocation);
            Ok(Some(Allocated { allocation, is_taken, is_paid: holders > 0 }))
        };
        let allocated = shape.claims.iter().map(|claim| look_up(claim.shared.as_ref()));
        Ok(Self { ledger, shape, allocated: allocated.collect::<Result<_, _>>()? })
    }

    /// One allocation for each claim.
    pub fn check(
        &self,
        node: &NodeState,
        is_open: OpenDevices<'_>,
        affordable: Option<Affordable<'_>>,
    ) -> Result<Vec<Arc<ClaimAllocation>>, Rejection> {
        let (shape, reject) = (self.shape, |why: ClaimRejection| Rejection::Claim(Box::new(why)));
        if shape.claims.is_empty() {
            return Ok(Vec::new());
        }
        let pools = self.pools_of(node);
        let claims = shape.claims.iter().enumerate();
        let problem = Problem {
            claims: claims.clone().filter(|(at, _)| self.allocated[*at].is_none()).collect(),
            is_open,
            choice: choice_of(shape),
            ..problem(&self.ledger.catalog, shape, (node, &node.requested), &pools)
        };
        for (claim, allocated) in shape.claims.iter().zip(&self.allocated) {
            allocated
                .iter()
                .try_for_each(|own| problem.check_allocated(claim, own.allocation))
                .map_err(reject)?;
        }
        let allocations = |picks: &[Pick<'_>]| -> Vec<_> {
            let of = |at: usize| {
                self.allocated[at]
                    .map_or_else(|| problem.allocation(at, picks), |own| own.allocation.clone())
            };
            (0..shape.claims.len()).map(of).collect()
        };
        let cost = |picks: &[Pick<'_>]| {
            let Some(affordable) = affordable else { return Ok(()) };
            let allocations = allocations(picks);
            let unpaid =
                claims.clone().filter(|(at, _)| self.allocated[*at].is_none_or(|own| !own.is_paid));
            let used = unpaid
                .flat_map(|(at, claim)| self.ledger.pools.used_devices(claim, &allocations[at]));
            affordable(&Vec::from_iter(used))
        };
        cost(&[]).map_err(Rejection::Quota)?;
        let mut vetoed = None;
        let mut veto = |picks: &[Pick<'_>]| cost(picks).map_err(|why| vetoed = Some(why)).is_ok();
        match dra::allocate(&problem, Some(&mut veto)) {
            Ok(picks) => Ok(allocations(&picks)),
            // The quota is to blame only if the devices are there.
            Err(why) => match vetoed.map(|over| (over, dra::allocate(&problem, None))) {
                Some((over, Ok(picks))) => {
                    Err(Rejection::Quota(cost(&picks).err().unwrap_or(over)))
                }
                Some((_, Err(why))) => Err(reject(why)),
                None => Err(reject(why)),
            },
        }
    }

    /// What is taken of the node, as a device plugin's cards must be checked against it. Claims can
    /// hold those through a pool that spans nodes too.
    pub fn requested_on<'n>(&self, node: &'n NodeState) -> Cow<'n, Requested> {
        let mut requested = Cow::Borrowed(&node.requested);
        if !self.shape.devices.is_empty()
            && let Cow::Owned(pools) = self.pools_of(node)
        {
            requested.to_mut().pools = pools;
        }
        requested
    }

    /// The node's pools with all that is really taken of them.
    fn pools_of<'n>(&self, node: &'n NodeState) -> Cow<'n, [PoolView]> {
        let mut pools = Cow::Borrowed(&node.requested.pools[..]);
        for (position, view) in node.requested.pools.iter().enumerate() {
            if let Some(real) =
                self.ledger.pools.view(&view.pool.id).filter(|_| view.pool.node.is_none())
            {
                pools.to_mut()[position] = real.clone();
            }
        }
        let uncharged = self.allocated.iter().flatten().filter(|own| !own.is_taken);
        for result in uncharged.flat_map(|own| &own.allocation.results) {
            pools.to_mut().iter_mut().for_each(|view| view.count(result, 1));
        }
        pools
    }
}
