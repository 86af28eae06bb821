//! What would let a waiting pod in, in words and as the values to put in its spec.

use std::collections::BTreeMap;

use stowage_core::device::{Ask, KindId, Memory};
use stowage_core::model::{Taint, TaintEffect};
use stowage_core::reason::{Cause, GangWait};
use stowage_core::snapshot::explanation::{Change, Remedy, Shortage};

use super::{Figure, amount, counted, listed, quota_amount};
use crate::objects::{Container, Meta};
use crate::profile::{Profile, Several};
use crate::quantity;
use crate::request::Stated;

/// What a container that has the ask `before` gets once it is edited to state `wanted`, after the
/// vendor's rounding and admission. `None` if there is no such edit.
pub fn restate(profiles: &[Profile], kind: KindId, before: Ask, wanted: Ask) -> Option<Ask> {
    let profile = &profiles[kind.0];
    let Profile { resources, units, admission, .. } = profile;
    let is_per_card = units.totals.is_empty() || before.count == 1;
    let is_plain = is_per_card && !units.count_in_slots && units.core_lots.is_none();
    let keeps_memory = wanted.memory == before.memory;
    let can_state = (keeps_memory || resources.memory.is_some())
        && (wanted.cores == before.cores || resources.cores.is_some());
    // What the pod states was overruled, and is not known any more.
    let was_overruled = before.count > 1 && admission.several_cards != Several::AsAsked;
    if !is_plain || !can_state || (was_overruled && wanted.count == 1) {
        return None;
    }
    let (memory, percent) = match wanted.memory {
        Memory::Mib(0) => (None, None),
        Memory::Mib(mib) if keeps_memory => (Some(mib), None),
        Memory::Mib(mib) => {
            let mib = mib.checked_next_multiple_of(units.mebibytes())?;
            (Some(profile.sizes.as_ref().map_or(mib, |sizes| sizes.round(mib))), None)
        }
        Memory::Percent(percent) => (None, Some(percent)),
    };
    let (count, cores) = (Some(wanted.count), Some(wanted.cores));
    let stated = Stated { count, memory, percent, cores, ..Stated::default() };
    let admitted = stated.admitted(profile, &Meta::default(), &Container::default()).ok()?;
    let request = admitted.request(profile).filter(|request| request.count == wanted.count)?;
    Some(Ask { memory: request.memory, cores: request.cores, ..wanted })
}

/// The resources to set in a container, for a change that comes down to that.
pub fn settings(profiles: &[Profile], change: &Change) -> BTreeMap<String, String> {
    let named = match change {
        Change::Slice { kind, memory, cores } => {
            let Profile { resources, units, .. } = &profiles[kind.0];
            let memory = memory.map(|mib| mib.div_ceil(units.mebibytes().max(1)));
            let pairs = [(&resources.memory, memory), (&resources.cores, *cores)].into_iter();
            pairs.filter_map(|(name, value)| Some((name.clone()?, value?.to_string()))).collect()
        }
        Change::Cards(kind, count) => {
            vec![(profiles[kind.0].resources.count.clone(), count.to_string())]
        }
        Change::Request(name, most) => vec![(name.to_string(), quantity::format(name, *most))],
        _ => Vec::new(),
    };
    named.into_iter().collect()
}

/// A remedy as a sentence without its subject: "fits with 6,000 MiB or less on each card".
pub fn remedy(profiles: &[Profile], Remedy { change, nodes }: &Remedy) -> String {
    let set =
        settings(profiles, change).into_iter().map(|(name, value)| format!("{name}: {value}"));
    let set = set.collect::<Vec<_>>().join(", ");
    match change {
        Change::Slice { memory, cores, .. } => {
            let memory = memory.map(|mib| format!("{} MiB", Figure::from(mib)));
            let parts: Vec<_> =
                memory.into_iter().chain(cores.map(|n| counted(n, "core"))).collect();
            format!("fits with {} or less of a card ({set})", parts.join(" and "))
        }
        Change::Cards(_, count) => format!("fits with {} ({set})", counted(*count, "card")),
        Change::Request(name, most) => format!("fits with {} {name}", amount(name, *most)),
        Change::Tolerate(taints) => {
            format!(
                "fits on {} if it tolerates {}",
                listed(nodes),
                listed(taints.iter().map(taint))
            )
        }
        Change::Uncordon => format!("fits once {} uncordoned", with_verb(nodes, "is", "are")),
        Change::AnyNode => {
            format!("fits on {} without its node selector and node affinity", listed(nodes))
        }
        Change::AnyCard => {
            format!("fits on {} without its choice of card models and ids", listed(nodes))
        }
        Change::NoInterPodRules => format!(
            "fits on {} without its pod affinity, anti-affinity and topology spread",
            listed(nodes)
        ),
        Change::Caps(shortages) => {
            let clauses: Vec<_> = shortages.iter().map(|own| shortage(profiles, own)).collect();
            format!("fits when {}", clauses.join("; and when "))
        }
        Change::WaitForPods(pods) => {
            format!("fits on {} when {}", listed(nodes), with_verb(pods, "ends", "end"))
        }
        Change::Minimum(gang, minimum) => {
            format!("gang {gang} starts with a minimum of {}", counted(*minimum, "member"))
        }
    }
}

/// A taint as kubectl writes it.
pub fn taint(Taint { key, value, effect }: &Taint) -> String {
    let effect = match effect {
        TaintEffect::NoSchedule => "NoSchedule",
        TaintEffect::PreferNoSchedule => "PreferNoSchedule",
        TaintEffect::NoExecute => "NoExecute",
    };
    if value.is_empty() { format!("{key}:{effect}") } else { format!("{key}={value}:{effect}") }
}

fn shortage(profiles: &[Profile], shortage: &Shortage) -> String {
    let Shortage { quota, of_namespace, resource, used, cap, lacking } = shortage;
    let kind = if *of_namespace { "resource quota" } else { "quota" };
    let [freed, raised] = [*lacking, cap + lacking].map(|it| quota_amount(profiles, resource, it));
    if lacking <= used {
        format!("{kind} {quota} frees {freed} of {resource}, or its cap is raised to {raised}")
    } else {
        format!("the cap of {kind} {quota} on {resource} is raised to {raised}")
    }
}

fn with_verb(subjects: &[impl std::fmt::Display], singular: &str, plural: &str) -> String {
    format!("{} {}", listed(subjects), if subjects.len() == 1 { singular } else { plural })
}

/// For a pod that no single change helps. `lacks_several` is about the node that comes closest.
pub fn why_no_remedy(cause: &Cause, lacks_several: bool) -> String {
    match cause {
        Cause::Gang(_, GangWait::Incomplete { present, minimum, .. }) => {
            format!("no change to this pod helps: create {} more of its gang's pods, or lower the gang's minimum to {present}", minimum.saturating_sub(*present))
        }
        Cause::NoNode(_) | Cause::Quota(_) | Cause::Gang(_, GangWait::DoesNotFit { .. }) if lacks_several => {
            "no single change is enough: even the nearest node lacks several things, so lower all those requests".to_owned()
        }
        Cause::NoNode(_) | Cause::Quota(_) | Cause::Gang(_, GangWait::DoesNotFit { .. }) => {
            "no single change is enough: neither the end of other pods, a higher cap, a smaller request nor one rule less gives it a place".to_owned()
        }
        _ => "its size and the nodes are not the cause: it starts when what its reason names is put right".to_owned(),
    }
}
