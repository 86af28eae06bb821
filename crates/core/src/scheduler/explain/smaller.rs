//! Finds the most that a pod could ask for and still fit.

use std::collections::{BTreeMap, BTreeSet};

use super::remedies::bisect;
use super::what_if::{Places, WhatIf};
use crate::device::{Ask, Demand, KindId, Memory};
use crate::model::{Amount, Name, Shape};
use crate::snapshot::explanation::{Change, Remedy, Restate};

/// A request smaller by more than this factor is of no use to whoever wrote the pod.
const MOST_SHRINKAGE: Amount = 10;
/// How many counts of cards are tried. Devices that come in groups rule out bisecting.
const COUNTS_TRIED: usize = 16;
const MEBIBYTE: Amount = 1 << 20;

pub(super) fn smaller_requests(what_if: &mut WhatIf<'_>, restate: Restate<'_>) -> Vec<Remedy> {
    let demands = what_if.shapes().flat_map(|shape| &shape.devices);
    let kinds: BTreeSet<KindId> = demands.map(|demand| demand.kind).collect();
    let mut found = Vec::new();
    for kind in kinds {
        found.extend(smaller_slices(what_if, kind, restate));
        found.extend(fewer_cards(what_if, kind, restate));
    }
    let mut largest = BTreeMap::<Name, Amount>::new();
    for requests in what_if.shapes().map(|shape| &shape.requests) {
        let basic = [("cpu".into(), requests.cpu), ("memory".into(), requests.memory)];
        for (name, amount) in basic.into_iter().chain(requests.others().iter().cloned()) {
            let most = largest.entry(name).or_default();
            *most = amount.max(*most);
        }
    }
    found.extend(largest.into_iter().filter_map(|(name, asked)| less_of(what_if, name, asked)));
    found.into_iter().map(|(change, places)| what_if.remedy(change, places)).collect()
}

/// Less memory, fewer cores or, if neither does it alone, both.
fn smaller_slices(
    what_if: &mut WhatIf<'_>,
    kind: KindId,
    restate: Restate<'_>,
) -> Vec<(Change, Places)> {
    let inventories = what_if.ledger().nodes().filter_map(|(_, node)| node.object.inventory(kind));
    let cards = inventories.filter_map(|(_, inventory)| inventory.cards.first());
    let largest_card = cards.map(|card| card.memory).max().unwrap_or(0);
    let memory = asks(what_if, kind).map(|ask| ask.memory.on(largest_card)).max().unwrap_or(0);
    let cores = asks(what_if, kind).map(|ask| ask.cores).max().unwrap_or(0);
    let mut trial = |memory: Option<u32>, cores: Option<u32>| {
        let places = place_asking(what_if, kind, restate, |ask| Ask {
            memory: match (memory, ask.memory) {
                (Some(most), Memory::Mib(own)) => Memory::Mib(own.min(most)),
                (most, own) => most.map_or(own, Memory::Mib),
            },
            cores: ask.cores.min(cores.unwrap_or(u32::MAX)),
            ..ask
        });
        Some((Change::Slice { kind, memory, cores }, places?))
    };
    let by_memory = most_below(memory.into(), |most| trial(Some(most as u32), None));
    let by_cores = most_below(cores.into(), |most| trial(None, Some(most as u32)));
    let alone: Vec<_> = by_memory.into_iter().chain(by_cores).map(|(_, found)| found).collect();
    if !alone.is_empty() || cores == 0 {
        return alone;
    }
    let fewest = Some(least_for(cores.into()) as u32);
    let both = most_below(memory.into(), |most| trial(Some(most as u32), fewest)).and_then(
        |(memory, _)| {
            most_below(cores.into(), |most| trial(Some(memory as u32), Some(most as u32)))
        },
    );
    Vec::from_iter(both.map(|(_, found)| found))
}

fn fewer_cards(
    what_if: &mut WhatIf<'_>,
    kind: KindId,
    restate: Restate<'_>,
) -> Option<(Change, Places)> {
    let asked = asks(what_if, kind).map(|ask| ask.count).max()?;
    let on_one_node = what_if.ledger().nodes().map(|(_, node)| {
        let counted = node.only_counted.iter().find(|(own, _)| *own == kind);
        let listed = node.object.inventory(kind).map(|(_, own)| own.cards.len() as Amount);
        listed.or(counted.map(|(_, count)| *count)).unwrap_or(0)
    });
    let most = on_one_node.max()?.min(Amount::from(asked) - 1).max(0) as u32;
    (1..=most).rev().take(COUNTS_TRIED).find_map(|count| {
        let fewer = |ask: Ask| Ask { count: ask.count.min(count), ..ask };
        Some((Change::Cards(kind, count), place_asking(what_if, kind, restate, fewer)?))
    })
}

fn less_of(what_if: &mut WhatIf<'_>, resource: Name, asked: Amount) -> Option<(Change, Places)> {
    let step = match &*resource {
        // Whole cores of two threads may be demanded, by the pod or by the node.
        "cpu" if what_if.own_shape().cpus.exclusive && asked > 2000 && asked % 2000 == 0 => 2000,
        "cpu" if asked > 1000 && asked % 1000 == 0 => 1000,
        "cpu" => 10,
        _ if asked >= 64 * MEBIBYTE => MEBIBYTE,
        _ => 1,
    };
    let (steps, places) = most_below((asked + step - 1) / step, |steps| {
        what_if.place_edited(|Shape { requests, .. }, _| {
            requests.set(&resource, requests.get(&resource).min(steps * step));
            Some(())
        })
    })?;
    Some((Change::Request(resource, steps * step), places))
}

fn asks<'a>(what_if: &'a WhatIf<'_>, kind: KindId) -> impl Iterator<Item = &'a Ask> {
    let demands = what_if.shapes().flat_map(|shape| &shape.devices);
    demands.filter(move |demand| demand.kind == kind).flat_map(|demand| &demand.asks)
}

fn place_asking(
    what_if: &mut WhatIf<'_>,
    kind: KindId,
    restate: Restate<'_>,
    edit: impl Fn(Ask) -> Ask,
) -> Option<Places> {
    what_if.place_edited(|shape, _| {
        for Demand { asks, count, whole, .. } in
            shape.devices.iter_mut().filter(|demand| demand.kind == kind)
        {
            let is_alone = asks.len() == 1;
            for ask in asks.iter_mut().filter(|ask| edit(**ask) != **ask) {
                let wanted = edit(*ask);
                if wanted.count == ask.count {
                    *whole = false;
                } else {
                    // What the kubelet counts for several containers is not known here.
                    *count = is_alone.then_some(wanted.count)?;
                }
                *ask = restate(kind, *ask, wanted)?;
            }
        }
        Some(())
    })
}

fn least_for(asked: Amount) -> Amount {
    (asked / MOST_SHRINKAGE).max(1)
}

/// The greatest useful value below `asked` at which `trial` succeeds.
fn most_below<T>(asked: Amount, mut trial: impl FnMut(Amount) -> Option<T>) -> Option<(Amount, T)> {
    let least = Some(least_for(asked)).filter(|least| *least < asked)?;
    Some(bisect((least, trial(least)?), asked, trial))
}
