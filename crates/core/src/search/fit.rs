//! Whether a shape fits one node, looking at that node alone.

use std::borrow::Cow;
use std::sync::LazyLock;

use super::claims;
use crate::device::{
    CardCheck, CardRejections, CardUse, Catalog, Demand, Grant, OpenCards, Take, Takes,
    allocate_among, can_serve, most_served,
};
use crate::dra::cards_beside_claims;
use crate::holder::{Charge, Charges, charges};
use crate::ledger::{NodeState, Requested};
use crate::model::{Amount, Exclusive, Name, Node, Shape};
use crate::reason::{DeviceRejection, Rejection};

/// [`Shape::may_run_on`], with the reason for a refusal.
pub(super) fn check_labels_and_taints(shape: &Shape, node: &Node) -> Result<(), Rejection> {
    if shape.is_stopped_by_cordon(node) {
        return Err(Rejection::Cordoned);
    }
    if !shape.selects(node) {
        return Err(Rejection::NodeAffinity);
    }
    if let Some(feature) = shape.missing_feature(node) {
        return Err(Rejection::Feature(feature.clone()));
    }
    shape.untolerated_hard_taint(node).map_or(Ok(()), |taint| Err(Rejection::Taint(taint.clone())))
}

/// What a pod would take of each of the node's inventories, by position.
pub(crate) type Fit = smallvec::SmallVec<[(usize, Takes); 1]>;

/// May veto a card, given all that the pod would then be charged.
pub(crate) type Veto<'a> = &'a mut dyn FnMut(&[Charge]) -> bool;

/// The demands that the node's device plugins must serve, as no claim takes their place there.
fn demands<'a>(
    catalog: &'a Catalog,
    shape: &'a Shape,
    node: &'a Node,
) -> impl Iterator<Item = &'a Demand> {
    shape
        .devices
        .iter()
        .filter(|own| !shape.claims_instead(&catalog[own.kind].count_resource, node))
}

/// What is used of the cards that the demand is for. `None` if claims may hold any of them.
fn used_cards<'a>(
    demand: &Demand,
    node: &NodeState,
    requested: &'a Requested,
) -> Option<Cow<'a, [CardUse]>> {
    let used = node.object.inventory(demand.kind).map_or(&[][..], |(at, _)| &requested.cards[at]);
    cards_beside_claims((&node.object, demand.kind), used, &requested.pools)
}

/// The checks that depend on `requested`, which need not be the node's real figures. The devices of
/// claims are left to the caller.
pub(crate) fn fit(
    catalog: &Catalog,
    shape: &Shape,
    node: &NodeState,
    requested: &Requested,
    open: OpenCards<'_>,
    mut affordable: Option<Veto<'_>>,
) -> Result<Fit, Rejection> {
    let mut fit = Fit::new();
    for demand in demands(catalog, shape, &node.object) {
        let reject = |why: DeviceRejection| Rejection::Device(demand.kind, why);
        if let Some((_, pod)) = requested.unaccounted.iter().find(|(kind, _)| *kind == demand.kind)
        {
            return Err(reject(DeviceRejection::Unaccounted(pod.clone())));
        }
        let used = used_cards(demand, node, requested).ok_or(DeviceRejection::Claimed);
        let Some((position, inventory)) = node.object.inventory(demand.kind) else {
            fit_by_count(demand, node, requested).and(used).map_err(reject)?;
            continue;
        };
        if let Some(why) = &inventory.closed {
            return Err(reject(DeviceRejection::Closed(why.clone())));
        }
        if let Some(total) = inventory.counted.or(inventory.admitted_by_kubelet) {
            fit_count(demand, total.into(), requested).map_err(reject)?;
        }
        let mut ask_quota = |takes: &[Take]| {
            affordable.as_mut().is_none_or(|affordable| {
                let so_far = fit.iter().flat_map(|(at, takes)| charges(*at, takes, false));
                affordable(&so_far.chain(charges(position, takes, false)).collect::<Charges>())
            })
        };
        let (kind, used) = (&catalog[demand.kind], used.map_err(reject)?);
        let takes = allocate_among(kind, demand, (inventory, open), &used, &mut ask_quota);
        fit.push((
            position,
            takes.map_err(|rejections| reject(card_rejection(demand, rejections)))?,
        ));
    }
    fit_host(shape, &node.object, requested)?;
    Ok(fit)
}

/// Whether [`fit`] would succeed, with the CPUs and NUMA nodes that go with the cards.
pub(crate) fn fits(
    catalog: &Catalog,
    shape: &Shape,
    node: &NodeState,
    requested: &Requested,
) -> bool {
    has_capacity(catalog, shape, node, requested)
        && super::numa::width(catalog, shape, node, requested).is_some()
}

/// Whether [`fit`] would succeed, and the pod's own claims fit. The cheap checks come first, as no reason is wanted.
pub(super) fn has_capacity(
    catalog: &Catalog,
    shape: &Shape,
    node: &NodeState,
    requested: &Requested,
) -> bool {
    let has_cards = |demand: &Demand| match (
        node.object.inventory(demand.kind),
        used_cards(demand, node, requested),
    ) {
        (_, None) => false,
        _ if requested.unaccounted.iter().any(|(kind, _)| *kind == demand.kind) => false,
        (None, _) => fit_by_count(demand, node, requested).is_ok(),
        (Some((_, inventory)), Some(used)) => {
            inventory.closed.is_none()
                && inventory
                    .counted
                    .is_none_or(|all| fit_count(demand, all.into(), requested).is_ok())
                && can_serve(&catalog[demand.kind], demand, inventory, &used)
        }
    };
    shortage(shape, &node.object, requested).is_none()
        && conflict(shape, requested).is_none()
        && demands(catalog, shape, &node.object).all(has_cards)
        && claims::fit(catalog, shape, node, requested)
}

/// About how many pods of the shape fit the node together, given that one does. This is exact for
/// whole cards and for one slice in a pod. It can be too high where vendors' rules or NUMA nodes count.
pub(crate) fn most_that_fit(
    catalog: &Catalog,
    shape: &Shape,
    node: &NodeState,
    requested: &Requested,
) -> u32 {
    let (wanted, total, used) = (&shape.requests, &node.object.allocatable, &requested.resources);
    let basic = [
        (wanted.cpu, total.cpu - used.cpu),
        (wanted.memory, total.memory - used.memory),
        (wanted.pods, total.pods - used.pods),
    ];
    let others = other_requests(shape, &node.object)
        .map(|(name, own)| (*own, total.get(name) - used.get(name)));
    let devices = demands(catalog, shape, &node.object).map(|demand| {
        match node.object.inventory(demand.kind) {
            Some((_, inventory)) => {
                let served =
                    |used: Cow<'_, _>| most_served(&catalog[demand.kind], demand, inventory, &used);
                (1, used_cards(demand, node, requested).map_or(0, served).into())
            }
            None => {
                let all = node.only_counted.iter().find(|(kind, _)| *kind == demand.kind);
                (demand.count.into(), all.map_or(0, |own| own.1) - requested.counted(demand.kind))
            }
        }
    });
    let ports = shape.exclusives.first().map(|_| (1, 1));
    let claims = shape
        .claims
        .first()
        .map(|_| (1, claims::most_served(catalog, shape, node, requested).into()));
    let amounts = basic.into_iter().chain(others).chain(devices).chain(ports).chain(claims);
    let most = amounts.filter_map(|(each, free): (Amount, Amount)| free.checked_div(each)).min();
    most.unwrap_or(Amount::MAX).clamp(1, u16::MAX.into()) as u32
}

fn card_rejection(demand: &Demand, rejections: CardRejections) -> DeviceRejection {
    match rejections.nearest() {
        Some(check @ (CardCheck::Model | CardCheck::Mode | CardCheck::Id))
            if rejections.found == 0 =>
        {
            DeviceRejection::Filtered(check, Box::new(demand.filter.clone()))
        }
        _ => DeviceRejection::Cards(rejections),
    }
}

fn fit_by_count(
    demand: &Demand,
    node: &NodeState,
    requested: &Requested,
) -> Result<(), DeviceRejection> {
    let counted = node.only_counted.iter().find(|(kind, _)| *kind == demand.kind);
    let (_, total) = counted.ok_or(DeviceRejection::Absent)?;
    if !demand.whole {
        return Err(DeviceRejection::OnlyCounted);
    }
    fit_count(demand, *total, requested)
}

fn fit_count(demand: &Demand, total: Amount, requested: &Requested) -> Result<(), DeviceRejection> {
    let free = (total - requested.counted(demand.kind)).clamp(0, u32::MAX.into()) as u32;
    if free < demand.count {
        Err(DeviceRejection::Count { wanted: demand.count, free })
    } else {
        Ok(())
    }
}

fn fit_host(shape: &Shape, node: &Node, requested: &Requested) -> Result<(), Rejection> {
    if let Some((name, wanted, free)) = shortage(shape, node, requested) {
        return Err(Rejection::Resource { name: name.clone(), wanted, free: free.max(0) });
    }
    conflict(shape, requested).map_or(Ok(()), |taken| Err(Rejection::Taken(taken.clone())))
}

/// The first resource that is short, with what is wanted and what is free.
fn shortage<'a>(
    shape: &'a Shape,
    node: &'a Node,
    requested: &Requested,
) -> Option<(&'a Name, Amount, Amount)> {
    static NAMES: LazyLock<[Name; 3]> = LazyLock::new(|| ["cpu", "memory", "pods"].map(Name::from));
    let (wanted, total, used) = (&shape.requests, &node.allocatable, &requested.resources);
    let short = |wanted: Amount, free: Amount| wanted > 0 && wanted > free;
    let basic = [
        (wanted.cpu, total.cpu - used.cpu),
        (wanted.memory, total.memory - used.memory),
        (wanted.pods, total.pods - used.pods),
    ];
    if let Some(at) = basic.iter().position(|(wanted, free)| short(*wanted, *free)) {
        return Some((&NAMES[at], basic[at].0, basic[at].1));
    }
    let free = |name: &str| total.get(name) - used.get(name);
    let mut others = other_requests(shape, node).map(|(name, wanted)| (name, *wanted, free(name)));
    others.find(|(_, wanted, free)| short(*wanted, *free))
}

fn other_requests<'a>(
    shape: &'a Shape,
    node: &'a Node,
) -> impl Iterator<Item = &'a (Name, Amount)> {
    shape.requests.others().iter().filter(|(name, _)| !shape.claims_instead(name, node))
}

fn conflict<'a>(shape: &'a Shape, requested: &Requested) -> Option<&'a Exclusive> {
    let mut wanted = shape.exclusives.iter();
    wanted.find(|wanted| requested.exclusives.iter().any(|taken| wanted.conflicts_with(taken)))
}

/// The fit in terms that outlive the order of the node's cards.
pub(super) fn grants(fit: &Fit, node: &Node) -> Vec<Grant> {
    let of_inventory = fit.iter().flat_map(|(position, takes)| {
        let inventory = &node.inventories[*position];
        takes.iter().map(|take| Grant {
            kind: inventory.kind,
            container: take.container,
            card: inventory.cards[take.card].id.clone(),
            index: None,
            slice: take.slice,
        })
    });
    of_inventory.collect()
}
