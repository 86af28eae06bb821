//! The scheduler on a real API server. Each test starts a control plane of its own.

// A helper that cannot do its job fails its test, as the tests themselves do.
#![allow(clippy::unwrap_used)]

mod accounting;
mod agent;
mod api_faults;
mod batch;
mod binds;
mod chaos;
mod chart;
mod claims;
mod cluster;
mod console;
mod cpus;
mod deploy;
mod encodings;
mod extender;
mod failover;
mod gangs;
mod inspect;
mod inventory;
mod monitoring;
mod node_lock;
mod outages;
mod parity;
mod peers;
mod preemption;
mod quota;
mod records;
mod reporting;
mod reservations;
mod schema;
mod serving;
mod trial;
mod volumes;
mod waits;
mod webhook;
