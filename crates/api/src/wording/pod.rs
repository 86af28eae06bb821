//! What a pod asks for, and why it is where it is.

use stowage_core::device::{Ask, CardFault, Memory, OutageKind};
use stowage_core::model::{Amount, NodePolicy, Shape};
use stowage_core::snapshot::explanation::Review;

use super::{Figure, amount, claims, counted};
use crate::profile::Profile;

/// What a pod asks for: "1 NVIDIA card (3,000 MiB, 30 cores), 2 cpu, 16Gi memory".
pub fn needs(profiles: &[Profile], shape: &Shape) -> String {
    let mut parts = Vec::new();
    for demand in &shape.devices {
        let card = format!("{} card", profiles[demand.kind.0].word);
        if demand.whole || demand.asks.is_empty() {
            parts.push(counted(demand.count, &format!("whole {card}")));
        } else {
            parts.extend(demand.asks.iter().map(|ask| counted(ask.count, &card) + &share(ask)));
        }
    }
    parts.extend(
        shape
            .claims
            .iter()
            .filter(|own| !own.spec.is_for_extended_resources)
            .flat_map(claims::needs),
    );
    let requests = &shape.requests;
    let others = requests.others().iter().map(|(name, wanted)| (&**name, *wanted));
    let plain = [("cpu", requests.cpu), ("memory", requests.memory)].into_iter().chain(others);
    let plain = plain.filter(|(_, wanted)| *wanted > 0);
    parts.extend(plain.map(|(name, wanted)| format!("{} {name}", amount(name, wanted))));
    parts.join(", ")
}

fn share(ask: &Ask) -> String {
    let memory = match ask.memory {
        _ if ask.slots > 0 => Some(counted(ask.slots, "slot")),
        Memory::Mib(0) => None,
        Memory::Mib(mib) => Some(format!("{} MiB", Figure::from(mib))),
        Memory::Percent(100) => Some("all memory".to_owned()),
        Memory::Percent(percent) => Some(format!("{percent}% of memory")),
    };
    let cores = (ask.cores > 0).then(|| counted(ask.cores, "core"));
    let parts: Vec<_> = memory.into_iter().chain(cores).collect();
    let each = if ask.count > 1 { " each" } else { "" };
    if parts.is_empty() { String::new() } else { format!(" ({}{each})", parts.join(", ")) }
}

/// Why a pod is on `node`, as far as the cluster of today can tell. `fitting` are the nodes that
/// can take it.
pub fn placement(node: &str, review: &Review, fitting: &[&str]) -> String {
    let policy = match review.policy {
        NodePolicy::Binpack => "binpack, which prefers the fullest",
        NodePolicy::Spread => "spread, which prefers the emptiest",
        NodePolicy::Fragmentation => "fragmentation, which prefers the one that strands least",
    };
    let preferences = if review.has_preferences { "its own preferences, then by " } else { "" };
    let (nodes, ranked) =
        (counted(fitting.len() as Amount, "node"), format!("by {preferences}{policy}"));
    match review.choice.as_deref() {
        None => "no node would take it if it were new, not even its own".to_owned(),
        Some(choice) if !fitting.contains(&node) => {
            format!("{node} would not take it if it were new; it would go to {choice}")
        }
        Some(_) if fitting.len() == 1 => format!("{node} is the only node that can take it"),
        Some(choice) if choice == node => {
            format!("of the {nodes} that can take it, {node} comes first {ranked}")
        }
        Some(choice) => format!(
            "{node} is one of {nodes} that can take it; as they are now, {choice} comes first {ranked}"
        ),
    }
}

/// What is the matter with a pod's card.
pub fn card_fault(CardFault { card, outage }: &CardFault) -> String {
    let state = match outage.kind {
        OutageKind::Unhealthy => "is unhealthy",
        OutageKind::NeedsReset => "has failed",
        OutageKind::Drained => "is being drained",
    };
    let cause = outage.cause.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default();
    super::printable(&format!("card {card} {state}{cause}")).into_owned()
}
