//! Why a node's devices cannot serve a pod.

use stowage_core::device::{CardCheck, CardFilter, CardRejections, Memory};
use stowage_core::model::Name;
use stowage_core::reason::{DeviceRejection, Other};

use super::nodes::Nodes;
use super::{Figure, Reader, counted};
use crate::profile::Profile;

pub(super) fn describe(
    reader: Reader<'_>,
    profile: &Profile,
    rejection: &DeviceRejection,
    nodes: Nodes,
) -> String {
    let (word, count) = (&profile.word, &profile.resources.count);
    match rejection {
        DeviceRejection::Absent => nodes.have(format_args!("no {word} card")),
        DeviceRejection::Closed(why) => {
            nodes.note(format_args!("{word} cards are closed because {why}"))
        }
        DeviceRejection::Unaccounted(pod) => nodes.note(format_args!(
            "{word} cards are closed because {} uses some without a usable allocation record",
            reader.name(&Other::Pod(pod.clone()))
        )),
        DeviceRejection::Claimed => nodes.note(format_args!(
"{word} cards are in use through ResourceClaims, and nothing says which of the device plugin's they are"
)),
        DeviceRejection::OnlyCounted => nodes.have(format_args!(
            "only whole {count} by count, with no list of cards to slice or choose from"
        )),
        DeviceRejection::Count { wanted, free } => {
            nodes.note(format_args!("needs {wanted} {count}; the most free is {free}"))
        }
        DeviceRejection::Filtered(check, filter) => {
            nodes.have(format_args!("no {word} card {}", filtered(*check, filter)))
        }
        DeviceRejection::Cards(rejections) => nodes.note(too_few(rejections, word)),
    }
}

fn filtered(check: CardCheck, filter: &CardFilter) -> String {
    let (what, wanted, avoided): (_, _, &[Name]) = match check {
        CardCheck::Model => ("of a model", &filter.models, &filter.not_models),
        CardCheck::Id => ("with an id", &filter.ids, &filter.not_ids),
        _ => ("in a sharing mode", &filter.modes, &[]),
    };
    let wanted = (!wanted.is_empty()).then(|| wanted.join(" or "));
    let avoided = (!avoided.is_empty()).then(|| format!("not {}", avoided.join(" or ")));
    format!(
        "{what} that it accepts ({})",
        wanted.into_iter().chain(avoided).collect::<Vec<_>>().join(", ")
    )
}

fn too_few(rejections: &CardRejections, word: &str) -> String {
    let CardRejections { ask, found, free_memory, free_cores, .. } = *rejections;
    let Some(check) = rejections.nearest() else {
        return format!(
            "needs {}, and there are at most {found} on a node",
            counted(ask.count, &format!("{word} card"))
        );
    };
    let on =
        if ask.count == 1 { "one card".to_owned() } else { format!("each of {} cards", ask.count) };
    let need = match (check, ask.memory) {
        _ if ask.slots > 0 => format!("{} of {on}", counted(ask.slots, "slot")),
        (_, Memory::Mib(0)) if ask.cores == 0 => counted(ask.count, &format!("{word} card")),
        (CardCheck::Cores, _) | (_, Memory::Mib(0)) => format!("{} cores on {on}", ask.cores),
        (_, Memory::Mib(mib)) => format!("{} MiB on {on}", Figure::from(mib)),
        (_, Memory::Percent(100)) => counted(ask.count, "whole card"),
        (_, Memory::Percent(percent)) => format!("{percent}% of the memory on {on}"),
    };
    let obstacle = match check {
        CardCheck::Memory if ask.memory == Memory::Percent(100) => "in use".to_owned(),
        CardCheck::Memory | CardCheck::Cores => {
            let free =
                Figure::from(if check == CardCheck::Memory { free_memory } else { free_cores });
            let unit = if check == CardCheck::Memory && !matches!(ask.memory, Memory::Mib(_)) {
                " MiB"
            } else {
                ""
            };
            return match found {
                0 => format!("needs {need}; the most free is {free}{unit}"),
                _ => format!(
                    "needs {need}; at most {found} would do, and the most free on another is {free}{unit}"
                ),
            };
        }
        CardCheck::Health => "unhealthy".to_owned(),
        CardCheck::Cordon => "cordoned".to_owned(),
        CardCheck::Model | CardCheck::Mode | CardCheck::Id => "ruled out by its filters".to_owned(),
        CardCheck::Slots => "at their limit of tenants".to_owned(),
        CardCheck::Exclusive => "in use, and it needs one to itself".to_owned(),
        CardCheck::Saturated => "out of cores".to_owned(),
        CardCheck::Tenants => "held by tenants that it cannot share with".to_owned(),
        CardCheck::Partition => "without a free partition that holds it".to_owned(),
        CardCheck::Numa => "on another NUMA node".to_owned(),
        CardCheck::Layout => "not in a group that can work together".to_owned(),
        CardCheck::Quota => "beyond its quota".to_owned(),
    };
    match found {
        0 => format!("needs {need}; the cards are {obstacle}"),
        _ => format!("needs {need}; at most {found} would do, and others are {obstacle}"),
    }
}
