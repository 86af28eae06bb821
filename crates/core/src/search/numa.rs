//! Fits a pod's CPUs, memory and cards on one node as one decision.
//!
//! Sets of zones are tried narrowest first, and the first in which all three fit wins. A card whose
//! zone is not known is near every zone.

use std::sync::Arc;

use super::fit::{self, Fit, Veto};
use crate::cpu::{
    Alignment, CpuGrant, CpuRejection, CpuRequest, Layout, NumaAvailability, Shortfall, Zones,
};
use crate::device::{Card, Catalog, OpenCards};
use crate::ledger::{NodeState, Requested};
use crate::model::Shape;
use crate::reason::Rejection;

/// All that a pod would take of a node.
pub(crate) struct NodeFit {
    pub cards: Fit,
    pub cpus: Option<Arc<CpuGrant>>,
    /// How many zones it was fitted in. One if zones do not matter to it.
    width: usize,
}

/// [`fit::fit`], and the CPUs and zones that go with the cards.
pub(crate) fn fit(
    catalog: &Catalog,
    shape: &Shape,
    node: &NodeState,
    requested: &Requested,
    open: OpenCards<'_>,
    mut affordable: Option<Veto<'_>>,
) -> Result<NodeFit, Rejection> {
    let mut cards_under = |requested: &Requested| {
        let veto = affordable.as_mut().map(|veto| &mut **veto as Veto<'_>);
        fit::fit(catalog, shape, node, requested, open, veto)
    };
    let anywhere = cards_under(requested)?;
    let layout = node.layout.as_deref();
    let request = CpuRequest::of(shape.cpus, &shape.requests, node.object.cpu_rules, layout)
        .map_err(Rejection::Cpus)?;
    let Some((request, layout)) = request.zip(layout) else {
        return Ok(NodeFit { cards: anywhere, cpus: None, width: 1 });
    };
    let mut aligner = Aligner {
        node,
        layout,
        request,
        cards_under: &mut |requested| cards_under(requested).ok(),
    };
    aligner.align(requested, anywhere).map_err(Rejection::Cpus)
}

/// Over how many zones [`fit`] would spread a shape whose cards and totals fit, if it would succeed.
pub(super) fn width(
    catalog: &Catalog,
    shape: &Shape,
    node: &NodeState,
    requested: &Requested,
) -> Option<usize> {
    if node.layout.is_none() && !shape.cpus.is_special() {
        return Some(1);
    }
    match CpuRequest::of(shape.cpus, &shape.requests, node.object.cpu_rules, node.layout.as_deref())
        .ok()?
    {
        None => Some(1),
        Some(_) => Some(fit(catalog, shape, node, requested, None, None).ok()?.width),
    }
}

struct Aligner<'a> {
    node: &'a NodeState,
    layout: &'a Layout,
    request: CpuRequest,
    cards_under: &'a mut dyn FnMut(&Requested) -> Option<Fit>,
}

impl Aligner<'_> {
    /// `anywhere` are the cards that the pod would get if zones did not matter.
    fn align(&mut self, requested: &Requested, anywhere: Fit) -> Result<NodeFit, CpuRejection> {
        let (request, available) = (
            self.request,
            NumaAvailability::new(self.request, self.layout, requested.cpus.as_deref()),
        );
        let too_few = CpuRejection::TooFew(request.need(), available.cpu(available.all()));
        if request.demand.exclusive && available.cpu(available.all()) < request.cpu {
            return Err(too_few);
        }
        let widest = match request.demand.alignment {
            Some(Alignment::Single) => 1,
            Some(Alignment::Restricted) => self.width_on_an_empty_node(),
            Some(Alignment::BestEffort) | None => self.layout.zones.len(),
        };
        match self.narrowest(&available, requested, &anywhere, widest) {
            Some(fit) => Ok(fit),
            None if request.is_strict() => Err(CpuRejection::Unaligned {
                need: request.need(),
                with_cards: !anywhere.is_empty(),
                zones: widest as u32,
                shortfall: self.smallest_shortfall(&available, requested, &anywhere, widest),
            }),
            None if request.demand.exclusive => Err(too_few),
            None => Ok(NodeFit { cards: anywhere, cpus: None, width: widest }),
        }
    }

    fn narrowest(
        &mut self,
        available: &NumaAvailability<'_>,
        requested: &Requested,
        anywhere: &Fit,
        widest: usize,
    ) -> Option<NodeFit> {
        let favoured = self.zones_of(anywhere);
        (1..=widest).flat_map(|width| available.options(width, favoured)).find_map(|zones| {
            let cards = self.cards_within(zones, requested, anywhere)?;
            // Where every zone has some of the cards, every zone gets some of the CPUs.
            let grant = available.grant(zones, self.zones_of(&cards) == zones)?;
            let cpus = (!grant.shares.is_empty()).then(|| Arc::new(grant));
            Some(NodeFit { cards, cpus, width: zones.width() })
        })
    }

    fn width_on_an_empty_node(&mut self) -> usize {
        let (empty, all) = (Requested::empty(&self.node.object), self.layout.zones.len());
        let available = NumaAvailability::new(self.request, self.layout, None);
        let anywhere = (self.cards_under)(&empty);
        let found = anywhere.and_then(|cards| self.narrowest(&available, &empty, &cards, all));
        found.map_or(all, |fit| fit.width)
    }

    fn smallest_shortfall(
        &mut self,
        available: &NumaAvailability<'_>,
        requested: &Requested,
        anywhere: &Fit,
        width: usize,
    ) -> Shortfall {
        let sets = Zones::sets(width, self.layout.zones.len()).into_iter();
        let with_cards =
            sets.filter(|zones| self.cards_within(*zones, requested, anywhere).is_some());
        // Zones that lack nothing have cores of the wrong sizes.
        let lack =
            |zones| available.shortfall(zones).unwrap_or(Shortfall::Cpu(available.cpu(zones)));
        with_cards.map(lack).max().unwrap_or(Shortfall::Cards)
    }

    fn cards_within(&mut self, zones: Zones, requested: &Requested, anywhere: &Fit) -> Option<Fit> {
        if zones.covers(self.zones_of(anywhere)) {
            return Some(anywhere.clone());
        }
        let is_elsewhere =
            |card: &Card| self.zone_of(card).is_some_and(|zone| !zones.contains(zone));
        let confined = requested.with_cards_closed(&self.node.object, is_elsewhere);
        (self.cards_under)(&confined)
    }

    fn zones_of(&self, fit: &Fit) -> Zones {
        let cards = fit.iter().flat_map(|(position, takes)| {
            takes.iter().map(|take| &self.node.object.inventories[*position].cards[take.card])
        });
        cards.filter_map(|card| self.zone_of(card)).collect()
    }

    fn zone_of(&self, card: &Card) -> Option<usize> {
        self.layout.position(card.numa.try_into().ok()?)
    }
}
