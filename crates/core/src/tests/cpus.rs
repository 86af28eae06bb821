//! CPUs and zones for the random worlds, a check of every grant, and a search of all choices.

use std::collections::BTreeSet;
use std::sync::Arc;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::in_every_world;
use crate::cpu::*;
use crate::holder::NodeId;
use crate::ledger::{Ledger, NodeState};
use crate::model::{Amount, Placement, Pod, Shape};
use crate::search::{fit, numa};

/// Sixteen CPUs in two or four zones, with or without threads. It follows from the node's number.
pub fn layout(number: u32) -> Arc<Layout> {
    let (per_zone, threads) = [(8, 2), (8, 1), (4, 2)][number as usize % 3];
    let cpu = |id| Cpu {
        id,
        core: id / threads,
        socket: id / 8,
        zone: id / per_zone,
        cache: Some(id / 4),
    };
    let mut layout = Layout::new((0..16).map(cpu).collect()).unwrap();
    layout.withheld = (0..number % 4).collect();
    layout.zones.iter_mut().for_each(|zone| zone.memory = Some(Amount::from(per_zone) * 4));
    Arc::new(layout)
}

fn seldom<T: Copy>(chance: &mut ChaCha8Rng, one_in: u32, options: &[T]) -> Option<T> {
    options.choose(chance).copied().filter(|_| chance.random_ratio(1, one_in))
}

const ALIGNMENTS: [Alignment; 3] =
    [Alignment::BestEffort, Alignment::Restricted, Alignment::Single];
const BINDS: [Bind; 2] = [Bind::WholeCores, Bind::OnePerCore];

pub fn random_rules(chance: &mut ChaCha8Rng) -> CpuRules {
    CpuRules {
        bind: seldom(chance, 12, &BINDS),
        alignment: seldom(chance, 8, &ALIGNMENTS),
        fullest_first: chance.random(),
    }
}

pub fn random_demand(chance: &mut ChaCha8Rng) -> CpuDemand {
    CpuDemand {
        exclusive: chance.random_ratio(1, 4),
        bind: seldom(chance, 2, &BINDS).unwrap_or_default(),
        bind_required: chance.random_ratio(1, 3),
        apart: seldom(chance, 4, &[Apart::Core, Apart::Zone]),
        alignment: seldom(chance, 4, &ALIGNMENTS),
        segregated: chance.random_ratio(1, 4),
        ignores_node_rules: false,
    }
}

fn cpus_of(zone: &Zone) -> impl Iterator<Item = &u32> {
    zone.cores.iter().flat_map(|core| &core.cpus)
}

/// Checks a pod that has just been placed. `here` are the pods of its node, itself included.
pub fn audit<'a>(
    seed: u64,
    layout: Option<&Layout>,
    pod: &Pod,
    placement: &Placement,
    here: impl Iterator<Item = &'a (Pod, Placement)>,
) {
    let Shape { cpus: demand, requests, .. } = &pod.shape;
    let is_single = demand.alignment == Some(Alignment::Single);
    let Some(grant) = &placement.cpus else {
        return assert!(!demand.exclusive && !is_single, "seed {seed}");
    };
    let (layout, rules) = (layout.unwrap(), placement.node.cpu_rules);
    let pinned = demand.exclusive || rules.bind.is_some();
    assert_eq!(grant.cpus.len() as Amount * ONE_CPU, if pinned { requests.cpu } else { 0 });
    assert_eq!(grant.shares.iter().map(|share| share.cpu).sum::<Amount>(), requests.cpu);

    let grants: Vec<&CpuGrant> = here.filter_map(|(_, other)| other.cpus.as_deref()).collect();
    let mut owned = BTreeSet::from_iter(&layout.withheld);
    assert!(grants.iter().flat_map(|own| &own.cpus).all(|cpu| owned.insert(cpu)), "seed {seed}");
    for zone in &layout.zones {
        let shares = || grants.iter().flat_map(|own| &own.shares).filter(|own| own.zone == zone.id);
        let open = cpus_of(zone).filter(|cpu| !layout.withheld.contains(cpu)).count() as Amount;
        assert!(shares().map(|share| share.cpu).sum::<Amount>() <= open * ONE_CPU, "seed {seed}");
        assert!(Some(shares().map(|share| share.memory).sum()) <= zone.memory, "seed {seed}");
    }
    let bind = rules.bind.or(demand.bind_required.then_some(demand.bind));
    for core in layout.zones.iter().flat_map(|zone| &zone.cores) {
        let taken = core.cpus.iter().filter(|cpu| grant.cpus.contains(cpu)).count();
        match bind {
            Some(Bind::WholeCores) => assert!(taken % core.cpus.len() == 0, "seed {seed}"),
            Some(Bind::OnePerCore) => assert!(taken <= 1, "seed {seed}"),
            None => {}
        }
    }
    if is_single {
        let [share] = grant.shares[..] else { panic!("seed {seed}: {grant:?}") };
        let zone = layout.zones.iter().find(|zone| zone.id == share.zone).unwrap();
        let cards = placement.node.inventories.iter().flat_map(|inventory| &inventory.cards);
        let mut taken = cards.filter(|card| placement.grants.iter().any(|own| own.card == card.id));
        assert!(grant.cpus.iter().all(|cpu| cpus_of(zone).any(|own| own == cpu)), "seed {seed}");
        assert!(taken.all(|card| card.numa == zone.id as i32), "seed {seed}");
        assert_eq!(share.memory, requests.memory, "seed {seed}");
    }
}

/// Whether some zone would do, were it a node of its own that has only its cards.
fn a_zone_would_do(ledger: &Ledger, id: NodeId, shape: &Shape) -> bool {
    let (node, catalog) = (ledger.node(id), &ledger.catalog);
    let layout = node.layout.as_deref().unwrap();
    let shares =
        || ledger.holders_on(id).flat_map(|(_, holder)| &holder.cpus).flat_map(|own| &own.shares);
    layout.zones.iter().any(|zone| {
        let used = |part: fn(&Share) -> Amount| {
            shares().filter(|share| share.zone == zone.id).map(part).sum::<Amount>()
        };
        let open = cpus_of(zone).filter(|cpu| !layout.withheld.contains(cpu)).count() as Amount;
        let mut alone = NodeState::default();
        let mut own = (*node.object).clone();
        for card in own.inventories.iter_mut().flat_map(|inventory| &mut inventory.cards) {
            card.healthy &= card.numa == zone.id as i32;
        }
        (alone.object, alone.only_counted) = (Arc::new(own), node.only_counted.clone());
        shape.requests.cpu <= open * ONE_CPU - used(|share| share.cpu)
            && Some(shape.requests.memory + used(|share| share.memory)) <= zone.memory
            && fit::fit(catalog, shape, &alone, &node.requested, None, None).is_ok()
    })
}

#[test]
fn a_pod_for_one_zone_fits_exactly_if_some_zone_has_all_that_it_needs() {
    let (mut fitting, mut unaligned) = (0, 0);
    in_every_world(false, |world| {
        let (mut shape, seed) = (world.random_pod().shape, world.seed);
        let (exclusive, alignment) = (shape.cpus.exclusive, Some(Alignment::Single));
        shape.cpus = CpuDemand { exclusive, alignment, ..CpuDemand::default() };
        let ledger = &*world.scheduler.ledger_and_search().0;
        let is_plain = |NodeState { layout, object, .. }: &NodeState| {
            layout.is_some() && (object.cpu_rules.bind, object.cpu_rules.alignment) == (None, None)
        };
        for (id, node) in ledger.nodes().filter(|(_, node)| is_plain(node)).take(4) {
            if fit::fit(&ledger.catalog, &shape, node, &node.requested, None, None).is_ok() {
                let fits =
                    numa::fit(&ledger.catalog, &shape, node, &node.requested, None, None).is_ok();
                assert_eq!(fits, a_zone_would_do(ledger, id, &shape), "seed {seed}");
                *(if fits { &mut fitting } else { &mut unaligned }) += 1;
            }
        }
    });
    assert!(fitting > 1000 && unaligned > 200, "{fitting} {unaligned}");
}
