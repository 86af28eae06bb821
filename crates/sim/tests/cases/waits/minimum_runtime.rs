//! No pod or gang is evicted sooner after its start than the config, its quota or the peers' keys allow.

use serde_json::json;
use stowage_sim::State::Evicted;

use super::nodes;
use crate::cluster::{Manifest, object, quota, run, run_with, slice, whole};

const TEN_MINUTES: &str = "scheduling: {minimumRuntime: 10m}";

fn borrower() -> Manifest {
    whole("member", 4).namespace("a").gang("g", 2).after("1m").times(2)
}

fn notebook() -> Manifest {
    slice("notebook", 4000).namespace("b").after("70s")
}

#[test]
fn the_config_holds_against_priority_and_against_reclaim() {
    for claim in [vec![notebook().priority(1)], vec![notebook(), quota("b", 1, 1)]] {
        let run = run_with(TEN_MINUTES, [nodes(2, 4), vec![borrower()], claim].concat());
        assert_eq!((run.bound_at("notebook"), run.count("member", Evicted)), (Some(660), 2));
    }
}

#[test]
fn an_older_victim_is_taken_meanwhile() {
    let pods = vec![
        whole("old", 4),
        whole("young", 4).after("1h"),
        slice("notebook", 4000).priority(1).after("61m"),
    ];
    let run = run_with(TEN_MINUTES, [nodes(2, 4), pods].concat());
    assert_eq!((run.names(Evicted), run.bound_at("notebook")), ("old".to_owned(), Some(3660)));
}

#[test]
fn a_quota_overrides_the_config_and_its_children_inherit_that() {
    let parent = quota("p", 0, 8).label("quota.scheduling.koordinator.sh/is-parent", "true");
    let child = || quota("a", 0, 8).label("quota.scheduling.koordinator.sh/parent", "p");
    let with = |quota: Manifest, time| quota.annotate("stowage.dev/minimum-runtime", time);
    for (child, expected) in
        [(child(), 3660), (with(child(), "0s"), 70), (with(child(), "2m"), 180)]
    {
        let objects =
            vec![with(parent.clone(), "1h"), child, quota("b", 1, 1), borrower(), notebook()];
        assert_eq!(
            run_with(TEN_MINUTES, [nodes(2, 4), objects].concat()).bound_at("notebook"),
            Some(expected)
        );
    }
    let run = run([nodes(2, 4), vec![with(quota("a", 0, 8), "soon"), borrower()]].concat());
    run.assert_says("member-0", "stowage.dev/minimum-runtime: \"soon\" is not a duration");
}

#[test]
fn a_kai_queue_has_one_time_for_preemption_and_one_for_reclaim() {
    let queue = |name: &str, gpus: u32| {
        let any = json!({"quota": -1, "limit": -1, "overQuotaWeight": 1});
        let resources = json!({"gpu": {"quota": gpus, "limit": -1, "overQuotaWeight": 1}, "cpu": any, "memory": any});
        object("scheduling.run.ai/v2", "Queue", name).with("spec/resources", resources)
    };
    let in_queue = |pod: Manifest, team| pod.namespace(team).label("kai.scheduler/queue", team);
    let borrowing =
        queue("a", 0).with("spec/preemptMinRuntime", "5m").with("spec/reclaimMinRuntime", "20m");
    for (claimant, expected) in
        [(in_queue(notebook().priority(1), "a"), 300), (in_queue(notebook(), "b"), 1200)]
    {
        let run = run([
            nodes(1, 4),
            vec![borrowing.clone(), queue("b", 4), in_queue(whole("job", 4), "a"), claimant],
        ]
        .concat());
        assert_eq!(
            (run.bound_at("notebook"), &run.quota("kai:a").problem),
            (Some(expected), &None)
        );
    }
}

#[test]
fn what_a_tenant_can_write_or_choose_does_not_hold_against_a_guarantee() {
    let key = |name: &str| format!("preemption-toleration.scheduling.x-k8s.io/{name}");
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "patient").with("value", 0);
    let class = class
        .annotate(&key("toleration-seconds"), "600")
        .annotate(&key("minimum-preemptable-priority"), "9");
    let job = || whole("job", 4).namespace("a");
    let (cooling, patient) = (
        job().annotate("volcano.sh/cooldown-time", "600s"),
        job().with("spec/priorityClassName", "patient"),
    );
    let start = |job: &Manifest, claim: Vec<Manifest>| {
        run([nodes(1, 4), vec![class.clone(), job.clone()], claim].concat()).bound_at("notebook")
    };
    for job in [&cooling, &patient] {
        assert_eq!(start(job, vec![notebook().priority(1)]), Some(600));
        assert_eq!(start(job, vec![notebook(), quota("b", 1, 1)]), Some(70));
    }
    assert_eq!(start(&patient, vec![notebook().priority(9)]), Some(70));
}
