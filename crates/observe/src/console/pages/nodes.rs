//! The list of nodes, as tiles or as a map.

use maud::{Markup, html};
use stowage_api::wording::counted;
use stowage_core::model::Amount;

use super::{PageContext, empty};
use crate::console::address::Address;
use crate::console::drawing::{self, CardGlyph};
use crate::console::list::{self, Column, SearchText};
use crate::console::summary::Node;
use crate::report::supply::{Availability, Supply};
use crate::report::{by_name, problems, rounded};

/// The values of the parameter `show`.
pub(super) const IN_USE: &str = "in use";
pub(super) const IDLE: &str = "idle";
pub(super) const PARTLY_FREE: &str = "partly free";
pub(super) const CLOSED: &str = "closed";

const TILES: usize = 60;
/// The map's shades: a class, the greatest fullness that it stands for, and its label.
const SHADES: [(&str, f64, &str); 7] = [
    ("h0", 0.0, "0%"),
    ("h1", 0.1, "to 10%"),
    ("h2", 0.25, "to 25%"),
    ("h3", 0.5, "to 50%"),
    ("h4", 0.75, "to 75%"),
    ("h5", 0.999, "to 99%"),
    ("h6", f64::INFINITY, "full"),
];
const PROBLEM: &str = "problem";
const NO_CARDS: &str = "cardless";

fn orders<'a>() -> [Column<&'a Node>; 4] {
    [
        Column::new("Name", "", |a, b| by_name(&a.row.name, &b.row.name)),
        Column::new("Fullest", "", |a, b| b.fullness().total_cmp(&a.fullness())),
        Column::new("Idle cards", "", |a, b| b.row.idle_cards.cmp(&a.row.idle_cards)),
        Column::new("Problems", "", |a, b| b.problems.len().cmp(&a.problems.len())),
    ]
}

pub(super) fn is_found(Node { view, row, .. }: &Node, text: SearchText<'_>) -> bool {
    text.is_in(&row.name)
        || row.models.iter().any(|model| text.is_in(model))
        || view.cards().any(|own| text.is_in(&own.card.id))
}

fn is_shown(node: &Node, address: &Address) -> bool {
    let (model, show) = (address.get("model"), address.get("show"));
    let is_wanted = |own: &Supply| match show {
        Some(IN_USE) => own.cards.used > 0,
        Some(IDLE) => own.availability == Availability::Idle,
        Some(PARTLY_FREE) => own.availability == Availability::PartlyFree,
        Some(CLOSED) => own.availability == Availability::Closed,
        _ => true,
    };
    let has_cards = || {
        node.supplies
            .iter()
            .any(|own| model.is_none_or(|model| *own.model == *model) && is_wanted(own))
    };
    (model.or(show).is_none() || has_cards())
        && address
            .get("team")
            .is_none_or(|team| node.view.pods.iter().any(|own| **own.pod.team() == *team))
}

pub(super) fn list(context @ PageContext { summary, address, links }: PageContext<'_>) -> Markup {
    let text = list::search_text(context);
    let mut nodes = Vec::from_iter(
        summary.nodes.iter().filter(|node| is_shown(node, address) && is_found(node, text)),
    );
    if !links.is_served() {
        nodes.sort_by_key(|node| node.problems.is_empty());
    }
    list::sort(context, &mut nodes, &orders());
    let controls = html! {
        @for (label, key) in [("Model", "model"), ("Team", "team")] {
            @if let Some(chosen) = address.get(key) { (list::choices(context, (label, key), [chosen])) }
        }
        (list::choices(context, ("With cards", "show"), [IDLE, PARTLY_FREE, IN_USE, CLOSED]))
        (list::orders(context, &orders()))
        (list::choices(context, ("View", "view"), ["map"]))
    };
    html! {
        (list::heading(context, &counted(nodes.len() as Amount, "node"), &controls))
        @if nodes.is_empty() {
            (empty("No nodes", "There are none, or none passes the filter."))
        } @else if address.get("view") == Some("map") {
            (map(context, &nodes))
        } @else {
            @let page = list::page(context, &nodes, TILES);
            p.note { "A column is a card: its memory above, its compute below. A red outline marks one that takes no new pods." }
            .tiles { @for node in page.items { (tile(context, node, address.get("team"))) } }
            (page.pager)
        }
    }
}

fn map(context: PageContext<'_>, nodes: &[&Node]) -> Markup {
    let shade = |node: &Node| match node.row.cards.total {
        _ if !node.problems.is_empty() => PROBLEM,
        0 => NO_CARDS,
        _ => {
            SHADES.iter().find(|(_, most, _)| node.fullness() <= *most).map_or(PROBLEM, |own| own.0)
        }
    };
    let legend = SHADES
        .iter()
        .map(|(class, _, label)| (*class, *label))
        .chain([(PROBLEM, "a problem"), (NO_CARDS, "no cards")]);
    html! {
        .panel {
            p.note.legend { "Cards allocated:" @for (class, label) in legend { " " span { i class={ "dot " (class) } {} (label) } } }
            nav.map aria-label="Nodes" {
                @for node in nodes { a class=(shade(node)) href=[context.links.to_node(&node.row.name)] title=(node.row.name) {} }
            }
        }
    }
}

pub(super) fn tile(
    PageContext { summary, links, .. }: PageContext<'_>,
    node: &Node,
    only: Option<&str>,
) -> Markup {
    let Node { view, row, .. } = node;
    html! {
        a.tile href=[links.to_node(&row.name)] data-key=(row.name) {
            .row {
                span.name { (row.name) }
                @if row.cards.total > 0 {
                    span.figure { @if problems::is_open(view) { (rounded(node.fullness())) " allocated" } @else { "closed" } }
                }
            }
            span.faint { @if row.models.is_empty() { "No cards" } @else { (row.models.join(", ")) } }
            @if !row.problems.is_empty() { .chips { @for problem in &row.problems { span.badge.bad { (problem) } } } }
            @let glyphs = CardGlyph::all_of(view);
            @if !glyphs.is_empty() {
                (drawing::columns(summary, &glyphs, only))
            } @else {
                .host {
                    @if row.cards.total > 0 { span.faint { "Cards" } (drawing::meter(row.cards)) }
                    span.faint { "CPU" } (drawing::meter(row.cpu_millis))
                    span.faint { "Memory" } (drawing::meter(row.memory_bytes))
                    span.faint { "Pods" } (drawing::meter(row.pods))
                }
            }
        }
    }
}
