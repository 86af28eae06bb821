//! Keeps a machine's topology up to date, by reading only a few small files on each tick.

use std::path::PathBuf;

use crate::cpu::{self, ChangeIndicators};
use crate::{Error, Machine, NumaNode, numa};

/// Reads a machine's topology periodically. After a failure it keeps the last good result.
#[derive(Debug)]
pub struct Collector {
    root: PathBuf,
    known: Option<(ChangeIndicators, Machine)>,
}

/// The result of one tick, which reads the CPUs and the NUMA nodes. If either fails, both are
/// discarded.
#[derive(Debug)]
pub enum Tick {
    /// Both steps succeeded, and nothing but the use of memory has changed.
    Same,
    /// Both steps succeeded, and the CPUs, the NUMA nodes or their sizes are new.
    Changed,
    /// The CPUs could not be read.
    CpusFailed(Error),
    /// The NUMA nodes could not be read.
    NumaFailed(Error),
}

impl Collector {
    /// A collector for the machine whose `sys` and `proc` are in `root`. It has read nothing yet.
    pub fn new(root: PathBuf) -> Self {
        Self { root, known: None }
    }

    /// The machine as of the last tick that succeeded. Once there is one, there always is.
    pub fn machine(&self) -> Option<&Machine> {
        self.known.as_ref().map(|(_, machine)| machine)
    }

    /// Reads the NUMA nodes, and each CPU's files only if CPUs have come, gone or moved.
    pub fn tick(&mut self) -> Tick {
        // These are read first, so that a change during the long read is seen by the next tick.
        let change_indicators = cpu::change_indicators(&self.root);
        let nodes = match self.nodes() {
            Ok(nodes) => nodes,
            Err(error) => return Tick::NumaFailed(error),
        };
        if let Some((before, machine)) = &mut self.known
            && *before == change_indicators
            && agree(&machine.nodes, &nodes, |a, b| (a.id, &a.cpus) == (b.id, &b.cpus))
        {
            let same_size = agree(&machine.nodes, &nodes, |a, b| {
                (a.total_memory(), &a.huge_pages) == (b.total_memory(), &b.huge_pages)
            });
            machine.nodes = nodes;
            return if same_size { Tick::Same } else { Tick::Changed };
        }
        match Machine::read_with(&self.root, nodes) {
            Ok(machine) => {
                self.known = Some((change_indicators, machine));
                Tick::Changed
            }
            Err(error) => Tick::CpusFailed(error),
        }
    }

    /// Memory that was known does not become unknown: that would lift a limit on placement.
    fn nodes(&self) -> Result<Vec<NumaNode>, Error> {
        let nodes = numa::read(&self.root)?;
        let before = self.machine().map_or(&[][..], |machine| &machine.nodes);
        let had_memory = |id| before.iter().any(|node| node.id == id && node.memory.is_some());
        match nodes.iter().find(|node| node.memory.is_none() && had_memory(node.id)) {
            Some(node) => {
                let file = self.root.join(numa::NODES).join(format!("node{}/meminfo", node.id));
                Err(Error::new(&file, "it no longer gives MemTotal"))
            }
            None => Ok(nodes),
        }
    }
}

fn agree(old: &[NumaNode], new: &[NumaNode], same: impl Fn(&NumaNode, &NumaNode) -> bool) -> bool {
    old.len() == new.len() && old.iter().zip(new).all(|(a, b)| same(a, b))
}
