//! A large pod beside a stream of small ones, together with quotas, pools and moves.

use stowage_sim::State::Running;

use super::{minutes, nodes};
use crate::cluster::{Manifest, node, quota, run, run_with, slice, whole};

/// Pods of one card, so many minutes apart, for five hours.
fn stream(team: &str, every: usize, lasting: &str) -> Vec<Manifest> {
    let pod =
        |at| whole(&format!("{team}{at}"), 1).namespace(team).after(&minutes(at)).lasts(lasting);
    (0..300).step_by(every).map(pod).collect()
}

fn big(team: &str) -> Manifest {
    whole("big", 8).namespace(team).after("10m").lasts("10m")
}

#[test]
fn a_teams_small_pods_do_not_keep_its_large_pod_from_its_cap() {
    let run = run([nodes(2, 8), stream("a", 5, "12m"), vec![quota("a", 8, 8), big("a")]].concat());
    assert!((900..3600).contains(&run.bound_at("big").unwrap()), "{:?}", run.bound_at("big"));
}

#[test]
fn nor_from_its_guarantee() {
    for order in ["age", "fair"] {
        let others = vec![quota("a", 8, 100), quota("b", 8, 100), big("a")];
        let manifests = [nodes(2, 8), stream("a", 1, "10m"), stream("b", 1, "10m"), others];
        let run = run_with(&format!("scheduling: {{order: {order}}}"), manifests.concat());
        assert!(run.bound_at("big").unwrap() < 3600, "{order}: {:?}", run.bound_at("big"));
    }
}

#[test]
fn a_quota_is_not_reserved_for_a_pod_that_it_could_never_hold() {
    let run = run([nodes(2, 8), stream("a", 5, "12m"), vec![quota("a", 4, 4), big("a")]].concat());
    assert_eq!(run.bound_at("a60"), Some(3600));
}

#[test]
fn new_borrowers_do_not_put_off_a_guarantee_with_their_minimum_runtimes() {
    let manifests =
        [nodes(1, 8), stream("a", 5, "12m"), vec![quota("a", 0, 8), quota("b", 8, 8), big("b")]];
    let run = run_with("scheduling: {order: shortest, minimumRuntime: 10m}", manifests.concat());
    assert!(run.bound_at("big").unwrap() <= 1800, "{:?}", run.bound_at("big"));
}

#[test]
fn a_reservation_in_one_pool_leaves_one_for_another() {
    let on = |pool: &str, pod: Manifest| pod.with("spec/nodeSelector/pool", pool);
    let mut manifests =
        Vec::from_iter(["x", "y"].map(|pool| node(pool, &[24_000; 8]).label("pool", pool)));
    manifests.extend([
        on("x", whole("long", 1).lasts("20h")),
        on("x", whole("hog", 8)),
        on("y", big("a")),
    ]);
    manifests.extend(stream("a", 5, "12m").into_iter().map(|pod| on("y", pod)));
    assert!(run(manifests).bound_at("big").unwrap() < 3600);
}

#[test]
fn a_pods_own_reservation_does_not_stop_a_move() {
    let pods = vec![
        whole("first", 4).times(1),
        whole("filler", 4).after("1s").lasts("1000s"),
        whole("second", 4).after("2s").times(1),
        whole("big", 8).after("200s"),
    ];
    let run = run_with("scheduling: {consolidation: true}", [nodes(2, 8), pods].concat());
    assert_eq!(run.bound_at("big"), Some(1001));

    let young = vec![whole("job", 4).batch_of(2), whole("big", 8).after("1m")];
    let config = "scheduling: {consolidation: true, minimumRuntime: 10m, nodePolicy: spread}";
    assert_eq!(run_with(config, [nodes(2, 8), young].concat()).bound_at("big"), Some(600));
}

#[test]
fn small_slices_on_every_card_do_not_keep_a_team_from_its_guarantee() {
    let scattered = slice("small", 100)
        .namespace("a")
        .annotate("hami.io/gpu-scheduler-policy", "spread")
        .times(8);
    let others = vec![
        quota("a", 1, 1),
        quota("b", 7, 8),
        scattered,
        whole("big", 1).namespace("b").after("1m").times(8),
    ];
    let run = run([nodes(1, 8), others].concat());
    assert_eq!((run.count("big", Running), run.count("small", Running)), (7, 8));
}

#[test]
fn a_tenants_cooldown_lasts_an_hour_at_most() {
    let pods = vec![
        whole("low", 1).annotate("volcano.sh/cooldown-time", "876000h"),
        whole("high", 1).priority(9).after("1m"),
    ];
    assert_eq!(run([nodes(1, 1), pods].concat()).bound_at("high"), Some(3600));
}
