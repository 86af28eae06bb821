//! Cards whose tenants must agree on how they share. A slice's marks are its class and its policy.

use crate::device::{
    Ask, Candidate, Card, CardCheck, CardUse, Demand, Inventory, Rule, RuleContext, Slice, Take,
};
use crate::primitives::{Name, NodePolicy};

const UNCLASSED: u64 = 1;
const OFFLINE: u64 = 2;
const ONLINE: u64 = 4;
const CLASSES: u64 = UNCLASSED | OFFLINE | ONLINE;
const FIRST_POLICY: u64 = 8;

/// Makes the smallest step in the bonus outweigh any difference in fullness.
const POINTS: f64 = 100.0;

/// Pods with a class do not mix with those without, an offline pod does not join an online one,
/// and the tenants of a card have one sharing policy. Online pods take no cores, and come first.
#[derive(Debug)]
pub struct TenantClasses {
    /// The sharing policies.
    pub policies: Vec<Name>,
    /// The detail that gives the policy that a card is set to.
    pub policy_detail: Name,
}

impl TenantClasses {
    /// The option that gives a pod's class.
    pub const CLASS: &str = "class";
    /// The option that gives a pod's sharing policy.
    pub const POLICY: &str = "policy";
    /// The class of pods that must answer at once.
    pub const ONLINE: &str = "online";
    /// The class of pods that run on what those leave.
    pub const OFFLINE: &str = "offline";

    /// Zero for none.
    fn policy_mark(&self, policy: Option<&Name>) -> u64 {
        let position = self.policies.iter().position(|known| Some(known) == policy);
        position.and_then(|position| FIRST_POLICY.checked_shl(position as u32)).unwrap_or(0)
    }
}

fn class(demand: &Demand) -> u64 {
    match demand.options.get(TenantClasses::CLASS).map(|class| &**class) {
        Some(TenantClasses::ONLINE) => ONLINE,
        Some(TenantClasses::OFFLINE) => OFFLINE,
        _ => UNCLASSED,
    }
}

/// What an online pod's arrival costs a card. Marks tell which classes are there but not how many
/// of each, so a card with both counts as having one online tenant.
fn disturbance(used: CardUse) -> u64 {
    match used.marks & (ONLINE | OFFLINE) {
        OFFLINE => 100 * used.slots,
        ONLINE => 20 * used.slots,
        0 => 0,
        _ => 18 + 2 * used.slots,
    }
}

impl Rule for TenantClasses {
    fn size(&self, demand: &Demand, _: &Ask, _: &Card, slice: &mut Slice) -> Result<(), CardCheck> {
        slice.marks = class(demand);
        if slice.marks == ONLINE {
            slice.cores = 0;
        } else {
            slice.marks |= self.policy_mark(demand.options.get(Self::POLICY));
        }
        Ok(())
    }

    fn offer(
        &self,
        context: RuleContext<'_>,
        card: usize,
        slice: &mut Slice,
    ) -> Result<(), CardCheck> {
        let (card, used) = (&context.inventory.cards[card], context.used[card]);
        if used.slots == 0 {
            return Ok(());
        }
        let welcome = match slice.marks & CLASSES {
            ONLINE => ONLINE | OFFLINE,
            own => own,
        };
        if used.marks & CLASSES & !welcome != 0 {
            return Err(CardCheck::Tenants);
        }
        if slice.marks == ONLINE {
            return Ok(());
        }
        // The plugin reports a card's policy late, so the tenants' own comes first.
        let set = match used.marks & !CLASSES {
            0 => self.policy_mark(card.details.get(&self.policy_detail)),
            policies => policies,
        };
        let own = slice.marks & !CLASSES;
        if slice.cores >= card.cores {
            Err(CardCheck::Exclusive)
        } else if set != 0 && set != own {
            Err(CardCheck::Tenants)
        } else if slice.cores == 0 && used.cores >= card.cores.into() {
            Err(CardCheck::Saturated)
        } else {
            Ok(())
        }
    }

    fn choose(&self, context: RuleContext<'_>, candidates: &mut Vec<Candidate>) {
        if class(context.demand) == ONLINE {
            candidates.sort_by_key(|candidate| disturbance(context.used[candidate.card]));
        }
    }

    fn narrows_choice(&self, _: &Demand, _: &Inventory) -> bool {
        false
    }

    fn gives_bonus(&self, demand: &Demand, _: &Inventory) -> bool {
        class(demand) == ONLINE
    }

    fn bonus(&self, context: RuleContext<'_>, _: NodePolicy) -> f64 {
        let cost = |take: &Take| disturbance(context.used[take.card]) as f64;
        -POINTS * context.taken.iter().map(cost).sum::<f64>()
    }
}
