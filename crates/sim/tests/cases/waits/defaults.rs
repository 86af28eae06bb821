//! What holds without any setting.

use serde_json::json;
use stowage_sim::State::{Evicted, Running, Waiting};

use super::{minutes, nodes};
use crate::cluster::{Manifest, pod, quota, quota_of, run, slice, whole};

/// One of these arrives every five minutes, and runs for twelve.
fn stream(pod: impl Fn(&str) -> Manifest) -> Vec<Manifest> {
    (0..40).map(|at| pod(&format!("small-{at}")).after(&minutes(5 * at)).lasts("12m")).collect()
}

#[test]
fn no_large_pod_starves_behind_small_ones() {
    let cases = [
        (8, whole("big", 8), stream(|name| whole(name, 1))),
        (1, whole("big", 1), stream(|name| slice(name, 4000))),
        (1, pod("big").limit("cpu", 64), stream(|name| pod(name).limit("cpu", 1))),
    ];
    for (cards, big, small) in cases {
        let run = run([nodes(1, cards), vec![big.after("1m").lasts("1m")], small].concat());
        assert!(
            run.bound_at("big").is_some_and(|at| at <= 60 * (1 + 5 + 12)),
            "{:?}",
            run.bound_at("big")
        );
        assert_eq!(run.names(Waiting), "");
    }
}

#[test]
fn a_small_pod_backfills_only_if_it_cannot_delay_the_large_one() {
    let limited = |name, seconds: u32| {
        whole(name, 1).with("spec/activeDeadlineSeconds", seconds).lasts(&format!("{seconds}s"))
    };
    let pods = vec![
        limited("first", 3600),
        whole("big", 4).after("1m").lasts("10m"),
        limited("short", 600).after("10m"),
        limited("long", 3600).after("10m"),
        whole("unknown", 1).lasts("1m").after("10m"),
    ];
    let run = run([nodes(1, 4), pods].concat());
    let times = ["short", "big", "long", "unknown"].map(|name| run.bound_at(name));
    assert_eq!(times, [600, 3600, 4200, 4200].map(Some));
}

#[test]
fn a_single_pod_does_not_take_the_reservation_of_a_gang() {
    let on = |pod: Manifest, node: &str| {
        pod.with("spec/nodeSelector", json!({"kubernetes.io/hostname": node}))
    };
    let pods = vec![
        on(whole("blocker", 1), "n0").lasts("20h"),
        on(whole("single", 4), "n0").after("1s"),
        on(whole("member", 2), "n1").gang("g", 2).after("1m").times(2),
    ];
    let run = run([nodes(2, 4), pods, stream(|name| on(whole(name, 1), "n1"))].concat());
    assert_eq!(run.bound_at("member-0"), Some(17 * 60));
}

#[test]
fn the_victims_are_those_that_lose_the_least_work() {
    let victims = |others: Vec<Manifest>| {
        let run =
            run([nodes(5, 4), others, vec![slice("notebook", 4000).priority(1).after("10h")]]
                .concat());
        assert_eq!(run.count("notebook", Running), 1);
        run.names(Evicted)
    };
    let gang = || whole("member", 4).gang("g", 4).after("9h59m").batch_of(4);
    assert_eq!(victims(vec![gang(), whole("small", 1).after("9h").batch_of(4)]), "small-3");
    assert_eq!(victims(vec![gang(), whole("old", 4)]), "member-0 member-1 member-2 member-3");
    let equal_ages = vec![whole("small", 1), whole("large", 3), whole("huge", 4).batch_of(4)];
    assert_eq!(victims(equal_ages), "small");
}

fn team(name: &str, pods: u32) -> Manifest {
    whole(name, 4).namespace(name).times(pods)
}

fn later(pods: Manifest, time: &str) -> Manifest {
    pods.with("spec/template/metadata/annotations", json!({"stowage.dev/arrives-after": time}))
}

#[test]
fn teams_that_want_more_than_their_guarantees_converge_on_their_weighted_shares() {
    let weighted = |name, weight: u32| {
        quota(name, 4, 48).annotate(
            "quota.scheduling.koordinator.sh/shared-weight",
            &json!({"nvidia.com/gpu": weight}).to_string(),
        )
    };
    for (weights, expected) in [([1, 1, 1], [4, 4, 4]), ([1, 2, 6], [2, 3, 7])] {
        let quotas = Vec::from_iter(
            ["a", "b", "c"].into_iter().zip(weights).map(|(name, weight)| weighted(name, weight)),
        );
        let pods = vec![team("a", 12), later(team("b", 12), "1m"), later(team("c", 12), "2m")];
        let run = run([nodes(12, 4), quotas, pods].concat());
        assert_eq!(["a", "b", "c"].map(|team| run.count(team, Running)), expected);
        assert_eq!(run.count("a", Evicted), 12 - expected[0], "no more are evicted than must be");
        assert!(
            run.0
                .pods
                .iter()
                .filter_map(|pod| pod.eviction.as_ref())
                .any(|why| why.contains("less than its share"))
        );
    }
}

#[test]
fn a_share_evicts_no_pod_that_is_protected_and_no_gang_that_would_leave_its_team_short() {
    let first = || whole("a", 4).namespace("a");
    for held in [
        first().priority(1),
        first().label("scheduling.koordinator.sh/disable-preemptible", "true"),
        first().gang("g", 4),
    ] {
        let run = run([
            nodes(4, 4),
            vec![quota("a", 0, 16), quota("b", 0, 16), held.times(4), later(team("b", 4), "1m")],
        ]
        .concat());
        assert_eq!((run.count("a", Running), run.count("a", Evicted)), (4, 0));
    }
}

#[test]
fn a_quota_in_gpus_charges_a_slice_the_largest_part_that_it_takes_of_its_card() {
    let started = |pod: Manifest, max: serde_json::Value| {
        let quota = quota_of("a", json!({}), json!({"nvidia.com/gpu": max}));
        let run = run([nodes(1, 8), vec![quota, pod.namespace("a").times(50)]].concat());
        (run.count("p", Running), run.used("a"), run.message("p-49").to_owned())
    };
    let (pods, used, message) = started(slice("p", 6000), 1.into());
    assert_eq!((pods, used), (4, 1000));
    assert!(
        message
            .contains("has used 1 of nvidia.com/gpu and the pod asks for 0.25, but its cap is 1"),
        "{message}"
    );
    assert_eq!(started(slice("p", 8000), 1.into()).0, 3);
    assert_eq!(started(slice("p", 6000), "500m".into()).0, 2);
    assert_eq!(started(slice("p", 100).limit("nvidia.com/gpucores", 50), 1.into()).0, 2);
    // Each card takes 30 slices, so tiny ones cannot fill the cluster for nothing.
    assert_eq!(started(slice("p", 1), 1.into()).0, 30);
}
