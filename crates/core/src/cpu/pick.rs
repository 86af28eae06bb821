//! Chooses a pod's CPUs within one zone.
//!
//! In order of importance: off the cores that it keeps apart from; lying on cores as it asked; in
//! one L3 group, else on one socket. Of the groups that would do it takes the fullest, which keeps
//! the others whole. Ties go to the lowest CPU.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::{Bind, Core, CpuDemand};

/// A core with at least one thread free.
pub(super) struct FreeCore<'a> {
    pub core: &'a Core,
    pub free: SmallVec<[u32; 2]>,
    /// Another of its threads belongs to a pod with which this one prefers not to share a core.
    pub avoided: bool,
}

impl FreeCore<'_> {
    pub fn is_whole(&self) -> bool {
        self.free.len() == self.core.cpus.len()
    }
}

type Scope<'a> = &'a [&'a FreeCore<'a>];

/// `free_cores` are in the order of the zone's cores.
pub(super) fn pick(
    free_cores: &[FreeCore<'_>],
    count: usize,
    demand: CpuDemand,
) -> Option<Vec<u32>> {
    let all: Vec<&FreeCore> = free_cores.iter().collect();
    let quiet: Vec<&FreeCore> = free_cores.iter().filter(|free_core| !free_core.avoided).collect();
    pick_among(&quiet, count, demand).or_else(|| pick_among(&all, count, demand))
}

fn pick_among(free_cores: Scope<'_>, count: usize, demand: CpuDemand) -> Option<Vec<u32>> {
    let free = |scope: Scope| scope.iter().map(|free_core| free_core.free.len()).sum::<usize>();
    let cache = |free_core: &FreeCore| (free_core.core.socket, free_core.core.cache);
    let mut scopes: Vec<Scope> = free_cores.chunk_by(|a, b| cache(a) == cache(b)).collect();

    // Where one group will not do, the emptiest go first, so that few are touched.
    let mut emptiest_first = scopes.clone();
    emptiest_first.sort_by_key(|group| (group[0].core.socket, Reverse(free(group))));
    let zone = emptiest_first.concat();
    scopes.sort_by_key(|group| free(group));
    scopes.extend(zone.chunk_by(|a, b| a.core.socket == b.core.socket));
    scopes.push(&zone);
    scopes.retain(|scope| free(scope) >= count);

    let take = |tidy: bool| {
        scopes.iter().find_map(|scope| match demand.bind {
            Bind::WholeCores => whole_cores(scope, count, tidy, demand.bind_required),
            Bind::OnePerCore => one_per_core(scope, count, tidy),
        })
    };
    take(true).or_else(|| if demand.bind_required { None } else { take(false) })
}

/// A `tidy` choice has fewer loose threads than would fill a core, and an `exact` one has none.
fn whole_cores(scope: Scope<'_>, count: usize, tidy: bool, exact: bool) -> Option<Vec<u32>> {
    let mut cores = scope.to_vec();
    cores.sort_by_key(|free_core| Reverse(free_core.core.cpus.len()));
    let largest = cores.first().map_or(1, |free_core| free_core.core.cpus.len());
    let mut taken = Vec::with_capacity(count);
    cores.retain(|free_core| {
        let takes = free_core.is_whole() && taken.len() + free_core.free.len() <= count;
        if takes {
            taken.extend(&free_core.free);
        }
        !takes
    });
    let loose = count - taken.len();
    if (exact && loose > 0) || (tidy && loose >= largest) {
        return None;
    }
    // Use up cores that are broken already before breaking another.
    cores.sort_by_key(|free_core| free_core.is_whole());
    taken.extend(cores.iter().flat_map(|free_core| &free_core.free).take(loose));
    Some(taken)
}

/// A `tidy` choice has no two threads of one core.
fn one_per_core(scope: Scope<'_>, count: usize, tidy: bool) -> Option<Vec<u32>> {
    if tidy && scope.len() < count {
        return None;
    }
    let mut cores = scope.to_vec();
    cores.sort_by_key(|free_core| !free_core.is_whole());
    let round =
        |thread: usize| cores.iter().filter_map(move |free_core| free_core.free.get(thread));
    Some((0..count).flat_map(round).take(count).copied().collect())
}
