//! Works out which pods must go, or be waited for, so that one more pod fits.
//!
//! A [`Policy`] says whom a preemptor may displace. A [`DryRun`] estimates the cost of that on every
//! node, a few nodes at a time. [`VictimSearch`] then takes the cheapest nodes in turn, with every
//! constraint checked. Whole gangs and plans are the planner's business.

mod dry_run;
mod estimate;
mod minimum_runtime;
mod movable;
mod node_victims;
mod policy;
mod records;
mod safeguards;
mod victim_search;
mod victim_set;

pub(crate) use dry_run::DryRun;
pub(crate) use minimum_runtime::protected_until;
pub(crate) use movable::Movable;
pub(crate) use policy::{LONGEST_RECLAIM_GRACE, Policy, Preemptor, Victim, VictimReason};
pub(crate) use records::VictimRecords;
pub(crate) use safeguards::Safeguards;
pub(crate) use victim_search::{VictimSearch, take_all_victims};
pub(crate) use victim_set::Cost;
