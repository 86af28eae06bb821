//! Decides which pods a quota may evict to get its share of a contended cluster.
//!
//! The pod's branch of the tree must stay within its share, and the victim's branch must keep all of
//! its own. So each such eviction brings both closer to their shares, and the victim's replacement
//! has no claim in turn.

use super::reclaim::Branches;
use super::tree::ResourceAccount;
use super::{Accounts, QuotaResource};
use crate::holder::{EquivalenceClass, Holder};
use crate::model::Amount;

/// A view of the accounts, with the shares as they were at the start of the step.
#[derive(Clone, Copy)]
pub(crate) struct Shares<'a>(pub(super) &'a Accounts);

impl Shares<'_> {
    /// Whether any quota holds more than its share.
    pub(super) fn is_any_exceeded(self) -> bool {
        let is_exceeded = |(entry, contended): (&ResourceAccount, &bool)| {
            *contended && entry.is_stated && entry.active > entry.runtime
        };
        let mut accounts = self.0.tree.accounts.iter().filter(|own| own.parent.is_some());
        accounts.any(|own| own.by_resource.iter().zip(&self.0.was_contended).any(is_exceeded))
    }

    /// False only if a pod of `class` can evict nobody for its quota's share.
    pub fn could_claim(self, class: &EquivalenceClass) -> bool {
        self.0.was_uneven && self.is_within(self.0.tree.account_of(class), class, 1)
    }

    /// Whether the pod's quota already has its whole share of something that the pod wants.
    pub fn is_used_up(self, class: &EquivalenceClass) -> bool {
        self.wanted(class).any(|resource| {
            let entry = self.entry(self.0.tree.account_of(class), resource);
            entry.is_stated && entry.used_after_evictions() >= entry.runtime.max(1)
        })
    }

    /// Whether a pod of `class`, which has no place yet, may evict `victim` after those `chosen`.
    pub fn allow(self, victim: &Holder, class: &EquivalenceClass, chosen: &[&Holder]) -> bool {
        let leaving = |account: usize, resource: usize| -> Amount {
            let usages =
                chosen.iter().chain([&victim]).filter_map(|own| own.charged.quota.as_ref());
            let below = usages.filter(|own| self.0.tree.path(own.account).any(|id| id == account));
            below.map(|usage| usage.amounts[resource]).sum()
        };
        self.hold_for(victim, class, 1, leaving) && !self.0.breaks_guarantee(victim, class, chosen)
    }

    /// The same once the plan has been played through: the victims are gone, and the pod is placed.
    pub fn allowed(self, victim: &Holder, class: &EquivalenceClass) -> bool {
        self.hold_for(victim, class, 0, |_, _| 0)
    }

    fn hold_for(
        self,
        victim: &Holder,
        class: &EquivalenceClass,
        unplaced: Amount,
        leaving: impl Fn(usize, usize) -> Amount,
    ) -> bool {
        let branches = self.0.was_uneven.then(|| self.0.branches(class, victim)).flatten();
        let Some(Branches { own, theirs, .. }) = branches else { return false };
        let keeps_its_share = |resource: usize| {
            // Nobody loses a card because their team has many CPUs.
            let is_plain = matches!(self.0.tree.resources[resource].1, QuotaResource::Plain(_));
            !(is_plain && victim.class.shape.has_devices())
                && own.iter().all(|account| self.entry(*account, resource).is_stated)
                && theirs.iter().all(|account| {
                    let entry = self.entry(*account, resource);
                    entry.is_stated && entry.active - leaving(*account, resource) >= entry.runtime
                })
        };
        !(own.is_empty() || theirs.is_empty())
            && own.iter().all(|account| self.is_within(*account, class, unplaced))
            && self.wanted(class).any(keeps_its_share)
    }

    /// Whether the account has a share of something that the pod wants, and `unplaced` more such pods
    /// keep it within all its shares.
    fn is_within(self, account: usize, class: &EquivalenceClass, unplaced: Amount) -> bool {
        let mut stated =
            self.wanted(class).filter(|own| self.entry(account, *own).is_stated).peekable();
        stated.peek().is_some()
            && stated.all(|resource| {
                let each = self.0.least(&self.0.tree.resources[resource].1, class);
                let entry = self.entry(account, resource);
                entry.used_after_evictions() + unplaced * each <= entry.runtime
            })
    }

    /// The contended resources that the pod asks for.
    fn wanted(self, class: &EquivalenceClass) -> impl Iterator<Item = usize> {
        let resources = self.0.tree.resources.iter().zip(&self.0.was_contended).enumerate();
        resources.filter_map(move |(position, ((_, resource), contended))| {
            (*contended && self.0.most(resource, class) > 0).then_some(position)
        })
    }

    fn entry(&self, account: usize, resource: usize) -> &ResourceAccount {
        &self.0.tree.accounts[account].by_resource[resource]
    }
}
