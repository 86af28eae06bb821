//! Gets a placed pod's claims bound, by the same two writes that kube-scheduler makes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stowage_api::objects::Meta;
use stowage_core::Event;
use stowage_core::model::{
    ClaimState, Moment, Name, Node, NodeSelector, ObjectKey, Placement, StorageChange, Supply,
    VolumeBinding,
};

use super::Driver;
use super::agenda::Job;
use crate::protocol::{Call, Target, Version};

const TIMEOUT: Duration = Duration::from_secs(600);

struct Claim {
    target: Target,
    state: ClaimState,
    selected_node: Option<Name>,
}

struct Volume {
    target: Target,
    claim: Option<(ObjectKey, Option<Name>)>,
    affinity: Option<NodeSelector>,
}

#[derive(Default)]
pub(super) struct Storage {
    claims: BTreeMap<ObjectKey, Claim>,
    volumes: BTreeMap<Name, Volume>,
    /// The pods whose binds depend on each claim, and on each volume (which has no namespace).
    waiters: BTreeMap<ObjectKey, BTreeSet<Name>>,
}

/// For each claim or volume of one bind, a version at which it was known to carry our choice.
#[derive(Default)]
pub(super) struct Supplies(BTreeMap<ObjectKey, Version>);

pub(super) enum Progress {
    Ready,
    Write(Call),
    /// For the volume controller or a provisioner, until this time.
    Waiting(Moment),
    Failed(String),
}

impl Supplies {
    pub fn written(&mut self, call: &Call, version: Version) {
        self.0.extend(call.target().map(|target| (target.key.clone(), version)));
    }

    /// What to do about an object that does or does not show our choice. `None` is to wait.
    fn pursue(&mut self, object: &Target, shows_choice: bool, write: Call) -> Option<Progress> {
        let version = object.version?;
        match self.0.get(&object.key) {
            _ if shows_choice => {
                self.0.insert(object.key.clone(), version);
                None
            }
            None => Some(Progress::Write(write)),
            Some(written) if version < *written => None,
            // This is how a provisioner says that it cannot serve the node.
            Some(_) => Some(Progress::Failed(format!("{} was handed back unbound", object.key))),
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

impl Storage {
    pub fn watch_claims(&mut self, uid: &Name, placement: &Placement) {
        for key in dependencies(placement) {
            self.waiters.entry(key).or_default().insert(uid.clone());
        }
    }

    pub fn unwatch_claims(&mut self, uid: &Name, placement: &Placement) {
        for key in dependencies(placement) {
            let Some(waiters) = self.waiters.get_mut(&key) else { continue };
            waiters.remove(uid);
            if waiters.is_empty() {
                self.waiters.remove(&key);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.claims.len() + self.volumes.len() + self.waiters.len()
    }

    /// The next step for a pod that was placed at `since`.
    pub fn supply(
        &self,
        supplies: &mut Supplies,
        placement: &Placement,
        since: Moment,
        now: Moment,
    ) -> Progress {
        let mut awaited = None;
        for binding in &placement.volumes {
            match self.supply_one(supplies, binding, &placement.node) {
                Some(Progress::Ready) => {}
                Some(progress) => return progress,
                None => awaited = Some(&binding.claim),
            }
        }
        match awaited {
            None => Progress::Ready,
            Some(_) if now < since + TIMEOUT => Progress::Waiting(since + TIMEOUT),
            Some(claim) => Progress::Failed(format!("claim {claim} was not bound in 10 minutes")),
        }
    }

    fn supply_one(
        &self,
        supplies: &mut Supplies,
        VolumeBinding { claim: key, supply }: &VolumeBinding,
        node: &Node,
    ) -> Option<Progress> {
        let failed = |what: &str| Some(Progress::Failed(format!("claim {key} {what}")));
        let Some(claim) = self.claims.get(key) else { return failed("is gone") };
        match (&claim.state, supply) {
            (ClaimState::Terminating, _) => failed("is being deleted"),
            (ClaimState::Lost, _) => failed("has lost its volume"),
            (ClaimState::Binding, _) => None,
            (ClaimState::Bound(name), _) => match &self.volumes.get(name)?.affinity {
                Some(affinity) if !affinity.matches(node) => {
                    failed(&format!("got volume {name}, which the node cannot reach"))
                }
                _ => Some(Progress::Ready),
            },
            (ClaimState::Unbound, Supply::Provision(node)) => match &claim.selected_node {
                Some(other) if other != node => failed(&format!("is provisioned for {other}")),
                selected => {
                    let write =
                        Call::SelectNode { claim: claim.target.clone(), node: node.clone() };
                    supplies.pursue(&claim.target, selected.is_some(), write)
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
                supplies.pursue(target, volume.claim.is_some(), write)
            }
        }
    }
}

impl Driver {
    /// Follows a claim or a volume, given what the core is told of it.
    pub(super) fn storage_changed(&mut self, meta: &Meta, event: &Event) {
        let Event::Storage(change) = event else { return };
        let Storage { claims, volumes, waiters } = &mut self.storage;
        let target = Target::of(meta).at(Version::of(meta));
        let mut touched = vec![meta.key()];
        match change {
            StorageChange::Claim(key, None) => drop(claims.remove(key)),
            StorageChange::Claim(key, Some(claim)) => {
                let (state, selected_node) = (claim.state.clone(), claim.selected_node.clone());
                claims.insert(key.clone(), Claim { target, state, selected_node });
            }
            StorageChange::Volume(name, None) => drop(volumes.remove(name)),
            StorageChange::Volume(name, Some(volume)) => {
                let (claim, affinity) = (volume.claim.clone(), volume.affinity.clone());
                touched.extend(claim.iter().map(|(key, _)| key.clone()));
                volumes.insert(name.clone(), Volume { target, claim, affinity });
            }
            _ => {}
        }
        for uid in touched.iter().filter_map(|key| waiters.get(key)).flatten() {
            self.agenda.wake(Job::Bind(uid.clone()));
        }
    }
}
