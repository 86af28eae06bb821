//! Topology objects and HyperNodes.

use regex::RegexBuilder;
use stowage_core::model::{Name, Network, NetworkLevel, NodeMatch, Switch};

use super::selector;
use crate::objects::{self, HyperNode, MemberSelector, NetworkApi, NetworkLayer, ObjectKind};

/// Koordinator's layer for the whole cluster, which no object lists.
pub(super) const ROOT_LAYER: &str = "ClusterTopologyLayer";
const NODE_LAYER: &str = "NodeTopologyLayer";
/// As many as Kueue allows.
const MOST_LEVELS: usize = 16;
/// In bytes, once it is compiled.
const LARGEST_PATTERN: usize = 1 << 20;

/// The id under which the core knows a network. It reads well in a message, and `kubectl get` takes it.
pub(super) fn network_id(api: NetworkApi, name: &str) -> Name {
    let kind = ObjectKind::Network(api);
    format!("{}.{}/{name}", kind.names().2, kind.group()).into()
}

pub(super) fn network(api: NetworkApi, object: &objects::Network) -> Network {
    let of_label = |level: &objects::NetworkLevel| NetworkLevel {
        name: level.node_label.0.clone(),
        alias: level.alias.filled(),
        labels: vec![level.node_label.0.clone()],
    };
    let levels = match api {
        NetworkApi::Kueue | NetworkApi::Kai => {
            Ok(object.spec.levels.iter().rev().map(of_label).collect())
        }
        NetworkApi::Koordinator => layers(&object.spec.layers),
    };
    match levels.and_then(check) {
        Ok(levels) => Network { levels, problem: None },
        Err(problem) => Network { levels: Vec::new(), problem: Some(problem.into()) },
    }
}

fn check(levels: Vec<NetworkLevel>) -> Result<Vec<NetworkLevel>, String> {
    if !(1..=MOST_LEVELS).contains(&levels.len()) {
        return Err(format!("it has {} levels, and must have 1 to {MOST_LEVELS}", levels.len()));
    }
    for (at, level) in levels.iter().enumerate() {
        if level.labels.iter().all(|label| label.is_empty()) {
            return Err(format!("its level {:?} names no node label", level.name));
        } else if levels[..at].iter().any(|other| other.name == level.name) {
            return Err(format!("it has the level {} twice", level.name));
        }
    }
    Ok(levels)
}

/// Narrowest first.
fn layers(all: &[NetworkLayer]) -> Result<Vec<NetworkLevel>, String> {
    let all = Vec::from_iter(
        all.iter().filter(|own| &*own.topology_layer != ROOT_LAYER).take(MOST_LEVELS + 1),
    );
    let is_parent = |layer: &NetworkLayer| {
        all.iter().any(|it| it.parent_topology_layer == layer.topology_layer)
    };
    let parent = |layer: &&NetworkLayer| {
        all.iter().copied().find(|other| other.topology_layer == layer.parent_topology_layer)
    };
    let narrowest = all.iter().copied().find(|layer| !is_parent(layer));
    let chain = Vec::from_iter(std::iter::successors(narrowest, parent).take(all.len() + 1));
    let ends_at_top =
        chain.last().is_none_or(|top| matches!(&*top.parent_topology_layer, "" | ROOT_LAYER));
    if chain.len() != all.len() || !ends_at_top {
        return Err("its layers do not form one chain of parents".to_owned());
    }
    let level = |layer: &NetworkLayer| {
        let labels = match &*layer.topology_layer {
            NODE_LAYER => vec!["kubernetes.io/hostname".into()],
            _ => layer.label_key.iter().map(|key| key.0.clone()).collect(),
        };
        NetworkLevel { name: layer.topology_layer.0.clone(), alias: None, labels }
    };
    Ok(chain.into_iter().map(level).collect())
}

/// Fails if a member cannot be read.
pub fn switch(object: &HyperNode) -> Result<Switch, String> {
    let spec = &object.spec;
    let mut switch =
        Switch { tier: spec.tier, tier_name: spec.tier_name.filled(), ..Switch::default() };
    for (at, member) in spec.members.iter().enumerate() {
        let named = |cause: String| format!("members[{at}]: {cause}");
        match (&*member.r#type, node_match(&member.selector).map_err(named)?) {
            ("Node", nodes) => switch.nodes.push(nodes),
            ("HyperNode", NodeMatch::Name(name)) => switch.switches.push(name),
            _ => return Err(named("it must be a Node, or a HyperNode with an exactMatch".into())),
        }
    }
    Ok(switch)
}

fn node_match(own: &MemberSelector) -> Result<NodeMatch, String> {
    match (&own.exact_match, &own.regex_match, &own.label_match) {
        (Some(exact), None, None) => Ok(NodeMatch::Name(exact.name.0.clone())),
        (None, Some(regex), None) => {
            let built = RegexBuilder::new(&regex.pattern).size_limit(LARGEST_PATTERN).build();
            built
                .map(NodeMatch::Pattern)
                .map_err(|_| "its pattern is not a valid regular expression".into())
        }
        (None, None, Some(labels)) => Ok(NodeMatch::Labels(selector::labels(Some(labels)))),
        _ => Err("it needs exactly one of exactMatch, regexMatch and labelMatch".to_owned()),
    }
}
