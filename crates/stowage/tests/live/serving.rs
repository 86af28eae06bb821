//! Services under the real controller manager: rollouts, scale-downs, failed cards and lost nodes.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stowage_lab::*;

use crate::batch::Crd;
use crate::cluster::*;
use crate::inspect::{json_of, plugin};
use crate::waits::deployment;

const CONTROLLERS: [&str; 2] = ["deployment-controller", "replicaset-controller"];
const CHAT: &str = "/apis/apps/v1/namespaces/default/deployments/chat";
const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const OUT_OF_SERVICE: &str = "stowage.dev/CardOutOfService";

fn chat(replicas: usize, strategy: Value) -> Value {
    let mut chat = deployment(replicas, pod("chat", Ask::cards(1)));
    chat["spec"]["strategy"] = strategy;
    chat
}

/// The pods of an app that are on a node and are not being deleted.
fn placed(cluster: &Cluster, app: &str) -> Vec<Value> {
    let mut pods = cluster.api.list(&format!("/api/v1/pods?labelSelector=app%3D{app}"));
    pods.retain(|pod| {
        pod["spec"]["nodeName"].is_string() && pod["metadata"]["deletionTimestamp"].is_null()
    });
    pods
}

fn restart(cluster: &Cluster) {
    cluster
        .api
        .patch(CHAT, json!({"spec": {"template": {"metadata": {"labels": {"version": "new"}}}}}));
}

/// Caps the namespace, before a scheduler starts.
fn cap(cluster: &Cluster, cards: u32) {
    Crd::ours_and_upstream("scheduling.sigs.k8s.io", "elasticquotas")
        .into_iter()
        .next()
        .unwrap()
        .install(cluster);
    let amounts = json!({"nvidia.com/gpu": cards});
    cluster.api.create(json!({
        "apiVersion": "scheduling.sigs.k8s.io/v1alpha1", "kind": "ElasticQuota",
        "metadata": {"name": "default", "namespace": "default"}, "spec": {"min": amounts, "max": amounts},
    }));
}

fn condition(pod: &Value, kind: &str) -> Value {
    let mut all = pod["status"]["conditions"].as_array().into_iter().flatten();
    all.find(|own| own["type"] == kind).cloned().unwrap_or_default()
}

#[test]
fn a_rollout_keeps_its_cards_from_an_older_pod_and_a_scale_down_gives_them_up() {
    let rolling = json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
    for strategy in [json!({"type": "Recreate"}), rolling, json!({})] {
        let cluster = Cluster::with_cards(4, 16_000);
        let (_controllers, _scheduler) =
            (cluster.plane.controller_manager(&CONTROLLERS), cluster.scheduler());
        let mut chat = chat(4, strategy.clone());
        chat["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = json!(2);
        cluster.api.create(chat);
        cluster.await_counts(4, 0);
        cluster.api.create(deployment(4, pod("rival", Ask::cards(1))));
        cluster.await_counts(4, 4);
        restart(&cluster);
        eventually("the new pods run", || {
            placed(&cluster, "chat")
                .iter()
                .filter(|pod| pod["metadata"]["labels"]["version"] == "new")
                .count()
                == 4
        });
        assert!(placed(&cluster, "rival").is_empty(), "{strategy}");
        if strategy == json!({}) {
            cluster.api.patch(CHAT, json!({"spec": {"replicas": 1}}));
            eventually("the rival has the rest", || placed(&cluster, "rival").len() == 3);
        }
        cluster.assert_sound();
    }
}

#[test]
fn a_surge_pod_over_the_cap_names_the_setting_that_frees_the_rollout() {
    let cluster = Cluster::with_cards(8, 16_000);
    cap(&cluster, 3);
    let (_controllers, _scheduler) =
        (cluster.plane.controller_manager(&CONTROLLERS), cluster.scheduler());
    cluster.api.create(chat(3, json!({})));
    cluster.await_counts(3, 0);
    restart(&cluster);
    eventually("the surge pod says why", || {
        let says = |pod: &Value| {
            condition(pod, "PodScheduled")["message"].as_str().is_some_and(|text| {
                text.contains("rollout is stuck") && text.contains("maxUnavailable")
            })
        };
        cluster.api.pods().iter().any(says)
    });
    cluster
        .api
        .patch(CHAT, json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}}));
    eventually("the rollout ends", || {
        cluster.api.pods().iter().all(|pod| pod["metadata"]["labels"]["version"] == "new")
    });
    cluster.await_counts(3, 0);
}

#[test]
fn a_scale_down_empties_nodes_and_leaves_another_s_cost_alone() {
    let cluster = Cluster::with_nodes((0..6).map(|at| node(&format!("n{at}")).cards(4, 16_000)));
    let (_controllers, _scheduler) =
        (cluster.plane.controller_manager(&CONTROLLERS), cluster.scheduler());
    cluster.api.create(deployment(2, pod("own", Ask::nothing()).annotation(COST, "7")));
    cluster.api.create(chat(24, json!({})));
    cluster.await_counts(26, 0);
    let nodes = || {
        BTreeSet::from_iter(
            placed(&cluster, "chat").iter().map(|pod| pod["spec"]["nodeName"].to_string()),
        )
        .len()
    };
    let costs =
        |app| {
            Vec::from_iter(placed(&cluster, app).iter().filter_map(|pod| {
                pod["metadata"]["annotations"][COST].as_str()?.parse::<i32>().ok()
            }))
        };
    eventually("each pod has the cost of a full node", || {
        let costs = costs("chat");
        costs.iter().filter(|cost| **cost % 10_000_000 / 100_000 == 1).count() == 24
            && costs.iter().filter(|cost| **cost > 10_000_000).count() == 2
    });
    let taken_over = placed(&cluster, "chat")
        .into_iter()
        .max_by_key(|pod| {
            pod["metadata"]["annotations"][COST].as_str().unwrap().parse::<i32>().unwrap()
        })
        .unwrap();
    cluster.api.annotate(&pod_path(taken_over.name()), COST, Some("99999999"));
    for replicas in [8, 2] {
        cluster.api.patch(CHAT, json!({"spec": {"replicas": replicas}}));
        cluster.await_counts(replicas + 2, 0);
        assert_eq!(nodes(), 2);
        std::thread::sleep(2 * A_WHILE);
    }
    assert!(costs("chat").contains(&99_999_999) && costs("own") == [7, 7]);
}

#[test]
fn a_pod_on_a_failed_card_is_told_and_one_with_a_controller_is_replaced() {
    let cluster = Cluster::with_cards(2, 16_000);
    let _controllers = cluster.plane.controller_manager(&CONTROLLERS);
    let scheduler = crate::waits::configured(&cluster, json!({"failedCardTimeout": "3s"}));
    let bare = cluster.run(pod("bare", Ask::slice(4000)));
    cluster.api.create(deployment(1, pod("chat", Ask::slice(4000))));
    cluster.await_counts(2, 0);
    let (kubeconfig, first) = (&cluster.plane.kubeconfig(), placed(&cluster, "chat").remove(0));
    assert_eq!(json_of(kubeconfig, "top services")["services"][0]["endedBy"]["level"], "card");

    let card = bare["metadata"]["annotations"][Vendor::NVIDIA.allocated]
        .as_str()
        .unwrap()
        .split(',')
        .next()
        .unwrap();
    let healthy = cluster.api.get(&node_path("n1"))["metadata"]["annotations"]
        [Vendor::NVIDIA.register]
        .clone();
    let mut cards: Value = serde_json::from_str(healthy.as_str().unwrap()).unwrap();
    cards
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|own| own["health"] = json!(own["id"] != card));
    let set = |register: Value, faults: Value| {
        let annotations =
            json!({Vendor::NVIDIA.register: register, "stowage.dev/card-faults": faults});
        cluster.api.patch(&node_path("n1"), json!({"metadata": {"annotations": annotations}}));
    };
    set(
        json!(cards.to_string()),
        json!(json!({card: "Xid 79: it has fallen off the bus"}).to_string()),
    );
    let told =
        cluster.await_pod("bare", "told", |pod| condition(pod, OUT_OF_SERVICE)["status"] == "True");
    assert_mentions(
        condition(&told, OUT_OF_SERVICE)["message"].as_str().unwrap(),
        &[card, "Xid 79"],
    );
    eventually("the replica runs on the other card", || {
        placed(&cluster, "chat").iter().any(|pod| pod.name() != first.name())
    });
    eventually("both have their events", || {
        cluster.events("bare", "CardFailed").len() == 1
            && cluster.events(first.name(), "Evicted").len() == 1
    });
    for command in ["explain bare", "top devices", "top nodes"] {
        assert_mentions(&plugin(kubeconfig, command).1, &["Xid 79"]);
    }
    assert_mentions(
        &scheduler.fetch("/metrics").unwrap(),
        &[r#"stowage_pods_on_failed_cards{node="n1""#],
    );

    drop(scheduler);
    set(healthy, Value::Null);
    let _next = cluster.scheduler();
    cluster
        .await_pod("bare", "told again", |pod| condition(pod, OUT_OF_SERVICE)["status"] == "False");
}

#[test]
fn the_pods_of_a_lost_node_stop_counting_and_keep_their_cards() {
    let cluster = Cluster::with_cards(2, 16_000);
    cap(&cluster, 2);
    let _scheduler = cluster.scheduler();
    let finalized = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    cluster.run(pod("old", Ask::cards(2)).slow_to_stop().with(finalized));
    cluster.api.create(node("n2").cards(2, 16_000));
    cluster.api.try_delete(&pod_path("old"), 1).unwrap();
    cluster.submit_waiting(pod("new", Ask::cards(2)));
    std::thread::sleep(2 * A_WHILE);
    cluster.assert_stays_unbound("new");

    let taints = json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]);
    cluster.api.patch(&node_path("n1"), json!({"spec": {"taints": taints}}));
    assert_eq!(cluster.await_bound("new")["spec"]["nodeName"], "n2");
    let kubeconfig = &cluster.plane.kubeconfig();
    assert_eq!(json_of(kubeconfig, "top quotas")["quotas"][0]["resources"][0]["used"], 2);
    assert_eq!(json_of(kubeconfig, "top nodes")["nodes"][0]["cards"]["used"], 2);
}

#[test]
fn running_pods_hold_their_records_under_new_defaults_and_a_whole_card_under_new_scaling() {
    let cluster = Cluster::with_cards(2, 16_000);
    let scheduler = cluster.scheduler();
    for (name, ask) in [("whole", Ask::cards(1)), ("a", Ask::slice(4000)), ("b", Ask::slice(4000))]
    {
        cluster.run(pod(name, ask));
    }
    drop(scheduler);
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "nvidia: {defaultCores: 50}").unwrap();
    let _next = Scheduler::spawn(
        &stowage(),
        &cluster.plane.kubeconfig(),
        &["--config", config.path().to_str().unwrap()],
    )
    .ready();
    cluster.run(pod("new", Ask::slice(4000)));

    let register = cluster.api.get(&node_path("n1"))["metadata"]["annotations"]
        [Vendor::NVIDIA.register]
        .clone();
    let mut cards: Value = serde_json::from_str(register.as_str().unwrap()).unwrap();
    for card in cards.as_array_mut().unwrap() {
        (card["devmem"], card["devcore"]) = (json!(24_000), json!(150));
    }
    cluster.api.annotate(&node_path("n1"), Vendor::NVIDIA.register, Some(&cards.to_string()));
    cluster.run(pod("rest", Ask::slice(12_000)));
    cluster.submit_waiting(pod("neighbour", Ask::slice(4000)));
}

#[test]
fn a_job_that_loses_a_pod_is_told_which_rule_would_spare_it() {
    let cluster = Cluster::with_cards(1, 16_000);
    let (_controllers, _scheduler) =
        (cluster.plane.controller_manager(&["job-controller"]), cluster.scheduler());
    cluster.add_high_priority();
    let template = Value::from(pod("sweep", Ask::cards(1)).spec(json!({"restartPolicy": "Never"})));
    let metadata = json!({"name": "sweep", "namespace": "default"});
    cluster.api.create(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": {"spec": template["spec"]}}}));
    cluster.await_counts(1, 0);
    cluster.run(high_priority(pod("urgent", Ask::cards(1))));
    eventually("the Job has the event", || {
        let events =
            cluster.api.list("/api/v1/namespaces/default/events?fieldSelector=reason%3DPodEvicted");
        matches!(&events[..], [only] if only["involvedObject"]["kind"] == "Job" && only["message"].as_str().unwrap().contains("DisruptionTarget"))
    });
}

#[test]
fn a_new_revision_of_larger_pods_gets_the_places_of_several_old_ones() {
    let cluster = Cluster::with_cards(4, 16_000);
    let (_controllers, _scheduler) =
        (cluster.plane.controller_manager(&CONTROLLERS), cluster.scheduler());
    cluster.api.create(chat(4, json!({"type": "Recreate"})));
    cluster.await_counts(4, 0);
    cluster.api.create(deployment(4, pod("rival", Ask::cards(1))));
    cluster.await_counts(4, 4);
    let larger = deployment(2, pod("chat", Ask::cards(2)));
    cluster.api.patch(CHAT, json!({"spec": larger["spec"]}));
    let is_larger =
        |pod: &&Value| pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "2";
    eventually("the new pods run", || {
        placed(&cluster, "chat").iter().filter(is_larger).count() == 2
    });
    assert!(placed(&cluster, "rival").is_empty());
}
