//! Machines with stand-in cards, containers on them, and CUDA programs in those, all in a folder.
//!
//! Like the Kubernetes lab it shares no code with the product, and a failure of its own panics.

mod built;
mod machine;
mod tenant;

pub use built::{LIMITER, built};
pub use machine::{CONTEXT_MIB, Card, Container, Listing, Machine, uuid};
pub use tenant::{OUT_OF_MEMORY, ROUTES, Tenant};
