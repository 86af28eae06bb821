//! Works out which CPUs and NUMA nodes each pod on the node may use.
//!
//! A pod's owner can edit the annotation that records its CPUs. So the record is validated as the
//! scheduler validates it, and then counts only for CPUs that are neither reserved nor recorded for
//! a pod that started earlier.

use std::collections::{BTreeMap, BTreeSet};

use stowage_api::objects::{Container, Node, Pod, TextMap};
use stowage_api::protocol::cpus::{self, KubeletPin, KubeletPolicy, Reservation, SystemCpus};
use stowage_api::quantity;
use stowage_api::translate::{pod_requests, recorded_cpus};
use stowage_core::cpu::{CpuGrant, ONE_CPU};
use stowage_core::model::{Amount, Name};
use stowage_topology::{CpuSet, Machine};

use super::kubelet::Kubelet;
use crate::Pods;

/// Where a pod's containers may run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct PodCpuset {
    pub cpus: CpuSet,
    /// The NUMA nodes that their memory comes from. `None` for any.
    pub memory: Option<CpuSet>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct CpuAssignment {
    pub kubelet: KubeletPolicy,
    pub kubelet_pins: Vec<KubeletPin>,
    pub reservation: Reservation,
    pub system: SystemCpus,
    /// The CPUs that are not reserved or exclusive to any pod. There may be none.
    pub shared: CpuSet,
    /// The shared CPUs, and the exclusive CPUs of `LSR` pods, which best-effort pods may use too.
    pub best_effort: CpuSet,
    /// The pods that do not run on [`Self::shared_cpuset`], by uid.
    pub by_pod: BTreeMap<Name, PodCpuset>,
    pub shared_cpuset: PodCpuset,
    /// For every pod of the node, by uid.
    pub has_exclusive_cpus: BTreeMap<Name, bool>,
    /// At least one pod may not use every CPU and NUMA node.
    pub restricts_any_pod: bool,
    pub warnings: Vec<String>,
}

struct PodCpus<'a> {
    pod: &'a Pod,
    requested_cpu: Amount,
    grant: CpuGrant,
    /// The CPUs of its grant that are in fact free for it.
    exclusive: CpuSet,
}

impl CpuAssignment {
    pub fn new(machine: &Machine, kubelet: &Kubelet, node: &Node, pods: &Pods) -> Self {
        let all: CpuSet = machine.processors.iter().map(|own| own.cpu).collect();
        let mut entries: Vec<PodCpus> =
            pods.values().filter(|pod| !pod.is_terminal()).map(|pod| PodCpus::new(pod)).collect();
        let mut assignment = Self::default();
        assignment.read_reservations(machine, kubelet, node);
        assignment.kubelet_pins =
            entries.iter().filter_map(|own| own.kubelet_pin(kubelet)).collect();

        let pinned = assignment.kubelet_pins.iter().flat_map(|pin| &pin.cpuset.0);
        let reserved = pinned.chain(&assignment.reservation.reserved_cpus.0).copied();
        let open = &all.0 - &reserved.chain(assignment.system.exclusive()).collect();
        (assignment.shared, assignment.best_effort) = (CpuSet(open.clone()), CpuSet(open));
        entries.sort_by_key(|PodCpus { pod, .. }| {
            (
                pod.status.start_time.is_none(),
                pod.status.start_time,
                pod.metadata.creation_timestamp,
            )
        });
        entries.iter_mut().for_each(|entry| assignment.grant_exclusive_cpus(entry));

        if assignment.shared.0.is_empty() {
            let warning = "every CPU is exclusive or reserved, so the other pods run on all of \
                them; set the kubelet's reservedSystemCPUs or kubeReserved to keep some shared";
            assignment.warnings.push(warning.to_owned());
        }
        assignment.shared_cpuset.cpus = or_else(assignment.shared.clone(), &all);
        for entry in &entries {
            let is_exclusive = !entry.exclusive.0.is_empty();
            assignment.has_exclusive_cpus.insert(entry.pod.metadata.uid.0.clone(), is_exclusive);
            assignment.has_exclusive_cpus.entry(entry.kubelet_uid().into()).or_insert(false);
            let cpuset = assignment.cpuset_for(entry, machine);
            if cpuset != assignment.shared_cpuset {
                assignment.by_pod.insert(entry.pod.metadata.uid.0.clone(), cpuset);
            }
        }
        // Anyone can annotate a pod as a static pod's mirror, so the static pod gets the system's
        // CPUs at most, and never a record's.
        for entry in entries.iter().filter(|own| own.has_class("SYSTEM")) {
            let cpus = CpuSet(&assignment.system.cpuset.0 & &all.0);
            if !(cpus.0.is_empty() || pods.contains_key(entry.kubelet_uid())) {
                let cpuset = PodCpuset { cpus, memory: None };
                assignment.by_pod.insert(entry.kubelet_uid().into(), cpuset);
            }
        }
        assignment.restricts_any_pod =
            assignment.shared_cpuset.cpus != all || !assignment.by_pod.is_empty();
        assignment
    }

    /// Reads which CPUs the kubelet and the node's operator have reserved.
    fn read_reservations(&mut self, machine: &Machine, kubelet: &Kubelet, node: &Node) {
        let annotations = &node.metadata.annotations;
        let mut warn = |cause| self.warnings.push(format!("the node's {cause}"));
        self.system =
            cpus::read(annotations, cpus::SYSTEM_CPUS).map_err(&mut warn).unwrap_or_default();
        self.reservation =
            cpus::read(annotations, cpus::RESERVATION).map_err(&mut warn).unwrap_or_default();
        if self.reservation.reserved_cpus.0.is_empty() {
            let wanted = self.reservation.resources.get("cpu");
            let wanted = wanted.and_then(|text| quantity::amount("cpu", text).ok());
            self.reservation.reserved_cpus = lowest_cores(machine, wanted.unwrap_or(0));
        }
        self.kubelet = kubelet.policy.clone();
        if self.kubelet.is_static() && self.kubelet.reserved_cpus.0.is_empty() {
            self.kubelet.reserved_cpus = lowest_cores(machine, reserved_by_kubelet(node, "cpu"));
        }
    }

    fn grant_exclusive_cpus(&mut self, entry: &mut PodCpus) {
        let is_free =
            |cpu: &u32| self.shared.0.contains(cpu) && !self.kubelet.reserved_cpus.0.contains(cpu);
        let (own, denied): (BTreeSet<u32>, _) = entry.grant.cpus.iter().copied().partition(is_free);
        if !denied.is_empty() {
            let (pod, denied) = (entry.pod.metadata.key(), CpuSet(denied));
            self.warnings.push(format!(
                "pod {pod} does not get CPUs {denied} of its record: they are offline, reserved or another pod's"
            ));
        }
        self.shared.0.retain(|cpu| !own.contains(cpu));
        if !entry.has_class("LSR") {
            self.best_effort.0.retain(|cpu| !own.contains(cpu));
        }
        entry.exclusive = CpuSet(own);
    }

    fn cpuset_for(&self, entry: &PodCpus, machine: &Machine) -> PodCpuset {
        let shares = &entry.grant.shares;
        let online = machine.processors.iter();
        let cpus = if !entry.exclusive.0.is_empty() {
            entry.exclusive.clone()
        } else if entry.has_class("SYSTEM") {
            online.map(|own| own.cpu).filter(|cpu| self.system.cpuset.0.contains(cpu)).collect()
        } else if entry.has_class("BE") && entry.requested_cpu == 0 {
            self.best_effort.clone()
        } else {
            let is_near = |node| shares.iter().any(|share| share.zone == node && share.cpu > 0);
            let near = online.filter(|own| is_near(own.node.unwrap_or(0))).map(|own| own.cpu);
            near.filter(|cpu| self.shared.0.contains(cpu)).collect()
        };
        let zones: CpuSet =
            shares.iter().filter(|own| own.memory > 0).map(|own| own.zone).collect();
        let exists = |zone: &u32| machine.nodes.iter().any(|node| node.id == *zone);
        // A pod that may outgrow its request could run out of memory while the node has plenty.
        let binds = !zones.0.is_empty()
            && zones.0.iter().all(exists)
            && entry.pod.all_containers().all(has_memory_limit_equal_to_request);
        PodCpuset { cpus: or_else(cpus, &self.shared_cpuset.cpus), memory: binds.then_some(zones) }
    }
}

impl<'a> PodCpus<'a> {
    fn new(pod: &'a Pod) -> Self {
        let requests = pod_requests(pod).unwrap_or_default();
        let grant = recorded_cpus(pod, &requests).as_deref().cloned().unwrap_or_default();
        Self { pod, requested_cpu: requests.cpu, grant, exclusive: CpuSet::default() }
    }

    fn has_class(&self, class: &str) -> bool {
        let own = self.pod.metadata.labels.get(cpus::QOS_CLASS);
        own.is_some_and(|own| own.eq_ignore_ascii_case(class))
    }

    /// The kubelet knows a static pod by another uid than the API does.
    fn kubelet_uid(&self) -> &str {
        let meta = &self.pod.metadata;
        meta.annotations.get("kubernetes.io/config.mirror").unwrap_or(&meta.uid)
    }

    /// The CPUs to which the kubelet has pinned the pod, unless we have granted it some ourselves.
    fn kubelet_pin(&self, kubelet: &Kubelet) -> Option<KubeletPin> {
        let meta = &self.pod.metadata;
        let cpuset = kubelet.pins.get(self.kubelet_uid()).filter(|_| self.grant.cpus.is_empty())?;
        Some(KubeletPin {
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            cpuset: cpuset.clone(),
            managed_by_kubelet: true,
        })
    }
}

fn or_else(cpus: CpuSet, fallback: &CpuSet) -> CpuSet {
    if cpus.0.is_empty() { fallback.clone() } else { cpus }
}

fn amount(list: &TextMap, resource: &str) -> Option<Amount> {
    quantity::amount(resource, list.get(resource)?).ok()
}

fn has_memory_limit_equal_to_request(container: &Container) -> bool {
    let [request, limit] = [&container.resources.requests, &container.resources.limits];
    amount(limit, "memory").is_some_and(|limit| amount(request, "memory").unwrap_or(limit) == limit)
}

/// The part of the node's capacity that is not allocatable.
pub(super) fn reserved_by_kubelet(node: &Node, resource: &str) -> Amount {
    let amounts =
        amount(&node.status.capacity, resource).zip(amount(&node.status.allocatable, resource));
    amounts.map_or(0, |(capacity, allocatable)| (capacity - allocatable).max(0))
}

/// Enough CPUs for `millicores`, chosen as the kubelet chooses those that it reserves.
fn lowest_cores(machine: &Machine, millicores: Amount) -> CpuSet {
    let mut processors: Vec<_> = machine.processors.iter().collect();
    processors.sort_by_key(|own| (own.socket, own.core, own.cpu));
    let numbered = processors.into_iter().zip(0..);
    numbered
        .take_while(|(_, before)| before * ONE_CPU < millicores)
        .map(|(own, _)| own.cpu)
        .collect()
}
