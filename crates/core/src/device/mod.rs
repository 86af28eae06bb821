//! Accelerators: what a node has, what a pod asks for, and the one allocator that joins the two.
//!
//! A vendor is a [`Kind`]: a few switches and, rarely, some [`Rule`]s.

mod allocate;
mod card;
mod demand;
mod kind;
mod order;
mod peak;
pub mod rules;

pub use allocate::{CardCheck, CardRejections, Take, Takes, allocate};
pub(crate) use allocate::{OpenCards, allocate_among, can_serve, most_served};
pub(crate) use card::CardSize;
pub use card::{
    Card, CardFault, CardUse, Grant, Inventory, Outage, OutageKind, Partition, Slice, WHOLE_CARD,
};
pub use demand::{Ask, CardFilter, Demand, Memory, Role};
pub use kind::{Candidate, Catalog, Checks, Kind, KindId, Rule, RuleContext};
pub(crate) use order::free_share;
pub use order::{CardKey, CardPolicy, Weights, card_score, node_score};
pub use peak::peak;
