//! The scheduling cycle: takes the first entry of the queue, plans it, and applies the plan.

use std::sync::Arc;
use std::time::Duration;

use super::apply::{Applied, Applier, Intent};
use super::context::Context;
use super::pods::SchedulingState;
use super::post_filter::{Pacing, PostFilter, Verdict, advance_dry_run};
use super::report::Reporter;
use super::reservation_objects::{self, owners};
use super::timers::Timer;
use super::waiting::{Preemption, WaitState, Waiting};
use super::{needs, order, quota_reservations, requests, reserved_capacity};
use crate::holder::{HolderState, NodeId, PodId};
use crate::model::NodePolicy;
use crate::observer::{Note, Phase, Work};
use crate::plan::{self, Plan, Request};
use crate::queue::{ClusterEvent, EntryId, EntryKey, Need, Tier};
use crate::quota::QuotaCheck;
use crate::reason::{Cause, GangWait};
use crate::reservations::Purpose;
use crate::search::{NoFit, Search};
use crate::settings::Order;

/// How far a step goes beyond its budget while a pod that is still to be tried could have a claim
/// to the capacity of a bind that is held back.
const MOST_EXTRA_ATTEMPTS: usize = 64;

pub(super) struct Cycle<'a> {
    pub context: Context<'a>,
    pub pacing: &'a mut Pacing,
    pub applier: &'a mut Applier,
    pub reporter: &'a mut Reporter,
}

impl Cycle<'_> {
    pub fn run(&mut self, due: Vec<Timer>, budget: usize) {
        if self.context.state.ledger.accounts.is_in_use() {
            self.observed(Work::Shares, |cycle| cycle.context.state.ledger.update_quotas());
        } else {
            self.context.state.ledger.update_quotas();
        }
        for timer in due {
            match timer {
                Timer::BindBackoff(pod) => self.end_bind_backoff(pod),
                Timer::EvictionBackoff(pod) if self.context.records.end_backoff(pod) => {
                    self.context.state.queue.notify(ClusterEvent::VictimsChanged);
                }
                Timer::EvictionBackoff(_) | Timer::ClaimRelease(_) => {}
            }
        }
        quota_reservations::expire(self.context.state, self.context.now);
        self.context.state.queue.activate_due(self.context.now);
        order::update(self.context.state, &self.context.settings);
        let mut spent = 0;
        while (spent < budget
            || (spent < budget.saturating_add(MOST_EXTRA_ATTEMPTS) && self.are_binds_contested()))
            && let Some((entry, tier)) = self.context.state.queue.pop()
        {
            spent += self.observed(Work::Attempt, |cycle| cycle.attempt(entry, tier));
        }
        self.applier.release_binds(self.context.state, self.context.now);
        if let Some((entry, tier)) = self.context.state.queue.first_in_background() {
            self.observed(Work::VictimSearch, |cycle| {
                advance_dry_run(&mut cycle.context, entry, tier)
            });
        }
    }

    fn are_binds_contested(&mut self) -> bool {
        let state = &mut *self.context.state;
        let Some((tier, next)) = state.queue.peek() else { return false };
        self.applier.lowest_priority_held_back(state).is_some_and(|lowest| {
            next > lowest || tier == Tier::Resumed || state.ledger.accounts.is_in_use()
        })
    }

    /// Returns how much of the step's budget it used.
    fn attempt(&mut self, entry: EntryId, tier: Tier) -> usize {
        if let Some(cause) = quota_reservations::cause(self.context.state, entry) {
            self.park_with_reason(entry, cause);
            return 1;
        }
        if needs::is_still_hopeless(&mut self.context, entry, None)
            && let Some(need) = needs::of_single_pod(&mut self.context, entry)
        {
            self.park_on_wait_list(entry, WaitState::Parked(Preemption::NotTried), need);
            return 1;
        }
        reserved_capacity::release_if_waited_in_vain(&mut self.context, entry);
        let Context { state, search, now, .. } = &mut self.context;
        if let EntryKey::Gang(_) = state.queue[entry].key() {
            search.probe.enter(Phase::Gang);
        }
        let request = match requests::for_entry(state, entry, *now) {
            Ok(request) => request,
            Err(cause) => return self.park_incomplete_gang(entry, &cause),
        };
        if request
            .members
            .iter()
            .any(|member| member.class().shape.node_policy == NodePolicy::Fragmentation)
        {
            search.packing.advance_epoch(&state.ledger.catalog, state.ledger.all_node_states());
        }
        let cost = request.members.len().max(1);
        if self.start_in_reservation_objects((entry, tier), &request) {
            return cost;
        } else if owners::requires_one(&request) {
            self.park_with_reason(entry, Cause::NoReservation);
            return cost;
        }
        let no_fit = match self.plan_in_free_capacity(entry, tier, &request) {
            Ok(plan) => {
                self.carry_out(
                    (entry, tier),
                    &request,
                    &plan,
                    (Purpose::Preempt, Preemption::NotTried),
                );
                return cost;
            }
            Err(no_fit) => no_fit,
        };
        let state = &mut *self.context.state;
        let mounts = request.members.iter().flat_map(|member| &member.class().mounts);
        if no_fit == NoFit::OverShare {
            state.queue.make_ready(entry, Tier::Borrowing);
            if request.gangs().next().is_none() {
                state.queue.wake_next(entry);
            }
        } else if state.ledger.storage.forget_refusals(mounts) {
            // No other node will do, so those that the provisioner refused get another chance.
            state.queue.make_ready(entry, tier);
        } else {
            let essential = request.essential();
            let is_needed = request.gangs().next().is_none()
                || (request.minimum() > 0 && !request.is_optional)
                || request.gangs().any(|gang| state.is_broken(gang));
            let post_filter = PostFilter {
                context: &mut self.context,
                pacing: self.pacing,
                entry,
                tier,
                request: &essential,
            };
            match post_filter.run(no_fit, is_needed) {
                Verdict::Displace(plan, how) => {
                    self.carry_out((entry, tier), &essential, &plan, how)
                }
                Verdict::Wait(wait_state) => match needs::of_request(
                    &mut self.context,
                    entry,
                    &request,
                    (no_fit, &wait_state),
                ) {
                    Some(need) => self.park_on_wait_list(entry, wait_state, need),
                    None => self.park(entry, wait_state, events_that_help(&request, no_fit)),
                },
                Verdict::StillLooking => {}
            }
        }
        cost
    }

    /// Returns whether the request's pods own Reservations that have a place for them.
    fn start_in_reservation_objects(
        &mut self,
        attempt: (EntryId, Tier),
        request: &Request,
    ) -> bool {
        let Context { state, search, .. } = &mut self.context;
        let Some((plan, uses)) = owners::plan(state, search, request) else { return false };
        let preemptor = request.preemptor();
        let (ledger, search, policy) = self.context.for_planner(Purpose::Preempt, &preemptor);
        // The members were placed one by one, which may not keep them within a level that they require.
        if plan::verify(&mut ledger.trial(), search, request, &plan, &policy).is_err() {
            return false;
        }
        for (pod, used) in &uses {
            self.context.state.pods[*pod].reservation_object = Some(used.clone());
        }
        self.carry_out(attempt, request, &plan, (Purpose::Preempt, Preemption::NotTried));
        // If these binds were withdrawn, other pods could take the reserved capacity.
        self.applier.release_binds(self.context.state, self.context.now);
        for (pod, used) in uses {
            let pod = &mut self.context.state.pods[pod];
            pod.reservation_object.take_if(|_| pod.state != SchedulingState::Binding);
            reservation_objects::refresh(&mut self.context, &used.name);
        }
        true
    }

    fn plan_in_free_capacity(
        &mut self,
        entry: EntryId,
        tier: Tier,
        request: &Request,
    ) -> Result<Plan, NoFit> {
        let Context { state, search, settings, .. } = &mut self.context;
        let has_reservation = request.members.iter().any(|member| member.reserved.is_some());
        // The share only decides the order, which no longer matters once capacity is reserved. The fair
        // order takes its place.
        let quota = if tier == Tier::Normal && !has_reservation && settings.order != Order::Fair {
            QuotaCheck::Share
        } else {
            QuotaCheck::Max
        };
        let is_single = request.gangs().next().is_none() && !has_reservation;
        let shape =
            request.members.first().map(|member| &member.class().shape).filter(|_| is_single);
        let full_at = shape.zip(state.queue[entry].waiting.full_at.take());
        let planned = match full_at
            .is_some_and(|(shape, since)| Search::is_still_full(&state.ledger, shape, since))
        {
            true => Err(NoFit::Full),
            false => plan::place(&mut state.ledger, search, request, quota),
        };
        if is_single && matches!(planned, Err(NoFit::Full)) {
            state.queue[entry].waiting.full_at = Some(state.ledger.journal.now());
        }
        planned.or_else(|no_fit| {
            let plan = match is_single {
                true => reserved_capacity::backfill(&mut self.context, request, quota),
                false => reserved_capacity::as_reserved(&mut self.context, request),
            };
            plan.ok_or(no_fit)
        })
    }

    fn carry_out(
        &mut self,
        (entry, tier): (EntryId, Tier),
        request: &Request,
        plan: &Plan,
        how: (Purpose, Preemption),
    ) {
        let (purpose, preemption) = how;
        let applied =
            self.applier.apply(&mut self.context, (entry, request), plan, Intent::Start(purpose));
        let state = &mut *self.context.state;
        if !plan.moves.is_empty() && matches!(applied, Applied::Reserved(_)) {
            request.members.iter().for_each(|member| state.pods[member.pod()].consolidations += 1);
        }
        order::update(state, &self.context.settings);
        match applied {
            Applied::Placed if request.gangs().next().is_some() => {
                // The members that are left over get an attempt, and a reason, of their own.
                for entry in
                    request.gangs().filter_map(|gang| state.entry_of_gang(gang)).collect::<Vec<_>>()
                {
                    state.queue[entry].waiting = Waiting::default();
                    state.queue.make_ready(entry, Tier::Normal);
                }
            }
            Applied::Placed if state.queue.contains(entry) => {
                state.queue[entry].waiting.state = WaitState::Untried;
                state.queue.make_ready(entry, tier.max(Tier::Normal));
            }
            Applied::Placed => {}
            Applied::Reserved(entry) => {
                // The pod may have a new entry, which has yet to learn when minimum runtimes end.
                if self.context.settings.consolidate
                    || matches!(preemption, Preemption::TooSoon(..))
                {
                    state.queue.activate_at(entry, self.context.now + Duration::from_secs(1));
                }
                let waiting = &mut state.queue[entry].waiting;
                waiting.reason = None;
                let wait_state = match purpose {
                    Purpose::Consolidate | Purpose::Preempt => WaitState::AwaitingVictims,
                    Purpose::AwaitEnd => {
                        waiting.may_reserve = true;
                        WaitState::Reserving(preemption)
                    }
                };
                let stuck_at = plan
                    .victims
                    .iter()
                    .filter_map(|victim| state.ledger.holder(victim.id)?.stuck_at);
                stuck_at.min().inspect(|time| state.queue.activate_at(entry, *time));
                self.park(entry, wait_state, events_that_help(request, NoFit::Constrained));
            }
            Applied::BindsWithdrawn => state.queue.make_ready(entry, Tier::Resumed),
            Applied::TooSoon(time) => {
                state.queue.activate_at(entry, time);
                self.park(entry, WaitState::Parked(Preemption::NotTried), ClusterEvent::ALL);
            }
            Applied::NominationFirst(pod) => {
                self.park_with_reason(entry, Cause::NominationFirst(pod))
            }
            Applied::Rejected(violation) => {
                debug_assert!(false, "the plan for {} breaks {violation}", request.name().key());
                let node = plan
                    .placements
                    .first()
                    .map(|(_, place)| state.ledger.node(place.node).object.name.clone());
                let message =
                    format!("Stowage's own check found that this would break {violation}").into();
                let node = node.unwrap_or_default();
                self.park_with_reason(entry, Cause::BindRefused { node, message });
            }
        }
    }

    /// For an entry that fits, so that looking at the nodes would give it no reason.
    fn park_with_reason(&mut self, entry: EntryId, cause: Cause) {
        let state = &mut *self.context.state;
        let (reason, events_seen) = (Arc::new(cause.into()), state.queue.events_seen());
        let before = state.queue[entry].waiting.reason.replace((Arc::clone(&reason), events_seen));
        if before.is_none_or(|(before, _)| before != reason) {
            state.queue[entry].pods().for_each(|pod| state.pods.note_reason_changed(pod));
        }
        self.park(entry, WaitState::Parked(Preemption::NotTried), ClusterEvent::ALL);
    }

    /// For a gang that cannot be tried as it stands. Returns what that cost.
    fn park_incomplete_gang(&mut self, entry: EntryId, cause: &Cause) -> usize {
        let state = &mut *self.context.state;
        for pod in state.queue[entry].pods().collect::<Vec<_>>() {
            if let Some(reservation) = state.reservations.id_of(pod) {
                state.release_reservation(reservation);
            }
        }
        let waiting = &mut state.queue[entry].waiting;
        (waiting.since, waiting.may_reserve) = (None, false);
        let is_own =
            |gang: &_| matches!(state.queue[entry].key(), EntryKey::Gang(own) if own == gang);
        let waits_for_another = match cause {
            Cause::Gang(_, GangWait::LinkNotReturned(_) | GangWait::TooManyLinks) => true,
            cause => matches!(cause, Cause::Gang(gang, _) if !is_own(gang)),
        };
        self.park(
            entry,
            WaitState::Parked(Preemption::NotTried),
            waits_for_another.then_some(ClusterEvent::GangChanged),
        );
        1
    }

    fn park(
        &mut self,
        entry: EntryId,
        wait_state: WaitState,
        events: impl IntoIterator<Item = ClusterEvent>,
    ) {
        let wait_ends = reserved_capacity::end_of_wait(&self.context, entry);
        let state = &mut *self.context.state;
        wait_ends.inspect(|(_, time)| state.queue.activate_at(entry, *time));
        let awaits_victims = !matches!(wait_state, WaitState::Parked(Preemption::NotTried));
        state.queue.park(
            entry,
            events.into_iter().chain(awaits_victims.then_some(ClusterEvent::VictimsChanged)),
        );
        self.note_wait(entry, wait_state);
    }

    fn park_on_wait_list(&mut self, entry: EntryId, wait_state: WaitState, need: Need) {
        self.context.state.queue.park_on_wait_list(entry, need);
        if let Some(next) = needs::next_worth_trying(&mut self.context, entry) {
            self.context.state.queue.activate(next, Tier::Normal);
        }
        self.note_wait(entry, wait_state);
    }

    fn note_wait(&mut self, entry: EntryId, wait_state: WaitState) {
        let waiting = &mut self.context.state.queue[entry].waiting;
        waiting.state = wait_state;
        if waiting.reason.is_none() {
            self.reporter.request(entry);
        }
    }

    /// A gang member that kept its place through the pause is bound there, if it still can be.
    fn end_bind_backoff(&mut self, pod: PodId) {
        let state = &mut *self.context.state;
        if !state
            .pods
            .get(pod)
            .is_some_and(|pod| matches!(pod.state, SchedulingState::BackingOff(_)))
        {
            return;
        }
        let kept = state.holder_of(pod).filter(|held| held.state() == HolderState::Active);
        let node: Option<NodeId> = kept.map(|held| held.node);
        state.release(pod);
        state.enqueue(pod);
        let (Some(node), Some(entry)) = (node, state.entry_of(pod)) else { return };
        let request =
            Request { nodes: Some(vec![node]), ..requests::for_pod(state, pod, self.context.now) };
        if let Ok(plan) =
            plan::place(&mut state.ledger, self.context.search, &request, QuotaCheck::Max)
        {
            self.applier.apply(
                &mut self.context,
                (entry, &request),
                &plan,
                Intent::Start(Purpose::Preempt),
            );
            self.applier.release_binds(self.context.state, self.context.now);
        }
    }

    fn observed<T>(&mut self, work: Work, act: impl FnOnce(&mut Self) -> T) -> T {
        self.context.search.probe.note(Note::Began(work));
        let result = act(self);
        self.context.search.probe.note(Note::Ended);
        result
    }
}

/// The events, beside a change of configuration, after which the request could fit.
fn events_that_help(
    request: &Request,
    no_fit: NoFit,
) -> impl Iterator<Item = ClusterEvent> + use<> {
    let is_gang = request.gangs().next().is_some();
    let members = || request.members.iter();
    let events = [
        (ClusterEvent::CapacityFreed, is_gang || no_fit != NoFit::Excluded),
        (
            ClusterEvent::AssignedPodAdded,
            (is_gang || no_fit == NoFit::Constrained)
                && members().any(|member| member.depends_on_order()),
        ),
        (ClusterEvent::StorageChanged, members().any(|member| !member.class().mounts.is_empty())),
        (ClusterEvent::GangChanged, request.groups.len() > 1),
    ];
    events.into_iter().filter_map(|(event, helps)| helps.then_some(event))
}
