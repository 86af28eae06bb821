//! Every built-in device, from a pod's spec to its annotations and back after a restart.

#![allow(clippy::unwrap_used)]

mod admission;
mod config;
mod harness;
mod koordinator;
mod layouts;
mod partitions;
mod profiles;
mod records;
mod reference;
mod regressions;
mod tenants;
mod vectors;
