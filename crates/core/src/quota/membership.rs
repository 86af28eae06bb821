//! Which quota a pod belongs to, and which quotas it may name.
//!
//! A tenant writes its pods' labels, so naming a quota is only a wish. It is granted if the quota's
//! administrator has tied the quota to the pod's namespace.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{ElasticQuota, OpenTo};
use crate::holder::EquivalenceClass;
use crate::model::{Name, ObjectKey};
use crate::reason::{Cause, ClosedQuota};

/// Quotas are known by their account's position in the tree.
#[derive(Debug, Default)]
pub(super) struct Membership {
    /// Of several quotas with one name, the first.
    by_name: HashMap<Name, usize>,
    by_key: HashMap<ObjectKey, usize>,
    by_namespace: HashMap<Name, usize>,
    access: HashMap<usize, Access>,
    /// The quota that takes the pods which have no other, if there is one.
    pub default: Option<usize>,
}

#[derive(Debug)]
struct Access {
    id: Name,
    key: ObjectKey,
    /// Its own namespace, and those that it lists.
    namespaces: HashSet<Name>,
    open_to: OpenTo,
    is_open_to_all: bool,
    opened_by: Option<Name>,
}

impl Membership {
    /// The quotas have the accounts from `first` on, in their order.
    pub fn new(quotas: &BTreeMap<Name, ElasticQuota>, first: usize) -> Self {
        let mut membership = Self::default();
        for (account, (id, quota)) in (first..).zip(quotas) {
            membership.by_name.entry(quota.name.clone()).or_insert(account);
            membership.by_key.entry(quota.key.clone()).or_insert(account);
            for namespace in &quota.namespaces {
                membership.by_namespace.entry(namespace.clone()).or_insert(account);
            }
            membership.default = membership.default.or(quota.is_default.then_some(account));
            let namespaces = quota
                .namespaces
                .iter()
                .chain([&quota.key.namespace])
                .chain(&quota.namesake)
                .cloned();
            let access = Access {
                id: id.clone(),
                key: quota.key.clone(),
                namespaces: namespaces.collect(),
                open_to: quota.open_to.clone(),
                is_open_to_all: quota.is_open_to_all,
                opened_by: quota.opened_by.clone(),
            };
            membership.access.insert(account, access);
        }
        for (account, quota) in (first..).zip(quotas.values()) {
            membership.by_namespace.extend(quota.home.clone().map(|home| (home, account)));
        }
        membership
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// The quota that a pod is charged to. If it names one that it may not use, that is its
    /// namespace's: we do not place such a pod, but something else may have.
    pub fn quota_of(
        &self,
        class: &EquivalenceClass,
        parent_of: impl Fn(usize) -> Option<usize>,
    ) -> Option<usize> {
        let namespace = &class.inter_pod.namespace;
        let named = class.attributes.quota.as_ref().and_then(|name| self.named(namespace, name));
        named
            .filter(|account| self.is_open(*account, namespace, parent_of))
            .or_else(|| self.by_namespace.get(namespace).copied())
            .or_else(|| self.find(class.attributes.default_quota.as_ref()?))
            .or(self.default.filter(|_| !class.attributes.is_system))
    }

    /// Fails if the pod names a quota that does not exist, or that is not open to it.
    pub fn check(
        &self,
        class: &EquivalenceClass,
        parent_of: impl Fn(usize) -> Option<usize>,
    ) -> Result<(), Cause> {
        let (Some(name), namespace) = (&class.attributes.quota, &class.inter_pod.namespace) else {
            return Ok(());
        };
        let unknown = || Cause::UnknownQuota(name.clone());
        let account = self.named(namespace, name).ok_or_else(unknown)?;
        if self.is_open(account, namespace, parent_of) {
            return Ok(());
        }
        let Access { id, key, open_to, .. } = self.access.get(&account).ok_or_else(unknown)?;
        let open_to = if let OpenTo::Namespaces(all) = open_to { all.clone() } else { Vec::new() };
        let (id, key, namespace) = (id.clone(), key.clone(), namespace.clone());
        Err(Cause::ClosedQuota(Box::new(ClosedQuota { id, key, open_to, namespace })))
    }

    /// Why the quota's `open-to` setting cannot be read, if it cannot.
    pub fn unreadable_access(&self, account: usize) -> Option<&Name> {
        match &self.access.get(&account)?.open_to {
            OpenTo::Unreadable(cause) => Some(cause),
            _ => None,
        }
    }

    /// A quota in the pod's own namespace comes first, so that a namesake cannot stand in for it.
    fn named(&self, namespace: &Name, name: &Name) -> Option<usize> {
        let own = self.by_key.get(&ObjectKey::new(namespace.clone(), name.clone()));
        own.copied().or_else(|| self.find(name))
    }

    fn is_open(
        &self,
        account: usize,
        namespace: &Name,
        parent_of: impl Fn(usize) -> Option<usize>,
    ) -> bool {
        let opens = |access: &Access| match &access.open_to {
            OpenTo::All => true,
            OpenTo::Namespaces(all) => all.contains(namespace),
            OpenTo::Nobody | OpenTo::Unreadable(_) => false,
        };
        let path = std::iter::successors(Some(account), |account| parent_of(*account));
        let own = self.access.get(&account);
        let other = own.and_then(|own| self.find(own.opened_by.as_ref()?));
        own.is_some_and(|own| own.is_open_to_all || own.namespaces.contains(namespace))
            || path.chain(other).filter_map(|account| self.access.get(&account)).any(opens)
    }
}
