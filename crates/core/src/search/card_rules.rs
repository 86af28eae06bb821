//! Pod anti-affinity and topology spread for which each card is a domain.

use foldhash::HashMap;

use crate::holder::{EquivalenceClass, Holder, HolderState, NodeId};
use crate::ledger::Ledger;
use crate::model::{AffinityTerm, CARD_TOPOLOGY, InterPod, Name, Spread};
use crate::reason::Rejection;

/// Whether a rule must hold, or is only preferred.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strength {
    Required,
    Preferred,
}

/// The rules that bear on one pod, its own and those of other pods.
pub(super) struct CardRules<'a> {
    ledger: &'a Ledger,
    pod: &'a InterPod,
    /// Each constraint, with the most pods that a card may have and still take this one.
    limits: Vec<(&'a Spread, i64)>,
}

fn terms(pod: &InterPod, strength: Strength) -> impl Iterator<Item = &AffinityTerm> {
    let required = pod.anti_affinity.iter().filter(move |_| strength == Strength::Required);
    let preferred = pod
        .preferred
        .iter()
        .filter(move |(weight, _)| *weight < 0 && strength == Strength::Preferred);
    required
        .chain(preferred.map(|(_, term)| term))
        .filter(|term| &*term.topology_key == CARD_TOPOLOGY)
}

impl<'a> CardRules<'a> {
    /// `None` if there are none, as for nearly every pod.
    pub fn of(ledger: &'a Ledger, class: &'a EquivalenceClass) -> Option<Self> {
        let pod = &*class.inter_pod;
        let has_terms = |pod| {
            [Strength::Required, Strength::Preferred]
                .iter()
                .any(|own| terms(pod, *own).next().is_some())
        };
        let is_sought = || {
            ledger.label_index.seeking(&pod.labels).iter().any(|group| has_terms(&group.inter_pod))
        };
        if !class.shape.may_share_cards()
            || !(has_terms(pod) || !pod.card_spread.is_empty() || is_sought())
        {
            return None;
        }
        let mut rules = Self { ledger, pod, limits: Vec::new() };
        for spread in &pod.card_spread {
            let skew = if spread.required { i64::from(spread.max_skew) } else { 1 };
            let itself = i64::from(spread.selector.matches(&pod.labels));
            rules.limits.push((spread, rules.fewest(spread, class) + skew - itself));
        }
        Some(rules)
    }

    /// The cards and devices of the node that such rules keep the pod from.
    pub fn closed(&self, node: NodeId, strength: Strength) -> Vec<Name> {
        let index = &self.ledger.label_index;
        let is_apart = |other: &&Holder| {
            let other = &*other.class.inter_pod;
            terms(self.pod, strength).any(|term| index.own_term_picks(term, other))
                || terms(other, strength).any(|term| index.term_picks(term, self.pod))
        };
        let holders = self.ledger.holders_on(node).map(|(_, holder)| holder);
        let mut closed = Vec::from_iter(
            holders.clone().filter(is_apart).flat_map(Holder::device_names).cloned(),
        );
        for (spread, most) in
            self.limits.iter().filter(|own| own.0.required == (strength == Strength::Required))
        {
            let crowded =
                self.pods_by_card(spread, node).into_iter().filter(|(_, pods)| pods > most);
            closed.extend(crowded.map(|(card, _)| card.clone()));
        }
        closed
    }

    /// For a node on which the pod would fit without these rules.
    pub fn rejection(&self) -> Rejection {
        match self.limits.iter().find(|(spread, _)| spread.required) {
            _ if terms(self.pod, Strength::Required).next().is_some() => {
                Rejection::PodAntiAffinity(CARD_TOPOLOGY.into())
            }
            Some((spread, _)) => Rejection::Skew(CARD_TOPOLOGY.into(), spread.max_skew),
            None => Rejection::OthersAntiAffinity(CARD_TOPOLOGY.into()),
        }
    }

    /// How many pods the constraint counts on each card of the node that has any.
    fn pods_by_card(&self, spread: &Spread, node: NodeId) -> HashMap<&'a Name, i64> {
        let counted = self.ledger.holders_on(node).map(|(_, holder)| holder).filter(|holder| {
            let other = &holder.class.inter_pod;
            holder.state() != HolderState::Terminating
                && other.namespace == self.pod.namespace
                && !spread.selector.0.is_empty()
                && spread.selector.matches(&other.labels)
        });
        let mut pods = HashMap::default();
        for holder in counted {
            let cards = holder.device_names().enumerate();
            // Two containers of one pod may share a card.
            for (_, card) in
                cards.filter(|(at, card)| !holder.device_names().take(*at).any(|own| own == *card))
            {
                *pods.entry(card).or_default() += 1;
            }
        }
        pods
    }

    /// The fewest counted pods on any card that is open to the pod. Zero if only DRA drivers list cards.
    fn fewest(&self, spread: &Spread, class: &EquivalenceClass) -> i64 {
        let mut fewest = None::<i64>;
        for (id, node) in
            self.ledger.nodes().filter(|(_, node)| class.shape.may_run_on(&node.object))
        {
            let inventories =
                class.shape.devices.iter().filter_map(|demand| node.object.inventory(demand.kind));
            let cards = inventories
                .flat_map(|(_, own)| &own.cards)
                .filter(|card| card.healthy && !card.cordoned);
            let pods = self.pods_by_card(spread, id);
            fewest = cards.map(|card| pods.get(&card.id).copied().unwrap_or(0)).chain(fewest).min();
            if fewest == Some(0) {
                break;
            }
        }
        fewest.unwrap_or(0)
    }
}
