//! The rules that profiles can name. Each is named for what it does, and any device may use it.

mod contiguous;
mod core_mask;
mod group_affinity;
mod modules;
mod pair_score;
mod partitions;
mod same_device;
mod score_table;
mod tenant_classes;
mod tightest_group;
mod uniform_slices;
mod wings;

pub use contiguous::Contiguous;
pub use core_mask::CoreMask;
pub use group_affinity::GroupAffinity;
pub use modules::Modules;
pub use pair_score::PairScore;
pub use partitions::Partitions;
pub use same_device::SameDevice;
pub use score_table::ScoreTable;
pub use tenant_classes::TenantClasses;
pub use tightest_group::TightestGroup;
pub use uniform_slices::UniformSlices;
pub use wings::Wings;

use super::{Candidate, Demand, RuleContext};

/// Whether some container wants more than one card.
fn wants_several(demand: &Demand) -> bool {
    demand.asks.iter().any(|ask| ask.count > 1)
}

/// The candidates with these indexes, in that order. `None` unless every one is there.
fn with_indexes(
    context: RuleContext<'_>,
    candidates: &[Candidate],
    indexes: impl IntoIterator<Item = u32>,
) -> Option<Vec<Candidate>> {
    let index_of = |candidate: &Candidate| context.inventory.cards[candidate.card].index;
    let find = |index| candidates.iter().find(|candidate| index_of(candidate) == index).copied();
    indexes.into_iter().map(find).collect()
}

/// The candidates by group. The groups, and the cards in each, keep their order.
fn grouped<K: PartialEq>(
    candidates: &[Candidate],
    group_of: impl Fn(usize) -> K,
) -> Vec<(K, Vec<Candidate>)> {
    let mut groups: Vec<(K, Vec<Candidate>)> = Vec::new();
    for candidate in candidates {
        let key = group_of(candidate.card);
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, members)) => members.push(*candidate),
            None => groups.push((key, vec![*candidate])),
        }
    }
    groups
}
