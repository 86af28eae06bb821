//! How much one object may ask of the scheduler.
//!
//! The API server limits only an object's size in bytes, and a megabyte holds tens of thousands of
//! containers or terms. Each limit here is well above what real workloads bring. `docs/security.md`
//! lists them.

use std::collections::HashSet;

use crate::objects::{Expression, LabelSelector, NodeSelectorTerm, Pod, PodAffinityTerm, TextMap};
use crate::wording::Figure;

/// The most of something that one object may have.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// What is counted, in the plural.
    pub what: &'static str,
    /// The most that is allowed.
    pub most: usize,
}

impl Limit {
    const fn new(most: usize, what: &'static str) -> Self {
        Self { what, most }
    }

    /// Fails with a message that gives both figures.
    pub fn check(self, count: usize) -> Result<(), String> {
        if count <= self.most {
            return Ok(());
        }
        let [count, most] = [count, self.most].map(|figure| Figure(figure as i128));
        Err(format!("it has {count} {}, and the limit is {most}", self.what))
    }
}

const CONTAINERS: Limit = Limit::new(256, "containers");
const RESOURCES: Limit = Limit::new(64, "different resources");
const LABELS: Limit = Limit::new(512, "labels");
const VOLUMES: Limit = Limit::new(512, "volumes");
const PORTS: Limit = Limit::new(2048, "ports");
const TOLERATIONS: Limit = Limit::new(256, "tolerations");
const POD_RULES: Limit = Limit::new(32, "pod affinity terms and spread constraints");
const EXPRESSIONS: Limit = Limit::new(512, "selector terms and expressions");
const VALUES: Limit = Limit::new(5000, "values in selectors");

/// Of one pod, for one kind of device.
pub(crate) const DEVICE_CONTAINERS: Limit = Limit::new(64, "containers that ask for devices");
/// Of one pod, in all its annotations that choose cards.
pub(crate) const CARD_FILTERS: Limit = Limit::new(256, "card models, ids and modes to choose by");
/// Of one pod.
pub(crate) const CARD_POLICIES: Limit = Limit::new(16, "card policies");
/// Of one pod.
pub(crate) const RESERVATION_AFFINITY: Limit = Limit::new(4096, "bytes of reservation affinity");
/// Of one gang.
pub(crate) const LEVELS: Limit = Limit::new(8, "preferred levels");
/// Of one gang.
pub(crate) const LINKS: Limit = Limit::new(stowage_core::model::MOST_LINKED_GANGS, "linked gangs");
/// Of one gang, as its object lists them.
pub(crate) const SUBGROUPS: Limit = Limit::new(256, "roles or subgroups");
/// Of one gang.
pub(crate) const SUBGROUP_DEPTH: Limit = Limit::new(8, "subgroups inside each other");
/// Every member is matched against it.
const SUBGROUP_EXPRESSIONS: Limit =
    Limit::new(64, "expressions, values and keys that pick a subgroup's pods");
/// Of one CEL expression, as in Kubernetes.
pub(crate) const SELECTOR_LENGTH: Limit = Limit::new(10 * 1024, "bytes");
/// Of all the different expressions in one object, which take time to parse.
pub(crate) const SELECTOR_LENGTHS: Limit = Limit::new(16 * 1024, "bytes of selectors");
/// Of one CEL expression.
pub(crate) const SELECTOR_DEPTH: Limit = Limit::new(64, "operations inside each other");
/// Of one pod.
const RESOURCE_CLAIMS: Limit = Limit::new(32, "ResourceClaims");
/// Of one ResourceClaim or DeviceClass. Kubernetes allows 32 requests, of 8 alternatives with 32 each.
pub(crate) const SELECTORS: Limit = Limit::new(256, "selectors");
/// Of one ResourceClaim, as in Kubernetes.
pub(crate) const DEVICE_REQUESTS: Limit = Limit::new(32, "requests or constraints");
/// Of one request, as in Kubernetes.
pub(crate) const ALTERNATIVES: Limit = Limit::new(8, "alternatives in one request");
/// Of one ResourceSlice, as in Kubernetes.
pub(crate) const SLICE_DEVICES: Limit = Limit::new(128, "devices in one slice");
/// Of one quota.
pub(crate) const QUOTA_RESOURCES: Limit = Limit::new(64, "resources in one list");
/// Every pod that might be evicted is matched against it.
const BUDGET_EXPRESSIONS: Limit = Limit::new(64, "expressions in a disruption budget's selector");
/// The length of the longest object name.
pub(crate) const GANG_NAME: Limit = Limit::new(253, "characters in the name of a gang");
/// The length of the longest label key.
pub(crate) const LEVEL_NAME: Limit = Limit::new(317, "characters in the name of a level");
/// Of one entry in a list of card models, ids or modes.
pub(crate) const CARD_NAME: Limit = Limit::new(253, "characters in a card's model, id or mode");

/// Every limit, for the test that holds the docs to them.
pub const ALL: [Limit; 23] = [
    CONTAINERS,
    DEVICE_CONTAINERS,
    RESOURCES,
    LABELS,
    VOLUMES,
    PORTS,
    TOLERATIONS,
    POD_RULES,
    EXPRESSIONS,
    VALUES,
    CARD_FILTERS,
    CARD_NAME,
    CARD_POLICIES,
    GANG_NAME,
    LINKS,
    LEVELS,
    LEVEL_NAME,
    SUBGROUPS,
    SUBGROUP_DEPTH,
    SUBGROUP_EXPRESSIONS,
    QUOTA_RESOURCES,
    BUDGET_EXPRESSIONS,
    RESERVATION_AFFINITY,
];

/// Checks the limits on a pod's spec and labels, in time that is linear in its size.
pub fn check_pod(pod: &Pod) -> Result<(), String> {
    let spec = &pod.spec;
    CONTAINERS.check(pod.all_containers().count())?;
    check_resources(pod)?;
    LABELS.check(pod.metadata.labels.iter().count())?;
    VOLUMES.check(spec.volumes.len())?;
    RESOURCE_CLAIMS.check(spec.resource_claims.len())?;
    PORTS.check(pod.all_containers().map(|container| container.ports.len()).sum())?;
    RESERVATION_AFFINITY.check(
        pod.metadata.annotations.get(crate::keys::RESERVATION_AFFINITY).map_or(0, str::len),
    )?;
    TOLERATIONS.check(spec.tolerations.len())?;
    POD_RULES.check(pod.affinity_terms().count() + spec.topology_spread_constraints.len())?;

    let mut size = SelectorSize::default();
    size.add_labels(&spec.node_selector);
    if let Some(nodes) = spec.affinity.as_ref().map(|affinity| &affinity.node_affinity) {
        let required = nodes.required.iter().flat_map(|selector| &selector.node_selector_terms);
        let preferred = nodes.preferred.iter().map(|term| &term.preference);
        required.chain(preferred).for_each(|term| size.add_node_term(term));
    }
    pod.affinity_terms().for_each(|term| size.add_pod_term(term));
    for constraint in &spec.topology_spread_constraints {
        size.add_selector(constraint.label_selector.as_ref());
        size.expressions += constraint.match_label_keys.len();
    }
    size.check()
}

/// Checks the limits on a disruption budget's selector.
pub fn check_budget(selector: Option<&LabelSelector>) -> Result<(), String> {
    let mut size = SelectorSize::default();
    size.add_selector(selector);
    BUDGET_EXPRESSIONS.check(size.expressions)?;
    size.check()
}

/// Checks the limits on what picks the pods of a subgroup: a selector, and so many label keys.
pub(crate) fn check_subgroup(selector: Option<&LabelSelector>, keys: usize) -> Result<(), String> {
    let mut size = SelectorSize::default();
    size.add_selector(selector);
    SUBGROUP_EXPRESSIONS.check(size.expressions + size.values + keys)
}

fn check_resources(pod: &Pod) -> Result<(), String> {
    let lists = pod.all_containers().map(|own| &own.resources).chain([&pod.spec.resources]);
    let lists = lists.flat_map(|own| [&own.requests, &own.limits]).chain([&pod.spec.overhead]);
    let names = lists.flat_map(TextMap::iter).map(|(name, _)| &**name);
    // Nearly every pod has so few that they need not be told apart.
    if names.clone().count() <= RESOURCES.most {
        return Ok(());
    }
    RESOURCES.check(names.collect::<HashSet<_>>().len())
}

#[derive(Default)]
struct SelectorSize {
    expressions: usize,
    values: usize,
}

impl SelectorSize {
    fn check(&self) -> Result<(), String> {
        EXPRESSIONS.check(self.expressions)?;
        VALUES.check(self.values)
    }

    fn add_labels(&mut self, labels: &TextMap) {
        self.expressions += labels.iter().count();
    }

    fn add_expressions(&mut self, expressions: &[Expression]) {
        self.expressions += expressions.len();
        self.values += expressions.iter().map(|own| own.values.len()).sum::<usize>();
    }

    fn add_selector(&mut self, selector: Option<&LabelSelector>) {
        if let Some(selector) = selector {
            self.add_labels(&selector.match_labels);
            self.add_expressions(&selector.match_expressions);
        }
    }

    fn add_node_term(&mut self, term: &NodeSelectorTerm) {
        self.expressions += 1;
        self.add_expressions(&term.match_expressions);
        self.add_expressions(&term.match_fields);
    }

    fn add_pod_term(&mut self, term: &PodAffinityTerm) {
        self.add_selector(term.label_selector.as_ref());
        self.add_selector(term.namespace_selector.as_ref());
        self.expressions += term.match_label_keys.len() + term.mismatch_label_keys.len();
        self.values += term.namespaces.len();
    }
}
