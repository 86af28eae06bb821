//! The cluster's storage objects, and what holders use of them or have been promised.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use foldhash::HashMap;

use crate::holder::Holder;
use crate::model::{
    Amount, Attachment, Claim, ClaimState, Mount, Name, ObjectKey, StorageCapacity, StorageChange,
    StorageClass, Supply, Volume,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Storage {
    pub claims: HashMap<ObjectKey, Claim>,
    pub volumes: HashMap<Name, Volume>,
    pub classes: HashMap<Name, StorageClass>,
    pub attach_limits: HashMap<Name, Vec<(Name, u32)>>,
    pub reports_capacity: HashMap<Name, bool>,
    pub capacities: HashMap<ObjectKey, StorageCapacity>,
    attachments: HashMap<Name, Attachment>,
    /// Node, then attachment.
    attached: BTreeSet<(Name, Name)>,
    /// Class, size and name of every volume.
    by_class: BTreeSet<(Name, Amount, Name)>,
    users: HashMap<ObjectKey, i32>,
    /// Decisions that the objects do not show yet, with the number of holders that rely on each.
    promises: BTreeMap<ObjectKey, (Supply, i32)>,
    promised_volumes: HashMap<Name, ObjectKey>,
    /// For each unbound claim, the nodes on which its volume could not be provisioned.
    refused_nodes: HashMap<ObjectKey, BTreeSet<Name>>,
}

impl Storage {
    /// Returns whether anything changed.
    pub fn apply(&mut self, change: StorageChange) -> bool {
        match change {
            StorageChange::Claim(key, claim) => {
                if claim.as_ref().is_none_or(|claim| claim.state != ClaimState::Unbound) {
                    self.refused_nodes.remove(&key);
                }
                put(&mut self.claims, key, claim)
            }
            StorageChange::Class(name, class) => put(&mut self.classes, name, class),
            StorageChange::AttachLimits(node, limits) => put(&mut self.attach_limits, node, limits),
            StorageChange::Driver(name, reports) => put(&mut self.reports_capacity, name, reports),
            StorageChange::Capacity(key, capacity) => put(&mut self.capacities, key, capacity),
            StorageChange::Volume(name, volume) => {
                let entry = |volume: &Volume| (volume.class.clone(), volume.bytes, name.clone());
                if let Some(old) = self.volumes.get(&name) {
                    self.by_class.remove(&entry(old));
                }
                self.by_class.extend(volume.as_ref().map(entry));
                put(&mut self.volumes, name, volume)
            }
            StorageChange::Attachment(name, attachment) => {
                let entry = |attachment: &Attachment| (attachment.node.clone(), name.clone());
                if let Some(old) = self.attachments.get(&name) {
                    self.attached.remove(&entry(old));
                }
                self.attached.extend(attachment.as_ref().map(entry));
                put(&mut self.attachments, name, attachment)
            }
        }
    }

    pub(super) fn count(&mut self, holder: &Holder, change: i32) {
        for mount in &holder.class.mounts {
            if let Mount::Claim { key, .. } = mount {
                let users = self.users.entry(key.clone()).or_default();
                *users += change;
                if *users == 0 {
                    self.users.remove(key);
                }
            }
        }
        for binding in &holder.volumes {
            let promise = self.promises.entry(binding.claim.clone());
            let (supply, holders) = promise.or_insert_with(|| (binding.supply.clone(), 0));
            *holders += change;
            if let Supply::Existing(volume) = supply {
                let claim = (*holders > 0).then(|| binding.claim.clone());
                put(&mut self.promised_volumes, volume.clone(), claim);
            }
            if *holders == 0 {
                self.promises.remove(&binding.claim);
            }
        }
    }

    pub fn in_use(&self, claim: &ObjectKey) -> bool {
        self.users.contains_key(claim)
    }

    pub fn promise(&self, claim: &ObjectKey) -> Option<&Supply> {
        self.promises.get(claim).map(|(supply, _)| supply)
    }

    /// The unbound claims for which a new volume has been promised, each with its node.
    pub fn promised_new_volumes(&self) -> impl Iterator<Item = (&Claim, &Name)> {
        self.promises.iter().filter_map(|(key, (supply, _))| {
            let claim = self.claims.get(key).filter(|claim| claim.state == ClaimState::Unbound)?;
            let Supply::Provision(node) = supply else { return None };
            Some((claim, node))
        })
    }

    /// Keeps `node` from being offered for the claim again, until [`Self::forget_refusals`].
    pub fn note_refusal(&mut self, claim: &ObjectKey, node: &Name) {
        if self.claims.get(claim).is_some_and(|claim| claim.state == ClaimState::Unbound) {
            self.refused_nodes.entry(claim.clone()).or_default().insert(node.clone());
        }
    }

    pub fn was_refused(&self, claim: &ObjectKey, node: &Name) -> bool {
        self.refused_nodes.get(claim).is_some_and(|nodes| nodes.contains(node))
    }

    /// Lets every node be offered again for the claims among `mounts`. Returns whether any had
    /// been refused.
    pub fn forget_refusals<'a>(&mut self, mounts: impl Iterator<Item = &'a Mount>) -> bool {
        let before = self.refused_nodes.len();
        for mount in mounts {
            if let Mount::Claim { key, .. } = mount {
                self.refused_nodes.remove(key);
            }
        }
        self.refused_nodes.len() < before
    }

    pub fn is_promised(&self, volume: &str) -> bool {
        self.promised_volumes.contains_key(volume)
    }

    /// The volumes of a class that hold at least `bytes`, smallest first.
    pub fn volumes_of(
        &self,
        class: &Name,
        bytes: Amount,
    ) -> impl Iterator<Item = (&Name, &Volume)> {
        let from = self.by_class.range((class.clone(), bytes, Name::default())..);
        from.take_while(move |(own, ..)| own == class)
            .filter_map(|(.., name)| self.volumes.get_key_value(name))
    }

    pub fn attached_to(&self, node: &Name) -> impl Iterator<Item = &Volume> {
        let from = self.attached.range((node.clone(), Name::default())..);
        from.take_while(move |(own, _)| own == node)
            .filter_map(|(_, name)| self.volumes.get(&self.attachments.get(name)?.volume))
    }
}

/// Sets or removes an entry, and returns whether that changed anything.
pub(crate) fn put<K: Eq + Hash, V: PartialEq>(
    map: &mut HashMap<K, V>,
    key: K,
    value: Option<V>,
) -> bool {
    let changed = map.get(&key) != value.as_ref();
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    changed
}
