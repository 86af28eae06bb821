//! The state of the quotas, for those outside the core.

use super::mistakes::{first_mistake, total_guarantees};
use super::tree::{Account, ROOT, ResourceAccount};
use super::{Accounts, CapReport, QuotaReport, QuotaResource, QuotaResourceReport};
use crate::holder::EquivalenceClass;
use crate::model::Name;

impl Accounts {
    /// Whether there was any quota or cap when the tree was last built.
    pub fn is_in_use(&self) -> bool {
        !self.tree.accounts.is_empty()
    }

    pub fn reports(&self) -> Vec<QuotaReport> {
        let guarantees = total_guarantees(&self.tree);
        let report = |(position, account): (usize, &Account)| {
            let mistake = || first_mistake(&self.tree, (&self.supplies, &guarantees), position);
            let parent = account.parent.filter(|parent| *parent != ROOT);
            Some(QuotaReport {
                id: account.id.clone()?,
                name: account.name.clone(),
                parent: parent.map(|parent| self.tree.accounts[parent].name.clone()),
                problem: account.problem.clone().or_else(mistake).or(account.remark.clone()),
                resources: self.resource_reports(account),
            })
        };
        self.tree.accounts.iter().enumerate().filter_map(report).collect()
    }

    /// In order of name.
    pub fn cap_reports(&self) -> Vec<CapReport> {
        let mut reports = Vec::new();
        for (namespace, caps) in &self.tree.caps {
            reports.extend(caps.iter().map(|cap| &self.tree.accounts[*cap]).map(|cap| CapReport {
                namespace: namespace.clone(),
                name: cap.name.clone(),
                resources: self.resource_reports(cap),
            }));
        }
        reports.sort_by(|a, b| a.name.cmp(&b.name));
        reports
    }

    /// The name of the elastic quota that a pod is charged to.
    pub fn quota_of(&self, class: &EquivalenceClass) -> Option<&Name> {
        let account = self.tree.accounts.get(self.tree.account_of(class))?;
        account.id.as_ref().map(|_| &account.name)
    }

    fn resource_reports(&self, account: &Account) -> Vec<QuotaResourceReport> {
        let report = |((name, resource), entry): (&(Name, QuotaResource), &ResourceAccount)| {
            entry.is_stated.then_some(())?;
            Some(QuotaResourceReport {
                resource: name.clone(),
                is_in_thousandths: resource.is_in_thousandths(),
                min: entry.finite_min(),
                max: entry.max,
                used: entry.active + entry.terminating,
                protected: entry.protected,
                request: entry.request(),
                runtime: entry.runtime,
            })
        };
        self.tree.resources.iter().zip(&account.by_resource).filter_map(report).collect()
    }
}
