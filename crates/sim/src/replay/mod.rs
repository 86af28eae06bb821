//! Replays a list of pods on a list of nodes, and measures how much of the GPUs ends up in use.
//!
//! The protocol is that of "Beware of Fragmentation" (Weng et al., USENIX ATC 2023): pods arrive
//! one at a time in random order, and one that fits nowhere is dropped. The harness tracks free
//! capacity itself, and fails a policy that overfills a node or drops a pod that fits.

mod arrivals;
mod baseline;
mod capacity;
mod claims;
mod engine;
mod results;
mod trace;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde::Serialize;
use stowage_core::device::CardKey;
use stowage_core::model::NodePolicy;

pub use self::arrivals::Protocol;
use self::arrivals::Step;
use self::baseline::{BestFit, Fgd, FirstFit};
use self::capacity::{Assignment, FreeCapacity};
use self::claims::ClaimEngine;
use self::engine::Engine;
use self::results::Recorder;
pub use self::results::{Run, Statistic, Summary};
pub use self::trace::{SIZE_LIMIT, Trace, TraceNode, TracePod, WHOLE};

/// How the node and the cards are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Policy {
    /// The core, with its default policy.
    Fragmentation,
    /// The core, taking the fullest node and card.
    Binpack,
    /// The core, taking the emptiest node and card.
    Spread,
    /// The core, with its default policy, on cards that a DRA driver publishes as shareable.
    Claims,
    /// For comparison: the paper's policy, which knows the mix beforehand.
    Fgd,
    /// For comparison: the paper's best-fit.
    BestFit,
    /// For comparison: the first node and the first cards that fit.
    FirstFit,
}

impl Policy {
    /// Every policy, the core's first.
    pub const ALL: [Self; 7] = [
        Self::Fragmentation,
        Self::Binpack,
        Self::Spread,
        Self::Claims,
        Self::Fgd,
        Self::BestFit,
        Self::FirstFit,
    ];

    /// The policy's name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fragmentation => "fragmentation",
            Self::Binpack => "binpack",
            Self::Spread => "spread",
            Self::Claims => "claims",
            Self::Fgd => "fgd",
            Self::BestFit => "best-fit",
            Self::FirstFit => "first-fit",
        }
    }

    fn placer<'a>(self, machines: &[&TraceNode], jobs: &'a [TracePod]) -> Box<dyn Placer + 'a> {
        let core = |node, card| Box::new(Engine::new(machines, node, card));
        match self {
            Self::Fragmentation => core(NodePolicy::Fragmentation, CardKey::Tightest),
            Self::Binpack => core(NodePolicy::Binpack, CardKey::Fullest),
            Self::Spread => core(NodePolicy::Spread, CardKey::Emptiest),
            Self::Claims => Box::new(ClaimEngine::new(machines)),
            Self::Fgd => Box::new(Fgd::new(jobs)),
            Self::BestFit => Box::new(BestFit::new(machines)),
            Self::FirstFit => Box::new(FirstFit),
        }
    }
}

impl From<Policy> for &str {
    fn from(policy: Policy) -> Self {
        policy.name()
    }
}

/// A policy's implementation. Pods are numbered in order of arrival.
trait Placer {
    fn place(
        &mut self,
        free_capacity: &FreeCapacity<'_>,
        number: usize,
        job: &TracePod,
    ) -> Option<Assignment>;

    fn end(&mut self, _number: usize) {}
}

/// A policy broke the rules, which is a fault in Stowage.
#[derive(Debug, thiserror::Error)]
#[error("with seed {seed}, {} {fault} (arrival {number})", policy.name())]
pub struct PolicyViolation {
    policy: Policy,
    seed: u64,
    number: usize,
    fault: &'static str,
}

/// One run. Every policy gets the same arrivals from the same seed. `progress` is told the percent
/// of capacity that has arrived.
pub fn replay(
    trace: &Trace,
    protocol: Protocol,
    policy: Policy,
    seed: u64,
    mut progress: impl FnMut(u64),
) -> Result<Run, PolicyViolation> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let steps = protocol.steps(trace, &mut rng);
    // Ties go to the earlier node, so the order of the file would bias the result.
    let mut machines: Vec<&TraceNode> = trace.machines().iter().collect();
    machines.shuffle(&mut rng);

    let mut placer = policy.placer(&machines, trace.jobs());
    let (mut free_capacity, mut recorder) =
        (FreeCapacity::new(&machines), Recorder::new(trace.capacity()));
    let mut assigned: Vec<Option<(&TracePod, Assignment)>> = Vec::new();
    for step in steps {
        match step {
            Step::Arrive(job) => {
                let number = assigned.len();
                let assignment = placer.place(&free_capacity, number, job);
                let applied = free_capacity.apply(job, assignment.as_ref());
                applied.map_err(|fault| PolicyViolation { policy, seed, number, fault })?;
                progress(recorder.note(job.demand(), assignment.is_some(), free_capacity.held()));
                assigned.push(assignment.map(|assignment| (job, assignment)));
            }
            Step::End(number) => {
                if let Some((job, assignment)) = assigned[number].take() {
                    placer.end(number);
                    free_capacity.release(job, &assignment);
                }
            }
        }
    }
    Ok(recorder.finish(protocol, seed))
}
