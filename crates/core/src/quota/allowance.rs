//! How much more a pod's quotas allow.

use smallvec::SmallVec;

use super::mistakes::misspelt_cap;
use super::tree::{ROOT, UNLIMITED};
use super::{Accounts, QuotaProblem, QuotaResource, Unmeasurable};
use crate::dra::UsedDevice;
use crate::holder::{Charge, EquivalenceClass};
use crate::model::{Amount, Name, Node, Protection, Shape};
use crate::reason::{Cause, QuotaBound, QuotaRejection};

/// Which limit of its quota a pod is held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QuotaCheck {
    /// Its quota's share of the cluster, as well as the caps.
    Share,
    /// The caps, but not the share.
    Max,
    /// None, to find out what else keeps the pod from running.
    Skip,
}

/// The tightest bound on each resource.
pub(crate) struct Allowance<'a> {
    accounts: &'a Accounts,
    limits: SmallVec<[Limit; 4]>,
}

#[derive(Clone, Copy)]
struct Limit {
    resource: usize,
    account: usize,
    bound: QuotaBound,
    used: Amount,
    remaining: Amount,
    /// A cap on the resource, even if another bound is tighter.
    cap: Option<(usize, QuotaBound)>,
}

impl Accounts {
    /// Fails if the pod is over a bound wherever it goes.
    pub fn allowance(
        &self,
        class: &EquivalenceClass,
        check: QuotaCheck,
    ) -> Result<Allowance<'_>, Cause> {
        let mut allowance = Allowance { accounts: self, limits: SmallVec::new() };
        if check == QuotaCheck::Skip {
            return Ok(allowance);
        }
        self.tree.membership.check(class, |account| self.tree.accounts[account].parent)?;
        if self.tree.accounts.is_empty() {
            return Ok(allowance);
        }
        let leaf = self.tree.account_of(class);
        let account = &self.tree.accounts[leaf];
        let parent = account.is_parent.then_some(QuotaProblem::TakesNoPods);
        let mut remarks =
            self.tree.path(leaf).filter_map(|id| self.tree.accounts[id].remark.as_ref());
        let closed = (account.remark.clone().filter(QuotaProblem::keeps_pods_waiting))
            .or_else(|| remarks.find(|own| matches!(own, QuotaProblem::Closed(_))).cloned());
        if let Some(problem) = account.problem.clone().or(closed).or(parent) {
            return Err(Cause::InvalidQuota(account.name.clone(), problem));
        }
        if let Some((quota, typo)) = misspelt_cap(&self.tree, &self.supplies, (leaf, &class.shape))
        {
            return Err(Cause::InvalidQuota(quota, typo));
        }
        let resources = 0..self.tree.resources.len();
        allowance
            .limits
            .extend(resources.filter_map(|resource| self.limit(class, leaf, resource, check)));
        allowance.check(|resource| self.least_anywhere(resource, class)).map_err(Cause::Quota)?;
        Ok(allowance)
    }

    /// Whether the caps allow the pod whichever cards it gets.
    pub fn caps_allow_any_cards(&self, class: &EquivalenceClass) -> bool {
        let most =
            |resource: &QuotaResource| match resource.is_known_only_once_allocated(&class.shape) {
                true => UNLIMITED,
                false => self.most(resource, class),
            };
        self.allowance(class, QuotaCheck::Max).is_ok_and(|allowance| allowance.check(most).is_ok())
    }

    /// Whether the caps could allow all of `pods` at once, if each got the cheapest cards. The pods
    /// must belong to one namespace.
    pub fn may_allow_all(&self, pods: &[&EquivalenceClass]) -> bool {
        pods.first().is_none_or(|first| {
            // The others may be under other limits.
            let alike = pods.iter().filter(|class| class.attributes == first.attributes);
            let total = |resource: &QuotaResource| {
                alike.clone().map(|class| self.least(resource, class)).sum()
            };
            self.allowance(first, QuotaCheck::Max).is_ok_and(|limits| limits.check(total).is_ok())
        })
    }

    /// Whether what the pod counts for in its quotas could differ from one card to another.
    pub fn depends_on_card_choice(&self, class: &EquivalenceClass) -> bool {
        let differs = |limit: &Limit| match &self.tree.resources[limit.resource].1 {
            QuotaResource::Device { model: Some(_), .. } => true,
            resource if resource.is_known_only_once_allocated(&class.shape) => true,
            resource => self.least(resource, class) != self.most(resource, class),
        };
        let allowance = self.allowance(class, QuotaCheck::Max);
        allowance.is_ok_and(|allowance| allowance.limits.iter().any(differs))
    }

    /// The least that a pod could cost on any of the cards that have been seen.
    pub(super) fn least(&self, resource: &QuotaResource, class: &EquivalenceClass) -> Amount {
        if let Some([least, _]) = self.range_of_cards(resource, class) {
            return least;
        }
        let smallest = resource.kind().and_then(|kind| self.smallest_card.get(&kind).copied());
        resource.estimate(&class.shape, smallest.unwrap_or(0)).min(self.most(resource, class))
    }

    /// Like [`Self::least`], but it takes the memory of a whole card to be unknown.
    pub(super) fn least_anywhere(
        &self,
        resource: &QuotaResource,
        class: &EquivalenceClass,
    ) -> Amount {
        self.range_of_cards(resource, class)
            .map_or_else(|| resource.estimate(&class.shape, 0), |[least, _]| least)
    }

    fn limit(
        &self,
        class: &EquivalenceClass,
        leaf: usize,
        resource: usize,
        check: QuotaCheck,
    ) -> Option<Limit> {
        let entry = |account: usize| &self.tree.accounts[account].by_resource[resource];
        let (mut tightest, mut any_cap) = (None::<Limit>, None);
        let mut bound_by = |account: usize, bound: QuotaBound, used: Amount, remaining: Amount| {
            if tightest.is_none_or(|limit| remaining < limit.remaining) {
                tightest = Some(Limit { resource, account, bound, used, remaining, cap: None });
            }
            if matches!(bound, QuotaBound::Max | QuotaBound::Namespace) {
                any_cap.get_or_insert((account, bound));
            }
        };
        // What the pod's own branch does not lend is available to the pod.
        let mut own_unlent = 0;
        for id in self.tree.path(leaf) {
            let (used, unlent) = (entry(id).used(), entry(id).unlent - own_unlent);
            let cap = if id == ROOT { Some(self.pool(resource)) } else { entry(id).max };
            if let Some(cap) = cap.filter(|_| id != ROOT) {
                bound_by(id, QuotaBound::Max, used, cap - used);
            }
            if let Some(cap) = cap.filter(|_| unlent > 0) {
                let remaining = (cap - used - unlent).max(own_unlent);
                bound_by(leaf, QuotaBound::Unlent, entry(leaf).used(), remaining);
            }
            own_unlent += self.tree.accounts[id].idle_unlent(resource) - entry(id).unlent;
        }
        for cap in self.tree.caps_over(class) {
            if let Some(max) = entry(cap).max {
                bound_by(cap, QuotaBound::Namespace, entry(cap).used(), max - entry(cap).used());
            }
        }
        let own = entry(leaf);
        if own.is_stated {
            if class.attributes.protection == Protection::LabelWithinGuarantee {
                let remaining = own.min.unwrap_or(UNLIMITED) - own.protected;
                bound_by(leaf, QuotaBound::Guarantee, own.protected, remaining);
            }
            if check == QuotaCheck::Share && self.is_contended(resource) {
                let used = own.used_after_evictions();
                bound_by(leaf, QuotaBound::Share, used, own.runtime - used);
            }
        }
        tightest.map(|limit| Limit { cap: any_cap, ..limit })
    }
}

impl Allowance<'_> {
    /// Whether the verdict can differ from card to card.
    pub fn depends_on_cards(&self) -> bool {
        let resource = |limit: &Limit| &self.accounts.tree.resources[limit.resource].1;
        self.limits.iter().any(|limit| !matches!(resource(limit), QuotaResource::Plain(_)))
    }

    pub fn check_placement(
        &self,
        shape: &Shape,
        node: &Node,
        (charges, claimed): (&[Charge], &[UsedDevice<'_>]),
    ) -> Result<(), QuotaRejection> {
        let tree = &self.accounts.tree;
        for limit in &self.limits {
            let (name, resource) = &tree.resources[limit.resource];
            if let Some((account, bound)) = limit.cap
                && let Some(why) = resource.unmeasurable(shape, node, charges)
            {
                return Err(self.unenforceable((account, bound), (limit.resource, name), why));
            }
        }
        self.check(|resource| {
            resource.cost(shape, node, charges) + resource.cost_of_claims(claimed)
        })
    }

    fn unenforceable(
        &self,
        (account, bound): (usize, QuotaBound),
        (resource, name): (usize, &Name),
        why: Unmeasurable,
    ) -> QuotaRejection {
        let account = &self.accounts.tree.accounts[account];
        let entry = &account.by_resource[resource];
        QuotaRejection {
            quota: account.name.clone(),
            bound,
            resource: name.clone(),
            used: entry.used(),
            asked: Err(why),
            cap: entry.max.unwrap_or(UNLIMITED),
        }
    }

    fn check(&self, cost: impl Fn(&QuotaResource) -> Amount) -> Result<(), QuotaRejection> {
        let tree = &self.accounts.tree;
        for &Limit { resource, account, bound, used, remaining, .. } in &self.limits {
            let (name, resource) = &tree.resources[resource];
            let asked = cost(resource);
            if asked > 0 && asked > remaining {
                let (quota, name) = (tree.accounts[account].name.clone(), name.clone());
                return Err(QuotaRejection {
                    quota,
                    bound,
                    resource: name,
                    used,
                    asked: Ok(asked),
                    cap: used + remaining,
                });
            }
        }
        Ok(())
    }
}
