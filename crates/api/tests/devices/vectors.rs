//! The cases of HAMi's protocol that need no cluster.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use stowage_api::protocol::record::{self, Entry};
use stowage_api::protocol::register::{self, Registered};
use stowage_api::request::Stated;
use stowage_api::translate::policy;
use stowage_api::{Profile, Translator};
use stowage_core::Event;
use stowage_core::device::*;
use stowage_core::model::{Node, Placement};

use crate::harness::*;
use crate::reference;

/// The id, the input and the right answer of each case of a kind.
fn cases(kind: &str) -> Vec<(Value, Value, Value)> {
    let parts = |case: Value| {
        // A case that records a defect of HAMi's has the right answer beside it.
        let answer = case.get("intended").unwrap_or(&case["expected"]);
        (case["id"].clone(), case["input"].clone(), answer.clone())
    };
    stowage_hami_cases::cases(kind).into_iter().map(parts).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

/// HAMi's default config. Without it the built-in profiles apply, which are the same.
fn hami_config() -> String {
    reference::read("device-config.yaml").unwrap_or_default()
}

fn backend<'a>(translator: &'a Translator, word: &Value) -> &'a Profile {
    translator.profiles().iter().find(|profile| *word == profile.word).unwrap()
}

/// HAMi's config, with these keys in one profile's section.
fn config_with(section: &str, keys: &Value) -> String {
    let mut config: Value = serde_saphyr::from_str::<Option<Value>>(&hami_config()).unwrap().into();
    keys.as_object().unwrap().iter().for_each(|(key, value)| config[section][key] = value.clone());
    if config.is_null() { String::new() } else { config.to_string() }
}

fn described(card: &Card) -> Value {
    json!({
        "id": card.id, "index": card.index, "count": card.slots, "devmem": card.memory,
        "devcore": card.cores, "type": card.model, "numa": card.numa, "mode": card.mode,
        "health": card.healthy,
    })
}

fn card_and_use(device: &Value) -> (Card, CardUse) {
    let card = Card::from(&register::decode(&json!([device]).to_string()).unwrap()[0]);
    let [slots, memory, cores] = ["used", "usedmem", "usedcores"].map(|key| number(&device[key]));
    (card, CardUse { slots, memory, cores, marks: 0 })
}

/// The limits from which this request is derived.
fn limits(profile: &Profile, request: &Value) -> Value {
    let (names, mut limits) = (&profile.resources, json!({}));
    if !request.is_null() {
        limits[&names.count] = request["count"].clone();
        limits[names.cores.as_ref().unwrap()] = request["cores"].clone();
        match (number(&request["memory"]), &names.memory_percent) {
            (0, None) => {}
            (0, Some(percent)) => limits[percent] = request["percent"].clone(),
            (memory, _) => {
                limits[names.memory.as_ref().unwrap()] =
                    json!(memory / u64::from(profile.units.memory))
            }
        }
    }
    limits
}

#[test]
fn every_kind_of_case_is_run_by_some_test() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let files = [
        "api/tests/devices/vectors.rs",
        "cluster/tests/faults/vectors.rs",
        "../testing/lab/src/plugin/vectors.rs",
        "webhook/tests/vectors.rs",
    ];
    let tests = files.map(|file| std::fs::read_to_string(crates.join(file)).expect(file)).concat();
    for kind in stowage_hami_cases::kinds() {
        assert!(tests.contains(&format!("in cases({kind:?})")), "no test runs the {kind} cases");
    }
}

#[test]
fn register_annotations_are_read() {
    for (id, input, expected) in cases("register_decode") {
        let read = register::decode(text(&input["value"])).map_or(json!({"error": true}), |cards| {
            json!({"devices": cards.iter().map(|card| described(&card.into())).collect::<Value>()})
        });
        assert_eq!(read, expected, "{id}");
    }
}

#[test]
fn register_annotations_are_written() {
    for (id, input, expected) in cases("register_encode") {
        let cards: Vec<Registered> = serde_json::from_value(input["devices"].clone()).unwrap();
        let written = match text(&input["format"]) {
            "json" => serde_json::to_string(&cards).unwrap(),
            _ => register::encode_text(&cards),
        };
        assert_eq!(written, expected["value"], "{id}");
    }
}

#[test]
fn cards_follow_from_capacity() {
    for (id, input, expected) in cases("capacity_inventory") {
        let translator = translator(&hami_config());
        let node = node(text(&input["node"]), json!({}), input["capacity"].clone());
        let (node, _) = translator.node(&serde_json::from_value(node).unwrap());
        let [inventory] = &node.inventories[..] else { panic!("{id}") };
        assert_eq!(translator.profiles()[inventory.kind.0].word, input["backend"], "{id}");
        assert_eq!(
            inventory.cards.iter().map(described).collect::<Value>(),
            expected["devices"],
            "{id}"
        );
    }
}

#[test]
fn records_are_read() {
    for (id, input, expected) in cases("pod_decode") {
        let entry = |own: &Entry| json!({"id": own.id, "type": own.word, "memory": own.memory, "cores": own.cores});
        let read = record::decode(text(&input["value"])).map_or(json!({"error": true}), |slots| {
            json!({"slots": slots.iter().map(|slot| slot.iter().map(entry).collect::<Value>()).collect::<Value>()})
        });
        assert_eq!(read, expected, "{id}");
    }
}

#[test]
fn records_are_written() {
    fn entry(own: &Value) -> Entry<'_> {
        let (memory, cores) = (number(&own["memory"]) as u32, number(&own["cores"]) as u32);
        Entry { id: text(&own["id"]), word: text(&own["type"]), memory, cores }
    }
    for (id, input, expected) in cases("pod_encode") {
        let slots = list(&input["slots"]).iter().map(|slot| list(slot).iter().map(entry).collect());
        assert_eq!(record::encode(&slots.collect::<Vec<_>>()), expected["value"], "{id}");
    }
}

#[test]
fn a_pod_is_charged_its_peak() {
    for (id, input, expected) in cases("usage") {
        let slots = record::decode(text(&input["allocated"]).trim_end_matches(';')).unwrap();
        let limits = slots.iter().map(|slot| {
            json!({"nvidia.com/gpu": 1, "nvidia.com/gpumem": slot[0].memory, "nvidia.com/gpucores": slot[0].cores})
        });
        let mut pod = annotated(
            pod(limits.collect()),
            json!({"hami.io/vgpu-devices-allocated": input["allocated"]}),
        );
        let inits = number(&input["init_container_count"]) as usize;
        pod["spec"]["initContainers"] =
            pod["spec"]["containers"].as_array_mut().unwrap().drain(..inits).collect();
        pod["status"]["phase"] =
            json!(if input["init_finished"] == true { "Running" } else { "Pending" });
        let mut harness = Harness::new([nvidia_node(alike(1, json!({"id": "GPU-a"})))]);
        harness.running("n", pod);
        let CardUse { slots, memory, cores, .. } = harness.used()[0];
        assert_eq!(
            json!({"GPU-a": {"used": slots, "usedmem": memory, "usedcores": cores}}),
            expected,
            "{id}"
        );
    }
}

#[test]
fn requests_are_derived() {
    for (id, input, expected) in cases("request") {
        let section = backend(&translator(""), &input["backend"]).name.clone();
        let translator = translator(&config_with(&section, &input["config"]));
        let profile = backend(&translator, &input["backend"]);
        let container =
            json!({"resources": {"limits": input["limits"], "requests": input["requests"]}});
        let stated = Stated::read(profile, &serde_json::from_value(container).unwrap()).unwrap();
        let request = stated.request(profile).unwrap();
        let expected = match &expected["request"] {
            // HAMi drops this request without a word. We take the quantity as it was meant.
            Value::Null => (1, Memory::Mib(16 * 1024), 0),
            own => {
                let [count, memory, percent, cores] =
                    ["count", "memory", "percent", "cores"].map(|key| number(&own[key]) as u32);
                let memory = if memory > 0 || percent == 0 {
                    Memory::Mib(memory)
                } else {
                    Memory::Percent(percent)
                };
                (count, memory, cores)
            }
        };
        assert_eq!((request.count, request.memory, request.cores), expected, "{id}");
    }
}

/// A failure in HAMi's words.
fn reason(misses: &CardRejections, cards: usize) -> String {
    if misses.ask.count as usize > cards {
        return "NodeInsufficientDevice".to_owned();
    }
    let name = |check| match check {
        CardCheck::Health => "CardNotHealth",
        CardCheck::Cordon => "CardCordoned",
        CardCheck::Model | CardCheck::Mode => "CardTypeMismatch",
        CardCheck::Id => "CardUuidMismatch",
        CardCheck::Slots => "CardTimeSlicingExhausted",
        CardCheck::Memory => "CardInsufficientMemory",
        CardCheck::Cores => "CardInsufficientCore",
        CardCheck::Exclusive => "ExclusiveDeviceAllocateConflict",
        CardCheck::Saturated => "CardComputeUnitsExhausted",
        CardCheck::Numa => "NumaNotFit",
        _ => "CardNotFoundCustomFilterRule",
    };
    let failed = CardCheck::ALL.map(|check| (u32::from(misses.failed(check)), name(check)));
    let counts = failed.into_iter().chain([(misses.found, "AllocatedCardsInsufficientRequest")]);
    let mut reasons: Vec<_> = counts
        .filter(|(count, _)| *count > 0)
        .map(|(count, name)| format!("{count}/{cards} {name}"))
        .collect();
    reasons.sort();
    reasons.join(", ")
}

/// The node with these devices, through its annotation if the backend has one.
fn node_with(translator: &Translator, profile: &Profile, input: &Value) -> Node {
    let (devices, mut annotations) = (&input["devices"], input["node_annotations"].clone());
    if let Some(key) = &profile.inventory.annotation {
        annotations[key] = json!(devices.to_string());
        return translator
            .node(&serde_json::from_value(node("n", annotations, json!({}))).unwrap())
            .0;
    }
    let kind = KindId(translator.profiles().iter().position(|own| own == profile).unwrap());
    let cards = list(devices).iter().map(|device| card_and_use(device).0).collect();
    Node { inventories: vec![Inventory { kind, cards, ..Inventory::default() }], ..Node::default() }
}

#[test]
fn cards_are_chosen() {
    for (id, input, expected) in cases("fit") {
        let translator =
            translator(&config_with("scheduling", &json!({"devicePolicy": input["gpu_policy"]})));
        let profile = backend(&translator, &input["backend"]);
        let limits = list(&input["containers"]).iter().map(|request| limits(profile, request));
        let pod = slim(&annotated(pod(limits.collect()), input["pod_annotations"].clone()));
        let Event::Pod(translated) = translator.pod(&pod, LIVE) else { panic!("{id}") };
        let (demand, node) =
            (&translated.shape.devices[0], Arc::new(node_with(&translator, profile, &input)));
        let (kind, inventory) = (demand.kind, &node.inventories[0]);
        let used: Vec<_> =
            list(&input["devices"]).iter().map(|device| card_and_use(device).1).collect();

        let takes =
            match allocate(&translator.catalog()[kind], demand, inventory, &used, &mut |_| true) {
                Ok(takes) => takes,
                Err(misses) => {
                    assert_eq!(
                        json!({"fit": false, "reason": reason(&misses, used.len())}),
                        expected,
                        "{id}"
                    );
                    continue;
                }
            };
        let grant = |&Take { container, card, slice, .. }: &Take| Grant {
            kind,
            container,
            card: inventory.cards[card].id.clone(),
            slice,
            ..Grant::default()
        };
        let placement = Placement {
            node: node.clone(),
            grants: takes.iter().map(grant).collect(),
            ..Placement::default()
        };
        let written = translator.record(&pod, &placement, NOW);
        assert_eq!(written[&profile.record.allocated], expected["allocated"], "{id}");
        for (key, value) in expected["extra_annotations"].as_object().into_iter().flatten() {
            assert_eq!(written[key], *value, "{id}");
        }
    }
}

fn is_close(score: f64, expected: &Value) -> bool {
    (score - expected.as_f64().unwrap()).abs() < 0.001
}

#[test]
fn cards_are_scored() {
    for (id, input, expected) in cases("device_score") {
        let (card, used) = card_and_use(&input["device"]);
        let [memory, percent, cores] =
            ["memory", "percent", "cores"].map(|key| number(&input["request"][key]) as u32);
        let memory = if memory > 0 { Memory::Mib(memory) } else { Memory::Percent(percent) };
        let kind = backend(&translator(""), &input["backend"]).kind();
        let slice = kind.slice(&Ask { memory, cores, ..Ask::default() }, &card);
        let weights = input["weights"].as_str().map(|text| policy::weights(text).unwrap());
        let score = card_score(&card, used.plus(slice.into()), weights.unwrap_or_default());
        assert!(is_close(score, &expected["score"]), "{id}: {score}");
    }
}

/// Binds pods that together use what the device says is used.
fn occupy(harness: &mut Harness, node: &str, device: &Value) {
    let (card, used) = card_and_use(device);
    for tenant in 1..=used.slots {
        let (memory, cores) =
            if tenant == 1 { (used.memory + 1 - used.slots, used.cores) } else { (1, 0) };
        let limits =
            json!({"nvidia.com/gpu": 1, "nvidia.com/gpumem": memory, "nvidia.com/gpucores": cores});
        let record = json!({"hami.io/vgpu-devices-allocated": format!("{},NVIDIA,{memory},{cores}:;", card.id)});
        harness.running(node, annotated(pod(limits), record));
    }
}

#[test]
fn nodes_are_chosen() {
    for (id, input, expected) in cases("node_choice") {
        let nodes = input["nodes"].as_object().unwrap();
        let registered = nodes.iter().map(|(name, devices)| {
            node(name, json!({"hami.io/node-nvidia-register": devices.to_string()}), json!({}))
        });
        let config = config_with("scheduling", &json!({"nodePolicy": input["node_policy"]}));
        let mut harness = Harness::configured(&config, registered);
        for (name, devices) in nodes {
            let cards: Vec<_> = list(devices).iter().map(card_and_use).collect();
            let score = node_score(cards.iter().map(|(card, used)| (card, used)));
            assert!(is_close(score, &expected["scores"][name]), "{id}: {score}");
            list(devices).iter().for_each(|device| occupy(&mut harness, name, device));
        }
        let limits = limits(backend(&harness.translator, &json!("NVIDIA")), &input["request"]);
        assert_eq!(harness.node_of(pod(limits)), expected["node"], "{id}");
    }
}

/// A pod that HAMi would refuse for its quota waits here instead.
#[test]
fn quota_holds_pods_back() {
    for (id, input, expected) in cases("quota") {
        let config = config_with("nvidia", &input["config"]);
        let mut harness = Harness::configured(&config, [nvidia_node(alike(3, json!({})))]);
        harness.limit(input["hard"].clone());
        let (memory, cores) = (number(&input["used"]["memory"]).max(1), &input["used"]["cores"]);
        let limits = json!({"nvidia.com/gpu": 1, "nvidia.com/gpumem": format!("{memory}Mi"), "nvidia.com/gpucores": cores});
        harness.submit(pod(limits)).unwrap();
        match harness.submit(pod(input["limits"].clone())) {
            Ok(_) => assert_eq!(expected["allowed"], true, "{id}"),
            Err(message) => assert!(
                expected["allowed"] == false && message.contains("quota"),
                "{id}: {message}"
            ),
        }
    }
}
