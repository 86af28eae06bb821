//! Our own limiter: puts it into containers, and reads what they use.

mod install;
mod metrics;
mod state;
mod usage;

pub use install::Limiter;
pub use usage::watch_usage;
