//! The search done the plain way: every node, every time, with nothing remembered or indexed.

use crate::ledger::{Ledger, NodeId, Site};
use crate::model::{Name, PeerTerm, Peers, Shape, Spread};
use crate::search::fit::admit;
use crate::search::numa::fit;
use crate::search::score::{Digest, Key, judge};

pub fn best_node(ledger: &Ledger, shape: &Shape, peers: &Peers) -> Option<NodeId> {
    let standing = |(node, site): (NodeId, &Site)| {
        admit(shape, &site.node).ok()?;
        let fits = fit(&ledger.catalog, shape, site, &site.load, None).is_ok();
        let score = judge(ledger, shape, site, &Digest::of(ledger, site));
        assert_eq!(fits, score.is_some(), "counting cards and choosing them disagree");
        let sociable = keeps_apart(ledger, peers, site)
            && peers.spread.iter().all(|spread| stays_even(ledger, shape, peers, spread, site));
        sociable.then_some((Key::new(shape.untolerated(&site.node).count(), score?, node), node))
    };
    ledger.sites().filter_map(standing).max().map(|(_, node)| node)
}

fn keeps_apart(ledger: &Ledger, own: &Peers, here: &Site) -> bool {
    ledger.sites().all(|(node, there)| {
        let repels = |term: &PeerTerm, other: &Peers| {
            let domain = here.node.labels.get(&term.topology_key);
            domain.is_some()
                && domain == there.node.labels.get(&term.topology_key)
                && term.selector.matches(&other.labels)
        };
        ledger.holders_on(node).map(|(_, holder)| &holder.class.peers).all(|other| {
            !own.anti_affinity.iter().any(|term| repels(term, other))
                && !other.anti_affinity.iter().any(|term| repels(term, own))
        })
    })
}

fn stays_even(ledger: &Ledger, shape: &Shape, own: &Peers, spread: &Spread, here: &Site) -> bool {
    let domain = |site: &Site| site.node.labels.get(&spread.topology_key).cloned();
    let counted = || ledger.sites().filter(|(_, site)| shape.selects(&site.node));
    let pods_in = |value: Name| {
        let nodes = counted().filter(|(_, site)| domain(site).as_ref() == Some(&value));
        let pods = nodes.flat_map(|(node, _)| ledger.holders_on(node));
        pods.filter(|(_, pod)| spread.selector.matches(&pod.class.peers.labels)).count()
    };
    let fewest = counted().filter_map(|(_, site)| domain(site)).map(pods_in).min().unwrap_or(0);
    let itself = usize::from(spread.selector.matches(&own.labels));
    domain(here).is_some_and(|value| pods_in(value) + itself <= fewest + spread.max_skew as usize)
}
