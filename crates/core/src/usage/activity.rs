//! How busy pods keep their cards, as the agents report it. No decision depends on this.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::holder::{Holder, PodId};
use crate::model::{Amount, Name, WallTime};

/// A report counts for this many milliseconds.
const REPORT_LIFE: WallTime = 120_000;
/// A pod is listed once it has been idle for this many milliseconds, as a job also pauses to load data.
const IDLE_AFTER: WallTime = 600_000;

/// One container's use of one card in the last few seconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CardActivity {
    /// The uid of the container's pod.
    pub pod: Name,
    /// The card's id.
    pub card: Name,
    /// The percentage of the card's time, if it could be measured.
    pub percent: Option<u32>,
}

struct PodActivity {
    /// Thousandths of a card.
    busy: Amount,
    cards: BTreeSet<Name>,
    idle_since: Option<WallTime>,
}

struct Report {
    at: WallTime,
    pods: HashMap<PodId, PodActivity>,
}

#[derive(Default)]
pub(super) struct Activity {
    by_node: HashMap<Name, Report>,
    by_age: BTreeSet<(WallTime, Name)>,
    changed_nodes: BTreeSet<Name>,
}

impl Activity {
    pub fn set(&mut self, node: Name, cards: Vec<(PodId, CardActivity)>, now: WallTime) {
        let before = self.by_node.remove(&node);
        before.as_ref().inspect(|old| _ = self.by_age.remove(&(old.at, node.clone())));
        let (mut pods, mut unmeasured) = (HashMap::default(), Vec::new());
        for (pod, CardActivity { card, percent, .. }) in cards {
            let earlier = before.as_ref().and_then(|old| old.pods.get(&pod)?.idle_since);
            let idle_since = earlier.or(Some(now));
            let own = pods.entry(pod).or_insert(PodActivity {
                busy: 0,
                cards: BTreeSet::new(),
                idle_since,
            });
            own.busy += 10 * Amount::from(percent.unwrap_or(0).min(100));
            own.cards.insert(card);
            own.idle_since = own.idle_since.filter(|_| percent == Some(0));
            unmeasured.extend(percent.is_none().then_some(pod));
        }
        unmeasured.iter().for_each(|pod| drop(pods.remove(pod)));
        if !pods.is_empty() {
            self.by_age.insert((now, node.clone()));
            self.by_node.insert(node.clone(), Report { at: now, pods });
        }
        if before.is_some() || self.by_node.contains_key(&node) {
            self.changed_nodes.insert(node);
        }
    }

    pub fn expire(&mut self, now: WallTime) {
        while self.by_age.first().is_some_and(|(at, _)| now.saturating_sub(*at) > REPORT_LIFE)
            && let Some((_, node)) = self.by_age.pop_first()
        {
            self.by_node.remove(&node);
            self.changed_nodes.insert(node);
        }
    }

    pub fn take_changed_nodes(&mut self) -> BTreeSet<Name> {
        std::mem::take(&mut self.changed_nodes)
    }

    /// The thousandths of a card that the pod keeps busy, if that is known for all its cards.
    pub fn busy(&self, node: &Name, holder: &Holder) -> Option<Amount> {
        let own = self.by_node.get(node)?.pods.get(&holder.owner.pod())?;
        (own.cards.len() >= holder.charged.charges.len()).then_some(own.busy)
    }

    /// Each pod that has been idle for long, with its node and since when.
    pub fn idle(&self, now: WallTime) -> impl Iterator<Item = (&Name, PodId, WallTime)> {
        let pods = self.by_node.iter().flat_map(|(node, report)| {
            report.pods.iter().filter_map(move |(pod, own)| Some((node, *pod, own.idle_since?)))
        });
        pods.filter(move |(.., since)| now.saturating_sub(*since) >= IDLE_AFTER)
    }
}
