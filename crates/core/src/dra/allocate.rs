//! Chooses the devices for all of a pod's claims on one node.
//!
//! This is a depth-first search with a limit on its steps. Requests are served in order, each by
//! its first alternative that leaves a solution for the rest. Devices that could take each other's
//! place are used in their listed order only, so nine requests for eight equal cards fail at once.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use smallvec::SmallVec;

use super::candidates::{Candidate, Candidates, untolerated};
use super::pool::PoolDevice;
use super::usage::{Consumed, PoolView};
use super::{ClaimRejection, PluginUse, Shortfall};
use crate::model::{
    Alternative, Amount, Attribute, ClaimAllocation, ClaimDemand, Device, DeviceRequest,
    DeviceResult, Node, NodeSelector, NodeTerm, Reach, TaintEffect, Test,
};

/// Kubernetes' limit on the results of one claim.
const MOST_RESULTS: usize = 32;
/// How much work a search may do on one node. A unit is about one comparison of two devices.
const MOST_WORK: usize = 1 << 20;
/// A claim that has hit that limit so often gets a lower one, or it would on every node of a large
/// cluster.
const MOST_FAILED_SEARCHES: u32 = 16;
const WORK_AFTER_THAT: usize = 1 << 14;
/// Trying a device costs this beside the comparisons. Asking the quota costs it for each device.
const WORK_PER_DEVICE: usize = 8;

/// Which of the free devices are preferred.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Choice {
    /// It only matters whether there are any.
    Any,
    /// Those on the fullest hardware, and partitions that block the fewest others.
    Pack,
    Spread,
}

/// Limits the devices that an alternative of the pod's claim at this position may get.
pub(crate) type OpenDevices<'a> = Option<&'a dyn Fn(usize, &Alternative, &Device) -> bool>;

pub(crate) struct Problem<'a> {
    pub node: &'a Node,
    /// The pools that the node reaches.
    pub pools: &'a [PoolView],
    /// The claims to allocate, each with its position among the pod's.
    pub claims: SmallVec<[(usize, &'a ClaimDemand); 2]>,
    pub plugin: PluginUse<'a>,
    pub is_open: OpenDevices<'a>,
    pub choice: Choice,
}

/// A device that one request gets.
#[derive(Clone)]
pub(crate) struct Pick<'a> {
    /// The claim's position among the pod's.
    pub claim: usize,
    pub alternative: &'a Alternative,
    /// The alternative's position in its request.
    pub rank: usize,
    /// The pool's position in the problem, and the device's in the pool.
    pub pool: usize,
    pub device: usize,
    pub consumed: Option<Consumed>,
    request: usize,
    candidate: usize,
}

/// May veto a choice, given all the devices chosen so far.
pub(crate) type Veto<'v, 'a> = &'v mut dyn FnMut(&[Pick<'a>]) -> bool;

struct Request<'a> {
    position: usize,
    claim: &'a ClaimDemand,
    alternatives: SmallVec<[Candidates<'a>; 1]>,
    /// It is like the request before it, and so need not try the devices that that one passed over.
    repeats: bool,
}

impl Request<'_> {
    fn rejection(&self, rank: usize, why: Shortfall) -> ClaimRejection {
        let request = self.alternatives[rank].alternative.name.clone();
        ClaimRejection { claim: self.claim.name.clone(), request, why }
    }

    /// Whether the two could exchange their devices in any solution.
    fn is_like(&self, other: &Self) -> bool {
        let ([own], [theirs]) = (&self.alternatives[..], &other.alternatives[..]) else {
            return false;
        };
        let terms = |it: &Candidates<'_>| {
            (it.wanted, it.alternative.class.clone(), it.alternative.admin_access)
        };
        let mut constraints = self.claim.spec.constraints.iter().map(|it| &it.requests);
        self.position == other.position
            && terms(own) == terms(theirs)
            && own.list == theirs.list
            && constraints.all(|it| own.alternative.is_among(it) == theirs.alternative.is_among(it))
    }

    /// Why no alternative could be met, even if the pod asked for nothing else.
    fn hopeless(&self) -> Option<ClaimRejection> {
        let mut nearest: Option<(usize, &Shortfall)> = None;
        for (rank, own) in self.alternatives.iter().enumerate() {
            let why = own.shortfall.as_ref()?;
            if own.failure.is_some() {
                return Some(self.rejection(rank, why.clone()));
            }
            nearest =
                nearest.filter(|known| known.1.nearness() >= why.nearness()).or(Some((rank, why)));
        }
        nearest.map(|(rank, why)| self.rejection(rank, why.clone()))
    }
}

pub(crate) fn allocate<'a>(
    problem: &Problem<'a>,
    veto: Option<Veto<'_, 'a>>,
) -> Result<Vec<Pick<'a>>, ClaimRejection> {
    let mut requests: SmallVec<[Request<'a>; 1]> = SmallVec::new();
    let is_needed = |request: &&DeviceRequest| {
        request.instead_of.as_ref().is_none_or(|name| problem.node.allocatable.get(name) == 0)
    };
    for &(position, claim) in &problem.claims {
        for request in claim.spec.requests.iter().filter(is_needed) {
            let alternatives = request.alternatives.iter();
            let alternatives =
                alternatives.map(|own| Candidates::of(problem, (position, claim), own)).collect();
            let mut request = Request { position, claim, alternatives, repeats: false };
            request.repeats = requests.last().is_some_and(|last| last.is_like(&request));
            request.hopeless().map_or(Ok(()), Err)?;
            requests.push(request);
        }
    }
    if requests.len() > 1 || requests.iter().any(|own| !own.claim.spec.constraints.is_empty()) {
        find_alike(problem, &mut requests);
    }
    Search { problem, requests: &requests, picks: Vec::new(), work: 0, deepest: None, veto }.run()
}

/// Links each candidate to the one before it that no request or constraint could tell from it.
fn find_alike(problem: &Problem<'_>, requests: &mut [Request<'_>]) {
    let mut signatures: HashMap<(usize, usize), u64> = HashMap::default();
    let lists =
        requests.iter().flat_map(|own| own.alternatives.iter().map(move |it| (own.claim, it)));
    for (number, (claim, candidates)) in lists.enumerate() {
        for Candidate { pool, device, consumed, .. } in &candidates.list {
            let view = &problem.pools[*pool];
            let own = &view.pool.devices[*device];
            let constraints = claim.spec.constraints.iter();
            let values = Vec::from_iter(constraints.map(|it| own.device.attribute(&it.attribute)));
            let state = (pool, own.model, &own.draws, &view.used.devices[*device]);
            let signature = signatures.entry((*pool, *device)).or_default();
            *signature =
                FixedState::default().hash_one((*signature, number, consumed, values, state));
        }
    }
    for candidates in requests.iter_mut().flat_map(|own| &mut own.alternatives) {
        let mut last = HashMap::default();
        for (position, own) in candidates.list.iter_mut().enumerate() {
            own.alike = last.insert(signatures[&(own.pool, own.device)], position);
        }
    }
}

struct Search<'s, 'v, 'a> {
    problem: &'s Problem<'a>,
    requests: &'s [Request<'a>],
    picks: Vec<Pick<'a>>,
    work: usize,
    /// What stood in the way when the most devices had been chosen, with their number.
    deepest: Option<(usize, ClaimRejection)>,
    veto: Option<Veto<'v, 'a>>,
}

impl<'a> Search<'_, '_, 'a> {
    fn run(mut self) -> Result<Vec<Pick<'a>>, ClaimRejection> {
        let requests = self.requests;
        let has_failed_often = |own: &Request<'_>| {
            own.claim.spec.failed_searches.0.load(Relaxed) > MOST_FAILED_SEARCHES
        };
        let most_work =
            if requests.iter().any(has_failed_often) { WORK_AFTER_THAT } else { MOST_WORK };
        let (mut index, mut rank, mut from) = (0, 0, 0);
        while let Some(request) = requests.get(index) {
            let candidates = &request.alternatives[rank];
            let have = self.picks.iter().rev().take_while(|own| own.request == index).count();
            if have == candidates.wanted {
                let repeats = requests.get(index + 1).is_some_and(|next| next.repeats);
                let first = self.picks.iter().find(|own| repeats && own.request == index);
                (index, rank, from) = (index + 1, 0, first.map_or(0, |own| own.candidate));
            } else if self.work > most_work {
                request.claim.spec.failed_searches.0.fetch_add(1, Relaxed);
                return Err(request.rejection(rank, Shortfall::SearchTooLong));
            } else if let Some(picked) = self.pick((index, rank), from, candidates.wanted - have) {
                from = picked + 1;
            } else if have == 0
                && rank + 1 < request.alternatives.len()
                && candidates.failure.is_none()
            {
                (rank, from) = (rank + 1, 0);
            } else if let Some(last) = self.picks.pop() {
                (index, rank, from) = (last.request, last.rank, last.candidate + 1);
            } else {
                let unexplained = || request.rejection(rank, Shortfall::OtherRequests);
                return Err(self.deepest.map_or_else(unexplained, |(_, rejection)| rejection));
            }
        }
        Ok(self.picks)
    }

    /// Takes the first candidate from position `from` on that fits, and returns its position.
    fn pick(
        &mut self,
        (index, rank): (usize, usize),
        from: usize,
        missing: usize,
    ) -> Option<usize> {
        let request = &self.requests[index];
        let Candidates { alternative, list, shortfall, failure, .. } = &request.alternatives[rank];
        let in_claim = self.picks.iter().filter(|own| own.claim == request.position).count();
        if shortfall.is_some() || in_claim + missing > MOST_RESULTS {
            self.note(
                request.rejection(rank, shortfall.clone().unwrap_or(Shortfall::TooManyDevices)),
            );
            return None;
        }
        for position in from..=list.len() - missing {
            let own = &list[position];
            self.work += WORK_PER_DEVICE + self.picks.len();
            if own.alike.is_some_and(|alike| !self.is_picked(&list[alike]) && !self.is_picked(own))
            {
                continue;
            }
            if let Err(why) = self.check(request, alternative, own) {
                self.note(request.rejection(rank, failure.clone().unwrap_or(why)));
                continue;
            }
            self.picks.push(Pick {
                claim: request.position,
                alternative,
                rank,
                pool: own.pool,
                device: own.device,
                consumed: own.consumed.clone(),
                request: index,
                candidate: position,
            });
            if self.leaves_enough_after(index) && self.passes_veto() {
                return Some(position);
            }
            self.picks.pop();
        }
        None
    }

    fn passes_veto(&mut self) -> bool {
        let Some(allows) = &mut self.veto else { return true };
        self.work += WORK_PER_DEVICE * (self.problem.claims.len() + self.picks.len());
        allows(&self.picks)
    }

    /// Whether each later request still has as many candidates as it needs.
    fn leaves_enough_after(&mut self, index: usize) -> bool {
        for later in &self.requests[index + 1..] {
            let [Candidates { alternative, list, wanted, .. }] = &later.alternatives[..] else {
                continue;
            };
            if alternative.admin_access || list.len() >= wanted + self.picks.len() {
                continue;
            }
            self.work += list.len() * self.picks.len();
            let whole = self
                .picks
                .iter()
                .filter(|own| own.consumed.is_none() && !own.alternative.admin_access);
            let is_taken = |it: &&Candidate| {
                whole.clone().any(|own| (own.pool, own.device) == (it.pool, it.device))
            };
            if list.len() - list.iter().filter(is_taken).count() < *wanted {
                self.note(later.rejection(0, Shortfall::OtherRequests));
                return false;
            }
        }
        true
    }

    fn is_picked(&self, candidate: &Candidate) -> bool {
        self.picks.iter().any(|own| (own.pool, own.device) == (candidate.pool, candidate.device))
    }

    /// Whether the candidate can be had beside the devices that were chosen before it.
    fn check(
        &self,
        request: &Request<'_>,
        alternative: &Alternative,
        candidate: &Candidate,
    ) -> Result<(), Shortfall> {
        let view = &self.problem.pools[candidate.pool];
        let (own, used) =
            (&view.pool.devices[candidate.device], &view.used.devices[candidate.device]);
        let in_pool = || self.picks.iter().filter(|pick| pick.pool == candidate.pool);
        let on_device = || in_pool().filter(|pick| pick.device == candidate.device);
        let takes = |pick: &&Pick<'_>| !pick.alternative.admin_access;
        let collides = |pick: &Pick<'_>| {
            pick.claim == request.position || (takes(&pick) && !alternative.admin_access)
        };
        if candidate.consumed.is_none() && on_device().any(collides) {
            return Err(Shortfall::OtherRequests);
        }
        if !alternative.admin_access {
            for (at, wanted) in candidate.consumed.iter().flatten().enumerate() {
                let picked =
                    on_device().filter(takes).filter_map(|pick| Some(pick.consumed.as_ref()?[at]));
                if used.consumed[at] + picked.sum::<Amount>() + wanted
                    > own.device.capacities[at].total
                {
                    return Err(Shortfall::OtherRequests);
                }
            }
            let draws_now = used.results == 0 && on_device().find(takes).is_none();
            if draws_now && !own.draws.is_empty() {
                let mut others = Vec::from_iter(in_pool().filter(takes).map(|pick| pick.device));
                others.sort_unstable();
                others.dedup();
                others.retain(|other| view.used.devices[*other].results == 0);
                check_counters(view, own, &others)?;
            }
        }
        self.check_constraints(request, alternative, &own.device)
    }

    fn check_constraints(
        &self,
        request: &Request<'_>,
        alternative: &Alternative,
        device: &Device,
    ) -> Result<(), Shortfall> {
        for constraint in &request.claim.spec.constraints {
            let (attribute, is_distinct) = (&constraint.attribute, constraint.is_distinct);
            if !alternative.is_among(&constraint.requests) {
                continue;
            }
            let value = device.attribute(attribute);
            if value == Some(&Attribute::List) {
                return Err(Shortfall::Unsupported(format!("a list in {attribute}").into()));
            }
            let mut covered = self.picks.iter().filter(|pick| {
                pick.claim == request.position && pick.alternative.is_among(&constraint.requests)
            });
            let clashes = |pick: &Pick<'_>| {
                (self.problem.device_of(pick).attribute(attribute) == value) == is_distinct
            };
            if value.is_none() || covered.any(clashes) {
                return Err(Shortfall::Constraint { attribute: attribute.clone(), is_distinct });
            }
        }
        Ok(())
    }

    fn note(&mut self, rejection: ClaimRejection) {
        let new = (self.picks.len(), rejection.why.nearness());
        if self.deepest.as_ref().is_none_or(|(depth, known)| new > (*depth, known.why.nearness())) {
            self.deepest = Some((new.0, rejection));
        }
    }
}

/// Whether the counters last for `device` beside the `others`, which do not draw on them yet.
fn check_counters(view: &PoolView, device: &PoolDevice, others: &[usize]) -> Result<(), Shortfall> {
    for &(counter, amount) in &device.draws {
        let draws = others.iter().flat_map(|other| &view.pool.devices[*other].draws);
        let theirs: Amount = draws.filter(|(own, _)| *own == counter).map(|own| own.1).sum();
        if !view.has_left((counter, amount + theirs)) {
            return Err(Shortfall::Counter(view.pool.counters[counter].name.clone()));
        }
    }
    Ok(())
}

impl Problem<'_> {
    pub fn device_of(&self, pick: &Pick<'_>) -> &Device {
        &self.pools[pick.pool].pool.devices[pick.device].device
    }

    /// The pool of a result's device, and the device's position in it.
    fn find(&self, result: &DeviceResult) -> Option<(&PoolView, usize)> {
        let view = self.pools.iter().find(|view| view.pool.id == result.pool)?;
        Some((view, view.pool.position_of(&result.device)?))
    }

    pub fn result_of(&self, pick: &Pick<'_>) -> DeviceResult {
        let device = self.device_of(pick);
        let names = device.capacities.iter().map(|capacity| capacity.name.clone());
        DeviceResult {
            request: pick.alternative.name.clone(),
            pool: device.pool.clone(),
            device: device.name.clone(),
            consumed: pick.consumed.as_ref().map(|amounts| names.zip(amounts.clone()).collect()),
            admin_access: pick.alternative.admin_access,
        }
    }

    /// What the claim at this position gets of `picks`.
    pub fn allocation(&self, claim: usize, picks: &[Pick<'_>]) -> Arc<ClaimAllocation> {
        let picks = picks.iter().filter(|pick| pick.claim == claim);
        let mut term = NodeTerm::default();
        for device in picks.clone().map(|pick| self.device_of(pick)) {
            if device.binds_to_node || matches!(device.reach, Reach::Node(_)) {
                term.name = vec![Test::In(vec![self.node.name.clone()])];
            } else if let Reach::Selected(own, _) = &device.reach {
                term.labels.0.extend_from_slice(&own.labels.0);
                term.name.extend_from_slice(&own.name);
            }
        }
        Arc::new(ClaimAllocation {
            results: picks.map(|pick| self.result_of(pick)).collect(),
            nodes: (term != NodeTerm::default()).then(|| NodeSelector(vec![term])),
        })
    }

    /// Whether one more pod, on this node, may use a claim that is allocated already.
    pub fn check_allocated(
        &self,
        claim: &ClaimDemand,
        allocation: &ClaimAllocation,
    ) -> Result<(), ClaimRejection> {
        let reject = |request, why| Err(ClaimRejection { claim: claim.name.clone(), request, why });
        if allocation.nodes.as_ref().is_some_and(|nodes| !nodes.matches(self.node)) {
            return reject(Default::default(), Shortfall::AllocatedElsewhere);
        }
        let is_promised = |result: &&DeviceResult| {
            !result.admin_access
                && self.find(result).is_some_and(|(view, at)| {
                    view.is_overcommitted(at)
                        || self.plugin.may_include(&view.pool.devices[at].device, self.node)
                })
        };
        // If an evicted pod's replacement could join its claim, the devices would never be free.
        if let Some(result) = allocation.results.iter().find(is_promised) {
            return reject(result.request.clone(), Shortfall::PromisedToAnother);
        }
        let evicting_taint = |result: &DeviceResult| {
            let (view, position) = self.find(result)?;
            let device = &view.pool.devices[position];
            let key = untolerated(
                claim.spec.alternative(&result.request)?,
                device,
                &[TaintEffect::NoExecute],
            )?;
            Some((result.request.clone(), key.clone()))
        };
        let found = allocation.results.iter().find_map(evicting_taint);
        found.map_or(Ok(()), |(request, key)| reject(request, Shortfall::Taint(key)))
    }
}
