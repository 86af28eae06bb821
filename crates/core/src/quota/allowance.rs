//! How much more a pod's quotas allow.

use smallvec::SmallVec;

use super::tree::{ROOT, UNLIMITED};
use super::{Accounts, Meter, QuotaProblem};
use crate::holder::{Charge, EquivalenceClass};
use crate::model::{Amount, Node, Protection, Shape};
use crate::reason::{Cause, QuotaBound, QuotaMiss};

/// How far a pod may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QuotaCheck {
    /// To its quota's share of the cluster.
    Share,
    /// To its quota's cap.
    Max,
    /// Past every bound, to see what else is in its way.
    Skip,
}

/// The tightest bound on each resource.
pub(crate) struct Allowance<'a> {
    accounts: &'a Accounts,
    limits: SmallVec<[Limit; 4]>,
}

#[derive(Clone, Copy)]
struct Limit {
    meter: usize,
    account: usize,
    bound: QuotaBound,
    used: Amount,
    room: Amount,
}

impl Accounts {
    /// Fails if the pod is over a bound wherever it goes.
    pub fn allowance(
        &self,
        class: &EquivalenceClass,
        gate: QuotaCheck,
    ) -> Result<Allowance<'_>, Cause> {
        let mut allowance = Allowance { accounts: self, limits: SmallVec::new() };
        if self.tree.accounts.is_empty() || gate == QuotaCheck::Skip {
            return Ok(allowance);
        }
        let leaf = self.account_of(class);
        let account = &self.tree.accounts[leaf];
        let parent = account.is_parent.then_some(QuotaProblem::TakesNoPods);
        if let Some(problem) = account.problem.clone().or(parent) {
            return Err(Cause::InvalidQuota(account.name.clone(), problem));
        }
        let meters = 0..self.tree.meters.len();
        allowance.limits.extend(meters.filter_map(|meter| self.limit(class, leaf, meter, gate)));
        allowance.check(|meter| meter.estimate(&class.shape, 0)).map_err(Cause::Quota)?;
        Ok(allowance)
    }

    /// Whether the caps allow the pod whichever cards it gets.
    pub fn has_ample_room(&self, class: &EquivalenceClass) -> bool {
        let allowance = self.allowance(class, QuotaCheck::Max);
        allowance.is_ok_and(|allowance| allowance.check(|meter| self.most(meter, class)).is_ok())
    }

    /// Whether the caps could allow all of `pods` at once, if each got the cheapest cards. The pods
    /// must belong to one quota and namespace.
    pub fn may_allow_all(&self, pods: &[&EquivalenceClass]) -> bool {
        let total = |meter: &Meter| pods.iter().map(|class| self.least(meter, class)).sum();
        pods.first().is_none_or(|first| {
            self.allowance(first, QuotaCheck::Max).is_ok_and(|limits| limits.check(total).is_ok())
        })
    }

    /// Whether what the pod counts for in its quotas could differ from one card to another.
    pub fn depends_on_card_choice(&self, class: &EquivalenceClass) -> bool {
        let differs = |limit: &Limit| match &self.tree.meters[limit.meter].1 {
            Meter::Device { model: Some(_), .. } => true,
            meter => self.least(meter, class) != self.most(meter, class),
        };
        let allowance = self.allowance(class, QuotaCheck::Max);
        allowance.is_ok_and(|allowance| allowance.limits.iter().any(differs))
    }

    /// The least that a pod could cost on any of the cards that have been seen.
    fn least(&self, meter: &Meter, class: &EquivalenceClass) -> Amount {
        let smallest = match meter {
            Meter::Device { kind, .. } => self.smallest_card.get(kind).copied(),
            Meter::Plain(_) => None,
        };
        meter.estimate(&class.shape, smallest.unwrap_or(0)).min(self.most(meter, class))
    }

    fn limit(
        &self,
        class: &EquivalenceClass,
        leaf: usize,
        meter: usize,
        gate: QuotaCheck,
    ) -> Option<Limit> {
        let line = |account: usize| &self.tree.accounts[account].lines[meter];
        let mut tightest: Option<Limit> = None;
        let mut bound_by = |account: usize, bound: QuotaBound, used: Amount, room: Amount| {
            if tightest.is_none_or(|limit| room < limit.room) {
                tightest = Some(Limit { meter, account, bound, used, room });
            }
        };
        // What the pod's own branch withholds is there for the pod.
        let mut own_claim = 0;
        for id in self.tree.path(leaf) {
            let (used, withheld) = (line(id).used(), line(id).withheld - own_claim);
            let cap = if id == ROOT { Some(self.pool(meter)) } else { line(id).max };
            if let Some(cap) = cap.filter(|_| id != ROOT) {
                bound_by(id, QuotaBound::Max, used, cap - used);
            }
            if let Some(cap) = cap.filter(|_| withheld > 0) {
                let room = (cap - used - withheld).max(own_claim);
                bound_by(leaf, QuotaBound::Unlent, line(leaf).used(), room);
            }
            own_claim += self.tree.accounts[id].idle_claim(meter) - line(id).withheld;
        }
        for &cap in self.tree.caps.get(&class.inter_pod.namespace).into_iter().flatten() {
            if let Some(max) = line(cap).max {
                bound_by(cap, QuotaBound::Namespace, line(cap).used(), max - line(cap).used());
            }
        }
        let own = line(leaf);
        if own.min.or(own.max).is_some() {
            if class.attributes.protection == Protection::WithinGuarantee {
                let room = own.min.unwrap_or(UNLIMITED) - own.protected;
                bound_by(leaf, QuotaBound::Guarantee, own.protected, room);
            }
            if gate == QuotaCheck::Share && self.is_contended(meter) {
                bound_by(leaf, QuotaBound::Share, own.staying(), own.runtime - own.staying());
            }
        }
        tightest
    }
}

impl Allowance<'_> {
    /// Whether the verdict can differ from card to card.
    pub fn depends_on_cards(&self) -> bool {
        let meter = |limit: &Limit| &self.accounts.tree.meters[limit.meter].1;
        self.limits.iter().any(|limit| matches!(meter(limit), Meter::Device { .. }))
    }

    pub fn admits(&self, shape: &Shape, node: &Node, charges: &[Charge]) -> Result<(), QuotaMiss> {
        self.check(|meter| meter.cost(shape, node, charges))
    }

    fn check(&self, cost: impl Fn(&Meter) -> Amount) -> Result<(), QuotaMiss> {
        let tree = &self.accounts.tree;
        for &Limit { meter, account, bound, used, room } in &self.limits {
            let (resource, meter) = &tree.meters[meter];
            let asked = cost(meter);
            if asked > 0 && asked > room {
                let (quota, resource) = (tree.accounts[account].name.clone(), resource.clone());
                return Err(QuotaMiss { quota, bound, resource, used, asked, cap: used + room });
            }
        }
        Ok(())
    }
}
