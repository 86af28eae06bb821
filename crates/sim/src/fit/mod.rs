//! How many more of a pod or workload fit. The scheduler is given copies of it until one has to wait.

mod copies;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use stowage_api::{Translator, wording};
use stowage_core::model::{Name, Node};
use stowage_core::reason::Reason;
use stowage_core::{Action, Event, Scheduler};

use self::copies::Copies;
use crate::Failure;
use crate::manifest::Manifests;

/// Counting stops at so many pods.
const MOST_PODS: usize = 100_000;
const MOST_COPIES_AT_ONCE: usize = 1024;
/// Each preemption looks at every node, so their number times that of the nodes is held to this.
const EVICTION_EFFORT: usize = 100_000;
/// How long the scheduler may pause before it evicts, and how long victims' claims may take to be freed.
const TIME_TO_EVICT: Duration = Duration::from_secs(2);
const TIME_TO_FREE: Duration = Duration::from_secs(60);
const ATTEMPTS_PER_STEP: usize = 256;
const ZONE: &str = "topology.kubernetes.io/zone";

/// The JSON of `stowage plan fit`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fit {
    /// How many more of its pods could run at once, without evictions.
    pub fits: usize,
    /// How many pods the file asks for.
    pub wanted: usize,
    /// Why the next one would wait. `None` if counting stopped first.
    pub limit: Option<String>,
    /// Where they would go, the fullest node first.
    pub nodes: Vec<NodeCount>,
    /// The node and the zone that would have the most of them.
    pub losses: Vec<Loss>,
    /// How many further ones could run by evicting other pods.
    pub more_by_eviction: usize,
    /// How many pods that would evict.
    pub evictions: usize,
    /// Counting stopped before evictions had run out.
    pub could_evict_more: bool,
    /// What had to be assumed.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

/// How many of the pods one node would get.
#[derive(Debug, Serialize)]
#[allow(missing_docs)]
pub struct NodeCount {
    pub name: Name,
    pub pods: usize,
}

/// What the loss of one node or zone would leave.
#[derive(Debug, Serialize)]
pub struct Loss {
    /// `node` or `zone`.
    pub level: &'static str,
    /// The one that would have the most of the pods.
    pub name: Name,
    /// How many of them fit on the other nodes.
    pub fits: usize,
    /// That is at least as many as the file asks for.
    pub survives: bool,
}

/// Adds copies of the pod or workload in `file` to a scheduler that is thrown away afterwards.
pub fn fit(
    translator: &Translator,
    scheduler: Scheduler,
    definitions: Manifests,
    file: Manifests,
) -> Result<Fit, Failure> {
    let (copies, events) = Copies::new(translator, definitions, file)?;
    let mut filling = Filling {
        scheduler,
        copies,
        waiting: HashSet::new(),
        placed: HashMap::new(),
        wants_reason: true,
        reason: None,
        evictions: 0,
    };
    events.into_iter().for_each(|event| filling.scheduler.handle(event));
    filling.scheduler.pause_reasons(true);
    // The pods that wait already go first.
    filling.scheduler.allow_evictions(None);
    filling.settle();
    filling.fill();
    let limit = filling.reason.take().map(|reason| {
        wording::describe(
            translator.profiles(),
            &Reason { outlook: None, ..Reason::clone(&reason) },
        )
    });
    let (fits, wanted) = (filling.placed.len(), filling.copies.wanted);
    let nodes = most_first(filling.placed.values().cloned());
    let zone_of = |node: &Name| filling.scheduler.node(node)?.labels.get(ZONE).cloned();
    let zones = most_first(filling.placed.values().filter_map(zone_of));
    let mut losses = Vec::new();
    for (level, most) in [("node", nodes.first()), ("zone", zones.first())] {
        let Some(NodeCount { name, .. }) = most else { continue };
        let fits = filling.count_without(|node| {
            if level == "node" { node.name == *name } else { node.labels.get(ZONE) == Some(name) }
        });
        losses.push(Loss { level, name: name.clone(), fits, survives: fits >= wanted });
    }
    filling.fill();
    let without_evictions = filling.placed.len();

    filling.scheduler.allow_evictions(Some(translator.settings()));
    filling.evictions = 0;
    let most = (EVICTION_EFFORT
        / filling.scheduler.nodes().count().max(20)
        / filling.copies.size().isqrt())
    .max(1);
    let could_evict_more = fits >= MOST_PODS || (0..most).all(|_| filling.add(1, TIME_TO_EVICT));
    let (more_by_eviction, evictions) =
        (filling.placed.len().saturating_sub(without_evictions), filling.evictions);
    Ok(Fit {
        fits,
        wanted,
        limit,
        nodes,
        losses,
        more_by_eviction,
        evictions,
        could_evict_more,
        warnings: filling.copies.into_warnings(),
    })
}

fn most_first(names: impl Iterator<Item = Name>) -> Vec<NodeCount> {
    let mut counts = BTreeMap::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    let mut counts =
        Vec::from_iter(counts.into_iter().map(|(name, pods)| NodeCount { name, pods }));
    counts.sort_by_key(|own| Reverse(own.pods));
    counts
}

struct Filling<'a> {
    scheduler: Scheduler,
    copies: Copies<'a>,
    /// The uids of the copies' pods that have no node.
    waiting: HashSet<Name>,
    /// The node of each of the others, by uid.
    placed: HashMap<Name, Name>,
    /// Only the first copy that has to wait is asked why.
    wants_reason: bool,
    reason: Option<Arc<Reason>>,
    evictions: usize,
}

impl Filling<'_> {
    /// Adds copies until one has to wait.
    fn fill(&mut self) {
        let mut batch = 1;
        while self.placed.len() < MOST_PODS && self.add(batch, Duration::ZERO) {
            if !self.copies.is_gang() {
                batch = (2 * batch)
                    .min(MOST_COPIES_AT_ONCE)
                    .min(MOST_PODS.saturating_sub(self.placed.len()));
            }
        }
    }

    /// How many pods fit if these nodes take none. The nodes are open again afterwards.
    fn count_without(&mut self, is_lost: impl Fn(&Node) -> bool) -> usize {
        let lost = Vec::from_iter(self.scheduler.nodes().filter(|node| is_lost(node)).cloned());
        for node in &lost {
            let mut closed = Node::clone(node);
            closed.allocatable.pods = 0;
            self.scheduler.handle(Event::Node(closed));
        }
        let names = HashSet::<&Name>::from_iter(lost.iter().map(|node| &node.name));
        let hit = self.placed.iter().filter(|(_, node)| names.contains(node));
        let hit =
            HashSet::<String>::from_iter(hit.map(|(uid, _)| copies::number_of(uid).to_owned()));
        let gone = self.placed.extract_if(|uid, _| hit.contains(copies::number_of(uid)));
        let mut gone = Vec::from_iter(gone.map(|(uid, _)| uid));
        gone.sort_unstable();
        gone.into_iter().for_each(|uid| self.scheduler.handle(Event::PodGone(uid)));
        self.fill();
        lost.into_iter().for_each(|node| self.scheduler.handle(Event::Node(Node::clone(&node))));
        self.placed.len()
    }

    /// Returns whether all these copies were placed. Those that were not are taken back.
    fn add(&mut self, copies: usize, patience: Duration) -> bool {
        for _ in 0..copies {
            self.waiting.extend(self.copies.add_one(|event| self.scheduler.handle(event)));
        }
        let (start, evictions) = (self.scheduler.now(), self.evictions);
        self.reason = None;
        self.settle();
        while !self.waiting.is_empty() && !patience.is_zero() {
            let end = start + if self.evictions > evictions { TIME_TO_FREE } else { patience };
            let Some(next) = self
                .scheduler
                .next_wake()
                .filter(|next| (self.scheduler.now()..=end).contains(next))
            else {
                break;
            };
            self.scheduler.advance_to(next + Duration::from_millis(1));
            self.settle();
        }
        let are_placed = self.waiting.is_empty();
        if !are_placed && std::mem::take(&mut self.wants_reason) {
            self.scheduler.pause_reasons(false);
            self.settle();
            self.scheduler.pause_reasons(true);
        }
        self.waiting.drain().for_each(|uid| self.scheduler.handle(Event::PodGone(uid)));
        are_placed
    }

    /// Steps until nothing is left to do. Victims are gone at once.
    fn settle(&mut self) {
        loop {
            for action in self.scheduler.step(self.scheduler.now(), ATTEMPTS_PER_STEP) {
                match action {
                    Action::Bind { uid, placement } if self.waiting.remove(&uid) => {
                        _ = self.placed.insert(uid, placement.node.name.clone())
                    }
                    Action::Wait { uid, reason } if self.waiting.contains(&uid) => {
                        self.reason = Some(reason)
                    }
                    Action::Evict(eviction) => {
                        self.evictions += 1;
                        self.placed.remove(&eviction.uid);
                        self.scheduler.handle(Event::PodGone(eviction.uid));
                    }
                    _ => {}
                }
            }
            if !self.scheduler.is_busy() {
                return;
            }
        }
    }
}
