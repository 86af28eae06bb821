//! Decides what happens to a pod or gang that does not fit: other pods are moved or evicted for it,
//! it has capacity reserved as they end, or it just waits.

use std::time::Duration;

use super::competitors::find_competitor;
use super::context::Context;
use super::waiting::{Preemption, WaitState};
use super::{quota_reservations, requests, reserving};
use crate::holder::{EquivalenceClass, PodId};
use crate::model::{Amount, Moment};
use crate::observer::{Note, Phase};
use crate::plan::{self, Member, Plan, Request};
use crate::preemption::{Cost, DryRun};
use crate::queue::{EntryId, Tier};
use crate::reservations::{Purpose, Reservation};
use crate::search::NoFit;
use crate::settings::Order;

/// The pause before an entry looks for victims again, after a long search that found none.
const PAUSE_AFTER_FUTILE_SEARCH: Duration = Duration::from_secs(1);
/// The least time between two such searches, whoever they are for.
const TIME_BETWEEN_FUTILE_SEARCHES: Duration = Duration::from_millis(200);
/// How many plans are made, each on other nodes, while a competitor would take their capacity.
const MOST_CONTESTED_PLANS: usize = 4;

/// The pause before an entry looks for pods to move again.
const PAUSE_BETWEEN_CONSOLIDATIONS: Duration = Duration::from_secs(10);
/// How often pods are moved for one waiting pod, in case it keeps losing the place.
const MOST_CONSOLIDATIONS: u8 = 3;

/// Spaces out the long searches that find nothing, so that they leave time for those that do.
#[derive(Default)]
pub(super) struct Pacing {
    next_futile_search: Moment,
}

impl Pacing {
    /// When the entry whose search has just failed may search again.
    fn next_turn(&mut self, now: Moment) -> Moment {
        self.next_futile_search = self.next_futile_search.max(now) + TIME_BETWEEN_FUTILE_SEARCHES;
        self.next_futile_search.max(now + PAUSE_AFTER_FUTILE_SEARCH)
    }
}

pub(super) enum Verdict {
    /// Apply this plan, which has this purpose. The outcome of preemption goes into the reason.
    Displace(Plan, (Purpose, Preemption)),
    Wait(WaitState),
    /// The entry is in the queue's background, and is tried again when its dry run is done.
    StillLooking,
}

pub(super) struct PostFilter<'a, 'c> {
    pub context: &'a mut Context<'c>,
    pub pacing: &'a mut Pacing,
    pub entry: EntryId,
    pub tier: Tier,
    /// Only the members that must be placed.
    pub request: &'a Request,
}

impl PostFilter<'_, '_> {
    /// `is_needed` is false for members that their gang can run without. No capacity stands idle for
    /// those, and no pod is moved.
    pub fn run(mut self, no_fit: NoFit, is_needed: bool) -> Verdict {
        self.context.search.probe.enter(Phase::PostFilter);
        let (entry, now) = (self.entry, self.context.now);
        let reserved = self
            .useful_reservation()
            .map(|own| (own.purpose, own.since, own.first_stuck_at(&self.context.state.ledger)));
        if self.has_stuck_victim() {
            for member in &self.request.members {
                let pod = &mut self.context.state.pods[member.pod()];
                pod.stuck_victims = pod.stuck_victims.saturating_add(1);
            }
        }
        let queue = &mut self.context.state.queue;
        queue[entry].waiting.since.get_or_insert(now);
        let (mut begun, mut preemption) = match std::mem::take(&mut queue[entry].waiting.state) {
            WaitState::FindingVictims { dry_run, events_seen, preemption } => {
                (Some((dry_run, events_seen)), preemption)
            }
            WaitState::Parked(preemption) | WaitState::Reserving(preemption) => (None, preemption),
            WaitState::Untried | WaitState::AwaitingVictims => (None, Preemption::NotTried),
        };
        if let Some((purpose, _, stuck_at)) = reserved {
            stuck_at.inspect(|time| queue.activate_at(entry, *time));
            if purpose == Purpose::Preempt {
                return Verdict::Wait(WaitState::AwaitingVictims);
            }
        }

        let could_fit = no_fit != NoFit::Excluded
            && requests::exceeds_cluster(&self.context.state.ledger, self.request).is_none();
        let may_preempt = could_fit
            && self
                .request
                .members
                .iter()
                .any(|member| may_have_victims(self.context, member.pod()));
        if !may_preempt {
            preemption = Preemption::NotTried;
        }
        let lacks_capacity =
            could_fit && is_needed && !matches!(no_fit, NoFit::OverQuota | NoFit::Claim);
        let reserved_at = reserved.map(|(_, since, _)| since);
        let due = reserving::first_due(self.context, entry);
        if lacks_capacity && now < due && reserved_at.is_none() {
            self.context.state.queue.activate_at(entry, due);
        }
        // Each search begins only after those before it have failed.
        let stage = begun.as_ref().map(|(dry_run, _)| dry_run.purpose());
        let is_begun = |purpose| stage == Some(purpose);
        let purposes = [
            (
                Purpose::Consolidate,
                lacks_capacity
                    && (is_begun(Purpose::Consolidate)
                        || (stage.is_none() && self.may_consolidate())),
            ),
            (Purpose::Preempt, may_preempt && !is_begun(Purpose::AwaitEnd)),
            (
                Purpose::AwaitEnd,
                lacks_capacity
                    && (is_begun(Purpose::AwaitEnd)
                        || reserving::is_due(self.context, entry, reserved_at)),
            ),
        ];
        let mut purposes = purposes
            .into_iter()
            .filter_map(|(purpose, applies)| applies.then_some(purpose))
            .peekable();
        let may_search = begun.is_some() || (purposes.peek().is_some() && self.may_begin_search());

        for purpose in purposes.filter(|_| may_search) {
            let begun = begun.take().filter(|(dry_run, _)| dry_run.purpose() == purpose);
            let (mut dry_run, events_seen) =
                begun.unwrap_or_else(|| self.begin_dry_run(purpose, &preemption));
            let Some(outcome) = self.search(&mut dry_run, no_fit) else {
                let queue = &mut self.context.state.queue;
                queue[entry].waiting.state =
                    WaitState::FindingVictims { dry_run, events_seen, preemption };
                queue.move_to_background(entry, self.tier);
                return Verdict::StillLooking;
            };
            match outcome {
                Ok(plan) => {
                    return Verdict::Displace(plan, (purpose.max(Purpose::Preempt), preemption));
                }
                Err(outcome) if purpose == Purpose::Preempt => preemption = outcome,
                Err(_) => {}
            }
            // No event says that a minimum runtime is over.
            if let Some((end, _)) = dry_run.first_protection_end {
                self.context.state.queue.activate_at(entry, end);
            }
            self.pause_if_long(events_seen);
        }
        if (may_search || !may_preempt) && !matches!(preemption, Preemption::TooSoon(..)) {
            quota_reservations::release_if_useless(self.context.state, self.request);
        }
        if reserved.is_some() {
            return Verdict::Wait(WaitState::Reserving(preemption));
        } else if could_fit && is_needed {
            quota_reservations::reserve(self.context, entry, self.request);
        }
        self.release_useless_reservations();
        Verdict::Wait(WaitState::Parked(preemption))
    }

    /// The reservation that covers all members, if waiting for it can still get them placed.
    fn useful_reservation(&self) -> Option<&Reservation> {
        let state = &*self.context.state;
        let mut ids = self.request.members.iter().map(|member| Some(member.reserved?.reservation));
        let id = ids.next().flatten().filter(|first| ids.all(|id| id == Some(*first)))?;
        state
            .reservations
            .get(id)
            .filter(|own| own.is_worth_waiting_for(&state.ledger, self.context.now))
    }

    /// Whether the request has just waited too long for a pod that was evicted for it.
    fn has_stuck_victim(&self) -> bool {
        let Context { state, now, .. } = &*self.context;
        let own = self.request.members.first().and_then(|own| state.reservations.of(own.pod()));
        let stuck_at = own
            .filter(|own| own.purpose == Purpose::Preempt)
            .and_then(|own| own.first_stuck_at(&state.ledger));
        let is_searching =
            matches!(state.queue[self.entry].waiting.state, WaitState::FindingVictims { .. });
        !is_searching && stuck_at.is_some_and(|time| time <= *now)
    }

    /// A linked gang's own reservation is left alone as long as it serves that gang.
    fn release_useless_reservations(&mut self) {
        let state = &mut *self.context.state;
        for id in self.request.preemptor().reservations {
            let serves_another = state.reservations.get(id).is_some_and(|reservation| {
                reservation.entry != self.entry
                    && reservation.is_worth_waiting_for(&state.ledger, self.context.now)
            });
            if !serves_another {
                state.release_reservation(id);
            }
        }
        for pod in self.request.members.iter().map(|member| member.pod()) {
            if state.pods[pod].recorded.is_some() {
                state.pods.note_reservation_changed(pod);
            }
        }
    }

    /// Whether a search for pods to move is allowed, is due, and could find any.
    fn may_consolidate(&mut self) -> bool {
        let Context { state, records, settings, now, .. } = self.context;
        // A pod that was itself moved moves nobody, so that one move cannot lead to the next.
        let is_allowed = |member: &Member| {
            !(member.class().attributes.never_preempts
                || member.depends_on_order()
                || state.pods[member.pod()].consolidations >= MOST_CONSOLIDATIONS
                || records.was_moved_lately(member.pod(), *now))
        };
        if !settings.consolidate || !self.request.members.iter().all(is_allowed) {
            return false;
        }
        let due = state.queue[self.entry].waiting.consolidate_again_at;
        let surveyed = if *now < due {
            Err(due)
        } else {
            records.movable.refresh(&state.ledger, state.queue.events_seen(), *now)
        };
        let demands = self.request.members.iter().flat_map(|member| &member.class().shape.devices);
        let whole_cards =
            demands.filter(|demand| demand.whole).map(|demand| Amount::from(demand.count));
        surveyed.map_err(|time| state.queue.activate_at(self.entry, time)).is_ok()
            && records.movable.could_free(whole_cards.sum())
    }

    fn may_begin_search(&mut self) -> bool {
        let queue = &mut self.context.state.queue;
        let search_after = queue[self.entry].waiting.search_after;
        if self.context.now < search_after {
            queue.activate_at(self.entry, search_after);
        }
        self.context.now >= search_after
    }

    fn begin_dry_run(&mut self, purpose: Purpose, last: &Preemption) -> (Box<DryRun>, u64) {
        match purpose {
            Purpose::Consolidate => {
                self.context.state.queue[self.entry].waiting.consolidate_again_at =
                    self.context.now + PAUSE_BETWEEN_CONSOLIDATIONS;
            }
            Purpose::Preempt => {}
            Purpose::AwaitEnd => reserving::note_search(self.context, self.entry),
        }
        let classes = self.request.members.iter().map(|member| member.class());
        let (state, mut dry_run) = (&*self.context.state, DryRun::new(purpose, classes));
        // A gang with levels must know whole domains, and a move needs victims that fit elsewhere.
        // A search that has failed before is likely to fail again, and only all nodes can show that.
        let is_repeated = purpose == Purpose::Preempt && matches!(last, Preemption::Futile(_));
        if purpose != Purpose::Consolidate && !self.request.has_levels() && !is_repeated {
            let arrival = self.request.members.first().map_or(0, |own| own.holder.arrival);
            dry_run = dry_run.sampling(&state.ledger, arrival);
        }
        (Box::new(dry_run), state.queue.events_seen())
    }

    /// Takes the dry run further, and plans once it is done. `None` if it must go on in the background.
    fn search(&mut self, dry_run: &mut DryRun, no_fit: NoFit) -> Option<Result<Plan, Preemption>> {
        loop {
            while !advance(self.context, self.request, dry_run) {
                // Capacity that was freed for this entry must be claimed before anyone else is tried.
                (self.tier == Tier::Resumed).then_some(())?;
            }
            let outcome = self.uncontested_plan(dry_run, no_fit);
            let is_final = match &outcome {
                Ok(plan) => {
                    let preemptor = self.request.preemptor();
                    let (ledger, _, policy) =
                        self.context.for_planner(dry_run.purpose(), &preemptor);
                    dry_run.has_foreseen(Cost::of(&policy, ledger, &plan.victims))
                }
                Err(outcome) => matches!(outcome, Preemption::Contested(_)),
            };
            if is_final || !dry_run.restart_with_all_nodes() {
                return Some(outcome);
            }
        }
    }

    fn uncontested_plan(
        &mut self,
        dry_run: &mut DryRun,
        no_fit: NoFit,
    ) -> Result<Plan, Preemption> {
        if dry_run.purpose() == Purpose::Preempt {
            self.context.search.probe.note(Note::Preempting);
        }
        let (state, purpose) = (&*self.context.state, dry_run.purpose());
        let name = |node| state.ledger.node(node).object.name.clone();
        // Under a cap, the victims need not be on a node that is full.
        let protected = dry_run
            .first_node_unprotected
            .or(dry_run.first_protection_end.filter(|_| no_fit == NoFit::OverQuota));
        let never_preempts =
            self.request.members.iter().all(|own| own.class().attributes.never_preempts);
        let mut outcome = match protected {
            _ if never_preempts => Preemption::Forbidden,
            Some((end, node)) => Preemption::TooSoon(name(node), state.wall_time(end)),
            None => Preemption::Futile(dry_run.safeguarded.map(|(node, why)| (name(node), why))),
        };
        let preemptor = self.request.preemptor();
        for _ in 0..MOST_CONTESTED_PLANS {
            let (ledger, search, policy) = self.context.for_planner(purpose, &preemptor);
            let plan = match purpose {
                Purpose::Consolidate => {
                    plan::consolidate(ledger, search, self.request, &policy, dry_run)
                }
                _ => plan::preempt(ledger, search, self.request, &policy, dry_run),
            };
            let Some(plan) = plan else { break };
            let Some(competitor) = find_competitor(self.context, self.request, &plan) else {
                return Ok(plan);
            };
            dry_run.exclude(&competitor.nodes);
            self.context.state.queue[competitor.entry].waiting.blocks_preemption = true;
            outcome = Preemption::Contested(competitor.name);
        }
        Err(outcome)
    }

    fn pause_if_long(&mut self, events_seen_at_start: u64) {
        let state = &mut *self.context.state;
        if DryRun::is_long(&state.ledger) {
            let next_turn = self.pacing.next_turn(self.context.now);
            state.queue[self.entry].waiting.search_after = next_turn;
            // An entry in the background hears no events, and a node may have changed meanwhile.
            if events_seen_at_start != state.queue.events_seen() {
                state.queue.activate_at(self.entry, next_turn);
            }
        }
    }
}

/// False only if a search could not find any.
pub(super) fn may_have_victims(context: &Context<'_>, pod: PodId) -> bool {
    let pod = &context.state.pods[pod];
    // The victims of an earlier nomination may still be terminating.
    pod.recorded.as_ref().is_some_and(|(purpose, _)| *purpose == Purpose::Preempt)
        || could_displace_any(context, &pod.class)
}

pub(super) fn could_displace_any(context: &Context<'_>, class: &EquivalenceClass) -> bool {
    let ledger = &context.state.ledger;
    !context.records.broken_gangs.is_empty()
        || ledger.lowest_priority().is_some_and(|lowest| lowest < class.attributes.priority)
        || (context.settings.reclaim && ledger.accounts.is_within_any_guarantee(class))
        || (context.settings.reclaim
            && context.settings.order != Order::Fair
            && ledger.accounts.shares().could_claim(class))
}

/// Takes the dry run of an entry in the background a little further. After the last node the entry
/// is tried again, with the result.
pub(super) fn advance_dry_run(context: &mut Context<'_>, entry: EntryId, tier: Tier) {
    let request = requests::for_entry(context.state, entry, context.now);
    let mut wait_state = std::mem::take(&mut context.state.queue[entry].waiting.state);
    let is_done = match (request, &mut wait_state) {
        (Ok(request), WaitState::FindingVictims { dry_run, .. }) => {
            advance(context, &request, dry_run)
        }
        _ => true,
    };
    context.state.queue[entry].waiting.state = wait_state;
    if is_done {
        context.state.queue.make_ready(entry, tier);
    }
}

/// Returns whether the dry run has looked at all nodes.
fn advance(context: &mut Context<'_>, request: &Request, dry_run: &mut DryRun) -> bool {
    let preemptor = request.preemptor();
    let (ledger, _, policy) = context.for_planner(dry_run.purpose(), &preemptor);
    dry_run.advance(ledger, &policy)
}
