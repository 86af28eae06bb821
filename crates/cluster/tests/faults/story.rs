//! The course of one run: a storm, a calm in which single jobs arrive, and the clearing up.

use std::time::Duration;

use rand::RngExt;
use stowage_api::objects::ObjectKind;
use stowage_cluster::Handover;
use stowage_cluster::protocol::ObjectRef;
use stowage_core::model::ObjectKey;

use crate::hardware::{Machine, Plugin};
use crate::world::{SimEvent, World};

const STORM: Duration = Duration::from_secs(20);
/// Longer than any backoff, any flight of a request, and the life of a lock that names no pod.
const STILLNESS: Duration = Duration::from_secs(65);
/// A cluster that is still being written to after this long, or this many writes, never settles.
const LONGEST_SETTLING: Duration = Duration::from_secs(1500);
const MOST_WRITES: usize = 3000;
const JOBS_IN_THE_CALM: usize = 2;

impl World {
    pub fn play(&mut self) {
        self.build_cluster();
        self.storm = self.pick(&[0.0, 0.03, 0.1, 0.2, 0.35]);
        for _ in 0..self.rng.random_range(8..24) {
            // Trouble comes in clusters, so that one fault meets the aftermath of another.
            let second = Duration::from_secs(self.pick(&[0, 1, 2, 7, 8, 15]));
            let delay = second + self.up_to_millis(400);
            self.after(delay, SimEvent::Disturb);
        }
        self.run_until(STORM);
        self.storm = 0.0;
        self.trace(|| "the storm is over".to_owned());
        self.settle();
        self.audit_rest();

        for _ in 0..JOBS_IN_THE_CALM {
            if self.violation.is_some() {
                return;
            }
            let (before, first) = (self.snapshot(), self.workload.templates.len());
            self.workload.victims.clear();
            self.add_job();
            self.settle();
            self.audit_rest();
            self.audit_arrival(&before, first);
        }
        self.clear_up();
    }

    fn build_cluster(&mut self) {
        use Plugin::{Anonymous, Counts, ReadsLock, Scans};
        for index in 0..self.rng.random_range(1..=3) {
            let machine = Machine {
                name: format!("node{index}"),
                plugin: match self.rules.uses_claims {
                    true => Plugin::Absent,
                    false => self.pick(&[ReadsLock, ReadsLock, Scans, Counts, Anonymous]),
                },
                cpus: self.pick(&[4, 8]),
                cards: vec![true; self.pick(&[1, 2, 2, 3])],
                admission: None,
                is_due: false,
                may_lack_lock: false,
            };
            let Machine { name, plugin, cpus, cards, .. } = &machine;
            self.trace(|| format!("{name}: {plugin:?}, {cpus} CPUs, {} cards", cards.len()));
            machine.join(&mut self.server);
            self.machines.push(machine);
        }
        if self.chance(0.5) {
            self.add_quotas();
        }
        self.add_job();
        self.run_until(Duration::ZERO);
        for _ in 0..self.rng.random_range(1..=2) {
            self.start_replica();
        }
        self.soon(SimEvent::Lead(Handover::Clean));
    }

    pub fn disturb(&mut self) {
        let pods: Vec<ObjectRef> =
            self.server.pods().map(|pod| ObjectRef::of(&pod.metadata)).collect();
        let pod = (!pods.is_empty()).then(|| self.pick(&pods));
        let index = self.rng.random_range(0..self.machines.len());
        let node = self.machines[index].name.clone();
        let luck = self.rng.random_range(0..1000);
        match (self.rng.random_range(0..20), pod) {
            (0 | 1, Some(pod)) => drop(self.server.delete_pod(&pod)),
            (2, Some(pod)) => self.server.remove(ObjectKind::Pod, &pod.key),
            (3, Some(pod)) => drop(self.server.edit_pod(&pod, |pod| {
                if *pod.status.phase == *"Running" {
                    pod.status.phase = ["Succeeded", "Failed"][luck % 2].into();
                }
            })),
            (4, Some(pod)) => drop(self.server.edit_pod(&pod, |pod| {
                pod.metadata.annotations.insert("note", luck.to_string());
            })),
            (5, _) => self.server.edit_node(&node, |node| node.spec.unschedulable ^= luck % 2 == 0),
            (6, _) => {
                let machine = &mut self.machines[index];
                let card = luck % machine.cards.len();
                machine.cards[card] ^= machine.vendor().is_some();
                self.server.edit_node(&node, |node| machine.register(node));
            }
            (7, _) => {
                self.machines[index].may_lack_lock = true;
                self.server.remove(ObjectKind::Node, &ObjectKey::new("", node));
                let most = self.pick(&[20, 3000]);
                let delay = self.up_to_millis(most);
                self.after(delay, SimEvent::Rejoin(index));
            }
            (8, _) => self.crash(),
            (9, _) => self.terminate(),
            _ => self.add_job(),
        }
    }

    pub fn rejoin(&mut self, index: usize) {
        if self.server.node(&self.machines[index].name).is_none() {
            self.machines[index].join(&mut self.server);
        }
    }

    /// Runs until nothing has been written for a good while.
    fn settle(&mut self) {
        let (start, writes) = (self.now, self.server.log.len());
        self.last_write = self.now;
        while self.violation.is_none() && self.now < self.last_write + STILLNESS {
            self.run_until(self.now + Duration::from_secs(5));
            if self.now > start + LONGEST_SETTLING || self.server.log.len() > writes + MOST_WRITES {
                let evictions = self.workload.victims.len();
                self.violate(format!("the cluster never settles ({evictions} evictions)"));
            }
        }
    }

    fn clear_up(&mut self) {
        self.workload.templates.iter_mut().for_each(|template| template.is_replaced = false);
        for pod in self.server.pods().map(|pod| ObjectRef::of(&pod.metadata)).collect::<Vec<_>>() {
            self.server.delete_pod(&pod);
        }
        self.settle();
        self.audit_rest();

        for kind in ObjectKind::ALL {
            for key in self.server.all(kind).map(|it| it.meta().key()).collect::<Vec<_>>() {
                self.server.remove(kind, &key);
            }
        }
        self.settle();
        let left: usize = self.replicas.iter().map(|replica| replica.driver.footprint()).sum();
        if left > 0 {
            self.violate(format!("{left} entries have leaked"));
        }
    }
}
