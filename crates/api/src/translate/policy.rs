//! The names of policies, in flags, config and pod annotations.

use stowage_core::Order;
use stowage_core::device::{CardKey, CardPolicy, Weights};
use stowage_core::model::NodePolicy;

use crate::protocol::list;

/// The policy for both node and card where none is chosen.
pub const DEFAULT: &str = "fragmentation";

/// Reads a policy for the choice of node.
pub fn node_policy(name: &str) -> Result<NodePolicy, String> {
    match &*name.trim().to_ascii_lowercase() {
        "fragmentation" => Ok(NodePolicy::Fragmentation),
        "binpack" => Ok(NodePolicy::Binpack),
        "spread" => Ok(NodePolicy::Spread),
        _ => Err(format!("the node policy {name:?} is not fragmentation, binpack or spread")),
    }
}

/// Reads an order of the queue.
pub fn order(name: &str) -> Result<Order, String> {
    let found = Order::ALL.into_iter().find(|order| order.name().eq_ignore_ascii_case(name.trim()));
    found.ok_or_else(|| format!("{name:?} is not age, fair or shortest"))
}

/// Reads a policy for the choice of card: one name, or several in order of importance.
pub fn device_policy(names: &str) -> Result<CardPolicy, String> {
    let mut policy = CardPolicy::default();
    let lowercase = names.to_ascii_lowercase();
    for name in list(&lowercase) {
        match name {
            "fragmentation" => policy.keys.push(CardKey::Tightest),
            "binpack" => policy.keys.push(CardKey::Fullest),
            "spread" => policy.keys.push(CardKey::Emptiest),
            "topology-aware" => policy.follow_links = true,
            "numa" => policy.keys.push(CardKey::HighestNuma),
            "mutex" => policy.idle_only = true,
            _ => {
                let known = "fragmentation, binpack, spread, topology-aware, numa or mutex";
                return Err(format!("the device policy {name:?} is not {known}"));
            }
        }
    }
    let single = list(names).count() <= 1;
    if policy.keys.is_empty() {
        policy.keys.push(if single && policy.idle_only {
            CardKey::FewestTenants
        } else {
            CardKey::Emptiest
        });
    }
    if single && !policy.keys.contains(&CardKey::HighestNuma) {
        policy.keys.push(CardKey::HighestNuma);
    }
    Ok(policy)
}

/// Makes the policy work through one NUMA node at a time.
pub(super) fn bind_to_numa(policy: &mut CardPolicy) {
    let packs = matches!(policy.keys.first(), Some(CardKey::Fullest | CardKey::Tightest));
    policy.keys.insert(0, if packs { CardKey::LowestNuma } else { CardKey::HighestNuma });
    policy.same_numa = true;
}

/// Reads weights such as `slot=1,core=1,memory=3`.
pub fn weights(text: &str) -> Result<Weights, String> {
    let weight = |key: &str| {
        let pairs = list(text).filter_map(|pair| pair.split_once('='));
        pairs.into_iter().find(|(own, _)| own.trim() == key)?.1.trim().parse::<u32>().ok()
    };
    match (weight("slot"), weight("core"), weight("memory"), list(text).count()) {
        (Some(slots), Some(cores), Some(memory), 3) if slots | cores | memory != 0 => {
            Ok(Weights { slots, cores, memory })
        }
        _ => Err(format!(
            "{text:?} must give slot, core and memory once each and not all as 0, as in slot=1,core=1,memory=3"
        )),
    }
}
