//! The admission webhook: sends pods that ask for devices to Stowage, with their defaults filled in.
//!
//! It keeps no state and never calls the API server. What it changes and refuses is decided in
//! [`stowage_api::admission`], which `simulate` uses too.

#![forbid(unsafe_code)]

mod environment;
mod patch;
mod review;

pub use review::{Routing, router};
