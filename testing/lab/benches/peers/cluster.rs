//! A fresh control plane that is set up for one contender.

use std::any::Any;
use std::collections::HashMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;
use stowage_lab::*;

use crate::contenders::Contender;
use crate::workload::{Job, Machine, Needs, Queue};

const POLL: Duration = Duration::from_millis(20);
/// A probe that is not bound within this time may have been tried too early, and is made again.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

pub struct Cluster<'a> {
    pub contender: &'a dyn Contender,
    pub binds: BindLog,
    needs: Needs,
    cards: HashMap<String, u64>,
    /// The hundredths of a card that each pod asks for.
    asked: HashMap<String, u64>,
    _node_programs: Option<Box<dyn Any>>,
    pub plane: ControlPlane,
}

impl<'a> Cluster<'a> {
    /// `None` if the contender cannot do what is needed.
    pub fn start(
        contender: &'a dyn Contender,
        needs: Needs,
        machines: &[Machine],
        queues: &[Queue],
    ) -> Option<Self> {
        let plane = contender.supports(needs).then(ControlPlane::start)?;
        let api = plane.api();
        if let Some(folder) = contender.definitions() {
            let folder = folder.to_str().unwrap();
            plane.kubectl(&["create", "--validate=false", "-f", folder]);
            plane.kubectl(&["wait", "--for=condition=established", "crd", "--all"]);
        }
        contender.add_nodes(api, machines, needs);
        contender.add_queues(api, queues, needs);
        Some(Self {
            contender,
            binds: BindLog::start(api),
            needs,
            cards: machines.iter().map(|own| (own.name.clone(), own.cards)).collect(),
            asked: HashMap::new(),
            _node_programs: contender.node_programs(api, needs),
            plane,
        })
    }

    pub fn replica(&self) -> Replica {
        self.contender.start(&self.plane, self.needs)
    }

    /// Starts a replica, and returns once it has bound a pod like `probe`.
    pub fn working_replica(&mut self, probe: &Job) -> Replica {
        let (replica, started) = (self.replica(), Instant::now());
        for number in 0.. {
            let job = Job { name: format!("probe-{number}"), members: 1, ..probe.clone() };
            self.submit(std::slice::from_ref(&job));
            let is_bound = !self.await_binds(&job.name, 1, PROBE_PATIENCE).is_empty();
            // A pod that is deleted before its plugin has served it could leave its node locked.
            sleep(if is_bound { PROBE_PATIENCE / 4 } else { Duration::ZERO });
            job.pod_names().for_each(|name| self.plane.api().delete(&pod_path(&name)));
            if is_bound {
                break;
            }
            assert!(started.elapsed() < PATIENCE, "{} binds nothing", self.contender.name());
        }
        replica
    }

    /// Creates the objects that the jobs' pods refer to, and returns the pods.
    pub fn prepare(&mut self, jobs: &[Job]) -> Vec<Value> {
        self.plane.api().create_all(jobs.iter().filter_map(|job| self.contender.group(job)));
        for job in jobs {
            self.asked.extend(job.pod_names().map(|name| (name, job.cards * job.percent)));
        }
        jobs.iter().flat_map(|job| self.contender.pods(job, self.needs)).map(Value::from).collect()
    }

    pub fn submit(&mut self, jobs: &[Job]) {
        let pods = self.prepare(jobs);
        self.plane.api().create_all(pods);
    }

    /// The binds of pods whose names begin with `prefix`, once there are `count` or `limit` has passed.
    pub fn await_binds(
        &self,
        prefix: &str,
        count: usize,
        limit: Duration,
    ) -> Vec<(String, Instant)> {
        let started = Instant::now();
        loop {
            let binds = self.binds.of_pods(prefix);
            if binds.len() >= count || started.elapsed() >= limit {
                return binds;
            }
            sleep(POLL);
        }
    }

    /// Notes how many nodes have been given more than they have. Returns the percent of all cards
    /// that bound pods ask for, without that excess.
    pub fn audit(&self, figures: &mut Figures) -> f64 {
        let mut held: HashMap<String, u64> = HashMap::new();
        for pod in self.plane.api().list("/api/v1/namespaces/default/pods") {
            if let Some(node) = pod.node().filter(|_| !pod.is_over() && !pod.is_being_deleted()) {
                *held.entry(node.to_owned()).or_default() += self.asked[pod.name()];
            }
        }
        let overfilled =
            held.iter().filter(|(node, held)| **held > 100 * self.cards[*node]).count();
        figures.add("nodes overfilled", self.contender.name(), overfilled as f64);
        let within = held.iter().map(|(node, held)| (*held).min(100 * self.cards[node]));
        within.sum::<u64>() as f64 / self.cards.values().sum::<u64>() as f64
    }
}
