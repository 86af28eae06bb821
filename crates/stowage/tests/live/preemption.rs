//! Preemption picks victims card by card, and reserves the capacity that it frees.

use serde_json::{Value, json};
use stowage_lab::*;

use crate::batch::*;
use crate::cluster::*;

const VICTIMS: [&str; 2] = ["left", "right"];

/// Fills two cards, so that 12,000 MiB can be freed on the second alone.
fn fill_two_cards(cluster: &Cluster) {
    cluster.add_high_priority();
    let on_card = |card, name, mib| {
        pod(name, Ask::slice(mib)).annotation("nvidia.com/use-gpuuuid", card).slow_to_stop()
    };
    cluster.run(high_priority(on_card("GPU-0", "important", 10_000)));
    cluster.run(on_card("GPU-0", "bystander", 6000));
    for name in VICTIMS {
        cluster.run(on_card("GPU-1", name, 8000));
    }
}

#[track_caller]
fn await_evictions(cluster: &Cluster, preemptor: &str) {
    for name in VICTIMS {
        let victim = cluster.await_pod(name, "is being deleted", Value::is_being_deleted);
        let condition = victim.condition("DisruptionTarget").expect("a condition that says why");
        assert_eq!(condition["status"], "True");
        assert_eq!(condition["reason"], "PreemptionByScheduler");
    }
    cluster.await_pod(preemptor, "is nominated", |pod| pod["status"]["nominatedNodeName"] == "n1");
}

#[track_caller]
fn assert_only_the_second_card_changed_hands(cluster: &Cluster, preemptor: &str) {
    assert_eq!(cards_of(&cluster.await_running(preemptor)), ["GPU-1"]);
    for name in ["important", "bystander"] {
        let pod = cluster.api.pod(name);
        assert!(!pod.is_being_deleted() && pod.condition("DisruptionTarget").is_none(), "{name}");
    }
    cluster.assert_sound();
}

#[test]
fn victims_are_those_on_the_one_card_that_can_be_freed() {
    let cluster = Cluster::with_cards(2, 16_000);
    let _controller = job_controller(&cluster);
    let _scheduler = cluster.scheduler();
    fill_two_cards(&cluster);

    cluster.api.create(job(1, high_priority(pod("urgent", Ask::slice(12_000)))));
    eventually("the Job has its pod", || !pods_of_job(&cluster, "urgent").is_empty());
    let preemptor = pods_of_job(&cluster, "urgent")[0].name().to_owned();
    await_evictions(&cluster, &preemptor);
    for name in VICTIMS {
        eventually("the victim has an event", || !cluster.events(name, "Preempted").is_empty());
        assert_mentions(cluster.events(name, "Preempted")[0].text("/message"), &[&preemptor]);
        cluster.assert_stays_unbound(&preemptor);
        cluster.api.delete(&pod_path(name));
    }
    assert_only_the_second_card_changed_hands(&cluster, &preemptor);
}

#[test]
fn freed_capacity_is_reserved_for_the_preemptor_across_a_change_of_leader() {
    let cluster = Cluster::with_cards(2, 16_000);
    let mut leader = cluster.replica();
    fill_two_cards(&cluster);
    let _standby = cluster.replica();
    cluster.api.create(high_priority(pod("urgent", Ask::slice(12_000))));
    await_evictions(&cluster, "urgent");

    leader.kill();
    cluster.api.delete(&pod_path("left"));
    cluster.submit_waiting(pod("opportunist", Ask::slice(8000)));
    cluster.assert_stays_unbound("opportunist");
    assert_eq!(cluster.api.pod("urgent")["status"]["nominatedNodeName"], "n1");

    cluster.api.delete(&pod_path("right"));
    assert_only_the_second_card_changed_hands(&cluster, "urgent");
    assert_eq!(cluster.api.pod("opportunist").node(), None);
}

#[test]
fn eviction_that_fails_at_first_is_tried_again() {
    let cluster = Cluster::with_cards(2, 16_000);
    let (proxy, _scheduler) = cluster.proxied_scheduler();
    fill_two_cards(&cluster);
    proxy.add(Rule::new(Fault::Refuse(500), |call| call.method == "DELETE").times(2));
    proxy.add(Rule::new(Fault::DropReply, |call| call.path.ends_with("/left/status")).times(1));

    cluster.api.create(high_priority(pod("urgent", Ask::slice(12_000))));
    await_evictions(&cluster, "urgent");
    VICTIMS.iter().for_each(|name| cluster.api.delete(&pod_path(name)));
    assert_only_the_second_card_changed_hands(&cluster, "urgent");
}

#[test]
fn pod_that_a_disruption_budget_protects_is_spared_when_another_will_do() {
    let cluster = Cluster::with_cards(2, 16_000);
    let _controller = cluster.plane.controller_manager(&["disruption-controller"]);
    cluster.add_high_priority();
    let budget = cluster.api.create(json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget",
        "metadata": {"name": "budget", "namespace": "default"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}},
    }));
    let _scheduler = cluster.scheduler();
    cluster.run(pod("unguarded", Ask::cards(1)));
    // Being the younger, this one would otherwise be the first choice.
    std::thread::sleep(A_WHILE);
    cluster.run(pod("guarded", Ask::cards(1)).label("app", "guarded"));
    eventually("the budget counts its pod", || {
        cluster.api.get(&format!("{}/budget", collection_path(&budget)))["status"]["currentHealthy"]
            == 1
    });

    cluster.run(high_priority(pod("urgent", Ask::cards(1))));
    assert!(!cluster.api.pod("guarded").is_being_deleted());
    cluster.assert_sound();
}
