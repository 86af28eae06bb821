//! Talks to the API server, for the scheduler and the node agent alike: single requests that are
//! never retried, and lists and watches that are.

#![forbid(unsafe_code)]

mod api;
mod error;
mod list;
mod pause;
mod protobuf;
pub mod read;
mod reflector;
mod streak;
mod stream;

pub use api::{
    Api, ConnectError, JSON, Login, MERGE_PATCH, REQUEST_TIMEOUT, collection, leases, own_namespace,
};
pub use error::RequestError;
pub use read::ResourceVersion;
pub use reflector::{Reflector, WatchEvent};
pub use streak::FailureStreak;
