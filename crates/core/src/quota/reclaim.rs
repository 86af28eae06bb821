//! Who may take room from whom, as far as guarantees go.
//!
//! Two quotas are compared where their branches part. A pod may reclaim only while its branch stays
//! within its guarantee, and only from a branch that is beyond its own. A victim's replacement thus
//! has no claim on the room. For the same reason a guarantee holds against any priority, except that
//! of the cluster's own critical pods.
//!
//! A pod that ends up beyond its guarantee can itself be reclaimed from, so it must not evict in a
//! way that gives someone a claim: evictions would go round in a circle.

use smallvec::SmallVec;

use super::Accounts;
use super::tree::ROOT;
use crate::holder::QuotaUsage;
use crate::holder::{EquivalenceClass, Holder};
use crate::model::Amount;

impl Accounts {
    /// Whether any guarantee would cover one more pod of `class`.
    pub fn has_claim(&self, class: &EquivalenceClass) -> bool {
        !self.tree.accounts.is_empty()
            && self.tree.path(self.account_of(class)).any(|id| self.covers(id, class, 1))
    }

    /// Whether both are counted in one quota or cap, so that evicting one makes room for the other.
    pub fn shares_a_limit(&self, class: &EquivalenceClass, victim: &Holder) -> bool {
        let Some(bill) = &victim.charged.quota else { return false };
        let namespace = &class.inter_pod.namespace;
        self.branches(self.account_of(class), bill.account).2 != ROOT
            || (*namespace == victim.class.inter_pod.namespace
                && self.tree.caps.contains_key(namespace))
    }

    /// Whether a guarantee shields `victim` from a pod of `class`, whatever its priority, once the
    /// victims already `chosen` are gone.
    pub fn shields(&self, victim: &Holder, class: &EquivalenceClass, chosen: &[&Holder]) -> bool {
        let Some(bill) = &victim.charged.quota else { return false };
        let (_, theirs, _) = self.branches(self.account_of(class), bill.account);
        !class.attributes.is_critical() && theirs.iter().any(|id| !self.borrows(*id, bill, chosen))
    }

    /// Whether `victim` runs on capacity that was lent by the guarantee of a pod of `class`.
    /// `unplaced` says that the pod is not on the books yet.
    pub fn is_owed(&self, victim: &Holder, class: &EquivalenceClass, unplaced: bool) -> bool {
        let lent =
            |bill: &&QuotaUsage| bill.account != ROOT && !victim.class.attributes.is_critical();
        let Some(bill) = victim.charged.quota.as_deref().filter(lent) else {
            return false;
        };
        let (own, theirs, _) = self.branches(self.account_of(class), bill.account);
        let Some(&claimant) = own.last().filter(|_| !theirs.is_empty()) else { return false };
        let mut lines = self.tree.accounts[claimant].lines.iter().zip(&bill.amounts);
        self.covers(claimant, class, unplaced.into())
            && lines.any(|(line, held)| *held > 0 && line.min > Some(0))
    }

    /// Whether a pod of `class`, which is on the books, is beyond its guarantee where its branch
    /// parts from that of `victim`. Critical pods, and those without a quota, never are.
    pub fn is_exposed(&self, class: &EquivalenceClass, victim: &Holder) -> bool {
        let Some(bill) = &victim.charged.quota else { return false };
        let leaf = self.account_of(class);
        let (own, ..) = self.branches(leaf, bill.account);
        leaf != ROOT
            && !class.attributes.is_critical()
            && !self.covers(own.last().copied().unwrap_or(leaf), class, 0)
    }

    /// Whether the branch of `victim`, with all `victims` off the books, has a claim against a pod
    /// of `class`: for the victim's replacement, or for pods that wait already.
    pub fn invites_reclaim(
        &self,
        class: &EquivalenceClass,
        victim: &Holder,
        victims: &[&Holder],
    ) -> bool {
        let Some(bill) = &victim.charged.quota else { return false };
        let (_, theirs, _) = self.branches(self.account_of(class), bill.account);
        let Some(&branch) = theirs.last() else { return false };
        // A gang claims for all its members at once.
        let claims = |class: &EquivalenceClass, pods: Amount| {
            self.covers(branch, class, if class.attributes.gang.is_some() { pods } else { 1 })
        };
        let mates = victims
            .iter()
            .filter(|mate| mate.class.attributes.gang == victim.class.attributes.gang);
        let is_theirs = |class: &EquivalenceClass| {
            self.tree.path(self.account_of(class)).any(|id| id == branch)
        };
        claims(&victim.class, mates.count() as Amount)
            || self.waiting.iter().any(|(class, pods)| is_theirs(class) && claims(class, *pods))
    }

    /// Whether evicting `victim` after those `chosen`, for a pod of `class`, would leave another
    /// branch below its guarantee.
    pub fn undercuts(&self, victim: &Holder, class: &EquivalenceClass, chosen: &[&Holder]) -> bool {
        let Some(bill) = &victim.charged.quota else { return false };
        let (_, theirs, _) = self.branches(self.account_of(class), bill.account);
        theirs
            .iter()
            .flat_map(|id| self.borrowed(*id, bill, chosen))
            .any(|(over, held)| over < held)
    }

    /// Whether the account guarantees something that the pod wants, and has enough of all that it
    /// guarantees for `unplaced` more such pods.
    fn covers(&self, account: usize, class: &EquivalenceClass, unplaced: Amount) -> bool {
        let mut guaranteed = false;
        for (line, (_, meter)) in self.tree.accounts[account].lines.iter().zip(&self.tree.meters) {
            let Some(min) = line.min.filter(|_| meter.bears_on(&class.shape)) else { continue };
            let adds = unplaced * meter.estimate(&class.shape, 0).max(1);
            if line.staying() + adds > min {
                return false;
            }
            guaranteed = true;
        }
        guaranteed
    }

    /// Whether the account is beyond its guarantee in what `bill` holds, once `chosen` are gone.
    fn borrows(&self, account: usize, bill: &QuotaUsage, chosen: &[&Holder]) -> bool {
        let mut borrowed = self.borrowed(account, bill, chosen).peekable();
        borrowed.peek().is_none() || borrowed.any(|(over, _)| over > 0)
    }

    /// For each guarantee that `bill` draws on: how far the account is beyond it once `chosen` are
    /// gone, and what the bill holds.
    fn borrowed(
        &self,
        account: usize,
        bill: &QuotaUsage,
        chosen: &[&Holder],
    ) -> impl Iterator<Item = (Amount, Amount)> {
        let gone = move |meter: usize| -> Amount {
            let bills = chosen.iter().filter_map(|holder| holder.charged.quota.as_ref());
            let within = bills.filter(|bill| self.tree.path(bill.account).any(|id| id == account));
            within.map(|bill| bill.amounts[meter]).sum()
        };
        let lines = self.tree.accounts[account].lines.iter().enumerate();
        lines.filter(|(meter, _)| bill.amounts[*meter] > 0).filter_map(move |(meter, line)| {
            Some((line.staying() - gone(meter) - line.min?, bill.amounts[meter]))
        })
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
