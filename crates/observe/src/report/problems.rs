//! What is wrong with a node or its cards, and which pods that affects.

use stowage_api::wording::{self, counted};
use stowage_core::device::{CardFault, OutageKind};
use stowage_core::model::{Amount, ObjectKey};
use stowage_core::snapshot::{AssignedPod, AssignmentState, CardView, NodeView};

use super::{Usage, card_status, rounded};

/// The taints by which Kubernetes marks a node's conditions, without their prefix, and our words for them.
const CONDITIONS: [(&str, &str); 7] = [
    ("unreachable", "unreachable"),
    ("not-ready", "not ready"),
    ("out-of-service", "out of service"),
    ("network-unavailable", "no network"),
    ("disk-pressure", "disk pressure"),
    ("memory-pressure", "memory pressure"),
    ("pid-pressure", "PID pressure"),
];

pub(crate) struct Problem {
    pub text: String,
    /// The pods that are on what is broken.
    pub pods: Vec<ObjectKey>,
}

impl Problem {
    fn new<'a>(text: impl Into<String>, pods: impl IntoIterator<Item = &'a AssignedPod>) -> Self {
        let mut pods = Vec::from_iter(pods.into_iter().map(|own| own.pod.key.clone()));
        pods.sort_unstable();
        pods.dedup();
        Self { text: text.into(), pods }
    }
}

fn conditions(view: &NodeView) -> impl Iterator<Item = &'static str> {
    let keys = view
        .report
        .node
        .taints
        .iter()
        .filter_map(|taint| taint.key.strip_prefix("node.kubernetes.io/"));
    CONDITIONS
        .into_iter()
        .filter(move |(key, _)| keys.clone().any(|own| own == *key))
        .map(|(_, words)| words)
}

fn present(view: &NodeView) -> impl Iterator<Item = &AssignedPod> {
    view.pods.iter().filter(|own| own.state != AssignmentState::Reserved)
}

/// Whether new pods can get the node's cards. A taint of the operator's own only chooses among pods.
pub(crate) fn is_open(view: &NodeView) -> bool {
    !view.report.node.unschedulable
        && conditions(view).next().is_none()
        && !present(view).any(|own| own.unaccounted)
}

/// Those of the node come before those of its cards.
pub(crate) fn problems(view: &NodeView) -> Vec<Problem> {
    let node = &view.report.node;
    let mut problems =
        Vec::from_iter(conditions(view).map(|words| Problem::new(words, present(view))));
    problems.extend(node.unschedulable.then(|| Problem::new("cordoned", [])));
    for status in ["unhealthy", "cordoned"] {
        let cards = view.cards().filter(|card| card_status(*card) == status);
        let unlisted = node
            .counted_cards
            .iter()
            .filter(|_| status == "unhealthy")
            .map(|own| Amount::from(own.unhealthy));
        let count = cards.clone().count() as Amount + unlisted.sum::<Amount>();
        let pods = cards.flat_map(CardView::slices).map(|(pod, _)| pod);
        problems.extend(
            (count > 0).then(|| Problem::new(counted(count, &format!("{status} card")), pods)),
        );
    }
    let says_more = |fault: &&CardFault| {
        fault.outage.cause.is_some() || fault.outage.kind != OutageKind::Unhealthy
    };
    let mut faults = Vec::from_iter(present(view).filter_map(|own| {
        Some((wording::card_fault(own.card_fault.as_ref().filter(says_more)?), own))
    }));
    faults.sort_by(|a, b| a.0.cmp(&b.0));
    problems.extend(
        faults
            .chunk_by(|a, b| a.0 == b.0)
            .map(|same| Problem::new(&same[0].0, same.iter().map(|own| own.1))),
    );
    problems.extend(view.cards().filter_map(overcommitment));
    for (_, used, total) in view.report.counted.iter().filter(|(_, used, total)| used > total) {
        let pods = present(view).filter(|own| own.pod.shape().has_devices());
        problems.push(Problem::new(
            format!("its pods hold {} of {total}", counted(*used, "card")),
            pods,
        ));
    }
    let closed = node.inventories.iter().filter_map(|inventory| inventory.closed.as_ref());
    problems.extend(closed.map(|why| Problem::new(format!("cards closed: {why}"), [])));
    if let Some(first) = present(view).find(|own| own.unaccounted) {
        let text = format!("cards closed: {} has no record", first.pod.key);
        problems.push(Problem::new(text, present(view).filter(|own| own.unaccounted)));
    }
    problems
}

fn overcommitment(own @ CardView { card, used, .. }: CardView<'_>) -> Option<Problem> {
    let part = Usage::of(used.memory, card.memory)
        .fraction()
        .max(Usage::of(used.cores, card.cores).fraction());
    let text = || format!("card {} is given out at {}", card.id, rounded(part));
    (part > 1.0).then(|| Problem::new(text(), own.slices().map(|(pod, _)| pod)))
}
