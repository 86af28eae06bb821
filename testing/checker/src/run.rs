//! Runs a scenario through the simulator. No other module uses Stowage's code.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::{Value, json};
use stowage_api::config::Config;
use stowage_api::file::Source;
use stowage_api::{Profile, Translator, profile};
use stowage_sim::history::{Change, Decision};
use stowage_sim::manifest::Manifests;
use stowage_sim::{Failure, Options, Outcome, State, fit, simulate_with};

use crate::judge::{Coverage, Rule, Violation, judge};
use crate::manifests;
use crate::scenario::{MINIMUM_RUNTIME, Scenario, Workload};
use crate::trace::{Event, Move, Plan, Pod, Step, Trace};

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
        Ok(trace(&mut Self::outcome(&self.translator(scenario)?, scenario)?))
    }

    /// Runs the scenario, and then plans to drain these nodes or, if there are none, to repack.
    pub fn plan_moves(
        &self,
        scenario: &Scenario,
        drained: &[&str],
    ) -> Result<(Trace, Plan), Violation> {
        let mut outcome = Self::outcome(&self.translator(scenario)?.planning_moves(), scenario)?;
        let (trace, names) =
            (trace(&mut outcome), Vec::from_iter(drained.iter().map(|name| (*name).into())));
        let plan = if names.is_empty() {
            outcome.scheduler.plan_repack()
        } else {
            outcome.scheduler.plan_drain(&names).map_err(failed)?
        };
        let position = |name: &str| {
            trace.pods.iter().position(|pod| pod.name == name).ok_or_else(|| failed(name))
        };
        let mut moves = Vec::new();
        for own in plan.moves {
            let cards = own.cards.iter().map(ToString::to_string).collect();
            moves.push(Move {
                pod: position(&own.pod.name)?,
                node: own.to.to_string(),
                cards,
                cpus: own.cpus,
            });
        }
        let stuck =
            plan.stuck.iter().map(|(pod, _)| position(&pod.name)).collect::<Result<_, _>>()?;
        let freed = plan.freed_nodes.iter().map(ToString::to_string).collect();
        Ok((
            trace,
            Plan {
                drained: drained.iter().map(|name| (*name).to_owned()).collect(),
                moves,
                stuck,
                freed,
            },
        ))
    }

    /// Runs the scenario, and then asks how many pods of a further workload fit.
    pub fn fit(&self, scenario: &Scenario, workload: &Workload) -> Result<usize, Violation> {
        let translator = &self.translator(scenario)?;
        let with_it = Scenario { workloads: vec![workload.clone()], ..scenario.clone() };
        let templates = manifests::objects(&with_it)
            .into_iter()
            .filter(|own| own["kind"] == "ResourceClaimTemplate");
        let file =
            read(templates.chain(manifests::workload_objects(&with_it, workload)).collect())?;
        let definitions = read(manifests::objects(scenario))?.definitions();
        Ok(fit(translator, Self::outcome(translator, scenario)?.scheduler, definitions, file)
            .map_err(failed)?
            .fits)
    }

    fn translator(&self, scenario: &Scenario) -> Result<Translator, Violation> {
        let source = Source::read("config".to_owned(), config(scenario).as_bytes(), 1 << 20);
        let config = source.and_then(|source| Config::parse(&source)).map_err(failed)?;
        Translator::new(self.profiles.clone(), &config).map_err(failed)
    }

    fn outcome(translator: &Translator, scenario: &Scenario) -> Result<Outcome, Violation> {
        let manifests = read(manifests::objects(scenario))?;
        let ignored = manifests.warnings();
        let attempts_per_step = if scenario.batches { 64 } else { 1 };
        let options = Options { attempts_per_step, most_steps: MOST_STEPS, keep_history: true };
        let run = AssertUnwindSafe(|| simulate_with(translator, manifests, options));
        let outcome = match catch_unwind(run) {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(error @ Failure::TooManySteps(_))) => return Err(Rule::RunEnds.broken(error)),
            Ok(Err(error)) => return Err(failed(error)),
            Err(panic) => {
                let message = panic.downcast_ref::<String>().map_or("", String::as_str);
                return Err(failed(format!("the scheduler panicked: {message}")));
            }
        };
        // A scenario that was misread would test something other than what the judge assumes.
        let refused = outcome.pods.iter().filter(|pod| pod.state == State::Refused);
        let refusals = refused.filter_map(|pod| pod.message.as_ref());
        match ignored.iter().chain(&outcome.warnings).chain(refusals).next() {
            Some(problem) => Err(failed(problem)),
            None => Ok(outcome),
        }
    }
}

fn failed(detail: impl std::fmt::Display) -> Violation {
    Rule::RunSucceeds.broken(detail)
}

fn read(objects: Vec<Value>) -> Result<Manifests, Violation> {
    let (text, mut manifests) = (Value::from(objects).to_string(), Manifests::default());
    Source::read("scenario".to_owned(), text.as_bytes(), u64::MAX >> 1)
        .and_then(|source| manifests.add(&source))
        .map_err(failed)?;
    Ok(manifests)
}

fn trace(outcome: &mut Outcome) -> Trace {
    let pods = outcome.pods.drain(..).map(|pod| Pod {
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
    let steps = outcome.history.drain(..).map(|step| {
        let (changes, decisions) = (step.changes.into_iter(), step.decisions.into_iter());
        Step {
            at: step.at.as_secs(),
            events: changes.map(change).chain(decisions.map(decision)).collect(),
        }
    });
    Trace { pods: pods.collect(), steps: steps.collect() }
}
