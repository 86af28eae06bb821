//! Mixed runs pass the judge, and the judge does not pass runs that were tampered with.

// A helper that cannot do its job fails its test, as the tests themselves do.
#![allow(clippy::unwrap_used)]

mod plans;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use stowage_checker::scenario::{Budget, Scenario, Workload};
use stowage_checker::trace::{Event, Trace};
use stowage_checker::{Coverage, Rule, Runner, generate, judge, shrink};

fn check(seeds: Range<u64>) {
    let (runner, mut total) = (Runner::new().unwrap(), Coverage::default());
    for seed in seeds {
        total += runner.check(&generate(seed)).unwrap_or_else(|violation| {
            panic!("{violation}\nTo shrink it: cargo run -p stowage-checker -- 1 --first {seed}")
        });
    }
    let counts = [total.gang_binds, total.evictions, total.reclaims, total.reservations];
    assert!(
        counts.iter().all(|count| *count >= 40)
            && [total.for_share, total.moves, total.released, total.off_failed_cards]
                .iter()
                .all(|count| *count >= 5),
        "too little happened to prove anything: {total}"
    );
}

// Two tests, so that they run side by side.
#[test]
fn the_first_runs_break_no_rule() {
    check(0..1500);
}

#[test]
fn the_next_runs_break_no_rule() {
    check(1500..3000);
}

#[test]
fn every_scenario_is_valid_and_follows_from_its_seed() {
    for seed in 0..500 {
        assert!(generate(seed).is_valid() && generate(seed) == generate(seed), "seed {seed}");
    }
}

/// The rules that the judge finds broken when `tamper` has changed each of some good runs.
fn rules_broken_by(tamper: impl Fn(&mut Scenario, &mut Trace)) -> BTreeSet<Rule> {
    static GOOD_RUNS: LazyLock<Vec<(Scenario, Trace)>> = LazyLock::new(|| {
        let runner = Runner::new().unwrap();
        (0..300)
            .map(generate)
            .map(|scenario| (scenario.clone(), runner.run(&scenario).unwrap()))
            .collect()
    });
    let violations = GOOD_RUNS.iter().cloned().filter_map(|(mut scenario, mut trace)| {
        tamper(&mut scenario, &mut trace);
        judge(&scenario, &trace).err()
    });
    violations.map(|violation| violation.rule).collect()
}

#[test]
fn the_judge_notices_pods_on_other_nodes_than_they_were_given() {
    let broken = rules_broken_by(|scenario, trace| {
        let bound = trace.pods.iter_mut().filter_map(|pod| pod.node.as_mut());
        bound.last().into_iter().for_each(|node| node.clone_from(&scenario.nodes[0].name));
    });
    let expected = [Rule::NodeAllowed, Rule::Capacity, Rule::Gathering, Rule::PodRules];
    assert!(expected.iter().all(|rule| broken.contains(rule)), "{broken:?}");
}

#[test]
fn the_judge_notices_a_bind_that_was_left_out() {
    let broken = rules_broken_by(|_, trace| {
        let is_bind = |event: &Event| matches!(event, Event::Bound(_));
        if let Some(step) = trace.steps.iter_mut().rfind(|step| step.events.iter().any(is_bind)) {
            step.events.remove(step.events.iter().rposition(is_bind).unwrap());
        }
    });
    let expected = [Rule::GangMinimum, Rule::PreemptorRuns, Rule::NobodyWaitsInVain];
    assert!(expected.iter().all(|rule| broken.contains(rule)), "{broken:?}");
}

#[test]
fn the_judge_notices_limits_that_the_scheduler_was_not_told_of() {
    let broken = rules_broken_by(|scenario, _| {
        scenario
            .quotas
            .iter_mut()
            .flat_map(|quota| quota.max.values_mut())
            .for_each(|max| *max /= 2);
        scenario.nodes.iter_mut().for_each(|node| node.storage = 0);
        scenario.workloads.iter_mut().for_each(|workload| workload.priority = 0);
    });
    let expected = [Rule::QuotaCap, Rule::Volumes, Rule::VictimOutranked];
    assert!(expected.iter().all(|rule| broken.contains(rule)), "{broken:?}");
}

#[test]
fn the_judge_notices_victims_that_a_budget_protects() {
    let broken = rules_broken_by(|scenario, _| {
        let budget = |own: &Workload| Budget {
            namespace: own.namespace.clone(),
            app: own.app,
            min_available: 99,
        };
        scenario.budgets = scenario.workloads.iter().map(budget).collect();
    });
    assert!(broken.contains(&Rule::VictimUnprotected), "{broken:?}");
}

#[test]
fn the_judge_notices_a_minimum_runtime_and_moves_that_the_scheduler_was_not_told_of() {
    let broken = rules_broken_by(|scenario, _| {
        (scenario.has_minimum_runtime, scenario.consolidates) = (true, false)
    });
    assert_eq!(broken, [Rule::VictimUnprotected, Rule::MoveIsSafe].into());
}

#[test]
fn shrinking_leaves_only_what_the_failure_needs() {
    let runner = Runner::new().unwrap();
    let evicts = |scenario: &Scenario| runner.check(scenario).is_ok_and(|run| run.evictions > 0);
    let small = shrink((0..).map(generate).find(evicts).unwrap(), evicts);
    assert!(evicts(&small) && small.nodes.len() == 1 && small.workloads.len() == 2, "{small:#?}");
}
