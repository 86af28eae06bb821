//! The cluster and the pods that the benchmarks use.

use std::time::{Duration, Instant};

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use stowage_core::device::*;
use stowage_core::model::*;
use stowage_core::{Action, Event, Scheduler, Settings};
use stowage_sim::replay::TracePod;

pub const CARDS_PER_NODE: usize = 8;
const CARD_MEMORY: u32 = 80_000;
const GIB: Amount = 1 << 30;
/// Attempts in one step, as in the live scheduler.
const BUDGET: usize = 64;

/// What a case runs with.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub catalog: &'a Catalog,
    pub policy: (NodePolicy, CardKey),
    /// The pods to draw from; if there are none, a made-up mix.
    pub jobs: &'a [TracePod],
}

pub struct Fleet<'a> {
    setup: Setup<'a>,
    pub scheduler: Scheduler,
    pub chance: ChaCha8Rng,
    pub now: Moment,
    /// The pods placed so far, oldest first.
    pub placed: Vec<Name>,
    pub evicted: Vec<Name>,
    /// The longest single step so far.
    pub longest_step: Duration,
    made: u64,
}

impl<'a> Fleet<'a> {
    /// Idle nodes of eight cards, 128 CPUs and 1 TiB, in three zones. A rack has 20 nodes, a block
    /// ten racks, and a hall five blocks.
    pub fn new(setup: Setup<'a>, nodes: usize) -> Self {
        let mut scheduler = Scheduler::new(setup.catalog.clone(), Settings::default());
        for number in 0..nodes {
            let name: Name = format!("node-{number}").into();
            let card = |index: u32| Card {
                id: format!("GPU-{number}-{index}").into(),
                index,
                model: "NVIDIA A100-SXM4-80GB".into(),
                slots: 10,
                memory: CARD_MEMORY,
                cores: 100,
                numa: (index / 4) as i32,
                mode: "hami-core".into(),
                healthy: true,
                ..Card::default()
            };
            let cards = (0..CARDS_PER_NODE as u32).map(card).collect();
            let labels = [
                ("host", number),
                ("rack", number / 20),
                ("block", number / 200),
                ("hall", number / 1000),
                ("zone", number % 3),
            ];
            scheduler.handle(Event::Node(Node {
                name,
                labels: labels.map(|(key, value)| (key, value.to_string())).into_iter().collect(),
                allocatable: Resources::from_iter([
                    ("cpu", 128_000),
                    ("memory", 1024 * GIB),
                    ("pods", 110),
                ]),
                inventories: vec![Inventory { cards, ..Inventory::default() }],
                ..Node::default()
            }));
        }
        let (placed, evicted, now, longest_step) = Default::default();
        Self {
            setup,
            scheduler,
            chance: ChaCha8Rng::seed_from_u64(1),
            now,
            placed,
            evicted,
            longest_step,
            made: 0,
        }
    }

    /// A pod for `count` cards, or for `percent` of one.
    pub fn pod(&mut self, count: u32, percent: u32, cpus_per_card: Amount) -> Pod {
        self.made += 1;
        let uid: Name = format!("pod-{}", self.made).into();
        let whole = percent == 100;
        let memory =
            if whole { Memory::Percent(100) } else { Memory::Mib(CARD_MEMORY / 100 * percent) };
        let cpu = 10 * cpus_per_card * Amount::from(count * percent);
        let demand = Demand {
            asks: vec![Ask { count, memory, cores: percent, ..Ask::default() }],
            count,
            whole,
            policy: CardPolicy {
                keys: vec![self.setup.policy.1, CardKey::HighestNuma],
                ..CardPolicy::default()
            },
            ..Demand::default()
        };
        let requests =
            Resources::from_iter([("cpu", cpu), ("memory", cpu * GIB / 250), ("pods", 1)]);
        let devices = Vec::from_iter((count > 0).then_some(demand));
        let shape =
            Shape { requests, devices, node_policy: self.setup.policy.0, ..Shape::default() };
        Pod { key: ObjectKey::new("default", uid.clone()), uid, shape, ..Pod::default() }
    }

    /// Pods that together want `cards` cards.
    pub fn mix(&mut self, cards: usize) -> Vec<Pod> {
        let (mut pods, mut percents) = (Vec::new(), 0);
        while percents < cards * 100 {
            let pod = match self.setup.jobs.choose(&mut self.chance) {
                Some(job) => self.pod_like(job),
                None => self.made_up_pod(),
            };
            let asks = pod.shape.devices.iter().flat_map(|demand| &demand.asks);
            percents += asks.map(|ask| (ask.count * ask.cores) as usize).sum::<usize>();
            pods.push(pod);
        }
        pods
    }

    fn pod_like(&mut self, job: &TracePod) -> Pod {
        let mut pod = self.pod(job.cards, job.milli / 10, 0);
        pod.shape.requests.cpu = job.cpu.into();
        pod.shape.requests.memory = Amount::from(job.memory) << 20;
        pod
    }

    /// One of 60 shapes, slices and whole cards.
    fn made_up_pod(&mut self) -> Pod {
        let (count, percent) = match self.chance.random_range(0..100) {
            0..60 => (1, *[10, 15, 20, 25, 30, 40, 50, 75].choose(&mut self.chance).unwrap_or(&10)),
            60..92 => (1, 100),
            92..96 => (2, 100),
            96..99 => (4, 100),
            _ => (8, 100),
        };
        let cpus = 4 + 2 * self.chance.random_range(0..5);
        self.pod(count, percent, cpus)
    }

    /// Hands over the pods one at a time, each decided before the next arrives.
    pub fn arrive(&mut self, pods: Vec<Pod>) -> Duration {
        let started = Instant::now();
        for pod in pods {
            self.scheduler.handle(Event::Pod(Box::new(pod)));
            self.settle();
        }
        started.elapsed()
    }

    /// Hands over the pods at once.
    pub fn burst(&mut self, pods: Vec<Pod>) -> Duration {
        let started = Instant::now();
        pods.into_iter().for_each(|pod| self.scheduler.handle(Event::Pod(Box::new(pod))));
        self.settle();
        started.elapsed()
    }

    pub fn settle(&mut self) {
        while self.scheduler.is_busy() {
            self.step();
        }
    }

    pub fn step(&mut self) {
        let started = Instant::now();
        for action in self.scheduler.step(self.now, BUDGET) {
            match action {
                Action::Bind { uid, .. } => self.placed.push(uid),
                Action::Evict(eviction) => self.evicted.push(eviction.uid),
                Action::Wait { .. }
                | Action::Nominate { .. }
                | Action::Reserve { .. }
                | Action::ReportReservation(..)
                | Action::ReportCard { .. } => {}
            }
        }
        self.longest_step = self.longest_step.max(started.elapsed());
    }
}
