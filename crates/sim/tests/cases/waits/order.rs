//! The orders `fair` and `shortest`.

use std::time::Duration;

use serde_json::json;

use super::{minutes, nodes};
use crate::cluster::{Manifest, Run, quota, run, run_with, whole};

const FAIR: &str = "scheduling: {order: fair}";
const SHORTEST: &str = "scheduling: {order: shortest}";

fn job(name: &str, team: &str) -> Manifest {
    whole(name, 1).namespace(team).lasts("1h")
}

/// The pods with these names, in the order in which they were bound.
fn in_order<const N: usize>(run: &Run, mut names: [&'static str; N]) -> [&'static str; N] {
    names.sort_by_key(|name| run.bound_at(name).expect(name));
    names
}

#[test]
fn the_team_that_has_used_least_lately_goes_first() {
    let pods = vec![job("a0", "a"), job("a1", "a").after("1m"), job("b0", "b").after("2m")];
    for quotas in [vec![], vec![quota("a", 0, 1), quota("b", 0, 1)]] {
        let run = run_with(FAIR, [nodes(1, 1), quotas, pods.clone()].concat());
        assert_eq!(in_order(&run, ["a1", "b0"]), ["b0", "a1"]);
    }
    assert_eq!(in_order(&run([nodes(1, 1), pods].concat()), ["b0", "a1"]), ["a1", "b0"]);
}

#[test]
fn old_usage_counts_less_and_a_priority_counts_more() {
    let history = vec![job("a0", "a").lasts("10h"), job("b0", "b").after("100h")];
    let (a1, b1) = (job("a1", "a").after("100h2m"), job("b1", "b").after("100h1m"));
    let first = |config, b1: Manifest| {
        in_order(
            &run_with(config, [nodes(1, 1), history.clone(), vec![a1.clone(), b1]].concat()),
            ["a1", "b1"],
        )[0]
    };
    assert_eq!(first(FAIR, b1.clone()), "a1");
    assert_eq!(first("scheduling: {order: fair, usageHalfLife: 168h}", b1.clone()), "b1");
    assert_eq!(first("scheduling: {order: fair, preemption: false}", b1.priority(1)), "b1");
}

#[test]
fn usage_is_compared_down_the_tree_and_by_weight() {
    let below =
        |name, parent| quota(name, 0, 1).label("quota.scheduling.koordinator.sh/parent", parent);
    let parent =
        |name, max| quota(name, 0, max).label("quota.scheduling.koordinator.sh/is-parent", "true");
    let first = |weight_of_p| {
        let quotas = vec![
            parent("p", weight_of_p),
            parent("q", 1),
            below("a", "p"),
            below("b", "p"),
            below("c", "q"),
        ];
        let history = vec![job("a0", "a").lasts("3h"), job("c0", "c").after("3h")];
        let pods = vec![job("b1", "b").after("3h1m"), job("c1", "c").after("3h2m")];
        in_order(&run_with(FAIR, [nodes(1, 1), quotas, history, pods].concat()), ["b1", "c1"])[0]
    };
    // Team b has used nothing itself, but its sibling has used three times what c has.
    assert_eq!((first(1), first(4)), ("c1", "b1"));
}

#[test]
fn long_jobs_and_short_jobs_get_half_of_the_cluster_each() {
    const HOURS: u64 = 240;
    for (cards, long, short) in [(16, 24, 1), (8, 8, 1), (16, 72, 2)] {
        let team = |name: &str, hours: u64| {
            job(name, name).lasts(&format!("{hours}h")).times((cards * HOURS / hours) as u32)
        };
        let run = run_with(
            FAIR,
            [nodes(cards as usize / 8, 8), vec![team("long", long), team("short", short)]].concat(),
        );
        let end = Duration::from_secs(3600 * HOURS);
        let long_jobs = run.0.pods.iter().filter(|pod| &*pod.namespace == "long");
        let held: Duration =
            long_jobs.filter_map(|pod| Some(pod.ended_at?.min(end) - pod.bound_at?.min(end))).sum();
        let percent = 100.0 * held.as_secs_f64() / (end.as_secs_f64() * cards as f64);
        println!("{cards} cards, jobs of {long} h and {short} h: the long ones get {percent:.1}%");
        assert!((percent - 50.0).abs() <= 2.5, "{percent}");
    }
}

#[test]
fn the_least_expected_gpu_time_goes_first_by_deadline_and_by_history() {
    let limited = |name, seconds: u32| job(name, "a").with("spec/activeDeadlineSeconds", seconds);
    let pods = vec![
        job("first", "c"),
        limited("long", 36_000).after("1m"),
        limited("short", 3600).after("2m"),
    ];
    assert_eq!(
        in_order(&run_with(SHORTEST, [nodes(1, 1), pods].concat()), ["long", "short"]),
        ["short", "long"]
    );

    // What a job will really take is not known: team a's next job is the shorter one.
    let history = vec![
        job("a0", "a").lasts("5h"),
        job("b0", "b").lasts("5m").after("5h"),
        job("first", "c").after("6h"),
    ];
    let pods =
        vec![job("a1", "a").lasts("1m").after("6h1m"), job("b1", "b").lasts("9h").after("6h2m")];
    assert_eq!(
        in_order(&run_with(SHORTEST, [nodes(1, 1), history, pods].concat()), ["a1", "b1"]),
        ["b1", "a1"]
    );
}

#[test]
fn a_long_job_is_passed_for_a_limited_time_whatever_its_size() {
    let short = |at: usize| {
        job(&format!("short-{at}"), "a")
            .lasts("70m")
            .with("spec/activeDeadlineSeconds", 4200)
            .after(&minutes(30 * at))
    };
    for (large, pods, hours) in [
        (whole("long", 1), 1, 50..130),
        (whole("long", 2), 1, 36..40),
        (whole("long", 1).gang("g", 2), 2, 1..4),
    ] {
        let large = large.with("spec/activeDeadlineSeconds", 30 * 86_400).lasts("1h").after("31m");
        let run = run_with(
            SHORTEST,
            [nodes(1, 2), vec![large.times(pods)], (0..600).map(short).collect()].concat(),
        );
        let waited = run.bound_at("long-0").unwrap() / 3600;
        assert!(hours.contains(&waited), "{waited}");
    }
}

#[test]
fn a_misspelt_order_and_a_half_life_of_nothing_are_refused() {
    for (config, part) in [
        ("scheduling: {order: fifo}", "is not age, fair or shortest"),
        ("scheduling: {usageHalfLife: 0}", "at least 1s"),
    ] {
        let error =
            crate::cluster::run_text(config, json!([]).to_string().as_bytes()).err().unwrap();
        assert!(error.to_string().contains(part), "{error}");
    }
}
