//! The simulation's loop. At each instant: endings, then arrivals, then decisions.

use stowage_api::{Translator, wording};
use stowage_core::model::{Moment, ObjectKey};

use crate::audit::Overcommit;
use crate::cluster::Cluster;
use crate::history::History;
use crate::manifest::Manifests;
use crate::outcome::Outcome;
use crate::store::{POD_LIMIT, Store};

/// Why a simulation has no outcome.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// With this workload there would be more pods than the limit.
    #[error("with {0} the input stands for more than {limit} pods, which is the limit", limit = wording::Figure(POD_LIMIT as i128))]
    TooManyPods(ObjectKey),
    /// The file for [`crate::fit`] cannot be used, for this reason.
    #[error("{0}")]
    BadWorkload(String),
    /// The auditor disagrees with the scheduler.
    #[error("the audit found a fault in Stowage: {0}")]
    Audit(#[from] Overcommit),
    /// The run was stopped at [`Options::most_steps`].
    #[error("the run had not ended after {0} steps")]
    TooManySteps(u64),
}

/// Settings for tests of the scheduler itself.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How many pods or gangs the scheduler tries before it hears what came of that. With one, each
    /// attempt sees the init containers of the pods before it ended. The live scheduler makes many.
    pub attempts_per_step: usize,
    /// The run fails if it takes more steps.
    pub most_steps: u64,
    /// Fill in [`Outcome::history`].
    pub keep_history: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { attempts_per_step: 1, most_steps: u64::MAX, keep_history: false }
    }
}

/// Runs the manifests until nothing is left to happen.
pub fn simulate(translator: &Translator, manifests: Manifests) -> Result<Outcome, Failure> {
    simulate_with(translator, manifests, Options::default())
}

/// Like [`simulate`], with other options than the default.
pub fn simulate_with(
    translator: &Translator,
    manifests: Manifests,
    options: Options,
) -> Result<Outcome, Failure> {
    let store = Store::new(translator, manifests.items)?;
    let mut cluster = Cluster::new(translator, store, History::new(options.keep_history));
    let (mut now, mut steps) = (Moment::ZERO, 0);
    cluster.advance_to(now);
    cluster.scheduler().restore_reservations();
    // Only the last reasons are shown, so they are worked out when all else is over.
    for paused in [true, false] {
        cluster.scheduler().pause_reasons(paused);
        loop {
            if steps == options.most_steps {
                return Err(Failure::TooManySteps(steps));
            }
            steps += 1;
            cluster.advance_to(now);
            let actions = cluster.scheduler().step(now, options.attempts_per_step);
            cluster.carry_out(actions)?;
            if !cluster.scheduler().is_busy() {
                let due = cluster.next_change().into_iter().chain(cluster.scheduler().next_wake());
                let Some(next) = due.min() else { break };
                now = next.max(now);
            }
        }
    }
    Ok(cluster.into_outcome())
}
