//! A set of victims that grows only while every budget, gang and guarantee allows, and its cost.

use std::cmp::Reverse;

use super::policy::{Policy, Victim, VictimReason};
use super::{Safeguards, protected_until};
use crate::holder::{EquivalenceClass, Holder, HolderId, HolderState};
use crate::ledger::Ledger;
use crate::model::Amount;
use crate::reason::Safeguard;
use crate::reservations::Purpose;

/// What a set of victims costs. The fields are compared in order, and the least is the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost {
    /// The strongest safeguard that is broken.
    pub(super) safeguard: Option<Safeguard>,
    /// The highest [`Policy::weight`].
    heaviest: Option<i64>,
    /// The pods that are moved.
    moves: u32,
    /// The sum of [`Policy::work_of`].
    pub(super) work: Amount,
    pods: u32,
    /// The pods that are not a gang's surplus.
    essential: u32,
    /// The arrival of the oldest.
    oldest: Reverse<u64>,
}

impl Cost {
    const NOTHING: Self = Self {
        safeguard: None,
        heaviest: None,
        moves: 0,
        work: 0,
        pods: 0,
        essential: 0,
        oldest: Reverse(u64::MAX),
    };

    /// The cost of a plan's victims, which are no longer in `ledger`.
    pub fn of(policy: &Policy<'_>, ledger: &Ledger, victims: &[Victim]) -> Self {
        victims.iter().fold(Self::NOTHING, |cost, Victim { holder, safeguard, .. }| {
            let gang = holder.class.attributes.gang.as_ref();
            let is_essential = gang.is_none_or(|gang| ledger.active_members(gang).is_empty());
            let work =
                policy.loss_with(ledger, holder, ledger.services.running_beside(holder) == Some(0));
            cost.plus(policy, (holder, work), *safeguard, is_essential)
        })
    }

    /// Whether it takes victims that are better protected or weigh more than any of `other`'s.
    pub fn is_graver_than(self, other: Self) -> bool {
        self.safeguard > other.safeguard || self.heaviest > other.heaviest
    }

    /// Whether victims with the holder among them could be less well protected or weigh less than these.
    pub(super) fn could_be_lowered_by(self, policy: &Policy<'_>, holder: &Holder) -> bool {
        self.safeguard.is_some() || policy.weight(holder) < self.heaviest
    }

    /// Whether the holder is no better protected and weighs no more than the victims so far.
    pub fn covers(self, policy: &Policy<'_>, holder: &Holder) -> bool {
        let weight = policy.weight(holder);
        weight.is_none()
            || (policy.broken_safeguard(holder) <= self.safeguard && weight <= self.heaviest)
    }

    fn plus(
        self,
        policy: &Policy<'_>,
        (holder, work): (&Holder, Amount),
        safeguard: Option<Safeguard>,
        is_essential: bool,
    ) -> Self {
        let weight @ Some(_) = policy.weight(holder) else { return self };
        Self {
            safeguard: self.safeguard.max(safeguard),
            heaviest: self.heaviest.max(weight),
            moves: self.moves + u32::from(policy.purpose == Purpose::Consolidate),
            work: self.work.saturating_add(work),
            pods: self.pods + 1,
            essential: self.essential + u32::from(is_essential),
            oldest: self.oldest.max(Reverse(holder.arrival)),
        }
    }
}

pub(super) struct VictimSet<'a> {
    policy: &'a Policy<'a>,
    ledger: &'a Ledger,
    class: &'a EquivalenceClass,
    safeguards: Safeguards<'a>,
    holders: Vec<&'a Holder>,
    pub ids: Vec<HolderId>,
    pub cost: Cost,
}

impl<'a> VictimSet<'a> {
    /// An empty set of victims for a pod of `class`. The `earlier` victims of the same plan have
    /// already been taken out of the ledger.
    pub fn new(
        policy: &'a Policy<'a>,
        ledger: &'a Ledger,
        class: &'a EquivalenceClass,
        earlier: &'a [Victim],
    ) -> Self {
        let (holders, ids) = Default::default();
        let safeguards = Safeguards::after(policy, earlier);
        Self { policy, ledger, class, safeguards, holders, ids, cost: Cost::NOTHING }
    }

    /// Adds a victim if it can go without taking its gang along or breaking a budget.
    pub fn add_alone(&mut self, id: HolderId) -> bool {
        self.add_one(id, false)
    }

    fn add_one(&mut self, id: HolderId, may_break_budget: bool) -> bool {
        let Some(holder) = self.ledger.holder(id) else { return false };
        let gang = &holder.class.attributes.gang;
        if !self.policy.evicts(holder) {
            self.push(id, holder, false);
            return true;
        }
        let same_gang =
            |other: &&&Holder| self.policy.evicts(other) && other.class.attributes.gang == *gang;
        let is_surplus = || {
            self.holders.iter().filter(same_gang).count() < self.policy.surplus(self.ledger, holder)
        };
        let allowed = (gang.is_none() || is_surplus())
            && !self.policy.is_within_guarantee(self.ledger, holder, self.class, &self.holders)
            && self.policy.leaves_share(self.ledger, self.class, holder, &self.holders)
            && (self.safeguards.budgets_allow(holder)
                || (may_break_budget && self.overrules_safeguards(holder)));
        if allowed {
            self.push(id, holder, gang.is_none());
        }
        allowed
    }

    /// Adds a victim with everything that must go with it: the rest of its reservation, or the rest
    /// of its gang if that could not run without it.
    pub fn add(&mut self, id: HolderId) -> bool {
        let Some(holder) = self.ledger.holder(id) else { return false };
        if self.ids.contains(&id) {
            return true;
        }
        if let Some(reservation) =
            holder.owner.reservation().and_then(|id| self.policy.reservations.get(id))
        {
            let ids = reservation.holders().iter().map(|(_, id)| *id);
            let mut members = ids.clone().filter_map(|id| self.ledger.holder(id));
            // Like a gang that runs, a gang that is nominated is as safe as its safest member.
            let may_go = reservation.purpose == Purpose::AwaitEnd
                || (members.all(|own| self.policy.reason(self.ledger, self.class, own).is_some())
                    && !self.policy.is_within_guarantee(
                        self.ledger,
                        holder,
                        self.class,
                        &self.holders,
                    ));
            ids.filter(|_| may_go).for_each(|id| _ = self.add_alone(id));
            return may_go;
        }
        self.add_one(id, true) || self.add_gang_of(holder)
    }

    fn add_gang_of(&mut self, holder: &Holder) -> bool {
        let Some(gang) = &holder.class.attributes.gang else { return false };
        if self.policy.is_within_guarantee(self.ledger, holder, self.class, &self.holders) {
            return false;
        }
        // Otherwise one member with no card, or with a label, would keep all that its gang has borrowed.
        let is_reclaimed = self.may_reclaim(holder);
        let (before, cost, safeguards) = (self.ids.len(), self.cost, self.safeguards.clone());
        for &id in self.ledger.active_members(gang) {
            let Some(member) = self.ledger.holder(id) else { continue };
            if self.ids[..before].contains(&id) {
                continue;
            }
            let may_go = if is_reclaimed {
                !self.policy.is_unevictable(member) && !member.class.attributes.is_system
            } else {
                self.policy.reason(self.ledger, self.class, member).is_some()
                    && self.policy.leaves_share(self.ledger, self.class, member, &self.holders)
                    && (self.policy.ignores_safeguards || self.safeguards.budgets_allow(member))
            };
            if !may_go {
                self.ids.truncate(before);
                self.holders.truncate(before);
                (self.cost, self.safeguards) = (cost, safeguards);
                return false;
            }
            self.push(id, member, true);
        }
        true
    }

    fn push(&mut self, id: HolderId, holder: &'a Holder, is_essential: bool) {
        let safeguard = self.safeguards.evict(holder);
        self.ids.push(id);
        self.holders.push(holder);
        let service =
            |own: &'a Holder| own.class.inter_pod.replica.as_ref().map(|replica| &replica.service);
        let leaving = self
            .holders
            .iter()
            .filter(|own| own.state() == HolderState::Active && service(own) == service(holder));
        let ends_service = self
            .ledger
            .services
            .running_beside(holder)
            .is_some_and(|running| running == leaving.count());
        let work = self.policy.loss_with(self.ledger, holder, ends_service);
        self.cost = self.cost.plus(self.policy, (holder, work), safeguard, is_essential);
    }

    fn overrules_safeguards(&self, holder: &Holder) -> bool {
        self.policy.ignores_safeguards || self.may_reclaim(holder)
    }

    fn may_reclaim(&self, holder: &Holder) -> bool {
        self.policy.purpose != Purpose::Consolidate
            && self.policy.may_reclaim(self.ledger, self.class, holder)
            && protected_until(
                self.policy,
                self.ledger,
                (self.class, holder),
                VictimReason::Reclaim,
            )
            .is_none()
    }
}

/// The cheapest of `sets` that may be taken, with everything that must go with it.
pub(super) fn cheapest<'a>(
    sets: &[Vec<HolderId>],
    empty: impl Fn() -> VictimSet<'a>,
) -> Option<VictimSet<'a>> {
    let allowed = sets.iter().filter_map(|ids| {
        let mut set = empty();
        ids.iter().all(|id| set.add(*id)).then_some(set)
    });
    allowed.min_by_key(|set| set.cost)
}
