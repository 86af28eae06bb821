//! How much a packing policy likes a node for a shape.

use super::fit::{fit, has_room};
use super::numa;
use crate::device::{Catalog, Scene};
use crate::ledger::{Ledger, NodeId, Site};
use crate::model::{NodePolicy, Shape};
use crate::packing::Appraisal;

/// A node's standing for a shape, packed so that the best node has the greatest key: first the
/// fewest soft taints, then the highest score, then the lowest id. Zero means that it does not fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(u64);

const NODE_BITS: u32 = 22;
const SCORE_BITS: u32 = 38;
const MOST_SOFT_TAINTS: u64 = 14;
const STEPS_PER_POINT: f64 = 10_000.0;

/// More than any fullness, so that it outranks packing.
const DEVICES_LEFT_ALONE: f64 = 100.0;
/// A pod that asks for CPUs of its own or for alignment puts that before packing.
const POINTS_PER_EXTRA_ZONE: f64 = 40.0;
/// Keeps losses within the range of fullness, against which the rules' bonuses are set.
const POINTS_PER_CARD_LOST: f64 = 6.0;
/// Fullness only decides between equal losses.
const TIE_BREAK: f64 = 0.0002;

impl Key {
    pub const UNFIT: Self = Self(0);

    pub fn new(soft_taints: usize, score: f64, node: NodeId) -> Self {
        let middle = (1u64 << (SCORE_BITS - 1)) as f64;
        let score = (middle + (score * STEPS_PER_POINT).round()).clamp(0.0, 2.0 * middle - 1.0);
        let cleanliness = 1 + MOST_SOFT_TAINTS - MOST_SOFT_TAINTS.min(soft_taints as u64);
        let order = !u64::from(node.0) & ((1 << NODE_BITS) - 1);
        Self(cleanliness << (SCORE_BITS + NODE_BITS) | (score as u64) << NODE_BITS | order)
    }

    pub fn soft_taints(self) -> u64 {
        1 + MOST_SOFT_TAINTS - (self.0 >> (SCORE_BITS + NODE_BITS))
    }
}

/// The part of a node's score that is the same for every shape.
#[derive(Clone, Default)]
pub(crate) struct Digest {
    host_fullness: f64,
    device_fullness: Option<f64>,
    appraisal: Appraisal,
}

impl Digest {
    pub fn of(ledger: &Ledger, site: &Site) -> Self {
        Self {
            host_fullness: site.host_fullness(),
            device_fullness: site.device_fullness(),
            appraisal: ledger.packing.appraise(site),
        }
    }
}

/// The node's score, or `None` if the shape does not fit its free capacity.
pub(crate) fn judge(ledger: &Ledger, shape: &Shape, site: &Site, digest: &Digest) -> Option<f64> {
    let catalog = &ledger.catalog;
    if !has_room(catalog, shape, site, &site.load) {
        return None;
    }
    let width = numa::width(catalog, shape, site, &site.load)?;
    let extra_zones = if shape.cpus.is_special() { width - 1 } else { 0 };
    Some(score(ledger, shape, site, digest, extra_zones))
}

/// The same for a shape that is known to fit. In a large cluster most nodes are out of the CPU's
/// caches, and for a pod without devices this reads only the digest.
pub(super) fn rejudge(ledger: &Ledger, shape: &Shape, site: &Site, digest: &Digest) -> Option<f64> {
    match shape.cpus.is_special() {
        true => judge(ledger, shape, site, digest),
        false => Some(score(ledger, shape, site, digest, 0)),
    }
}

fn score(ledger: &Ledger, shape: &Shape, site: &Site, digest: &Digest, extra_zones: usize) -> f64 {
    let catalog = &ledger.catalog;
    let (fullness, bonus) = match (shape.devices.is_empty(), digest.device_fullness) {
        (false, fullness) => (fullness.unwrap_or_default(), rule_bonus(catalog, shape, site)),
        // A pod without devices would take the CPUs that a node's devices need.
        (true, None) => (digest.host_fullness, DEVICES_LEFT_ALONE),
        (true, Some(_)) => (digest.host_fullness, 0.0),
    };
    let bonus = bonus - POINTS_PER_EXTRA_ZONE * extra_zones as f64;
    match (shape.node_policy, digest.device_fullness) {
        (NodePolicy::Binpack, _) | (NodePolicy::Fragmentation, None) => bonus + fullness,
        (NodePolicy::Spread, _) => bonus - fullness,
        (NodePolicy::Fragmentation, Some(device_fullness)) => {
            let cards: f64 = shape.devices.iter().map(|demand| f64::from(demand.count)).sum();
            let loss = ledger.packing.loss(catalog, shape, site, &digest.appraisal);
            let loss = f64::from(loss) / cards.max(1.0);
            bonus - POINTS_PER_CARD_LOST * loss + TIE_BREAK * (fullness + device_fullness)
        }
    }
}

fn rule_bonus(catalog: &Catalog, shape: &Shape, site: &Site) -> f64 {
    let mut bonus = 0.0;
    for demand in &shape.devices {
        let Some((position, inventory)) = site.node.inventory(demand.kind) else { continue };
        let rules = catalog[demand.kind].rules_for(demand, inventory);
        for rule in rules.filter(|rule| rule.gives_bonus(demand, inventory)) {
            let fit = fit(catalog, shape, site, &site.load, None).unwrap_or_default();
            let taken = fit.iter().find(|(at, _)| *at == position);
            if let (Some((_, taken)), Some(ask)) = (taken, demand.asks.last()) {
                let scene =
                    Scene { demand, ask, inventory, used: &site.load.cards[position], taken };
                bonus += rule.bonus(scene, shape.node_policy);
            }
        }
    }
    bonus
}
