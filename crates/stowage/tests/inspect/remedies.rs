//! Advice is true: whoever follows it, by editing the manifests as a user would, gets the pod placed.

use std::collections::BTreeMap;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use stowage_api::config::Config;
use stowage_api::file::Source;
use stowage_api::{Translator, profile};
use stowage_core::model::ObjectKey;
use stowage_observe::report;
use stowage_sim::manifest::Manifests;
use stowage_sim::{Outcome, State};

const SEEDS: u64 = 100;
const GANG: &str = "gang.scheduling.koordinator.sh/name";
const MINIMUM: &str = "gang.scheduling.koordinator.sh/min-available";

fn translator(policy: &str) -> Translator {
    // Advice is about now. A gang that it breaks would free more, five minutes later.
    let text = format!(
        "scheduling: {{nodePolicy: {policy}, devicePolicy: {policy}, brokenGangTimeout: never}}"
    );
    let config = Config::parse(&Source { name: "config".into(), text }).unwrap();
    Translator::new(profile::load(&[], &config).unwrap(), &config).unwrap()
}

fn simulate(translator: &Translator, objects: &[Value]) -> Outcome {
    let mut manifests = Manifests::default();
    manifests.add(&Source { name: "test".into(), text: json!(objects).to_string() }).unwrap();
    stowage_sim::simulate(translator, manifests).unwrap()
}

fn explain(translator: &Translator, outcome: &mut Outcome, pod: &Value) -> Value {
    let (profiles, meta) = (translator.profiles(), &pod["metadata"]);
    let key = ObjectKey::new(meta["namespace"].as_str().unwrap(), meta["name"].as_str().unwrap());
    let found = report::explanation_of(&mut outcome.scheduler, profiles, &key, None).unwrap();
    json!(report::explain(profiles, found))
}

fn is_placed(outcome: &Outcome, pod: &Value) -> bool {
    let fate = outcome.pods.iter().find(|fate| *fate.name == pod["metadata"]["name"]);
    fate.unwrap().state == State::Running
}

/// The cluster as a dump would show it, with no waiting pods but this one and its gang.
fn dump(objects: &[Value], outcome: &Outcome, pod: &Value) -> Vec<Value> {
    let gang = |pod: &Value| pod["metadata"]["annotations"].get(GANG).cloned();
    let (mut dump, mut waiting) = (Vec::new(), vec![pod.clone()]);
    for object in objects {
        let fate = outcome.pods.iter().find(|fate| *fate.name == object["metadata"]["name"]);
        let mut object = object.clone();
        match fate.filter(|_| object["kind"] == "Pod") {
            Some(fate) if fate.state == State::Running => {
                object["spec"]["nodeName"] = json!(fate.node);
                for (key, value) in &fate.annotations {
                    object["metadata"]["annotations"][key] = json!(value);
                }
                dump.push(object);
            }
            Some(_) if object != *pod && gang(pod).is_some() && gang(&object) == gang(pod) => {
                waiting.push(object);
            }
            Some(_) => {}
            None => dump.push(object),
        }
    }
    [dump, waiting].concat()
}

fn follow(advice: &Value, mut objects: Vec<Value>) -> Vec<Value> {
    let action = advice["action"].as_str().unwrap();
    let lists = |field: &str, item: &Value| advice[field].as_array().unwrap().contains(item);
    let key = |object: &Value| {
        let [namespace, name] = ["namespace", "name"].map(|it| object["metadata"][it].as_str());
        json!(format!("{}/{}", namespace.unwrap_or_default(), name.unwrap()))
    };
    objects.retain(|object| action != "waitForPods" || !lists("pods", &key(object)));
    for object in &mut objects {
        let is_waiting = object["kind"] == "Pod" && object["spec"]["nodeName"].is_null();
        match action {
            "uncordon" if lists("nodes", &object["metadata"]["name"]) => {
                object["spec"]["unschedulable"] = json!(false);
            }
            "raiseQuota" => {
                for cap in advice["caps"].as_array().unwrap() {
                    let resource = cap["resource"].as_str().unwrap();
                    if object["kind"] == "ResourceQuota" && cap["quota"] == key(object) {
                        object["spec"]["hard"][format!("limits.{resource}")] = cap["max"].clone();
                    } else if cap["quota"] == object["metadata"]["name"] {
                        object["spec"]["max"][resource] = cap["max"].clone();
                    }
                }
            }
            _ if is_waiting => edit_pod(advice, object),
            _ => {}
        }
    }
    objects
}

fn edit_pod(advice: &Value, pod: &mut Value) {
    match advice["action"].as_str().unwrap() {
        "setResources" => {
            for (name, value) in advice["resources"].as_object().unwrap() {
                pod["spec"]["containers"][0]["resources"]["limits"][name] = value.clone();
            }
        }
        "tolerate" => {
            let toleration = |taint: &Value| {
                let (pair, effect) = taint.as_str().unwrap().split_once(':').unwrap();
                let (key, value) = pair.split_once('=').unwrap();
                json!({"key": key, "value": value, "effect": effect})
            };
            let taints = advice["taints"].as_array().unwrap();
            pod["spec"]["tolerations"] = taints.iter().map(toleration).collect();
        }
        "dropNodeAffinity" => pod["spec"]["nodeSelector"] = json!({}),
        "dropPodAffinity" => pod["spec"]["affinity"] = json!({}),
        "dropCardFilter" => pod["metadata"]["annotations"]["nvidia.com/use-gputype"] = json!(""),
        "lowerMinimum" => {
            pod["metadata"]["annotations"][MINIMUM] = json!(advice["minimum"].to_string())
        }
        _ => {}
    }
}

fn pick<T: Copy>(dice: &mut ChaCha8Rng, choices: &[T]) -> T {
    *choices.choose(dice).unwrap()
}

fn random_node(dice: &mut ChaCha8Rng, number: usize) -> Value {
    let (model, memory) = pick(dice, &[("NVIDIA T4", 16_000), ("NVIDIA A100", 40_000)]);
    let card = |index| format!("n{number}-{index},10,{memory},100,{model},0,true:");
    let cards: String = (0..pick(dice, &[1, 2, 4])).map(card).collect();
    let taint = |key| json!({"key": key, "value": "yes", "effect": "NoSchedule"});
    let taints: Value =
        ["spot", "team"].into_iter().filter(|_| dice.random_bool(0.15)).map(taint).collect();
    json!({
        "kind": "Node",
        "metadata": {
            "name": format!("n{number}"), "labels": {"pool": pick(dice, &["a", "b"])},
            "annotations": {"hami.io/node-nvidia-register": cards},
        },
        "spec": {"unschedulable": dice.random_bool(0.15), "taints": taints},
        "status": {"allocatable": {"cpu": 16, "memory": "64Gi"}},
    })
}

/// A pod, or the members of a gang.
fn random_pods(dice: &mut ChaCha8Rng, number: usize) -> Vec<Value> {
    let mut limits = json!({
        "cpu": pick(dice, &["1", "2500m", "8"]), "memory": pick(dice, &["1Gi", "4Gi", "40Gi"]),
        "nvidia.com/gpu": pick(dice, &[1, 1, 1, 2, 4]),
    });
    match dice.random_range(0..4) {
        0 => {}
        1 => limits["nvidia.com/gpumem-percentage"] = json!(dice.random_range(20..90)),
        _ => {
            limits["nvidia.com/gpumem"] = json!(dice.random_range(2000..20_000));
            limits["nvidia.com/gpucores"] = json!(pick(dice, &[0, 20, 60]));
        }
    }
    let mut pod = json!({
        "kind": "Pod",
        "metadata": {"namespace": pick(dice, &["red", "blue"]), "labels": {"app": "any"}, "annotations": {}},
        "spec": {"containers": [{"name": "main", "resources": {"limits": limits}}]},
    });
    let apart = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {}});
    let apart =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    match dice.random_range(0..10) {
        0 => pod["spec"]["nodeSelector"] = json!({"pool": "a"}),
        1 => pod["metadata"]["annotations"]["nvidia.com/use-gputype"] = json!("T4"),
        2 => pod["spec"]["affinity"] = apart,
        _ => {}
    }
    let members = pick(dice, &[1, 1, 1, 3]);
    if members > 1 {
        pod["metadata"]["annotations"][GANG] = json!(format!("gang-{number}"));
        pod["metadata"]["annotations"][MINIMUM] = json!(members.to_string());
    }
    let member = |member| {
        pod["metadata"]["name"] = json!(format!("pod-{number}-{member}"));
        pod.clone()
    };
    (0..members).map(member).collect()
}

fn random_cluster(seed: u64) -> Vec<Value> {
    let dice = &mut ChaCha8Rng::seed_from_u64(seed);
    let mut objects: Vec<Value> =
        (0..dice.random_range(2..6)).map(|at| random_node(dice, at)).collect();
    let max = json!({"nvidia.com/gpu": dice.random_range(2..9), "nvidia.com/gpumem": dice.random_range(20_000..90_000)});
    objects.push(json!({
        "apiVersion": "scheduling.sigs.k8s.io/v1alpha1", "kind": "ElasticQuota",
        "metadata": {"name": "red", "namespace": "red"}, "spec": {"max": max},
    }));
    objects.push(json!({
        "kind": "ResourceQuota", "metadata": {"name": "cores", "namespace": "blue"},
        "spec": {"hard": {"limits.nvidia.com/gpucores": dice.random_range(100..600)}},
    }));
    objects.extend((0..8).flat_map(|number| random_pods(dice, number)));
    objects
}

#[test]
fn following_any_advice_places_the_pod() {
    let mut followed = BTreeMap::<String, u32>::new();
    let translators = ["fragmentation", "binpack", "spread"].map(translator);
    for (seed, translator) in (0..SEEDS).zip(translators.iter().cycle()) {
        let objects = random_cluster(seed);
        let outcome = simulate(translator, &objects);
        let is_first_to_wait = |pod: &&Value| {
            pod["kind"] == "Pod"
                && pod["metadata"]["name"].as_str().unwrap().ends_with("-0")
                && !is_placed(&outcome, pod)
        };
        for pod in objects.iter().filter(is_first_to_wait) {
            let dump = dump(&objects, &outcome, pod);
            let explained = explain(translator, &mut simulate(translator, &dump), pod);
            for advice in explained["remedies"].as_array().unwrap() {
                let after = simulate(translator, &follow(advice, dump.clone()));
                assert!(is_placed(&after, pod), "seed {seed}: {advice} for {pod}");
                *followed.entry(advice["action"].as_str().unwrap().to_owned()).or_default() += 1;
                if let Some(weaker) = weaker(advice).filter(|_| explained["gang"].is_null()) {
                    let after = simulate(translator, &follow(&weaker, dump.clone()));
                    assert!(!is_placed(&after, pod), "seed {seed}: {weaker} would do for {pod}");
                }
            }
        }
    }
    assert!(followed.len() == 9 && followed.values().all(|times| *times >= 3), "{followed:?}");
}

/// The same advice, followed all but a step.
fn weaker(advice: &Value) -> Option<Value> {
    let mut weaker = advice.clone();
    if let Some(memory) = weaker.pointer_mut("/resources/nvidia.com~1gpumem") {
        // Advice on memory alone for an entire card leaves the cores as they were.
        advice["resources"].get("nvidia.com/gpucores")?;
        *memory = json!(memory.as_str()?.parse::<u32>().ok()? + 1);
    } else if let Some(max) = weaker.pointer_mut("/caps/0/max") {
        *max = json!(max.as_u64()? - 1);
    } else {
        weaker.get_mut("pods")?.as_array_mut()?.pop();
    }
    Some(weaker)
}

#[test]
fn explaining_leaves_no_trace() {
    let translator = translator("fragmentation");
    for seed in 0..SEEDS / 5 {
        let objects = random_cluster(seed);
        let mut outcome = simulate(&translator, &objects);
        let state = |Outcome { scheduler, .. }: &mut Outcome| {
            let doings = (scheduler.backlog(), scheduler.is_busy(), scheduler.next_wake());
            (scheduler.node_reports(), scheduler.quota_reports(), scheduler.snapshot().caps, doings)
        };
        let before = state(&mut outcome);
        let pods = || objects.iter().filter(|object| object["kind"] == "Pod");
        let first: Vec<Value> = pods().map(|pod| explain(&translator, &mut outcome, pod)).collect();
        let again: Vec<Value> = pods().map(|pod| explain(&translator, &mut outcome, pod)).collect();
        assert_eq!((before, first), (state(&mut outcome), again), "seed {seed}");
    }
}

#[test]
fn advice_is_in_the_sizes_and_units_of_the_vendor() {
    let translator = translator("fragmentation");
    // The register's key, a card's MiB, the resources, what two pods ask for, and the advice.
    let vendors = [
        (
            "hami.io/node-register-Ascend910A",
            32_768,
            ["huawei.com/Ascend910A", "huawei.com/Ascend910A-memory"],
            [17_476, 17_000],
            "8738",
        ),
        (
            "hami.io/node-BI-V150-register",
            32_700,
            ["iluvatar.ai/BI-V150-vgpu", "iluvatar.ai/BI-V150.vMem"],
            [100, 64],
            "27",
        ),
    ];
    for (register, memory, [count, resource], asks, expected) in vendors {
        let word = count.split_once('/').unwrap().1.trim_end_matches("-vgpu");
        let card = json!({"id": "card", "count": 4, "devmem": memory, "devcore": 100, "type": word, "health": true});
        let annotations = json!({register: json!([card]).to_string()});
        let node = json!({"kind": "Node", "metadata": {"name": "n1", "annotations": annotations}});
        let [first, second] = asks.map(|ask| json!({
            "kind": "Pod", "metadata": {"name": format!("pod-{ask}"), "namespace": "default"},
            "spec": {"containers": [{"name": "main", "resources": {"limits": {count: 1, resource: ask}}}]},
        }));
        let objects = [node, first, second.clone()];
        let mut outcome = simulate(&translator, &objects);
        let advice = explain(&translator, &mut outcome, &second)["remedies"][1].take();
        assert_eq!(advice["resources"], json!({resource: expected}));
        let followed = follow(&advice, dump(&objects, &outcome, &second));
        assert!(is_placed(&simulate(&translator, &followed), &second), "{advice}");
    }
}
