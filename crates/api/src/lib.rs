//! Kubernetes objects, device profiles and config, to core values and back.
//!
//! Nothing here talks to a cluster, so the simulator and the live driver read every object alike.

#![forbid(unsafe_code)]

pub mod admission;
mod cel_selector;
pub mod config;
pub mod duration;
pub mod file;
pub mod keys;
pub mod limits;
pub mod objects;
pub mod peers;
pub mod profile;
pub mod protocol;
pub mod quantity;
pub mod request;
pub mod spelling;
pub mod translate;
pub mod wording;
pub mod yaml;

pub use profile::{Lock, Profile};
pub use translate::{Context, Translator};
