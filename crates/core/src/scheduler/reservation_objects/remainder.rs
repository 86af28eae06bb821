//! What is left of a Reservation object beside the owners that run in it.

use std::sync::Arc;

use crate::cpu::CpuGrant;
use crate::device::{Ask, Demand, Grant};
use crate::holder::Holder;
use crate::ledger::Ledger;
use crate::model::{Resources, Shape};
use crate::scheduler::pods::Classes;

/// `whole` without what the owners hold. What they hold beyond it, they have from the node.
pub(super) fn of(
    whole: &Holder,
    owners: &[&Holder],
    ledger: &Ledger,
    classes: &mut Classes,
) -> Holder {
    let (mut left, mut shape) = (whole.clone(), Shape::clone(&whole.class.shape));
    for owner in owners {
        shape.requests.add(&owner.class.shape.requests, -1);
        shape.exclusives.retain(|own| !owner.class.shape.exclusives.contains(own));
        owner.grants.iter().for_each(|taken| take_slice(&mut left.grants, taken));
        if let (Some(reserved), Some(taken)) = (&mut left.cpus, &owner.cpus) {
            take_cpus(Arc::make_mut(reserved), taken);
        }
    }
    let mut requests = Resources::default();
    requests.raise_to(&shape.requests);
    shape.requests = requests;
    for demand in shape.devices.iter_mut().filter(|_| !owners.is_empty()) {
        if ledger.node(whole.node).object.inventory(demand.kind).is_some() {
            let slices = left.grants.iter().filter(|own| own.kind == demand.kind).count();
            demand.count = demand.count.min(slices as u32);
        } else {
            let taken = owners
                .iter()
                .map(|own| count_of(&own.class.shape, demand))
                .fold(0, u32::saturating_add);
            demand.count = demand.count.saturating_sub(taken);
            demand.asks =
                Vec::from_iter(demand.asks.first().map(|ask| Ask { count: demand.count, ..*ask }));
        }
    }
    shape.devices.retain(|demand| demand.count > 0);
    Holder { class: classes.with_shape(&whole.class, shape), ..left }
}

/// How many devices of the same kind as `like` the shape asks for.
fn count_of(shape: &Shape, like: &Demand) -> u32 {
    shape.devices.iter().find(|own| own.kind == like.kind).map_or(0, |own| own.count)
}

fn take_slice(reserved: &mut Vec<Grant>, taken: &Grant) {
    let mut wanted = taken.slice;
    reserved.retain_mut(|own| {
        if (own.kind, &own.card) != (taken.kind, &taken.card) {
            return true;
        }
        let (memory, cores) =
            (own.slice.memory.min(wanted.memory), own.slice.cores.min(wanted.cores));
        (own.slice.memory, own.slice.cores) = (own.slice.memory - memory, own.slice.cores - cores);
        (wanted.memory, wanted.cores) = (wanted.memory - memory, wanted.cores - cores);
        own.slice.memory > 0 || own.slice.cores > 0
    });
}

fn take_cpus(reserved: &mut CpuGrant, taken: &CpuGrant) {
    reserved.cpus.retain(|cpu| !taken.cpus.contains(cpu));
    for share in &mut reserved.shares {
        if let Some(used) = taken.shares.iter().find(|own| own.zone == share.zone) {
            (share.cpu, share.memory) =
                ((share.cpu - used.cpu).max(0), (share.memory - used.memory).max(0));
        }
    }
}

/// Whether `left` still has some of what a pod of this shape is after: devices if both are about those.
pub(super) fn is_of_use(whole: &Holder, left: &Holder, pod: &Shape) -> bool {
    let has_devices =
        |own: &Holder| own.class.shape.devices.iter().any(|demand| count_of(pod, demand) > 0);
    let has_only_cores =
        !left.grants.is_empty() && left.grants.iter().all(|own| own.slice.memory == 0);
    let requests = &left.class.shape.requests;
    let mut names =
        ["cpu", "memory"].into_iter().chain(requests.others().iter().map(|(name, _)| &**name));
    (has_devices(left) && !has_only_cores)
        || (!has_devices(whole)
            && names.any(|name| requests.get(name).min(pod.requests.get(name)) > 0))
}

/// Whether the owner gets all that it has of the reserved resources from `left`.
pub(super) fn covers(whole: &Holder, left: &Holder, owner: &Holder) -> bool {
    let [reserved, free, wanted] = [whole, left, owner].map(|own| &*own.class.shape);
    let mut names = ["cpu", "memory"]
        .into_iter()
        .chain(reserved.requests.others().iter().map(|(name, _)| &**name));
    let is_within = |taken: &Grant| {
        let on_card = |own: &Holder| {
            let slices = own
                .grants
                .iter()
                .filter(|grant| (grant.kind, &grant.card) == (taken.kind, &taken.card));
            slices.fold((0, 0), |(memory, cores), own| {
                (memory + u64::from(own.slice.memory), cores + u64::from(own.slice.cores))
            })
        };
        let ((memory, cores), (free_memory, free_cores)) = (on_card(owner), on_card(left));
        memory <= free_memory && (cores <= free_cores || on_card(whole).1 == 0)
    };
    names.all(|name| {
        reserved.requests.get(name) == 0 || wanted.requests.get(name) <= free.requests.get(name)
    }) && reserved.devices.iter().all(|demand| {
        count_of(wanted, demand) <= count_of(free, demand)
            && owner.grants.iter().filter(|own| own.kind == demand.kind).all(is_within)
    })
}
