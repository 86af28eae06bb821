//! The real core as a replay's policy, with cards that a DRA driver publishes and a claim for each pod.

use std::sync::Arc;

use stowage_core::device::Catalog;
use stowage_core::model::{
    Alternative, Amount, Attribute, Capacity, ClaimSpec, Device, DeviceClass, DeviceRequest,
    DeviceSelector, DraChange, Name, NodePolicy, ObjectKey, Pod, PodClaim, PodClaims, PoolId,
    Reach, ResourceClaim, ResourceSlice, Shape,
};
use stowage_core::{Event, Scheduler};

use super::capacity::{Assignment, FreeCapacity};
use super::engine::{attempt, host, name, node, scheduler};
use super::{Placer, TraceNode, TracePod, WHOLE};

const DRIVER: &str = "gpu";
const CAPACITY: &str = "share";

pub(super) struct ClaimEngine(Scheduler);

/// Stands for a CEL expression that asks for one of some models.
#[derive(Debug)]
struct AnyModel {
    text: Name,
    models: Vec<String>,
}

impl DeviceSelector for AnyModel {
    fn text(&self) -> &Name {
        &self.text
    }

    fn matches(&self, device: &Device) -> Result<bool, Name> {
        Ok(device.model().is_some_and(|own| self.models.iter().any(|model| **own == **model)))
    }
}

fn slice(number: usize, machine: &TraceNode) -> ResourceSlice {
    let pool = PoolId { driver: DRIVER.into(), name: name(number) };
    let model = Attribute::Text(machine.model.as_str().into());
    let card = |index: u32| Device {
        pool: pool.clone(),
        name: name(index as usize),
        attributes: vec![(format!("{DRIVER}/productName").into(), model.clone())],
        capacities: vec![Capacity {
            name: CAPACITY.into(),
            total: WHOLE.into(),
            ..Capacity::default()
        }],
        is_shareable: true,
        reach: Reach::Node(name(number)),
        ..Device::default()
    };
    ResourceSlice {
        devices: (0..machine.cards).map(card).map(Arc::new).collect(),
        pool,
        slice_count: 1,
        reach: Some(Reach::Node(name(number))),
        ..ResourceSlice::default()
    }
}

fn claim(number: usize, job: &TracePod) -> ResourceClaim {
    let selector = || -> Arc<dyn DeviceSelector> {
        Arc::new(AnyModel { text: job.models.join("|").into(), models: job.models.clone() })
    };
    let alternative = Alternative {
        name: "cards".into(),
        class: DRIVER.into(),
        selectors: (!job.models.is_empty()).then(selector).into_iter().collect(),
        count: Some(job.cards),
        capacities: vec![(CAPACITY.into(), Amount::from(job.milli))],
        ..Alternative::default()
    };
    let requests = vec![DeviceRequest { alternatives: vec![alternative], instead_of: None }];
    let spec = Arc::new(ClaimSpec { requests, ..ClaimSpec::default() });
    ResourceClaim { id: name(number), spec, ..ResourceClaim::default() }
}

impl ClaimEngine {
    pub fn new(machines: &[&TraceNode]) -> Self {
        let mut engine = Self(scheduler(Catalog::default()));
        let class = DeviceClass { name: DRIVER.into(), ..DeviceClass::default() };
        engine.change(DraChange::Class(DRIVER.into(), Some(class)));
        for (number, machine) in machines.iter().enumerate() {
            engine.0.handle(Event::Node(node(number, machine)));
            engine.change(DraChange::Slice(name(number), Some(slice(number, machine))));
        }
        engine
    }

    fn change(&mut self, change: DraChange) {
        self.0.handle(Event::Dra(Box::new(change)));
    }
}

impl Placer for ClaimEngine {
    fn place(&mut self, _: &FreeCapacity<'_>, number: usize, job: &TracePod) -> Option<Assignment> {
        let key = ObjectKey::new("", name(number));
        let mut claims = PodClaims::default();
        if job.cards > 0 {
            self.change(DraChange::Claim(key.clone(), Some(claim(number, job))));
            let claim = Some(name(number));
            claims.entries.push(PodClaim { name: DRIVER.into(), claim, ..PodClaim::default() });
        }
        let shape = Shape {
            requests: host(job.cpu, job.memory, 1),
            node_policy: NodePolicy::Fragmentation,
            ..Shape::default()
        };
        let pod = Pod { uid: name(number), key, shape, claims, ..Pod::default() };
        let Some(placement) = attempt(&mut self.0, pod) else {
            self.end(number);
            return None;
        };
        let results = placement.claims.iter().flat_map(|own| &own.held.allocation.results);
        let cards = results.filter_map(|result| result.device.parse().ok()).collect();
        Some(Assignment { node: placement.node.name.parse().ok()?, cards })
    }

    fn end(&mut self, number: usize) {
        self.0.handle(Event::PodGone(name(number)));
        self.change(DraChange::Claim(ObjectKey::new("", name(number)), None));
    }
}
