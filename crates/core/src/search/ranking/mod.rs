//! The first two layers of the search: every node's rank for a shape, kept up to date.

mod headroom;
mod memo;
mod summary;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use self::memo::Memo;
use self::summary::NodeSummaries;
use super::score::{Key, ScoreInputs, Scorer};
use super::tournament::Tournament;
use crate::holder::NodeId;
use crate::intern::Interned;
use crate::ledger::{Ledger, NodeState, Revision};
use crate::model::{NodePolicy, Shape};
use crate::packing::Packing;

/// The most keys that are stored over all shapes, at eight bytes each.
const KEY_BUDGET: usize = 8 << 20;
const MOST_SHAPES: usize = 512;

/// The rankings of the shapes that were searched for most recently.
#[derive(Default)]
pub(crate) struct Rankings {
    by_shape: HashMap<Interned<Shape>, Ranking>,
    summaries: NodeSummaries,
    memo: Memo,
    searches: u64,
}

#[derive(Default)]
pub(super) struct Ranking {
    /// Nodes that the shape's selector and node affinity allow.
    pub selected: FixedBitSet,
    /// Nodes whose taints it tolerates.
    pub tolerated: FixedBitSet,
    /// Nodes that are in both sets, are not cordoned, and have the features that it needs.
    pub allowed: FixedBitSet,
    pub tournament: Tournament,
    /// How many nodes were filtered and scored to bring it up to date.
    pub evaluated: usize,
    as_of: Revision,
    epoch: u32,
    last_search: u64,
}

/// Everything that is needed to work out the keys of nodes for one shape.
struct Evaluator<'a> {
    ledger: &'a Ledger,
    scorer: Scorer<'a>,
    shape: &'a Interned<Shape>,
    /// A node's score for the shape holds while the node and this stay the same.
    epoch: u32,
    summaries: &'a NodeSummaries,
    memo: &'a mut Memo,
}

impl Rankings {
    /// Evaluates only the nodes that changed since the shape was last asked for.
    pub(super) fn current(
        &mut self,
        ledger: &Ledger,
        packing: &Packing,
        shape: &Interned<Shape>,
    ) -> &Ranking {
        if !self.by_shape.contains_key(shape) {
            self.add(ledger, shape);
        }
        let ranking = self.by_shape.entry(shape.clone()).or_default();
        ranking.update(&mut Evaluator {
            ledger,
            scorer: Scorer { catalog: &ledger.catalog, packing, shape },
            shape,
            epoch: if shape.node_policy == NodePolicy::Fragmentation { packing.epoch() } else { 0 },
            summaries: self.summaries.current(ledger, packing),
            memo: &mut self.memo,
        });
        self.searches += 1;
        ranking.last_search = self.searches;
        ranking
    }

    /// Adds a shape, dropping the least recently used one if there are too many. The new ranking
    /// starts with the first layer of a shape that differs only in its amounts, if there is one.
    fn add(&mut self, ledger: &Ledger, shape: &Interned<Shape>) {
        let recency = |(_, ranking): &(&Interned<Shape>, &Ranking)| ranking.last_search;
        let similar = self.by_shape.iter().filter(|(known, _)| allow_the_same_nodes(known, shape));
        let ranking =
            similar.max_by_key(recency).map_or_else(Ranking::default, |(_, similar)| Ranking {
                selected: similar.selected.clone(),
                tolerated: similar.tolerated.clone(),
                allowed: similar.allowed.clone(),
                as_of: similar.as_of,
                ..Ranking::default()
            });
        if self.by_shape.len()
            >= (KEY_BUDGET / ledger.node_id_limit().max(1)).clamp(16, MOST_SHAPES)
            && let Some(oldest) = self.by_shape.iter().min_by_key(recency).map(|(s, _)| s.clone())
        {
            self.by_shape.remove(&oldest);
        }
        self.by_shape.insert(shape.clone(), ranking);
    }
}

fn allow_the_same_nodes(a: &Shape, b: &Shape) -> bool {
    (&a.node_selector, &a.node_affinity, &a.tolerations, &a.node_features)
        == (&b.node_selector, &b.node_affinity, &b.tolerations, &b.node_features)
}

impl Ranking {
    fn update(&mut self, evaluator: &mut Evaluator<'_>) {
        let (ledger, limit) = (evaluator.ledger, evaluator.ledger.node_id_limit());
        self.evaluated = 0;
        if self.tournament.keys().len() < limit {
            // With some to spare, so that a growing cluster does not start over at every new node.
            let size = limit + limit / 8;
            for set in [&mut self.selected, &mut self.tolerated, &mut self.allowed] {
                set.grow(size);
            }
            let mut keys = vec![Key::UNFIT; size];
            for (node, key) in (0..limit as u32).map(NodeId).zip(&mut keys) {
                *key = self.evaluate(evaluator, node);
            }
            self.tournament = Tournament::new(keys);
        } else {
            for node in ledger.journal.since(self.as_of) {
                let key = self.evaluate(evaluator, node);
                self.tournament.set(node, key);
            }
            if self.epoch != evaluator.epoch {
                self.rescore(evaluator);
            }
        }
        (self.as_of, self.epoch) = (ledger.journal.now(), evaluator.epoch);
    }

    /// A new epoch changes scores, but not what fits.
    fn rescore(&mut self, evaluator: &mut Evaluator<'_>) {
        self.evaluated += self.tournament.fit();
        let rescore = |(node, key): (u32, &Key)| match *key {
            Key::UNFIT => Key::UNFIT,
            _ => evaluator.key(NodeId(node), Scorer::rescore),
        };
        self.tournament = Tournament::new((0..).zip(self.tournament.keys()).map(rescore).collect());
    }

    fn evaluate(&mut self, evaluator: &mut Evaluator<'_>, id: NodeId) -> Key {
        self.evaluated += 1;
        let Evaluator { ledger, shape, .. } = *evaluator;
        let (node, summary) = (ledger.node(id), &evaluator.summaries.all[id.index()]);
        if summary.updated > self.as_of {
            let selected = node.exists && shape.selects(&node.object);
            let tolerated = shape.untolerated_hard_taint(&node.object).is_none();
            let allowed = selected
                && tolerated
                && !shape.is_stopped_by_cordon(&node.object)
                && shape.missing_feature(&node.object).is_none();
            self.selected.set(id.index(), selected);
            self.tolerated.set(id.index(), tolerated);
            self.allowed.set(id.index(), allowed);
        }
        if !(self.allowed[id.index()] && summary.headroom.may_hold(&ledger.catalog, shape)) {
            return Key::UNFIT;
        }
        evaluator.key(id, Scorer::filter_and_score)
    }
}

impl<'a> Evaluator<'a> {
    fn key(
        &mut self,
        id: NodeId,
        method: impl Fn(Scorer<'a>, &NodeState, &ScoreInputs) -> Option<f64>,
    ) -> Key {
        let Self { ledger, scorer, shape, epoch, summaries, .. } = *self;
        let (node, summary) = (ledger.node(id), &summaries.all[id.index()]);
        let score = || method(scorer, node, &summaries.score_inputs[id.index()]);
        let Some(score) = self.memo.get_or_score(shape, epoch, summary, score) else {
            return Key::UNFIT;
        };
        let soft_taints = summary.has_soft_taints.then(|| shape.untolerated(&node.object).count());
        Key::new(soft_taints.unwrap_or(0), score, id)
    }
}
