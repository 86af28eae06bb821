//! Until when a pod that has only just started may not be evicted.

use std::time::Duration;

use super::policy::{Policy, VictimReason};
use crate::holder::{EquivalenceClass, Holder, HolderState};
use crate::ledger::Ledger;
use crate::model::Moment;
use crate::primitives::between;
use crate::quota::minimum_runtime::{against_preemption, against_reclaim};

/// When a pod of `class` may evict `holder` for this reason. `None` if it may now.
///
/// A gang's time counts from its oldest member, so replacing members does not keep it safe for ever.
pub(crate) fn protected_until(
    policy: &Policy<'_>,
    ledger: &Ledger,
    (class, holder): (&EquivalenceClass, &Holder),
    reason: VictimReason,
) -> Option<Moment> {
    if holder.state() != HolderState::Active || class.attributes.is_system {
        return None;
    }
    let (started_at, runtime) =
        (holder.started_at?, minimum_runtime(policy, ledger, (class, holder), reason));
    let left_after = |started_at| {
        runtime.checked_sub(between(started_at, policy.wall_time())).filter(|left| !left.is_zero())
    };
    let mut left = left_after(started_at)?;
    let members = holder.class.attributes.gang.iter().flat_map(|gang| ledger.active_members(gang));
    for started_at in members.filter_map(|member| ledger.holder(*member)?.started_at) {
        left = left.min(left_after(started_at)?);
    }
    Some(policy.now.saturating_add(left))
}

fn minimum_runtime(
    policy: &Policy<'_>,
    ledger: &Ledger,
    (class, holder): (&EquivalenceClass, &Holder),
    reason: VictimReason,
) -> Duration {
    let (accounts, theirs) = (&ledger.accounts, &holder.class.attributes);
    let of_quota = match reason {
        VictimReason::GoesAnyway | VictimReason::Awaited | VictimReason::BrokenGang => {
            return Duration::ZERO;
        }
        VictimReason::LowerPriority | VictimReason::Moved => against_preemption(accounts, holder),
        _ => against_reclaim(accounts, holder, class),
    };
    let of_quota = of_quota.unwrap_or(policy.settings.minimum_runtime);
    // A tenant writes the cooldown and picks the priority class, so neither holds against a guarantee.
    if matches!(reason, VictimReason::Reclaim | VictimReason::GangIsReclaimed) {
        return of_quota;
    }
    let priority_class = theirs.scopes.priority_class.as_ref();
    let toleration = priority_class.and_then(|name| policy.priority_classes.get(name)?.toleration);
    let toleration = toleration.filter(|own| class.attributes.priority < own.overruled_from);
    of_quota.max(theirs.cooldown).max(toleration.map_or(Duration::ZERO, |own| own.runtime))
}
