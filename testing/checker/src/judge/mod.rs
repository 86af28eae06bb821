//! Plays a run's events through a plain model of the cluster, and checks the rules on the way.
//!
//! Nothing here is fast: every sum is taken afresh, and "fits" means that trying every node, card
//! and order found a way. Where the model cannot know something, such as which cards are reserved
//! for a nominated pod, it assumes whatever makes the scheduler right.

mod cluster;
mod evictions;
mod failures;
mod fit;
mod gangs;
mod guarantees;
mod moves;
mod placement;
mod plans;
mod quotas;
mod reasons;
mod reservations;
mod waiting;

use std::fmt;
use std::ops::AddAssign;

use self::cluster::{Cluster, Phase};
use self::evictions::{BROKEN_GANG, FOR_SHARE, MOVED, Preemptions};
use self::gangs::GangRuns;
use self::moves::Moves;
pub use self::plans::{judge_plan, most_nodes_that_moves_free};
use crate::scenario::Scenario;
use crate::trace::{Event, Step, Trace};

/// What must hold of every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// There is no panic, error or warning.
    RunSucceeds,
    /// Evictions and attempts come to an end.
    RunEnds,
    /// Only a waiting pod is bound, to a node that exists and that its selector and tolerations allow.
    NodeAllowed,
    /// No node, card or NUMA node gives out more than it has, and a pod gets what it asked for.
    Capacity,
    /// Pod affinity, anti-affinity and spread hold at each bind.
    PodRules,
    /// A pod can reach its volume, and new volumes fit the reported storage.
    Volumes,
    /// No quota goes beyond its cap.
    QuotaCap,
    /// A gang's members share a domain of its required level.
    Gathering,
    /// A gang starts with its minimum, and with the gangs linked to it.
    GangMinimum,
    /// A victim has had its minimum runtime and leaves its gang whole. Only reclaim gets past its label or budget.
    VictimUnprotected,
    /// The preemptor has a higher priority or takes back its guarantee or share, and spares other guarantees.
    VictimOutranked,
    /// A pod that is moved has a controller and no protection, and its replacement is bound.
    MoveIsSafe,
    /// A pod is evicted from a card that needs a reset if, and as soon as, its controller, budget and the timeout allow.
    LeavesFailedCard,
    /// Only owners use a Reservation, and one that is available has its capacity beside the other pods.
    ReservationHolds,
    /// The preemptor would not fit with any one of its victims left running.
    EvictionNeeded,
    /// The preemptor is bound once its victims are gone, unless the cluster changed meanwhile.
    PreemptorRuns,
    /// When the scheduler has nothing left to do, no waiting pod or gang fits.
    NobodyWaitsInVain,
    /// At the end, no waiting pod or gang would fit by evicting pods that only a priority protects.
    PreemptsIfItCan,
    /// At the end, no pod within its guarantee would fit by evicting pods that have none.
    GuaranteeHolds,
    /// Each pod that waits at the end says why, and the figures that the model can check are right.
    ReasonIsTrue,
    /// A drain or a repack accounts for every pod of the nodes that it empties, and a stuck pod fits nowhere.
    PlanIsComplete,
}

impl Rule {
    pub(crate) fn broken(self, detail: impl fmt::Display) -> Violation {
        Violation { rule: self, detail: detail.to_string() }
    }

    fn require(self, holds: bool, detail: impl fmt::Display) -> Result<(), Violation> {
        if holds { Ok(()) } else { Err(self.broken(detail)) }
    }
}

/// A rule that a run broke.
#[derive(Clone, Debug)]
pub struct Violation {
    /// The first that was found.
    pub rule: Rule,
    /// Which pod, when and how.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.detail)
    }
}

/// How much there was to judge, which shows whether the scenarios reach the hard cases.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    /// Pods that were bound.
    pub binds: u64,
    /// Those of them that were members of a gang.
    pub gang_binds: u64,
    /// Pods that were evicted.
    pub evictions: u64,
    /// Those of them that no higher priority explains.
    pub reclaims: u64,
    /// Those of them whose quota was beyond its share.
    pub for_share: u64,
    /// Those of them that were moved.
    pub moves: u64,
    /// Those of them that had preempted others for their place, and had it for a second at most.
    pub short_lived: u64,
    /// Those of them whose gang was below its minimum.
    pub released: u64,
    /// Pods that were evicted from a failed card, beside those above.
    pub off_failed_cards: u64,
    /// Pods that had capacity reserved while others ran to their end.
    pub reservations: u64,
    /// Pods that were still waiting at the end.
    pub left_waiting: u64,
}

impl AddAssign for Coverage {
    fn add_assign(&mut self, other: Self) {
        self.binds += other.binds;
        self.gang_binds += other.gang_binds;
        self.evictions += other.evictions;
        self.reclaims += other.reclaims;
        self.for_share += other.for_share;
        self.moves += other.moves;
        self.released += other.released;
        self.off_failed_cards += other.off_failed_cards;
        self.short_lived += other.short_lived;
        self.reservations += other.reservations;
        self.left_waiting += other.left_waiting;
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            binds,
            gang_binds,
            evictions,
            reclaims,
            for_share,
            moves,
            released,
            off_failed_cards,
            short_lived,
            reservations,
            left_waiting,
        } = self;
        write!(
            f,
            "{binds} binds ({gang_binds} in gangs), {evictions} evictions ({reclaims} by reclaim, \
             {for_share} for a share, {moves} moves, {released} of broken gangs, \
             {short_lived} of pods that had just preempted), {off_failed_cards} from failed cards, \
             {reservations} reservations, \
             {left_waiting} pods left waiting"
        )
    }
}

/// Fails with the first violation.
pub fn judge(scenario: &Scenario, trace: &Trace) -> Result<Coverage, Violation> {
    let mut judge = play(scenario, trace)?;
    judge.preemptions.check_none_is_open()?;
    waiting::check_nobody_could_preempt(&judge.cluster)?;
    guarantees::check_owners_got_theirs(&judge.cluster)?;
    reasons::check_reasons(&judge.cluster)?;
    judge.coverage.left_waiting = judge.cluster.waiting().count() as u64;
    Ok(judge.coverage)
}

fn play<'a>(scenario: &'a Scenario, trace: &'a Trace) -> Result<Judge<'a>, Violation> {
    let mut judge = Judge {
        cluster: Cluster::new(scenario, trace)?,
        gang_runs: GangRuns::default(),
        preemptions: Preemptions::default(),
        moves: Moves::default(),
        coverage: Coverage::default(),
    };
    for (position, step) in trace.steps.iter().enumerate() {
        let is_last_of_instant = trace.steps.get(position + 1).is_none_or(|next| next.at > step.at);
        judge.step(step, is_last_of_instant).map_err(|Violation { rule, detail }| {
            rule.broken(format_args!("at {} s, {detail}", step.at))
        })?;
    }
    Ok(judge)
}

struct Judge<'a> {
    cluster: Cluster<'a>,
    gang_runs: GangRuns<'a>,
    preemptions: Preemptions<'a>,
    moves: Moves,
    coverage: Coverage,
}

impl<'a> Judge<'a> {
    fn step(&mut self, step: &'a Step, is_last_of_instant: bool) -> Result<(), Violation> {
        self.cluster.now = step.at;
        // Nominations are reported at the end of a step, but the plans before that counted on them.
        self.cluster.add_reservations(&step.events);
        let is_one_plan = |a: &Event, b: &Event| matches!((a, b), (Event::Evicted(_, a, _), Event::Evicted(_, b, _)) if a == b);
        let mut bound = Vec::new();
        for events in step.events.chunk_by(is_one_plan) {
            match &events[0] {
                &Event::Evicted(pod, _, failures::FAILED_CARD) => {
                    failures::check_eviction(&self.cluster, pod)?;
                    self.coverage.off_failed_cards += 1;
                    self.note(&Event::ObjectChanged);
                    self.cluster.pods[pod].phase = Phase::Terminating { since: step.at };
                }
                Event::Evicted(_, beneficiary, _) => {
                    // The binds of a plan are never split by the evictions of another.
                    self.gang_runs.check_binds(&self.cluster, &std::mem::take(&mut bound))?;
                    self.evict(beneficiary, events)?;
                }
                Event::Bound(pod) => {
                    self.bind(*pod)?;
                    bound.push(*pod);
                }
                event => self.note(event),
            }
        }
        self.gang_runs.check_binds(&self.cluster, &bound)?;
        self.cluster.update_reservations(&step.events);
        if is_last_of_instant {
            self.preemptions.check_preemptors_ran(&self.cluster)?;
            self.moves.check_replacements_ran(&self.cluster)?;
            failures::check_nobody_stays(&self.cluster)?;
            reservations::check_available_ones_hold(&self.cluster)?;
            waiting::check_nobody_fits(&self.cluster)?;
        }
        Ok(())
    }

    fn note(&mut self, event: &Event) {
        self.preemptions.note(&self.cluster, event);
        self.moves.note(&self.cluster, event);
        match *event {
            Event::Arrived(pod) => self.cluster.pods[pod].phase = Phase::Waiting,
            Event::Finished(pod) => {
                self.gang_runs.note_success(&self.cluster, pod);
                self.cluster.pods[pod].phase = Phase::Succeeded;
            }
            Event::Gone(pod) => self.cluster.end(pod),
            Event::Reserved(_, Some(_)) => self.coverage.reservations += 1,
            _ => {}
        }
    }

    fn bind(&mut self, pod: usize) -> Result<(), Violation> {
        let place = placement::read(&self.cluster, pod)?;
        if let Some(rule) = placement::broken_rule(&self.cluster, pod, &place) {
            let (name, node) = (self.cluster.name(pod), &self.cluster.node(&place).name);
            return Err(rule.broken(format_args!("{name} was bound to {node}")));
        }
        self.cluster.place(pod, place);
        self.preemptions.note(&self.cluster, &Event::Bound(pod));
        self.moves.note(&self.cluster, &Event::Bound(pod));
        self.coverage.binds += 1;
        self.coverage.gang_binds += u64::from(self.cluster.pods[pod].workload.gang.is_some());
        Ok(())
    }

    fn evict(&mut self, beneficiary: &'a str, events: &[Event]) -> Result<(), Violation> {
        let victim = |event: &Event| {
            if let Event::Evicted(pod, _, cause) = event { Some((*pod, *cause)) } else { None }
        };
        let (victims, causes): (Vec<usize>, Vec<&str>) = events.iter().filter_map(victim).unzip();
        self.coverage.reclaims += self.preemptions.check(
            &self.cluster,
            beneficiary,
            (&victims, &causes),
            !self.moves.is_empty(),
        )?;
        self.coverage.evictions += victims.len() as u64;
        for (victim, cause) in victims.into_iter().zip(causes) {
            self.coverage.for_share += u64::from(cause == FOR_SHARE);
            self.coverage.released += u64::from(cause == BROKEN_GANG);
            if cause == MOVED {
                self.coverage.moves += 1;
                self.moves.add(victim, self.cluster.now);
            }
            let (pod, now) = (&mut self.cluster.pods[victim], self.cluster.now);
            let is_new = matches!(pod.phase, Phase::Running { since } if now <= since + 1);
            self.coverage.short_lived += u64::from(is_new && pod.nominated_to.is_some());
            pod.phase = Phase::Terminating { since: now };
        }
        Ok(())
    }
}
