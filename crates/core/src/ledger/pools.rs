//! The pools that DRA drivers publish, and what allocated claims take of each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use crate::dra::{Pool, PoolView, UsedDevice};
use crate::model::{
    Amount, ClaimAllocation, ClaimDemand, Device, DeviceClass, DeviceResult, DeviceTaintRule, Name,
    Node, PoolId, ResourceSlice,
};
use crate::quota_resource::QuotaResource;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Pools {
    pools: BTreeMap<PoolId, Entry>,
    pool_of_slice: HashMap<Name, PoolId>,
    rules: BTreeMap<Name, DeviceTaintRule>,
    /// The pools that one node alone reaches, under its name, and under `None` all others.
    by_node: BTreeSet<(Option<Name>, PoolId)>,
}

/// An allocation outlives the slices, which the kubelet deletes whenever it starts.
#[derive(Clone, Debug, Default)]
struct Entry {
    slices: BTreeMap<Name, ResourceSlice>,
    results: Vec<DeviceResult>,
    view: Option<PoolView>,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        (self.results.len(), &self.view) == (other.results.len(), &other.view)
    }
}

/// The pools as they were before a change, and as they are after it.
pub(super) type Changed = Vec<Arc<Pool>>;

impl Pools {
    pub(super) fn set_slice(&mut self, name: Name, slice: Option<ResourceSlice>) -> Changed {
        let before = self.pool_of_slice.remove(&name);
        if let Some(entry) = before.as_ref().and_then(|id| self.pools.get_mut(id)) {
            entry.slices.remove(&name);
        }
        let after = slice.as_ref().map(|slice| slice.pool.clone());
        if let Some(slice) = slice {
            self.pool_of_slice.insert(name.clone(), slice.pool.clone());
            self.pools.entry(slice.pool.clone()).or_default().slices.insert(name, slice);
        }
        self.rebuild(before.into_iter().chain(after).collect())
    }

    pub(super) fn set_rule(&mut self, id: Name, rule: Option<DeviceTaintRule>) -> Changed {
        let before = self.rules.remove(&id);
        let is_covered =
            |pool: &&PoolId| before.iter().chain(&rule).any(|own| own.covers_pool(pool));
        let covered = self.pools.keys().filter(is_covered).cloned().collect();
        self.rules.extend(rule.map(|rule| (id, rule)));
        self.rebuild(covered)
    }

    fn rebuild(&mut self, ids: BTreeSet<PoolId>) -> Changed {
        let mut changed = Changed::new();
        for id in ids {
            let Some(entry) = self.pools.get_mut(&id) else { continue };
            let rules = Vec::from_iter(self.rules.values().filter(|rule| rule.covers_pool(&id)));
            let pool = Pool::new(&Vec::from_iter(entry.slices.values()), &rules);
            if pool.as_ref() != entry.view.as_ref().map(|view| &*view.pool) {
                if let Some(PoolView { pool, .. }) = entry.view.take() {
                    self.by_node.remove(&(pool.node.clone(), id.clone()));
                    changed.push(pool);
                }
                entry.view = pool.map(|pool| PoolView::idle(Arc::new(pool)));
                if let Some(view) = &mut entry.view {
                    entry.results.iter().for_each(|result| view.count(result, 1));
                    self.by_node.insert((view.pool.node.clone(), id.clone()));
                    changed.push(view.pool.clone());
                }
            }
            self.forget_if_unused(&id);
        }
        changed
    }

    /// Adds a result, or with -1 takes it away. Returns its pool, if that is published.
    pub(super) fn count(&mut self, result: &DeviceResult, change: i32) -> Option<&PoolView> {
        let entry = self.pools.entry(result.pool.clone()).or_default();
        if change > 0 {
            entry.results.push(result.clone());
        } else if let Some(at) = entry.results.iter().rposition(|own| own.taken() == result.taken())
        {
            entry.results.swap_remove(at);
        }
        if let Some(view) = &mut entry.view {
            view.count(result, change);
        }
        self.forget_if_unused(&result.pool);
        self.view(&result.pool)
    }

    fn forget_if_unused(&mut self, id: &PoolId) {
        if self.pools.get(id).is_some_and(|own| own.slices.is_empty() && own.results.is_empty()) {
            self.pools.remove(id);
        }
    }

    pub fn view(&self, id: &PoolId) -> Option<&PoolView> {
        self.pools.get(id)?.view.as_ref()
    }

    pub fn views(&self) -> impl Iterator<Item = &PoolView> + Clone {
        self.pools.values().filter_map(|entry| entry.view.as_ref())
    }

    /// How much the pools have of what a quota names. Partitions overlap, so of those on one piece of
    /// hardware the model that would give the most is counted.
    pub(super) fn supply(
        &self,
        resource: &QuotaResource,
        classes: &HashMap<Name, Arc<DeviceClass>>,
    ) -> Amount {
        let any_class = DeviceClass::default();
        let class = match resource {
            QuotaResource::Plain(_) => None,
            QuotaResource::Claimed { class, .. } => classes.get(class).map(Arc::as_ref),
            QuotaResource::Device { .. } => Some(&any_class),
        };
        let Some(class) = class else { return 0 };
        let whole = DeviceResult::default();
        let of_pool = |PoolView { pool, .. }: &PoolView| -> Amount {
            let mut by_unit = vec![HashMap::<u64, Amount>::default(); pool.units.len()];
            for own in &pool.devices {
                if class.selectors.iter().all(|selector| selector.matches(&own.device) == Ok(true))
                {
                    let used = UsedDevice { class, device: Some(&own.device), result: &whole };
                    *by_unit[own.unit].entry(own.model).or_default() +=
                        resource.cost_of_claims(&[used]);
                }
            }
            by_unit.iter().filter_map(|by_model| by_model.values().max()).sum()
        };
        self.views().map(of_pool).sum()
    }

    /// The device that a result names, if it is published.
    pub fn device(&self, result: &DeviceResult) -> Option<&Arc<Device>> {
        let pool = &self.view(&result.pool)?.pool;
        Some(&pool.devices[pool.position_of(&result.device)?].device)
    }

    /// What an allocation of this claim counts for in a quota.
    pub fn used_devices<'a>(
        &'a self,
        claim: &'a ClaimDemand,
        allocation: &'a ClaimAllocation,
    ) -> impl Iterator<Item = UsedDevice<'a>> {
        allocation.results.iter().filter(|result| !result.admin_access).filter_map(|result| {
            Some(UsedDevice {
                class: claim.class_of(claim.spec.alternative(&result.request)?)?,
                device: self.device(result).map(Arc::as_ref),
                result,
            })
        })
    }

    /// Whether more is taken of the result's device than it has. Nothing is known of the capacities
    /// of one that is not published, so then only two claims to all of it count.
    pub fn is_overcommitted(&self, result: &DeviceResult) -> bool {
        let Some(entry) = self.pools.get(&result.pool).filter(|_| !result.admin_access) else {
            return false;
        };
        let published = entry
            .view
            .as_ref()
            .and_then(|view| Some(view.is_overcommitted(view.pool.position_of(&result.device)?)));
        let same =
            entry.results.iter().filter(|own| own.device == result.device && !own.admin_access);
        published.unwrap_or_else(|| result.consumed.is_none() && same.count() > 1)
    }

    /// The pools that a node reaches. Those that it shares with other nodes look idle here, so that a
    /// placement changes one node only. The last layer of the search checks them as they are.
    pub(super) fn reached_by(&self, node: &Node) -> Vec<PoolView> {
        let under = |name: Option<Name>| {
            let from = self.by_node.range((name.clone(), PoolId::default())..);
            from.take_while(move |(own, _)| *own == name).filter_map(|(_, id)| self.view(id))
        };
        let shared = under(None).filter(|view| view.pool.reaches(node));
        let shared = shared.map(|view| PoolView::idle(view.pool.clone()));
        under(Some(node.name.clone())).cloned().chain(shared).collect()
    }
}
