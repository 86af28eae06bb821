//! One driver wired straight to the model server, for tests that follow a script.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use stowage_api::objects::{Object, ObjectKind, Pod};
use stowage_cluster::protocol::{Call, Now, Outcome, ResourceVersion, WatchEvent};
use stowage_cluster::{Driver, Handover};
use stowage_core::model::ObjectKey;

use crate::replica::new_driver;
use crate::server::Server;

pub const LOCK: &str = "hami.io/mutex.lock";

pub struct Bench {
    pub server: Server,
    pub driver: Driver,
    pub now: Duration,
    /// Every call so far, and when it was made.
    pub calls: Vec<(Duration, Call)>,
    /// Answers calls in the server's stead.
    pub intercept: fn(&Call) -> Option<Outcome>,
    /// The calls that are never answered.
    pub hangs: fn(&Call) -> bool,
    epoch: Timestamp,
    delivered: usize,
}

/// A node `n1` with one card of 8,000 MiB.
pub fn node() -> Value {
    json!({
        "metadata": {
            "name": "n1",
            "annotations": {"hami.io/node-nvidia-register": "card0,10,8000,100,NVIDIA-A,0,true:"},
        },
        "status": {"allocatable": {"cpu": "100", "pods": "110", "nvidia.com/gpu": "10"}},
    })
}

/// A pod of ours in the namespace `ml`.
pub fn pod(name: &str, limits: Value) -> Value {
    json!({
        "metadata": {"namespace": "ml", "name": name},
        "spec": {
            "schedulerName": "stowage",
            "containers": [{"name": "main", "resources": {"limits": limits, "requests": limits}}],
        },
        "status": {"phase": "Pending"},
    })
}

pub fn slice(name: &str, mib: u32) -> Value {
    pod(name, json!({"nvidia.com/gpu": 1, "nvidia.com/gpumem": mib}))
}

impl Bench {
    pub fn new(epoch: &str) -> Self {
        let epoch = epoch.parse().unwrap();
        let mut server = Server::default();
        server.wall = epoch;
        let driver = new_driver("one", epoch);
        let (now, calls, intercept) = (Duration::ZERO, Vec::new(), |_: &Call| None);
        Self { server, driver, now, calls, intercept, hangs: |_| false, epoch, delivered: 0 }
    }

    /// A leader that has read a cluster of one [`node`].
    pub fn leading() -> Self {
        let mut bench = Self::new("2026-01-01T00:00:00Z");
        bench.add(ObjectKind::Node, node());
        bench.start(Handover::Clean);
        bench
    }

    pub fn add(&mut self, kind: ObjectKind, object: Value) {
        self.server.create(kind, Object::read(kind, object).unwrap());
    }

    pub fn observe(&mut self, kind: ObjectKind, change: WatchEvent) {
        self.driver.observe(kind, change, Now { moment: self.now, wall: self.server.wall });
    }

    pub fn start(&mut self, handover: Handover) {
        self.list();
        self.driver.lead(handover);
        self.run(0);
    }

    /// Replaces the driver with one that knows only what the server has stored.
    pub fn change_leader(&mut self) {
        self.driver = new_driver("two", self.epoch);
        self.start(Handover::Clean);
    }

    /// Gives the driver a list of every kind.
    pub fn list(&mut self) {
        for kind in ObjectKind::ALL {
            let items: Vec<_> = self.server.all(kind).cloned().map(WatchEvent::Present).collect();
            let end = WatchEvent::ListEnds(ResourceVersion(self.server.revision));
            for change in [WatchEvent::ListBegins].into_iter().chain(items).chain([end]) {
                self.observe(kind, change);
            }
        }
        self.skip_events();
    }

    /// Keeps the writes so far from the driver's watches.
    pub fn skip_events(&mut self) {
        self.delivered = self.server.log.len();
    }

    /// Lets so many seconds pass. Requests and watches take no time.
    pub fn run(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        loop {
            if !self.turn() {
                let wake = self.driver.next_wake().filter(|wake| *wake <= end);
                if wake.is_none() && self.now == end {
                    return;
                }
                self.now = wake.unwrap_or(end).max(self.now);
                self.server.wall = self.epoch + self.now;
            }
        }
    }

    /// Brings the driver up to date and answers one round of requests. Tells whether it had any.
    pub fn turn(&mut self) -> bool {
        while let Some((kind, change)) = self.server.log.get(self.delivered).cloned() {
            self.delivered += 1;
            self.observe(kind, change);
        }
        let (now, before) = (Now { moment: self.now, wall: self.server.wall }, self.calls.len());
        for request in self.driver.poll(now).into_iter().filter(|it| !(self.hangs)(&it.call)) {
            let outcome = (self.intercept)(&request.call);
            let outcome = outcome.unwrap_or_else(|| self.server.apply(&request.call));
            self.calls.push((self.now, request.call.clone()));
            self.driver.reply(request, outcome, now);
        }
        self.calls.len() > before
    }

    pub fn pod(&self, name: &str) -> &Pod {
        self.server.pod(&ObjectKey::new("ml", name)).unwrap()
    }

    pub fn is_bound(&self, name: &str) -> bool {
        !self.pod(name).spec.node_name.is_empty()
    }

    /// The reason and the message of a pod's `PodScheduled` condition.
    pub fn condition(&self, name: &str) -> (&str, &str) {
        let condition = self.pod(name).condition("PodScheduled");
        condition.map(|it| (&*it.reason, &*it.message)).unwrap_or_default()
    }

    pub fn node_annotation(&self, key: &str) -> Option<&str> {
        self.server.node("n1").unwrap().metadata.annotations.get(key)
    }

    /// The reason of each event so far.
    pub fn events(&self) -> Vec<&str> {
        let reason = |(_, call): &(_, Call)| match call {
            Call::CreateEvent(event) => Some(event.reason),
            _ => None,
        };
        self.calls.iter().filter_map(reason).collect()
    }
}
