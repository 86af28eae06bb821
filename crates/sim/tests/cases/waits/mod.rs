//! Who waits for how long: reservations, victims, shares, orders, minimum runtimes and moves.

mod consolidation;
mod defaults;
mod minimum_runtime;
mod order;
mod starvation;
mod usage;

use crate::cluster::{Manifest, node};

/// Nodes `n0`, `n1` and so on, each with so many cards of 24,000 MiB.
fn nodes(count: usize, cards: usize) -> Vec<Manifest> {
    (0..count).map(|number| node(&format!("n{number}"), &vec![24_000; cards])).collect()
}

fn minutes(count: usize) -> String {
    format!("{count}m")
}
