//! Which cards and nodes replicas take.

use serde_json::{Value, json};
use stowage_sim::State::{Running, Waiting};

use super::{cards_of, extent, nodes};
use crate::cluster::{Manifest, node, run, slice, whole};

const CARD: &str = "stowage.dev/card";

fn embed() -> Manifest {
    slice("embed", 3000).limit("nvidia.com/gpucores", 10).label("app", "embed")
}

fn term() -> Value {
    json!({"topologyKey": CARD, "labelSelector": {"matchLabels": {"app": "embed"}}})
}

fn apart(pod: Manifest) -> Manifest {
    pod.with(
        "spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution",
        json!([term()]),
    )
}

fn spread(key: &str, when: &str) -> Manifest {
    let rule = Manifest(term())
        .with("topologyKey", key)
        .with("maxSkew", 1)
        .with("whenUnsatisfiable", when);
    embed().with("spec/topologySpreadConstraints", json!([rule.0]))
}

#[test]
fn replicas_take_different_cards_and_two_nodes_and_no_more() {
    assert_eq!(extent(&run([nodes(5, 4), vec![embed().times(6)]].concat()), "embed"), (6, 2));
    assert_eq!(
        extent(&run([nodes(5, 4), vec![whole("chat", 1).times(2)]].concat()), "chat"),
        (2, 2)
    );
    let crowded = run([nodes(1, 2), vec![embed().times(6)]].concat());
    assert_eq!((crowded.count("embed", Running), extent(&crowded, "embed")), (6, (2, 1)));
}

#[test]
fn services_share_cards_with_each_other() {
    let services =
        (0..6).map(|number| embed().with("metadata/name", format!("embed{number}")).times(3));
    assert_eq!(extent(&run(nodes(5, 4).into_iter().chain(services)), "embed"), (3, 2));
}

#[test]
fn jobs_and_the_members_of_one_gang_are_only_packed() {
    for pods in [embed().batch_of(6), embed().gang("g", 6).times(6)] {
        let run = run([nodes(2, 4), vec![pods]].concat());
        assert!(run.0.pods.iter().all(|pod| (run.node(&pod.name), run.record(&pod.name))
            == (run.node("embed-0"), run.record("embed-0"))));
    }
}

#[test]
fn a_workloads_own_rules_and_preferences_come_first() {
    let own_rule =
        run([nodes(2, 4), vec![spread("no-such-label", "ScheduleAnyway").times(6)]].concat());
    assert_eq!(extent(&own_rule, "embed"), (1, 1));

    let wish = json!([{"weight": 1, "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}}]);
    let pod = embed()
        .with("spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution", wish);
    assert_eq!(extent(&run([nodes(2, 4), vec![pod.times(3)]].concat()), "embed"), (3, 1));

    let last_resort = node("spare", &[24_000])
        .with("spec/taints", json!([{"key": "k", "effect": "PreferNoSchedule"}]));
    assert_eq!(
        extent(&run([nodes(1, 1), vec![last_resort, embed().times(2)]].concat()), "embed"),
        (1, 1)
    );
}

#[test]
fn a_card_is_a_domain_for_anti_affinity_in_both_directions() {
    let run_of = |pods| run([nodes(1, 2), pods].concat());
    let own = run_of(vec![apart(embed()).times(3)]);
    assert_eq!((extent(&own, "embed"), own.count("embed", Waiting)), ((2, 1), 1));
    own.assert_says("embed-2", CARD);

    let theirs = run_of(vec![apart(slice("loner", 1000)), embed().times(4)]);
    assert!(cards_of(&theirs, "loner").is_disjoint(&cards_of(&theirs, "embed")));
    assert_eq!(theirs.count("embed", Running), 4);

    let evicts =
        run([nodes(1, 1), vec![embed(), apart(slice("loner", 1000)).priority(9).after("1m")]]
            .concat());
    assert_eq!(evicts.names(Running), "loner");
}

#[test]
fn and_for_topology_spread() {
    for when in ["DoNotSchedule", "ScheduleAnyway"] {
        let run = run([nodes(2, 2), vec![spread(CARD, when).times(8)]].concat());
        let on = |card| {
            run.0
                .pods
                .iter()
                .filter(|pod| (run.node(&pod.name), &run.record(&pod.name)[..2]) == card)
                .count()
        };
        assert_eq!(Vec::from_iter(cards_of(&run, "embed").into_iter().map(on)), [2; 4], "{when}");
    }
    let blocked = run([
        nodes(1, 2),
        vec![whole("other", 1), spread(CARD, "DoNotSchedule").times(2)],
    ]
    .concat());
    assert_eq!(blocked.count("embed", Waiting), 1);
}

#[test]
fn a_cached_image_decides_between_equal_nodes_only() {
    let images = json!([{"names": ["docker.io/vllm/server:v1"], "sizeBytes": 12_000_000_000_u64}]);
    let cluster =
        vec![node("cold", &[24_000; 2]), node("warm", &[24_000; 2]).with("status/images", images)];
    let server = whole("server", 1).with("spec/containers/0/image", "vllm/server:v1");
    assert_eq!(run([cluster.clone(), vec![server.clone()]].concat()).node("server"), "warm");
    assert_eq!(run([cluster, vec![whole("first", 1), server]].concat()).node("server"), "cold");
}

#[test]
fn linked_cards_are_given_together_and_left_together() {
    let score = |card: usize| {
        (0..4)
            .map(|other| (format!("g{other}"), json!(if other == card ^ 1 { 1200 } else { 10 })))
            .collect()
    };
    let links = Value::from_iter(
        (0..4).map(|card| json!({"uuid": format!("g{card}"), "score": Value::Object(score(card))})),
    );
    let node = node("n", &[24_000; 4]).annotate("hami.io/node-nvidia-score", &links.to_string());
    let run = run([node, whole("one", 1), whole("pair", 2)]);
    assert!(
        run.record("pair").contains("g0,") && run.record("pair").contains("g1,"),
        "{}",
        run.record("pair")
    );
}

#[test]
fn a_slice_without_a_compute_limit_avoids_a_more_important_pods_card_while_it_can() {
    let pods = || {
        vec![
            embed().priority(1000),
            slice("eval", 5000).priority(10).with("spec/restartPolicy", "Never"),
        ]
    };
    let roomy = run([nodes(1, 2), pods()].concat());
    assert!(cards_of(&roomy, "embed").is_disjoint(&cards_of(&roomy, "eval")));
    assert_eq!(run([nodes(1, 1), pods()].concat()).names(Running), "embed eval");
}
