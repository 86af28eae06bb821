//! The first two layers of the search: every node's standing for a shape, kept up to date.

mod glance;
mod memo;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use self::glance::Glances;
use self::memo::{Memo, epoch};
use super::fit::is_cordoned;
use super::score::{self, Digest, Key};
use super::tournament::Tournament;
use crate::intern::Interned;
use crate::ledger::{Ledger, NodeId, Site, Stamp};
use crate::model::Shape;

/// Keys kept over all shapes, at eight bytes each.
const KEY_BUDGET: usize = 8 << 20;
const MOST_SHAPES: usize = 512;

/// The rankings of the shapes that were searched for most recently.
#[derive(Default)]
pub(super) struct Rankings {
    by_shape: HashMap<Interned<Shape>, Ranking>,
    glances: Glances,
    memo: Memo,
    searches: u64,
}

#[derive(Default)]
pub(super) struct Ranking {
    /// Nodes that the shape's selector and affinity allow.
    pub selected: FixedBitSet,
    /// Nodes whose taints it tolerates.
    pub tolerated: FixedBitSet,
    /// Nodes that are in both sets and not cordoned.
    pub admitted: FixedBitSet,
    pub tournament: Tournament,
    /// How many nodes were judged to bring it up to date.
    pub judged: usize,
    as_of: Stamp,
    epoch: u32,
    last_search: u64,
}

/// What it takes to judge nodes for one shape.
struct Judge<'a> {
    ledger: &'a Ledger,
    shape: &'a Interned<Shape>,
    glances: &'a Glances,
    memo: &'a mut Memo,
}

impl Rankings {
    /// Judges again only the nodes that changed since the shape was last asked for.
    pub fn current(&mut self, ledger: &Ledger, shape: &Interned<Shape>) -> &Ranking {
        if !self.by_shape.contains_key(shape) {
            self.start(ledger, shape);
        }
        let ranking = self.by_shape.entry(shape.clone()).or_default();
        let (glances, memo) = (self.glances.current(ledger), &mut self.memo);
        ranking.update(&mut Judge { ledger, shape, glances, memo });
        self.searches += 1;
        ranking.last_search = self.searches;
        ranking
    }

    /// Makes room for a new shape, and gives it the first layer of one that differs only in amounts.
    fn start(&mut self, ledger: &Ledger, shape: &Interned<Shape>) {
        let recency = |(_, ranking): &(&Interned<Shape>, &Ranking)| ranking.last_search;
        let kin = self.by_shape.iter().filter(|(known, _)| admits_the_same(known, shape));
        let ranking = kin.max_by_key(recency).map_or_else(Ranking::default, |(_, kin)| Ranking {
            selected: kin.selected.clone(),
            tolerated: kin.tolerated.clone(),
            admitted: kin.admitted.clone(),
            as_of: kin.as_of,
            ..Ranking::default()
        });
        if self.by_shape.len() >= (KEY_BUDGET / ledger.span().max(1)).clamp(16, MOST_SHAPES)
            && let Some(oldest) = self.by_shape.iter().min_by_key(recency).map(|(s, _)| s.clone())
        {
            self.by_shape.remove(&oldest);
        }
        self.by_shape.insert(shape.clone(), ranking);
    }
}

fn admits_the_same(a: &Shape, b: &Shape) -> bool {
    (&a.node_selector, &a.node_affinity, &a.tolerations)
        == (&b.node_selector, &b.node_affinity, &b.tolerations)
}

impl Ranking {
    fn update(&mut self, judge: &mut Judge<'_>) {
        let (ledger, epoch) = (judge.ledger, epoch(judge.ledger, judge.shape));
        self.judged = 0;
        if self.tournament.keys().len() < ledger.span() {
            // With some to spare, so that a growing cluster does not start over at every new node.
            let room = ledger.span() + ledger.span() / 8;
            for set in [&mut self.selected, &mut self.tolerated, &mut self.admitted] {
                set.grow(room);
            }
            let mut keys = vec![Key::UNFIT; room];
            for (node, key) in (0..ledger.span() as u32).map(NodeId).zip(&mut keys) {
                *key = self.assess(judge, node);
            }
            self.tournament = Tournament::new(keys);
        } else {
            for node in ledger.journal.since(self.as_of) {
                let key = self.assess(judge, node);
                self.tournament.set(node, key);
            }
            if self.epoch != epoch {
                self.rescore(judge);
            }
        }
        (self.as_of, self.epoch) = (ledger.journal.now(), epoch);
    }

    /// A new epoch changes scores, but not what fits.
    fn rescore(&mut self, judge: &mut Judge<'_>) {
        self.judged += self.tournament.fit();
        let rescore = |(node, key): (u32, &Key)| match *key {
            Key::UNFIT => Key::UNFIT,
            _ => judge.key(NodeId(node), score::rejudge),
        };
        self.tournament = Tournament::new((0..).zip(self.tournament.keys()).map(rescore).collect());
    }

    fn assess(&mut self, judge: &mut Judge<'_>, id: NodeId) -> Key {
        self.judged += 1;
        let Judge { ledger, shape, .. } = *judge;
        let (site, glance) = (ledger.site(id), &judge.glances.all[id.index()]);
        if glance.described > self.as_of {
            let selected = site.present && shape.selects(&site.node);
            let tolerated = shape.barring_taint(&site.node).is_none();
            self.selected.set(id.index(), selected);
            self.tolerated.set(id.index(), tolerated);
            self.admitted.set(id.index(), selected && tolerated && !is_cordoned(shape, &site.node));
        }
        if !(self.admitted[id.index()] && glance.headroom.may_hold(&ledger.catalog, shape)) {
            return Key::UNFIT;
        }
        judge.key(id, score::judge)
    }
}

impl Judge<'_> {
    fn key(
        &mut self,
        id: NodeId,
        method: impl Fn(&Ledger, &Shape, &Site, &Digest) -> Option<f64>,
    ) -> Key {
        let Self { ledger, shape, glances, .. } = *self;
        let (site, glance) = (ledger.site(id), &glances.all[id.index()]);
        let judge = || method(ledger, shape, site, &glances.digests[id.index()]);
        let Some(score) = self.memo.recall(ledger, shape, glance, judge) else { return Key::UNFIT };
        let soft_taints = glance.has_soft_taints.then(|| shape.untolerated(&site.node).count());
        Key::new(soft_taints.unwrap_or(0), score, id)
    }
}
