//! How much more a pod's quotas allow.

use smallvec::SmallVec;

use super::tree::{ROOT, UNLIMITED};
use super::{Accounts, QuotaProblem, QuotaResource};
use crate::holder::{Charge, EquivalenceClass};
use crate::model::{Amount, Node, Protection, Shape};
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
}

impl Accounts {
    /// Fails if the pod is over a bound wherever it goes.
    pub fn allowance(
        &self,
        class: &EquivalenceClass,
        check: QuotaCheck,
    ) -> Result<Allowance<'_>, Cause> {
        let mut allowance = Allowance { accounts: self, limits: SmallVec::new() };
        if self.tree.accounts.is_empty() || check == QuotaCheck::Skip {
            return Ok(allowance);
        }
        let leaf = self.account_of(class);
        let account = &self.tree.accounts[leaf];
        let parent = account.is_parent.then_some(QuotaProblem::TakesNoPods);
        if let Some(problem) = account.problem.clone().or(parent) {
            return Err(Cause::InvalidQuota(account.name.clone(), problem));
        }
        let resources = 0..self.tree.resources.len();
        allowance
            .limits
            .extend(resources.filter_map(|resource| self.limit(class, leaf, resource, check)));
        allowance.check(|resource| resource.estimate(&class.shape, 0)).map_err(Cause::Quota)?;
        Ok(allowance)
    }

    /// Whether the caps allow the pod whichever cards it gets.
    pub fn caps_allow_any_cards(&self, class: &EquivalenceClass) -> bool {
        let allowance = self.allowance(class, QuotaCheck::Max);
        allowance
            .is_ok_and(|allowance| allowance.check(|resource| self.most(resource, class)).is_ok())
    }

    /// Whether the caps could allow all of `pods` at once, if each got the cheapest cards. The pods
    /// must belong to one quota and namespace.
    pub fn may_allow_all(&self, pods: &[&EquivalenceClass]) -> bool {
        let total =
            |resource: &QuotaResource| pods.iter().map(|class| self.least(resource, class)).sum();
        pods.first().is_none_or(|first| {
            self.allowance(first, QuotaCheck::Max).is_ok_and(|limits| limits.check(total).is_ok())
        })
    }

    /// Whether what the pod counts for in its quotas could differ from one card to another.
    pub fn depends_on_card_choice(&self, class: &EquivalenceClass) -> bool {
        let differs = |limit: &Limit| match &self.tree.resources[limit.resource].1 {
            QuotaResource::Device { model: Some(_), .. } => true,
            resource => self.least(resource, class) != self.most(resource, class),
        };
        let allowance = self.allowance(class, QuotaCheck::Max);
        allowance.is_ok_and(|allowance| allowance.limits.iter().any(differs))
    }

    /// The least that a pod could cost on any of the cards that have been seen.
    fn least(&self, resource: &QuotaResource, class: &EquivalenceClass) -> Amount {
        let smallest = match resource {
            QuotaResource::Device { kind, .. } => self.smallest_card.get(kind).copied(),
            QuotaResource::Plain(_) => None,
        };
        resource.estimate(&class.shape, smallest.unwrap_or(0)).min(self.most(resource, class))
    }

    fn limit(
        &self,
        class: &EquivalenceClass,
        leaf: usize,
        resource: usize,
        check: QuotaCheck,
    ) -> Option<Limit> {
        let entry = |account: usize| &self.tree.accounts[account].by_resource[resource];
        let mut tightest: Option<Limit> = None;
        let mut bound_by = |account: usize, bound: QuotaBound, used: Amount, remaining: Amount| {
            if tightest.is_none_or(|limit| remaining < limit.remaining) {
                tightest = Some(Limit { resource, account, bound, used, remaining });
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
        for &cap in self.tree.caps.get(&class.inter_pod.namespace).into_iter().flatten() {
            if let Some(max) = entry(cap).max {
                bound_by(cap, QuotaBound::Namespace, entry(cap).used(), max - entry(cap).used());
            }
        }
        let own = entry(leaf);
        if own.min.or(own.max).is_some() {
            if class.attributes.protection == Protection::WithinGuarantee {
                let remaining = own.min.unwrap_or(UNLIMITED) - own.protected;
                bound_by(leaf, QuotaBound::Guarantee, own.protected, remaining);
            }
            if check == QuotaCheck::Share && self.is_contended(resource) {
                let used = own.used_after_evictions();
                bound_by(leaf, QuotaBound::Share, used, own.runtime - used);
            }
        }
        tightest
    }
}

impl Allowance<'_> {
    /// Whether the verdict can differ from card to card.
    pub fn depends_on_cards(&self) -> bool {
        let resource = |limit: &Limit| &self.accounts.tree.resources[limit.resource].1;
        self.limits.iter().any(|limit| matches!(resource(limit), QuotaResource::Device { .. }))
    }

    pub fn check_placement(
        &self,
        shape: &Shape,
        node: &Node,
        charges: &[Charge],
    ) -> Result<(), QuotaRejection> {
        self.check(|resource| resource.cost(shape, node, charges))
    }

    fn check(&self, cost: impl Fn(&QuotaResource) -> Amount) -> Result<(), QuotaRejection> {
        let tree = &self.accounts.tree;
        for &Limit { resource, account, bound, used, remaining } in &self.limits {
            let (name, resource) = &tree.resources[resource];
            let asked = cost(resource);
            if asked > 0 && asked > remaining {
                let (quota, name) = (tree.accounts[account].name.clone(), name.clone());
                return Err(QuotaRejection {
                    quota,
                    bound,
                    resource: name,
                    used,
                    asked,
                    cap: used + remaining,
                });
            }
        }
        Ok(())
    }
}
