//! Divides some members among a tree of domains so that they span as few as possible.
//!
//! The count at the widest level matters most, then that at the next, and last of all how many
//! places must be freed by evictions. Among equal choices the domain with the fewest places wins,
//! which leaves large domains for large gangs.
//!
//! Filling the largest domains first is not always best: of two blocks that hold the gang, the larger
//! may have the smaller racks. So each domain gets a list of *offers*, the least cost at which it can
//! take each number of members, and a parent's offers are combined from those of its children.

use std::cmp::Reverse;
use std::rc::Rc;

use foldhash::HashMap;

use crate::holder::NodeId;

/// The counts must fit in a [`Cost`].
pub(super) const MOST_LEVELS: usize = 7;
pub(super) const MOST_MEMBERS: usize = i16::MAX as usize;

/// Counts of 16 bits each: the domains of every level from the widest on, and then the evictions.
type Cost = u128;

/// The numbers of a node's domains, widest first.
pub(super) type Path = [u32; MOST_LEVELS];

pub(super) struct Node {
    pub id: NodeId,
    pub path: Path,
    /// How many members fit now.
    pub free: u32,
    /// How many fit after evictions.
    pub places: u32,
    /// Members run on it, so its domains add nothing to the counts.
    pub is_in_use: bool,
}

pub(super) struct Rules {
    pub levels: usize,
    /// All members must be in one domain of the widest level.
    pub widest_is_required: bool,
    /// A level, by its position in a path, each domain of which takes a multiple of this many.
    pub multiple: Option<(usize, u32)>,
}

/// The nodes of one narrowest domain, in order of id, and how many members go there.
pub(super) type Share = (Rc<[NodeId]>, u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Offer {
    members: u32,
    cost: Cost,
}

/// More members always cost more.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Offers(Vec<Offer>);

/// The recursion below goes one step for each level, and so is at most [`MOST_LEVELS`] deep.
pub(super) struct Domain {
    children: Vec<Domain>,
    /// Only a narrowest domain has any.
    nodes: Vec<NodeId>,
    free: u32,
    places: u32,
    multiple: u32,
    /// What using it at all costs.
    own_cost: Cost,
    offers: Offers,
}

impl Domain {
    /// The domain that has all `nodes`.
    pub fn root(mut nodes: Vec<Node>, rules: &Rules) -> Self {
        nodes.sort_unstable_by_key(|node| (node.path, node.id));
        Self::new(&nodes, 0, rules)
    }

    fn new(nodes: &[Node], depth: usize, rules: &Rules) -> Self {
        let parts = nodes.chunk_by(|a, b| a.path.get(depth) == b.path.get(depth));
        let children: Vec<Self> = match depth < rules.levels {
            true => parts.map(|nodes| Self::new(nodes, depth + 1, rules)).collect(),
            false => Vec::new(),
        };
        let own = if children.is_empty() { nodes } else { &[] };
        let places = own.iter().map(|node| node.places).chain(children.iter().map(|it| it.places));
        let places = match depth == 0 && rules.widest_is_required {
            true => places.max().unwrap_or(0),
            false => places.fold(0, u32::saturating_add),
        };
        let multiple = rules.multiple.filter(|(level, _)| level + 1 == depth).map_or(1, |it| it.1);
        let is_counted = depth > 0 && !nodes.iter().any(|node| node.is_in_use);
        Self {
            children,
            nodes: own.iter().map(|node| node.id).collect(),
            free: own.iter().map(|node| node.free).fold(0, u32::saturating_add),
            places: places - places % multiple,
            multiple,
            own_cost: if is_counted { 1 << (16 * (MOST_LEVELS + 1 - depth)) } else { 0 },
            offers: Offers::none(),
        }
    }

    /// The most members that it can take.
    pub fn places(&self) -> u32 {
        self.places
    }

    /// Neighbours in the list are neighbours in the network. `members` must be a multiple of what
    /// the rules ask for, and at most [`Self::places`].
    pub fn divide(mut self, members: u32, rules: &Rules) -> Vec<Share> {
        self.children.iter_mut().for_each(|child| child.work_out_offers(members));
        let mut shares = Vec::new();
        let is_in_use = self.children.iter().any(|child| child.own_cost == 0);
        match best_of(self.children.iter(), members) {
            Some(child) if rules.widest_is_required || !is_in_use => {
                child.take(members, &mut shares)
            }
            _ => self.spread(members, &mut shares),
        }
        shares
    }

    fn work_out_offers(&mut self, most: u32) {
        self.children.iter_mut().for_each(|child| child.work_out_offers(most));
        let all = self.places.min(most);
        let inner = if self.children.is_empty() {
            let free = self.free.min(all);
            let offer = |members: u32| Offer { members, cost: (members - free).into() };
            (free..=all).map(offer).collect()
        } else {
            let children = self.useful_children(most).into_iter();
            children.fold(Offers::none(), |so_far, child| so_far.with(&child.offers, most)).0
        };
        let rounded = inner.into_iter().map(|Offer { members, cost }| Offer {
            members: members - members % self.multiple,
            cost: cost + self.own_cost,
        });
        self.offers = Offers::none();
        self.offers.0.extend(rounded.filter(|offer| offer.members > 0));
        self.offers.0.dedup_by_key(|offer| offer.members);
    }

    /// Of children that are alike, no more can be of use than `members` would fill.
    fn useful_children(&self, members: u32) -> Vec<&Self> {
        let mut filled: HashMap<&Offers, u32> = HashMap::default();
        let mut children = Vec::from_iter(self.children.iter().filter(|it| it.offers.most() > 0));
        children.retain(|&child| {
            let before = filled.entry(&child.offers).or_default();
            std::mem::replace(before, before.saturating_add(child.offers.0[1].members)) < members
        });
        children
    }

    /// The children of which any one takes the members as cheaply as several would.
    fn sufficient_children(&self, members: u32) -> impl Iterator<Item = &Self> {
        let cost = self.offers.cost_of(members).map(|cost| cost - self.own_cost);
        let children = self.children.iter();
        children.filter(move |child| cost.is_some() && child.offers.cost_of(members) == cost)
    }

    /// The places of the narrowest domain in it that would have all the members.
    fn tightest(&self, members: u32) -> u32 {
        let children = self.sufficient_children(members);
        children.map(|child| child.tightest(members)).min().unwrap_or(self.places)
    }

    fn take(&self, members: u32, shares: &mut Vec<Share>) {
        match best_of(self.sufficient_children(members), members) {
            Some(child) => child.take(members, shares),
            None if self.children.is_empty() => shares.push((self.nodes[..].into(), members)),
            None => self.spread(members, shares),
        }
    }

    /// Gives the members to the cheapest set of children, the largest part first.
    fn spread(&self, members: u32, shares: &mut Vec<Share>) {
        let children = self.useful_children(members);
        let mut so_far = vec![Offers::none()];
        for child in &children {
            so_far.push(so_far[so_far.len() - 1].with(&child.offers, members));
        }
        let (mut left, mut chosen) = (members, Vec::new());
        for (child, before) in children.into_iter().zip(&so_far).rev() {
            let total =
                |own: &&Offer| Some(before.cost_of(left.saturating_sub(own.members))? + own.cost);
            let possible = child.offers.0.iter().filter(|own| total(own).is_some());
            if let Some(own) = possible.min_by_key(total).filter(|own| own.members > 0 && left > 0)
            {
                chosen.push((child, own.members));
                left = left.saturating_sub(own.members);
            }
        }
        chosen.reverse();
        chosen.sort_by_key(|(_, part)| Reverse(*part));
        let Some((last, _)) = chosen.pop() else { return };
        let mut left = members;
        for (child, part) in &chosen {
            let part = left.min(*part);
            if part > 0 {
                child.take(part, shares);
            }
            left -= part;
        }
        // A smaller domain may do for the rest.
        let is_used = |child: &Self| chosen.iter().any(|(used, _)| std::ptr::eq(*used, child));
        let unused = self.children.iter().filter(|child| child.places >= left && !is_used(child));
        if left > 0 {
            best_of(unused, left).unwrap_or(last).take(left, shares);
        }
    }
}

/// The one that takes all the members most cheaply, and then most tightly.
fn best_of<'a>(domains: impl Iterator<Item = &'a Domain>, members: u32) -> Option<&'a Domain> {
    let costs = domains.filter_map(|domain| Some((domain.offers.cost_of(members)?, domain)));
    let best = costs.min_by_key(|(cost, domain)| (*cost, domain.tightest(members), domain.places));
    best.map(|(_, domain)| domain)
}

impl Offers {
    /// Nobody, at no cost.
    fn none() -> Self {
        Self(vec![Offer { members: 0, cost: 0 }])
    }

    fn cost_of(&self, members: u32) -> Option<Cost> {
        Some(self.0.get(self.0.partition_point(|offer| offer.members < members))?.cost)
    }

    fn most(&self) -> u32 {
        self.0.last().map_or(0, |offer| offer.members)
    }

    /// What the two can take together, up to `most` members.
    fn with(&self, other: &Self, most: u32) -> Self {
        let most = most.min(self.most() + other.most());
        let mut costs = vec![Cost::MAX; most as usize + 1];
        for own in &self.0 {
            for theirs in &other.0 {
                let members = own.members + theirs.members;
                let known = &mut costs[members.min(most) as usize];
                *known = (own.cost + theirs.cost).min(*known);
                if members >= most {
                    break;
                }
            }
        }
        let mut cheapest = Cost::MAX;
        let descending =
            (0..=most).rev().map(|members| Offer { members, cost: costs[members as usize] });
        let mut offers: Vec<Offer> = descending
            .filter(|offer| {
                let is_cheaper = offer.cost < cheapest || offer.members == 0;
                cheapest = cheapest.min(offer.cost);
                is_cheaper
            })
            .collect();
        offers.reverse();
        Self(offers)
    }
}
