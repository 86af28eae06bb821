//! Carries out plans. Every Binding and eviction is made here and nowhere else. A plan is first checked
//! by [`verify`] against the ledger as it is now.
//!
//! Binds are held back until the end of the step. If a pod further down the queue then turns out
//! to have the better claim to their capacity, they are withdrawn and nobody has to be evicted.

use std::time::Duration;

use foldhash::HashMap;

use super::context::Context;
use super::nominations::{broken_nomination, nomination_relied_on};
use super::pods::SchedulingState;
use super::state::State;
use super::{Action, Eviction, EvictionCause, replacements};
use crate::holder::{Holder, HolderId, HolderState, Owner, PodId};
use crate::model::{ClaimDemand, HeldClaim, Moment, Name, ObjectKey, PlacedClaim, Placement};
use crate::observer::{Note, Phase};
use crate::plan::{Plan, Request, Violation, reclaimable, verify, verify_moves};
use crate::preemption::{LONGEST_RECLAIM_GRACE, Victim, VictimReason};
use crate::queue::{ClusterEvent, EntryId, Tier};
use crate::reason::Other;
use crate::reservations::{NewReservation, Purpose};

/// An eviction sets off a burst of changes: the victim ends, its replacement arrives, and other pods
/// take what is left over. A pod is not evicted this soon after its bind, so that a further
/// eviction is planned on the result and not in the middle of it.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// How long a victim is waited for until the watch shows its real grace period.
const ASSUMED_TIME_TO_END: Duration = Duration::from_secs(600);
/// Two pods can each have a claim against the other. After this many withdrawals, binds go out.
const MOST_WITHDRAWALS: u8 = 3;

/// What is to become of a plan's members.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Intent {
    /// They are bound if nobody is in the way, and otherwise capacity is reserved for them.
    Start(Purpose),
    /// Capacity is reserved for them even if it is free already.
    Reserve(Purpose),
    /// They hold their places, and another scheduler binds them.
    Hold,
}

pub(super) enum Applied {
    /// The members have their places and have left the queue.
    Placed,
    /// Capacity is reserved for the members, which wait in this entry.
    Reserved(EntryId),
    /// The plan was not carried out. Binds that were in its way have been withdrawn instead.
    BindsWithdrawn,
    /// A victim has only just been bound, and may not be evicted before this time.
    TooSoon(Moment),
    /// The plan and this nominated pod bear on each other's rules, so that pod is to be bound first.
    NominationFirst(ObjectKey),
    /// The planner has made a mistake. Nothing was changed.
    Rejected(Violation),
}

#[derive(Default)]
pub(super) struct Applier {
    actions: Vec<Action>,
    /// Pods that are in the ledger, and whose binds have not been handed out yet.
    held_back: Vec<PodId>,
    withdrawals: u8,
    /// For those of them that start together and of which some have claims: the number of their plan.
    plan_of: HashMap<PodId, u64>,
    plans: u64,
}

impl Applier {
    pub fn apply(
        &mut self,
        context: &mut Context<'_>,
        (entry, request): (EntryId, &Request),
        plan: &Plan,
        intent: Intent,
    ) -> Applied {
        let evicted = || {
            plan.victims
                .iter()
                .filter(|victim| victim.is_evicted())
                .map(|victim| victim.holder.owner.pod())
        };
        if evicted().any(|pod| self.held_back.contains(&pod)) {
            self.withdraw_binds(context.state);
            return Applied::BindsWithdrawn;
        }
        if let Some(time) =
            evicted().filter_map(|pod| settles_at(context.state, pod, context.now)).max()
        {
            return Applied::TooSoon(time);
        }
        // A nominated pod's own plan was checked against the others when it was nominated.
        let reservations = &context.state.reservations;
        let is_nominated =
            |pod| reservations.of(pod).is_some_and(|own| own.purpose == Purpose::Preempt);
        if intent == Intent::Start(Purpose::Preempt)
            && !request.members.iter().any(|member| is_nominated(member.pod()))
            && let Some(nominated) = broken_nomination(context, request, plan)
                .or_else(|| nomination_relied_on(context, request, plan))
        {
            return Applied::NominationFirst(nominated);
        }
        let is_in_the_way = |victim: &&Victim| victim.holder.state() != HolderState::Reserved;
        let awaited: Vec<HolderId> =
            plan.victims.iter().filter(is_in_the_way).map(|victim| victim.id).collect();
        let (purpose, reserves) = match intent {
            Intent::Start(purpose) => (purpose, !awaited.is_empty()),
            Intent::Reserve(purpose) => (purpose, true),
            Intent::Hold => (Purpose::Preempt, false),
        };

        context.search.probe.enter(Phase::Assume);
        let preemptor = Default::default();
        let (ledger, search, policy) = context.for_planner(purpose, &preemptor);
        let mut trial = ledger.trial();
        if let Err(violation) = verify(&mut trial, search, request, plan, &policy) {
            return Applied::Rejected(violation);
        }
        let borrowed = reclaimable(&trial, request, plan, &policy);
        if let Err(violation) = verify_moves(&mut trial, search, plan) {
            return Applied::Rejected(violation);
        }
        let moved =
            plan.moves.iter().filter_map(|(victim, _)| trial.holder(plan.victims[*victim].id));
        let moved = Vec::from_iter(moved.cloned());
        let may_evict = request.members.iter().any(|own| !own.class().attributes.never_preempts);
        let must_hurry = |victim: &Victim| {
            may_evict && purpose == Purpose::Preempt && policy.shuts_down_slowly(&victim.holder)
        };
        let to_evict: Vec<(&Victim, bool)> = (plan.victims.iter().zip(borrowed))
            .filter(|(victim, borrowed)| victim.is_evicted() || (*borrowed && must_hurry(victim)))
            .collect();
        let members = plan.placements.iter().map(|(member, _)| &request.members[*member]);
        let mut reserved = Vec::new();
        if reserves {
            reserved.extend(members.clone().filter_map(|member| trial.holder(member.id).cloned()));
            drop(trial);
        } else {
            trial.commit();
        }

        search.probe.note(Note::Served);
        let pods: smallvec::SmallVec<[PodId; 1]> = members.map(|member| member.pod()).collect();
        displace_reservations(context, &pods, &plan.victims);
        if reserves {
            // The plan counts on the pods that are held back, so they cannot be withdrawn any more.
            self.release_binds(context.state, context.now);
            to_evict.into_iter().for_each(|victim| self.evict(context, victim, request));
            let entry = reserve(context, (purpose, entry), reserved, awaited.clone());
            for place in moved {
                replacements::keep_place(context.state, place, awaited.clone(), context.now);
            }
            return Applied::Reserved(entry);
        }
        if let Some(member) =
            request.members.first().filter(|_| context.state.queue.contains(entry))
        {
            let rank = context.state.queue.rank(entry, Tier::Normal);
            context.state.starts.note(rank, member.class(), context.now);
        }
        start(context, &pods);
        // The plan has used up what was reserved, also for members that it has left out.
        for reserved in request.members.iter().filter_map(|member| member.reserved) {
            context.state.release_reservation(reserved.reservation);
        }
        if intent != Intent::Hold {
            if pods.len() > 1 && pods.iter().any(|pod| !context.state.pods[*pod].claims.is_empty())
            {
                self.plans += 1;
                self.plan_of.extend(pods.iter().map(|pod| (*pod, self.plans)));
            }
            self.held_back.extend(pods);
            // Whoever has waited for this capacity would lose it by a withdrawal.
            let has_waited = request.members.iter().any(|member| {
                member.reserved.is_some() || context.state.pods[member.pod()].stuck_victims > 0
            });
            if has_waited || !plan.victims.is_empty() || self.withdrawals >= MOST_WITHDRAWALS {
                self.release_binds(context.state, context.now);
            }
        }
        Applied::Placed
    }

    /// Evicts a running pod from a card that is out of service.
    pub fn evict_from_card(&mut self, context: &mut Context<'_>, id: HolderId) {
        let Some(holder) = context.state.ledger.holder(id).cloned() else { return };
        let uid = begin_eviction(context, id, &holder);
        let (beneficiary, cause) = (Other::Pod(holder.key), EvictionCause::Card);
        self.actions.push(Action::Evict(Eviction { uid, beneficiary, cause, grace_period: None }));
    }

    /// The lowest priority among the pods whose binds are held back.
    pub fn lowest_priority_held_back(&self, state: &State) -> Option<i32> {
        self.held_back.iter().map(|pod| state.pods[*pod].class.attributes.priority).min()
    }

    /// Hands out the binds that were held back.
    pub fn release_binds(&mut self, state: &mut State, now: Moment) {
        if !self.held_back.is_empty() {
            self.withdrawals = 0;
        }
        for id in self.held_back.drain(..) {
            let starts_with = self.plan_of.remove(&id);
            let Some(placement) = placement_of(state, id) else { continue };
            let placement = Placement { starts_with, ..placement };
            let pod = &mut state.pods[id];
            (pod.placed_at, pod.told) = (Some(now), None);
            self.actions.push(Action::Bind { uid: pod.uid.clone(), placement });
        }
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// All of them go back to the queue, because a later one may rely on an earlier one.
    fn withdraw_binds(&mut self, state: &mut State) {
        self.withdrawals += 1;
        self.plan_of.clear();
        for pod in self.held_back.drain(..) {
            state.release(pod);
            state.enqueue(pod);
        }
    }

    fn evict(
        &mut self,
        context: &mut Context<'_>,
        (victim, has_borrowed): (&Victim, bool),
        request: &Request,
    ) {
        let uid = begin_eviction(context, victim.id, &victim.holder);
        let grace_period = victim.holder.class.attributes.grace_period.min(LONGEST_RECLAIM_GRACE);
        let cause = match victim.reason {
            VictimReason::BrokenGang if victim.safeguard.is_none() => EvictionCause::BrokenGang,
            VictimReason::Moved => EvictionCause::Consolidation,
            VictimReason::LowerPriority if victim.safeguard.is_none() => EvictionCause::Priority,
            _ if has_borrowed => EvictionCause::Reclaim,
            _ => EvictionCause::Share,
        };
        self.actions.push(Action::Evict(Eviction {
            uid,
            beneficiary: request.name(),
            cause,
            grace_period: (has_borrowed || cause == EvictionCause::Share).then_some(grace_period),
        }));
    }
}

/// Counts the pod as terminating before the watch shows that, and returns its uid.
fn begin_eviction(context: &mut Context<'_>, id: HolderId, holder: &Holder) -> Name {
    let stuck_at = Some(context.now + ASSUMED_TIME_TO_END);
    context.state.ledger.edit(id, |holder| holder.stuck_at = stuck_at);
    context.state.note_freed(holder);
    if holder.state() == HolderState::Active {
        context.records.adjust_budgets(holder, -1);
    }
    let pod = &mut context.state.pods[holder.owner.pod()];
    pod.was_evicted = true;
    pod.uid.clone()
}

/// What the shell needs in order to bind a pod that is in the ledger.
pub(super) fn placement_of(state: &State, pod: PodId) -> Option<Placement> {
    let Holder { node, grants, cpus, volumes, class, claims, .. } = state.holder_of(pod)?;
    let placed = |(demand, held): (&ClaimDemand, &HeldClaim)| {
        let devices =
            held.allocation.results.iter().map(|own| state.ledger.pools.device(own).cloned());
        let is_needed = !demand.spec.is_for_extended_resources || devices.len() > 0;
        is_needed.then(|| PlacedClaim {
            held: held.clone(),
            demand: demand.clone(),
            devices: devices.collect(),
        })
    };
    Some(Placement {
        node: state.ledger.node(*node).object.clone(),
        grants: grants.clone(),
        cpus: cpus.clone(),
        volumes: volumes.clone(),
        claims: class.shape.claims.iter().zip(claims).filter_map(placed).collect(),
        reservation: state.pods[pod].reservation_object.clone(),
        starts_with: None,
    })
}

/// When a pod that has just been bound may be evicted. `None` if it may be now. A bind that was
/// handed out earlier and is still on its way can be called off, so that need not wait.
fn settles_at(state: &State, pod: PodId, now: Moment) -> Option<Moment> {
    let pod = &state.pods[pod];
    let placed_at = pod.placed_at.filter(|at| *at == now || pod.state == SchedulingState::Bound)?;
    Some(placed_at + SETTLING_TIME).filter(|settled| now < *settled)
}

/// Ends the reservations among the victims, and records whose place `pods` are taking.
fn displace_reservations(context: &mut Context<'_>, pods: &[PodId], victims: &[Victim]) {
    for reservation in victims.iter().filter_map(|victim| victim.holder.owner.reservation()) {
        context.state.release_reservation(reservation);
    }
    let lose_their_place = |victim: &&Victim| {
        victim.is_displaced() && !matches!(victim.holder.owner, Owner::Reservation(..))
    };
    let losers = victims.iter().filter(lose_their_place);
    let reclaimed = losers.clone().any(|victim| {
        matches!(victim.reason, VictimReason::Reclaim | VictimReason::GangIsReclaimed)
            || victim.safeguard.is_some()
    });
    let losers: Vec<&Holder> = losers.map(|victim| &victim.holder).collect();
    context.records.note_preemption(pods, &losers, reclaimed);
}

/// Takes pods that have just been entered in the ledger out of the queue.
fn start(context: &mut Context<'_>, pods: &[PodId]) {
    let state = &mut *context.state;
    let mut still_to_count = foldhash::HashMap::default();
    for gang in pods.iter().filter_map(|pod| state.pods[*pod].class.attributes.gang.clone()) {
        *still_to_count.entry(gang).or_insert(0) += 1;
    }
    for &pod in pods {
        state.dequeue(pod);
        state.pods[pod].state = SchedulingState::Binding;
        context.search.packing.note_change();
        let attributes = &state.pods[pod].class.attributes;
        if let Some((gang, left)) =
            attributes.gang.as_ref().and_then(|gang| Some((gang, still_to_count.get_mut(gang)?)))
        {
            let others = state.ledger.active_members(gang).len().saturating_sub(*left);
            state.gangs.note_start(gang, attributes.controller.as_ref(), others);
            *left -= 1;
        }
    }
    state.queue.notify(ClusterEvent::AssignedPodAdded);
}

/// Replaces whatever was reserved for the holders' pods, and returns the entry that waits for it.
fn reserve(
    context: &mut Context<'_>,
    (purpose, mut entry): (Purpose, EntryId),
    holders: Vec<Holder>,
    awaited: Vec<HolderId>,
) -> EntryId {
    let state = &mut *context.state;
    let is_for_gang = holders.iter().any(|holder| holder.class.attributes.gang.is_some());
    // Only one gang has capacity reserved at a time.
    let overtaken = state.reservations.awaiting_end().filter(|(_, own)| own.is_for_gang);
    let overtaken = overtaken.filter(|_| purpose == Purpose::AwaitEnd && is_for_gang);
    let mut replaced = Vec::from_iter(overtaken.map(|(id, _)| id));
    for pod in holders.iter().map(|holder| holder.owner.pod()) {
        replaced.extend(state.reservations.id_of(pod));
        state.pods.note_reservation_changed(pod);
        entry = state.separate(pod, entry);
    }
    replaced.into_iter().for_each(|id| state.release_reservation(id));
    if purpose == Purpose::AwaitEnd {
        for holder in awaited.iter().filter_map(|id| state.ledger.holder(*id)) {
            context.records.note_awaited(holder, is_for_gang, context.now);
        }
    }
    let (since, last_arrival) = (context.now, state.pods.last_arrival());
    let extra_waits = holders.iter().map(|holder| state.pods[holder.owner.pod()].extra_wait());
    let extra_wait = extra_waits.max().unwrap_or_default();
    let new = NewReservation { purpose, since, entry, last_arrival, extra_wait, holders, awaited };
    state.reservations.add(&mut state.ledger, new);
    state.update_urgency(entry);
    // The reasons of other pods may change, and they may have a claim against the reservation.
    state.queue.notify(ClusterEvent::VictimsChanged);
    entry
}
