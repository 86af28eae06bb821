//! Runs a scenario through the simulator. No other module uses Stowage's code.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::{Value, json};
use stowage_api::config::Config;
use stowage_api::file::Source;
use stowage_api::{Profile, Translator, profile};
use stowage_sim::history::{Change, Decision};
use stowage_sim::manifest::Manifests;
use stowage_sim::{Failure, Options, Outcome, State, simulate_with};

use crate::judge::{Coverage, Rule, Violation, judge};
use crate::manifests;
use crate::scenario::{MINIMUM_RUNTIME, Scenario};
use crate::trace::{Event, Pod, Step, Trace};

/// Far more than any scenario needs: those that end take a few hundred steps at most.
const MOST_STEPS: u64 = 3_000;

/// Holds what all runs have in common.
pub struct Runner {
    profiles: Vec<Profile>,
}

/// The config file that the scenario needs.
pub fn config(scenario: &Scenario) -> String {
    let [policy, order] = [json!(scenario.policy), json!(scenario.order)]
        .map(|own| own.as_str().map(str::to_lowercase));
    let scheduling = json!({
        "nodePolicy": policy,
        "devicePolicy": policy,
        "order": order,
        "minimumRuntime": if scenario.has_minimum_runtime { MINIMUM_RUNTIME } else { 0 },
        "consolidation": scenario.consolidates,
    });
    json!({"scheduling": scheduling}).to_string()
}

impl Runner {
    /// Fails only if the built-in profiles cannot be read.
    pub fn new() -> Result<Self, String> {
        Ok(Self {
            profiles: profile::load(&[], &Config::default()).map_err(|error| error.to_string())?,
        })
    }

    /// Runs the scenario and judges the run.
    pub fn check(&self, scenario: &Scenario) -> Result<Coverage, Violation> {
        judge(scenario, &self.run(scenario)?)
    }

    /// Fails if the run does not end, or ends in a panic or an error.
    pub fn run(&self, scenario: &Scenario) -> Result<Trace, Violation> {
        let failed = |detail: String| Rule::RunSucceeds.broken(detail);
        let text = Value::from(manifests::objects(scenario)).to_string();
        let mut manifests = Manifests::default();
        Source::read("scenario".to_owned(), text.as_bytes(), u64::MAX >> 1)
            .and_then(|source| manifests.add(&source))
            .map_err(|error| failed(error.to_string()))?;
        let ignored = manifests.warnings();

        let attempts_per_step = if scenario.batches { 64 } else { 1 };
        let options = Options { attempts_per_step, most_steps: MOST_STEPS, keep_history: true };
        let config = Source::read("config".to_owned(), config(scenario).as_bytes(), 1 << 20);
        let config = config
            .and_then(|source| Config::parse(&source))
            .map_err(|error| failed(error.to_string()))?;
        let translator = &Translator::new(self.profiles.clone(), &config).map_err(failed)?;
        let run = AssertUnwindSafe(|| simulate_with(translator, manifests, options));
        let outcome = match catch_unwind(run) {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(error @ Failure::TooManySteps(_))) => return Err(Rule::RunEnds.broken(error)),
            Ok(Err(error)) => return Err(failed(error.to_string())),
            Err(panic) => {
                let message = panic.downcast_ref::<String>().map_or("", String::as_str);
                return Err(failed(format!("the scheduler panicked: {message}")));
            }
        };
        // A scenario that was misread would test something other than what the judge assumes.
        let refused = outcome.pods.iter().filter(|pod| pod.state == State::Refused);
        let refusals = refused.filter_map(|pod| pod.message.as_ref());
        match ignored.iter().chain(&outcome.warnings).chain(refusals).next() {
            Some(problem) => Err(failed(problem.clone())),
            None => Ok(trace(outcome)),
        }
    }
}

fn trace(outcome: Outcome) -> Trace {
    let pods = outcome.pods.into_iter().map(|pod| Pod {
        name: pod.name.to_string(),
        node: pod.node.map(|node| node.to_string()),
        annotations: pod.annotations,
        allocation: pod.claims.into_iter().next().map(|claim| claim.allocation),
        message: pod.message,
    });
    let change = |change: Change| match change {
        Change::PodArrived(pod) => Event::Arrived(pod),
        Change::PodFinished(pod) => Event::Finished(pod),
        Change::PodGone(pod) => Event::Gone(pod),
        Change::ObjectChanged => Event::ObjectChanged,
    };
    let decision = |decision: Decision| match decision {
        Decision::Hold(name, node) => {
            Event::Held(name.to_string(), node.map(|node| node.to_string()))
        }
        Decision::Bind(pod) => Event::Bound(pod),
        Decision::Evict { victim, beneficiary, cause } => {
            Event::Evicted(victim, beneficiary.name.to_string(), cause.name())
        }
        Decision::Nominate(pod, node) => Event::Nominated(pod, node.map(|node| node.to_string())),
        Decision::Reserve(pod, node) => Event::Reserved(pod, node.map(|node| node.to_string())),
    };
    let steps = outcome.history.into_iter().map(|step| {
        let (changes, decisions) = (step.changes.into_iter(), step.decisions.into_iter());
        Step {
            at: step.at.as_secs(),
            events: changes.map(change).chain(decisions.map(decision)).collect(),
        }
    });
    Trace { pods: pods.collect(), steps: steps.collect() }
}
