//! Replays a history of jobs in time through the real core, and measures how long they wait.
//!
//! The core learns of each job when it is submitted, and of its duration only when it has ended.

mod dates;
mod figures;
mod run;
mod sacct;
mod trace;

pub use self::figures::{GroupWaits, Report, Waits};
pub use self::run::{Cluster, replay};
pub use self::trace::{Job, JobTrace, SIZE_LIMIT};
