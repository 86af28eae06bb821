//! Who is tried next, and which events would have the others tried again.
//!
//! Interchangeable pods share one entry, so when the first of ten thousand replicas does not fit,
//! the rest are not tried. The members of a gang share one too.

mod ready;
mod wait_lists;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};

use self::ready::Ready;
pub(crate) use self::wait_lists::Need;
use self::wait_lists::WaitLists;
use crate::holder::PodId;
use crate::model::{Moment, ObjectKey, WallTime};
use crate::settings::Order;

/// What the pods of an entry have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum EntryKey {
    /// The id of their equivalence class.
    Class(u64),
    /// Nothing. A nominated pod has an entry of its own, so that identical pods are tried separately.
    Pod(PodId),
    Gang(ObjectKey),
}

new_key_type! {
    /// Names one entry. It is never reused.
    pub(crate) struct EntryId;
}

/// Every entry of an earlier tier is tried before any of a later one, whatever their priorities.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    /// It continues something that was already decided, such as a preemption whose victims are gone.
    Resumed,
    Normal,
    /// It is beyond its quota's share, so it gets only what nobody else can use.
    Borrowing,
}

/// A sort of change that could help a waiting pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClusterEvent {
    /// A node, a namespace or a quota changed. This could help every parked entry.
    ConfigurationChanged,
    CapacityFreed,
    AssignedPodAdded,
    /// A claim, a volume or a storage driver changed.
    StorageChanged,
    /// The set of pods that may be evicted changed.
    VictimsChanged,
    /// Some gang's members or settings changed.
    GangChanged,
}

impl ClusterEvent {
    pub const ALL: [Self; 6] = [
        Self::ConfigurationChanged,
        Self::CapacityFreed,
        Self::AssignedPodAdded,
        Self::StorageChanged,
        Self::VictimsChanged,
        Self::GangChanged,
    ];

    fn wakes_wait_lists(self) -> bool {
        matches!(self, Self::ConfigurationChanged | Self::CapacityFreed | Self::VictimsChanged)
    }
}

const EVENTS: usize = ClusterEvent::ALL.len();
/// Making this many entries ready takes a few milliseconds.
const MOST_WOKEN_AT_ONCE: usize = 4096;

/// A pod's position in its entry: the least goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub priority: Reverse<i32>,
    pub arrival: u64,
    pub pod: PodId,
    pub created_at: WallTime,
}

/// An entry's position in the queue: the least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    tier: Tier,
    priority: Reverse<i32>,
    urgent: Reverse<bool>,
    /// What the [`Order`] makes of it.
    turn: i64,
    arrival: u64,
    entry: EntryId,
}

impl Rank {
    fn delayed_by(self, turn: i64) -> Self {
        Self { turn: self.turn.saturating_add(turn), ..self }
    }

    /// Whether its priority and the order put it before `other`, whatever their tiers and urgency.
    pub fn goes_before(self, other: Self) -> bool {
        (self.priority, self.turn, self.arrival) < (other.priority, other.turn, other.arrival)
    }
}

/// Which of the queue's lists an entry is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum List {
    /// It is being tried.
    None,
    /// The rank is without the turn of its cohort.
    Ready(Rank),
    /// It has work that is done a little in each step.
    Background(Rank),
    Parked,
}

pub(crate) struct Entry<T> {
    /// What the scheduler remembers about the entry between attempts.
    pub waiting: T,
    key: EntryKey,
    pods: BTreeSet<Position>,
    /// It goes first among entries of equal priority.
    urgent: bool,
    cohort: usize,
    list: List,
    /// Its place on a wait list. It keeps that while it is tried, so that it can wake the next.
    wait_list: Option<(Need, Rank)>,
    /// When it is tried again even if no event comes.
    retry_at: Option<Moment>,
}

impl<T> Entry<T> {
    pub fn key(&self) -> &EntryKey {
        &self.key
    }

    pub fn pods(&self) -> impl ExactSizeIterator<Item = PodId> + DoubleEndedIterator + Clone {
        self.pods.iter().map(|position| position.pod)
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.list, List::Ready(_))
    }
}

pub(crate) struct Queue<T> {
    entries: SlotMap<EntryId, Entry<T>>,
    by_key: HashMap<EntryKey, EntryId>,
    order: Order,
    ready: Ready,
    /// The entries whose cohort must be worked out. By age there is only one cohort.
    unsorted: BTreeSet<EntryId>,
    background: BTreeSet<Rank>,
    parked: [BTreeSet<EntryId>; EVENTS],
    wait_lists: WaitLists,
    /// Events that have not been acted on yet, so that a burst of them costs as much as one.
    pending: [bool; EVENTS],
    /// Entries that an event has woken, and that are yet to be made ready. Nobody is tried before they are.
    woken: Vec<EntryId>,
    retries: BTreeSet<(Moment, EntryId)>,
    events_seen: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self::new(Order::Age)
    }
}

impl<T> Queue<T> {
    pub fn new(order: Order) -> Self {
        let (entries, by_key, ready, unsorted, background, parked, pending, retries) =
            Default::default();
        Self {
            entries,
            by_key,
            order,
            ready,
            unsorted,
            background,
            parked,
            pending,
            retries,
            wait_lists: WaitLists::default(),
            woken: Vec::new(),
            events_seen: 0,
        }
    }
}

impl<T: Default> Queue<T> {
    pub fn find(&self, key: &EntryKey) -> Option<EntryId> {
        self.by_key.get(key).copied()
    }

    pub fn contains(&self, id: EntryId) -> bool {
        self.entries.contains_key(id)
    }

    pub fn entries(&self) -> impl Iterator<Item = (EntryId, &Entry<T>)> {
        self.entries.iter()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Adds a pod to the entry for `key`. A new entry is ready, and a parked one stays parked.
    pub fn add(&mut self, key: EntryKey, pod: Position) -> EntryId {
        if let Some(id) = self.find(&key) {
            self[id].pods.insert(pod);
            if matches!(key, EntryKey::Gang(_)) {
                self.sort_again(id);
            }
            self.rank_again(id);
            return id;
        }
        let id = self.entries.insert(Entry {
            waiting: T::default(),
            key: key.clone(),
            pods: BTreeSet::from([pod]),
            urgent: false,
            cohort: 0,
            list: List::None,
            wait_list: None,
            retry_at: None,
        });
        self.by_key.insert(key, id);
        self.sort_again(id);
        self.make_ready(id, Tier::Normal);
        id
    }

    /// Removes a pod, and the entry with its last pod.
    pub fn remove(&mut self, id: EntryId, pod: Position) {
        self.wake_next(id);
        self[id].pods.remove(&pod);
        if !self[id].pods.is_empty() {
            return self.rank_again(id);
        }
        self.take_off_list(id);
        if let Some(Entry { key, retry_at, .. }) = self.entries.remove(id) {
            self.by_key.remove(&key);
            self.unsorted.remove(&id);
            retry_at.inspect(|at| _ = self.retries.remove(&(*at, id)));
        }
    }

    pub fn rank(&self, id: EntryId, tier: Tier) -> Rank {
        self.rank_in_cohort(id, tier).delayed_by(self.ready.turn_of(self[id].cohort))
    }

    /// The pods, in the order in which they are tried if each entry is in this tier. A gang's are together.
    pub fn pods_in_order(&self, tier_of: impl Fn(&Entry<T>) -> Tier) -> Vec<(EntryId, PodId)> {
        let mut pods = Vec::new();
        for (id, entry) in &self.entries {
            let (tier, turn) = (tier_of(entry), self.ready.turn_of(entry.cohort));
            let first = entry.pods.first().filter(|_| matches!(entry.key, EntryKey::Gang(_)));
            let rank = |own| self.rank_at(id, *first.unwrap_or(own), tier).delayed_by(turn);
            pods.extend(entry.pods.iter().map(|own| (rank(own), own.pod)));
        }
        pods.sort_by_key(|(rank, _)| *rank);
        pods.into_iter().map(|(rank, pod)| (rank.entry, pod)).collect()
    }

    pub fn make_ready(&mut self, id: EntryId, tier: Tier) {
        self.take_off_list(id);
        let rank = self.rank_in_cohort(id, tier);
        self.ready.insert(self.entries[id].cohort, rank);
        self[id].list = List::Ready(rank);
    }

    /// The entries that are new or have grown since the last call, and so need [`Self::set_cohort`].
    pub fn take_unsorted(&mut self) -> BTreeSet<EntryId> {
        std::mem::take(&mut self.unsorted)
    }

    pub fn set_cohort(&mut self, id: EntryId, cohort: usize) {
        let entry = &mut self.entries[id];
        if let List::Ready(rank) = entry.list {
            self.ready.remove(entry.cohort, rank);
            self.ready.insert(cohort, rank);
        }
        entry.cohort = cohort;
    }

    /// Among equal priorities, a cohort with a lower turn goes first. Under [`Order::Shortest`] a turn
    /// is milliseconds, and is added to the time at which each pod was created.
    pub fn set_turn(&mut self, cohort: usize, turn: i64) {
        self.ready.set_turn(cohort, turn);
    }

    pub fn set_urgent(&mut self, id: EntryId, urgent: bool) {
        self[id].urgent = urgent;
        self.rank_again(id);
    }

    /// Makes the entry ready if it is parked.
    pub fn activate(&mut self, id: EntryId, tier: Tier) {
        if self[id].list == List::Parked {
            self.make_ready(id, tier);
        }
    }

    /// Has the entry activated at `at`, unless it has an earlier time already.
    pub fn activate_at(&mut self, id: EntryId, at: Moment) {
        if self[id].retry_at.is_none_or(|earlier| at < earlier) {
            if let Some(later) = self[id].retry_at.replace(at) {
                self.retries.remove(&(later, id));
            }
            self.retries.insert((at, id));
        }
    }

    pub fn activate_due(&mut self, now: Moment) {
        while let Some(&(at, id)) = self.retries.first().filter(|(at, _)| *at <= now) {
            self.retries.remove(&(at, id));
            self[id].retry_at = None;
            self.activate(id, Tier::Normal);
        }
    }

    pub fn next_due(&self) -> Option<Moment> {
        self.retries.first().map(|(at, _)| *at)
    }

    /// Sets the entry aside until one of `events` happens.
    pub fn park(&mut self, id: EntryId, events: impl IntoIterator<Item = ClusterEvent>) {
        self.wake_next(id);
        self.take_off_list(id);
        self[id].wait_list = None;
        for event in events.into_iter().chain([ClusterEvent::ConfigurationChanged]) {
            self.parked[event as usize].insert(id);
        }
        self[id].list = List::Parked;
    }

    /// Sets the entry aside behind the earlier ones that have the same need.
    pub fn park_on_wait_list(&mut self, id: EntryId, need: Need) {
        if self[id].wait_list.is_some_and(|(former, _)| former != need) {
            self.wake_next(id);
        }
        self.take_off_list(id);
        let rank = self.rank_in_cohort(id, Tier::Normal);
        self.wait_lists.insert(need, rank);
        (self[id].list, self[id].wait_list) = (List::Parked, Some((need, rank)));
    }

    /// The parked entry that follows this one on its wait list.
    pub fn next_on_wait_list(&self, id: EntryId) -> Option<EntryId> {
        self[id].wait_list.and_then(|(need, rank)| self.wait_lists.next_after(need, rank))
    }

    pub fn wake_next(&mut self, id: EntryId) {
        self.next_on_wait_list(id).inspect(|next| self.make_ready(*next, Tier::Normal));
    }

    /// An entry in the background hears no events.
    pub fn move_to_background(&mut self, id: EntryId, tier: Tier) {
        self.take_off_list(id);
        let rank = self.rank(id, tier);
        self.background.insert(rank);
        self[id].list = List::Background(rank);
    }

    pub fn notify(&mut self, event: ClusterEvent) {
        let helps_lists = event.wakes_wait_lists() && !self.wait_lists.is_empty();
        self.pending[event as usize] |= helps_lists || !self.parked[event as usize].is_empty();
        self.events_seen += 1;
    }

    /// While this stays the same, nothing has happened that could change why a pod waits.
    pub fn events_seen(&self) -> u64 {
        self.events_seen
    }

    /// The tier and priority of the entry that would be tried next.
    pub fn peek(&mut self) -> Option<(Tier, i32)> {
        self.first_ready().map(|rank| (rank.tier, rank.priority.0))
    }

    pub fn pop(&mut self) -> Option<(EntryId, Tier)> {
        let rank = self.first_ready()?;
        self.take_off_list(rank.entry);
        Some((rank.entry, rank.tier))
    }

    pub fn first_in_background(&self) -> Option<(EntryId, Tier)> {
        self.background.first().map(|rank| (rank.entry, rank.tier))
    }

    pub fn has_work(&self) -> bool {
        self.ready.first().is_some()
            || !self.background.is_empty()
            || self.pending.contains(&true)
            || !self.woken.is_empty()
    }

    /// Borrowers wait for the entries in the background, which may need the same capacity.
    fn first_ready(&mut self) -> Option<Rank> {
        if !self.wake_some() {
            return None;
        }
        let borrowers_wait =
            self.background.first().is_some_and(|rank| rank.tier < Tier::Borrowing);
        self.ready.first().filter(|rank| !borrowers_wait || rank.tier < Tier::Borrowing)
    }

    /// Acts on the events so far, and returns whether everyone whom they wake is ready now.
    fn wake_some(&mut self) -> bool {
        // Later events wait their turn, or a stream of them would keep the list from ever emptying.
        let takes_events = self.woken.is_empty();
        for event in ClusterEvent::ALL.into_iter().filter(|_| takes_events) {
            if std::mem::take(&mut self.pending[event as usize]) {
                self.woken.extend(std::mem::take(&mut self.parked[event as usize]));
                self.woken.extend(self.wait_lists.woken_by(event));
            }
        }
        for id in self.woken.split_off(self.woken.len().saturating_sub(MOST_WOKEN_AT_ONCE)) {
            if self.contains(id) {
                self.activate(id, Tier::Normal);
            }
        }
        self.woken.is_empty()
    }

    fn rank_in_cohort(&self, id: EntryId, tier: Tier) -> Rank {
        self.rank_at(id, self[id].pods.first().copied().unwrap_or_default(), tier)
    }

    fn rank_at(&self, id: EntryId, position: Position, tier: Tier) -> Rank {
        let Position { priority, arrival, created_at, .. } = position;
        let turn = if self.order == Order::Shortest { created_at } else { 0 };
        Rank { tier, priority, urgent: Reverse(self[id].urgent), turn, arrival, entry: id }
    }

    fn sort_again(&mut self, id: EntryId) {
        if self.order != Order::Age {
            self.unsorted.insert(id);
        }
    }

    fn rank_again(&mut self, id: EntryId) {
        if let List::Ready(rank) = self[id].list
            && rank != self.rank_in_cohort(id, rank.tier)
        {
            self.make_ready(id, rank.tier);
        } else if let (List::Parked, Some((need, _))) = (self[id].list, self[id].wait_list) {
            self.park_on_wait_list(id, need);
        }
    }

    fn take_off_list(&mut self, id: EntryId) {
        match std::mem::replace(&mut self[id].list, List::None) {
            List::None => {}
            List::Ready(rank) => self.ready.remove(self.entries[id].cohort, rank),
            List::Background(rank) => drop(self.background.remove(&rank)),
            List::Parked => {
                self.entries[id]
                    .wait_list
                    .inspect(|(need, rank)| self.wait_lists.remove(*need, *rank));
                for entries in &mut self.parked {
                    entries.remove(&id);
                }
            }
        }
    }
}

impl<T> Index<EntryId> for Queue<T> {
    type Output = Entry<T>;

    fn index(&self, id: EntryId) -> &Entry<T> {
        &self.entries[id]
    }
}

impl<T> IndexMut<EntryId> for Queue<T> {
    fn index_mut(&mut self, id: EntryId) -> &mut Entry<T> {
        &mut self.entries[id]
    }
}
