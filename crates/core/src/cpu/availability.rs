//! Works out what is free for one pod in each zone of a node, and allocates from the chosen zones.

use std::cmp::Reverse;

use super::grant::ZoneUse;
use super::pick::{FreeCore, pick};
use super::{
    Apart, Bind, CpuGrant, CpuLoad, CpuRequest, Layout, ONE_CPU, Share, Shortfall, Zone, Zones,
};
use crate::primitives::Amount;

/// Stands for memory that is not known: more than any request.
const UNKNOWN_MEMORY: Amount = 1 << 100;
const MIB: Amount = 1 << 20;

/// The CPUs and memory that one pod could get in each zone of a node.
pub(crate) struct NumaAvailability<'a> {
    request: CpuRequest,
    /// Millicores by which the pod's CPU can be divided among zones.
    step: Amount,
    by_zone: Vec<ZoneAvailability<'a>>,
}

struct ZoneAvailability<'a> {
    zone: &'a Zone,
    used: ZoneUse,
    free_cores: Vec<FreeCore<'a>>,
    /// Millicores that the pod could have.
    cpu: Amount,
    /// The part of `cpu` that also meets the pod's bind policy.
    preferred_cpu: Amount,
    memory: Amount,
    /// The zone has a pod with which this one prefers not to share a zone.
    avoided: bool,
}

impl<'a> NumaAvailability<'a> {
    pub fn new(request: CpuRequest, layout: &'a Layout, requested: Option<&CpuLoad>) -> Self {
        let idle = CpuLoad::default();
        let requested = requested.unwrap_or(&idle);
        let step = match (request.demand.exclusive, request.demand.bind) {
            (false, _) => 1,
            (true, Bind::OnePerCore) => ONE_CPU,
            (true, Bind::WholeCores) => ONE_CPU * Amount::from(layout.threads()),
        };
        let by_zone = layout
            .zones
            .iter()
            .map(|zone| ZoneAvailability::new(&request, step, zone, layout, requested));
        let mut available = Self { request, step, by_zone: by_zone.collect() };
        // Zones may add up to less than the node, and that is no reason for this pod to wait.
        if !request.is_strict()
            && available.sum(available.all(), |free| free.memory) < request.memory
        {
            available.request.memory = 0;
        }
        available
    }

    pub fn all(&self) -> Zones {
        (0..self.by_zone.len()).collect()
    }

    /// Millicores that the pod could have of these zones.
    pub fn cpu(&self, zones: Zones) -> Amount {
        self.sum(zones, |free| free.cpu)
    }

    /// What these zones lack for the pod, apart from cards.
    pub fn shortfall(&self, zones: Zones) -> Option<Shortfall> {
        let (cpu, memory) = (self.cpu(zones), self.sum(zones, |free| free.memory));
        if cpu < self.request.cpu {
            Some(Shortfall::Cpu(cpu))
        } else if memory < self.request.memory {
            Some(Shortfall::Memory(memory))
        } else {
            (self.request.is_strict() && self.mixes(zones)).then_some(Shortfall::Segregation)
        }
    }

    /// The sets of `width` zones in which the pod fits, best first. `favoured` hold the cards that
    /// the pod's own policy would choose.
    pub fn options(&self, width: usize, favoured: Zones) -> Vec<Zones> {
        let mut sets = Zones::sets(width, self.by_zone.len());
        sets.retain(|zones| self.shortfall(*zones).is_none());
        sets.sort_by_cached_key(|&zones| {
            let mut sockets: Vec<u32> = self.among(zones).map(ZoneAvailability::socket).collect();
            sockets.sort_unstable();
            sockets.dedup();
            let free = (self.cpu(zones), self.sum(zones, |free| free.memory));
            (
                self.mixes(zones) || self.among(zones).any(|free| free.avoided),
                !zones.covers(favoured),
                self.sum(zones, |free| free.preferred_cpu) < self.request.cpu,
                sockets.len(),
                if self.request.fullest_first { free } else { (-free.0, -free.1) },
            )
        });
        sets
    }

    /// Allocates from zones in which the pod fits: `evenly` from each, or from as few as possible.
    /// Memory is split in proportion to the CPUs.
    pub fn grant(&self, zones: Zones, evenly: bool) -> Option<CpuGrant> {
        let CpuRequest { demand, cpu, memory, .. } = self.request;
        let mut by_zone: Vec<&ZoneAvailability> = self.among(zones).collect();
        by_zone.sort_by_key(|free| Reverse(free.cpu));
        let even = if evenly { cpu / by_zone.len() as Amount / self.step * self.step } else { 0 };
        let cpus = split(cpu, by_zone.iter().map(|free| (even, free.cpu)));
        let beside = |part: &Amount| memory.saturating_mul(*part) / cpu.max(1) / MIB * MIB;
        let memories = split(memory, cpus.iter().map(beside).zip(by_zone.iter().map(|r| r.memory)));

        let mut grant = CpuGrant::default();
        for ((free, cpu), memory) in by_zone.into_iter().zip(cpus).zip(memories) {
            if demand.exclusive && cpu > 0 {
                grant.cpus.extend(pick(&free.free_cores, (cpu / ONE_CPU) as usize, demand)?);
            }
            if cpu > 0 || memory > 0 {
                grant.shares.push(Share { zone: free.zone.id, cpu, memory });
            }
        }
        grant.cpus.sort_unstable();
        grant.shares.sort_unstable_by_key(|share| share.zone);
        Some(grant)
    }

    /// Whether these zones hold pods from which the pod is segregated.
    fn mixes(&self, zones: Zones) -> bool {
        let unlike = |free: &ZoneAvailability| {
            if zones.width() == 1 { free.used.spanning } else { free.used.confined }
        };
        self.request.demand.segregated && self.sum(zones, unlike) > 0
    }

    fn among(&self, zones: Zones) -> impl Iterator<Item = &ZoneAvailability<'a>> {
        self.by_zone
            .iter()
            .enumerate()
            .filter(move |(at, _)| zones.contains(*at))
            .map(|(_, own)| own)
    }

    fn sum(&self, zones: Zones, measure: impl Fn(&ZoneAvailability) -> Amount) -> Amount {
        self.among(zones).map(measure).sum()
    }
}

impl<'a> ZoneAvailability<'a> {
    fn new(
        request: &CpuRequest,
        step: Amount,
        zone: &'a Zone,
        layout: &Layout,
        requested: &CpuLoad,
    ) -> Self {
        let (demand, used) = (request.demand, requested.zone(zone.id));
        let claims =
            |cpu: &u32| usize::from(layout.withholds(*cpu)) + requested.holders(*cpu).count();
        let avoids = |cpus: &[u32], level: Apart| {
            let mut holders = cpus.iter().flat_map(|cpu| requested.holders(*cpu));
            demand.apart == Some(level) && holders.any(|other| other == demand.apart)
        };
        let (mut free_cores, mut taken) = (Vec::new(), 0);
        for core in &zone.cores {
            let free = core.cpus.iter().copied().filter(|cpu| claims(cpu) == 0).collect();
            let free_core = FreeCore { core, free, avoided: avoids(&core.cpus, Apart::Core) };
            taken += core.cpus.iter().map(claims).sum::<usize>();
            if !free_core.free.is_empty() {
                free_cores.push(free_core);
            }
        }
        // Pods that share the zone's CPUs must keep as many as they requested.
        let unpromised = (zone.cpu - taken as Amount * ONE_CPU - used.shared_cpu).max(0);
        let up_to = |threads: fn(&FreeCore) -> usize, step: Amount| {
            let free = free_cores.iter().map(threads).sum::<usize>() as Amount * ONE_CPU;
            free.min(unpromised) / step * step
        };
        let preferred_cpu = match demand.bind {
            _ if !demand.exclusive => unpromised,
            Bind::WholeCores => up_to(|own| if own.is_whole() { own.free.len() } else { 0 }, step),
            Bind::OnePerCore => up_to(|_| 1, step),
        };
        let takes_any = demand.exclusive && !demand.bind_required;
        Self {
            cpu: if takes_any { up_to(|own| own.free.len(), ONE_CPU) } else { preferred_cpu },
            memory: zone.memory.map_or(UNKNOWN_MEMORY, |all| (all - used.memory).max(0)),
            avoided: zone.cores.iter().any(|core| avoids(&core.cpus, Apart::Zone)),
            zone,
            used,
            free_cores,
            preferred_cpu,
        }
    }

    fn socket(&self) -> u32 {
        self.zone.cores.first().map_or(0, |core| core.socket)
    }
}

/// Divides `total` into parts that each have an aim and a limit. What the aims leave over goes to
/// the first parts that can hold it.
fn split(total: Amount, parts: impl Iterator<Item = (Amount, Amount)> + Clone) -> Vec<Amount> {
    let mut left = total - parts.clone().map(|(aim, limit)| aim.min(limit)).sum::<Amount>();
    let fill = |(aim, limit): (Amount, Amount)| {
        let more = left.min((limit - aim).max(0));
        left -= more;
        aim.min(limit) + more
    };
    parts.map(fill).collect()
}
