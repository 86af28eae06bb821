//! Services: where their replicas go, what happens when cards and gangs fail, and who is evicted.

mod failures;
mod replicas;
mod reservations;
mod victims;

use std::collections::BTreeSet;

use stowage_sim::State::Running;

use crate::cluster::{Manifest, Run, node};

fn nodes(count: usize, cards: usize) -> Vec<Manifest> {
    (0..count).map(|number| node(&format!("n{number}"), &vec![24_000; cards])).collect()
}

/// The node and first card of each running pod with this prefix.
fn cards_of<'a>(run: &'a Run, prefix: &str) -> BTreeSet<(&'a str, &'a str)> {
    let pods = run.0.pods.iter().filter(|pod| pod.name.starts_with(prefix) && pod.state == Running);
    pods.map(|pod| (run.node(&pod.name), run.record(&pod.name).split(',').next().unwrap()))
        .collect()
}

/// On how many cards and how many nodes those pods are.
fn extent(run: &Run, prefix: &str) -> (usize, usize) {
    let cards = cards_of(run, prefix);
    (cards.len(), BTreeSet::from_iter(cards.iter().map(|(node, _)| node)).len())
}
