//! Finds places for all the members of a gang in one trial.

use std::cmp::Reverse;

use super::Muster;
use crate::intern::Interned;
use crate::ledger::{Class, Holder, Ledger, NodeId, PodId, Site, Trial};
use crate::model::{Amount, Gather, Name, ObjectKey, Shape};
use crate::queue::Wake;
use crate::quota::Gate;
use crate::reason::Cause;
use crate::scheduler::Scheduler;
use crate::search::{Miss, Query, Search};

/// How many orders of unlike members are tried before a gang is said not to fit.
const ORDERS: usize = 4;

pub(super) struct Shortfall {
    /// How many of the needed members found a place.
    pub fit: u32,
    /// The first member that found none, and why.
    pub class: Interned<Class>,
    pub miss: Miss,
    pub cause: Option<Box<Cause>>,
    /// The label within one value of which they had to sit.
    pub within: Option<Name>,
}

/// Large members go first, while there is still a choice of places.
pub(super) fn size(shape: &Shape) -> impl Ord + use<> {
    let asks = || shape.devices.iter().flat_map(|demand| &demand.asks);
    let cards: u32 = asks().map(|ask| ask.count).fold(0, u32::saturating_add);
    let memory = asks().map(|ask| ask.memory.on(1 << 20)).max();
    (cards, memory, shape.requests.cpu, shape.requests.memory)
}

struct Guest {
    pod: PodId,
    roll: usize,
    holder: Holder,
    /// Where room is kept for it.
    kept_on: Option<NodeId>,
}

struct Seating<'a> {
    trial: Trial<'a>,
    search: &'a mut Search,
    gate: Gate,
    guests: Vec<Guest>,
    needed: Vec<usize>,
    explain: bool,
}

impl Scheduler {
    /// Places the needed members and as many others as fit, or nobody. Without `commit` the ledger
    /// is left as it was, and a shortfall comes with its cause.
    pub(super) fn seat(
        &mut self,
        muster: &Muster,
        gate: Gate,
        commit: bool,
    ) -> Result<Vec<PodId>, Shortfall> {
        let mut guests = Vec::new();
        for (roll, members) in muster.rolls.iter().enumerate() {
            guests.extend(members.waiting.iter().map(|&pod| {
                let kept_on = self.ledger.holder(pod).map(|kept| kept.node);
                Guest { pod, roll, holder: self.unplaced_holder(pod), kept_on }
            }));
        }
        guests.sort_by_cached_key(|g| (g.kept_on.is_none(), Reverse(size(&g.holder.class.shape))));
        let kept: Vec<PodId> =
            guests.iter().filter(|g| g.kept_on.is_some()).map(|g| g.pod).collect();
        let gangs = muster.gangs();
        let scopes = muster.gather.iter().map(|gather| (gather, self.open_domains(gather, &gangs)));
        let scopes: Vec<_> = scopes.collect();

        let mut seating = Seating {
            trial: self.ledger.trial(),
            search: &mut self.search,
            gate: if kept.is_empty() { gate } else { Gate::Max },
            guests,
            needed: muster.rolls.iter().map(|roll| roll.needed).collect(),
            explain: !commit,
        };
        kept.iter().for_each(|pod| seating.trial.release(*pod));
        let seated = seating.seat_in_scopes(scopes)?;
        if commit {
            seating.trial.commit();
            if !kept.is_empty() {
                self.queue.ring(Wake::Room);
            }
        }
        Ok(seated)
    }

    /// The domains of a label, or only the one in which members of `gangs` already run.
    pub(in crate::scheduler) fn open_domains(
        &mut self,
        gather: &Gather,
        gangs: &[ObjectKey],
    ) -> Vec<Vec<NodeId>> {
        let domains = self.search.domains(&self.ledger, &gather.label);
        let members = gangs.iter().flat_map(|gang| self.ledger.active_members(gang));
        let mut nodes = members.filter_map(|pod| self.ledger.holder(*pod)).map(|held| held.node);
        match nodes.find_map(|node| domains.of(node)) {
            Some(taken) => vec![domains.members[taken].clone()],
            None => domains.members.clone(),
        }
    }
}

impl Seating<'_> {
    fn seat_in_scopes(
        &mut self,
        scopes: Vec<(&Gather, Vec<Vec<NodeId>>)>,
    ) -> Result<Vec<PodId>, Shortfall> {
        for (gather, domains) in scopes {
            let wants_devices =
                self.guests.iter().any(|g| !g.holder.class.shape.devices.is_empty());
            let room = |nodes: &[NodeId]| Room::of(&self.trial, nodes);
            let mut domains: Vec<_> =
                domains.into_iter().map(|nodes| (room(&nodes), nodes)).collect();
            domains.sort_by_key(|(room, _)| {
                (if wants_devices { room.millicards } else { 0 }, room.cpu)
            });
            let least = self.least_room();
            let explain = std::mem::take(&mut self.explain);
            let mut promising = domains.iter().filter(|(room, _)| room.holds(&least));
            let seated = promising.find_map(|(_, nodes)| self.seat_in_any_order(Some(nodes)).ok());
            self.explain = explain;
            if let Some(seated) = seated {
                return Ok(seated);
            }
            if gather.required {
                let roomiest = domains.last().map_or(&[][..], |(_, nodes)| nodes);
                let within = Some(gather.label.clone());
                return self
                    .seat_in_any_order(Some(roomiest))
                    .map_err(|s| Shortfall { within, ..s });
            }
        }
        self.seat_in_any_order(None)
    }

    /// A lower bound on what the needed members take.
    fn least_room(&self) -> Room {
        let mut least = Room::default();
        for (roll, needed) in self.needed.iter().enumerate() {
            let shapes =
                self.guests.iter().filter(|g| g.roll == roll).map(|g| &g.holder.class.shape);
            let whole = |shape: &Interned<Shape>| -> Amount {
                shape.devices.iter().filter(|d| d.whole).map(|d| Amount::from(d.count)).sum()
            };
            least.millicards +=
                *needed as Amount * 1000 * shapes.clone().map(whole).min().unwrap_or(0);
            least.cpu += *needed as Amount * shapes.map(|s| s.requests.cpu).min().unwrap_or(0);
        }
        least
    }

    /// After a failure, the members like the one that failed go first.
    fn seat_in_any_order(&mut self, within: Option<&[NodeId]>) -> Result<Vec<PodId>, Shortfall> {
        let mut order: Vec<usize> = (0..self.guests.len()).collect();
        let mut outcome = self.seat_in_order(&order, within);
        for _ in 1..ORDERS {
            let Err(Shortfall { class, .. }) = &outcome else { break };
            let differs = |at: &usize| {
                let other = &self.guests[*at].holder.class;
                other.shape != class.shape || other.peers.affinity != class.peers.affinity
            };
            // A member that seeks company needs the others to go before it instead.
            let goes_last = |at: &usize| differs(at) == class.peers.affinity.is_empty();
            if order.is_sorted_by_key(goes_last) {
                break;
            }
            order.sort_by_key(goes_last);
            outcome = self.seat_in_order(&order, within);
        }
        outcome
    }

    fn seat_in_order(
        &mut self,
        order: &[usize],
        within: Option<&[NodeId]>,
    ) -> Result<Vec<PodId>, Shortfall> {
        let mark = self.trial.mark();
        let mut needed = self.needed.clone();
        let (mut seated, mut surplus) = (Vec::new(), Vec::new());
        let mut unfit: Vec<(usize, Miss)> = Vec::new();
        let mut standing = order.to_vec();
        // Through affinity or spread, one member's place can open one for a member that had none.
        loop {
            let before = seated.len();
            unfit.clear();
            standing.retain(|&at| {
                let roll = self.guests[at].roll;
                if needed[roll] == 0 {
                    surplus.push(at);
                } else if self.seat_one(at, within, &mut unfit) {
                    needed[roll] -= 1;
                    seated.push(self.guests[at].pod);
                } else {
                    return true;
                }
                false
            });
            if seated.len() == before {
                break;
            }
        }
        let complete = needed.iter().all(|still| *still == 0);
        let fit = seated.len() as u32;
        for at in surplus.into_iter().filter(|_| complete) {
            if self.seat_one(at, within, &mut unfit) {
                seated.push(self.guests[at].pod);
            }
        }
        let decisive = unfit.iter().find(|(at, _)| complete || needed[self.guests[*at].roll] > 0);
        let Some(&(at, miss)) =
            decisive.or(unfit.first()).filter(|_| !complete || seated.is_empty())
        else {
            return Ok(seated);
        };
        let over_share = unfit.iter().any(|(_, miss)| *miss == Miss::OverShare);
        let miss = if over_share { Miss::OverShare } else { miss };
        let class = self.guests[at].holder.class.clone();
        let query = Query { class: &class, gate: self.gate, within };
        let cause =
            self.explain.then(|| self.search.diagnose(&self.trial, query)).flatten().map(Box::new);
        self.trial.rewind(mark);
        Err(Shortfall { fit, class, miss, cause, within: None })
    }

    fn seat_one(
        &mut self,
        at: usize,
        within: Option<&[NodeId]>,
        unfit: &mut Vec<(usize, Miss)>,
    ) -> bool {
        let Guest { pod, holder, kept_on, .. } = &self.guests[at];
        if unfit.iter().any(|(other, _)| self.guests[*other].holder.class == holder.class) {
            return false;
        }
        let query = Query { class: &holder.class, gate: self.gate, within };
        let kept_on = kept_on.filter(|node| within.is_none_or(|nodes| nodes.contains(node)));
        let there = kept_on.and_then(|node| {
            self.search.best(&self.trial, Query { within: Some(&[node]), ..query }).ok()
        });
        match there.map_or_else(|| self.search.best(&self.trial, query), Ok) {
            Ok(found) => self.trial.hold(*pod, holder.clone().at(found)),
            Err(miss) => {
                unfit.push((at, miss));
                return false;
            }
        }
        true
    }
}

/// Roughly what is free on some nodes.
#[derive(Default)]
struct Room {
    millicards: Amount,
    cpu: Amount,
}

impl Room {
    fn of(ledger: &Ledger, nodes: &[NodeId]) -> Self {
        let mut room = Self::default();
        for Site { node, load, only_counted, .. } in nodes.iter().map(|node| ledger.site(*node)) {
            room.cpu += (node.allocatable.cpu - load.requested.cpu).max(0);
            for (kind, total) in only_counted {
                room.millicards += 1000 * (total - load.counted(*kind)).max(0);
            }
            let cards = node.inventories.iter().flat_map(|inventory| &inventory.cards);
            for (card, used) in cards.zip(load.cards.iter().flatten()) {
                let taken = 1000 * used.memory / u64::from(card.memory.max(1));
                room.millicards += Amount::from(1000u64.saturating_sub(taken));
            }
        }
        room
    }

    fn holds(&self, other: &Self) -> bool {
        self.millicards >= other.millicards && self.cpu >= other.cpu
    }
}
