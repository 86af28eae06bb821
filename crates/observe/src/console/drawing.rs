//! Cards and bars. They are SVG because the content security policy allows no inline style.

use maud::{Markup, html};
use stowage_api::wording::Figure;
use stowage_core::model::Amount;
use stowage_core::snapshot::{AssignedPod, AssignmentState, CardView, NodeView};

use super::links::of_team;
use super::pages::PageContext;
use super::summary::{FleetSummary, card_fraction, counted_holders};
use crate::report::{Usage, card_status, problems, supply};

/// A node with fewer cards is drawn as if it had this many, so that all columns are equally wide.
const FEWEST_COLUMNS: usize = 8;
/// A node can report any count of devices, so no more than this many are drawn.
const MOST_COUNTED: Amount = 64;
const COLUMN_HEIGHT: f64 = 64.0;

/// One card, ready to be drawn.
pub(super) struct CardGlyph<'a> {
    title: String,
    status: &'static str,
    cores: Option<Usage>,
    pieces: Vec<Piece<'a>>,
}

struct Piece<'a> {
    assigned: &'a AssignedPod,
    start: f64,
    size: f64,
    amount: String,
}

impl<'a> CardGlyph<'a> {
    pub fn of(own @ CardView { card, used, .. }: CardView<'a>, is_open: bool) -> Self {
        let sum: f64 = own.slices().map(|(_, grant)| card_fraction(card, grant.slice)).sum();
        let mut slices: Vec<_> = own.slices().collect();
        slices.sort_by_key(|(assigned, _)| (assigned.pod.team(), &assigned.pod.key));
        let mut start = 0.0;
        let pieces = slices.into_iter().map(|(assigned, grant)| {
            let size = card_fraction(card, grant.slice) / sum.max(1.0);
            start += size;
            let amount = slice(grant.slice.memory, grant.slice.cores);
            Piece { assigned, start: start - size, size, amount }
        });
        let status =
            if is_open || card_status(own) != "ready" { card_status(own) } else { "closed" };
        let free = supply::listed(own)
            .room
            .filter(|_| is_open)
            .map_or("nothing".to_owned(), |room| format!("{} MiB", Figure(room.memory)));
        Self {
            title: format!("{} ({status}): {free} free", card.id),
            status,
            cores: Some(Usage::of(used.cores, card.cores)),
            pieces: pieces.collect(),
        }
    }

    /// Every card of a node. Where the node reports only a count, the first cards are drawn as the
    /// allocated ones.
    pub fn all_of(view: &'a NodeView) -> Vec<Self> {
        let mut holders = counted_holders(view)
            .flat_map(|(assigned, cards)| (0..cards.min(MOST_COUNTED)).map(move |_| assigned));
        let count: Amount = view.report.counted.iter().map(|(.., total)| total).sum();
        let whole =
            |assigned| Piece { assigned, start: 0.0, size: 1.0, amount: "a whole card".into() };
        let unhealthy = view
            .report
            .node
            .counted_cards
            .iter()
            .map(|own| Amount::from(own.unhealthy))
            .sum::<Amount>();
        let is_open = problems::is_open(view);
        let counted = (0..(count + unhealthy).min(MOST_COUNTED)).map(|at| Self {
            title: "a card that is only counted".to_owned(),
            status: if at >= count {
                "unhealthy"
            } else if is_open {
                "ready"
            } else {
                "closed"
            },
            cores: None,
            pieces: Vec::from_iter(holders.next().map(whole)),
        });
        view.cards().map(|own| Self::of(own, is_open)).chain(counted).collect()
    }

    /// A line around a card that is out of service. It shows even if slices fill the card.
    fn outline(&self, height: &str) -> Markup {
        html! { @if self.status != "ready" { rect.outline width="100%" height=(height) {} } }
    }
}

impl Piece<'_> {
    fn class(&self, summary: &FleetSummary, only: Option<&str>) -> String {
        let team = self.assigned.pod.team();
        let is_faded = only.is_some_and(|only| *only != **team)
            || self.assigned.state != AssignmentState::Active;
        format!("slice {}{}", summary.colour(team), if is_faded { " faded" } else { "" })
    }

    fn title(&self) -> Markup {
        html! { title { (self.assigned.pod.key) ": " (self.amount) } }
    }
}

/// Cards as columns that fill from the bottom, each above a line for its compute. Slices of teams
/// other than `only` are faded.
pub(super) fn columns(
    summary: &FleetSummary,
    glyphs: &[CardGlyph<'_>],
    only: Option<&str>,
) -> Markup {
    let pitch = 1.0 / glyphs.len().max(FEWEST_COLUMNS) as f64;
    let pixels = |part: f64| format!("{:.1}", part * COLUMN_HEIGHT);
    html! {
        svg.columns role="img" aria-label="Cards and their slices" {
            @for (at, glyph) in glyphs.iter().enumerate() {
                svg x=(percent(pitch * (at as f64 + 0.07))) width=(percent(pitch * 0.86)) {
                    rect class={ "bay " (glyph.status) } width="100%" height=(COLUMN_HEIGHT) {
                        title { (glyph.title) }
                    }
                    @for piece in &glyph.pieces {
                        @let size = piece.size.max(0.04);
                        rect class=(piece.class(summary, only)) width="100%" height=(pixels(size))
                            y=(pixels((1.0 - piece.start - size).max(0.0))) { (piece.title()) }
                    }
                    (glyph.outline(&pixels(1.0)))
                    @if let Some(cores) = glyph.cores.filter(|cores| cores.total > 0) {
                        rect.gauge y="68" width="100%" height="3" {}
                        rect.compute y="68" width=(percent(cores.fraction())) height="3" {}
                    }
                }
            }
        }
    }
}

/// One card as a bar that fills from the left.
pub(super) fn horizontal_bar(summary: &FleetSummary, glyph: &CardGlyph<'_>) -> Markup {
    html! {
        svg.beam role="img" aria-label=(glyph.title) {
            rect class={ "bay " (glyph.status) } width="100%" height="100%" { title { (glyph.title) } }
            @for piece in &glyph.pieces {
                rect class=(piece.class(summary, None)) x=(percent(piece.start))
                    width=(percent(piece.size.max(0.005))) height="100%" { (piece.title()) }
            }
        }
    }
}

/// A thin bar.
pub(super) fn meter(usage: Usage) -> Markup {
    html! {
        svg.meter aria-hidden="true" {
            rect.gauge width="100%" height="100%" {}
            rect.level.over[usage.used > usage.total] width=(percent(usage.fraction())) height="100%" {}
        }
    }
}

/// A headline number in a box, with a line of detail, perhaps a bar, and perhaps a link to what it counts.
pub(super) fn stat(
    label: &str,
    value: &str,
    detail: &str,
    usage: Option<Usage>,
    link: Option<String>,
) -> Markup {
    html! {
        a.stat href=[link] {
            .label { (label) }
            .value { (value) }
            .detail { (detail) }
            @if let Some(usage) = usage { (meter(usage)) }
        }
    }
}

/// A team's name in its colour, as a link to its page.
pub(super) fn team(PageContext { summary, links, .. }: PageContext<'_>, team: &str) -> Markup {
    html! { a.team href=[links.to(of_team(team))] { i class={ "dot " (summary.colour(team)) } {} (team) } }
}

/// An SVG length.
pub(super) fn percent(part: f64) -> String {
    format!("{:.2}%", 100.0 * part.clamp(0.0, 1.0))
}

pub(super) fn figure(count: usize) -> Figure {
    Figure(count as Amount)
}

pub(super) fn slice(memory: u32, cores: u32) -> String {
    format!("{} MiB, {cores} cores", Figure::from(memory))
}

/// Formats "12 of 80 GiB" from amounts in a unit of which `per_gib` make one GiB.
pub(super) fn gibibytes(usage: Usage, per_gib: Amount) -> String {
    let whole = |amount: Amount| Figure((amount + per_gib / 2) / per_gib);
    format!("{} of {} GiB", whole(usage.used), whole(usage.total))
}
