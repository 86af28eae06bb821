//! Who is tried next, and what would wake those who wait.
//!
//! The queue holds *lines*. Interchangeable pods share one, so when the first of ten thousand
//! replicas does not fit, the rest are not tried.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use slab::Slab;

use crate::ledger::PodId;
use crate::model::ObjectKey;

/// What the pods of a line have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum LineKey {
    /// Their class.
    Alike(u64),
    /// Nothing: room is being made for this pod.
    Alone(PodId),
    /// Their gang.
    Gang(ObjectKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LineId(usize);

/// Outranks priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    /// Left half done by an earlier leader.
    Resumed,
    Normal,
    /// Beyond its quota's share, so it gets only what nobody else can use.
    Borrowing,
}

/// A sort of event that could help a waiting pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wake {
    /// A node, a namespace or a quota changed. This wakes everyone.
    Setting,
    /// A pod gave something back.
    Room,
    /// A pod took a place.
    Company,
    /// A claim, a volume or a driver changed.
    Storage,
    /// Who may be evicted changed.
    Victims,
    /// A gang's members or settings changed.
    Gangs,
}

const WAKES: usize = Wake::Gangs as usize + 1;

/// A pod's place in its line.
pub(crate) type Member = (Reverse<i32>, u64, PodId);

/// The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub tier: Tier,
    priority: Reverse<i32>,
    urgent: Reverse<bool>,
    arrival: u64,
    line: LineId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Being tried.
    Out,
    Ready(Rank),
    /// Looking for victims, a slice at a time.
    Hunting(Rank),
    Parked,
}

pub(crate) struct Line<T> {
    pub key: LineKey,
    pub members: BTreeSet<Member>,
    /// Goes first among equals.
    urgent: bool,
    /// What the scheduler remembers between attempts.
    pub notes: T,
    state: State,
}

impl<T> Line<T> {
    pub fn pods(&self) -> impl Iterator<Item = PodId> + Clone {
        self.members.iter().map(|(.., pod)| *pod)
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.state, State::Ready(_))
    }
}

pub(crate) struct Queue<T> {
    lines: Slab<Line<T>>,
    by_key: HashMap<LineKey, LineId>,
    ready: BTreeSet<Rank>,
    hunting: BTreeSet<Rank>,
    parked: [BTreeSet<LineId>; WAKES],
    /// Wakes not acted on yet, so that a burst of events costs what one does.
    rung: [bool; WAKES],
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        let (ready, hunting, parked, rung) = Default::default();
        Self { lines: Slab::new(), by_key: HashMap::default(), ready, hunting, parked, rung }
    }
}

impl<T: Default> Queue<T> {
    pub fn find(&self, key: &LineKey) -> Option<LineId> {
        self.by_key.get(key).copied()
    }

    pub fn lines(&self) -> impl Iterator<Item = (LineId, &Line<T>)> {
        self.lines.iter().map(|(id, line)| (LineId(id), line))
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// A new line is ready. One that is parked stays so.
    pub fn join(&mut self, key: LineKey, member: Member) -> LineId {
        if let Some(id) = self.find(&key) {
            self[id].members.insert(member);
            return id;
        }
        let members = BTreeSet::from([member]);
        let line = Line {
            key: key.clone(),
            members,
            urgent: false,
            notes: T::default(),
            state: State::Out,
        };
        let id = LineId(self.lines.insert(line));
        self.by_key.insert(key, id);
        self.make_ready(id, Tier::Normal);
        id
    }

    /// Returns the line's notes if that was its last member.
    pub fn leave(&mut self, id: LineId, member: &Member) -> Option<T> {
        self[id].members.remove(member);
        if self[id].members.is_empty() {
            self.take_out(id);
            let line = self.lines.remove(id.0);
            self.by_key.remove(&line.key);
            return Some(line.notes);
        }
        if let State::Ready(rank) = self[id].state {
            self.make_ready(id, rank.tier);
        }
        None
    }

    pub fn rank(&self, id: LineId, tier: Tier) -> Rank {
        let line = &self[id];
        let (priority, arrival) = line.members.first().map_or((Reverse(0), 0), |m| (m.0, m.1));
        Rank { tier, priority, urgent: Reverse(line.urgent), arrival, line: id }
    }

    pub fn make_ready(&mut self, id: LineId, tier: Tier) {
        self.take_out(id);
        let rank = self.rank(id, tier);
        self.ready.insert(rank);
        self[id].state = State::Ready(rank);
    }

    pub fn set_urgent(&mut self, id: LineId, urgent: bool) {
        if std::mem::replace(&mut self[id].urgent, urgent) != urgent
            && let State::Ready(rank) = self[id].state
        {
            self.make_ready(id, rank.tier);
        }
    }

    /// Makes the line ready unless it is already on its way.
    pub fn rouse(&mut self, id: LineId, tier: Tier) {
        if self[id].state == State::Parked {
            self.make_ready(id, tier);
        }
    }

    pub fn park(&mut self, id: LineId, wakes: impl IntoIterator<Item = Wake>) {
        self.take_out(id);
        for wake in wakes.into_iter().chain([Wake::Setting]) {
            self.parked[wake as usize].insert(id);
        }
        self[id].state = State::Parked;
    }

    pub fn hunt(&mut self, id: LineId, tier: Tier) {
        self.take_out(id);
        let rank = self.rank(id, tier);
        self.hunting.insert(rank);
        self[id].state = State::Hunting(rank);
    }

    pub fn ring(&mut self, wake: Wake) {
        self.rung[wake as usize] |= !self.parked[wake as usize].is_empty();
    }

    /// The best line that is ready. Borrowers wait for the hunts, which may need the same room.
    pub fn pop(&mut self) -> Option<(LineId, Tier)> {
        for wake in 0..WAKES {
            if std::mem::take(&mut self.rung[wake]) {
                for id in std::mem::take(&mut self.parked[wake]) {
                    self.make_ready(id, Tier::Normal);
                }
            }
        }
        let hunted = self.hunting.first().is_some_and(|hunt| hunt.tier < Tier::Borrowing);
        let rank = *self.ready.first().filter(|rank| !hunted || rank.tier < Tier::Borrowing)?;
        self.take_out(rank.line);
        Some((rank.line, rank.tier))
    }

    pub fn first_hunt(&self) -> Option<(LineId, Tier)> {
        self.hunting.first().map(|rank| (rank.line, rank.tier))
    }

    pub fn has_work(&self) -> bool {
        !self.ready.is_empty() || !self.hunting.is_empty() || self.rung.contains(&true)
    }

    fn take_out(&mut self, id: LineId) {
        match std::mem::replace(&mut self[id].state, State::Out) {
            State::Out => {}
            State::Ready(rank) => drop(self.ready.remove(&rank)),
            State::Hunting(rank) => drop(self.hunting.remove(&rank)),
            State::Parked => {
                for lines in &mut self.parked {
                    lines.remove(&id);
                }
            }
        }
    }
}

impl<T> Index<LineId> for Queue<T> {
    type Output = Line<T>;

    fn index(&self, id: LineId) -> &Line<T> {
        &self.lines[id.0]
    }
}

impl<T> IndexMut<LineId> for Queue<T> {
    fn index_mut(&mut self, id: LineId) -> &mut Line<T> {
        &mut self.lines[id.0]
    }
}
