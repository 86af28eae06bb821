//! The real driver and core against a model cluster in which everything goes wrong.
//!
//! A seed decides a small cluster, its workload and every fault, so a failure replays exactly:
//!
//! ```text
//! STOWAGE_FAULT_SEEDS=100000 cargo test --release -p stowage-cluster --test faults
//! STOWAGE_FAULT_SEED=1234 cargo test -p stowage-cluster --test faults survives -- --nocapture
//! ```

// A model that cannot do its job fails its test.
#![allow(clippy::unwrap_used)]

mod audit;
mod bench;
mod claims;
mod hardware;
mod kubelet;
mod network;
mod preemption;
mod replica;
mod scripts;
mod server;
mod story;
mod trace;
mod vectors;
mod workload;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use world::{Rules, World};

const DEFAULT_SEEDS: u64 = 400;

fn setting(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect(variable))
}

fn run(seed: u64, rules: Rules) -> World {
    let mut world = World::new(seed, rules);
    if catch_unwind(AssertUnwindSafe(|| world.play())).is_err() {
        world.violate("panicked".to_owned());
    }
    world
}

#[test]
fn scheduler_survives_every_fault() {
    survive(Rules::default());
}

#[test]
fn claims_survive_every_fault() {
    survive(Rules { uses_claims: true, ..Rules::default() });
}

fn survive(rules: Rules) {
    let only = setting("STOWAGE_FAULT_SEED");
    let count = setting("STOWAGE_FAULT_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let rules = Rules { trace: only.is_some(), ..rules };
    let (mut failures, mut totals) = (Vec::new(), BTreeMap::new());
    for seed in only.map_or(0..count, |seed| seed..seed + 1) {
        let world = run(seed, rules);
        failures.extend(world.violation.map(|it| format!("STOWAGE_FAULT_SEED={seed}: {it}")));
        for (what, times) in world.tally {
            *totals.entry(what).or_insert(0) += times;
        }
    }
    println!("{totals:#?}");
    let shown = failures[..failures.len().min(40)].join("\n");
    assert!(failures.is_empty(), "{} seeds failed:\n{shown}", failures.len());
    if only.is_none() && count >= DEFAULT_SEEDS {
        for what in ["binds", "evictions", "crashes", "hand-overs", "relists", "late writes"] {
            assert!(totals.get(what) > Some(&(count / 10)), "too few {what} to prove anything");
        }
    }
}

/// Rare runs that the default number of seeds does not reach.
#[test]
fn preemptor_runs_and_no_lock_is_left_in_the_rarest_runs() {
    for seed in [4269, 5127, 76_060, 90_778, 96_268] {
        assert_eq!(run(seed, Rules::default()).violation, None, "seed {seed}");
    }
}

#[test]
fn seed_replays_exactly() {
    for seed in 0..20 {
        let [first, second] = [(); 2].map(|()| run(seed, Rules::default()).server.log);
        assert_eq!(format!("{first:?}"), format!("{second:?}"), "seed {seed}");
    }
}

#[test]
fn leader_that_skips_the_fence_is_caught() {
    let rules = Rules { pretend_clean_handovers: true, ..Rules::default() };
    let gave_out_twice =
        |seed| run(seed, rules).violation.is_some_and(|it| it.contains("overcommit"));
    assert!((0..5000).any(gave_out_twice));
}
