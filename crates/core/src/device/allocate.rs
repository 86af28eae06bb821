//! Chooses which cards of one node serve one pod.
//!
//! Containers are served in starting order, each from the cards that its policy prefers. If that
//! leaves too little for a later container, the earlier ones try their next best cards.

use smallvec::SmallVec;

use super::{
    Ask, Candidate, Card, CardUse, Demand, Inventory, Kind, Memory, Role, Rule, RuleContext, Slice,
};

/// How often one pod may revise an earlier container's cards on one node.
const REVISIONS: u32 = 64;

/// A slice chosen for a container, on a card known by its position in the inventory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Take {
    /// The container's position.
    pub container: usize,
    /// When the container runs.
    pub role: Role,
    /// The card's position.
    pub card: usize,
    /// How much of it.
    pub slice: Slice,
}

/// All that a pod takes of one kind, in starting order.
pub type Takes = SmallVec<[Take; 2]>;

/// The checks that a card can fail, in the order in which they are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CardCheck {
    /// It is unhealthy.
    Health,
    /// It is cordoned.
    Cordon,
    /// The pod does not accept its model.
    Model,
    /// The pod does not accept the way in which it is shared.
    Mode,
    /// The pod does not accept its id.
    Id,
    /// It has all the tenants that it allows.
    Slots,
    /// Too little memory is free.
    Memory,
    /// Too few cores are free.
    Cores,
    /// The pod wants a card to itself.
    Exclusive,
    /// Its cores are all given out, so even a pod that asks for none would starve.
    Saturated,
    /// Its tenants are of a class or size that the pod cannot join.
    Tenants,
    /// None of its partitions that is free holds the request.
    Partition,
    /// It fits, but too few others on its NUMA node do.
    Numa,
    /// It fits, but is in no group of cards that the device can use together.
    Layout,
    /// It fits, but would take the pod over its quota.
    Quota,
}

impl CardCheck {
    /// Every check, in order.
    pub const ALL: [Self; 15] = [
        Self::Health,
        Self::Cordon,
        Self::Model,
        Self::Mode,
        Self::Id,
        Self::Slots,
        Self::Memory,
        Self::Cores,
        Self::Exclusive,
        Self::Saturated,
        Self::Tenants,
        Self::Partition,
        Self::Numa,
        Self::Layout,
        Self::Quota,
    ];
}

/// Why a node's cards could not serve a container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CardRejections {
    /// What the container asked for.
    pub ask: Ask,
    /// How many cards it could have had.
    pub found: u32,
    /// The most memory free on a card that had too little.
    pub free_memory: u32,
    /// The most cores free on a card that had too few.
    pub free_cores: u32,
    failed: [u16; CardCheck::ALL.len()],
}

impl CardRejections {
    /// How many cards got as far as `check` and failed it.
    pub fn failed(&self, check: CardCheck) -> u16 {
        self.failed[check as usize]
    }

    /// The check failed by the card that came closest. `None` if there are simply too few cards.
    pub fn nearest(&self) -> Option<CardCheck> {
        CardCheck::ALL.into_iter().rfind(|check| self.failed(*check) > 0)
    }

    fn note(&mut self, check: CardCheck, cards: usize) {
        let failed = &mut self.failed[check as usize];
        *failed = failed.saturating_add(cards.try_into().unwrap_or(u16::MAX));
    }
}

/// Serves every container of `demand` from `inventory`, of which `used` is taken.
///
/// `affordable` is asked about each card in turn, with all that the pod would then have, and may
/// veto it.
pub fn allocate(
    kind: &Kind,
    demand: &Demand,
    inventory: &Inventory,
    used: &[CardUse],
    affordable: &mut dyn FnMut(&[Take]) -> bool,
) -> Result<Takes, CardRejections> {
    allocate_among(kind, demand, (inventory, None), used, affordable)
}

/// Says which cards may be chosen. `None` for all.
pub(crate) type OpenCards<'a> = Option<&'a dyn Fn(&Card) -> bool>;

/// [`allocate`] from only some of the inventory's cards.
pub(crate) fn allocate_among(
    kind: &Kind,
    demand: &Demand,
    (inventory, open): (&Inventory, OpenCards<'_>),
    used: &[CardUse],
    affordable: &mut dyn FnMut(&[Take]) -> bool,
) -> Result<Takes, CardRejections> {
    let mut allocator = Allocator { open, ..Allocator::new(kind, demand, inventory, affordable) };
    allocator.serve(&demand.asks, used)?;
    Ok(allocator.taken)
}

/// Whether [`allocate`] would succeed with no veto. For most pods that takes no sorting.
pub(crate) fn can_serve(
    kind: &Kind,
    demand: &Demand,
    inventory: &Inventory,
    used: &[CardUse],
) -> bool {
    let affordable = &mut |_: &[Take]| true;
    let mut allocator = Allocator::new(kind, demand, inventory, affordable);
    let any_cards_do = !demand.policy.same_numa
        && !allocator.rules.iter().any(|rule| rule.narrows_choice(demand, inventory));
    match &demand.asks[..] {
        [ask] if any_cards_do => {
            let passing = (0..used.len()).filter(|card| allocator.check(ask, *card, used).is_ok());
            passing.take(ask.count as usize).count() == ask.count as usize
        }
        asks => allocator.serve(asks, used).is_ok(),
    }
}

/// About how many pods with this demand the cards could serve, by dividing what is free. A vendor's
/// rules, and containers that differ, can make it fewer.
pub(crate) fn most_served(
    kind: &Kind,
    demand: &Demand,
    inventory: &Inventory,
    used: &[CardUse],
) -> u64 {
    let Some(ask) = demand.asks.last() else { return u64::MAX };
    let affordable = &mut |_: &[Take]| true;
    let allocator = Allocator::new(kind, demand, inventory, affordable);
    let passing = (0..used.len()).filter(|card| allocator.check(ask, *card, used).is_ok());
    let slices = passing.map(|at| {
        let (card, used) = (&inventory.cards[at], used[at]);
        let amounts = [
            (card.slots, used.slots, ask.slots.max(1)),
            (card.memory, used.memory, ask.memory.on(card.memory)),
            (card.cores, used.cores, ask.cores),
        ];
        let times = |(all, used, each): (u32, u64, u32)| {
            u64::from(all).saturating_sub(used).checked_div(each.into())
        };
        amounts.into_iter().filter_map(times).min().unwrap_or(0).max(1)
    });
    let alike = demand.asks.iter().filter(|other| {
        (other.role, other.memory, other.cores) == (Role::Lasting, ask.memory, ask.cores)
    });
    let each: u64 = alike.map(|ask| u64::from(ask.count)).sum();
    slices.sum::<u64>() / each.max(1)
}

type Usage = SmallVec<[CardUse; 8]>;

/// One container's possible cards, and how far down the list it has gone.
struct Choices {
    candidates: Vec<Candidate>,
    skipped: usize,
    /// What was in use, and how many slices the pod had, when this container's turn came.
    used: Usage,
    taken_before: usize,
    rejections: CardRejections,
}

struct Allocator<'a> {
    kind: &'a Kind,
    demand: &'a Demand,
    inventory: &'a Inventory,
    open: OpenCards<'a>,
    rules: SmallVec<[&'a dyn Rule; 2]>,
    affordable: &'a mut dyn FnMut(&[Take]) -> bool,
    taken: Takes,
    revisions: u32,
}

impl<'a> Allocator<'a> {
    fn new(
        kind: &'a Kind,
        demand: &'a Demand,
        inventory: &'a Inventory,
        affordable: &'a mut dyn FnMut(&[Take]) -> bool,
    ) -> Self {
        let rules = kind.rules_for(demand, inventory).collect();
        Self {
            kind,
            demand,
            inventory,
            open: None,
            rules,
            affordable,
            taken: Takes::new(),
            revisions: 0,
        }
    }

    /// Serves the containers in order. When one finds no cards, the latest one before it that has a
    /// next best choice takes that. The first container that found none is the one that is reported.
    fn serve(&mut self, asks: &[Ask], used: &[CardUse]) -> Result<(), CardRejections> {
        let mut served: SmallVec<[Choices; 1]> = SmallVec::new();
        let (mut next, mut first_failure) = (Some(Usage::from_slice(used)), None);
        loop {
            if let Some(used) = next.take() {
                let Some(ask) = asks.get(served.len()) else { return Ok(()) };
                let mut rejections = CardRejections { ask: *ask, ..CardRejections::default() };
                let candidates = self.candidates(ask, &used, &mut rejections);
                let taken_before = self.taken.len();
                served.push(Choices { candidates, skipped: 0, used, taken_before, rejections });
            }
            let Some(last) = served.last_mut() else { break };
            next = self.take_next_choice(last);
            if next.is_none() {
                first_failure.get_or_insert(last.rejections);
                served.pop();
                self.revisions += 1;
                if self.revisions > REVISIONS {
                    break;
                }
            }
        }
        Err(first_failure.unwrap_or_default())
    }

    /// Gives a container its best cards that it has not tried, and returns what the next one finds.
    fn take_next_choice(&mut self, choices: &mut Choices) -> Option<Usage> {
        let Choices { candidates, skipped, used, taken_before, rejections } = choices;
        self.taken.truncate(*taken_before);
        let (ask, rest) = (rejections.ask, candidates.get(*skipped..).filter(|it| !it.is_empty())?);
        *skipped += 1;
        let after = self.take(&ask, rest, used, rejections);
        let after = after.or_else(|| self.take_cheapest(&ask, rest, used, *rejections))?;
        Some(if ask.role == Role::Init { used.clone() } else { after })
    }

    /// The cards that pass every check, best first. None at all if they cannot be enough.
    fn candidates(
        &self,
        ask: &Ask,
        used: &[CardUse],
        rejections: &mut CardRejections,
    ) -> Vec<Candidate> {
        let cards = &self.inventory.cards;
        let mut candidates = Vec::with_capacity(cards.len());
        let is_open = |(_, card): &(usize, &Card)| self.open.is_none_or(|is_open| is_open(card));
        for (position, card) in cards.iter().enumerate().filter(is_open) {
            let free = |capacity: u32, used: u64| u64::from(capacity).saturating_sub(used) as u32;
            match self.check(ask, position, used) {
                Ok(slice) => candidates.push(Candidate { card: position, slice }),
                Err(check) => {
                    rejections.note(check, 1);
                    if check == CardCheck::Memory {
                        let free = free(card.memory, used[position].memory);
                        rejections.free_memory = rejections.free_memory.max(free);
                    } else if check == CardCheck::Cores {
                        let free = free(card.cores, used[position].cores);
                        rejections.free_cores = rejections.free_cores.max(free);
                    }
                }
            }
        }
        if candidates.len() < ask.count as usize && !candidates.iter().any(|c| self.repeats(c)) {
            rejections.found = candidates.len() as u32;
            if cards.len() < ask.count as usize && cards.iter().all(|card| !self.may_repeat(card)) {
                // What its cards are doing does not matter on a node that has too few.
                *rejections =
                    CardRejections { ask: *ask, found: cards.len() as u32, ..Default::default() };
            }
            return Vec::new();
        }
        self.demand.policy.sort(&mut candidates, cards, used);
        candidates
    }

    fn check(&self, ask: &Ask, position: usize, all_used: &[CardUse]) -> Result<Slice, CardCheck> {
        let require = |holds: bool, check: CardCheck| if holds { Ok(()) } else { Err(check) };
        let (card, used) = (&self.inventory.cards[position], all_used[position]);
        let Demand { filter, policy, .. } = self.demand;
        require(card.healthy, CardCheck::Health)?;
        require(!card.cordoned, CardCheck::Cordon)?;
        require(filter.accepts_model(&card.model, &self.kind.known_models), CardCheck::Model)?;
        require(filter.accepts_mode(card), CardCheck::Mode)?;
        require(filter.accepts_id(card), CardCheck::Id)?;
        require(used.slots < card.slots.into(), CardCheck::Slots)?;
        require(!policy.idle_only || used.slots == 0, CardCheck::Exclusive)?;

        let mut slice = self.kind.slice(ask, card);
        for rule in &self.rules {
            rule.size(self.demand, ask, card, &mut slice)?;
            rule.offer(self.context(ask, all_used), position, &mut slice)?;
        }
        let (after, checks) = (used.plus(slice.into()), self.kind.checks);
        require(after.slots <= card.slots.into(), CardCheck::Slots)?;
        if checks.memory {
            // A card that reports no memory has no share of it to give.
            let has_any = card.memory > 0 || ask.memory == Memory::Mib(0);
            require(has_any && after.memory <= card.memory.into(), CardCheck::Memory)?;
        }
        if !card.partitions.is_empty() {
            return Ok(slice);
        }
        require(!checks.cores || after.cores <= card.cores.into(), CardCheck::Cores)?;
        if checks.exclusive {
            let whole = self.kind.whole_cores;
            let wants_all = card.cores == whole && slice.cores == whole;
            require(!wants_all || used.slots == 0, CardCheck::Exclusive)?;
            let saturated = card.cores > 0 && used.cores >= card.cores.into();
            require(!saturated || slice.cores > 0, CardCheck::Saturated)?;
        }
        Ok(slice)
    }

    /// Takes the container's cards from the front of `candidates`, and returns the new usage.
    fn take(
        &mut self,
        ask: &Ask,
        candidates: &[Candidate],
        used: &[CardUse],
        rejections: &mut CardRejections,
    ) -> Option<Usage> {
        let (cards, same_numa) = (&self.inventory.cards, self.demand.policy.same_numa);
        let together =
            |a: &Candidate, b: &Candidate| !same_numa || cards[a.card].numa == cards[b.card].numa;
        for group in candidates.chunk_by(together) {
            rejections.note(CardCheck::Numa, rejections.found as usize);
            let mut chosen = group.to_vec();
            for rule in &self.rules {
                rule.choose(self.context(ask, used), &mut chosen);
            }
            rejections.note(CardCheck::Layout, group.len().saturating_sub(chosen.len()));
            if let Some(after) = self.take_in_order(ask, &chosen, used, rejections) {
                return Some(after);
            }
        }
        None
    }

    /// For a container whose quota could not pay for all of its preferred cards: a percentage of a
    /// small card costs less than the same percentage of a large one.
    fn take_cheapest(
        &mut self,
        ask: &Ask,
        candidates: &[Candidate],
        used: &[CardUse],
        mut rejections: CardRejections,
    ) -> Option<Usage> {
        if ask.count < 2 || rejections.failed(CardCheck::Quota) == 0 {
            return None;
        }
        let (cards, same_numa) = (&self.inventory.cards, self.demand.policy.same_numa);
        let mut cheapest = candidates.to_vec();
        cheapest.sort_by_key(|own| (same_numa.then_some(cards[own.card].numa), own.slice.memory));
        self.take(ask, &cheapest, used, &mut rejections)
    }

    fn take_in_order(
        &mut self,
        ask: &Ask,
        chosen: &[Candidate],
        used: &[CardUse],
        rejections: &mut CardRejections,
    ) -> Option<Usage> {
        let before = self.taken.len();
        let mut used = Usage::from_slice(used);
        for candidate in chosen {
            let card = candidate.card;
            let mut offered = Some(candidate.slice);
            while let Some(slice) = offered {
                self.taken.push(Take { container: ask.container, role: ask.role, card, slice });
                if !(self.affordable)(&self.taken) {
                    self.taken.pop();
                    rejections.note(CardCheck::Quota, 1);
                    break;
                }
                used[card] = used[card].plus(slice.into());
                if self.taken.len() - before == ask.count as usize {
                    return Some(used);
                }
                offered =
                    self.repeats(candidate).then(|| self.check(ask, card, &used).ok()).flatten();
            }
        }
        rejections.found = (self.taken.len() - before) as u32;
        self.taken.truncate(before);
        None
    }

    fn repeats(&self, candidate: &Candidate) -> bool {
        self.may_repeat(&self.inventory.cards[candidate.card])
    }

    fn may_repeat(&self, card: &Card) -> bool {
        self.rules.iter().any(|rule| rule.repeats(card))
    }

    fn context<'s>(&'s self, ask: &'s Ask, used: &'s [CardUse]) -> RuleContext<'s> {
        RuleContext {
            demand: self.demand,
            ask,
            inventory: self.inventory,
            used,
            taken: &self.taken,
        }
    }
}
