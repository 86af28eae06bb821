//! Decides which pods a quota may preempt to get its guarantee back.
//!
//! Two pods are compared by their *branches*: the paths from their quotas up to, but not including,
//! the common ancestor. For example, with `research` above `vision` and `speech`, and `serving`
//! beside `research`, a `vision` pod reclaims from `speech` by the guarantee of `vision`, but from
//! `serving` by that of `research`.
//!
//! A pod may reclaim only while its branch stays within its guarantee, and only from a branch that
//! is beyond its own. So a victim's replacement cannot reclaim the capacity in turn. For the same
//! reason a guarantee holds against any priority, except that of system pods.
//!
//! A pod that ends up beyond its guarantee can itself be reclaimed from. It must not preempt in a
//! way that lets another quota do so, or evictions would never end.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::Accounts;
use super::tree::{CardAddress, ROOT, importance};
use crate::device::{Demand, WHOLE_CARD};
use crate::holder::{EquivalenceClass, Holder, HolderState};
use crate::model::{Amount, DeviceClass};
use crate::quota_resource::QuotaResource;

/// Which of a quota's pods are compared with its guarantee.
#[derive(Clone, Copy, PartialEq)]
enum Counted {
    All,
    Labelled,
    /// Those that run, and are no less important than the victim.
    AsImportant,
}

/// Where the paths of a pod and a victim through the tree part.
pub(super) struct Branches {
    pub own: Branch,
    pub theirs: Branch,
    common: usize,
}

type Branch = SmallVec<[usize; 4]>;

/// One guaranteed resource that a victim holds.
struct Borrowed {
    resource: usize,
    /// How far its account is beyond the guarantee; negative if it is below.
    over: Amount,
    held: Amount,
}

impl Accounts {
    /// Whether any guarantee would cover one more pod of `class`.
    pub fn is_within_any_guarantee(&self, class: &EquivalenceClass) -> bool {
        !self.tree.accounts.is_empty()
            && self.tree.path(self.tree.account_of(class)).any(|id| self.covers(id, class, 1, None))
    }

    /// Whether both count towards one quota or cap, so that evicting `victim` frees quota for the
    /// pod.
    pub fn shares_a_limit(&self, class: &EquivalenceClass, victim: &Holder) -> bool {
        let Some(Branches { common, .. }) = self.branches(class, victim) else { return false };
        let covers_victim = |cap| self.tree.caps_over(&victim.class).any(|theirs| theirs == cap);
        // What some quotas do not lend limits all the others together.
        let is_all_limited = self.tree.accounts[ROOT].by_resource.iter().any(|all| all.unlent > 0);
        is_all_limited
            || ![ROOT, self.tree.without_quota].contains(&common)
            || self.tree.caps_over(class).any(covers_victim)
    }

    /// Whether a guarantee protects `victim` from a pod of `class`, whatever its priority, once the
    /// victims already `chosen` are gone.
    pub fn guarantee_protects(
        &self,
        victim: &Holder,
        class: &EquivalenceClass,
        chosen: &[&Holder],
    ) -> bool {
        let Some(Branches { theirs, .. }) = self.branches(class, victim) else { return false };
        // Priorities mean the same only within one team, so a parent's guarantee covers all alike.
        let counted = |id: usize| {
            let is_own = victim
                .charged
                .quota
                .as_ref()
                .is_some_and(|usage| usage.account == id && usage.shared.is_empty());
            let is_ranked = is_own
                && self.tree.accounts[id].children.is_empty()
                && victim.state() == HolderState::Active;
            if is_ranked { Counted::AsImportant } else { Counted::All }
        };
        let is_scattered = |id: usize| {
            class.shape.devices.iter().any(|demand| demand.whole)
                && victim.class.shape.devices.iter().any(|demand| !demand.whole)
                && self.is_on_too_many_cards(id, victim, chosen)
                && self.may_reclaim(victim, class, true)
        };
        !class.attributes.is_system
            && theirs.iter().any(|id| {
                self.tree.accounts[*id].is_unreclaimable
                    || !(self.borrows(*id, victim, chosen, counted(*id)) || is_scattered(*id))
            })
    }

    /// Whether the account's pods are on more cards than it is guaranteed, once `chosen` are gone. Small
    /// slices cost little, and one on each card would keep every other team from its whole cards.
    fn is_on_too_many_cards(&self, account: usize, victim: &Holder, chosen: &[&Holder]) -> bool {
        let is_counted = |holder: &&&Holder| {
            let mut path =
                holder.charged.quota.iter().flat_map(|usage| self.tree.path(usage.account));
            holder.state() == HolderState::Active && path.any(|id| id == account)
        };
        let mut leaving = HashMap::<CardAddress, Amount>::default();
        for holder in chosen.iter().filter(is_counted) {
            for charge in &holder.charged.charges {
                *leaving.entry((holder.node, charge.inventory, charge.card)).or_default() += 1;
            }
        }
        let amounts = victim.charged.quota.iter().flat_map(|usage| &usage.amounts);
        self.tree.accounts[account].by_resource.iter().zip(amounts).any(|(entry, held)| {
            let freed =
                leaving.iter().filter(|(card, pods)| entry.pods_by_card.get(card) == Some(pods));
            let cards = (entry.pods_by_card.len() - freed.count()) as Amount;
            *held > 0 && cards > 1 && Some((cards - 1) * WHOLE_CARD) >= entry.min
        })
    }

    /// Whether all the labelled pods of the victim's own quota fit in its guarantee, once those
    /// `chosen` are gone. Only then does the label hold against reclaim.
    pub fn guarantee_covers_label(&self, victim: &Holder, chosen: &[&Holder]) -> bool {
        let usage = victim.charged.quota.as_ref();
        usage.is_some_and(|usage| !self.borrows(usage.account, victim, chosen, Counted::Labelled))
    }

    /// Whether `victim` runs on capacity that was lent by the guarantee of a pod of `class`.
    /// `unplaced` says that the pod is not counted in its quota's usage yet.
    pub fn may_reclaim(&self, victim: &Holder, class: &EquivalenceClass, unplaced: bool) -> bool {
        let Some(usage) = victim.charged.quota.as_deref() else { return false };
        // A pod with neither a quota nor a device is usually part of the platform.
        let is_outside_quotas = !victim.class.shape.has_devices()
            && (usage.account == ROOT || Some(usage.account) == self.tree.membership.default);
        let branches = self.branches(class, victim).filter(|paths| !paths.theirs.is_empty());
        let Some(&claimant) = branches.as_ref().and_then(|paths| paths.own.last()) else {
            return false;
        };
        // A slice that states no cores holds none, and is still in the way of a pod that asks for some.
        let has_a_card_of = |resource: &QuotaResource| {
            matches!(resource, QuotaResource::Device { model: None, .. })
                && resource.applies_to(&victim.class.shape)
                && resource.estimate(&class.shape, 0) > 0
        };
        let holds_some = |resource: usize| {
            usage.held(resource) > 0 || has_a_card_of(&self.tree.resources[resource].1)
        };
        let mut by_resource = self.tree.accounts[claimant].by_resource.iter().enumerate();
        !(is_outside_quotas || victim.class.attributes.is_system)
            && self.covers(claimant, class, unplaced.into(), Some(victim))
            && by_resource.any(|(resource, entry)| entry.min > Some(0) && holds_some(resource))
    }

    /// Whether a pod of `class`, already counted in its quota's usage, takes its branch beyond its
    /// guarantee, as compared with `victim`. A pod that nobody can reclaim from never does.
    pub fn is_beyond_guarantee(&self, class: &EquivalenceClass, victim: &Holder) -> bool {
        let Some(Branches { own, common, .. }) = self.branches(class, victim) else { return false };
        let branch = own.last().copied().unwrap_or(common);
        branch != ROOT
            && !class.attributes.is_system
            && !self.covers(branch, class, 0, Some(victim))
    }

    /// Whether the branch of `victim`, once all `victims` are gone, could reclaim from a pod of
    /// `class`: for the victim's replacement, or for pods that wait already.
    pub fn enables_reclaim(
        &self,
        class: &EquivalenceClass,
        victim: &Holder,
        victims: &[&Holder],
    ) -> bool {
        let Some(Branches { theirs, .. }) = self.branches(class, victim) else { return false };
        let Some(&branch) = theirs.last() else { return false };
        // A gang claims for all its members at once.
        let claims = |class: &EquivalenceClass, pods: Amount| {
            let unplaced = if class.attributes.gang.is_some() { pods } else { 1 };
            self.covers(branch, class, unplaced, Some(victim))
        };
        let members = victims
            .iter()
            .filter(|member| member.class.attributes.gang == victim.class.attributes.gang);
        let is_theirs = |class: &EquivalenceClass| {
            self.tree.path(self.tree.account_of(class)).any(|id| id == branch)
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
        let Some(Branches { theirs, .. }) = self.branches(class, victim) else { return false };
        theirs
            .iter()
            .flat_map(|id| self.borrowed(*id, victim, chosen, Counted::All))
            .any(|Borrowed { over, held, .. }| over < held)
    }

    /// Whether the account guarantees something that the pod wants, and has enough of all that it
    /// guarantees for `unplaced` more such pods.
    ///
    /// A used-up guarantee of one model matters only if the pod would get that model, by taking the
    /// place of `victim`.
    fn covers(
        &self,
        account: usize,
        class: &EquivalenceClass,
        unplaced: Amount,
        victim: Option<&Holder>,
    ) -> bool {
        let usage = victim.and_then(|victim| victim.charged.quota.as_deref());
        let mut guaranteed = SmallVec::<[&QuotaResource; 4]>::new();
        for (position, entry) in self.tree.accounts[account].by_resource.iter().enumerate() {
            let resource = &self.tree.resources[position].1;
            let Some(min) = entry.min.filter(|_| resource.applies_to(&class.shape)) else {
                continue;
            };
            let each = self.least_anywhere(resource, class);
            let is_another_model = matches!(resource, QuotaResource::Device { model: Some(_), .. })
                && each == 0
                && usage.is_none_or(|usage| usage.held(position) == 0);
            if entry.used_after_evictions() + unplaced * each.max(1) <= min {
                guaranteed.push(resource);
            } else if !is_another_model {
                return false;
            }
        }
        self.is_enough_guaranteed(class, &guaranteed)
    }

    /// Whether the account is beyond its guarantee in something that `victim` holds, once `chosen`
    /// are gone.
    fn borrows(
        &self,
        account: usize,
        victim: &Holder,
        chosen: &[&Holder],
        counted: Counted,
    ) -> bool {
        let mut guaranteed = SmallVec::<[&QuotaResource; 4]>::new();
        for Borrowed { resource, over, .. } in self.borrowed(account, victim, chosen, counted) {
            if over > 0 {
                return true;
            }
            guaranteed.push(&self.tree.resources[resource].1);
        }
        !self.is_enough_guaranteed(&victim.class, &guaranteed)
    }

    /// Whether guarantees of these resources can cover the pod. A guarantee of CPUs alone must not
    /// cover devices that are guaranteed to others.
    fn is_enough_guaranteed(&self, class: &EquivalenceClass, own: &[&QuotaResource]) -> bool {
        let any = || self.tree.guaranteed.iter();
        let has_cards = |demand: &Demand| {
            let is_of_kind = |resource: &QuotaResource| resource.kind() == Some(demand.kind);
            own.iter().copied().any(is_of_kind) || !any().any(is_of_kind)
        };
        let has_devices = |class: &Arc<DeviceClass>| {
            own.iter().any(|resource| resource.covers(class))
                || !any().any(|resource| resource.covers(class))
        };
        !own.is_empty()
            && class.shape.devices.iter().all(has_cards)
            && class.shape.claims.iter().flat_map(|claim| &claim.classes).all(has_devices)
    }

    /// How far the account is beyond its guarantee once `chosen` are gone, for each guaranteed
    /// resource that `victim` holds.
    ///
    /// Capacity that is only set aside for a quota's waiting pods can be taken from it, but it does
    /// not make borrowers of the pods that run. Nor do pods that are shutting down.
    fn borrowed(
        &self,
        account: usize,
        victim: &Holder,
        chosen: &[&Holder],
        counted: Counted,
    ) -> impl Iterator<Item = Borrowed> {
        let state = victim.state();
        let is_counted = move |holder: &&&Holder| match (counted, holder.state()) {
            (Counted::Labelled, own) => {
                own == HolderState::Active && holder.class.attributes.protection.is_label()
            }
            (Counted::AsImportant, own) => {
                own == HolderState::Active && importance(holder) >= importance(victim)
            }
            (Counted::All, own) => own == HolderState::Active || own == state,
        };
        let gone = move |resource: usize| -> Amount {
            // A claim stays charged for as long as the victim is there to use it.
            let others =
                chosen.iter().filter(is_counted).filter(|own| !own.shares_a_claim_with(victim));
            let usages = others.filter_map(|own| own.charged.quota.as_ref());
            let within =
                usages.filter(|usage| self.tree.path(usage.account).any(|id| id == account));
            within.map(|usage| usage.amounts[resource]).sum()
        };
        let amounts = victim
            .charged
            .quota
            .iter()
            .flat_map(|usage| (0..usage.amounts.len()).map(|at| usage.held(at)));
        let by_resource = self.tree.accounts[account].by_resource.iter().zip(amounts).enumerate();
        by_resource.filter(|(_, (_, held))| *held > 0).filter_map(
            move |(resource, (entry, held))| {
                let used = match (counted, state) {
                    (Counted::All, HolderState::Active) => entry.active,
                    (Counted::All, HolderState::Reserved) => entry.used_after_evictions(),
                    (Counted::All, HolderState::Terminating) => entry.active + entry.terminating,
                    (Counted::AsImportant, _) if entry.min > Some(0) => {
                        entry.by_importance.range(importance(victim)..).map(|(_, held)| held).sum()
                    }
                    (Counted::AsImportant, _) => entry.active,
                    (Counted::Labelled, HolderState::Active) => entry.labelled,
                    (Counted::Labelled, _) => entry.labelled + held,
                };
                Some(Borrowed { resource, over: used - gone(resource) - entry.min?, held })
            },
        )
    }

    /// The accounts from each of the two up to their common ancestor. `None` without quotas.
    pub(super) fn branches(&self, class: &EquivalenceClass, victim: &Holder) -> Option<Branches> {
        let other = victim.charged.quota.as_ref()?.account;
        let one = self.tree.account_of(class);
        let is_shared = |id: &usize| self.tree.path(other).any(|own| own == *id);
        let common = self.tree.path(one).find(is_shared).unwrap_or(ROOT);
        let below = |from: usize| self.tree.path(from).take_while(|id| *id != common).collect();
        Some(Branches { own: below(one), theirs: below(other), common })
    }
}
