//! Whole scenarios, from manifests to the fate of each pod.

mod cluster;
mod devices;
mod gangs;
mod input;
mod nodes;
mod preemption;
mod quota;
