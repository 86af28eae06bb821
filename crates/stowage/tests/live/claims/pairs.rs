//! A random slice with a random claim, and a check of an allocation that shares no code with Stowage.

use std::collections::{BTreeMap, BTreeSet};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use stowage_lab::{Object, dra};

/// Each counter set has this much of its one counter.
const COUNTER: u64 = 4;

struct Device {
    group: Option<u64>,
    is_new: bool,
    memory: u64,
    /// For a shareable device: the step to which requests are rounded up, which is also the default.
    step: Option<u64>,
    /// Its counter set, and what it takes of that.
    partition: Option<(u64, u64)>,
    is_tainted: bool,
    is_taken: bool,
}

#[derive(Clone, Copy)]
enum Selector {
    InGroup(u64),
    New,
    MemoryAbove(u64),
}

struct Alternative {
    name: String,
    /// `None` for all.
    count: Option<u64>,
    selector: Option<Selector>,
    memory: Option<u64>,
    tolerates: bool,
}

pub struct Pair {
    devices: Vec<Device>,
    requests: Vec<Vec<Alternative>>,
    /// Whether the groups must differ rather than be equal, and for how many of the first requests.
    constraint: Option<(bool, usize)>,
}

impl Selector {
    fn text(self) -> String {
        let (attributes, capacity) =
            ("device.attributes['gpu.example.com']", "device.capacity['gpu.example.com']");
        match self {
            Self::InGroup(group) => format!("{attributes}.?group.orValue(-1) == {group}"),
            Self::New => {
                format!("cel.bind(own, {attributes}, own.firmware.isGreaterThan(semver('1.10.0')))")
            }
            Self::MemoryAbove(gib) => {
                format!("{capacity}.memory.compareTo(quantity('{gib}Gi')) > 0")
            }
        }
    }

    fn selects(self, device: &Device) -> bool {
        match self {
            Self::InGroup(group) => device.group == Some(group),
            Self::New => device.is_new,
            Self::MemoryAbove(gib) => device.memory > gib,
        }
    }
}

impl Alternative {
    fn matches(&self, device: &Device) -> bool {
        self.selector.is_none_or(|own| own.selects(device))
            && self.memory.is_none_or(|own| own <= device.memory)
    }

    fn json(&self) -> Value {
        json!({
            "deviceClassName": dra::DRIVER,
            "allocationMode": if self.count.is_some() { "ExactCount" } else { "All" },
            "count": self.count,
            "selectors": Vec::from_iter(self.selector.map(|own| json!({"cel": {"expression": own.text()}}))),
            "capacity": self.memory.map(|gib| json!({"requests": {"memory": format!("{gib}Gi")}})),
            "tolerations": self.tolerates.then(|| json!([{"key": "worn", "operator": "Exists"}])),
        })
    }
}

impl Pair {
    pub fn new(seed: u64) -> Self {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let (shares, partitions) = (random.random_bool(0.3), random.random_bool(0.3));
        // kube-scheduler 1.34.3 can crash on a request for more devices than a slice has.
        let devices = (0..random.random_range(3..=8)).map(|_| {
            let step =
                (shares && random.random_bool(0.7)).then(|| [1, 2, 4][random.random_range(0..3)]);
            Device {
                group: random.random_bool(0.9).then(|| random.random_range(0..3)),
                is_new: random.random_bool(0.6),
                memory: 8 << random.random_range(0..2),
                partition: (partitions && random.random_bool(0.8))
                    .then(|| (random.random_range(0..2), random.random_range(1..=COUNTER))),
                is_tainted: random.random_bool(0.1),
                is_taken: step.is_none() && !partitions && random.random_bool(0.15),
                step,
            }
        });
        let devices = devices.collect();
        let requests = (0..random.random_range(1..=3)).map(|request| {
            let alternatives = if random.random_bool(0.3) { 2 } else { 1 };
            let alternative = |number| Alternative {
                name: if alternatives == 1 {
                    format!("r{request}")
                } else {
                    format!("r{request}/a{number}")
                },
                count: (shares || random.random_bool(0.9))
                    .then(|| [1, 1, 1, 2, 2, 3][random.random_range(0..6)]),
                selector: [
                    Selector::InGroup(random.random_range(0..3)),
                    Selector::New,
                    Selector::MemoryAbove(8),
                ]
                .get(random.random_range(0..6))
                .copied(),
                memory: random.random_bool(0.4).then(|| random.random_range(1..=12)),
                tolerates: random.random_bool(0.3),
            };
            (0..alternatives).map(alternative).collect()
        });
        let requests: Vec<_> = requests.collect();
        let constraint = random
            .random_bool(0.4)
            .then(|| (random.random_bool(0.4), random.random_range(1..=requests.len())));
        Self { devices, requests, constraint }
    }

    pub fn slice(&self, node: &str) -> Value {
        let counter = |amount: u64| json!({"units": {"value": amount.to_string()}});
        let device = |(index, own): (usize, &Device)| {
            let policy = own
                .step
                .map(|step| format!("{step}Gi"))
                .map(|step| json!({"default": step, "validRange": {"min": step, "step": step}}));
            let mut device = json!({
                "name": format!("gpu-{index}"),
                "attributes": {"firmware": {"version": if own.is_new { "1.11.0" } else { "1.9.0" }}},
                "capacity": {"memory": {"value": format!("{}Gi", own.memory), "requestPolicy": policy}},
                "allowMultipleAllocations": own.step.map(|_| true),
                "consumesCounters": own.partition.map(|(set, amount)| json!([{"counterSet": format!("set{set}"), "counters": counter(amount)}])),
                "taints": own.is_tainted.then(|| json!([{"key": "worn", "effect": "NoSchedule"}])),
            });
            own.group.inspect(|group| device["attributes"]["group"] = json!({"int": group}));
            device
        };
        let mut slice = dra::slice(node, self.devices.iter().enumerate().map(device));
        if self.devices.iter().any(|own| own.partition.is_some()) {
            slice["spec"]["sharedCounters"] = (0..2)
                .map(|set| json!({"name": format!("set{set}"), "counters": counter(COUNTER)}))
                .collect();
        }
        slice
    }

    /// A claim that holds some of the node's devices already.
    pub fn earlier_claim(&self, node: &str) -> Option<Value> {
        let taken = self.devices.iter().enumerate().filter(|(_, own)| own.is_taken);
        let results = taken.map(|(index, _)| json!({"request": "gpu", "driver": dra::DRIVER, "pool": node, "device": format!("gpu-{index}")}));
        let results = Some(Vec::from_iter(results)).filter(|all| !all.is_empty())?;
        let mut claim = dra::claim(&format!("{node}-earlier"), results.len());
        claim["status"] = json!({"allocation": {"devices": {"results": results}}});
        Some(claim)
    }

    pub fn claim(&self, name: &str) -> Value {
        let request = |(number, alternatives): (usize, &Vec<Alternative>)| {
            let named = alternatives.iter().zip(["a0", "a1"]).map(|(own, name)| {
                let mut json = own.json();
                json["name"] = name.into();
                json
            });
            match &alternatives[..] {
                [only] => json!({"name": only.name, "exactly": only.json()}),
                _ => json!({"name": format!("r{number}"), "firstAvailable": Vec::from_iter(named)}),
            }
        };
        let constraint = self.constraint.map(|(is_distinct, covered)| {
            let key = if is_distinct { "distinctAttribute" } else { "matchAttribute" };
            json!([{key: "gpu.example.com/group", "requests": Vec::from_iter((0..covered).map(|number| format!("r{number}")))}])
        });
        let mut claim = dra::claim(name, 1);
        claim["spec"]["devices"] = json!({"requests": Vec::from_iter(self.requests.iter().enumerate().map(request)), "constraints": constraint});
        claim
    }

    /// The first rule that the allocation of `claim` breaks.
    pub fn check(&self, claim: &Value) -> Result<(), &'static str> {
        let require = |holds: bool, rule| if holds { Ok(()) } else { Err(rule) };
        let (mut memory, mut groups) = (BTreeMap::<usize, u64>::new(), Vec::new());
        for (number, alternatives) in self.requests.iter().enumerate() {
            let results = claim.items("/status/allocation/devices/results").iter();
            let results = Vec::from_iter(
                results.filter(|own| own.text("/request").starts_with(&format!("r{number}"))),
            );
            let is_chosen =
                |own: &&Alternative| results.iter().all(|result| result["request"] == own.name);
            let chosen =
                alternatives.iter().find(is_chosen).ok_or("one alternative serves a request")?;
            let positions = Vec::from_iter(
                results.iter().map(|own| own.text("/device")[4..].parse::<usize>().unwrap()),
            );
            let all = self.devices.iter().filter(|own| chosen.matches(own)).count().max(1) as u64;
            require(positions.len() as u64 == chosen.count.unwrap_or(all), "the count")?;
            require(
                BTreeSet::from_iter(&positions).len() == positions.len(),
                "a request's devices differ",
            )?;
            for (position, result) in positions.into_iter().zip(results) {
                let device = &self.devices[position];
                require(
                    chosen.matches(device) && !device.is_taken,
                    "the device matches and is free",
                )?;
                require(chosen.tolerates || !device.is_tainted, "taints are tolerated")?;
                let share =
                    device.step.map(|step| chosen.memory.unwrap_or(step).next_multiple_of(step));
                require(
                    result["consumedCapacity"]["memory"]
                        == json!(share.map(|gib| format!("{gib}Gi"))),
                    "the share",
                )?;
                *memory.entry(position).or_default() += share.unwrap_or(device.memory);
                groups.extend(
                    self.constraint
                        .is_some_and(|(_, covered)| number < covered)
                        .then_some(device.group),
                );
            }
        }
        require(
            memory.iter().all(|(position, used)| *used <= self.devices[*position].memory),
            "the capacity",
        )?;
        let partitions = memory.keys().filter_map(|position| self.devices[*position].partition);
        let drawn =
            |set: u64| partitions.clone().filter(|own| own.0 == set).map(|own| own.1).sum::<u64>();
        require(drawn(0).max(drawn(1)) <= COUNTER, "the counters")?;
        let wanted = self
            .constraint
            .map_or(0, |(is_distinct, _)| if is_distinct { groups.len() } else { 1 });
        require(
            BTreeSet::from_iter(&groups).len() == wanted && !groups.contains(&None),
            "the constraint",
        )
    }
}
