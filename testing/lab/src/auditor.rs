//! Checks from outside, at every bind, that no card or node is promised more than it has.
//!
//! A pod holds what its record said when it was first seen bound, until it is over or gone. The
//! watch shows every moment, except those that a restart of the API server folds into one list.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use http::Method;
use serde_json::Value;

use crate::plugin::persist;
use crate::pods::{containers, is_sidecar, milli, milli_request};
use crate::{Api, Change, Object, Vendor, Watch, eventually, locked, node_path};

/// Something on a node that can run out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum NodeResource {
    /// In thousandths.
    Resource(&'static str),
    CardMemory(&'static str, String),
    CardCores(&'static str, String),
    CardSlots(&'static str, String),
}

type Amounts = BTreeMap<NodeResource, u64>;

const NODE_RESOURCES: [&str; 4] = ["cpu", "memory", Vendor::NVIDIA.count, Vendor::MYDEVICE.count];

/// Follows all pods until it is dropped.
pub struct Auditor {
    api: Api,
    accounting: Arc<Mutex<Accounting>>,
    watch: Watch,
}

#[derive(Default)]
struct Accounting {
    /// Each pod as it was first seen bound, and whether its init containers are done.
    holders: HashMap<String, HashMap<String, (Value, bool)>>,
    /// The node of each holder, by UID.
    node_of: HashMap<String, String>,
    nodes: HashMap<String, Value>,
    /// The latest version seen of each pod that exists, by UID.
    versions: HashMap<String, u64>,
    binds: usize,
    violations: BTreeSet<String>,
}

impl Auditor {
    /// Starts auditing the pods whose scheduler is `stowage`. Other pods only count as load.
    pub fn start(api: &Api) -> Self {
        let accounting = Arc::new(Mutex::new(Accounting::default()));
        let (kept, reader) = (Arc::clone(&accounting), api.clone());
        let watch =
            Watch::start(api, "/api/v1/pods", move |changes| locked(&kept).enter(&reader, changes));
        Self { api: api.clone(), accounting, watch }
    }

    /// How many binds it has checked.
    pub fn binds(&self) -> usize {
        self.catch_up();
        locked(&self.accounting).binds
    }

    /// Every overcommitment, and every record that differs from its pod's request, up to now.
    pub fn violations(&self) -> Vec<String> {
        self.catch_up();
        locked(&self.accounting).violations.iter().cloned().collect()
    }

    fn catch_up(&self) {
        eventually("the auditor has seen the pods as they are", || {
            assert!(self.watch.is_alive(), "the auditor has crashed");
            let pods = self.api.pods();
            let accounting = locked(&self.accounting);
            pods.len() == accounting.versions.len()
                && pods.iter().all(|pod| accounting.versions.get(pod.uid()) >= Some(&revision(pod)))
        });
    }
}

fn revision(object: &Value) -> u64 {
    object.version().parse().expect("a revision of etcd")
}

impl Accounting {
    fn enter(&mut self, api: &Api, changes: &[Change]) {
        let mut arrivals = Vec::new();
        for change in changes {
            match *change {
                Change::Put(pod) => {
                    self.versions.insert(pod.uid().to_owned(), revision(pod));
                    if pod.is_over() {
                        self.release(pod.uid());
                    } else if self.hold(pod) && pod["spec"]["schedulerName"] == "stowage" {
                        arrivals.push(pod);
                    }
                }
                Change::Gone(uid) => {
                    self.versions.remove(uid);
                    self.release(uid);
                }
            }
        }
        for pod in arrivals {
            self.audit(api, pod);
        }
    }

    /// Tells whether the pod has just become a holder.
    fn hold(&mut self, pod: &Value) -> bool {
        let Some(node) = pod.node() else { return false };
        let holders = self.holders.entry(node.to_owned()).or_default();
        let (_, initialized) =
            holders.entry(pod.uid().to_owned()).or_insert_with(|| (pod.clone(), false));
        *initialized |= pod.condition("Initialized").is_some_and(|it| it["status"] == "True");
        self.node_of.insert(pod.uid().to_owned(), node.to_owned()).is_none()
    }

    fn release(&mut self, uid: &str) {
        if let Some(holders) = self.node_of.remove(uid).and_then(|node| self.holders.get_mut(&node))
        {
            holders.remove(uid);
        }
    }

    fn audit(&mut self, api: &Api, pod: &Value) {
        self.binds += 1;
        let node = pod.text("/spec/nodeName");
        // The node is read again before a violation is reported, since its capacity may have grown.
        if !self.findings(node, pod).is_empty() {
            if let Ok(fresh) = persist(api, Method::GET, &node_path(node), &Value::Null) {
                self.nodes.insert(node.to_owned(), fresh);
            }
            let bind = format!("{} was bound to {node}", pod.name());
            let findings = self.findings(node, pod);
            self.violations.extend(findings.iter().map(|finding| format!("{bind}: {finding}")));
        }
    }

    fn findings(&self, node_name: &str, pod: &Value) -> Vec<String> {
        let Some(node) = self.nodes.get(node_name) else {
            return vec!["there is no such node".to_owned()];
        };
        let capacity = capacity(node);
        let mut used = Amounts::new();
        for (holder, initialized) in self.holders[node_name].values() {
            add(&mut used, &holding(holder, *initialized));
        }
        let (_, initialized) = self.holders[node_name][pod.uid()];
        let overcommitted =
            holding(pod, initialized).into_iter().filter_map(|(node_resource, own)| {
                let (used, capacity) =
                    (used[&node_resource], capacity.get(&node_resource).copied().unwrap_or(0));
                (own > 0 && used > capacity)
                    .then(|| format!("{node_resource:?} is at {used} of {capacity}"))
            });
        overcommitted.chain(record_errors(node, pod)).collect()
    }
}

fn capacity(node: &Value) -> Amounts {
    let allocatable =
        |name| (NodeResource::Resource(name), milli(&node["status"]["allocatable"][name]));
    let mut capacity: Amounts =
        NODE_RESOURCES.into_iter().chain(["pods"]).map(allocatable).collect();
    for vendor in Vendor::ALL {
        for card in vendor.cards(node) {
            capacity.extend(on_card(vendor, &card.id, [card.mib, card.cores, card.slots]));
        }
    }
    capacity
}

fn on_card(
    vendor: Vendor,
    card: &str,
    amounts: [u64; 3],
) -> impl Iterator<Item = (NodeResource, u64)> {
    let supplies = [NodeResource::CardMemory, NodeResource::CardCores, NodeResource::CardSlots];
    supplies
        .map(|node_resource| node_resource(vendor.word, card.to_owned()))
        .into_iter()
        .zip(amounts)
}

/// The most that a pod can still need at any one time. Kubernetes counts the node's own resources
/// at their peak for the pod's whole life, while cards are free again after the init containers.
fn holding(pod: &Value, initialized: bool) -> Amounts {
    let init_containers = pod.items("/spec/initContainers").len();
    let records = Vendor::ALL.map(|vendor| (vendor, vendor.record(pod)));
    let mut lasting = Amounts::from([(NodeResource::Resource("pods"), 1000)]);
    let mut peak = Amounts::new();
    for (index, container) in containers(pod).enumerate() {
        let ends_before_main = index < init_containers && !is_sidecar(container);
        let request = |name| (NodeResource::Resource(name), milli_request(container, name));
        let mut own = Amounts::from(NODE_RESOURCES.map(request));
        for (vendor, record) in records.iter().filter(|_| !(ends_before_main && initialized)) {
            for share in record.get(index).into_iter().flatten() {
                add(
                    &mut own,
                    &on_card(*vendor, &share.card, [share.mib, share.cores, 1]).collect(),
                );
            }
        }
        add(&mut own, &lasting);
        if !ends_before_main {
            lasting.clone_from(&own);
        }
        for (node_resource, amount) in own {
            let highest = peak.entry(node_resource).or_default();
            *highest = amount.max(*highest);
        }
    }
    peak
}

fn add(sum: &mut Amounts, more: &Amounts) {
    for (node_resource, amount) in more {
        *sum.entry(node_resource.clone()).or_default() += amount;
    }
}

/// A record that understates its pod would hide an overcommitment.
fn record_errors(node: &Value, pod: &Value) -> Vec<String> {
    let mut errors = Vec::new();
    for vendor in Vendor::ALL.into_iter().filter(|it| node.annotation(it.register).is_some()) {
        let (cards, record) = (vendor.cards(node), vendor.record(pod));
        for (index, container) in containers(pod).enumerate() {
            let asked = |resource| milli_request(container, resource) / 1000;
            let shares = record.get(index).map_or(&[][..], Vec::as_slice);
            let served = cards.iter().filter(|card| {
                let mib = Some(asked(vendor.memory)).filter(|&mib| mib > 0).unwrap_or(card.mib);
                shares.iter().any(|it| {
                    it.card == card.id && it.mib == mib && it.cores >= asked(vendor.cores)
                })
            });
            if [shares.len(), served.count()] != [asked(vendor.count) as usize; 2] {
                let (name, request) =
                    (container.text("/name"), &container["resources"]["requests"]);
                errors.push(format!("{name} asks for {request} but its record is {shares:?}"));
            }
        }
    }
    errors
}
