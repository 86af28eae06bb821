//! Changes a cap temporarily, so that `explain` can find out how far it must be raised.

use super::{Accounts, Shortage};
use crate::model::Amount;
use crate::reason::{QuotaBound, QuotaRejection};

/// One resource of one quota. It is valid until the tree is rebuilt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct CapId {
    account: usize,
    resource: usize,
}

impl Accounts {
    /// The cap that was hit, and its state. `None` if the bound is not a cap.
    pub fn cap_behind(&self, why: &QuotaRejection) -> Option<(CapId, Shortage)> {
        let QuotaRejection { quota, bound, resource, asked: Ok(_), .. } = why.clone() else {
            return None;
        };
        let is_meant = |account: &usize| self.tree.accounts[*account].name == quota;
        let account = match bound {
            QuotaBound::Max => self.tree.membership.find(&quota)?,
            QuotaBound::Namespace => self.tree.caps.values().flatten().copied().find(is_meant)?,
            _ => return None,
        };
        let position = self.tree.resources.iter().position(|(name, _)| *name == resource)?;
        let entry = &self.tree.accounts[account].by_resource[position];
        let (used, cap, of_namespace) = (entry.used(), entry.max?, bound == QuotaBound::Namespace);
        let state = Shortage { quota, of_namespace, resource, used, cap, lacking: 0 };
        Some((CapId { account, resource: position }, state))
    }

    /// The caller must put the cap back.
    pub fn move_cap(&mut self, id: CapId, cap: Amount) {
        self.tree.accounts[id.account].by_resource[id.resource].max = Some(cap);
    }
}
