//! How a node's CPUs are grouped into cores, caches and zones.

use smallvec::SmallVec;

use super::{Alignment, CpuGrant, ONE_CPU};
use crate::primitives::Amount;

/// One CPU that is online.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cpu {
    /// The kernel's number for it.
    pub id: u32,
    /// Its core, among those of its socket.
    pub core: u32,
    /// The kernel's id of its physical package.
    pub socket: u32,
    /// The id of its NUMA node.
    pub zone: u32,
    /// Its L3 cache, if that is known.
    pub cache: Option<u32>,
}

/// A node's CPUs and memory, as its agent reports them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The zones that have CPUs, in order of id.
    pub zones: Vec<Zone>,
    /// CPUs that are reserved or that the kubelet has pinned, in order. No pod gets them from us.
    pub withheld: Vec<u32>,
    /// What the kubelet's topology manager demands of every pod.
    pub alignment: Option<Alignment>,
    /// The kubelet gives out whole cores only.
    pub whole_cores_only: bool,
}

/// One NUMA node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Zone {
    /// The kernel's id for it.
    pub id: u32,
    /// Its cores, by socket and then by cache.
    pub cores: Vec<Core>,
    /// Millicores that pods may take, withheld CPUs included.
    pub cpu: Amount,
    /// Bytes that pods may take, if that is known.
    pub memory: Option<Amount>,
}

/// One physical core.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Core {
    /// The kernel's id of its physical package.
    pub socket: u32,
    /// Its L3 cache, if that is known.
    pub cache: Option<u32>,
    /// Its threads, in order.
    pub cpus: SmallVec<[u32; 2]>,
}

impl Layout {
    /// The most zones that a node may have.
    pub const MOST_ZONES: usize = u64::BITS as usize;

    /// A layout in which every CPU may be given out and memory is unknown. `None` if there is no
    /// CPU, one is listed twice, or there are too many zones.
    pub fn new(mut cpus: Vec<Cpu>) -> Option<Self> {
        cpus.sort_unstable_by_key(|cpu| cpu.id);
        if cpus.is_sorted_by(|a, b| a.id < b.id) {
            cpus.sort_by_key(|cpu| (cpu.zone, cpu.socket, cpu.core));
        } else {
            return None;
        }
        let zones: Vec<Zone> = cpus.chunk_by(|a, b| a.zone == b.zone).map(Zone::of).collect();
        let layout = Self { zones, withheld: Vec::new(), alignment: None, whole_cores_only: false };
        (1..=Self::MOST_ZONES).contains(&layout.zones.len()).then_some(layout)
    }

    /// Whether every CPU and zone of `grant` exists and may be given out.
    pub fn offers(&self, grant: &CpuGrant) -> bool {
        let exists = |cpu: &u32| self.cores().any(|core| core.cpus.contains(cpu));
        grant.cpus.iter().all(|cpu| exists(cpu) && !self.withholds(*cpu))
            && grant.shares.iter().all(|share| self.position(share.zone).is_some())
    }

    /// Whether `cpu` is reserved, or pinned by the kubelet.
    pub fn withholds(&self, cpu: u32) -> bool {
        self.withheld.binary_search(&cpu).is_ok()
    }

    /// Where the zone with this id stands in [`Self::zones`].
    pub(crate) fn position(&self, id: u32) -> Option<usize> {
        self.zones.binary_search_by_key(&id, |zone| zone.id).ok()
    }

    /// The threads of the smallest core.
    pub(super) fn threads(&self) -> u32 {
        self.cores().map(|core| core.cpus.len() as u32).min().unwrap_or(1).max(1)
    }

    fn cores(&self) -> impl Iterator<Item = &Core> {
        self.zones.iter().flat_map(|zone| &zone.cores)
    }
}

impl Zone {
    fn of(cpus: &[Cpu]) -> Self {
        let core = |threads: &[Cpu]| Core {
            socket: threads[0].socket,
            cache: threads[0].cache,
            cpus: threads.iter().map(|cpu| cpu.id).collect(),
        };
        let mut cores: Vec<Core> =
            cpus.chunk_by(|a, b| (a.socket, a.core) == (b.socket, b.core)).map(core).collect();
        cores.sort_by_key(|core| (core.socket, core.cache, core.cpus[0]));
        Self { id: cpus[0].zone, cores, cpu: cpus.len() as Amount * ONE_CPU, memory: None }
    }
}
