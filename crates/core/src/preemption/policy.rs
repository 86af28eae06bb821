//! Whom a waiting pod may displace, and for what reason.

use std::time::Duration;

use foldhash::HashMap;

use super::{Safeguards, VictimRecords, protected_until};
use crate::device::WHOLE_CARD;
use crate::gangs::Gangs;
use crate::holder::{
    Allocation, EquivalenceClass, Holder, HolderId, HolderState, Owner, ReservationId,
};
use crate::intern::Interned;
use crate::ledger::Ledger;
use crate::model::{Amount, Moment, Name, ObjectKey, PriorityClass, Protection, WallTime};
use crate::primitives::{between, millis};
use crate::reason::Safeguard;
use crate::reservations::{Purpose, Reservations};
use crate::settings::{Order, Settings};

/// The longest grace period that a reclaimed pod gets.
pub(crate) const LONGEST_RECLAIM_GRACE: Duration = Duration::from_secs(300);
/// A terminating pod that will not count as stuck within this time has a longer grace period.
const SLOW_SHUTDOWN: Duration = Duration::from_secs(600);

/// What an eviction costs even a pod that has only just started: it must queue, start and load again.
const RESTART_TIME: Duration = Duration::from_secs(600);
/// How long a pod that has only just started is taken to run.
const USUAL_WAIT: Duration = Duration::from_secs(3600);
/// The most work that a service's pod can lose, as it keeps none.
const LONGEST_WARM_UP: Duration = Duration::from_secs(24 * 3600);
/// What the end of a service counts for, beside the work of its last pod: a month on eight cards.
const OUTAGE: Amount = 8 * WHOLE_CARD * 30 * 24 * 3600;
/// The preemptor waits for its victims, so each second of a longer grace period than the usual counts
/// for a hundred seconds of work.
const USUAL_GRACE_PERIOD: Duration = Duration::from_secs(30);
/// A tenant chooses its grace period, so no more than this counts.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const WORK_PER_WAIT: u32 = 100;
/// So many CPUs that lose their work count as much as one card that does.
const CPUS_PER_CARD: Amount = 32;

/// The pod or gang for which capacity is wanted.
#[derive(Default)]
pub(crate) struct Preemptor {
    /// Its gangs, whose members stay.
    pub gangs: Vec<ObjectKey>,
    /// What is already reserved for it is its own to use.
    pub reservations: Vec<ReservationId>,
    /// The arrival number of its newest pod. `None` stands for a pod that is yet to come.
    pub arrival: Option<u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct Policy<'a> {
    pub purpose: Purpose,
    pub preemptor: &'a Preemptor,
    pub settings: Settings,
    pub now: Moment,
    /// The wall time of moment zero.
    pub epoch: WallTime,
    pub gangs: &'a Gangs,
    pub priority_classes: &'a HashMap<Name, PriorityClass>,
    pub reservations: &'a Reservations,
    pub records: &'a VictimRecords,
    /// Spare the pods that were placed by reclaim, and leave every other quota its whole guarantee.
    pub conservative: bool,
    /// Let priority get past budgets and labels too, to find out whether they are what is in the way.
    pub ignores_safeguards: bool,
}

/// Why a holder may be displaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VictimReason {
    /// It is terminating, or is the preemptor's own reservation.
    GoesAnyway,
    LowerPriority,
    /// It runs on capacity that the preemptor's quota has lent.
    Reclaim,
    /// Another member of its gang is reclaimed, and the gang cannot run without that one.
    GangIsReclaimed,
    /// Its quota is beyond its share of the cluster, and the preemptor's is below its own.
    BeyondShare,
    /// Its gang has long been below its minimum.
    BrokenGang,
    /// Its replacement gets another place.
    Moved,
    /// It is not evicted. The preemptor waits for it to end.
    Awaited,
}

/// A holder that is in the way of a plan.
#[derive(Clone, Debug)]
pub(crate) struct Victim {
    pub id: HolderId,
    pub reason: VictimReason,
    /// The safeguard that its eviction breaks.
    pub safeguard: Option<Safeguard>,
    /// What it held when the plan was made.
    pub holder: Holder,
}

impl Victim {
    /// Whether the plan takes its place away, rather than waits for it.
    pub fn is_displaced(&self) -> bool {
        !matches!(self.reason, VictimReason::GoesAnyway | VictimReason::Awaited)
    }

    pub fn replacement_class(&self) -> &Interned<EquivalenceClass> {
        self.holder.replacement.as_ref().unwrap_or(&self.holder.class)
    }

    /// What its replacement would hold in this place.
    pub fn replacement_at(&self, place: Allocation) -> Holder {
        let new = Holder {
            verified: true,
            initialised: false,
            started_at: None,
            class: self.replacement_class().clone(),
            replacement: None,
            ..self.holder.clone()
        };
        new.at(place)
    }

    pub fn is_evicted(&self) -> bool {
        self.is_displaced() && self.holder.state() == HolderState::Active
    }
}

impl Policy<'_> {
    /// Why a pod of `class` may displace `holder`. `None` if it may not.
    pub fn reason(
        &self,
        ledger: &Ledger,
        class: &EquivalenceClass,
        holder: &Holder,
    ) -> Option<VictimReason> {
        self.first_reason(ledger, class, holder, |reason| {
            protected_until(self, ledger, (class, holder), reason).is_none()
        })
    }

    /// When a pod of `class` may displace `holder`, if only a minimum runtime keeps it from that now.
    pub(super) fn protection_ends(
        &self,
        ledger: &Ledger,
        class: &EquivalenceClass,
        holder: &Holder,
    ) -> Option<Moment> {
        let mut ends = None::<Moment>;
        let allowed_now = self.first_reason(ledger, class, holder, |reason| {
            let until = protected_until(self, ledger, (class, holder), reason);
            ends = ends.into_iter().chain(until).min();
            until.is_none()
        });
        ends.filter(|_| allowed_now.is_none())
    }

    /// The first reason that holds, and that `accept` accepts.
    fn first_reason(
        &self,
        ledger: &Ledger,
        class: &EquivalenceClass,
        holder: &Holder,
        mut accept: impl FnMut(VictimReason) -> bool,
    ) -> Option<VictimReason> {
        if let Some(stuck_at) = holder.stuck_at {
            // Nobody may cut such a shutdown short, and waiting for it could take days.
            let is_out_of_reach = self.settings.reclaim
                && self.shuts_down_slowly(holder)
                && ledger.accounts.guarantee_protects(holder, class, &[]);
            return (self.now < stuck_at && !is_out_of_reach).then_some(VictimReason::GoesAnyway);
        }
        if holder.owner.reservation().is_some_and(|id| self.preemptor.reservations.contains(&id)) {
            return Some(VictimReason::GoesAnyway);
        }
        let (own, theirs, pod) = (&class.attributes, &holder.class.attributes, holder.owner.pod());
        if theirs.gang.as_ref().is_some_and(|gang| self.preemptor.gangs.contains(gang)) {
            return None;
        }
        // What it frees would go back to its Reservation.
        if self.reservations.priority_around(pod) >= Some(own.priority)
            && (self.purpose != Purpose::Preempt || !self.may_reclaim(ledger, class, holder))
        {
            return None;
        }
        if self.purpose == Purpose::AwaitEnd {
            let may_yet_end =
                self.records.may_await(holder, !self.preemptor.gangs.is_empty(), self.now);
            let is_awaited = holder.state() == HolderState::Active && may_yet_end;
            return is_awaited.then_some(VictimReason::Awaited);
        }
        let mut holds = |reason, applies: bool| (applies && accept(reason)).then_some(reason);
        if self.purpose == Purpose::Consolidate {
            return holds(
                VictimReason::Moved,
                self.records.movable.includes(holder) && self.may_move(class, holder),
            );
        }
        if self.may_release(class, holder) {
            return Some(VictimReason::BrokenGang);
        }
        if self.was_waiting_at_nomination(holder) && !self.reclaims_sooner(ledger, class, holder) {
            return None;
        }
        // Pods were evicted for a nomination, so it is as safe as if its pod were running. Nobody
        // has paid for a mere reservation, so it gives way to any higher priority.
        let is_only_reserved = matches!(holder.owner, Owner::Reservation(..));
        if (!is_only_reserved && (own.never_preempts || self.is_unevictable(holder)))
            || (self.conservative && self.records.was_placed_by_reclaim(pod))
            || self.is_within_guarantee(ledger, holder, class, &[])
        {
            return None;
        }
        let is_outranked = theirs.priority < own.priority
            && (self.settings.preempt || is_only_reserved)
            && !self.heeds_label_of(holder)
            && !self.records.has_displaced(pod, class);
        holds(VictimReason::LowerPriority, is_outranked)
            .or_else(|| holds(VictimReason::Reclaim, self.may_reclaim(ledger, class, holder)))
            .or_else(|| {
                let is_beyond = self.share_may_take(class, holder)
                    && ledger.accounts.shares().allow(holder, class, &[]);
                holds(VictimReason::BeyondShare, is_beyond)
            })
    }

    /// Whether a pod of `class` may evict `holder`, provided that the quotas' shares say so. By
    /// [`Order::Fair`] a team may hold more than its share for a while, to make up for earlier times.
    pub fn share_may_take(&self, class: &EquivalenceClass, holder: &Holder) -> bool {
        self.settings.reclaim
            && self.settings.order != Order::Fair
            && self.is_unprotected_from(class, holder)
            && !self.records.has_displaced(holder.owner.pod(), class)
    }

    /// Whether a pod of `class` may evict `holder` because that one's gang does no work.
    pub fn may_release(&self, class: &EquivalenceClass, holder: &Holder) -> bool {
        self.is_in_broken_gang(holder)
            && class.shape.has_devices()
            && !class.attributes.never_preempts
            && !self.is_unevictable(holder)
    }

    fn is_in_broken_gang(&self, holder: &Holder) -> bool {
        let theirs = &holder.class.attributes;
        theirs.gang.as_ref().is_some_and(|gang| self.records.broken_gangs.contains(gang))
            && holder.state() == HolderState::Active
            && theirs.protection == Protection::None
            && !theirs.is_system
    }

    /// Whether `holder` may be moved for a pod of `class`, provided that it has a place to go.
    pub fn may_move(&self, class: &EquivalenceClass, holder: &Holder) -> bool {
        self.settings.consolidate
            && holder.replacement.is_some()
            && holder.class.attributes.gang.is_none()
            && holder.claims.is_empty()
            && self.is_unprotected_from(class, holder)
            && !self.is_unevictable(holder)
            && !self.records.was_moved_lately(holder.owner.pod(), self.now)
    }

    /// Whether the pod runs, with neither a label nor a priority that protects it from a pod of `class`.
    fn is_unprotected_from(&self, class: &EquivalenceClass, holder: &Holder) -> bool {
        let theirs = &holder.class.attributes;
        holder.state() == HolderState::Active
            && theirs.priority <= class.attributes.priority
            && theirs.protection == Protection::None
            && !theirs.is_system
    }

    /// False if only its quota's share lets `holder` be taken, and after those `chosen` it no longer does.
    pub(super) fn leaves_share(
        &self,
        ledger: &Ledger,
        class: &EquivalenceClass,
        holder: &Holder,
        chosen: &[&Holder],
    ) -> bool {
        chosen.is_empty()
            || !ledger.accounts.shares().could_claim(class)
            || self.reason(ledger, class, holder) != Some(VictimReason::BeyondShare)
            || ledger.accounts.shares().allow(holder, class, chosen)
    }

    pub(super) fn wall_time(&self) -> WallTime {
        self.epoch.saturating_add(millis(self.now))
    }

    /// The work that is lost if the holder is evicted, in seconds of a thousandth of a card. If it is waited
    /// for instead, a guess at the seconds that this takes: jobs that have run long tend to run on.
    pub fn work_of(&self, ledger: &Ledger, holder: &Holder) -> Amount {
        self.loss_with(ledger, holder, ledger.services.running_beside(holder) == Some(1))
    }

    /// [`Self::work_of`] for a caller that knows whether the holder's service ends with it.
    pub fn loss_with(&self, ledger: &Ledger, holder: &Holder, ends_service: bool) -> Amount {
        let ran_for = holder.started_at.map_or(Duration::ZERO, |at| between(at, self.wall_time()));
        if holder.state() != HolderState::Active && !self.is_costly_to_await(holder) {
            return 0;
        } else if self.purpose == Purpose::AwaitEnd {
            return (USUAL_WAIT + ran_for / 10).as_secs().into();
        }
        let cards: Amount =
            holder.cards_on(&ledger.node(holder.node).object).map(|(.., part)| part).sum();
        let claimed =
            holder.claims.iter().map(|own| own.allocation.results.len() as Amount).sum::<Amount>();
        let size = cards + WHOLE_CARD * claimed + holder.class.shape.requests.cpu / CPUS_PER_CARD;
        let lost = match holder.class.inter_pod.replica {
            _ if holder.stuck_at.is_some() => Duration::ZERO,
            Some(_) => ran_for.min(LONGEST_WARM_UP),
            None => ran_for,
        };
        let time_left = holder.stuck_at.map(|at| at.saturating_sub(self.now));
        let wait = time_left.unwrap_or(holder.class.attributes.grace_period);
        let wait = wait.min(LONGEST_WAIT).saturating_sub(USUAL_GRACE_PERIOD);
        let ends_service = ends_service && time_left.is_none();
        let work = size
            .max(1)
            .saturating_mul((lost + RESTART_TIME + wait * WORK_PER_WAIT).as_secs().into());
        work.saturating_add(if ends_service { OUTAGE } else { 0 })
    }

    /// Whether a pod of `class`, which has no place yet, may reclaim what `holder` has borrowed.
    pub(super) fn may_reclaim(
        &self,
        ledger: &Ledger,
        class: &EquivalenceClass,
        holder: &Holder,
    ) -> bool {
        self.settings.reclaim && ledger.accounts.may_reclaim(holder, class, true)
    }

    fn heeds_label_of(&self, holder: &Holder) -> bool {
        holder.class.attributes.protection.is_label()
            && !matches!(holder.owner, Owner::Reservation(..))
            && !self.ignores_safeguards
    }

    /// Whether the pod is terminating with a longer grace period than reclaim would give it.
    pub fn shuts_down_slowly(&self, holder: &Holder) -> bool {
        holder.stuck_at > Some(self.now.saturating_add(SLOW_SHUTDOWN))
    }

    /// Whether the pod is terminating so slowly that evicting another may be the better choice.
    pub(super) fn is_costly_to_await(&self, holder: &Holder) -> bool {
        self.purpose == Purpose::Preempt && self.shuts_down_slowly(holder)
    }

    /// Whether `holder` is a nomination that was made while the preemptor was waiting already. If
    /// the preemptor took that place, it would gain from evictions that it had no right to itself.
    fn was_waiting_at_nomination(&self, holder: &Holder) -> bool {
        let Owner::Nomination(_, id) = holder.owner else { return false };
        let arrivals = self.preemptor.arrival.zip(self.reservations.get(id));
        arrivals.is_some_and(|(own, nomination)| own <= nomination.last_arrival)
    }

    /// Whether `holder` is a nomination on borrowed capacity that waits for a slow shutdown. Without
    /// this exception, a team could keep the owner out for as long as it cares to shut down.
    fn reclaims_sooner(&self, ledger: &Ledger, class: &EquivalenceClass, holder: &Holder) -> bool {
        let nomination = holder.owner.reservation().and_then(|id| self.reservations.get(id));
        nomination.is_some_and(|own| own.awaited(ledger).any(|pod| self.shuts_down_slowly(pod)))
            && self.may_reclaim(ledger, class, holder)
    }

    /// Whether nobody may evict the pod just now.
    pub fn is_unevictable(&self, holder: &Holder) -> bool {
        holder.class.attributes.protection == Protection::Static
            || self.records.is_backing_off(holder.owner.pod())
    }

    /// Whether a guarantee protects `holder` from a pod of `class` once those `chosen` are gone.
    pub(super) fn is_within_guarantee(
        &self,
        ledger: &Ledger,
        holder: &Holder,
        class: &EquivalenceClass,
        chosen: &[&Holder],
    ) -> bool {
        // A pod that is moved keeps what it is guaranteed, and a broken gang makes no use of it.
        if self.purpose == Purpose::Consolidate || self.may_release(class, holder) {
            return false;
        }
        ledger.accounts.guarantee_protects(holder, class, chosen)
            || (self.heeds_label_of(holder)
                && ledger.accounts.guarantee_covers_label(holder, chosen))
            || (self.conservative && ledger.accounts.breaks_guarantee(holder, class, chosen))
    }

    /// Whether displacing the holder means evicting a pod.
    pub fn evicts(&self, holder: &Holder) -> bool {
        self.purpose != Purpose::AwaitEnd && holder.state() == HolderState::Active
    }

    /// The safeguard that evicting `holder` would break if it were the only victim.
    pub fn broken_safeguard(&self, holder: &Holder) -> Option<Safeguard> {
        Safeguards::after(self, &[]).broken_by(holder)
    }

    /// How much is lost with the holder: its priority if it is evicted, or the time of its end if it
    /// is waited for. `None`, which is the least, if it is reserved or will be gone soon.
    pub fn weight(&self, holder: &Holder) -> Option<i64> {
        let end = |end: Moment| i64::try_from(end.as_secs()).unwrap_or(i64::MAX);
        let unknown_end = || i64::MAX - i64::from(!holder.class.attributes.restarts_always);
        (holder.state() == HolderState::Active || self.is_costly_to_await(holder)).then(|| {
            match self.purpose {
                Purpose::Consolidate => 0,
                Purpose::Preempt if self.is_in_broken_gang(holder) => i64::MIN,
                Purpose::Preempt => holder.class.attributes.priority.into(),
                Purpose::AwaitEnd => holder.ends_by.map_or_else(unknown_end, end),
            }
        })
    }

    /// How many members like the holder its gang can lose, and still have all that it needs.
    pub(super) fn surplus(&self, ledger: &Ledger, holder: &Holder) -> usize {
        let Some(gang) = &holder.class.attributes.gang else { return 0 };
        let members = ledger.active_members(gang);
        let of_all = members.len().saturating_sub(self.gangs.fewest_after_evictions(gang));
        let running = members.iter().filter_map(|id| Some(ledger.holder(*id)?.owner.pod()));
        let of_role =
            (of_all > 0).then(|| self.gangs.surplus_of_role(gang, holder.owner.pod(), running));
        of_role.flatten().map_or(of_all, |of_role| of_role.min(of_all))
    }
}
