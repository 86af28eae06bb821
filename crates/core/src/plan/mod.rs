//! The one planner: a [`Request`] goes in, a [`Plan`] comes out, and the ledger is left as it was.
//!
//! A single pod, a gang, linked gangs, a preemption, a reservation and `explain` all come through
//! here. A plan is only data. [`verify`] checks every hard constraint of one again, and the scheduler
//! carries out no plan that has not passed it.
//!
//! ```text
//! gathering    for a gang with levels: the fewest domains, by counting places
//! domains      if that fails or does not apply: each choice of domains, the best first
//!    │
//! greedy       largest member first, each on its best node; when preempting, with its victims
//!    │
//! backtrack    if that fails: other nodes, cards and volumes for earlier members
//!    │
//! reprieve     when preempting: put back every victim that the plan can do without
//!    │
//! moving       when consolidating: another place for every victim
//! ```
//!
//! Each stage has a limit on its steps. So a very large request of unlike members can be said not
//! to fit although some arrangement would.

mod backtrack;
mod domain_tree;
mod domains;
mod draft;
mod free_capacity;
mod gathering;
mod greedy;
mod moving;
mod placing;
mod preempting;
mod reprieve;
mod request;
mod verify;

use smallvec::SmallVec;

pub(crate) use moving::consolidate;
pub(crate) use placing::{Shortfall, diagnose, place};
pub(crate) use preempting::preempt;
pub(crate) use request::{Group, Member, Request, Reserved, size};
pub(crate) use verify::{Violation, reclaimable, verify, verify_moves};

use crate::holder::{Allocation, HolderId};
use crate::preemption::Victim;

/// What is to happen so that a request is met.
#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    /// Where members go, by their index in the request. Each placement meets the pod's rules about
    /// other pods given the placements before it.
    pub placements: SmallVec<[(usize, Allocation); 1]>,
    /// The holders that must be gone first.
    pub victims: Vec<Victim>,
    /// Where the replacements of victims go, by the victim's index.
    pub moves: Vec<(usize, Allocation)>,
    /// Reserved holders that stay, but whose capacity the plan may use.
    pub overlapped: Vec<HolderId>,
}
