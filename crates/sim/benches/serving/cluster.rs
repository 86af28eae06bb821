//! Nodes and pods around the real core: pods start, stop and are evicted, and cards fail.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use stowage_api::objects::{Node, Pod};
use stowage_api::{Context, Translator};
use stowage_core::model::Name;
use stowage_core::{Action, Event, Scheduler};

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

pub const NODES: usize = 200;
pub const CARDS: usize = 8;
/// Seconds from a pod's bind until it serves, and from its deletion until it is gone.
const TIME_TO_START: u64 = 120;
const TIME_TO_STOP: u64 = 30;
const CONTEXT: Context = Context { ours: true, epoch: Timestamp::UNIX_EPOCH, offline: true };

pub struct LivePod {
    object: Pod,
    /// Its node and cards, and when it was bound.
    pub place: Option<(usize, Vec<Name>, u64)>,
    pub deleted_at: Option<u64>,
    pub deletion_cost: i32,
}

pub struct Cluster<'a> {
    translator: &'a Translator,
    scheduler: Scheduler,
    /// By uid, which is a number that rises.
    pub pods: BTreeMap<u64, LivePod>,
    /// The one card of a node that has failed.
    failed: BTreeMap<usize, Name>,
    created: u64,
    pub now: u64,
}

impl<'a> Cluster<'a> {
    pub fn new(translator: &'a Translator) -> Outcome<Self> {
        let mut scheduler = Scheduler::new(translator.catalog(), translator.settings());
        scheduler.pause_reasons(true);
        let (pods, failed) = Default::default();
        let mut cluster = Self { translator, scheduler, pods, failed, created: 0, now: 0 };
        (0..NODES).try_for_each(|node| cluster.set_failed_card(node, None))?;
        Ok(cluster)
    }

    pub fn set_failed_card(&mut self, node: usize, card: Option<usize>) -> Outcome {
        let entry = |at| format!("g{at},10,80000,100,NVIDIA H100,0,{}:", card != Some(at));
        let mut annotations =
            json!({"hami.io/node-nvidia-register": String::from_iter((0..CARDS).map(entry))});
        self.failed.remove(&node);
        if let Some(card) = card.map(|at| format!("g{at}")) {
            annotations["stowage.dev/card-faults"] =
                json!({&card: "Xid 79: it has fallen off the bus"}).to_string().into();
            self.failed.insert(node, card.into());
        }
        let object: Node = serde_json::from_value(json!({
            "metadata": {"name": node.to_string(), "annotations": annotations},
            "status": {"allocatable": {"cpu": "96", "memory": "1000Gi", "pods": "110"}},
        }))?;
        self.scheduler.handle(Event::Node(self.translator.node(&object).0));
        Ok(())
    }

    pub fn create(&mut self, mut pod: Value) -> Outcome<u64> {
        self.created += 1;
        for key in ["name", "uid"] {
            pod["metadata"][key] = self.created.to_string().into();
        }
        let object: Pod = serde_json::from_value(pod)?;
        self.scheduler.handle(self.translator.pod(&object, CONTEXT));
        self.pods.insert(
            self.created,
            LivePod { object, place: None, deleted_at: None, deletion_cost: 0 },
        );
        Ok(self.created)
    }

    pub fn delete(&mut self, uid: u64) -> Outcome {
        let Some(pod) = self.pods.get_mut(&uid).filter(|pod| pod.deleted_at.is_none()) else {
            return Ok(());
        };
        pod.deleted_at = Some(self.now);
        pod.object.metadata.deletion_timestamp =
            Some(Timestamp::from_second((self.now + TIME_TO_STOP).try_into()?)?);
        self.scheduler.handle(self.translator.pod(&pod.object, CONTEXT));
        Ok(())
    }

    /// Whether the pod exists, and has not been deleted or evicted.
    pub fn is_alive(&self, uid: u64) -> bool {
        self.pods.get(&uid).is_some_and(|pod| pod.deleted_at.is_none())
    }

    pub fn node_of(&self, uid: u64) -> Option<usize> {
        Some(self.pods.get(&uid)?.place.as_ref()?.0)
    }

    pub fn is_ready(&self, uid: u64) -> bool {
        self.pods.get(&uid).and_then(|pod| pod.place.as_ref()).is_some_and(
            |(node, cards, since)| {
                since + TIME_TO_START <= self.now
                    && self.failed.get(node).is_none_or(|card| !cards.contains(card))
            },
        )
    }

    pub fn advance_to(&mut self, now: u64) {
        self.now = now;
        self.scheduler.advance_to(Duration::from_secs(now));
        for (uid, _) in self
            .pods
            .extract_if(.., |_, pod| pod.deleted_at.is_some_and(|at| at + TIME_TO_STOP <= now))
        {
            self.scheduler.handle(Event::PodGone(uid.to_string().into()));
        }
    }

    pub fn schedule(&mut self) -> Outcome {
        loop {
            for action in self.scheduler.step(Duration::from_secs(self.now), 64) {
                match action {
                    Action::Bind { uid, placement } => {
                        let Some(pod) = self.pods.get_mut(&uid.parse()?) else { continue };
                        for (key, value) in
                            self.translator.record(&pod.object, &placement, Timestamp::UNIX_EPOCH)
                        {
                            pod.object.metadata.annotations.insert(&key, &*value);
                        }
                        pod.object.spec.node_name = (*placement.node.name).into();
                        let cards =
                            placement.grants.iter().map(|grant| grant.card.clone()).collect();
                        pod.place = Some((placement.node.name.parse()?, cards, self.now));
                        self.scheduler.handle(self.translator.pod(&pod.object, CONTEXT));
                    }
                    Action::Evict(eviction) => self.delete(eviction.uid.parse()?)?,
                    _ => {}
                }
            }
            if !self.scheduler.is_busy() {
                return self.write_deletion_costs();
            }
        }
    }

    fn write_deletion_costs(&mut self) -> Outcome {
        for (uid, cost) in self.scheduler.deletion_costs().0 {
            self.pods.entry(uid.parse()?).and_modify(|pod| pod.deletion_cost = cost);
        }
        Ok(())
    }
}
