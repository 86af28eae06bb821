//! The devices that could serve one alternative of a request, if the pod asked for nothing else.

use smallvec::SmallVec;

use super::Shortfall;
use super::allocate::{Choice, Problem};
use super::pool::PoolDevice;
use super::usage::{Consumed, PoolView};
use crate::model::{Alternative, ClaimDemand, Device, Name, TaintEffect};

#[derive(PartialEq)]
pub(super) struct Candidate {
    /// Its pool's position in the problem, and its own in the pool.
    pub pool: usize,
    pub device: usize,
    /// What a share would take. `None` if the device is given whole.
    pub consumed: Option<Consumed>,
    /// The position of an earlier candidate that could take its place in any solution.
    pub alike: Option<usize>,
}

pub(super) struct Candidates<'a> {
    pub alternative: &'a Alternative,
    /// The best first.
    pub list: SmallVec<[Candidate; 8]>,
    /// How many of them it needs.
    pub wanted: usize,
    /// Why that many cannot be had.
    pub shortfall: Option<Shortfall>,
    /// A selector has failed. As in Kubernetes, no later device or alternative is then looked at.
    pub failure: Option<Shortfall>,
}

impl<'a> Candidates<'a> {
    pub fn of(
        problem: &Problem<'_>,
        (position, claim): (usize, &ClaimDemand),
        alternative: &'a Alternative,
    ) -> Self {
        let (mut list, mut matching, mut failure) = (SmallVec::<[Candidate; 8]>::new(), 0, None);
        let mut nearest = Shortfall::NoDevice(alternative.class.clone());
        let wants_all = alternative.count.is_none();
        'pools: for (pool, view) in problem.pools.iter().enumerate() {
            if wants_all && !view.pool.is_complete {
                let cause = "some of its slices are missing, so not all devices are known";
                failure = Some(Shortfall::BrokenPool(view.pool.id.clone(), cause.into()));
                break;
            }
            for (device, own) in view.pool.devices.iter().enumerate() {
                if view.pool.node.is_none() && !own.device.reach.includes(problem.node) {
                    continue;
                }
                let selected = select(claim, alternative, &own.device);
                let is_open = || {
                    problem
                        .is_open
                        .is_none_or(|is_open| is_open(position, alternative, &own.device))
                };
                let is_free =
                    || is_open() && check(problem, alternative, (view, device), None).is_ok();
                let consumed = match selected.and_then(|()| charge(alternative, &own.device)) {
                    Ok(consumed) => consumed,
                    Err(why @ Shortfall::SelectorFailed { .. }) if wants_all || is_free() => {
                        failure = Some(why);
                        break 'pools;
                    }
                    Err(why) => {
                        nearest.keep_nearer(why);
                        continue;
                    }
                };
                matching += 1;
                match check(problem, alternative, (view, device), consumed.as_ref()) {
                    Ok(()) if !is_open() => {}
                    Ok(()) => list.push(Candidate { pool, device, consumed, alike: None }),
                    Err(why) => {
                        // `All` passes over a shareable device that is too full, as in Kubernetes.
                        matching -=
                            usize::from(wants_all && matches!(why, Shortfall::Capacity { .. }));
                        nearest.keep_nearer(why);
                    }
                }
            }
        }
        let wanted = alternative.count.map_or(matching.max(1), |count| count as usize);
        let shortfall = (list.len() < wanted || (wants_all && failure.is_some())).then(|| {
            let is_about_count = !list.is_empty() || matches!(nearest, Shortfall::TooFew { .. });
            let too_few = Shortfall::TooFew { wanted, free: list.len(), matching };
            failure.clone().unwrap_or(if is_about_count { too_few } else { nearest })
        });
        if shortfall.is_none() {
            sort(problem, &mut list);
        }
        Self { alternative, list, wanted, shortfall, failure }
    }
}

fn select(
    claim: &ClaimDemand,
    alternative: &Alternative,
    device: &Device,
) -> Result<(), Shortfall> {
    let of_class = claim.class_of(alternative).map_or(&[][..], |class| &class.selectors);
    for (position, selector) in of_class.iter().chain(&alternative.selectors).enumerate() {
        let text = || selector.text().clone();
        match selector.matches(device) {
            Ok(true) => {}
            Ok(false) if position < of_class.len() => {
                return Err(Shortfall::NoDevice(alternative.class.clone()));
            }
            Ok(false) => return Err(Shortfall::Selector(text())),
            Err(cause) => return Err(Shortfall::SelectorFailed { selector: text(), cause }),
        }
    }
    Ok(())
}

/// What the alternative would take of an idle device. `None` if it would take all of it.
fn charge(alternative: &Alternative, device: &Device) -> Result<Option<Consumed>, Shortfall> {
    let mut asked: SmallVec<[_; 4]> = smallvec::smallvec![None; device.capacities.len()];
    for (name, amount) in &alternative.capacities {
        let fits = |at: &usize| *amount <= device.capacities[*at].total;
        let position = device.capacity_position(name).filter(fits);
        asked[position.ok_or_else(|| Shortfall::TooLarge(name.clone(), *amount))?] = Some(*amount);
    }
    if !device.is_shareable {
        return Ok(None);
    }
    let charges = device.capacities.iter().zip(asked).map(|(capacity, asked)| {
        let too_large = || Shortfall::TooLarge(capacity.name.clone(), asked.unwrap_or_default());
        capacity.charge(asked).ok_or_else(too_large)
    });
    charges.collect::<Result<_, _>>().map(Some)
}

/// Whether a matching device can be had now.
fn check(
    problem: &Problem<'_>,
    alternative: &Alternative,
    (view, position): (&PoolView, usize),
    consumed: Option<&Consumed>,
) -> Result<(), Shortfall> {
    let (own, used) = (&view.pool.devices[position], &view.used.devices[position]);
    let in_use = Shortfall::TooFew { wanted: 0, free: 0, matching: 0 };
    if let Some(problem) = &view.pool.problem {
        return Err(Shortfall::BrokenPool(view.pool.id.clone(), problem.clone()));
    }
    if let Some(field) = &own.device.unsupported {
        return Err(Shortfall::Unsupported(field.clone()));
    }
    if let Some(key) =
        untolerated(alternative, own, &[TaintEffect::NoSchedule, TaintEffect::NoExecute])
    {
        return Err(Shortfall::Taint(key.clone()));
    }
    if alternative.admin_access {
        return Ok(());
    }
    if problem.plugin.may_include(&own.device, problem.node) {
        return Err(Shortfall::DevicePlugin);
    }
    if used.whole > 0 || (used.results > 0 && !own.device.is_shareable) {
        return Err(in_use);
    }
    let capacities = own.device.capacities.iter().zip(&used.consumed);
    for ((capacity, used), wanted) in capacities.zip(consumed.into_iter().flatten()) {
        if used + wanted > capacity.total {
            let (name, free) = (capacity.name.clone(), (capacity.total - used).max(0));
            return Err(Shortfall::Capacity { name, wanted: *wanted, free });
        }
    }
    let lacking = own.draws.iter().find(|draw| used.results == 0 && !view.has_left(**draw));
    lacking.map_or(Ok(()), |(at, _)| Err(Shortfall::Counter(view.pool.counters[*at].name.clone())))
}

/// The key of a taint of the device that has one of `effects` and that is not tolerated.
pub(super) fn untolerated<'a>(
    alternative: &Alternative,
    device: &'a PoolDevice,
    effects: &[TaintEffect],
) -> Option<&'a Name> {
    let mut taints = device.taints.iter().filter(|taint| effects.contains(&taint.effect));
    let found = taints.find(|taint| {
        let mut tolerations = alternative.tolerations.iter();
        !tolerations.any(|own| own.covers(&taint.key, &taint.value, taint.effect))
    });
    found.map(|taint| &taint.key)
}

/// Devices that are ready at once come first, and then the fullest or the emptiest hardware.
fn sort(problem: &Problem<'_>, list: &mut [Candidate]) {
    if problem.choice == Choice::Any || list.len() < 2 {
        return;
    }
    list.sort_by_cached_key(|candidate| {
        let view = &problem.pools[candidate.pool];
        let own = &view.pool.devices[candidate.device];
        let free = (view.free_share(own.unit) * 1e6) as i32;
        let fullness = if problem.choice == Choice::Spread { -free } else { free };
        (own.device.has_binding_conditions, fullness, partitions_blocked(view, own))
    });
}

/// How many partitions could be had now, and could not once `taken` is.
fn partitions_blocked(view: &PoolView, taken: &PoolDevice) -> usize {
    let is_blocked = |other: &&PoolDevice| {
        let beside_taken = |&(counter, amount): &(usize, _)| {
            let own = taken.draws.iter().find(|(own, _)| *own == counter);
            view.has_left((counter, amount + own.map_or(0, |own| own.1)))
        };
        other.unit == taken.unit
            && other.draws.iter().all(|draw| view.has_left(*draw))
            && !other.draws.iter().all(beside_taken)
    };
    if taken.draws.is_empty() { 0 } else { view.pool.devices.iter().filter(is_blocked).count() }
}
