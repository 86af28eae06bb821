//! How nodes are connected, and how close together a gang's members want to be.

use regex::Regex;

use super::{Name, Node, Selector};

/// Levels of the network that node labels describe, such as racks inside blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    /// Narrowest first.
    pub levels: Vec<NetworkLevel>,
    /// Why its object cannot be used.
    pub problem: Option<Name>,
}

/// One level of a [`Network`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetworkLevel {
    /// What gangs call it.
    pub name: Name,
    /// Another name that they may use.
    pub alias: Option<Name>,
    /// The first of these labels that a node has names its domain.
    pub labels: Vec<Name>,
}

/// One switch of a network that is described switch by switch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Switch {
    /// The lower, the nearer to the nodes.
    pub tier: u32,
    /// Another name for its tier.
    pub tier_name: Option<Name>,
    /// The names of the switches below it.
    pub switches: Vec<Name>,
    /// The nodes below it are those that any of these match.
    pub nodes: Vec<NodeMatch>,
}

/// Picks nodes.
#[derive(Clone, Debug)]
pub enum NodeMatch {
    /// The node of this name.
    Name(Name),
    /// Those whose name contains a match.
    Pattern(Regex),
    /// Those with these labels.
    Labels(Selector),
}

impl NodeMatch {
    pub(crate) fn matches(&self, node: &Node) -> bool {
        match self {
            Self::Name(name) => *name == node.name,
            Self::Pattern(pattern) => pattern.is_match(&node.name),
            Self::Labels(selector) => selector.matches(&node.labels),
        }
    }
}

impl PartialEq for NodeMatch {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Name(one), Self::Name(other)) => one == other,
            (Self::Pattern(one), Self::Pattern(other)) => one.as_str() == other.as_str(),
            (Self::Labels(one), Self::Labels(other)) => one == other,
            _ => false,
        }
    }
}

/// Where the names of levels are looked up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum NetworkRef {
    /// Nowhere: they are node labels.
    #[default]
    NodeLabels,
    /// In the network with this id.
    Id(Name),
    /// In the first network whose id starts with this, and that has them all. Without one they are
    /// node labels.
    AnyOf(Name),
    /// Among the switches. A level is a tier's number or name.
    Switches,
}

/// How close together some pods must be, and how close they would like to be.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TopologyConstraint {
    /// What the levels belong to. All levels of a network are preferred without being named.
    pub network: NetworkRef,
    /// They must all be in one domain of the narrowest of these.
    pub required: Vec<Name>,
    /// They should span few domains of each of these. Narrowest first.
    pub preferred: Vec<Name>,
}

impl TopologyConstraint {
    /// Whether it asks for anything.
    pub fn is_stated(&self) -> bool {
        *self != Self::default()
    }
}

/// Divides members, in order of rank, into segments that each have a constraint of their own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segments {
    /// How many members a segment has. The last may have fewer.
    pub size: std::num::NonZeroU32,
    /// What holds for each segment.
    pub topology: TopologyConstraint,
}
