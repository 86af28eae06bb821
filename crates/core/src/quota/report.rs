//! The state of the quotas, for those outside the core.

use super::tree::{Account, Line, ROOT};
use super::{Accounts, CapReport, Meter, QuotaLine, QuotaReport};
use crate::holder::EquivalenceClass;
use crate::model::Name;

impl Accounts {
    /// Whether there was any quota or cap when the accounts were last settled.
    pub fn is_in_use(&self) -> bool {
        !self.tree.accounts.is_empty()
    }

    pub fn reports(&self) -> Vec<QuotaReport> {
        let report = |account: &Account| {
            let parent = account.parent.filter(|parent| *parent != ROOT);
            Some(QuotaReport {
                id: account.id.clone()?,
                name: account.name.clone(),
                parent: parent.map(|parent| self.tree.accounts[parent].name.clone()),
                problem: account.problem.clone(),
                lines: self.lines_of(account),
            })
        };
        self.tree.accounts.iter().filter_map(report).collect()
    }

    /// In order of name.
    pub fn cap_reports(&self) -> Vec<CapReport> {
        let mut reports = Vec::new();
        for (namespace, caps) in &self.tree.caps {
            reports.extend(caps.iter().map(|cap| &self.tree.accounts[*cap]).map(|cap| CapReport {
                namespace: namespace.clone(),
                name: cap.name.clone(),
                lines: self.lines_of(cap),
            }));
        }
        reports.sort_by(|a, b| a.name.cmp(&b.name));
        reports
    }

    /// The name of the elastic quota that pays for a pod.
    pub fn payer(&self, class: &EquivalenceClass) -> Option<&Name> {
        let account = Some(self.account_of(class)).filter(|account| *account != ROOT)?;
        Some(&self.tree.accounts[account].name)
    }

    fn lines_of(&self, account: &Account) -> Vec<QuotaLine> {
        let line = |((resource, _), line): (&(Name, Meter), &Line)| {
            line.min.or(line.max)?;
            Some(QuotaLine {
                resource: resource.clone(),
                min: line.min.unwrap_or(0),
                max: line.max,
                used: line.active + line.leaving,
                protected: line.protected,
                request: line.request(),
                runtime: line.runtime,
            })
        };
        self.tree.meters.iter().zip(&account.lines).filter_map(line).collect()
    }
}
