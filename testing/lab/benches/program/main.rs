//! Stowage beside the real kube-scheduler on a real API server, in alternating runs.
//!
//! `cargo xtask bench [PART]…` runs the named parts, or all. `STOWAGE_BENCH_ROUNDS` sets how often
//! each contender runs.

#![allow(clippy::unwrap_used)]

mod backlog;
mod contender;
mod decisions;
mod dump;
mod latency;
mod start;
mod stock;

use backlog::Backlog;
use stock::Plugin;

fn main() {
    let rounds = stowage_lab::bench_rounds();
    let backlog = |nodes, pods, plugin| Backlog { nodes, pods, plugin }.compare(rounds);
    stowage_lab::run_bench_parts(&[
        ("decisions", &|| decisions::measure(rounds)),
        ("small", &|| backlog(1000, 5000, Plugin::Counting)),
        ("large", &|| backlog(5000, 10_000, Plugin::Counting)),
        ("agent", &|| backlog(1000, 5000, Plugin::Agent)),
        ("lock", &|| backlog(1000, 5000, Plugin::Locking)),
        ("claims", &|| backlog(1000, 5000, Plugin::DraDriver)),
        ("latency", &|| latency::compare(rounds)),
        ("start", &|| start::compare(rounds)),
        ("simulate", &|| dump::measure(rounds)),
    ]);
}
