//! Turns quota objects into a checked tree of accounts.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{ElasticQuota, Figure, Meter, NamespaceCap, QuotaProblem};
use crate::model::{Amount, Name, ObjectKey};

/// The account above all elastic quotas, and that of the pods that have none.
pub(super) const ROOT: usize = 0;

/// Stands for no limit, with room to add to.
pub(super) const UNLIMITED: Amount = Amount::MAX / 4;

#[derive(Debug, Default)]
pub(super) struct Tree {
    /// The resources that any quota names. Every account has a line for each.
    pub meters: Vec<(Name, Meter)>,
    /// Empty if there is no quota at all.
    pub accounts: Vec<Account>,
    pub by_name: HashMap<Name, usize>,
    pub by_namespace: HashMap<Name, usize>,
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
    pub withholds: bool,
    pub problem: Option<QuotaProblem>,
    pub lines: Vec<Line>,
}

/// One resource of one account. Sums cover the account's whole subtree.
#[derive(Clone, Debug, Default)]
pub(super) struct Line {
    pub min: Option<Amount>,
    pub max: Option<Amount>,
    pub weight: Amount,
    pub active: Amount,
    pub leaving: Amount,
    pub kept: Amount,
    pub protected: Amount,
    pub waiting: Amount,
    /// Guarantees below this account that lie idle and are not lent.
    pub withheld: Amount,
    pub runtime: Amount,
}

impl Line {
    pub fn used(&self) -> Amount {
        self.active + self.leaving + self.kept
    }

    /// What it will hold once evictions have run their course.
    pub fn staying(&self) -> Amount {
        self.active + self.kept
    }

    pub fn request(&self) -> Amount {
        self.active + self.waiting
    }
}

impl Account {
    /// What it keeps from the accounts around it without using it.
    pub fn idle_claim(&self, meter: usize) -> Amount {
        let line = &self.lines[meter];
        match line.min.filter(|_| self.withholds) {
            Some(min) => line.withheld.max(min - line.used()),
            None => line.withheld,
        }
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
        let named = quotas.values().flat_map(|quota| quota.min.iter().chain(&quota.max));
        for figure in named.chain(caps.values().flat_map(|cap| &cap.0)) {
            if !tree.meters.iter().any(|(resource, _)| *resource == figure.resource) {
                tree.meters.push((figure.resource.clone(), figure.meter.clone()));
            }
        }
        tree.accounts.push(Account { lines: tree.lines(&[], &[], &[]), ..Account::default() });
        for (id, quota) in quotas {
            tree.add_quota(id, quota);
        }
        for (account, quota) in (ROOT + 1..).zip(quotas.values()) {
            if let Some(home) = &quota.home {
                tree.by_namespace.insert(home.clone(), account);
            }
        }
        tree.link(&quotas.values().collect::<Vec<_>>());
        for (key, cap) in caps {
            tree.caps.entry(key.namespace.clone()).or_default().push(tree.accounts.len());
            let lines = tree.lines(&[], &cap.0, &[]);
            tree.accounts.push(Account {
                name: key.to_string().into(),
                lines,
                ..Account::default()
            });
        }
        tree
    }

    fn lines(&self, min: &[Figure], max: &[Figure], weight: &[Figure]) -> Vec<Line> {
        let line = |(resource, _): &(Name, Meter)| {
            let find = |figures: &[Figure]| {
                figures.iter().find(|figure| figure.resource == *resource).map(|f| f.amount)
            };
            let (min, max) = (find(min), find(max));
            Line { min, max, weight: find(weight).or(max).or(min).unwrap_or(1), ..Line::default() }
        };
        self.meters.iter().map(line).collect()
    }

    fn add_quota(&mut self, id: &Name, quota: &ElasticQuota) {
        let account = self.accounts.len();
        let lines = self.lines(&quota.min, &quota.max, &quota.weight);
        let inverted = lines.iter().position(|line| line.max.is_some() && line.min > line.max);
        let problem = if *self.by_name.entry(quota.name.clone()).or_insert(account) != account {
            Some(QuotaProblem::DuplicateName)
        } else if let Some(cause) = &quota.unreadable {
            Some(QuotaProblem::Unreadable(cause.clone()))
        } else {
            inverted.map(|meter| QuotaProblem::MinAboveMax(self.meters[meter].0.clone()))
        };
        for namespace in &quota.namespaces {
            self.by_namespace.entry(namespace.clone()).or_insert(account);
        }
        self.accounts.push(Account {
            id: Some(id.clone()),
            name: quota.name.clone(),
            is_parent: quota.is_parent,
            withholds: quota.withholds,
            problem,
            lines,
            ..Account::default()
        });
    }

    /// Hangs every sound quota under its parent, and leaves the others out with their problem.
    fn link(&mut self, quotas: &[&ElasticQuota]) {
        let parent_of = |account: usize| match &quotas[account - 1].parent {
            None => Ok(ROOT),
            Some(name) => self.by_name.get(name).copied().ok_or(name),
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
                }
                Err(problem) => self.accounts[account].problem = Some(problem),
            }
        }
        for account in self.top_down().into_iter().rev() {
            let Some(parent) = self.accounts[account].parent else { continue };
            for meter in 0..self.meters.len() {
                let claim = self.accounts[account].idle_claim(meter);
                self.accounts[parent].lines[meter].withheld += claim;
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

    /// `account` and its ancestors, upwards.
    pub fn path(&self, account: usize) -> impl Iterator<Item = usize> + Clone {
        std::iter::successors(Some(account), |account| self.accounts[*account].parent)
    }
}
