//! The fleet page: totals, each team's share, and every node with its cards.

use std::fmt::Write;

use maud::{Markup, html};
use stowage_api::wording::{Figure, counted};
use stowage_core::model::Amount;

use super::{PageContext, empty};
use crate::console::drawing::{self, CardGlyph, figure, gibibytes, percent, stat};
use crate::console::links::address;
use crate::console::summary::{FleetSummary, Node, OTHERS};
use crate::report::rounded;

/// The overview map draws each page of nodes as one block, this many squares wide.
const BLOCK_COLUMNS: usize = 10;
const BLOCK_ROWS: usize = 6;
const TILES: usize = BLOCK_COLUMNS * BLOCK_ROWS;
/// The map's classes: five steps from idle to full, no cards, and a problem.
const SHADES: [&str; 7] = ["h0", "h1", "h2", "h3", "h4", "none", "ailing"];
const MOST_CHIPS: usize = 24;

/// Which nodes are shown.
#[derive(Clone, Default)]
pub(in crate::console) struct Filter {
    pub team: Option<String>,
    pub model: Option<String>,
}

impl Filter {
    fn admits(&self, node: &Node) -> bool {
        let has_team = |team: &String| node.view.pods.iter().any(|own| **own.pod.team() == **team);
        let has_model = |model: &String| node.row.models.iter().any(|own| **own == **model);
        self.model.as_ref().is_none_or(has_model) && self.team.as_ref().is_none_or(has_team)
    }

    fn address(&self, page: usize) -> String {
        let page = (page > 1).then(|| page.to_string());
        let query = [("team", &self.team), ("model", &self.model), ("page", &page)];
        address("/", query.into_iter().filter_map(|(key, value)| Some((key, value.as_deref()?))))
    }
}

pub(in crate::console) fn fleet(context: PageContext<'_>, filter: &Filter, page: usize) -> Markup {
    let summary = context.summary;
    let nodes: Vec<&Node> = summary.nodes.iter().filter(|node| filter.admits(node)).collect();
    let paginate = context.paginate(&nodes, TILES, page);
    html! {
        h1.unseen { "Fleet" }
        (sums(summary))
        @if !summary.teams.is_empty() { (teams(context, filter)) }
        .heading {
            h2 { (counted(nodes.len() as Amount, "node")) }
            (models(context, filter))
            span.key { "A column is a card: its memory above, its compute below." }
        }
        @if paginate.pages > 1 { (map(&nodes, filter, paginate.number)) }
        @if nodes.is_empty() { (empty("No nodes", "There are none, or none passes the filter.")) }
        .tiles { @for node in paginate.items { (tile(context, node, filter.team.as_deref())) } }
        (paginate.pager(|page| filter.address(page)))
    }
}

fn sums(summary: &FleetSummary) -> Markup {
    let (total, snapshot) = (&summary.total, &summary.snapshot);
    let (memory, cores) = (total.card_memory, total.card_cores);
    let ailing = summary.nodes.iter().filter(|node| !node.row.problems.is_empty()).count();
    let gangs = snapshot.gangs.iter().filter(|gang| gang.waiting > 0).count();
    let in_use = format!("of {} cards", Figure(total.cards.total));
    let compute = format!("{} of {} cores", Figure(cores.used), Figure(cores.total));
    let idle = format!("{} with a problem", counted(ailing as Amount, "node"));
    let waiting = format!("{} among them", counted(gangs as Amount, "gang"));
    html! {
        .stats {
            (stat("Cards in use", &Figure(total.cards.used).to_string(), &in_use, Some(total.cards)))
            (stat("Card memory", &memory.percent(), &gibibytes(memory, 1024), Some(memory)))
            (stat("Card compute", &cores.percent(), &compute, Some(cores)))
            (stat("Idle cards", &Figure(total.idle_cards).to_string(), &idle, None))
            (stat("Waiting pods", &figure(snapshot.waiting.len()).to_string(), &waiting, None))
        }
    }
}

fn teams(PageContext { summary, links }: PageContext<'_>, filter: &Filter) -> Markup {
    let all = (summary.total.cards.total as f64).max(summary.teams.iter().map(|own| own.1).sum());
    let (named, others) = summary.teams.split_at(summary.teams.len().min(MOST_CHIPS));
    let rest: f64 = others.iter().map(|(_, cards)| cards).sum();
    let parts = named.iter().map(|(team, cards)| (summary.colour(team), *cards));
    let parts = parts.chain([(OTHERS, rest)]).scan(0.0, |start, (colour, cards)| {
        *start += cards;
        Some((colour, (*start - cards) / all, cards / all))
    });
    html! {
        .panel.teams {
            svg.beam role="img" aria-label="Each team's part of all cards" {
                rect.bay width="100%" height="100%" {}
                @for (colour, start, size) in parts {
                    rect class={ "slice " (colour) } x=(percent(start)) width=(percent(size)) height="100%" {}
                }
            }
            .chips {
                @for (team, cards) in named {
                    @let is_chosen = filter.team.as_deref() == Some(team);
                    @let toggled = Filter { team: (!is_chosen).then(|| team.to_string()), ..filter.clone() };
                    a.chip.chosen[is_chosen] href=[links.is_served().then(|| toggled.address(1))] {
                        (drawing::team(summary, team)) " " span.faint { (cards_worth(*cards)) }
                    }
                }
                @if !others.is_empty() {
                    span.chip.faint { (counted(others.len() as Amount, "more team")) ", " (cards_worth(rest)) }
                }
            }
        }
    }
}

fn cards_worth(cards: f64) -> String {
    if cards < 100.0 {
        format!("{cards:.1} cards")
    } else {
        counted(cards.round() as Amount, "card")
    }
}

fn models(PageContext { summary, links }: PageContext<'_>, filter: &Filter) -> Markup {
    html! {
        .chips {
            @for (model, nodes) in summary.models.iter().take(MOST_CHIPS).filter(|_| links.is_served()) {
                @let is_chosen = filter.model.as_deref() == Some(model);
                @let toggled = Filter { model: (!is_chosen).then(|| model.to_string()), ..filter.clone() };
                a.chip.outlined.chosen[is_chosen] href=(toggled.address(1)) {
                    (model) " " span.faint { (figure(*nodes)) }
                }
            }
        }
    }
}

/// The overview map, with one square for each node. Each block links to its page of nodes.
fn map(nodes: &[&Node], filter: &Filter, current: usize) -> Markup {
    html! {
        nav.panel.map aria-label="All nodes" {
            @for (page, block) in (1..).zip(nodes.chunks(TILES)) {
                @let names = [block.first(), block.last()].map(|node| node.map_or("", |own| &own.row.name));
                a href=(filter.address(page)) aria-current=[(page == current).then_some("page")]
                    title=(names.join(" to ")) {
                    svg viewBox={ "0 0 " (5 * BLOCK_COLUMNS - 1) " " (5 * BLOCK_ROWS - 1) } {
                        @for (class, squares) in SHADES.iter().zip(squares(block)) {
                            @if !squares.is_empty() { path class=(class) d=(squares) {} }
                        }
                    }
                }
            }
        }
    }
}

/// One path for each shade.
fn squares(block: &[&Node]) -> [String; SHADES.len()] {
    let mut paths: [String; SHADES.len()] = Default::default();
    for (at, Node { row, given, .. }) in block.iter().enumerate() {
        let shade = match row.cards.total {
            _ if !row.problems.is_empty() => 6,
            0 => 5,
            cards => (4.0 * given / cards as f64).ceil().min(4.0) as usize,
        };
        let (x, y) = (5 * (at % BLOCK_COLUMNS), 5 * (at / BLOCK_COLUMNS));
        let _ = write!(paths[shade], "M{x} {y}h4v4h-4z");
    }
    paths
}

pub(super) fn tile(
    PageContext { summary, links }: PageContext<'_>,
    node: &Node,
    only: Option<&str>,
) -> Markup {
    let Node { view, row, given } = node;
    html! {
        a.tile href=[links.to_node(&row.name)] {
            .row {
                span.name { (row.name) }
                @if row.cards.total > 0 { span.figure { (rounded(given / row.cards.total as f64)) } }
            }
            .row {
                span.faint { @if row.models.is_empty() { "No cards" } @else { (row.models.join(", ")) } }
                @if let Some(problem) = row.problems.first() { span.badge.bad title=(problem) { (problem) } }
            }
            @if row.cards.total > 0 {
                (drawing::columns(summary, &CardGlyph::all_of(view), only))
            } @else {
                .host {
                    span.faint { "CPU" } (drawing::meter(row.cpu_millis))
                    span.faint { "Memory" } (drawing::meter(row.memory_bytes))
                    span.faint { "Pods" } (drawing::meter(row.pods))
                }
            }
        }
    }
}
