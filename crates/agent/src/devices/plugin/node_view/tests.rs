//! Scenes that a real kubelet shows too briefly, or only in other releases.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use stowage_api::config::Config;

use super::*;
use crate::devices::card::DetectedCard;

static TRANSLATOR: LazyLock<Translator> = LazyLock::new(|| {
    let config = Config::default();
    Translator::new(stowage_api::profile::load(&[], &config).unwrap(), &config).unwrap()
});

/// A pod whose containers each have one slice of card `a`. The last is the main one.
fn pod(name: &str, slices: &[u32]) -> Value {
    let container = |(position, mib): (usize, &u32)| {
        let limits = json!({"nvidia.com/gpu": 1, "nvidia.com/gpumem": mib});
        json!({"name": format!("c{position}"), "resources": {"limits": limits}})
    };
    let mut init: Vec<Value> = slices.iter().enumerate().map(container).collect();
    let main = init.pop();
    let record: String = slices.iter().map(|mib| format!("a,NVIDIA,{mib},0:;")).collect();
    json!({
        "metadata": {
            "namespace": "ns", "name": name, "uid": name,
            "annotations": {"hami.io/vgpu-devices-allocated": record},
        },
        "spec": {"nodeName": "n", "initContainers": init, "containers": [main]},
    })
}

fn with(mut pod: Value, pointer: &str, value: Value) -> Value {
    pod["status"] = json!({"phase": "Pending"});
    *pod.pointer_mut(pointer).unwrap() = value;
    pod
}

/// Answers a call for one device on a node with one card of 1000 MiB and three slots.
fn allocate(pods: &[Value], listed: &[&str], allocated: &[(&str, &str)]) -> String {
    let pods = pods.iter().map(|pod| serde_json::from_value::<Pod>(pod.clone()).unwrap());
    let view = NodeView {
        translator: &TRANSLATOR,
        kind: KindId(TRANSLATOR.profiles().iter().position(|it| it.name == "nvidia").unwrap()),
        pods: pods.map(|pod| (pod.metadata.uid.0.clone(), Arc::new(pod))).collect(),
        listed: listed.iter().map(|name| ObjectKey::new("ns", *name)).collect(),
        allocated: allocated.iter().map(|(uid, name)| ((*uid).into(), (*name).into())).collect(),
    };
    let detected = DetectedCard { id: "a".into(), ..DetectedCard::default() };
    let cards = [Card { detected, slots: 3, memory: 1000, cores: 100 }];
    let answer = view.starting_container(1).and_then(|starting| {
        let mib = view.shares(&starting, &cards)?[0].slice.memory;
        Ok(format!("{}/{} gets {mib}", starting.pod.metadata.name, starting.container.name))
    });
    answer.unwrap_or_else(|refusal| refusal)
}

#[test]
fn the_caller_is_the_listed_pod_that_is_not_on_record() {
    let pods = [pod("p", &[100]), pod("q", &[200]), pod("r", &[300])];
    assert_eq!(allocate(&pods, &["r"], &[]), "r/c0 gets 300");
    assert_eq!(allocate(&pods, &["r", "p"], &[("r", "c0")]), "p/c0 gets 100");
}

#[test]
fn containers_are_served_in_order_and_init_containers_do_not_add_up() {
    let pods = [pod("p", &[900, 800, 700])];
    assert_eq!(allocate(&pods, &["p"], &[]), "p/c0 gets 900");
    assert_eq!(allocate(&pods, &["p"], &[("p", "c0")]), "p/c1 gets 800");
    assert_eq!(allocate(&pods, &["p"], &[("p", "c0"), ("p", "c1")]), "p/c2 gets 700");
}

#[test]
fn a_rejected_pod_that_an_older_kubelet_still_lists_is_waited_out() {
    let (rejected, new) = (pod("p", &[100]), pod("q", &[200]));
    let answer = allocate(&[rejected.clone(), new.clone()], &["p", "q"], &[]);
    assert_eq!(answer, "it could be any of 2 pods");
    let failed = with(rejected, "/status/phase", json!("Failed"));
    assert_eq!(allocate(&[failed, new], &["p", "q"], &[]), "q/c0 gets 200");
}

#[test]
fn a_predecessor_of_the_same_name_is_not_taken_for_the_pod() {
    let pods = [with(pod("p", &[200]), "/metadata/uid", json!("second"))];
    assert_eq!(allocate(&pods, &["p"], &[("p", "c0")]), "p/c0 gets 200");
}

#[test]
fn no_card_is_promised_more_than_it_has() {
    let beside = |other: Value, mib| {
        allocate(&[other, pod("q", &[mib])], &["p", "q"], &[("p", "c0"), ("p", "c1")])
    };
    assert_eq!(beside(pod("p", &[600]), 400), "q/c0 gets 400");
    assert_eq!(beside(pod("p", &[600]), 401), "card a would be overcommitted: 1001 of 1000 MiB");
    let ended = with(pod("p", &[600]), "/status/phase", json!("Succeeded"));
    assert_eq!(beside(ended, 1000), "q/c0 gets 1000");
    assert!(beside(pod("p", &[900, 100]), 900).contains("1800 of 1000 MiB"));
    let initialised = with(pod("p", &[900, 100]), "/status/phase", json!("Running"));
    assert_eq!(beside(initialised, 900), "q/c0 gets 900");

    let crowd = ["p", "q", "r", "s"].map(|name| pod(name, &[1]));
    let answer = allocate(&crowd, &["s"], &[("p", "c0"), ("q", "c0"), ("r", "c0")]);
    assert_eq!(answer, "card a would be overcommitted: 4 of 3 containers");
}

#[test]
fn nothing_is_given_without_a_record_or_beside_a_tenant_that_has_none() {
    let bare = |name| with(pod(name, &[100]), "/metadata/annotations", json!({}));
    assert!(allocate(&[bare("p")], &["p"], &[]).contains("Stowage must place it"));
    let answer = allocate(&[bare("p"), pod("q", &[100])], &["p", "q"], &[("p", "c0")]);
    assert_eq!(answer, "a pod of namespace ns has cards, and no record of which");
}
