//! Cases of preemption and quota that the simulation has found, cut down to a few pods.

use serde_json::{Value, json};
use stowage_api::objects::{Object, ObjectKind, Pod, PodStatus, QuotaApi};
use stowage_cluster::Handover;
use stowage_cluster::protocol::{Call, Failure, ObjectRef, Outcome};
use stowage_core::model::ObjectKey;

use crate::audit::message;
use crate::bench::{Bench, node, pod, slice};

/// A leader of nodes `n1`, `n2` and so on, each with one card and so many CPUs.
fn cluster(cpus: &[u32]) -> Bench {
    let mut bench = Bench::new("2026-01-01T00:00:00Z");
    for (number, cpus) in (1..).zip(cpus) {
        let mut node = node();
        node["metadata"]["name"] = json!(format!("n{number}"));
        node["status"]["allocatable"]["cpu"] = json!(cpus);
        bench.add(ObjectKind::Node, node);
    }
    bench.start(Handover::Clean);
    bench
}

fn add_quota(bench: &mut Bench, team: &str, min: Value, max: Value) {
    let quota =
        json!({"metadata": {"namespace": team, "name": team}, "spec": {"min": min, "max": max}});
    bench.add(ObjectKind::ElasticQuota(QuotaApi::XK8s), quota);
}

fn job(key: &str, priority: i32, limits: Value) -> Value {
    let (team, name) = key.split_once('/').unwrap();
    let mut pod = pod(name, limits);
    (pod["metadata"]["namespace"], pod["spec"]["priority"]) = (json!(team), json!(priority));
    pod
}

fn cpus(key: &str, priority: i32, cpus: u32) -> Value {
    job(key, priority, json!({"cpu": cpus}))
}

fn card_and_cpus(key: &str, priority: i32, cpus: u32) -> Value {
    job(key, priority, json!({"cpu": cpus, "nvidia.com/gpu": 1}))
}

fn pair(priority: i32, each: u32) -> [Value; 2] {
    ["ml/left", "ml/right"].map(|key| {
        let mut member = cpus(key, priority, each);
        member["metadata"]["annotations"] = json!({
            "gang.scheduling.koordinator.sh/name": "pair",
            "gang.scheduling.koordinator.sh/min-available": "2",
        });
        member
    })
}

/// Submits pods and runs for a while, admitting bound pods and replacing evicted ones. Returns the
/// names of the victims.
fn submit(bench: &mut Bench, pods: impl IntoIterator<Item = Value>) -> Vec<String> {
    pods.into_iter().for_each(|pod| bench.add(ObjectKind::Pod, pod));
    let mut victims = Vec::new();
    for _ in 0..20 {
        bench.run(1);
        let bound = bench.server.pods().filter(|pod| !pod.spec.node_name.is_empty());
        for mut pod in bound.cloned().collect::<Vec<Pod>>() {
            let target = ObjectRef::of(&pod.metadata);
            if pod.metadata.deletion_timestamp.take().is_none() {
                bench.server.edit_pod(&target, |pod| pod.status.phase = "Running".into());
                continue;
            }
            victims.push(target.key.name.to_string());
            bench.server.remove(ObjectKind::Pod, &target.key);
            (pod.spec.node_name, pod.status) = ("".into(), PodStatus::default());
            bench.server.create(ObjectKind::Pod, Object::Pod(Box::new(pod)));
        }
    }
    victims
}

fn running(bench: &Bench) -> Vec<&str> {
    let bound = bench.server.pods().filter(|pod| !pod.spec.node_name.is_empty());
    bound.map(|pod| &*pod.metadata.name).collect()
}

#[test]
fn gang_does_not_place_one_member_by_displacing_another() {
    let mut bench = cluster(&[5]);
    submit(&mut bench, [cpus("ml/important", 20, 2), cpus("ml/small", 0, 1)]);
    assert_eq!(submit(&mut bench, pair(10, 2)), [""; 0]);
    assert_eq!(running(&bench), ["important", "small"]);
    assert!(bench.server.pods().all(|pod| pod.status.nominated_node_name.is_empty()));
}

#[test]
fn gang_spares_a_victim_when_another_frees_enough() {
    let mut bench = cluster(&[2, 4]);
    submit(&mut bench, [cpus("ml/large", 0, 4), cpus("ml/small", 0, 2)]);
    assert_eq!(submit(&mut bench, pair(10, 2)), ["large"]);
    assert_eq!(running(&bench), ["left", "right", "small"]);
}

#[test]
fn guarantee_and_priority_do_not_evict_in_a_circle() {
    let mut bench = cluster(&[4]);
    add_quota(&mut bench, "red", json!({"cpu": 2}), json!({"cpu": 4}));
    add_quota(&mut bench, "blue", json!({"cpu": 0}), json!({"cpu": 4}));
    submit(&mut bench, [cpus("blue/borrower", 10, 4)]);
    assert_eq!(submit(&mut bench, [cpus("red/guaranteed", 0, 1)]), ["borrower"]);
    // It outranks its teammate, but the borrower would then evict it, and be reclaimed from again.
    assert_eq!(submit(&mut bench, [cpus("red/large", 5, 4)]), [""; 0]);

    assert_eq!(submit(&mut bench, [cpus("red/filler", 0, 1), cpus("red/spare", 0, 2)]), [""; 0]);
    assert_eq!(submit(&mut bench, [cpus("red/modest", 5, 2)]), ["spare"]);
}

#[test]
fn borrower_does_not_evict_for_capacity_that_would_be_reclaimed_at_once() {
    for (rival_waits, victims) in [(true, 0), (false, 1)] {
        let mut bench = cluster(&[3]);
        add_quota(&mut bench, "red", json!({"cpu": 0}), json!({"cpu": 3}));
        add_quota(&mut bench, "blue", json!({"cpu": 1}), json!({"cpu": 9}));
        submit(&mut bench, [cpus("blue/large", 0, 3)]);
        submit(&mut bench, rival_waits.then(|| cpus("blue/small", 0, 1)));
        assert_eq!(submit(&mut bench, [cpus("red/urgent", 10, 3)]).len(), victims);
    }
}

#[test]
fn pod_frees_capacity_in_its_quota_and_on_a_card_in_one_plan() {
    let (mut bench, card) = (cluster(&[8, 8]), json!({"nvidia.com/gpu": 1}));
    add_quota(&mut bench, "red", json!({}), json!({"nvidia.com/gpumem": 8000}));
    submit(&mut bench, [job("red/mate", 0, card.clone()), job("ml/stranger", 0, card.clone())]);
    let mates_node =
        bench.server.pod(&ObjectKey::new("red", "mate")).unwrap().spec.node_name.clone();
    bench.server.edit_node(&mates_node, |node| node.spec.unschedulable = true);
    assert_eq!(submit(&mut bench, [job("red/urgent", 10, card)]), ["stranger", "mate"]);
    assert_eq!(running(&bench), ["urgent"]);
}

#[test]
fn card_on_a_node_that_has_vanished_still_counts_against_the_quota() {
    let (mut bench, card) = (cluster(&[8, 8]), json!({"nvidia.com/gpu": 1}));
    add_quota(&mut bench, "ml", json!({}), json!({"nvidia.com/gpumem": 8000}));
    submit(&mut bench, [job("ml/first", 0, card.clone())]);
    let node = ObjectKey::new("", bench.pod("first").spec.node_name.0.clone());
    bench.server.remove(ObjectKind::Node, &node);
    submit(&mut bench, [job("ml/second", 0, card)]);
    assert_eq!(running(&bench), ["first"]);
}

#[test]
fn victim_that_is_not_bound_yet_loses_its_place_and_not_its_life() {
    let mut bench = cluster(&[8]);
    bench.add(ObjectKind::Pod, slice("at-the-plugin", 1000));
    bench.add(ObjectKind::Pod, slice("queued", 7000));
    bench.run(1);
    let uid = bench.pod("queued").metadata.uid.clone();
    let urgent = job("ml/urgent", 10, json!({"nvidia.com/gpu": 1, "nvidia.com/gpumem": 7000}));
    bench.add(ObjectKind::Pod, urgent);
    bench.run(0);
    submit(&mut bench, []);
    assert_eq!(running(&bench), ["at-the-plugin", "urgent"]);
    assert_eq!(bench.pod("queued").metadata.uid, uid);
}

#[test]
fn pod_does_not_evict_its_teammate_for_capacity_that_a_competitor_would_take() {
    let mut bench = cluster(&[4]);
    add_quota(&mut bench, "red", json!({"cpu": 2}), json!({"cpu": 4}));
    add_quota(&mut bench, "blue", json!({"cpu": 2}), json!({"cpu": 4}));
    submit(&mut bench, [card_and_cpus("blue/mate", 0, 2)]);
    submit(&mut bench, [card_and_cpus("red/rival", 0, 1)]);
    // With three CPUs blue would be beyond its guarantee, and red could reclaim the card.
    assert_eq!(submit(&mut bench, [card_and_cpus("blue/urgent", 10, 3)]), [""; 0]);
    let urgent = bench.server.pod(&ObjectKey::new("blue", "urgent")).unwrap();
    assert!(
        message(urgent).unwrap().contains("a pod of namespace red would then evict it in turn")
    );

    bench.server.remove(ObjectKind::Pod, &ObjectKey::new("red", "rival"));
    assert_eq!(submit(&mut bench, []), ["mate"]);
    assert_eq!(running(&bench), ["urgent"]);
}

#[test]
fn pod_takes_a_costlier_victim_if_a_competitor_would_get_the_place_of_the_cheapest() {
    let mut bench = cluster(&[4, 4]);
    add_quota(&mut bench, "red", json!({"cpu": 2}), json!({"cpu": 8}));
    add_quota(&mut bench, "blue", json!({"cpu": 3}), json!({"cpu": 8}));
    let on_n1 = |mut pod: Value| {
        let terms = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}]});
        pod["spec"]["affinity"] =
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
        pod
    };
    submit(&mut bench, [on_n1(card_and_cpus("blue/cheap", 0, 1))]);
    submit(&mut bench, [card_and_cpus("blue/dear", 5, 2), on_n1(card_and_cpus("red/rival", 0, 1))]);
    // With four CPUs it is beyond the guarantee, and on n1 the rival would reclaim its card.
    assert_eq!(submit(&mut bench, [card_and_cpus("blue/urgent", 10, 4)]), ["dear", "cheap"]);
    let urgent = bench.server.pod(&ObjectKey::new("blue", "urgent")).unwrap();
    assert_eq!(&*urgent.spec.node_name, "n2");
}

#[test]
fn refused_eviction_does_not_use_up_the_disruption_budget() {
    let mut bench = cluster(&[2]);
    let budget = json!({
        "metadata": {"namespace": "ml", "name": "all"},
        "spec": {"selector": {}}, "status": {"disruptionsAllowed": 1},
    });
    bench.add(ObjectKind::DisruptionBudget, budget);
    submit(&mut bench, [cpus("ml/second", 1, 1), cpus("ml/stubborn", 0, 1)]);
    bench.intercept = |call| {
        let is_stubborn = matches!(call, Call::DeletePod(pod, _) if *pod.key.name == *"stubborn");
        is_stubborn.then(|| Outcome::Failed(Failure::Refused, "a webhook says no".into()))
    };
    assert_eq!(submit(&mut bench, [cpus("ml/urgent", 10, 1)]), ["second"]);
}

#[test]
fn capacity_reserved_for_linked_gangs_is_given_up_when_either_of_them_goes() {
    for gone in ["x", "y"] {
        let mut bench = cluster(&[4]);
        submit(&mut bench, [cpus("ml/victim", 0, 2)]);
        for name in ["x", "y"] {
            let mut member = cpus(&format!("ml/{name}"), 10, 2);
            member["metadata"]["annotations"] = json!({
                "gang.scheduling.koordinator.sh/name": name,
                "gang.scheduling.koordinator.sh/min-available": "1",
                "gang.scheduling.koordinator.sh/groups": r#"["ml/x", "ml/y"]"#,
            });
            bench.add(ObjectKind::Pod, member);
        }
        bench.add(ObjectKind::Pod, cpus("ml/small", 0, 2));
        bench.run(1);
        assert!(!bench.is_bound("small"));
        bench.server.remove(ObjectKind::Pod, &ObjectKey::new("ml", gone));
        bench.run(1);
        assert!(bench.is_bound("small"), "without {gone}");
    }
}

#[test]
fn capacity_reserved_for_a_gang_stays_reserved_under_a_new_leader() {
    let mut bench = cluster(&[4]);
    submit(&mut bench, [cpus("ml/long", 0, 2)]);
    submit(&mut bench, pair(0, 2));
    bench.run(300);
    bench.change_leader();
    submit(&mut bench, [cpus("ml/small", 0, 1)]);
    assert_eq!(running(&bench), ["long"]);

    bench.server.remove(ObjectKind::Pod, &ObjectKey::new("ml", "long"));
    bench.run(5);
    assert_eq!(running(&bench), ["left", "right"]);
}
