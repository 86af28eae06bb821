//! Decides which pods a quota may preempt to get its guarantee back.
//!
//! Two pods are compared by their *branches*: the paths from their quotas up to, but not including,
//! the common ancestor. For example, with `research` above `vision` and `speech`, and `serving`
//! beside `research`, a `vision` pod reclaims from `speech` by the guarantee of `vision`, but from
//! `serving` by that of `research`.
//!
//! A pod may reclaim only while its branch stays within its guarantee, and only from a branch that
//! is beyond its own. So a victim's replacement cannot reclaim the capacity in turn. For the same
//! reason a guarantee holds against any priority, except that of the cluster's critical pods.
//!
//! A pod that ends up beyond its guarantee can itself be reclaimed from. It must not preempt in a
//! way that lets another quota do so, or evictions would never end.

use smallvec::SmallVec;

use super::Accounts;
use super::tree::ROOT;
use crate::holder::{EquivalenceClass, Holder, HolderState, QuotaUsage};
use crate::model::Amount;

impl Accounts {
    /// Whether any guarantee would cover one more pod of `class`.
    pub fn is_within_any_guarantee(&self, class: &EquivalenceClass) -> bool {
        !self.tree.accounts.is_empty()
            && self.tree.path(self.account_of(class)).any(|id| self.covers(id, class, 1))
    }

    /// Whether both count towards one quota or cap, so that evicting `victim` frees quota for the
    /// pod.
    pub fn shares_a_limit(&self, class: &EquivalenceClass, victim: &Holder) -> bool {
        let Some(usage) = &victim.charged.quota else { return false };
        let namespace = &class.inter_pod.namespace;
        self.branches(self.account_of(class), usage.account).2 != ROOT
            || (*namespace == victim.class.inter_pod.namespace
                && self.tree.caps.contains_key(namespace))
    }

    /// Whether a guarantee protects `victim` from a pod of `class`, whatever its priority, once the
    /// victims already `chosen` are gone.
    pub fn guarantee_protects(
        &self,
        victim: &Holder,
        class: &EquivalenceClass,
        chosen: &[&Holder],
    ) -> bool {
        let Some(usage) = &victim.charged.quota else { return false };
        let (_, theirs, _) = self.branches(self.account_of(class), usage.account);
        !class.attributes.is_critical()
            && theirs.iter().any(|id| !self.borrows(*id, victim, chosen))
    }

    /// Whether `victim` runs on capacity that was lent by the guarantee of a pod of `class`.
    /// `unplaced` says that the pod is not counted in its quota's usage yet.
    pub fn may_reclaim(&self, victim: &Holder, class: &EquivalenceClass, unplaced: bool) -> bool {
        let lent =
            |usage: &&QuotaUsage| usage.account != ROOT && !victim.class.attributes.is_critical();
        let Some(usage) = victim.charged.quota.as_deref().filter(lent) else {
            return false;
        };
        let (own, theirs, _) = self.branches(self.account_of(class), usage.account);
        let Some(&claimant) = own.last().filter(|_| !theirs.is_empty()) else { return false };
        let mut by_resource = self.tree.accounts[claimant].by_resource.iter().zip(&usage.amounts);
        self.covers(claimant, class, unplaced.into())
            && by_resource.any(|(entry, held)| *held > 0 && entry.min > Some(0))
    }

    /// Whether a pod of `class`, already counted in its quota's usage, takes its branch beyond its
    /// guarantee, as compared with `victim`. Critical pods, and those without a quota, never do.
    pub fn is_beyond_guarantee(&self, class: &EquivalenceClass, victim: &Holder) -> bool {
        let Some(usage) = &victim.charged.quota else { return false };
        let leaf = self.account_of(class);
        let (own, ..) = self.branches(leaf, usage.account);
        leaf != ROOT
            && !class.attributes.is_critical()
            && !self.covers(own.last().copied().unwrap_or(leaf), class, 0)
    }

    /// Whether the branch of `victim`, once all `victims` are gone, could reclaim from a pod of
    /// `class`: for the victim's replacement, or for pods that wait already.
    pub fn enables_reclaim(
        &self,
        class: &EquivalenceClass,
        victim: &Holder,
        victims: &[&Holder],
    ) -> bool {
        let Some(usage) = &victim.charged.quota else { return false };
        let (_, theirs, _) = self.branches(self.account_of(class), usage.account);
        let Some(&branch) = theirs.last() else { return false };
        // A gang claims for all its members at once.
        let claims = |class: &EquivalenceClass, pods: Amount| {
            self.covers(branch, class, if class.attributes.gang.is_some() { pods } else { 1 })
        };
        let members = victims
            .iter()
            .filter(|member| member.class.attributes.gang == victim.class.attributes.gang);
        let is_theirs = |class: &EquivalenceClass| {
            self.tree.path(self.account_of(class)).any(|id| id == branch)
        };
        claims(&victim.class, members.count() as Amount)
            || self.waiting.iter().any(|(class, pods)| is_theirs(class) && claims(class, *pods))
    }

    /// Whether evicting `victim` after those `chosen`, for a pod of `class`, would leave another
    /// branch below its guarantee.
    pub fn breaks_guarantee(
        &self,
        victim: &Holder,
        class: &EquivalenceClass,
        chosen: &[&Holder],
    ) -> bool {
        let Some(usage) = &victim.charged.quota else { return false };
        let (_, theirs, _) = self.branches(self.account_of(class), usage.account);
        theirs
            .iter()
            .flat_map(|id| self.borrowed(*id, victim, chosen))
            .any(|(over, held)| over < held)
    }

    /// Whether the account guarantees something that the pod wants, and has enough of all that it
    /// guarantees for `unplaced` more such pods.
    fn covers(&self, account: usize, class: &EquivalenceClass, unplaced: Amount) -> bool {
        let mut guaranteed = false;
        for (entry, (_, resource)) in
            self.tree.accounts[account].by_resource.iter().zip(&self.tree.resources)
        {
            let Some(min) = entry.min.filter(|_| resource.applies_to(&class.shape)) else {
                continue;
            };
            let adds = unplaced * resource.estimate(&class.shape, 0).max(1);
            if entry.used_after_evictions() + adds > min {
                return false;
            }
            guaranteed = true;
        }
        guaranteed
    }

    /// Whether the account is beyond its guarantee in something that `victim` holds, once `chosen`
    /// are gone.
    fn borrows(&self, account: usize, victim: &Holder, chosen: &[&Holder]) -> bool {
        let mut borrowed = self.borrowed(account, victim, chosen).peekable();
        borrowed.peek().is_none() || borrowed.any(|(over, _)| over > 0)
    }

    /// For each guaranteed resource that `victim` holds: how far the account is beyond the
    /// guarantee once `chosen` are gone, and what the victim holds.
    ///
    /// Capacity that is only set aside for a quota's waiting pods can be taken from it, but it does
    /// not make borrowers of the pods that run.
    fn borrowed(
        &self,
        account: usize,
        victim: &Holder,
        chosen: &[&Holder],
    ) -> impl Iterator<Item = (Amount, Amount)> {
        let is_running = victim.state() == HolderState::Active;
        let gone = move |resource: usize| -> Amount {
            let counted =
                chosen.iter().filter(|own| !is_running || own.state() == HolderState::Active);
            let usages = counted.filter_map(|holder| holder.charged.quota.as_ref());
            let within =
                usages.filter(|usage| self.tree.path(usage.account).any(|id| id == account));
            within.map(|usage| usage.amounts[resource]).sum()
        };
        let amounts = victim.charged.quota.iter().flat_map(|usage| &usage.amounts);
        let by_resource = self.tree.accounts[account].by_resource.iter().zip(amounts).enumerate();
        by_resource.filter(|(_, (_, held))| **held > 0).filter_map(
            move |(resource, (entry, held))| {
                let used = if is_running { entry.active } else { entry.used_after_evictions() };
                Some((used - gone(resource) - entry.min?, *held))
            },
        )
    }

    /// The accounts from each of the two up to their common ancestor, and that ancestor.
    fn branches(&self, one: usize, other: usize) -> (Branch, Branch, usize) {
        let is_shared = |id: &usize| self.tree.path(other).any(|own| own == *id);
        let common = self.tree.path(one).find(is_shared).unwrap_or(ROOT);
        let below = |from: usize| self.tree.path(from).take_while(|id| *id != common).collect();
        (below(one), below(other), common)
    }
}

type Branch = SmallVec<[usize; 4]>;
