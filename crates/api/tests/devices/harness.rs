//! A webhook and a scheduler with nothing around them.
//!
//! Every pod that is submitted must come to the same request with and without the webhook, and
//! every pod that is placed must come to the same ledger after a restart.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use stowage_api::admission::{Edit, review};
use stowage_api::config::Config;
use stowage_api::file::Source;
use stowage_api::objects::{Object, ObjectKind, Pod};
use stowage_api::{Context, Profile, Translator, profile};
use stowage_core::device::CardUse;
use stowage_core::{Action, Event, Scheduler};

pub const NOW: Timestamp = Timestamp::constant(1_700_000_000, 5);
pub const LIVE: Context = Context { ours: true, epoch: NOW, offline: false };

pub type Annotations = BTreeMap<String, String>;

/// The profiles under a config, which is empty for none, with more profiles' files.
pub fn load(config: &str, files: &[&str]) -> Result<(Vec<Profile>, Config), String> {
    let source = |name: &str, text: &str| Source { name: name.to_owned(), text: text.to_owned() };
    let config = match config {
        "" => Config::default(),
        text => Config::parse(&source("config.yaml", text)).map_err(|error| error.to_string())?,
    };
    let files: Vec<_> = files.iter().map(|text| source("own.yaml", text)).collect();
    Ok((profile::load(&files, &config).map_err(|error| error.to_string())?, config))
}

pub fn translator(config: &str) -> Translator {
    let (profiles, config) = load(config, &[]).unwrap();
    Translator::new(profiles, &config).unwrap()
}

pub fn node(name: &str, annotations: Value, mut offers: Value) -> Value {
    offers["pods"] = json!(110);
    json!({
        "metadata": {"name": name, "annotations": annotations},
        "status": {"capacity": offers, "allocatable": offers},
    })
}

/// A register annotation with cards `c0`, `c1` and so on, each the usual one with these changes.
pub fn cards(changes: impl IntoIterator<Item = Value>) -> String {
    let card = |(index, changes): (usize, Value)| {
        let mut card = json!({
            "id": format!("c{index}"), "index": index, "count": 10, "devmem": 16000, "devcore": 100,
            "type": "Model", "health": true,
        });
        card.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        card
    };
    changes.into_iter().enumerate().map(card).collect::<Value>().to_string()
}

pub fn alike(count: usize, changes: Value) -> String {
    cards(vec![changes; count])
}

pub fn nvidia_node(register: String) -> Value {
    node("n", json!({"hami.io/node-nvidia-register": register}), json!({"nvidia.com/gpu": 100}))
}

/// A pod with a container for each of these limits, or with one if they are no list.
pub fn pod(limits: Value) -> Value {
    let all = limits.as_array().cloned().unwrap_or_else(|| vec![limits]);
    let container = |(at, limits): (usize, Value)| {
        let name = if at == 0 { "main".to_owned() } else { format!("main-{at}") };
        json!({"name": name, "resources": {"limits": limits}})
    };
    let containers: Value = all.into_iter().enumerate().map(container).collect();
    json!({"metadata": {"namespace": "team", "name": "p", "uid": "p"}, "spec": {"containers": containers}})
}

pub fn annotated(mut pod: Value, annotations: Value) -> Value {
    for (key, value) in annotations.as_object().unwrap() {
        pod["metadata"]["annotations"][key] = value.clone();
    }
    pod
}

pub fn slim(pod: &Value) -> Pod {
    serde_json::from_value(pod.clone()).unwrap()
}

/// The pod as the webhook would leave it, with each container's environment as a map.
pub fn admit(translator: &Translator, mut pod: Value) -> Result<Value, String> {
    fn at(pod: &mut Value, position: usize) -> &mut Value {
        let inits = pod["spec"]["initContainers"].as_array().map_or(0, Vec::len);
        match position.checked_sub(inits) {
            Some(main) => &mut pod["spec"]["containers"][main],
            None => &mut pod["spec"]["initContainers"][position],
        }
    }
    for edit in review(translator.profiles(), &slim(&pod))?.edits {
        match edit {
            Edit::Limit { container, resource, value } => {
                at(&mut pod, container)["resources"]["limits"][resource] = json!(value);
            }
            Edit::Request { container, resource, value } => {
                at(&mut pod, container)["resources"]["requests"][resource] = json!(value);
            }
            Edit::Env { container, name, value }
            | Edit::EnvIfMissing { container, name, value } => {
                at(&mut pod, container)["env"][name] = json!(value);
            }
            Edit::Remove { .. } => unreachable!("HAMi's cases ask for no peer's resources"),
            Edit::Annotation { key, value } => pod["metadata"]["annotations"][key] = json!(value),
            Edit::RuntimeClass(name) => pod["spec"]["runtimeClassName"] = json!(name),
        }
    }
    Ok(pod)
}

pub struct Harness {
    pub translator: Translator,
    scheduler: Scheduler,
    /// Nodes, quotas and bound pods.
    objects: Vec<Object>,
    pods: usize,
}

impl Harness {
    pub fn new(nodes: impl IntoIterator<Item = Value>) -> Self {
        Self::configured("", nodes)
    }

    pub fn configured(config: &str, nodes: impl IntoIterator<Item = Value>) -> Self {
        let translator = translator(config);
        let scheduler = Scheduler::new(translator.catalog(), translator.settings());
        let mut harness = Self { translator, scheduler, objects: Vec::new(), pods: 0 };
        nodes.into_iter().for_each(|node| harness.add(ObjectKind::Node, node));
        harness
    }

    pub fn add(&mut self, kind: ObjectKind, object: Value) {
        let object = Object::read(kind, object).unwrap();
        self.scheduler.handle(self.translator.event(&object));
        self.objects.push(object);
    }

    pub fn limit(&mut self, hard: Value) {
        let quota =
            json!({"metadata": {"namespace": "team", "name": "cap"}, "spec": {"hard": hard}});
        self.add(ObjectKind::ResourceQuota, quota);
    }

    /// Adds a pod that somebody else has bound.
    pub fn running(&mut self, node: &str, mut pod: Value) {
        self.name(&mut pod);
        pod["spec"]["nodeName"] = json!(node);
        self.add(ObjectKind::Pod, pod);
    }

    /// Ends the pod that was the `number`th to come, counted from one.
    pub fn end(&mut self, number: usize) {
        let uid = format!("p{number}");
        self.objects.retain(|object| *object.meta().uid != *uid);
        self.scheduler.handle(Event::PodGone(uid.into()));
    }

    /// What the pod's Binding carries, or why it is refused or waits. One that waits is withdrawn.
    #[track_caller]
    pub fn submit(&mut self, mut written: Value) -> Result<Annotations, String> {
        self.name(&mut written);
        let pod = admit(&self.translator, written.clone())?;
        assert_eq!(admit(&self.translator, pod.clone()), Ok(pod.clone()), "a second admission");
        assert_eq!(
            self.translator.pod(&slim(&written), Context { offline: true, ..LIVE }),
            self.translator.pod(&slim(&pod), LIVE),
            "the request before and after admission"
        );
        self.schedule(pod)
    }

    /// The same while the webhook is down.
    pub fn submit_unreviewed(&mut self, mut pod: Value) -> Result<Annotations, String> {
        self.name(&mut pod);
        self.schedule(pod)
    }

    /// The one lasting record of a pod that must be placed.
    #[track_caller]
    pub fn record(&mut self, pod: Value) -> String {
        let annotations = self.submit(pod).unwrap();
        let keys = self.translator.profiles().iter().map(|profile| &profile.record.allocated);
        let records: Vec<_> = keys.filter_map(|key| annotations.get(key)).collect();
        assert_eq!(records.len(), 1, "{annotations:?}");
        records[0].clone()
    }

    /// What ends the ids of the cards of a pod that must be placed, as in `0 1; 3`.
    #[track_caller]
    pub fn indexes(&mut self, pod: Value) -> String {
        let record = self.record(pod);
        let slots = stowage_api::protocol::record::decode(record.trim_end_matches(';')).unwrap();
        let slots = slots.iter().map(|slot| {
            let ends = slot.iter().map(|entry| entry.id.rsplit(['-', 'c']).next().unwrap());
            ends.collect::<Vec<_>>().join(" ")
        });
        slots.collect::<Vec<_>>().join("; ")
    }

    #[track_caller]
    pub fn node_of(&mut self, pod: Value) -> String {
        self.submit(pod).unwrap()["hami.io/vgpu-node"].clone()
    }

    #[track_caller]
    pub fn assert_rejects(&mut self, pod: Value, because: &str) {
        let message = self.submit(pod).unwrap_err();
        assert!(message.contains(because), "{message}");
    }

    /// What is taken of each card of the first node.
    pub fn used(&self) -> Vec<CardUse> {
        self.scheduler.node_reports()[0].cards.concat()
    }

    fn name(&mut self, pod: &mut Value) {
        self.pods += 1;
        for field in ["name", "uid"] {
            pod["metadata"][field] = json!(format!("p{}", self.pods));
        }
    }

    #[track_caller]
    fn schedule(&mut self, pod: Value) -> Result<Annotations, String> {
        self.scheduler.handle(self.translator.pod(&slim(&pod), LIVE));
        let mut actions = self.scheduler.step(Duration::ZERO, 100);
        while self.scheduler.is_busy() {
            actions.extend(self.scheduler.step(Duration::ZERO, 100));
        }
        let placement = match &actions[..] {
            [Action::Bind { placement, .. }] => placement,
            [Action::Wait { reason, .. }] => {
                self.end(self.pods);
                return Err(self.translator.describe(reason, "default"));
            }
            _ => panic!("{actions:?}"),
        };
        let annotations = self.translator.record(&slim(&pod), placement, NOW);
        let mut bound = annotated(pod, json!(annotations));
        bound["spec"]["nodeName"] = json!(placement.node.name);
        let decided = self.scheduler.node_reports();
        self.add(ObjectKind::Pod, bound);

        // After a restart pods may well be listed before their nodes.
        let mut restarted = Scheduler::new(self.translator.catalog(), self.translator.settings());
        self.objects
            .iter()
            .rev()
            .for_each(|object| restarted.handle(self.translator.event(object)));
        let mut rebuilt = restarted.node_reports();
        rebuilt
            .sort_by_key(|report| decided.iter().position(|own| own.node.name == report.node.name));
        assert_eq!(rebuilt, decided, "the ledger after a restart");
        Ok(annotations)
    }
}
