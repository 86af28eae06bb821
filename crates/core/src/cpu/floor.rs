//! What each zone of a node has left for one pod, and the pod's part of the zones chosen for it.

use std::cmp::Reverse;

use super::grant::ZoneUse;
use super::pick::{Vacancy, pick};
use super::{Apart, Bind, CpuGrant, CpuLoad, Layout, ONE_CPU, Share, Shortfall, Wish, Zone, Zones};
use crate::primitives::Amount;

/// Stands for memory that is not known: more than any request.
const PLENTY: Amount = 1 << 100;
const MIB: Amount = 1 << 20;

/// A node's zones as one pod finds them.
pub(crate) struct Floor<'a> {
    wish: Wish,
    /// Millicores by which the pod's CPU can be divided among zones.
    step: Amount,
    rooms: Vec<Room<'a>>,
}

struct Room<'a> {
    zone: &'a Zone,
    used: ZoneUse,
    vacancies: Vec<Vacancy<'a>>,
    /// Millicores that the pod could have.
    cpu: Amount,
    /// Those of them that lie on cores as it would like.
    tidy_cpu: Amount,
    memory: Amount,
    /// It holds a pod from whose zone this one keeps apart.
    shunned: bool,
}

impl<'a> Floor<'a> {
    pub fn new(wish: Wish, layout: &'a Layout, requested: Option<&CpuLoad>) -> Self {
        let idle = CpuLoad::default();
        let requested = requested.unwrap_or(&idle);
        let step = match (wish.demand.exclusive, wish.demand.bind) {
            (false, _) => 1,
            (true, Bind::OnePerCore) => ONE_CPU,
            (true, Bind::WholeCores) => ONE_CPU * Amount::from(layout.threads()),
        };
        let rooms = layout.zones.iter().map(|zone| Room::new(&wish, step, zone, layout, requested));
        let mut floor = Self { wish, step, rooms: rooms.collect() };
        // Zones may add up to less than the node, and that is no reason for this pod to wait.
        if !wish.is_strict() && floor.sum(floor.all(), |room| room.memory) < wish.memory {
            floor.wish.memory = 0;
        }
        floor
    }

    pub fn all(&self) -> Zones {
        (0..self.rooms.len()).collect()
    }

    /// Millicores that the pod could have of these zones.
    pub fn cpu(&self, zones: Zones) -> Amount {
        self.sum(zones, |room| room.cpu)
    }

    /// What keeps the pod off these zones, cards aside.
    pub fn shortfall(&self, zones: Zones) -> Option<Shortfall> {
        let (cpu, memory) = (self.cpu(zones), self.sum(zones, |room| room.memory));
        if cpu < self.wish.cpu {
            Some(Shortfall::Cpu(cpu))
        } else if memory < self.wish.memory {
            Some(Shortfall::Memory(memory))
        } else {
            (self.wish.is_strict() && self.mixes(zones)).then_some(Shortfall::Company)
        }
    }

    /// The sets of `width` zones that have room, best first. `favoured` hold the cards that the
    /// pod's own policy would choose.
    pub fn options(&self, width: usize, favoured: Zones) -> Vec<Zones> {
        let mut sets = Zones::sets(width, self.rooms.len());
        sets.retain(|zones| self.shortfall(*zones).is_none());
        sets.sort_by_cached_key(|&zones| {
            let mut sockets: Vec<u32> = self.rooms(zones).map(Room::socket).collect();
            sockets.sort_unstable();
            sockets.dedup();
            let free = (self.cpu(zones), self.sum(zones, |room| room.memory));
            (
                self.mixes(zones) || self.rooms(zones).any(|room| room.shunned),
                !zones.covers(favoured),
                self.sum(zones, |room| room.tidy_cpu) < self.wish.cpu,
                sockets.len(),
                if self.wish.fullest_first { free } else { (-free.0, -free.1) },
            )
        });
        sets
    }

    /// The pod's part of zones that have room: `evenly` of each, or of as few as possible. Memory
    /// follows the CPUs.
    pub fn grant(&self, zones: Zones, evenly: bool) -> Option<CpuGrant> {
        let Wish { demand, cpu, memory, .. } = self.wish;
        let mut rooms: Vec<&Room> = self.rooms(zones).collect();
        rooms.sort_by_key(|room| Reverse(room.cpu));
        let even = if evenly { cpu / rooms.len() as Amount / self.step * self.step } else { 0 };
        let cpus = split(cpu, rooms.iter().map(|room| (even, room.cpu)));
        let beside = |part: &Amount| memory.saturating_mul(*part) / cpu.max(1) / MIB * MIB;
        let memories = split(memory, cpus.iter().map(beside).zip(rooms.iter().map(|r| r.memory)));

        let mut grant = CpuGrant::default();
        for ((room, cpu), memory) in rooms.into_iter().zip(cpus).zip(memories) {
            if demand.exclusive && cpu > 0 {
                grant.cpus.extend(pick(&room.vacancies, (cpu / ONE_CPU) as usize, demand)?);
            }
            if cpu > 0 || memory > 0 {
                grant.shares.push(Share { zone: room.zone.id, cpu, memory });
            }
        }
        grant.cpus.sort_unstable();
        grant.shares.sort_unstable_by_key(|share| share.zone);
        Some(grant)
    }

    /// Whether these zones hold pods from which the pod is segregated.
    fn mixes(&self, zones: Zones) -> bool {
        let unlike =
            |room: &Room| if zones.width() == 1 { room.used.spanning } else { room.used.confined };
        self.wish.demand.segregated && self.sum(zones, unlike) > 0
    }

    fn rooms(&self, zones: Zones) -> impl Iterator<Item = &Room<'a>> {
        self.rooms.iter().enumerate().filter(move |(at, _)| zones.contains(*at)).map(|(_, own)| own)
    }

    fn sum(&self, zones: Zones, measure: impl Fn(&Room) -> Amount) -> Amount {
        self.rooms(zones).map(measure).sum()
    }
}

impl<'a> Room<'a> {
    fn new(
        wish: &Wish,
        step: Amount,
        zone: &'a Zone,
        layout: &Layout,
        requested: &CpuLoad,
    ) -> Self {
        let (demand, used) = (wish.demand, requested.zone(zone.id));
        let claims =
            |cpu: &u32| usize::from(layout.withholds(*cpu)) + requested.holders(*cpu).count();
        let avoids = |cpus: &[u32], level: Apart| {
            let mut holders = cpus.iter().flat_map(|cpu| requested.holders(*cpu));
            demand.apart == Some(level) && holders.any(|other| other == demand.apart)
        };
        let (mut vacancies, mut taken) = (Vec::new(), 0);
        for core in &zone.cores {
            let free = core.cpus.iter().copied().filter(|cpu| claims(cpu) == 0).collect();
            let vacancy = Vacancy { core, free, shunned: avoids(&core.cpus, Apart::Core) };
            taken += core.cpus.iter().map(claims).sum::<usize>();
            if !vacancy.free.is_empty() {
                vacancies.push(vacancy);
            }
        }
        // Pods that share the zone's CPUs must keep as many as they requested.
        let unpromised = (zone.cpu - taken as Amount * ONE_CPU - used.shared_cpu).max(0);
        let up_to = |threads: fn(&Vacancy) -> usize, step: Amount| {
            let free = vacancies.iter().map(threads).sum::<usize>() as Amount * ONE_CPU;
            free.min(unpromised) / step * step
        };
        let tidy_cpu = match demand.bind {
            _ if !demand.exclusive => unpromised,
            Bind::WholeCores => up_to(|own| if own.is_whole() { own.free.len() } else { 0 }, step),
            Bind::OnePerCore => up_to(|_| 1, step),
        };
        let takes_any = demand.exclusive && !demand.bind_required;
        Self {
            cpu: if takes_any { up_to(|own| own.free.len(), ONE_CPU) } else { tidy_cpu },
            memory: zone.memory.map_or(PLENTY, |all| (all - used.memory).max(0)),
            shunned: zone.cores.iter().any(|core| avoids(&core.cpus, Apart::Zone)),
            zone,
            used,
            vacancies,
            tidy_cpu,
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
