//! Stowage beside HAMi, Volcano, KAI and Koordinator. Each takes its turn on a fresh API server.
//!
//! `cargo xtask peers FOLDER [PART]…` runs this. docs/peers.md describes the folder, and docs/performance.md the method.

#![allow(clippy::unwrap_used)]

mod cluster;
mod contenders;
mod failover;
mod plot;
mod throughput;
mod trace;
mod workload;

use std::cell::RefCell;

use stowage_lab::{Figures, bench_rounds, run_bench_parts};

use crate::contenders::Contender;
use crate::throughput::Case;

fn main() {
    // `cargo test --all-targets` runs benchmarks too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let contenders = contenders::all();
    let compare = |run: &dyn Fn(&dyn Contender, u64, &mut Figures)| {
        let mut figures = Figures::default();
        for round in 0..bench_rounds() as u64 {
            contenders.iter().for_each(|contender| run(&**contender, round, &mut figures));
        }
        figures.print();
        figures
    };
    let rates = RefCell::new(Vec::new());
    let throughput = |case: Case| {
        let figures = compare(&|contender, _, figures| case.run(contender, figures));
        rates.borrow_mut().push((case.title(), figures.medians(throughput::RATE)));
    };
    run_bench_parts(&[
        ("whole", &|| throughput(Case::WholeCards)),
        ("slices", &|| throughput(Case::Slices)),
        ("gangs", &|| throughput(Case::Gangs)),
        ("reclaim", &|| throughput(Case::Reclaim)),
        ("trace", &|| drop(compare(&trace::run))),
        ("failover", &|| drop(compare(&|contender, _, figures| failover::run(contender, figures)))),
    ]);
    if !rates.borrow().is_empty() {
        let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/peers.svg");
        plot::draw(file, &rates.borrow()).unwrap();
        println!("\nThe plot is in {file}");
    }
}
