//! Which label or disruption budget one more eviction would break.

use foldhash::HashMap;

use super::policy::{Policy, Victim};
use crate::holder::Holder;
use crate::model::{DisruptionBudget, ObjectKey};
use crate::reason::Safeguard;

/// Counts the evictions of one plan against each budget, so that a victim is matched against a
/// budget's selector once, and not again for every later victim.
#[derive(Clone)]
pub(crate) struct Safeguards<'a> {
    policy: &'a Policy<'a>,
    earlier: &'a [Victim],
    /// Only for the budgets that have been asked about, which is usually none.
    evictions: HashMap<&'a ObjectKey, usize>,
}

impl<'a> Safeguards<'a> {
    /// What is left of the budgets once the `earlier` victims are gone.
    pub fn after(policy: &'a Policy<'a>, earlier: &'a [Victim]) -> Self {
        Self { policy, earlier, evictions: HashMap::default() }
    }

    /// The safeguard that evicting `holder` next would break.
    pub fn broken_by(&mut self, holder: &Holder) -> Option<Safeguard> {
        if self.policy.evicts(holder) && holder.class.attributes.protection.is_label() {
            return Some(Safeguard::Label);
        }
        (!self.budgets_allow(holder)).then_some(Safeguard::Budget)
    }

    /// Whether every disruption budget over `holder` allows one more eviction.
    pub fn budgets_allow(&mut self, holder: &Holder) -> bool {
        let mut budgets = self.policy.records.budgets_over(holder);
        !self.policy.evicts(holder)
            || budgets.all(|(key, budget)| *self.evictions(key, budget) < budget.allowed as usize)
    }

    /// Counts the eviction of `holder`, and returns the safeguard that it breaks.
    pub fn evict(&mut self, holder: &Holder) -> Option<Safeguard> {
        let broken = self.broken_by(holder);
        if self.policy.evicts(holder) {
            for (key, budget) in self.policy.records.budgets_over(holder) {
                *self.evictions(key, budget) += 1;
            }
        }
        broken
    }

    fn evictions(&mut self, key: &'a ObjectKey, budget: &DisruptionBudget) -> &mut usize {
        let is_covered = |Victim { holder, .. }: &&Victim| {
            self.policy.evicts(holder)
                && holder.key.namespace == key.namespace
                && budget.selector.matches(&holder.class.inter_pod.labels)
        };
        self.evictions.entry(key).or_insert_with(|| self.earlier.iter().filter(is_covered).count())
    }
}
