//! The minimum runtime that quotas give their pods.

use std::time::Duration;

use super::Accounts;
use crate::holder::{EquivalenceClass, Holder};

/// How long a quota's pods run before they may be evicted. What it leaves open, its parent decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MinimumRuntime {
    /// Against a higher priority, and against being moved.
    pub preemption: Option<Duration>,
    /// Against another quota's guarantee or share.
    pub reclaim: Option<Duration>,
    /// As in KAI, `reclaim` does not hold against quotas outside its parent. There the parent's does.
    pub reclaim_is_among_siblings: bool,
}

/// What holds for `victim` against a higher priority, if any quota says.
pub(crate) fn against_preemption(accounts: &Accounts, victim: &Holder) -> Option<Duration> {
    let tree = &accounts.tree;
    let mut path = tree.path(victim.charged.quota.as_ref()?.account);
    path.find_map(|account| tree.accounts[account].minimum_runtime.preemption)
}

/// What holds for `victim` against the quota of a pod of `class`, if any quota says.
pub(crate) fn against_reclaim(
    accounts: &Accounts,
    victim: &Holder,
    class: &EquivalenceClass,
) -> Option<Duration> {
    let (tree, leaf) = (&accounts.tree, victim.charged.quota.as_ref()?.account);
    let own = tree.account_of(class);
    tree.path(leaf).find_map(|id| {
        let (account, runtime) = (&tree.accounts[id], tree.accounts[id].minimum_runtime);
        let is_inside_parent = || tree.path(own).any(|above| Some(above) == account.parent);
        runtime.reclaim.filter(|_| !runtime.reclaim_is_among_siblings || is_inside_parent())
    })
}
