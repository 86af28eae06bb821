//! Filters and scores nodes that are in the same state only once.

use super::summary::NodeSummary;
use crate::intern::Interned;
use crate::model::Shape;

const SLOTS: usize = 1 << 14;

/// Scores by shape and node state. A newer one simply overwrites an older one in its slot.
///
/// The winning node is always fitted for real, so a collision of state hashes could cost a better
/// choice but can never give out a card twice.
pub(super) struct Memo(Box<[Slot]>);

#[derive(Clone, Copy, Default)]
struct Slot {
    shape: u64,
    state: u64,
    score: Option<f64>,
}

impl Default for Memo {
    fn default() -> Self {
        Self(vec![Slot::default(); SLOTS].into())
    }
}

impl Memo {
    /// What `score` returned for this shape and a node like this one, in this epoch.
    pub fn get_or_score(
        &mut self,
        shape: &Interned<Shape>,
        epoch: u32,
        node: &NodeSummary,
        score: impl FnOnce() -> Option<f64>,
    ) -> Option<f64> {
        // The state hash leaves out the ids of cards, and attributes that a claim may select by.
        if !shape.claims.is_empty() || shape.devices.iter().any(|demand| demand.filter.names_ids())
        {
            return score();
        }
        let state = match epoch {
            0 => node.state_hash,
            _ => node.state_hash ^ (u64::from(epoch) << 32 | u64::from(node.price.to_bits())),
        };
        let slot = &mut self.0[state.wrapping_add(shape.id()) as usize % SLOTS];
        if (slot.shape, slot.state) != (shape.id(), state) {
            *slot = Slot { shape: shape.id(), state, score: score() };
        }
        slot.score
    }
}
