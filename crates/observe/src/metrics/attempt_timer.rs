//! Times the core's work.
//!
//! A placement takes a few microseconds, so timing each of its phases would be a good part of its
//! cost. Every attempt is timed as a whole, and only a sample phase by phase.

use std::time::{Duration, Instant};

use prometheus::{Histogram, IntCounter, Result};
use stowage_core::observer::{Note, Observer, Phase, Work};

use super::registry::{MetricRegistry, exponential_buckets, fine_exponential_buckets};
use super::stages::{SUCCESS, Stage, Stages, UNSCHEDULABLE};

/// The first this many attempts in each second are timed phase by phase.
const FIRST_IN_A_SECOND: u32 = 100;
/// Of the other attempts, one in this many is. It is a prime, so that it does not fall into step
/// with a periodic workload.
const ONE_IN: u32 = 61;

/// Each extension point, with the phases that make it up and their names as plugins.
const EXTENSION_POINTS: [(&str, &[(Phase, &str)]); 6] = [
    (
        "PreFilter",
        &[
            (Phase::Quota, "ElasticQuota"),
            (Phase::Claims, "VolumeBinding"),
            (Phase::InterPod, "InterPodAffinity"),
        ],
    ),
    ("Filter", &[(Phase::Ranking, "NodeRanking")]),
    ("Score", &[(Phase::Choice, "NodeChoice")]),
    ("Reserve", &[(Phase::Assume, "Ledger")]),
    ("Permit", &[(Phase::Gang, "Coscheduling")]),
    ("PostFilter", &[(Phase::PostFilter, "Preemption")]),
];
const PHASES: usize = Phase::PostFilter as usize + 1;

/// The observer that the core tells when an attempt and each of its phases begin and end.
pub struct AttemptTimer {
    running: Option<(Work, Instant)>,
    /// The timings of the running attempt, if it is one of the sample.
    phase_times: Option<PhaseTimes>,
    sample: Sample,
    step_began: Instant,
    steps: Histogram,
    attempts: Histogram,
    preemptions: IntCounter,
    evaluated: Histogram,
    feasible: Histogram,
    served: Vec<ExtensionPoint>,
    unserved: Vec<ExtensionPoint>,
    victim_searches: Stage,
    shares: Histogram,
}

/// The histograms of one extension point, for one outcome.
struct ExtensionPoint {
    whole: Histogram,
    phases: Vec<(Phase, Histogram)>,
}

#[derive(Default)]
struct PhaseTimes {
    current: Option<(Phase, Instant)>,
    spent: [Option<Duration>; PHASES],
    /// How many nodes the first search evaluated, and how many of them were feasible.
    ranked: Option<(usize, usize)>,
    served: bool,
}

/// Chooses the attempts that are timed phase by phase.
struct Sample {
    second_ends: Instant,
    seen: u32,
}

impl Sample {
    fn takes(&mut self, now: Instant) -> bool {
        if now >= self.second_ends {
            (self.second_ends, self.seen) = (now + Duration::from_secs(1), 0);
        }
        self.seen += 1;
        self.took_the_last()
    }

    fn took_the_last(&self) -> bool {
        self.seen <= FIRST_IN_A_SECOND || self.seen.is_multiple_of(ONE_IN)
    }
}

impl PhaseTimes {
    fn enter(&mut self, phase: Phase) {
        // The searches inside these two phases count as part of them.
        let is_inside = matches!(self.current, Some((Phase::Gang | Phase::PostFilter, _)));
        if !is_inside || phase == Phase::PostFilter {
            let now = Instant::now();
            self.stop(now);
            self.current = Some((phase, now));
        }
    }

    fn stop(&mut self, now: Instant) {
        if let Some((phase, since)) = self.current.take() {
            *self.spent[phase as usize].get_or_insert_default() += now - since;
        }
    }
}

impl ExtensionPoint {
    fn all(stages: &Stages, status: &str) -> Vec<Self> {
        let point = |(point, phases): (&str, &[(Phase, &str)])| {
            let plugin = |&(phase, plugin)| (phase, stages.plugin(point, plugin, status));
            Self { whole: stages.point(point, status), phases: phases.iter().map(plugin).collect() }
        };
        EXTENSION_POINTS.map(point).into()
    }

    fn observe(&self, phase_times: &PhaseTimes) {
        let mut whole = None;
        for (phase, histogram) in &self.phases {
            if let Some(spent) = phase_times.spent[*phase as usize] {
                histogram.observe(spent.as_secs_f64());
                *whole.get_or_insert(Duration::ZERO) += spent;
            }
        }
        if let Some(whole) = whole {
            self.whole.observe(whole.as_secs_f64());
        }
    }
}

impl AttemptTimer {
    pub(super) fn new(registry: &MetricRegistry, stages: &Stages) -> Result<Self> {
        let nodes = |name, help| registry.histogram(name, help, exponential_buckets(1.0, 2.0, 24));
        Ok(Self {
            running: None,
            phase_times: None,
            sample: Sample { second_ends: Instant::now(), seen: 0 },
            step_began: Instant::now(),
            steps: registry.histogram(
                "stowage_step_duration_seconds",
                "Time that the core took over one batch of decisions, during which no other pod is looked at",
                fine_exponential_buckets(0.001, 2.0, 15),
            )?,
            attempts: registry.histogram(
                "scheduler_scheduling_algorithm_duration_seconds",
                "Time that the core took over one attempt at a pod or a whole gang",
                fine_exponential_buckets(0.001, 2.0, 15),
            )?,
            preemptions: registry.counter(
                "scheduler_preemption_attempts_total",
                "Searches for victims, whether or not they found any",
            )?,
            evaluated: nodes(
                "scheduler_pod_scheduling_evaluated_nodes",
                "Nodes evaluated for one placement; cached results served for the others",
            )?,
            feasible: nodes(
                "scheduler_pod_scheduling_feasible_nodes",
                "Nodes that had the capacity for one placement",
            )?,
            served: ExtensionPoint::all(stages, SUCCESS),
            unserved: ExtensionPoint::all(stages, UNSCHEDULABLE),
            victim_searches: stages.stage("PostFilter", "Preemption", "Wait"),
            shares: stages.quota("RefreshRuntime"),
        })
    }

    fn begin(&mut self, work: Work) {
        if work == Work::Shares && !self.sample.took_the_last() {
            return;
        }
        let now = Instant::now();
        self.running = Some((work, now));
        if work == Work::Attempt && self.sample.takes(now) {
            self.phase_times = Some(PhaseTimes::default());
        }
    }

    fn end(&mut self) {
        let Some((work, since)) = self.running.take() else { return };
        let now = Instant::now();
        match work {
            Work::Attempt => self.attempts.observe((now - since).as_secs_f64()),
            Work::VictimSearch => self.victim_searches.observe(now - since),
            Work::Shares => self.shares.observe((now - since).as_secs_f64()),
        }
        if let Some(phase_times) = &mut self.phase_times {
            phase_times.stop(now);
            let points = if phase_times.served { &self.served } else { &self.unserved };
            points.iter().for_each(|point| point.observe(phase_times));
            if let Some((evaluated, feasible)) = phase_times.ranked.filter(|_| phase_times.served) {
                self.evaluated.observe(evaluated as f64);
                self.feasible.observe(feasible as f64);
            }
            self.phase_times = None;
        }
    }
}

impl Observer for AttemptTimer {
    fn note(&mut self, note: Note) {
        match (note, &mut self.phase_times) {
            (Note::StepBegan, _) => self.step_began = Instant::now(),
            (Note::StepEnded, _) => self.steps.observe(self.step_began.elapsed().as_secs_f64()),
            (Note::Began(work), _) => self.begin(work),
            (Note::Ended, _) => self.end(),
            (Note::Preempting, _) => self.preemptions.inc(),
            (_, None) => {}
            (Note::Entered(phase), Some(phase_times)) => phase_times.enter(phase),
            (Note::Ranked { evaluated, feasible }, Some(phase_times)) => {
                phase_times.ranked.get_or_insert((evaluated, feasible));
            }
            (Note::Served, Some(phase_times)) => phase_times.served = true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quiet_scheduler_is_timed_in_full_and_a_busy_one_by_sample() {
        let start = Instant::now();
        let mut sample = Sample { second_ends: start, seen: 0 };
        let mut taken = |second, attempts| {
            (0..attempts).filter(|_| sample.takes(start + Duration::from_secs(second))).count()
        };
        assert_eq!([taken(0, 100), taken(1, 61_000), taken(2, 7)], [100, 1099, 7]);
    }

    #[test]
    fn searches_inside_a_gangs_trial_are_part_of_it() {
        let mut phase_times = PhaseTimes::default();
        for phase in [Phase::Gang, Phase::Quota, Phase::PostFilter, Phase::Ranking] {
            phase_times.enter(phase);
        }
        phase_times.stop(Instant::now());
        let timed: Vec<usize> =
            (0..PHASES).filter(|phase| phase_times.spent[*phase].is_some()).collect();
        assert_eq!(timed, [Phase::Gang as usize, Phase::PostFilter as usize]);
    }
}
