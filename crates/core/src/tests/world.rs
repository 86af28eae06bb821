//! A small random cluster around a scheduler, which checks every bind by its own sums.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::cpus;
use crate::device::*;
use crate::model::*;
use crate::quota::{ElasticQuota, Measure, OpenTo, QuotaAmount, QuotaResource};
use crate::{Action, Event, Scheduler, Settings};

const COUNT: &str = "example.com/card";

pub struct World {
    pub seed: u64,
    pub chance: ChaCha8Rng,
    pub scheduler: Scheduler,
    pub waiting: BTreeMap<Name, Pod>,
    pub running: BTreeMap<Name, (Pod, Placement)>,
    /// Evicted, and not gone yet.
    leaving: Vec<Name>,
    /// With priorities, gangs and quotas.
    batch: bool,
    pods_made: u32,
    now: Moment,
}

impl World {
    pub fn new(seed: u64, batch: bool) -> Self {
        let settings = Settings { reserve_after: Duration::from_secs(100), ..Settings::default() };
        let mut world = Self {
            seed,
            chance: ChaCha8Rng::seed_from_u64(seed),
            scheduler: Scheduler::new(Catalog([Kind::new(COUNT)].into()), settings),
            waiting: BTreeMap::new(),
            running: BTreeMap::new(),
            leaving: Vec::new(),
            batch,
            pods_made: 0,
            now: Moment::ZERO,
        };
        for _ in 0..world.chance.random_range(2..30) {
            world.change_node();
        }
        for name in ["a", "b"].into_iter().filter(|_| batch) {
            let resource =
                QuotaResource::Device { kind: KindId(0), measure: Measure::Memory, model: None };
            let figure = |amount| {
                vec![QuotaAmount {
                    name: "memory".into(),
                    resource: resource.clone(),
                    amount,
                    resembles: None,
                }]
            };
            let (min, max) = (figure(30_000), figure(200_000));
            let quota = ElasticQuota {
                name: name.into(),
                min,
                max,
                open_to: OpenTo::All,
                ..ElasticQuota::default()
            };
            world.scheduler.handle(Event::Quota(name.into(), Some(Box::new(quota))));
        }
        world
    }

    fn pick<T, const N: usize>(&mut self, options: [T; N]) -> T {
        options.into_iter().choose(&mut self.chance).unwrap()
    }

    fn sometimes<T: Default>(&mut self, one_in: u32, value: T) -> T {
        if self.chance.random_ratio(1, one_in) { value } else { T::default() }
    }

    pub fn change(&mut self) {
        match self.chance.random_range(0..10) {
            0 => self.change_node(),
            1 => {
                let name = format!("node-{}", self.chance.random_range(0..40));
                self.scheduler.handle(Event::NodeGone(name.into()));
            }
            2 | 3 => {
                let pods = self.running.keys().chain(self.waiting.keys()).cloned();
                for uid in pods.sample(&mut self.chance, 3) {
                    self.end(&uid);
                }
            }
            _ => self.submit(),
        }
        if self.batch {
            self.now += Duration::from_secs(20);
            if self.chance.random_bool(0.5) {
                std::mem::take(&mut self.leaving).iter().for_each(|uid| self.end(uid));
            }
        }
    }

    fn change_node(&mut self) {
        let number = self.chance.random_range(0..40u32);
        let name: Name = format!("node-{number}").into();
        let (memory, model) = if number % 2 == 0 { (16_000, "small") } else { (24_000, "large") };
        let mut card = |index: u32| Card {
            id: format!("card-{}", index + number % 3).into(),
            model: model.into(),
            numa: (index / 2) as i32,
            healthy: self.chance.random_ratio(15, 16),
            slots: 4,
            cores: 100,
            index,
            memory,
            ..Card::default()
        };
        let cards: Vec<Card> = (0..number % 5).map(&mut card).collect();
        let only_counted = number % 7 == 0;
        let counted = Amount::from(if only_counted { 4 } else { 0 });
        let effect = self.pick([TaintEffect::NoSchedule, TaintEffect::PreferNoSchedule]);
        let node = Node {
            images: Vec::new(),
            features: Vec::new(),
            counted_cards: Vec::new(),
            labels: Labels::from_iter([
                ("host", name.clone()),
                ("zone", self.pick(["x", "y", "z"]).into()),
            ]),
            taints: self
                .sometimes(5, vec![Taint { key: "special".into(), value: "".into(), effect }]),
            unschedulable: self.sometimes(12, true),
            allocatable: Resources::from_iter([
                ("cpu", self.pick([8000, 16_000])),
                ("memory", 64),
                ("pods", 12),
                (COUNT, counted),
            ]),
            inventories: Vec::from_iter(
                (!only_counted).then(|| Inventory { cards, ..Inventory::default() }),
            ),
            cpu_rules: cpus::random_rules(&mut self.chance),
            name: name.clone(),
        };
        let layout = self.chance.random_ratio(3, 4).then(|| cpus::layout(number));
        let mut events = [Event::Node(node), Event::Layout(name, layout)];
        events.rotate_left(self.pick([0, 1]));
        events.into_iter().for_each(|event| self.scheduler.handle(event));
    }

    pub fn random_pod(&mut self) -> Pod {
        let app = Labels::from_iter([("app", self.pick(["web", "db", "job"]))]);
        let (selector, namespaces) = (Selector::all_of(&app), vec![Name::default()]);
        let apart = AffinityTerm {
            selector: selector.clone(),
            namespaces,
            namespace_selector: None,
            topology_key: "host".into(),
        };
        let even = Spread {
            selector,
            topology_key: "zone".into(),
            max_skew: 1,
            min_domains: 1,
            required: true,
            honours_affinity: true,
            honours_taints: false,
        };
        let port = Exclusive::Port { number: 80, protocol: "TCP".into(), address: None };
        let demand = self.random_demand();
        Pod {
            shape: Shape {
                requests: Resources::from_iter([
                    ("cpu", self.pick([1000, 1000, 2000, 4000])),
                    ("memory", self.pick([0, 4, 12])),
                    ("pods", 1),
                ]),
                cpus: cpus::random_demand(&mut self.chance),
                exclusives: self.sometimes(10, vec![port]),
                devices: Vec::from_iter(self.chance.random_ratio(4, 5).then_some(demand)),
                node_selector: self
                    .sometimes(8, Selector::all_of(&Labels::from_iter([("zone", "x")]))),
                tolerations: self.sometimes(4, vec![Toleration::default()]),
                node_policy: self.pick([
                    NodePolicy::Binpack,
                    NodePolicy::Spread,
                    NodePolicy::Fragmentation,
                ]),
                ..Shape::default()
            },
            inter_pod: InterPod {
                labels: app,
                anti_affinity: self.sometimes(10, vec![apart]),
                spread: self.sometimes(8, vec![even]),
                ..InterPod::default()
            },
            ..Pod::default()
        }
    }

    fn random_demand(&mut self) -> Demand {
        if self.chance.random_ratio(1, 4) {
            let ask = Ask { count: self.pick([1, 2]), cores: 100, ..Ask::default() };
            return Demand { asks: vec![ask], count: ask.count, whole: true, ..Demand::default() };
        }
        let containers = self.pick([1, 1, 1, 2, 3]);
        let ask = |container| Ask {
            container,
            role: self.sometimes(3, Role::Init),
            count: self.pick([1, 1, 1, 2]),
            memory: self.pick([Memory::Mib(3000), Memory::Mib(9000), Memory::Percent(50)]),
            cores: self.pick([0, 30]),
            ..Ask::default()
        };
        let asks: Vec<Ask> = (0..containers).map(ask).collect();
        let (models, ids) =
            (self.sometimes(8, vec!["LARGE".into()]), self.sometimes(8, vec!["card-2".into()]));
        let keys = vec![
            CardKey::HighestNuma,
            self.pick([CardKey::Fullest, CardKey::Emptiest, CardKey::Tightest]),
        ];
        Demand {
            count: asks.iter().map(|ask| ask.count).sum(),
            asks,
            filter: CardFilter { models, ids, ..CardFilter::default() },
            policy: CardPolicy {
                keys,
                same_numa: self.sometimes(6, true),
                ..CardPolicy::default()
            },
            ..Demand::default()
        }
    }

    fn submit(&mut self) {
        let mut pod = self.random_pod();
        let replicas = self.pick([1, 2, 5]);
        if self.batch {
            pod.attributes.priority = self.pick([0, 0, 1, 2]);
            pod.attributes.quota = self.pick([None, Some("a".into()), Some("b".into())]);
            pod.attributes.gang =
                self.sometimes(3, Some(ObjectKey::new("", format!("gang-{}", self.pods_made))));
            pod.gang_spec =
                Some(Box::new(GangSpec { minimum: replicas.min(4), ..GangSpec::default() }));
        }
        for _ in 0..replicas {
            self.pods_made += 1;
            let uid: Name = format!("pod-{}", self.pods_made).into();
            let pod = Pod { uid: uid.clone(), key: ObjectKey::new("", uid.clone()), ..pod.clone() };
            self.scheduler.handle(Event::Pod(Box::new(pod.clone())));
            self.waiting.insert(uid, pod);
        }
    }

    fn end(&mut self, uid: &Name) {
        self.waiting.remove(uid);
        self.running.remove(uid);
        self.scheduler.handle(Event::PodGone(uid.clone()));
    }

    pub fn end_everything(&mut self) {
        let pods: Vec<Name> = self.running.keys().chain(self.waiting.keys()).cloned().collect();
        pods.iter().for_each(|uid| self.end(uid));
        self.settle();
    }

    /// Steps until the scheduler is idle, and returns what it did.
    pub fn settle(&mut self) -> Vec<Action> {
        let mut history = Vec::new();
        for _ in 0..10_000 {
            for action in self.scheduler.step(self.now, 16) {
                match &action {
                    Action::Bind { uid, placement } => self.bind(uid, placement),
                    Action::Evict(eviction) => self.leaving.push(eviction.uid.clone()),
                    Action::Wait { .. }
                    | Action::Nominate { .. }
                    | Action::Reserve { .. }
                    | Action::ReportReservation(..)
                    | Action::ReportCard { .. } => {}
                }
                history.push(action);
            }
            if !self.scheduler.is_busy() {
                return history;
            }
        }
        panic!("seed {}: the scheduler never comes to rest", self.seed);
    }

    fn bind(&mut self, uid: &Name, placement: &Placement) {
        let pod = self.waiting.remove(uid).expect("only a waiting pod is bound");
        let (node, seed) = (&placement.node, self.seed);
        self.running.insert(uid.clone(), (pod.clone(), placement.clone()));
        let here = || self.running.values().filter(|(_, other)| other.node.name == node.name);

        let cpu: Amount = here().map(|(pod, _)| pod.shape.requests.cpu).sum();
        assert!(cpu <= node.allocatable.cpu && here().count() <= 12, "seed {seed}");
        assert!(here().flat_map(|(pod, _)| &pod.shape.exclusives).count() <= 1, "seed {seed}");
        if node.inventories.is_empty() {
            let counted: u32 =
                here().flat_map(|(pod, _)| &pod.shape.devices).map(|d| d.count).sum();
            assert!(counted <= 4, "seed {seed}");
        }
        cpus::audit(seed, self.scheduler.layout(&node.name), &pod, placement, here());
        let asked = pod.shape.devices.iter().flat_map(|demand| &demand.asks).map(|ask| ask.count);
        let sliced = !node.inventories.is_empty();
        assert_eq!(placement.grants.len() as u32, asked.filter(|_| sliced).sum(), "seed {seed}");
        for grant in &placement.grants {
            let card = node.inventories[0].cards.iter().find(|card| card.id == grant.card).unwrap();
            let promised = |measure: fn(&Slice) -> u32| -> u32 {
                here().map(|(pod, placement)| peak_on(card, pod, placement, measure)).sum()
            };
            assert!(card.healthy, "seed {seed}");
            assert!(promised(|slice| slice.memory) <= card.memory, "seed {seed}");
            assert!(promised(|slice| slice.cores) <= card.cores, "seed {seed}");
            assert!(promised(|slice| slice.slots) <= card.slots, "seed {seed}");
        }
        let bound = Bound {
            node: node.name.clone(),
            grants: placement.grants.clone(),
            cpus: placement.cpus.clone(),
            ..Bound::default()
        };
        self.scheduler.handle(Event::Pod(Box::new(Pod { state: PodState::Bound(bound), ..pod })));
    }
}

/// The most that is in use while any one of the pod's containers is the newest to have started.
fn peak_on(card: &Card, pod: &Pod, placement: &Placement, measure: fn(&Slice) -> u32) -> u32 {
    let asks = pod.shape.devices.first().map_or(&[][..], |demand| &demand.asks);
    let while_newest = |newest: usize| {
        let runs = |at: usize| at == newest || (at < newest && asks[at].role == Role::Lasting);
        let live = placement.grants.iter().filter(|g| g.card == card.id && runs(g.container));
        live.map(|grant| measure(&grant.slice)).sum()
    };
    (0..asks.len()).map(while_newest).max().unwrap_or(0)
}
