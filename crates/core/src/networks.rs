//! The known networks, and the one meaning of a level whichever way it was described.
//!
//! A *level* divides the nodes into *domains*, such as racks. A domain of a network is identified by
//! its path, so two racks called `r1` in different blocks are two domains.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{Name, Network, NetworkRef, Node, Switch, TopologyConstraint};
use crate::reason::{NetworkProblem, SwitchProblem};

/// How many tiers of switches count as preferred levels.
const MOST_TIERS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Level {
    pub name: Name,
    source: Source,
}

/// What tells a node's domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Source {
    /// The label that has the level's name.
    Label,
    /// The labels of this level, and then those of each wider one.
    Path(Arc<[Vec<Name>]>),
    /// The highest switch above the node whose tier is at most this.
    Tier(u32),
}

impl Level {
    pub fn of_label(label: &Name) -> Self {
        Self { name: label.clone(), source: Source::Label }
    }

    fn of_tier(tier: u32) -> Self {
        Self { name: format!("tier {tier}").into(), source: Source::Tier(tier) }
    }
}

/// The levels that a [`TopologyConstraint`] comes to.
#[derive(Clone, Debug, Default)]
pub(crate) struct Levels {
    /// All members share one domain of it.
    pub required: Option<Level>,
    /// They should span few domains of each. Narrowest first.
    pub preferred: Vec<Level>,
}

impl Levels {
    pub fn is_empty(&self) -> bool {
        self.required.is_none() && self.preferred.is_empty()
    }

    fn of_labels(constraint: &TopologyConstraint) -> Self {
        Self {
            required: constraint.required.first().map(Level::of_label),
            preferred: constraint.preferred.iter().map(Level::of_label).collect(),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Networks {
    by_id: BTreeMap<Name, Network>,
    switches: BTreeMap<Name, Switch>,
    /// For each switch's name, the switches that list it.
    parents: HashMap<Name, BTreeSet<Name>>,
    /// For each node's name, the switches that match it.
    of_node: HashMap<Name, BTreeSet<Name>>,
    /// How many switches each tier has.
    tiers: BTreeMap<u32, usize>,
    /// Rises whenever a switch changes.
    pub generation: u64,
}

impl Networks {
    /// Returns whether anything changed.
    pub fn set_network(&mut self, id: Name, network: Option<Network>) -> bool {
        let changed = self.by_id.get(&id) != network.as_ref();
        match network {
            Some(network) => self.by_id.insert(id, network),
            None => self.by_id.remove(&id),
        };
        changed
    }

    /// Returns whether anything changed.
    pub fn set_switch<'a>(
        &mut self,
        name: Name,
        switch: Option<Switch>,
        nodes: impl Iterator<Item = &'a Node>,
    ) -> bool {
        if self.switches.get(&name) == switch.as_ref() {
            return false;
        }
        self.generation += 1;
        if let Some(old) = self.switches.remove(&name) {
            for lists in [&mut self.parents, &mut self.of_node] {
                lists.retain(|_, switches| !(switches.remove(&name) && switches.is_empty()));
            }
            self.tiers.entry(old.tier).and_modify(|count| *count -= 1);
            self.tiers.retain(|_, count| *count > 0);
        }
        let Some(switch) = switch else { return true };
        for child in &switch.switches {
            self.parents.entry(child.clone()).or_default().insert(name.clone());
        }
        for node in nodes.filter(|node| switch.nodes.iter().any(|own| own.matches(node))) {
            self.of_node.entry(node.name.clone()).or_default().insert(name.clone());
        }
        *self.tiers.entry(switch.tier).or_default() += 1;
        self.switches.insert(name, switch);
        true
    }

    /// For a node that has come, gone or changed its labels.
    pub fn set_node(&mut self, node: &Node, exists: bool) {
        let matches = |switch: &Switch| exists && switch.nodes.iter().any(|own| own.matches(node));
        let switches = self.switches.iter().filter(|(_, switch)| matches(switch));
        let names: BTreeSet<Name> = switches.map(|(name, _)| name.clone()).collect();
        match names.is_empty() {
            true => self.of_node.remove(&node.name),
            false => self.of_node.insert(node.name.clone(), names),
        };
    }

    /// The name of the node's domain. `None` if it is in none.
    pub fn domain_of(&self, node: &Node, level: &Level) -> Option<Name> {
        match &level.source {
            Source::Label => node.labels.get(&level.name).cloned(),
            Source::Path(levels) => {
                let value = |labels: &Vec<Name>| labels.iter().find_map(|key| node.labels.get(key));
                value(levels.first()?)?;
                let path = levels.iter().rev().map(|labels| value(labels).map_or("", |it| &**it));
                Some(path.collect::<Vec<_>>().join("/").into())
            }
            Source::Tier(highest) => {
                let first = self.lowest_above(self.of_node.get(&node.name), None);
                let above = std::iter::successors(first, |(tier, name)| {
                    self.lowest_above(self.parents.get(*name), Some(*tier))
                });
                Some(above.take_while(|(tier, _)| tier <= highest).last()?.1.clone())
            }
        }
    }

    /// Each step goes to a higher tier, so switches that list each other lead to no circle.
    fn lowest_above<'a>(
        &self,
        switches: Option<&'a BTreeSet<Name>>,
        below: Option<u32>,
    ) -> Option<(u32, &'a Name)> {
        let known = switches?.iter().filter_map(|name| Some((self.switches.get(name)?.tier, name)));
        known.filter(|(tier, _)| Some(*tier) > below).min()
    }

    /// A member of the switch that does not count as one.
    pub fn switch_problem(&self, name: &Name) -> Option<SwitchProblem> {
        let switch = self.switches.get(name)?;
        switch.switches.iter().find_map(|child| {
            let tier = self.switches.get(child)?.tier;
            if tier >= switch.tier {
                return Some(SwitchProblem::NotBelow(child.clone()));
            }
            let (_, parent) = self.lowest_above(self.parents.get(child), Some(tier))?;
            (parent != name).then(|| SwitchProblem::HasParent(child.clone(), parent.clone()))
        })
    }

    /// For a whole gang, every level of a network is worth preferring.
    pub fn levels_of_gang(&self, wish: &TopologyConstraint) -> Result<Levels, NetworkProblem> {
        self.levels(wish, true)
    }

    /// A part of a gang leaves the levels that are wider than those it names to the gang.
    pub fn levels_of_part(&self, wish: &TopologyConstraint) -> Result<Levels, NetworkProblem> {
        self.levels(wish, false)
    }

    /// A mere preference that cannot be looked up is no reason to wait.
    fn levels(&self, wish: &TopologyConstraint, all: bool) -> Result<Levels, NetworkProblem> {
        let found = match &wish.network {
            NetworkRef::NodeLabels => Ok(Levels::of_labels(wish)),
            NetworkRef::Switches => self.tiers_for(wish, all),
            NetworkRef::Id(id) => match self.by_id.get(id) {
                Some(network) => levels_in((id, network), wish, all),
                None => Err(NetworkProblem::Missing(id.clone())),
            },
            NetworkRef::AnyOf(prefix) => {
                let names = || wish.required.iter().chain(&wish.preferred);
                let has_all =
                    |network: &Network| names().all(|name| position(network, name).is_some());
                let mut networks = self.by_id.iter();
                match networks.find(|(id, network)| id.starts_with(&**prefix) && has_all(network)) {
                    Some(network) => levels_in(network, wish, all),
                    None => Ok(Levels::of_labels(wish)),
                }
            }
        };
        if wish.required.is_empty() { found.or(Ok(Levels::default())) } else { found }
    }

    fn tiers_for(&self, wish: &TopologyConstraint, all: bool) -> Result<Levels, NetworkProblem> {
        if self.switches.is_empty() {
            return Err(NetworkProblem::NoSwitches);
        }
        let tier = |name: &Name| {
            let named = || self.switches.values().find(|own| own.tier_name.as_ref() == Some(name));
            name.parse().ok().or_else(|| Some(named()?.tier))
        };
        let required = wish.required.first();
        let required = required
            .map(|name| tier(name).ok_or_else(|| NetworkProblem::NoSuchTier(name.clone())))
            .transpose()?;
        let widest = wish.preferred.last().and_then(tier).filter(|_| !all).unwrap_or(u32::MAX);
        let is_preferred =
            |tier: &u32| required.map_or(*tier <= widest, |required| *tier < required);
        let preferred = self.tiers.keys().copied().filter(is_preferred).take(MOST_TIERS);
        Ok(Levels {
            required: required.map(Level::of_tier),
            preferred: preferred.map(Level::of_tier).collect(),
        })
    }
}

fn position(network: &Network, name: &Name) -> Option<usize> {
    network
        .levels
        .iter()
        .position(|level| level.name == *name || level.alias.as_ref() == Some(name))
}

fn levels_in(
    (id, network): (&Name, &Network),
    wish: &TopologyConstraint,
    all: bool,
) -> Result<Levels, NetworkProblem> {
    if let Some(problem) = &network.problem {
        return Err(NetworkProblem::Invalid(id.clone(), problem.clone()));
    }
    let required = wish.required.iter().map(|name| {
        position(network, name).ok_or_else(|| NetworkProblem::NoSuchLevel(id.clone(), name.clone()))
    });
    let required = required.collect::<Result<Vec<_>, _>>()?.into_iter().min();
    let widest = wish.preferred.iter().filter_map(|name| position(network, name)).max();
    let end = required.or(widest.filter(|_| !all).map(|at| at + 1));
    let level = |at: usize| Level {
        name: network.levels[at].name.clone(),
        source: Source::Path(network.levels[at..].iter().map(|own| own.labels.clone()).collect()),
    };
    let preferred = (0..end.unwrap_or(network.levels.len())).map(level).collect();
    Ok(Levels { required: required.map(level), preferred })
}
