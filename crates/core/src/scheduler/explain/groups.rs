//! Sums up the answers of the nodes.

use std::mem::discriminant;

use foldhash::HashMap;

use crate::ledger::Ledger;
use crate::model::{Amount, Name, Shape};
use crate::reason::{DeviceRejection, Rejection};
use crate::search::NodeResult;
use crate::snapshot::explanation::NodeGroup;

const NEAREST: usize = 5;
/// How many rejections of one sort are kept apart among nodes with the same cards.
const MOST_OF_A_SORT: usize = 16;

/// Greater is closer: first by how far the checks got, then by how much was free.
pub(super) fn closeness(rejection: Option<&Rejection>) -> impl Ord + use<> {
    let free: (u32, Amount) = match rejection {
        Some(Rejection::Resource { wanted, free, .. }) => (0, 1000 * free / wanted.max(&1)),
        Some(Rejection::Device(_, DeviceRejection::Count { free, .. })) => (*free, 0),
        Some(Rejection::Device(_, DeviceRejection::Cards(misses))) => {
            let by_cores = misses.free_cores > 0;
            (misses.found, if by_cores { misses.free_cores } else { misses.free_memory }.into())
        }
        _ => (0, 0),
    };
    (rejection.is_none(), rejection.map(Rejection::nearness), free)
}

/// The first nodes of `results` that the pod may use and that have open cards of its kind.
/// Each comes with its rejection, and then with every other resource that it is short of.
pub(super) fn nearest(
    ledger: &Ledger,
    shape: &Shape,
    results: &[NodeResult],
) -> Vec<(Name, Vec<Rejection>)> {
    let closed = Rejection::Device(Default::default(), DeviceRejection::Closed(Name::default()));
    let near = results.iter().filter_map(|(node, rejection)| {
        let rejection = rejection.as_ref().filter(|own| own.nearness() > closed.nearness())?;
        let node = ledger.node(*node);
        let is_named =
            |own: &Name| matches!(rejection, Rejection::Resource { name, .. } if name == own);
        let others = shape
            .requests
            .others()
            .iter()
            .map(|(name, _)| name.clone())
            .filter(|name| !shape.claims_instead(name, &node.object));
        let short = ["cpu", "memory"]
            .map(Name::from)
            .into_iter()
            .chain(others)
            .filter(|name| !is_named(name))
            .filter_map(|name| {
                let (wanted, free) = (
                    shape.requests.get(&name),
                    (node.object.allocatable.get(&name) - node.requested.resources.get(&name))
                        .max(0),
                );
                (wanted > free && !matches!(rejection, Rejection::Reserved(_)))
                    .then_some(Rejection::Resource { name, wanted, free })
            });
        Some((node.object.name.clone(), [rejection.clone()].into_iter().chain(short).collect()))
    });
    near.take(NEAREST).collect()
}

pub(super) fn group_nodes(ledger: &Ledger, results: Vec<NodeResult>) -> Vec<NodeGroup> {
    let mut groups: Vec<NodeGroup> = Vec::new();
    let mut by_sort = HashMap::<_, Vec<usize>>::default();
    for (node, rejection) in results {
        let node = &ledger.node(node).object;
        let model = node.inventories.iter().flat_map(|own| &own.cards).map(|c| &c.model).next();
        let sort = rejection.as_ref().map(|own| (discriminant(own), own.nearness()));
        let alike = by_sort.entry((model, sort)).or_default();
        let agrees = |at: &usize| match (&mut groups[*at].rejection, &rejection) {
            (Some(known), Some(new)) => known.absorb(new),
            _ => true,
        };
        let overflow = alike.last().copied().filter(|_| alike.len() >= MOST_OF_A_SORT);
        let at = alike.iter().copied().find(agrees).or(overflow).unwrap_or_else(|| {
            alike.push(groups.len());
            groups.push(NodeGroup { model: model.cloned(), rejection, nodes: Vec::new() });
            groups.len() - 1
        });
        groups[at].nodes.push(node.name.clone());
    }
    groups
}
