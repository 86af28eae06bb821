//! The admission webhook: sends new pods to Stowage, fills in their defaults, and takes out the
//! variables by which they could get more than they have asked for.
//!
//! A review keeps no state and never calls the API server. What it fills in and refuses is decided in
//! [`stowage_api::admission`], which `simulate` uses too.

#![forbid(unsafe_code)]

mod certificate;
mod environment;
mod patch;
mod review;

pub use certificate::SelfSigned;
pub use review::{Routing, router};
