//! Moves a cap for the length of a trial.

use super::{Accounts, Shortage};
use crate::model::Amount;
use crate::reason::{QuotaBound, QuotaMiss};

/// One resource of one quota. It is good until the tree is built again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct CapId {
    account: usize,
    meter: usize,
}

impl Accounts {
    /// The cap that was hit, and its state. `None` if the bound is not a cap.
    pub fn cap_behind(&self, miss: &QuotaMiss) -> Option<(CapId, Shortage)> {
        let QuotaMiss { quota, bound, resource, .. } = miss.clone();
        let is_meant = |account: &usize| self.tree.accounts[*account].name == quota;
        let account = match bound {
            QuotaBound::Max => *self.tree.by_name.get(&quota)?,
            QuotaBound::Namespace => self.tree.caps.values().flatten().copied().find(is_meant)?,
            _ => return None,
        };
        let meter = self.tree.meters.iter().position(|(name, _)| *name == resource)?;
        let line = &self.tree.accounts[account].lines[meter];
        let (used, cap, of_namespace) = (line.used(), line.max?, bound == QuotaBound::Namespace);
        let state = Shortage { quota, of_namespace, resource, used, cap, lacking: 0 };
        Some((CapId { account, meter }, state))
    }

    /// The caller must put the cap back.
    pub fn move_cap(&mut self, id: CapId, cap: Amount) {
        self.tree.accounts[id.account].lines[id.meter].max = Some(cap);
    }
}
