//! Makes a small, crowded cluster from a seed.
//!
//! Each scenario first draws which features it uses at all. With every feature in every scenario
//! nearly no pod would fit anywhere, and nothing would be tested.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::scenario::{
    Budget, Card, Gang, GroupApi, Kind, Level, MatchPolicy, NamespaceCap, Node, Order, Policy,
    Protection, Quota, ReservationUse, Resource, Scenario, Slice, Term, VOLUME_SIZE, Volume,
    WHOLE_CARD, Workload,
};

const TEAMS: [&str; 4] = ["a", "b", "c", "d"];
/// The team that, in some scenarios, tries everything that the `edit` role allows.
const SELFISH: &str = "d";
/// That of `system-cluster-critical`, which any tenant may name.
const SYSTEM_PRIORITY: i32 = 2_000_000_000;
const PERCENT_WITH_CLAIMS: u32 = 20;
const PERCENT_WITH_RESERVATIONS: u32 = 20;
const LEVELS: [Level; 4] = [Level::Zone, Level::Zone, Level::Rack, Level::Node];
/// Some are shared, so that things happen at the same instant, and some lie beyond the five minutes
/// after which a gang has capacity reserved.
const TIMES: [u64; 8] = [0, 0, 0, 10, 60, 60, 400, 900];
const DURATIONS: [u64; 5] = [10, 60, 340, 600, 5000];

#[derive(Clone, Copy, PartialEq)]
enum Feature {
    Slices,
    Numa,
    NodeRules,
    PodRules,
    Volumes,
    Gangs,
    Gathering,
    Quotas,
    Priorities,
    Protection,
    SlowStops,
    Failures,
    SelfishTenant,
    PeersObjects,
}

/// Each feature, and the percentage of scenarios that use it.
const FEATURES: [(Feature, u32); 14] = [
    (Feature::Slices, 50),
    (Feature::Numa, 20),
    (Feature::NodeRules, 30),
    (Feature::PodRules, 40),
    (Feature::Volumes, 20),
    (Feature::Gangs, 70),
    (Feature::Gathering, 50),
    (Feature::Quotas, 55),
    (Feature::Priorities, 70),
    (Feature::Protection, 30),
    (Feature::SlowStops, 40),
    (Feature::Failures, 30),
    (Feature::SelfishTenant, 30),
    (Feature::PeersObjects, 50),
];

/// The same seed always gives the same scenario.
pub fn generate(seed: u64) -> Scenario {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let used = FEATURES.into_iter().filter(|(_, percent)| random.random_ratio(*percent, 100));
    let features = used.map(|(feature, _)| feature).collect();
    Generator { random, features, scenario: Scenario::default() }.scenario()
}

struct Generator {
    random: ChaCha8Rng,
    features: Vec<Feature>,
    scenario: Scenario,
}

impl Generator {
    fn scenario(mut self) -> Scenario {
        self.scenario.policy = self.pick(&[Policy::Fragmentation, Policy::Binpack, Policy::Spread]);
        self.scenario.batches = self.chance(50);
        self.scenario.nodes = (0..self.number(1..=5)).map(|number| self.node(number)).collect();
        if self.features.contains(&Feature::Quotas) {
            self.add_quotas();
        }
        for _ in 0..self.number(2..=8) {
            let is_selfish = self.uses(Feature::SelfishTenant, 35);
            let namespace = if is_selfish { SELFISH } else { self.pick(&TEAMS) };
            if self.uses(Feature::Gangs, 40) {
                self.add_gangs(namespace);
            } else {
                let workload = self.workload(namespace);
                self.scenario.workloads.push(workload);
            }
        }
        for namespace in TEAMS {
            if self.uses(Feature::Protection, 40) {
                let (app, min_available) = (self.number(0..=2), self.number(1..=3) as usize);
                self.scenario.budgets.push(Budget {
                    namespace: namespace.into(),
                    app,
                    min_available,
                });
            }
        }
        if self.features.contains(&Feature::SelfishTenant) {
            self.make_selfish();
        }
        if self.features.contains(&Feature::PeersObjects) {
            self.use_peers_objects();
        }
        if self.chance(PERCENT_WITH_CLAIMS) {
            self.use_claims();
        }
        self.add_queue_policies();
        self.add_serving();
        if !self.scenario.uses_claims && self.chance(PERCENT_WITH_RESERVATIONS) {
            self.add_reservations();
        }
        self.scenario
    }

    fn add_serving(&mut self) {
        for node in 0..self.scenario.nodes.len() {
            self.scenario.nodes[node].card_needs_reset = self.chance(70);
        }
        for at in 0..self.scenario.workloads.len() {
            let is_suited =
                self.scenario.workloads[at].slice.is_some() && !self.scenario.uses_claims;
            self.scenario.workloads[at].keeps_cards_apart =
                is_suited && self.uses(Feature::PodRules, 40);
        }
    }

    fn add_reservations(&mut self) {
        use ReservationUse::{Once, Restricted, Reusable};
        for at in 0..self.scenario.workloads.len() {
            self.scenario.workloads[at].reservation =
                self.chance(30).then(|| self.pick(&[Once, Reusable, Restricted]));
        }
    }

    fn add_queue_policies(&mut self) {
        self.scenario.order = self.pick(&[Order::Age, Order::Age, Order::Fair, Order::Shortest]);
        self.scenario.has_minimum_runtime = self.chance(20);
        self.scenario.consolidates = self.chance(40);
        for quota in 0..self.scenario.quotas.len() {
            self.scenario.quotas[quota].minimum_runtime =
                self.chance(10).then(|| self.pick(&[0, 30, 500]));
        }
    }

    /// Leaves out what only a device plugin has: cards that are only counted, CPUs beside the cards,
    /// and the rule that a slice without cores needs a card with some left.
    fn use_claims(&mut self) {
        self.scenario.uses_claims = true;
        self.scenario.nodes.iter_mut().for_each(|node| node.only_counts = false);
        for workload in self.scenario.workloads.iter_mut().filter(|own| own.cards > 0) {
            workload.is_pinned = false;
            workload.slice.iter_mut().for_each(|slice| slice.cores = slice.cores.max(10));
        }
    }

    /// Turns quotas and gangs into Volcano's and KAI's, with what only those can say.
    fn use_peers_objects(&mut self) {
        self.scenario.quotas_are_queues = self.chance(50);
        for at in 0..self.scenario.gangs.len() {
            let mut gang = self.scenario.gangs[at].clone();
            let members: Vec<Workload> = self.scenario.workloads_of(&gang).cloned().collect();
            let last = &members[members.len() - 1];
            gang.api = self.pick(&[GroupApi::Volcano, GroupApi::Volcano, GroupApi::Kai]);
            if gang.api == GroupApi::Volcano && self.chance(60) {
                let count = self.number(1..=last.replicas.min(gang.minimum) as u32);
                gang.role = Some((last.name.clone(), count as usize));
            }
            gang.has_priority_class = self.chance(50)
                && members
                    .iter()
                    .all(|own| own.priority == last.priority && own.priority != SYSTEM_PRIORITY);
            if members.len() == 1
                && last.replicas == gang.minimum
                && self.uses(Feature::Gathering, 40)
            {
                gang.segment_size = Some(self.number(1..=2) as usize);
                let own = self.scenario.workloads.iter_mut().filter(|own| own.name == last.name);
                own.for_each(|own| own.kind = Kind::Pod);
            }
            self.scenario.gangs[at] = gang;
        }
    }

    /// The team comes first, never ends, and protects what it has in every way that it can.
    fn make_selfish(&mut self) {
        let mut workloads = std::mem::take(&mut self.scenario.workloads);
        for workload in workloads.iter_mut().filter(|own| own.namespace == SELFISH) {
            if self.chance(70) {
                (workload.arrives_at, workload.runs_for) = (0, None);
            }
            if self.chance(50) {
                workload.protection =
                    Some(self.pick(&[Protection::Always, Protection::WithinGuarantee]));
            }
            if self.chance(40) {
                workload.priority = SYSTEM_PRIORITY;
            }
            workload.names_quota = self.chance(10).then(|| self.pick(&["a", "b", "p"]).into());
        }
        self.scenario.workloads = workloads;
        self.scenario.budgets.retain(|budget| budget.namespace != SELFISH);
        if self.chance(60) {
            let budget = |app| Budget { namespace: SELFISH.into(), app, min_available: 99 };
            self.scenario.budgets.extend((0..=2).map(budget));
        }
    }

    fn node(&mut self, number: u32) -> Node {
        let is_large = self.chance(70);
        let card = |generator: &mut Self, position: usize| Card {
            is_large: is_large != generator.uses(Feature::Slices, 10),
            on_second_numa_node: position % 2 == 1,
        };
        let cards: Vec<_> =
            (0..self.pick(&[0, 1, 2, 2, 4, 4, 4])).map(|at| card(self, at)).collect();
        let only_counts = self.chance(15);
        let can_fail = !cards.is_empty() && !only_counts;
        let card_fails_after =
            (can_fail && self.uses(Feature::Failures, 30)).then(|| self.duration());
        let leaves_after = self.uses(Feature::Failures, 25).then(|| self.duration());
        Node {
            name: format!("n{number}"),
            zone: self.chance(95).then(|| self.number(0..=2)),
            rack: self.chance(90).then(|| self.number(0..=1)),
            tainted: self.uses(Feature::NodeRules, 25),
            cpu: self.pick(&[8, 8, 16]),
            cards,
            only_counts,
            has_numa: self.uses(Feature::Numa, 80),
            storage: VOLUME_SIZE * self.number(0..=3),
            joins_at: if self.uses(Feature::Failures, 25) { self.pick(&TIMES) } else { 0 },
            leaves_after: leaves_after.map(|time| time + card_fails_after.unwrap_or(0)),
            card_fails_after,
            card_needs_reset: false,
        }
    }

    /// Some teams have no quota, and some quotas have a parent.
    fn add_quotas(&mut self) {
        use Resource::{CardMemory, Cards, Cpu};
        let choices: [&[Resource]; 6] =
            [&[Cards], &[Cards], &[Cards], &[CardMemory], &[Cpu], &[Cards, Cpu]];
        let (resources, is_tree) = (self.pick(&choices), self.chance(50));
        let cards = self.scenario.nodes.iter().map(|node| node.cards.len() as u32).sum::<u32>();
        let unit = |resource: Resource| match resource {
            Cards => WHOLE_CARD,
            CardMemory => 8_000,
            Cpu => 1,
        };
        let mut parents: BTreeMap<&str, Quota> = BTreeMap::new();
        for team in TEAMS {
            if self.chance(10) {
                let memory = 8_000 * u64::from(self.number(1..=6));
                self.scenario.namespace_caps.push(NamespaceCap { namespace: team.into(), memory });
            }
            if self.chance(15) {
                continue;
            }
            let mut quota = Quota { name: team.into(), ..Quota::default() };
            quota.does_not_lend = self.chance(5);
            let parent = (is_tree && self.chance(80)).then(|| self.pick(&["p", "q"]));
            for &resource in resources {
                let most = if resource == Cards { cards / 3 + 1 } else { cards / 2 + 2 };
                let min = unit(resource) * u64::from(self.number(0..=most));
                quota.min.insert(resource, min);
                if self.chance(40) {
                    quota
                        .max
                        .insert(resource, min + unit(resource) * u64::from(self.number(0..=4)));
                }
                if let Some(name) = parent {
                    let new = || Quota { name: name.into(), ..Quota::default() };
                    *parents.entry(name).or_insert_with(new).min.entry(resource).or_default() +=
                        min;
                }
            }
            self.scenario.quotas.push(Quota { parent: parent.map(String::from), ..quota });
        }
        for mut parent in parents.into_values() {
            for (resource, min) in parent.min.clone() {
                if self.chance(30) {
                    parent
                        .max
                        .insert(resource, min + unit(resource) * u64::from(self.number(0..=3)));
                }
            }
            self.scenario.quotas.push(parent);
        }
    }

    /// One gang, or two that are linked.
    fn add_gangs(&mut self, namespace: &str) {
        let first = self.workload(namespace);
        let gang = self.gang_with(first.clone());
        if self.chance(15) {
            let second = Workload { replicas: self.number(1..=2) as usize, ..self.beside(&first) };
            let other = Gang { linked: Some(gang.name.clone()), ..self.gang_with(second) };
            self.scenario.gangs.push(other);
        }
        self.scenario.gangs.push(gang);
    }

    /// Adds the gang's workloads: `first`, perhaps members of another shape, perhaps a second run.
    fn gang_with(&mut self, first: Workload) -> Gang {
        use MatchPolicy::{OnceSatisfied, OnlyWaiting, WaitingAndRunning};
        let name = format!("g{}", self.scenario.workloads.len());
        let first = Workload { gang: Some(name.clone()), ..first };
        let mut members = first.replicas;
        self.scenario.workloads.push(first.clone());
        if self.chance(35) {
            let replicas = self.number(1..=2) as usize;
            let others = Workload { replicas, gang: first.gang.clone(), ..self.beside(&first) };
            self.scenario.workloads.push(others);
            members += replicas;
        } else if first.runs_for.is_some() && self.chance(30) {
            let (name, arrives_at) =
                (self.workload_name(), first.arrives_at + self.duration() + 60);
            self.scenario.workloads.push(Workload { name, arrives_at, ..first.clone() });
        }
        Gang {
            name,
            namespace: first.namespace,
            minimum: if self.chance(70) {
                members
            } else {
                self.number(1..=members as u32) as usize
            },
            policy: self.pick(&[OnceSatisfied, OnceSatisfied, WaitingAndRunning, OnlyWaiting]),
            required: self.uses(Feature::Gathering, 50).then(|| self.pick(&LEVELS)),
            preferred: self.uses(Feature::Gathering, 40).then(|| self.pick(&LEVELS)),
            linked: None,
            raised_at: self.chance(8).then(|| self.duration()),
            ..Gang::default()
        }
    }

    /// Another part of the same job, which nearly always has the same priority and arrival.
    fn beside(&mut self, first: &Workload) -> Workload {
        let mut other = self.workload(&first.namespace);
        if self.chance(90) {
            (other.priority, other.arrives_at) = (first.priority, first.arrives_at);
            (other.runs_for, other.never_preempts) = (first.runs_for, first.never_preempts);
        }
        other
    }

    fn workload(&mut self, namespace: &str) -> Workload {
        let (cards, app) = (self.pick(&[0, 1, 1, 1, 1, 2, 2, 3, 4]), self.number(0..=2));
        let is_sliced = (1..=2).contains(&cards) && self.uses(Feature::Slices, 60);
        let term = |generator: &mut Self, percent: u32| {
            let app = if generator.chance(70) { app } else { generator.number(0..=2) };
            let level = generator.pick(&LEVELS);
            generator.uses(Feature::PodRules, percent).then_some(Term { app, level })
        };
        let (affinity, anti_affinity) = (term(self, 25), term(self, 15));
        let priority = if self.uses(Feature::Priorities, 70) { self.pick(&[1, 2, 3]) } else { 0 };
        Workload {
            name: self.workload_name(),
            namespace: namespace.into(),
            kind: self.pick(&[Kind::Pod, Kind::Deployment, Kind::Deployment, Kind::Job]),
            replicas: self.number(1..=4) as usize,
            app,
            gang: None,
            cpu: self.pick(&[1, 1, 1, 2, 2, 4]),
            cards,
            slice: is_sliced.then(|| Slice {
                memory: self.pick(&[3_000, 4_000, 6_000, 8_000, 10_000]),
                cores: self.pick(&[0, 0, 30, 50]),
            }),
            needs_large_cards: cards > 0 && self.uses(Feature::NodeRules, 20),
            is_pinned: cards <= 2 && self.uses(Feature::Numa, 50),
            volume: self
                .uses(Feature::Volumes, 50)
                .then(|| self.pick(&[Volume::Own, Volume::OneNode, Volume::ManyNodes])),
            zone: self.uses(Feature::NodeRules, 20).then(|| self.number(0..=2)),
            tolerates: self.uses(Feature::NodeRules, 50),
            affinity,
            anti_affinity,
            spread: self.uses(Feature::PodRules, 20).then(|| self.pick(&LEVELS)),
            keeps_cards_apart: false,
            priority,
            never_preempts: self.uses(Feature::Protection, 15),
            protection: self
                .uses(Feature::Protection, 20)
                .then(|| self.pick(&[Protection::Always, Protection::WithinGuarantee])),
            names_quota: None,
            reservation: None,
            arrives_at: self.pick(&TIMES),
            runs_for: self.chance(45).then(|| self.duration()),
            has_deadline: self.chance(40),
            // The longest is far past the grace period, as when a finalizer holds the pod.
            stops_in: if self.uses(Feature::SlowStops, 70) {
                self.pick(&[5, 30, 30, 2000])
            } else {
                0
            },
        }
    }

    fn workload_name(&self) -> String {
        format!("w{}", self.scenario.workloads.len())
    }

    fn uses(&mut self, feature: Feature, percent: u32) -> bool {
        self.features.contains(&feature) && self.chance(percent)
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.random.random_ratio(percent, 100)
    }

    fn number(&mut self, range: RangeInclusive<u32>) -> u32 {
        self.random.random_range(range)
    }

    fn duration(&mut self) -> u64 {
        self.pick(&DURATIONS)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())]
    }
}
