//! Works out who must go, or be waited for, so that a pod or a whole gang fits.
//!
//! A [`Survey`] prices every node on paper, a slice at a time. A [`plan`] then takes the cheapest
//! nodes in one trial with every check, and finally spares each victim that turns out not to be
//! needed. Nothing is evicted unless the plan is complete.

mod plan;
mod rights;
mod survey;
mod victims;

pub(crate) use plan::{Plan, plan};
pub(crate) use rights::{Motive, Rights};
pub(crate) use survey::Survey;
