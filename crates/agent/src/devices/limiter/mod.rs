//! Our own limiter: puts it into containers, and reads what they use.

mod install;
mod metrics;
mod state;
mod trim;
mod usage;

pub use install::Limiter;
pub use trim::trim_writable_files;
pub(super) use usage::watch_usage;
