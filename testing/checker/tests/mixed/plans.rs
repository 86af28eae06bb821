//! `stowage plan` at the end of mixed runs.

use stowage_checker::scenario::{Kind, Node, Policy, Scenario, Workload};
use stowage_checker::trace::{Event, Move, Plan, Trace};
use stowage_checker::{Rule, Runner, generate, judge_plan, most_nodes_that_moves_free, to_yaml};

/// After everything else has happened.
const LATE: u64 = 100_000;

#[test]
fn as_many_pods_are_placed_as_fit_has_counted() {
    let (runner, mut with_room) = (Runner::new().unwrap(), 0);
    for seed in 0..150 {
        let mut scenario = generate(seed);
        let mut more = Workload {
            name: "more".to_owned(),
            kind: Kind::Deployment,
            replicas: 1,
            never_preempts: true,
            gang: None,
            reservation: None,
            volume: None,
            arrives_at: 0,
            runs_for: None,
            has_deadline: false,
            ..scenario.workloads[0].clone()
        };
        more.cpu = more.cpu.max(1);
        let fits = runner.fit(&scenario, &more).unwrap();
        scenario.workloads.push(Workload { replicas: fits + 2, arrives_at: LATE, ..more });
        let Trace { pods, steps } = runner.run(&scenario).unwrap();
        let at_once = steps.iter().filter(|step| step.at == LATE).flat_map(|step| &step.events);
        let placed = at_once
            .filter(
                |event| matches!(event, Event::Bound(pod) if pods[*pod].name.starts_with("more-")),
            )
            .count();
        // Their start can earn a waiting pod a reservation or a place, which then holds back or lets in further ones.
        let in_the_end =
            pods.iter().filter(|pod| pod.name.starts_with("more-") && pod.node.is_some()).count();
        assert!(
            fits == placed || fits == in_the_end,
            "seed {seed}: {fits}, {placed}, {in_the_end}\n{}",
            to_yaml(&scenario)
        );
        with_room += usize::from(fits > 1);
    }
    assert!(with_room > 30, "{with_room}");
}

/// A repack, and a drain of each node that is there at the end.
fn plans(runner: &Runner, scenario: &Scenario) -> Vec<(Trace, Plan)> {
    let staying = scenario.nodes.iter().filter(|node| node.leaves_after.is_none());
    let drained = staying.map(|node| vec![&*node.name]).chain([Vec::new()]);
    drained.map(|nodes| runner.plan_moves(scenario, &nodes).unwrap()).collect()
}

#[test]
fn every_planned_move_is_allowed_and_no_stuck_pod_fits() {
    let (runner, mut counts) = (Runner::new().unwrap(), [0; 3]);
    for seed in 0..100 {
        let scenario = generate(seed);
        for (trace, plan) in plans(&runner, &scenario) {
            judge_plan(&scenario, &trace, &plan).unwrap_or_else(|violation| {
                panic!("seed {seed}: {violation}\n{plan:?}\n{trace}\n{}", to_yaml(&scenario))
            });
            counts[usize::from(plan.drained.is_empty())] += plan.moves.len();
            counts[2] += plan.stuck.len();
        }
    }
    assert!(
        counts.iter().all(|count| *count >= 5),
        "too little happened to prove anything: {counts:?}"
    );
}

#[test]
fn the_judge_notices_a_plan_that_was_tampered_with() {
    let (runner, mut broken) = (Runner::new().unwrap(), Vec::new());
    for scenario in (0..30).map(generate) {
        for (trace, mut plan) in plans(&runner, &scenario) {
            match plan.stuck.pop() {
                Some(pod) => plan
                    .moves
                    .first()
                    .cloned()
                    .into_iter()
                    .for_each(|other| plan.moves.push(Move { pod, ..other })),
                None => plan.stuck.extend(plan.moves.pop().map(|own| own.pod)),
            }
            broken
                .extend(judge_plan(&scenario, &trace, &plan).err().map(|violation| violation.rule));
        }
    }
    assert!(
        [Rule::Capacity, Rule::PlanIsComplete].iter().all(|rule| broken.contains(rule)),
        "{broken:?}"
    );
}

/// The scenario's nodes twice over, with its pods spread across them and nothing that holds a pod in place.
fn scattered(Scenario { nodes, workloads, .. }: Scenario) -> Scenario {
    let with_cards = nodes.iter().filter(|node| !node.cards.is_empty());
    let node = |(at, own): (usize, &Node)| {
        let Node { zone, tainted, cpu, cards, only_counts, .. } = own.clone();
        Node { name: format!("n{at}"), zone, tainted, cpu, cards, only_counts, ..Node::default() }
    };
    let pod = |own: &Workload| Workload {
        replicas: own.replicas.min(2),
        is_pinned: false,
        ..own.as_reserved()
    };
    Scenario {
        policy: Policy::Spread,
        nodes: with_cards.clone().chain(with_cards).take(6).enumerate().map(node).collect(),
        workloads: workloads.iter().take(6).map(pod).collect(),
        ..Scenario::default()
    }
}

#[test]
fn a_repack_frees_at_most_one_node_fewer_than_the_best_moves() {
    let (runner, mut freed, mut best) = (Runner::new().unwrap(), 0, 0);
    for (seed, scenario) in (0..200)
        .map(|seed| (seed, scattered(generate(seed))))
        .filter(|(_, own)| !own.nodes.is_empty())
    {
        let (trace, plan) = runner.plan_moves(&scenario, &[]).unwrap();
        judge_plan(&scenario, &trace, &plan).unwrap();
        let most = most_nodes_that_moves_free(&scenario, &trace).unwrap();
        assert!(
            (plan.freed.len()..=plan.freed.len() + 1).contains(&most),
            "seed {seed}: {most}, {plan:?}"
        );
        (freed, best) = (freed + plan.freed.len(), best + most);
    }
    assert!(best > 100 && 100 * freed >= 95 * best, "{freed} of {best}");
}
