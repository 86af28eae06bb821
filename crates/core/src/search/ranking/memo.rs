//! Judges nodes that are in the same state once.

use super::glance::Glance;
use crate::intern::Interned;
use crate::ledger::Ledger;
use crate::model::{NodePolicy, Shape};

const SLOTS: usize = 1 << 14;

/// Verdicts by shape and node state. A newer verdict simply displaces an older one.
///
/// The winner is always fitted for real, so a collision of state hashes could cost a better choice
/// but never a card.
pub(super) struct Memo(Box<[Verdict]>);

#[derive(Clone, Copy, Default)]
struct Verdict {
    shape: u64,
    state: u64,
    score: Option<f64>,
}

/// A node's score for the shape holds while the node and this stay the same.
pub(super) fn epoch(ledger: &Ledger, shape: &Shape) -> u32 {
    if shape.node_policy == NodePolicy::Fragmentation { ledger.packing.epoch() } else { 0 }
}

impl Default for Memo {
    fn default() -> Self {
        Self(vec![Verdict::default(); SLOTS].into())
    }
}

impl Memo {
    /// What `judge` said of the shape and a node like this one.
    pub fn recall(
        &mut self,
        ledger: &Ledger,
        shape: &Interned<Shape>,
        glance: &Glance,
        judge: impl FnOnce() -> Option<f64>,
    ) -> Option<f64> {
        if shape.devices.iter().any(|demand| demand.filter.names_ids()) {
            return judge();
        }
        let state = match epoch(ledger, shape) {
            0 => glance.state,
            epoch => glance.state ^ (u64::from(epoch) << 32 | u64::from(glance.price.to_bits())),
        };
        let slot = &mut self.0[state.wrapping_add(shape.id()) as usize % SLOTS];
        if (slot.shape, slot.state) != (shape.id(), state) {
            *slot = Verdict { shape: shape.id(), state, score: judge() };
        }
        slot.score
    }
}
