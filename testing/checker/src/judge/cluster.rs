//! The judge's model of a cluster at one moment.

use super::{Rule, Violation};
use crate::scenario::{Gang, Level, Node, Scenario, Volume, Workload};
use crate::trace::{Event, Trace};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    NotCreated,
    Waiting,
    Running { since: u64 },
    Terminating { since: u64 },
    Succeeded,
    Gone,
}

/// What a pod holds.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    /// A position among the scenario's nodes.
    pub node: usize,
    /// Positions among that node's cards. Empty where the node only counts them.
    pub cards: Vec<usize>,
    /// The CPUs of a pinned pod.
    pub cpus: Vec<u32>,
}

#[derive(Clone)]
pub(super) struct Pod<'a> {
    pub workload: &'a Workload,
    pub phase: Phase,
    /// Where it is or was. Its volume stays there after it has ended.
    pub place: Option<Place>,
    pub nominated_to: Option<usize>,
    /// The nodes on which capacity may be set aside for it, by a nomination or a reservation.
    pub reserved_on: Vec<usize>,
}

impl Pod<'_> {
    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running { .. })
    }

    pub fn is_in(&self, gang: &Gang) -> bool {
        self.workload.gang.as_ref() == Some(&gang.name)
    }
}

#[derive(Clone)]
pub(super) struct Cluster<'a> {
    pub scenario: &'a Scenario,
    pub trace: &'a Trace,
    /// Parallel to the trace's pods.
    pub pods: Vec<Pod<'a>>,
    /// The workloads whose Reservations may be available, each with its node.
    pub held: Vec<(&'a Workload, usize)>,
    pub now: u64,
}

impl<'a> Cluster<'a> {
    pub fn new(scenario: &'a Scenario, trace: &'a Trace) -> Result<Self, Violation> {
        let pod = |name: &str| {
            let (stem, _) = name.rsplit_once('-')?;
            let workload = scenario.workloads.iter().find(|workload| workload.name == stem)?;
            let (place, nominated_to, reserved_on) = Default::default();
            Some(Pod { workload, phase: Phase::NotCreated, place, nominated_to, reserved_on })
        };
        let pods = trace.pods.iter().map(|own| pod(&own.name)).collect::<Option<_>>();
        let pods = pods.ok_or_else(|| Rule::RunSucceeds.broken("a pod belongs to no workload"))?;
        Ok(Self { scenario, trace, pods, held: Vec::new(), now: 0 })
    }

    pub fn name(&self, pod: usize) -> &'a str {
        &self.trace.pods[pod].name
    }

    pub fn node(&self, place: &Place) -> &'a Node {
        &self.scenario.nodes[place.node]
    }

    pub fn find_node(&self, name: &str) -> Option<usize> {
        self.scenario.nodes.iter().position(|node| node.name == name)
    }

    pub fn exists(&self, node: &Node) -> bool {
        let age = self.now.checked_sub(node.joins_at);
        age.is_some_and(|age| node.leaves_after.is_none_or(|stay| age < stay))
    }

    pub fn is_healthy(&self, node: &Node, card: usize) -> bool {
        card > 0 || node.card_fails_after.is_none_or(|time| self.now < node.joins_at + time)
    }

    /// The value of the node's label for a level.
    pub fn domain(&self, node: usize, level: Level) -> Option<u32> {
        match level {
            Level::Zone => self.scenario.nodes[node].zone,
            Level::Rack => self.scenario.nodes[node].rack,
            Level::Node => Some(node as u32),
        }
    }

    /// The pods that are running or shutting down.
    pub fn holders(&self) -> impl Iterator<Item = (&Pod<'a>, &Place)> + Clone {
        let holds =
            |pod: &&Pod| matches!(pod.phase, Phase::Running { .. } | Phase::Terminating { .. });
        self.pods.iter().filter(holds).filter_map(|pod| Some((pod, pod.place.as_ref()?)))
    }

    pub fn running(&self) -> impl Iterator<Item = (&Pod<'a>, &Place)> + Clone {
        self.holders().filter(|(pod, _)| pod.is_running())
    }

    pub fn waiting(&self) -> impl Iterator<Item = usize> {
        (0..self.pods.len()).filter(|pod| self.pods[*pod].phase == Phase::Waiting)
    }

    /// The waiting pods for which capacity may be set aside, each with a node on which it may be.
    pub fn reserved(&self) -> impl Iterator<Item = (&'a Workload, usize)> + Clone {
        let waiting = self.pods.iter().filter(|pod| pod.phase == Phase::Waiting);
        waiting
            .flat_map(|pod| pod.reserved_on.iter().map(|node| (pod.workload, *node)))
            .chain(self.held.iter().copied())
    }

    /// The node of the workload's one claim, once that has been provisioned.
    pub fn node_of_shared_claim(&self, workload: &Workload) -> Option<usize> {
        let mut own = self.pods.iter().filter(|pod| pod.workload.name == workload.name);
        own.find_map(|pod| Some(pod.place.as_ref()?.node))
    }

    /// How many volumes have been provisioned on the node's own disks.
    pub fn volumes_on(&self, node: usize) -> u32 {
        let was_here = |pod: &&Pod| pod.place.as_ref().is_some_and(|place| place.node == node);
        let own = self.pods.iter().filter(|pod| pod.workload.volume == Some(Volume::Own));
        let shared = self.scenario.workloads.iter().filter(|workload| {
            workload.volume == Some(Volume::OneNode)
                && self.node_of_shared_claim(workload) == Some(node)
        });
        (own.filter(was_here).count() + shared.count()) as u32
    }

    pub fn gang_of(&self, pod: usize) -> Option<&'a Gang> {
        self.scenario.gang(self.pods[pod].workload.gang.as_ref()?)
    }

    pub fn with_linked(&self, gang: &'a Gang) -> impl Iterator<Item = &'a Gang> + use<'a> {
        [gang].into_iter().chain(self.scenario.linked_to(gang))
    }

    pub fn minimum(&self, gang: &Gang) -> usize {
        gang.minimum + usize::from(gang.raised_at.is_some_and(|time| time <= self.now))
    }

    pub fn running_members(&self, gang: &Gang) -> usize {
        self.running().filter(|(pod, _)| pod.is_in(gang)).count()
    }

    pub fn succeeded(&self, is_counted: impl Fn(&Pod<'a>) -> bool) -> usize {
        self.pods.iter().filter(|pod| pod.phase == Phase::Succeeded && is_counted(pod)).count()
    }

    pub fn waiting_members(&self, gang: &Gang) -> Vec<usize> {
        self.waiting().filter(|pod| self.pods[*pod].is_in(gang)).collect()
    }

    pub fn place(&mut self, pod: usize, place: Place) {
        let pod = &mut self.pods[pod];
        (pod.phase, pod.place) = (Phase::Running { since: self.now }, Some(place));
    }

    pub fn end(&mut self, pod: usize) {
        self.pods[pod].phase = Phase::Gone;
    }

    /// Adds the nodes that these events set aside, and keeps those that they release.
    pub fn add_reservations(&mut self, events: &[Event]) {
        for event in events {
            if let Event::Held(name, Some(node)) = event {
                let workload = self.scenario.workloads.iter().find(|own| own.name == *name);
                self.held.extend(workload.zip(self.find_node(node)));
            }
            if let Event::Nominated(pod, Some(node)) | Event::Reserved(pod, Some(node)) = event {
                let node = self.find_node(node);
                self.pods[*pod].reserved_on.extend(node);
            }
        }
    }

    /// Leaves each pod with what is set aside for it after these events.
    pub fn update_reservations(&mut self, events: &[Event]) {
        for event in events {
            if let Event::Nominated(pod, _) | Event::Reserved(pod, _) = event {
                self.pods[*pod].reserved_on.clear();
            }
            if let Event::Held(name, _) = event {
                self.held.retain(|(own, _)| own.name != *name);
            }
            if let Event::Nominated(pod, node) = event {
                self.pods[*pod].nominated_to = node.as_ref().and_then(|node| self.find_node(node));
            }
        }
        // Of several reports of one Reservation, the last holds.
        let is_superseded = |at: usize| {
            let Event::Held(name, _) = &events[at] else { return false };
            events[at + 1..]
                .iter()
                .any(|later| matches!(later, Event::Held(same, _) if same == name))
        };
        self.add_reservations(&Vec::from_iter(
            (0..events.len()).filter(|at| !is_superseded(*at)).map(|at| events[at].clone()),
        ));
    }
}
