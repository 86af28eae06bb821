//! Who is evicted, and who is not.

use serde_json::json;
use stowage_sim::State::*;

use crate::cluster::*;

const FOUR: &[u32] = &[16_000; 4];

fn on(card: &str, name: &str, mib: u32) -> Manifest {
    slice(name, mib).running("n", &format!("{card},NVIDIA,{mib},0:;"))
}

fn late(pod: Manifest) -> Manifest {
    pod.priority(10).after("1m")
}

#[test]
fn victims_are_chosen_card_by_card() {
    let tenants = [
        on("g0", "high", 10_000).priority(10),
        on("g0", "low", 6000),
        on("g1", "a", 8000),
        on("g1", "b", 8000),
    ];
    let run = run(tenants.into_iter().chain([node("n", &[16_000; 2]), late(slice("p", 12_000))]));
    assert_eq!((run.names(Evicted), run.record("p")), ("a b".to_owned(), "g1,NVIDIA,12000,0:;"));
    assert_eq!(
        run.pod("a").eviction.as_deref(),
        Some("preempted by pod default/p, which has a higher priority")
    );
}

#[test]
fn the_lowest_priority_goes_first_and_then_the_fewest() {
    let evicted = |priority| {
        let tenants =
            [on("g0", "big", 16_000).priority(priority), on("g1", "a", 8000), on("g1", "b", 8000)];
        run(tenants.into_iter().chain([node("n", &[16_000; 2]), late(whole("p", 1))]))
            .names(Evicted)
    };
    assert_eq!([evicted(0), evicted(1)], ["big", "a b"]);
}

#[test]
fn nobody_is_evicted_until_the_whole_gang_would_fit() {
    let protected =
        whole("protected", 1).label("scheduling.koordinator.sh/disable-preemptible", "true");
    let run_past = |protected| {
        let gang = late(whole("g", 4).gang("g", 2)).times(2);
        run((0..7).map(|n| whole(&format!("low-{n}"), 1)).chain([
            node("a", FOUR),
            node("b", FOUR),
            protected,
            gang,
        ]))
    };
    let freed = run_past(protected.clone().lasts("1h"));
    assert_eq!((freed.count("low", Evicted), freed.bound_at("g-1")), (7, Some(3600)));

    let never = run_past(protected);
    assert_eq!(never.names(Evicted), "");
    never.assert_says("g-0", "preemption cannot help");
}

#[test]
fn a_pod_that_would_rather_wait_evicts_nobody() {
    let cluster = || [node("n", &[16_000]), whole("low", 1)];
    let polite = late(whole("p", 1)).with("spec/preemptionPolicy", "Never");
    assert_eq!(run(cluster().into_iter().chain([polite])).names(Waiting), "p");
    let switched_off = run_with(
        "scheduling: {preemption: false}",
        cluster().into_iter().chain([late(whole("p", 1))]),
    );
    assert_eq!(switched_off.names(Waiting), "p");
}

#[test]
fn a_disruption_budget_is_never_exceeded() {
    let budget = object("policy/v1", "PodDisruptionBudget", "web")
        .with("spec", json!({"minAvailable": 2, "selector": {"matchLabels": {"app": "web"}}}));
    let web = whole("web", 1).label("app", "web").times(3);
    let run = run([
        node("n", FOUR),
        budget,
        web,
        whole("batch", 1).priority(5),
        late(whole("p", 1)).times(3),
    ]);
    assert_eq!(
        (run.count("web", Evicted), run.count("batch", Evicted), run.count("p", Running)),
        (1, 1, 2)
    );
}

#[test]
fn an_elastic_gang_loses_its_surplus_first_and_otherwise_goes_whole() {
    let evicted = |cards| {
        let members = (0..3).map(|n| whole(&format!("g{n}"), 1).gang("g", 2));
        run(members.chain([node("n", FOUR), whole("single", 1), late(whole("p", cards))]))
            .names(Evicted)
    };
    assert_eq!([1, 2, 3].map(evicted), ["g2", "g2 single", "g0 g1 g2"]);
}

#[test]
fn a_gang_is_not_broken_if_a_member_elsewhere_may_not_be_evicted() {
    let member = |name, node| whole(name, 1).gang("g", 2).running(node, "g0,NVIDIA,16000,100:;");
    let safe = member("safe", "b").label("scheduling.koordinator.sh/disable-preemptible", "true");
    let run = run([
        node("a", &[16_000]),
        node("b", &[16_000]),
        member("open", "a"),
        safe,
        late(whole("p", 1)),
    ]);
    assert_eq!(run.names(Waiting), "p");
}

#[test]
fn a_terminating_pod_is_waited_for_and_its_capacity_reserved() {
    let leaving = on("g0", "leaving", 10_000)
        .with("metadata/deletionTimestamp", "2026-01-01T00:00:00Z")
        .lasts("5m");
    let run = run([
        node("n", &[16_000; 2]),
        leaving,
        on("g1", "low", 16_000),
        late(whole("p", 1)),
        slice("thief", 6000).after("2m"),
    ]);
    assert_eq!(
        (run.names(Evicted), run.bound_at("p"), run.names(Waiting)),
        (String::new(), Some(300), "thief".to_owned())
    );
}

#[test]
fn a_pod_that_only_stands_in_the_way_of_anti_affinity_is_a_victim_too() {
    let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "noisy"}}}]);
    let quiet = late(pod("p")).with(
        "spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution",
        apart,
    );
    assert_eq!(
        run([bare_node("n"), pod("noisy").label("app", "noisy"), pod("other"), quiet])
            .names(Evicted),
        "noisy"
    );
}

#[test]
fn a_dry_run_over_many_nodes_in_several_steps_finds_the_one_victim() {
    let nodes = (0..600).map(|n| node(&format!("n{n}"), &[16_000]));
    let safe = whole("safe", 1).priority(10).times(599);
    let run = run(nodes.chain([safe, whole("low", 1), late(whole("p", 1)).times(2)]));
    assert_eq!(
        (run.names(Evicted), run.bound_at("p-0"), run.names(Waiting)),
        ("low".to_owned(), Some(60), "p-1".to_owned())
    );
    run.assert_says("p-1", "needs 1 whole card");
}

#[test]
fn a_victim_is_spared_if_an_evicted_gang_frees_capacity_on_another_node() {
    let card =
        |node, card: &str, pod: Manifest| pod.running(node, &format!("{card},NVIDIA,16000,100:;"));
    let member = |name| whole(name, 1).gang("old", 2).priority(1);
    let run = run([
        node("a", &FOUR[..2]),
        node("b", &FOUR[..1]),
        card("a", "g0", whole("single", 1)),
        card("b", "g0", member("old-b")),
        card("a", "g1", member("old-a")),
        late(whole("new", 1).gang("new", 2)).times(2),
    ]);
    assert_eq!(run.names(Running), "single new-0 new-1");
}

#[test]
fn a_pod_does_not_evict_for_a_place_beside_another_pod_s_victim() {
    let term = json!({"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "rack"});
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
    let on = |pod: Manifest, node| {
        pod.with("spec/nodeSelector", json!({"kubernetes.io/hostname": node}))
    };
    let db = |name| whole(name, 1).label("app", "db").annotate("stowage.dev/stops-in", "20s");
    let run = run([
        node("n0", &[8000]).label("rack", "r"),
        node("n1", &[8000]).label("rack", "r"),
        on(db("db0"), "n0"),
        on(db("db1"), "n1"),
        on(whole("urgent", 1), "n1").priority(2).after("1m"),
        whole("client", 1).with("spec/affinity/podAffinity", affinity).priority(1).after("1m"),
    ]);
    assert_eq!(run.names(Evicted), "db1");
}
