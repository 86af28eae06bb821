//! Seeded property tests. A failure names its seed, and that seed replays it exactly.

mod cpus;
mod oracle;
mod structure;
mod world;

use std::collections::BTreeMap;

use rand::RngExt;

use self::world::World;
use crate::holder::{EquivalenceClass, Holder, HolderId, NodeId};
use crate::intern::Interner;
use crate::search::{Query, Rankings};

const SEEDS: u64 = 100;
const ROUNDS: usize = 60;

/// Runs `check` on worlds that have just come to rest after each of many random changes.
fn in_every_world(batch: bool, mut check: impl FnMut(&mut World)) {
    for seed in 0..SEEDS {
        let mut world = World::new(seed, batch);
        for _ in 0..ROUNDS {
            world.change();
            world.settle();
            check(&mut world);
        }
    }
}

#[test]
fn no_card_or_node_is_ever_overcommitted() {
    // The world audits every bind as it happens.
    let mut fullest = 0;
    in_every_world(true, |world| fullest = fullest.max(world.running.len()));
    assert!(fullest > 40, "the worlds never filled up: {fullest}");
}

#[test]
fn the_fast_search_picks_what_a_plain_scan_picks() {
    let (mut shapes, mut inter_pod) = (Interner::default(), Interner::default());
    let mut verdicts = BTreeMap::new();
    let mut rankings = Rankings::default();
    let mut searched_seed = None;
    in_every_world(false, |world| {
        // The rankings live as long as their world, so that they have to keep up with it.
        if searched_seed.replace(world.seed) != Some(world.seed) {
            rankings = Rankings::default();
        }
        for _ in 0..4 {
            let pod = world.random_pod();
            let (ledger, search) = world.scheduler.ledger_and_search();
            ledger.index_selectors_of(&pod.inter_pod);
            let expected = oracle::best_node(ledger, &search.packing, &pod.shape, &pod.inter_pod);
            let (shape, inter_pod) = (shapes.intern(pod.shape), inter_pod.intern(pod.inter_pod));
            let class = EquivalenceClass {
                shape,
                inter_pod,
                mounts: Vec::new(),
                attributes: pod.attributes,
            };
            search.swap_rankings(&mut rankings);
            let found = search.best(ledger, Query::anywhere(&class)).ok().map(|found| found.node);
            search.swap_rankings(&mut rankings);
            assert_eq!(found, expected, "seed {}: {class:#?}", world.seed);
            *verdicts.entry(found.is_some()).or_insert(0) += 1;
        }
    });
    assert!(verdicts[&true] > 2000 && verdicts[&false] > 2000, "{verdicts:?}");
}

#[test]
fn no_pod_is_left_waiting_while_it_fits() {
    let mut checked = 0;
    in_every_world(false, |world| {
        let (ledger, search) = world.scheduler.ledger_and_search();
        for pod in world.waiting.values() {
            let fits = oracle::best_node(ledger, &search.packing, &pod.shape, &pod.inter_pod);
            assert_eq!(fits, None, "seed {}: {} was not woken", world.seed, pod.uid);
            checked += 1;
        }
    });
    assert!(checked > 2000);
}

#[test]
fn a_trial_that_is_rolled_back_leaves_no_trace() {
    let mut disturbed = 0;
    in_every_world(true, |world| {
        let (ledger, chance) = (world.scheduler.ledger_and_search().0, &mut world.chance);
        let holders: Vec<(HolderId, Holder)> =
            ledger.holders().map(|(pod, holder)| (pod, holder.clone())).collect();
        let before = ledger.contents();
        let mut trial = ledger.trial();
        for (pod, holder) in holders {
            let node = NodeId(chance.random_range(0..trial.node_id_limit() as u32));
            match chance.random_range(0..5) {
                0 => trial.release(pod),
                1 => trial.hold(pod, Holder { stuck_at: Some(Default::default()), ..holder }),
                2 => {
                    let copy = trial.ledger().new_holder_id();
                    trial.hold(copy, Holder { node, ..holder });
                }
                _ => {}
            }
        }
        disturbed += usize::from(trial.contents() != before);
        drop(trial);
        assert_eq!(ledger.contents(), before, "seed {}", world.seed);
    });
    assert!(disturbed > 2000);
}

#[test]
fn nothing_is_held_once_every_pod_has_gone() {
    for seed in 0..SEEDS {
        let mut world = World::new(seed, true);
        for _ in 0..ROUNDS {
            world.change();
            world.settle();
        }
        world.end_everything();
        let scheduler = &mut world.scheduler;
        assert_eq!(scheduler.backlog(), crate::Backlog::default(), "seed {seed}");
        let (ledger, _) = scheduler.ledger_and_search();
        assert_eq!(ledger.holders().count(), 0, "seed {seed}");
        assert_eq!(
            ledger.label_index.contents(),
            crate::ledger::PodLabelIndex::default().contents(),
            "seed {seed}"
        );
        for (_, node) in ledger.nodes() {
            assert_eq!(
                node.requested,
                crate::ledger::Requested::empty(&node.object),
                "seed {seed}"
            );
        }
        for line in scheduler.quota_reports().iter().flat_map(|quota| &quota.resources) {
            assert_eq!((line.used, line.request), (0, 0), "seed {seed}");
        }
    }
}

#[test]
fn the_same_events_give_the_same_actions() {
    let history = |seed| {
        let mut world = World::new(seed, true);
        let round = |_| {
            world.change();
            world.settle()
        };
        (0..ROUNDS).flat_map(round).collect::<Vec<_>>()
    };
    for seed in 0..SEEDS / 3 {
        assert_eq!(history(seed), history(seed), "seed {seed}");
    }
}
