//! A machine's CPUs, caches, NUMA nodes and accelerators, read from sysfs and procfs below a root
//! folder. No other program is run, so nothing depends on the locale.
//!
//! What a machine may really lack is `None`. What every machine has is an [`Error`] naming the file.

#![forbid(unsafe_code)]

mod collector;
mod cpu;
mod cpuset;
mod json;
mod lscpu;
mod numa;
mod pci;
mod sysfs;
mod tree;

use std::path::Path;

pub use collector::{Collector, Tick};
pub use cpu::{Basics, Processor};
pub use cpuset::CpuSet;
pub use numa::NumaNode;
pub use pci::Accelerator;
pub use sysfs::Error;

/// The topology of one machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    /// Facts about its CPUs as a whole.
    pub basics: Basics,
    /// The CPUs that are online, in order of number.
    pub processors: Vec<Processor>,
    /// The CPUs that are present but offline.
    pub offline: CpuSet,
    /// Its NUMA nodes, in order of id. The ids may have gaps.
    pub nodes: Vec<NumaNode>,
    /// Its GPUs and other accelerators, in order of address.
    pub accelerators: Vec<Accelerator>,
}

impl Machine {
    /// Reads the machine whose `sys` and `proc` are in `root`.
    pub fn read(root: &Path) -> Result<Self, Error> {
        Self::read_with(root, numa::read(root)?)
    }

    fn read_with(root: &Path, nodes: Vec<NumaNode>) -> Result<Self, Error> {
        let (processors, offline) = cpu::processors(root, &nodes)?;
        let basics = cpu::basics(root, &processors);
        Ok(Self { basics, processors, offline, nodes, accelerators: pci::read(root) })
    }
}
