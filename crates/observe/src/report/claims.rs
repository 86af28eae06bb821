//! The devices that DRA drivers publish, and the ResourceClaims that hold them.

use std::collections::BTreeMap;

use serde::Serialize;
use stowage_api::wording;
use stowage_core::model::{DeviceResult, HeldClaim, Name};
use stowage_core::snapshot::{
    AssignedPod, AssignmentState, DeviceState, NodeView, PublishedDevice, Snapshot,
};

use super::sorted_nodes;

/// An allocated ResourceClaim of pods that are on nodes.
#[derive(Clone, Debug, Serialize)]
pub struct ClaimRow {
    /// The claim's namespace.
    pub namespace: Name,
    /// The claim's name.
    pub name: Name,
    /// Its devices, or its shares of them.
    pub devices: Vec<ClaimedDevice>,
    /// The names of its pods.
    pub pods: Vec<Name>,
    /// The nodes of those pods.
    pub nodes: Vec<Name>,
}

/// One result of a claim's allocation.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClaimedDevice {
    /// The request that it meets.
    pub request: Name,
    /// The driver that publishes it.
    pub driver: Name,
    /// Its pool.
    pub pool: Name,
    /// Its name in the pool.
    pub device: Name,
    /// For a share, what it takes of each capacity.
    pub consumed: BTreeMap<Name, String>,
    /// The claim only has admin access, and takes nothing from others.
    pub admin_access: bool,
}

/// A device that a DRA driver publishes.
#[derive(Clone, Debug, Serialize)]
pub struct PublishedRow {
    /// The one node that reaches it. `None` if several do.
    pub node: Option<Name>,
    /// The driver that publishes it.
    pub driver: Name,
    /// Its pool.
    pub pool: Name,
    /// Its name in the pool.
    pub device: Name,
    /// Its `productName`, if it has one.
    pub model: Option<Name>,
    /// `free`, `shared`, `allocated`, `blocked` by an overlapping partition, `tainted` or `unusable`.
    pub status: &'static str,
    /// What is taken of each capacity, as `USED/TOTAL`.
    pub capacities: BTreeMap<Name, String>,
    /// The claims that hold it, as `NAMESPACE/NAME`. Left empty for a device that several nodes reach.
    pub claims: Vec<String>,
}

/// The word for a state in JSON and in metrics.
pub(crate) fn device_status(state: DeviceState) -> &'static str {
    match state {
        DeviceState::Free => "free",
        DeviceState::Shared => "shared",
        DeviceState::Allocated => "allocated",
        DeviceState::Blocked => "blocked",
        DeviceState::Tainted => "tainted",
        DeviceState::Unusable => "unusable",
    }
}

impl ClaimRow {
    pub(super) fn new(HeldClaim { key, allocation, .. }: &HeldClaim) -> Self {
        let device = |own: &DeviceResult| ClaimedDevice {
            request: own.request.clone(),
            driver: own.pool.driver.clone(),
            pool: own.pool.name.clone(),
            device: own.device.clone(),
            consumed: (own.consumed.iter().flatten())
                .map(|(name, amount)| (name.clone(), wording::capacity(name, *amount)))
                .collect(),
            admin_access: own.admin_access,
        };
        let devices = allocation.results.iter().map(device).collect();
        Self {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            devices,
            pods: Vec::new(),
            nodes: Vec::new(),
        }
    }

    /// "gpu-0 (4Gi memory), gpu-1".
    pub fn devices_in_words(&self) -> String {
        let device = |own: &ClaimedDevice| {
            let shares = own.consumed.iter().map(|(name, amount)| format!("{amount} {name}"));
            let remarks =
                Vec::from_iter(shares.chain(own.admin_access.then(|| "admin access".to_owned())));
            if remarks.is_empty() {
                own.device.to_string()
            } else {
                format!("{} ({})", own.device, remarks.join(", "))
            }
        };
        Vec::from_iter(self.devices.iter().map(device)).join(", ")
    }
}

impl PublishedRow {
    fn new(
        PublishedDevice { device, state, used }: &PublishedDevice,
        node: Option<&NodeView>,
    ) -> Self {
        let capacities = device.capacities.iter().zip(used).map(|(own, used)| {
            (
                own.name.clone(),
                [*used, own.total].map(|amount| wording::capacity(&own.name, amount)).join("/"),
            )
        });
        let holds_it = |claim: &&HeldClaim| {
            claim
                .allocation
                .results
                .iter()
                .any(|own| own.device == device.name && own.pool == device.pool)
        };
        let claims =
            node.into_iter().flat_map(present).flat_map(|own| &own.claims).filter(holds_it);
        let mut claims = Vec::from_iter(claims.map(|claim| claim.key.to_string()));
        claims.sort_unstable();
        claims.dedup();
        Self {
            node: node.map(|node| node.name().clone()),
            driver: device.pool.driver.clone(),
            pool: device.pool.name.clone(),
            device: device.name.clone(),
            model: device.model().cloned(),
            status: device_status(*state),
            capacities: capacities.collect(),
            claims,
        }
    }

    /// The devices that are published for this node alone.
    pub(crate) fn all_of(node: &NodeView) -> impl Iterator<Item = Self> {
        node.report.published.iter().map(|own| Self::new(own, Some(node)))
    }

    /// "cores 30/100, memory 4Gi/40Gi".
    pub fn capacities_in_words(&self) -> String {
        Vec::from_iter(self.capacities.iter().map(|(name, usage)| format!("{name} {usage}")))
            .join(", ")
    }
}

fn present(node: &NodeView) -> impl Iterator<Item = &AssignedPod> {
    node.pods.iter().filter(|own| own.state != AssignmentState::Reserved)
}

/// Every published device, in order of node, and then those that several nodes reach.
pub fn published_devices(snapshot: &Snapshot) -> Vec<PublishedRow> {
    let shared = snapshot.shared_devices.iter().map(|own| PublishedRow::new(own, None));
    sorted_nodes(snapshot)
        .iter()
        .flat_map(|node| PublishedRow::all_of(node))
        .chain(shared)
        .collect()
}

/// In order of namespace and name.
pub fn claims(snapshot: &Snapshot) -> Vec<ClaimRow> {
    let mut rows = BTreeMap::new();
    for node in sorted_nodes(snapshot) {
        for (pod, claim) in
            present(&node).flat_map(|own| own.claims.iter().map(|claim| (&own.pod, claim)))
        {
            let row = rows.entry(claim.key.clone()).or_insert_with(|| ClaimRow::new(claim));
            row.pods.push(pod.key.name.clone());
            row.nodes.extend((row.nodes.last() != Some(node.name())).then(|| node.name().clone()));
        }
    }
    rows.into_values().collect()
}
