//! Whether a pod's volumes can be had on a node, with kube-scheduler's meaning.
//!
//! Two rules go further, because a gang's members are placed before any volume exists: new volumes
//! are added up against the reported capacity, and a shared claim is not tied to one node.

use std::collections::BTreeSet;

use crate::holder::NodeId;
use crate::ledger::{Ledger, Storage};
use crate::model::{
    AccessModes, Amount, Claim, ClaimState, CsiVolume, Mount, Name, Node, ObjectKey,
    StorageCapacity, StorageClass, Supply, Volume, VolumeBinding,
};
use crate::reason::{Cause, ClaimProblem, Rejection, VolumeRejection};

const ZONE_LABELS: [&str; 4] = [
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

/// A pod's claims, looked up once for a whole search.
pub(super) struct VolumeNeeds<'a> {
    ledger: &'a Ledger,
    bound: Vec<(&'a ObjectKey, &'a Volume)>,
    /// Smallest first, so that a small claim does not take the only large volume.
    unbound: Vec<Unbound<'a>>,
    attachable: BTreeSet<CsiVolume>,
}

/// A claim that waits for its pod's node, with what could supply it on some node.
struct Unbound<'a> {
    key: &'a ObjectKey,
    claim: &'a Claim,
    class: &'a StorageClass,
    /// The volume that is set aside for it, else all that suit it, smallest first.
    volumes: Vec<(&'a Name, &'a Volume)>,
    /// The capacity reports that are large enough for it. `None` if the driver makes no reports.
    capacities: Option<Vec<&'a StorageCapacity>>,
}

impl<'a> Unbound<'a> {
    fn new(
        storage: &'a Storage,
        key: &'a ObjectKey,
        claim: &'a Claim,
        class: &'a StorageClass,
    ) -> Self {
        let usable = storage.volumes_of(&claim.class, claim.bytes).filter(|(_, volume)| {
            !volume.terminating
                && (volume.block, &volume.attributes_class)
                    == (claim.block, &claim.attributes_class)
        });
        let mut volumes = Vec::new();
        for (name, volume) in usable {
            if let Some((owner, uid)) = &volume.claim {
                if owner == key && uid.as_ref().is_none_or(|uid| *uid == claim.uid) {
                    volumes = vec![(name, volume)];
                    break;
                }
            } else if volume.available
                && volume.access.include(claim.access)
                && claim.selector.matches(&volume.labels)
                && !storage.is_promised(name)
            {
                volumes.push((name, volume));
            }
        }
        let reports =
            class.provisioner.as_ref().and_then(|driver| storage.reports_capacity.get(driver));
        let capacities = (reports == Some(&true)).then(|| {
            let is_large_enough = |report: &&StorageCapacity| {
                report.class == claim.class && report.largest_volume >= claim.bytes
            };
            storage.capacities.values().filter(is_large_enough).collect()
        });
        Self { key, claim, class, volumes, capacities }
    }

    /// `chosen` holds the decisions for the pod's earlier claims.
    fn supply(
        &self,
        ledger: &Ledger,
        node: &Node,
        chosen: &[VolumeBinding],
        may_use: &dyn Fn(&Name) -> bool,
    ) -> Result<Supply, VolumeRejection> {
        let storage = &ledger.storage;
        let allowed = self.class.topologies.as_ref().is_none_or(|allowed| allowed.matches(node));
        if let Some(promised) = storage.promise(self.key) {
            let is_reachable = match promised {
                Supply::Existing(name) => {
                    storage.volumes.get(name).is_some_and(|volume| reaches(node, volume))
                }
                Supply::Provision(selected) => {
                    *selected == node.name || (self.claim.access.allow_many_nodes() && allowed)
                }
            };
            return is_reachable.then(|| promised.clone()).ok_or(VolumeRejection::Unreachable);
        }
        let usable = |(name, volume): &&(&Name, &Volume)| reaches(node, volume) && may_use(name);
        let mut free =
            self.volumes.iter().filter(usable).map(|(name, _)| Supply::Existing((*name).clone()));
        match &self.claim.selected_node {
            Some(selected) if *selected != node.name => return Err(VolumeRejection::Unreachable),
            None if let Some(supply) =
                free.find(|own| chosen.iter().all(|other| other.supply != *own)) =>
            {
                return Ok(supply);
            }
            _ => {}
        }
        // A volume that is set aside for the claim will be bound to it whatever we decide.
        let has_own_volume =
            |(_, volume): &(_, &Volume)| volume.claim.is_some() && reaches(node, volume);
        if self.class.provisioner.is_none()
            || !allowed
            || self.volumes.iter().any(|own| has_own_volume(own) && !may_use(own.0))
        {
            return Err(VolumeRejection::NoVolume);
        }
        if storage.was_refused(self.key, &node.name) || !self.has_capacity(ledger, node, chosen) {
            return Err(VolumeRejection::NoCapacity);
        }
        Ok(Supply::Provision(node.name.clone()))
    }

    /// Whether a report covers this volume as well as the new volumes that it does not show yet.
    fn has_capacity(&self, ledger: &Ledger, node: &Node, chosen: &[VolumeBinding]) -> bool {
        let Some(reports) = &self.capacities else { return true };
        let storage = &ledger.storage;
        let bytes = |claim: &Claim| if claim.class == self.claim.class { claim.bytes } else { 0 };
        let is_new = |binding: &&VolumeBinding| {
            matches!(binding.supply, Supply::Provision(_))
                && storage.promise(&binding.claim).is_none()
        };
        let own_claims =
            chosen.iter().filter(is_new).filter_map(|own| storage.claims.get(&own.claim));
        let own: Amount = own_claims.map(bytes).sum::<Amount>() + self.claim.bytes;
        reports.iter().filter(|report| report.nodes.matches(&node.labels)).any(|report| {
            let is_covered = |node: &Name| {
                let id = ledger.find_node(node);
                id.is_some_and(|id| report.nodes.matches(&ledger.node(id).object.labels))
            };
            let promised = storage.promised_new_volumes().filter(|(_, node)| is_covered(node));
            report.total.is_none_or(|total| {
                own + promised.map(|(claim, _)| bytes(claim)).sum::<Amount>() <= total
            })
        })
    }
}

impl<'a> VolumeNeeds<'a> {
    pub fn new(ledger: &'a Ledger, mounts: &'a [Mount]) -> Result<Self, Cause> {
        let attachable = mounts.iter().filter_map(|m| attachable(&ledger.storage, m)).collect();
        let mut needs = Self { ledger, bound: Vec::new(), unbound: Vec::new(), attachable };
        for mount in mounts {
            if let Mount::Claim { key, owner } = mount {
                needs.add(key, owner.as_ref()).map_err(|why| Cause::Claim(key.clone(), why))?;
            }
        }
        needs.unbound.sort_by_key(|own| (own.claim.bytes, own.key));
        needs.unbound.dedup_by_key(|own| own.key);
        Ok(needs)
    }

    fn add(&mut self, key: &'a ObjectKey, owner: Option<&Name>) -> Result<(), ClaimProblem> {
        let storage = &self.ledger.storage;
        let claim = storage.claims.get(key).ok_or(ClaimProblem::Missing)?;
        if owner.is_some() && claim.owner.as_ref() != owner {
            return Err(ClaimProblem::NotOwned);
        }
        if claim.access.include(AccessModes::ONE_POD) && storage.in_use(key) {
            return Err(ClaimProblem::InUse);
        }
        match &claim.state {
            ClaimState::Terminating => return Err(ClaimProblem::Terminating),
            ClaimState::Lost => return Err(ClaimProblem::Lost),
            ClaimState::Binding => return Err(ClaimProblem::Unbound),
            ClaimState::Bound(volume) => {
                self.bound.push((key, storage.volumes.get(volume).ok_or(ClaimProblem::Lost)?));
            }
            ClaimState::Unbound => {
                let class = storage.classes.get(&claim.class).filter(|c| c.waits_for_consumer);
                self.unbound.push(Unbound::new(
                    storage,
                    key,
                    claim,
                    class.ok_or(ClaimProblem::Unbound)?,
                ));
            }
        }
        Ok(())
    }

    /// How the unbound claims would be supplied on this node. `may_use` limits the choice among
    /// existing volumes.
    pub fn check(
        &self,
        id: NodeId,
        may_use: &dyn Fn(&Name) -> bool,
    ) -> Result<Vec<VolumeBinding>, Rejection> {
        let node = &*self.ledger.node(id).object;
        let cut_off =
            |(_, volume): &&(_, &Volume)| !reaches(node, volume) || !in_zone(node, volume);
        if let Some((key, _)) = self.bound.iter().find(cut_off) {
            return Err(Rejection::Volume((*key).clone(), VolumeRejection::Unreachable));
        }
        let mut bindings = Vec::new();
        for unbound in &self.unbound {
            let (key, supply) =
                (unbound.key, unbound.supply(self.ledger, node, &bindings, may_use));
            let supply = supply.map_err(|why| Rejection::Volume(key.clone(), why))?;
            bindings.push(VolumeBinding { claim: key.clone(), supply });
        }
        if !self.attachable.is_empty() {
            self.check_attach_limits(id, node)?;
        }
        Ok(bindings)
    }

    fn check_attach_limits(&self, id: NodeId, node: &Node) -> Result<(), Rejection> {
        let storage = &self.ledger.storage;
        let Some(limits) = storage.attach_limits.get(&node.name) else { return Ok(()) };
        let mounts = self.ledger.holders_on(id).flat_map(|(_, holder)| &holder.class.mounts);
        let in_use: BTreeSet<CsiVolume> = mounts.filter_map(|m| attachable(storage, m)).collect();
        let attached = storage.attached_to(&node.name).filter_map(|volume| volume.csi.as_ref());
        let lingering: Vec<_> = attached.filter(|volume| !in_use.contains(volume)).collect();
        for (driver, limit) in limits {
            let is_its = |volume: &&CsiVolume| volume.driver == *driver;
            let new = self.attachable.difference(&in_use).filter(is_its).count();
            let old = in_use.iter().chain(lingering.iter().copied()).filter(is_its).count();
            if new > 0 && old + new > *limit as usize {
                return Err(Rejection::AttachLimit(driver.clone(), *limit));
            }
        }
        Ok(())
    }
}

/// The attachment that a mount takes or, once it is provisioned, will take.
fn attachable(storage: &Storage, mount: &Mount) -> Option<CsiVolume> {
    let key = match mount {
        Mount::Inline(volume) => return Some(volume.clone()),
        Mount::Claim { key, .. } => key,
    };
    let claim = storage.claims.get(key)?;
    if let ClaimState::Bound(name) = &claim.state
        && let Some(volume) = storage.volumes.get(name)
    {
        return volume.csi.clone();
    }
    let driver = storage.classes.get(&claim.class)?.provisioner.clone()?;
    Some(CsiVolume { driver, handle: key.to_string().into() })
}

fn reaches(node: &Node, volume: &Volume) -> bool {
    volume.affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
}

/// A node with no zone label at all is taken to be in a cluster of one zone.
fn in_zone(node: &Node, volume: &Volume) -> bool {
    let within = volume.zones.iter().all(|zones| {
        let own = zones.labels.iter().find_map(|label| node.labels.get(label));
        own.is_some_and(|own| zones.values.contains(own))
    });
    within || ZONE_LABELS.iter().all(|label| node.labels.get(label).is_none())
}
