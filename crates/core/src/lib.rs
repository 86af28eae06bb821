//! The placement engine: [`Event`]s go in, [`Action`]s come out.
//!
//! There is no I/O, clock, thread, Kubernetes type or vendor name in here, so the live driver and
//! the simulator get the same actions from the same events.
//!
//! A module may use only the modules on the lines below its own. A test reads this table and holds
//! the code to it.
//!
//! ```text
//! scheduler                 records events, runs attempts, applies plans
//! plan                      turns a placement request into a plan, and checks a plan again
//! preemption                who may be displaced, and the cheapest victims on a node
//! search reservations       the best node for one pod; capacity set aside for waiting pods
//! packing queue snapshot    what a choice costs later pods; who is next; a copy for readers
//! usage                     GPU-hours by team, and how long jobs take
//! ledger gangs              who holds what; who belongs to which gang
//! quota networks            guarantees, caps and shares; the levels of the network
//! reason                    why a pod waits, as typed values
//! quota_resource            how a quota measures pods and nodes
//! holder                    one entry of the ledger, and the ids
//! dra                       pools of published devices, and their allocator
//! model                     pods, nodes, storage and ResourceClaims
//! cpu device                CPUs and NUMA nodes; cards and their allocator
//! primitives intern observer settings
//! ```

#![forbid(unsafe_code)]

pub mod cpu;
pub mod device;
mod dra;
mod gangs;
mod holder;
mod intern;
mod ledger;
pub mod model;
mod networks;
pub mod observer;
mod packing;
mod plan;
mod preemption;
mod primitives;
mod queue;
pub mod quota;
mod quota_resource;
pub mod reason;
mod reservations;
mod scheduler;
mod search;
mod settings;
pub mod snapshot;
#[cfg(test)]
mod tests;
pub mod usage;

pub use scheduler::{Action, Backlog, Event, Eviction, EvictionCause, ReservationPhase, Scheduler};
pub use settings::{Order, Settings};
pub use snapshot::NodeReport;
