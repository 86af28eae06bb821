//! Whole scenarios, from manifests to what becomes of each pod.

// A helper that cannot do its job fails its test, as the tests themselves do.
#![allow(clippy::unwrap_used)]

mod cluster;
mod constraints;
mod cpus;
mod devices;
mod dra;
mod field;
mod gangs;
mod input;
mod jobs;
mod limits;
mod network;
mod nodes;
mod operators;
mod packing;
mod preemption;
mod queues;
mod quota;
mod quota_mistakes;
mod reasons;
mod replay;
mod scaling;
mod serving;
mod subgroups;
mod tenants;
mod timeline;
mod volumes;
mod waits;
mod what_if;
