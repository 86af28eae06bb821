//! Gets a placed pod's claims bound, by the same two writes that kube-scheduler makes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stowage_api::objects::Meta;
use stowage_core::model::{
    ClaimState, Moment, Name, Node, NodeSelector, ObjectKey, Placement, StorageChange, Supply,
    VolumeBinding,
};

use crate::protocol::{Call, ObjectRef, ResourceVersion};

const TIMEOUT: Duration = Duration::from_secs(600);

struct Claim {
    target: ObjectRef,
    state: ClaimState,
    selected_node: Option<Name>,
}

struct Volume {
    target: ObjectRef,
    claim: Option<(ObjectKey, Option<Name>)>,
    affinity: Option<NodeSelector>,
}

#[derive(Default)]
pub(super) struct VolumeBinder {
    claims: BTreeMap<ObjectKey, Claim>,
    volumes: BTreeMap<Name, Volume>,
    /// The uids of the pods whose binds depend on each claim, and on each volume. A volume's key
    /// has an empty namespace.
    subscribers: BTreeMap<ObjectKey, BTreeSet<Name>>,
}

/// For each claim or volume of one bind, a version at which it is known to contain our write.
#[derive(Default)]
pub(super) struct VolumeWrites(BTreeMap<ObjectKey, ResourceVersion>);

pub(super) enum VolumeProgress {
    Ready,
    Write(Call),
    /// The volume controller or a provisioner has until this time to bind the claims.
    Waiting(Moment),
    Failed(String),
}

impl VolumeWrites {
    pub fn record(&mut self, call: &Call, version: ResourceVersion) {
        self.0.extend(call.target().map(|target| (target.key.clone(), version)));
    }

    /// Sends `write` unless it has been sent already. `None` means waiting for the watch.
    fn ensure(
        &mut self,
        object: &ObjectRef,
        shows_write: bool,
        write: Call,
    ) -> Option<VolumeProgress> {
        let version = object.version?;
        match self.0.get(&object.key) {
            _ if shows_write => {
                self.0.insert(object.key.clone(), version);
                None
            }
            None => Some(VolumeProgress::Write(write)),
            Some(written) if version < *written => None,
            // A provisioner that cannot serve the node removes our annotation again.
            Some(_) => {
                Some(VolumeProgress::Failed(format!("{} was handed back unbound", object.key)))
            }
        }
    }
}

fn dependencies(placement: &Placement) -> impl Iterator<Item = ObjectKey> {
    placement.volumes.iter().flat_map(|VolumeBinding { claim, supply }| {
        let volume = match supply {
            Supply::Existing(volume) => Some(ObjectKey::new("", volume.clone())),
            Supply::Provision(_) => None,
        };
        volume.into_iter().chain([claim.clone()])
    })
}

impl VolumeBinder {
    /// Takes in a change to a claim or a volume, and returns the pods whose binds depend on it.
    pub fn update(&mut self, meta: &Meta, change: &StorageChange) -> impl Iterator<Item = &Name> {
        let target = ObjectRef::of(meta).at(ResourceVersion::of(meta));
        let mut affected = vec![meta.key()];
        match change {
            StorageChange::Claim(key, None) => drop(self.claims.remove(key)),
            StorageChange::Claim(key, Some(claim)) => {
                let (state, selected_node) = (claim.state.clone(), claim.selected_node.clone());
                self.claims.insert(key.clone(), Claim { target, state, selected_node });
            }
            StorageChange::Volume(name, None) => drop(self.volumes.remove(name)),
            StorageChange::Volume(name, Some(volume)) => {
                let (claim, affinity) = (volume.claim.clone(), volume.affinity.clone());
                affected.extend(claim.iter().map(|(key, _)| key.clone()));
                self.volumes.insert(name.clone(), Volume { target, claim, affinity });
            }
            _ => {}
        }
        affected.into_iter().filter_map(|key| self.subscribers.get(&key)).flatten()
    }

    pub fn subscribe(&mut self, uid: &Name, placement: &Placement) {
        for key in dependencies(placement) {
            self.subscribers.entry(key).or_default().insert(uid.clone());
        }
    }

    pub fn unsubscribe(&mut self, uid: &Name, placement: &Placement) {
        for key in dependencies(placement) {
            let Some(subscribers) = self.subscribers.get_mut(&key) else { continue };
            subscribers.remove(uid);
            if subscribers.is_empty() {
                self.subscribers.remove(&key);
            }
        }
    }

    pub fn footprint(&self) -> usize {
        self.claims.len() + self.volumes.len() + self.subscribers.len()
    }

    /// The next step for a pod that was placed at `since`.
    pub fn advance(
        &self,
        writes: &mut VolumeWrites,
        placement: &Placement,
        since: Moment,
        now: Moment,
    ) -> VolumeProgress {
        let mut awaited = None;
        for binding in &placement.volumes {
            match self.advance_claim(writes, binding, &placement.node) {
                Some(VolumeProgress::Ready) => {}
                Some(progress) => return progress,
                None => awaited = Some(&binding.claim),
            }
        }
        match awaited {
            None => VolumeProgress::Ready,
            Some(_) if now < since + TIMEOUT => VolumeProgress::Waiting(since + TIMEOUT),
            Some(claim) => {
                VolumeProgress::Failed(format!("claim {claim} was not bound in 10 minutes"))
            }
        }
    }

    /// `None` means that the claim is still being bound.
    fn advance_claim(
        &self,
        writes: &mut VolumeWrites,
        VolumeBinding { claim: key, supply }: &VolumeBinding,
        node: &Node,
    ) -> Option<VolumeProgress> {
        let failed = |what: &str| Some(VolumeProgress::Failed(format!("claim {key} {what}")));
        let Some(claim) = self.claims.get(key) else { return failed("is gone") };
        match (&claim.state, supply) {
            (ClaimState::Terminating, _) => failed("is being deleted"),
            (ClaimState::Lost, _) => failed("has lost its volume"),
            (ClaimState::Binding, _) => None,
            (ClaimState::Bound(name), _) => match &self.volumes.get(name)?.affinity {
                Some(affinity) if !affinity.matches(node) => {
                    failed(&format!("got volume {name}, which the node cannot reach"))
                }
                _ => Some(VolumeProgress::Ready),
            },
            (ClaimState::Unbound, Supply::Provision(node)) => match &claim.selected_node {
                Some(other) if other != node => failed(&format!("is provisioned for {other}")),
                selected => {
                    let write =
                        Call::SelectNode { claim: claim.target.clone(), node: node.clone() };
                    writes.ensure(&claim.target, selected.is_some(), write)
                }
            },
            (ClaimState::Unbound, Supply::Existing(name)) => {
                let is_for_another = |(owner, uid): &(ObjectKey, Option<Name>)| {
                    owner != key || uid.as_ref().is_some_and(|uid| *uid != claim.target.uid)
                };
                let volume = self.volumes.get(name);
                let Some(volume) = volume.filter(|it| !it.claim.iter().any(is_for_another)) else {
                    return failed(&format!("can no longer have volume {name}"));
                };
                let (target, claim) = (&volume.target, claim.target.clone());
                let write = Call::ReserveVolume { volume: target.clone(), claim };
                writes.ensure(target, volume.claim.is_some(), write)
            }
        }
    }
}
