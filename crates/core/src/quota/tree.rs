//! Turns quota objects into a checked tree of accounts.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::membership::Membership;
use super::{
    ElasticQuota, MinimumRuntime, NamespaceCap, QuotaAmount, QuotaProblem, QuotaResource, Scope,
};
use crate::holder::{EquivalenceClass, Holder, NodeId};
use crate::model::{Amount, Name, ObjectKey};

/// The account above all elastic quotas, and that of pods with neither a quota nor a device.
pub(super) const ROOT: usize = 0;

/// Stands for no limit. It is small enough that adding to it cannot overflow.
pub const UNLIMITED: Amount = Amount::MAX / 4;

#[derive(Debug, Default)]
pub(super) struct Tree {
    /// The resources that any quota names. Every account has an entry for each, in this order.
    pub resources: Vec<(Name, QuotaResource)>,
    /// Empty if there is no quota at all.
    pub accounts: Vec<Account>,
    /// For each of `resources`, the one that its name resembles.
    pub resembles: Vec<Option<(Name, QuotaResource)>>,
    pub membership: Membership,
    /// The account of the device pods that have no quota. It guarantees nothing, so they borrow. It
    /// is not among the root's children, as it has no share either.
    pub without_quota: usize,
    /// The resources of which some quota guarantees something.
    pub guaranteed: Vec<QuotaResource>,
    /// The accounts of the caps on each namespace.
    pub caps: HashMap<Name, Vec<usize>>,
}

#[derive(Debug, Default)]
pub(super) struct Account {
    /// `None` for the root and for caps on namespaces.
    pub id: Option<Name>,
    pub name: Name,
    /// `None` for the root, for caps on namespaces, and for quotas with a problem.
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    pub is_parent: bool,
    pub is_unreclaimable: bool,
    pub minimum_runtime: MinimumRuntime,
    pub problem: Option<QuotaProblem>,
    /// A problem that leaves it in the tree.
    pub remark: Option<QuotaProblem>,
    /// For a cap on a namespace, the scopes that a pod must be in.
    pub scopes: Vec<Scope>,
    pub by_resource: Vec<ResourceAccount>,
}

/// A node, and the positions of an inventory in it and of a card in that.
pub(super) type CardAddress = (NodeId, usize, usize);

/// Whether a pod has a protective label, and its priority. A guarantee covers the greatest first. Labelled
/// pods come before any priority, or a team could have its guarantee once for each of the two.
pub(super) type Importance = (bool, i32);

pub(super) fn importance(holder: &Holder) -> Importance {
    (holder.class.attributes.protection.is_label(), holder.class.attributes.priority)
}

/// One resource of one account. Sums cover the account's whole subtree.
#[derive(Clone, Debug, Default)]
pub(super) struct ResourceAccount {
    pub min: Option<Amount>,
    pub max: Option<Amount>,
    pub weight: Amount,
    /// The quota names this resource, and so has a share of it.
    pub is_stated: bool,
    /// The part of `min` that it does not lend.
    pub kept: Amount,
    pub active: Amount,
    pub terminating: Amount,
    pub reserved: Amount,
    /// What the pods hold that must fit in the guarantee.
    pub protected: Amount,
    /// What the running pods hold that have a protective label of either kind.
    pub labelled: Amount,
    /// What its running pods hold at each level of importance, if it is a leaf with a guarantee.
    pub by_importance: BTreeMap<Importance, Amount>,
    /// For a guarantee of cards: how many running pods each card has.
    pub pods_by_card: BTreeMap<CardAddress, Amount>,
    pub waiting: Amount,
    /// The idle guarantees of the quotas below this account that do not lend.
    pub unlent: Amount,
    pub runtime: Amount,
}

impl ResourceAccount {
    /// A guarantee without a limit protects the quota's pods, and takes nothing from other guarantees.
    pub fn finite_min(&self) -> Amount {
        self.min.filter(|min| *min < UNLIMITED).unwrap_or(0)
    }

    pub fn used(&self) -> Amount {
        self.active + self.terminating + self.reserved
    }

    /// What it will hold once its terminating pods are gone.
    pub fn used_after_evictions(&self) -> Amount {
        self.active + self.reserved
    }

    pub fn request(&self) -> Amount {
        self.active + self.waiting
    }
}

impl Account {
    /// For a cap on the pod's namespace: whether the pod is in its scopes.
    pub fn covers(&self, class: &EquivalenceClass) -> bool {
        self.scopes.iter().all(|scope| scope.includes(&class.attributes))
    }

    /// The idle capacity in its subtree that other accounts may not borrow.
    pub fn idle_unlent(&self, resource: usize) -> Amount {
        let entry = &self.by_resource[resource];
        entry.unlent.max(entry.kept - entry.used_after_evictions())
    }
}

impl Tree {
    pub fn build(
        quotas: &BTreeMap<Name, ElasticQuota>,
        caps: &BTreeMap<ObjectKey, NamespaceCap>,
    ) -> Self {
        let mut tree = Self::default();
        if quotas.is_empty() && caps.is_empty() {
            return tree;
        }
        let named = quotas.values().flat_map(|quota| {
            let weights = quota.weight.iter().filter(|_| quota.shares_by_weight);
            quota.min.iter().chain(&quota.max).chain(weights)
        });
        for stated in named.chain(caps.values().flat_map(|cap| &cap.max)) {
            if !tree.resources.iter().any(|(resource, _)| *resource == stated.name) {
                tree.resources.push((stated.name.clone(), stated.resource.clone()));
                tree.resembles.push(stated.resembles.clone());
            }
        }
        tree.accounts.push(Account {
            by_resource: tree.resource_accounts(&ElasticQuota::default()),
            ..Account::default()
        });
        tree.membership = Membership::new(quotas, ROOT + 1);
        for (id, quota) in quotas {
            tree.add_quota(id, quota);
        }
        tree.link(&quotas.values().collect::<Vec<_>>());
        tree.without_quota = tree.accounts.len();
        tree.accounts.push(Account {
            parent: Some(ROOT),
            by_resource: tree.resource_accounts(&ElasticQuota::default()),
            ..Account::default()
        });
        let guarantees = quotas.values().flat_map(|quota| &quota.min).filter(|min| min.amount > 0);
        let by_name = BTreeMap::from_iter(guarantees.map(|min| (&min.name, &min.resource)));
        tree.guaranteed = by_name.into_values().cloned().collect();
        for (key, cap) in caps {
            tree.caps.entry(key.namespace.clone()).or_default().push(tree.accounts.len());
            let by_resource = tree.resource_accounts(&ElasticQuota {
                max: cap.max.clone(),
                ..ElasticQuota::default()
            });
            tree.accounts.push(Account {
                name: key.to_string().into(),
                scopes: cap.scopes.clone(),
                by_resource,
                ..Account::default()
            });
        }
        tree
    }

    fn resource_accounts(&self, quota: &ElasticQuota) -> Vec<ResourceAccount> {
        let entry = |(resource, _): &(Name, QuotaResource)| {
            let find = |amounts: &[QuotaAmount]| {
                amounts.iter().find(|stated| stated.name == *resource).map(|f| f.amount)
            };
            let (min, max, weight) = (find(&quota.min), find(&quota.max), find(&quota.weight));
            ResourceAccount {
                min,
                max,
                weight: weight.or(max).or(min).unwrap_or(1),
                is_stated: min.or(max).or(weight.filter(|_| quota.shares_by_weight)).is_some(),
                kept: find(&quota.unlent).unwrap_or(0),
                ..ResourceAccount::default()
            }
        };
        self.resources.iter().map(entry).collect()
    }

    fn add_quota(&mut self, id: &Name, quota: &ElasticQuota) {
        let account = self.accounts.len();
        let by_resource = self.resource_accounts(quota);
        let inverted =
            by_resource.iter().position(|entry| entry.max.is_some() && entry.min > entry.max);
        let problem = if self.membership.find(&quota.name) != Some(account) {
            Some(QuotaProblem::DuplicateName)
        } else if let Some(QuotaProblem::Unreadable(_)) = quota.problem {
            quota.problem.clone()
        } else {
            inverted.map(|resource| QuotaProblem::MinAboveMax(self.resources[resource].0.clone()))
        };
        self.accounts.push(Account {
            id: Some(id.clone()),
            name: quota.name.clone(),
            is_parent: quota.is_parent,
            is_unreclaimable: quota.is_unreclaimable,
            minimum_runtime: quota.minimum_runtime,
            remark: quota.problem.clone(),
            problem,
            by_resource,
            ..Account::default()
        });
    }

    /// Hangs every sound quota under its parent, and leaves the others out with their problem.
    fn link(&mut self, quotas: &[&ElasticQuota]) {
        let parent_of = |account: usize| match &quotas[account - 1].parent {
            None => Ok(ROOT),
            Some(name) => self.membership.find(name).ok_or(name),
        };
        let trace = |start: usize| {
            let parent =
                parent_of(start).map_err(|name| QuotaProblem::MissingParent(name.clone()))?;
            let mut ancestor = parent;
            for _ in 0..quotas.len() {
                if ancestor == ROOT {
                    return Ok(parent);
                } else if ancestor == start {
                    return Err(QuotaProblem::Cycle);
                }
                match parent_of(ancestor) {
                    Ok(next) if self.accounts[ancestor].problem.is_none() => ancestor = next,
                    _ => break,
                }
            }
            Err(QuotaProblem::InvalidAncestor(self.accounts[ancestor].name.clone()))
        };
        let traced: Vec<_> = (1..=quotas.len()).map(trace).collect();
        for (account, traced) in (ROOT + 1..).zip(traced) {
            match traced {
                _ if self.accounts[account].problem.is_some() => {}
                Ok(parent) => {
                    self.accounts[account].parent = Some(parent);
                    self.accounts[parent].children.push(account);
                    self.accounts[parent].is_parent |=
                        parent != ROOT && quotas[parent - 1].is_only_for_leaves;
                }
                Err(problem) => self.accounts[account].problem = Some(problem),
            }
        }
        for account in self.top_down().into_iter().rev() {
            let Some(parent) = self.accounts[account].parent else { continue };
            for resource in 0..self.resources.len() {
                let claim = self.accounts[account].idle_unlent(resource);
                self.accounts[parent].by_resource[resource].unlent += claim;
            }
        }
    }

    /// The sound accounts, each after its parent.
    pub fn top_down(&self) -> Vec<usize> {
        let mut order = vec![ROOT];
        let mut next = 0;
        while let Some(&account) = order.get(next) {
            order.extend(&self.accounts[account].children);
            next += 1;
        }
        order
    }

    /// The account that a pod is charged to.
    pub fn account_of(&self, class: &EquivalenceClass) -> usize {
        let has_devices = class.shape.has_devices();
        let quota = self.membership.quota_of(class, |account| self.accounts[account].parent);
        quota.unwrap_or(if has_devices { self.without_quota } else { ROOT })
    }

    /// The accounts of the namespace's caps that cover a pod.
    pub fn caps_over(&self, class: &EquivalenceClass) -> impl Iterator<Item = usize> {
        let caps = self.caps.get(&class.inter_pod.namespace).into_iter().flatten().copied();
        caps.filter(|cap| self.accounts[*cap].covers(class))
    }

    /// `account` and its ancestors, upwards.
    pub fn path(&self, account: usize) -> impl Iterator<Item = usize> + Clone {
        std::iter::successors(Some(account), |account| self.accounts[*account].parent)
    }
}
